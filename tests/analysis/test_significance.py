"""Sampling errors and tests, against published figures and simulations with a known truth."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal

from eofkit import EofkitError, EofkitWarning
from eofkit.analysis import bootstrap
from tests.helpers.planted import field, with_spectrum


def red(rng, n, p, lagged):
    values = rng.standard_normal((n, p))
    for t in range(1, n):
        values[t] = lagged * values[t - 1] + np.sqrt(1 - lagged**2) * values[t]
    return values


def record(values):
    time = np.arange(len(values)).astype("datetime64[M]").astype("datetime64[s]")
    return xr.DataArray(values, {"time": time}, ("time", "cell"), "x")


def fitted(data, n_modes=3, **options):
    return data.eof.fit(n_modes=n_modes, **{"weights": None, "anomaly": "mean"} | options)


def spiked(rng, n, vectors, eigenvalues, lagged=0.0):
    """Red noise whose covariance has these leading eigenpairs, and eigenvalues of 1 besides."""
    signal = red(rng, n, len(eigenvalues), lagged) * np.sqrt(np.subtract(eigenvalues, 1))
    return record(signal @ vectors.T + red(rng, n, len(vectors), lagged))


def directions(p, k=3):
    return np.linalg.qr(np.random.default_rng(99).standard_normal((p, k)))[0]


def test_north_gives_ncls_errors():
    percent = [26.83549, 18.42885, 12.18624, 8.679848]
    spectrum = np.append(percent, np.full(16, (100 - sum(percent)) / 16))
    found = fitted(record(with_spectrum(np.sqrt(spectrum), 21, (40,))), 5).north(effective=False)
    errors = 100 * found.variance_fraction_error[:4]
    np.testing.assert_allclose(errors, [8.28161, 5.68727, 3.76075, 2.67866], atol=1e-5)
    assert found.group.values.tolist() == [1, 1, 1, 1, 2]


def test_north_groups_close_modes_and_claims_nothing_about_unknown_neighbours():
    data = record(with_spectrum(np.sqrt([100, 40, 38, 10, 9]), 400, (20,)))
    assert fitted(data, 5).north().group.values.tolist() == [1, 2, 2, 3, 3]
    assert fitted(data, 4).north().separated.values.tolist() == [True, False, False, False]
    assert fitted(data, 5).sel([1, 2]).north().separated.values.tolist() == [True, False]


def test_north_gives_a_mode_the_same_verdict_however_many_were_fitted_or_selected():
    data = record(with_spectrum(np.sqrt([47, 13, 12, 8, 8, 6, 3, 3]), 45, (20,)))
    whole = fitted(data, 8).north(effective=False).sel(mode=[1])
    assert whole.separated.item()
    for modes in (fitted(data, 1), fitted(data, 8).sel(1)):
        xr.testing.assert_allclose(modes.north(effective=False), whole)


@pytest.mark.parametrize("kind", ["circular", "on one axis", "hilbert"])
def test_north_gives_the_true_scatter_of_complex_eigenvalues(kind):
    u, v = np.random.default_rng(0).standard_normal((2, 150, 3000))
    given = {"circular": u + 1j * v, "on one axis": u * (1 + 1j), "hilbert": u}[kind]
    scatter = np.std(np.var(signal.hilbert(u, axis=0) if kind == "hilbert" else given, axis=0))
    method = "hilbert" if kind == "hilbert" else "eof"
    fits = [fitted(record(np.outer(z, [0.6, 0.8])), 1, method=method) for z in given.T[:20]]
    for effective in (True, False):
        errors = [modes.north(effective).error for modes in fits]
        assert np.mean(errors) == pytest.approx(scatter, rel=0.1)


def test_the_elbow_does_not_depend_on_how_many_modes_were_fitted(samples):
    heights = xr.load_dataset(samples / "z500_djf.nc")
    assert len({int(heights.eof.fit(n_modes=k).elbow().n_modes) for k in (6, 10, 30, 60)}) == 1
    truncated = record(with_spectrum(1 / np.arange(1, 31), 200, (100,)))
    assert len({int(fitted(truncated, k).elbow().n_modes) for k in (10, 20, 30)}) == 1


def test_the_effective_sample_size_gives_the_true_scatter_of_persistent_eigenvalues():
    rng = np.random.default_rng(0)
    fits = [fitted(spiked(rng, 600, directions(5, 1), [100], 0.9), 1) for _ in range(100)]
    scatter = np.std([modes.eigenvalues for modes in fits])
    assert np.mean([m.north().error for m in fits]) == pytest.approx(scatter, rel=0.15)
    assert fits[0].north(effective=False).error.item() < scatter / 2


def test_persistence_is_measured_within_members_and_across_gaps_but_not_in_tables():
    levels = xr.DataArray([1.0, -1], dims="member") * record(np.outer([1, 1, -1, -1] * 9, [1, 2]))
    pairs = levels.where(levels.time.dt.month % 6 != 0).isel(time=np.arange(36) % 4 < 2)
    found = fitted(pairs, 1, dim=("member", "time")).north()
    assert found.effective_samples.item() < 4  # Of 30, as each member keeps to one value.
    table = xr.DataArray(
        np.sort(red(np.random.default_rng(0), 50, 4, 0), 0), dims=("plant", "size")
    )
    assert fitted(table, 1, dim="plant").north().effective_samples.item() == 50


@pytest.mark.parametrize(("n", "p", "lagged"), [(60, 100, 0.0), (200, 30, 0.6)])
def test_90_percent_intervals_cover_the_truth_about_90_percent_of_the_time(n, p, lagged):
    rng, vectors, eigenvalues = np.random.default_rng(0), directions(p), np.array([150, 50, 15])
    hits = []
    for trial in range(200):
        data = spiked(rng, n, vectors, eigenvalues, lagged)
        found = fitted(data).bootstrap(data, 20, seed=trial)
        truth = (vectors * np.sqrt(eigenvalues)).T
        truth *= np.sign((truth * found.eofs.values).sum(1, keepdims=True))
        patterns = (found.eofs_low.values < truth) & (truth < found.eofs_high.values)
        low, high = found.eigenvalue_low.values, found.eigenvalue_high.values
        hits.append([(low < eigenvalues) & (eigenvalues < high), patterns.mean(1)])
    np.testing.assert_allclose(np.mean(hits, 0), 0.9, atol=0.05)


def test_resampling_in_the_small_space_equals_refitting_the_resampled_field():
    data = spiked(np.random.default_rng(0), 300, directions(400), [300, 100, 40])
    modes = fitted(data)
    rng, logs, patterns = np.random.default_rng(0), [], []
    for _ in range(10):
        rows = np.repeat(data.values, bootstrap._counts(300, 4, rng), axis=0)
        _, values, right = np.linalg.svd((rows - rows.mean(0)) / np.sqrt(299), False)
        signs = np.sign((right[:3] * modes.eofs.values).sum(1))
        logs.append(2 * np.log(values[:3]))
        patterns.append(right[:3] * (values[:3] * signs)[:, None])
    found = modes.bootstrap(data, 10, block=4)
    centre = np.log(found.eigenvalue_low * found.eigenvalue_high) / 2
    np.testing.assert_allclose(centre, 2 * np.log(modes.eigenvalues) - np.mean(logs, 0), atol=2e-3)
    centre = (found.eofs_low + found.eofs_high) / 2
    np.testing.assert_allclose(centre, 2 * modes.eofs - np.mean(patterns, 0), atol=5e-3)


def test_the_bootstrap_is_the_same_for_dask_and_follows_selection_and_flips():
    data = xr.Dataset({"a": field(), "b": field(seed=1)}).where(lambda x: x.lon > 0)
    data = xr.concat([data, data.roll(lat=1)], "member").where(data.time != data.time[7])
    modes = data.eof.fit(["a", "b"], dim=("member", "time"), n_modes=3, base=(1981, 1983))
    whole = modes.bootstrap(data, 20, block=2)
    xr.testing.assert_allclose(modes.bootstrap(data.chunk(time=9), 20, block=2), whole)
    assert whole.significant_a.dtype == bool
    assert whole.significant_a.any() and not whole.significant_a.sel(lon=0).any()
    flipped = modes.flip(2).bootstrap(data, 20, block=2)
    np.testing.assert_allclose(flipped.eofs_low_a[1], -whole.eofs_high_a[1], atol=1e-9)
    clear = field(n=400)
    modes = clear.eof.fit(n_modes=3)
    expected = modes.bootstrap(clear, 20, block=1).sel(mode=[2])
    xr.testing.assert_allclose(modes.sel(2).bootstrap(clear, 20, block=1), expected)


@pytest.mark.parametrize(
    ("n", "p", "options"), [(80, 30, {}), (48, 300, {"anomaly": "monthly", "detrend": 1})]
)
def test_red_noise_is_called_significant_about_as_often_as_the_level_says(n, p, options):
    rng, p_values = np.random.default_rng(0), []
    for trial in range(150):
        data = record(red(rng, n, p, 0.7))
        p_values.append(
            fitted(data, 1, **options).significance(data, 19, seed=trial).p_value.item()
        )
    for level in (0.05, 0.2, 0.5):
        scatter = np.sqrt(level * (1 - level) / 150)
        assert np.mean(np.array(p_values) <= level) == pytest.approx(level, abs=2.5 * scatter)


@pytest.mark.parametrize(("n", "p"), [(120, 500), (400, 40)])
def test_each_way_of_choosing_finds_the_planted_number_of_modes(n, p):
    data = spiked(np.random.default_rng(0), n, directions(p), np.array([4, 3, 2]) * p / 20, 0.4)
    modes = fitted(data, 10)
    tested = modes.significance(data, 19)
    assert tested.n_modes == modes.elbow().n_modes == modes.cross_validate(data).n_modes == 3
    assert ((tested.variance_fraction > tested.threshold) == tested.significant).all()
    selected = modes.sel([2, 5]).significance(data.chunk(time=50), 19)
    assert selected.significant.values.tolist() == [True, False]


def test_a_standing_oscillation_stands_above_red_noise():
    rng = np.random.default_rng(0)
    data = record(np.outer(np.sin(np.arange(200) / 5), np.ones(60)) + red(rng, 200, 60, 0.5))
    assert fitted(data).significance(data, 19).n_modes == 1


def test_cross_validation_finds_no_mode_in_noise_and_says_when_it_found_no_end():
    data = record(red(np.random.default_rng(0), 150, 80, 0.5))
    found = fitted(data).cross_validate(data)
    assert (found.n_modes, found.error.sel(mode=0)) == (0, 1)
    with pytest.warns(EofkitWarning, match="still falls at 2"):
        field().eof.fit().cross_validate(field(), 2)
    exact = record(with_spectrum(np.array([3.0, 2]), 40, (30,)))
    found = fitted(exact, 2).cross_validate(exact)
    assert (found.n_modes, found.error[-1]) == (2, pytest.approx(0, abs=1e-9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.rotate(3).north(), "before rotating"),
        (lambda m, x: m.rotate(3).bootstrap(x), "before rotating"),
        (lambda m, x: m.sel([1, 3, 4]).elbow(), "none left out"),
        (lambda m, x: m.bootstrap(2 * x), "not the values"),
        (lambda m, x: m.bootstrap(x.copy(data=x.values[::-1])), "not the values"),
        (lambda m, x: m.significance(x[:30]), "Pass the data that were fitted"),
        (lambda m, x: m.bootstrap(x, 1), "n_resamples must"),
        (lambda m, x: m.bootstrap(x, confidence=90), "between 0 and 1"),
        (lambda m, x: m.bootstrap(x, block=60), "block must"),
        (lambda m, x: m.significance(x, 50, level=0.01), "from 99 up"),
        (lambda m, x: m.cross_validate(x, folds=1), "folds must"),
        (lambda m, x: x[:5].eof.fit().bootstrap(x[:5]), "at least 8 samples"),
        (lambda m, x: x.eof.fit(anomaly=None).significance(x), "uncentred"),
        (lambda m, x: x.eof.fit(method="hilbert").bootstrap(x), 'method="eof"'),
        (lambda m, x: x.eof.fit(n_modes=3, method="sparse").north(), 'method="eof"'),
    ],
)
def test_a_test_that_would_mislead_is_refused(call, message):
    with pytest.raises(EofkitError, match=message):
        call(field().eof.fit(), field())


def test_a_cluster_gives_the_same_answers(client):
    data = spiked(np.random.default_rng(0), 60, directions(100), [150, 50, 15], 0.5)
    modes, lazy = fitted(data), data.chunk(time=20)
    for analysis in ("bootstrap", "significance", "cross_validate", "regress", "compare"):
        counts = (19,) if analysis in ("bootstrap", "significance") else ()
        run = getattr(modes, analysis)
        xr.testing.assert_allclose(run(lazy, *counts), run(data, *counts), rtol=1e-4)

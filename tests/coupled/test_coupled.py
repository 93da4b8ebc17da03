"""What a `Coupled` result does: maps, tests, prediction, rotation, selection and saving."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr
from scipy import signal, stats

import eofkit
from eofkit import EofkitError
from tests.helpers.paired import anomalies, pair, roots
from tests.helpers.planted import correlation, on_grid

STATISTICS = ("pc_correlation", "squared_covariance", "squared_covariance_fraction", "redundancy")


def red(n, shape, memory, rng):
    """Persistent noise, with a few strong patterns."""
    size = int(np.prod(shape))
    values = signal.lfilter([1], [1, -memory], rng.standard_normal((n + 50, size)), axis=0)[50:]
    return on_grid((values / np.arange(1, size + 1) ** 0.5).reshape(n, *shape), freq="D")


def test_the_two_sides_of_a_mode_flip_together():
    a, b = pair()
    coupled = a.eof.mca(b, n_modes=3)
    flipped, signs = coupled.flip(2), xr.DataArray([1, -1, 1], dims="mode")
    for name in STATISTICS:
        xr.testing.assert_allclose(getattr(flipped, name), getattr(coupled, name))
    np.testing.assert_allclose(flipped.right.eofs, coupled.right.eofs * signs)
    np.testing.assert_allclose(flipped.right.project(b), coupled.right.pcs * signs, atol=1e-9)
    np.testing.assert_allclose(
        flipped.heterogeneous()[0].correlation, coupled.heterogeneous()[0].correlation * signs
    )
    for side in "+-":
        signed = a.eof.mca(b, n_modes=3, sign={2: (15, 45, side)})
        assert (signed.left.eofs.sel(mode=2, lat=15, lon=45) > 0) == (side == "+")
        assert (signed.pc_correlation > 0).all()


def test_selected_modes_keep_their_numbers_and_statistics():
    a, b = pair()
    coupled = a.eof.cca(b)
    chosen = coupled.sel(mode=[3, 1])
    for name in (*STATISTICS, "singular_values"):
        xr.testing.assert_allclose(getattr(chosen, name), getattr(coupled, name).sel(mode=[3, 1]))
    tests = [own.significance(a, b, n_resamples=19, block=1) for own in (chosen, coupled)]
    xr.testing.assert_allclose(tests[0].threshold, tests[1].threshold.sel(mode=[3, 1]))
    with pytest.raises(EofkitError, match="no mode 99"):
        coupled.sel(mode=99)


def test_land_constant_cells_and_cells_of_no_area_are_handled():
    a, b = pair()
    a[:, 0, 0], a[:, 0, 1], a[:, 0, 2] = np.nan, 5.0, a[:, 3, 3]
    areas = xr.ones_like(a[0], float).drop_vars("time")
    areas[0, 2] = 0
    for fit in (eofkit.mca, eofkit.cca):
        coupled = fit(a, b, n_modes=3, left_options={"weights": areas})
        eofs, maps = coupled.left.eofs, coupled.heterogeneous()[0]
        assert eofs[:, 0, 0].isnull().all() and (eofs[:, 0, 1] == 0).all()
        np.testing.assert_allclose(eofs[:, 0, 2], eofs[:, 3, 3], rtol=1e-6)
        assert maps.p_value[:, 0, :2].isnull().all() and not maps.significant[:, 0, :2].any()
        assert maps.p_value[:, 1:].notnull().all()


def test_p_values_are_students_for_samples_without_memory():
    a, b = (f.drop_vars("time").rename(time="case") for f in pair())
    coupled = a.eof.mca(b, dim="case", n_modes=3)
    expected = stats.pearsonr(coupled.right.pcs.values[:, 2:], anomalies(a), axis=0).pvalue
    found = coupled.heterogeneous()[0].p_value[2].values.ravel()
    assert found.min() < 0.005  # That of the mode, which no cell's is below.
    np.testing.assert_allclose(found, np.maximum(expected, found.min()))


@pytest.mark.parametrize("method", ["eof", "hilbert"])
def test_p_values_allow_for_persistence(method):
    rng = np.random.default_rng(0)
    a, b = red(400, (30, 40), 0.8, rng), red(400, (2, 1), 0.8, rng)
    a[:, 0] += b[:, 0, 0]
    maps = a.eof.mca(b, method=method, n_modes=1).heterogeneous()[0].sel(mode=1)
    assert maps.significant[0].all()
    assert 0.02 < (maps.p_value[1:] < 0.05).mean() < 0.08
    assert maps.significant[1:].mean() < 0.01


@pytest.mark.parametrize("method", ["eof", "hilbert"])
@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca, eofkit.rda])
def test_the_surrogate_test_counts_the_planted_modes(fit, method):
    a, b = pair(200)
    coupled = fit(a, b, n_modes=6, method=method)
    test = coupled.significance(a, b, n_resamples=99, level=0.01)
    assert test.significant.values.tolist() == [True] * 4 + [False] * 2
    assert test.n_modes == 4
    np.testing.assert_allclose(test.statistic, coupled.singular_values)


def test_the_surrogate_test_is_not_fooled_by_persistence():
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        fields = [red(300, (2, 3), 0.8, rng) for _ in range(2)]
        coupled = eofkit.cca(*fields, n_modes=1)
        tests = [coupled.significance(fields, n_resamples=19, block=size) for size in (None, 1)]
        found.append([test.significant.item() for test in tests])
    surrogates, shuffled = np.sum(found, axis=0)
    assert surrogates <= 4 and shuffled > 25


@pytest.mark.parametrize("second", [0, 1])
def test_cells_beside_a_coupled_mode_keep_their_level(second):
    """The wind of the complex case keeps to one axis."""
    rng, outside = np.random.default_rng(0), []
    for _ in range(8):
        a, b = (on_grid(rng.standard_normal((200, 10, 20))) for _ in range(2))
        series = rng.standard_normal((200, 1, 1))
        a[:, :2] += series
        b[:, :2] += series
        maps = (a * 1j if second else a).eof.mca(b, n_modes=1).heterogeneous()[0].sel(mode=1)
        assert maps.significant[:2].all() and maps.p_value[:2].max() < 0.005
        outside.append((maps.p_value[2:] < 0.05).mean())
    assert np.mean(outside) == pytest.approx(0.05, abs=0.02)


def test_no_cell_is_more_significant_than_its_mode():
    rng = np.random.default_rng(0)
    a, b = red(100, (10, 10), 0, rng), red(100, (10, 10), 0, rng)
    coupled = a.eof.cca(b, n_modes=2)
    tested = coupled.significance(a, b, n_resamples=999).p_value
    least = coupled.homogeneous()[0].p_value.min(("lat", "lon"))
    np.testing.assert_allclose(least, tested, atol=0.1)
    for maps in (*coupled.homogeneous(), *coupled.heterogeneous()):
        assert (maps.p_value >= least).all() and (maps.q_value >= least).all()
    assert coupled.rotate().heterogeneous()[0].p_value.min() >= least.max()


def test_the_default_number_of_whitened_pcs_follows_the_effective_sample_size():
    rng = np.random.default_rng(0)
    counts = [
        eofkit.cca(*(red(900, (8, 8), memory, rng) for _ in "ab"), n_modes=1).left.method.n_pca
        for memory in (0, 0.9)
    ]
    np.testing.assert_allclose(counts, np.sqrt([900, 900 * (1 - 0.81) / (1 + 0.81)]), atol=2)


def test_the_surrogate_test_takes_more_fields_and_uncut_records():
    a, b, c = pair(200, ((4, 5), (5, 5), (4, 6)))
    coupled = eofkit.multi_cca([a, b[10:], c[:-7]], n_modes=6, anomaly="monthly")
    assert coupled.significance(a, b, c, n_resamples=99, level=0.01).n_modes == 4
    for fields, message in [
        ((a, b), "needs the 3 fields"),
        ((a, b, 2 * c), "not the values"),
        ((a, b, c[:100]), "data that were fitted"),
    ]:
        with pytest.raises(EofkitError, match=message):
            coupled.significance(*fields)
    with pytest.raises(EofkitError, match="n_resamples must be a whole number from 99 up"):
        coupled.significance(a, b, c, n_resamples=50, level=0.01)


@pytest.mark.parametrize("base", [None, (1982, 1990)])
@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca, eofkit.rda])
def test_prediction_from_all_modes_is_multiple_regression(fit, base):
    a, b = pair(200, ((2, 2), (2, 3)))
    coupled = fit(a[:150], b[:150], base=base)
    x = np.column_stack([np.ones(200), anomalies(a)])
    expected = x[150:] @ np.linalg.lstsq(x[:150], b.values.reshape(200, -1)[:150])[0]
    predicted = coupled.predict(a[150:])
    assert predicted.dims == b.dims and predicted.units == "K"
    if base is None:
        np.testing.assert_allclose(predicted.values.reshape(50, -1), expected)
    else:  # What the modes leave out averages 0 over the base years, and not the whole record.
        np.testing.assert_allclose(anomalies(predicted), expected - expected.mean(0), atol=1e-8)


def test_a_lagged_prediction_has_the_right_fields_times_and_climatology():
    a, b = pair(200, noise=0.2)
    times = xr.date_range("1980-04-01", periods=200, freq="ME")
    b = b.assign_coords(time=times)
    b = (b + 30 * np.cos(b.time.dt.month / 2)).rename(time="valid_time")
    coupled = a[:150].eof.cca(b, lag=3, anomaly="monthly", n_modes=4)
    predicted = coupled.predict(a[150:])
    assert (predicted.valid_time.values == times[150:].values).all()
    assert (predicted - b).std() < 3
    assert (
        correlation(coupled.predict_pcs(a[150:])[:, 0], coupled.right.project(b[150:])[:, 0]) > 0.95
    )


@pytest.mark.parametrize("kind", ["varimax", "promax"])
@pytest.mark.parametrize("method", ["eof", "hilbert"])
@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca])
def test_rotation_keeps_the_fit_and_its_statistics_are_those_of_the_new_pcs(fit, method, kind):
    a, b = pair()
    coupled = fit(a, b, n_modes=5, method=method)
    rotated, kept = coupled.rotate(3, kind), coupled.sel(mode=slice(1, 3))
    assert (np.diff(rotated.squared_covariance) <= 0).all()
    xr.testing.assert_allclose(rotated.predict(a), kept.predict(a))
    for side, before, field in zip(rotated.fields, kept.fields, (a, b), strict=True):
        xr.testing.assert_allclose(side.reconstruct(), before.reconstruct())
        np.testing.assert_allclose(side.project(field), side.pcs, atol=1e-8)
        np.testing.assert_allclose((abs(side.pcs) ** 2).sum("time"), 79)
    if method == "eof":
        expected = xr.corr(rotated.left.pcs, b, "time")
        np.testing.assert_allclose(rotated.heterogeneous()[1].correlation, expected, atol=1e-9)
        expected = xr.corr(rotated.right.pcs, b, "time")
        np.testing.assert_allclose(rotated.right.correlations, expected, atol=1e-9)
    for member in (lambda: rotated.singular_values, rotated.rotate):
        with pytest.raises(EofkitError, match="otated"):
            member()


def test_the_fraction_of_a_rotated_mode_is_what_goes_with_it():
    a, b = pair()
    rotated = a.eof.mca(b).rotate(3)
    fields = [anomalies(field) * roots(field) for field in (a, b)]
    fits = [
        side.reconstruct([2], anomalies=True).values.reshape(80, -1) * roots(field)
        for side, field in zip(rotated.fields, (a, b), strict=True)
    ]
    rest = np.linalg.norm((fields[0] - fits[0]).T @ (fields[1] - fits[1]))
    expected = 1 - (rest / np.linalg.norm(fields[0].T @ fields[1])) ** 2
    np.testing.assert_allclose(rotated.squared_covariance_fraction.sel(mode=2), expected)


@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca])
def test_rotation_separates_two_local_couplings_whatever_the_units(fit):
    rng = np.random.default_rng(1)
    series = rng.standard_normal((300, 2)) @ [[1, 0.5], [0.5, 1]]
    halves = np.kron(np.eye(2), np.ones(12))
    a, b = (
        on_grid((series @ halves + rng.normal(0, 0.3, (300, 24))).reshape(300, 4, 6)) for _ in "ab"
    )
    rotated = fit(a, b, n_modes=2).rotate(kind="promax", kaiser=False)
    sizes = np.sort(abs(rotated.right.eofs.values.reshape(2, 2, 12).mean(2)), axis=1)
    assert (sizes[:, 0] < 0.1 * sizes[:, 1]).all()
    other = fit(a, 1e4 * b, n_modes=2).rotate(kind="promax", kaiser=False)
    np.testing.assert_allclose(other.left.pcs, rotated.left.pcs, atol=1e-5)


@pytest.mark.parametrize(
    "fit",
    [
        lambda a, b: a.eof.mca(b[5:], lag=2, anomaly="monthly").sel(mode=[3, 2]),
        lambda a, b: a.eof.cca(b, method="hilbert").rotate(3),
        lambda a, b: (a + 1j * a.roll(time=1)).astype("complex64").eof.rda(b),
        lambda a, b: xr.Dataset({"u": a, "v": a**2}).eof.cpcca(b, var=["u", "v"]),
        lambda a, b: eofkit.multi_cca([a, b, b.roll(time=1)], n_modes=2),
    ],
)
def test_a_saved_result_and_a_saved_side_come_back_whole(fit, tmp_path):
    a, b = pair(calendar="noleap")
    b = b.assign_coords(crs=0).assign_attrs(grid_mapping="crs")
    coupled = fit(a, b.where(b.lat < 70))
    coupled.save(tmp_path / "both.nc")
    coupled.right.save(tmp_path / "right.nc")
    for back in (
        eofkit.load(tmp_path / "both.nc"),
        eofkit.load(coupled.to_dataset()),
        pickle.loads(pickle.dumps(coupled)),
    ):
        assert repr(back) == repr(coupled)
        assert without_checksums(back) == without_checksums(coupled)
        xr.testing.assert_allclose(back.to_dataset(), coupled.to_dataset(), rtol=1e-12)
        xr.testing.assert_identical(back.right.eofs, coupled.right.eofs)
        xr.testing.assert_allclose(back.heterogeneous()[1], coupled.heterogeneous()[1])
    right = eofkit.load(tmp_path / "right.nc")
    xr.testing.assert_allclose(right.project(b), coupled.right.project(b))
    xr.testing.assert_allclose(right.reconstruct(), coupled.right.reconstruct())
    label = "right" if len(coupled.fields) == 2 else "field2"
    with xr.open_dataset(tmp_path / "both.nc") as plain:
        np.testing.assert_allclose(plain.pc_correlation, coupled.pc_correlation)
        assert plain[f"{label}_eofs" + "_real" * np.iscomplexobj(right.pcs)].grid_mapping in plain


def test_the_reprs_show_the_truncation_and_keep_names_as_text():
    a, b = pair()
    coupled = a.rename("<b>").eof.rda(b, lag=1, n_modes=2)
    text = repr(coupled)
    for part in ("RDA, 2 modes", "8 PCs", "whole", "lag=1", f"{coupled.pc_correlation[1]:.3f}"):
        assert part in text
    assert "&lt;b&gt;" in coupled._repr_html_() and "<b>" not in coupled._repr_html_()


def without_checksums(result):
    """The saved attributes. Checksums would show the rounding of members that are derived."""
    attrs = result.to_dataset().attrs
    return attrs | {
        "eofkit_state": json.loads(attrs["eofkit_state"])["state"],
        "eofkit_checksum": 0,
    }

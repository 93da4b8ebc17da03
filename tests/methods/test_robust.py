import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import eofkit
from eofkit import EofkitError, EofkitWarning
from eofkit.methods import Robust, RobustCovariance
from tests.helpers.planted import field, lapack
from tests.helpers.sources import WAVES, angle, gridded, rows, waves


def with_wrong_values(size, seed=0, noise=0.2):
    """4% of the values too high: errors of one sign also spoil the climatology."""
    (values, signal), rng = waves(seed, noise), np.random.default_rng(seed + 1)
    wrong = rng.random(values.shape) < 0.04
    return gridded(values + wrong * size * rng.uniform(1, 2, values.shape)), signal, wrong


def with_wrong_steps(kind, size, seed=0):
    (values, signal), rng = waves(seed), np.random.default_rng(seed + 1)
    wrong = rng.permutation(120) < 6
    shapes = {"noise": (6, 512), "one pattern": (1, 512), "offset": (1, 1)}
    values[wrong] += size * (1 + abs(rng.standard_normal(shapes[kind])))
    return gridded(values), signal, wrong


def stations(values):
    time = xr.date_range("2000", periods=len(values))
    return xr.DataArray(values, {"time": time}, ("time", "station"), "rain")


def rain(count, dry, seed=0):
    """1,000 days at `count` stations, each of which is dry on this share of them."""
    rng = np.random.default_rng(seed)
    return rng.gamma(0.7, 8, (1000, count)) * (rng.random((1000, count)) > dry)


def outliers(modes, data):
    """Whether each value was set aside, by either method."""
    found = modes.extras.outliers != 0 if "outliers" in modes.extras else modes.extras.outlier
    return found.broadcast_like(data).transpose(*data.dims).values


BOTH = pytest.mark.parametrize("method", ["robust", "robust_covariance"])
SKEWED = {
    "wet": rain(5, 0),
    "showery": rain(5, 0.6),
    "dry everywhere on most days": rain(4, 0.95).astype("float32"),
    "one station": rain(1, 0.3),
    "among Gaussian cells": np.c_[rain(3, 0.5), np.random.default_rng(1).normal(size=(1000, 6))],
}


@pytest.mark.parametrize(
    ("method", "size", "n_modes", "anomaly"),
    [
        ("robust", 10, 3, "mean"),
        ("robust", 10, None, "monthly"),
        ("robust", 1e4, None, "mean"),
        ("robust", 1e4, 3, "monthly"),
        (Robust("l1"), 30, 3, "mean"),
        (Robust(reject=False), 30, 3, "mean"),
    ],
)
def test_the_subspace_survives_4_percent_of_wrong_values(method, size, n_modes, anomaly):
    data, _, wrong = with_wrong_values(size)
    assert angle(data.eof.fit(n_modes=3, anomaly=anomaly)) > 15
    modes = data.eof.fit(method=method, n_modes=n_modes, anomaly=anomaly)
    assert angle(modes) < 5
    assert np.mean((rows(modes.extras.outliers) != 0) != wrong) < 1e-3


def test_outliers_leave_no_trace_in_the_reconstruction_or_the_variances():
    data, signal, wrong = with_wrong_values(500)
    modes = data.eof.fit(method="robust", n_modes=3, detrend=1)
    clean = gridded(waves()[0]).eof.fit(n_modes=3, detrend=1)
    assert abs(rows(modes.reconstruct()) - signal).mean() < 0.05
    np.testing.assert_allclose(modes.eigenvalues, clean.eigenvalues, rtol=0.01)
    np.testing.assert_allclose(abs(modes.correlations), abs(clean.correlations), atol=0.1)
    np.testing.assert_allclose(rows(data - modes.extras.outliers)[wrong], signal[wrong], atol=0.4)
    np.testing.assert_allclose(
        modes.extras.outlier_fraction, gridded(wrong).mean("time"), atol=0.02
    )
    assert modes.extras.residual_scale.median() == pytest.approx(0.2, rel=0.15)


@settings(max_examples=6)
@given(st.integers(0, 999))
def test_a_noiseless_field_is_recovered_exactly_with_its_rank(seed):
    data, signal, _ = with_wrong_values(20, seed, noise=0)
    modes = data.eof.fit(method="robust")
    assert len(modes) == 3
    np.testing.assert_allclose(rows(modes.reconstruct()), signal, atol=1e-3)


def test_projection_ignores_wrong_values_in_new_data():
    clean = gridded(waves()[0])
    modes = clean.eof.fit(method="robust", n_modes=3)
    np.testing.assert_allclose(modes.project(with_wrong_values(50)[0]), modes.pcs, atol=0.03)


def test_a_true_extreme_event_keeps_its_size():
    values = waves()[0]
    values[7] += 60 * WAVES[0]
    modes = gridded(values).eof.fit(method="robust", n_modes=3)
    assert abs(rows(modes.reconstruct())[7] - values[7]).mean() < 0.5


@BOTH
@pytest.mark.parametrize("n_modes", [1, 2])
@pytest.mark.parametrize("kind", SKEWED)
def test_honest_rain_is_kept_and_has_the_classical_variances(kind, n_modes, method):
    data = stations(SKEWED[kind])
    truth = lapack(data, np.ones(data.shape[1]), n_modes)
    modes = data.eof.fit(method=method, n_modes=len(truth.eigenvalues), anomaly="mean")
    assert outliers(modes, data).mean() < 0.01
    np.testing.assert_allclose(modes.eigenvalues, truth.eigenvalues, rtol=0.25)
    assert modes.reconstruct().max() < 1.1 * data.max()


@BOTH
@pytest.mark.parametrize("dry", [0, 0.6, 0.9])
def test_gross_errors_are_told_from_heavy_rain_in_memory_and_in_chunks(dry, method):
    clean, rng = rain(5, dry), np.random.default_rng(1)
    wrong = rng.random(clean.shape) < 0.01
    data = stations(clean + wrong * rng.uniform(300, 600, clean.shape))
    modes, lazy = (
        each.eof.fit(method=method, n_modes=2) for each in (data, data.chunk(time=300, station=2))
    )
    found = outliers(modes, data)
    assert found[wrong].all()
    assert found[~wrong.any(1)].mean() < 0.005
    assert modes.total_variance == pytest.approx(lapack(clean).spectrum.sum() / 5, rel=0.2)
    np.testing.assert_allclose(lazy.eigenvalues, modes.eigenvalues, rtol=1e-6)


def test_many_errors_of_one_sign_do_not_pass_for_a_skewed_tail():
    values, rng = waves()[0], np.random.default_rng(1)
    wrong = rng.random(values.shape) < 0.12
    data = gridded(values + wrong * rng.uniform(30, 60, values.shape))
    modes = data.eof.fit(method="robust", n_modes=3, anomaly="mean")
    assert angle(modes) < 5
    assert np.mean((rows(modes.extras.outliers) != 0) != wrong) < 1e-3


@BOTH
@pytest.mark.parametrize("name", ["pr", "prsn"])
def test_real_daily_rain_and_snow_are_kept(shared, name, method):
    data = eofkit.open_dataset(shared / "grids" / "stations_era5_cancities.nc")[name].load()
    for n_modes in (1, 2, 4):
        modes = data.eof.fit(method=method, n_modes=n_modes)
        classical = data.eof.fit(n_modes=n_modes)
        assert data.values[outliers(modes, data)].sum() < 0.1 * data.sum()
        assert 0.75 < modes.total_variance / classical.total_variance < 1.05


@BOTH
def test_a_field_of_rare_equal_spikes_is_refused(method):
    with pytest.raises(EofkitError, match="errors (cannot be told )?from data"):
        stations(5.0 * (np.arange(600).reshape(-1, 3) % 31 == 0)).eof.fit(method=method, n_modes=1)


def test_too_little_memory_is_refused_with_the_amount_needed():
    with eofkit.set_options(memory="900kB"), pytest.raises(EofkitError, match=r"about 1\.\d MB"):
        gridded(waves()[0]).eof.fit(method="robust", n_modes=3)


@pytest.mark.parametrize("anomaly", ["mean", "monthly"])
@pytest.mark.parametrize(("size", "n_modes"), [(10, 3), (10, None), (1e4, 3)])
@pytest.mark.parametrize("kind", ["noise", "one pattern", "offset"])
def test_the_subspace_survives_5_percent_of_wrong_steps(kind, size, n_modes, anomaly):
    data, _, wrong = with_wrong_steps(kind, size)
    assert angle(data.eof.fit(n_modes=3, anomaly=anomaly)) > 15
    modes = data.eof.fit(method="robust_covariance", n_modes=n_modes, anomaly=anomaly)
    assert angle(modes) < 5
    np.testing.assert_array_equal(modes.extras.outlier, wrong)


@given(st.integers(0, 999))
def test_robust_covariance_gives_the_eofs_of_the_sound_steps(seed):
    data, _, wrong = with_wrong_steps("noise", 50, seed)
    modes = data.eof.fit(method="robust_covariance", n_modes=3)
    clean = data[~wrong].eof.fit(n_modes=3)
    for member in ("eigenvalues", "variance_fraction", "eofs", "correlations"):
        ours, theirs = abs(getattr(modes, member)), abs(getattr(clean, member))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    np.testing.assert_allclose(modes.reconstruct()[~wrong], clean.reconstruct(), atol=1e-6)


def test_sound_short_records_hardly_ever_lose_a_step():
    fits = [
        gridded(waves(seed, n=n)[0]).eof.fit(method="robust_covariance", anomaly="mean")
        for n in (12, 24, 48)
        for seed in range(10)
    ]
    assert sum(modes.extras.outlier.any().item() for modes in fits) <= 1


def test_a_noiseless_field_in_single_precision_converges():
    data = gridded(waves(noise=0, n=500)[0]).astype("float32")
    assert angle(data.eof.fit(method="robust")) < 0.01


def test_el_nino_is_not_taken_for_an_error(shared):
    sst = eofkit.open_dataset(shared / "records" / "sst_kaplan_eqpac_1856-2014.nc")
    for n_modes in (1, 3, 10):
        modes = sst.eof.fit(method="robust_covariance", n_modes=n_modes, anomaly="mean")
        assert not modes.extras.outlier.any()


@pytest.mark.parametrize("method", [Robust(max_iter=2), RobustCovariance(max_iter=1)])
def test_a_failure_to_converge_is_warned_of(method):
    with pytest.warns(EofkitWarning) as caught:
        with_wrong_steps("noise", 1e3)[0].eof.fit(method=method, n_modes=3)
    assert any("did not converge" in str(warning.message) for warning in caught)


def test_bad_options_and_short_records_are_refused():
    with pytest.raises(EofkitError, match="Did you mean 'huber'"):
        Robust(loss="hubert")
    with pytest.raises(EofkitError, match="threshold"):
        RobustCovariance(threshold=float("nan"))
    with pytest.raises(EofkitError, match="at least 8 samples"):
        field(n=5).eof.fit(method="robust_covariance", n_modes=1)

"""Principal oscillation patterns and optimal persistence."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh
from scipy.signal import lfilter

import eofkit
from eofkit.methods import OPA, POP
from tests.helpers.planted import assert_parallel, band_areas, correlation, field, lapack, on_grid
from tests.helpers.records import ensemble, travelling_wave


def red(memories, n, shape=(6, 10), sizes=1.0, seed=0):
    """A field of AR(1) series with these coefficients, and the series."""
    rng = np.random.default_rng(seed)
    series = np.stack([lfilter([1], [1, -a], rng.standard_normal(n)) for a in memories], axis=1)
    series *= sizes / series.std(0)
    values = series @ rng.standard_normal((len(memories), np.prod(shape)))
    return on_grid(values.reshape(n, *shape), freq="D"), series


def feedback_of(modes):
    extras = modes.extras
    return np.exp(-1 / extras.damping_time.values + 2j * np.pi / extras.period.values)


def leading_pcs(array, count):
    """As members × times × EOFs."""
    maps = array.values.reshape(-1, *array.shape[-2:])
    return lapack(maps, band_areas(array), count).pcs.reshape(-1, array.sizes["time"], count)


def test_pop_finds_the_period_of_a_travelling_wave():
    array, wave = travelling_wave()
    modes = array.eof.fit(method="pop")
    assert modes.extras.period[0] == pytest.approx(13.7, rel=0.002)
    assert modes.extras.damping_time[0] > 100 * modes.extras.damping_time[1]
    assert modes.variance_fraction[0] == pytest.approx(0.5 / (0.5 + 0.3**2), abs=0.02)
    assert (modes.reconstruct(1) - wave).std() < 0.06
    eastward = np.diff(np.unwrap(modes.phase[0].values), axis=1).mean()
    assert eastward == pytest.approx(-2 * 2 * np.pi / 24, abs=0.01)
    assert "period" in repr(modes)


def test_a_wave_without_noise_is_a_single_pop():
    modes = travelling_wave(n=137, noise=0)[0].eof.fit(method="pop")
    np.testing.assert_allclose(modes.extras.period, [13.7])
    assert abs(modes.extras.damping_time[0]) > 1e9


def test_pop_recovers_a_damped_oscillator_and_a_decaying_mode():
    rng = np.random.default_rng(1)
    forcing = rng.standard_normal((20_000, 2)) @ [1, 1j]
    turning = lfilter([1], [1, -np.exp(-1 / 15 + 2j * np.pi / 40)], forcing)
    decaying = lfilter([1], [1, -np.exp(-1 / 5)], rng.standard_normal(20_000))
    series = np.stack([turning.real, turning.imag, decaying], axis=1)
    values = (series @ rng.standard_normal((3, 12))).reshape(-1, 3, 4)
    modes = on_grid(values, freq="D").eof.fit(method="pop")
    np.testing.assert_allclose(modes.extras.period, [40, np.inf], rtol=0.04)
    np.testing.assert_allclose(modes.extras.damping_time, [15, 5], rtol=0.08)
    assert abs(correlation(modes.pcs[:, 1].real, decaying)) > 0.99
    assert not modes.pcs[:, 1].imag.any()


def test_pops_match_xeofs():
    xeofs = pytest.importorskip("xeofs")
    array = field(80)
    theirs = xeofs.single.POP(n_pca_modes=8, solver="full", random_state=0).fit(array, "time")
    ours = array.eof.fit(method=POP(n_pca=8), n_modes="all", weights=None)
    values = theirs.eigenvalues().values
    order = [i for i in np.argsort(-abs(values), kind="stable") if values[i].imag >= 0]
    np.testing.assert_allclose(ours.extras.period, theirs.periods()[order], rtol=1e-4)
    np.testing.assert_allclose(ours.extras.damping_time, theirs.damping_times()[order], rtol=1e-4)
    assert_parallel(ours.eigenvectors, theirs.components().isel(mode=order), 1e-8)


def test_pop_steps_stay_within_each_member():
    array = ensemble()
    modes = array.eof.fit(method=POP(n_pca=6), dim=("member", "time"), n_modes="all")
    pcs = leading_pcs(array, 6)
    now, then = pcs[:, :-1].reshape(-1, 6), pcs[:, 1:].reshape(-1, 6)
    values = np.linalg.eigvals(then.T @ now @ np.linalg.inv(now.T @ now))
    expected = sorted(values[values.imag >= 0], key=abs, reverse=True)
    np.testing.assert_allclose(feedback_of(modes), expected, atol=1e-9)


def test_opa_finds_a_slow_signal_under_larger_fast_ones():
    array, series = red([0.95, 0, 0, 0.3], 6000, sizes=np.array([0.2, 3, 2, 1]))
    modes = array.eof.fit(method=OPA(max_lag=60))
    assert abs(correlation(modes.pcs[:, 0], series[:, 0])) > 0.99
    assert modes.variance_fraction[0] < 0.01
    # For AR(1), the autocorrelation sums to (1 + a)/(1 − a).
    assert modes.extras.decorrelation_time[0] == pytest.approx(39 * (1 - 0.95**60), rel=0.25)
    np.testing.assert_allclose(np.cov(modes.pcs.T), np.eye(4), atol=1e-9)
    filtered = xr.dot(array - array.mean("time"), modes.extras.filter_pattern)
    np.testing.assert_allclose(filtered, modes.pcs, atol=1e-9)


def test_opa_matches_xeofs():
    xeofs = pytest.importorskip("xeofs")
    array = red([0.95, 0.9, 0.8, 0.6, 0.5, 0.4], 600, sizes=np.arange(1, 7))[0]
    theirs = xeofs.single.OPA(3, tau_max=10, n_pca_modes=5, solver="full").fit(array, "time")
    ours = array.eof.fit(method=OPA(max_lag=10, n_pca=5), n_modes=3, weights=None)
    # xeofs integrates over positive lags only.
    np.testing.assert_allclose(ours.extras.decorrelation_time, 2 * theirs.decorrelation_time())
    assert_parallel(ours.pcs.T, theirs.scores(), 1e-10)
    assert_parallel(ours.eofs, theirs.components(), 1e-10)
    assert_parallel(ours.extras.filter_pattern, theirs.filter_patterns(), 1e-10)


def test_opa_lags_stay_within_each_member():
    array = ensemble()
    modes = array.eof.fit(method=OPA(4, 6), dim=("member", "time"), n_modes="all")
    pcs = leading_pcs(array, 6)
    lagged = [
        np.einsum("mti,mtj->ij", pcs[:, : 40 - lag], pcs[:, lag:]) / (6 * (40 - lag) - 1)
        for lag in range(5)
    ]
    integral = np.trapezoid(lagged, axis=0)
    expected = eigh(integral + integral.T, lagged[0], eigvals_only=True)[::-1]
    np.testing.assert_allclose(modes.extras.decorrelation_time, expected, atol=1e-9)


@given(kind=st.sampled_from([POP, OPA]), n_pca=st.integers(1, 12), seed=st.integers(0, 99))
def test_all_modes_together_are_the_eofs_that_they_came_from(kind, n_pca, seed):
    array = field(40, seed=seed)
    modes = array.eof.fit(method=kind(n_pca=n_pca), n_modes="all", anomaly="mean")
    eofs = array.eof.fit(n_modes=n_pca, anomaly="mean")
    np.testing.assert_allclose(modes.reconstruct(), eofs.reconstruct(), atol=1e-8)
    np.testing.assert_allclose(modes.eigenvalues.sum(), eofs.eigenvalues.sum())
    np.testing.assert_allclose(modes.pcs.var("time", ddof=1), 1)
    np.testing.assert_allclose(modes.project(array), modes.pcs, atol=1e-8)
    anomalies = array - array.mean("time")
    expected = xr.dot(modes.pcs.conj(), anomalies) / 39 / array.std("time", ddof=1)
    np.testing.assert_allclose(modes.correlations, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["pop", "opa"])
@pytest.mark.parametrize("shape", [(120, (24, 36)), (900, (10, 12))])
def test_scratch_and_cluster_give_the_same_modes(request, method, shape):
    array = field(*shape, freq="D")
    lazy, expected = array.chunk(time=shape[0] // 3), array.eof.fit(method=method, n_modes=3)
    with eofkit.set_options(memory=array.nbytes):
        spilled = lazy.eof.fit(method=method, n_modes=3)
    request.getfixturevalue("client")
    for modes in (spilled, lazy.eof.fit(method=method, n_modes=3)):
        np.testing.assert_allclose(modes.pcs, expected.pcs, atol=1e-4)


@pytest.mark.parametrize("method", [POP(n_pca=0.9), OPA(max_lag=3)])
def test_saved_modes_keep_their_times_and_project(method, tmp_path):
    array = field()
    modes = array.eof.fit(method=method, n_modes=3).flip(2).sel([2, 3])
    modes.save(tmp_path / "modes.nc")
    loaded = eofkit.load(tmp_path / "modes.nc")
    assert loaded.method == method
    xr.testing.assert_identical(loaded.extras, modes.extras)
    np.testing.assert_allclose(loaded.project(array), modes.pcs, atol=1e-9)


@pytest.mark.parametrize("kind", [POP, OPA])
def test_what_the_eofs_cannot_give_is_refused(kind):
    array = field()
    reached = array.eof.fit(method=kind(n_pca=6), n_modes=0.5).variance_fraction.cumsum().values
    assert reached[-1] >= 0.5 > max(reached[:-1], default=0)
    for n_modes in (7, 0.999):
        with pytest.raises(eofkit.EofkitError, match="finds in 6 EOFs.*n_pca"):
            array.eof.fit(method=kind(n_pca=6), n_modes=n_modes)
    with pytest.raises(eofkit.EofkitError, match="cannot fit 59 EOFs to 59 pairs"):
        array.eof.fit(method=kind(n_pca=59))
    for n_pca in (0, 1.5, "many", True):
        with pytest.raises(eofkit.EofkitError, match="n_pca"):
            kind(n_pca=n_pca)


def test_a_lag_beyond_the_record_is_refused():
    with pytest.raises(eofkit.EofkitError, match="at least 61 consecutive times"):
        field(60).eof.fit(method=OPA(max_lag=59))


def test_pops_cannot_be_rotated():
    with pytest.raises(eofkit.EofkitError, match="cannot be rotated"):
        field().eof.fit(method="pop", n_modes=3).rotate()

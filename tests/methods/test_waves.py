"""Complex, Hilbert and extended EOFs, against dense float64 calculations and xeofs."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import hilbert, lfilter

import eofkit
from eofkit.methods import Extended, Hilbert
from eofkit.methods.hilbert import analytic_signal
from tests.helpers.planted import (
    assert_parallel,
    assert_promise,
    band_areas,
    field,
    lapack,
    on_grid,
    with_spectrum,
)
from tests.helpers.records import ensemble, travelling_wave

RANKS = np.arange(1, 121.0)
SPECTRA = {"steep": RANKS**-3, "red": 1 / RANKS, "flat": 1 - RANKS / 400}
# Cut along cells; cut along time; longer than its lagged copies are wide; and a few series.
SHAPES = {
    "wide": (260, (24, 36)),
    "tall": (560, (18, 20)),
    "very tall": (1700, (10, 13)),
    "narrow": (2600, (8, 10)),
}
METHODS = {"hilbert": Hilbert(), "extended": Extended(lags=3, step=2)}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def padded_analytic(x, decay):
    """The definition, one explicit padded series at a time."""
    n = len(x)
    slope, level = np.polyfit(np.arange(n), x, 1)
    padded = level + slope * np.arange(-n, 2 * n)[:, None]
    fading = np.exp(-np.arange(n) / decay)[:, None]
    padded[:n] += fading[::-1] * (x[0] - padded[n])
    padded[2 * n :] += fading * (x[-1] - padded[2 * n - 1])
    padded[n : 2 * n] = x
    turned = hilbert(padded, axis=0)[n : 2 * n].imag
    return x + 1j * (turned - turned.mean(0))


def dense(array, method, centre=True):
    """LAPACK on the matrix that eofkit never builds. Members, if any, come first."""
    x = array.values.reshape(-1, array.sizes["time"], array.sizes["lat"] * array.sizes["lon"])
    x = x.astype(np.result_type(x, float))
    x = x - x.mean((0, 1)) if centre else x
    areas = band_areas(array).ravel()
    if isinstance(method, Hilbert):
        rows = [
            padded_analytic(run, method.decay) if method.padding else hilbert(run, axis=0)
            for run in x
        ]
        return lapack(np.concatenate(rows), areas, centre=False)
    count = x.shape[1] - (method.lags - 1) * method.step
    lagged = np.concatenate([x[:, i * method.step :][:, :count] for i in range(method.lags)], 2)
    scaled = lagged.reshape(-1, lagged.shape[2]) * np.sqrt(method.lags)
    return lapack(scaled, np.tile(areas, method.lags), centre=centre)


@each_method
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_promise_holds_on_every_spectrum_and_route(spectrum, shape, method):
    n, grid = SHAPES[shape]
    values = with_spectrum(SPECTRA[spectrum][: np.prod(grid)], n, grid)
    array = on_grid(values.astype("float32"), freq="D")
    truth = dense(array, method)
    for solver in ("direct", "randomized"):
        modes = array.eof.fit(method=method, n_modes=12, solver=solver)
        assert_promise(modes, truth)
        np.testing.assert_allclose(modes.total_variance, truth.spectrum.sum(), rtol=1e-5)
    assert np.finfo(modes.eofs.dtype).bits == np.finfo(modes.pcs.dtype).bits == 32
    np.testing.assert_allclose(modes.project(array), modes.pcs, atol=3e-3)


@each_method
def test_promise_holds_from_a_coarse_start(method):
    array = on_grid(with_spectrum(1 / RANKS, 150, (48, 72)).astype("float32"))
    modes = array.eof.fit(method=method, solver="randomized", anomaly="mean")
    assert "solver=randomized" in repr(modes)
    assert_promise(modes, dense(array, method))


@each_method
@pytest.mark.parametrize("shape", ["wide", "tall", "very tall"])
def test_dask_input_beyond_the_memory_budget_keeps_the_promise(shape, method):
    array = field(*SHAPES[shape], freq="D")
    with eofkit.set_options(memory=array.nbytes):
        modes = array.chunk(time=130, lat=7).eof.fit(method=method, n_modes=3)
        projected = modes.project(array.chunk(time=130))
    assert_promise(modes, dense(array, method))
    np.testing.assert_allclose(projected, modes.pcs, atol=1e-5)


@each_method
@pytest.mark.parametrize("shape", ["wide", "very tall"])
def test_a_cluster_gives_the_same_modes(client, shape, method):
    array = field(*SHAPES[shape], freq="D")
    lazy = array.chunk(time=array.sizes["time"] // 2)
    modes = lazy.eof.fit(method=method, n_modes=3)
    assert_promise(modes, dense(array, method))
    np.testing.assert_allclose(modes.project(lazy), modes.pcs, atol=1e-5)


@pytest.mark.parametrize("shape", [(400, (40, 60)), (40_000, (2, 4))])
def test_the_lagged_matrix_is_never_built(shape):
    array = on_grid(with_spectrum([9.0, 5, 3], *shape), freq="h")
    lags = 40 if shape[0] == 400 else 80
    tracemalloc.start()
    array.eof.fit(method=Extended(lags=lags), n_modes=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < lags * array.nbytes / 4


def test_a_travelling_wave_is_one_hilbert_mode():
    array, wave = travelling_wave(noise=0.05)
    modes = array.eof.fit(method="hilbert", n_modes=2)
    assert modes.variance_fraction[0] > 0.99
    assert array.eof.fit(n_modes=2).variance_fraction[0] < 0.52
    np.testing.assert_allclose(modes.amplitude[0], 1, atol=0.03)
    # The PC turns forwards, so the wave moves towards lower phase.
    eastward = np.diff(np.unwrap(modes.phase[0].values), axis=1)
    np.testing.assert_allclose(eastward, -2 * 2 * np.pi / 24, atol=0.03)
    turning = np.diff(np.unwrap(np.angle(modes.pcs[:, 0]))).mean()
    assert 2 * np.pi / turning == pytest.approx(13.7, rel=0.01)
    assert (modes.reconstruct(1) - wave).var() < 0.005 * wave.var()


def test_a_travelling_wave_is_one_extended_pair():
    array, wave = travelling_wave()
    modes = array.eof.fit(method=Extended(lags=7, step=2), n_modes=3)
    first, second, third = modes.eigenvalues.values
    assert second > 0.97 * first > 100 * third
    assert modes.eofs.dims == ("mode", "lag", "lat", "lon")
    assert modes.eofs.lag.values.tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert modes.pcs.isnull().all("mode").values.tolist() == [False] * 228 + [True] * 12
    turning = np.diff(np.unwrap(np.arctan2(*modes.pcs.values[:228, :2].T))).mean()
    assert 2 * np.pi / abs(turning) == pytest.approx(13.7, rel=0.01)
    # A mean and two patterns at each cell keep 3/240 of the noise's variance.
    assert (modes.reconstruct(2) - wave).std() < 1.2 * 0.3 * np.sqrt(3 / 240)


def test_default_padding_makes_no_false_modes_of_the_end_maps():
    noise = np.random.default_rng(0).standard_normal((1800, 20, 30))
    record = lfilter([1], [1, -0.6], noise, axis=0)
    middle = slice(600, 1200)
    truth = lapack(hilbert(record, axis=0)[middle], k=1).fractions[0]

    def leading(method):
        modes = on_grid(record[middle]).eof.fit(method=method, n_modes=1, weights=None)
        return float(modes.variance_fraction[0])

    assert leading("hilbert") == pytest.approx(truth, rel=0.03)
    assert leading(Hilbert(decay=0.2 * 600)) > 1.3 * truth


@pytest.mark.parametrize("padding", ["exp", None])
def test_hilbert_eofs_match_xeofs(padding):
    xeofs = pytest.importorskip("xeofs")
    array = field(61)
    theirs = xeofs.single.HilbertEOF(5, padding=padding, use_coslat=True, solver="full")
    theirs.fit(array, "time")
    ours = array.eof.fit(method=Hilbert(padding, 0.2 * 61), n_modes=5, weights="coslat")
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-9)
    assert_parallel(ours.pcs.T, theirs.scores(), 1e-12)
    assert_parallel(ours.eigenvectors, theirs.components().conj(), 1e-12)


def test_extended_eofs_match_xeofs():
    xeofs = pytest.importorskip("xeofs")
    array = field(61)
    theirs = xeofs.single.ExtendedEOF(5, tau=2, embedding=4, solver="full").fit(array, "time")
    ours = array.eof.fit(method=Extended(lags=4, step=2), n_modes=5, weights=None)
    np.testing.assert_allclose(ours.eigenvalues, theirs.explained_variance(), 1e-9)
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-9)
    assert_parallel(ours.pcs.dropna("time").T, theirs.scores().dropna("time"), 1e-12)
    assert_parallel(ours.eigenvectors, theirs.components().rename(embedding="lag"), 1e-12)


def test_complex_winds_match_xeofs(samples):
    xeofs = pytest.importorskip("xeofs")
    winds = xr.load_dataset(samples / "wind_pacific.nc")
    wind = winds.u.astype(float) + 1j * winds.v
    theirs = xeofs.single.ComplexEOF(5, use_coslat=True, solver="full").fit(wind, "time")
    ours = wind.eof.fit(n_modes=5, weights="coslat", anomaly="mean")
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-6)
    assert_parallel(ours.pcs.T, theirs.scores(), 1e-10)
    assert_parallel(ours.eigenvectors, theirs.components().conj(), 1e-10)
    np.testing.assert_allclose(ours.amplitude * np.exp(1j * ours.phase), ours.eofs, atol=1e-12)
    whole = wind.eof.fit(n_modes="all", anomaly="monthly")
    np.testing.assert_allclose(whole.reconstruct(), wind, atol=1e-8)


@pytest.mark.parametrize("solver", ["direct", "randomized"])
@pytest.mark.parametrize("shape", [(90, (6, 8)), (400, (10, 12)), (200, (3, 4))])
def test_extended_eofs_take_complex_values(shape, solver):
    array, method = field(*shape) + 0.5j * field(*shape, seed=1), METHODS["extended"]
    modes = array.eof.fit(method=method, solver=solver)
    assert_promise(modes, dense(array, method))
    np.testing.assert_allclose(modes.project(array), modes.pcs, atol=1e-5)
    np.testing.assert_allclose(array.eof.fit(method=method, n_modes="all").reconstruct(), array)


@each_method
@pytest.mark.parametrize("shape", [(5, 8), (10, 13), (16, 20)])
def test_members_are_separate_series(method, shape):
    array = ensemble(shape=shape)
    modes = array.eof.fit(method=method, dim=("member", "time"), n_modes="all")
    truth = dense(array, method)
    assert_promise(modes, truth)
    np.testing.assert_allclose(modes.total_variance, truth.spectrum.sum(), rtol=1e-9)
    np.testing.assert_allclose(modes.reconstruct(), array, atol=1e-4)
    alone = modes.sel(slice(1, 5)).project(array.sel(member=3))
    np.testing.assert_allclose(alone, modes.pcs.sel(member=3, mode=slice(1, 5)), atol=1e-8)


@each_method
def test_all_modes_give_the_input_back_whatever_was_removed(method):
    array = field(96)
    modes = array.eof.fit(
        method=method, n_modes="all", anomaly="monthly", detrend=1, base=(1981, 1983)
    )
    np.testing.assert_allclose(modes.pcs.sel(time=slice("1981", "1983")).mean("time"), 0, atol=1e-9)
    np.testing.assert_allclose(modes.reconstruct(), array, atol=1e-5)
    np.testing.assert_allclose(modes.sel([1, 2]).project(array), modes.pcs[:, :2], atol=1e-9)


@pytest.mark.parametrize("kind", ["varimax", "promax"])
@pytest.mark.parametrize("method", ["eof", *METHODS.values()], ids=["complex", *METHODS])
def test_rotated_modes_keep_the_fit_and_still_project(method, kind, tmp_path):
    array = field() + 0.5j * field(seed=1) if method == "eof" else field()
    modes = array.eof.fit(method=method, n_modes=4)
    modes.rotate(kind=kind).save(tmp_path / "rotated.nc")
    rotated = eofkit.load(tmp_path / "rotated.nc")
    assert abs(rotated.eofs - modes.eofs).max() > 0.1
    np.testing.assert_allclose(rotated.reconstruct(), modes.reconstruct(), atol=1e-9)
    np.testing.assert_allclose(rotated.project(array), rotated.pcs, atol=1e-8)
    if method != "eof":
        series = dense(array, method).anomalies
        pcs = rotated.pcs.dropna("time").values
        expected = pcs.conj().T @ series / np.linalg.norm(series, axis=0) / np.sqrt(len(pcs) - 1)
        np.testing.assert_allclose(rotated.correlations.values.reshape(4, -1), expected, atol=1e-8)


@each_method
def test_uncentred_analysis_removes_no_mean(method):
    array = field(50, mean=3.0)
    modes = array.eof.fit(method=method, anomaly=None)
    assert_promise(modes, dense(array, method, centre=False))


@each_method
def test_correlations_are_those_of_the_transformed_series(method):
    array = field(50)
    array[:, 2, 3], array[:, 4, 5] = np.nan, 7.1
    modes = array.eof.fit(method=method, n_modes=3)
    truth = dense(array.fillna(0), method)
    found = modes.correlations.values.reshape(3, -1)
    sizes = np.linalg.norm(truth.anomalies, axis=0)
    pcs = modes.pcs.dropna("time").values
    varies = sizes > 1e-9
    expected = pcs.conj().T @ truth.anomalies[:, varies] / sizes[varies] / np.sqrt(len(pcs) - 1)
    np.testing.assert_allclose(found[:, varies], expected, atol=1e-9)
    assert np.isnan(found[:, ~varies]).all()


@each_method
@pytest.mark.parametrize("shape", ["wide", "narrow"])
def test_rank_counts_only_modes_above_rounding(method, shape):
    array = on_grid((280 + with_spectrum([900, 500], *SHAPES[shape])).astype("float32"), freq="D")
    assert len(array.eof.fit(method=method)) == 2 * getattr(method, "lags", 1)


@each_method
def test_a_variance_fraction_is_reached_with_the_fewest_modes(method):
    reached = field().eof.fit(method=method, n_modes=0.9).variance_fraction.cumsum().values
    assert reached[-2] < 0.9 <= reached[-1]


@each_method
def test_saved_modes_project_and_reconstruct_other_data(method, tmp_path):
    array = field(96)
    modes = array[:60].eof.fit(method=method, n_modes=4, anomaly="monthly").flip(2).sel([2, 3])
    modes.save(tmp_path / "modes.nc")
    loaded = eofkit.load(tmp_path / "modes.nc")
    assert loaded.method == method
    for member in ("eofs", "pcs", "correlations"):
        xr.testing.assert_identical(getattr(loaded, member), getattr(modes, member))
    np.testing.assert_allclose(loaded.project(array[:60]), modes.pcs, atol=1e-9)
    later = loaded.reconstruct(pcs=loaded.project(array[60:]))
    assert later.notnull().all()
    xr.testing.assert_allclose(later, modes.reconstruct(pcs=modes.project(array[60:])))


@pytest.mark.parametrize("method", ["hilbert", "extended", "pop", "opa"])
def test_gaps_in_time_are_refused(method):
    array = field(60)
    blanked = array.where(array.time != array.time[30])
    for broken in (array.drop_isel(time=30), blanked):
        with pytest.raises(eofkit.EofkitError, match="even time steps.*1982-06 to 1982-08"):
            broken.eof.fit(method=method)
    late = array.where(array.time > array.time[1]).eof.fit(method=method, n_modes=2)
    np.testing.assert_allclose(late.pcs[2:], array[2:].eof.fit(method=method, n_modes=2).pcs)


@each_method
def test_projection_refuses_broken_and_short_records(method):
    array = field(60)
    modes = array.eof.fit(method=method)
    with pytest.raises(eofkit.EofkitError, match="even time steps"):
        modes.project(array.drop_isel(time=30))
    for short in (array[:3], array[0]):
        with pytest.raises(eofkit.EofkitError, match="at least . consecutive times"):
            modes.project(short)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Hilbert, {"padding": "zeros"}),
        (Hilbert, {"decay": 0}),
        (Extended, {"lags": 0}),
        (Extended, {"lags": 2.5}),
        (Extended, {"step": -1}),
    ],
)
def test_bad_options_are_refused(kind, options):
    with pytest.raises(eofkit.EofkitError, match=next(iter(options))):
        kind(**options)


def test_impossible_fits_are_refused():
    with pytest.raises(eofkit.EofkitError, match="needs at least 72 consecutive times"):
        field(60).eof.fit(method=Extended(lags=12, step=6))
    with pytest.raises(eofkit.EofkitError, match="No window starts in the base years"):
        field(60).eof.fit(method=Extended(lags=13), base=(1984, 1984))
    with pytest.raises(eofkit.EofkitError, match="needs real values"):
        (field() * 1j).eof.fit(method="hilbert")
    with eofkit.set_options(memory="1MB"), pytest.raises(eofkit.EofkitError, match="20 lags"):
        field(60).eof.fit(method=Extended(lags=20), n_modes="all")


@given(lengths=st.lists(st.integers(4, 70), min_size=1, max_size=3), decay=st.floats(0.1, 50))
def test_any_analytic_signal_follows_the_definition(lengths, decay):
    series = np.random.default_rng(0).standard_normal((sum(lengths), 3))
    ends = np.cumsum([0, *lengths])
    runs = [slice(int(start), int(stop)) for start, stop in zip(ends, ends[1:], strict=False)]
    padded = np.concatenate([padded_analytic(series[run], decay) for run in runs])
    periodic = np.concatenate([hilbert(series[run], axis=0) for run in runs])
    np.testing.assert_allclose(analytic_signal(series, runs, "exp", decay), padded, atol=1e-11)
    np.testing.assert_allclose(analytic_signal(series, runs, None), periodic, atol=1e-11)


@given(
    n=st.integers(12, 40),
    columns=st.integers(1, 9),
    method=st.builds(Extended, st.integers(1, 4), st.integers(1, 3))
    | st.builds(Hilbert, st.sampled_from(["exp", None])),
)
def test_any_small_field_matches_lapack_and_is_rebuilt(n, columns, method):
    array = on_grid(np.random.default_rng(n).standard_normal((n, 3, columns)))
    modes = array.eof.fit(method=method, n_modes="all", anomaly="mean")
    assert_promise(modes, dense(array, method))
    np.testing.assert_allclose(modes.variance_fraction.sum(), 1)
    np.testing.assert_allclose(modes.reconstruct(), array, atol=1e-5)

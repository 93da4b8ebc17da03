"""`fit` and the members of `Modes`, against their definitions."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError
from tests.helpers.planted import (
    assert_promise,
    assert_same_modes,
    band_areas,
    field,
    lapack,
    on_grid,
)


@pytest.fixture
def array():
    return field()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("anomaly", ["mean", None])
def test_members_follow_their_definitions(array, anomaly, standardize):
    array = (array - 279).where((array.lat < 50) | (array.lon > 100))
    modes = array.eof.fit(n_modes=4, anomaly=anomaly, standardize=standardize)
    truth = lapack(array, band_areas(array), 4, centre=bool(anomaly), standardize=standardize)
    signs = np.sign((modes.pcs.values * truth.pcs).sum(0))

    def flat(maps):
        assert maps.dims == ("mode", "lat", "lon")
        assert np.isnan(maps.values.reshape(4, -1)[:, ~truth.used]).all()
        return maps.values.reshape(4, -1)[:, truth.used] * signs[:, None]

    np.testing.assert_allclose(modes.pcs * signs, truth.pcs, atol=1e-9)
    np.testing.assert_allclose(modes.scores * signs, truth.pcs * truth.eigenvalues**0.5, atol=1e-9)
    np.testing.assert_allclose(flat(modes.eofs), truth.eofs, atol=1e-9)
    np.testing.assert_allclose(flat(modes.eigenvectors), truth.eigenvectors, atol=1e-9)
    deviations = np.sqrt((truth.anomalies**2).sum(0) / 59)
    np.testing.assert_allclose(flat(modes.correlations), truth.eofs / deviations, atol=1e-9)
    np.testing.assert_allclose(modes.eigenvalues, truth.eigenvalues)
    np.testing.assert_allclose(modes.variance_fraction, truth.fractions)
    np.testing.assert_allclose(modes.total_variance, truth.spectrum.sum())


def test_members_carry_labels(array):
    modes = array.eof.fit()
    assert modes.pcs.dims == ("time", "mode")
    assert modes.pcs.mode.values.tolist() == list(range(1, 11))
    assert modes.pcs.time.equals(array.time) and modes.eofs.lat.equals(array.lat)
    assert (modes.eofs.units, modes.eigenvalues.units, modes.pcs.units) == ("K", "K^2", "1")
    for name in ("pcs", "scores", "eofs", "eigenvectors", "correlations", "total_variance"):
        assert {"units", "long_name"} <= getattr(modes, name).attrs.keys()


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda a: a.transpose("lon", "time", "lat"),
        lambda a: a.transpose("lat", "lon", "time").copy(data=a.values.transpose(1, 2, 0).copy()),
        lambda a: a.isel(lat=slice(None, None, -1)),
        lambda a: a.isel(time=np.random.default_rng(0).permutation(60)),
        lambda a: a.chunk(time=7, lon=5).isel(time=slice(None, None, -1)),
        lambda a: a.roll(lon=5, roll_coords=True).to_dataset(),
        lambda a: a.astype(">f8"),
    ],
)
def test_layout_changes_nothing_not_even_signs(array, rearrange):
    assert_same_modes(array.eof.fit(), rearrange(array).eof.fit())


def test_sign_rule_makes_the_third_moment_positive_or_else_the_first_large_pc(array):
    modes = array.eof.fit()
    cubes = (modes.eofs**3 * modes.areas).sum(("lat", "lon"))
    clear = abs(cubes) >= 0.01 * (abs(modes.eofs) ** 3 * modes.areas).sum(("lat", "lon"))
    assert clear.any() and (cubes[clear] > 0).all()
    wave = np.sin(np.radians(array.lon.values)) * np.ones((8, 1))
    for flip in (1, -1):
        series = flip * np.array([0.1, -0.7, 1, -0.3, -0.1])
        assert on_grid(series[:, None, None] * wave).eof.fit().pcs[1, 0] > 0


@pytest.mark.parametrize("symbol", ["+", "-"])
def test_sign_can_be_set_at_a_point_or_by_a_series(array, symbol):
    modes = array.eof.fit(sign={2: (35, -88, symbol)})
    assert f"{float(modes.eofs.sel(mode=2, lat=33.75, lon=270)):+}"[0] == symbol
    series = modes.pcs.sel(mode=1)[5:] * int(f"{symbol}1")
    assert xr.corr(array.eof.fit(sign={1: series}).pcs.sel(mode=1), series) > 0.99


def test_a_sign_point_without_data_is_refused(array):
    with pytest.raises(EofkitError, match=r"56°S 0°E lies outside 11.25°N to 78.75°N"):
        array.eof.fit(lat=(0, 90), sign={1: (-56, 0, "+")})
    with pytest.raises(EofkitError, match="is masked"):
        array.where(array.lon > 0).eof.fit(sign={1: (10, 1, "+")})
    with pytest.raises(EofkitError, match="names mode 12"):
        array.eof.fit(sign={12: (10, 1, "+")})


def test_flip_and_sel_give_new_consistent_modes(array):
    modes = array.eof.fit(n_modes=4)
    changed = modes.flip(2).sel(mode=[4, 2])
    expected = modes.pcs.sel(mode=[4, 2]) * [1, -1]
    xr.testing.assert_allclose(changed.pcs, expected)
    xr.testing.assert_allclose(changed.project(array), expected)
    xr.testing.assert_allclose(changed.reconstruct(), modes.reconstruct([2, 4]))
    assert modes.sel(mode=slice(2, 3)).eofs.mode.values.tolist() == [2, 3]
    with pytest.raises(EofkitError, match="no mode 0"):
        modes.flip(0)


def test_several_sample_dimensions_are_pooled(array):
    members = xr.concat([array, field(seed=1), field(seed=2)], "member")
    truth = lapack(members.values.reshape(180, -1), band_areas(array))
    for data in (
        members,
        members.transpose("lat", "time", "member", "lon").chunk(time=25, member=2),
    ):
        modes = data.eof.fit(dim=("time", "member"))
        assert_promise(modes, truth)
        assert modes.pcs.dims == ("member", "time", "mode")
        np.testing.assert_allclose(
            abs(modes.pcs.values.reshape(180, -1)), abs(truth.pcs[:, :10]), atol=1e-8
        )
    with pytest.raises(EofkitError, match=r"dim=\('member', 'time'\) to pool.*dim='time'"):
        members.eof.fit()
    assert members.eof.fit(dim="time").eofs.dims == ("mode", "member", "lat", "lon")


@pytest.mark.parametrize("n", [60, 300])
@pytest.mark.parametrize("balance", [True, False])
def test_combined_eofs_balance_fields_on_different_grids(balance, n):
    first, other = field(n), 100 * field(n, shape=(4, 6), seed=1)
    both = xr.Dataset({"a": first, "b": other.rename(lat="latitude", lon="longitude")})
    blocks = []
    for one in (first, other):
        truth = lapack(one, band_areas(one))
        weighted = truth.anomalies * np.sqrt(band_areas(one).ravel() / band_areas(one).sum())
        blocks.append(weighted / np.sqrt(truth.spectrum.sum() if balance else 1))
    for data in (both, both.chunk(time=50)):
        modes = data.eof.fit(["a", "b"], n_modes="all", balance=balance)
        np.testing.assert_allclose(modes.eigenvalues[:9], lapack(np.hstack(blocks)).spectrum[:9])
        assert modes.eofs["b"].dims == ("mode", "latitude", "longitude")
        xr.testing.assert_allclose(modes.reconstruct(), both)
        xr.testing.assert_allclose(modes.project(data), modes.pcs, atol=1e-5)


def test_input_and_result_cannot_change_each_other(array):
    before = array.copy(deep=True)
    modes = array.eof.fit()
    xr.testing.assert_identical(array, before)
    eofs = modes.eofs.copy(deep=True)
    modes.eofs.values[:] = modes.pcs.values[:] = modes.eigenvalues.values[:] = array.values[:] = 0
    modes.eofs.lat.attrs["units"] = "changed"
    xr.testing.assert_identical(modes.eofs, eofs)
    assert modes.pcs.any() and modes.eigenvalues.all()
    with pytest.raises(AttributeError):
        modes.pcs = None
    assert len(pickle.dumps(field(600).eof.fit(n_modes=1))) < field(600).nbytes / 5


def test_importing_and_fitting_change_no_option_and_load_no_plotting():
    script = """
import sys, warnings, dask, numpy as np, xarray as xr
def state():
    return dict(xr.get_options()), np.geterr(), str(dask.config.config), list(warnings.filters)
table = xr.DataArray(np.arange(12.).reshape(4, 3) ** 2, dims=("time", "station"))
before, loaded = state(), set(sys.modules)
import eofkit
assert state() == before
table.eof.fit()
assert not {"matplotlib", "cartopy", "sklearn", "scipy.linalg"} & (set(sys.modules) - loaded)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_help_shows_every_option(array):
    assert {"var", "n_modes", "season", "missing"} <= set(
        inspect.signature(array.eof.fit).parameters
    )
    assert "variance to reach" in array.eof.fit.__doc__


def test_reprs_show_recipe_weighting_and_variance_as_text(array):
    array = array.assign_attrs(units="<script>x</script>")
    modes = array.eof.fit(n_modes=2, season="JJA", detrend=1)
    for text in (repr(modes), modes._repr_html_()):
        assert "JJA" in text and "detrend=1" in text and "area, from the coordinates" in text
        assert f"{float(modes.variance_fraction[0]):.2%}" in text
    assert "<script>" not in modes._repr_html_()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda a: xr.Dataset({"a": a, "b": a}), {}, "several fields: 'a', 'b'"),
        (lambda a: xr.Dataset(coords=a.coords), {}, "no field to analyse"),
        (lambda a: a.to_dataset(name="sst"), {"var": "SST"}, "Did you mean 'sst'"),
        (lambda a: a.isel(time=0), {}, "no time dimension"),
        (lambda a: a[:1], {}, "at least two samples"),
        (lambda a: a.sel(lat=slice(60, 20)), {}, "empty along lat"),
        (lambda a: a * np.nan, {}, "no values at all"),
        (lambda a: a[:5], {"n_modes": 5}, "rank of the data, which is 4"),
        (lambda a: a * 0 + a[0].values, {}, "is constant in time"),
        (
            lambda a: a.where(a != a[3, 4, 5]),
            {},
            r"1 of 96 cells \(first at 1980-04, 11.25°N 150°E",
        ),
        (lambda a: a.where(a != a[3, 4, 5], -np.inf), {}, r"1 infinite values \(first at 1980-04"),
        (lambda a: a.astype(str), {}, "not numbers"),
        (lambda a: a, {"n_modes": 1.0}, "not a count"),
        (lambda a: a, {"n_modes": 0}, "not a count"),
        (lambda a: a, {"nmodes": 3}, "Did you mean 'n_modes'"),
        (lambda a: a, {"anomaly": "montly"}, "Did you mean 'monthly'"),
        (lambda a: a, {"weights": np.ones(8)}, "DataArray of areas"),
        (lambda a: a, {"lat": (100, 200)}, "beyond the poles"),
        (lambda a: a, {"lat": (1, 2)}, "No cell of x lies in"),
        (lambda a: a, {"sign": {1: (3, 4)}}, "is not \\(lat, lon"),
        (lambda a: a, {"dim": "tim"}, "Did you mean 'time'"),
    ],
)
def test_bad_input_gets_a_clear_error(array, change, options, message):
    with pytest.raises(EofkitError, match=message):
        change(array).eof.fit(**options)

"""What `fit` accepts, what it refuses, and what it leaves unchanged."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError
from tests.helpers.planted import assert_promise, assert_same_modes, band_areas, field, lapack


@pytest.fixture
def array():
    return field()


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

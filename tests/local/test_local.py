"""Geographically weighted PCA."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

import eofkit
from tests.helpers.planted import band_areas, on_grid

KERNELS = {
    "bisquare": lambda r: np.where(r < 1, (1 - r**2) ** 2, 0),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "exponential": lambda r: np.exp(-r),
}
MEMBERS = [
    "eigenvectors", "eigenvalues", "variance_fraction", "total_variance", "scores", "bandwidth",
    "leading_variable",
]  # fmt: skip


def climate(n=1, shape=(12, 20), seed=0, **grid):
    """Three variables of unlike sizes. b follows a in the north, and opposes it in the south."""
    a, b, c = (
        on_grid(values, **grid)
        for values in np.random.default_rng(seed).normal(size=(3, n, *shape))
    )
    data = xr.Dataset({"a": 280 + 5 * a, "b": 1e-3 * (np.sign(a.lat) * a + 0.3 * b), "c": c})
    data = data.transpose("time", ...)
    return data if n > 1 else data.isel(time=0, drop=True)


def kilometres(lat, lon):
    pairs = np.broadcast_arrays(lon[:, None], lat[:, None], lon, lat)
    return Geod(a=6371e3, f=0).inv(*pairs)[2] / 1e3


def grid_kilometres(data):
    return kilometres(*(axis.values.ravel() for axis in xr.broadcast(data.lat, data.lon)))


def assert_matches_dense(local, table, weights, standardize_with=None):
    """One weighted covariance at a time. `table` is samples × places × variables."""
    complete = ~np.isnan(table).any(2)
    rows, places = table[complete], np.nonzero(complete)[1]
    if standardize_with is not None:
        scale = np.sqrt(np.cov(rows.T, aweights=standardize_with[places], ddof=0).diagonal())
        rows, table = rows / scale, table / scale
    k, (n, count, size) = len(local), table.shape
    vectors = local.eigenvectors.values.reshape(k, size, count)
    eigenvalues = local.eigenvalues.values.reshape(k, count)
    totals, scores = local.total_variance.values.ravel(), local.scores.values.reshape(n, k, count)
    assert np.isnan(eigenvalues[:, ~complete.any(0)]).all()
    for i in np.flatnonzero(complete.any(0)):
        covariance = np.cov(rows.T, aweights=weights[i, places], ddof=0)
        values = np.linalg.eigvalsh(covariance)[::-1]
        atol, kept = 1e-9 * values[0], eigenvalues[:, i] > 0
        np.testing.assert_allclose(
            [*eigenvalues[:, i], totals[i]], [*values[:k], sum(values)], 0, atol
        )
        own = vectors[kept, :, i].T
        np.testing.assert_allclose(covariance @ own, own * values[:k][kept], atol=atol)
        np.testing.assert_allclose(np.linalg.norm(own, axis=0), 1)
        departures = table[:, i] - np.average(rows, 0, weights[i, places])
        np.testing.assert_allclose(scores[:, kept, i], departures @ own, atol=1e-8)


def as_table(data):
    values = data.to_dataarray().transpose(..., "lat", "lon", "variable").values
    return values.reshape(-1, data.sizes["lat"] * data.sizes["lon"], len(data))


@pytest.mark.parametrize("kernel", KERNELS)
def test_local_modes_are_those_of_the_weighted_covariance(kernel):
    data = climate()
    areas = band_areas(data).ravel()
    bandwidth = 4000 if kernel == "bisquare" else 900
    local = data.eof.gwpca(bandwidth=bandwidth, kernel=kernel)
    weights = KERNELS[kernel](grid_kilometres(data) / bandwidth) * areas
    assert_matches_dense(local, as_table(data), weights, areas)
    assert local.eigenvectors.dims == ("mode", "variable", "lat", "lon")
    assert local.variables == ("a", "b", "c")


def test_a_relation_that_changes_sign_is_found_on_each_side():
    local = climate(n=20).eof.gwpca(bandwidth=2500, n_modes=1)
    first = local.eigenvectors.sel(mode=1).where(abs(local.eigenvectors.lat) > 25, drop=True)
    product = first.sel(variable="a") * first.sel(variable="b")
    assert (product * np.sign(product.lat) > 0.35).all()
    assert set(local.leading_variable.sel(lat=first.lat.values).values.ravel()) == {"a", "b"}
    assert climate(n=20).eof.gwpca(bandwidth=1e7).variance_fraction[0].max() < 0.36


@pytest.mark.parametrize("chunks", [None, {"time": 2, "lat": 5}])
def test_times_are_pooled_and_incomplete_observations_left_out(chunks):
    data = climate(n=4)
    data["a"][:, 3:5, 4:8] = np.nan
    data["c"][1, 8] = np.nan
    given = data if chunks is None else data.chunk(chunks)
    local = given.eof.gwpca(bandwidth=3000, weights=None, n_modes=2)
    weights = KERNELS["bisquare"](grid_kilometres(data) / 3000)
    assert_matches_dense(local, as_table(data), weights, np.ones(240))
    assert local.scores.dims == ("time", "mode", "lat", "lon")
    assert local.notes == ("52 observations lack a variable or a position, and were left out.",)
    assert (local.leading_variable[:, 3:5, 4:8] == "").all()


@given(count=st.integers(5, 150), size=st.integers(2, 5), share=st.floats(0, 1), flat=st.booleans())
def test_any_stations_match_with_adaptive_bandwidths(count, size, share, flat):
    rng = np.random.default_rng(count)
    north, east = rng.uniform(-80, 80, count), rng.uniform(-180, 180, count)
    coords = dict(zip("yx" if flat else ("lat", "lon"), (north, east), strict=True))
    table = rng.standard_normal((count, size))
    array = xr.DataArray(table, {k: ("station", v) for k, v in coords.items()}, ("station", "what"))
    neighbours = 4 + int(share * (count - 4))
    local = array.eof.gwpca(neighbours=neighbours, standardize=False)
    apart = (
        np.hypot(north - north[:, None], east - east[:, None]) if flat else kilometres(north, east)
    )
    widths = np.sort(apart)[:, neighbours - 1]
    np.testing.assert_allclose(local.bandwidth, widths)
    assert_matches_dense(local, table[None], KERNELS["bisquare"](apart / widths[:, None]))


def test_local_modes_match_xeofs(monkeypatch):
    xeofs, numba = pytest.importorskip("xeofs"), pytest.importorskip("numba")
    # Its loops run as plain Python here, since compiling them takes half a minute.
    monkeypatch.setattr(numba, "njit", lambda **_: lambda function: function)
    monkeypatch.setattr(numba, "guvectorize", lambda *_: lambda function: function)
    array = climate(lat=np.linspace(-50, 60, 12)).to_dataarray("what")
    array = (array - array.mean(("lat", "lon"))) / array.std(("lat", "lon"))
    # xeofs takes whichever coordinate comes first in the array to be the longitude.
    theirs = xeofs.single.GWPCA(2, 4000.0).fit(array.transpose("lon", ...), ("lon", "lat"))
    ours = array.eof.gwpca(bandwidth=4000, n_modes=2, weights=None)
    expected = theirs.explained_variance().transpose(*ours.eigenvalues.dims)
    np.testing.assert_allclose(ours.eigenvalues, expected, rtol=1e-9)
    expected = theirs.explained_variance_ratio().transpose(*ours.eigenvalues.dims)
    np.testing.assert_allclose(ours.variance_fraction, expected, rtol=1e-9)


def test_units_and_the_order_of_coordinates_change_nothing():
    data = climate()
    local = data.eof.gwpca(bandwidth=4000)
    other = data.assign(a=data.a * 1.8 - 459.67).isel(lat=slice(None, None, -1)).transpose()
    found = other.roll(lon=7, roll_coords=True).eof.gwpca(bandwidth=4000).eigenvectors
    found = found.reindex_like(local.eigenvectors).transpose(*local.eigenvectors.dims)
    np.testing.assert_allclose(found, local.eigenvectors, atol=1e-8)


def test_a_region_across_the_seam_uses_its_own_cells():
    data = climate()
    local = data.eof.gwpca(["a", "c"], bandwidth=4000, lat=(-40, 40), lon=(-60, 60))
    inside = data[["a", "c"]].sel(lat=local.bandwidth.lat, lon=local.bandwidth.lon % 360)
    assert dict(local.bandwidth.sizes) == {"lat": 6, "lon": 7}
    areas = band_areas(inside).ravel()
    weights = KERNELS["bisquare"](grid_kilometres(inside) / 4000) * areas
    assert_matches_dense(local, as_table(inside), weights, areas)


def test_other_dimensions_hold_variables():
    data = climate(n=3)
    assert data.a.eof.gwpca(bandwidth=4000).variables == ("1980-01-01", "1980-02-01", "1980-03-01")
    levels = data.rename(time="level").assign_coords(level=[850, 500, 200])
    mixed = levels[["a"]].assign(c=levels.c.isel(level=0, drop=True)).eof.gwpca(bandwidth=4000)
    assert mixed.variables == ("a level=850", "a level=500", "a level=200", "c")
    stacked = data.to_dataarray().eof.gwpca(bandwidth=4000)
    xr.testing.assert_allclose(stacked.eigenvectors, data.eof.gwpca(bandwidth=4000).eigenvectors)


def test_cells_that_coincide_at_a_pole_have_modes():
    local = climate(shape=(7, 20), lat=np.linspace(-90, 90, 7)).eof.gwpca(neighbours=10)
    assert local.eigenvectors.sel(mode=1).notnull().all()


def test_places_around_which_nothing_varies_have_no_modes():
    data = climate()
    data = data.where(data.lat < 30, 0.1)
    with pytest.warns(eofkit.EofkitWarning, match="Nothing varies around 60 of 240 places"):
        local = data.eof.gwpca(bandwidth=3000)
    assert local.eigenvectors.sel(lat=slice(50, None)).isnull().all()
    assert (local.total_variance.sel(lat=slice(50, None)) == 0).all()
    assert "Nothing varies" in repr(local)


@pytest.mark.parametrize("calendar", [{}, {"calendar": "360_day", "use_cftime": True}])
def test_saved_results_come_back_the_same(tmp_path, calendar):
    data = climate(n=3, **calendar).astype("float32").rename(a="<b>a</b>")
    data["c"][:, 0, :3] = np.nan
    local = data.eof.gwpca(neighbours=np.int64(30), lat=(-90, 60))
    local.save(tmp_path / "local.nc")
    for loaded in (eofkit.load(tmp_path / "local.nc"), eofkit.load(local.to_dataset())):
        assert isinstance(loaded, eofkit.LocalModes)
        for member in MEMBERS:
            xr.testing.assert_identical(getattr(loaded, member), getattr(local, member))
        assert (repr(loaded), loaded.recipe) == (repr(local), local.recipe)
    assert "30 neighbours" in repr(local)
    assert "&lt;b&gt;a" in local._repr_html_() and "<b>" not in local._repr_html_()


def test_the_default_figure_maps_the_variance_and_each_loading():
    figure = climate().eof.gwpca(bandwidth=4000).plot()
    titles = " ".join(text.get_text() for text in figure.findobj(plt.Text))
    plt.close(figure)
    assert all(word in titles for word in ("variance", "variable a", "variable b", "variable c"))


def test_changing_a_member_changes_neither_result_nor_input():
    data = climate()
    local, before = data.eof.gwpca(bandwidth=4000), data.copy(deep=True)
    local.eigenvalues[...] = 0
    assert (local.eigenvalues > 0).all()
    xr.testing.assert_identical(data, before)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"bandwidth": None}, "size of a neighbourhood"),
        (None, {"neighbours": 5}, "either a distance"),
        (None, {"bandwidth": -1}, "above 0"),
        (None, {"bandwidth": 10}, "Nothing varies.*km"),
        (None, {"bandwidth": None, "neighbours": 241}, "240 places"),
        (None, {"bandwidth": None, "neighbours": 2.5}, "whole number"),
        (None, {"kernel": "gauss"}, "Did you mean 'gaussian'"),
        (None, {"n_modes": 4}, "more than the 3 variables"),
        (None, {"n_modes": 0.9}, "count from 1 up"),
        (None, {"var": "a"}, "from 2 to 200 variables"),
        (lambda d: d.a.expand_dims(band=201), {}, "these data give 201"),
        (lambda d: d.assign(c=d.c * 1j), {}, "c is complex"),
        (lambda d: d.assign(c=d.c * np.nan), {}, "c has the fewest"),
        (lambda d: d.assign(c=d.c.where(d.lat < 80, np.inf)), {}, "infinite"),
        (lambda d: d.assign(c=d.c.where(d.lat < 80, -9999)), {}, "fill value"),
        (lambda d: d.drop_vars(["lat", "lon"]), {}, "where the data are"),
        (lambda d: d.assign(c=d.c.rename(lat="ulat")), {}, "same places"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    data = climate() if change is None else change(climate())
    with pytest.raises(eofkit.EofkitError, match=message):
        data.eof.gwpca(**{"bandwidth": 4000} | options)


def test_data_beyond_the_memory_budget_are_refused():
    with eofkit.set_options(memory="100kB"), pytest.raises(eofkit.EofkitError, match="budget"):
        climate(n=10).eof.gwpca(bandwidth=4000)

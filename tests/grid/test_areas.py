"""Cell areas on every kind of grid."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

import eofkit
from eofkit import EofkitError
from tests.helpers.cells import areas, dataset, regular
from tests.helpers.planted import assert_promise, assert_same_modes, band_areas, field, lapack

SPHERE = 4 * np.pi
POLE = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}


def turned(lat, lon):
    """Geographic coordinates of a grid whose pole is tilted by 40°."""
    lon, lat = np.radians(np.meshgrid(lon, lat))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    x, z = x * np.cos(0.7) + z * np.sin(0.7), z * np.cos(0.7) - x * np.sin(0.7)
    return np.degrees(np.arcsin(z.clip(-1, 1))), np.degrees(np.arctan2(y, x))


def curvilinear(lat, lon):
    lat, lon = turned(lat, lon)
    return dataset(
        ("j", "i"), lat.shape, {"nav_lat": (("j", "i"), lat), "nav_lon": (("j", "i"), lon)}
    )


def scattered(count):
    index = np.arange(count) + 0.5
    return np.degrees(np.arcsin(1 - 2 * index / count)), index * 137.50776 % 360


def with_vertices():
    grid = curvilinear(np.arange(-85, 90, 10), np.arange(5, 360, 10))
    for name, edges in zip(
        ("nav_lat", "nav_lon"), turned(np.arange(-90, 91, 10), np.arange(0, 361, 10)), strict=True
    ):
        corners = [edges[:-1, :-1], edges[:-1, 1:], edges[1:, 1:], edges[1:, :-1]]
        grid[f"{name}_v"] = ("j", "i", "nv"), np.stack(corners, -1)
        grid[name].attrs["bounds"] = f"{name}_v"
    return grid


def ugrid(location):
    lat, lon = scattered(200)
    phi, lam = np.radians([lat, lon])
    faces = ConvexHull(
        np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])
    ).simplices
    table = np.column_stack([faces + 1, np.full(len(faces), -1)])
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": "nx ny",
        "face_node_connectivity": "fn",
    }
    return dataset(
        [f"n_{location}"],
        [len(faces) if location == "face" else 200],
        None,
        {"mesh": "topo", "location": location},
        topo=((), 0, topology),
        fn=(("n_face", "four"), table, {"start_index": 1, "cf_role": "face_node_connectivity"}),
        nx=("n_node", lon, {"standard_name": "longitude"}),
        ny=("n_node", lat, {"standard_name": "latitude"}),
    )


def mesh(count, radians=False):
    units = {"units": "radian"} if radians else {}
    lat, lon = np.radians(scattered(count)) if radians else scattered(count)
    return dataset(
        ["ncells"], [count], {"clat": ("ncells", lat, units), "clon": ("ncells", lon, units)}
    )


GAUSSIAN = np.polynomial.legendre.leggauss(32)
GLOBAL = {
    "regular with poles": lambda: regular(
        np.linspace(90, -90, 37, dtype="f4"), np.arange(0, 360, 5.0)
    ),
    "regular": lambda: regular(np.arange(-87.5, 90, 5), np.arange(-180, 180, 5.0)),
    "cyclic column": lambda: regular(np.arange(-85, 90, 10), np.arange(0, 361, 10)),
    "gaussian": lambda: regular(
        np.degrees(np.arcsin(GAUSSIAN[0])).astype("f4"), np.arange(0, 360, 6)
    ),
    "uneven": lambda: regular(
        [-90, -60, -40, -25, -10, -5, 0, 5, 10, 20, 45, 80], [0, 40, 90, 150, 200, 260, 310]
    ),
    "meshgrid": lambda: regular(np.arange(-90, 91, 10), np.arange(0, 360, 10)).pipe(
        lambda g: g.rename(lat="y", lon="x").assign_coords(
            lat=(("y", "x"), g.lat.values[:, None] + 0 * g.lon.values),
            lon=(("y", "x"), g.lon.values + 0 * g.lat.values[:, None]),
        )
    ),
    "stacked": lambda: regular(np.arange(-85, 90, 10), np.arange(0, 360, 10)).stack(
        point=("lat", "lon")
    ),
    "rotated pole": lambda: regular(np.arange(-85, 90, 10), np.arange(0, 360, 10)).rename(
        lat="rlat", lon="rlon"
    ),
    "vertices": with_vertices,
    "ugrid faces": lambda: ugrid("face"),
    "ugrid nodes": lambda: ugrid("node"),
    "mesh": lambda: mesh(300),
    "mesh in radians": lambda: mesh(300, radians=True),
}


@pytest.mark.parametrize("kind", GLOBAL)
def test_a_global_grid_sums_to_the_sphere(kind):
    assert areas(GLOBAL[kind]())[0].sum() == pytest.approx(SPHERE, rel=1e-9)


@pytest.mark.parametrize("halo", [0, 1, 2])
def test_a_curvilinear_grid_without_vertices_is_right_to_second_order(halo):
    lat, lon = np.arange(-89, 90, 2.0), np.arange(0, 360 + 2 * halo, 2.0)
    found = areas(curvilinear(lat, lon))[0]
    assert found.sum() == pytest.approx(SPHERE, rel=1e-4)
    np.testing.assert_allclose(found[:, :180], areas(regular(lat, lon[:180]))[0], rtol=1e-3)


def test_gaussian_rows_get_their_quadrature_weights_also_in_one_hemisphere():
    north = GLOBAL["gaussian"]().sel(lat=slice(20, 90))
    np.testing.assert_allclose(
        areas(north)[0].sum(1), 2 * np.pi * GAUSSIAN[1][-north.sizes["lat"] :]
    )


def test_uneven_latitudes_are_weighted_by_area_not_by_cosine():
    lat = np.array([-60, -30, -10, -4, 0, 4, 10, 30, 60.0])
    array = field(shape=(9, 12), lat=lat)
    edges = np.radians([-75, *(lat[1:] + lat[:-1]) / 2, 75])
    assert_promise(array.eof.fit(), lapack(array, np.diff(np.sin(edges)).repeat(12)))


@given(
    rows=st.sets(st.sampled_from(range(3, 33, 5)), max_size=4),
    start=st.integers(0, 71),
    width=st.integers(4, 60),
    gap=st.integers(1, 2),
)
def test_jumps_are_not_area(rows, start, width, gap):
    whole = GLOBAL["regular"]()
    lat = [i for i in range(36) if not any(row <= i < row + gap for row in rows)]
    lon = np.sort((start + np.arange(width)) % 72)
    np.testing.assert_allclose(areas(whole.isel(lat=lat, lon=lon))[0], areas(whole)[0][lat][:, lon])


def test_two_separate_boxes_and_a_cut_curvilinear_grid_keep_their_cells_areas():
    cut = {"lat": np.r_[2:8, 25:30], "lon": np.r_[3:9, 30:40]}
    whole = GLOBAL["regular"]()
    np.testing.assert_allclose(areas(whole.isel(cut))[0], areas(whole)[0][np.ix_(*cut.values())])
    bent = curvilinear(whole.lat, whole.lon).isel(j=cut["lat"], i=cut["lon"])
    np.testing.assert_allclose(areas(bent)[0], areas(whole.isel(cut))[0], rtol=5e-3)


@pytest.mark.parametrize("weights", ["area", "coslat"])
def test_a_repeated_column_counts_once(weights):
    array = field()
    closed = xr.concat([array, array.isel(lon=[0]).assign_coords(lon=[360.0])], "lon")
    modes = closed.eof.fit(weights=weights)
    assert_same_modes(array.eof.fit(weights=weights), modes)
    np.testing.assert_allclose(modes.eofs.sel(lon=360), modes.eofs.sel(lon=0))


@pytest.mark.parametrize("weights", ["area", "coslat"])
def test_a_float32_pole_has_a_pattern(weights):
    array = field(shape=(7, 12), dtype="float32", lat=np.linspace(-90, 90, 7, dtype="float32"))
    modes = array.eof.fit(weights=weights)
    assert np.isfinite(modes.eofs).all() and np.isfinite(modes.correlations).all()
    assert abs(modes.eofs.sel(lat=90)).min() > 0


def test_cell_measures_come_first_then_bounds_and_neither_is_a_field():
    grid = regular([10.0, 20.0], [0.0, 10.0, 20.0])
    grid["lat"].attrs["bounds"], grid["edges"] = "edges", (("lat", "two"), [[0, 12], [12, 30]])
    grid["time_bnds"] = ("time", "two"), np.ones((5, 2))
    found, rule = areas(grid)
    np.testing.assert_allclose(
        found[:, 0], np.diff(np.sin(np.radians([0, 12, 30]))) * np.radians(10)
    )
    assert "bounds" in rule
    grid["size"] = ("lon", "lat"), np.arange(1.0, 7).reshape(3, 2)
    grid["v"].attrs["cell_measures"] = "area: size volume: other"
    np.testing.assert_array_equal(areas(grid)[0], grid["size"].T)


@pytest.mark.parametrize("units", ["m", "km"])
def test_a_projected_grid_gets_its_geography_from_the_mapping(units):
    crs = pyproj.CRS("+proj=laea +lat_0=90 +lon_0=0 +R=6371000")
    axis = np.arange(-3000, 3001, 200.0) * (1000 if units == "m" else 1)
    coords = {
        k: (k, axis, {"standard_name": f"projection_{k}_coordinate", "units": units}) for k in "yx"
    }
    grid = dataset("yx", (31, 31), coords, {"grid_mapping": "crs"}, crs=((), 0, crs.to_cf()))
    np.testing.assert_allclose(areas(grid)[0], (200 / 6371) ** 2, rtol=6e-3)  # An equal-area map.
    assert grid.eof.fit(lat=(80, 90), n_modes=2).eofs.notnull().sum() == 2 * 97


def test_a_rotated_pole_without_latitudes_is_placed_by_its_mapping():
    grid = (
        regular([-5.0, 0, 5], [-5.0, 0, 5])
        .rename(lat="rlat", lon="rlon")
        .assign(pole=((), 0, POLE))
    )
    grid.v.attrs["grid_mapping"] = "pole"
    centre = grid.eof.fit().eofs.sel(rlat=0, rlon=0)
    assert (float(centre.lat), float(centre.lon)) == pytest.approx((50.75, 18))


def test_the_rim_of_a_regional_mesh_is_not_given_the_rest_of_the_globe():
    found = areas(mesh(2000).isel(ncells=slice(300)))[0]
    np.testing.assert_allclose(found, SPHERE / 2000, rtol=0.5)


def test_stations_levels_and_tables_weigh_equally_and_say_so():
    where = {"lat": ("site", [0, 60, 80]), "lon": ("site", [3, 4, 5])}
    for grid in (dataset(["site"], [3], where), dataset(["plev"], [4]), dataset(["feature"], [4])):
        modes = grid.eof.fit()
        assert modes.weighting.startswith("equal") and np.ptp(modes.areas.values) == 0


@pytest.mark.parametrize(
    "rename",
    [
        lambda a: a.rename(lat="LATITUDE", lon="Longitude", time="T"),
        lambda a: a.rename(lat="a", lon="b", time="c").pipe(
            lambda a: a.assign_coords(
                a=a.a.assign_attrs(units="degree_N"), b=a.b.assign_attrs(standard_name="longitude")
            )
        ),
        lambda a: a.assign_coords(yy=("lat", np.arange(8)), xx=("lon", np.arange(12))).swap_dims(
            lat="yy", lon="xx"
        ),
    ],
)
def test_axes_are_found_by_attribute_or_customary_name(rename):
    np.testing.assert_allclose(rename(field()).eof.fit().pcs, field().eof.fit().pcs, atol=1e-9)


def test_a_map_without_geography_asks_for_weights():
    two = curvilinear([0, 5, 10], [0, 5]).pipe(lambda g: g.assign_coords(tlat=g.nav_lat + 1))
    for grid in (dataset("yx", (4, 5)), dataset(("lat", "lon"), (4, 5)), two):
        with pytest.raises(EofkitError, match="weights="):
            grid.eof.fit()
        assert grid.eof.fit(weights=None).areas.min() == 1


def test_given_weights_are_aligned_with_a_tolerance_and_never_joined():
    array = field()
    given = array[0].copy(data=band_areas(array))
    shifted = given.assign_coords(lat=given.lat + 1e-6)[::-1].T
    for weights in (shifted, given[:, 0]):
        assert_same_modes(array.eof.fit(weights=weights, lat=(0, 90)), array.eof.fit(lat=(0, 90)))
    with pytest.raises(EofkitError, match="its lat lacks the value -78.75"):
        array.eof.fit(weights=given[1:])
    with pytest.raises(EofkitError, match="missing, negative or all zero"):
        array.eof.fit(weights=given.where(given.lat > 0))


def test_real_global_grids_sum_to_the_sphere(shared):
    def of(name):
        return eofkit.open_dataset(shared / "grids" / name)

    assert areas(of("unstructured_lfric_ugrid_72t.nc"))[0].sum() == pytest.approx(SPHERE)
    gaussian = of("gaussian_t42_year0_365_days.nc")
    np.testing.assert_allclose(areas(gaussian)[0].sum(1), 2 * np.pi * gaussian.gw, rtol=1e-5)
    nemo = of("curvilinear_nemo_canesm5_siconc.nc")
    own = nemo.areacello.values / 6371229.0**2
    ocean = np.isfinite(own) & (areas(nemo)[0] > 0)
    for bare in (nemo.drop_vars("areacello"), nemo.siconc):
        error = areas(bare)[0][ocean] / own[ocean] - 1
        assert np.quantile(abs(error), 0.99) < 0.02

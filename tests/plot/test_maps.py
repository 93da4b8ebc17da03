"""Maps show each value where it belongs, on every kind of grid."""

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.quiver import Quiver

import eofkit
from eofkit.plot import maps
from eofkit.plot.rasterising import Curvilinear, Rectilinear
from eofkit.plot.scales import make_scale
from tests.helpers import grids
from tests.helpers.drawn import bump, in_time, layout_faults, pixels, position, red_places

ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
LAMBERT = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [30.0, 60.0],
    "latitude_of_projection_origin": 40.0,
    "longitude_of_central_meridian": -97.0,
}
ANTARCTIC = {
    "grid_mapping_name": "polar_stereographic",
    "latitude_of_projection_origin": -90.0,
    "straight_vertical_longitude_from_pole": 0.0,
    "standard_parallel": -70.0,
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def regular(lat=None, lon=None):
    lat = np.arange(90, -91, -2.5) if lat is None else lat
    return xr.Dataset(coords={"lat": lat, "lon": np.arange(0, 360, 2.5) if lon is None else lon})


def mapped(attrs, x, y, keep=True):
    crs = pyproj.CRS.from_cf(attrs)
    earth = crs.source_crs if crs.is_geographic else crs.geodetic_crs
    lon, lat = pyproj.Transformer.from_crs(crs, earth, always_xy=True).transform(*np.meshgrid(x, y))
    coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}
    return xr.Dataset(coords=coords | ({"crs": ((), 0, attrs)} if keep else {}))


def mesh(count=6000):
    i = np.arange(count)
    lat, lon = np.degrees(np.arcsin(2 * (i + 0.5) / count - 1)), i * 137.50776405 % 360
    return xr.Dataset(coords={"lat": ("cell", lat), "lon": ("cell", lon)})


def stations():
    lat, lon = [-17.5, 21.3, -13.8, 13.4, -0.5], [-149.6, -157.9, -171.8, 144.8, 166.9]
    return xr.Dataset(coords={"lat": ("station", lat), "lon": ("station", lon)})


def marked(grid, at, degrees):
    pattern = bump(grid.lat, grid.lon, at, degrees)
    return pattern.assign_attrs(grid_mapping="crs") if "crs" in grid.coords else pattern


WORLD = np.arange(-179, 180, 2.0), np.arange(-89, 90, 2.0)
EUROPE = np.linspace(-28, 18, 70), np.linspace(-23, 21, 60)
METRES = np.linspace(-3e6, 3e6, 70), np.linspace(-2e6, 2e6, 50)
# Grid, marker, its radius, options of the fit, projection expected.
GRIDS = {
    "global": (regular, (30, 250), 8, {}, ccrs.Robinson),
    "date line": (lambda: regular(lon=np.arange(-180, 180, 2.5)), (-20, 180), 8, {}, ccrs.Robinson),
    "cyclic column": (lambda: regular(lon=np.arange(0, 361, 2.5)), (10, 90), 8, {}, ccrs.Robinson),
    "arctic": (regular, (60, 0), 6, {"lat": (20, 90)}, ccrs.NorthPolarStereo),
    "antarctic": (regular, (-60, 120), 6, {"lat": (-90, -20)}, ccrs.SouthPolarStereo),
    "seam": (regular, (55, 0), 6, {"lat": (20, 80), "lon": (-90, 40)}, ccrs.LambertConformal),
    "south": (
        regular,
        (-45, 185),
        6,
        {"lat": (-70, -20), "lon": (150, -60)},
        ccrs.LambertConformal,
    ),
    "tropics": (regular, (5, 215), 6, {"lat": (-30, 30)}, ccrs.PlateCarree),
    "rotated": (lambda: mapped(ROTATED, *EUROPE), (60, 25), 3, {}, ccrs.RotatedPole),
    "lambert": (lambda: mapped(LAMBERT, *METRES), (35, -110), 3, {}, ccrs.LambertConformal),
    "sea ice": (lambda: mapped(ANTARCTIC, *METRES), (-78, 40), 3, {}, ccrs.Stereographic),
    "no mapping": (lambda: mapped(ROTATED, *EUROPE, False), (42, -4), 3, {}, ccrs.LambertConformal),
    "displaced pole": (lambda: mapped(ROTATED, *WORLD, False), (0, 180), 8, {}, ccrs.Robinson),
    "unstructured": (mesh, (-25, 179), 10, {}, ccrs.Robinson),
    "stations": (stations, (-13.8, -171.8), 2, {}, ccrs.PlateCarree),
}


def assert_marker_at(figure, at):
    ax = figure.axes[0]
    places, expected = red_places(figure, ax), position(ax, *at)
    assert len(places) > 10
    assert np.hypot(*(places.mean(0) - expected)) < 2.5
    assert np.hypot(*(places - expected).T).max() < 0.06 * ax.bbox.width  # No smear, no twin.


@pytest.mark.parametrize("name", GRIDS)
def test_a_planted_marker_is_drawn_at_its_place(name):
    grid, at, degrees, options, projection = GRIDS[name]
    data = in_time(marked(grid(), at, degrees))
    figure = data.eof.fit(n_modes=1, weights=None, **options).plot.maps()
    assert type(figure.axes[0].projection) is projection
    assert_marker_at(figure, at)
    assert not layout_faults(figure)


@pytest.mark.parametrize(
    "projection", [ccrs.PlateCarree(), ccrs.Orthographic(-100, 40), ccrs.Mercator(), "mollweide"]
)
def test_the_marker_is_at_its_place_in_any_projection(projection):
    field = marked(regular(), (30, 250), 6).transpose("lon", "lat")
    assert_marker_at(maps(field, projection=projection), (30, 250))


def test_the_users_axes_keep_their_projection_and_extent():
    figure, ax = plt.subplots(subplot_kw={"projection": ccrs.PlateCarree()})
    ax.set_extent([-30, 60, 20, 70], ccrs.PlateCarree())
    assert maps(marked(regular(), (50, 350), 4), ax=ax) is figure
    assert_marker_at(figure, (50, 350))
    np.testing.assert_allclose(ax.get_extent(), [-30, 60, 20, 70])
    assert {"0°", "30°N"} <= {text.get_text() for text in ax.texts}


def test_plain_axes_show_the_same_map():
    field = marked(regular(), (30, 250), 8)
    figure, ax = plt.subplots()
    maps(field, ax=ax)
    expected = ccrs.Robinson(180).transform_point(-110, 30, ccrs.PlateCarree())
    assert np.hypot(*(red_places(figure, ax).mean(0) - ax.transData.transform(expected))) < 2


@pytest.mark.parametrize(
    "grid",
    [
        regular(np.arange(21.25, 90, 2.5), np.arange(1.25, 360, 2.5)),
        regular(np.degrees(np.arcsin(np.polynomial.legendre.leggauss(64)[0]))),
        mapped(ROTATED, *WORLD, False),
        mesh(),
    ],
    ids=["cap", "gaussian", "curvilinear", "unstructured"],
)
def test_there_is_no_seam_and_no_hole_at_the_pole(grid):
    figure = maps(1 + 0 * grid.lat * grid.lon, levels=[-1.5, -0.5, 0, 0.5, 1.5])
    ax = figure.axes[0]
    for line in [*ax.lines, *ax.texts, *ax.artists]:
        line.set_visible(False)
    image = pixels(figure)
    y, x = np.mgrid[: image.shape[0], : image.shape[1]]
    edge = ax.patches[0].get_path().transformed(ax.transData).vertices
    inner = plt.Polygon(edge.mean(0) + 0.96 * (edge - edge.mean(0))).get_path()
    inside = inner.contains_points(np.stack([x.ravel(), y.ravel()], axis=1))
    assert inside.sum() > 50_000
    assert len(np.unique(image.reshape(-1, 3)[inside], axis=0)) == 1


def test_coastlines_and_land_lie_where_they_belong():
    field = 0 * marked(regular(), (0, 0), 1) + 1
    figure = maps(field.where(abs(field.lat) > 50))
    ax = figure.axes[0]
    (coast,) = (line for line in ax.lines if line.get_label() == "_coastlines")
    points = ax.transData.transform(coast.get_xydata())
    for cape in ((-34.8, 20), (8.1, 77.5), (22.9, -109.9)):
        assert np.nanmin(np.hypot(*(points - position(ax, *cape)).T)) < 2
    assert np.nanmax(np.hypot(*np.diff(points, axis=0).T)) < 0.2 * ax.bbox.width
    image = pixels(figure)
    land, sea = (image[*position(ax, *at)[::-1].astype(int)] for at in ((-24, 135), (-15, 240)))
    assert land[0] == land[2] < sea[0] == sea[2] < 0.95


def test_degree_labels_stand_beside_their_lines():
    field = marked(regular(), (55, 0), 6)
    ax = in_time(field).eof.fit(n_modes=1, lat=(20, 80), lon=(-90, 40)).plot.maps().axes[0]
    assert sum(text.get_visible() for text in ax.texts) >= 8
    for text in ax.texts:
        number, way = text.get_text().split("°")
        lon, lat = ccrs.PlateCarree().transform_point(*text.xy, ax.projection)
        expected = float(number) * (-1 if way in ("W", "S") else 1)
        assert (lat if way in ("N", "S") else lon) == pytest.approx(expected, abs=0.05)


def test_labels_thin_out_when_the_axes_shrink_after_plotting():
    figure = maps(marked(regular(np.arange(-20, 21), np.arange(140, 241)), (0, 180), 9))
    ax = figure.axes[0]
    before = sum(text.get_visible() for text in ax.texts)
    ax.set_position((0.3, 0.3, 0.2, 0.4))
    assert not layout_faults(figure)
    assert 3 <= sum(text.get_visible() for text in ax.texts) < before


def test_stippling_covers_the_marked_cells_only():
    field = marked(regular(), (30, 250), 25)
    ax = maps(field, stipple=(field > 0.5).isel(lat=slice(None, None, -1))).axes[0]
    (dots,) = (line for line in ax.lines if line.get_label() == "_stipple")
    lon, lat, _ = ccrs.PlateCarree().transform_points(ax.projection, *dots.get_xydata().T).T
    assert len(lon) > 50
    assert 0.42 < bump(lat, lon, (30, 250), 25).min() < 0.55


def test_eastward_arrows_circle_the_pole():
    ones = 1 + 0 * marked(regular(np.arange(30, 90, 2.5)), (0, 0), 1)
    ax = maps(xr.Dataset({"u": ones, "v": 0 * ones})).axes[0]
    (arrows,) = (artist for artist in ax.collections if isinstance(artist, Quiver))
    tangents = 1j * np.exp(1j * np.arctan2(arrows.Y, arrows.X))
    np.testing.assert_allclose(arrows.U + 1j * arrows.V, tangents, atol=0.02)


def test_a_section_has_the_marker_at_its_level_and_the_ground_at_the_bottom():
    plev = xr.DataArray(np.arange(1000.0, 50, -50), dims="plev", attrs={"units": "hPa"})
    grid = xr.Dataset(coords={"lat": np.arange(80, -81, -4.0), "plev": plev})
    pattern = np.exp(-(((grid.lat + 40) / 10) ** 2) - ((grid.plev - 300) / 120) ** 2)
    figure = in_time(pattern).eof.fit(n_modes=1).plot.maps()
    ax = figure.axes[0]
    assert np.hypot(*(red_places(figure, ax).mean(0) - ax.transData.transform((-40, 300)))) < 2
    assert ax.yaxis_inverted()
    assert ax.get_ylabel() == "plev (hPa)"


def test_levels_are_named_and_can_be_selected():
    plev = xr.DataArray([1000, 850, 700, 500, 300], dims="plev", attrs={"units": "hPa"})
    grid = regular().assign_coords(plev=plev)
    field = bump(grid.lat, grid.lon + grid.plev / 5, (30, 0), 8) * (1 + (grid.plev == 700))
    assert maps(field).axes[0].get_title() == "plev 700 hPa"
    assert_marker_at(maps(field, select={"plev": 500}), (30, -100))
    with pytest.raises(eofkit.EofkitError, match="no plev 600"):
        maps(field, select={"plev": 600})


@given(st.floats(-400, 400), st.booleans(), st.integers(0, 35))
def test_any_order_of_coordinates_finds_the_same_cells(start, southward, shift):
    lat = np.linspace(-60, 60, 13)[:: -1 if southward else 1]
    lon = np.roll(start + 5.0 * np.arange(36), shift)
    values = np.arange(13 * 36.0).reshape(13, 36)
    lons, lats = np.meshgrid(lon, lat)
    grids = [Rectilinear(lat, lon, values >= 0)]
    grids += [Curvilinear(lats, lons, values >= 0)] * (shift == 0)
    for grid in grids:
        np.testing.assert_array_equal(grid.lookup(lons + 721, lats - 2).nearest(values), values)
        assert np.isnan(grid.lookup(lons * 0 + start - 20, lats).smooth(values)).all()


@given(st.floats(-20, 18), st.integers(0, 99))
def test_levels_are_round_and_centred_on_zero(power, seed):
    values = np.random.default_rng(seed).uniform(-0.3, 1, 50) * 10**power
    scale = make_scale([values], "diverging", "x", "", None, None)
    np.testing.assert_array_equal(scale.levels, -scale.levels[::-1])
    step = np.diff(scale.levels)[0]
    assert f"{step:.3e}"[:5] in ("1.000", "2.000", "2.500", "5.000")
    assert 9 <= len(scale.levels) <= 19
    assert scale.levels[-1] >= values.max() * (1 - 1e-6) or scale.extend == "both"


def test_the_faces_of_a_cubed_sphere_are_drawn_on_one_map():
    lat, lon, _ = grids.cubed_sphere(24)
    dims, corner = ("nf", "y", "x"), (35.3, 135)  # Where three faces meet.
    pattern = xr.DataArray(
        bump(lat, lon, corner, 12), {"lat": (dims, lat), "lon": (dims, lon)}, dims
    )
    figure = in_time(pattern).eof.fit().plot.maps()
    (ax,) = [ax for ax in figure.axes if hasattr(ax, "projection")]
    np.testing.assert_allclose(red_places(figure, ax).mean(0), position(ax, *corner), atol=3)


def test_a_mesh_with_vertices_is_drawn_as_its_own_cells():
    # Two long triangles, whose centres would divide the ground along another line.
    lat, lon = np.array([[0, 0, 10], [0, 10, 10]]), np.array([[0, 40, 0], [40, 40, 0]])
    coords = {"lat": ("cell", lat.mean(1)), "lon": ("cell", lon.mean(1))}
    data = in_time(xr.DataArray([1.0, -1], coords, "cell")).to_dataset()
    data = data.assign(lat_bnds=(("cell", "nv"), lat), lon_bnds=(("cell", "nv"), lon))
    figure = eofkit.load(data.eof.fit(sign={1: (3, 13, "+")}).to_dataset()).plot.maps()
    ax, image = figure.axes[0], pixels(figure)
    for place, is_red in (((1.2, 28), True), ((9.2, 12), False)):
        x, y = position(ax, *place).astype(int)
        red, _, blue = image[y, x]
        assert red - blue > 0.15 if is_red else blue - red > 0.15

"""Cells are placed and weighted on evidence, or refused with a remedy that works."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from scipy.spatial import KDTree, SphericalVoronoi

import eofkit
from _eofkit_launcher import main
from eofkit import EofkitError
from eofkit.grid.sphere import unit_vectors
from tests.helpers import grids
from tests.helpers.cells import areas, dataset, regular
from tests.helpers.planted import assert_promise, assert_same_modes, field, lapack

KINDS = {
    "reduced Gaussian": lambda: grids.reduced(grids.N32),
    "octahedral": lambda: grids.reduced(20 + 4 * np.arange(40)),
    "HEALPix 8": lambda: grids.healpix(8),
    "HEALPix 24": lambda: grids.healpix(24),
    "stacked lattice": grids.lattice,
    "Voronoi": lambda: grids.voronoi(4000),
    "refined Voronoi": lambda: grids.voronoi(4000, 0.7),
}
CUTS = {
    "globe": lambda lat, lon: lat < 99,
    "across the seam": lambda lat, lon: (lat > 20) & (lat < 80) & ((lon + 90) % 360 < 130),
    "tropics": lambda lat, lon: (abs(lat) < 35) & (lon > 120) & (lon < 200),
    "Arctic": lambda lat, lon: lat > 60,
    "wedge to the pole": lambda lat, lon: (lat > 45) & (lon > 10) & (lon < 50),
    "sea": lambda lat, lon: (abs(lat) > 50) | (abs(lon % 120 - 60) > 25),
}


def listed(lat, lon, dim="cell", names=("lat", "lon"), attrs=None):
    coords = {name: (dim, v, attrs) for name, v in zip(names, (lat, lon), strict=True)}
    return dataset([dim], [len(lat)], coords)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_areas_of_a_grid_and_its_cuts_are_right_to_2_percent_and_10_at_the_edge(kind, cut):
    lat, lon, true = KINDS[kind]()
    kept = np.random.default_rng(0).permutation(np.flatnonzero(CUTS[cut](lat, lon)))
    found = areas(listed(lat[kept].astype("f4"), lon[kept].astype("f4"), "values"))[0]
    points = unit_vectors(lat, lon)
    edge = ~np.isin(KDTree(points).query(points[kept], k=9)[1], kept).all(1)
    errors = np.abs(found / true[kept] - 1)
    assert errors[~edge].max(initial=0) < 0.02 and errors[edge].max(initial=0) < 0.1


def test_a_mesh_of_a_bay_is_as_accurate_as_a_global_one():
    rows, columns = np.mgrid[:30, :30].reshape(2, -1)
    turned = (columns + rows % 2 / 2 + 1j * rows * 0.75**0.5) * np.exp(0.3j) * 1e-3  # 100 m cells.
    found = areas(listed(turned.imag, 70 + turned.real, "node"))[0]
    np.testing.assert_allclose(found, 0.75**0.5 * np.radians(1e-3) ** 2, rtol=0.02)


@pytest.mark.parametrize("kind", ["HEALPix 8", "Voronoi", "reduced Gaussian"])
def test_two_dimensional_coordinates_that_are_no_smooth_grid_are_a_list_of_points(kind):
    lat, lon, true = KINDS[kind]()
    shape = (len(lat) // 6, 6) if kind == "reduced Gaussian" else (32, -1)
    lat, lon = lat.reshape(shape), lon.reshape(shape)
    grid = dataset("yx", lat.shape, {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)})
    np.testing.assert_allclose(areas(grid)[0].ravel(), true, rtol=0.02)


def faces(size=12):
    lat, lon, true = grids.cubed_sphere(size)
    dims = ("nf", "Ydim", "Xdim")
    coords = {
        "lats": (dims, lat),
        "lons": (dims, lon),
        "nf": ("nf", np.arange(6), {"axis": "e"}),
        "Ydim": ("Ydim", lat[0, :, 0], {"units": "degrees_north"}),
        "Xdim": ("Xdim", lon[0, 0], {"units": "degrees_east"}),
    }
    return dataset(dims, lat.shape, coords), true


@pytest.mark.parametrize("size", [6, 12])
def test_the_faces_of_a_cubed_sphere_are_space(size):
    grid, true = faces(size)
    np.testing.assert_allclose(areas(grid)[0], true, rtol=0.02)
    with pytest.raises(EofkitError, match="'Ydim', 'Xdim' do not vary along nf"):
        grid.drop_vars(["lats", "lons"]).eof.fit()


def test_the_real_cubed_sphere_has_its_areas_from_its_corners(shared):
    geos = eofkit.open_dataset(shared / "grids/cubed_sphere_geos_c12.nc")
    exact, rule = areas(geos, var="PHIS")
    assert exact.sum() == pytest.approx(4 * np.pi) and "corners" in rule
    np.testing.assert_allclose(areas(geos.PHIS * 1, var="PHIS")[0], exact, rtol=0.02)


def test_radians_without_units_are_known_by_range_or_name_and_else_refused():
    lat, lon, true = grids.voronoi(2000, 0.5)
    globe = listed(*np.radians([lat, lon]))
    np.testing.assert_allclose(areas(globe)[0], true, rtol=1e-6)
    inside = (lat > 20) & (lat < 60) & (lon < 60)
    modes = globe.eof.fit(lat=(20, 60), lon=(0, 60))
    assert modes.eofs.sizes["cell"] == inside.sum()
    xr.testing.assert_allclose(modes.project(modes.reconstruct()), modes.pcs)
    part = globe.isel(cell=inside)
    expected = areas(listed(lat[inside], lon[inside]))[0]
    np.testing.assert_allclose(areas(part.rename(lat="latCell", lon="lonCell"))[0], expected)
    with pytest.raises(EofkitError, match="could be degrees or radians; set the attribute units"):
        part.eof.fit()
    part.lat.attrs["units"] = part.lon.attrs["units"] = "radians"
    np.testing.assert_allclose(areas(part)[0], expected)


def fvcom():
    (lat, lon), table, centres, true = grids.triangles(300, 0.6)
    grid = listed(*centres, "nele", ("latc", "lonc"))
    grid = grid.assign(nv=(("three", "nele"), table.T + 1), lat=("node", lat), lon=("node", lon))
    return grid, true


def test_fvcom_elements_get_the_areas_of_their_triangles():
    grid, true = fvcom()
    np.testing.assert_allclose(areas(grid)[0], true, rtol=1e-6)


def test_vertices_that_miss_their_centres_are_not_used():
    grid, _ = fvcom()
    grid["nv"] = grid.nv.roll(nele=50)
    assert areas(grid)[1] == "Voronoi cells"


def test_gathered_points_are_placed_on_the_grid_that_they_index(tmp_path):
    whole = field()
    land = np.sort(np.random.default_rng(0).choice(96, 14, replace=False))
    points = whole.values.reshape(60, -1)[:, land]
    coords = {**whole.coords, "land": ("land", land, {"compress": "lat lon"})}
    xr.Dataset({"v": (("time", "land"), points)}, coords).to_netcdf(tmp_path / "x.nc")
    expected = whole.where(np.isin(np.arange(96), land).reshape(8, 12)).eof.fit()
    opened = xr.load_dataset(tmp_path / "x.nc")
    for data in (opened, opened.v):
        np.testing.assert_allclose(data.eof.fit().pcs, expected.pcs, atol=1e-9)
    with pytest.raises(EofkitError, match="Pass the Dataset"):
        opened.v.drop_encoding().eof.fit()


def test_coordinates_that_move_are_refused_until_a_still_period_is_chosen():
    lon, lat = np.meshgrid(np.arange(6.0), 30 + np.arange(5.0))
    dims, shift = ("time", "y", "x"), np.array([0, 0.01, 0.01, 2, 2])[:, None, None]
    nest = dataset("yx", lat.shape, {"XLAT": (dims, lat + 0 * shift), "XLONG": (dims, lon + shift)})
    with pytest.raises(EofkitError, match="XLONG changes with time.*select times"):
        nest.eof.fit()
    still = nest.isel(time=slice(3)).eof.fit()
    np.testing.assert_array_equal(still.eofs.XLONG, lon)
    with pytest.raises(EofkitError, match="XLONG changes with time"):
        still.project(nest)


CONE = {
    "grid_mapping_name": "lambert_conformal_conic",
    "standard_parallel": [30.0, 60.0],
    "longitude_of_central_meridian": 10.0,
    "latitude_of_projection_origin": 50.0,
    "earth_radius": 6371000.0,
}
DISC = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": 35786023.0,
    "longitude_of_projection_origin": -75.0,
    "latitude_of_projection_origin": 0.0,
    "sweep_angle_axis": "x",
}


def projected(mapping, axis, units):
    coords = {k: (k, axis, {"units": units} if units else {}) for k in "yx"}
    return dataset("yx", (4, 4), coords, {"grid_mapping": "crs"}, crs=((), 0, mapping))


@pytest.mark.parametrize(
    ("mapping", "units", "metres", "origin", "stated_origin"),
    [
        (CONE, "kilometer", 1e3, 0, 0),
        (CONE, "km", 1e3, 4000, 4000),
        (CONE, "km", 1e3, 400, 400_000),  # The origin is in metres all the same.
        (CONE, "100 km", 1e5, 0, 0),
        (CONE, "US_survey_foot", 1200 / 3937, 2e6, 2e6),
        (CONE, "", 1, 0, 0),
        (DISC, "rad", 35786023.0, 0, 0),
        (DISC, "microradian", 35.786023, 0, 0),
    ],
)
def test_x_and_y_are_read_in_their_own_units(mapping, units, metres, origin, stated_origin):
    axis, crs = np.linspace(-9e5, 9e5, 4), pyproj.CRS.from_cf(mapping)
    to_earth = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    lon, lat = to_earth.transform(*np.meshgrid(axis, axis))
    mapping = mapping | {"false_easting": stated_origin, "false_northing": stated_origin}
    eofs = projected(mapping, axis / metres + origin, units).eof.fit().eofs
    np.testing.assert_allclose([eofs.lat, eofs.lon], [lat, lon], atol=1e-6)


@pytest.mark.parametrize("units", ["", "furlong"])
def test_x_and_y_in_unknown_units_are_refused(units):
    with pytest.raises(EofkitError, match='set its attribute units to "m" or "km"'):
        projected(CONE, np.linspace(-900, 900, 4), units).eof.fit()


@pytest.mark.parametrize(("code", "start", "step"), [(4326, 20, 10), (2263, 2e5, 3e3)])
def test_spatial_ref_is_a_grid_mapping_even_where_nothing_names_it(code, start, step):
    crs, axis = pyproj.CRS.from_epsg(code), start + step * np.arange(4.0)
    coords = {"y": axis, "x": axis, "spatial_ref": ((), 0, {"crs_wkt": crs.to_wkt()})}
    found = areas(dataset("yx", (4, 4), coords).v)[0]
    feet = np.full((4, 4), (step * 1200 / 3937 / 6372e3) ** 2)
    np.testing.assert_allclose(found, areas(regular(axis, axis))[0] if code == 4326 else feet, 5e-3)


@pytest.mark.parametrize(
    "area",
    [
        lambda a: a.clip(280) - 280,
        lambda a: (a - 270).assign_attrs(units="m2"),
        lambda a: (a[0] - 270).drop_vars("time").assign_attrs(units="km2"),
        lambda a: (a[0] - 270).drop_vars("time").assign_attrs(units="%"),
    ],
    ids=["a fraction", "changing", "of something else", "other units"],
)
def test_a_variable_that_is_merely_called_area_gives_no_weights(area):
    array = field()
    modes = xr.Dataset(
        {"x": array, "AREA": area(array).drop_attrs().assign_attrs(area(array).attrs)}
    )
    assert_same_modes(modes.eof.fit("x"), array.eof.fit())


def test_a_variable_called_area_is_used_where_the_coordinates_bear_it_out():
    array = field()
    own = np.cos(np.radians(array.lat)) * (1 + array.lon / 36000)
    modes = xr.Dataset({"x": array, "area": own}).eof.fit()
    assert modes.weighting == "area, from area"
    assert_same_modes(modes, array.eof.fit(weights=own))


def roms():
    lon, lat = np.meshgrid(np.arange(12.0), 40 + np.arange(8.0))
    dims, sea = ("eta_rho", "xi_rho"), (lon + lat < 52).astype(float)
    coords = {"time": field().time, "lat_rho": (dims, lat + lon / 9), "lon_rho": (dims, lon)}
    zeta = (("time", *dims), (field().values - 280) * sea)
    return xr.Dataset({"zeta": zeta, "mask_rho": (dims, sea)}, coords)


def test_a_models_mask_marks_land_also_for_a_part_of_one_variable(tmp_path):
    roms().to_netcdf(tmp_path / "his.nc")
    opened = xr.load_dataset(tmp_path / "his.nc")
    for part in ({}, {"xi_rho": slice(2, None)}):
        expected = opened.zeta.where(opened.mask_rho == 1).isel(part).drop_encoding().eof.fit()
        for data in (opened, opened.zeta, opened.zeta * 1):
            assert_same_modes(data.isel(part).eof.fit(), expected)


@pytest.fixture
def mpas(tmp_path, monkeypatch):
    """Output with no coordinates, and a mesh file that names its dimension otherwise."""
    monkeypatch.chdir(tmp_path)
    lat, lon, true = grids.voronoi(400, 0.5)
    output = dataset(["nCells"], [400])
    output.to_netcdf("hist.nc")
    places = {"latCell": ("cell", np.radians(lat)), "lonCell": ("cell", np.radians(lon))}
    xr.Dataset(places | {"areaCell": ("cell", true), "bed": ("cell", lat)}).to_netcdf("mesh.nc")
    return output, lapack(output.v, true)


def test_a_mesh_with_no_coordinates_is_refused_and_takes_them_from_a_second_file(mpas, capsys):
    output, truth = mpas
    with pytest.raises(EofkitError, match=r'400 points along nCells.*\(path, grid="mesh.nc"\)'):
        output.eof.fit()
    placed = eofkit.open_dataset("hist.nc", grid="mesh.nc")
    for data in (placed, placed.v):
        assert_promise(data.eof.fit(), truth)
    assert main(["fit", "hist.nc"]) == 1
    assert "with --grid mesh.nc" in capsys.readouterr().err
    assert main(["fit", "hist.nc", "--grid", "mesh.nc", "-o", "modes.nc"]) == 0
    assert_promise(eofkit.load("modes.nc"), truth)


def test_the_grid_of_other_data_is_refused(mpas):
    mesh = xr.load_dataset("mesh.nc")
    mesh.isel(cell=slice(300)).to_netcdf("small.nc")
    with pytest.raises(EofkitError, match="small.nc is not the grid of these data.*300"):
        eofkit.open_dataset("hist.nc", grid="small.nc")
    mpas[0].assign_coords(lat=("nCells", mesh.bed.values[::-1])).to_netcdf("placed.nc")
    with pytest.raises(EofkitError, match="its latCell differs from the data's own latitude"):
        eofkit.open_dataset("placed.nc", grid="mesh.nc")


def test_equal_weights_need_evidence_of_stations_or_a_table():
    rng = np.random.default_rng(0)
    scattered = listed(rng.uniform(30, 60, 200), rng.uniform(0, 40, 200), "n")
    bare = dataset(["n"], [200])
    for data in (scattered, bare):
        with pytest.raises(EofkitError, match="weights=None"):
            data.eof.fit()
        for known in (
            data.rename(n="station"),
            data.assign_attrs(featureType="timeSeries"),
            data.assign(name=("n", [f"s{i}" for i in range(200)])),
            data.isel(n=slice(30)),
        ):
            assert known.eof.fit().weighting.startswith("equal")
    assert bare.rename(n="feature").eof.fit().weighting.startswith("equal")
    assert scattered.rename(n="cell").eof.fit().weighting == "Voronoi cells"


@pytest.mark.parametrize("lon", [(-90, 40), (150, -150), (-170, -60), (0, 360)])
@pytest.mark.parametrize(
    "stored",
    [
        lambda a: a,
        lambda a: a.assign_coords(lon=(a.lon + 180) % 360 - 180).sortby("lon", ascending=False),
        lambda a: xr.concat([a, a[..., :1].assign_coords(lon=[360.0])], "lon"),
    ],
    ids=["0 to 360", "180 to -180", "cyclic"],
)
def test_maps_of_a_region_have_contiguous_longitudes_and_reconstruct_has_the_inputs(stored, lon):
    array = stored(field())
    fitted = array.eof.fit(lon=lon, n_modes="all", anomaly="monthly")
    for modes in (fitted, eofkit.load(fitted.to_dataset())):
        for maps in (modes.eofs, modes.areas, modes.sel(1).regress(array, lon=lon)):
            assert set(np.diff(maps.lon)) == {30} and 0 <= maps.lon[0] - lon[0] < 30
        rebuilt = modes.reconstruct()
        xr.testing.assert_allclose(rebuilt, array.sel(lon=array.lon.isin(rebuilt.lon)))
        assert {*rebuilt.lon.values % 360} == {*modes.eofs.lon.values % 360}
        xr.testing.assert_allclose(modes.project(array), modes.pcs, atol=1e-7)


def test_a_part_of_a_mesh_finds_its_cells_in_its_file_and_an_unlabelled_order_is_checked(tmp_path):
    grid, true = fvcom()
    grid.assign_coords(time=np.arange(5)).to_netcdf(tmp_path / "fvcom.nc")
    part = np.random.default_rng(0).permutation(200)
    found = areas(xr.load_dataset(tmp_path / "fvcom.nc").v.isel(nele=part))[0]
    np.testing.assert_allclose(found, true[part], rtol=1e-6)
    grid.assign_coords(time=np.arange(5)).reset_coords().to_netcdf(tmp_path / "bare.nc")
    bare = xr.load_dataset(tmp_path / "bare.nc").v
    np.testing.assert_allclose(areas(bare[1:])[0], true, rtol=1e-6)
    with pytest.raises(EofkitError, match="may be a model's mesh"):
        bare[:, ::-1].eof.fit()


def test_each_of_pops_grids_keeps_its_own_coordinates_and_areas(tmp_path):
    lon, lat = np.meshgrid(np.arange(0.0, 60, 5), np.arange(30.0, 70, 5))
    places = {"TLAT": lat, "TLONG": lon + lat / 9, "ULAT": lat + 2.5, "ULONG": lon + lat / 9 + 2.5}
    pop = dataset("yx", lat.shape, {k: (("y", "x"), v) for k, v in places.items()})
    pop = pop.assign(TAREA=(("y", "x"), 90 - lat), UAREA=(("y", "x"), 87.5 - lat), t=pop.v)
    pop.v.encoding["coordinates"], pop.t.encoding["coordinates"] = "ULONG ULAT", "TLONG TLAT"
    pop.to_netcdf(tmp_path / "pop.nc")
    opened = xr.load_dataset(tmp_path / "pop.nc")
    assert opened.eof.fit("v").weighting == "area, from UAREA"
    modes = (opened.v - opened.v.mean("time")).eof.fit()
    assert "TLAT" not in modes.eofs.coords
    assert_same_modes(modes.reconstruct().eof.fit(), modes)


def test_blocks_of_land_with_no_place_leave_the_sea_its_areas():
    lat, lon, true = (v.reshape(45, 90) for v in grids.lattice())
    sea = np.ones(lat.shape, bool)
    sea[30:36, 10:20] = False
    coords = {
        k: (("y", "x"), np.where(sea, v, -1)) for k, v in (("nav_lat", lat), ("nav_lon", lon))
    }
    np.testing.assert_allclose(
        areas(dataset("yx", lat.shape, coords))[0][sea], true[sea], rtol=0.02
    )


def test_a_narrow_cut_of_a_reduced_grid_keeps_its_areas():
    lat, lon, true = grids.reduced(20 + 4 * np.arange(96))
    strip = (lat > 30) & (lat < 70) & (lon > 10) & (lon < 13)
    np.testing.assert_allclose(areas(listed(lat[strip], lon[strip]))[0], true[strip], rtol=0.02)


@pytest.mark.parametrize("root", [3, 4, 5])
def test_the_coarse_end_of_a_strongly_refined_global_mesh_is_not_taken_for_a_void(root):
    index = np.arange(1500) + 0.5
    lat = np.degrees(np.arcsin(2 * (index / 1500) ** (1 / root) - 1))
    lon = index * 137.50776405 % 360
    true = SphericalVoronoi(unit_vectors(lat, lon)).calculate_areas()
    np.testing.assert_allclose(areas(listed(lat, lon))[0], true, rtol=1e-6)


def test_a_wide_cut_of_a_coarse_mesh_does_not_fill_the_void(shared):
    icon = eofkit.open_dataset(shared / "grids/icon_triangles_yyyymmdd.nc").isel(lev=0)
    true, (lat, lon) = areas(icon, var="t2m")[0], np.degrees([icon.clat, icon.clon])
    for kept in (np.arange(320) < 160, abs(lat) > 45, lat > -60):
        # Without their vertices, triangles are known only this well.
        np.testing.assert_allclose(areas(listed(lat[kept], lon[kept]))[0], true[kept], rtol=0.2)

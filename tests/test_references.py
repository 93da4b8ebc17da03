"""Other tools' results, published figures, and real files of every kind."""

import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError
from tests.helpers.planted import assert_promise, correlation, lapack


def percent(modes):
    return 100 * modes.variance_fraction.values


def test_cdo_with_true_areas(shared):
    modes = xr.open_dataset(shared / "records/slp_ncep_nh_1948-2025.nc").eof.fit(
        anomaly="monthly", n_modes=3
    )
    assert percent(modes)[0] == pytest.approx(18.5595, abs=1e-4)  # With latitude bands.
    # CDO joins a cell's corners by great circles, which moves the fourth digit.
    np.testing.assert_allclose(percent(modes), [18.5583, 10.1037, 9.0753], atol=2e-3)
    assert float(modes.eigenvalues[0]) * 928 / 929 == pytest.approx(2.14167, rel=2e-4)
    patterns = xr.open_dataset(shared / "reference/slp_nh_eofs_cdo.nc", decode_times=False).slp
    for ours, theirs in zip(modes.eofs, patterns, strict=False):
        assert abs(correlation(ours, theirs)) > 0.99999


def test_ncl_eofunc(shared):
    ncl = xr.open_dataset(shared / "reference/nao_djf_1979-2003_ncl.nc")
    modes = ncl.eof.fit("slp_djf", n_modes=3, weights="coslat")
    np.testing.assert_allclose(percent(modes), [53.2981, 16.4954, 11.5546], atol=1e-4)
    signs = np.sign((modes.pcs.values * ncl.pc.values.T).sum(0))
    np.testing.assert_allclose(modes.eigenvectors * signs[:, None, None], ncl["eof"], atol=1e-5)
    np.testing.assert_allclose(
        modes.pcs * signs, (ncl.pc / ncl.pc.std("time", ddof=1)).T, atol=1e-4
    )


def test_xeofs_and_eofs_on_winter_heights(samples):
    modes = xr.open_dataset(samples / "z500_djf.nc").eof.fit(
        weights="coslat", sign={1: (65, -47.5, "+")}
    )
    np.testing.assert_allclose(percent(modes)[:3], [40.69, 18.02, 10.47], atol=5e-3)
    first = modes.eofs.sel(mode=1)
    assert (float(first.max()), float(first.min())) == pytest.approx((67.943, -43.891), abs=1e-3)
    assert first.sel(lat=65, lon=-47.5) == first.max()


def test_the_sample_heights_are_ncep_s(samples, shared):
    sample = xr.open_dataset(samples / "z500_djf.nc").sel(time=slice("1982", None))
    record = xr.open_dataset(shared / "records/z500_ncep_global_1981-2024.nc").sel(
        time=slice("2012")
    )
    winters = record.eof.fit(season="DJF", lat=(20, 90), lon=(-80, 40), n_modes="all")
    same_grid = winters.reconstruct(anomalies=True).sel(lat=sample.lat, lon=sample.lon % 360)
    assert correlation(same_grid, sample.z - sample.z.mean("time")) > 0.999


@pytest.mark.parametrize(
    ("name", "anomaly", "expected"),
    [
        ("slp_ncep_nh_1948-2025.nc", "monthly", 18.5236),
        ("sst_ersstv5_npac_1950-2019.nc", "monthly", 25.2378),
        ("sst_kaplan_eqpac_1856-2014.nc", "mean", 49.8416),
    ],
)
def test_leading_modes_of_the_records(shared, name, anomaly, expected):
    modes = xr.open_dataset(shared / "records" / name).eof.fit(weights="coslat", anomaly=anomaly)
    assert percent(modes)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("standardize", "expected"),
    [
        (False, [2.0562689, 0.4926162, 0.2796596, 0.1543862]),
        (True, [1.7083611, 0.9560494, 0.3830886, 0.1439265]),
    ],
)
def test_r_prcomp_on_iris(standardize, expected):
    from sklearn.datasets import load_iris

    table = xr.DataArray(load_iris().data, dims=("flower", "measure"))
    modes = table.eof.fit(dim="flower", weights=None, standardize=standardize)
    np.testing.assert_allclose(np.sqrt(modes.eigenvalues), expected, atol=1e-7)


def test_textbook_exercise():
    table = xr.DataArray(
        [[2, 3, 4], [3, 2, 1], [1, 5, 3], [4, 4, 5], [5, 1, 2]], dims=("row", "column")
    )
    modes = table.eof.fit(dim="row", weights=None, standardize=True)
    np.testing.assert_allclose(modes.eigenvalues, [1.972804, 0.901204, 0.125991], atol=1e-6)
    first = modes.eigenvectors.values[0]
    np.testing.assert_allclose(first * np.sign(first[1]), [-0.5443, 0.6878, 0.4802], atol=1e-4)
    np.testing.assert_allclose(abs(modes.scores[0, :2]), [0.6480, 0.0702], atol=1e-4)


def bands(lat):
    """Areas of evenly spaced rows, whatever their longitudes."""
    phi, half = np.radians(lat.astype(float)), np.radians(abs(float(lat[1] - lat[0]))) / 2
    return np.sin(np.minimum(phi + half, np.pi / 2)) - np.sin(np.maximum(phi - half, -np.pi / 2))


def geodesic(lat, lon, corner):
    import pyproj

    def area(lats, lons):
        return abs(pyproj.Geod(a=1, b=1).polygon_area_perimeter(lons, lats)[0])

    return xr.apply_ufunc(
        area, lat.compute(), lon.compute(), input_core_dims=[[corner]] * 2, vectorize=True
    )


def mesh_faces(ds):
    nodes = ds.Mesh2d_half_levels_face_nodes.compute().astype(int)
    corners = [ds[f"Mesh2d_half_levels_node_{axis}"][nodes] for axis in "yx"]
    return geodesic(*corners, nodes.dims[1])


def from_edges(bounds):
    return abs(np.sin(np.radians(bounds)).diff("bnds")).squeeze("bnds")


def cross_product(ds):
    """For a small curvilinear grid: the Jacobian of latitude and longitude, times the cosine."""
    (a, b), (c, d) = (np.gradient(ds[name].values.astype(float)) for name in ("lat", "lon"))
    return np.cos(np.radians(ds.lat)) * abs(a * d - b * c)


# File: its field, the message of a default fit (if any), the options then needed, and its areas.
GRIDS = {
    "calendar_360day_ipsl_tos.nc": ("tos", None, {}, lambda d: from_edges(d.lat_bnds)),
    "calendar_noleap_plev_o3.nc": ("o3", None, {}, lambda d: from_edges(d.lat_bnds)),
    "curvilinear_nemo_canesm5_siconc.nc": ("siconc", None, {}, lambda d: d.areacello),
    "curvilinear_pop_fosi_sst.nc": ("SST", None, {}, lambda d: d.TAREA),
    "curvilinear_pop_hindcast_init_lead.nc": (
        "SST",
        "dim=",
        {"dim": ("lead", "init")},
        lambda d: d.TAREA,
    ),
    "curvilinear_regcm_bad_time.nc": ("pre", None, {}, cross_product),
    "ensemble_seasonal_tas.nc": (
        "tas",
        "dim=",
        {"dim": ("ensemble", "time")},
        lambda d: bands(d.latitude),
    ),
    "era5_packed_int16_siconc.nc": ("siconc", None, {}, lambda d: bands(d.latitude)),
    "era5_valid_time_expver.nc": ("t2m", None, {}, lambda d: bands(d.latitude)),
    "gaussian_t42_year0_365_days.nc": ("TS", None, {}, lambda d: d.gw),
    "grib_era5_t2m_uk_hourly.grib": ("t2m", None, {}, lambda d: bands(d.latitude)),
    "iri_months_since_SLYX.nc": ("prec", None, {}, lambda d: bands(d.Y)),
    "lambert_conformal_tas.nc": ("tas", None, {}, cross_product),
    "rotated_pole_cordex_psl.nc": (
        "psl",
        None,
        {},
        lambda d: geodesic(d.lat_bnds, d.lon_bnds, "nv4"),
    ),
    "rotated_pole_hirham_pr.nc": ("pr", None, {}, lambda d: bands(d.rlat)),
    "satellite_sst_cloud_gaps.nc": (
        "SST",
        'missing="fill"',
        {"missing": "drop"},
        lambda d: bands(d.lat),
    ),
    "stations_ahccd_gaps_noleap.nc": (
        "tasmax",
        "several fields",
        {"var": "tasmax", "missing": "fill"},
        None,
    ),
    "stations_era5_cancities.nc": (
        "tas",
        "several fields",
        {"var": "tas"},
        lambda d: xr.DataArray(1),
    ),
    "unstructured_lfric_ugrid_72t.nc": ("conv_rain", None, {}, mesh_faces),
    "uppercase_LATITUDE_rain.nc": (
        "rf",
        "gaps in 12 of",
        {"missing": "drop"},
        lambda d: bands(d.LATITUDE),
    ),
    "zonal_mean_lev_lat.nc": ("U", "several fields", {"var": "U"}, lambda d: d.gw),
}


@pytest.mark.parametrize("name", GRIDS)
def test_every_kind_of_file_fits_or_says_what_it_needs(shared, tmp_path, name):
    if name.endswith(".grib"):
        pytest.importorskip("cfgrib")
    var, message, options, find_areas = GRIDS[name]
    dataset = eofkit.open_dataset(shared / "grids" / name)
    if message:
        with pytest.raises(EofkitError, match=message):
            dataset.eof.fit()
    modes = dataset.eof.fit(n_modes=3, anomaly="mean", **options)
    modes.save(tmp_path / "modes.nc")
    xr.testing.assert_equal(eofkit.load(tmp_path / "modes.nc").eofs, modes.eofs)
    array = dataset[var].transpose(*modes.pcs.dims[:-1], ...)
    if find_areas is None:
        array, find_areas = (
            dataset.eof.fill(var)[var].T.dropna("time", how="all"),
            lambda d: xr.DataArray(1),
        )
    one_map = modes.areas
    areas = find_areas(dataset).variable.set_dims(dict(one_map.sizes)).values.astype(float)
    values = array.values.reshape(-1, areas.size)
    truth = lapack(values[~np.isnan(values).all(1)], areas)
    if find_areas is cross_product or var == "tasmax":  # Two approximations of the same thing.
        np.testing.assert_allclose(modes.eigenvalues, truth.spectrum[:3], rtol=2e-3)
    else:
        assert_promise(modes, truth)
    if "missing" not in options:
        xr.testing.assert_allclose(modes.project(dataset), modes.pcs, atol=1e-3)

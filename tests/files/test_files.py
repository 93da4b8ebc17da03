"""`open_dataset` gives xarray's values, also where xarray refuses, and names what is wrong."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import eofkit
from eofkit import EofkitError
from eofkit.files import inflating, opening
from tests.helpers.planted import assert_same_modes, field

CHUNKS = {"zlib": True, "chunksizes": (7, 24, 50)}
ENCODINGS = {
    "shuffled": CHUNKS,
    "unshuffled": CHUNKS | {"shuffle": False},
    "double": CHUNKS | {"dtype": "float64"},
    "packed": CHUNKS
    | {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32767},
}


@pytest.fixture(scope="module")
def array():
    return field(40, (30, 64), dtype="float32").where(lambda a: a.lon > 20)


@pytest.fixture
def always_inflate(monkeypatch):
    monkeypatch.setattr(opening, "_WORTH_INFLATING", 0)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_parallel_inflating_returns_identical_values(
    tmp_path, array, always_inflate, monkeypatch, encoding
):
    array.to_netcdf(tmp_path / "x.nc", encoding={"x": ENCODINGS[encoding]})
    calls, inflate = [], inflating._Inflated._inflate
    monkeypatch.setattr(inflating._Inflated, "_inflate", lambda *a: calls.append(inflate(*a)))
    ours, theirs = eofkit.open_dataset(tmp_path / "x.nc"), xr.load_dataset(tmp_path / "x.nc")
    xr.testing.assert_identical(ours.compute(), theirs)
    assert len(calls) == 6 * 2 * 2, "each stored chunk is inflated once"

    @given(st.tuples(*(st.slices(size) | st.integers(-size, size - 1) for size in array.shape)))
    def any_part_is_identical(key):
        np.testing.assert_array_equal(ours.x[key], theirs.x.values[key])

    any_part_is_identical()


@pytest.mark.parametrize(
    "storage", [{"endian": "big"}, {"endian": "big", "shuffle": False}, {"fletcher32": True}, {}]
)
def test_unusual_storage_gives_identical_values(tmp_path, array, always_inflate, storage):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        for dim, size in array.sizes.items():
            file.createDimension(dim, size)
        dtype = ">f4" if "endian" in storage else "f4"
        stored = file.createVariable("x", dtype, array.dims, fill_value=-1, **CHUNKS, **storage)
        written = 40 if storage else 10  # The other chunks are then never allocated.
        stored[:written] = array.values[:written]
    xr.testing.assert_identical(
        eofkit.open_dataset(tmp_path / "x.nc").compute(), xr.load_dataset(tmp_path / "x.nc")
    )


def test_chunks_are_whole_storage_chunks(tmp_path, array):
    array.to_netcdf(tmp_path / "x.nc", encoding={"x": CHUNKS})
    with eofkit.set_options(memory="10MB"):
        assert eofkit.open_dataset(tmp_path / "x.nc").x.chunks == ((14, 14, 12), (30,), (64,))


def test_files_are_joined_in_time_order_and_by_variable(tmp_path, array):
    for name, start in zip("cab", (0, 15, 30), strict=True):
        packing = {
            "dtype": "int32",
            "scale_factor": 1e-6,
            "add_offset": 250.0 + start,
            "_FillValue": -1,
        }
        array[start : start + 15].to_netcdf(tmp_path / f"x_{name}.nc", encoding={"x": packing})
    (array * 2).rename("y").to_netcdf(tmp_path / "y.nc")
    with eofkit.open_dataset(tmp_path / "*.nc") as joined:
        xr.testing.assert_allclose(joined.compute(), xr.Dataset({"x": array, "y": array * 2}))
        assert "scale_factor" not in joined.x.encoding


def test_files_of_one_map_each_are_joined(tmp_path, array):
    for step in range(12):
        array[step].to_netcdf(tmp_path / f"{step}.nc")
    xr.testing.assert_equal(eofkit.open_dataset(tmp_path / "*.nc").x.compute(), array[:12])


def test_a_record_that_passes_the_range_of_datetime64_is_joined(tmp_path):
    array = field(48, start="2260-01-01", calendar="standard", use_cftime=True)
    array[:24].to_netcdf(tmp_path / "a.nc")
    array[24:].to_netcdf(tmp_path / "b.nc")
    assert_same_modes(
        eofkit.open_dataset(tmp_path / "*.nc").eof.fit(season="JJA"), array.eof.fit(season="JJA")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.assign_attrs(units="degC"), r"b.nc cannot be joined.*in 'degC', not 'K'"),
        (lambda a: a[:, ::-1], "b.nc cannot be joined.*its lat has other values"),
        (lambda a: a[:, 1:], "b.nc cannot be joined.*dimensions"),
        (lambda a: a.convert_calendar("noleap"), "in the noleap calendar"),
        (lambda a: a.assign_coords(time=field(20).time), "20 repeated times"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(tmp_path, array, change, message):
    array[:20].to_netcdf(tmp_path / "a.nc")
    change(array[20:]).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(EofkitError, match=message):
        eofkit.open_dataset(tmp_path / "*.nc").eof.fit()


@pytest.mark.parametrize(
    ("units", "calendar", "step", "second"),
    [
        ("months since 1960-01-01", "360", 1, "1960-02-01"),
        ("months since 1960-01-15", None, 1, "1960-02-15"),
        ("Months since 1979-1", "gregorian", 1.5, "1979-02-15"),
        ("years since 1850-01-01 00:00:00", "noleap", 1 / 12, "1850-02-01"),
        ("days since 0000-00-00 00:00:00", "365_days", 365, "0001-01-01"),
        ("days since 0000-01-01", None, 366, "0001-01-01"),
        ("hours since 1-1-1 00:00:0.0", "NOLEAP", 48, "0001-01-03"),
    ],
)
def test_times_that_xarray_refuses_are_decoded(tmp_path, units, calendar, step, second):
    attrs = {"units": units} | ({"calendar": calendar} if calendar else {})
    field(30).assign_coords(time=("time", np.arange(30.0) * step, attrs)).to_netcdf(
        tmp_path / "x.nc"
    )
    opened = eofkit.open_dataset(tmp_path / "x.nc")
    assert str(opened.time.values[1]).startswith(second)
    opened.eof.fit(anomaly="mean").save(tmp_path / "modes.nc")
    assert eofkit.load(tmp_path / "modes.nc").pcs.time.equals(opened.time)


@pytest.mark.parametrize("lost", [8, 50_000])
@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_truncated_file_is_refused(tmp_path, array, format, lost):
    path = tmp_path / "x.nc"
    array.to_netcdf(path, format=format, engine="netcdf4")
    assert eofkit.open_dataset(path).x.shape == array.shape
    cut = tmp_path / "cut.nc"
    cut.write_bytes(path.read_bytes()[: -lost - 16 * format.endswith("BIT")])
    with pytest.raises(EofkitError, match=r"Cannot read .*cut.nc.*damaged or incomplete"):
        eofkit.open_dataset(cut)


@pytest.mark.parametrize(
    "opener",
    [eofkit.open_dataset, "inflate", xr.open_mfdataset, lambda paths: xr.open_dataset(paths[1])],
)
def test_a_damaged_file_among_many_is_named(tmp_path, array, monkeypatch, opener):
    paths = [tmp_path / f"{i}.nc" for i in range(3)]
    for i, path in enumerate(paths):
        array[13 * i : 13 * i + 13].to_netcdf(path, encoding={"x": CHUNKS})
    content = bytearray(paths[1].read_bytes())
    content[len(content) // 2 : len(content) // 2 + 500] = bytes(500)
    paths[1].write_bytes(content)
    if opener == "inflate":
        monkeypatch.setattr(opening, "_WORTH_INFLATING", 0)
        opener = eofkit.open_dataset
    with pytest.raises(EofkitError, match=r"Cannot read .*1\.nc"):
        opener(paths).eof.fit()


def test_what_is_not_data_is_refused(tmp_path):
    (tmp_path / "page.nc").write_text("<html>404</html>")
    for name, message in [("page.nc", "not a NetCDF"), ("none*.nc", "no file"), ("", "a folder")]:
        with pytest.raises(EofkitError, match=message):
            eofkit.open_dataset(tmp_path / name)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_stores_open(tmp_path, array):
    array.chunk(time=9).to_dataset().to_zarr(tmp_path / "x.zarr")
    for opened in (eofkit.open_dataset(tmp_path / "x.zarr"), xr.open_zarr(tmp_path / "x.zarr")):
        assert_same_modes(opened.eof.fit(), array.eof.fit(), atol=1e-4)


@pytest.mark.parametrize("members", [2, 6])
def test_chunks_that_hdf5_lists_at_wrong_positions_are_read_by_the_library(
    tmp_path, always_inflate, members
):
    values = np.random.default_rng(0).standard_normal((members, 6, 64, 64), "f4")
    with h5py.File(tmp_path / "x.nc", "w", libver=("v110", "v110")) as file:
        layout = {"chunks": (1, 1, 64, 64), "maxshape": (members, None, 64, 64)}
        file.create_dataset("x", data=values, compression="gzip", **layout)
    np.testing.assert_array_equal(eofkit.open_dataset(tmp_path / "x.nc").x, values)


def test_files_that_order_their_dimensions_differently_are_joined(tmp_path, array):
    array[:20].to_netcdf(tmp_path / "a.nc")
    array[20:].T.to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_equal(eofkit.open_dataset(tmp_path / "*.nc").x.compute(), array)


@pytest.mark.parametrize(
    "second",
    [lambda d: d.isel(time=slice(20, None)), lambda d: d.isel(time=slice(20)).rename(v="w")],
)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d.assign_coords(lat=d.lat + 0.5), "its lat has other values"),
        (lambda d: d.assign(lon=d.lon.T - 1), "its lon has other values"),
        (lambda d: d.assign(crs=d.crs.assign_attrs(false_easting=5)), "another projection"),
    ],
)
def test_files_on_other_two_dimensional_grids_are_refused(tmp_path, array, second, change, cause):
    lon, lat = np.meshgrid(array.lon, array.lat)
    crs = (), 0, {"grid_mapping_name": "mercator", "false_easting": 0}
    variables = {"v": (("time", "j", "i"), array.values), "lon": (("j", "i"), lon), "crs": crs}
    data = xr.Dataset(variables, {"time": array.time, "lat": (("j", "i"), lat)})
    data.isel(time=slice(20)).to_netcdf(tmp_path / "a.nc")
    change(second(data)).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(EofkitError, match=f"b.nc cannot be joined.*{cause}"):
        eofkit.open_dataset(tmp_path / "*.nc")


def test_the_steps_of_a_forecast_are_joined_by_their_valid_times(tmp_path, array):
    start = xr.Variable((), array.time.values[0], {"standard_name": "forecast_reference_time"})
    for step in range(12):
        one = array[step].rename(time="valid_time").assign_coords(time=start, step=step)
        one.to_netcdf(tmp_path / f"{step}.nc")
    pcs = eofkit.open_dataset(tmp_path / "*.nc").eof.fit().pcs
    np.testing.assert_array_equal(pcs.valid_time, array.time[:12])
    np.testing.assert_allclose(pcs, array[:12].eof.fit().pcs, atol=1e-4)


def test_latin_1_attributes_are_not_damage(tmp_path, array):
    array.to_netcdf(tmp_path / "x.nc", format="NETCDF3_CLASSIC", engine="netcdf4")
    with netCDF4.Dataset(tmp_path / "x.nc", "a") as file:
        file.institution = "Météo-France, à côté".encode("latin-1")
    xr.testing.assert_equal(eofkit.open_dataset(tmp_path / "x.nc").x.compute(), array)


def test_a_real_wrf_run_is_joined_though_its_coordinates_differ_a_little(shared, tmp_path):
    whole = xr.load_dataset(shared / "grids/wrf_native_times.nc")
    whole.isel(Time=[0]).to_netcdf(tmp_path / "a.nc")
    whole.isel(Time=slice(1, None)).to_netcdf(tmp_path / "b.nc")
    assert_same_modes(
        eofkit.open_dataset(tmp_path / "*.nc").eof.fit("T2"), whole.eof.fit("T2"), 1e-4
    )

"""A file that cannot be read is named, however it was opened, and nothing else is blamed."""

import errno
from functools import partial

import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError
from eofkit.grid import read_errors
from tests.helpers.planted import assert_same_modes, field

OPENERS = {
    "eofkit": eofkit.open_dataset,
    "lazy": lambda paths: xr.open_dataset(paths[1]),
    "lazy, without encoding": lambda paths: xr.open_dataset(paths[1]).drop_encoding(),
    "chunked": lambda paths: xr.open_dataset(paths[1], chunks={"time": 7}),
    "many": xr.open_mfdataset,
    "many, inlined": partial(xr.open_mfdataset, inline_array=True),
    "many, after arithmetic": lambda paths: xr.open_mfdataset(paths) + 1,
}


@pytest.fixture(scope="module")
def array():
    return field(39, (30, 64), dtype="float32")


@pytest.fixture
def sound(tmp_path, array):
    paths = [tmp_path / f"part{i}.nc" for i in range(3)]
    for i, path in enumerate(paths):
        encoding = {"x": {"zlib": True, "chunksizes": (7, 24, 50)}}
        array[13 * i : 13 * i + 13].to_netcdf(path, encoding=encoding)
    return paths


@pytest.fixture
def damaged(sound):
    content = bytearray(sound[1].read_bytes())
    content[len(content) // 2 : len(content) // 2 + 500] = bytes(500)
    sound[1].write_bytes(content)
    return sound


@pytest.mark.parametrize("use", ["fit", "project", "fill"])
@pytest.mark.parametrize("opener", OPENERS)
def test_the_damaged_file_is_named(damaged, array, opener, use):
    call = array.eof.fit().project if use == "project" else getattr(eofkit, use)
    with pytest.raises(EofkitError, match=r"Cannot read \S*part1\.nc: .*damaged or incomplete"):
        call(OPENERS[opener](damaged))


def test_a_file_too_large_to_read_at_once_is_named(damaged, monkeypatch):
    monkeypatch.setattr("eofkit.prepare.reading._ONE_PIECE", 0)
    with pytest.raises(EofkitError, match=r"Cannot read \S*part1\.nc"):
        xr.open_dataset(damaged[1]).eof.fit()


def test_a_cluster_names_the_damaged_file_too(damaged, array, client):
    assert_same_modes(xr.open_mfdataset(damaged[:1]).eof.fit(), array[:13].eof.fit(), atol=1e-4)
    with pytest.raises(EofkitError, match=r"Cannot read \S*part1\.nc"):
        xr.open_mfdataset(damaged).eof.fit()


@pytest.mark.parametrize("opener", ["eofkit", "many", "many, inlined"])
def test_damage_outside_the_selected_times_does_no_harm(damaged, array, opener):
    selected = OPENERS[opener](damaged).isel(time=slice(26, None))
    assert_same_modes(selected.eof.fit(), array[26:].eof.fit(), atol=1e-4)


def test_the_first_file_is_not_blamed_where_xarray_does_not_say_which_failed(damaged, monkeypatch):
    monkeypatch.setattr(read_errors, "file_behind", lambda lazy: "")
    with pytest.raises(EofkitError, match=r"part0\.nc, or another file that was opened with it"):
        xr.open_mfdataset(damaged).eof.fit()
    with pytest.raises(EofkitError, match=r"Cannot read \S*part1\.nc: "):
        xr.open_dataset(damaged[1]).eof.fit()


def _fail(error, block):
    raise error


@pytest.mark.parametrize("use", [eofkit.fit, eofkit.fill])
@pytest.mark.parametrize("opener", ["eofkit", "chunked", "many"])
@pytest.mark.parametrize(
    "error", [RuntimeError("NetCDF: HDF error"), OSError(errno.ENOSPC, "No space left on device")]
)
def test_the_error_of_a_dask_function_is_left_as_it_is(sound, error, opener, use):
    opened = OPENERS[opener](sound).x
    data = opened.data.map_blocks(partial(_fail, error), meta=np.empty((0, 0, 0), "f4"))
    with pytest.raises(type(error)) as raised:
        use(opened.copy(data=data))
    assert raised.value is error


def test_a_small_file_is_read_once_for_two_fits(sound):
    opened = xr.open_dataset(sound[0])
    first = opened.eof.fit()
    opened.close()
    sound[0].unlink()
    assert_same_modes(opened.eof.fit(), first)

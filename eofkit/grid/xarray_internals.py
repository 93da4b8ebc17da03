"""Every use of a name that xarray does not make public, each with a public route behind it.

The private names are faster, or tell what no public one does. They are looked up on each call, and
where a release of xarray lacks one, the results are the same and only come more slowly.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import xarray as xr

Array = TypeVar("Array", xr.Variable, xr.DataArray)
Read = Callable[[tuple[int | slice, ...]], np.ndarray]


def _private(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"xarray.{module}"), name, None)
    except ImportError:
        return None


def hdf5_lock() -> Any:
    """The lock under which xarray calls the HDF5 library, or None if it cannot be found."""
    return _private("backends.locks", "HDF5_LOCK")


def is_unread(variable: xr.Variable) -> bool:
    """Whether the values are neither in memory nor in a dask array, but still in their file."""
    # Whatever comes from a file has an encoding.
    return variable.chunks is None and not getattr(variable, "_in_memory", not variable.encoding)


def wrapped_array(variable: xr.Variable) -> Any:
    """The array inside `variable`. The public route reads one that is still in its file."""
    data = getattr(variable, "_data", None)
    return variable.data if data is None else data


def file_behind(lazy: Any) -> str:
    """The file that a variable or one of xarray's lazy arrays reads, or "" if that is unknown."""
    lazy = getattr(lazy, "_data", lazy)
    while hasattr(lazy, "array"):
        lazy = lazy.array
    return str(getattr(getattr(lazy, "datastore", None), "_filename", None) or "")


def read_through(array: Array, read: Read) -> Array:
    """An array like this one, whose values `read` gives on demand, for integers and slices.

    Without xarray's lazy indexing it is `array` itself, so `read` must give the same values.
    """
    names = ("LazilyIndexedArray", "explicit_indexing_adapter", "IndexingSupport")
    lazy, adapter, support = found = [_private("core.indexing", name) for name in names]
    if None in found:
        return array
    return array.copy(deep=False, data=lazy(_Backend(array, adapter, support.BASIC, read)))


class _Backend(xr.backends.BackendArray):
    def __init__(self, like: Any, adapter: Any, support: Any, read: Read) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.adapter, self.support, self.read = adapter, support, read

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.adapter(key, self.shape, self.support, self.read)


def decode_variables(variables: Mapping[Any, xr.Variable], attrs: dict) -> tuple[dict, dict, set]:
    """A file's variables and attributes with all but times decoded, and its coordinates' names.

    The public route also builds indexes, which doubles the time that a small file takes to open.
    """
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
    if decode := _private("conventions", "decode_cf_variables"):
        return decode(variables, attrs, **options)
    dataset = xr.decode_cf(xr.Dataset(variables, attrs=attrs), **options)
    decoded = {name: dataset.variables[name].to_base_variable() for name in variables}
    return decoded, dataset.attrs, set(dataset.coords)


def unchecked_array(
    variable: xr.Variable, coords: dict[Hashable, Any], indexes: dict, name: Hashable
) -> xr.DataArray:
    """A DataArray made without the constructor's checks and copies, which outlast a small fit."""
    try:
        return xr.DataArray(variable, coords, name=name, indexes=indexes, fastpath=True)
    except TypeError:
        array = xr.DataArray(variable, xr.Coordinates(coords, indexes), name=name)
        array.encoding = variable.encoding
        return array

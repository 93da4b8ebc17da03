"""The file that an array came from, as evidence of what taking it out of its Dataset has lost."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import xarray as xr

from eofkit.errors import ignoring
from eofkit.grid.axes import coordinates, holds_dates

Result = TypeVar("Result")


def source_of(*variables: Any) -> str:
    """The first file that the encoding of one of these names, or ""."""
    return next((str(v.encoding["source"]) for v in variables if v.encoding.get("source")), "")


def file_of(array: xr.DataArray) -> str:
    """The file that an array came from, or "". After arithmetic only its coordinates name it."""
    return source_of(array, *coordinates(array).values())


def stored_encoding(array: xr.DataArray) -> dict[Any, Any]:
    """The encoding of `array`, or that of its variable in the file, if arithmetic lost it."""
    if "source" in array.encoding:
        return array.encoding
    return read_source(file_of(array), _encoding, array.name) or array.encoding


def _encoding(dataset: xr.Dataset, name: Hashable) -> dict[Any, Any]:
    return dict(dataset.variables[name].encoding)


def first_values(
    array: xr.DataArray, dims: Sequence[Hashable], later: int = 0
) -> tuple[Any, Any] | None:
    """The first values of `array` along `dims`, and those that its file has under their labels.

    With `later`, the file's are that many steps on. It is None if they cannot be compared.
    """
    coords, labels = coordinates(array), []
    if "source" not in array.encoding or not all(dim in array.indexes for dim in dims):
        return None
    for dim in dims:
        first = coords[dim][:1].to_base_variable()
        if holds_dates(first):
            if "units" not in first.encoding:
                return None
            first = xr.coders.CFDatetimeCoder().encode(first)
            if first.attrs["units"].split()[0] != coords[dim].encoding["units"].split()[0].lower():
                return None
        labels.append((dim, first.values.item()))
    stored = read_source(source_of(array), _values_at, array.name, tuple(labels), later)
    ours = array.variable.isel(dict.fromkeys(dims, 0))
    if stored is None or set(stored.dims) != set(ours.dims):
        return None
    return ours.values, stored.transpose(*ours.dims).values


def _values_at(dataset: xr.Dataset, name: Hashable, labels: tuple, later: int) -> xr.Variable:
    at = {dim: dataset.indexes[dim].get_loc(label) + later for dim, label in labels}
    return dataset.variables[name].isel(at).compute()


def read_source(source: str, read: Callable[..., Result], *arguments: Any) -> Result | None:
    """``read(dataset, *arguments)`` on a local file, or None if it is gone or cannot be read.

    Times are not decoded. The answer is kept until the file changes, so it must be loaded.
    """
    try:
        if not source:
            return None
        status = Path(source).stat()
        return _read_cached(source, (status.st_mtime_ns, status.st_size), read, arguments)
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, ImportError):
        return None


@functools.lru_cache(maxsize=8)
def _read_cached(source: str, version: Any, read: Callable[..., Any], arguments: tuple) -> Any:
    engine = "zarr" if Path(source).is_dir() else "netcdf4"
    with (
        ignoring(),  # Whatever xarray has to say about the file, it said when it was opened.
        xr.open_dataset(source, engine=engine, decode_times=False, decode_timedelta=False) as file,
    ):
        return read(file, *arguments)

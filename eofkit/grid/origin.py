"""The file that an array came from, as evidence of what taking it out of its Dataset has lost."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import xarray as xr

from eofkit.errors import ignoring

Result = TypeVar("Result")


def source_of(*variables: Any) -> str:
    """The first file that the encoding of one of these names, or ""."""
    return next((str(v.encoding["source"]) for v in variables if v.encoding.get("source")), "")


def consult(source: str, read: Callable[..., Result], *arguments: Any) -> Result | None:
    """``read(dataset, *arguments)`` on a local file, or None if it is gone or cannot be read.

    Times are not decoded. The answer is kept until the file changes, so it must be loaded.
    """
    try:
        if not source:
            return None
        status = Path(source).stat()
        return _consulted(source, (status.st_mtime_ns, status.st_size), read, arguments)
    except (OSError, RuntimeError, ValueError, KeyError, ImportError):
        return None


@functools.lru_cache(maxsize=8)
def _consulted(source: str, version: Any, read: Callable[..., Any], arguments: tuple) -> Any:
    engine = "zarr" if Path(source).is_dir() else "netcdf4"
    with (
        ignoring(),  # Whatever xarray has to say about the file, it said when it was opened.
        xr.open_dataset(source, engine=engine, decode_times=False, decode_timedelta=False) as file,
    ):
        return read(file, *arguments)

"""Naming the file when a field that xarray opened cannot be read.

The netCDF library says only "HDF error". The reads of files are wrapped, and nothing else is, so
the error of a user's own dask function or of a full disk is never taken for a damaged file.
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError, unreadable
from eofkit.grid.origin import source_of
from eofkit.grid.xarray_internals import file_behind, is_unread, read_through


def naming_unreadable(array: xr.DataArray) -> xr.DataArray:
    """The same array, as lazy as it was, but with an error that names a file that fails to read."""
    variable, source = array.variable, source_of(array)
    if is_unread(variable) and (path := file_behind(variable) or source):
        return read_through(array, _Reader(variable, path).read)
    graph: Any = variable.__dask_graph__()
    layers = getattr(graph, "layers", {}).items()
    wrapped = {k: new for k, layer in layers if (new := _wrapped(k, layer, source)) is not None}
    if not wrapped:
        return array
    data, graph = variable.data, type(graph)(graph.layers | wrapped, graph.dependencies)
    return array.copy(deep=False, data=type(data)(graph, data.name, data.chunks, meta=data))


def _wrapped(name: str, layer: Any, source: str) -> Any:
    """A copy of a dask layer that holds one of xarray's files, with a `_Reader` around that.

    The file's array has a layer to itself, or with ``inline_array=True`` is the first operand of
    the layer that reads it. Any other layer gives None.
    """
    operands = getattr(layer, "indices", None)
    lazy = operands[0][0] if operands else str(name).startswith("original-") and layer.get(name)
    # Of xarray's objects, only its lazy arrays read files, and each of those wraps an `array`.
    is_lazy = type(lazy).__module__.startswith("xarray.") and hasattr(lazy, "array")
    if not is_lazy or not ((path := file_behind(lazy)) or source):
        return None
    reader = _Reader(lazy, path or source, is_certain=bool(path))
    if not operands:
        return {name: reader}
    layer = copy.copy(layer)
    layer.indices = ((reader, None), *operands[1:])
    return layer


class _Reader:
    """Reads from `lazy`. Unless `is_certain`, `path` may be only the first of several files."""

    def __init__(self, lazy: Any, path: str, is_certain: bool = True) -> None:
        self.lazy, self.path, self.is_certain = lazy, path, is_certain

    def read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        """A variable is read whole where all of it is wanted, so that xarray caches its values."""
        return self[None if all(part == slice(None) for part in key) else key]

    def __getitem__(self, key: Any) -> np.ndarray:
        try:
            return np.asarray(self.lazy if key is None else self.lazy[key])
        except (OSError, RuntimeError) as error:
            if "://" in self.path:  # A server's failure says nothing about its file.
                raise
            if self.is_certain:
                raise unreadable(self.path, error) from error
            raise EofkitError(
                f"Cannot read {self.path}, or another file that was opened with it: {error}. Open "
                "them with eofkit.open_dataset, which says which it is."
            ) from error

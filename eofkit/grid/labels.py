"""Taking labels off arrays and putting them back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from eofkit.grid.axes import coordinates
from eofkit.grid.xarray_internals import unchecked_array

# The end of the name of the coordinate in which `fill` maps a field's expected error.
ERROR_MAP = "_eof_fill_error"


def is_error_map(name: Hashable) -> bool:
    """Whether a variable describes the values that `fill` gave a field, and not its grid."""
    return str(name).endswith(ERROR_MAP)


def blank(array: xr.DataArray, dims: Sequence[Hashable], *, scalars: bool) -> xr.DataArray:
    """An all-True array on `dims`, with copies of their coordinates and no tie to the input."""
    coords, indexes = {}, _plain_indexes(array)
    for name, variable in coordinates(array).items():
        if not set(variable.dims) <= set(dims) or not (variable.ndim or scalars):
            continue
        if is_error_map(name):
            continue
        if name in indexes:
            coords[name] = variable.copy(deep=False)
            coords[name].attrs, coords[name].encoding = described(name, variable.attrs), {}
            continue
        values = np.array(variable.values)
        # A MultiIndex is left out; its levels are kept as plain coordinates.
        if not (values.dtype.kind == "O" and values.size and isinstance(values.flat[0], tuple)):
            coords[name] = xr.Variable(variable.dims, values, described(name, variable.attrs))
    mask = xr.Variable(dims, np.ones([array.sizes[dim] for dim in dims], bool))
    return _assembled(mask, coords, indexes, None)


def described(name: Hashable, attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy of a coordinate's attributes, with the ``long_name`` that CF asks for if need be."""
    return dict(attrs) if "standard_name" in attrs else {"long_name": str(name), **attrs}


def _plain_indexes(array: xr.DataArray) -> dict[Hashable, Any]:
    """The indexes of dimensions. They cannot be changed, so arrays may share them."""
    indexes = array.xindexes.items()
    return {k: index for k, index in indexes if type(index) is PandasIndex and k == index.dim}


def _assembled(
    variable: xr.Variable, coords: dict[Hashable, Any], indexes: Mapping, name: Hashable
) -> xr.DataArray:
    """A DataArray that shares these `indexes`, and has new ones for its other dimensions."""
    kept = {key: index for key, index in indexes.items() if key in coords}
    for dim in variable.dims:
        if dim in coords and dim not in kept:
            kept[dim] = PandasIndex(coords[dim].values, dim, coords[dim].dtype)
            coords |= kept[dim].create_variables({dim: coords[dim]})
    return unchecked_array(variable, coords, kept, name)


def with_coords(array: xr.DataArray, added: Mapping[Hashable, xr.Variable]) -> xr.DataArray:
    """What ``assign_coords`` gives, but faster, for coordinates that are known to fit."""
    coords = dict(coordinates(array)) | dict(added)
    indexes = {key: index for key, index in array.xindexes.items() if key not in added}
    return _assembled(array.variable.copy(deep=False), coords, indexes, array.name)


def spread(values: np.ndarray, mask: np.ndarray, fill: Any = np.nan) -> np.ndarray:
    """A new array, with the last axis of `values` laid out over the True places of `mask`."""
    if values.shape[-1] == mask.size:
        return np.array(values, order="C").reshape(values.shape[:-1] + mask.shape)
    full = np.full((*values.shape[:-1], mask.size), fill, np.result_type(values, fill))
    full[..., mask.ravel()] = values
    return full.reshape(values.shape[:-1] + mask.shape)


def labelled(
    values: Any,
    like: xr.DataArray | None,
    before: Mapping[Hashable, Any],
    after: Mapping[Hashable, Any],
    name: Hashable,
    attrs: Mapping[str, Any],
) -> xr.DataArray:
    """`values` with the labels of `like`, between dimensions given as {name: coordinate}."""
    added = {
        dim: labels if isinstance(labels, xr.Variable) else xr.Variable([dim], labels)
        for dim, labels in {**before, **after}.items()
        if labels is not None
    }
    if like is None:
        return _assembled(xr.Variable((*before, *after), values, dict(attrs)), added, {}, name)
    indexes = {key: index for key, index in _plain_indexes(like).items() if key not in added}
    coords = {key: v.copy(deep=key not in indexes) for key, v in coordinates(like).items()}
    variable = xr.Variable((*before, *like.dims, *after), values, dict(attrs))
    return _assembled(variable, coords | added, indexes, name)

"""`Contents` as variables on labelled dimensions, and back.

Each field of a coupled result is stored as it would be alone, with its label, such as ``left_``,
before the name of every variable, dimension and attribute. Only ``mode`` is shared.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import coordinates
from eofkit.grid.labels import described, spread
from eofkit.model.labelling import flat_name
from eofkit.model.storage.contents import SAMPLES, Contents, Description, cells_key

Variables = dict[Hashable, xr.Variable]

# These describe what was left behind, or would make a reader decode the values again.
_DROPPED = (
    *("bounds", "climatology", "formula_terms", "coordinates", "actual_range"),
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"),
)


def flattened(contents: Contents) -> tuple[xr.Dataset, dict[str, Any]]:
    """The dataset, and the plain values that `unflattened` needs beside it."""
    variables, coords, attrs, state = _flattened(contents)
    if clash := sorted(map(str, variables.keys() & coords.keys())):
        raise EofkitError(
            f"The coordinate {clash[0]!r} has the name of a part of the result, so they cannot "
            "share a file. Rename it in the data, and fit again."
        )
    return xr.Dataset(variables, coords, attrs), state


def _flattened(contents: Contents) -> tuple[Variables, Variables, dict, dict[str, Any]]:
    labelled: dict[Any, xr.DataArray] = {**contents.shown, **contents.labelled}
    whole = {name: array.variable for name, array in labelled.items()}
    found = {key: v for array in labelled.values() for key, v in coordinates(array).items()}
    coords = {key: _storable(key, coordinate) for key, coordinate in found.items()}
    arrays = {}
    for key, values in contents.arrays.items():
        axes = contents.descriptions[key].axes
        arrays[key] = {"axes": axes, "dtype": values.dtype.str}
        if not values.size:  # NetCDF takes a length of 0 to mean unlimited.
            arrays[key]["empty"] = values.shape
        elif not set(names_of(key, axes, contents)) <= set(contents.shown):
            whole |= _spread_out(key, values, contents.descriptions[key], contents)
    variables: Variables = {}
    for name, variable in whole.items():
        variables |= _real_parts(name, variable)
        for dim in [d for d in variable.dims if str(d).startswith("fit_") and d not in coords]:
            coords[dim] = xr.Variable(
                dim, np.arange(variable.sizes[dim]), {"long_name": "Position"}
            )
    attrs, parts = dict(contents.attrs), {}
    for label, part in contents.parts.items():
        own, own_coords, own_attrs, parts[label] = _flattened(part)
        variables |= renamed(own, "", f"{label}_")
        coords |= renamed(own_coords, "", f"{label}_")
        attrs |= {f"{label}_{key}": value for key, value in own_attrs.items()}
    names = {key: list(array.coords) for key, array in contents.labelled.items()}
    state = {"values": contents.values, "arrays": arrays, "labelled": names, "parts": parts}
    return variables, coords, attrs, state


def unflattened(variables: Variables, state: Mapping[str, Any], kept: Any) -> Contents:
    """The contents that `flattened` was given, with only the modes that are `kept`."""
    contents = Contents(state["values"], kept=kept)
    for key, coords in state["labelled"].items():
        contents.labelled[key] = labelled_array(variables, key, coords)
    for key, entry in state["arrays"].items():
        if "empty" in entry:
            contents.arrays[key] = np.empty(entry["empty"], entry["dtype"])
        else:
            values = gathered(variables, key, entry["axes"], contents)
            contents.arrays[key] = values.astype(entry["dtype"], order="C")
    for label, part in state["parts"].items():
        contents.parts[label] = unflattened(renamed(variables, f"{label}_", ""), part, kept)
    return contents


def labelled_array(variables: Variables, key: str, coords: Sequence[str]) -> xr.DataArray:
    """A copy of the variable `key`, with these coordinates."""

    def copied(name: str) -> xr.Variable:
        variable = joined_parts(variables, name)
        return xr.Variable(variable.dims, np.array(variable.values), dict(variable.attrs))

    return xr.DataArray(copied(key), {name: copied(name) for name in coords}, name=key)


def names_of(key: str, axes: Sequence[Hashable], contents: Contents) -> list[str]:
    """The variables of an array: one for each field, if it has cells of several."""
    if "cell" not in axes or not contents.values["combined"]:
        return [key]
    return [flat_name(key, field["name"]) for field in contents.values["fields"]]


def _dims(axes: Sequence[Hashable], contents: Contents, field: int) -> list[Hashable]:
    """Samples come first and cells last, as in the variables that users read."""
    masks = contents.labelled
    first = masks[SAMPLES].dims if "sample" in axes else ()
    last = masks[cells_key(field)].dims if "cell" in axes else ()
    between = [axis for axis in axes if axis not in ("sample", "cell")]
    return [*first, *(masks[SAMPLES].dims[-1] if a == "time" else a for a in between), *last]


def _order(axes: Sequence[Hashable]) -> list[int]:
    return sorted(range(len(axes)), key=lambda i: (axes[i] == "cell") - (axes[i] == "sample"))


def _spread_out(
    key: str, values: np.ndarray, description: Description, contents: Contents
) -> Variables:
    axes, fill = description.axes, np.nan if values.dtype.kind in "fc" else values.dtype.type(0)
    values, variables, start = values.transpose(_order(axes)), {}, 0
    if "sample" in axes:
        used = contents.labelled[SAMPLES].values != 0
        full = spread(np.moveaxis(values, 0, -1), used, fill)
        values = np.moveaxis(full, range(-used.ndim, 0), range(used.ndim))
    for i, name in enumerate(names_of(key, axes, contents)):
        own = values
        if "cell" in axes:
            used = contents.labelled[cells_key(i)].values != 0
            own = spread(values[..., start : (start := start + int(used.sum()))], used, fill)
        attrs = {"long_name": description.long_name}
        variables[name] = xr.Variable(_dims(axes, contents, i), np.array(own), attrs)
    return variables  # type: ignore[return-value]


def gathered(
    variables: Variables, key: str, axes: Sequence[Hashable], contents: Contents
) -> np.ndarray:
    """An array without its labels, and without the cells and samples that are not in use."""
    parts = []
    for i, name in enumerate(names_of(key, axes, contents)):
        values = joined_parts(variables, name).transpose(*_dims(axes, contents, i)).values
        used = contents.labelled[cells_key(i)].values != 0 if "cell" in axes else None
        parts.append(values if used is None else values[..., used])
    values = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
    values = values[contents.labelled[SAMPLES].values != 0] if "sample" in axes else values
    return values.transpose(np.argsort(_order(axes)).astype(int))


def _real_parts(name: Hashable, variable: xr.Variable) -> Variables:
    """NetCDF has no complex type that all tools read."""
    if variable.dtype.kind != "c":
        return {name: variable}
    return {
        f"{name}_real": variable.copy(data=variable.values.real.copy()),
        f"{name}_imag": variable.copy(data=variable.values.imag.copy()),
    }


def joined_parts(variables: Variables, name: str) -> xr.Variable:
    """The variable of this name, which is complex if it was stored in two parts."""
    if name in variables or f"{name}_real" not in variables:
        return variables[name]
    real = variables[f"{name}_real"]
    return real.copy(data=real.values + 1j * variables[f"{name}_imag"].values)


def renamed(variables: Variables, old: str, new: str) -> Variables:
    """The variables that have the prefix `old`, with `new` in its place."""

    def name_for(name: Hashable) -> Hashable:
        return name if name == "mode" else new + str(name).removeprefix(old)

    found = {}
    for name, variable in variables.items():
        if name == "mode" or str(name).startswith(old):
            attrs = dict(variable.attrs)
            if "grid_mapping" in attrs:
                attrs["grid_mapping"] = name_for(attrs["grid_mapping"])
            dims = [name_for(dim) for dim in variable.dims]
            found[name_for(name)] = xr.Variable(dims, variable.values, attrs, variable.encoding)
    return found


def _storable(name: Hashable, coordinate: xr.Variable) -> xr.Variable:
    """A coordinate without what NetCDF cannot hold."""
    values, dropped = coordinate.values, list(_DROPPED)
    if values.dtype.kind in "Mm" or hasattr(values.flat[0], "calendar"):
        dropped += ["units", "calendar"]
    elif values.dtype.kind == "O":
        values = values.astype(str)
    attrs = {str(k): _attribute(v) for k, v in coordinate.attrs.items() if k not in dropped}
    return xr.Variable(coordinate.dims, values, described(name, attrs), {"_FillValue": None})


def _attribute(value: Any) -> Any:
    numeric = isinstance(value, int | float | np.number | np.ndarray | list | tuple)
    try:
        is_plain = numeric and np.asarray(value).dtype.kind in "iuf" and np.ndim(value) < 2
    except ValueError:
        is_plain = False
    return value if is_plain else str(value)

"""Taking coordinates, areas and masks from another dataset: a mesh file, or an array's own file."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import attribute, dim_role, role, without_time
from eofkit.grid.fields import candidates, is_sea_mask, may_be_areas
from eofkit.grid.geography import locate, same_values, to_degrees
from eofkit.grid.labels import blank
from eofkit.grid.mappings import is_mapping
from eofkit.grid.matching import values_on
from eofkit.grid.origin import first_values
from eofkit.grid.placing import place
from eofkit.grid.sphere import degrees_apart
from eofkit.grid.vertices import NODE_COUNTS, NODE_TABLES, bounds_names

_PLACES = ("latitude", "longitude", "rotated latitude", "rotated longitude", "x", "y")


def grid_variables(dataset: xr.Dataset) -> xr.Dataset:
    """The parts of a dataset that describe its grid, loaded and without time."""
    names: set[Hashable] = {*NODE_TABLES, NODE_COUNTS}
    for name, variable in dataset.variables.items():
        found = role(name, variable)
        if found in _PLACES[:2] or (found in _PLACES and name in dataset.coords):
            names |= {name, *bounds_names(name, variable)}
        elif _describes_cells(name, variable):
            names.add(name)
        elif attribute(variable, "cf_role") == "mesh_topology":
            names |= {name, attribute(variable, "face_node_connectivity")}
        names |= set(attribute(variable, "cell_measures").split())
    variables = {
        name: without_time(variable, dataset).compute()
        for name, variable in dataset.variables.items()
        if name in names
    }
    return xr.Dataset(variables, attrs=dataset.attrs)


def _describes_cells(name: Hashable, variable: xr.Variable) -> bool:
    places = is_mapping(variable) or "compress" in variable.attrs
    return places or is_sea_mask(name, variable) or may_be_areas(name, variable)


def with_grid(dataset: xr.Dataset, grid: xr.Dataset) -> xr.Dataset:
    """`dataset` with what it lacks of `grid_variables`. An error says why they do not fit it."""
    ours, theirs = (d.attrs.get("uuidOfHGrid") for d in (dataset, grid))
    if ours and theirs and ours != theirs:
        raise EofkitError(f"its uuidOfHGrid is {theirs}, and that of the data is {ours}")
    grid = _with_dims_of(dataset, grid)
    added = {}
    for name, variable in grid.variables.items():
        found = role(name, variable)
        own = [
            without_time(v, dataset)
            for key, v in dataset.variables.items()
            if found in _PLACES and (key == name or role(key, v) == found)
        ]
        own = [v for v in own if set(v.dims) == set(variable.dims)]
        if own and found not in ("x", "y") and not any(_same_places(v, variable) for v in own):
            raise EofkitError(f"its {name} differs from the data's own {found}")
        if not own and name not in dataset.variables:
            added[name] = variable
    # As coordinates they are no fields, and stay with a field that is taken out of the Dataset.
    return dataset.assign_coords(added)


def with_own_grid(
    dataset: xr.Dataset, array: xr.DataArray, samples: Sequence[Hashable], stored: xr.Dataset
) -> xr.Dataset:
    """`dataset` with as much of the grid `stored` in the file of `array` as is sure to fit it."""
    anywhere = {name: v for name, v in stored.variables.items() if is_mapping(v)}
    dataset = dataset.assign_coords(
        {k: v for k, v in anywhere.items() if k not in dataset.variables}
    )
    if feature := stored.attrs.get("featureType"):
        dataset = dataset.assign_attrs(featureType=feature)
    geography = locate(array)
    with contextlib.suppress(EofkitError):
        if len(geography.dims) == 1 and geography.dims[0] in stored.dims:
            (dim,) = geography.dims  # It may be a part of the mesh, in any order.
            whole = stored.assign(_=(dim, np.arange(stored.sizes[dim])))
            own = blank(array, [dim], scalars=False)
            at = values_on(own, place(whole, "_", []).array, "its file")[0]
            stored = stored.isel({dim: at})
        elif not geography.dims:
            # Nothing shows the order of the cells but the values themselves.
            found = first_values(array, [d for d in samples if d in array.dims])
            if found is not None and not np.array_equal(*found, equal_nan=True):
                ours, theirs = (np.sort(values, None) for values in found)
                if np.array_equal(ours, theirs, equal_nan=True):
                    return dataset
        return with_grid(dataset, stored)
    return dataset


def _same_places(ours: xr.Variable, theirs: xr.Variable) -> bool:
    """Whether two coordinates agree.

    Half of a 2-D grid is enough, as ocean models write 0, −1 or nothing over land, while a wrong
    grid agrees nowhere.
    """
    if ours.dtype.kind not in "iuf" or theirs.dtype.kind not in "iuf":
        return same_values(ours, theirs)
    first, second = (to_degrees(v.transpose(*ours.dims).values, v) for v in (ours, theirs))
    return bool(np.mean(degrees_apart(first, second) < 1e-3) > (0.5 if ours.ndim > 1 else 0.99))


def _with_dims_of(dataset: xr.Dataset, grid: xr.Dataset) -> xr.Dataset:
    """`grid` with the data's names for its dimensions, which mesh files often name otherwise."""
    fields = [dataset.variables[name] for name in candidates(dataset)]
    spaces = {tuple(d for d in f.dims if dim_role(dataset, d) != "time") for f in fields}
    wanted = [v for k, v in grid.variables.items() if v.ndim and role(k, v) in _PLACES[:2]]
    wanted += [v for k, v in grid.variables.items() if v.ndim and role(k, v) is not None]
    names: dict[Hashable, Hashable] = {}
    for variable in wanted:
        if any(dim in dataset.dims or dim in names for dim in variable.dims):
            continue
        options = {
            dims[i : i + variable.ndim]
            for dims in spaces
            for i in range(len(dims))
            if tuple(dataset.sizes[d] for d in dims[i : i + variable.ndim]) == variable.shape
        }
        options = {dims for dims in options if not {*dims} & {*grid.dims, *names.values()}}
        if len(options) == 1:
            names |= dict(zip(variable.dims, options.pop(), strict=True))
    renamed = {
        name: xr.Variable([names.get(d, d) for d in v.dims], v.data, v.attrs, v.encoding)
        for name, v in grid.variables.items()
    }
    grid = xr.Dataset(renamed)
    shared = [dim for dim in grid.dims if any(dim in space for space in spaces)]
    if not shared or any(grid.sizes[dim] != dataset.sizes[dim] for dim in shared):
        sizes = {dim: dataset.sizes[dim] for space in spaces for dim in space}
        has = f"is on {dict(grid.sizes)}" if grid.dims else "has no coordinates, areas or masks"
        raise EofkitError(f"it {has}, and the data are on {sizes}")
    clashing = [d for d in grid.dims if dataset.sizes.get(d, grid.sizes[d]) != grid.sizes[d]]
    return grid.rename_dims({dim: f"{dim}_grid" for dim in clashing})

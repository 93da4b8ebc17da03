"""Giving a field its latitudes and longitudes, wherever and however its dataset keeps them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import attribute, coordinates, is_lat_or_lon, role_and_evidence
from eofkit.grid.geography import Geography, locate, unplaced
from eofkit.grid.labels import with_coords
from eofkit.grid.mappings import find_mapping, from_mapping
from eofkit.grid.origin import stored_encoding

_TIMES_COMPARED = 12
_COMPARED_WHOLE = 2**20  # Reading more values of a coordinate would take as long as the fit.


class Placed(NamedTuple):
    """A field with its geography, which `array` has as coordinates unless it is in doubt."""

    array: xr.DataArray
    geography: Geography
    evidence: str


def place(dataset: xr.Dataset, name: Hashable, samples: Sequence[Hashable]) -> Placed:
    """Place the field `name`, whose dimensions other than `samples` are space."""
    array = dataset[name]
    space, extra, moving, checks = set(array.dims) - set(samples), {}, [], set()
    for key, variable in dataset.variables.items():
        wanted = key != name and set(variable.dims) <= set(array.dims) and space & {*variable.dims}
        if not wanted or not is_lat_or_lon(key, variable):
            continue
        # WRF, and files joined along time, repeat the coordinates at every time.
        if repeats := [dim for dim in variable.dims if dim not in space]:
            moving += [key] * moves(variable, repeats)
            checks.add("the same at each time")
        if repeats or key not in array.coords:
            extra[key] = variable.isel(dict.fromkeys(repeats, 0))
    mapping = find_mapping(dataset, array)
    if mapping is not None:
        extra[mapping] = xr.Variable((), np.int32(0), dataset.variables[mapping].attrs)
    if extra:
        array = with_coords(array, extra)
    if mapping is not None:
        array.attrs = array.attrs | {"grid_mapping": mapping}
    if moving:
        geography = unplaced(
            f"{moving[0]} changes with time, as on a moving nest, so a cell is no fixed place; "
            "select times over which it stays still, or regrid to a fixed grid"
        )
        return Placed(array.drop_vars([key for key in extra if key != mapping]), geography, "")
    geography, origin = locate(array), ""
    if geography.doubt and (declared := stored_encoding(array).get("coordinates")):
        # POP gives each field the coordinates of both of its grids, and names the right ones.
        array = array.copy(deep=False)
        array.encoding = array.encoding | {"coordinates": declared}
        geography = locate(array)
    array = _without_other_positions(array, geography)
    if geography.names == (None, None) and not geography.doubt:
        try:
            array, origin = _computed(dataset, array, mapping)
        except EofkitError as error:
            return Placed(array, unplaced(str(error)), "")
        geography = locate(array) if origin else geography
    axes = {key: coordinates(array)[key] for key in geography.names if key is not None}
    evidence = [origin or " and ".join(sorted({role_and_evidence(*a)[1] for a in axes.items()}))]
    if geography.radians and not all(attribute(axis, "units") for axis in axes.values()):
        # The units are written down, so that a part of the grid still reads as radians.
        array = array.assign_coords({k: array[k].assign_attrs(units="radians") for k in axes})
        checks.add("in radians, by name and range")
    return Placed(array, geography, "; ".join(evidence + sorted(checks)))


def _without_other_positions(array: xr.DataArray, geography: Geography) -> xr.DataArray:
    """The array with only the chosen latitude and longitude, so that a result reads the same."""
    if len(geography.dims) < 2 or not geography.is_points:
        return array
    others = [(k, v) for k, v in coordinates(array).items() if k not in geography.names]
    unchosen = [k for k, v in others if v.dims == geography.dims and is_lat_or_lon(k, v)]
    return array.drop_vars(unchosen) if unchosen else array


def _computed(
    dataset: xr.Dataset, array: xr.DataArray, mapping: Hashable | None
) -> tuple[xr.DataArray, str]:
    """The array with coordinates that it lacked, and where they come from."""
    if found := gathered(dataset, array):
        dim, grid, index = found
        geography = locate(grid)
        if geography.lat is not None and geography.lon is not None:
            points = geography.points(dict(grid.sizes))
            coords = {
                key: (dim, values.ravel()[index], {"units": f"degrees_{way}"})
                for key, values, way in zip(("lat", "lon"), points, ("north", "east"), strict=True)
            }
            return array.assign_coords(coords), f"the points that {dim} gathers"
    if mapping is not None and (placed := from_mapping(array, dataset.variables[mapping].attrs)):
        return array.assign_coords(placed), f"the grid mapping {mapping}"
    return array, ""


def gathered(
    dataset: xr.Dataset, array: xr.DataArray
) -> tuple[Hashable, xr.DataArray, np.ndarray] | None:
    """The dimension, full grid and flat indices of any compression by gathering (CF 8.2)."""
    for dim in array.dims:
        dims = attribute(array[dim], "compress").split() if dim in array.coords else []
        if not dims or not set(dims) <= set(dataset.dims):
            continue
        shape, index = [dataset.sizes[d] for d in dims], array[dim].values.astype(int)
        on_grid = {k: v for k, v in dataset.variables.items() if v.ndim and {*v.dims} <= {*dims}}
        coords = {
            key: variable for key, variable in on_grid.items() if is_lat_or_lon(key, variable)
        }
        if index.size and index.min() >= 0 and index.max() < math.prod(shape):
            return dim, xr.DataArray(np.ones(shape, bool), coords, dims), index
    return None


def largest_change(variable: xr.Variable, dims: Sequence[Hashable]) -> tuple[np.ndarray, float]:
    """A part of the grid at the first time along `dims`, and the most that it departs from that."""
    if variable.size > _COMPARED_WHOLE:
        picks = (np.linspace(0, variable.sizes[dim] - 1, _TIMES_COMPARED) for dim in dims)
        variable = variable.isel(
            {dim: np.unique(at.astype(int)) for dim, at in zip(dims, picks, strict=True)}
        )
    values = variable.transpose(*dims, ...).values.astype(float)
    first = values[(0,) * len(dims)]
    return first, float(np.fmax.reduce(np.abs(values - first), None, initial=0))


def moves(coordinate: xr.Variable, dims: Sequence[Hashable]) -> bool:
    """Whether a coordinate changes along `dims` by over a quarter of a cell.

    Files differ by less than that where a run was restarted.
    """
    first, change = largest_change(coordinate, dims)
    if change < 1e-4:
        return False
    if first.ndim == 1:
        first = np.sort(first)
    steps = [np.abs(np.diff(first, axis=axis)) for axis in range(first.ndim)]
    return bool(change > max((np.nanmedian(step) for step in steps if step.size), default=0) / 4)

"""Choosing cells by latitude and longitude."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import coordinates
from eofkit.grid.geography import Geography, describe_point

Range = tuple[float, float]
# Coordinates stored in float32 miss round values by about this much.
_SLACK = 1e-4


def eastward_span(lon: Range) -> float:
    """Degrees from the first longitude eastward to the second."""
    return 360.0 if abs(lon[1] - lon[0]) >= 360 - _SLACK else (lon[1] - lon[0]) % 360


def within(geography: Geography, lat: Range | None, lon: Range | None) -> xr.Variable:
    """A mask that is True inside the region, going by the coordinates that exist."""
    inside = xr.Variable((), True)
    if lat is not None and (axis := geography.lat) is not None:
        inside = axis.copy(data=np.abs(axis.values - np.mean(lat)) <= np.ptp(lat) / 2 + _SLACK)
    if lon is not None and (axis := geography.lon) is not None:
        east = (axis.values - lon[0] + _SLACK) % 360
        inside = inside & axis.copy(data=east <= eastward_span(lon) + 2 * _SLACK)
    return inside


def crop(
    name: Hashable, grid: xr.DataArray, geography: Geography, lat: Range | None, lon: Range | None
) -> tuple[xr.DataArray, dict[Hashable, np.ndarray]]:
    """The smallest part of `grid` around the region, True inside it, and its positions."""
    if lat is None and lon is None:
        return grid, {}
    for option, limits, axis in (("lat", lat, geography.lat), ("lon", lon, geography.lon)):
        if limits is not None and axis is None:
            raise EofkitError(
                f"{option}={limits} cannot be applied: "
                f"{geography.doubt or f'{name} has no such coordinate'}. Leave {option} out, or "
                "select the region with .sel or .isel first."
            )
    inside = within(geography, lat, lon)
    if not inside.values.any():
        asked = " and ".join(f"{k}={v}" for k, v in (("lat", lat), ("lon", lon)) if v is not None)
        raise EofkitError(
            f"No cell of {name} lies in {asked}; it covers {describe_extent(geography)}. "
            "Longitude runs eastward from the first value to the second."
        )
    positions = {
        dim: np.flatnonzero(inside.values.any(tuple(set(range(inside.ndim)) - {axis})))
        for axis, dim in enumerate(inside.dims)
    }
    if not geography.is_rectilinear and inside.ndim > 1:
        # A map's rows stay adjacent, so that it can be drawn as a mesh.
        positions = {dim: np.arange(at[0], at[-1] + 1) for dim, at in positions.items()}
    part = grid.isel(positions)
    inside = inside.isel(positions).set_dims(dict(part.sizes))
    return part.copy(data=inside.values & part.values), positions


class Unwrapped(NamedTuple):
    """The input's own longitudes in a region, and the column of its maps that shows each."""

    name: Hashable
    values: np.ndarray
    columns: np.ndarray


def unwrap(
    mask: xr.DataArray, positions: dict[Hashable, np.ndarray], geography: Geography, lon: Range
) -> tuple[xr.DataArray, dict[Hashable, np.ndarray], Unwrapped | None]:
    """What `crop` gave, with longitudes that increase from ``lon[0]`` and do not jump at a seam."""
    if geography.lon is None or not geography.is_rectilinear:
        return mask, positions, None
    name, (dim,) = geography.names[1], geography.lon.dims
    own, degrees = coordinates(mask)[name], geography.lon.values[positions[dim]]
    turns = np.floor((degrees - lon[0] + _SLACK) / 360)
    is_in_range = lon[0] - _SLACK <= degrees[0] <= degrees[-1] <= lon[0] + 360
    if is_in_range and (np.diff(degrees) > 0).all():
        return mask, positions, None
    # A column that repeats another, to close the circle, is shown once.
    rounded = np.round(degrees - 360 * turns, 4)
    _, first, columns = np.unique(rounded, return_index=True, return_inverse=True)
    values = own.values - turns * (2 * np.pi if geography.radians else 360)
    values = values.astype(np.promote_types(own.dtype, np.int16))[first]
    attrs = {k: v for k, v in own.attrs.items() if not k.startswith(("valid_", "actual_"))}
    mask = mask.isel({dim: first}).assign_coords({name: (dim, values, attrs)})
    return mask, positions | {dim: positions[dim][first]}, Unwrapped(name, own.values, columns)


def longitude_extent(lon: np.ndarray) -> tuple[float, float]:
    """The western end of these longitudes, and the degrees from there to the eastern end."""
    ordered = np.unique(lon[np.isfinite(lon)] % 360)
    steps = np.diff(ordered, append=ordered[0] + 360)
    return float(ordered[(steps.argmax() + 1) % len(ordered)]), float(360 - steps.max())


def is_zonally_whole(lon: np.ndarray) -> bool:
    """Whether these longitudes go all the way round the Earth."""
    count = len(np.unique(np.round(lon[np.isfinite(lon)] % 360, 3)))
    return count > 2 and 360 - longitude_extent(lon)[1] <= max(1.5 * 360 / count, 3)


def describe_extent(geography: Geography) -> str:
    """The latitudes and longitudes that a grid covers, as text for a message."""
    parts = []
    if geography.lat is not None:
        ends = np.nanmin(geography.lat.values), np.nanmax(geography.lat.values)
        parts.append(" to ".join(describe_point(end, None) for end in ends))
    if geography.lon is not None:
        west, span = longitude_extent(geography.lon.values)
        arc = " to ".join(describe_point(None, end) for end in (west, west + span))
        parts.append("all longitudes" if is_zonally_whole(geography.lon.values) else arc)
    return ", ".join(parts)

"""Latitudes and longitudes from a CF grid mapping."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import attribute, coordinates, dims_by_role, metres

_MARKS = ("grid_mapping_name", "crs_wkt", "spatial_ref")
_RADIANS = {"rad": 1.0, "radian": 1.0, "radians": 1.0, "microradian": 1e-6, "urad": 1e-6}
_EQUATOR = 4e7  # Metres.


def is_mapping(variable: xr.Variable) -> bool:
    """Whether a variable is a CF grid mapping, which describes a projection."""
    return variable.size == 1 and any(mark in variable.attrs for mark in _MARKS)


def find_mapping(dataset: xr.Dataset, array: xr.DataArray) -> Hashable | None:
    """The name of the grid mapping that the field names, or else of the dataset's only one."""
    named = attribute(array, "grid_mapping").partition(":")[0]
    if named in dataset.variables and dataset.variables[named].attrs:
        return named
    found = [name for name, variable in dataset.variables.items() if is_mapping(variable)]
    return found[0] if len(found) == 1 else None


def from_mapping(array: xr.DataArray, mapping: Mapping[Any, Any]) -> dict[Hashable, xr.Variable]:
    """Coordinates that place `array`, or none if it has no x and y. An error says what is amiss."""
    import pyproj

    axes = dims_by_role(array)
    dims = [
        axes.get(f"rotated {a}", axes.get(b)) for a, b in (("latitude", "y"), ("longitude", "x"))
    ]
    if None in dims:
        return {}
    y, x = (coordinates(array)[dim] for dim in dims)
    crs = _crs(mapping)
    if crs.is_geographic and not crs.is_derived:
        if metres(attribute(x, "units")) or np.abs(y.values).max() > 90.001:
            raise EofkitError("its grid mapping is of latitude and longitude, but y is no latitude")
        return {dims[0]: _labelled(y.dims, y.values, 0), dims[1]: _labelled(x.dims, x.values, 1)}
    earth, scales = crs.source_crs, [1.0, 1.0]
    if not crs.is_geographic:
        scales = [_metres_per_unit(dim, array, crs, mapping) for dim in dims]
        crs = _crs(_with_origin_in_metres(mapping, scales))
        earth = crs.geodetic_crs
        scales = [scale / crs.axis_info[0].unit_conversion_factor for scale in scales]
    native = np.meshgrid(x.values.astype(float) * scales[1], y.values.astype(float) * scales[0])
    lon, lat = pyproj.Transformer.from_crs(crs, earth, always_xy=True).transform(*native)
    if not np.isfinite(lat).any():
        raise EofkitError("its grid mapping puts no cell on the Earth; check the units of x and y")
    lat, lon = np.where(np.isfinite(lat) & np.isfinite(lon), [lat, lon], np.nan)
    return {"lat": _labelled(dims, lat, 0), "lon": _labelled(dims, lon, 1)}


def _labelled(dims: Any, values: np.ndarray, axis: int) -> xr.Variable:
    name, way = (("latitude", "north"), ("longitude", "east"))[axis]
    return xr.Variable(dims, values, {"standard_name": name, "units": f"degrees_{way}"})


def _crs(mapping: Mapping[Any, Any]) -> Any:
    import pyproj

    try:
        return pyproj.CRS.from_cf(dict(mapping))
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise EofkitError(f"its grid mapping cannot be read ({error})") from error


def _has_wkt(mapping: Mapping[Any, Any]) -> bool:
    return "crs_wkt" in mapping or "spatial_ref" in mapping


def _metres_per_unit(dim: Hashable, array: xr.DataArray, crs: Any, mapping: Mapping) -> float:
    axis = coordinates(array)[dim]
    units = attribute(axis, "units")
    if scale := metres(units):
        return scale
    height = mapping.get("perspective_point_height")
    if height and (units.lower() in _RADIANS or (not units and np.abs(axis.values).max() < 0.2)):
        return float(height) * _RADIANS.get(units.lower(), 1.0)  # A satellite's scanning angles.
    if not units and _has_wkt(mapping):
        return float(crs.axis_info[0].unit_conversion_factor)
    if not units and np.abs(axis.values).max() > _EQUATOR / 2000:
        return 1.0  # As kilometres they would lie beyond the far side of the Earth.
    problem = f"is in {units!r}, which is no length" if units else "has no units"
    raise EofkitError(f'{dim} {problem}; set its attribute units to "m" or "km"')


def _with_origin_in_metres(mapping: Mapping[Any, Any], scales: list[float]) -> Mapping[Any, Any]:
    """The mapping with its false origin in metres for pyproj; CF has it in units of x and y."""
    keys = ("false_northing", "false_easting")
    origin = {k: float(mapping[k]) * s for k, s in zip(keys, scales, strict=True) if k in mapping}
    # Some files have x in kilometres and the origin in metres all the same.
    if _has_wkt(mapping) or any(abs(value) > _EQUATOR for value in origin.values()):
        return mapping
    return {**mapping, **origin}

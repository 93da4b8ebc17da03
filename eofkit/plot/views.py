"""The projection and the outline that suit a domain."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import cartopy.crs as ccrs
import numpy as np
import shapely

from eofkit.errors import EofkitError, unknown

_EARTH = ccrs.Geodetic()
_INSIDE = 1e-4  # Degrees, to stay on one side of a projection's cut.
_SHAPES = (0.4, 6.0)  # Width over height. A narrower strip is stretched until it can be read.


class Box(NamedTuple):
    """A domain in degrees. `east` is greater than `west`, and may pass 360."""

    south: float
    north: float
    west: float
    east: float

    @property
    def is_ring(self) -> bool:
        """Whether the domain goes all the way round the Earth."""
        return self.east - self.west >= 360

    @property
    def middle(self) -> float:
        """The central longitude, from −180 to 180."""
        return 180 - (180 - (self.west + self.east) / 2) % 360

    def lattice(self, count: int) -> tuple[np.ndarray, ...]:
        lon = np.linspace(self.west + _INSIDE, self.east - _INSIDE, count)
        return tuple(np.meshgrid(lon, np.linspace(self.south, self.north, count)))


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """What a map shows: `outline` is a polygon in the coordinates of `projection`."""

    projection: ccrs.Projection
    outline: shapely.Polygon
    shape: str  # "cap", "sector" or "frame": it decides where the degree labels go.

    @property
    def size(self) -> tuple[float, float]:
        """The width and height of the outline, in the units of the projection."""
        left, bottom, right, top = self.outline.bounds
        return right - left, top - bottom

    @property
    def aspect(self) -> float:
        """Width over height on the page."""
        return float(np.clip(self.size[0] / self.size[1], *_SHAPES))

    def forward(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """The projected points, as from `project`."""
        return project(self.projection, lon, lat)

    def inverse(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The longitudes and latitudes of projected points; NaN off the Earth."""
        points = _EARTH.transform_points(self.projection, x, y)
        points[~np.isfinite(points)] = np.nan
        return points[..., 0], points[..., 1]

    def lines(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """A projected line, with a NaN point wherever it leaps across the map's cut."""
        points = self.forward(lon, lat)
        steps = np.hypot(*np.diff(points, axis=0).T)
        return np.insert(points, np.flatnonzero(steps > 0.3 * max(self.size)) + 1, np.nan, axis=0)


def project(projection: ccrs.Projection, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """The projected points, with x and y along a last axis; NaN where they cannot be shown."""
    # PROJ passes longitudes beyond 180° through a plate carrée as they are.
    lon, lat = np.broadcast_arrays(np.where(np.abs(lon) > 180, (lon + 180) % 360 - 180, lon), lat)
    points = projection.transform_points(_EARTH, lon.ravel(), lat.ravel())[:, :2]
    return np.where(np.isfinite(points), points, np.nan).reshape(*lon.shape, 2)


def _conic(box: Box) -> ccrs.Projection:
    side = 1 if box.south + box.north >= 0 else -1
    near, far = sorted((side * box.south, side * box.north))
    parallels = np.clip([near + (far - near) / 6, far - (far - near) / 6], 5, 85)
    return ccrs.LambertConformal(
        box.middle, side * parallels.mean(), standard_parallels=side * parallels, cutoff=-30 * side
    )


def _polar(box: Box) -> ccrs.Projection:
    polar = ccrs.NorthPolarStereo if box.south + box.north >= 0 else ccrs.SouthPolarStereo
    return polar(0 if box.is_ring else box.middle)


NAMED = {
    "polar": _polar,
    "conic": _conic,
    "platecarree": lambda box: ccrs.PlateCarree(box.middle),
    "robinson": lambda box: ccrs.Robinson(box.middle),
    "mollweide": lambda box: ccrs.Mollweide(box.middle),
    "equalearth": lambda box: ccrs.EqualEarth(box.middle),
    "orthographic": lambda box: ccrs.Orthographic(box.middle, _central_latitude(box)),
}


def _central_latitude(box: Box) -> float:
    middle = (box.south + box.north) / 2
    return float(np.copysign(90, middle)) if box.is_ring and abs(middle) > 30 else middle


def check_projection(projection: Any) -> None:
    """Refuse anything but None, a cartopy projection or one of the `NAMED`."""
    if isinstance(projection, str):
        if projection not in NAMED:
            raise unknown("projection", projection, NAMED)
    elif projection is not None and not isinstance(projection, ccrs.Projection):
        raise EofkitError(
            f"projection must be a name or a cartopy projection, such as "
            f"cartopy.crs.Robinson(), not {projection!r}."
        )


def _fitting_name(box: Box) -> str:
    near, far = (box.south, box.north) if box.south + box.north >= 0 else (-box.north, -box.south)
    if box.is_ring:
        if near < -55:
            return "robinson"
        return "polar" if near > -6 and far > 68 else "platecarree"
    is_wide = box.east - box.west > 0.3 * (far - near)
    off_equator = near > -3 and (near + far) / 2 >= 28 and is_wide
    return "conic" if off_equator and (box.east - box.west <= 200 or far > 68) else "platecarree"


def choose_view(
    box: Box, projection: Any, mapping: Mapping[str, Any], cells: tuple[np.ndarray, ...] | None
) -> View:
    """The view of a domain in `projection`, or in the one that suits it if that is None.

    `mapping` holds the attributes of any CF grid mapping.

    `cells` has the longitudes and latitudes of a grid that may be a rectangle in some projection.
    """
    if projection is not None:
        return _outlined(NAMED[projection](box) if isinstance(projection, str) else projection, box)
    name = _fitting_name(box)
    if name == "robinson":
        return _outlined(NAMED[name](box), box._replace(south=-90, north=90))
    usual = _outlined(NAMED[name](box), box)
    if cells is None:
        return usual
    # Take the view that the grid fills best, but its own projection unless that is clearly worse.
    choices = [(_filled(usual, cells) + 0.03, usual)]
    for own, bonus in ((_native(mapping), 0.12), (usual.projection, 0)):
        if own is not None and np.isfinite(points := project(own, *cells)).all():
            view = View(own, _around(points), "frame")
            choices.append((_filled(view, cells) + bonus, view))
    return max(choices, key=lambda choice: choice[0])[1]


def _filled(view: View, cells: tuple[np.ndarray, ...]) -> float:
    """The share of the view that the cells cover."""
    stride = len(cells[0]) // 5000 + 1
    points = view.forward(*(degrees[::stride] for degrees in cells))
    hull = shapely.multipoints(points[np.isfinite(points).all(1)]).convex_hull
    return hull.intersection(view.outline).area / (view.outline.area or np.inf)


def _outlined(projection: ccrs.Projection, box: Box) -> View:
    """The domain's own edge, if the projection shows it in one piece; else a frame around it."""
    pole = projection.proj4_params.get("lat_0")
    if box.is_ring and pole in (-90, 90) and box.south < -30 and box.north > 30:
        # The far hemisphere would take nearly all of a polar map.
        box = box._replace(south=0) if pole > 0 else box._replace(north=0)
    points = project(projection, *box.lattice(181))
    if not np.isfinite(points).any():
        raise EofkitError("The projection shows none of the data. Centre it on them.")
    edge = np.concatenate([points[0], points[:, -1], points[-1, ::-1], points[::-1, 0]])
    outer = points[0 if box.south + box.north >= 0 else -1]
    closed = box.is_ring and np.hypot(*(outer[0] - outer[-1])) < 1e-3 * np.ptp(outer)
    edge = outer if closed else edge
    world = shapely.Polygon(projection.boundary)
    if np.isfinite(points).all():
        size = np.ptp(edge, axis=0).max()
        outline = shapely.Polygon(edge).buffer(0).simplify(1e-4 * size)
        unbroken = np.hypot(*np.diff(edge, axis=0).T).max() < 0.2 * size
        if unbroken and outline.geom_type == "Polygon" and not outline.is_empty:
            holds_all = shapely.contains_xy(outline.buffer(0.01 * size), *points[::9, ::9].T).all()
            if holds_all and (not closed or world.buffer(0.01 * size).contains(outline)):
                curved = np.ptp(outer[:, 1]) > 1e-3 * size
                return View(
                    projection, outline, "cap" if closed else "sector" if curved else "frame"
                )
    low, high = np.nanmin(points, axis=(0, 1)), np.nanmax(points, axis=(0, 1))
    return framed(projection, *low, *high)


def framed(projection: ccrs.Projection, *bounds: float) -> View:
    """What the projection can show within (left, bottom, right, top)."""
    shown = shapely.Polygon(projection.boundary).buffer(0).intersection(shapely.box(*bounds))
    if shown.is_empty:
        raise EofkitError("The projection shows none of the data. Centre it on them.")
    return View(projection, shown if shown.geom_type == "Polygon" else shown.envelope, "frame")


def _around(points: np.ndarray) -> shapely.Polygon:
    """The rectangle that holds these cells, which reach half a step beyond their centres."""
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    step = np.sqrt(np.prod(high - low)) / max(len(points) ** 0.5 - 1, 1)
    return shapely.box(*(low - step / 2), *(high + step / 2))


_CENTRED = {
    "lambert_conformal_conic": ccrs.LambertConformal,
    "albers_conical_equal_area": ccrs.AlbersEqualArea,
    "lambert_azimuthal_equal_area": ccrs.LambertAzimuthalEqualArea,
    "azimuthal_equidistant": ccrs.AzimuthalEquidistant,
    "transverse_mercator": ccrs.TransverseMercator,
    "stereographic": ccrs.Stereographic,
    "polar_stereographic": ccrs.Stereographic,
}
_LONGITUDES = (
    "longitude_of_central_meridian",
    "longitude_of_projection_origin",
    "straight_vertical_longitude_from_pole",
)


def _native(mapping: Mapping[str, Any]) -> ccrs.Projection | None:
    """The model's own projection. Cells are placed by latitude and longitude, not by x and y."""
    name = mapping.get("grid_mapping_name")
    try:
        if name == "rotated_latitude_longitude":
            return ccrs.RotatedPole(
                float(mapping["grid_north_pole_longitude"]),
                float(mapping["grid_north_pole_latitude"]),
                float(mapping.get("north_pole_grid_longitude", 0)),
            )
        if name not in _CENTRED:
            return None
        lon = float(next(mapping[key] for key in _LONGITUDES if key in mapping))
        lat = float(mapping["latitude_of_projection_origin"])
        options: dict[str, Any] = {"central_longitude": lon, "central_latitude": lat}
        if "conic" in name:
            options["standard_parallels"] = np.ravel(mapping["standard_parallel"]).tolist()
        if name == "lambert_conformal_conic":
            options["cutoff"] = -30 if lat >= 0 else 30
        return _CENTRED[name](**options)
    except (KeyError, StopIteration, TypeError, ValueError):
        return None  # An incomplete mapping: the domain chooses instead.

"""Resampling a field onto the pixels of a map, for each kind of grid.

A map is drawn by asking, for each of its pixels, which cell lies there. So no cell is ever cut by
a projection's edge: there is no seam to mend and nothing to smear, whatever the grid.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from eofkit.grid.axes import dim_role
from eofkit.grid.geography import locate, same_values
from eofkit.grid.points import LEAST_MESH, are_evenly_spaced
from eofkit.grid.region import is_zonally_whole, longitude_extent
from eofkit.grid.space import Field
from eofkit.grid.sphere import is_smooth, unit_vectors
from eofkit.plot.views import Box

_FEWEST_SMOOTHED = 8  # A grid with fewer rows or columns is drawn cell by cell.
_CANDIDATES = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Lookup:
    """Each point's cell (−1 if none) and, for interpolation, four cells with their weights."""

    cells: np.ndarray
    corners: np.ndarray | None = None
    weights: np.ndarray | None = None

    def nearest(self, field: np.ndarray) -> np.ndarray:
        """The value of the cell at each point, or NaN where there is none."""
        return np.append(field.ravel(), np.nan)[self.cells]

    def smooth(self, field: np.ndarray) -> np.ndarray:
        """Values that are bilinear between the cells that have one, and NaN over the others."""
        if self.corners is None or self.weights is None:
            return self.nearest(field)
        known = np.isfinite(field).ravel()
        total = (np.where(known, field.ravel(), 0)[self.corners] * self.weights).sum(0)
        if not known.all():
            total /= np.maximum((known[self.corners] * self.weights).sum(0), 1e-6)
        return np.where(np.append(known, False)[self.cells], total, np.nan)


def _bilinear(
    row: np.ndarray, column: np.ndarray, rows: np.ndarray, columns: np.ndarray, width: int
) -> Lookup:
    """A lookup for fractional positions (NaN outside) in the index lists `rows` and `columns`."""
    found = np.isfinite(row) & np.isfinite(column)
    sides = []
    for position, indices in ((row, rows * width), (column, columns)):
        position = np.clip(np.where(found, position, 0), 0, len(indices) - 1)
        before = position.astype(np.intp)
        share = (position - before).astype(np.float32)
        sides.append((indices[before], np.append(indices[1:], indices[-1])[before], share))
    (below, above, up), (left, right, across) = sides
    cells = np.where(up < 0.5, below, above) + np.where(across < 0.5, left, right)
    cells[~found] = -1
    if min(len(rows), len(columns)) < _FEWEST_SMOOTHED:
        return Lookup(cells)
    corners = np.stack([below + left, below + right, above + left, above + right])
    weights = np.stack([a * b for a in (1 - up, up) for b in (1 - across, across)])
    return Lookup(cells, corners, weights)


class Grid:
    """Cells at `lat` and `lon`, which broadcast to the shape of `used`."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray, used: np.ndarray) -> None:
        self.lat, self.lon = np.broadcast_arrays(lat, lon)
        self.placed = np.isfinite(self.lat) & np.isfinite(self.lon)
        self.used = used & self.placed if (used & self.placed).any() else self.placed

    @property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The longitudes and latitudes of the cells in use."""
        return self.lon[self.used], self.lat[self.used]

    @property
    def box(self) -> Box:
        """The domain that holds the cells in use, with a margin."""
        lon, lat = self.cells
        west, span = longitude_extent(lon)
        up, across = self._margins(float(np.ptp(lat)), span, float(np.abs(lat).mean()))
        south, north = max(lat.min() - up, -90), min(lat.max() + up, 90)
        if span + 2 * across > 320:
            return Box(south, north, 0, 360)
        return Box(south, north, west - across, west + span + across)

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> Lookup:
        """Find the cells under these points."""
        raise NotImplementedError

    def _margins(self, tall: float, wide: float, latitude: float) -> tuple[float, float]:
        """Degrees of latitude and longitude from the outermost centres to the edge of the map."""
        shrink = max(np.cos(np.radians(latitude)), 0.2)
        across = max(self.used.sum() ** 0.5 - 1, 1)
        half = max(np.sqrt(tall * wide * shrink) / across / 2, 1e-3)
        return half, half / shrink

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        points = unit_vectors(self.lat[self.placed], self.lon[self.placed])
        return KDTree(points, balanced_tree=False, compact_nodes=False)

    def _nearest(self, lon: np.ndarray, lat: np.ndarray, limit: float) -> tuple[np.ndarray, ...]:
        """Which points have a cell within `limit`; and those points, their cells and distances."""
        found = np.isfinite(lon) & np.isfinite(lat)
        points = unit_vectors(lat[found], lon[found])
        away, nearest = self._tree.query(points, distance_upper_bound=limit, workers=-1)
        near = np.isfinite(away)
        found[found] = near
        return found, points[near], np.flatnonzero(self.placed)[nearest[near]], away[near]


class Rectilinear(Grid):
    """A grid with latitude along the rows and longitude along the columns, in any order."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray, used: np.ndarray) -> None:
        super().__init__(lat[:, None], lon, used)
        self.is_ring = is_zonally_whole(lon)
        self.west = longitude_extent(lon)[0] - 1e-6
        self.lats, self.rows = np.unique(lat, return_index=True)
        east = np.round((lon - self.west) % 360, 5)
        self.lons, self.columns = np.unique(east, return_index=True)
        if self.is_ring:
            self.lons = np.append(self.lons, 360)
            self.columns = np.append(self.columns, self.columns[0])
        self.lat_edges, self.lon_edges = _edges(self.lats), _edges(self.lons)
        for end, inner, pole in ((0, 1, -90), (-1, -2, 90)):
            if abs(self.lats[end] - pole) < 1.01 * abs(self.lat_edges[end] - self.lat_edges[inner]):
                self.lat_edges[end] = pole  # No further row would fit, so this one holds the cap.

    @property
    def box(self) -> Box:
        rows = np.flatnonzero(self.used.any(1)[self.rows])
        south, north = self.lat_edges[[rows[0], rows[-1] + 1]]
        if self.is_ring:
            west, span = longitude_extent(self.lon[0, self.used.any(0)])
            if span > 270:
                return Box(south, north, 0, 360)
            return Box(south, north, west - self.lons[1] / 2, west + span + self.lons[1] / 2)
        columns = np.flatnonzero(self.used.any(0)[self.columns])
        west, east = self.west + self.lon_edges[[columns[0], columns[-1] + 1]]
        return Box(south, north, west, min(east, west + 359.99))

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> Lookup:
        start = 0 if self.is_ring else self.lon_edges[0]
        east = (lon - self.west - start) % 360 + start
        row = _fractional_index(lat, self.lats, self.lat_edges)
        column = _fractional_index(east, self.lons, self.lon_edges)
        return _bilinear(row, column, self.rows, self.columns, self.used.shape[1])


def _edges(centres: np.ndarray) -> np.ndarray:
    first, last = np.diff(centres)[[0, -1]] if len(centres) > 1 else (1, 1)
    padded = np.r_[centres[0] - first, centres, centres[-1] + last]
    return (padded[1:] + padded[:-1]) / 2


def _fractional_index(values: np.ndarray, centres: np.ndarray, edges: np.ndarray) -> np.ndarray:
    position = np.interp(values, centres, np.arange(len(centres)))
    position[~((values >= edges[0]) & (values <= edges[-1]))] = np.nan
    steps = np.diff(centres)
    if len(steps) > 2:
        # Rows or columns that were cut out of the grid stay blank.
        beside = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
        for i in np.flatnonzero(steps > 3 * beside):
            into = (position - i) * steps[i]
            between = (into > 0) & (into < steps[i])
            position[between] = np.round(position[between])
            position[(into > beside[i] / 2) & (into < steps[i] - beside[i] / 2)] = np.nan
    return position


class Curvilinear(Grid):
    """A grid with two-dimensional latitudes and longitudes."""

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> Lookup:
        centres = unit_vectors(self.lat, self.lon).astype(np.float32)
        steps = [_steps(centres, axis).reshape(-1, 3) for axis in (0, 1)]
        longest = max(np.linalg.norm(step, axis=1).max() for step in steps)
        found, points, cells, _ = self._nearest(lon, lat, 1.5 * longest)
        # The offset from the nearest centre, in steps along the grid's own two directions.
        offset = points - centres.reshape(-1, 3)[cells]
        up, across = steps[0][cells].astype(float), steps[1][cells].astype(float)
        uu, ua, aa, uo, ao = (
            np.einsum("ij,ij->i", *pair)
            for pair in ((up, up), (up, across), (across, across), (up, offset), (across, offset))
        )
        ridge = 1e-6 * (uu + aa) + 1e-30  # At a pole, one of the directions has no length.
        uu, aa = uu + ridge, aa + ridge
        moves = np.stack([aa * uo - ua * ao, uu * ao - ua * uo]) / (uu * aa - ua * ua)
        shape = np.array(self.used.shape)[:, None]
        places = np.stack(np.divmod(cells, shape[1])) + np.clip(moves, -0.65, 0.65)
        inside = ((places >= -0.6) & (places <= shape - 0.4)).all(0)
        inside &= np.einsum("ij,ij->i", offset, offset) <= uu + aa
        row, column = np.full((2, *lon.shape), np.nan)
        row[found], column[found] = np.where(inside, places, np.nan)
        rows, columns = map(np.arange, self.used.shape)
        return _bilinear(row, column, rows, columns, len(columns))


def _steps(centres: np.ndarray, axis: int) -> np.ndarray:
    """The shorter of the steps to each cell's two neighbours; the other may cross a fold."""
    before = np.diff(centres, axis=axis, prepend=np.float32("nan"))
    after = np.roll(before, -1, axis)
    lengths = [np.nan_to_num(np.linalg.norm(s, axis=-1), nan=np.inf) for s in (before, after)]
    lengths = [np.where(length > 0, length, 1e9) for length in lengths]
    return np.nan_to_num(np.where((lengths[0] <= lengths[1])[..., None], before, after))


class Mesh(Grid):
    """Cells in a list. Each covers the ground that is nearer to it than to any other."""

    @cached_property
    def spacing(self) -> np.ndarray:
        """The distance from each cell to its fourth nearest neighbour."""
        return self._tree.query(self._tree.data, k=[5], workers=-1)[0][:, 0]

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> Lookup:
        reach = np.zeros(self.placed.shape)
        # Near the poles of a latitude–longitude grid, all near neighbours lie in the same row.
        reach[self.placed] = 0.8 * np.maximum(self.spacing, np.median(self.spacing))
        found, _, cells, away = self._nearest(lon, lat, reach.max())
        result = np.full(lon.shape, -1)
        result[found] = np.where(away <= reach[cells], cells, -1)
        return Lookup(result)


class Polygons(Mesh):
    """Cells in a list, each of which covers the ground within its vertices."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray, used: np.ndarray, vertices: Any) -> None:
        super().__init__(lat, lon, used)
        corners = unit_vectors(*vertices.reshape(2, len(lat), -1))
        corners = np.where(np.isnan(corners), corners[:, :1], corners)
        centres = unit_vectors(lat, lon)[:, None]
        self.corners, self.reach = vertices, np.nanmax(np.linalg.norm(corners - centres, axis=-1))
        # The normal of each side's great circle, turned towards the cell's inside.
        sides = np.cross(corners, np.roll(corners, -1, 1))
        self.sides = sides * np.sign((sides.sum(1) * corners.sum(1)).sum(-1))[:, None, None]

    @property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        lat, lon = self.corners.reshape(2, len(self.used), -1)[:, self.used]
        return lon[np.isfinite(lon)].astype(float), lat[np.isfinite(lon)].astype(float)

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> Lookup:
        found, points, nearest, _ = self._nearest(lon, lat, self.reach)
        cells = np.where(self._holds(nearest, points), nearest, -1)
        # A long, thin cell may lie beyond the nearest centres of some of its ground.
        rest = np.flatnonzero(cells < 0)
        count = min(_CANDIDATES, self._tree.n)
        for others in self._tree.query(points[rest], k=[*range(1, count + 1)], workers=-1)[1].T[1:]:
            open_ = cells[rest] < 0
            tried = np.flatnonzero(self.placed)[others[open_]]
            cells[rest[open_]] = np.where(self._holds(tried, points[rest[open_]]), tried, -1)
        result = np.full(lon.shape, -1)
        result[found] = cells
        return Lookup(result)

    def _holds(self, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (np.einsum("pcx,px->pc", self.sides[cells], points) >= -1e-15).all(1)


class Stations(Grid):
    """Points that stand for no area, and are drawn as dots."""

    def _margins(self, tall: float, wide: float, latitude: float) -> tuple[float, float]:
        shrink = max(np.cos(np.radians(latitude)), 0.2)
        size = max(tall, wide * shrink) or 10.0
        up = max(0.1 * size, (0.5 * size - tall) / 2)
        return min(up, 15), min(max(0.12 * size, (size - wide * shrink) / 2) / shrink, 25)


def map_dims(array: xr.DataArray) -> tuple[Any, ...]:
    """The dimensions of the map in `array`, in the order that `grid_of` needs; or none."""
    geography = locate(array)
    if geography.lat is None or geography.lon is None or len(geography.dims) > 3:
        return ()
    return geography.dims


def vertices_of(used: xr.DataArray, fields: Sequence[Field]) -> np.ndarray | None:
    """The vertices of the field that has the same cells as `used`, if there is one."""
    here = locate(used)
    for field in fields:
        pairs = (here.lat, field.geography.lat), (here.lon, field.geography.lon)
        if field.vertices is not None and all(same_values(*pair) for pair in pairs):  # type: ignore[arg-type]
            return field.vertices
    return None


def grid_of(used: xr.DataArray, vertices: np.ndarray | None = None) -> Grid:
    """The grid of a mask whose dimensions are `map_dims`."""
    geography = locate(used)
    assert geography.lat is not None and geography.lon is not None
    if geography.is_rectilinear:
        return Rectilinear(geography.lat.values, geography.lon.values, used.values)
    lat, lon = geography.points(dict(used.sizes))
    if used.ndim == 2 and is_smooth(lat, lon):
        return Curvilinear(lat, lon, used.values)
    cells = lat.ravel(), lon.ravel(), used.values.ravel()
    if vertices is not None:
        return Polygons(*cells, vertices)
    kind = dim_role(used, used.dims[0])
    if used.ndim > 1 or (kind == "mesh" and used.size >= 20):
        return Mesh(*cells)
    is_mesh = kind != "station" and used.size >= LEAST_MESH and are_evenly_spaced(lat, lon)
    return (Mesh if is_mesh else Stations)(*cells)

"""Areas of cells that are listed by their centres alone, in any order.

Each kind of grid is recognised by its geometry, so a regional cut or the sea points of one are too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from eofkit.grid import sphere

# No model's mesh has fewer cells, so a shorter list is of stations or the columns of a table.
LEAST_MESH = 100
_SAME = 1e-4  # Degrees. Coordinates stored in float32 differ by less.
_NEIGHBOURS = 16


class _Rings(NamedTuple):
    """Points by circle of latitude, and the eastward steps between neighbours on each."""

    lats: np.ndarray
    ring: np.ndarray  # The circle that each point lies on.
    steps: np.ndarray
    step_ring: np.ndarray

    @classmethod
    def of(cls, lat: np.ndarray, lon: np.ndarray) -> _Rings:
        lats, ring = _distinct(lat)
        order = np.lexsort((lon % 360, ring))
        steps, along = np.diff(lon[order] % 360), np.diff(ring[order]) == 0
        along &= steps > _SAME
        return cls(lats, ring, steps[along], ring[order][1:][along])

    def narrowest(self) -> np.ndarray:
        """The shortest step on the circle of each step."""
        least = np.full(len(self.lats), np.inf)
        np.minimum.at(least, self.step_ring, self.steps)
        return least[self.step_ring]


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and their inverse, as from `np.unique`, but ignoring rounding."""
    unique, inverse = np.unique(values, return_inverse=True)
    new = np.diff(unique, prepend=-np.inf) > _SAME / 10
    return unique[new], (np.cumsum(new) - 1)[inverse].reshape(values.shape)


def structured_areas(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Areas, and their rule, if the points lie on the circles of latitude of a known grid."""
    if not (np.isfinite(lat).all() and np.isfinite(lon).all()):
        return None
    if len(np.unique(np.round(lat, 4))) > 0.75 * lat.size:
        return None
    shape, lat, lon = lat.shape, lat.ravel(), lon.ravel()
    rings = _Rings.of(lat, lon)
    if (nside := _healpix_side(rings, lon)) is not None:
        return np.full(shape, np.pi / (3 * nside**2)), f"area, of HEALPix cells (nside {nside})"
    bands = sphere.latitude_bands(rings.lats)[rings.ring]
    if (widths := _lattice_widths(rings, lon)) is not None:
        return (bands * widths).reshape(shape), "area, from the coordinates"
    if (widths := _reduced_widths(rings, lon)) is not None:
        # A narrow cut misses some rows, and those beside them must not grow into their place.
        even = np.cos(np.radians(lat)) * np.radians(np.median(np.diff(rings.lats)))
        bands = np.where((np.abs(bands - even) < 0.03 * even) | (np.abs(lat) == 90), bands, even)
        return (bands * widths).reshape(shape), "area, from the rows of a reduced grid"
    return None


def _healpix_side(rings: _Rings, lon: np.ndarray) -> int | None:
    """The resolution, if all points are centres of HEALPix cells (Górski et al., 2005)."""
    if len(rings.lats) < 3:
        return None
    from_pole = np.radians(90 - np.abs(rings.lats))
    heights = np.cos(from_pole)
    # These count the rings from the nearer pole, in units of nside.
    places = np.where(heights > 2 / 3, np.sqrt(6) * np.sin(from_pole / 2), 2 - 1.5 * heights)
    steps = np.abs(np.diff(np.where(rings.lats > 0, places, 4 - places)))
    nside = round(1 / steps[steps < 1.5 * steps.min()].mean())
    numbers = np.rint(places * nside)
    if not numbers.all() or np.abs(places * nside - numbers).max() > 0.02:
        return None
    halves = lon * np.minimum(numbers, nside)[rings.ring] / 45
    widths = 90 / np.minimum(numbers, nside)[rings.step_ring]
    on_rings = np.abs(halves - np.rint(halves)).max() < 0.02 and (rings.steps > 0.9 * widths).all()
    return nside if on_rings else None


def _lattice_widths(rings: _Rings, lon: np.ndarray) -> np.ndarray | None:
    """The cells' widths if all rows share their columns, as in a meshgrid or a stacked map."""
    lons, columns = _distinct(lon)
    height, width = len(rings.lats), len(lons)
    if 2 * max(height, width) > lon.size or height * width > 100 * lon.size:
        return None
    # The rows of a reduced grid interleave, so that few neighbours are in adjacent columns.
    taken = np.sort(rings.ring * (width + 1) + columns)
    if np.count_nonzero(np.diff(taken) == 1) < 0.2 * len(rings.steps):
        return None
    widths = sphere.longitude_widths(lons)[columns]
    usual = np.median(rings.narrowest()) if len(rings.steps) else 0
    return widths if np.degrees(np.median(widths)) > 0.7 * usual else None


def _reduced_widths(rings: _Rings, lon: np.ndarray) -> np.ndarray | None:
    """The cells' widths if each row divides the circle evenly, as in reduced Gaussian grids."""
    adjacent, spacing = rings.steps < 1.02 * rings.narrowest(), np.diff(rings.lats)
    if np.count_nonzero(adjacent) < 0.25 * lon.size or not len(spacing):
        return None
    # Any symmetric mesh has points on circles of latitude, but those are unevenly spaced.
    if np.mean(np.abs(spacing / np.median(spacing) - 1) < 0.05) < 0.8:
        return None
    found = np.bincount(rings.step_ring, adjacent, len(rings.lats))
    sums = np.bincount(rings.step_ring, rings.steps * adjacent, len(rings.lats))
    counts = 360 * found / np.where(found > 0, sums, 1)
    # A row with one point, or with islands only, follows the rows beside it.
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    known = (found > 0) & (counts > 0.55 * beside)
    if known.sum() < 2 or np.median(np.abs(counts - np.rint(counts))[known]) > 0.1:
        return None
    from scipy.interpolate import make_interp_spline

    guesses = np.maximum(make_interp_spline(rings.lats[known], counts[known], k=1)(rings.lats), 4)
    for ring in np.flatnonzero(~known):
        counts[ring] = _fitting_count(lon[rings.ring == ring], guesses[ring])
    return 2 * np.pi / np.rint(counts)[rings.ring]


def _fitting_count(lon: np.ndarray, guess: float) -> float:
    """The number of points in a row, near `guess`, that has these longitudes among its own."""
    counts = np.arange(round(0.7 * guess), round(1.4 * guess) + 1)
    places = np.outer(counts, lon / 360)
    fitting = counts[np.abs(places - np.rint(places)).max(1) < 1e-3]
    return fitting[np.abs(fitting - guess).argmin()] if len(fitting) else guess


def are_evenly_spaced(lat: np.ndarray, lon: np.ndarray) -> bool:
    """Whether points keep their distance, as a model's cells do and stations do not."""
    from scipy.spatial import KDTree

    points = _distinct_points(lat.ravel(), lon.ravel())[0]
    if len(points) < 20:
        return False
    near, far = KDTree(points).query(points[:: max(1, len(points) // 2000)], k=[2, 5])[0].T
    return bool(np.quantile(near / far, 0.25) > 0.45)  # Random points give 0.30, a honeycomb 0.58.


def _distinct_points(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors, each once, and where they first occur."""
    placed = np.flatnonzero(np.isfinite(lat) & np.isfinite(lon))
    points = sphere.unit_vectors(lat[placed], lon[placed])
    rounded = np.round(points, 7) + 0.0
    order = np.lexsort(rounded.T)
    first = np.sort(order[np.diff(rounded[order], axis=0, prepend=np.inf).any(1)])
    return points[first], placed[first]


def voronoi_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray | None:
    """The area that is nearest to each centre, or None if the centres lie on a line.

    A cell at a coast, or on the edge of a region, would reach far outside, so it gets the area
    of its neighbours instead.
    """
    from scipy.spatial import KDTree, QhullError

    points, first = _distinct_points(lat.ravel(), lon.ravel())
    try:
        triangles, boundary = _triangulated(points)
    except QhullError:
        return None
    corners = points[triangles]
    centres = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    signs = np.sign(np.einsum("ij,ij->i", centres, corners[:, 0]))[:, None]
    centres *= signs / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-300)
    # Each side and the circumcentre span a triangle, half of which is nearest to each end.
    halves = signs * sphere.triangle_areas(corners, np.roll(corners, -1, 1), centres[:, None]) / 2
    cells = np.bincount(triangles.ravel(), (halves + np.roll(halves, 1, 1)).ravel(), len(points))

    reach = np.zeros(len(points))
    np.maximum.at(reach, triangles, np.linalg.norm(corners[:, :1] - centres[:, None], axis=-1))
    distances, around = KDTree(points).query(points, k=min(_NEIGHBOURS, len(points)), workers=-1)
    spacing, overreaches = distances[:, 1:3].mean(1), reach > distances[:, -1]
    # A hole is far wider than its neighbours or the coarsest cell; the end of a refinement is not.
    widest = np.minimum(4 * spacing[around].max(1), 2.5 * spacing.max())
    if boundary.any() or (overreaches & (reach > widest)).any():
        usual = np.quantile(np.where(boundary, np.inf, reach)[around], 0.25, axis=1, method="lower")
        # A coarse cell reaches far too, but not beside its own spacing. An uneven mesh gets slack.
        least, typical = np.quantile(reach / spacing, [0.05, 0.25])
        stretch, slack = reach / spacing / typical, 1 - least / typical
        is_wider = (stretch > 1 + max(0.15, 4 * slack)) & (reach > 1.3 * usual)
        boundary |= (stretch > 1 + max(0.35, 7 * slack)) | is_wider | (cells <= 0)
        boundary |= overreaches
        if boundary.all():
            cells = spacing**2
        elif boundary.any():
            counts = [*range(1, min(3, int((~boundary).sum())) + 1)]
            nearest = KDTree(points[~boundary]).query(points[boundary], k=counts)[1]
            cells[boundary] = cells[~boundary][nearest].mean(1)
    areas = np.zeros(lat.size)
    areas[first] = cells
    return areas.reshape(lat.shape)


def _triangulated(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Delaunay's triangles on the sphere, and which points are known to lie on the boundary."""
    from scipy.spatial import ConvexHull, Delaunay

    boundary = np.zeros(len(points), bool)
    middle = points.sum(0) / max(float(np.linalg.norm(points.sum(0))), 1e-300)
    heights = points @ middle
    if heights.min() <= 0:
        return ConvexHull(points).simplices, boundary
    # The hull of a small region is too flat to find. A stereographic map keeps its circles.
    plane = np.linalg.svd(middle[None])[2][1:]
    flat = Delaunay(points @ plane.T / (1 + heights[:, None]))
    boundary[flat.convex_hull] = True
    return flat.simplices, boundary

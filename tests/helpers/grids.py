"""Global grids of each kind, with cell areas from their own definitions."""

import numpy as np
import pyproj
from scipy.spatial import ConvexHull, SphericalVoronoi

# The points in each row of ECMWF's N32 grid, from the pole to the equator.
N32 = [20, 27, 36, 40, 45, 50, 60, 64, 72, 75, 80, 90, 90, 96, 100, 108, 108, 120, 120, 120]
N32 += [128] * 12


def degrees(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)) % 360


def geodesic_areas(corners):
    """By pyproj, for polygons of unit vectors."""
    lat, lon = (v.reshape(-1, corners.shape[-2]) for v in degrees(corners))
    sphere = pyproj.Geod(a=1, b=1)
    found = [sphere.polygon_area_perimeter(x, y)[0] for x, y in zip(lon, lat, strict=True)]
    return np.abs(found).reshape(corners.shape[:-2])


def reduced(counts):
    counts = np.r_[counts, counts[::-1]]
    nodes, weights = np.polynomial.legendre.leggauss(len(counts))
    lon = np.concatenate([np.arange(count) * 360 / count for count in counts])
    lat = np.degrees(np.arcsin(nodes[::-1])).repeat(counts)
    return lat, lon, (2 * np.pi * weights / counts).repeat(counts)


def healpix(nside):
    rings = np.arange(1, 4 * nside)
    quarter = np.minimum(np.minimum(rings, 4 * nside - rings), nside)
    caps = np.sign(2 * nside - rings) * (1 - quarter**2 / (3 * nside**2))
    heights = np.where(quarter < nside, caps, (4 * nside - 2 * rings) / (3 * nside))
    shifts = np.where((quarter == nside) & ((rings - nside) % 2 == 1), 0, 0.5)
    lon = [(np.arange(4 * k) + shift) * 90 / k for k, shift in zip(quarter, shifts, strict=True)]
    lat = np.degrees(np.arcsin(heights)).repeat(4 * quarter)
    return lat, np.concatenate(lon), np.full(len(lat), 4 * np.pi / len(lat))


def lattice(step=4.0):
    lon, lat = np.meshgrid(np.arange(0, 360, step), np.arange(step / 2 - 90, 90, step))
    bands = np.sin(np.radians(lat + step / 2)) - np.sin(np.radians(lat - step / 2))
    return lat.ravel(), lon.ravel(), np.radians(step) * bands.ravel()


def spiral_points(count, refinement=1.0):
    """With `refinement` below 1, they crowd towards the north."""
    index = np.arange(count) + 0.5
    z, lon = 2 * index / count - 1, np.radians(index * 137.50776405)
    z = np.tanh(np.arctanh(z) - np.log(refinement))  # Schmidt's stretching.
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(lon), np.sqrt(1 - z**2) * np.sin(lon), z])


def voronoi(count, refinement=1.0):
    points = spiral_points(count, refinement)
    return *degrees(points), SphericalVoronoi(points).calculate_areas()


def triangles(count, refinement=1.0):
    """The nodes, each triangle's three of them, and its centre and area."""
    points = spiral_points(count, refinement)
    table = ConvexHull(points).simplices
    return degrees(points), table, degrees(points[table].sum(1)), geodesic_areas(points[table])


def cubed_sphere(size):
    def faces(angles):
        x, y = np.meshgrid(np.tan(angles), np.tan(angles))
        sides = [np.stack([sign + 0 * x, x, y], -1) for sign in (1, -1)]
        return np.array([np.roll(side, turn, -1) for side in sides for turn in range(3)])

    edges = np.linspace(-np.pi / 4, np.pi / 4, size + 1)
    nodes = faces(edges)
    corners = nodes[:, :-1, :-1], nodes[:, :-1, 1:], nodes[:, 1:, 1:], nodes[:, 1:, :-1]
    return *degrees(faces((edges[1:] + edges[:-1]) / 2)), geodesic_areas(np.stack(corners, -2))

"""Algebra on arrays that are small or thin."""

from __future__ import annotations

import math

import numpy as np


def nearest_orthonormal(matrix: np.ndarray) -> np.ndarray:
    """The polar factor: the orthonormal columns nearest to those of each matrix in a stack."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def systematic_sample(shares: np.ndarray, count: int) -> np.ndarray:
    """`count` positions, evenly spaced along the running sum of `shares`."""
    running = np.cumsum(shares)
    return np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count)


def packed_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The upper triangle of the outer product of each row of `first` with that of `second`."""
    i, j = np.triu_indices(first.shape[1])
    return first.take(i, 1) * second.take(j, 1)


def unpack_symmetric(triangles: np.ndarray) -> np.ndarray:
    """A stack of symmetric matrices, from rows packed as by `packed_products`."""
    size = math.isqrt(2 * triangles.shape[1])
    places, upper = np.empty((size, size), int), np.triu_indices(size)
    places[upper] = places.T[upper] = np.arange(triangles.shape[1])
    return triangles.take(places, 1)


def phases(values: np.ndarray) -> np.ndarray:
    """The signs of real values, or the unit phases of complex ones. That of 0 is 1."""
    units = np.where(values == 0, 1, values)
    return units / np.abs(units)

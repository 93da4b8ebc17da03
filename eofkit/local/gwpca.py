"""Geographically weighted PCA: at each place, the PCA of a covariance that favours its neighbours.

See Harris, Brunsdon and Charlton (2011), "Geographically weighted principal components analysis".
Every local covariance is a kernel-weighted sum of the same products of variables, so a block of
places gets all of its own from one matrix product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from eofkit.linalg.small import unpack_symmetric
from eofkit.linalg.threads import in_shares
from eofkit.linalg.tiles import spans
from eofkit.progress import Progress

# Eigenvalues below this share of the local mean square are the rounding of its sums.
_FLOOR = 1e-13
_BLOCK = 64


class Kernel(NamedTuple):
    """How the weight of a place falls with its distance."""

    weight: Callable[[np.ndarray], np.ndarray]  # It overwrites distance over bandwidth.
    reach: float  # Beyond this many bandwidths the weight is 0, or below 1e-16.


def _bisquare(ratio: np.ndarray) -> np.ndarray:
    np.square(np.minimum(ratio, 1, out=ratio), out=ratio)
    return np.square(np.subtract(1, ratio, out=ratio), out=ratio)


def _exponential(ratio: np.ndarray) -> np.ndarray:
    # Weights that underflow would slow both the exponential and the product after it.
    return np.exp(np.negative(np.minimum(ratio, 200, out=ratio), out=ratio), out=ratio)


def _gaussian(ratio: np.ndarray) -> np.ndarray:
    return _exponential(np.multiply(np.square(ratio, out=ratio), 0.5, out=ratio))


KERNELS = {
    "bisquare": Kernel(_bisquare, 1),
    "gaussian": Kernel(_gaussian, 8.6),
    "exponential": Kernel(_exponential, 37),
}


class Places(NamedTuple):
    """Points in a plane, or unit vectors on a sphere of this `radius`."""

    points: np.ndarray
    radius: float | None = None

    def distances(self, chords: np.ndarray) -> np.ndarray:
        """Distances along the surface, in place of straight ones between the points."""
        if self.radius is not None:
            chords *= 0.5
            np.arcsin(np.minimum(chords, 1, out=chords), out=chords)
            chords *= 2 * self.radius
        return chords

    def chord(self, distance: float) -> float:
        if self.radius is None:
            return distance
        return 2 * math.sin(min(distance / self.radius, math.pi) / 2)

    def to_neighbour(self, count: int) -> np.ndarray:
        """The distance to the `count`-th nearest place, the first being the place itself."""
        chords = KDTree(self.points).query(self.points, [count])[0][:, 0]
        # Cells at a pole coincide, up to rounding.
        return self.distances(np.maximum(chords, 1e-9 * np.ptp(self.points, axis=0).max()))


class LocalFactors(NamedTuple):
    """The local PCAs of N places, with v variables and k modes."""

    means: np.ndarray  # N×v
    values: np.ndarray  # N×k
    vectors: np.ndarray  # N×v×k; NaN where the value is 0.
    totals: np.ndarray  # N


def local_pca(
    moments: np.ndarray, places: Places, bandwidths: np.ndarray, kernel: Kernel, count: int
) -> LocalFactors:
    """The `count` leading modes at each place, under a kernel of that place's bandwidth.

    `moments` is N×(1+v)×(1+v): each place's weighted sum of [1 x]ᵀ[1 x] over its samples.
    """
    n, size = moments.shape[:2]
    packed = np.ascontiguousarray(moments[:, *np.triu_indices(size)])
    found = LocalFactors(
        np.empty((n, size - 1)), np.empty((n, count)), np.empty((n, size - 1, count)), np.empty(n)
    )
    overall = _modes(moments.sum(0)[None], count).vectors[0]
    overall = overall * np.sign(overall[_first_large(overall), np.arange(count)])

    def work(share: Iterator[np.ndarray]) -> None:
        for block in share:
            points, widths = places.points[block], bandwidths[block, None]
            around = cdist(points.mean(0)[None], places.points)[0]
            reach = around[block].max() + places.chord(kernel.reach * widths.max())
            near = np.flatnonzero(around <= reach * (1 + 1e-9))
            sums = np.zeros((len(block), packed.shape[1]))
            for span in spans(len(near), 1024):  # The weights stay in cache.
                ratio = places.distances(cdist(points, places.points[near[span]]))
                sums += kernel.weight(np.divide(ratio, widths, out=ratio)) @ packed[near[span]]
            for whole, part in zip(found, _modes(unpack_symmetric(sums), count), strict=True):
                whole[block] = part
            progress.advance()

    # The tree's order keeps each block together, so that distant places can be skipped.
    order = KDTree(places.points, leafsize=_BLOCK).indices
    blocks = [
        order[span] for span in spans(n, math.ceil(n / 2 ** math.ceil(math.log2(n / _BLOCK))))
    ]
    with Progress("Fitting places", len(blocks)) as progress:
        in_shares(work, blocks)
    found.vectors[...] *= _signs(found.vectors, overall)[:, None]
    return found


def _modes(sums: np.ndarray, count: int) -> LocalFactors:
    sums = sums / np.where(sums[:, :1, :1] > 0, sums[:, :1, :1], 1)
    means, squares = sums[:, 0, 1:], sums[:, 1:, 1:]
    values, vectors = np.linalg.eigh(squares - means[:, :, None] * means[:, None])
    values[values <= _FLOOR * np.einsum("nii->n", squares)[:, None]] = 0
    leading = values[:, ::-1][:, :count]
    vectors = np.where(leading[:, None] > 0, vectors[..., ::-1][..., :count], np.nan)
    return LocalFactors(means, leading, vectors, values.sum(1))


def _first_large(vectors: np.ndarray) -> np.ndarray:
    """The first variable with at least half of the largest loading, which rounding cannot move."""
    sizes = np.abs(vectors)
    return (sizes >= 0.499 * sizes.max(-2, keepdims=True)).argmax(-2)


def _signs(vectors: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """The signs that align each local mode with the overall one, so that maps are smooth."""
    agreement = np.einsum("nvk,vk->nk", vectors, overall)
    own = np.take_along_axis(vectors, _first_large(vectors)[:, None], 1)[:, 0]
    return np.sign(np.where(np.abs(agreement) > 1e-6, agreement, own))

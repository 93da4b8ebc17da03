"""Leading eigenpairs of a Hermitian operator by randomized block Krylov iteration.

This is block Lanczos from a random start (Musco and Musco, 2015), with full
re-orthogonalisation in float64, thick restarts, and a stop on the residuals. A caller may choose
the new directions itself, which makes it Davidson's method.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

_BLOCKS_BEFORE_RESTART = 10


class Ritz(NamedTuple):
    """Estimates of the leading eigenpairs, largest first, and the norms of their residuals."""

    values: np.ndarray
    norms: np.ndarray
    residuals: np.ndarray
    # The operator on the whole basis has the eigenvalues `spectrum`, and the vectors `rotation`.
    basis: np.ndarray
    spectrum: np.ndarray
    rotation: np.ndarray

    def vectors(self) -> np.ndarray:
        """The Ritz vectors after one power step, which the residuals give without a product."""
        settled = self.norms < 1e-2 * self.values
        step = self.residuals * settled / np.where(settled, self.values, 1)
        return _orthonormal(self.basis @ self.rotation[:, : len(self.values)] + step)


def start_block(guess: np.ndarray, count: int, like: Any, rng: np.random.Generator) -> np.ndarray:
    """The first block for `count` eigenpairs: the columns of `guess`, and then random ones.

    It is in double precision, and is complex if the dtype `like` is.
    """
    start = rng.standard_normal((len(guess), block_size(count)))
    start = start.astype(np.result_type(like, float), copy=False)
    start[:, : guess.shape[1]] = guess[:, : start.shape[1]]
    return start


def block_size(count: int) -> int:
    """The width of a block for `count` eigenpairs.

    It exceeds `count`, to find all of a repeated eigenvalue, and is a multiple of 8 for BLAS.
    """
    return -(-(count + 4) // 8) * 8


def iterate(
    product: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    rng: np.random.Generator,
    directions: Callable[[Ritz], np.ndarray] | None = None,
) -> Iterator[Ritz]:
    """Yield better estimates after each product, without end. `start` is a size×block guess.

    `directions` gives the vectors to add to the basis, in place of all that the residuals span.
    """
    size, block = start.shape
    most = min(_BLOCKS_BEFORE_RESTART * block, size)
    basis = np.empty((size, most), start.dtype, order="F")
    projected = np.zeros((most, most), start.dtype)
    fresh, used = _orthonormal(start), 0
    # `outside` is the part outside the basis of the images of its columns from `first` on.
    outside, first = start[:, :0], 0
    while True:
        new = slice(used, used + fresh.shape[1])
        used = new.stop
        basis[:, new] = fresh
        known = basis[:, :used]
        image = product(fresh)
        projected[:used, new] = overlap = known.conj().T @ image
        image = image - known @ overlap
        if directions is None:
            outside, first = image, new.start  # Earlier blocks map into the basis.
        else:
            # These come from the older images, so that rounding cannot stall the residuals.
            projected[: new.start, new] = shared = outside.conj().T @ fresh
            outside = np.hstack([outside - fresh @ shared.conj().T, image])
        values, rotation = np.linalg.eigh(projected[:used, :used], UPLO="U")
        values, rotation = values[::-1], np.ascontiguousarray(rotation[:, ::-1])
        residuals = outside @ rotation[first:, :block]
        norms = np.sqrt(np.einsum("ij,ij->j", residuals, residuals.conj()).real)
        ritz = Ritz(values[:block], norms, residuals, known, values, rotation)
        yield ritz

        fresh = (outside if directions is None else directions(ritz))[:, : size - used]
        # Where the operator's rank runs out, noise at rounding level supplies new directions.
        fresh = fresh + (rng.random(fresh.shape) - 0.5) * (3e-17 * (abs(values[0]) or 1))
        fresh = _orthonormal(fresh - known @ (known.conj().T @ fresh))
        if np.abs(overlap := known.conj().T @ fresh).max(initial=0) > 1e-15:
            fresh = _orthonormal(fresh - known @ overlap)
        if used + fresh.shape[1] > most:
            kept = most // 2
            basis[:, :kept] = known @ rotation[:, :kept]
            projected[:kept, :kept] = np.diag(values[:kept])
            outside, used = outside @ rotation[first:, :kept], kept


def _orthonormal(block: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the same span.

    They come from the small Gram matrix, which is far faster than QR, unless they are nearly
    dependent.
    """
    gram = block.conj().T @ block
    sizes = np.sqrt(gram.diagonal().real)
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    if values[:1].min(initial=1) < 1e-3:
        return np.linalg.qr(block / sizes)[0]
    # The symmetric inverse root moves each column least.
    return block @ ((vectors / np.sqrt(values) / sizes[:, None]) @ vectors.conj().T)

"""A head start for Krylov steps, from the modes of a sample of the cells.

Climate fields are smooth, so a sample nearly has the leading modes, and roughly has those that
follow, which are what the steps are slowest to remove. It only speeds the steps: the test of
convergence is on the whole matrix.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eofkit.linalg import costs, krylov
from eofkit.linalg.costs import Operator, data_of
from eofkit.linalg.engines import Dask
from eofkit.linalg.filtered import Filtered
from eofkit.linalg.sources import as_matrix
from eofkit.settings import fits_in_memory

_ONE_IN, _MOST_STEPS = 12, 6
# A mode's eigenvalue in the sample is how many cells it can expect there. Under this, it may
# have none.
_FEWEST_DRAWS = 4


class CoarseStart(NamedTuple):
    """The modes of a sample of the cells, as a first block and as a preconditioner."""

    guess: np.ndarray  # The first block of the iteration.
    side: int  # The axis along which the vectors lie, as in `Matrix.gram_side`.
    forecast: float  # The steps still needed, if they are many; else 0.
    is_trusted: bool  # Whether the modes wanted stand clear in the sample.
    following: np.ndarray  # The sample's modes beyond the block.
    gains: np.ndarray  # The weight of each following mode in the correction of each residual.

    def corrections(self, residuals: np.ndarray) -> np.ndarray:
        """The residuals times λ·(λ − G)⁻¹, with G the sample's Gram matrix beyond the block."""
        return residuals + self.following @ (self.gains * (self.following.conj().T @ residuals))


def coarse_start(matrix: Operator, count: int, rng: np.random.Generator) -> CoarseStart | None:
    """A start for finding `count` modes, or None where sampling the cells would not pay."""
    data = data_of(matrix)
    (n, p), block = data.shape, krylov.block_size(count)
    most = 2**24 if isinstance(data.engine, Dask) else data.nbytes
    width = int(np.clip(p // _ONE_IN, 40 * block, max(200 * block, p // 40)))
    width = min(width, p // 6, most // (n * data.dtype.itemsize))
    if width < 16 * block or not fits_in_memory(n * width * data.dtype.itemsize, 0.15):
        return None
    drawn = as_matrix(data.sketch(width))
    sample = Filtered(drawn, matrix.filters) if isinstance(matrix, Filtered) else drawn
    start = krylov.start_block(
        np.empty((sample.shape[sample.gram_side], 0)), count, sample.dtype, rng
    )
    for step, ritz in enumerate(krylov.iterate(sample.gram_product, start, rng), 1):
        if step == _MOST_STEPS or (ritz.norms[:count] <= 8 / width * ritz.values[:count]).all():
            break
    values, tiny = ritz.values, np.finfo(float).tiny
    # Where the block ends in a flat stretch, each step gains only about exp(2√gap).
    gap = values[count - 1] / max(values[-1], 1e-3 * values[0], tiny) - 1
    forecast = 6 / math.sqrt(gap) if 0 < gap < 0.15 else 0.0
    is_trusted = not forecast and values[count - 1] >= _FEWEST_DRAWS
    side = 0 if is_trusted and costs.can_iterate_in_time(matrix) else matrix.gram_side
    # Vectors along the cells get no following modes, which would cost a wide pass to carry over.
    rest = slice(block, block if side else 3 * block)
    vectors = np.hstack([ritz.vectors(), ritz.basis @ ritz.rotation[:, rest]])
    if sample.gram_side == 1:
        vectors = sample.dot(vectors.conj())
    if side == 1:
        vectors = matrix.tdot(vectors.conj())
    vectors /= np.maximum(np.linalg.norm(vectors, axis=0), tiny)
    weaker = np.maximum(ritz.spectrum[rest, None], tiny)
    gains = weaker / np.maximum(values - weaker, 0.1 * weaker)
    # With some noise in the start, a mode that the sample misses still shows in the residuals.
    noise = (3e-4 if is_trusted else 3e-2) * rng.standard_normal((len(vectors), block))
    guess, following = vectors[:, :block] + noise, vectors[:, block:]
    return CoarseStart(guess, side, forecast, is_trusted, following, gains)

"""The cost rule that chooses between the direct and the randomized route to an SVD."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eofkit.linalg import krylov
from eofkit.linalg.engines import Dask, active_client
from eofkit.linalg.filtered import Filtered
from eofkit.linalg.matrix import HELD_SHARE, Matrix
from eofkit.settings import fits_in_memory

Operator = Matrix | Filtered

USUAL_STEPS = 6


class Costs(NamedTuple):
    """The rough seconds, on two cores, of each part of a solve. Only their ratios matter."""

    gram: float
    eigh: float
    step: float


def estimate(matrix: Operator, count: int) -> Costs:
    """The costs of forming the Gram matrix, of decomposing it, and of one Krylov step."""
    size, data = matrix.shape[matrix.gram_side], data_of(matrix)
    block = krylov.block_size(count)
    values = math.prod(data.shape) * data.dtype.itemsize / 4
    access = 0.0
    if isinstance(data.engine, Dask) and (client := active_client()) is not None:
        # A pass waits as long whatever the cluster's size, while its work is shared out.
        access = 0.005 * sum(client.nthreads().values()) + 1e-10 * values
    elif not _is_in_memory(data):
        access = 1e-9 * values
    # Column panels are weighted before their product, which row panels need not be.
    gram = access + (3e-12 if data.gram_side else 4e-12) * size * values
    product = access + 1.6e-11 * values * max(block, 18)
    if isinstance(matrix, Filtered):
        # Filtering one column takes two FFTs if the filter is complex, and else shifted sums.
        filtering = data.shape[0] * matrix.fan_out * (3e-8 if matrix.filters.is_complex else 2e-9)
        column = 2 * filtering + 1.6e-11 * values * matrix.fan_out
        product = access * (1 + data.gram_side) + column * block
        gram = 2 * access + column * size if matrix.gram_side else gram + filtering * size
    eigh = min(eigh_cost(size, count), USUAL_STEPS * gram_step_cost(size, count))
    return Costs(gram, eigh, step=product + _algebra_cost(size, block))


def data_of(matrix: Operator) -> Matrix:
    """The Matrix that holds the numbers, without any filters."""
    return matrix.base if isinstance(matrix, Filtered) else matrix


def is_subset(size: int, count: int) -> bool:
    """Whether to ask LAPACK for the leading eigenpairs only, which is worth importing scipy."""
    return size > 500 and count < size // 6


def eigh_cost(size: int, count: int) -> float:
    """The rough seconds that LAPACK takes for `count` eigenpairs of a matrix of this size."""
    whole = 1e-10 * size**3 + 4e-8 * size**2
    return whole * (0.4 + 2 * count / size) if is_subset(size, count) else whole


def gram_step_cost(size: int, count: int) -> float:
    """The rough seconds of a Krylov step on a Gram matrix that is already formed."""
    block = krylov.block_size(count)
    return _algebra_cost(size, block) + 5e-11 * size**2 * block


def _algebra_cost(size: int, block: int) -> float:
    return 3e-4 + eigh_cost(4 * block, 4 * block) + 3e-9 * size * block**2


def choose_route(matrix: Operator, count: int) -> str:
    """The cost rule: "direct" unless a usual run of Krylov steps is cheaper, or it cannot fit."""
    if not is_large_enough_to_iterate(matrix.shape[matrix.gram_side], count):
        return "direct"
    cost = estimate(matrix, count)
    cheaper = cost.gram + cost.eigh <= USUAL_STEPS * cost.step
    return "direct" if cheaper and fits_in_memory(gram_bytes(matrix), 0.4) else "randomized"


def is_worth_narrowing(matrix: Operator) -> bool:
    """Whether held float64 data are large enough, and memory ample enough, for a float32 copy."""
    data = data_of(matrix)
    if np.finfo(data.dtype).bits == 32 or any(tile.buffer is None for tile in data.tiles.values()):
        return False
    large = data.nbytes > 2**24 and min(data.shape) > 256
    return large and fits_in_memory(1.5 * data.nbytes, HELD_SHARE)


def can_iterate_in_time(matrix: Operator) -> bool:
    """Whether steps with X Xᴴ are cheap on a tall matrix too, where each takes two passes."""
    return _is_in_memory(matrix) and matrix.shape[0] <= 4 * matrix.shape[1]


def _is_in_memory(matrix: Operator) -> bool:
    engine = data_of(matrix).engine
    return not isinstance(engine, Dask) and engine.scratch is None


def is_large_enough_to_iterate(size: int, count: int) -> bool:
    """Whether a Gram matrix of this size has room for the few blocks of a Krylov basis."""
    return size >= 4 * krylov.block_size(count)


def gram_bytes(matrix: Operator) -> int:
    """The memory of the direct route: the Gram matrix, its partial sums and LAPACK's work."""
    size = matrix.shape[1] if matrix.gram_side else data_of(matrix).shape[0]
    return 5 * size**2 * (16 if matrix.dtype.kind == "c" else 8)

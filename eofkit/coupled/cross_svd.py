"""The truncated SVD of Xᴴ Y, for two Matrices with the same rows, without forming that product.

This is the algebra of maximum covariance analysis (Bretherton, Smith and Wallace, 1992). Xᴴ Y
depends on a wide X only through X Xᴴ, so an n×n square root of that stands in for X. Where n×n
is too large, Krylov steps multiply by X and Y themselves. Neither route truncates a field.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eofkit.linalg import krylov
from eofkit.linalg.filtered import Filtered
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.svd import SOLVER_FLOOR, unconverged
from eofkit.linalg.threads import serial_blas
from eofkit.linalg.tiles import spans
from eofkit.methods.shared.lowrank import Iteration, leading_eigenpairs
from eofkit.progress import Progress
from eofkit.settings import fits_in_memory, memory_budget, require_memory

# A mode that shares less than this of a field's leading variance is lost in a float32 X Xᴴ.
_SINGLE_FLOOR = 1e-3
# Krylov steps square the singular values, and blur those whose squares fall below this share.
_STEEP = 1e-10
_MOST_DIRECT = 2048
_RESIDUAL = 1e-7
_MOST_STEPS = 2000

Operand = Matrix | Filtered
Pair = tuple[np.ndarray, np.ndarray]


class CrossSVD(NamedTuple):
    """Xᴴ Y ≈ P · diag(values) · Qᴴ."""

    values: np.ndarray  # k, descending
    vectors: Pair  # P and Q, orthonormal
    scores: Pair  # X P and Y Q
    total: float  # The sum of all squared singular values, kept or not.
    route: str
    compact_forms: tuple[Operand, ...]  # Matrices with the same X Xᴴ and Y Yᴴ, often far narrower.


def cross_svd(
    x: Operand,
    y: Operand,
    count: int | float,
    *,
    solver: str = "auto",
    seed: int | None = 0,
    noise: tuple[float, float] = (0.0, 0.0),
) -> CrossSVD:
    """The `count` leading triplets, or fewer if the rank is lower.

    A float `count` is the share of the total to reach. `noise` holds the largest singular value
    of the rounding errors in X and in Y.
    """
    sizes = [float(np.sqrt(side.column_squares().sum())) for side in (x, y)]
    # At unit size, products of four factors stay within the range of float32.
    x, y = (m.scaled(np.full(m.shape[1], 1 / s)) for m, s in zip((x, y), sizes, strict=True))
    errors = noise[0] / sizes[0], noise[1] / sizes[1]
    if count > x.shape[0] // 4:  # The tail of a whole spectrum is too weak for float32.
        x, y = x.in_double(), y.in_double()
    found, leading = _solve(x, y, count, solver, seed, errors)
    if any(leading) and (len(found.values) < count or not _is_resolved(found, leading)):
        found, _ = _solve(x.in_double(), y.in_double(), count, solver, seed, errors)
    size = sizes[0] * sizes[1]
    scores = found.scores[0] * sizes[0], found.scores[1] * sizes[1]
    x, y = (
        m.scaled(np.full(m.shape[1], s)) for m, s in zip(found.compact_forms, sizes, strict=True)
    )
    return CrossSVD(
        found.values * size, found.vectors, scores, found.total * size**2, found.route, (x, y)
    )


def _solve(
    x: Operand,
    y: Operand,
    count: int | float,
    solver: str,
    seed: int | None,
    noise: Sequence[float],
) -> tuple[CrossSVD, list[float]]:
    """The triplets, and for each side that went through float32, its leading variance at most."""
    n = x.shape[0]
    compacts = solver != "randomized" and 4 * min(x.shape[1], y.shape[1]) > n
    sides, compact, leading = [], [], []
    for side in (x, y):
        root, bound = _gram_root(side) if compacts and _has_small_gram(side) else (side, 0.0)
        sides.append(side.in_double() if root is side else side)
        compact.append(root)
        leading.append(bound if np.finfo(side.dtype).bits == 32 else 0.0)
    total = squared_norm(*compact)
    first = int(compact[1].shape[1] < compact[0].shape[1])
    narrow, wide = compact[first].in_double(), compact[1 - first].in_double()
    wanted = 12 if isinstance(count, float) else count
    while True:
        wanted = min(wanted, n, narrow.shape[1])
        squares, vectors, route = _leading(narrow, wide, wanted, solver, seed)
        if not isinstance(count, float):
            break
        margin = 4 * max(float(np.finfo(side.dtype).eps) for side in (x, y))
        needed = int(np.searchsorted(np.cumsum(squares), count * total * (1 + margin))) + 1
        if needed <= len(squares) or len(squares) < wanted or wanted == min(n, narrow.shape[1]):
            wanted = needed
            break
        wanted *= 3
    with serial_blas():
        values, bases, scores = _refined(
            sides[first], sides[1 - first], narrow.dot(vectors[:, :wanted])
        )
    if first:
        bases, scores = bases[::-1], scores[::-1]
    lengths = [np.linalg.norm(series, axis=0) for series in scores]
    floor = np.maximum(noise[0] * lengths[1] + noise[1] * lengths[0], 1e-14)
    rank = int(np.cumprod(values > floor).sum())
    kept = [(pair[0][:, :rank], pair[1][:, :rank]) for pair in (bases, scores)]
    return CrossSVD(values[:rank], kept[0], kept[1], total, route, (*compact,)), leading


def _is_resolved(found: CrossSVD, leading: list[float]) -> bool:
    """Whether the variance that each mode shares with the other field survived float32."""
    return all(
        ((found.values / np.linalg.norm(other, axis=0)) ** 2 >= _SINGLE_FLOOR * bound).all()
        for other, bound in zip(found.scores[::-1], leading, strict=True)
    )


def _has_small_gram(matrix: Operand) -> bool:
    n, p = matrix.shape
    size = 5 * n**2 * (16 if matrix.dtype.kind == "c" else 8)
    return matrix.gram_side == 0 and n < p and fits_in_memory(size, 0.4)


def _gram_root(matrix: Operand) -> tuple[Matrix, float]:
    """F with F Fᴴ = X Xᴴ, by pivoted Cholesky, and a bound on the largest eigenvalue of that."""
    from scipy.linalg import get_lapack_funcs

    gram = matrix.gram()
    bound = float(np.sqrt(np.einsum("ij,ij", gram, gram.conj()).real))
    floor = 4 * np.finfo(matrix.dtype).eps * gram.diagonal().real.max()
    with serial_blas():
        lower, pivots, rank, _ = get_lapack_funcs("pstrf", [gram])(gram, tol=floor, lower=1)
    return as_matrix(np.tril(lower[:, :rank])[np.argsort(pivots)]), bound


def _cross_product(x: Operand, y: Operand, block: np.ndarray) -> np.ndarray:
    """Yᴴ X · block."""
    return y.tdot(x.dot(block).conj()).conj()


def _leading(
    narrow: Operand, wide: Operand, count: int, solver: str, seed: int | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Squared singular values and the singular vectors on the narrow side."""
    size = narrow.shape[1]
    need = 4 * size * sum(wide.shape) * np.result_type(narrow.dtype, wide.dtype).itemsize
    if solver != "direct" and size >= 6 * krylov.block_size(count):
        squares, vectors = _iterate(narrow, wide, count, seed)
        can_switch = solver == "auto" and size <= _MOST_DIRECT and fits_in_memory(need, 0.4)
        if squares[-1] > _STEEP * squares[0] or not can_switch:
            rank = max(1, int(np.count_nonzero(squares > SOLVER_FLOOR * squares[0])))
            return squares[:rank], vectors[:, :rank], "randomized"
    require_memory(need, f"The direct solver for {count:,} coupled modes")
    product = wide.tdot(_columns(narrow, np.arange(size)).conj()).T
    vectors, values, _ = np.linalg.svd(product, full_matrices=False)
    rank = max(1, int(np.count_nonzero(values[:count] > SOLVER_FLOOR * values[0])))
    return values[:rank] ** 2, vectors[:, :rank], "direct"


def _iterate(narrow: Operand, wide: Operand, count: int, seed: int | None) -> Pair:
    def product(basis: np.ndarray) -> np.ndarray:
        return _cross_product(wide, narrow, _cross_product(narrow, wide, basis))

    guess = np.empty((narrow.shape[1], 0), np.result_type(narrow.dtype, wide.dtype))
    with Iteration("coupled modes", _MOST_STEPS, _RESIDUAL) as steps:
        found = leading_eigenpairs(product, guess, count, steps, seed)
        if steps.failed:
            raise unconverged(_MOST_STEPS)
    return found


def _refined(x: Operand, y: Operand, guess: np.ndarray) -> tuple[np.ndarray, Pair, Pair]:
    """Triplets from a guess of X's scores, by a Rayleigh-Ritz step on the data themselves."""
    right = np.linalg.qr(y.tdot(guess.conj()).conj())[0]
    scores = y.dot(right)
    left, values, rotation = np.linalg.svd(x.tdot(scores.conj()).conj(), full_matrices=False)
    rotation = rotation.conj().T
    return values, (left, right @ rotation), (x.dot(left), scores @ rotation)


def squared_norm(x: Operand, y: Operand) -> float:
    """The sum of |Xᴴ Y|², from one thin slab at a time of that, or of X Xᴴ and Y Yᴴ."""
    x, y = sorted((x, y), key=lambda side: side.shape[1])
    (n, p), q = x.shape, y.shape[1]
    itemsize = 16 if "c" in (x.dtype.kind, y.dtype.kind) else 8
    width = min(1024, max(8, int(0.03 * memory_budget() / (itemsize * (n + q)))))
    by_columns = p * q <= n * (p + q)
    slabs = spans(p if by_columns else n, width)
    total = 0.0
    with serial_blas(), Progress("Summing the squared covariance", len(slabs)) as progress:
        for slab in slabs:
            at = np.arange(slab.start, slab.stop)
            if by_columns:
                first = second = y.tdot(_columns(x, at).conj())
            else:
                first, second = (side.dot(_rows(side, at).conj().T) for side in (x, y))
            total += np.vdot(first, second).real
            progress.advance()
    return float(total)


def _columns(matrix: Operand, at: np.ndarray) -> np.ndarray:
    if isinstance(matrix, Filtered):
        return matrix.filters.apply(_columns(matrix.base, at)[:, None])
    return matrix.select(columns=at).to_numpy()


def _rows(matrix: Operand, at: np.ndarray) -> np.ndarray:
    if isinstance(matrix, Filtered):
        return matrix.tdot((np.arange(matrix.shape[0])[:, None] == at).astype(float)).T
    return matrix.select(rows=at).to_numpy()

"""The truncated SVD of a Matrix, plain or `Filtered`, to the accuracy that eofkit promises.

Both routes find eigenpairs of the Gram matrix on the short side: the direct route forms it, and
the randomized route only multiplies by it. Large data start in float32, at half the cost. But a
Gram matrix squares the condition number, so each moves to float64 if the spectrum is steep.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.linalg import costs, krylov
from eofkit.linalg.coarse import CoarseStart, coarse_start
from eofkit.linalg.costs import Operator, choose_route
from eofkit.linalg.engines import Dask
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.threads import serial_blas
from eofkit.linalg.tiles import column_squares, spans
from eofkit.progress import Progress
from eofkit.settings import fits_in_memory, require_memory

SOLVERS = ("auto", "direct", "randomized")

# Eigenvalues below this share of the first are rounding error of a float64 Gram matrix.
SOLVER_FLOOR = 1e-13
# Below this share of the first eigenvalue, float32 products cannot keep the accuracy promise.
_SINGLE_FLOOR = 1e-3
_MOST_STEPS = 2000


class SVD(NamedTuple):
    """X · diag(w) ≈ left · diag(values) · Vᴴ, where Vᴴ = projections · diag(w) / values."""

    left: np.ndarray  # n×k, orthonormal
    values: np.ndarray  # k, descending
    projections: np.ndarray  # k×p: leftᴴ · X, unweighted, and so defined where w is 0
    route: str
    following: float  # An estimate of the next singular value, which is 0 past the rank.


def truncated_svd(
    matrix: Operator,
    count: int | float,
    *,
    weights: np.ndarray | None = None,
    solver: str = "auto",
    seed: int | None = 0,
    noise: float = 0.0,
) -> SVD:
    """The `count` leading triplets of ``matrix.scaled(weights)``, or fewer if its rank is lower.

    A float `count` is the share of the sum of squares to reach. Singular values below `noise`
    do not count towards the rank.
    """
    if isinstance(matrix, Matrix):
        matrix = _cut_along_long_side(matrix)
    weighted = matrix if weights is None else matrix.scaled(weights)
    search = _Search(weighted, solver, np.random.default_rng(seed), noise**2)
    if solver != "direct" and count <= search.size / 4 and costs.is_worth_narrowing(weighted):
        search.matrix = weighted.in_single()
    if isinstance(count, float):
        target = count * weighted.column_squares().sum()
        vectors = search.reaching(target)
    else:
        vectors = search.leading(min(count, *matrix.shape))[1]
    in_single, side, route = _is_single(search.matrix), search.side, search.route
    squares = np.append(search.estimates, 0.0)
    del search  # This frees its Gram matrix, or its copy of the data.
    with serial_blas():
        left, values, projections = _triplets(
            matrix if in_single else matrix.in_double(), weights, vectors, side, in_single
        )
    kept = len(values)
    if isinstance(count, float):
        kept = int(np.searchsorted(np.cumsum(values**2), target)) + 1
    following = values[kept] if kept < len(values) else math.sqrt(max(squares[kept], 0))
    return SVD(left[:, :kept], values[:kept], projections[:kept], route, following)


def unconverged(steps: int) -> EofkitError:
    """The error for a Krylov iteration that is still short of its tolerance after `steps`."""
    return EofkitError(
        f"The randomized solver did not converge in {steps} steps, because the leading "
        'eigenvalues are nearly equal. Pass solver="direct".'
    )


def _cut_along_long_side(matrix: Matrix) -> Matrix:
    """The matrix tiled anew if masking has left its uncut side far longer than the other."""
    side = matrix.gram_side
    lopsided = matrix.shape[side] > max(2 * matrix.shape[1 - side], 256)
    local = not isinstance(matrix.engine, Dask) or matrix.nbytes < 2**24
    if lopsided and local and fits_in_memory(matrix.nbytes, 0.3):
        return as_matrix(matrix.to_numpy())
    return matrix


def _triplets(
    matrix: Operator, weights: np.ndarray | None, vectors: np.ndarray, side: int, in_single: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Singular triplets from the Gram matrix's eigenvectors, by products with the data itself."""
    scale = np.ones((matrix.shape[1], 1)) if weights is None else weights[:, None]
    if not vectors.shape[1]:
        return np.empty((matrix.shape[0], 0)), np.empty(0), np.empty((0, matrix.shape[1]))
    left = vectors
    if side == 1:
        left = matrix.dot(vectors.conj() * scale)
        left /= np.linalg.norm(left, axis=0)
        # Cholesky keeps the order: each mode loses only its traces of the stronger ones.
        left = left @ np.linalg.inv(np.linalg.cholesky(left.conj().T @ left)).conj().T
    projections = matrix.tdot(left.conj())
    strips = (projections[at] * scale[at] for at in spans(len(scale), 4096))  # Stay in cache.
    if in_single:
        # One Rayleigh-Ritz step in float64 undoes any mixing of modes by float32 products.
        squares, rotation = np.linalg.eigh(sum(right.T @ right.conj() for right in strips))
        rotation = np.ascontiguousarray(rotation[:, ::-1])
        return left @ rotation, np.sqrt(squares[::-1]), rotation.conj().T @ projections.T
    squares = np.sum([column_squares(right) for right in strips], axis=0)
    order = np.argsort(-squares, kind="stable")
    return left[:, order], np.sqrt(squares[order]), projections.T[order]


def _is_single(matrix: Operator) -> bool:
    return np.finfo(matrix.dtype).bits == 32


class _Search:
    """Finds leading eigenpairs of the Gram matrix, changing route or precision as it must."""

    def __init__(
        self, matrix: Operator, solver: str, rng: np.random.Generator, noise: float
    ) -> None:
        self.given = self.matrix = matrix
        self.solver, self.rng, self.noise = solver, rng, noise
        self.side = matrix.gram_side  # The axis along which the vectors lie.
        self.size = matrix.shape[self.side]
        self.route = ""
        self.gram: np.ndarray | None = None
        self.guess = np.empty((self.size, 0))
        self.is_flat = False  # Whether iterating on the data was given up as too slow.
        self.estimates = np.empty(0)  # The eigenvalues last found, and rougher ones after them.
        self.target = 0.0  # The sum of eigenvalues to reach, if the count is still open.

    def leading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenpairs that are above the rounding floor, up to `count` of them."""
        if count > self.size // 4:
            self._widen()  # The tail of a whole spectrum is nearly always too weak for float32.
        values, vectors = self._solve(count)
        if self._is_too_steep(values[:count]):
            self._widen()
            values, vectors = self._solve(count)
        rank = np.count_nonzero(values[:count] > self._floor(values))
        return values[:rank], vectors[:, :rank]

    def reaching(self, target: float) -> np.ndarray:
        """Enough eigenvectors for their eigenvalues to add up to `target`."""
        count, most = 12, min(self.matrix.shape)
        self.target = target = target * (1 + 1e-5)  # The caller cuts again, with the final values.
        while True:
            values, vectors = self._solve(count := min(count, most))
            values = values[values > self._floor(values)]
            needed = int(np.searchsorted(np.cumsum(values), target)) + 1
            if needed <= len(values) or len(values) < count or count == most:
                needed = min(needed, len(values))
                if self._is_too_steep(values[:needed]):
                    self.target = 0.0
                    return self.leading(needed)[1]
                return vectors[:, :needed]
            # Later modes are no stronger than the last one found, and are usually far weaker.
            count = max(2 * count, count + int(2 * (target - values.sum()) / values[-1]))

    def _floor(self, values: np.ndarray) -> float:
        return max(self.noise, SOLVER_FLOOR * values.max(initial=0))

    def _is_too_steep(self, values: np.ndarray) -> bool:
        steep = len(values) > 0 and values[-1] < _SINGLE_FLOOR * values[0]
        return bool(steep and _is_single(self.matrix))

    def _widen(self) -> None:
        if _is_single(self.matrix):
            self.matrix, self.gram = self.given.in_double(), None

    def _return_to_gram_side(self) -> None:
        """Carry the vectors to the side of the Gram matrix, if a coarse start left it."""
        if self.side != self.matrix.gram_side:
            self.guess, self.side = self.matrix.tdot(self.guess.conj()), 1

    def _product(self, block: np.ndarray) -> np.ndarray:
        if self.gram is not None:
            return self.gram @ block
        if self.side == self.matrix.gram_side:
            return self.matrix.gram_product(block)
        return self.matrix.dot(self.matrix.tdot(block.conj()).conj())

    def _solve(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """At least `count` eigenpairs, converged unless they fall far short of the target."""
        self._return_to_gram_side()
        route = choose_route(self.matrix, count) if self.solver == "auto" else self.solver
        can_iterate = self.gram is None and costs.is_large_enough_to_iterate(self.size, count)
        if route == "randomized" and can_iterate:
            self.route, step_budget = route, math.inf
            if self.solver == "auto" and fits_in_memory(costs.gram_bytes(self.matrix), 0.4):
                gram, _, step = costs.estimate(self.matrix, count)
                step_budget = (gram + costs.eigh_cost(self.size, count)) / step
            with serial_blas():
                coarse = None if self.guess.size else coarse_start(self.matrix, count, self.rng)
            if coarse is not None:
                self.guess, self.side = coarse.guess, coarse.side
            if coarse is None or coarse.forecast <= step_budget:
                if found := self._iterate(count, step_budget, coarse):
                    return found
            self.is_flat = True
            self._return_to_gram_side()
        self.route = "direct"
        if self.gram is None:
            if self.size > 256:
                need = costs.gram_bytes(self.matrix)
                require_memory(need, f"The direct solver for {count:,} modes")
            self.gram = self.matrix.gram()
        step_budget = costs.eigh_cost(self.size, count) / costs.gram_step_cost(self.size, count)
        if step_budget > (6 if self.is_flat else 2) * costs.USUAL_STEPS:
            if found := self._iterate(count, step_budget):
                return found
        if costs.is_subset(self.size, count) and not self.target:
            from scipy.linalg import eigh

            wanted = (max(0, self.size - count - 1), self.size - 1)
            values, vectors = eigh(self.gram, subset_by_index=wanted, check_finite=False)
        else:
            values, vectors = np.linalg.eigh(self.gram)
        self.estimates = values[::-1]
        return values[::-1], vectors[:, ::-1]

    def _iterate(
        self, count: int, step_budget: float, coarse: CoarseStart | None = None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The converged eigenpairs, or None once more than `step_budget` steps seem left."""
        start = krylov.start_block(self.guess, count, self.matrix.dtype, self.rng)
        worst: list[float] = []

        def directions(ritz: krylov.Ritz) -> np.ndarray:
            """The corrections; after two steps only the slower half, which saves a third."""
            assert coarse is not None
            corrections = coarse.corrections(ritz.residuals)
            if len(worst) < 2 or start.shape[1] == 8:
                return corrections
            lags = np.append(ratios, np.zeros(start.shape[1] - count))
            return corrections[:, np.argsort(-lags, kind="stable")[: -(-len(lags) // 16) * 8]]

        is_davidson = coarse is not None and coarse.is_trusted
        steps = krylov.iterate(self._product, start, self.rng, directions if is_davidson else None)
        with serial_blas(), Progress("Solving") as progress:
            for step, ritz in zip(range(1, _MOST_STEPS + 1), steps, strict=False):
                progress.advance()
                ratios = self._residual_ratios(ritz, count)
                worst.append(float(ratios.max()))
                done = worst[-1] <= 1 or (step > 2 and self._is_too_steep(ritz.values[:count]))
                done |= step > 1 and (ritz.values + ritz.norms)[:count].sum() < 0.9 * self.target
                if done or _steps_left(worst) > step_budget or step > 2 * step_budget:
                    self.guess, self.estimates = ritz.vectors(), ritz.values
                    return (ritz.values[:count], self.guess[:, :count]) if done else None
        raise unconverged(_MOST_STEPS)

    def _residual_ratios(self, ritz: krylov.Ritz, count: int) -> np.ndarray:
        """The ratio of each residual to what the accuracy promise allows it.

        A residual r is orthogonal to all Ritz vectors, so an eigenvector's error is at most
        r/G · √(1 + Σ(rⱼ/gⱼ)²), with gⱼ its gaps to the others in the block and G its gap to the
        rest (Nakatsukasa, 2020), or else r/g. The promise is 1e-3 at gaps of 1% or more.
        """
        values, exact = np.maximum(ritz.values, np.finfo(float).tiny), self.gram is not None
        if _is_single(self.matrix) and not exact:
            own = values[:count, None]
            gaps = np.maximum(np.abs(values - own), 0.01 * own)
            coupling = np.sqrt(1 + (np.minimum(ritz.norms / gaps, 1e8) ** 2).sum(1))
            beyond = (values[:count] - values[-1] - ritz.norms[-1]) / values[:count]
            # The power steps that follow damp what lies beyond the block.
            damping = np.clip(1 - beyond, 0.1, 1) ** 1.5
            share = np.clip(5e-4 * beyond / (coupling * damping), 5e-6, 4e-4)
        elif _is_single(self.matrix):
            share = np.full(count, 1e-6)
        else:
            share = np.full(count, 1e-11 if exact else 3e-7)
        allowed = np.maximum(share * values[:count], 1e-15 * values[0])
        # A mode that stays under the floor whatever its residual is dropped, converged or not.
        allowed = np.maximum(allowed, 0.1 * (self._floor(values) - values[:count]))
        return ritz.norms[:count] / allowed


def _steps_left(ratios: list[float]) -> float:
    """A forecast of the steps left, from the last two. It is halved, as convergence speeds up."""
    if len(ratios) < 4:
        return 0.0
    rate = math.log(ratios[-3] / ratios[-1]) / 2
    return 0.5 * math.log(ratios[-1]) / max(rate, 0.02)

"""Smooth patterns, by a roughness penalty in the matrix-nearness form.

After Huang, Shen and Buja (2008), "Functional principal components analysis via penalized rank
one approximation": minimise ‖X − Z E‖² + ℓ⁴‖E ∇²‖², both norms area-weighted, over orthonormal
series Z and patterns E. With the smoother S = (I + ℓ⁴∇⁴)⁻¹, Z are the leading eigenvectors of
X S Xᵀ, and E = Zᵀ X S. S is applied as a polynomial in the grid's sparse Laplacian, which needs
no factorisation and so suits any mask, mesh or number of levels.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from scipy import sparse

from eofkit.checks import check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.svd import truncated_svd
from eofkit.methods.base import Factors, Method, Problem, option
from eofkit.methods.shared import lowrank
from eofkit.progress import Progress
from eofkit.settings import require_memory

_LONGEST = 100
_CANDIDATES = (0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.6, 8.0, 11.0, 16.0)


@dataclasses.dataclass(frozen=True)
class Smooth(Method):
    """PCA with smooth patterns, ``method="smooth"``.

    Parameters
    ----------
    length : float, optional
        The smoothing length in grid steps, up to 100: waves of 2π times this length are halved.
        By default, each half of the record chooses it for the other, from 0.5 to 16.
    max_iter, tol : int, float
        The most steps, and the relative residual of the eigenvectors at which to stop.
    """

    length: float | None = option(None, check_number, 0, _LONGEST)
    max_iter: int = option(300, check_count, 1)
    tol: float = option(1e-4, check_number, 0, ends="()")

    name = "smooth"
    labels = ("Smooth EOF", "PC")
    nested = False

    def fit(self, problem: Problem) -> Factors:
        (n, p), anomalies = problem.anomalies.shape, problem.anomalies
        width = n if n < 4 * (problem.count + 12) else 2 * problem.count + 12
        require_memory(8 * p * (6 * width + 30), 'method="smooth"')
        laplacian = _Laplacian(problem)
        start = problem.eofs()
        if start.variances[-1] < 1e-2 * start.variances[0] or self.tol < 1e-4:
            anomalies = anomalies.in_double()
        length = _cross_validated(problem, laplacian, start) if self.length is None else self.length
        inverse = (problem.weights > 0) / problem.scale[None, :]
        matrix = anomalies.scaled(inverse[0] / np.sqrt(start.variances[0] * (n - 1)))

        def product(series: np.ndarray) -> np.ndarray:
            maps = laplacian.smoothed(matrix.tdot(series).astype(matrix.dtype), length)
            return matrix.dot(maps * problem.areas[:, None])

        with lowrank.Iteration(self.name, self.max_iter, self.tol) as steps:
            _, series = lowrank.leading_eigenpairs(
                product, start.pcs, len(start), steps, problem.seed
            )
            maps = laplacian.smoothed(anomalies.tdot(series) * inverse.T, length)
        projector = maps * (problem.areas * inverse).T
        scores = anomalies.dot(projector)
        sizes = np.linalg.norm(scores, axis=0)
        return lowrank.as_factors(
            problem, scores / sizes, maps.T * problem.scale, projector=projector / sizes,
            details=steps.details | {"length": f"{length:g}"},
        )  # fmt: skip


class _Laplacian:
    """The grid's Laplacian, which is symmetric under the area-weighted inner product."""

    def __init__(self, problem: Problem) -> None:
        pairs, size = problem.neighbours(), len(problem.areas)
        # A constant cell, such as one under ice, is a coast and not a zero to be smoothed towards.
        pairs = pairs[((problem.weights > 0) | (problem.areas == 0))[pairs].all(1)]
        if not len(pairs):
            raise EofkitError(
                'method="smooth" needs cells that adjoin, and these have none. Give stations lat '
                "and lon coordinates, or use another method."
            )
        here, there = np.concatenate([pairs, pairs[:, ::-1]]).T
        areas = np.maximum(problem.areas, 1e-12 * problem.areas.max())
        couplings = np.minimum(areas[there] / areas[here], 1)
        totals = np.bincount(here, couplings, size)
        self.top = 2 * totals.max()  # No eigenvalue is larger.
        links = sparse.csr_array((couplings, (here, there)), shape=(size, size))
        # This is twice the operator scaled to a spectrum of −1 to 1, for Chebyshev's recurrence.
        self.step = (sparse.diags_array(totals - self.top / 2) - links).tocsr() * (4 / self.top)

    def smoothed(self, maps: np.ndarray, length: float, accuracy: float = 1e-6) -> np.ndarray:
        """(I + ℓ⁴∇⁴)⁻¹ applied to the columns of `maps`."""
        degree = 8 + math.ceil(-math.log(accuracy) * length * math.sqrt(self.top / 2))
        terms = np.polynomial.chebyshev.chebinterpolate(
            lambda x: 1 / (1 + (length**2 * self.top * (x + 1) / 2) ** 2), degree
        )
        tails = np.cumsum(np.abs(terms[::-1]))[::-1]
        terms = terms[: max(2, np.count_nonzero(tails > accuracy))].astype(maps.dtype)
        step = self.step.astype(maps.dtype)
        before = np.ascontiguousarray(maps)
        now = 0.5 * (step @ before)
        total = terms[0] * before + terms[1] * now
        for term in terms[2:]:
            after = step @ now
            after -= before
            before, now = now, after
            total += term * now
        return total


def _cross_validated(problem: Problem, laplacian: _Laplacian, start: Factors) -> float:
    """The length at which the smoothed EOFs of one half of the record best fit the other half."""
    n = problem.anomalies.shape[0]
    if n < 4:
        return _CANDIDATES[0]
    early = np.arange(n) < n // 2
    found = [
        truncated_svd(
            problem.anomalies.select(rows), len(start), weights=problem.weights, seed=problem.seed
        )
        for rows in (early, ~early)
    ]
    count = len(found[0].values)
    maps = np.vstack([svd.projections / svd.values[:, None] for svd in found]).T
    maps = (maps * ((problem.weights > 0) / problem.scale)[:, None]).astype(np.float32)
    roots, weighted = np.sqrt(problem.areas)[:, None], problem.weighted
    scores: list[float] = []
    with Progress("Choosing the smoothing", len(_CANDIDATES)) as progress:
        for length in _CANDIDATES:
            smoothed = laplacian.smoothed(maps, length, 1e-3) * roots
            series = weighted.dot(smoothed)
            score = 0.0
            for rows, modes in ((~early, slice(count)), (early, slice(count, None))):
                overlaps = smoothed[:, modes].T @ smoothed[:, modes]
                held_out = series[rows, modes]
                score += np.vdot(np.linalg.pinv(overlaps, 1e-10), held_out.T @ held_out)
            scores.append(score)
            progress.advance()
            if len(scores) - np.argmax(scores) > 2:
                break
    return _CANDIDATES[int(np.argmax(scores))]

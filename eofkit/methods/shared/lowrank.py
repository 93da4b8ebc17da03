"""What the generalisations of PCA share: finishing a low-rank fit, and iterating towards one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from eofkit.errors import EofkitError, warn
from eofkit.linalg import costs, krylov
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import Factors, Problem
from eofkit.progress import Progress


def as_factors(
    problem: Problem,
    series: np.ndarray | None,
    patterns: np.ndarray,
    *,
    projector: np.ndarray | None = None,
    variances: np.ndarray | None = None,
    total_variance: float | None = None,
    **members: Any,
) -> Factors:
    """`Factors` for the fit ``series @ patterns``: unit-variance PCs, largest mode first.

    Parameters
    ----------
    series : n×k, or None
        In any scaling. None stands for ``anomalies @ projector``.
    patterns : k×p
        In data units, with no weights in them.
    projector : p×k, optional
        From anomalies to `series`. If both are None, it is weighted least squares.
    variances, total_variance : optional
        For fits that are not to the anomalies themselves. The default is `shared_variances`.
    **members
        Other members of `Factors`, for the modes in the order given. The PCs' new order and
        scale go into ``mixing``, so `Method.project` returns values like `series`.
    """
    if series is None:
        if projector is None:
            projector = least_squares(patterns, problem.weights)
        series = problem.anomalies.dot(projector)
    degrees = len(series) - 1
    sizes = np.sqrt(np.einsum("ij,ij->j", series, series, dtype=float) / degrees)
    sizes[sizes == 0] = 1
    pcs, patterns = series / sizes, patterns * sizes[:, None]
    covariances = problem.anomalies.tdot(pcs).T / degrees
    if variances is None:
        variances = shared_variances(pcs, patterns, covariances, problem.weights)
    factors = Factors(
        pcs=pcs,
        patterns=patterns,
        variances=variances,
        total_variance=problem.total_variance if total_variance is None else total_variance,
        projector=None if projector is None else projector / sizes,
        mixing=np.diag(1 / sizes),
        **{"covariances": covariances} | members,
    )
    return factors.take(np.argsort(-variances, kind="stable"))


def least_squares(patterns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The p×k map from anomalies to the amplitudes of `patterns` that fit them best."""
    weighted = patterns * weights
    sizes = np.linalg.norm(weighted, axis=1, keepdims=True)
    sizes[sizes == 0] = 1
    unit = weighted / sizes
    return (np.linalg.pinv(unit @ unit.T, hermitian=True) / sizes @ unit * weights).T


def shared_variances(
    pcs: np.ndarray, patterns: np.ndarray, covariances: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each mode's share of ‖X‖² − ‖X − pcs @ patterns‖², weighted and over n − 1.

    The PCs are replaced by the nearest uncorrelated ones (Löwdin, 1950), and a mode gets the
    variance that the fit removes along its own. So nothing counts twice, the order of the modes
    does not matter, and classical modes get their eigenvalues.
    """
    values, vectors = np.linalg.eigh(pcs.T @ pcs / (len(pcs) - 1))
    kept = values > 1e-12 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    fit = (vectors * roots) @ vectors.T @ (patterns * weights)
    data = (vectors / roots) @ vectors.T @ (covariances * weights)
    return np.maximum(np.einsum("kp,kp->k", fit, 2 * data - fit), 0)


class Iteration:
    """A loop that shows progress, and says so if it ends short of its tolerance.

    BLAS keeps to one thread inside the block, as `Matrix.fold` and `in_shares` want::

        with Iteration("sparse", max_iter, tol) as steps:
            for _ in steps:
                ...
                if steps.converged(change):
                    break
        return as_factors(..., details=steps.details)
    """

    def __init__(self, name: str, max_iter: int, tol: float, remedy: str = "") -> None:
        self.name, self.max_iter, self.tol = name, max_iter, tol
        self.remedy = remedy or "Raise the method's max_iter or tol, or ask for fewer modes."
        self.count, self.change, self.failed = 0, math.inf, False
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Iteration:
        self._stack.enter_context(serial_blas())
        self._progress = self._stack.enter_context(Progress(f"Fitting {self.name}"))
        return self

    def __iter__(self) -> Iterator[int]:
        """The steps that are left: loops in a row share `max_iter`."""
        while self.count < self.max_iter:
            self.count += 1
            self._progress.advance()
            yield self.count
        self.failed = True

    def converged(self, change: float) -> bool:
        """Whether `change`, a unit-free measure of the last step, is within the tolerance."""
        if math.isnan(change):
            raise EofkitError(
                f'method="{self.name}" broke down at step {self.count}: its values are no longer '
                "finite. Check the data for extreme values, or ask for fewer modes."
            )
        self.change = change
        return change <= self.tol

    def __exit__(self, kind: object, *exception: object) -> None:
        self._stack.close()
        if self.failed and kind is None:
            warn(
                f'method="{self.name}" did not converge in {self.max_iter:,} steps: its last '
                f"change was {self.change:.2g}, against a tolerance of {self.tol:.2g}. "
                + self.remedy
            )

    @property
    def details(self) -> dict[str, str]:
        """The entries for `Factors.details`, so that the repr and files record a failure too."""
        return {"steps": str(self.count)} | ({"converged": "no"} if self.failed else {})


def leading_eigenpairs(
    product: Callable[[np.ndarray], np.ndarray],
    guess: np.ndarray,
    count: int,
    steps: Iteration,
    seed: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """`count` eigenpairs of a Hermitian matrix, given its `product` and any columns as a start."""
    if not costs.is_large_enough_to_iterate(len(guess), count):
        values, vectors = np.linalg.eigh(product(np.eye(len(guess))))
        return values[::-1][:count], vectors[:, ::-1][:, :count]
    rng = np.random.default_rng(seed)
    start = krylov.start_block(guess, count, guess.dtype, rng)
    for _, ritz in zip(steps, krylov.iterate(product, start, rng), strict=False):
        sizes = np.maximum(ritz.values[:count], 1e-8 * abs(ritz.values[0]) + 1e-25)
        if steps.converged((ritz.norms[:count] / sizes).max()):
            break
    return ritz.values[:count], ritz.vectors()[:, :count]

"""The leading EOFs, rotated until their time series are as independent as they can be.

Hyvärinen (1999), "Fast and robust fixed-point algorithms for independent component analysis".
The rotation maximises Σ (E G(yⱼ) − E G(ν))², where ν is Gaussian. The fixed-point step of FastICA
wanders for ever among sources that are nearly Gaussian, as most climate modes are, so here it only
preconditions L-BFGS with a line search, as in Ablin, Cardoso and Gramfort (2018), "Faster ICA under
orthogonal constraint".
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eofkit.checks import check_choice, check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.small import nearest_orthonormal
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import lowrank

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


def _log_cosh(y: np.ndarray) -> Derivatives:
    slope = np.tanh(y)
    return np.abs(y) - np.log1p(np.abs(slope)), slope, 1 - slope * slope


def _gaussian(y: np.ndarray) -> Derivatives:
    squares = y * y
    density = np.exp(-squares / 2)
    return -density, y * density, (1 - squares) * density


def _kurtosis(y: np.ndarray) -> Derivatives:
    squares = y * y
    return squares * squares / 4, squares * y, 3 * squares


def _skewness(y: np.ndarray) -> Derivatives:
    squares = y * y
    return squares * y / 3, squares, 2 * y


# Each contrast has a function for G and its two derivatives, and G's mean for a standard Gaussian.
_CONTRASTS: dict[str, tuple[Callable[[np.ndarray], Derivatives], float]] = {
    "logcosh": (_log_cosh, 0.3745672075),
    "exp": (_gaussian, -(0.5**0.5)),
    "kurtosis": (_kurtosis, 0.75),
    "skewness": (_skewness, 0.0),
}


class _Iterate(NamedTuple):
    rotation: np.ndarray
    excess: np.ndarray  # E G(y) − E G(ν), for each source.
    gradient: np.ndarray  # The objective's slope in the angle between each pair of sources.
    hessian: np.ndarray  # The curvature in each angle, as if the sources were independent.

    @property
    def objective(self) -> float:
        return float(self.excess @ self.excess)


@dataclasses.dataclass(frozen=True)
class ICA(Method):
    """Independent component analysis of the leading `n_modes` EOFs, ``method="ica"``.

    Parameters
    ----------
    contrast : {"logcosh", "exp", "kurtosis", "skewness"}
        How to measure a series' distance from a Gaussian.
    n_starts : int
        How many starts to try: the EOFs themselves, then random rotations. The best is kept.
    max_iter, tol : int, float
        The most steps from each start, and the relative size of the gradient at which to stop.
    """

    contrast: str = option("logcosh", check_choice, _CONTRASTS)
    n_starts: int = option(3, check_count, 1)
    max_iter: int = option(2000, check_count, 1)
    tol: float = option(1e-4, check_number, 0, ends="()")

    name = "ica"
    labels = ("Pattern", "IC")
    own_basis = "the components are already rotated to be independent"
    nested = False

    def fit(self, problem: Problem) -> Factors:
        leading = problem.eofs()
        pcs, count = leading.pcs, len(leading)
        # The signs are fixed here, so that the random starts do not depend on the solver.
        leading = leading.take(signs=np.sign(pcs[np.abs(pcs).argmax(0), np.arange(count)]))
        centred = leading.pcs - leading.pcs.mean(0)
        values, vectors = np.linalg.eigh(centred.T @ centred / len(pcs))
        if values[0] < 1e-10:
            raise EofkitError(
                "A combination of these uncentred modes is constant in time, so it is no source "
                'of variability. Pass anomaly="mean", or ask for fewer modes.'
            )
        whitening = (vectors / np.sqrt(values)) @ vectors.T
        white, rng = whitening @ centred.T, np.random.default_rng(problem.seed)
        runs = []
        for start in range(self.n_starts):
            rotation = rng.standard_normal((count, count)) if start else np.eye(count)
            runs.append(self._ascend(white, nearest_orthonormal(rotation)))
        best, steps = max(runs, key=lambda run: run[0].objective)
        unmixing = (best.rotation @ whitening).T
        extras = {"negentropy": Extra(("mode",), best.excess**2, "Distance from a Gaussian")}
        return lowrank.as_factors(
            problem, leading.pcs @ unmixing, np.linalg.solve(unmixing, leading.patterns),
            projector=leading.linear_map(problem.weights) @ unmixing,
            extras=extras, details=steps.details,
        )  # fmt: skip

    def _ascend(self, white: np.ndarray, start: np.ndarray) -> tuple[_Iterate, lowrank.Iteration]:
        """Maximise the objective from the rotation `start`, by L-BFGS with backtracking."""
        now, history = self._evaluate(white, start), deque[tuple[np.ndarray, np.ndarray]](maxlen=10)
        with lowrank.Iteration(self.name, self.max_iter, self.tol) as steps:
            for _ in steps:
                if steps.converged(np.abs(now.gradient).max()):
                    break
                direction = _quasi_newton(now, history)
                direction *= min(1, 0.5 / np.abs(direction).max())
                for _ in range(20):
                    step = nearest_orthonormal(np.eye(len(direction)) + direction)
                    trial = self._evaluate(white, step @ now.rotation)
                    if trial.objective > now.objective:
                        break
                    direction /= 3
                if np.vdot(direction, now.gradient - trial.gradient) > 0:
                    history.append((direction, now.gradient - trial.gradient))
                else:
                    history.clear()
                now = trial
        return now, steps

    def _evaluate(self, white: np.ndarray, rotation: np.ndarray) -> _Iterate:
        contrast, gaussian = _CONTRASTS[self.contrast]
        sources = rotation @ white
        values, slopes, curvatures = contrast(sources)
        excess = values.mean(1) - gaussian
        # The derivatives are of the objective's logarithm, so the contrast's scale drops out.
        weights = excess / (excess @ excess or 1.0)
        gradient = weights[:, None] * (slopes @ sources.T) / white.shape[1]
        own = np.abs(gradient.diagonal() - weights * curvatures.mean(1))
        hessian = np.maximum(own + own[:, None], 0.02 * own.max() or 1.0)
        return _Iterate(rotation, excess, gradient - gradient.T, hessian)


def _quasi_newton(now: _Iterate, history: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The L-BFGS direction, from past steps and the changes in the gradient that they gave."""
    direction, shares = now.gradient.copy(), []
    for past, change in reversed(history):
        shares.append(np.vdot(past, direction) / np.vdot(past, change))
        direction -= shares[-1] * change
    direction /= now.hessian
    for (past, change), share in zip(history, reversed(shares), strict=True):
        direction += past * (share - np.vdot(change, direction) / np.vdot(past, change))
    return direction

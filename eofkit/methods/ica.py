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

from eofkit.errors import EofkitError
from eofkit.linalg.small import nearest_orthonormal
from eofkit.methods.base import Extra, Factors, Method, Problem
from eofkit.methods.shared import lowrank

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


def _log_cosh(y: np.ndarray) -> Derivatives:
    slope = np.tanh(y)
    return np.abs(y) - np.log1p(np.abs(slope)), slope, 1 - slope * slope


def _bell(y: np.ndarray) -> Derivatives:
    squares = y * y
    bell = np.exp(-squares / 2)
    return -bell, y * bell, (1 - squares) * bell


def _kurtosis(y: np.ndarray) -> Derivatives:
    squares = y * y
    return squares * squares / 4, squares * y, 3 * squares


def _skewness(y: np.ndarray) -> Derivatives:
    squares = y * y
    return squares * y / 3, squares, 2 * y


# G with its two derivatives, and its mean for a standard Gaussian.
_CONTRASTS: dict[str, tuple[Callable[[np.ndarray], Derivatives], float]] = {
    "logcosh": (_log_cosh, 0.3745672075),
    "exp": (_bell, -(0.5**0.5)),
    "kurtosis": (_kurtosis, 0.75),
    "skewness": (_skewness, 0.0),
}


class _Trial(NamedTuple):
    rotation: np.ndarray
    excess: np.ndarray  # E G(y) − E G(ν), for each source.
    torque: np.ndarray  # The gradient, for turning each pair of sources.
    stiffness: np.ndarray  # The curvature that each pair would have if it were independent.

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

    contrast: str = "logcosh"
    n_starts: int = 3
    max_iter: int = 2000
    tol: float = 1e-4

    name = "ica"
    labels = ("Pattern", "IC")
    own_basis = "the components are already rotated to be independent"
    nested = False

    def __post_init__(self) -> None:
        self._check_choice("contrast", tuple(_CONTRASTS))
        self._check_number("n_starts", 1, whole=True)
        self._check_stopping()

    def fit(self, problem: Problem) -> Factors:
        leading = problem.eofs()
        pcs, count = leading.pcs, len(leading)
        # Signs that do not depend on the solver, so that neither do the random starts.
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

    def _ascend(self, white: np.ndarray, start: np.ndarray) -> tuple[_Trial, lowrank.Iteration]:
        now, history = self._trial(white, start), deque[tuple[np.ndarray, np.ndarray]](maxlen=10)
        with lowrank.Iteration(self.name, self.max_iter, self.tol) as steps:
            for _ in steps:
                if steps.converged(np.abs(now.torque).max()):
                    break
                turn = _quasi_newton(now, history)
                turn *= min(1, 0.5 / np.abs(turn).max())
                for _ in range(20):
                    step = nearest_orthonormal(np.eye(len(turn)) + turn)
                    trial = self._trial(white, step @ now.rotation)
                    if trial.objective > now.objective:
                        break
                    turn /= 3
                if np.vdot(turn, now.torque - trial.torque) > 0:
                    history.append((turn, now.torque - trial.torque))
                else:
                    history.clear()
                now = trial
        return now, steps

    def _trial(self, white: np.ndarray, rotation: np.ndarray) -> _Trial:
        contrast, gaussian = _CONTRASTS[self.contrast]
        sources = rotation @ white
        values, slopes, bends = contrast(sources)
        excess = values.mean(1) - gaussian
        # Of the objective's logarithm, which does not depend on the contrast's scale.
        pulls = excess / (excess @ excess or 1.0)
        gradient = pulls[:, None] * (slopes @ sources.T) / white.shape[1]
        own = np.abs(gradient.diagonal() - pulls * bends.mean(1))
        stiffness = np.maximum(own + own[:, None], 0.02 * own.max() or 1.0)
        return _Trial(rotation, excess, gradient - gradient.T, stiffness)


def _quasi_newton(now: _Trial, history: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The L-BFGS step, from past turns and the falls in torque that they gave."""
    turn, shares = now.torque.copy(), []
    for past, fall in reversed(history):
        shares.append(np.vdot(past, turn) / np.vdot(past, fall))
        turn -= shares[-1] * fall
    turn /= now.stiffness
    for (past, fall), share in zip(history, reversed(shares), strict=True):
        turn += past * (share - np.vdot(fall, turn) / np.vdot(past, fall))
    return turn

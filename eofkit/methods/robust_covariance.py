"""EOFs of a covariance matrix that grossly wrong time steps cannot move.

It starts from the spatial median and the spherical PCA of Locantore et al. (1999), "Robust
principal component analysis for functional data", in which every map has length 1. Then, as in
Hubert, Rousseeuw and Vanden Branden (2005), "ROBPCA", steps that lie far out within the modes or
far from them are set aside, and the covariance of the rest is analysed until that set is stable.
All of this is weighted SVDs and sums along rows, so no covariance matrix is ever formed.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from eofkit.checks import check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_ROW, Matrix
from eofkit.linalg.svd import truncated_svd
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import lowrank
from eofkit.methods.shared.reweighting import less_product
from eofkit.methods.shared.tails import are_maps_skewed, tail_scale

_MAD_TO_DEVIATION = 1.4826
# Long maps have nearly equal lengths, and a slightly longer one is not grossly wrong.
_LEAST_SPREAD = 0.05
_FEWEST_SAMPLES = 8


class _Distribution(NamedTuple):
    """What is known of the distribution of a field's ordinary maps."""

    distinct: np.ndarray  # False for steps that all have the same map, as dry days do.
    is_skewed: bool


@dataclasses.dataclass(frozen=True)
class RobustCovariance(Method):
    """PCA that sets grossly wrong time steps aside, ``method="robust_covariance"``.

    The climatology, the trend and all variances are those of the steps that are kept. The PCs
    have unit variance over those, and are also given for the others.

    Parameters
    ----------
    threshold : float
        The robust z-score of a step's distance beyond which it is set aside.
    max_iter : int
        The most steps, those that find the median included.
    """

    threshold: float = option(6.0, check_number, 1)
    max_iter: int = option(200, check_count, 1)

    name = "robust_covariance"
    labels = ("Robust EOF", "PC")
    tests = ("elbow",)
    nested = False

    def fit(self, problem: Problem) -> Factors:
        n = problem.anomalies.shape[0]
        vectors = np.empty((n, 0)) if problem.vectors is None else problem.vectors
        if n < _FEWEST_SAMPLES:
            raise EofkitError(
                f'method="{self.name}" needs at least {_FEWEST_SAMPLES} samples to tell the odd '
                f"ones from the rest, and there are {n}. Use a longer record."
            )
        remedy = "Raise the method's max_iter or threshold."
        with lowrank.Iteration(self.name, self.max_iter, 0.02, remedy) as steps:
            residuals, lengths, distinct = _less_spatial_median(problem, vectors, steps)
            # With more modes, a step would stand out merely by not being in the fit.
            judged = min(problem.count, n // 4)
            scores, shape = _first_scores(problem, residuals, lengths, distinct, judged)
            kept, seen = scores <= self.threshold, set()
            while True:
                seen.add(kept.tobytes())
                # A trace of weight lets a month that was all set aside find its level, and return.
                weights = np.where(kept, 1, 1e-10 * (self.threshold / np.maximum(scores, 1)) ** 4)
                correction = _coefficients(problem.anomalies, vectors, weights)
                residuals = less_product(problem.anomalies, vectors, correction)
                clean = dataclasses.replace(problem, anomalies=residuals.select(kept).hold())
                factors = clean.eofs()
                sizes = np.sqrt(factors.variances)
                axes = (factors.patterns * problem.weights).T / sizes
                lengths, amplitudes = _lengths(residuals, problem.weights, axes)
                scores = _outlyingness(amplitudes[:, :judged], lengths, shape)
                deviations = np.sqrt(clean.anomalies.column_squares() / (kept.sum() - 1))
                del clean
                # A set that has come up before is final: steps at the threshold can go in and out.
                found = scores <= self.threshold
                change = found.tobytes() not in seen
                if steps.converged(float(change)) or not next(iter(steps), 0):
                    break
                kept = found
        pcs = amplitudes / sizes
        pcs[kept] = factors.pcs
        extras = {
            "outlier": Extra(("sample",), ~kept, "Whether the step was set aside"),
            "outlyingness": Extra(("sample",), scores, "Robust z-score of the step's distance"),
        }
        return dataclasses.replace(
            factors, pcs=pcs, extras=extras, correction=correction, deviations=deviations,
            details=steps.details | {"set aside": f"{n - kept.sum()} of {n}"},
        )  # fmt: skip


def _first_scores(
    problem: Problem, residuals: Matrix, lengths: np.ndarray, distinct: np.ndarray, count: int
) -> tuple[np.ndarray, _Distribution]:
    """Outlyingness against the modes of the maps cut down to the median length."""
    shrink = _capped(lengths, distinct)[:, None].astype(residuals.dtype)
    matrix = residuals.map(np.multiply, by_row=[shrink]).hold()
    svd = truncated_svd(matrix, count, weights=problem.weights, seed=problem.seed)
    is_skewed = not distinct.all() or are_maps_skewed(matrix, lengths, problem.weights)
    shape = _Distribution(distinct, is_skewed)
    return _outlyingness(svd.left * svd.values / shrink, lengths, shape), shape


def _coefficients(matrix: Matrix, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The m×p regression of every cell on `vectors`, with a weight for each step."""
    if not vectors.size:
        return np.empty((0, matrix.shape[1]))
    roots = np.sqrt(weights)
    return matrix.tdot((np.linalg.pinv(vectors * roots[:, None]) * roots).T).T


def _lengths(
    matrix: Matrix, weights: np.ndarray, axes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The length of each weighted map, and its amplitudes along the columns of `axes`."""
    size, axes = weights.max(), np.empty((len(weights), 0)) if axes is None else axes
    unit = weights / size
    thin = [np.ascontiguousarray(part, matrix.dtype) for part in (unit**2, axes * unit[:, None])]
    squares, amplitudes = matrix.fold(_row_sums, [PER_ROW] * 2, by_column=thin)
    return size * np.sqrt(squares), size * amplitudes


def _row_sums(
    block: np.ndarray, weights: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return (block * block) @ weights, block @ axes


def _capped(lengths: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """The factors that cut maps down to the median length of the `distinct` ones."""
    typical = np.median(lengths[distinct])
    return typical / np.maximum(lengths, typical)


def _less_spatial_median(
    problem: Problem, vectors: np.ndarray, steps: lowrank.Iteration
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Residuals from a robust climatology and trend, by Weiszfeld's steps, and their lengths.

    If most maps are the same, the median is that map. The third result marks the others.
    """
    residuals = problem.anomalies
    lengths = _lengths(residuals, problem.weights)[0]
    distinct, first = np.ones(len(lengths), bool), np.median(lengths)
    rounding = max(32 * np.finfo(residuals.dtype).eps, 1e-11) * first
    for _ in steps if vectors.size and first else ():
        before = np.maximum(lengths, rounding)
        # Plain steps would only creep towards a map that most samples share.
        weights = _capped(before, distinct) ** (2 if np.median(before) < first / 10 else 1)
        coefficients = _coefficients(problem.anomalies, vectors, weights)
        residuals = less_product(problem.anomalies, vectors, coefficients)
        lengths = _lengths(residuals, problem.weights)[0]
        least = max(np.median(before), 100 * rounding)
        if steps.converged((np.abs(lengths - before) / np.maximum(before, least)).max()):
            break
    if np.median(lengths) <= rounding:
        distinct = lengths > 100 * rounding
        if not distinct.any() or np.ptp(lengths[distinct]) < 1e-3 * lengths.max():
            raise EofkitError(
                "Over half of the maps are the same, and the others are equally far from them, so "
                'errors cannot be told from data. Use method="eof"; and if a huge value stands for '
                "missing data, mask it."
            )
    return residuals, lengths, distinct


def _outlyingness(scores: np.ndarray, lengths: np.ndarray, shape: _Distribution) -> np.ndarray:
    """The larger z-score of each step's distances within the modes and from them."""
    sizes = np.abs(scores - np.median(scores, axis=0))
    typical = np.median(lengths[shape.distinct])
    # Rounding is all that is left where the modes fit exactly, and that has no outliers.
    least = 1e-2 * typical
    spreads = np.maximum(_MAD_TO_DEVIATION * np.median(sizes[shape.distinct], axis=0), 1e-3 * least)
    beyond = np.sqrt(np.maximum(lengths**2 - (scores**2).sum(1), least**2))
    if not shape.is_skewed:
        return np.maximum(
            _z_scores(np.linalg.norm(sizes / spreads, axis=1), shape), _z_scores(beyond, shape)
        )
    # A storm can fall anywhere, so in any direction a step may go as far as the lengths vary.
    variation = _upper_spread(lengths[shape.distinct], least, True)
    within = np.linalg.norm(sizes / tail_scale(sizes.T, np.maximum(spreads, variation)), axis=1)
    return np.maximum(*(
        np.minimum(_z_scores(distances, shape), distances - np.median(distances[shape.distinct]))
        for distances in (within, beyond / variation)
    ))  # fmt: skip


def _z_scores(distances: np.ndarray, shape: _Distribution) -> np.ndarray:
    roots = distances ** (2 / 3)  # Nearly Gaussian (Wilson and Hilferty, 1931).
    usual = roots[shape.distinct]
    centre = np.median(usual)
    spread = _upper_spread(usual, _LEAST_SPREAD * centre, shape.is_skewed)
    inflation = 1 + 20 / len(usual)  # The spread of a few values is often far too small.
    return (roots - centre) / (inflation * spread or 1.0)


def _upper_spread(values: np.ndarray, least: float, is_skewed: bool) -> float:
    """A robust scale of `values` about their median, which covers the upper tail if skewed."""
    departures = values - np.median(values)
    spread = max(_MAD_TO_DEVIATION * np.median(np.abs(departures)), least)
    return float(tail_scale(np.maximum(departures, 0), spread) if is_skewed else spread)

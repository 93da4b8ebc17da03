"""Short records extended from long ones, by Bayesian ridge regression with red noise.

EOFs that a region helps to shape fit it well only while it is seen, and a few values cannot tell
its loadings on them from chance. So each of its cells is regressed on the climatology and on the
long records alone: the nearest of them, and their leading PCs. The fit is averaged over the
posterior of the ridge, so it stays near the climatology where the overlap shows no relation.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

MODES = 20
_NEIGHBOURS = 8
_CANDIDATES = 512
# Before the cell is seen, these ratios of explained to unexplained variance are equally likely,
# and the variance of its neighbours counts as much as so many values of its own.
_RATIOS = np.logspace(-2, 6, 25)
_PRIOR_COUNT = 4
# The prior variance of a cell's annual cycle, as a multiple of the mean square of the records'.
_WIDTHS = (1, 30, 1e3, 1e5)
# Stronger whitening would leave the slopes to the month-to-month noise alone.
_MOST_PERSISTENCE = 0.7
_NEIGHBOURS_SHARE = 0.75  # Their share of the slopes' prior variance. The PCs have the rest.
# The noise that the ridge finds counts as so many independent residuals.
_MODEL_COUNT = 10
_TINY = 1e-12


@dataclasses.dataclass(frozen=True, eq=False)
class References:
    """The long records, as climatology and anomalies. Their values are at most of order 1."""

    cycle: np.ndarray
    loadings: np.ndarray  # The coefficients on the cycle, with a row for each record.
    precision: np.ndarray  # The prior precision of a cell's loadings; 0 for the constant.
    anomalies: np.ndarray  # They have a row for each record.
    pcs: np.ndarray  # Their variances sum to 1.
    places: np.ndarray

    @classmethod
    def of(
        cls,
        records: np.ndarray,
        areas: np.ndarray,
        places: np.ndarray,
        cycle: np.ndarray,
        rank: int,
        seed: int | None,
    ) -> References:
        """Decompose `records`, a row without gaps for each cell. It becomes the anomalies."""
        dtype = records.dtype
        loadings, shares = records @ cycle.astype(dtype), (areas / areas.sum()).astype(dtype)
        records -= loadings @ cycle.T.astype(dtype)
        # The PCs are only predictors, so a few steps of subspace iteration find them well enough.
        size = len(cycle), min(rank + 10, *records.shape)
        basis = np.random.default_rng(seed).standard_normal(size)
        for _ in range(3):
            basis = records.T @ (records @ np.linalg.qr(basis)[0].astype(dtype) * shares[:, None])
        series, powers, _ = np.linalg.svd(basis.astype(float), full_matrices=False)
        pcs = series[:, :rank] * np.sqrt(len(cycle) * powers[:rank] / (powers[:rank].sum() or 1))
        spread = (loadings[:, 1:].T * shares.astype(float)) @ loadings[:, 1:]
        # A few records do not span all the shapes that an annual cycle can have.
        spread += np.eye(len(spread)) * (0.01 * np.trace(spread) + _TINY)
        return cls(cycle, loadings, np.pad(np.linalg.inv(spread), (1, 0)), records, pcs, places)

    def nearest(self, places: np.ndarray) -> np.ndarray:
        """For each of `places`, the nearest records in order."""
        from scipy.spatial import KDTree

        count = min(_NEIGHBOURS, len(self.places))
        return KDTree(self.places).query(places, list(range(1, count + 1)))[1]

    def _correlation(self, record: int, place: np.ndarray) -> float:
        """The correlation of a record with others that are as far from it as `place` is."""
        step = -(-len(self.places) // _CANDIDATES)
        apart = np.linalg.norm(self.places[::step] - self.places[record], axis=1)
        beyond = np.flatnonzero(apart >= 0.99 * np.linalg.norm(place - self.places[record]))
        others = self.anomalies[beyond[np.argsort(apart[beyond])[:_NEIGHBOURS]] * step]
        own = self.anomalies[record]
        sizes = np.linalg.norm(others, axis=1) * np.linalg.norm(own) + _TINY
        return max(0.0, float((others @ own / sizes).sum() / _NEIGHBOURS))

    def extend(
        self,
        seen: np.ndarray,
        values: np.ndarray,
        wanted: np.ndarray,
        place: np.ndarray,
        nearest: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        """Predict a cell at the rows `wanted` from its `values` at the rows `seen`.

        It returns the estimates and their mean square error.
        """
        fixed, k = self.cycle.shape[1], len(nearest)
        near = self.anomalies[nearest].T.astype(float)
        # The prior mean is the nearest record, as far as records at that distance agree.
        correlation = self._correlation(nearest[0], place)
        guess = self.cycle @ self.loadings[nearest[0]] + correlation * near[:, 0]
        variances = np.mean(near**2, 0) + _TINY
        near /= np.sqrt(variances * k)
        # Even the closest of neighbours is expected to leave a tenth of the variance.
        variance = variances.mean() * (1 - 0.9 * correlation**2)
        persistence = np.clip(np.vdot(near[1:], near[:-1]) / len(near), 0, _MOST_PERSISTENCE)
        sizes = np.sqrt([_NEIGHBOURS_SHARE, 1 - _NEIGHBOURS_SHARE])
        table = np.column_stack([self.cycle, sizes[0] * near, sizes[1] * self.pcs])
        overlap = np.column_stack([table[seen], values - guess[seen]])
        white = _whitened(overlap, persistence ** np.diff(seen))
        gram = white.T @ white
        # A polar cell's annual cycle may lie far outside those of tropical records.
        fit = max(
            (_ridge(gram, len(seen), variance, self.precision, width) for width in _WIDTHS),
            key=lambda fit: fit.evidence,
        )
        cycle = self.cycle[wanted]
        overlap = overlap[:, fixed:] - overlap[:, :fixed] @ fit.climatologies
        predictors = table[wanted, fixed:] - cycle @ fit.climatologies[:, :-1]
        estimates = guess[wanted] + cycle @ fit.climatologies[:, -1] + predictors @ fit.slopes

        # The noise is measured against the neighbours' anomalies, which show how much trends,
        # seasons and the error of the climatology add at the wanted times.
        inside = fit.squares[:k].sum() + _PRIOR_COUNT * _NEIGHBOURS_SHARE
        ratio = fit.noise * (len(seen) - 1 + _PRIOR_COUNT) / inside
        # Given enough independent values, the residuals show that ratio without assuming red noise.
        spare = (len(seen) - fixed - fit.terms) * (1 - persistence**2) / (1 + persistence**2)
        if spare > 0 and (inside := np.sum(overlap[:, :k] ** 2)) > _TINY:
            residuals = overlap[:, -1] - overlap[:, :-1] @ fit.slopes
            found = residuals @ residuals / (1 - fit.terms / len(seen)) / inside
            ratio += (found - ratio) * spare / (spare + _MODEL_COUNT)
        moments = predictors.T @ predictors / len(predictors)
        noise = ratio * np.trace(moments[:k, :k])
        return estimates, float(noise + np.vdot(moments, fit.covariance))


def _whitened(table: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """The Prais–Winsten transform, given the correlation of each row's noise with the last's."""
    rho = correlations[:, None]
    return np.vstack([table[:1], (table[1:] - rho * table[:-1]) / np.sqrt(1 - rho**2)])


class _Posterior(NamedTuple):
    slopes: np.ndarray
    covariance: np.ndarray  # The covariance of the slopes.
    noise: float  # The variance of the noise.
    terms: float  # The effective number of slopes.
    climatologies: np.ndarray  # The loadings on the cycle of each predictor, and of the cell.
    squares: np.ndarray  # The sums of squares that those leave.
    evidence: float  # Twice the logarithm of the posterior probability, up to a constant.


def _ridge(
    gram: np.ndarray, count: int, variance: float, precision: np.ndarray, width: float
) -> _Posterior:
    """Regress the last series of `gram` on the cycle, which comes first, and on the predictors.

    `variance` is the prior guess of its own, and `width` widens the prior of its cycle.
    """
    fixed = len(precision)
    cycle = gram[:fixed, :fixed] + variance / width * precision
    climatologies = np.linalg.solve(cycle, gram[:fixed, fixed:])
    gram = gram[fixed:, fixed:] - gram[fixed:, :fixed] @ climatologies
    powers, axes = np.linalg.eigh(gram[:-1, :-1])
    moments, powers = axes.T @ gram[:-1, -1], powers.clip(0)
    gains = 1 / (powers + 1 / _RATIOS[:, None])
    prior, count = _PRIOR_COUNT * variance / (1 + _RATIOS), count - 1 + _PRIOR_COUNT
    # These are the means of the noise variance's inverse gamma posterior, for each ratio.
    noises = ((gram[-1, -1] - gains @ moments**2).clip(0) + prior) / (count - 2)
    evidence = np.log(gains / _RATIOS[:, None]).sum(1)
    evidence += _PRIOR_COUNT * np.log(prior) - count * np.log(noises)
    weights = np.exp((evidence - evidence.max()) / 2)
    total = evidence.max() + 2 * np.log(weights.sum()) - np.linalg.slogdet(cycle)[1]
    total -= fixed * np.log(width)  # Beside its determinant, a width has the prior 1/√width.
    weights /= weights.sum()
    each = (gains * moments) @ axes.T
    slopes = weights @ each
    covariance = (axes * ((weights * noises) @ gains)) @ axes.T
    covariance += ((each - slopes).T * weights) @ (each - slopes)
    noise, terms = weights @ noises, weights @ gains @ powers
    return _Posterior(slopes, covariance, noise, terms, climatologies, gram.diagonal(), total)

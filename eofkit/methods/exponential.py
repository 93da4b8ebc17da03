"""The exponential families: the values that each allows, its link and its loss."""

from __future__ import annotations

import dataclasses
from functools import partial

import numpy as np

from eofkit.checks import check_choice, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_ROW, Matrix
from eofkit.methods.base import Factors, Method, Problem, option
from eofkit.methods.shared.domain import require_within
from eofkit.methods.shared.family import SINGLE_LIMIT, Cells, Family

# A mean of 0, or a probability of 1, is moved by this much so that its link is finite.
_MARGIN = np.finfo(float).eps


@dataclasses.dataclass(frozen=True)
class Gaussian(Method):
    """The family whose deviance is the squared error, ``method="gaussian"``: classical EOFs."""

    name = "gaussian"

    def fit(self, problem: Problem) -> Factors:
        return problem.eofs()  # The intercepts are the means, which the preparation has removed.


@dataclasses.dataclass(frozen=True)
class _Discrete(Family):
    """A family with values, such as 0, whose own link is infinite. Its modes need a prior."""

    prior: float = option(1.0, check_number, 0, ends="()")

    def _prior_weight(self, cells: Cells, n: int, areas: np.ndarray) -> float:
        # Values that scatter less than the family's own, as fractions do, need less of a prior.
        expected = self._terms(cells.means, self._link(cells.means), True)[2]
        dispersion = min(1, (1 - 1 / n) * (areas @ cells.deviations**2) / (areas @ expected))
        # A pattern's value rests on n samples, and a PC's on the effective number of cells.
        return float(self.prior * dispersion * (1 / n + areas @ areas / areas.sum() ** 2))


@dataclasses.dataclass(frozen=True)
class Poisson(_Discrete):
    """Counts, with a log link: ``method="poisson"``.

    Parameters
    ----------
    max_iter, tol
        The fit ends when a step lowers the deviance by less than the share `tol`.
    prior : float
        The weight of the prior that draws the logarithm of each mean towards its cell's
        intercept. It keeps the modes small where counts are rare, and fades as the data grow.
    """

    name = "poisson"

    def _checked(self, values: Matrix) -> Matrix:
        high = self._require_not_negative(values)
        if (counts := values.fold(_count_fractional, PER_ROW)).any():
            raise EofkitError(
                f'method="{self.name}" needs counts, but {counts.sum():,} values are not whole '
                f"numbers (first in sample {(counts > 0).argmax() + 1:,}). Pass the numbers of "
                'events, not rates or means such as season= and missing="fill" give, or use '
                '.round() on small errors. For amounts, use method="gamma", or "nmf" if some are 0.'
            )
        return values.in_double() if high > SINGLE_LIMIT else values

    def _require_not_negative(self, values: Matrix) -> float:
        return require_within(values, self.name, "counts, which are never negative", 0)[1]

    def _with_pseudocounts(self, values: Matrix, n: int) -> Matrix:
        self._require_not_negative(values)
        return values.map(partial(np.add, self.prior / n))

    def _rough(self, values: np.ndarray) -> np.ndarray:
        return np.log(values + 0.5)

    def _link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, _MARGIN))

    def finish(self, product: np.ndarray) -> np.ndarray:
        return np.exp(product)

    def _terms(self, values: np.ndarray, theta: np.ndarray, slopes: bool) -> tuple[np.ndarray, ...]:
        mean = np.exp(theta)
        loss = np.subtract(mean, np.multiply(values, theta, out=theta), out=theta)
        return (loss, mean - values, mean) if slopes else (loss,)


@dataclasses.dataclass(frozen=True)
class Bernoulli(_Discrete):
    """Occurrence (0 or 1) and fractions, with a logit link: ``method="bernoulli"``.

    Parameters
    ----------
    max_iter, tol
        The fit ends when a step lowers the deviance by less than the share `tol`.
    prior : float
        The weight of the prior that draws each logit towards its cell's intercept. It keeps
        the modes small where they predict every outcome, and fades as the data grow.
    """

    name = "bernoulli"

    def _checked(self, values: Matrix) -> Matrix:
        require_within(values, self.name, "occurrences or fractions, from 0 to 1", 0, 1)
        return values

    def _with_pseudocounts(self, values: Matrix, n: int) -> Matrix:
        margin = self.prior / (n + 2 * self.prior)
        return self._checked(values).map(partial(_squeezed, margin))

    def _rough(self, values: np.ndarray) -> np.ndarray:
        return 4 * values

    def _first_maps(self, cells: Cells, patterns: np.ndarray) -> np.ndarray:
        return np.column_stack([self._link(cells.means), patterns])

    def _link(self, mean: np.ndarray) -> np.ndarray:
        mean = np.clip(mean, _MARGIN, 1 - _MARGIN)
        return np.log(mean / (1 - mean))

    def finish(self, product: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # Land is NaN.
            return np.exp(-np.logaddexp(0, -product))

    def _terms(self, values: np.ndarray, theta: np.ndarray, slopes: bool) -> tuple[np.ndarray, ...]:
        # This works with the likelier outcome, so nothing overflows and rare events keep digits.
        odds = np.exp(-np.abs(theta))
        likelier, miss = 1 / (1 + odds), ~np.signbit(theta) - values
        loss = miss * theta - np.log(likelier)
        if not slopes:
            return (loss,)
        rarer = odds * likelier
        return loss, miss - np.copysign(rarer, theta), rarer * likelier


@dataclasses.dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts whose spread grows with their mean: ``method="gamma"``.

    Parameters
    ----------
    max_iter, tol
        The fit ends when a step lowers the deviance by less than the share `tol`.
    link : {"log", "inverse"}
        What is of low rank: the logarithm of the mean, or its reciprocal (the natural parameter,
        but for its sign). With "inverse", the patterns are fractions of the intercept, and some
        of the modes alone may give no positive mean.
    """

    link: str = option("log", check_choice, ("log", "inverse"))

    name = "gamma"

    def _checked(self, values: Matrix) -> Matrix:
        wanted = 'amounts above 0 (for amounts with zeros, try method="nmf")'
        low, high = require_within(values, self.name, wanted, np.finfo(float).tiny)
        return values if self.link == "log" and 1e-15 < low < high < 1e15 else values.in_double()

    def _rough(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)

    def _first_maps(self, cells: Cells, patterns: np.ndarray) -> np.ndarray:
        if self.link == "log":
            return super()._first_maps(cells, patterns)
        return np.column_stack([1 / cells.means, 0 * patterns])  # The link must be positive.

    def _link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean) if self.link == "log" else 1 / mean

    def _link_unit(self, intercepts: np.ndarray) -> np.ndarray:
        return super()._link_unit(intercepts) if self.link == "log" else intercepts

    def finish(self, product: np.ndarray) -> np.ndarray:
        if self.link == "log":
            return np.exp(product)
        return 1 / np.where(product > 0, product, np.nan)

    def _terms(self, values: np.ndarray, theta: np.ndarray, slopes: bool) -> tuple[np.ndarray, ...]:
        if self.link == "log":
            ratio = values * np.exp(-theta)
            return (ratio + theta, 1 - ratio, ratio) if slopes else (ratio + theta,)
        loss = values * theta - np.log(theta)
        return (loss, values - 1 / theta, theta**-2) if slopes else (loss,)


def _count_fractional(block: np.ndarray) -> np.ndarray:
    """For each row, how many values are further from a whole number than rounding explains."""
    return (np.abs(block - np.rint(block)) > 2 * np.finfo(block.dtype).eps * block).sum(1)


def _squeezed(margin: float, values: np.ndarray) -> np.ndarray:
    return values * (1 - 2 * margin) + margin

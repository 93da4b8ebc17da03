"""PCA for counts, occurrences and amounts (Collins, Dasgupta and Schapire, 2001).

The link of each value's mean is an intercept for its cell plus a low-rank matrix, Θ = 1 bᵀ + U Vᵀ,
which minimises the area-weighted deviance. Counts and occurrences add a prior that shrinks U Vᵀ,
because their likelihood alone rises for ever wherever the modes can separate the zeros.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_COLUMN, PER_ROW, Matrix, Per
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import Extra, Factors, Method, Problem
from eofkit.methods.domain import require_within
from eofkit.methods.glm import Model, principal_axes, prior_precisions, with_ones
from eofkit.methods.lowrank import Iteration, as_factors
from eofkit.settings import require_memory

# Beyond this ratio to the deviance, float32 loses it among the terms of the likelihood.
_SINGLE_LIMIT = 1e3
# A mean of 0, or a probability of 1, is moved by this much so that its link is finite.
_MARGIN = np.finfo(float).eps


@dataclasses.dataclass(frozen=True)
class Gaussian(Method):
    """The family whose deviance is the squared error, ``method="gaussian"``: classical EOFs."""

    name = "gaussian"

    def fit(self, problem: Problem) -> Factors:
        return problem.eofs()  # The intercepts are the means, which the preparation has removed.


class _Cells(NamedTuple):
    """What one pass tells of each cell. The losses are sums over time."""

    means: np.ndarray
    deviations: np.ndarray  # 0 where the cell is constant.
    saturated: np.ndarray  # The least loss that any model has.
    null: np.ndarray  # How much more the intercept alone has: half the null deviance.
    centres: np.ndarray  # The mean of the rough link.


@dataclasses.dataclass(frozen=True)
class _Family(Method):
    """The fit. A family gives its link, its loss (−log likelihood), and that loss's slopes."""

    max_iter: int = 500
    tol: float = 1e-5

    nested = False
    raw_values = True
    linear = False
    link_scale = True

    def __post_init__(self) -> None:
        self._check_stopping()

    def _checked(self, values: Matrix) -> Matrix:
        """The values in the precision that they need, after a check that they are allowed."""
        raise NotImplementedError

    def _link(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _rough(self, values: np.ndarray) -> np.ndarray:
        """A link of single values that noise does not dominate, to start from."""
        raise NotImplementedError

    def _terms(self, values: np.ndarray, theta: np.ndarray, slopes: bool) -> tuple[np.ndarray, ...]:
        """The loss and, with `slopes`, its first and second derivatives in θ."""
        raise NotImplementedError

    def _first_maps(self, cells: _Cells, patterns: np.ndarray) -> np.ndarray:
        """The maps to start from, given the patterns of the rough link."""
        return np.column_stack([cells.centres, patterns])

    def _prior_weight(self, cells: _Cells, n: int, areas: np.ndarray) -> float:
        """The weight of the prior, for `n` samples of cells with these areas."""
        return 0.0

    def _link_unit(self, intercepts: np.ndarray) -> np.ndarray:
        """What each cell's link is divided by, so that the patterns have no units."""
        return np.ones_like(intercepts)

    def _with_pseudocounts(self, values: Matrix, n: int) -> Matrix:
        """The values as eofkit 0.1.0 fitted them in a record of `n` samples, for its results."""
        return self._checked(values)

    def fit(self, problem: Problem) -> Factors:
        _refuse_standardize(problem, self.name)
        (n, p), areas = problem.anomalies.shape, problem.areas
        require_memory(32 * (n + p) * (problem.count + 1) ** 2, f'method="{self.name}"')
        values = self._checked(problem.anomalies)
        cells = self._survey(values)
        # A constant cell is fitted by its intercept alone, and says nothing about the modes.
        varying = cells.deviations > 0
        if not areas @ varying:
            raise EofkitError(
                "Every cell is constant in time, so there are no modes. Check the variable, the "
                "region and the sample dimension."
            )
        if not varying.all():
            values = values.select(columns=varying).hold()
        if areas @ cells.null < n * (areas @ varying) / _SINGLE_LIMIT:
            values = values.in_double()
        series, varying_maps, precisions, varying_residual, details = self._optimum(
            dataclasses.replace(problem, anomalies=values, areas=areas[varying]),
            _Cells(*(member[varying] for member in cells)),
        )
        maps, residual = np.zeros((p, series.shape[1])), np.zeros(p)
        maps[:, 0] = self._link(cells.means)
        maps[varying], residual[varying] = varying_maps, varying_residual
        intercepts = maps @ series.mean(0)
        pcs, patterns = principal_axes(series, maps / self._link_unit(intercepts)[:, None], areas)
        pcs, patterns = pcs[:, 1:], patterns[:, 1:]
        # The deviance removed in a cell is shared among the modes as its link's variance is.
        removed, squares = 2 * areas * np.maximum(cells.null - residual, 0), (patterns**2).sum(1)
        deviance_weights = np.divide(removed, squares, out=np.zeros(p), where=squares > 0)
        return as_factors(
            dataclasses.replace(problem, anomalies=problem.anomalies.in_double()),
            pcs,
            patterns.T,
            variances=deviance_weights @ patterns**2 / (n - 1),
            total_variance=float(2 * areas @ cells.null / (n - 1)),
            deviations=cells.deviations,
            extras={
                "intercept": Extra(("cell",), intercepts, "Intercept of the link of {}"),
                "deviance": Extra(("cell",), 2 * residual / n, "Mean deviance of {}"),
            },
            state={
                "maps": maps,
                "precisions": precisions,
                "to_pcs": np.linalg.lstsq(series, pcs)[0],
                "intercepts": intercepts,
                "means": cells.means,
                "deviance_weights": deviance_weights,
            },
            details=details,
        )

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        state, values = factors.state, problem.anomalies.in_double()
        if "intercepts" in state:
            values = self._checked(values)
            maps, precisions, to_pcs = state["maps"], state["precisions"], state["to_pcs"]
        else:
            # A result of eofkit 0.1.0 has neither intercepts nor a prior on its PCs.
            values = self._with_pseudocounts(values, int(state["samples"][0]))
            to_pcs = np.vstack([state["start"], np.eye(len(state["start"]))])
            maps, precisions = state["maps"] @ to_pcs.T, np.zeros(len(to_pcs))
        start = with_ones(np.zeros((values.shape[0], to_pcs.shape[1])))
        with serial_blas():
            model = Model(self._terms, values, problem.areas)
            return model.solve(start, maps, precisions, self.name) @ to_pcs

    def expand(
        self, factors: Factors, pcs: np.ndarray, runs: Callable[[str], list[slice]]
    ) -> tuple[np.ndarray, np.ndarray]:
        if (intercepts := factors.state.get("intercepts")) is None:
            return pcs, factors.patterns
        maps = factors.patterns * self._link_unit(intercepts)
        return with_ones(pcs), np.vstack([intercepts, maps])

    def _survey(self, values: Matrix) -> _Cells:
        n = values.shape[0]
        outputs = [*[PER_COLUMN] * 4, Per("column", np.minimum), Per("column", np.maximum)]
        found = values.in_double().fold(self._survey_tile, outputs)
        sums, squares, saturated, rough, low, high = found
        means, varying = sums / n, low < high
        deviations = np.sqrt(np.maximum(squares - sums * means, 0) / (n - 1))
        # The loss is linear in the value, so the mean alone gives that of the null model.
        null = np.maximum(n * self._least_loss(means) - saturated, 0)
        return _Cells(means, deviations * varying, saturated, null * varying, rough / n)

    def _survey_tile(self, block: np.ndarray) -> tuple[np.ndarray, ...]:
        terms = block, block**2, self._least_loss(block), self._rough(block)
        return *(term.sum(0) for term in terms), block.min(0), block.max(0)

    def _least_loss(self, values: np.ndarray) -> np.ndarray:
        return self._terms(values, self._link(values), False)[0]

    def _start(self, problem: Problem, cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
        """The series and maps of a classical analysis of the rough link."""
        values, areas = problem.anomalies, problem.areas
        centres = cells.centres.astype(values.dtype)
        rough = values.map(self._rough).map(np.subtract, by_column=[centres], writes=True).hold()
        # Rounding in the centres would otherwise count as one more mode.
        noise = np.finfo(values.dtype).eps * np.sqrt(values.shape[0] * areas @ cells.centres**2)
        classical = dataclasses.replace(
            problem, anomalies=rough, weights=np.sqrt(areas), noise=noise
        ).eofs()
        return with_ones(classical.pcs), self._first_maps(cells, classical.patterns.T)

    def _optimum(
        self, problem: Problem, cells: _Cells
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, str]]:
        """The series, maps, precisions of the series, half deviance of each cell, and details."""
        n, areas = problem.anomalies.shape[0], problem.areas
        model = Model(self._terms, problem.anomalies, areas)
        series, maps = self._start(problem, cells)
        weight = self._prior_weight(cells, n, areas)
        floor = 1e-3 * min(areas @ cells.null, n * areas.sum())  # An exact fit must end too.
        with Iteration(self.name, self.max_iter, self.tol) as steps:
            for _ in steps:
                series, maps = principal_axes(series, maps, areas)
                precisions = weight * prior_precisions(series, maps, areas, 1)
                maps, _, by_cell = model.step(series, maps, 1, precisions)
                series, maps = principal_axes(series, maps, areas)
                precisions = weight * prior_precisions(series, maps, areas, 0)
                series, costs, by_time = model.step(series, maps, 0, precisions)
                left = abs(costs.sum() - areas @ cells.saturated) + floor
                if steps.converged((by_time.sum() + areas @ by_cell) / left):
                    break
            # The fit ends as `project` does, so that projecting the data gives the PCs back.
            model = Model(self._terms, problem.anomalies.in_double(), areas)
            series = model.solve(series, maps, precisions, self.name)
            (losses,) = model.sums(series, maps, 1, 0)
        return series, maps, precisions, np.maximum(losses - cells.saturated, 0), steps.details


@dataclasses.dataclass(frozen=True)
class _Discrete(_Family):
    """A family with values, such as 0, whose own link is infinite. Its modes need a prior."""

    prior: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("prior", 0, ends="()")

    def _prior_weight(self, cells: _Cells, n: int, areas: np.ndarray) -> float:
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
        return values.in_double() if high > _SINGLE_LIMIT else values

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

    def _first_maps(self, cells: _Cells, patterns: np.ndarray) -> np.ndarray:
        return np.column_stack([self._link(cells.means), patterns])

    def _link(self, mean: np.ndarray) -> np.ndarray:
        mean = np.clip(mean, _MARGIN, 1 - _MARGIN)
        return np.log(mean / (1 - mean))

    def finish(self, product: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # Land is NaN.
            return np.exp(-np.logaddexp(0, -product))

    def _terms(self, values: np.ndarray, theta: np.ndarray, slopes: bool) -> tuple[np.ndarray, ...]:
        # In terms of the likelier outcome, so that nothing overflows and rare events keep digits.
        odds = np.exp(-np.abs(theta))
        likelier, miss = 1 / (1 + odds), ~np.signbit(theta) - values
        loss = miss * theta - np.log(likelier)
        if not slopes:
            return (loss,)
        rarer = odds * likelier
        return loss, miss - np.copysign(rarer, theta), rarer * likelier


@dataclasses.dataclass(frozen=True)
class Gamma(_Family):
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

    link: str = "log"

    name = "gamma"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("link", ("log", "inverse"))

    def _checked(self, values: Matrix) -> Matrix:
        wanted = 'amounts above 0 (for amounts with zeros, try method="nmf")'
        low, high = require_within(values, self.name, wanted, np.finfo(float).tiny)
        return values if self.link == "log" and 1e-15 < low < high < 1e15 else values.in_double()

    def _rough(self, values: np.ndarray) -> np.ndarray:
        return np.log(values)

    def _first_maps(self, cells: _Cells, patterns: np.ndarray) -> np.ndarray:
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


def _refuse_standardize(problem: Problem, name: str) -> None:
    varying = problem.weights > 0
    sizes = np.sqrt(problem.anomalies.column_squares())[varying] / problem.scale[varying]
    if np.ptp(problem.scale[varying]) > 0 and np.ptp(sizes) < 1e-6 * sizes.max() and len(sizes) > 2:
        raise EofkitError(
            f'The likelihood of method="{name}" sets the weight of each value, so it cannot be '
            "combined with standardize. Leave that out."
        )

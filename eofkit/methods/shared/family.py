"""PCA for counts, occurrences and amounts (Collins, Dasgupta and Schapire, 2001).

The link of each value's mean is an intercept for its cell plus a low-rank matrix, Θ = 1 bᵀ + U Vᵀ,
which minimises the area-weighted deviance. Counts and occurrences add a prior that shrinks U Vᵀ,
because their likelihood alone rises for ever wherever the modes can separate the zeros.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eofkit.checks import check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_COLUMN, Matrix, Per
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared.glm import Model, principal_axes, prior_precisions, with_ones
from eofkit.methods.shared.lowrank import Iteration, as_factors
from eofkit.settings import require_memory

# Beyond this ratio to the deviance, float32 loses it among the terms of the likelihood.
SINGLE_LIMIT = 1e3


class Cells(NamedTuple):
    """What one pass tells of each cell. The losses are sums over time."""

    means: np.ndarray
    deviations: np.ndarray  # 0 where the cell is constant.
    saturated: np.ndarray  # The least loss that any model has.
    null: np.ndarray  # Half the null deviance: the further loss of the intercept alone.
    centres: np.ndarray  # The mean of the rough link.


@dataclasses.dataclass(frozen=True)
class Family(Method):
    """The fit. A family gives its link, its loss (−log likelihood), and that loss's slopes."""

    max_iter: int = option(500, check_count, 1)
    tol: float = option(1e-5, check_number, 0, ends="()")

    nested = False
    raw_values = True
    linear = False
    link_scale = True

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

    def _first_maps(self, cells: Cells, patterns: np.ndarray) -> np.ndarray:
        """The maps to start from, given the patterns of the rough link."""
        return np.column_stack([cells.centres, patterns])

    def _prior_weight(self, cells: Cells, n: int, areas: np.ndarray) -> float:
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
        if areas @ cells.null < n * (areas @ varying) / SINGLE_LIMIT:
            values = values.in_double()
        series, varying_maps, precisions, varying_residual, details = self._optimum(
            dataclasses.replace(problem, anomalies=values, areas=areas[varying]),
            Cells(*(member[varying] for member in cells)),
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

    def means(self, factors: Factors) -> np.ndarray | None:
        return factors.state.get("means")  # A result of eofkit 0.1.0 has none.

    def variance_weights(self, factors: Factors) -> np.ndarray | None:
        """The modes share the deviance, and not the variance of the link."""
        return factors.state.get("deviance_weights")

    def _survey(self, values: Matrix) -> Cells:
        n = values.shape[0]
        outputs = [*[PER_COLUMN] * 4, Per("column", np.minimum), Per("column", np.maximum)]
        found = values.in_double().fold(self._survey_tile, outputs)
        sums, squares, saturated, rough, low, high = found
        means, varying = sums / n, low < high
        deviations = np.sqrt(np.maximum(squares - sums * means, 0) / (n - 1))
        # The loss is linear in the value, so the mean alone gives that of the null model.
        null = np.maximum(n * self._least_loss(means) - saturated, 0)
        return Cells(means, deviations * varying, saturated, null * varying, rough / n)

    def _survey_tile(self, block: np.ndarray) -> tuple[np.ndarray, ...]:
        terms = block, block**2, self._least_loss(block), self._rough(block)
        return *(term.sum(0) for term in terms), block.min(0), block.max(0)

    def _least_loss(self, values: np.ndarray) -> np.ndarray:
        return self._terms(values, self._link(values), False)[0]

    def _start(self, problem: Problem, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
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
        self, problem: Problem, cells: Cells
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


def _refuse_standardize(problem: Problem, name: str) -> None:
    varying = problem.weights > 0
    sizes = np.sqrt(problem.anomalies.column_squares())[varying] / problem.scale[varying]
    if np.ptp(problem.scale[varying]) > 0 and np.ptp(sizes) < 1e-6 * sizes.max() and len(sizes) > 2:
        raise EofkitError(
            f'The likelihood of method="{name}" sets the weight of each value, so it cannot be '
            "combined with standardize. Leave that out."
        )

"""The fitted preparation: everything between a dataset and its anomalies, as small arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.clock import YEAR
from eofkit.grid.samples import Samples
from eofkit.grid.space import Space
from eofkit.linalg.matrix import Matrix
from eofkit.methods.base import Factors, Problem
from eofkit.prepare.design import Design, base_rows

# Small matrices gain nothing from float32, and squares of values beyond these limits leave it.
_SMALL = 200_000
_SINGLE_RANGE = 1e-10, 1e10


@dataclasses.dataclass(frozen=True, eq=False)
class Preparation:
    """With n rows, p cells, m vectors in time, s series, f fields and g known patterns."""

    recipe: dict[str, Any]  # The options, as plain values.
    space: Space
    samples: Samples
    design: Design
    dtype: np.dtype  # Of the input, as floating point.
    noise: float  # Weighted singular values below this are the input's rounding.
    notes: tuple[str, ...]
    coefficients: np.ndarray  # m×p
    series: np.ndarray  # n×s
    patterns: np.ndarray  # g×p
    amplitudes: np.ndarray  # n×g
    areas: np.ndarray  # p: a
    scale: np.ndarray  # p: s
    deviations: np.ndarray  # p: standard deviation of the anomalies; 0 at constant cells.
    ranges: np.ndarray  # p: largest less smallest value of the input.
    offset: np.ndarray | None = None  # p: the record's mean anomaly from the base years.
    global_means: np.ndarray | None = None  # n×f

    @property
    def weights(self) -> np.ndarray:
        return np.sqrt(self.areas) / self.scale * (self.deviations > 0)

    @property
    def season(self) -> tuple[int, ...] | None:
        return self.recipe["season"] and tuple(self.recipe["season"])

    @property
    def base(self) -> tuple[int, int] | None:
        return self.recipe["base"] and tuple(self.recipe["base"])

    @property
    def invalid(self) -> Any:
        return self.recipe["invalid"]

    @property
    def is_dimensionless(self) -> bool:
        balanced = self.recipe["balance"] and len(self.space.fields) > 1
        return bool(self.recipe["standardize"] or balanced)

    def placed(self, samples: Samples, or_else: Callable[[], str] = str) -> Samples:
        """Other `samples`, at the times at which the fitted climatology and trend apply to them.

        If those do not apply, the error ends with a further remedy from `or_else`.
        """
        mine, theirs = self.samples.clock, samples.clock
        if self.design.anomaly in ("monthly", "harmonic") and mine and theirs:
            if theirs.period.months > max(mine.period.months, 1) and mine.resolution < YEAR:
                raise EofkitError(
                    f"These are means over {theirs.period.months} months, and the fitted "
                    f"climatology is of shorter steps. Pass the months{or_else()}."
                )
        samples = samples.placed_like(self.samples)
        if problem := self.design.lacking(samples):
            raise EofkitError(f"{problem}{or_else()}.")
        return samples

    def without_climatology(self) -> Preparation:
        """For data that are anomalies already. Trend, series and global mean are still removed."""
        return dataclasses.replace(
            self,
            design=dataclasses.replace(self.design, anomaly=None),
            coefficients=self.coefficients[self.design.n_cycle :],
        )

    def pc_shift(self, pcs: np.ndarray) -> np.ndarray:
        """What to add to the fitted `pcs` for them to average 0 over the base years."""
        rows = base_rows(self.samples, self.base)
        return np.zeros(pcs.shape[1], pcs.dtype) if rows is None else -np.nanmean(pcs[rows], 0)

    def corrected(self, factors: Factors) -> Preparation:
        """With the climatology and trend of a method that does not trust least squares."""
        coefficients = self.coefficients + factors.correction
        if self.offset is None:
            return dataclasses.replace(self, coefficients=coefficients)
        # The base years' mean is spoilt too. Take it from the fit, leaving the sum as it was.
        offset = self.pc_shift(factors.pcs) @ factors.patterns
        coefficients[: self.design.n_means] += self.offset - offset
        return dataclasses.replace(self, coefficients=coefficients, offset=offset)

    def problem(self, anomalies: Matrix, samples: Samples | None = None, **asked: Any) -> Problem:
        """The Problem of the fitted anomalies, or of those of other `samples`."""
        fitted = samples is None
        return Problem(
            anomalies,
            self.areas,
            self.scale,
            self.weights,
            (self.samples if samples is None else samples).runs,
            self.space.neighbours,
            self.design.vectors(self.samples, self.series) if fitted else None,
            self.noise,
            self.design.anomaly is not None,
            base_rows(self.samples, self.base) if fitted else None,
            **asked,
        )


def field_indicators(space: Space) -> np.ndarray:
    """f×p: 1 in each field's own columns."""
    return np.repeat(np.eye(len(space.fields)), [len(f.cells) for f in space.fields], axis=1)


def in_safe_precision(
    matrix: Matrix, ranges: np.ndarray, space: Space, standardize: bool
) -> Matrix:
    """`matrix`, widened to float64 if it is small or float32 would overflow or underflow."""
    sizes = np.array([ranges[at].max() for at in space.columns])
    smallest = (ranges[ranges > 0] if standardize else sizes).min(initial=np.inf)
    safe = _SINGLE_RANGE[0] < smallest and sizes.max() < _SINGLE_RANGE[1]
    return matrix if safe and matrix.shape[0] * matrix.shape[1] > _SMALL else matrix.in_double()

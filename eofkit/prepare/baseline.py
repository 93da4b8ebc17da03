"""Annual cycle, trend and known series: one least-squares fit on a few vectors in time."""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.linalg.matrix import Matrix
from eofkit.prepare.survey import time_basis
from eofkit.settings import fits_in_memory

CYCLE_NOTICE = "The annual cycle"
HARMONICS = 3
_EXTRAPOLATION = 0.1
_CELLS_DRAWN = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The vectors as functions of time, so that they can be evaluated for another record."""

    anomaly: str | None
    months: tuple[int, ...]  # Those that a monthly climatology has.
    degree: int
    span: tuple[float, float]  # Of the record, in elapsed time.
    dated: bool
    # The means of the trend and series vectors, which are removed from them.
    centre: tuple[float, ...] = ()

    @classmethod
    def of(cls, samples: Samples, anomaly: str | None, degree: int, series: np.ndarray) -> Design:
        """The design for the rows in use of `samples`. `series` has a column for each known one."""
        months: tuple[int, ...] = ()
        if anomaly in ("monthly", "harmonic"):
            clock = samples.dated(f'anomaly="{anomaly}"')
            months = tuple(np.unique(clock.months[samples.steps]).tolist())
            if len(months) == 1 and clock.step_days.min(initial=999) > 300:
                anomaly = "mean"  # One sample a year has no cycle, and harmonics would fit noise.
        times = _elapsed(samples)
        dated = samples.clock is not None and samples.clock.stamps is not None
        design = cls(anomaly, months, degree, (float(times.min()), float(times.max())), dated)
        if degree and not design.span[0] < design.span[1]:
            raise EofkitError("detrend needs more than one time. Leave it out, or give a record.")
        centre = design._others(samples, series).mean(0)
        return dataclasses.replace(design, centre=tuple(centre.tolist()))

    def cycle(self, samples: Samples) -> np.ndarray:
        """The vectors of the climatology."""
        if self.anomaly in (None, "mean"):
            return np.ones((len(samples), int(self.anomaly == "mean")))
        clock = samples.dated(f'anomaly="{self.anomaly}"')
        months = clock.months[samples.steps]
        if absent := sorted(set(months.tolist()) - set(self.months)):
            raise EofkitError(
                f"The fitted climatology has the months {list(self.months)}, but not {absent}. "
                'Select those months, or pass climatology="own".'
            )
        if self.anomaly == "monthly":
            return (months[:, None] == self.months).astype(float)
        phases = 2 * np.pi * np.outer(clock.elapsed[samples.steps] % 1, np.arange(1, HARMONICS + 1))
        return np.column_stack([np.ones(len(samples)), np.cos(phases), np.sin(phases)])

    def vectors(self, samples: Samples, series: np.ndarray) -> np.ndarray:
        """n×m: climatology, then trend, then series."""
        return np.hstack([self.cycle(samples), self._others(samples, series) - self.centre])

    def _others(self, samples: Samples, series: np.ndarray) -> np.ndarray:
        if not self.degree:
            return series
        start, end = self.span
        scaled = (2 * _elapsed(samples) - start - end) / (end - start)
        return np.hstack([np.polynomial.legendre.legvander(scaled, self.degree)[:, 1:], series])

    def check_reach(self, samples: Samples) -> None:
        """Refuse times at which the fitted trend is a guess."""
        if not self.degree:
            return
        times, (start, end) = _elapsed(samples), self.span
        dated = samples.clock is not None and samples.clock.stamps is not None
        beyond = max(start - times.min(), times.max() - end)
        if dated != self.dated or beyond > _EXTRAPOLATION * (end - start) * (1 + 1e-9):
            record = " to ".join(samples.describe(samples.rows[i]) for i in (0, -1))
            raise EofkitError(
                f"The trend was fitted from {start:.1f} to {end:.1f}, and is not extrapolated by "
                f"more than a tenth of that; these data run from {record}. Pass "
                'climatology="own" to refit it, or select times nearer the fitted record.'
            )


def _elapsed(samples: Samples) -> np.ndarray:
    clock = samples.clock
    return samples.steps.astype(float) if clock is None else clock.elapsed[samples.steps]


def base_rows(samples: Samples, base: tuple[int, int] | None) -> np.ndarray | None:
    """Which rows lie in the years of the climatology."""
    if base is None:
        return None
    years = None if samples.clock is None or samples.clock.doubt else samples.clock.years
    years = (samples.dated("base").years if years is None else years)[samples.steps]  # type: ignore[index]
    if base[0] < years.min() or base[1] > years.max():
        raise EofkitError(
            f"base={base} is not covered by the record, which runs from {years.min()} to "
            f"{years.max()}. Choose years within it, or pass base=None for the whole record."
        )
    rows = (years >= base[0]) & (years <= base[1])
    if not rows.any():
        raise EofkitError(f"The record has no samples in base={base}. Choose other years.")
    return rows


def check_base_is_whole(samples: Samples, base: tuple[int, int]) -> None:
    """A record that starts or ends within a base year would tilt the climatology."""
    if samples.clock is None or samples.clock.stamps is None:
        return
    clock = samples.clock
    if np.median(clock.step_days) > 300:
        return
    have = clock.month_counts
    first, last = base[0] * 12 + (have % 12).min(), base[1] * 12 + (have % 12).max()
    if first < have[0] or last > have[-1]:
        raise EofkitError(
            f"base={base} is not covered by the record, which runs from {clock.describe(0)} to "
            f"{clock.describe(-1)}. Choose whole years within it, or pass base=None."
        )


def estimator(vectors: np.ndarray, n_cycle: int, base: np.ndarray | None) -> np.ndarray:
    """The m×n matrix that turns data into coefficients."""
    joint = _inverse(vectors)
    if base is None:
        return joint
    # Trend and series stay as fitted on the whole record; the cycle is refitted without them.
    cycle, others = vectors[:, :n_cycle], vectors[:, n_cycle:]
    if np.linalg.matrix_rank(cycle[base]) < np.linalg.matrix_rank(cycle):
        raise EofkitError(
            "The base years lack some of the record's months, so they give no climatology for "
            "them. Choose more years."
        )
    refit = _inverse(cycle * base[:, None])
    return np.vstack([refit - (refit @ others) @ joint[n_cycle:], joint[n_cycle:]])


def _inverse(vectors: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(vectors, axis=0)
    sizes[sizes == 0] = 1
    if vectors.shape[1] <= 1:
        return (vectors / sizes**2).T
    return np.linalg.pinv(vectors / sizes, 1e-9) / sizes[:, None]


def cycle_notice(anomalies: Matrix, weights: np.ndarray, samples: Samples) -> str:
    """What to tell a user whose anomalies are mostly the annual cycle, or nothing."""
    clock = samples.clock
    if clock is None or clock.stamps is None or np.ptp(clock.elapsed) < 1.4:
        return ""
    months = clock.months[samples.steps]
    indicators = months[:, None] == np.unique(months)
    unit = indicators / np.sqrt(indicators.sum(0))
    # Monthly means explain this much of pure noise, which would flag every short record.
    chance = (unit.shape[1] - 1) / (len(unit) - 1)
    if not 0 < chance < 0.7:
        return ""
    weighted = anomalies.scaled(weights)
    # A few cells clear most data without a full pass.
    if anomalies.shape[1] > 16 * _CELLS_DRAWN and fits_in_memory(16 * len(unit) * _CELLS_DRAWN):
        drawn = weighted.sketch(_CELLS_DRAWN)
        if np.linalg.norm(unit.T @ drawn) ** 2 < 0.08 * _CELLS_DRAWN:
            return ""
    share = np.linalg.norm(weighted.tdot(unit)) ** 2 / weighted.column_squares().sum()
    if (share - chance) / (1 - chance) <= 0.25:
        return ""
    return (
        f"{CYCLE_NOTICE} holds {share:.0%} of the variance, so the leading modes mostly show the "
        'seasons. Pass anomaly="monthly" to remove it, or anomaly="mean" to keep it.'
    )


def subtract(matrix: Matrix, vectors: np.ndarray, coefficients: np.ndarray) -> Matrix:
    """Lazily, ``matrix − vectors @ coefficients``, without float32 losing digits to the mean."""
    if not vectors.shape[1]:
        return matrix
    mean = vectors.mean(0) @ coefficients
    coarse = mean.astype(matrix.dtype)
    basis = time_basis(vectors)
    if basis.shape[1] == 1:
        fine = (mean - coarse).astype(matrix.dtype)
        return matrix.map(_less_mean, by_column=[coarse, fine], writes=True)
    left = basis.astype(matrix.dtype)
    rest = (basis[:, 1:].conj().T @ (vectors - vectors.mean(0)) / len(basis)) @ coefficients
    right = np.vstack([mean - coarse, rest]).T.astype(matrix.dtype, order="C")
    return matrix.map(_less_fit, by_row=[left], by_column=[coarse, right], writes=True)


def _less_mean(
    block: np.ndarray, coarse: np.ndarray, fine: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    out = np.subtract(block, coarse, out=out)
    out -= fine
    return out


def _less_fit(
    block: np.ndarray,
    left: np.ndarray,
    coarse: np.ndarray,
    right: np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    out = np.subtract(block, coarse, out=out)
    out -= left @ right.T
    return out

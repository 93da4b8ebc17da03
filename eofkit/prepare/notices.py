"""Telling the user of an annual or a diurnal cycle that is left in the anomalies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eofkit.grid.samples import Samples
from eofkit.linalg.matrix import Matrix
from eofkit.prepare import baseline
from eofkit.prepare.baseline import CYCLE_NOTICE, Design
from eofkit.prepare.survey import time_basis
from eofkit.settings import fits_in_memory

_ANNUAL, _DIURNAL = CYCLE_NOTICE
_CELLS_DRAWN = 64
# Where noise alone would give more than this share, a record is too short to tell.
_MOST_CHANCE = 0.7


def annual_notice(anomalies: Matrix, weights: np.ndarray, samples: Samples) -> str:
    """What to tell a user whose anomalies are mostly the annual cycle, or nothing."""
    clock = samples.clock
    if clock is None or clock.stamps is None or np.ptp(clock.elapsed) < 1.4:
        return ""
    months = clock.months[samples.steps]
    indicators = months[:, None] == np.unique(months)
    unit = indicators / np.sqrt(indicators.sum(0))
    # Monthly means explain this much of pure noise, which would flag every short record.
    chance = (unit.shape[1] - 1) / (len(unit) - 1)
    if not 0 < chance < _MOST_CHANCE:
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
        f"{_ANNUAL} holds {share:.0%} of the variance, so the leading modes mostly show the "
        f'seasons. {_remedy(samples)}, or pass anomaly="mean" to keep it.'
    )


def _remedy(samples: Samples) -> str:
    anomaly = "harmonic" if baseline.is_submonthly(samples) else "monthly"
    if samples.clock is not None and not samples.clock.doubt:
        if Design.of(samples, anomaly, 0, np.empty((len(samples), 0))).too_thin(samples):
            return "Use a longer record, from which it can be removed"
    return f'Pass anomaly="{anomaly}" to remove it'


class Remnant(NamedTuple):
    """A cycle that a climatology leaves in sub-monthly data. The survey sums against it."""

    name: str
    vectors: np.ndarray  # For all the samples.
    chance: float  # The share of the variance that weather alone may have along them.

    def unit(self, used: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Orthonormal columns for the part of the cycle that the `fitted` vectors do not span."""
        known, whole = time_basis(fitted), time_basis(np.hstack([fitted, self.vectors[used]]))
        beyond = np.linalg.svd(known.T @ whole)[2][known.shape[1] :]
        return whole @ beyond.T / np.sqrt(len(whole))

    def notice(self, share: float, samples: Samples) -> str:
        if share - self.chance <= 0.05 * (1 - self.chance):
            return ""
        return (
            f"{self.name} holds {share:.0%} of the variance, so a leading mode may only show "
            f"that. {_remedy(samples)}."
        )


def remnants(samples: Samples, anomaly: str | None, unstated: bool) -> Iterator[Remnant]:
    """Those to look for. A user who states "mean" keeps the cycles on purpose."""
    if not (unstated or anomaly == "monthly") or not baseline.is_submonthly(samples):
        return
    if times := baseline.times_of_day(samples):
        # Two harmonics hold most of the cycle, and cost far less than a vector for each hour.
        # Noise has a share of one over the samples for each, and twice that is seldom seen.
        if (chance := 2 * min(len(times), 5) / len(samples)) < _MOST_CHANCE:
            yield Remnant(_DIURNAL, baseline.diurnal_harmonics(samples, 4), chance)
    if anomaly == "monthly":
        # Weather persists, so a month holds only a few independent values of a slope.
        months = len(np.unique(samples.dated("anomaly").month_counts))
        if (chance := 2 * baseline.HARMONICS / (3 * months)) < _MOST_CHANCE:
            name = f"{_ANNUAL} within each month, a sawtooth,"
            yield Remnant(name, baseline.annual_harmonics(samples), chance)

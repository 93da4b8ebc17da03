"""Completing a matrix with gaps: what DINEOF needs before it, and the limits on what it gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Space
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.tiles import spans
from eofkit.methods.dineof import dineof, highest_rank
from eofkit.prepare.baseline import Design
from eofkit.prepare.options import DEFAULT
from eofkit.prepare.survey import time_basis

PURPOSE = "Filling gaps"
COPIES = 3.5  # The values, their scaled anomalies, masks, and the thin factors.
# So many equal values, with no others, make a cell constant; at a field's extreme, a hard limit.
_MANY = 10
_CYCLE_YEARS = 2.9

Limits = tuple[float, float]


class Report(NamedTuple):
    """With one count of filled values, and one cross-validated RMS error, for each field."""

    rank: int
    counts: list[int]
    errors: list[float]


def impute(raw: Matrix, samples: Samples, space: Space, areas: np.ndarray) -> tuple[Matrix, str]:
    """`raw` without gaps, and a note on how well they were filled."""
    values = raw.to_numpy(PURPOSE, COPIES)
    report = complete(values, samples, space, areas)
    errors = ", ".join(
        describe_error(error, field.units) + f" for {field.name}" * (len(space.fields) > 1)
        for field, count, error in zip(space.fields, report.counts, report.errors, strict=True)
        if count
    )
    return as_matrix(values), f"Gaps were filled {describe_fill(report.rank, errors)}."


def describe_error(error: float, units: str) -> str:
    return "unknown size" if np.isnan(error) else f"{error:.3g} {units}".strip()


def describe_fill(rank: int, errors: str) -> str:
    return f"from {rank} mode{'s' * (rank != 1)}, with a cross-validated RMS error of {errors}"


def complete(
    values: np.ndarray,
    samples: Samples,
    space: Space,
    areas: np.ndarray,
    *,
    anomaly: str = DEFAULT,
    rank: int | None = None,
    seed: int | None = 0,
    limits: Sequence[Limits] | None = None,
) -> Report:
    """Fill the NaN of `values` in place. Each field's new values stay within its `limits`."""
    if values.dtype.kind == "c":
        raise EofkitError(
            f"{space.fields[0].name} is complex, and gaps are filled in real fields only. Fill its "
            "real and imaginary parts as two variables."
        )
    cycle = _cycle(samples, anomaly)
    if rank is not None and rank > (most := highest_rank(values.shape, cycle.shape[1])):
        raise EofkitError(
            f"n_modes={rank} is too many to fill {len(values):,} samples of {len(areas):,} cells "
            f"from. Ask for at most {most}, or leave n_modes out to have it chosen."
        )
    seen = ~np.isnan(values)
    counts = seen.sum(0)
    means = values.sum(0, float, where=seen) / counts
    del seen
    low, high = np.fmin.reduce(values, 0), np.fmax.reduce(values, 0)
    anomalies, scale = values - means.astype(values.dtype), np.ones(len(areas))
    lowest, highest = np.empty((2, len(areas)))
    for i, at in enumerate(space.columns):
        scale[at] = _normalise(anomalies[:, at], areas[at] / counts[at])
        floor, ceiling = _natural_limits(values[:, at], low[at].min(), high[at].max())
        if limits and limits[i][0] <= low[at].min() and high[at].max() <= limits[i][1]:
            floor, ceiling = max(floor, limits[i][0]), min(ceiling, limits[i][1])
        lowest[at], highest[at] = floor, ceiling
    constant = (low == high) & (counts >= _MANY)
    lowest[constant] = highest[constant] = low[constant]

    filling = dineof(anomalies, areas, cycle, rank, seed)
    series, maps = filling.series.astype(float), filling.maps.T * scale
    means = means.astype(values.dtype)
    for rows in spans(len(values), 2**18 // len(areas)):
        model = np.clip(series[rows] @ maps + means, lowest, highest)
        np.copyto(values[rows], model, casting="same_kind", where=np.isnan(values[rows]))

    errors = []
    for at in space.columns:
        own = (filling.columns >= at.start) & (filling.columns < at.stop)
        shares, squares = areas[filling.columns[own]], filling.errors[own].astype(float) ** 2
        size = np.sqrt(shares @ squares / shares.sum()) if shares.any() else np.nan
        errors.append(float(size * scale[at.start]))
    return Report(
        filling.rank, [int((len(values) - counts[at]).sum()) for at in space.columns], errors
    )


def _cycle(samples: Samples, anomaly: str) -> np.ndarray:
    """Orthonormal series that span the climatology, the constant first."""
    n, clock = len(samples), samples.clock
    if anomaly == DEFAULT:
        # A few stations have too few modes to carry the seasons.
        years = 0 if clock is None or clock.stamps is None else np.ptp(clock.elapsed[samples.steps])
        anomaly = "harmonic" if years >= _CYCLE_YEARS and n >= 12 * _CYCLE_YEARS else "mean"
    if clock is not None and clock.doubt:  # A cycle that is only put back needs no true months.
        samples = Samples(samples.mask, dataclasses.replace(clock, doubt=""))
    vectors = Design.of(samples, anomaly, 0, np.empty((n, 0))).cycle(samples)
    cycle = time_basis(vectors) / np.sqrt(n)
    if 2 * cycle.shape[1] > n:
        raise EofkitError(
            f'anomaly="{anomaly}" takes {cycle.shape[1]} terms, too many to find from {n} samples '
            'with gaps. Use a longer record, or anomaly="mean".'
        )
    return cycle


def _normalise(anomalies: np.ndarray, weights: np.ndarray) -> float:
    """Scale one field to an area-mean variance of 1, in place, and return the divisor."""
    largest = float(max(np.fmax.reduce(anomalies, None), -np.fmin.reduce(anomalies, None)))
    if not largest:
        return 1.0
    anomalies /= largest  # First, as the squares might overflow or underflow.
    squares = np.fmax(np.square(anomalies), 0)
    size = float(np.sqrt(squares.sum(0, float) @ weights)) or 1.0
    anomalies /= size
    return largest * size


def _natural_limits(values: np.ndarray, low: float, high: float) -> Limits:
    """Amounts stay positive, fractions at most 1, and a value at which data pile up is a limit."""
    floor = low / 2 if low >= 0 else -np.inf
    ceiling = 1.0 if low >= 0 and high <= 1 else np.inf
    pile = max(_MANY, 1e-3 * values.size)
    return (
        low if np.count_nonzero(values == low) >= pile else floor,
        high if np.count_nonzero(values == high) >= pile else ceiling,
    )

"""Completing a matrix with gaps: each kind of gap by its method, within the field's limits."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Space
from eofkit.grid.sphere import unit_vectors
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.threads import serial_blas
from eofkit.linalg.tiles import spans
from eofkit.prepare import gaps
from eofkit.prepare.design import Design
from eofkit.prepare.filling.coverage import OBSERVED, ORDINARY, REMOTE, UNFILLABLE, classify
from eofkit.prepare.filling.dineof import dineof, highest_rank
from eofkit.prepare.filling.extension import MODES, References
from eofkit.prepare.observations import Observations, blanked, require_samples
from eofkit.prepare.options import DEFAULT
from eofkit.prepare.reading import unchecked
from eofkit.prepare.scaling import normalised_areas
from eofkit.prepare.season import Seasons
from eofkit.prepare.survey import orthonormal_basis, survey
from eofkit.progress import Progress
from eofkit.settings import fits_in_memory

PURPOSE = "Filling gaps"
COPIES = 3.5  # The values, their scaled anomalies, masks, and the thin factors.
# So many equal values, with no others, make a cell constant; at a field's extreme, a hard limit.
_MANY = 10
# The years that an annual cycle needs: beside DINEOF's modes, and with a prior from long records.
_CYCLE_YEARS, _GUIDED_CYCLE_YEARS = 2.9, 1.2

Limits = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Facts:
    """What was done to one field. `fill` records each as an attribute."""

    rank: int = 0
    error: float = np.nan  # The area-weighted RMS error to expect of the filled values.
    count: int = 0  # How many values were filled.
    regressed: int = 0  # How many of those were remote.
    left: int = 0  # How many gaps had no sound fill.

    def describe(self, units: str) -> str:
        """The end of a sentence on how the values were filled."""
        size = "unknown size" if np.isnan(self.error) else f"{self.error:.3g} {units}".strip()
        modes = f"{self.rank} mode{'s' * (self.rank != 1)}"
        if self.regressed:
            return f"from {modes} and the longer records, with an estimated RMS error of {size}"
        return f"from {modes}, with a cross-validated RMS error of {size}"

    def describe_left(self, name: Hashable) -> str:
        """A sentence on the values that stay missing."""
        return (
            f"{self.left:,} values of {name} stay missing: their cells are hardly ever seen at "
            "that time of year, or there is no long record to extend them from."
        )


class Report(NamedTuple):
    """What was done to each field, and how well."""

    facts: list[Facts]
    errors: np.ndarray  # The RMS error to expect in each cell; NaN where nothing was filled.


def filled(observed: Observations, seasons: Seasons | None, vectors: np.ndarray) -> Observations:
    """Fill the time steps, and only then take the seasonal means that one gap would void.

    The new values are surveyed against `vectors`, which have a row for each sample or season.
    """
    require_samples(observed.samples, observed.space)
    steps, seen = gaps.usable_cells(observed, "fill"), ~np.isnan(observed.survey.low)
    observed = dataclasses.replace(observed, notes=steps.notes, seen=seen)
    raw, samples, cells = steps.raw, steps.samples, seen.copy()
    if steps.survey.gaps.any():
        # The other months help to find the modes, but are not worth a refusal for want of memory.
        if seasons is not None and not fits_in_memory(COPIES * raw.nbytes):
            if (inside := seasons.of_rows(samples)[0] >= 0).any():
                steps = steps.keeping_rows(inside)
                cells[seen] = ~np.isnan(steps.survey.low)
                steps = steps.keeping_cells(cells[seen], [])
        samples, areas = steps.samples, normalised_areas(steps.areas, steps.space, True)
        raw, note = impute(steps.raw, samples, steps.space, areas)
        observed = dataclasses.replace(observed, notes=(*observed.notes, note))
    elif seasons is None:
        return observed
    rows = samples.mask.values.ravel()
    raw = raw.select(*(np.maximum(np.cumsum(kept) - 1, 0) for kept in (rows, cells)))
    raw, samples = blanked(raw, rows, cells), observed.source.samples
    if seasons is not None:
        raw, samples = seasons.matrix_means(raw, samples), seasons.samples
    found = survey(raw, vectors, unchecked)
    if not found.used.any():
        raise gaps.unfillable(observed.space.fields[0])
    return dataclasses.replace(
        observed, raw=raw, survey=found, samples=samples
    ).without_empty_rows()


def impute(raw: Matrix, samples: Samples, space: Space, areas: np.ndarray) -> tuple[Matrix, str]:
    """`raw` with only the gaps that have no sound fill, and a note on what was done."""
    values, notes = raw.to_numpy(PURPOSE, COPIES), []
    report = complete(values, samples, space, areas)
    for field, facts in zip(space.fields, report.facts, strict=True):
        if facts.count:
            whose = f" in {field.name}" * (len(space.fields) > 1)
            notes.append(f"Gaps{whose} were filled {facts.describe(field.units)}.")
        if facts.left:
            notes.append(facts.describe_left(field.name))
    return as_matrix(values), " ".join(notes)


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
    """Fill in place the NaN of `values` that have a sound fill, within each field's `limits`."""
    if values.dtype.kind == "c":
        raise EofkitError(
            f"{space.fields[0].name} is complex, and gaps are filled in real fields only. Fill its "
            "real and imaginary parts as two variables."
        )
    cycle = _cycle(samples, anomaly, _CYCLE_YEARS)
    if rank is not None and rank > (most := highest_rank(values.shape, cycle.shape[1])):
        raise EofkitError(
            f"n_modes={rank} is too many to fill {len(values):,} samples of {len(areas):,} cells "
            f"from. Ask for at most {most}, or leave n_modes out to have it chosen."
        )
    kinds = classify(np.isnan(values), samples)
    counts, ordinary, remote, left = (
        np.count_nonzero(kinds == kind, 0) for kind in (OBSERVED, ORDINARY, REMOTE, UNFILLABLE)
    )
    means = (values.sum(0, float, where=kinds == OBSERVED) / counts).astype(values.dtype)
    low, high = np.fmin.reduce(values, 0), np.fmax.reduce(values, 0)
    anomalies, scale = values - means, np.ones(len(areas))
    lowest, highest = np.empty((2, len(areas)))
    for i, at in enumerate(space.columns):
        scale[at] = _normalise(anomalies[:, at], areas[at] / counts[at])
        floor, ceiling = _natural_limits(values[:, at], low[at].min(), high[at].max())
        if limits and limits[i][0] <= low[at].min() and high[at].max() <= limits[i][1]:
            floor, ceiling = max(floor, limits[i][0]), min(ceiling, limits[i][1])
        lowest[at], highest[at] = floor, ceiling
    constant = (low == high) & (counts >= _MANY)
    lowest[constant] = highest[constant] = low[constant]

    squares, used = np.zeros(len(areas)), 0
    if ordinary.any():
        wanted = kinds == ORDINARY
        filling = dineof(anomalies, wanted, areas, cycle, _months(samples), rank, seed)
        series, maps, used = filling.series.astype(float), filling.maps.T * scale, filling.rank
        for rows in spans(len(values), 2**18 // len(areas)):
            model = np.clip(series[rows] @ maps + means, lowest, highest)
            np.copyto(values[rows], model, casting="same_kind", where=wanted[rows])
        variances = np.concatenate([filling.variances(areas, at) for at in space.columns])
        np.multiply(ordinary, variances, out=squares, where=ordinary > 0)
    del anomalies
    if remote.any():
        long, short, places = remote + left == 0, np.flatnonzero(remote), _places(space)
        records = values.T[long]
        records -= means[long, None]
        records /= scale[long, None]
        with serial_blas(), Progress("Extending short records", len(short)) as progress:
            count = MODES if rank is None else rank
            cycle = _cycle(samples, anomaly, _GUIDED_CYCLE_YEARS)
            references = References.of(records, areas[long], places[long], cycle, count, seed)
            for j, nearest in zip(short, references.nearest(places[short]), strict=True):
                seen, far = np.flatnonzero(kinds[:, j] == OBSERVED), kinds[:, j] == REMOTE
                own = (values[seen, j] - means[j]) / scale[j]
                estimates, variance = references.extend(seen, own, far, places[j], nearest)
                values[far, j] = np.clip(estimates * scale[j] + means[j], lowest[j], highest[j])
                squares[j] += remote[j] * variance
                progress.advance()
        used = used if ordinary.any() else references.pcs.shape[1]

    squares[constant], estimated, facts = 0, ordinary + remote, []
    with np.errstate(invalid="ignore"):  # Where nothing was filled there is no error to state.
        for at in space.columns:
            error = np.sqrt(areas[at] @ squares[at] / (areas[at] @ estimated[at])) * scale[at.start]
            totals = (int(part[at].sum()) for part in (estimated, remote, left))
            facts.append(Facts(used, float(error), *totals))
        return Report(facts, np.sqrt(squares / estimated) * scale)


def _months(samples: Samples) -> int:
    """How many months the samples fall in. Weather is forgotten from one to the next."""
    clock = samples.clock
    if clock is None or clock.stamps is None:
        return len(samples)
    return sum(len(np.unique(clock.month_counts[samples.steps[run]])) for run in samples.series())


def _places(space: Space) -> np.ndarray:
    """Points whose distances say which cells are near. Other levels and fields are far."""
    places = np.zeros((len(space), 4 + max(field.mask.ndim for field in space.fields)))
    for i, (field, at) in enumerate(space.parts()):
        geography, mask = field.geography, field.mask
        places[at, 3], places[at, 4 : 4 + mask.ndim] = 1e6 * i, np.argwhere(mask.values)
        if geography.lat is not None and geography.lon is not None:
            points = unit_vectors(*geography.points(dict(mask.sizes)))[mask.values]
            places[at, :3] = np.nan_to_num(points)
            places[at, 4 + np.array(mask.get_axis_num(geography.dims))] = 0
    return places


def _cycle(samples: Samples, anomaly: str, fewest_years: float) -> np.ndarray:
    """Orthonormal series that span the climatology, the constant first."""
    n, clock = len(samples), samples.clock
    if anomaly == DEFAULT:
        # A few stations have too few modes to carry the seasons.
        years = 0 if clock is None or clock.stamps is None else np.ptp(clock.elapsed[samples.steps])
        anomaly = "harmonic" if years >= fewest_years and n >= 12 * fewest_years else "mean"
    if clock is not None and clock.doubt:  # A cycle that is only put back needs no true months.
        samples = Samples(samples.mask, dataclasses.replace(clock, doubt=""))
    cycle = orthonormal_basis(Design.of_climatology(samples, anomaly).cycle(samples))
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
    squares = np.square(anomalies)
    np.fmax(squares, 0, out=squares)  # It works in place, as the memory in use peaks here.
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

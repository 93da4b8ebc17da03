"""Which cells have data, and what to do about those that have only some."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Field
from eofkit.linalg.matrix import Matrix, Per
from eofkit.prepare.observations import Observations


def usable_cells(observed: Observations, missing: str) -> Observations:
    """Only the cells to use under the `missing` option, with notes on those that have gaps."""
    gaps, samples, source = observed.survey.gaps, observed.samples, observed.source
    present, notes = gaps < len(samples), source.notes
    usable = present if missing == "fill" else gaps == 0
    for field, at in observed.space.parts():
        _require_values(field, present[at], source.notes)
        patchy = np.flatnonzero(present[at] & (gaps[at] > 0))
        if not len(patchy):
            continue
        count = f"{field.name} has gaps in {len(patchy):,} of {present[at].sum():,} cells"
        if missing == "raise" or not usable[at].any():
            row, column = _first_gap(observed.raw.select(columns=patchy + at.start))
            when = samples.describe(samples.rows[row])
            place = ", ".join(filter(None, [when, field.describe(patchy[column])]))
            drop = ' or missing="drop" to leave those cells out' if usable[at].any() else ""
            raise EofkitError(
                f'{count} (first at {place}). Pass missing="fill" to fill them{drop}.'
                + "".join(f" {note}" for note in source.notes)
                + " If they are valid after all, pass invalid=None." * source.hides_values
            )
        notes.append(f"{count}, which were {'filled' if missing == 'fill' else 'left out'}.")
    return observed.keeping_cells(usable, notes)


def without_unfilled_cells(observed: Observations) -> Observations:
    """Only the cells that filling has made whole, with notes on the others that had any value."""
    usable, seen, notes = observed.survey.gaps == 0, np.asarray(observed.seen), []
    for field, at in observed.space.parts():
        _require_values(field, seen[at])
        if not usable[at].any():
            raise unfillable(field)
        if len(lost := np.flatnonzero(seen[at] & ~usable[at])):
            notes.append(
                f"{field.name} has gaps that could not be filled in {len(lost):,} cells (first at "
                f"{field.describe(lost[0])}), which were left out."
            )
    return observed.keeping_cells(usable, notes)


def unfillable(field: Field) -> EofkitError:
    """The error for a field in which filling has made no cell whole."""
    return EofkitError(
        f"Every cell of {field.name} has gaps that cannot be filled: a time with no value at all, "
        "or a time of year at which the cell is never seen. Select the months or the season that "
        "the data cover, or bridge the gaps with .interpolate_na."
    )


def _require_values(field: Field, seen: np.ndarray, notes: Sequence[str] = ()) -> None:
    if not seen.any():
        cause = f"{field.name} has no values here. Check the region and the mask."
        raise EofkitError(" ".join([cause, *notes]))


def empty_samples(samples: Samples) -> list[str]:
    """The note on samples that have no value, if there are any."""
    if not len(empty := np.flatnonzero(~samples.mask.values)):
        return []
    first = samples.describe(empty[0])
    return [f"{len(empty):,} wholly missing samples (first {first}) have NaN PCs."]


def _first_gap(patchy: Matrix) -> tuple[int, int]:
    rows = np.arange(patchy.shape[0])
    first = patchy.fold(_first_missing, Per("column", np.minimum), by_row=[rows])
    return int(first.min()), int(first.argmin())


def _first_missing(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block), rows[:, None], np.iinfo(np.intp).max).min(0)

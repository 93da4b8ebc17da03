"""Which cells and times have data, and what to do about those that have some."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Field, Space
from eofkit.linalg.matrix import Matrix, Per
from eofkit.prepare.reading import Source
from eofkit.prepare.survey import Survey


def require_samples(samples: Samples, space: Space, count: int) -> None:
    if count < 2:
        name, where = space.fields[0].name, ", ".join(map(str, samples.dims))
        problem = "has no values at all" if count == 0 else f"has only one {where or 'map'}"
        raise EofkitError(
            f"{name} {problem}; an analysis needs at least two samples. Check the selection, "
            "the region and the season, or name other sample dimensions with dim=..."
        )


def usable_columns(
    raw: Matrix, survey: Survey, source: Source, space: Space, missing: str
) -> tuple[np.ndarray, list[str]]:
    """The cells to use under the `missing` option, and notes on those with gaps."""
    gaps, n = survey.gaps, np.count_nonzero(survey.used)
    usable = gaps < n if missing == "fill" else gaps == 0
    samples, notes = source.samples, source.notes
    for field, at in space.parts():
        require_values(field, gaps[at] < n, source.notes)
        present = np.count_nonzero(gaps[at] < n)
        patchy = np.flatnonzero((gaps[at] > 0) & (gaps[at] < n))
        if not len(patchy):
            continue
        count = f"{field.name} has gaps in {len(patchy):,} of {present:,} cells"
        if missing == "raise" or not usable[at].any():
            row, column = _first_gap(raw.select(survey.used, patchy + at.start))
            when = samples.describe(np.flatnonzero(survey.used)[row])
            place = ", ".join(filter(None, [when, field.describe(patchy[column])]))
            drop = ' or missing="drop" to leave those cells out' if usable[at].any() else ""
            raise EofkitError(
                f'{count} (first at {place}). Pass missing="fill" to fill them{drop}.'
                + "".join(f" {note}" for note in source.notes)
                + " If they are valid after all, pass invalid=None." * source.hides_values
            )
        notes.append(f"{count}, which were {'filled' if missing == 'fill' else 'left out'}.")
    return usable, notes


def filled_columns(survey: Survey, seen: np.ndarray, space: Space) -> tuple[np.ndarray, list[str]]:
    """The cells that filling has made whole, and notes on the others that were `seen` at all."""
    usable, notes = survey.gaps == 0, []
    for field, at in space.parts():
        require_values(field, seen[at])
        if not usable[at].any():
            raise unfillable(field)
        if len(lost := np.flatnonzero(seen[at] & ~usable[at])):
            notes.append(
                f"{field.name} has gaps that could not be filled in {len(lost):,} cells (first at "
                f"{field.describe(lost[0])}), which were left out."
            )
    return usable, notes


def unfillable(field: Field) -> EofkitError:
    return EofkitError(
        f"Every cell of {field.name} has gaps that cannot be filled: a time with no value at all, "
        "or a time of year at which the cell is never seen. Select the months or the season that "
        "the data cover, or bridge the gaps with .interpolate_na."
    )


def require_values(field: Field, seen: np.ndarray, notes: Sequence[str] = ()) -> None:
    if not seen.any():
        cause = f"{field.name} has no values here. Check the region and the mask."
        raise EofkitError(" ".join([cause, *notes]))


def empty_samples(survey: Survey, samples: Samples) -> list[str]:
    """The note on samples that have no value, if there are any."""
    if survey.used.all():
        return []
    count, first = np.count_nonzero(~survey.used), samples.describe(int(survey.used.argmin()))
    return [f"{count:,} wholly missing samples (first {first}) have NaN PCs."]


def _first_gap(patchy: Matrix) -> tuple[int, int]:
    rows = np.arange(patchy.shape[0])
    first = patchy.fold(_first_missing, Per("column", np.minimum), by_row=[rows])
    return int(first.min()), int(first.argmin())


def _first_missing(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block), rows[:, None], np.iinfo(np.intp).max).min(0)

"""Which cells and times have data, and what to do about those that have some."""

from __future__ import annotations

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Space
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
        present = np.count_nonzero(gaps[at] < n)
        if not present:
            cause = f"{field.name} has no values here. Check the region and the mask."
            raise EofkitError(" ".join([cause, *source.notes]))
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
    if empty := np.count_nonzero(~survey.used):
        first = samples.describe(int(survey.used.argmin()))
        notes.append(f"{empty:,} wholly missing samples (first {first}) have NaN PCs.")
    return usable, notes


def _first_gap(patchy: Matrix) -> tuple[int, int]:
    rows = np.arange(patchy.shape[0])
    first = patchy.fold(_first_missing, Per("column", np.minimum), by_row=[rows])
    return int(first.min()), int(first.argmin())


def _first_missing(block: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block), rows[:, None], np.iinfo(np.intp).max).min(0)

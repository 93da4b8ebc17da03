"""Reading a time coordinate: its dates, and the period that each sample covers.

The evidence, strongest first, is the bounds, a result's own attribute, the `stamps` option, the
file that the data came from, and the shape of the record. A stamp that could be either end of a
period, with none of these, leaves a doubt that stops whatever would bin or pair the times.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import attribute, coordinates, holds_dates, is_start_of_forecast
from eofkit.grid.calendars import decode_times, is_encoded_time
from eofkit.grid.clock import DAY, MONTH, YEAR, Clock, Period, from_dates
from eofkit.grid.origin import first_values, read_source, source_of

ATTRIBUTE = "eofkit_period"
_WRITTEN = re.compile(r"(\d+) (month|day|second)s?, stamped (?:at the end|in month (\d+))")
_MEAN_IN_TIME = re.compile(r"time: *(mean|sum|m..imum)", re.IGNORECASE)
_IN_DOUBT = "stamped at either end"
_SAMPLED = 9  # Periods are alike, so a few of them show their length.


class Hints(NamedTuple):
    """What is known of a record from outside it."""

    stamps: str | None = None  # The user's "start" or "end".
    like: Clock | None = None  # A record that this one is used with.


class _Finding(NamedTuple):
    period: Period
    evidence: str
    side: str | None = None
    given: bool = False
    doubt: str = ""


def read_clock(
    name: Hashable,
    time: xr.Variable,
    others: Mapping[Any, xr.Variable],
    hints: Hints,
    array: xr.DataArray,
) -> Clock | None:
    """The clock of a time coordinate of `array`, or None if it holds neither dates nor numbers.

    `others` may hold its bounds.
    """
    clock = _labels(name, time)
    if clock is None or clock.stamps is None:
        return clock
    ordered = clock if (np.diff(clock.elapsed) > 0).all() else clock[np.argsort(clock.elapsed)]
    finding = (
        _from_bounds(name, time, others, clock)
        or _from_attribute(time, ordered)
        or _from_option(ordered, hints.stamps)
        or _from_forecast(array, ordered)
        or _without_bounds(name, time, ordered, hints.like, array)
    )
    clock = _within_periods(clock, finding.period)
    return dataclasses.replace(clock, **finding._asdict())


def with_period(time: xr.Variable, clock: Clock) -> xr.Variable:
    """A result's time coordinate, from which `read_clock` finds the same periods again."""
    needed = clock.doubt or clock.period.at_end or clock.period.months > 1
    if not needed and not {"bounds", ATTRIBUTE} & time.attrs.keys():
        return time
    time = time.copy(deep=False)
    time.attrs = {k: v for k, v in time.attrs.items() if k not in ("bounds", ATTRIBUTE)}
    if needed:
        time.attrs[ATTRIBUTE] = _IN_DOUBT if clock.doubt else str(clock.period)
        time.encoding = {"_FillValue": None}  # An empty one would pass for resampled.
    return time


def _labels(name: Hashable, time: xr.Variable) -> Clock | None:
    if is_encoded_time(name, time):
        time = decode_times(name, time)
    zoned: Any = time.to_index() if isinstance(time, xr.IndexVariable) else None
    if getattr(zoned, "tz", None) is not None:
        local, universal = zoned.tz_localize(None).values, zoned.tz_convert(None).values
        return Clock(from_dates(universal).elapsed, from_dates(local).stamps)
    values = np.ravel(time.values)
    if isinstance(values[0], str | bytes):
        try:
            values = np.char.replace(values.astype(str), "_", "T").astype("datetime64[s]")
        except ValueError:
            return None
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind in "iufM" and np.isnan(values).any():
        raise EofkitError(
            f"{name} is missing at position {np.isnan(values).argmax()}. Give every sample a "
            "time, or drop those that have none."
        )
    if values.dtype.kind in "iuf":
        return Clock(values.astype(float))
    return from_dates(values) if values.dtype.kind == "M" or holds_dates(time) else None


def _within_periods(clock: Clock, period: Period) -> Clock:
    """The clock with the stamps at the end of a period moved to its middle."""
    if not period.at_end:
        return clock
    labels = clock.label_stamps
    seconds = labels % MONTH - period.seconds // 2
    if period.months:
        ends = clock.month_counts
        lengths = clock.first_days(ends) - clock.first_days(ends - period.months)
        halves = lengths.astype("timedelta64[s]").astype(np.int64) // 2
        seconds = np.where(seconds == 0, -halves, seconds)
    middles = from_dates(clock.dates_at(clock.month_counts, seconds))
    return dataclasses.replace(middles, labels=labels)


def _from_bounds(
    name: Hashable, time: xr.Variable, others: Mapping[Any, xr.Variable], clock: Clock
) -> _Finding | None:
    keys = (attribute(time, "bounds"), f"{name}_bnds", f"{name}_bounds")
    key = next((key for key in keys if key in others), None)
    if key is None or not set(time.dims) < set(others[key].dims):
        return None
    bounds = others[key]
    pairs = [dim for dim in bounds.dims if dim not in time.dims and bounds.sizes[dim] == 2]
    if not pairs:
        return None
    axes = bounds.get_axis_num([*time.dims, pairs[-1]])
    values = np.moveaxis(bounds.values, axes, range(-len(axes), 0)).reshape(-1, len(clock), 2)
    # The first and last periods of a run are often cut short.
    margin = int(len(clock) > 2)
    at = np.unique(np.linspace(margin, len(clock) - 1 - margin, _SAMPLED).astype(int))
    edges = xr.Variable("edge", values[0, at].ravel())
    if edges.dtype.kind in "iuf":
        edges.attrs = {k: attribute(bounds, k) or attribute(time, k) for k in ("units", "calendar")}
    try:
        found = _labels(key, edges)
    except EofkitError:
        return None
    if found is None or found.stamps is None:
        return None
    start, end, labels = found[::2], found[1::2], clock.label_stamps[at]
    # Resampling a Dataset averages its bounds, which then miss the stamps.
    if ((labels < start.label_stamps) | (labels > end.label_stamps)).any():
        return None
    period = _period_between(start, end, labels)
    side = "end" if period.at_end else "start" if (labels == start.stamps).all() else None
    return _Finding(period, f"its bounds, {key}", side)


def _period_between(start: Clock, end: Clock, labels: np.ndarray) -> Period:
    at_end = bool(((labels == end.stamps) & (labels != start.stamps)).any())
    # Some files end a month on its last day.
    first, after = ((edge.label_stamps + 4 * DAY) // MONTH for edge in (start, end))
    misses = [np.abs(start.label_stamps - first * MONTH), np.abs(end.label_stamps - after * MONTH)]
    if (after > first).all() and np.max(misses) <= 4 * DAY:
        at_end = at_end and bool((labels // MONTH == after).any())
        months = int(np.median(after - first))
        return Period(
            months, 0, months if at_end else int(np.median(labels // MONTH - first)), at_end
        )
    edges = [edge.dates_at(edge.month_counts, edge.label_stamps % MONTH) for edge in (start, end)]
    seconds = (edges[1] - edges[0]).astype("timedelta64[s]").astype(np.int64)
    return Period(0, int(np.median(seconds)), 0, at_end)


def _from_attribute(time: xr.Variable, clock: Clock) -> _Finding | None:
    text = str(time.attrs.get(ATTRIBUTE, ""))
    if not (found := _WRITTEN.fullmatch(text)):
        return None
    count, unit, at_end = int(found[1]), found[2], found[3] is None
    if unit == "month":
        period = Period(count, 0, count if at_end else int(found[3]) - 1, at_end)
    else:
        period = Period(0, count * (DAY if unit == "day" else 1), 0, at_end)
    days = 31 * period.months + period.seconds / DAY
    if _is_resampled(time) and at_end and clock.step_days.min(initial=days) > 1.5 * days:
        return _Finding(_from_steps(time, clock), "its steps, after resampling", "start")
    return _Finding(period, f"its attribute {ATTRIBUTE}", "end" if at_end else None)


def _is_resampled(time: xr.Variable) -> bool:
    """Whether the time has lost its encoding, as it does in xarray's `resample`."""
    return not time.encoding


def _from_option(clock: Clock, side: str | None) -> _Finding | None:
    if side is None:
        return None
    return _stamped_at(clock, side, f'stamps="{side}"')._replace(given=True)


def _stamped_at(clock: Clock, side: str, evidence: str) -> _Finding:
    """The periods of stamps at this `side`. Without bounds, each covers one step of time."""
    stamps, period = clock.label_stamps, Period()
    if clock.resolution >= MONTH and not (stamps % MONTH).any():
        step = clock.fewest_months
        months = 3 if step == 3 else 12 if step == 12 and not (stamps % YEAR).any() else 1
        if side == "end" or months == 3:
            period = Period(months, 0, months * (side == "end"), side == "end")
    elif clock.resolution < MONTH or (len(clock) == 1 and not stamps[0] % DAY):
        seconds = round(DAY * clock.step_days.min()) if len(clock) > 1 else DAY
        period = Period(0, seconds, 0, side == "end")
    return _Finding(period, evidence, side)


def _from_steps(time: xr.Variable, clock: Clock) -> Period:
    """The seasons that four values a year are means of, if stamped as pandas stamps those."""
    if len(clock) < 3 or clock.resolution != MONTH or clock.fewest_months != 3:
        return Period()
    days, quarters = clock.label_stamps % MONTH // DAY, _frequency(time).startswith("Q")
    for offset, stamped in ((0, days == 0), (2, days >= 27)):
        if stamped.all() and (quarters or not ((clock.months - offset) % 3).any()):
            return Period(3, 0, offset)
    return Period()


def _frequency(time: xr.Variable) -> str:
    """The frequency of an index that pandas made, or "". One read from a file has none."""
    is_index = isinstance(time, xr.IndexVariable) and time.dtype.kind == "M"
    return str(getattr(time.to_index(), "freqstr", None) or "") if is_index else ""


def _without_bounds(
    name: Hashable, time: xr.Variable, clock: Clock, like: Clock | None, array: xr.DataArray
) -> _Finding:
    """The periods of a time that has no bounds, from its file and the shape of its record."""
    # A result that was in doubt stays so: neither its own file nor a slice of it shows more.
    inherited = time.attrs.get(ATTRIBUTE) == _IN_DOUBT
    lost = attribute(time, "bounds") or (inherited and "its bounds")
    told = like is not None and like.given and like.side == "end"
    at_edges = _could_be_either_end(clock)
    as_stored = "source" in array.encoding
    # Months picked out of a file look like seasonal means, and only the file tells them apart.
    picked = time.shape != time.encoding.get("original_shape", time.shape)
    coarse = len(clock) == 1 or clock.step_days.min() > 45
    stored = None
    if (lost and (at_edges or clock.resolution < DAY or coarse)) or (picked and coarse):
        stored = None if inherited else _in_source(name, time, clock)
    if stored is not None and stored.period.at_end and _is_relabelled(array, time):
        return _stamped_at(clock, "start", "labels that were moved since the file was read")
    if stored is not None and (stored.side or (stored.period != Period() and not stored.doubt)):
        period = stored.period
        if not (as_stored or period.at_end or period.months != 1):
            period = Period()  # They may be running means, which keep the stamps of their months.
        return _Finding(period, f"{stored.evidence} in {Path(source_of(time)).name}", stored.side)
    if like and like.period.at_end and np.array_equal(like.label_stamps, clock.label_stamps):
        return _Finding(like.period, "stamps that equal the fitted ones", "end")
    # With no bounds at all, a run of means from February to January is suspect, but no proof.
    is_suspect = (
        _MEAN_IN_TIME.search(attribute(array, "cell_methods"))
        and not picked
        and _runs_a_step_late(clock)
    )
    if not at_edges or not (lost or told or is_suspect):
        return _Finding(_from_steps(time, clock), "no bounds say otherwise")
    if "avg_period" in time.attrs or "delta_t" in time.attrs:
        return _stamped_at(clock, "start", "the attributes of NOAA PSL, which stamps the start")
    if like is not None and like.given and like.side and like.calendar == clock.calendar:
        if lost or clock.calendar:
            return _stamped_at(clock, like.side, "the stamps option of the fit")
    # The ends of a slice say nothing about the record that it was cut from.
    is_whole = not inherited and (stored is None or len(stored) < len(clock))
    if is_whole and (lost or told) and (finding := _from_record(time, clock)):
        return finding
    cause = "the fitted data were stamped at the end" if told else "they run on to 1 January"
    cause = f"{lost} cannot be found" if lost else cause
    doubt = (
        f"the stamps of {name}, such as {clock[:1].describe(0)}, could be the start or the end of "
        f'each mean, and {cause}. Pass stamps="start" or stamps="end" to say which (CESM stamps '
        "the end), or pass the Dataset that holds the bounds."
    )
    return _Finding(Period(), "", doubt=doubt)


def _could_be_either_end(clock: Clock) -> bool:
    if clock.resolution == 1:
        return False  # At worst an hour or so would count in the wrong month.
    daily = clock.resolution == DAY or len(clock) == 1
    return not (clock.label_stamps % (DAY if daily else MONTH)).any()


def _runs_a_step_late(clock: Clock) -> bool:
    """Whether the stamps cover whole years only if each marks the end of its step."""
    first, last = clock.label_stamps[[0, -1]] % YEAR
    step = clock.step_days.min(initial=np.inf)
    return bool(step < 45 and last == 0 and first == (MONTH if step > 20 else round(step) * DAY))


def _from_record(time: xr.Variable, clock: Clock, is_whole: bool = False) -> _Finding | None:
    """The periods that the ends of a record show, as runs cover whole years from 1 January."""
    step = clock.step_days.min(initial=np.inf)
    if _runs_a_step_late(clock):
        start = "February" if step > 20 else "after 1 January"
        return _stamped_at(clock, "end", f"a record that runs from {start} to January")
    # End stamps that were cut to whole years start on 1 January too, so a file of months may err.
    real = clock.calendar in (None, "standard", "proleptic_gregorian")
    by_pandas = _is_resampled(time) and _frequency(time)
    if real and not clock.label_stamps[0] % YEAR and (by_pandas or (is_whole and step < 20)):
        return _stamped_at(clock, "start", "a record that starts on 1 January")
    if _is_resampled(time) and 45 < step < np.inf and (clock.label_stamps % YEAR).any():
        return _Finding(_from_steps(time, clock), "its steps, after resampling", "start")
    return None


def _in_source(name: Hashable, time: xr.Variable, clock: Clock) -> Clock | None:
    """The labels of the same coordinate in its file, with what that shows of their periods."""
    stored = read_source(source_of(time), _stored_clock, name)
    if stored is None:
        return None
    # Labels that the file lacks were changed after reading, unless later files hold them.
    labels = clock.label_stamps
    if (np.isin(labels, stored.label_stamps) | (labels > stored.label_stamps.max())).all():
        return stored
    if stored.period.at_end and np.array_equal(labels[1:], stored.label_stamps[: len(labels) - 1]):
        evidence = "labels that are one step earlier than"
        return dataclasses.replace(stored, period=Period(), side="start", evidence=evidence)
    return None


def _is_relabelled(array: xr.DataArray, time: xr.Variable) -> bool:
    """Whether the values are the file's of one step later, as when its stamps were corrected."""

    def is_stored(later: int) -> bool:
        found = first_values(array, time.dims, later) if time.ndim else None
        return found is not None and bool(np.isin(found[0][np.isfinite(found[0])], found[1]).all())

    return is_stored(later=1) and not is_stored(later=0)


def _from_forecast(array: xr.DataArray, clock: Clock) -> _Finding | None:
    """The periods of GRIB's means or sums over a range of steps, which are valid at its end."""
    kind, coords = attribute(array, "GRIB_stepType"), coordinates(array).items()
    starts = [v for name, v in coords if is_start_of_forecast(name, v) and holds_dates(v)]
    if kind not in ("avg", "accum", "max", "min") or not starts or not _could_be_either_end(clock):
        return None
    days = 365.2425 * (clock.elapsed[0] - from_dates(np.ravel(starts[0].values)).elapsed.min())
    if len(clock) < 2 or days < 0.9 * clock.step_days.min():
        return None  # The range is shorter than the step, as in ERA5's monthly means.
    return _stamped_at(clock, "end", f"GRIB's step type, {kind}")


def _stored_clock(dataset: xr.Dataset, name: Hashable) -> Clock | None:
    time = dataset.variables[name]
    clock = _labels(name, time)
    if clock is None or clock.stamps is None:
        return None
    finding = _from_bounds(name, time, dataset.variables, clock)
    if finding is None and attribute(time, "bounds") and _could_be_either_end(clock):
        finding = _from_record(time, clock, is_whole=True) or _Finding(Period(), "", doubt="lost")
    finding = finding or _Finding(Period(), "the steps")
    monthly = clock.resolution == MONTH and clock.fewest_months == 1
    if monthly and finding.period == Period():
        finding = finding._replace(period=Period(1))
    return dataclasses.replace(clock, **finding._asdict())

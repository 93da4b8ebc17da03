"""Decoding dates: CF's units, those that xarray refuses, and dates written as digits or text."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError, ignoring
from eofkit.grid.axes import attribute, holds_dates, role

FOUND_IN = "eofkit_dates_from"
_SINCE = re.compile(r"(\w+) +since +(.*\d.*)", re.IGNORECASE)
_NUMERIC_ORIGIN = re.compile(r"(-?\d{1,4})(?:-(\d\d?))?(?:-(\d\d?))?((?:[ T].*)?)")
_AS_DIGITS = re.compile(r"\w+ as %Y(%m)?(%d)?(\.%f)?")
_DIGITS_UNITS = re.compile(r"|1|yyyy-?m[mo].*", re.IGNORECASE)
_AS_TEXT = re.compile(r"(\d{1,4})-(\d\d)-(\d\d)[_T ](\d\d):(\d\d):(\d\d)")
# Models keep dates in these variables, the best first, beside a time dimension that has none.
_DATE_VARIABLES = ("xtime_startMonthly", "xtime_startDaily", "xtime", "Times", "date")
_MONTHS_PER_UNIT = {"month": 1, "year": 12, "common_year": 12}
_CALENDARS = {
    "360": "360_day",
    "365": "noleap",
    "no_leap": "noleap",
    "gregorian_noleap": "noleap",
    "366": "all_leap",
    "gregorian": "standard",
    "": "standard",
}
_UNREADABLE = (ValueError, OverflowError, TypeError)


def is_encoded_time(name: Hashable, variable: xr.Variable) -> bool:
    """Whether these numbers are dates, by their units or because all are dates such as 19790131."""
    if variable.dtype.kind not in "iuf":
        return False
    units = str(variable.attrs.get("units", "")).strip()
    return bool(_SINCE.match(units) or _AS_DIGITS.match(units) or _digit_count(name, variable))


def is_in_digits(name: Hashable, variable: xr.Variable) -> bool:
    """Whether these numbers are dates written as digits, such as 19790131."""
    return is_encoded_time(name, variable) and not _SINCE.match(attribute(variable, "units"))


def decode_times(name: Hashable, variable: xr.Variable) -> xr.Variable:
    """Dates for a variable for which `is_encoded_time` holds."""
    attrs = dict(variable.attrs)
    units, given_calendar = str(attrs.pop("units", "")).strip(), str(attrs.pop("calendar", ""))
    calendar, values = _calendar(given_calendar), variable.values
    try:
        if since := _SINCE.match(units):
            dates = _counted_since(variable.dims, values, since[1].lower(), since[2], calendar)
        else:
            form = _AS_DIGITS.match(units)
            count = 4 + 2 * sum(map(bool, form.group(1, 2))) if form else 0
            parts = _split_digits(values.ravel(), count or _digit_count(name, variable))
            dates = _from_parts(variable, parts, calendar)
    except _UNREADABLE as error:
        raise EofkitError(
            f"Cannot read {name} as dates: its units are {units!r} and its calendar is "
            f"{given_calendar or 'standard'!r}. Correct those attributes, or remove the units to "
            "use the values as plain numbers."
        ) from error
    attrs |= {} if since else {FOUND_IN: f"the digits of {name}"}
    dates.attrs, dates.encoding = attrs, variable.encoding | dates.encoding
    return dates


def stored_dates(
    variables: Mapping[Any, xr.Variable], coords: Iterable[Hashable], attrs: Mapping[Any, Any]
) -> dict[Hashable, xr.Variable]:
    """A coordinate from WRF's ``Times``, MPAS's ``xtime`` or a ``date``, if no other has dates."""
    for name in _DATE_VARIABLES:
        variable = variables.get(name)
        if variable is None or variable.ndim > 1 or name in variable.dims or not variable.size:
            continue
        (target,) = [dim for dim in variable.dims if dim not in variables] or [name]
        along = [(key, variables[key]) for key in coords if variables[key].dims == variable.dims]
        if target == name and any(holds_dates(v) or is_encoded_time(k, v) for k, v in along):
            continue
        with contextlib.suppress(*_UNREADABLE):
            if is_encoded_time(name, variable):
                return {target: decode_times(name, variable)}
            if variable.dtype.kind in "SUO" and not holds_dates(variable):
                calendar = attribute(variable, "calendar") or attrs.get("config_calendar_type", "")
                parts = map(_split_text, variable.values.astype(str).ravel())
                dates = _from_parts(variable, parts, _calendar(str(calendar)))
                dates.attrs = {"standard_name": "time", FOUND_IN: f"the text in {name}"}
                return {target: dates}
    return {}


def _calendar(given: str) -> str:
    calendar = re.sub(r"[ _]?days?$", "", given.strip().lower())
    return _CALENDARS.get(calendar, calendar)


def _by_xarray(dims: Any, values: Any, units: str, calendar: str) -> xr.Variable:
    encoded = xr.Variable(dims, values, {"units": units, "calendar": calendar})
    with ignoring(category=xr.SerializationWarning):
        return xr.coders.CFDatetimeCoder().decode(encoded).load()


def _counted_since(
    dims: Any, values: np.ndarray, unit: str, origin: str, calendar: str
) -> xr.Variable:
    import cftime

    months = _MONTHS_PER_UNIT.get(unit.removesuffix("s"))
    if not months:
        with contextlib.suppress(*_UNREADABLE):
            return _by_xarray(dims, values, f"{unit} since {origin}", calendar)
    # xarray reads spellings such as "jan 1899" in the standard calendar only.
    parts = _NUMERIC_ORIGIN.fullmatch(origin) or _NUMERIC_ORIGIN.fullmatch(
        str(_by_xarray("time", [0], f"days since {origin}", "standard").values[0])[:19]
    )
    assert parts is not None
    year, month, day = int(parts[1]), *(max(1, int(part or 1)) for part in parts.group(2, 3))
    if year == 0 and calendar == "standard":
        calendar = "proleptic_gregorian"  # The mixed calendar has no year 0.
    origin = f"{year:04d}-{month:02d}-{day:02d}{parts[4]}"
    if months:
        dates = _add_months(year * 12 + month - 1, day, values * float(months), calendar)
        unit, values = "days", cftime.date2num(dates, f"days since {origin}", calendar)
    return _by_xarray(dims, values, f"{unit} since {origin}", calendar)


def _add_months(origin: int, day: int, months: np.ndarray, calendar: str) -> np.ndarray:
    """The dates so many calendar months after `origin`; UDUNITS would take 30.4 days for each."""
    import cftime

    def date(count: float) -> object:
        whole = int(np.floor(count + 1e-3))  # Twelfths of a year are not exact in float32.
        year, month = divmod(origin + whole, 12)
        first = cftime.datetime(year, month + 1, 1, calendar=calendar)
        days = day - 1 + max(count - whole, 0) * first.daysinmonth
        return first + datetime.timedelta(hours=round(24 * min(days, first.daysinmonth - 0.5)))

    return np.array([date(count) for count in months.ravel()]).reshape(months.shape)


def _digit_count(name: Hashable, variable: xr.Variable) -> int:
    """6, 8 or 10 if every value of a time is a date such as 197901, 19790131 or 1979013118."""
    plain = _DIGITS_UNITS.fullmatch(str(variable.attrs.get("units", "")))
    if not plain or variable.ndim > 1 or not variable.size or role(name, variable) != "time":
        return 0
    values = variable.values.ravel()
    count = next((n for n in (6, 8, 10) if 10 ** (n - 1) <= values.min() < 3 * 10 ** (n - 1)), 0)
    if not count or not values.max() < 3 * 10 ** (count - 1) or (values % 1).any():
        return 0
    rest = values.astype(np.int64) * 10 ** (10 - count)
    month, day, hour = rest // 10**4 % 100, rest // 100 % 100, rest % 100
    valid = (month >= 1) & (month <= 12) & (day >= (count > 6)) & (day <= 31) & (hour <= 24)
    return count if valid.all() else 0


def _split_digits(values: np.ndarray, count: int) -> Iterable[tuple[int, ...]]:
    """Year, month, day and seconds. A fraction is of the day, where the digits end in days."""
    for value in values.tolist():
        digits = int(value) * 10 ** (10 - count)
        year, month, day = digits // 10**6, digits // 10**4 % 100, digits // 100 % 100
        seconds = digits % 100 * 3600 + round(value % 1 * 86400) * (count == 8)
        yield year, month or 1, day or 1, seconds


def _split_text(text: str) -> tuple[int, ...]:
    if not (found := _AS_TEXT.match(text.strip())):
        raise ValueError(text)
    year, month, day, hour, minute, second = map(int, found.groups())
    return year, month, day, 3600 * hour + 60 * minute + second


def _from_parts(like: xr.Variable, parts: Iterable[tuple[int, ...]], calendar: str) -> xr.Variable:
    import cftime

    years, months, days, seconds = zip(*parts, strict=True)
    if calendar == "standard" and min(years) < 1583:
        calendar = "proleptic_gregorian"
    dates = [cftime.datetime(*d, calendar=calendar) for d in zip(years, months, days, strict=True)]
    units = "seconds since 1970-01-01"
    values = np.asarray(cftime.date2num(dates, units, calendar), np.int64) + seconds
    decoded = _by_xarray(like.dims, values.reshape(like.shape), units, calendar)
    decoded.encoding["dtype"] = np.dtype("float64")  # The digits' own type may be too narrow.
    return decoded

"""Time series, the scree plot, and one PC against another."""

from __future__ import annotations

from calendar import month_abbr
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib.dates as mdates
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, MaxNLocator

from eofkit.grid.axes import coordinates
from eofkit.grid.clock import Clock, from_dates
from eofkit.grid.samples import find_samples
from eofkit.plot.scales import Scale, make_scale
from eofkit.plot.sections import BLUE, RED, round_ticks
from eofkit.plot.sheet import Panel, inches_of, style_axes
from eofkit.plot.text import INK, SMALL, as_text, axis_label

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_FILLED, _MOST_MEMBERS = 2500, 60


def _stacked(parts: Sequence[tuple[str, str]]) -> list[str]:
    """Labels of two lines, the second only where it changes."""
    before = ["", *(second for _, second in parts)]
    return [
        f"{a}\n{b}" if b not in ("", last) else a
        for (a, b), last in zip(parts, before, strict=False)
    ]


class _Dates(Formatter):
    """Date labels. matplotlib's concise ones name only the last tick's year, which misleads."""

    def __call__(self, x: float, pos: Any = None) -> str:
        return f"{mdates.num2date(x):%Y-%m-%d %H:%M}"

    def format_ticks(self, values: Any) -> list[str]:
        days = np.diff(values).min(initial=366)
        forms = ((360, "%Y", ""), (27, "%b", "%Y"), (0.9, "%d", "%b %Y"), (0, "%H:%M", "%d %b %Y"))
        first, second = next(form for least, *form in forms if days >= least)
        low, high = self.axis.get_view_interval()  # type: ignore[union-attr]
        dates = [(mdates.num2date(x), low <= x <= high) for x in values]
        return _stacked([(f"{d:{first}}", d.strftime(second) * int(seen)) for d, seen in dates])


def _clock(series: xr.DataArray) -> Clock | None:
    return find_samples(series, series.dims)[0].clock


def _times(series: xr.DataArray) -> tuple[np.ndarray, Clock | None]:
    """The places along the last dimension: dates if matplotlib has them, and else numbers."""
    clock, dim = _clock(series), series.dims[-1]
    if clock is None:
        labels = series[dim].values
        rising = labels.dtype.kind in "iuf" and (np.diff(labels) > 0).all()
        return labels if rising else np.arange(1, len(labels) + 1), None
    if clock.stamps is not None and clock.calendar is None:
        for variable in coordinates(series).values():
            if variable.dims == (dim,) and variable.dtype.kind == "M":
                same = np.array_equal(from_dates(variable.values).stamps, clock.stamps)  # type: ignore[arg-type]
                if same and clock.elapsed[0] > 2 and clock.elapsed[-1] < 9998:
                    return variable.values, clock
    return clock.elapsed, clock


def _label_times(ax: Axes, series: xr.DataArray, times: np.ndarray, clock: Clock | None) -> str:
    most = int(np.clip(inches_of(ax)[0] / 0.45, 4, 12))
    dim = series.dims[-1]
    if times.dtype.kind == "M":
        locator = mdates.AutoDateLocator(minticks=3, maxticks=most + 1)
        for unit, steps in locator.intervald.items():
            if unit == mdates.YEARLY:
                locator.intervald[unit] = [step for step in steps if step not in (4, 40, 400)]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(_Dates())
        return ""
    if clock is not None and clock.stamps is not None and np.ptp(times) < 3:
        _label_calendar(ax, clock, most)
        return ""
    if clock is None and series[dim].dtype.kind in "OUS" and len(times) <= most:
        ax.set_xticks(times, [as_text(v)[:8] for v in series[dim].values], parse_math=False)
    else:
        ax.xaxis.set_major_locator(round_ticks(most, integer=True))
        ax.ticklabel_format(axis="x", useOffset=False, style="plain")
    if clock is not None and clock.stamps is not None:
        return "" if times[0] > 1000 else "Year"
    return axis_label(series[dim]) if np.array_equal(times, series[dim].values) else f"{dim} number"


def _label_calendar(ax: Axes, clock: Clock, most: int) -> None:
    """Label the axis with a model calendar's dates, for a record too short to label by years."""
    months = np.arange(clock.month_counts[0], clock.month_counts[-1] + 1)
    if len(months) > 2:
        stride = next((s for s in (1, 2, 3, 6) if len(months) / s <= most), 12)
        ticks = from_dates(clock.first_days(months[months % stride == 0]))
        at = np.flatnonzero(ticks.elapsed >= clock.elapsed[0] - 0.1)
        words = _stacked([(month_abbr[m % 12 + 1], f"{m // 12}") for m in ticks.month_counts[at]])
    else:
        ticks, at = clock, np.arange(max(int(0.92 * len(clock)), 1))
        at = at[:: -(-len(at) // max(most // 2, 2)) or 1]
        dates = [clock.describe(int(i)).partition(" ") for i in at]
        words = _stacked([(hour, day) if hour else (day, "") for day, _, hour in dates])
    ax.set_xticks(ticks.elapsed[at], words)


def _draw_series(ax: Axes, lines: Mapping[str, xr.DataArray], y_label: str) -> None:
    first = next(iter(lines.values()))
    times, clock = _times(first)
    # A line is not drawn across the years or months that a record lacks.
    steps = np.diff(times if clock is None else clock.elapsed)
    jumps = np.flatnonzero(steps > 2.5 * np.median(steps)) + 1 if len(steps) else np.empty(0, int)
    x = np.insert(times, jumps, times[jumps - 1])
    weight = float(np.clip(24 * inches_of(ax)[0] / len(x), 0.12, 0.8))
    if len(lines) > 1 or first.ndim > 1 or len(x) > _MOST_FILLED:  # There is no fill to show.
        weight = max(1.2 * weight, 0.45 if len(x) <= _MOST_FILLED else 0.25)
    for i, (label, series) in enumerate(lines.items()):
        members = np.insert(series.values.reshape(-1, len(times)), jumps, np.nan, axis=1)
        colour = INK if len(lines) == 1 else COLOURS[i % len(COLOURS)]
        known = np.isfinite(members)
        y = np.where(known, members, 0).sum(0) / np.where(known.any(0), known.sum(0), np.nan)
        if len(members) > 1:
            some = members[:: -(-len(members) // _MOST_MEMBERS)]
            ax.plot(x, some.T, color=colour, lw=0.3, alpha=0.3, rasterized=some.size > 20_000)
            label = f"{label} mean of {len(members)}".strip()
        elif len(lines) == 1 and len(x) <= _MOST_FILLED:
            _fill(ax, x, y)
        present = np.pad(np.isfinite(y), 1)
        alone = np.flatnonzero(present[1:-1] & ~present[:-2] & ~present[2:]).tolist()
        dots: Any = {"marker": ".", "ms": 2.5, "markevery": alone} if alone else {}
        ax.plot(x, y, color=colour, lw=weight, label=label, **dots)
    ax.axhline(0, color="0.5", lw=0.5, zorder=1)
    ax.margins(x=0.01)
    ax.yaxis.set_major_locator(round_ticks(5))
    style_axes(ax, _label_times(ax, first, times, clock), y_label)
    if ax.get_legend_handles_labels()[1]:
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.16 * (high - low))
        _legend(ax, loc="upper right", ncols=len(lines), borderaxespad=0)


def _fill(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    x = mdates.date2num(x) if x.dtype.kind == "M" else x.astype(float)
    # With the crossings of zero among the points, each colour is one simple polygon.
    at = np.flatnonzero(y[:-1] * y[1:] < 0)
    crossings = x[at] + (x[at + 1] - x[at]) * y[at] / (y[at] - y[at + 1])
    x, y = np.insert(x, at + 1, crossings), np.insert(y, at + 1, 0)
    for side, colour in ((np.maximum, RED), (np.minimum, BLUE)):
        ax.fill_between(x, side(y, 0), color=colour, lw=0)


def _legend(ax: Axes, *handles: Any, **where: Any) -> None:
    style: Any = {"handlelength": 1.4, "columnspacing": 1, "handletextpad": 0.5, "borderpad": 0.1}
    for text in ax.legend(*handles, fontsize=SMALL, frameon=False, **style, **where).get_texts():
        text.set(parse_math=False, usetex=False)


def series_panel(lines: Mapping[str, xr.DataArray], title: str, centred: bool = True) -> Panel:
    """A panel of series on the same samples, keyed by legend name. Time is the last dimension."""
    real: dict[str, xr.DataArray] = {}
    for label, series in lines.items():
        if series.dtype.kind == "c":
            real |= {f"{label} real".strip(): series.real, f"{label} imag.".strip(): series.imag}
        else:
            real[label] = series
    y_label = "Standard deviations" if centred else "Normalised value"
    draw = partial(_draw_series, lines=real, y_label=y_label)
    return Panel(draw, title, left=0.45, right=0.22, bottom=0.33)


def _draw_scree(
    ax: Axes, fractions: xr.DataArray, errors: Any, drawn: Sequence[int], what: str
) -> None:
    numbers, shares = fractions["mode"].values, 100 * fractions.values
    colours = np.where(np.isin(numbers, drawn), BLUE, "#b4cfe4")
    handles: list[Any] = []
    ax.bar(numbers, shares, 0.66, color=colours)
    if errors is not None:
        style: Any = {"fmt": "none", "ecolor": INK, "elinewidth": 0.7, "capthick": 0.7}
        label, caps = "Sampling error (North)", 2 if len(numbers) <= 30 else 0
        handles.append(
            ax.errorbar(numbers, shares, 100 * errors, capsize=caps, label=label, **style)
        )
    ax.xaxis.set_major_locator(
        MaxNLocator(20 if inches_of(ax)[0] > 4 else 10, integer=True, min_n_ticks=1)
    )
    ax.yaxis.set_major_locator(round_ticks(5))
    ax.set(xlim=(numbers.min() - 0.6, numbers.max() + 0.6), ylim=(0, None))
    style_axes(ax, "Mode", f"{what} (%)")
    order = np.argsort(numbers)
    total, colour = ax.twinx(), COLOURS[1]
    handles += total.plot(
        numbers[order], shares[order].cumsum(), "o-", color=colour, lw=0.9,
        ms=2.5 if len(numbers) <= 30 else 0, label="Cumulative", clip_on=False,
    )  # fmt: skip
    total.set_ylim(0, max(100, shares.sum()))
    style_axes(total, "", "Cumulative (%)")
    total.spines[["left", "bottom"]].set_visible(False)
    total.spines["right"].set(visible=True, edgecolor=colour)
    total.tick_params(colors=colour)
    total.yaxis.label.set_color(colour)
    if errors is not None and inches_of(ax)[0] > 3.2:
        # The legend goes on the title's line, the one place that no bar or curve can reach.
        _legend(total, handles, [h.get_label() for h in handles], loc="lower right",
                bbox_to_anchor=(1, 1.02), ncols=2, borderaxespad=0)  # fmt: skip


def scree_panel(
    fractions: xr.DataArray, errors: np.ndarray | None, drawn: Sequence[int], what: str = "Variance"
) -> Panel:
    """A panel of each mode's share, with the modes in `drawn` in a stronger colour."""
    draw = partial(_draw_scree, fractions=fractions, errors=errors, drawn=drawn, what=what)
    return Panel(draw, f"{what} explained", left=0.45, right=0.48, bottom=0.33)


def _draw_scatter(
    ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[str], shades: Any, scale: Scale | None
) -> Any:
    colours = {"color": COLOURS[0]} if scale is None else {"c": shades, **scale.colours}
    size = float(np.clip(3000 / len(x), 2, 22))
    dots = ax.scatter(x, y, size, linewidths=0, rasterized=len(x) > 2000, zorder=2, **colours)
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.6", lw=0.5, zorder=1)
    low, high = np.nanmin([x, y]), np.nanmax([x, y])
    limits = min(low, 0) - 0.06 * (high - low), max(high, 0) + 0.06 * (high - low)
    ax.set(xlim=limits, ylim=limits, aspect=1)
    style_axes(ax, *labels, frame=True)
    return dots


def scatter_panel(x: xr.DataArray, y: xr.DataArray, labels: Sequence[str], title: str) -> Panel:
    """A panel of one series against another, coloured by year where the record has several."""
    clock, scale, years = _clock(x), None, None
    if clock is not None and clock.years is not None and np.ptp(clock.years) > 1:
        years = np.broadcast_to(clock.years, x.shape).ravel()
        edges = round_ticks(8, integer=True).tick_values(years.min(), years.max() + 1)
        scale = make_scale([years], "sequential", "Year", "", edges, "viridis")
    xs, ys = x.values.ravel(), y.values.ravel()
    draw = partial(_draw_scatter, x=xs, y=ys, labels=labels, shades=years, scale=scale)
    return Panel(draw, title, 1.0, 2.8, scale, bottom=0.36)

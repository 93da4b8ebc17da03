"""Panels on a page.

Sizes are worked out in inches before anything is drawn. matplotlib's own layout engines draw the
figure several times, and leave gaps around axes of a fixed shape.
"""

from __future__ import annotations

import dataclasses
import string
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eofkit.checks import is_number
from eofkit.errors import EofkitError
from eofkit.plot.scales import Scale
from eofkit.plot.text import INK, LARGE, NORMAL, PLAIN, SMALL, wrapped

WIDTH = 7.2  # Two columns of a journal.
MOST_PANELS = 60
_BAR_WIDTH, _BAR_ROOM, _GAP, _LINE = 0.09, 0.66, 0.08, 0.14
_LEAST_PLOT = 2.15  # The width of a panel of free shape beside a map.


@dataclasses.dataclass(frozen=True, eq=False)
class Panel:
    """One axes. `draw` fills it, and returns what the colour bar describes."""

    draw: Callable[[Any], Any]
    title: str
    aspect: float | None = None  # Width over height. None takes the width that is left.
    height: float = 1.15  # The greatest height, in inches, that is of use to it.
    scale: Scale | None = None
    projection: Any = None
    # Room for labels, in inches.
    left: float = 0.5
    right: float = 0.1
    bottom: float = 0.24
    top: float = 0.0


class Sheet(Figure):
    """A figure that a notebook shows once, whether or not it is the value of its cell."""

    def _repr_html_(self) -> Any:
        # IPython is showing it now, so pyplot must not show it again when the cell ends.
        if "inline" in mpl.get_backend():
            plt.close(self)
        return super()._repr_html_()  # type: ignore[misc]


def in_rows(panels: Sequence[Panel], columns: int) -> list[list[Panel]]:
    """The panels in rows of `columns` each, of which the last may be shorter."""
    return [list(panels[at : at + columns]) for at in range(0, len(panels), columns)]


def fitting_columns(panels: Sequence[Panel]) -> int:
    """How many of these go side by side without becoming small or leaving a ragged row."""
    widest = max(panel.aspect or 1.3 for panel in panels)
    if widest > 3.2:
        return 1
    most = 2 if len(panels) != 3 and (widest > 1.7 or len(panels) == 4) else 3
    return int(np.ceil(len(panels) / np.ceil(len(panels) / most)))


def overview(
    groups: Sequence[Sequence[Panel]], series: Sequence[Panel], scree: Panel | None
) -> list[list[Panel]]:
    """Rows for the pictures of each mode, its time series, and the scree."""
    ending = [scree] if scree else []
    if len(groups[0]) == 1 and (groups[0][0].aspect or 1) <= 3.2:
        # A map beside its series is kept low enough for three modes to fit on a page.
        tallest = 1.9 if len(groups) > 1 else 2.2
        pairs = [
            [dataclasses.replace(picture, height=min(picture.height, tallest)), line]
            for (picture,), line in zip(groups, series, strict=True)
        ]
        return pairs + in_rows(ending, 1)
    rows = [row for group in groups if group for row in in_rows(group, fitting_columns(group))]
    return rows + in_rows([*series, *ending], 2)


def check_panels(count: int) -> None:
    """Refuse a figure of more panels than can be read."""
    if count > MOST_PANELS:
        raise EofkitError(
            f"This figure would have {count:,} panels, and at most {MOST_PANELS} can be read. "
            "Draw fewer modes, or select fewer levels or lags."
        )


def check_width(width: Any) -> None:
    """Refuse a figure's width unless it is None or from 2 to 30 inches."""
    if width is not None and not is_number(width, 2, 30):
        raise EofkitError(f"width is in inches, from 2 to 30, not {width!r}.")


def compose(
    rows: Sequence[Sequence[Panel]],
    *,
    ax: Any = None,
    title: str | None = None,
    notice: str = "",
    width: float | None = None,
) -> Figure:
    """Draw rows of panels on a new figure, or in the given axes."""
    panels = [panel for row in rows for panel in row]
    check_panels(len(panels))
    if ax is not None:
        return _into_axes(panels, ax, title)
    check_width(width)
    if width is not None:  # In one column of a journal, panels go one above the other.
        crowded = [_margins(row) + 1.1 * len(row) > width and width < WIDTH for row in rows]
        rows = [
            part
            for row, split in zip(rows, crowded, strict=True)
            for part in in_rows(row, 1 if split else len(row))
        ]
    sizes = _sizes(rows, width or WIDTH)
    width = max(sum(widths) + _margins(row) for row, (widths, _) in zip(rows, sizes, strict=True))
    heading = wrapped(str(title or ""), (width - 0.2) / 1.1, LARGE)
    notice = wrapped(notice, width - 0.2, NORMAL, most_lines=6)
    heading_room = 0.04 + (0.08 + 0.18 * len(heading.splitlines()) if heading else 0)
    down = heading_room + (0.06 + _LINE * len(notice.splitlines()) if notice else 0)
    letters = iter(_letters(len(panels)))
    placed = []
    for row, (widths, height) in zip(rows, sizes, strict=True):
        titles = [
            wrapped(next(letters) + panel.title, inches + (0.7 if bar else 0.4), NORMAL)
            for panel, inches, bar in zip(row, widths, _bars(row), strict=True)
        ]
        title_pad = max(panel.top for panel in row)
        down += _GAP + title_pad + _LINE * max(text.count("\n") + 1 for text in titles) + height
        across = 0.0
        for panel, inches, text, bar in zip(row, widths, titles, _bars(row), strict=True):
            placed.append((panel, text, title_pad, bar, across + panel.left, down, inches, height))
            across += panel.left + inches + panel.right + bar * _BAR_ROOM
        down += max(panel.bottom for panel in row)
    total = down + 0.04
    figure = plt.figure(figsize=(width, total), dpi=120, FigureClass=Sheet, layout="none")

    def box(left: float, bottom: float, across: float, up: float) -> Any:
        return left / width, 1 - bottom / total, across / width, up / total

    try:
        for panel, text, title_pad, bar, left, bottom, across, up in placed:
            axes = figure.add_axes(box(left, bottom, across, up), projection=panel.projection)
            mappable = _draw(panel, axes, text, title_pad)
            if bar and panel.scale:
                length = min(up, 1.9)
                edge, foot = left + across + panel.right, bottom - (up - length) / 2
                cax = figure.add_axes(box(edge, foot, _BAR_WIDTH, length), label="<colorbar>")
                panel.scale.add_bar(mappable, length, cax=cax)
    except BaseException:
        plt.close(figure)
        raise
    if heading:
        figure.suptitle(heading, y=1 - 0.08 / total, size=LARGE, weight="bold", **PLAIN)
    if notice:
        style = {"ha": "center", "va": "top", "size": NORMAL, "color": "#a34700", **PLAIN}
        figure.text(0.5, 1 - (heading_room + 0.03) / total, notice, **style)
    return figure


def style_axes(ax: Axes, x_label: str = "", y_label: str = "", *, frame: bool = False) -> None:
    """Give axes their labels and eofkit's thin style. With `frame`, all four sides show."""
    ax.tick_params(labelsize=SMALL, length=2.5, width=0.5, pad=2, color=INK)
    ax.set_xlabel(x_label, size=SMALL, labelpad=2, **PLAIN)
    ax.set_ylabel(y_label, size=SMALL, labelpad=2, **PLAIN)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)
    for side, spine in ax.spines.items():
        spine.set(linewidth=0.5, edgecolor=INK, visible=frame or side in ("left", "bottom"))


def inches_of(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes, in inches."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def _draw(panel: Panel, ax: Axes, title: str, title_pad: float) -> Any:
    mappable = panel.draw(ax)
    ax.set_title(title, x=0, y=1, ha="left", pad=4 + 72 * title_pad, size=NORMAL, **PLAIN)
    return mappable


def _into_axes(panels: Sequence[Panel], ax: Any, title: str | None) -> Figure:
    axes = list(np.ravel(np.asarray(ax, object)))
    if len(axes) != len(panels) or not all(isinstance(one, Axes) for one in axes):
        raise EofkitError(
            f"ax must hold {len(panels)} matplotlib axes, one for each panel "
            f"({'; '.join(panel.title for panel in panels)}). Pass that many, or draw fewer modes."
        )
    for panel, one in zip(panels, axes, strict=True):
        text = str(title) if title is not None and len(axes) == 1 else panel.title
        mappable = _draw(panel, one, text, panel.top)
        if panel.scale:
            length = inches_of(one)[1]
            cax = one.inset_axes((1 + panel.right / inches_of(one)[0], 0, 0.035, 1))
            panel.scale.add_bar(mappable, length, cax=cax)
    figure = axes[0].figure.figure  # The whole figure, also from a subfigure.
    if title and len(axes) > 1:
        figure.suptitle(str(title), size=LARGE, weight="bold", **PLAIN)
    return figure


def _letters(count: int) -> list[str]:
    letters = [first + second for first in ("", "a", "b") for second in string.ascii_lowercase]
    return [f"({letter}) " for letter in letters[:count]] if count > 1 else [""]


def _bars(row: Sequence[Panel]) -> list[bool]:
    """Whether each panel gets a colour bar. Neighbours with one scale share the last one's."""
    following = [*(panel.scale for panel in row[1:]), None]
    return [p.scale not in (None, after) for p, after in zip(row, following, strict=True)]


def _margins(row: Sequence[Panel]) -> float:
    return sum(panel.left + panel.right for panel in row) + _BAR_ROOM * sum(_bars(row))


def _sizes(rows: Sequence[Sequence[Panel]], width: float) -> list[tuple[list[float], float]]:
    """For each row, the widths of its panels and their one height."""
    zoom = max(width / WIDTH, 1)
    heights: dict[float | None, float] = {}
    for row in rows:
        aspects = [panel.aspect for panel in row if panel.aspect]
        free = _LEAST_PLOT * width / WIDTH * (len(row) - len(aspects))
        room = max(width - _margins(row) - free, 0.7 * len(aspects))
        height = zoom * max(panel.height for panel in row)
        height = min(height, room / sum(aspects)) if aspects else height
        # Maps of one shape have one size, also in a row that is not full.
        if aspects:
            heights[row[0].aspect] = min(height, heights.get(row[0].aspect, height))
    sizes = []
    for row in rows:
        height = heights.get(row[0].aspect) or zoom * max(panel.height for panel in row)
        fixed = [panel.aspect * height for panel in row if panel.aspect]
        share = max((width - _margins(row) - sum(fixed)) / max(len(row) - len(fixed), 1), 0.7)
        sizes.append(([p.aspect * height if p.aspect else share for p in row], height))
    return sizes

"""Meridians, parallels and their labels, along an outline of any shape.

cartopy's gridliner takes longer than all the rest of a figure, and needs its own kind of axes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from eofkit.plot.scales import round_step
from eofkit.plot.sheet import inches_of
from eofkit.plot.text import HALO, INK, SMALL, degree_label, text_width
from eofkit.plot.views import Box, View

_SIZE = SMALL - 0.5


class Mark(NamedTuple):
    """A label for the line at the `number`th step, which ends at `point` in this `direction`."""

    text: str
    number: int
    point: np.ndarray
    direction: np.ndarray


def _step(span: float, most: int) -> float:
    least = span / most
    if least <= 10:
        return round_step(least, (1, 2, 5, 10))
    return next(step for step in (15, 20, 30, 60, 90) if step >= least)


class Graticule:
    """The meridians and parallels of a view, and their marks. `box` holds all that is in view."""

    def __init__(self, view: View, box: Box) -> None:
        self.view, self.poleward = view, 1 if box.south + box.north >= 0 else -1
        self.lines: list[np.ndarray] = []
        self.meridians: list[Mark] = []
        self.parallels: list[Mark] = []
        self._area = view.outline.buffer(1e-4 * min(view.size))
        tall, wide = box.north - box.south, box.east - box.west
        lats = np.linspace(max(box.south - tall / 9, -90), min(box.north + tall / 9, 90), 120)
        spare = min(wide / 9, (360 - wide) / 2) - 1e-3
        lons = np.linspace(box.west - spare, box.east + spare, 240)
        step = _step(wide, 5 if view.aspect < 0.8 else 8 if view.shape == "frame" else 7)
        step = 90 if wide > 350 and tall > 150 else step  # Meridians crowd at a world map's foot.
        for number in range(int(np.ceil(box.west / step)), int(box.east // step) + 1):
            if (number * step - box.west) < 360:
                ends = self._trace(np.full_like(lats, number * step), lats)
                self._mark_meridian(degree_label(number * step, "EW"), number, ends)
        step = _step(tall, 4 if view.shape == "cap" else 6 if tall > 150 else 5)
        if tall < 3 * step and tall < 15:
            step = _step(tall, 8)
        for number in range(int(np.ceil(box.south / step)), int(box.north // step) + 1):
            if abs(lat := number * step) < 90:
                ends = self._trace(lons, np.full_like(lons, lat))
                self._mark_parallel(lat, number, ends)

    def _trace(self, lon: np.ndarray, lat: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Keep the line's pieces in view, and give their ends on the outline, with directions."""
        line, ends = self.view.lines(lon, lat), []
        for run in np.split(line, np.flatnonzero(np.isnan(line).any(1))):
            if len(run := run[np.isfinite(run).all(1)]) < 2:
                continue
            for piece in shapely.get_parts(shapely.LineString(run).intersection(self._area)):
                if piece.length > 0.02 * min(self.view.size):
                    self.lines += [shapely.get_coordinates(piece), np.full((1, 2), np.nan)]
                    places = shapely.line_interpolate_point(
                        piece, [0, 0.01, 1, 0.99], normalized=True
                    )
                    first, second, last, before = shapely.get_coordinates(places)
                    ends += [(first, first - second), (last, last - before)]
        edge, slack = self.view.outline.exterior, 0.01 * max(self.view.size)
        return [
            (point, direction / np.hypot(*direction))
            for point, direction in ends
            if edge.distance(shapely.Point(point)) < slack
        ]

    def _mark_meridian(self, text: str, number: int, ends: list[Any]) -> None:
        if self.view.shape == "frame":
            floor = self.view.outline.bounds[1] + 0.005 * self.view.size[1]
            ends = [(point, np.array([0, -1])) for point, _ in ends if point[1] < floor]
        elif ends:
            lats = self.view.inverse(*np.array([point for point, _ in ends]).T)[1]
            ends = [ends[np.argmin(np.nan_to_num(self.poleward * lats))]]
        self.meridians += [Mark(text, number, *end) for end in ends[:1]]

    def _mark_parallel(self, lat: float, number: int, ends: list[Any]) -> None:
        text, view = degree_label(lat, "NS"), self.view
        if view.shape == "cap":  # Parallels never reach the edge, so their labels go inside.
            point = view.forward(np.array(150.0 if self.poleward > 0 else 30.0), np.array(lat))
            if view.outline.buffer(-0.05 * view.size[0]).contains(shapely.Point(point)):
                self.parallels.append(Mark(text, number, point, np.zeros(2)))
        elif ends:
            point, direction = min(ends, key=lambda end: end[0][0])
            if view.shape == "sector":
                self.parallels.append(Mark(text, number, point, direction))
            elif not view.outline.contains(shapely.Point(point - [0.02 * view.size[0], 0])):
                if direction[0] < -0.3 and point[1] < view.outline.bounds[3] - 0.002 * view.size[1]:
                    self.parallels.append(Mark(text, number, point, np.array([-1, 0])))


class Labels(Artist):
    """Shows as many labels as fit, evenly thinned.

    It chooses again at each draw, since the user's layout may resize the axes after plotting.
    """

    zorder = 5.9  # Just before the labels themselves.

    def __init__(self, graticule: Graticule, ax: Axes) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._view, self._ax = graticule.view, ax
        self._marks = graticule.meridians, graticule.parallels
        self._texts = [[self._annotate(mark) for mark in marks] for marks in self._marks]
        self._choose()

    def draw(self, renderer: Any) -> None:
        if self.get_visible():
            self._choose()

    def _annotate(self, mark: Mark) -> Any:
        return self._ax.annotate(
            mark.text, tuple(mark.point), (0, 0), xycoords=self._ax.transData,
            textcoords="offset points",
            ha="center", va="center_baseline", size=_SIZE, color=INK, annotation_clip=False,
            zorder=6, bbox=None if mark.direction.any() else HALO,
        )  # fmt: skip

    def _choose(self) -> None:
        per_unit = np.array(inches_of(self._ax)) / self._view.size
        outline = shapely.transform(self._view.outline, lambda points: points * per_unit)
        left, _, right, top = outline.bounds
        taken: list[shapely.Polygon] = []
        for marks, texts in zip(self._marks, self._texts, strict=True):
            placements = [_box(mark, per_unit, outline) for mark in marks]
            for stride in (1, 2, 3, 4, 6):
                kept = [i for i, mark in enumerate(marks) if mark.number % stride == 0]
                boxes = [placements[i][1] for i in kept]
                if not any(a.intersects(b) for i, a in enumerate(boxes) for b in boxes[:i]):
                    break
            for i, (text, (offset, box)) in enumerate(zip(texts, placements, strict=True)):
                shown = i in kept and not any(box.intersects(other) for other in taken)
                text.set(visible=shown, position=72 * offset)
                taken += [box] * shown
            # Meridians may be labelled beside the title, but parallels may not.
            taken.append(shapely.box(left - 1, top + 0.07, right, top + 1))


def _box(mark: Mark, per_unit: np.ndarray, outline: Any) -> tuple[np.ndarray, shapely.Polygon]:
    """The offset from the mark to the middle of its label, and the label's box, in inches."""
    half = np.array([text_width(mark.text, _SIZE), _SIZE / 72]) / 2
    for gap in (0.035, 0.06, 0.09, 0.12):  # A slanting edge needs a wider gap.
        offset = mark.direction * (np.abs(mark.direction) @ half + gap)
        middle = mark.point * per_unit + offset
        if not outline.intersects(shapely.box(*(middle - half), *(middle + half))):
            break
    room = half + np.array([0.03, 0.012])
    return offset, shapely.box(*(middle - room), *(middle + room))

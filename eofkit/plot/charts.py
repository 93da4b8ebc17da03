"""Maps, drawn in the projection's own coordinates, so plain axes serve as well as cartopy's."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import contourpy
import numpy as np
import shapely
import xarray as xr
from cartopy.mpl.geoaxes import GeoAxes
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from eofkit.grid.axes import attribute
from eofkit.grid.region import longitude_extent
from eofkit.plot import earth
from eofkit.plot.graticule import Graticule, Labels
from eofkit.plot.rasterising import Curvilinear, Lookup, Mesh, Stations, grid_of
from eofkit.plot.scales import Scale, round_step
from eofkit.plot.sheet import inches_of
from eofkit.plot.text import HALO, INK, PLAIN, SMALL, as_text
from eofkit.plot.views import Box, View, choose_view, framed

_PIXELS = 360_000  # Some 300 dots per inch for a map one column wide.
_NO_DATA, _LAND = "0.89", "0.78"
_DOT_SPACING, _ARROW_SPACING = 0.05, 0.15  # Inches.
_MOST_NAMED = 12
_BREAK = np.full((1, 2), np.nan)


class Chart:
    """What the maps of one grid share: the view, and the cell under each pixel.

    `used` is True at the cells that have values, and has the dimensions of `map_dims`.
    """

    def __init__(
        self, used: xr.DataArray, projection: Any, view: View | None = None, vertices: Any = None
    ) -> None:
        self.used, self.vertices, self.grid = used, vertices, grid_of(used, vertices)
        mapping = used.coords.get(attribute(used, "grid_mapping"))
        attrs = {} if mapping is None else mapping.attrs
        cells = self.grid.cells if isinstance(self.grid, Curvilinear | Mesh) else None
        self.view = view or choose_view(self.grid.box, projection, attrs, cells)

    @property
    def shape(self) -> dict[str, Any]:
        """The fields of a `Panel` that holds this map: its size, projection and margins."""
        view = self.view
        margins = {"left": 0.42, "right": 0.12, "bottom": 0.18}
        if view.shape == "cap":
            margins |= {"left": 0.32, "right": 0.32, "top": 0.1}
        elif view.shape == "sector":
            box = self._box  # A southern or very wide sector has longitudes along its top.
            above = box.south + box.north < 0 or box.east - box.west > 200
            margins |= {"left": 0.36, "right": 0.32, "top": 0.13 if above else 0.02}
        return {"aspect": view.aspect, "height": 2.9, "projection": view.projection, **margins}

    def on(self, ax: Axes) -> Chart:
        """This chart, or one in the projection and the limits that the user gave to `ax`."""
        if not isinstance(ax, GeoAxes):
            return self
        if not ax.get_autoscalex_on():
            (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
            view = framed(ax.projection, left, bottom, right, top)
            return Chart(self.used, None, view, self.vertices)
        if ax.projection == self.view.projection:
            return self
        return Chart(self.used, ax.projection, vertices=self.vertices)

    def draw(
        self,
        ax: Axes,
        values: np.ndarray,
        scale: Scale,
        stipple: np.ndarray | None = None,
        arrows: np.ndarray | None = None,
    ) -> Any:
        """Shade `values`. `arrows` holds eastward + i·northward components."""
        frame = self._set_up(ax)
        before = set(ax.get_children())
        if isinstance(self.grid, Stations):
            frame.set_facecolor("white")
            self._draw_land(ax, _NO_DATA)
            mappable = self._draw_stations(ax, values, scale, stipple)
        else:
            mappable = self._shade(ax, values, scale, outlined=arrows is None)
            if stipple is not None:
                points, lookup = self._lattice(ax, _DOT_SPACING, staggered=True)
                dots = points[lookup.nearest(stipple) == 1]
                Axes.plot(ax, *dots.T, ".", ms=1.5, mew=0, color="k", zorder=4, label="_stipple")
        Axes.plot(ax, *self._coastlines.T, color="0.22", lw=0.45, zorder=3, label="_coastlines")
        if self._graticule.lines:
            lines = np.concatenate(self._graticule.lines)
            Axes.plot(ax, *lines.T, color="0.45", lw=0.3, ls=(0, (3, 3)), zorder=2.5)
        if arrows is not None:
            self._draw_arrows(ax, arrows, scale)
        for artist in set(ax.get_children()) - before - set(ax.texts) - set(ax.artists):
            artist.set_clip_path(frame)
        ax.add_artist(Labels(self._graticule, ax))
        self._set_limits(ax)
        return mappable

    def _set_up(self, ax: Axes) -> Any:
        """Give `ax` the map's outline, and return the patch behind the map."""
        path = Path(shapely.get_coordinates(self.view.outline.exterior), closed=True)
        self._set_limits(ax)
        if isinstance(ax, GeoAxes):
            ax.set_boundary(path, transform=ax.transData)
            ax.spines["geo"].set(linewidth=0.6, edgecolor=INK, zorder=5)
        else:
            ax.set_axis_off()
            ax.add_patch(PathPatch(path, fill=False, lw=0.6, ec=INK, zorder=5, clip_on=False))
        return ax.add_patch(PathPatch(path, facecolor=_NO_DATA, lw=0, zorder=-1))

    def _set_limits(self, ax: Axes) -> None:
        left, bottom, right, top = self.view.outline.bounds
        ax.set(xlim=(left, right), ylim=(bottom, top))
        ax.set_aspect((right - left) / (top - bottom) / self.view.aspect)
        ax.apply_aspect()

    def _shade(self, ax: Axes, values: np.ndarray, scale: Scale, outlined: bool) -> Any:
        pixels = self._lookup.smooth(values)
        if scale.kind == "cyclic":  # Angles are interpolated as points on a circle.
            pixels = np.angle(self._lookup.smooth(np.exp(1j * values)))
        if np.isnan(pixels[self._in_view]).any():
            self._draw_land(ax, _LAND)
        image = self._draw_image(ax, pixels, zorder=1, **scale.colours)
        if outlined and scale.kind != "cyclic" and self._lookup.corners is not None:
            self._draw_contours(ax, pixels, scale)
        return image

    def _draw_image(self, ax: Axes, pixels: np.ndarray, **style: Any) -> Any:
        left, bottom, right, top = self.view.outline.bounds
        # With no interpolation, PDF and SVG hold these very pixels, whatever the figure's dpi.
        return Axes.imshow(
            ax, pixels, extent=(left, right, bottom, top), origin="lower", interpolation="none",
            aspect=ax.get_aspect(), **style,
        )  # fmt: skip

    def _draw_contours(self, ax: Axes, pixels: np.ndarray, scale: Scale) -> None:
        """Draw lines between the bands, unless the field is so rough that they blacken it."""
        coarse = np.where(self._in_view, pixels, np.nan)[::2, ::2]
        levels = scale.levels[scale.levels != 0]
        bands = np.digitize(coarse, levels)
        changes = (np.diff(bands) != 0) & np.isfinite(np.diff(coarse))
        if 0 < changes.sum() < 0.075 * np.isfinite(coarse).sum():
            x, y = self._pixel_centres
            tracer = contourpy.contour_generator(
                x[::2], y[::2], coarse, line_type="ChunkCombinedNan"
            )
            # They are drawn as one line, which matplotlib simplifies in a PDF, unlike contours.
            found = [line for level in levels if (line := tracer.lines(level)[0][0]) is not None]
            points = np.concatenate([_BREAK, *(part for line in found for part in (line, _BREAK))])
            Axes.plot(ax, *points.T, color="k", lw=0.25, alpha=0.35, label="_contours")

    def _draw_land(self, ax: Axes, colour: str) -> None:
        self._draw_image(ax, self._land, cmap=ListedColormap([colour]), zorder=0, label="_land")

    def _draw_stations(self, ax: Axes, values: np.ndarray, scale: Scale, stipple: Any) -> Any:
        shown = np.flatnonzero(np.isfinite(values) & self.grid.placed)
        shown = shown[np.argsort(np.abs(values[shown]), kind="stable")]  # The strongest on top.
        points = self.view.forward(self.grid.lon[shown], self.grid.lat[shown])
        size = float(np.clip(4000 / max(len(shown), 1), 3, 55))
        dots = Axes.scatter(
            ax, points[:, 0], points[:, 1], s=size, c=values[shown], edgecolors=INK, zorder=4,
            linewidths=size**0.5 / 16, rasterized=len(shown) > 2000, **scale.colours,
        )  # fmt: skip
        if stipple is not None:
            marked = points[stipple[shown] == 1]
            style = {"ms": size**0.5 / 1.6, "mew": 0.3, "mec": "w", "color": "k", "zorder": 4.5}
            Axes.plot(ax, *marked.T, ".", label="_stipple", **style)
        names = self.used[self.used.dims[0]].values
        if names.dtype.kind in "OUS" and len(shown) <= _MOST_NAMED:
            middle = self.view.outline.centroid.x
            for name, point in zip(names[shown], points, strict=True):
                side = 1 if point[0] < middle else -1
                ax.annotate(
                    as_text(name), point, (5.5 * side, 0), xycoords=ax.transData,
                    textcoords="offset points", ha="left" if side > 0 else "right", va="center",
                    size=SMALL - 1, zorder=6, bbox=HALO, **PLAIN,
                )  # fmt: skip
        return dots

    def _draw_arrows(self, ax: Axes, arrows: np.ndarray, scale: Scale) -> None:
        if isinstance(self.grid, Stations):
            points, arrows = self.view.forward(self.grid.lon, self.grid.lat), arrows.ravel()
        else:
            points, lookup = self._lattice(ax, _ARROW_SPACING)
            arrows = lookup.smooth(arrows)
        known = np.isfinite(arrows) & np.isfinite(points).all(1)
        points, arrows = points[known], arrows[known]
        # A short step along each arrow, on the Earth, gives its direction on the map.
        lon, lat = self.view.inverse(*points.T)
        step = 1e-3 * np.exp(1j * np.angle(arrows))
        east = step.real / np.maximum(np.cos(np.radians(lat)), 1e-3)
        moved = self.view.forward(lon + east, np.clip(lat + step.imag, -90, 90)) - points
        turned = np.abs(arrows) * np.exp(1j * np.arctan2(moved[:, 1], moved[:, 0]))
        Axes.quiver(
            ax, *points.T, turned.real, turned.imag, pivot="middle", units="inches", width=0.009,
            scale=round_step(scale.levels[-1] or 1) / (1.7 * _ARROW_SPACING), scale_units="inches",
            headwidth=4, headlength=4, headaxislength=3.6, minlength=0.5, color="k", zorder=4,
        )  # fmt: skip

    def _lattice(
        self, ax: Axes, spacing: float, staggered: bool = False
    ) -> tuple[np.ndarray, Lookup]:
        """Points evenly spaced on the page."""
        columns, rows = (max(2, round(inches / spacing)) for inches in inches_of(ax))
        x, y = np.meshgrid(*self._centres(columns, rows))
        if staggered:
            x += (np.arange(rows)[:, None] % 2 - 0.5) * self.view.size[0] / columns / 2
        inside = shapely.contains_xy(self.view.outline, x, y)
        x, y = x[inside], y[inside]
        return np.stack([x, y], axis=1), self.grid.lookup(*self.view.inverse(x, y))

    def _centres(self, columns: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        left, bottom, right, top = self.view.outline.bounds
        x, y = np.linspace(left, right, 2 * columns + 1), np.linspace(bottom, top, 2 * rows + 1)
        return x[1::2], y[1::2]

    @cached_property
    def _pixel_centres(self) -> tuple[np.ndarray, np.ndarray]:
        rows = (_PIXELS / self.view.aspect) ** 0.5
        return self._centres(round(rows * self.view.aspect), round(rows))

    @cached_property
    def _in_view(self) -> np.ndarray:
        from PIL import Image, ImageDraw

        x, y = self._pixel_centres
        corners = shapely.get_coordinates(self.view.outline.exterior) - [x[0], y[0]]
        image = Image.new("1", (len(x), len(y)))
        outline = (corners / [x[1] - x[0], y[1] - y[0]]).round().ravel().tolist()
        ImageDraw.Draw(image).polygon(outline, fill=1, outline=0, width=1)
        return np.asarray(image)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return self.view.inverse(*np.meshgrid(*self._pixel_centres))

    @cached_property
    def _box(self) -> Box:
        """The latitudes and longitudes that hold all that is in view."""
        lon, lat = (degrees[self._in_view] for degrees in self._places)
        south, north = np.nanmin(lat), np.nanmax(lat)
        west, span = longitude_extent(lon[::7])
        up, across = 0.01 * (north - south), 0.01 * span
        ends = (0, 360) if span > 350 else (west - across, west + span + across)
        return Box(max(south - up, -90), min(north + up, 90), *ends)

    @cached_property
    def _lookup(self) -> Lookup:
        return self.grid.lookup(*self._places)

    @cached_property
    def _land(self) -> np.ndarray:
        return np.where(earth.is_land(*self._places, self._box), np.float32(1), np.float32("nan"))

    @cached_property
    def _coastlines(self) -> np.ndarray:
        return earth.coastlines(self.view, self._box)

    @cached_property
    def _graticule(self) -> Graticule:
        return Graticule(self.view, self._box)

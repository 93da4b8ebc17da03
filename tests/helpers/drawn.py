"""Reading figures back from their pixels."""

import cartopy.crs as ccrs
import numpy as np
import xarray as xr
from matplotlib.text import Text


def pixels(figure):
    """RGB from 0 to 1, with row 0 at the bottom, as in display coordinates."""
    figure.canvas.draw()
    return np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] / 255


def position(ax, lat, lon):
    """Where cartopy itself puts a point, in pixels."""
    lon = (lon + 180) % 360 - 180
    return ax.transData.transform(ax.projection.transform_point(lon, lat, ccrs.PlateCarree()))


def red_places(figure, ax):
    """The pixels in `ax` that have the colours of the top of the diverging scale."""
    red, green, blue = np.moveaxis(pixels(figure), -1, 0)
    y, x = np.nonzero((red > 0.35) & (green < 0.2) & (blue < 0.25) & (red > 2.5 * green))
    inside = (x >= ax.bbox.x0) & (x < ax.bbox.x1) & (y >= ax.bbox.y0) & (y < ax.bbox.y1)
    return np.stack([x[inside], y[inside]], axis=1) + 0.5


def bump(lat, lon, at, degrees):
    """A Gaussian hill on the sphere."""
    lat, lon, (there, east) = np.radians(lat), np.radians(lon), np.radians(at)
    cosine = np.sin(lat) * np.sin(there) + np.cos(lat) * np.cos(there) * np.cos(lon - east)
    return np.exp(-((np.degrees(np.arccos(cosine.clip(-1, 1))) / degrees) ** 2))


def in_time(pattern, n=12):
    """A record whose one mode is `pattern`."""
    times = xr.date_range("2000", periods=n, freq="YS")
    series = xr.DataArray(np.sin(np.arange(n)), {"time": times}, "time")
    return (series * pattern).rename("x").assign_attrs(pattern.attrs, units="K")


def titles(figure):
    return [ax.get_title() for ax in figure.axes if ax.get_title()]


def bar_labels(figure):
    return [ax.get_ylabel() for ax in figure.axes if ax.get_label() == "<colorbar>"]


def layout_faults(figure):
    """The words that run off the page or into each other."""
    shown, draw = [], Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            shown.append((text, Text.get_window_extent(text, renderer).padded(-1)))

    Text.draw = record
    try:
        figure.canvas.draw()
    finally:
        Text.draw = draw
    page = figure.bbox
    faults = [t.get_text() for t, b in shown if not (page.contains(*b.p0) and page.contains(*b.p1))]
    level = [(text.get_text(), box) for text, box in shown if text.get_rotation() % 90 == 0]
    for i, (text, box) in enumerate(level):
        faults += [(text, other) for other, its in level[:i] if box.overlaps(its)]
    return faults

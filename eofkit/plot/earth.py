"""Coastlines and land, from the Natural Earth files in the package, so never from the network."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np
import shapely

from eofkit.plot.views import Box, View

FOLDER = Path(__file__).parent / "natural_earth"
_LAND_PIXELS = 1600


def resolution_for(box: Box) -> str:
    return "50m" if max(box.north - box.south, (box.east - box.west) / 1.5) < 45 else "110m"


@cache
def _shapes(resolution: str, name: str) -> np.ndarray:
    from cartopy.io.shapereader import BasicReader

    reader = BasicReader(str(FOLDER / f"ne_{resolution}_{name}.shp"))
    try:
        return shapely.get_parts(list(reader.geometries()))
    finally:
        reader.close()


def coastlines(view: View, box: Box) -> np.ndarray:
    """The coastlines in view, with NaN between the pieces. The rest would only swell a PDF."""
    points, pieces = shapely.get_coordinates(
        _shapes(resolution_for(box), "coastline"), return_index=True
    )
    points = np.insert(points, np.flatnonzero(np.diff(pieces)) + 1, np.nan, axis=0)
    line = view.lines(*points.T)
    near = shapely.contains_xy(view.outline.buffer(0.03 * max(view.size)), *line.T)
    line[~near] = np.nan
    return line[near | np.roll(near, 1)]


def is_land(lon: np.ndarray, lat: np.ndarray, box: Box) -> np.ndarray:
    """A mask of the points, all within `box`, that are on land.

    Painting the polygons is far quicker than testing each point.
    """
    from PIL import Image, ImageDraw

    origin = np.array([box.west, box.south])
    scale = (_LAND_PIXELS - 1) / (np.array([box.east, box.north]) - origin)
    image = Image.new("1", (_LAND_PIXELS, _LAND_PIXELS))
    pen = ImageDraw.Draw(image)
    polygons = _shapes(resolution_for(box), "land")
    for turn in (-360, 0, 360, 720):
        window = shapely.box(box.west - turn, box.south, box.east - turn, box.north)
        for polygon in polygons[shapely.intersects(shapely.envelope(polygons), window)]:
            for i, ring in enumerate([polygon.exterior, *polygon.interiors]):
                corners = (shapely.get_coordinates(ring) + np.array([turn, 0]) - origin) * scale
                pen.polygon(corners.ravel().tolist(), fill=int(i == 0))
    column, row = (
        np.clip(np.nan_to_num(place), 0, _LAND_PIXELS - 1).astype(int)
        for place in ((lon - box.west) % 360 * scale[0], (lat - box.south) * scale[1])
    )
    return np.asarray(image)[row, column] & np.isfinite(lat)

"""The words on a figure."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from eofkit.grid.axes import attribute

SMALL, NORMAL, LARGE = 7.0, 8.0, 10.0  # Points.
INK = "0.15"
# Names and titles come from files and users: a dollar sign in one is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
HALO = {"fc": "w", "alpha": 0.6, "lw": 0, "pad": 0.6}  # The box behind words on a map.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_CELSIUS = re.compile(r"deg(rees?)?[ _]?c(elsius)?|celsius", re.IGNORECASE)


def superscript(power: object) -> str:
    """A whole number in superscript digits."""
    return str(power).translate(_SUPERSCRIPTS)


def printed_units(units: str) -> str:
    """CF units as a journal prints them; nothing for a pure number."""
    if units.lower() in ("1", "unitless", "dimensionless", "none"):
        return ""
    if _CELSIUS.fullmatch(units):
        return "°C"
    return re.sub(r"(?<=[A-Za-z)])(?:\^|\*\*)?(-?\d)(?![\w.])", lambda m: superscript(m[1]), units)


def with_units(name: str, units: str) -> str:
    """A label such as "sst (K)", or whichever of the two is not empty."""
    if not name or not units or units.startswith("("):
        return f"{name} {units}".strip()
    return f"{name} ({units})"


def axis_label(coordinate: xr.DataArray) -> str:
    """A coordinate's long name, or its name if that is too long, with its units."""
    name = attribute(coordinate, "long_name")
    name = name if 0 < len(name) <= 24 else str(coordinate.name)
    return with_units(name, printed_units(attribute(coordinate, "units")))


def as_text(value: Any) -> str:
    """One value of a coordinate, as text for a label."""
    value = np.asarray(value)[()]
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, np.number):
        return (f"{value:g}" if isinstance(value, np.floating) else str(value)).replace("-", "−")
    return str(value)


def place_label(array: xr.DataArray, dim: Hashable, position: int) -> str:
    """The caption of a position along a dimension, such as "level 500 hPa"."""
    units = printed_units(attribute(array[dim], "units"))
    return f"{dim} {as_text(array[dim].values[position])} {units}".strip()


def degree_label(value: float, hemispheres: str) -> str:
    """A label such as "30°N". `hemispheres` is "NS" or "EW"."""
    value = round(180 - (180 - value) % 360, 6)
    return f"{abs(value):g}°" + ("" if abs(value) in (0, 180) else hemispheres[int(value < 0)])


def text_width(text: str, size: float) -> float:
    """The rough width, in inches, of text in a font of `size` points."""
    return 0.6 * size / 72 * len(text)


def wrapped(text: str, inches: float, size: float, most_lines: int = 3) -> str:
    """The text broken into lines of this width, and cut short after `most_lines`."""
    columns = max(8, int(inches / text_width("x", size)))
    lines = [
        line
        for part in text.splitlines()
        for line in textwrap.wrap(part, columns, max_lines=most_lines, placeholder="…")
    ]
    return "\n".join(lines)

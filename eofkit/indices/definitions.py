"""The table of named indices, each an EOF analysis with a set sign."""

from __future__ import annotations

from typing import NamedTuple

from eofkit.grid.region import Range

CIRCLE = (0, 360)


class Index(NamedTuple):
    """In the positive phase, the pattern's mean over the box `centre` has the sign `sign`.

    A box is steadier than a point, which may be land or lie near a node of the pattern.
    """

    title: str
    lat: Range
    lon: Range
    mode: int
    centre: tuple[Range, Range]
    sign: int
    remove: str | None = None
    at_sea: bool = False


INDICES = {
    "nao": Index("NAO", (20, 80), (-90, 40), 1, ((65, 75), (-20, 0)), -1),
    "nam": Index("NAM", (20, 90), CIRCLE, 1, ((70, 90), CIRCLE), -1),
    "ao": Index("AO", (20, 90), CIRCLE, 1, ((70, 90), CIRCLE), -1),
    "sam": Index("SAM", (-90, -20), CIRCLE, 1, ((-90, -65), CIRCLE), -1),
    "pna": Index("PNA", (20, 85), (120, -120), 1, ((45, 55), (175, -165)), -1),
    "npo": Index("NPO", (20, 85), (120, -120), 2, ((60, 70), (175, -165)), -1),
    "pdo": Index("PDO", (20, 70), (110, -100), 1, ((52, 62), (-150, -130)), 1, "global_mean", True),
    "enso": Index("ENSO", (-10, 10), (110, -90), 1, ((-5, 5), (-170, -120)), 1, None, True),
}

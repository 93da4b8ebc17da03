"""Figures as files."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from eofkit.checks import is_number
from eofkit.errors import EofkitError, unknown
from eofkit.outputs.drafts import replacing
from eofkit.outputs.kinds import FIGURE, FIGURE_MARK

DPI = 200
_LEAST_DPI, _MOST_DPI = 10, 2400
_MOST_PIXELS = 3e8
# For each type of file, the metadata that marks it as ours and leaves the date out of it.
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None, "Creator": FIGURE_MARK}},
    "svg": {"metadata": {"Date": None, "Creator": FIGURE_MARK}},
    "png": {"metadata": {"Software": FIGURE_MARK}},
    "webp": {
        "pil_kwargs": {"xmp": f"<x:xmpmeta xmlns:x='adobe:ns:meta/' x:xmptk='{FIGURE_MARK}'/>"}
    },
    **{kind: {"pil_kwargs": {"comment": FIGURE_MARK}} for kind in ("jpg", "jpeg")},
    **{kind: {"pil_kwargs": {"software": FIGURE_MARK}} for kind in ("tif", "tiff")},
}
# SVG names are random without a salt, and journals refuse the default Type 3 fonts.
_WHILE_SAVING: Any = {"svg.hashsalt": "eofkit", "svg.image_inline": True, "pdf.fonttype": 42}


def use_files_only() -> None:
    """Open no windows in this process. Commands call it, and library code must not."""
    mpl.use("agg")


def file_type(path: str | os.PathLike[str]) -> str:
    """The type of figure that a name's ending gives, such as "png". Unknown ones are refused."""
    kind = Path(path).suffix.lower()
    if kind[1:] not in _METADATA:
        raise unknown("type of figure", kind, [f".{known}" for known in _METADATA])
    return kind[1:]


def check_dpi(dpi: Any) -> None:
    if not is_number(dpi, _LEAST_DPI, _MOST_DPI):
        raise EofkitError(f"dpi must be from {_LEAST_DPI} to {_MOST_DPI}, not {dpi!r}.")


def save_figure(
    figure: Figure,
    path: str | os.PathLike[str],
    dpi: float = DPI,
    palette: bool = False,
    *,
    overwrite: bool = False,
) -> None:
    """Write a figure whole or not at all, with the same bytes each time, and close it.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    path : str or Path
        Its ending gives the type, such as ``.png``, ``.pdf`` or ``.svg``.
    dpi : float
        Dots per inch, from 10 to 2400.
    palette : bool
        Keep a PNG to 256 colours, which makes it about a third of the size.
    overwrite : bool
        Whether to replace a file that is not a figure written by this function.

    Examples
    --------
    >>> modes = xr.open_dataset("data/z500_djf.nc").eof.fit(n_modes=3)
    >>> eofkit.plot.save_figure(modes.plot.scree(), "scree.pdf")
    """
    import matplotlib.pyplot as plt
    from PIL import Image, PngImagePlugin

    kind = file_type(path)
    check_dpi(dpi)
    if (pixels := figure.get_size_inches().prod() * dpi**2) > _MOST_PIXELS:
        raise EofkitError(
            f"At dpi={dpi:g} the figure has {pixels / 1e6:,.0f} million pixels, and the limit is "
            f"{_MOST_PIXELS / 1e6:.0f} million. Use a lower dpi."
        )
    try:
        with replacing(path, FIGURE, overwrite) as draft, mpl.rc_context(_WHILE_SAVING):
            figure.savefig(draft, format=kind, dpi=dpi, **copy.deepcopy(_METADATA[kind]))
            if kind == "png" and palette:
                with Image.open(draft) as image:
                    few = image.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT)
                mark = PngImagePlugin.PngInfo()
                mark.add_text("Software", FIGURE_MARK)
                few.save(draft, optimize=True, dpi=(dpi, dpi), pnginfo=mark)
    finally:
        plt.close(figure)

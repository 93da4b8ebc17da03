"""Colour scales with round levels."""

from __future__ import annotations

import dataclasses
import difflib
import numbers
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap

from eofkit.errors import EofkitError
from eofkit.plot.text import INK, PLAIN, SMALL, superscript, with_units, wrapped

# All are safe for colour-blind readers.
KINDS = {
    "diverging": "RdBu_r",
    "correlation": "RdBu_r",
    "sequential": "YlGnBu",
    "cyclic": "twilight",
    "speed": "YlOrBr",
}
_BANDS = {"diverging": 18, "correlation": 20, "sequential": 10, "cyclic": 12, "speed": 8}
_MOST_LEVELS = 250


@dataclasses.dataclass(frozen=True, eq=False)
class Scale:
    """A colour scale: the edges of its bands, their colours, and the label of its bar."""

    kind: str
    levels: np.ndarray
    cmap: Colormap
    extend: Any
    name: str
    units: str

    @property
    def colours(self) -> dict[str, Any]:
        """Keywords for whatever matplotlib draws with this scale."""
        norm = BoundaryNorm(self.levels, self.cmap.N, extend=self.extend)
        return {"cmap": self.cmap, "norm": norm}

    def add_bar(self, mappable: Any, inches: float, **where: Any) -> None:
        """Add a colour bar of about this length. `where` is ``cax`` or ``ax``."""
        (host,) = where.values()
        bar = host.figure.colorbar(mappable, extend=self.extend, **where)
        ticks, units = self._ticks(inches), self.units
        power = int(np.floor(np.log10(np.abs(self.levels).max())))
        power = 0 if -3 < power < 4 else power
        labels = [f"{tick / 10.0**power:.4g}".replace("-", "−") for tick in ticks]
        if power:
            units = f"10{superscript(power)} {units}".strip()
        if self.kind == "cyclic" and np.allclose(self.levels[[0, -1]], [-np.pi, np.pi]):
            ticks, labels = np.linspace(-np.pi, np.pi, 5), ["−π", "−π/2", "0", "π/2", "π"]
        bar.set_ticks(ticks, labels=labels)
        bar.minorticks_off()
        bar.ax.tick_params(labelsize=SMALL, length=2, width=0.5, pad=1.5, color=INK)
        bar.outline.set(linewidth=0.5, edgecolor=INK)
        label = wrapped(with_units(self.name, units), inches + 0.3, SMALL)
        bar.set_label(label, size=SMALL, labelpad=2, **PLAIN)

    def _ticks(self, inches: float) -> np.ndarray:
        count = len(self.levels)
        stride = int(np.ceil(count / max(3, min(9, inches / 0.17))))
        stride += stride == 3  # Every third level is seldom round.
        return self.levels[np.abs(self.levels).argmin() % stride :: stride]


def check_cmap(cmap: Any) -> None:
    """Refuse anything but None, a Colormap or the name of one."""
    if not (isinstance(cmap, Colormap | None) or (isinstance(cmap, str) and cmap in mpl.colormaps)):
        near = difflib.get_close_matches(str(cmap), list(mpl.colormaps), n=1) or ["RdBu_r"]
        raise EofkitError(f"There is no colour map {cmap!r}. Did you mean {near[0]!r}?")


def check_levels(levels: Any) -> None:
    """Refuse anything but None, a number of bands or their increasing edges."""
    if levels is None or (isinstance(levels, numbers.Integral) and 2 <= int(levels) < _MOST_LEVELS):
        return
    try:
        edges = np.asarray(levels, float)
    except (TypeError, ValueError):
        edges = np.empty(0)
    listed = edges.ndim == 1 and 2 <= len(edges) <= _MOST_LEVELS and np.isfinite(edges).all()
    if not listed or (np.diff(edges) <= 0).any():
        raise EofkitError(
            f"levels must be a number of bands, or from 2 to {_MOST_LEVELS} increasing values "
            f"such as [-2, -1, 0, 1, 2], not {levels!r}."
        )


def round_step(least: float, among: Sequence[float] = (1, 2, 2.5, 5, 10)) -> float:
    """The smallest round number that is at least this."""
    unit = 10.0 ** np.floor(np.log10(least))
    return float(next(step for step in among if step * unit >= least * (1 - 1e-6)) * unit)


def colour_limit(values: np.ndarray) -> float:
    """The magnitude that a scale must show, such that a few extremes do not wash out the rest."""
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.any():
        return 0.0
    return float(max(np.quantile(sizes, 0.998), 0.6 * sizes.max()))


def make_scale(
    fields: Sequence[np.ndarray], kind: str, name: str, units: str, levels: Any, cmap: Any
) -> Scale:
    """One scale for all of `fields`."""
    if levels is None or isinstance(levels, numbers.Integral):
        edges = _round_levels(fields, kind, int(levels or _BANDS[kind]))
    else:
        edges = np.asarray(levels, float)
    slack = 1e-6 * np.abs(edges).max()
    below = any((field < edges[0] - slack).any() for field in fields)
    above = any((field > edges[-1] + slack).any() for field in fields)
    if kind == "diverging":
        below = above = below or above
    extend = ("neither", "min", "max", "both")[below + 2 * above]
    if cmap is None:
        cmap = _band_colours(kind, edges, below, above, any((f == 0).any() for f in fields))
    cmap = mpl.colormaps[cmap] if isinstance(cmap, str) else cmap
    if (count := len(edges) - 1 + below + above) > cmap.N:
        cmap = cmap.resampled(count)
    return Scale(kind, edges, cmap, extend, name, units)


def _round_levels(fields: Sequence[np.ndarray], kind: str, bands: int) -> np.ndarray:
    if kind == "cyclic":
        return np.linspace(-np.pi, np.pi, bands + 1)
    limit = 1.0 if kind == "correlation" else max(map(colour_limit, fields)) or 1.0
    if kind in ("sequential", "speed"):
        low = min(float(field[np.isfinite(field)].min(initial=0)) for field in fields)
        step = round_step((limit - low) / bands)
        return np.arange(np.floor(low / step), np.ceil(limit / step - 1e-6) + 1) * step
    step = round_step(limit / (bands // 2))
    count = np.ceil(limit / step - 1e-6)
    return np.arange(-count, count + 1) * step


def _band_colours(kind: str, edges: np.ndarray, below: bool, above: bool, zeros: bool) -> Colormap:
    middles = np.r_[[edges[0] - 1] * below, (edges[1:] + edges[:-1]) / 2, [edges[-1] + 1] * above]
    places = (np.arange(len(middles)) + 0.5) / len(middles)
    if kind in ("diverging", "correlation"):
        # Bands count outwards from zero. Where a pattern has exact zeros, as sparse ones do, the
        # bands that touch zero are neutral, so that those cells take neither side's colour.
        signs = np.sign(middles)
        ranks = np.where(signs > 0, np.cumsum(signs > 0), np.cumsum(signs[::-1] < 0)[::-1])
        ranks = ranks - (0 in edges) * (1 if zeros and ranks.max() > 3 else 0.65)
        places = 0.5 + 0.46 * signs * ranks / max(ranks.max(), 1)
    elif kind == "speed":
        places = 0.65 * places  # Pale enough for black arrows.
    colours = mpl.colormaps[KINDS[kind]](places)
    # Coastlines would vanish in the darkest part of the cyclic map.
    return ListedColormap(0.25 + 0.75 * colours if kind == "cyclic" else colours, KINDS[kind])

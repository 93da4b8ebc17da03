"""The figures of `LocalModes`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from eofkit.modes.plot_arguments import chosen_modes, page_options
from eofkit.plot.pictures import arranged, pictures
from eofkit.plot.sheet import Panel, compose
from eofkit.plot.style import Style


class LocalPlots:
    """Figures of `LocalModes`, with the options of `Plots`. They show one mode by default."""

    def __init__(self, shares: xr.DataArray, loadings: xr.DataArray) -> None:
        self._fractions, self._eigenvectors = shares, loadings

    def __call__(self, modes: Any = None, *, columns: int | None = None, **options: Any) -> Figure:
        """Each mode's share of the local variance, and the loading of each variable."""
        return self._draw((self._shares, self._loadings), modes, columns, options)

    def maps(self, modes: Any = None, *, columns: int | None = None, **options: Any) -> Figure:
        """The loading of each variable; of the eight largest, if there are more."""
        return self._draw((self._loadings,), modes, columns, options)

    def variance(self, modes: Any = None, *, columns: int | None = None, **options: Any) -> Figure:
        """Each mode's share of the local variance."""
        return self._draw((self._shares,), modes, columns, options)

    def _draw(self, parts: Sequence[Any], modes: Any, columns: Any, options: Any) -> Figure:
        page, style = page_options(options), Style.parse(options, ("modes", "columns"))
        chosen = chosen_modes(self._fractions["mode"].values, modes, None, 1)
        each = zip(*(part(chosen, style) for part in parts), strict=True)
        groups = [[panel for group in groups for panel in group] for groups in each]
        return compose(arranged(groups, columns), **page)

    def _shares(self, chosen: list[int], style: Style) -> list[list[Panel]]:
        shares = self._fractions.sel(mode=chosen)
        shares = shares.copy(data=100 * shares.values).rename("Variance").assign_attrs(units="%")
        titles = [f"Mode {number}, local variance" for number in chosen]
        return pictures(shares, titles, style.narrowed([], shares.dims), kind="sequential")

    def _loadings(self, chosen: list[int], style: Style) -> list[list[Panel]]:
        loadings = self._eigenvectors.sel(mode=chosen).rename("Loading")
        sizes = np.nansum(np.moveaxis(loadings.values, 1, 0).reshape(loadings.shape[1], -1) ** 2, 1)
        largest = loadings["variable"].values[np.sort(np.argsort(-sizes, kind="stable")[:8])]
        style = dataclasses.replace(style, select={"variable": largest, **(style.select or {})})
        return pictures(loadings, [f"Mode {n}" for n in chosen], style, kind="correlation")

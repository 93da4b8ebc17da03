"""The figures of `Coupled`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from eofkit.coupled.fit import CoupledFit
from eofkit.coupled.members import pc_correlation, squared_covariance_fraction
from eofkit.coupled.significance import maps
from eofkit.model.members import eofs, variance_fraction
from eofkit.modes.plot_arguments import (
    MOST_IN_SCREE,
    by_variable,
    chosen_modes,
    only_page_options,
    page_options,
    scree_figure,
    tested_maps,
)
from eofkit.plot.pictures import arranged, pictures
from eofkit.plot.series import scatter_panel, scree_panel, series_panel
from eofkit.plot.sheet import Panel, compose, in_rows, overview
from eofkit.plot.style import Style


class CoupledPlots:
    """Figures of `Coupled` modes, with the options of `Plots`.

    ``levels`` and ``cmap`` may be dicts by variable, since the fields differ in their units.
    """

    def __init__(self, coupled: CoupledFit) -> None:
        self._coupled = coupled

    def __call__(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's patterns side by side (two modes by default), their PCs, and the scree."""
        coupled = self._coupled
        page, style = page_options(options, coupled.sides), Style.parse(options, ("modes",))
        chosen = chosen_modes(coupled.left.numbers, modes, None, 2)
        groups = self._pictures(
            chosen, style, [(by_variable(side, eofs), None) for side in coupled.sides]
        )
        scree = self._scree(None, chosen) if len(coupled.left) > 1 and coupled.link else None
        return compose(overview(groups, self._series(chosen), scree), **page)

    def maps(self, modes: Any = None, *, columns: int | None = None, **options: Any) -> Figure:
        """Each mode's patterns."""
        fields = self._coupled.sides
        page, style = page_options(options, fields), Style.parse(options, ("modes", "columns"))
        chosen = chosen_modes(fields[0].numbers, modes, None, 2 if page["ax"] is None else 1)
        groups = self._pictures(chosen, style, [(by_variable(side, eofs), None) for side in fields])
        return compose(arranged(groups, columns), **page)

    def correlations(
        self,
        modes: Any = None,
        *,
        homogeneous: bool = False,
        columns: int | None = None,
        **options: Any,
    ) -> Figure:
        """Each field's correlation with the other's PC, or its own; dotted where significant."""
        coupled = self._coupled
        page = page_options(options, coupled.sides)
        style = Style.parse(options, ("modes", "homogeneous", "columns"))
        chosen = chosen_modes(coupled.left.numbers, modes, None, 2 if page["ax"] is None else 1)
        tables = maps(coupled, 0.05, own=homogeneous)
        sides = [
            tested_maps(table, "correlation", side.preparation.options["var"][0])
            for table, side in zip(tables, coupled.sides, strict=True)
        ]
        return compose(arranged(self._pictures(chosen, style, sides, True), columns), **page)

    def pcs(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's PCs together, at the times of the left field."""
        page = only_page_options(options)
        chosen = chosen_modes(self._coupled.left.numbers, modes, page["ax"])
        return compose(in_rows(self._series(chosen), 1), **page)

    def scree(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's share of the squared covariance."""
        return scree_figure(only_page_options(options), self._scree(modes, None))

    def scatter(self, mode: int | None = None, **options: Any) -> Figure:
        """One mode's right PC against its left PC."""
        page = only_page_options(options)
        (number,) = chosen_modes(self._coupled.left.numbers, 1 if mode is None else [mode], None)
        labels, series = zip(*list(self._lines(number).items())[:2], strict=True)
        labels = tuple(f"PC of {label}" for label in labels)
        panel = scatter_panel(series[0].real, series[1].real, labels, self._pc_title(number))
        return compose([[panel]], **page)

    def _labels(self) -> list[str]:
        coupled = self._coupled
        labels = [", ".join(side.preparation.options["var"]) for side in coupled.sides]
        if len(set(labels)) < len(labels):
            labels = [f"{a} ({b})" for a, b in zip(labels, coupled.labelled, strict=True)]
        return [labels[0], labels[1] + f" at lag {coupled.lag}" * bool(coupled.lag), *labels[2:]]

    def _pictures(
        self, chosen: list[int], style: Style, sides: list[Any], correlations: bool = False
    ) -> list[list[Panel]]:
        coupled, each = self._coupled, []
        variables = [name for side in coupled.sides for name in side.preparation.options["var"]]
        style.check_names(variables, [dim for data, _ in sides for dim in data.dims])
        for side, label, (data, dots) in zip(coupled.sides, self._labels(), sides, strict=True):
            shares = variance_fraction(side).sel(mode=chosen).values
            titles = [
                f"{side.title} {number}: {label} ({share:.1%})"
                for number, share in zip(chosen, shares, strict=True)
            ]
            own = style.narrowed(data.data_vars, data.dims)
            kind, name = ("correlation", "Correlation") if correlations else ("diverging", None)
            how: Any = {"kind": kind, "name": name, "fields": side.preparation.space.fields}
            each.append(pictures(data.sel(mode=chosen), titles, own, dots, **how))
        return [
            [panel for group in groups for panel in group] for groups in zip(*each, strict=True)
        ]

    def _lines(self, number: int) -> dict[str, xr.DataArray]:
        """The PCs, on the samples of the left field: with a lag, their own times differ."""
        fields, lines = self._coupled.sides, {}
        at = fields[0].positions(number)[0]
        for side, label in zip(fields, self._labels(), strict=True):
            values = side.pcs[:, at]
            lines[label] = fields[0].preparation.samples.label(values.real, {}, "pcs", {})
        return lines

    def _pc_title(self, number: int) -> str:
        correlation = float(pc_correlation(self._coupled).sel(mode=number))
        part = ", real parts" * np.iscomplexobj(self._coupled.left.factors.pcs)
        return f"PCs of mode {number}{part} (r = {correlation:.2f})"

    def _series(self, chosen: Sequence[int]) -> list[Panel]:
        return [series_panel(self._lines(number), self._pc_title(number)) for number in chosen]

    def _scree(self, modes: Any, drawn: list[int] | None) -> Panel:
        shown = chosen_modes(self._coupled.left.numbers, modes, None, MOST_IN_SCREE)
        fractions = squared_covariance_fraction(self._coupled).sel(mode=shown)
        return scree_panel(fractions, None, drawn or shown, "Squared covariance")

"""What ``.plot`` gives for each kind of result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from eofkit.analysis.inference import ROTATION
from eofkit.coupled.cpcca import Side
from eofkit.errors import EofkitError
from eofkit.modes.plot_arguments import (
    as_stipple,
    by_variable,
    chosen_modes,
    fields_of,
    only_page_options,
    page_options,
    tested_maps,
)
from eofkit.plot.pictures import arranged, pictures
from eofkit.plot.series import scatter_panel, scree_panel, series_panel
from eofkit.plot.sheet import Panel, compose, in_rows, overview
from eofkit.plot.style import Style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eofkit.coupled.result import Coupled
    from eofkit.local.result import LocalModes
    from eofkit.modes.result import Maps, Modes

_MOST_IN_SCREE, _SCREE_WIDTH = 20, 4.8


class Plots:
    """Figures of `Modes`. Each method returns the matplotlib Figure.

    All take ``ax`` (axes to draw in, one for each panel), ``title`` and ``width``. Those that draw
    patterns also take ``projection``, ``levels``, ``cmap``, ``scale``, ``select`` and ``vectors``,
    which `eofkit.plot.maps` describes. ``modes`` is a count of leading modes (by default 3), or a
    list or slice of their numbers.
    """

    def __init__(self, modes: Modes) -> None:
        self._modes = modes

    def __call__(self, modes: Any = None, *, stipple: Maps | None = None, **options: Any) -> Figure:
        """Maps, PCs and scree in one figure."""
        page = page_options(options, [self._modes])
        style = Style.parse(options, ("modes", "stipple"))
        chosen = chosen_modes(self._modes._numbers, modes, None)
        lacks = self._modes._factors.lacks
        has_scree = len(self._modes) > 1 and "variance_fraction" not in lacks
        groups = [[] for _ in chosen] if "eofs" in lacks else self._patterns(chosen, style, stipple)
        scree = self._scree(None, chosen) if has_scree else None
        if page["title"] is None and len(self._modes) > 1:  # A lone mode's panels bear the name.
            page["title"] = self._modes._title
        return compose(overview(groups, self._series(chosen, False), scree), **page)

    def maps(
        self,
        modes: Any = None,
        *,
        stipple: Maps | None = None,
        columns: int | None = None,
        **options: Any,
    ) -> Figure:
        """The patterns, with dots where `stipple` is True; it may be a result of `bootstrap`."""
        page = page_options(options, [self._modes])
        style = Style.parse(options, ("modes", "stipple", "columns"))
        chosen = chosen_modes(self._modes._numbers, modes, page["ax"])
        return compose(arranged(self._patterns(chosen, style, stipple), columns), **page)

    def correlations(
        self,
        modes: Any = None,
        *,
        stipple: Maps | None = None,
        columns: int | None = None,
        **options: Any,
    ) -> Figure:
        """The correlation of each cell with each PC, on a scale from −1 to 1."""
        page = page_options(options, [self._modes])
        style = Style.parse(options, ("modes", "stipple", "columns"))
        chosen = chosen_modes(self._modes._numbers, modes, page["ax"])
        fields, titles = by_variable(self._modes.sel(chosen), "correlations"), self._titles(chosen)
        groups = self._pictures(
            fields, titles, style, as_stipple(stipple), kind="correlation", name="Correlation"
        )
        return compose(arranged(groups, columns), **page)

    def regression(
        self,
        field: Maps,
        modes: Any = None,
        *,
        show: str = "regression",
        columns: int | None = None,
        **options: Any,
    ) -> Figure:
        """Maps of another field on the PCs, with dots where they are significant.

        `field` is the field itself or, to set its options, what `Modes.regress` gave for it.
        `show` is "regression" or "correlation".
        """
        page = page_options(options)
        style = Style.parse(options, ("modes", "show", "columns"))
        if show not in ("regression", "correlation"):
            raise EofkitError(f'show must be "regression" or "correlation", not {show!r}.')
        done = isinstance(field, xr.Dataset) and "mode" in field.dims and fields_of(field, show)
        numbers = field["mode"].values if done else self._modes._numbers
        chosen = chosen_modes(numbers, modes, page["ax"])
        table: Any = field.sel(mode=chosen) if done else self._modes.sel(chosen).regress(field)
        fields, dots = tested_maps(table, show, show)
        titles = [f"{show.capitalize()} on {self._name(number, 1)}" for number in chosen]
        kind = "correlation" if show == "correlation" else "diverging"
        name = show.capitalize() if kind == show or show in fields else None
        groups = self._pictures(fields, titles, style, dots, kind=kind, name=name)
        return compose(arranged(groups, columns), **page)

    def pcs(self, modes: Any = None, **options: Any) -> Figure:
        """The PCs against time, one above the other."""
        page = only_page_options(options)
        chosen = chosen_modes(self._modes._numbers, modes, page["ax"])
        return compose(in_rows(self._series(chosen, True), 1), **page)

    def scree(self, modes: Any = None, **options: Any) -> Figure:
        """The variance of up to 20 modes by default, with North's errors and the running sum."""
        page = only_page_options(options)
        page["width"] = page["width"] or _SCREE_WIDTH
        return compose([[dataclasses.replace(self._scree(modes, None), height=2.0)]], **page)

    def scatter(self, x: int | None = None, y: int | None = None, **options: Any) -> Figure:
        """The PC of mode `x` against that of mode `y`; by default the first two.

        The PC of a complex mode, if it is the only one named, is drawn in the complex plane.
        """
        page = only_page_options(options)
        pcs, numbers = self._modes.pcs, self._modes._numbers.tolist()
        x = numbers[0] if x is None else x
        first = pcs.isel(mode=self._modes._positions(x)[0])
        if y is None and first.dtype.kind == "c":
            labels = [f"{self._name(x, 1)}, {part} part" for part in ("real", "imaginary")]
            return compose([[scatter_panel(first.real, first.imag, labels, "")]], **page)
        y = next((number for number in numbers if number != x), None) if y is None else y
        if y is None:
            raise EofkitError("A scatter plot needs two modes. Fit with n_modes=2 or more.")
        second = pcs.isel(mode=self._modes._positions(y)[0])
        part = ", real part" if first.dtype.kind == "c" else ""
        labels = [self._titles([number], 1)[0] + part for number in (x, y)]
        return compose([[scatter_panel(first.real, second.real, labels, "")]], **page)

    def _name(self, number: int, which: int) -> str:
        """That of a pattern (0) or of its series (1)."""
        modes = self._modes
        if modes._title and len(modes) == 1 and not isinstance(modes.method, Side):
            return f"{modes._title} {('pattern', 'index')[which]}"
        name = modes.method.labels[which]
        return f"{'Rotated ' * (ROTATION in modes._factors.details)}{name} {number}"

    def _titles(self, chosen: Sequence[int], which: int = 0) -> list[str]:
        factors, titles = self._modes._factors, []
        for number, at in zip(chosen, self._modes._positions(chosen), strict=True):
            facts = []
            if "variance_fraction" not in factors.lacks:
                share = factors.variances[at] / factors.total_variance
                facts.append(f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%")
            if "period" in factors.extras and np.isfinite(factors.extras["period"].values[at]):
                facts.append(f"period {factors.extras['period'].values[at]:.3g}")
            titles.append(self._name(number, which) + f" ({', '.join(facts)})" * bool(facts))
        return titles

    def _patterns(self, chosen: list[int], style: Style, stipple: Any) -> list[list[Panel]]:
        modes = self._modes.sel(chosen)
        kind = "diverging" if modes.method.flips else "sequential"
        return self._pictures(
            by_variable(modes, "eofs"), self._titles(chosen), style, as_stipple(stipple), kind=kind
        )

    def _pictures(self, *arguments: Any, **options: Any) -> list[list[Panel]]:
        return pictures(*arguments, fields=self._modes._preparation.space.fields, **options)

    def _series(self, chosen: Sequence[int], with_variance: bool) -> list[Panel]:
        pcs, titles = self._modes.pcs, self._titles(chosen, 1)
        titles = titles if with_variance else [self._name(number, 1) for number in chosen]
        centred = self._modes.recipe["anomaly"] is not None
        return [
            series_panel({"": pcs.sel(mode=number)}, title, centred)
            for number, title in zip(chosen, titles, strict=True)
        ]

    def _scree(self, modes: Any, drawn: list[int] | None) -> Panel:
        shown = self._modes._numbers[:_MOST_IN_SCREE].tolist()
        if modes is not None:
            shown = self._modes.sel(slice(modes) if isinstance(modes, int) else modes)._numbers
        fractions = self._modes.variance_fraction.sel(mode=shown)
        try:
            errors = self._modes.north()["variance_fraction_error"].sel(mode=shown).values
        except EofkitError:  # North's rule holds for eigenvalues only.
            errors = None
        return scree_panel(fractions, errors, drawn or shown)


class CoupledPlots:
    """Figures of `Coupled` modes, with the options of `Plots`.

    ``levels`` and ``cmap`` may be dicts by variable, since the fields differ in their units.
    """

    def __init__(self, coupled: Coupled) -> None:
        self._coupled = coupled

    def __call__(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's patterns side by side (two modes by default), their PCs, and the scree."""
        coupled = self._coupled
        page, style = page_options(options, coupled.fields), Style.parse(options, ("modes",))
        chosen = chosen_modes(coupled.left._numbers, modes, None, 2)
        groups = self._pictures(
            chosen, style, [(by_variable(side, "eofs"), None) for side in coupled.fields]
        )
        scree = self._scree(None, chosen) if len(coupled) > 1 and coupled._link else None
        return compose(overview(groups, self._series(chosen), scree), **page)

    def maps(self, modes: Any = None, *, columns: int | None = None, **options: Any) -> Figure:
        """Each mode's patterns."""
        fields = self._coupled.fields
        page, style = page_options(options, fields), Style.parse(options, ("modes", "columns"))
        chosen = chosen_modes(fields[0]._numbers, modes, None, 2 if page["ax"] is None else 1)
        groups = self._pictures(
            chosen, style, [(by_variable(side, "eofs"), None) for side in fields]
        )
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
        page = page_options(options, coupled.fields)
        style = Style.parse(options, ("modes", "homogeneous", "columns"))
        chosen = chosen_modes(coupled.left._numbers, modes, None, 2 if page["ax"] is None else 1)
        tables = coupled.homogeneous() if homogeneous else coupled.heterogeneous()
        sides = [
            tested_maps(table, "correlation", side.recipe["var"][0])
            for table, side in zip(tables, coupled.fields, strict=True)
        ]
        return compose(arranged(self._pictures(chosen, style, sides, True), columns), **page)

    def pcs(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's PCs together, at the times of the left field."""
        page = only_page_options(options)
        chosen = chosen_modes(self._coupled.left._numbers, modes, page["ax"])
        return compose(in_rows(self._series(chosen), 1), **page)

    def scree(self, modes: Any = None, **options: Any) -> Figure:
        """Each mode's share of the squared covariance."""
        page = only_page_options(options)
        page["width"] = page["width"] or _SCREE_WIDTH
        return compose([[dataclasses.replace(self._scree(modes, None), height=2.0)]], **page)

    def scatter(self, mode: int | None = None, **options: Any) -> Figure:
        """One mode's right PC against its left PC."""
        page = only_page_options(options)
        (number,) = chosen_modes(self._coupled.left._numbers, 1 if mode is None else [mode], None)
        labels, series = zip(*list(self._lines(number).items())[:2], strict=True)
        labels = tuple(f"PC of {label}" for label in labels)
        panel = scatter_panel(series[0].real, series[1].real, labels, self._pc_title(number))
        return compose([[panel]], **page)

    def _labels(self) -> list[str]:
        coupled = self._coupled
        labels = [", ".join(side.recipe["var"]) for side in coupled.fields]
        if len(set(labels)) < len(labels):
            labels = [f"{a} ({b})" for a, b in zip(labels, coupled._labels, strict=True)]
        return [labels[0], labels[1] + f" at lag {coupled.lag}" * bool(coupled.lag), *labels[2:]]

    def _pictures(
        self, chosen: list[int], style: Style, sides: list[Any], correlations: bool = False
    ) -> list[list[Panel]]:
        coupled, each = self._coupled, []
        variables = [name for side in coupled.fields for name in side.recipe["var"]]
        style.check_names(variables, [dim for data, _ in sides for dim in data.dims])
        for side, label, (data, dots) in zip(coupled.fields, self._labels(), sides, strict=True):
            shares = side.variance_fraction.sel(mode=chosen).values
            titles = [
                f"{coupled._title} {number}: {label} ({share:.1%})"
                for number, share in zip(chosen, shares, strict=True)
            ]
            own = style.narrowed(data.data_vars, data.dims)
            kind, name = ("correlation", "Correlation") if correlations else ("diverging", None)
            each.append(
                side.plot._pictures(data.sel(mode=chosen), titles, own, dots, kind=kind, name=name)
            )
        return [
            [panel for group in groups for panel in group] for groups in zip(*each, strict=True)
        ]

    def _lines(self, number: int) -> dict[str, xr.DataArray]:
        """The PCs, on the samples of the left field: with a lag, their own times differ."""
        fields, lines = self._coupled.fields, {}
        at = fields[0]._positions(number)[0]
        for side, label in zip(fields, self._labels(), strict=True):
            values = side._shifted_pcs()[:, at]
            lines[label] = fields[0]._preparation.samples.label(values.real, {}, "pcs", {})
        return lines

    def _pc_title(self, number: int) -> str:
        correlation = float(self._coupled.pc_correlation.sel(mode=number))
        part = ", real parts" * np.iscomplexobj(self._coupled.left._factors.pcs)
        return f"PCs of mode {number}{part} (r = {correlation:.2f})"

    def _series(self, chosen: Sequence[int]) -> list[Panel]:
        return [series_panel(self._lines(number), self._pc_title(number)) for number in chosen]

    def _scree(self, modes: Any, drawn: list[int] | None) -> Panel:
        shown = chosen_modes(self._coupled.left._numbers, modes, None, _MOST_IN_SCREE)
        fractions = self._coupled.squared_covariance_fraction.sel(mode=shown)
        return scree_panel(fractions, None, drawn or shown, "Squared covariance")


class LocalPlots:
    """Figures of `LocalModes`, with the options of `Plots`. They show one mode by default."""

    def __init__(self, local: LocalModes) -> None:
        self._local = local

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
        chosen = chosen_modes(self._local.eigenvalues["mode"].values, modes, None, 1)
        each = zip(*(part(chosen, style) for part in parts), strict=True)
        groups = [[panel for group in groups for panel in group] for groups in each]
        return compose(arranged(groups, columns), **page)

    def _shares(self, chosen: list[int], style: Style) -> list[list[Panel]]:
        shares = self._local.variance_fraction.sel(mode=chosen)
        shares = shares.copy(data=100 * shares.values).rename("Variance").assign_attrs(units="%")
        titles = [f"Mode {number}, local variance" for number in chosen]
        return pictures(shares, titles, style.narrowed([], shares.dims), kind="sequential")

    def _loadings(self, chosen: list[int], style: Style) -> list[list[Panel]]:
        loadings = self._local.eigenvectors.sel(mode=chosen).rename("Loading")
        sizes = np.nansum(np.moveaxis(loadings.values, 1, 0).reshape(loadings.shape[1], -1) ** 2, 1)
        largest = loadings["variable"].values[np.sort(np.argsort(-sizes, kind="stable")[:8])]
        style = dataclasses.replace(style, select={"variable": largest, **(style.select or {})})
        return pictures(loadings, [f"Mode {n}" for n in chosen], style, kind="correlation")

"""From labelled arrays to panels: which slices to show, as what picture, on which scale."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from eofkit.checks import check_count
from eofkit.errors import EofkitError, listed, unknown
from eofkit.grid.axes import attribute, dim_role
from eofkit.grid.space import Field
from eofkit.plot import sections
from eofkit.plot.charts import Chart
from eofkit.plot.rasterising import map_dims, vertices_of
from eofkit.plot.scales import Scale, colour_limit, make_scale
from eofkit.plot.sheet import Panel, check_panels, compose, fitting_columns, in_rows
from eofkit.plot.style import Style
from eofkit.plot.text import place_label, printed_units

Maps = xr.DataArray | xr.Dataset
_MOST_SLICES = 4
_EASTWARD = re.compile(r"u(a|as|o|wnd|wind|gos|vel|_?\d+m?)?|\d+u|tauu|taux|uflx", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class _Layer:
    """A real quantity to shade, with the dimension "mode" first."""

    key: Hashable  # The variable, for options given by variable.
    array: xr.DataArray
    kind: str
    name: str
    units: str
    caption: str
    stipple: xr.DataArray | None
    arrows: xr.DataArray | None = None


def maps(
    data: Maps,
    *,
    stipple: Maps | None = None,
    ax: Any = None,
    title: str | None = None,
    width: float | None = None,
    columns: int | None = None,
    **style: Any,
) -> Figure:
    """Draw any field as eofkit draws its patterns, with a panel for each mode that it has.

    Parameters
    ----------
    data : DataArray or Dataset
        Maps on any grid, stations, sections or profiles. Complex values give amplitude and phase.
    stipple : DataArray or Dataset of bool, optional
        Where to put dots, such as ``p_value < 0.05``.
    ax : Axes or sequence of Axes, optional
        One for each panel, plain or cartopy's. The default is a new figure.
    title : str, optional
        Shown as it is written.
    width : float, optional
        The most that the figure may take, in inches. The default is 7.2.
    columns : int, optional
        Panels in a row.
    projection : cartopy projection or str, optional
        The default follows the domain. The names are "polar", "conic", "platecarree", "robinson",
        "mollweide", "equalearth" and "orthographic", each centred on the data.
    levels : int, sequence or dict, optional
        The most bands of colour, or their edges; or either for each variable.
    cmap : str, Colormap or dict, optional
        A matplotlib colour map, or one for each variable.
    scale : {"diverging", "sequential", "cyclic", "correlation"}, optional
        The kind of colour scale. The default is centred on zero.
    select : dict, optional
        The levels, lags or members to show, such as ``{"level": [850, 500]}``.
    vectors : (str, str) or False, optional
        The eastward and northward variables, to draw as arrows. The default goes by their names.
    """
    if not isinstance(data, Maps):
        raise EofkitError(f"Expected a DataArray or Dataset to draw, not {type(data).__name__}.")
    if "mode" in data.coords or "mode" in data.dims:
        titles = [f"Mode {number}" for number in np.atleast_1d(data["mode"])]
    else:
        titles = [attribute(data, "long_name") if isinstance(data, xr.DataArray) else ""]
    groups = pictures(data, titles, Style.parse(style, ("stipple", "columns")), stipple)
    return compose(arranged(groups, columns), ax=ax, title=title, width=width)


def arranged(groups: Sequence[Sequence[Panel]], columns: int | None = None) -> list[list[Panel]]:
    """Rows of panels: the modes side by side, or each on its own if it has several pictures."""
    if columns is not None:
        check_count("columns", columns, 1)
    if columns or len(groups[0]) == 1:
        groups = [[panel for group in groups for panel in group]]
        if not columns and len(groups[0]) == 3 and (groups[0][0].aspect or 1) > 1.7:
            return [[dataclasses.replace(panel, height=1.9)] for panel in groups[0]]
    return [row for group in groups for row in in_rows(group, columns or fitting_columns(group))]


def pictures(
    data: Maps,
    titles: Sequence[str],
    style: Style,
    stipple: Maps | None = None,
    *,
    kind: str = "diverging",
    name: str | None = None,
    fields: Sequence[Field] = (),
) -> list[list[Panel]]:
    """The panels of each mode. `name` is for the colour bars, in place of each variable's.

    A mesh is drawn with the vertices of whichever of `fields` has its cells.
    """
    arrays = _variables(data)
    style.check_names(arrays, [dim for array in arrays.values() for dim in array.dims[1:]])
    groups: list[list[Panel]] = [[] for _ in titles]
    charts: list[Chart] = []
    for layer in _layers(arrays, stipple, style, style.scale or kind, name):
        array = layer.array
        shown = _shown_dims(array)
        slices = _slices(layer, shown, style.select or {})
        check_panels(len(titles) * (len(groups[0]) + len(slices)))
        parts = [array.isel(at).transpose("mode", *shown) for at, _ in slices]
        scales = _scales(np.stack([part.values for part in parts], axis=1), layer, style)
        chart = _chart(parts, style, charts, fields) if shown and shown == map_dims(array) else None
        for (i, title), (at, place) in itertools.product(enumerate(titles), slices):
            one, dots, arrows = (
                None if full is None else full.isel({"mode": i, **at}).transpose(*shown)
                for full in (array, layer.stipple, layer.arrows)
            )
            text = ", ".join(filter(None, [title, layer.caption, place]))
            groups[i].append(_panel(one, text, scales[i], chart, dots, arrows))
    return groups


def _panel(
    one: Any, title: str, scale: Scale, chart: Chart | None, dots: Any, arrows: Any
) -> Panel:
    dots, arrows = (None if array is None else array.values for array in (dots, arrows))
    if chart is not None:
        draw: Any = lambda ax: chart.on(ax).draw(ax, one.values, scale, dots, arrows)  # noqa: E731
        return Panel(draw, title, scale=scale, **chart.shape)
    if one.ndim == 2:
        draw = partial(sections.draw_section, array=one, scale=scale, stipple=dots)
        left, bottom = (0.9 if one[dim].dtype.kind not in "iuf" else 0 for dim in one.dims)
        return Panel(draw, title, 1.5, 2.2, scale, left=left or 0.62, bottom=0.7 * bottom or 0.36)
    if one.ndim == 0:
        one, dots = one.expand_dims(cell=[scale.name]), None if dots is None else dots[None]
    draw = partial(sections.draw_profile, array=one, scale=scale, stipple=dots)
    words = one[one.dims[0]].dtype.kind not in "iuf"
    return Panel(draw, title, 1.6, 1.7, left=0.62, bottom=0.62 if words else 0.36, top=0.08)


def _variables(data: Maps) -> dict[Hashable, xr.DataArray]:
    arrays = {data.name: data} if isinstance(data, xr.DataArray) else dict(data.data_vars)
    if not arrays or not all(a.size and a.dtype.kind in "biufc" for a in arrays.values()):
        raise EofkitError("There is nothing to draw: the data are empty, or are not numbers.")
    arrays = {key: _by_mode(array) for key, array in arrays.items()}
    if len(arrays) > 1 and all(array.ndim == 1 for array in arrays.values()):
        # Variables with one value each, as from a table, go side by side as bars.
        units = {attribute(array, "units") for array in arrays.values()}
        table = xr.Dataset(arrays).to_dataarray().transpose()
        return {"": table.assign_attrs(units=units.pop() if len(units) == 1 else "own units")}
    return arrays


def _by_mode(array: xr.DataArray) -> xr.DataArray:
    array = array.compute() if array.dtype.kind in "fc" else array.astype(float).compute()
    return array.transpose("mode", ...) if "mode" in array.dims else array.expand_dims("mode")


def _vector_pair(arrays: Mapping[Hashable, xr.DataArray], wanted: Any) -> tuple[Any, ...]:
    """The names of the eastward and the northward component, or nothing."""

    def suits(east: Any, north: Any) -> bool:
        first, second = arrays[east], arrays[north]
        same_units = attribute(first, "units") == attribute(second, "units")
        alike = first.dims == second.dims and same_units
        return alike and first.dtype.kind != "c" and _shown_dims(first) == map_dims(first) != ()

    if isinstance(wanted, list | tuple):
        if not suits(*wanted):
            raise EofkitError(
                f"{listed(wanted)} cannot be arrows: they must be real maps on one grid, in the "
                "same units. Leave vectors out."
            )
        return tuple(wanted)
    for east, north in itertools.permutations(arrays if wanted is not False else (), 2):
        first, second = str(east).lower(), str(north).lower()
        partner = "tauy" if first == "taux" else "v".join(first.rsplit("u", 1))
        # On a model's own projection, u and v may follow the grid and not the compass.
        by_compass = not attribute(arrays[east], "grid_mapping")
        by_name = by_compass and _EASTWARD.fullmatch(first) and second == partner
        by_word = "eastward" in first and second == first.replace("eastward", "northward")
        if (by_name or by_word) and suits(east, north):
            return east, north
    return ()


def _layers(
    arrays: Mapping[Hashable, xr.DataArray],
    stipple: Maps | None,
    style: Style,
    kind: str,
    label: str | None,
) -> list[_Layer]:
    pair = _vector_pair(arrays, style.vectors) if kind == "diverging" or style.vectors else ()
    layers = []
    for key, array in arrays.items():
        name = label or str(key or "")
        units, dots = printed_units(attribute(array, "units")), _stipple_of(stipple, key, array)
        caption = str(key) if len(arrays) > 1 else ""
        if pair and key == pair[0]:
            arrows = array + 1j * arrays[pair[1]]
            if dots is not None:
                dots = dots | _stipple_of(stipple, pair[1], array)
            both, size = f"{pair[0]}, {pair[1]}", array.copy(data=np.abs(arrows.values))
            caption = both if len(arrays) > 2 else ""
            layers.append(_Layer(key, size, "speed", f"|{both}|", units, caption, dots, arrows))
        elif array.dtype.kind == "c":
            size, angle = (array.copy(data=part(array.values)) for part in (np.abs, np.angle))
            angle = angle.where(size > 0)
            first, second = (f"{caption} {part}".strip() for part in ("amplitude", "phase"))
            layers.append(_Layer(key, size, "sequential", name, units, first, dots))
            layers.append(_Layer("phase", angle, "cyclic", "phase", "rad", second, None))
        elif key not in pair:
            layers.append(_Layer(key, array, kind, name, units, caption, dots))
    return layers


def _stipple_of(stipple: Maps | None, key: Hashable, array: xr.DataArray) -> Any:
    if stipple is None:
        return None
    dots = stipple.get(key) if isinstance(stipple, xr.Dataset) else stipple
    if not isinstance(dots, xr.DataArray) or dots.dtype.kind != "b":
        raise EofkitError(
            "stipple must be a DataArray of True and False, such as p_value < 0.05, or a Dataset "
            "with one for each variable."
        )
    try:
        shared = {dim: array[dim].values for dim in dots.indexes if dim in array.indexes}
        dots = dots.sel(shared).variable.set_dims(dict(array.sizes))
        return array.copy(data=dots.values & np.isfinite(array.values))
    except (KeyError, ValueError) as error:
        raise EofkitError(
            f"stipple, with the sizes {dict(dots.sizes)}, does not cover the modes and cells to "
            f"draw, {dict(array.sizes)}. Give it the same coordinates."
        ) from error


def _shown_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions within one picture. The others get a panel for each slice."""
    dims = map_dims(array)
    if len(dims) in (1, 3) or (dims and all(array.sizes[dim] > 1 for dim in dims)):
        return dims
    long = [dim for dim in array.dims if dim not in ("mode", "lag") and array.sizes[dim] > 1]
    long.sort(key=lambda dim: dim_role(array, dim) not in ("member", "lead", "time"))
    if len(long) < 2 and array.sizes.get("lag", 1) > 1:
        long.insert(0, "lag")
    section = array.isel({dim: 0 for dim in array.dims if dim not in long[-2:]})
    return sections.vertical_first(section).dims


def _slices(
    layer: _Layer, shown: Sequence[Hashable], select: Mapping[Hashable, Any]
) -> list[tuple[dict[Hashable, int], str]]:
    """The positions of each picture along the other dimensions, with its caption."""
    array, choices = layer.array, {}
    for dim in array.dims[1:]:
        size = array.sizes[dim]
        if dim in shown:
            if dim in select:
                raise EofkitError(f"select cannot choose {dim!r}, which is an axis of the picture.")
        elif dim in select:
            choices[dim] = [_position(array, dim, value) for value in np.atleast_1d(select[dim])]
        elif size <= _MOST_SLICES or dim == "lag":
            stride = -(-(size - 1) // (_MOST_SLICES - 1)) or 1
            choices[dim] = list(range(0, size, stride))
        else:
            power = (abs(array) / (colour_limit(array.values) or 1)) ** 2
            means = power.fillna(0).mean([other for other in array.dims if other != dim])
            choices[dim] = [int(means.values.argmax())]
    found = [dict(zip(choices, at, strict=True)) for at in itertools.product(*choices.values())]
    return [
        (at, ", ".join(place_label(array, d, i) for d, i in at.items() if array.sizes[d] > 1))
        for at in found
    ]


def _position(array: xr.DataArray, dim: Hashable, value: Any) -> int:
    labels = array[dim].values
    numeric = labels.dtype.kind in "iuf" and np.asarray(value).dtype.kind in "iuf"
    same = np.isclose(labels, value, atol=0) if numeric else labels.astype(str) == str(value)
    if not same.any():
        raise unknown(str(dim), np.asarray(value).item(), labels.tolist())
    return int(same.argmax())


def _scales(values: np.ndarray, layer: _Layer, style: Style) -> list[Scale]:
    """A scale for each mode: the same one, unless that would leave the weakest mode blank."""
    # An option that names no variable is for the amplitude, and not for the phase.
    is_phase = layer.key == "phase" and layer.kind == "cyclic"

    def own(option: Any) -> Any:
        if isinstance(option, Mapping):
            return option.get(layer.key)
        return None if is_phase else option

    levels, cmap = own(style.levels), own(style.cmap)
    make = partial(
        make_scale, kind=layer.kind, name=layer.name, units=layer.units, levels=levels, cmap=cmap
    )
    limits = [colour_limit(mode) for mode in values]
    fixed = layer.kind in ("cyclic", "correlation") or isinstance(levels, Sized)
    if fixed or min(limits) >= 0.4 * max(limits):
        return [make(list(values))] * len(values)
    return [make([mode]) for mode in values]


def _chart(
    parts: Sequence[xr.DataArray], style: Style, charts: list[Chart], fields: Sequence[Field]
) -> Chart:
    """The chart for these maps: one of `charts` if it has their grid, or else a new one."""
    known = np.any([np.isfinite(part.values).any(0) for part in parts], axis=0)
    used = parts[0].isel(mode=0, drop=True).copy(data=known)
    for chart in charts:
        if chart.used.equals(used):
            return chart
    charts.append(Chart(used, style.projection, vertices=vertices_of(used, fields)))
    return charts[-1]

"""`index`, which fits a named climate index after checking that the data cover it."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

import numpy as np
import xarray as xr

from eofkit import api
from eofkit.analysis.spectrum import north
from eofkit.checks import check_count
from eofkit.errors import EofkitError, listed, unknown
from eofkit.grid.coverage import inside, uncovered
from eofkit.grid.geography import describe_point
from eofkit.grid.interpretation import Input
from eofkit.grid.region import Range, describe_extent, eastward_span
from eofkit.indices.definitions import CIRCLE, INDICES, Index
from eofkit.linalg.small import phases
from eofkit.model.fit import Fit, select
from eofkit.model.sign import signed
from eofkit.modes.result import Modes
from eofkit.prepare.design import is_submonthly
from eofkit.prepare.layout import interpreted
from eofkit.prepare.options import Options

# Land takes under half of any domain. With fewer cells than this left, the field was cut to size.
_LEAST_SHARE = 1 / 3
_MARGINS = (0, 3, 6)  # Degrees by which a sign's box may grow, if a coarse grid has no cell in it.


def index(
    data: xr.Dataset | xr.DataArray,
    name: str,
    var: Any = None,
    *,
    mode: int | None = None,
    **options: Any,
) -> Modes:
    """A named climate index, as the `Modes` of its one mode. The series is ``.pcs``.

    By default it is found from monthly anomalies with cos(latitude) weights, has unit variance,
    and has the conventional sign. Daily and other sub-monthly data lose a smooth climatology
    (``anomaly="harmonic"``). Data that do not cover the domain, or that still have several
    levels, are refused.

    Parameters
    ----------
    data : Dataset or DataArray
        Pressure or height; sea surface temperature for ``"pdo"`` and ``"enso"``.
    name : {"nao", "nam", "ao", "sam", "pna", "npo", "pdo", "enso"}
    var : str, optional
        The field, if there are several.
    mode : int, optional
        Another mode than the definition's, for a model in which two have changed places.
    **options
        Any option of `eofkit.fit`, in place of the definition's, such as ``season="DJF"``.
        ``lat=None, lon=None`` takes the grid as it is. With ``n_modes``, all those are kept.
    """
    if not isinstance(name, str) or name.lower() not in INDICES:
        raise unknown("index", name, INDICES)
    definition = INDICES[name.lower()]
    mode = definition.mode if mode is None else mode
    check_count("mode", mode, 1)
    asked = {key: options.pop(key) for key in api.FIT_ARGUMENTS if key in options}
    given = {"lat": definition.lat, "lon": definition.lon, "remove": definition.remove, **options}
    parsed = Options.parse({"var": var, **given}, also=(*api.FIT_ARGUMENTS, "mode"))
    read = interpreted(data, parsed)
    for field in read.fields:
        _check_grid(field, definition, parsed)
    if given["lon"] is CIRCLE:
        given["lon"] = None  # The maps keep the input's longitudes.
    clock = read.samples.clock
    yearly = clock is not None and clock.stamps is None and clock.years is not None
    # Monthly means are steps, which would leave a sawtooth in daily values.
    smooth = parsed.season is None and is_submonthly(read.samples)
    defaults: dict[str, Any] = {
        "anomaly": "mean" if yearly else "harmonic" if smooth else "monthly",
        # Only on a grid of latitude by longitude is the cosine a cell's area.
        "weights": "coslat" if field.geography.is_rectilinear else "area",
    }
    modes = api.fit(cast(xr.Dataset, read), var, **defaults | given | asked)
    fit = modes._fit  # noqa: SLF001
    if mode > len(fit):
        raise EofkitError(
            f"The {definition.title} is mode {mode}, but the fit has only {len(fit)}. Ask for "
            f"n_modes={mode} or more, or pass more varied data."
        )
    if not {"lat", "lon"} & set(options):
        _check_mask(fit, definition)
    if mode not in (asked.get("sign") or {}) and fit.method.flips:
        signs = np.ones(len(fit), fit.factors.pcs.dtype)
        signs[mode - 1] = _conventional_sign(fit, mode, definition)
        fit = signed(fit, signs)
    notes = (*modes.notes, *_doubts(fit, mode, definition))
    preparation = dataclasses.replace(fit.preparation, notes=notes)
    fit = dataclasses.replace(fit, title=definition.title, preparation=preparation)
    return Modes(select(fit, mode) if asked.get("n_modes") is None else fit)


def _describe(lat: Range | None, lon: Range | None) -> str:
    parts = [] if lat is None else [" to ".join(describe_point(end, None) for end in sorted(lat))]
    if lon is not None:
        arc = " to ".join(describe_point(None, end) for end in lon)
        parts.append("all longitudes" if eastward_span(lon) == 360 else arc)
    return ", ".join(parts)


def _check_grid(field: Input, definition: Index, options: Options) -> None:
    name, grid, geography = field.name, field.grid, field.geography
    if geography.lat is None or (geography.lon is None and options.lon is not None):
        cause = geography.doubt or "name its coordinates lat and lon, or give them CF units"
        raise EofkitError(
            f"The {definition.title} needs a map, but the latitudes and longitudes of {name} were "
            f"not both found: {cause}. For a zonal mean, pass lon=None."
        )
    if others := [dim for dim in grid.dims if dim not in geography.dims and grid.sizes[dim] > 1]:
        raise EofkitError(
            f"The {definition.title} is defined on one level, but {name} still has "
            f"{grid.sizes[others[0]]} values of {listed(others[:1])}. Select one first, as with "
            f".sel({others[0]}=...)."
        )
    if place := uncovered(grid, options.lat, options.lon, at_sea=definition.at_sea):
        also = " and remove=None" if options.remove is not None and definition.remove else ""
        raise EofkitError(
            f"The {definition.title} needs {_describe(options.lat, options.lon)}, but {name} "
            f"covers {describe_extent(geography)}, with nothing near {place}. Pass data that "
            f"cover the domain, or choose a domain of your own with lat= and lon={also}."
        )


def _check_mask(fit: Fit, definition: Index) -> None:
    for field in fit.preparation.space.fields:
        domain = inside(field.mask, definition.lat, definition.lon)
        if (share := field.mask.values[domain].mean()) < _LEAST_SHARE:
            raise EofkitError(
                f"{field.name} has data in only {share:.0%} of the cells of the {definition.title}"
                f" domain, {_describe(definition.lat, definition.lon)}. Pass data that cover it, "
                "or choose a domain of your own with lat= and lon=."
            )


def _conventional_sign(fit: Fit, mode: int, definition: Index) -> Any:
    fit.require("eofs")
    field, at = fit.preparation.space.parts()[0]
    (bottom, top), (west, east) = definition.centre
    for margin in _MARGINS:
        box = (bottom - margin, top + margin), (west - 2 * margin, east + 2 * margin)
        if (areas := fit.preparation.areas[at] * inside(field.mask, *box)[field.mask.values]).any():
            break
    pattern = np.atleast_2d(fit.factors.patterns[mode - 1])[0, at]
    if not (mean := pattern @ areas):
        raise EofkitError(
            f"The sign of the {definition.title} is set over {_describe(*definition.centre)}, "
            f"where the mode is missing or 0. Set it yourself with sign=, a point or a series for "
            f"mode {mode}."
        )
    return phases(np.asarray(mean * definition.sign))


def _doubts(fit: Fit, mode: int, definition: Index) -> list[str]:
    if "north" not in fit.method.tests:
        return []
    groups = north(fit)["group"].values
    others = [str(i) for i in np.flatnonzero(groups == groups[mode - 1]) + 1 if abs(i - mode) == 1]
    if not others:
        return []
    return [
        f"By North's rule mode {mode} is not separated from mode {' or '.join(others)}, so the "
        f"{definition.title} may be mixed with another pattern. Look at the map."
    ]

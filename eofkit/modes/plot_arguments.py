"""Turning fits and the keywords of ``.plot`` methods into what `eofkit.plot` takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from eofkit.errors import EofkitError
from eofkit.model.fit import Fit
from eofkit.model.labelling import Maps
from eofkit.plot.sheet import Panel, check_panels, compose
from eofkit.prepare.design import CYCLE_NOTICE

MOST_IN_SCREE = 20
_USUAL_MODES, _SCREE_WIDTH = 3, 4.8


def page_options(options: dict[str, Any], sides: Sequence[Fit] = ()) -> dict[str, Any]:
    """Take the keywords of `compose` out of `options`."""
    notes = [n for side in sides for n in side.preparation.notes if n.startswith(CYCLE_NOTICE)]
    given = {name: options.pop(name, None) for name in ("ax", "title", "width")}
    return given | {"notice": "\n".join(dict.fromkeys(notes))}


def only_page_options(options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `compose`, for a figure that takes no others."""
    page = page_options(options)
    if options:
        raise EofkitError(f"This figure takes ax, title and width, but not {next(iter(options))}.")
    return page


def scree_figure(page: dict[str, Any], scree: Panel) -> Figure:
    """A figure of a scree alone, which is narrower than the others by default."""
    page = page | {"width": page["width"] or _SCREE_WIDTH}
    return compose([[dataclasses.replace(scree, height=2.0)]], **page)


def chosen_modes(numbers: np.ndarray, modes: Any, ax: Any, usual: int = _USUAL_MODES) -> list[int]:
    """The numbers that `modes` asks for: a count of leading modes, a list or a slice."""
    known = numbers.tolist()
    if modes is None:
        modes = min(len(known), usual if ax is None else np.size(np.asarray(ax, object)))
    if isinstance(modes, int | np.integer):
        if not 1 <= modes <= len(known):
            raise EofkitError(f"modes={modes} is not a count from 1 to the {len(known)} kept.")
        return known[:modes]
    if isinstance(modes, slice):
        modes = [n for n in known if (modes.start or 1) <= n <= (modes.stop or n)][:: modes.step]
    wanted = np.ravel(modes).tolist()
    if not wanted or not set(wanted) <= set(known):
        raise EofkitError(f"modes={modes!r} is not a count, or a list from {known}.")
    check_panels(len(wanted))
    return [int(number) for number in dict.fromkeys(wanted)]


def by_variable(fit: Fit, member: Callable[[Fit], Maps]) -> xr.Dataset:
    """Maps under the names of their variables, also if there is only one."""
    maps, name = member(fit), fit.preparation.options["var"][0]
    return maps if isinstance(maps, xr.Dataset) else maps.to_dataset(name=name)


def fields_of(table: xr.Dataset, member: str) -> xr.Dataset:
    """The maps named `member`, or ``member_variable`` for each of several variables."""
    found = [name for name in map(str, table.data_vars) if f"{name}_".startswith(f"{member}_")]
    return xr.Dataset({name.removeprefix(f"{member}_"): table[name] for name in found})


def tested_maps(table: xr.Dataset, member: str, name: str) -> tuple[xr.Dataset, Any]:
    """Maps from `Modes.regress` or the like, and where they are significant.

    A lone variable is given `name`.
    """
    fields = fields_of(table, member)
    return fields.rename({member: name}) if member in fields else fields, as_stipple(table)


def as_stipple(stipple: Any) -> Any:
    """A whole result of `Modes.bootstrap` or `Modes.regress` stands for its ``significant``."""
    if isinstance(stipple, xr.Dataset) and (found := fields_of(stipple, "significant")):
        return found.get("significant", found)
    return stipple

"""The PCs of a result as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from eofkit.grid.axes import coordinates, holds_dates
from eofkit.grid.clock import MONTH
from eofkit.grid.samples import Samples

if TYPE_CHECKING:
    from eofkit.modes.result import Modes


def to_dataframe(sides: Mapping[str, Modes]) -> pd.DataFrame:
    """One row for each sample of the first. Each key goes before the names of its columns."""
    columns: dict[str, Any] = {}
    indexes = {prefix: _index(modes._preparation.samples) for prefix, modes in sides.items()}
    (_, first), *others = indexes.items()
    for prefix, index in others:
        if not index.equals(first):  # As at a lag.
            columns[f"{prefix}{index.names[-1]}"] = index.get_level_values(-1)
    for prefix, modes in sides.items():
        pcs = modes.pcs.values.reshape(len(first), -1)
        for number, pc in zip(modes._numbers, pcs.T, strict=True):
            parts = {"_real": pc.real, "_imag": pc.imag} if np.iscomplexobj(pc) else {"": pc}
            columns |= {f"{prefix}PC{number}{end}": values for end, values in parts.items()}
    return pd.DataFrame(columns, first)


def _index(samples: Samples) -> pd.Index:
    levels = [samples.mask.get_index(dim) for dim in samples.dims]
    clock = samples.clock
    if clock is not None and clock.stamps is not None:
        name = samples.time_name
        time = coordinates(samples.mask)[name]
        dates = time.values
        # A table has no attributes, so its dates must lie within their periods.
        if clock.period.at_end or not holds_dates(time):
            dates = clock.dates_at(clock.month_counts, clock.stamps % MONTH)
        levels[-1] = xr.IndexVariable(name, dates).to_index()
    return pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0]

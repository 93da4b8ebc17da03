"""Regression maps with their tests, as the Dataset that every kind of result gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from eofkit.analysis.inference import as_flags
from eofkit.analysis.pvalues import false_discovery_rates
from eofkit.grid.space import Space
from eofkit.model.labelling import named

_MAPS = {
    "regression": ("Regression of {} on the PC", "{}"),
    "correlation": ("Correlation of {} with the PC", "1"),
    "effective_samples": ("Number of independent samples", "1"),
    "p_value": ("Two-sided p-value of the correlation", "1"),
    "q_value": ("Least false discovery rate at which the cell is significant", "1"),
    "significant": ("Whether the correlation is significant", "1"),
}


def with_tests(
    space: Space,
    before: Mapping[Hashable, Any],
    maps: Mapping[str, np.ndarray],
    level: float,
    floor: Any = 0.0,
) -> xr.Dataset:
    """Label `maps`, the first four of `_MAPS`, and add the q-values and the verdicts.

    Each field's cells are one family of tests. No p-value or q-value is less than `floor`.
    """
    rates = [false_discovery_rates(maps["p_value"][..., at]) for at in space.columns]
    p_values, q_values = (
        np.maximum(v, floor) for v in (maps["p_value"], np.concatenate(rates, -1))
    )
    maps = {**maps, "p_value": p_values, "q_value": q_values, "significant": q_values <= level}
    variables: dict[Hashable, xr.DataArray] = {}
    for name, (long_name, units) in _MAPS.items():
        labelled = space.label(maps[name], before, name, long_name, units)
        variables |= named(name, as_flags(labelled) if name == "significant" else labelled)
    # All have the same coordinates, so aligning them would be wasted.
    coords = {k: v for array in variables.values() for k, v in array.coords.variables.items()}
    bare = {name: array.variable for name, array in variables.items()}
    return xr.Dataset(bare, coords, {"level": float(level)})

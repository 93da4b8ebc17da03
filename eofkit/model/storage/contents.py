"""What a saved result holds, under the keys of the file format."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

SAMPLES = "fit_samples"


def cells_key(position: int) -> str:
    return f"fit_cells_{position}"


class Description(NamedTuple):
    """The axes of an array, and its ``long_name``.

    "cell" and "sample" run over those in use, "time" over the last sample dimension, and "mode"
    and "lag" over the result's own. Any other name is that of a dimension in the file.
    """

    axes: tuple[Hashable, ...]
    long_name: str


@dataclasses.dataclass
class Contents:
    values: dict[str, Any]  # Whatever JSON can hold.
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    labelled: dict[str, xr.DataArray] = dataclasses.field(default_factory=dict)  # Such as masks.
    parts: dict[str, Contents] = dataclasses.field(default_factory=dict)  # Coupled fields.
    # For each mode that was saved, whether it is left; None if all are.
    kept: np.ndarray | None = None
    # The rest is for writing only. What is `shown` is for other programs to read.
    descriptions: dict[str, Description] = dataclasses.field(default_factory=dict)
    shown: dict[Hashable, xr.DataArray] = dataclasses.field(default_factory=dict)
    attrs: dict[str, str] = dataclasses.field(default_factory=dict)
    title: str = ""

    def add(self, key: str, values: np.ndarray | None, axes: tuple, long_name: str) -> None:
        if values is not None:
            self.arrays[key] = np.asarray(values)
            self.descriptions[key] = Description(axes, long_name)

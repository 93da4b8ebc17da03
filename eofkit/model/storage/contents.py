"""What a saved result holds, under the keys of the file format."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

SAMPLES, SPECIAL_AXES = "fit_samples", ("cell", "sample", "time")

# {key in the file: (field of a record, axes, long_name)}. "lag" is left out where there is none.
ArrayTable = Mapping[str, tuple[str, str, str]]


def cells_key(position: int) -> str:
    """The key of the mask of the field at this position."""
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
    """The values and arrays of one result, without any class of the code."""

    values: dict[str, Any]  # These are whatever JSON can hold.
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    # Arrays that keep their own labels, such as masks, and the fields of a coupled result.
    labelled: dict[str, xr.DataArray] = dataclasses.field(default_factory=dict)
    parts: dict[str, Contents] = dataclasses.field(default_factory=dict)
    # For each mode that was saved, whether it is left; None if all are.
    kept: np.ndarray | None = None
    # The rest is for writing only. What is `shown` is for other programs to read.
    descriptions: dict[str, Description] = dataclasses.field(default_factory=dict)
    shown: dict[Hashable, xr.DataArray] = dataclasses.field(default_factory=dict)
    attrs: dict[str, str] = dataclasses.field(default_factory=dict)
    title: str = ""
    kind: str = ""  # It tells `eofkit.load` which class of result to make.

    def add(self, key: str, values: np.ndarray | None, axes: tuple, long_name: str) -> None:
        """Add an array under its key in the file, unless it is None."""
        if values is not None:
            self.arrays[key] = np.asarray(values)
            self.descriptions[key] = Description(axes, long_name)

    def add_fields(self, record: Any, table: ArrayTable) -> None:
        """Add those arrays of `record` that the table names and that are not None."""
        for key, (field, names, long_name) in table.items():
            values, axes = getattr(record, field), names.split()
            if len(axes) != np.ndim(values):
                axes = [axis for axis in axes if axis != "lag"]
            self.add(key, values, tuple(axes), long_name)

    def fields(self, table: ArrayTable) -> dict[str, Any]:
        """The arrays that `add_fields` added, as keywords for their record."""
        return {field: self.arrays.get(key) for key, (field, _, _) in table.items()}

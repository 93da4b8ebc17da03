"""Fields as plain decoded numbers: without pint's units, packing, or ERA5's two versions."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from eofkit.errors import ignoring
from eofkit.grid.axes import coordinates
from eofkit.grid.calendars import stored_dates
from eofkit.grid.chunks import aligned_chunks
from eofkit.grid.xarray_internals import is_unread, wrapped_array

EXPVER = "expver"
_CODED = {"_FillValue": np.nan, "missing_value": np.nan, "scale_factor": 1, "add_offset": 0}


def plain_dataset(dataset: xr.Dataset, names: Sequence[Hashable]) -> xr.Dataset:
    """`dataset`, with the fields `names` made plain and with any dates as a coordinate."""
    dataset = without_pint(dataset)
    if dates := stored_dates(dataset.variables, dataset.coords, dataset.attrs):
        dataset = dataset.assign_coords(dates)
    changed = {}
    for name in names:
        variable = dataset.variables[name]
        if (made := merged_versions(_decoded(variable), dataset)) is not variable:
            changed[name] = made
    return dataset.assign(changed) if changed else dataset


def without_pint(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with pint's quantities as their magnitudes, and their units as attributes."""
    if "pint" not in sys.modules:
        return dataset
    changed = {}
    for name, variable in dataset.variables.items():
        if hasattr(data := wrapped_array(variable), "magnitude"):
            attrs = variable.attrs | {"units": f"{data.units:~C}" or "1"}
            changed[name] = xr.Variable(variable.dims, data.magnitude, attrs, variable.encoding)
    if not changed:
        return dataset
    coords = {name: changed.pop(name) for name in dataset.coords if name in changed}
    return dataset.drop_vars(coords).assign_coords(coords).assign(changed)


def _decoded(variable: xr.Variable) -> xr.Variable:
    """The variable masked and scaled, if it was opened with ``mask_and_scale=False``."""
    coded = {key: variable.attrs[key] for key in _CODED if key in variable.attrs}
    coded = {k: v for k, v in coded.items() if np.asarray(v).dtype.kind in "iuf" and np.size(v)}
    if all(np.array_equal(value, _CODED[key], equal_nan=True) for key, value in coded.items()):
        return variable
    attrs = {k: v for k, v in variable.attrs.items() if k not in _CODED or k in coded}
    encoding = {k: v for k, v in variable.encoding.items() if k not in coded}
    raw = variable.copy(deep=False)
    raw.attrs, raw.encoding = attrs, encoding
    with ignoring(category=xr.SerializationWarning):  # xarray warns if there are two fill values.
        only = xr.decode_cf(
            xr.Dataset({"_": raw}), decode_times=False, decode_coords=False, decode_timedelta=False
        )
    return only.variables["_"]


def merged_versions(variable: xr.Variable, dataset: xr.Dataset) -> xr.Variable:
    """ERA5 (``expver`` 1), continued by its preliminary months (5), as the one record they are."""
    labels = coordinates(dataset).get(EXPVER)
    if labels is None or labels.dims != (EXPVER,) or EXPVER not in variable.dims:
        return variable
    versions = [str(label).lstrip("0").removesuffix(".0") for label in labels.values.astype(str)]
    if sorted(versions) != ["1", "5"]:
        return variable
    if is_unread(variable):
        variable = variable.chunk(aligned_chunks(variable))
    final, early = (variable.isel({EXPVER: versions.index(version)}) for version in "15")
    return final.copy(deep=False, data=final.fillna(early).data)

"""Sealing a dataset, so that a reader can undo a change of order and refuse any other.

Each dimension gets a variable that counts along it, and is reordered with it. Checksums are of
the values in their saved order, with one for each mode, so that modes can be left out.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import ignoring
from eofkit.outputs.kinds import STATE

CHECKSUM = "eofkit_checksum"
COUNTER = "fit_order_"  # The name of the dimension that it counts along follows.
_CFTIME, _TEXT = "cftime", "text"
# Other programs rewrite these as a matter of course.
_FREE_ATTRIBUTES = ("Conventions", "title", "source", "history")


class Changed(Exception):
    """Its argument names what differs from the saved dataset."""


class Verified(NamedTuple):
    variables: dict[Hashable, xr.Variable]  # They are in their saved order.
    state: Any
    kept: np.ndarray | None  # For each mode that was saved, whether it is left; None if all are.


def sealed(dataset: xr.Dataset, state: Any = None) -> xr.Dataset:
    """`dataset` with its checksums, and with `state`, which is anything that JSON can hold."""
    counters: dict[Hashable, xr.Variable] = {}
    dims = {}
    for dim, size in dataset.sizes.items():
        labels, name = dataset.variables.get(dim), f"{COUNTER}{dim}"
        if labels is not None and labels.dtype.kind == "i" and (labels.values == range(size)).all():
            name = str(dim)
        else:
            attrs = {"long_name": f"Position along {dim} when saved"}
            counters[name] = xr.Variable(dim, np.arange(size, dtype=np.int32), attrs)
        dims[dim] = {"size": size, "counter": name}
    dataset = dataset.assign(counters)
    entries: dict[Hashable, dict[str, Any]] = {}
    for key, variable in dataset.variables.items():
        entries[key] = {"dims": variable.dims, "type": _type_of(variable)}
        entries[key] |= {"attributes": _attribute_sums(variable.attrs), "sums": _sums(variable)}
    own = {k: v for k, v in dataset.attrs.items() if k not in _FREE_ATTRIBUTES}
    whole = {"dims": dims, "variables": entries, "attributes": _attribute_sums(own), "state": state}
    text = json.dumps(whole, default=lambda value: value.tolist(), separators=(",", ":"))
    return dataset.assign_attrs({STATE: text, CHECKSUM: _sum(text.encode())})


def verified(dataset: xr.Dataset) -> Verified:
    """The variables of a `sealed` dataset as they were, or `Changed`."""
    text = str(dataset.attrs.get(STATE))
    if _sum(text.encode(errors="replace")) != str(dataset.attrs.get(CHECKSUM)):
        raise Changed(f"its attribute {STATE} does not match {CHECKSUM}")
    saved = json.loads(text)
    _check_attributes("", dataset.attrs, saved["attributes"])
    if absent := [name for name in saved["variables"] if name not in dataset.variables]:
        raise Changed(f"it lacks {absent[0]}")
    if added := [name for name in dataset.variables if name not in saved["variables"]]:
        raise Changed(f"{added[0]} was added")
    orders, kept = {}, None
    for dim, entry in saved["dims"].items():
        positions, size = np.ravel(dataset.variables[entry["counter"]].values), entry["size"]
        present = np.isin(np.arange(size), positions)
        if len(positions) != present.sum() or not (
            present.all() or (dim == "mode" and present.any())
        ):
            raise Changed(
                f"{dim} was cut or relabelled, and has {len(positions):,} of {size:,} values"
            )
        orders[dim] = np.argsort(positions)
        kept = kept if present.all() else present
    variables = {}
    for name, entry in saved["variables"].items():
        variable = _restored(name, dataset.variables[name], entry, orders)
        sums = entry["sums"]
        if kept is not None and "mode" in variable.dims:
            sums = np.array(sums)[kept].tolist()
        if _sums(variable) != sums:
            raise Changed(f"the values of {name} differ from their checksum")
        _check_attributes(f" of {name}", variable.encoding | variable.attrs, entry["attributes"])
        variables[name] = variable
    return Verified(variables, saved["state"], kept)


def _restored(name: str, variable: xr.Variable, entry: Mapping, orders: Mapping) -> xr.Variable:
    """The variable with its saved order of dimensions, order along them, and type."""
    sizes, variable = {dim: len(orders[dim]) for dim in entry["dims"]}, variable.to_base_variable()
    if dict(variable.sizes) != {
        dim: n for dim, n in sizes.items() if n > 1 or dim in variable.dims
    }:
        raise Changed(f"{name} has the dimensions {dict(variable.sizes)}, not {sizes}")
    if variable.dims != tuple(sizes):
        variable = variable.set_dims(sizes)  # Choosing one mode drops its dimension.
    values = as_type(variable, entry["type"]).values
    for axis, dim in enumerate(sizes):
        if (np.diff(orders[dim]) < 0).any():
            values = values.take(orders[dim], axis)
    attrs = dict(variable.attrs)
    if entry["type"] == _CFTIME or entry["type"][1] in "Mm":
        attrs = {k: v for k, v in attrs.items() if k not in ("units", "calendar", "dtype")}
    return xr.Variable(variable.dims, values, attrs, variable.encoding)


def _type_of(variable: xr.Variable) -> str:
    if variable.dtype.kind == "O" and hasattr(variable.values.flat[0], "calendar"):
        return _CFTIME
    return _TEXT if variable.dtype.kind in "OUST" else variable.dtype.str


def as_type(variable: xr.Variable, saved: str) -> xr.Variable:
    """Only what was a time is decoded as one: a field's units may look like a time's."""
    is_time = saved == _CFTIME or saved[1] in "Mm"
    if is_time and variable.dtype.kind in "iuf":
        coder = xr.coders.CFDatetimeCoder(use_cftime=saved == _CFTIME, time_unit="s")
        only = xr.Dataset({"_": variable.to_base_variable()})
        with ignoring(category=xr.SerializationWarning):
            decoded = xr.decode_cf(only, decode_times=coder, decode_timedelta=saved[1] == "m")
            variable = decoded["_"].variable.load()
    if saved in (_CFTIME, _TEXT) or variable.dtype == saved:
        return variable
    if variable.dtype.kind == "O" and saved[1] == "M":  # xarray gives old dates as cftime.
        variable = variable.copy(data=variable.values.astype(str).astype("datetime64"))
    with np.errstate(all="ignore"):
        values = variable.values.astype(saved)
    # A cast that hides a change is not made, so that the checksum shows it.
    same = (values == variable.values) | (values != values)
    return variable.copy(data=values) if same.all() else variable


def _sums(variable: xr.Variable) -> list[str]:
    values = variable.values
    modes = (
        np.moveaxis(values, variable.get_axis_num("mode"), 0)
        if "mode" in variable.dims
        else [values]
    )
    return [_sum(_as_bytes(np.asarray(part))) for part in modes]


def _as_bytes(values: np.ndarray) -> Any:
    """The same on every machine, and for every kind of NaN."""
    if values.dtype.kind in "OUST":
        words = [w.decode("latin-1") if isinstance(w, bytes) else str(w) for w in values.flat]
        return "\0".join([*words, getattr(values.flat[0], "calendar", "")]).encode()
    if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
        values = np.where(gaps, values.dtype.type("nan"), values)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)


def _sum(content: Any) -> str:
    return f"{zlib.crc32(content):08x}"


def _attribute_sums(attrs: Mapping[Any, Any]) -> dict[str, str]:
    def text(value: Any) -> str:
        is_number = np.asarray(value).dtype.kind in "iuf"
        return str(np.ravel(value).astype(float).tolist() if is_number else value)

    return {key: _sum(text(value).encode(errors="replace")) for key, value in attrs.items()}


def _check_attributes(owner: str, attrs: Mapping[Any, Any], saved: Mapping[str, str]) -> None:
    found = _attribute_sums({key: attrs[key] for key in saved if key in attrs})
    if changed := [key for key in saved if found.get(key) != saved[key]]:
        raise Changed(f"the attribute {changed[0]}{owner} is not as it was")

"""Results as flat CF datasets. The format is described in docs/saving.md.

Maps and series are ordinary variables. What else `project` and `reconstruct` need is in
variables named ``fit_*``, and in one JSON attribute.
"""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from _eofkit_launcher import __version__
from eofkit.errors import EofkitError
from eofkit.grid.axes import coordinates
from eofkit.grid.clock import Clock, Period
from eofkit.grid.region import Unwrapped
from eofkit.grid.samples import Samples
from eofkit.grid.space import Field, Space
from eofkit.methods import method_class
from eofkit.methods.base import Extra, Factors
from eofkit.prepare.baseline import Design
from eofkit.prepare.fitted import Preparation
from eofkit.results.modes import Modes, flat_name, named

FORMAT_VERSION = 1
# The module whose `from_dataset` rebuilds each kind of result.
_KINDS = {
    "modes": __name__,
    "coupled": "eofkit.results.coupled_storage",
    "local": "eofkit.results.local",
}
_SHOWN = ("eofs", "pcs", "eigenvalues", "variance_fraction", "total_variance", "correlations")


def header(kind: str, title: str) -> dict[str, Any]:
    return {
        "Conventions": "CF-1.10",
        "title": title,
        "source": f"eofkit {__version__}",
        "eofkit_format_version": FORMAT_VERSION,
        "eofkit_kind": kind,
    }


def to_dataset(modes: Modes) -> xr.Dataset:
    factors, preparation = modes._factors, modes._preparation
    shown: dict[Hashable, xr.DataArray] = {}
    for member in _SHOWN:
        if member not in factors.lacks:
            shown |= named(member, getattr(modes, member))
    shown |= {name: modes.extras[name] for name in modes.extras.data_vars}
    packer = Packer(shown)
    factor_parts = packer.pack(
        factors,
        "mode_",
        skip=("patterns", "extras") if "eofs" not in factors.lacks else ("extras",),
    )
    description = {
        "title": modes._title,
        "method": {"name": modes.method.name, "options": packer.pack(modes.method, "option_")},
        "factors": factor_parts,
        "extras": {
            name: [extra.dims, extra.long_name, extra.units, extra.odd, extra.values.dtype.str]
            for name, extra in factors.extras.items()
        },
        "preparation": pack_preparation(packer, preparation),
    }
    dataset = packer.dataset(description).assign_coords(modes._mode_dim())
    names = ", ".join(preparation.recipe["var"])
    dataset.attrs |= header("modes", modes._title or f"Modes of {names}")
    dataset.attrs["eofkit_recipe"] = json.dumps(preparation.recipe | {"method": modes.method.name})
    dataset.attrs["weighting"] = modes.weighting
    return dataset


def from_dataset(dataset: xr.Dataset) -> Modes:
    unpacker = Unpacker(dataset)
    saved = unpacker.description
    preparation = unpack_preparation(unpacker, saved["preparation"])
    space, samples = preparation.space, preparation.samples

    def plain(name: str, dims: tuple[str, ...]) -> np.ndarray:
        """A shown variable without its labels, and without the cells and samples not in use."""
        if "cell" in dims:
            names = [flat_name(name, f.name) if space.combined else name for f in space.fields]
            maps = [unpacker.values(key) for key in names]
            cut = [v[..., f.mask.values] for v, f in zip(maps, space.fields, strict=True)]
            values = np.concatenate(cut, axis=-1)
        else:
            values = unpacker.values(name)
        return values[samples.mask.values] if "sample" in dims else values

    parts = unpacker.unpack(saved["factors"])
    parts["patterns"] = parts["patterns"] if "patterns" in parts else plain("eofs", ("cell",))
    parts["extras"] = {
        name: Extra(tuple(dims), plain(name, dims).astype(dtype), long_name, units, odd)
        for name, (dims, long_name, units, odd, dtype) in saved["extras"].items()
    }
    options = unpacker.unpack(saved["method"]["options"])
    options = {key: tuple(v) if isinstance(v, list) else v for key, v in options.items()}
    method = method_class(saved["method"]["name"])(**options)
    numbers = dataset["mode"].values.astype(int)
    return Modes(Factors(**parts), preparation, method, numbers, saved["title"])


def pack_preparation(packer: Packer, preparation: Preparation) -> dict[str, Any]:
    space, samples = preparation.space, preparation.samples
    return {
        "arrays": packer.pack(preparation, skip=("space", "samples", "design", "dtype")),
        "dtype": preparation.dtype.str,
        "design": packer.pack(preparation.design),
        "clock": None if samples.clock is None else packer.pack(samples.clock, "time_"),
        "samples": packer.mask("samples", samples.mask),
        "combined": space.combined,
        "fields": [
            packer.pack(field, f"field_{i}_", skip=("mask", "unwrapped"))
            | {"unwrapped": field.unwrapped and packer.value(f"lon_{i}", field.unwrapped._asdict())}
            | {"mask": packer.mask(f"cells_{i}", field.mask)}
            for i, field in enumerate(space.fields)
        ],
    }


def unpack_preparation(unpacker: Unpacker, saved: dict[str, Any]) -> Preparation:
    fields = [
        Field(
            f["name"],
            f["attrs"],
            unpacker.mask(f["mask"]),
            tuple(f["dims"]),
            f["weighting"],
            Unwrapped(**unpacker.unpack(f["unwrapped"])) if f.get("unwrapped") else None,
            unpacker.unpack(f.get("vertices")),
        )
        for f in saved["fields"]
    ]
    clock = None if saved["clock"] is None else Clock(**unpacker.unpack(saved["clock"]))
    clock = clock and dataclasses.replace(clock, period=Period(*clock.period))
    mask = unpacker.mask(saved["samples"])
    design = {k: tuple(v) if isinstance(v, list) else v for k, v in saved["design"].items()}
    arrays = unpacker.unpack(saved["arrays"])
    return Preparation(
        space=Space(tuple(fields), saved["combined"]),
        samples=Samples(mask) if clock is None else Samples(mask).timed(clock),
        design=Design(**design),  # type: ignore[arg-type]
        dtype=np.dtype(saved["dtype"]),
        **arrays
        | {
            "notes": tuple(arrays["notes"]),
            "recipe": arrays["recipe"] | {"invalid": arrays["recipe"].get("invalid", "auto")},
        },
    )


class Packer:
    """Turns dataclasses into JSON values, moving their arrays into variables of a dataset."""

    def __init__(self, shown: dict[Hashable, xr.DataArray]) -> None:
        self.arrays: dict[Hashable, Any] = dict(shown)

    def pack(self, item: Any, prefix: str = "", skip: tuple[str, ...] = ()) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(item) if field.name not in skip]
        return {name: self.value(prefix + name, getattr(item, name)) for name in names}

    def value(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.value(f"{name}_{key}", item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value.item() if isinstance(value, np.generic) else value
        if not value.size:  # NetCDF takes a length of 0 to mean unlimited.
            return {"$empty": value.shape, "dtype": value.dtype.str}
        assert f"fit_{name}" not in self.arrays, name
        dims = [f"fit_{name}_{axis}" for axis in range(value.ndim)]
        self.arrays[f"fit_{name}"] = xr.Variable(dims, value.copy())
        return {"$variable": f"fit_{name}"}

    def mask(self, name: str, mask: xr.DataArray) -> dict[str, Any]:
        self.arrays[f"fit_{name}"] = mask.astype(np.int8).assign_attrs(long_name="1 where in use")
        return {"variable": f"fit_{name}", "coords": list(mask.coords)}

    def dataset(self, description: dict[str, Any]) -> xr.Dataset:
        variables: dict[Hashable, xr.Variable] = {}
        coords: dict[Hashable, xr.Variable] = {}
        for name, array in self.arrays.items():
            variable = array if isinstance(array, xr.Variable) else array.variable
            if variable.dtype.kind == "c":  # NetCDF has no complex type that all tools read.
                variables[f"{name}_real"] = variable.copy(data=variable.values.real.copy())
                variables[f"{name}_imag"] = variable.copy(data=variable.values.imag.copy())
            else:
                variables[name] = variable
            if isinstance(array, xr.DataArray):
                coords |= {key: _storable(coord) for key, coord in coordinates(array).items()}
        if clash := sorted(map(str, variables.keys() & coords.keys())):
            raise EofkitError(
                f"The coordinate {clash[0]!r} has the name of a part of the result, so they cannot "
                "share a file. Rename it in the data, and fit again."
            )
        times = {
            key: v.dtype.str for key, v in coords.items() if v.dtype.kind in "Mm" or _is_cftime(v)
        }
        attrs = {"eofkit_state": json.dumps(description | {"times": times})}
        return xr.Dataset(variables, coords, attrs)


class Unpacker:
    def __init__(self, dataset: xr.Dataset) -> None:
        self.description = json.loads(dataset.attrs["eofkit_state"])
        self.variables = dict(dataset.variables)
        for name, dtype in self.description["times"].items():
            self.variables[name] = _as_times(self.variables[name], np.dtype(dtype))

    def values(self, name: str) -> np.ndarray:
        if name in self.variables:
            return np.array(self.variables[name].values)
        return self.variables[f"{name}_real"].values + 1j * self.variables[f"{name}_imag"].values

    def unpack(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if "$empty" in value:
            return np.empty(value["$empty"], value["dtype"])
        if "$variable" in value:
            return self.values(value["$variable"])
        return {key: self.unpack(item) for key, item in value.items()}

    def mask(self, saved: dict[str, Any]) -> xr.DataArray:
        found = {name: self.variables[name] for name in saved["coords"]}
        coords = {k: xr.Variable(v.dims, np.array(v.values), v.attrs) for k, v in found.items()}
        mask = self.variables[saved["variable"]]
        return xr.DataArray(mask.values.astype(bool), coords, mask.dims)


def _is_cftime(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "O" and hasattr(variable.values.flat[0], "calendar")


def _as_times(variable: xr.Variable, dtype: np.dtype) -> xr.Variable:
    """Only the coordinates that were times are decoded: a field's units may look like a time's."""
    if variable.dtype.kind in "iuf":
        coder = xr.coders.CFDatetimeCoder(use_cftime=dtype.kind == "O", time_unit="s")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            decoded = xr.decode_cf(
                xr.Dataset({"_": variable.to_base_variable()}),
                decode_times=coder,
                decode_timedelta=dtype.kind == "m",
            )
            variable = decoded["_"].variable.load()
    return xr.Variable(variable.dims, variable.values.astype(dtype), variable.attrs)


def _storable(coordinate: xr.Variable) -> xr.Variable:
    """A coordinate without what NetCDF cannot hold, or what points at variables left behind."""
    values = coordinate.values
    dropped = [
        "bounds",
        "climatology",
        "formula_terms",
        "coordinates",
        "_FillValue",
        "missing_value",
    ]
    if values.dtype.kind in "Mm" or _is_cftime(coordinate):
        dropped += ["units", "calendar"]
    elif values.dtype.kind == "O":
        values = values.astype(str)
    attrs = {str(k): _attribute(v) for k, v in coordinate.attrs.items() if k not in dropped}
    return xr.Variable(coordinate.dims, values, attrs, {"_FillValue": None})


def _attribute(value: Any) -> Any:
    numeric = isinstance(value, int | float | np.number | np.ndarray | list | tuple)
    try:
        return (
            value
            if numeric and np.asarray(value).dtype.kind in "iuf" and np.ndim(value) < 2
            else str(value)
        )
    except ValueError:
        return str(value)


def load(path: str | os.PathLike[str] | xr.Dataset) -> Any:
    """A result that was saved with ``save``, or turned into a Dataset with ``to_dataset``."""
    if isinstance(path, xr.Dataset):
        dataset, path = path, "This dataset"
    else:
        try:
            dataset = xr.load_dataset(
                Path(path).expanduser(),
                engine="netcdf4",
                decode_times=False,
                decode_timedelta=False,
            )
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise EofkitError(
                f"Cannot read {path}: {cause}. Give a file that save() wrote."
            ) from error
    version = dataset.attrs.get("eofkit_format_version")
    if version is None:
        raise EofkitError(f"{path} is not a saved result. To open data, use eofkit.open_dataset.")
    if version > FORMAT_VERSION or dataset.attrs.get("eofkit_kind") not in _KINDS:
        raise EofkitError(
            f"{path} was written by a newer eofkit, in format {version}; this one reads up to "
            f"format {FORMAT_VERSION}. Upgrade eofkit."
        )
    try:
        return importlib.import_module(_KINDS[dataset.attrs["eofkit_kind"]]).from_dataset(dataset)
    except (KeyError, IndexError, json.JSONDecodeError) as error:
        raise EofkitError(
            f"{path} has been changed since it was saved, and lacks a part ({error}). Use the "
            "original file, or open this one with xarray."
        ) from error

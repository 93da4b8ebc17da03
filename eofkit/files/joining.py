"""Joining files along time and by variable, refusing whatever would lose or mix data."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError, listed
from eofkit.grid.axes import attribute, holds_dates, is_lat_or_lon, role, without_time
from eofkit.grid.fields import candidates, is_sea_mask, may_be_areas
from eofkit.grid.geography import same_values
from eofkit.grid.labels import is_error_map
from eofkit.grid.mappings import is_mapping
from eofkit.grid.placing import moves
from eofkit.grid.plain import EXPVER, merged_versions
from eofkit.grid.samples import find_samples, time_dim
from eofkit.grid.validity import PACKING, Validity, stated, unpacked


def join(files: dict[Path, xr.Dataset]) -> xr.Dataset:
    """One Dataset of all files: those with the same fields along time, and then side by side."""
    groups: dict[frozenset[Hashable], dict[Path, xr.Dataset]] = {}
    for path, dataset in files.items():
        groups.setdefault(frozenset(candidates(dataset)), {})[path] = dataset
    owners: dict[Hashable, Path] = {}
    for names, group in groups.items():
        path = next(iter(group))
        for name in names:
            if owners.setdefault(name, path) != path:
                raise EofkitError(
                    f"{owners[name]} and {path} both hold {name}, but beside different fields, so "
                    "they cannot be joined. Open files that hold the same fields."
                )
    joined = [_along_time(sorted(names, key=str), group) for names, group in groups.items()]
    if len(joined) == 1:
        return joined[0]
    paths = [next(iter(group)) for group in groups.values()]
    for (path, ours), (other, theirs) in itertools.combinations(zip(paths, joined, strict=True), 2):
        if cause := _other_coordinates(ours, theirs, None):
            raise _refusal(other, path, cause)
    try:
        return xr.merge(joined, compat="override", join="exact", combine_attrs="override")
    except ValueError as error:
        raise EofkitError(
            f"The files of {listed(owners)} differ in their grids or times. Open each field's "
            "files separately."
        ) from error


def _refusal(path: Path, first: Path, cause: str) -> EofkitError:
    return EofkitError(
        f"{path} cannot be joined to {first}: {cause}. Leave it out, or open the files separately "
        "and convert them first."
    )


def _along_time(names: list[Hashable], files: dict[Path, xr.Dataset]) -> xr.Dataset:
    if len(files) == 1:
        (only,) = files.values()
        whole = xr.Dataset(only.data_vars.variables, dict(only.coords.variables), only.attrs)
        whole.encoding = only.encoding
        return whole
    # Each file's map of the error of filling holds for its own times only.
    files = {p: d.drop_vars(list(filter(is_error_map, d.variables))) for p, d in files.items()}
    if len({EXPVER in dataset.dims for dataset in files.values()}) > 1:
        files = {path: _as_one_version(dataset) for path, dataset in files.items()}
    timed = {path: _with_time(path, dataset, names) for path, dataset in files.items()}
    (first_path, (first, time)), *others = timed.items()
    for path, (dataset, _) in others:
        if cause := _difference(first, dataset, names, time):
            raise _refusal(path, first_path, cause)
    datasets = sorted(
        (dataset for dataset, _ in timed.values()), key=lambda d: _start(d, names, time)
    )
    common = set.intersection(*(set(dataset.variables) for dataset in datasets))
    variables = {}
    for name in [name for name in first.variables if name in common]:
        parts = [dataset.variables[name] for dataset in datasets]
        # A scalar that differs, such as the step of a forecast, becomes a series.
        differs = not parts[0].ndim and not all(same_values(parts[0], part) for part in parts)
        if differs or any(time in part.dims for part in parts):
            if not all(set(part.dims) - {time} == set(parts[0].dims) - {time} for part in parts):
                continue
            parts = [
                part if time in part.dims else part.set_dims({time: d.sizes[time], **part.sizes})
                for part, d in zip(parts, datasets, strict=True)
            ]
            variables[name] = _concatenated(parts, time)
        else:
            variables[name] = parts[0]
    coords = {name: variables.pop(name) for name in first.coords if name in variables}
    return xr.Dataset(variables, coords, first.attrs)


def _as_one_version(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset without ``expver``, which only the file with ERA5's latest months has."""
    merged = {k: merged_versions(v, dataset) for k, v in dataset.data_vars.variables.items()}
    if any(EXPVER in variable.dims for variable in merged.values()):
        return dataset
    return dataset.assign(merged).drop_vars(EXPVER, errors="ignore")


def _concatenated(parts: list[xr.Variable], time: Hashable) -> xr.Variable:
    if holds_dates(parts[0]) and len({part.dtype.kind for part in parts}) > 1:
        # Only the files beyond the range of datetime64 were decoded to cftime.
        import cftime

        calendar = next(part.values.flat[0].calendar for part in parts if part.dtype.kind == "O")
        for i, part in enumerate(parts):
            if part.dtype.kind == "M":
                seconds = part.values.astype("datetime64[s]").astype(np.int64)
                dates = cftime.num2date(seconds, "seconds since 1970-01-01", calendar)
                parts[i] = xr.Variable(part.dims, dates, part.attrs)
    # One file's packing, or its time units, may not hold the values of the others.
    kept = ["calendar", "coordinates", "source"]
    validities = [stated(part) for part in parts]
    if any(validity.declares for validity in validities):
        packings = {str([part.encoding.get(key) for key in PACKING]) for part in parts}
        if len(set(validities)) == len(packings) == 1:
            kept += PACKING
        else:
            parts = _each_masked(parts, validities)
    dims = parts[0].dims
    joined = xr.Variable.concat([part.to_base_variable().transpose(*dims) for part in parts], time)
    joined.encoding = {k: v for k, v in parts[0].encoding.items() if k in kept}
    return joined


def _each_masked(parts: list[xr.Variable], validities: list[Validity]) -> list[xr.Variable]:
    """The parts with each file's flags as NaN, and with one valid range that covers them all."""
    low, high = min(v.low for v in validities), max(v.high for v in validities)
    masked = []
    for part, validity in zip(parts, validities, strict=True):
        # What lies beyond a limit that all share is left for a fit to judge.
        own = dataclasses.replace(
            validity,
            low=validity.low if validity.low > low else -np.inf,
            high=validity.high if validity.high < high else np.inf,
        )
        masked.append(unpacked(part.copy(deep=False, data=own.masked(part.data)), low, high))
    return masked


def _with_time(
    path: Path, dataset: xr.Dataset, names: list[Hashable]
) -> tuple[xr.Dataset, Hashable]:
    """The dataset with a time dimension, which a file of one map gets from its scalar time."""
    if names and (time := time_dim(dataset[names[0]])) is not None:
        return dataset, time
    for name, variable in dataset.coords.variables.items():
        if names and not variable.ndim and role(name, variable) == "time":
            return dataset.expand_dims(name), name
    raise EofkitError(f"{path} has no time to join it along. Open it by itself.")


def _start(dataset: xr.Dataset, names: list[Hashable], time: Hashable) -> float:
    clock = find_samples(dataset[names[0]], [time])[0].clock
    return 0.0 if clock is None else float(clock.elapsed[0])


def _difference(first: xr.Dataset, other: xr.Dataset, names: list[Hashable], time: Hashable) -> str:
    """Why two files cannot be joined along `time`, or "" if they can."""
    for name in names:
        ours, theirs = first.variables[name], other.variables[name]
        sizes = [
            {dim: size for dim, size in v.sizes.items() if dim != time} for v in (ours, theirs)
        ]
        if sizes[0] != sizes[1]:
            return f"its {name} has the dimensions {sizes[1]}"
        if (units := attribute(theirs, "units")) != attribute(ours, "units"):
            return f"its {name} is in {units!r}, not {attribute(ours, 'units')!r}"
    if time in first.coords and time in other.coords:
        ours_are, theirs_are = (_kind_of_time(d.variables[time]) for d in (first, other))
        if ours_are != theirs_are:
            return f"its times are {theirs_are}, not {ours_are}"
    return _other_coordinates(first, other, time)


def _other_coordinates(first: xr.Dataset, other: xr.Dataset, time: Hashable | None) -> str:
    """What differs in the grids of files joined along `time`, or by variable if that is None."""
    for name in [name for name in first.variables if name in other.variables]:
        ours, theirs = first.variables[name], other.variables[name]
        if is_mapping(ours):
            if any(str(v) != str(theirs.attrs.get(k, v)) for k, v in ours.attrs.items()):
                return f"its {name} is another projection"
        elif is_lat_or_lon(name, ours) or is_sea_mask(name, ours) or _are_areas(name, ours):
            if set(ours.dims) != {time} and not _same_grid(ours, theirs, first, other):
                return f"its {name} has other values"
        elif name in first.coords and time not in (*ours.dims, *theirs.dims):
            # Each variable may have its own height; along time, a step or version may change.
            fixed = ours.ndim or (time is not None and role(name, ours) in ("level", "member"))
            if fixed and not same_values(ours, theirs):
                return f"its {name} has other values"
    return ""


def _same_grid(
    ours: xr.Variable, theirs: xr.Variable, first: xr.Dataset, other: xr.Dataset
) -> bool:
    pair = without_time(ours, first), without_time(theirs, other)
    if same_values(*pair):
        return True
    if dict(pair[0].sizes) != dict(pair[1].sizes) or pair[0].ndim < 2:
        return False
    if pair[0].ndim < ours.ndim:  # It is stated for each time, and a fit allows it to vary as much.
        return not moves(xr.Variable.concat(pair, "_file"), ["_file"])
    # NEMO writes 0 or −1 in the blocks of land that it leaves out, which differ between runs.
    blocks = np.isin(pair[0], (0, -1)) | np.isin(pair[1].transpose(*pair[0].dims), (0, -1))
    return same_values(*(v.transpose(*pair[0].dims).where(~blocks) for v in pair))


def _are_areas(name: Hashable, variable: xr.Variable) -> bool:
    return may_be_areas(name, variable) and "time" not in map(role, variable.dims)


def _kind_of_time(time: xr.Variable) -> str:
    if not holds_dates(time):
        return f"numbers in {attribute(time, 'units')!r}"
    calendar = getattr(time.values.flat[0], "calendar", "standard")
    return f"in the {'standard' if 'gregorian' in calendar else calendar} calendar"

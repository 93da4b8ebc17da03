"""Matching modes to other modes, or to known patterns, in order and sign."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from eofkit.analysis.matching import best_pairs, cosines
from eofkit.errors import EofkitError, listed, unknown
from eofkit.grid.matching import values_on
from eofkit.linalg.small import phases
from eofkit.model.fit import Fit, take
from eofkit.prepare.known import series_at


def align(fit: Fit, other: Any, by: str) -> Fit:
    """The same modes, with the order, numbers and signs of the `other` patterns or PCs."""
    fit.require("align")
    if by not in ("patterns", "pcs"):
        raise unknown("way to align", by, ("patterns", "pcs"))
    if by == "patterns":
        fit.require("eofs")
        numbers, known = known_patterns(fit, other, "the other patterns")
        likeness = cosines(weighted_patterns(fit), known)
    else:
        numbers, likeness = _likeness_of_pcs(fit, other)
    if not np.iscomplexobj(fit.factors.pcs) and np.iscomplexobj(likeness):
        raise EofkitError("These modes are real and the others complex. Align like with like.")
    mine, theirs = best_pairs(np.abs(likeness) if fit.method.flips else likeness.real)
    rest = np.setdiff1d(np.arange(len(fit)), mine)
    signs = np.append(phases(likeness[mine, theirs]), np.ones(len(rest), np.int8))
    numbers = np.append(numbers[theirs], numbers.max() + 1 + np.arange(len(rest)))
    return take(fit, np.append(mine, rest), signs if fit.method.flips else None, numbers)


def weighted_patterns(fit: Fit) -> np.ndarray:
    """The weighted patterns, with one row for each mode and any lags side by side."""
    return (fit.factors.patterns * fit.preparation.weights).reshape(len(fit), -1)


def known_patterns(fit: Fit, other: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of other patterns, and those patterns as `weighted_patterns`, NaN if missing."""
    maps = _with_modes(other, what)
    fields, lags = fit.preparation.space.fields, fit.factors.lags
    if lags is not None and not np.array_equal(maps.coords.get("lag", ()), lags):
        raise EofkitError(f"These modes have the lags {lags.tolist()}, so {what} must too.")
    shape = maps.sizes["mode"], 1 if lags is None else len(lags)
    parts = []
    for field in fields:
        if isinstance(maps, xr.Dataset) and field.name in maps:
            array = maps[field.name]
        elif isinstance(maps, xr.DataArray) and len(fields) == 1:
            array = maps
        else:
            raise EofkitError(
                f"There is nothing for {field.name} in {what}. Pass a Dataset with the variables "
                f"{listed(f.name for f in fields)}."
            )
        values = values_on(field.mask, array.transpose("mode", ...), what)
        if len(values) != shape[0] * shape[1]:
            raise EofkitError(
                f"There are dimensions in {what}, {listed(array.dims)}, that these patterns lack. "
                'Select along them, and put several patterns along "mode".'
            )
        parts.append(values.reshape(*shape, -1))
    known = (np.concatenate(parts, -1) * fit.preparation.weights).reshape(shape[0], -1)
    if not np.nan_to_num(known).any(1).all():
        raise EofkitError(f"One of {what} is missing or 0 wherever these modes have data.")
    return _numbers(maps), known


def _with_modes(arrays: Any, what: str) -> Any:
    if not isinstance(arrays, xr.DataArray | xr.Dataset):
        raise EofkitError(
            f"Give {what} as Modes, a DataArray or a Dataset, not as {type(arrays).__name__}."
        )
    return arrays if "mode" in arrays.dims else arrays.expand_dims("mode")


def _numbers(arrays: xr.DataArray | xr.Dataset) -> np.ndarray:
    """The arrays' own mode numbers if they are valid ones, and else a count from 1."""
    labels = arrays["mode"].values
    if labels.dtype.kind in "iu" and labels.min() > 0 and len(set(labels)) == len(labels):
        return labels.astype(int)
    return np.arange(1, len(labels) + 1)


def _likeness_of_pcs(fit: Fit, other: Any) -> tuple[np.ndarray, np.ndarray]:
    what, preparation = "the other PCs", fit.preparation
    pcs = _with_modes(other, what)
    if isinstance(pcs, xr.Dataset):
        raise EofkitError("Give the other PCs as Modes or as a DataArray, not as a Dataset.")

    def placed(series: xr.DataArray) -> np.ndarray:
        return series_at(series, preparation.samples, "Each of " + what)

    theirs = placed(pcs.real) + (1j * placed(pcs.imag) if pcs.dtype.kind == "c" else 0)
    shared = np.isfinite(theirs).all(1) & np.isfinite(fit.factors.pcs).all(1)
    if theirs.shape[1] != pcs.sizes["mode"] or shared.sum() < 3:
        raise EofkitError(
            f"The other PCs must be one series for each mode, with at least three of these times; "
            f"they have the dimensions {listed(pcs.dims)}, and share {shared.sum()} times."
        )
    first, second = (v[shared] - v[shared].mean(0) for v in (fit.factors.pcs, theirs))
    return _numbers(pcs), cosines(first.T, second.T).conj()

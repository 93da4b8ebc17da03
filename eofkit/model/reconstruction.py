"""Fields from PCs and patterns: a product of two thin matrices, lazy where it is large."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.axes import coordinates
from eofkit.grid.labels import labelled, spread
from eofkit.grid.periods import Hints
from eofkit.grid.samples import Samples, find_samples, time_last
from eofkit.grid.space import Field
from eofkit.linalg.threads import in_shares
from eofkit.linalg.tiles import spans
from eofkit.methods.base import Method
from eofkit.model.fit import Fit, take
from eofkit.prepare.preparation import Preparation
from eofkit.settings import fits_in_memory, memory_budget

LAZY_FROM = 2**27


def reconstruct(fit: Fit, modes: Any, pcs: xr.DataArray | None, anomalies: bool) -> Any:
    """The field that some `modes` give, with the fitted PCs or with other `pcs`."""
    fit.require("reconstruct")
    if isinstance(modes, int | np.integer):
        if not 0 <= modes <= len(fit):
            raise EofkitError(f"modes={modes} asks for more than the {len(fit)} modes kept.")
        modes = fit.numbers[:modes]
    if pcs is None:
        at = fit.positions(fit.numbers if modes is None else modes)
        samples, values = fit.preparation.samples, fit.pcs[:, at]
    else:
        pcs = _with_modes(pcs)
        at = fit.positions(pcs["mode"].values if modes is None else modes)
        if absent := set(fit.numbers[at].tolist()) - set(pcs["mode"].values.tolist()):
            raise EofkitError(f"pcs lacks the modes {sorted(absent)}. Ask for fewer modes.")
        samples, values = _rows_of(pcs.sel(mode=fit.numbers[at]), fit.preparation.samples)
    return _fields(take(fit, at), samples, values, anomalies)


def _with_modes(pcs: Any) -> xr.DataArray:
    if not isinstance(pcs, xr.DataArray) or "mode" not in {*pcs.dims, *pcs.coords}:
        raise EofkitError('pcs must be a DataArray with a "mode" dimension, as project gives.')
    if not pcs.size:
        raise EofkitError(f"pcs is empty, with the sizes {dict(pcs.sizes)}. Check the selection.")
    if "mode" not in pcs.coords:
        return pcs.assign_coords(mode=np.arange(1, pcs.sizes["mode"] + 1))
    return pcs if "mode" in pcs.dims else pcs.expand_dims("mode")


def _rows_of(pcs: xr.DataArray, fitted: Samples) -> tuple[Samples, np.ndarray]:
    """Labelled PCs as samples and an n×k array."""
    dims = time_last(pcs, [dim for dim in pcs.dims if dim != "mode"])
    samples, order = find_samples(pcs, dims, None, Hints(like=fitted.clock))
    variable = pcs.variable if order is None else pcs.variable.isel({dims[-1]: order})
    return samples, variable.transpose(*dims, "mode").values.reshape(len(samples), -1)


def _fields(fit: Fit, samples: Samples, pcs: np.ndarray, anomalies: bool) -> Any:
    preparation, method = fit.preparation, fit.method
    left, right = method.expand(fit.factors, pcs, samples.runs)
    count = left.shape[1]
    if not anomalies:
        vectors, coefficients = _removed(preparation, samples)
        left, right = np.hstack([left, vectors]), np.vstack([right, coefficients])
    elif (means := method.means(fit.factors)) is not None:
        # The intercepts lie inside the link, so the mean can only come off afterwards.
        left, right = np.column_stack([left, np.ones(len(left))]), np.vstack([right, -means])
    if type(method).finish is Method.finish:
        count = left.shape[1]  # With no link between the two parts, one product gives their sum.
    left = np.moveaxis(spread(left.T, samples.mask.values), 0, -1)
    evaluate = partial(_evaluate, method.finish, count, preparation.dtype)
    fields = []
    for field, at in preparation.space.parts():
        maps, mask = field.as_input(spread(right[:, at], field.mask.values))
        values = _product(evaluate, left, maps, preparation.dtype)
        fields.append(_labelled(values, samples, dataclasses.replace(field, mask=mask), anomalies))
    return preparation.space.gather(fields)


def _removed(preparation: Preparation, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """What the preparation took from these samples, as a product of two matrices."""
    baseline, amplitudes = preparation.baseline, preparation.amplitudes
    means, rows = baseline.global_means, np.zeros(len(samples), int)
    if baseline.series.size or amplitudes.size or means is not None:
        rows = _fitted_rows(preparation.samples, samples)

    def at_rows(values: np.ndarray) -> np.ndarray:
        return np.where(rows[:, None] < 0, np.nan, values[rows])

    # The PCs were shifted to the base years, so they hold the offset already.
    left, right = dataclasses.replace(baseline, offset=None).terms(
        baseline.placed(samples),
        at_rows(baseline.series),
        None if means is None else at_rows(means),
    )
    if baseline.offset is not None and amplitudes.size:
        amplitudes = amplitudes + preparation.pc_shift(amplitudes)
    return np.hstack([left, at_rows(amplitudes)]), np.vstack([right, preparation.patterns])


def _fitted_rows(fitted: Samples, samples: Samples) -> np.ndarray:
    """The row of the fit for each of `samples`, or −1 where it was wholly missing."""
    numbers = fitted.mask.copy(data=spread(np.arange(len(fitted)), fitted.mask.values, -1))
    try:
        if samples is not fitted:
            numbers = numbers.sel({dim: samples.mask[dim].values for dim in fitted.dims})
        return numbers.transpose(*samples.dims).values.ravel()[samples.rows]
    except (KeyError, ValueError, IndexError):
        raise EofkitError(
            "What remove= took out is known for the fitted samples only, so it cannot be put back "
            "for these PCs. Pass anomalies=True."
        ) from None


def _evaluate(
    finish: Callable[[np.ndarray], np.ndarray],
    count: int,
    dtype: np.dtype,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    """The first `count` terms are the modes', and the rest are what was removed."""
    rows, columns = left.reshape(-1, left.shape[-1]), right.reshape(len(right), -1)
    out = np.empty((len(rows), columns.shape[1]), dtype)
    height = max(1, 2**18 // columns.shape[1])  # Sums are in float64, a cache's worth at a time.

    def work(strips: Iterator[slice]) -> None:
        for at in strips:
            values = finish(rows[at, :count] @ columns[:count])
            if count < len(columns):
                values = values + rows[at, count:] @ columns[count:]
            out[at] = values if dtype.kind == "c" else values.real

    in_shares(work, spans(len(rows), height))
    return out.reshape(left.shape[:-1] + right.shape[1:])


def _product(evaluate: Callable[..., np.ndarray], left: Any, right: Any, dtype: np.dtype) -> Any:
    map_bytes = math.prod(right.shape[1:]) * dtype.itemsize
    size = math.prod(left.shape[:-1]) * map_bytes
    if left.ndim == 1 or (size < LAZY_FROM and fits_in_memory(size, 0.25)):
        return evaluate(left, right)
    import dask.array as da

    height = max(1, min(2**25, memory_budget() // 32) // map_bytes)
    outer, inner = list(range(left.ndim - 1)), list(range(left.ndim, left.ndim + right.ndim - 1))
    term = left.ndim - 1
    return da.blockwise(
        evaluate, outer + inner,
        da.from_array(left, (*[1] * (term - 1), height, -1), name=False), [*outer, term],
        da.from_array(right, -1, name=False), [term, *inner],
        concatenate=True, meta=np.empty((0,) * (len(outer) + len(inner)), dtype),
    )  # fmt: skip


def _labelled(values: Any, samples: Samples, field: Field, anomalies: bool) -> xr.DataArray:
    attrs = dict(field.attrs)
    if anomalies:
        attrs.pop("standard_name", None)
    attrs["long_name"] = f"{field.long_name}{' anomaly' if anomalies else ''}"
    array = labelled(values, field.mask, dict.fromkeys(samples.dims), {}, field.name, attrs)
    array = array.assign_coords({k: v.copy() for k, v in coordinates(samples.mask).items()})
    return array.transpose(*field.dims) if set(field.dims) == set(array.dims) else array

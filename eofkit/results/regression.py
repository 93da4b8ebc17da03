"""Maps of any field on the PCs, with tests that allow for persistence and for the many cells."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import numpy as np
import xarray as xr

from eofkit.checks import check_probability
from eofkit.errors import EofkitError, listed
from eofkit.grid.clock import MONTH, YEAR
from eofkit.grid.fields import choose_fields
from eofkit.grid.interpretation import Interpretation
from eofkit.grid.samples import Samples, time_dim
from eofkit.grid.time_matching import common_times
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.threads import serial_blas
from eofkit.prepare import baseline
from eofkit.prepare.fitted import Preparation
from eofkit.prepare.layout import interpreted
from eofkit.prepare.options import Options
from eofkit.prepare.pipeline import prepare
from eofkit.prepare.survey import time_basis
from eofkit.progress import Progress
from eofkit.results import sampling
from eofkit.results.modes import Modes
from eofkit.results.tested import tested_dataset
from eofkit.settings import require_memory
from eofkit.stats import pvalues

_WITHOUT_MEANING = ("weights", "standardize", "balance", "base")


def regress(modes: Modes, field: Any, lags: Any, level: float, given: dict[str, Any]) -> xr.Dataset:
    modes._require("regress")
    sampling.require_real(modes, "regress")
    check_probability("level", level)
    shifts = _checked_lags(lags)
    field, options = _as_fitted(modes._preparation, field, given, max(map(abs, shifts)))
    with prepare(field, options) as (preparation, anomalies), serial_blas():
        space = preparation.space
        if anomalies.dtype.kind == "c":
            raise EofkitError("The field is complex. Regress its .real and .imag one at a time.")
        require_memory(100 * len(modes) * len(shifts) * len(space), "Regressing at these lags")
        found = []
        with Progress("Regressing", len(shifts)) as progress:
            for lag in shifts:
                pcs = _pcs_before(modes, preparation.samples, lag)
                found.append(_at_lag(preparation, anomalies, pcs, lag))
                progress.advance()
    maps = {name: np.stack([one[name] for one in found], 1) for name in found[0]}
    before = modes._mode_dim()
    before["lag"] = xr.Variable("lag", shifts, {"long_name": "Time steps after the PC"})
    result = tested_dataset(space, before, maps, level)
    return result if np.ndim(lags) else result.isel(lag=0, drop=not shifts[0])


def _checked_lags(lags: Any) -> list[int]:
    shifts = np.atleast_1d(lags).tolist()
    if not shifts or not all(isinstance(lag, numbers.Integral) for lag in shifts):
        raise EofkitError(f"lags must be whole numbers of time steps, like [-3, 0, 3], not {lags}.")
    return list(dict.fromkeys(map(int, shifts)))


def _as_fitted(
    fitted: Preparation, field: Any, given: dict[str, Any], reach: int
) -> tuple[Interpretation, Options]:
    """The times of the field that matter, and options that treat it as the fitted data were."""
    if idle := [name for name in _WITHOUT_MEANING if name in given]:
        raise EofkitError(f"{idle[0]} makes no difference to a regression map. Leave it out.")
    options = Options.parse(given, also=("lags", "level"))
    dataset, names = choose_fields(field, options.var, options.dim)
    array, (*members, last) = dataset[names[0]], fitted.samples.dims
    if "lag" in array.dims:
        raise EofkitError(f'{array.name} has a dimension "lag", as the maps do. Rename it.')
    if absent := [dim for dim in members if dim not in array.dims]:
        raise EofkitError(
            f"The PCs have the dimension {absent[0]!r} and {array.name} lacks it, so its values "
            "would count once for each member. Regress a field that has the same members."
        )
    time = last if last in array.dims else time_dim(array)
    options = dataclasses.replace(
        options, dim=options.dim or (None if time is None else [*members, time])
    )
    read = interpreted(field, options, like=fitted.samples.clock)
    samples, dims = read.samples, read.samples.dims
    if set(dims[:-1]) != set(members):
        raise EofkitError(
            f"The samples of the PCs run along {listed(fitted.samples.dims)}, and those of "
            f"{array.name} along {listed(dims)}. Leave dim out, or name the matching dimensions."
        )
    mine, theirs = fitted.samples.clock, samples.clock
    is_seasonal = theirs is not None and (theirs.stamps is None or theirs.resolution >= YEAR)
    defaults = {
        "season": None if is_seasonal else mine and mine.season,
        "anomaly": "mean" if is_seasonal else fitted.recipe["anomaly"],
        "detrend": fitted.recipe["detrend"],
        # Filled values would pass for observations in the tests, so only "drop" carries over.
        "missing": "drop" if fitted.recipe["missing"] == "drop" else "raise",
    }
    options = dataclasses.replace(
        options, **{name: value for name, value in defaults.items() if name not in given}
    )
    if mine and theirs and _is_dated(fitted.samples) and _is_dated(samples):
        step = np.median(np.diff(mine.elapsed)) if len(mine) > 1 else 1
        margin = (reach + 1.1) * step + (options.season is not None)
        near = np.abs(theirs.elapsed - mine.elapsed[[0, -1]].mean())
        at = np.flatnonzero(near <= np.ptp(mine.elapsed) / 2 + margin)
        if not len(at):
            raise _too_few_times(0, 0, fitted.samples, samples)
        read = read.at({dims[-1]: at})
    return read, dataclasses.replace(options, weights=None, anomaly=options.anomaly or "mean")


def _too_few_times(count: int, lag: int, *both: Samples) -> EofkitError:
    spans = [" to ".join(s.describe(s.rows[i]) for i in (0, -1)) for s in both]
    records = f" The PCs run from {spans[0]}, and the field from {spans[1]}." if spans else ""
    return EofkitError(
        f"The field and the PCs share {count} samples{f' at lag {lag}' if lag else ''}, too few "
        f"for a regression.{records} Use records that overlap more."
    )


def _pcs_before(modes: Modes, samples: Samples, lag: int) -> np.ndarray:
    """For each row of the field, the PCs of `lag` steps earlier; NaN where there are none."""
    fitted = modes._preparation.samples
    pcs = fitted.label(modes._factors.pcs.astype(float), {"mode": None}, "pcs", {})
    for dim in fitted.dims[:-1]:
        if dim in pcs.indexes and dim in samples.mask.indexes:
            pcs = pcs.reindex({dim: samples.mask.indexes[dim]})
        elif pcs.sizes[dim] != samples.mask.sizes[dim]:
            raise EofkitError(f"The field and the PCs differ in the length of {dim}. Label both.")
    values = pcs.transpose(*samples.dims[:-1], ...).values
    mine, theirs = _same_times(fitted, samples)
    times, step = sampling.timeline(samples)
    if fitted.clock and samples.clock and _is_dated(fitted) == _is_dated(samples):
        step = sampling.timeline(fitted)[1]
    wanted = times[theirs] + lag * step
    nearest = np.searchsorted(times, wanted - 1e-2 * step).clip(max=len(times) - 1)
    exists = np.abs(times[nearest] - wanted) <= 1e-2 * step
    placed = np.full((*samples.mask.shape, len(modes)), np.nan)
    placed[..., nearest[exists], :] = values[..., mine[exists], :]
    return placed.reshape(-1, len(modes))[samples.rows]


def _is_dated(samples: Samples) -> bool:
    return samples.clock is not None and samples.clock.stamps is not None


def _same_times(fitted: Samples, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    first, second = fitted.clock, samples.clock
    if first is not None and second is not None:
        if _is_dated(fitted) and _is_dated(samples):
            _require_same_step(first.resolution, second.resolution)
        return common_times(first, second)
    count, other = fitted.mask.shape[-1], samples.mask.shape[-1]
    if count != other:
        raise EofkitError(
            f"The PCs have {count:,} times and the field {other:,}, with no common time "
            "coordinate to pair them by. Give both their times."
        )
    mine, theirs = (s.mask.indexes.get(s.dims[-1]) for s in (fitted, samples))
    if first is second and mine is not None and theirs is not None and theirs.is_unique:
        at = theirs.get_indexer(mine)
        return np.flatnonzero(at >= 0), at[at >= 0]
    return np.arange(count), np.arange(count)


def _require_same_step(fitted: int, other: int) -> None:
    """Pairing by date alone would silently take one month of a year, or one hour of a day."""
    if (fitted, other) == (YEAR, MONTH):
        raise EofkitError(
            "The PCs have one value a year and the field has one a month. Say which months to "
            'average, as with season="DJF".'
        )
    if fitted != other:
        raise EofkitError(
            "The field and the PCs have different time steps. Average the finer of the two "
            'records first, as with .resample(time="MS").mean().'
        )


def _at_lag(
    preparation: Preparation, anomalies: Matrix, pcs: np.ndarray, lag: int
) -> dict[str, np.ndarray]:
    shared = np.isfinite(pcs).all(1)
    n = int(shared.sum())
    if n < 4:
        raise _too_few_times(n, lag)
    # The climatology and trend are fitted again over the shared times, to the field and the PCs.
    vectors = preparation.design.vectors(preparation.samples, preparation.series)[shared]
    basis = time_basis(vectors) / np.sqrt(n)
    free = n - basis.shape[1] + 1
    if free < 4:
        raise _too_few_times(n, lag)
    pcs = pcs[shared] - basis @ (basis.T @ pcs[shared])
    anomalies = anomalies.select(shared)
    sums = anomalies.tdot(np.hstack([pcs, basis])).T
    products, coefficients = np.split(sums, [pcs.shape[1]])
    after = sampling.follows(preparation.samples)
    after = (after & np.roll(shared, 1))[shared]
    if not shared.all():
        anomalies = baseline.subtract(anomalies, basis, coefficients)
    squares, lagged = pvalues.column_persistence(anomalies, after)
    varies = (preparation.deviations > 0) & (squares > 1e-10 * n * preparation.deviations**2)
    squares[~varies] = np.nan
    pc_squares = (pcs**2).sum(0)[:, None]
    pc_squares[pc_squares < 1e-10 * n] = np.nan  # All of that PC was removed.
    correlations = np.clip(products / np.sqrt(pc_squares * squares), -1, 1)
    own = pvalues.autocorrelation(pcs, after)[:, None]
    sizes = pvalues.effective_size(free, own, lagged)
    return {
        "regression": products * varies / pc_squares,
        "correlation": correlations,
        "effective_samples": sizes,
        "p_value": pvalues.correlation_pvalues(correlations, sizes),
    }

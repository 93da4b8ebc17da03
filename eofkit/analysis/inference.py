"""What the tests of modes have in common: which modes they suit, and how samples follow in time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from eofkit.analysis.dependence import Dependence
from eofkit.checks import check_count, check_probability
from eofkit.errors import EofkitError
from eofkit.grid.axes import dim_role
from eofkit.grid.clock import DAY, MONTH, YEAR
from eofkit.grid.samples import Samples
from eofkit.prepare.preparation import Preparation
from eofkit.prepare.survey import orthonormal_basis

if TYPE_CHECKING:
    from eofkit.modes.result import Modes

ROTATION = "rotation"  # The key in `Factors.details` that marks rotated modes.
MOST_RESAMPLES = 100_000
# Variance is estimated for each month and part of the day, where each has this many samples.
_FEWEST_IN_SEASON, _PART_OF_DAY = 3, 3 * 3600


def require_eigenmodes(modes: Modes, analysis: str) -> None:
    """Refuse modes that are not the eigenvectors whose sampling `analysis` describes."""
    modes._require(analysis)
    if ROTATION in modes._factors.details:
        raise EofkitError(
            f"{analysis}() tests the eigenvalues of a covariance matrix, and rotation has shared "
            "those out anew. Call it on the modes before rotating, to choose how many to rotate."
        )
    if analysis not in modes.method.tests:
        raise EofkitError(
            f"{analysis}() describes the eigenvalues of the data's covariance matrix, which the "
            f'variances of method="{modes.method.name}" are not. Call it on a fit of the same data '
            'with method="eof".'
        )


def require_real(modes: Modes, analysis: str) -> None:
    if np.iscomplexobj(modes._factors.pcs):
        raise EofkitError(
            f"{analysis}() rests on the statistics of real series, and these modes are complex. "
            'Call it on a fit of real values with method="eof".'
        )


def ranks(modes: Modes) -> np.ndarray:
    """Where each unrotated mode stood in the fit, from 0, however it was selected or aligned."""
    mixing = modes._factors.mixing
    return np.arange(len(modes)) if mixing is None else np.abs(mixing).argmax(0)


def timeline(samples: Samples) -> tuple[np.ndarray, float]:
    """The times along the last dimension, in units in which even steps are equal, and that step."""
    clock = samples.clock
    if clock is None:
        return np.arange(samples.mask.shape[-1], dtype=float), 1.0
    monthly = clock.stamps is not None and clock.resolution >= MONTH
    times = clock.month_counts.astype(float) if monthly else clock.elapsed
    steps = np.sort(np.diff(times))
    return times, float(steps[(len(steps) - 1) // 2]) if len(steps) else 1.0


def dependence(preparation: Preparation) -> Dependence:
    """The times of the fitted rows, and what their preparation removed from them."""
    samples = preparation.samples
    clock = samples.clock
    n, steps = len(samples), None
    if clock is not None or dim_role(samples.mask, samples.dims[-1]) == "time":
        times, step = timeline(samples)
        jumps = np.maximum(np.round(np.diff(times) / step), 1).astype(int)
        steps = np.append(0, np.cumsum(jumps))[samples.steps]
    seasons, dates = np.zeros(n, int), np.zeros((2, n), int)
    if clock is not None and clock.stamps is not None:
        stamps = clock.stamps[samples.steps]
        dates = np.array(np.divmod(stamps // clock.resolution, YEAR // clock.resolution))
        months = stamps % YEAR // MONTH * (clock.resolution < YEAR)
        hours = stamps % DAY // _PART_OF_DAY * (clock.resolution < DAY)
        for seasons in (12 * hours + months, months, hours, 0 * months):
            if n >= _FEWEST_IN_SEASON * len(np.unique(seasons)):
                break
    basis = orthonormal_basis(preparation.design.vectors(samples, preparation.series))
    removed = basis[:, int(preparation.design.anomaly is None) :]
    return Dependence(samples.rows // samples.mask.shape[-1], steps, seasons, dates, removed)


def check_level(level: Any, n_resamples: Any) -> None:
    """Refuse so few resamples that no p-value could be as low as `level`."""
    check_probability("level", level)
    check_count("n_resamples", n_resamples, 1, MOST_RESAMPLES)
    check_count(f"At level={level}, n_resamples", n_resamples, math.ceil(1 / level - 1e-9) - 1)


def thresholds(null: np.ndarray, level: float) -> np.ndarray:
    """For each column of resampled values, what must be exceeded for a p-value within `level`."""
    return np.sort(null, axis=0)[-math.floor(level * (1 + len(null)) + 1e-9)]


def chosen_count(count: int, long_name: str) -> xr.DataArray:
    return xr.DataArray(int(count), attrs={"long_name": long_name, "units": "1"})


def as_flags(maps: Any) -> Any:
    """Labelled maps of 0, 1 and NaN as booleans, which are False where there are no data."""
    if isinstance(maps, xr.Dataset):
        return xr.Dataset({name: as_flags(maps[name]) for name in maps.data_vars})
    return maps.copy(data=maps.values == 1)

"""What the tests of modes have in common: which modes they suit, their levels and their output."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import xarray as xr

from eofkit.checks import check_count, check_probability
from eofkit.errors import EofkitError
from eofkit.model.fit import Fit

MOST_RESAMPLES = 100_000


def require_eigenmodes(fit: Fit, analysis: str) -> None:
    """Refuse modes that are not the eigenvectors whose sampling `analysis` describes."""
    fit.require(analysis)
    if fit.rotation:
        raise EofkitError(
            f"{analysis}() tests the eigenvalues of a covariance matrix, and rotation has shared "
            "those out anew. Call it on the modes before rotating, to choose how many to rotate."
        )
    if analysis not in fit.method.tests:
        raise EofkitError(
            f"{analysis}() describes the eigenvalues of the data's covariance matrix, which the "
            f'variances of method="{fit.method.name}" are not. Call it on a fit of the same data '
            'with method="eof".'
        )


def require_real(fit: Fit, analysis: str) -> None:
    """Refuse complex modes."""
    if np.iscomplexobj(fit.factors.pcs):
        raise EofkitError(
            f"{analysis}() rests on the statistics of real series, and these modes are complex. "
            'Call it on a fit of real values with method="eof".'
        )


def check_level(level: Any, n_resamples: Any) -> None:
    """Refuse so few resamples that no p-value could be as low as `level`."""
    check_probability("level", level)
    check_count("n_resamples", n_resamples, 1, MOST_RESAMPLES)
    check_count(f"At level={level}, n_resamples", n_resamples, math.ceil(1 / level - 1e-9) - 1)


def thresholds(null: np.ndarray, level: float) -> np.ndarray:
    """For each column of resampled values, what must be exceeded for a p-value within `level`."""
    return np.sort(null, axis=0)[-math.floor(level * (1 + len(null)) + 1e-9)]


def chosen_count(count: int, long_name: str) -> xr.DataArray:
    """Label the number of modes that a test arrives at."""
    return xr.DataArray(int(count), attrs={"long_name": long_name, "units": "1"})


def as_flags(maps: Any) -> Any:
    """Labelled maps of 0, 1 and NaN as booleans, which are False where there are no data."""
    if isinstance(maps, xr.Dataset):
        return xr.Dataset({name: as_flags(maps[name]) for name in maps.data_vars})
    return maps.copy(data=maps.values == 1)

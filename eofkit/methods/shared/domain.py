"""Refusing values that a method's model cannot produce."""

from __future__ import annotations

from functools import partial

import numpy as np

from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_ROW, Matrix, Per


def require_within(
    values: Matrix, name: str, wanted: str, low: float, high: float = np.inf
) -> tuple[float, float]:
    """The least and greatest of `values`, which method `name` needs to be from `low` to `high`."""
    least, most = map(
        float, values.fold(_extremes, [Per("matrix", np.minimum), Per("matrix", np.maximum)])
    )
    if least < low or most > high:
        counts = values.fold(partial(_count_outside, np.float64(low), np.float64(high)), PER_ROW)
        raise EofkitError(
            f'method="{name}" needs {wanted}, but {counts.sum():,} values are not (first in sample '
            f"{(counts > 0).argmax() + 1:,}; the data run from {least:.4g} to {most:.4g}). Pass "
            "raw values rather than anomalies, use .clip on small errors, or choose another method."
        )
    return least, most


def _extremes(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(block.min()), np.asarray(block.max())


def _count_outside(low: float, high: float, block: np.ndarray) -> np.ndarray:
    return ((block < low) | (block > high)).sum(1)

"""Pairing two sets of patterns or series."""

from __future__ import annotations

import numpy as np


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each row of `first` and each of `second`, over the entries that are not NaN in it."""
    seen, second = ~np.isnan(second), np.nan_to_num(second)
    sizes = np.sqrt(np.abs(first) ** 2 @ seen.T) * np.linalg.norm(second, axis=1)
    return first @ second.conj().T / np.where(sizes > 0, sizes, 1)


def best_pairs(likeness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the (ascending) columns that pair off with the greatest total likeness."""
    from scipy.optimize import linear_sum_assignment

    columns, rows = linear_sum_assignment(likeness.T, maximize=True)
    return rows, columns


def phases(values: np.ndarray) -> np.ndarray:
    """Signs, or unit complex numbers; 1 for 0."""
    units = np.where(values == 0, 1, values)
    return units / np.abs(units)

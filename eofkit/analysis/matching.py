"""Pairing two sets of patterns or series."""

from __future__ import annotations

import numpy as np


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine between each row of `first` and each of `second`, skipping NaN in `second`."""
    seen, second = ~np.isnan(second), np.nan_to_num(second)
    sizes = np.sqrt(np.abs(first) ** 2 @ seen.T) * np.linalg.norm(second, axis=1)
    return first @ second.conj().T / np.where(sizes > 0, sizes, 1)


def best_pairs(similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the (ascending) columns that pair off with the greatest total similarity."""
    from scipy.optimize import linear_sum_assignment

    columns, rows = linear_sum_assignment(similarity.T, maximize=True)
    return rows, columns

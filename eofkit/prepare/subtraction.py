"""Subtracting a product of two thin matrices from a Matrix, without losing precision."""

from __future__ import annotations

import numpy as np

from eofkit.grid.space import Space
from eofkit.linalg.matrix import Matrix
from eofkit.prepare.known import pattern_projector
from eofkit.prepare.survey import time_basis

# Small matrices gain nothing from float32, and squares of values beyond these limits leave it.
_SMALL = 200_000
_SINGLE_RANGE = 1e-10, 1e10


def in_safe_precision(
    matrix: Matrix, ranges: np.ndarray, space: Space, standardize: bool
) -> Matrix:
    """`matrix`, widened to float64 if it is small or float32 would overflow or underflow."""
    sizes = np.array([ranges[at].max() for at in space.columns])
    smallest = (ranges[ranges > 0] if standardize else sizes).min(initial=np.inf)
    safe = _SINGLE_RANGE[0] < smallest and sizes.max() < _SINGLE_RANGE[1]
    return matrix if safe and matrix.shape[0] * matrix.shape[1] > _SMALL else matrix.in_double()


def less_patterns(
    anomalies: Matrix, patterns: np.ndarray, areas: np.ndarray
) -> tuple[Matrix, np.ndarray]:
    """The anomalies without their regression on known `patterns`, and the n×g amplitudes."""
    if not len(patterns):
        return anomalies, np.empty((anomalies.shape[0], 0))
    amplitudes = anomalies.dot(pattern_projector(patterns, areas))
    return subtract(anomalies, amplitudes, patterns), amplitudes


def subtract(matrix: Matrix, vectors: np.ndarray, coefficients: np.ndarray) -> Matrix:
    """Lazily, ``matrix − vectors @ coefficients``, without float32 losing digits to the mean."""
    if not vectors.shape[1]:
        return matrix
    mean = vectors.mean(0) @ coefficients
    coarse = mean.astype(matrix.dtype)
    basis = time_basis(vectors)
    if basis.shape[1] == 1:
        fine = (mean - coarse).astype(matrix.dtype)
        return matrix.map(_less_mean, by_column=[coarse, fine], writes=True)
    left = basis.astype(matrix.dtype)
    rest = (basis[:, 1:].conj().T @ (vectors - vectors.mean(0)) / len(basis)) @ coefficients
    right = np.vstack([mean - coarse, rest]).T.astype(matrix.dtype, order="C")
    return matrix.map(_less_fit, by_row=[left], by_column=[coarse, right], writes=True)


def _less_mean(
    block: np.ndarray, coarse: np.ndarray, fine: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    out = np.subtract(block, coarse, out=out)
    out -= fine
    return out


def _less_fit(
    block: np.ndarray,
    left: np.ndarray,
    coarse: np.ndarray,
    right: np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    out = np.subtract(block, coarse, out=out)
    out -= left @ right.T
    return out

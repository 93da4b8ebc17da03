"""The first pass over the data: ranges, gaps, and sums against a few vectors in time.

Climatology, trend and known series are all least-squares fits on such vectors, so these sums
are all that fitting them needs.
"""

from __future__ import annotations

import dataclasses
from functools import partial

import numpy as np

from eofkit.linalg.matrix import PER_COLUMN, Matrix, Per
from eofkit.linalg.tiles import strips
from eofkit.prepare.reading import Check


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """What one pass found in the columns and rows of a matrix X."""

    low: np.ndarray  # The least value in each column, or the least magnitude if they are complex.
    high: np.ndarray
    missing: np.ndarray  # The count in each column.
    used: np.ndarray  # Whether each row has any value.
    basis: np.ndarray  # n×m
    moments: np.ndarray  # p×m: Xᵀ · basis, with 0 for missing values.

    @property
    def gaps(self) -> np.ndarray:
        """For each column, the missing values in rows that are not wholly missing."""
        return self.missing - np.count_nonzero(~self.used)

    @property
    def magnitudes(self) -> np.ndarray:
        """The largest absolute value in each column."""
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def of_columns(self, which: np.ndarray) -> Survey:
        """The survey of the columns that a mask or positions pick."""
        if which.dtype == bool and which.all():
            return self
        cut = {name: getattr(self, name)[which] for name in ("low", "high", "missing", "moments")}
        return dataclasses.replace(self, **cut)

    def estimate(self, estimator: np.ndarray) -> np.ndarray:
        """``estimator @ X``, for an estimator whose rows lie in the span of the basis."""
        return (estimator @ np.linalg.pinv(self.basis.T, 1e-9)) @ self.moments.T


def time_basis(vectors: np.ndarray) -> np.ndarray:
    """Orthogonal columns of mean square 1 that span a constant, which is first, and `vectors`."""
    centred = vectors - vectors.mean(0)
    sizes = np.linalg.norm(centred, axis=0)
    varying = sizes > 1e-12 * np.linalg.norm(vectors, axis=0)
    others = centred[:, :0]
    if varying.any():
        left, values, _ = np.linalg.svd(centred[:, varying] / sizes[varying], full_matrices=False)
        others = left[:, values > 1e-9 * values[0]] * np.sqrt(len(vectors))
    return np.column_stack([np.ones(len(vectors)), others])


def orthonormal_basis(vectors: np.ndarray) -> np.ndarray:
    """The columns of `time_basis`, each of length 1."""
    return time_basis(vectors) / np.sqrt(len(vectors))


def survey(matrix: Matrix, vectors: np.ndarray, check: Check) -> Survey:
    """Make the pass, which also applies `check` to every tile."""
    # Orthogonal vectors, so that solving for coefficients does not magnify float32 rounding.
    basis = time_basis(vectors)
    outputs = [Per("column", np.fmin), Per("column", np.fmax), PER_COLUMN, PER_COLUMN]
    low, high, missing, moments, used = matrix.fold(
        partial(_scan, check), [*outputs, Per("row", np.logical_or)], by_row=[basis]
    )
    missing = np.zeros(len(low), int) if missing is None else missing
    return Survey(low, high, missing, used, basis, moments)


def _scan(check: Check, block: np.ndarray, basis: np.ndarray) -> tuple:
    used = np.ones(len(block), bool)
    total = None
    for rows in strips(block):
        with np.errstate(over="ignore", invalid="ignore"):  # The check below finds the cause.
            found = _scan_strip(block[rows], basis[rows], used[rows])
        if total is not None:
            merges = np.fmin, np.fmax, np.add, np.add
            found = tuple(
                new if old is None else old if new is None else merge(old, new)
                for merge, old, new in zip(merges, total, found, strict=True)
            )
        total = found
    assert total is not None
    check(block, extremes=total[:2])
    return (*total, used)


def _scan_strip(strip: np.ndarray, basis: np.ndarray, used: np.ndarray) -> tuple:
    is_complex = strip.dtype.kind == "c"
    sizes = np.abs(strip) if is_complex else strip
    low, high = np.fmin.reduce(sizes, 0), np.fmax.reduce(sizes, 0)
    # Summing departures from a value of the column keeps float32 exact enough at 101325 ± 5.
    shift = strip[0] if is_complex else low
    moments = (basis.T.astype(sizes.dtype) @ (strip - shift)).T + shift[:, None] * basis.sum(0)
    unsummed = np.isnan(moments[:, 0])
    if not unsummed.any():
        return low, high, None, moments
    missing = np.where(unsummed, len(strip), 0)
    moments[unsummed] = 0
    patchy = np.flatnonzero(unsummed & ~np.isnan(low))  # Land is missing throughout.
    values = strip[:, patchy]
    absent = np.isnan(values)
    missing[patchy] = absent.sum(0)
    moments[patchy] = np.where(absent, 0, values).T @ basis
    if unsummed.all():
        used[:] = ~absent.all(1)
    return low, high, missing, moments

"""One step of iteratively reweighted least squares, for every row or every column of a Matrix.

The model is ``left @ right``, and a value's weight depends on its residual in units of its
column's scale. Residuals and weights exist only a strip at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from eofkit.linalg.matrix import PER_COLUMN, PER_ROW, Matrix
from eofkit.linalg.small import packed_products, unpack_symmetric
from eofkit.linalg.tiles import spans

HUBER = 1.345
# The mean of min(z², HUBER²) for a standard Gaussian z.
_CLIPPED_MEAN = 0.7102
# Elementwise work goes in strips of this many values, which stay in the core's own cache.
_STRIP = 2**16


class Loss(NamedTuple):
    """Huber's loss, in residual scales. With an `end`, ψ falls to 0 there from half as far."""

    corner: float = HUBER
    end: float | None = None


class Step(NamedTuple):
    """The result of one reweighted regression of each row, or of each column."""

    change: np.ndarray  # One row of coefficients for each line that was regressed.
    gain: np.ndarray  # For each line, a lower bound on the fall of its loss.


def row_step(
    matrix: Matrix,
    left: np.ndarray,
    right: np.ndarray,
    count: int,
    scale: np.ndarray,
    weights: np.ndarray,
    loss: Loss,
    prior: np.ndarray | None = None,
) -> Step:
    """The step for the last `count` columns of `left`, whose weighted maps are orthonormal.

    Once the cells that hold a mode are rejected, the others would give it any amplitude at all.
    The `prior`, each mode's noise over its standard deviation, then draws it towards 0.
    """
    series = left[:, -count:, None]
    left, *by_column = _narrowed(matrix, left, right.T, scale, weights)
    gradients, normals = matrix.fold(
        partial(_along_rows, loss, count), [PER_ROW, PER_ROW], by_row=[left], by_column=by_column
    )
    normals = unpack_symmetric(normals)
    if prior is not None:
        # The power leaves alone the modes that have kept most of their weight.
        ridge = np.linalg.matrix_power(np.eye(count) - normals, 4) * np.outer(prior, prior)
        gradients, normals = gradients - (ridge @ series)[..., 0], normals + ridge
    return _solved(gradients, normals)


def column_step(
    matrix: Matrix,
    left: np.ndarray,
    right: np.ndarray,
    scale: np.ndarray,
    core: np.ndarray,
    loss: Loss,
    exact: bool,
) -> tuple[Step, np.ndarray]:
    """The step for all of `right`, and the robust sum of squares of each column's residuals.

    The loss is in units of `scale`, and the squares are clipped in units of `core`.
    `left` is orthonormal, so the identity bounds the normal equations. Unless `exact`, it stands
    in for them, which is far cheaper and nearly as good where most weights are 1.
    """
    left, *by_column = _narrowed(matrix, left, right.T, scale, core)
    gradients, normals, squares = matrix.fold(
        partial(_down_columns, loss, exact), [PER_COLUMN] * 3, by_row=[left], by_column=by_column
    )
    return _solved(gradients, unpack_symmetric(normals) if exact else None), squares / _CLIPPED_MEAN


def less_product(matrix: Matrix, left: np.ndarray, right: np.ndarray) -> Matrix:
    """The lazy Matrix ``matrix - left @ right``."""
    left, right = _narrowed(matrix, left, right.T)
    return matrix.map(_less, by_row=[left], by_column=[right])


def _narrowed(matrix: Matrix, *arrays: np.ndarray) -> list[np.ndarray]:
    return [np.ascontiguousarray(array, matrix.dtype) for array in arrays]


def _less(block: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = np.dot(left, right.T)
    return np.subtract(block, product, out=product)


def _strips(
    block: np.ndarray, left: np.ndarray, right: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each strip's rows, its residuals, and their absolute values."""
    across = np.ascontiguousarray(right.T).T
    for rows in spans(len(block), max(16, _STRIP // block.shape[1])):
        residuals = _less(block[rows], left[rows], across)
        yield rows, residuals, np.abs(residuals)


def _irls_weights(sizes: np.ndarray, scale: np.ndarray, loss: Loss) -> np.ndarray:
    """The weights ψ(r)/r, written over `sizes`, the absolute residuals."""
    corners = loss.corner * scale
    irls = np.divide(corners, np.maximum(sizes, corners, out=sizes), out=sizes)
    if loss.end is not None:
        # Few values are that far out, so only they are touched.
        flat, onset = irls.reshape(-1), 2 * loss.corner / loss.end
        far = np.flatnonzero(flat < onset)
        flat[far] = np.maximum(2 * flat[far] - onset, 0)
    return irls


def _along_rows(
    loss: Loss,
    count: int,
    block: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    scale: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    basis = right[:, -count:] * weights[:, None]
    products, weighted = packed_products(basis, basis), basis * weights[:, None]
    gradients, normals = [], []
    for _, residuals, sizes in _strips(block, left, right):
        irls = _irls_weights(sizes, scale, loss)
        residuals *= irls
        gradients.append(residuals @ weighted)
        normals.append(irls @ products)
    return np.vstack(gradients), np.vstack(normals)


def _down_columns(
    loss: Loss,
    exact: bool,
    block: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    scale: np.ndarray,
    core: np.ndarray,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    gradients, squares = np.zeros(right.T.shape, block.dtype), np.zeros(len(right))
    all_irls = np.empty(block.shape, block.dtype) if exact else None
    for rows, residuals, sizes in _strips(block, left, right):
        clipped = np.minimum(sizes, HUBER * core)
        squares += np.einsum("ij,ij->j", clipped, clipped)
        irls = _irls_weights(sizes, scale, loss)
        residuals *= irls
        gradients += left[rows].T @ residuals
        if all_irls is not None:
            all_irls[rows] = irls
    normals = None if all_irls is None else all_irls.T @ packed_products(left, left)
    return gradients.T, normals, squares


def _solved(gradients: np.ndarray, normals: np.ndarray | None) -> Step:
    change, size = gradients, gradients.shape[1]
    if normals is not None and size:
        # A little damping serves the lines in which hardly any value has a weight.
        diagonal = np.einsum("ijj->ij", normals)
        diagonal += 1e-6 * diagonal.max(1, keepdims=True) + 1e-30
        change = np.linalg.solve(normals, gradients[..., None])[..., 0]
    return Step(change, np.einsum("ij,ij->i", change, gradients))

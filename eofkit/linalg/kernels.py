"""The products of one tile, each in the order of operands that BLAS runs fastest."""

from __future__ import annotations

import numpy as np


def product(block: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``block @ right``"""
    return block @ right if 4 * len(block) > block.shape[1] else (right.T @ block.T).T


def transposed_product(block: np.ndarray, left: np.ndarray) -> np.ndarray:
    """``block.T @ left``"""
    return (left.T @ block).T


def row_gram(block: np.ndarray) -> np.ndarray:
    """The Gram matrix of the rows, X Xᴴ."""
    if not np.iscomplexobj(block):
        return block @ block.T
    # numpy has no Hermitian product, and these real ones take half as long as a complex one.
    real, imag = np.ascontiguousarray(block.real), np.ascontiguousarray(block.imag)
    mixed = imag @ real.T
    return real @ real.T + imag @ imag.T + 1j * (mixed - mixed.T)


def column_gram(block: np.ndarray) -> np.ndarray:
    """The Gram matrix of the columns, Xᵀ X̄."""
    return row_gram(block.T)


def row_step(block: np.ndarray, basis: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """``row_gram(block * √squares) @ basis``"""
    across = transposed_product(block, basis.conj()).conj()
    across *= squares
    return product(block, across)


def column_step(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """``column_gram(block) @ basis``"""
    return transposed_product(block, product(block, basis.conj()).conj())


def weigh(
    block: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray | None = None,
    dtype: np.dtype | None = None,
) -> np.ndarray:
    """``block * weights``, written to `out` or to a new array of this `dtype`."""
    if out is None and dtype is not None:
        out = np.empty(block.shape, dtype)
    return np.multiply(block, weights, out=out, casting="same_kind")

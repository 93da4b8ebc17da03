"""A Matrix seen through linear filters in time, without a copy of it.

For m×n filters A₁ … A_L, `Filtered` is the m×Lp matrix [A₁X … A_L X]. The filters act on the thin
operands of each product, or on the Gram matrix, so X may be anywhere and cut along either side.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Protocol

import numpy as np

from eofkit.linalg.matrix import Matrix
from eofkit.linalg.tiles import spans
from eofkit.settings import fits_in_memory

# Up to this many columns, X is no larger than a solver's own vectors.
_NARROW = 100

Product = Callable[[np.ndarray], np.ndarray]


class Filters(Protocol):
    """L linear filters in time. A `series` is n×L×k, with one n×k block for each filter."""

    rows: int  # The length m of a filtered series.
    copies: int  # The number L of filters.
    is_complex: bool

    def apply(self, series: np.ndarray) -> np.ndarray:
        """The sum Σ Aₗ · series[:, l]."""

    def transposed(self, block: np.ndarray) -> np.ndarray:
        """The series Aₗᵀ · block, without conjugation."""

    def filtered_gram(self, gram: np.ndarray) -> np.ndarray:
        """The Gram matrix of the filtered series, Σ Aₗ · gram · Aₗᴴ."""

    def column_squares(self, matrix: Matrix) -> np.ndarray:
        """Σ|x|² down each of the L·p filtered columns."""

    def tiled(self, values: np.ndarray) -> Matrix:
        """The filtered matrix of a narrow X in memory."""


def filtered(matrix: Matrix, filters: Filters) -> Filtered | Matrix:
    """The filtered matrix, in the form that is cheapest to solve."""
    p = matrix.shape[1]
    if p <= _NARROW and filters.copies * p < filters.rows and fits_in_memory(matrix.nbytes, 0.05):
        return filters.tiled(matrix.to_numpy())
    return Filtered(matrix, filters, filters.column_squares(matrix))


@dataclasses.dataclass(frozen=True, eq=False)
class Filtered:
    """A filtered Matrix. It has the members of `Matrix` that `truncated_svd` uses."""

    base: Matrix
    filters: Filters
    squares: np.ndarray | None = None  # The sums of squares of the filtered columns, if known.

    @property
    def shape(self) -> tuple[int, int]:
        return self.filters.rows, self.filters.copies * self.base.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.base.dtype, np.complex64 if self.filters.is_complex else bool)

    @property
    def gram_side(self) -> int:
        return int(self.shape[0] > self.shape[1])

    @property
    def fan_out(self) -> int:
        """How many columns X is multiplied by, for each column of an operand."""
        return self.filters.copies * self.dtype.itemsize // self.base.dtype.itemsize

    def scaled(self, weights: np.ndarray) -> Filtered:
        """This matrix times diag(weights), which must be the same for each filter."""
        squares = None if self.squares is None else self.squares * weights**2
        return Filtered(self.base.scaled(weights[: self.base.shape[1]]), self.filters, squares)

    def in_double(self) -> Filtered:
        return dataclasses.replace(self, base=self.base.in_double())

    def in_single(self) -> Filtered:
        return dataclasses.replace(self, base=self.base.in_single())

    def column_squares(self) -> np.ndarray:
        return self.filters.column_squares(self.base) if self.squares is None else self.squares

    def dot(self, right: np.ndarray) -> np.ndarray:
        def product(part: np.ndarray) -> np.ndarray:
            blocks = part.reshape(self.filters.copies, self.base.shape[1], -1).swapaxes(0, 1)
            return self.filters.apply(self._base_product(self.base.dot, blocks))

        return self._in_batches(product, right)

    def tdot(self, left: np.ndarray) -> np.ndarray:
        def product(part: np.ndarray) -> np.ndarray:
            blocks = self._base_product(self.base.tdot, self.filters.transposed(part))
            return blocks.swapaxes(0, 1).reshape(self.shape[1], -1)

        return self._in_batches(product, left)

    def gram_product(self, block: np.ndarray) -> np.ndarray:
        def product(part: np.ndarray) -> np.ndarray:
            if self.gram_side == 1:
                return self.tdot(self.dot(part.conj()).conj())
            if self.base.gram_side == 1:
                return self.dot(self.tdot(part.conj()).conj())
            series = self.filters.transposed(part.conj()).conj()
            return self.filters.apply(self._base_product(self.base.gram_product, series))

        return self._in_batches(product, block)

    def gram(self) -> np.ndarray:
        if self.gram_side == 1:
            return self.gram_product(np.eye(self.shape[1]))
        if self.base.gram_side == 0:
            return self.filters.filtered_gram(self.base.gram())
        # X is cut along time because it is tall, so it is smaller than its n×n Gram matrix.
        values = self.base.in_double().to_numpy("The direct solver")
        return self.filters.filtered_gram(values @ values.conj().T)

    def _base_product(self, product: Product, blocks: np.ndarray) -> np.ndarray:
        """One product with X for all filters. A real X takes complex columns as real pairs."""
        flat = np.ascontiguousarray(blocks).reshape(len(blocks), -1)
        if np.iscomplexobj(flat) and self.base.dtype.kind != "c":
            pairs = product(flat.astype(complex, copy=False).view(float))
            image = np.ascontiguousarray(pairs).view(complex)
        else:
            image = product(flat)
        return image.reshape(-1, *blocks.shape[1:])

    def _in_batches(self, product: Product, operand: np.ndarray) -> np.ndarray:
        """Apply `product` to a few columns at a time, since the filters widen its operand."""
        itemsize = self.base.in_double().dtype.itemsize
        column_bytes = 4 * self.fan_out * sum(self.base.shape) * itemsize
        width = operand.shape[1]
        while width > 1 and not fits_in_memory(width * column_bytes, 0.15):
            width = -(-width // 2)
        parts = [product(operand[:, at]) for at in spans(operand.shape[1], width)]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

"""Alternating Newton steps for a generalised linear model whose link is of low rank.

The link is Θ = series @ mapsᵀ. The first column of `series` is 1, so the first column of `maps`
holds the intercepts. Given the series, each cell is a small generalised linear model, and so is
each time given the maps. A line is a time (`axis` 0), whose loss is area-weighted, or a cell (1).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from eofkit.errors import warn
from eofkit.linalg.matrix import PER_COLUMN, PER_ROW, Matrix
from eofkit.linalg.small import packed_products, unpack_symmetric
from eofkit.linalg.tiles import spans

# It maps values and links to the loss and, if the flag is set, its two derivatives in the link.
Terms = Callable[[np.ndarray, np.ndarray, bool], tuple[np.ndarray, ...]]

_HALVINGS = 40
_PROJECTION_STEPS = 200
_STRIP_VALUES = 30_000  # Temporaries of this size stay in cache.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """The model of `values`. A line's cost is its loss plus ½ Σ precisions × its factor²."""

    terms: Terms
    values: Matrix
    areas: np.ndarray

    def sums(self, series: np.ndarray, maps: np.ndarray, axis: int, order: int) -> list:
        """Each line's loss and, for `order` 2, its gradient and its Hessian's upper triangle."""
        series, maps, areas = (a.astype(self.values.dtype) for a in (series, maps, self.areas))
        return self.values.fold(
            partial(_on_tile, self.terms, axis, order),
            [PER_COLUMN if axis else PER_ROW] * (order + 1),
            by_row=[series],
            by_column=[maps, areas],
        )

    def step(
        self, series: np.ndarray, maps: np.ndarray, axis: int, precisions: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """A Newton step for each line: its new factor, its cost, and what the step promised."""
        own, free, eps = (series, maps)[axis], _free(axis), np.finfo(self.values.dtype).eps
        costs, gradients, triangles = self.sums(series, maps, axis, 2)
        costs += _penalties(own, precisions)
        gradients += (own * precisions)[:, free]
        hessians = unpack_symmetric(triangles)
        diagonal = np.einsum("ijj->ij", hessians)
        diagonal += precisions[free] + 16 * eps * diagonal + np.finfo(float).tiny ** 0.9
        moves = np.zeros_like(own)
        moves[:, free] = -np.linalg.solve(hessians, gradients[..., None])[..., 0]
        gains = -0.5 * np.einsum("ij,ij->i", moves[:, free], gradients)
        allowed = costs + 32 * eps * (np.abs(costs) + (len(series) if axis else self.areas.sum()))
        for _ in range(_HALVINGS):
            trial = own + moves
            (found,) = self.sums(series, trial, 1, 0) if axis else self.sums(trial, maps, 0, 0)
            found += _penalties(trial, precisions)
            if not (worse := ~(found <= allowed)).any():
                break
            # A step that overflows is far too long, and halving would take many passes.
            moves[worse] *= np.where(np.isfinite(found[worse]), 0.4, 0.1)[:, None]
        moves[worse] = 0
        return own + moves, np.where(worse, costs, found), np.where(worse, 0 * gains, gains)

    def solve(
        self, series: np.ndarray, maps: np.ndarray, precisions: np.ndarray, name: str
    ) -> np.ndarray:
        """The most probable series for these maps. `name` is the method's, for a warning."""
        for _ in range(_PROJECTION_STEPS):
            series, costs, gains = self.step(series, maps, 0, precisions)
            if (settled := gains <= 1e-10 * self.areas.sum() + 1e-14 * np.abs(costs)).all():
                return series
        warn(
            f'The PCs of method="{name}" did not converge at {(~settled).sum():,} '
            "samples. Check that those are in the units of the fit, or ask for fewer modes."
        )
        return series


def prior_precisions(
    series: np.ndarray, maps: np.ndarray, areas: np.ndarray, axis: int
) -> np.ndarray:
    """The ridge that stands in for the prior during one step from these principal axes.

    Each value costs Σ √(τ² + ¼), where τ is a mode's root-mean-square link. This smoothed nuclear
    norm shrinks weak modes, which may be noise, by a larger share than strong ones, but never to 0.
    It is concave in τ², so lowering the ridge that is tangent to it lowers it too.
    """
    by_time, by_cell = (series**2).sum(0), areas @ maps**2
    squares = by_time / len(series) * by_cell / areas.sum()
    precisions = (by_time if axis else by_cell) / np.sqrt(squares + 0.25)
    precisions[0] = 0  # The intercepts have no prior.
    return precisions


def with_ones(series: np.ndarray) -> np.ndarray:
    """The series after a column of ones, which multiplies the intercepts."""
    return np.column_stack([np.ones(len(series)), series])


def principal_axes(
    series: np.ndarray, maps: np.ndarray, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same link from centred, orthonormal series, and maps orthogonal under the areas."""
    centre = series.mean(0)
    basis, mix = np.linalg.qr((series - centre)[:, 1:])
    loadings = maps[:, 1:] @ mix.T
    rotation = np.linalg.svd(np.linalg.qr(loadings * np.sqrt(areas)[:, None], "r"))[2].T
    return with_ones(basis @ rotation), np.column_stack([maps @ centre, loadings @ rotation])


def _penalties(factor: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j,ij->i", factor, precisions / 2, factor)


def _free(axis: int) -> slice:
    """The columns that a step may change: all of the maps, but not the ones among the series."""
    return slice(0 if axis else 1, None)


def _on_tile(
    terms: Terms,
    axis: int,
    order: int,
    block: np.ndarray,
    series: np.ndarray,
    maps: np.ndarray,
    areas: np.ndarray,
) -> list[np.ndarray]:
    own, other = (maps, series) if axis else (series, maps)
    operands = [np.ones(len(block), block.dtype) if axis else areas]
    if order:
        regressors = other[:, _free(axis)]
        weighted = regressors * operands[0][:, None]
        operands += [weighted, packed_products(weighted, regressors)]
    sums = [np.empty((len(own), *operand.shape[1:]), block.dtype) for operand in operands]
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then shortened.
        for lines in spans(len(own), max(16, _STRIP_VALUES // len(other))):
            values = np.ascontiguousarray(block[:, lines].T) if axis else block[lines]
            found = terms(values, own[lines] @ other.T, order > 0)
            for total, term, operand in zip(sums, found, operands, strict=True):
                total[lines] = term @ operand
    return sums

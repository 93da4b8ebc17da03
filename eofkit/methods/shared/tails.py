"""Telling the long tail of a skewed field, such as rain, from gross errors.

A Gaussian scale would reject every wet day. But wrong values make a tail too, so a field counts as
skewed by the shape of its bulk, and only then does a forward search widen its scales.
"""

from __future__ import annotations

import numpy as np

from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_COLUMN, Matrix
from eofkit.methods.base import Problem
from eofkit.methods.shared.reweighting import HUBER

# The mean size of a standard Gaussian.
_MEAN_SIZE = 0.7979
# A distribution's own tail ends where no value follows within this many of its scales.
_REACH = 4
# About this many values are sorted at once.
_BATCH = 2**18


def tail_scale(sizes: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """For each row of `sizes`, a scale of at least `least` that covers its tail but no outliers.

    Sizes join in ascending order while each is within reach of the scale of those before it. A
    skewed tail carries the scale along, and gross errors stand apart.
    """
    sizes = np.sort(sizes).astype(float)
    # This is σ for a Gaussian, and zeros do not lower it.
    scales = _MEAN_SIZE * (sizes**2).cumsum(-1) / np.maximum(sizes.cumsum(-1), 1e-300)
    scales = np.maximum(scales, np.asarray(least)[..., None])
    ends = np.ones(sizes.shape, bool)
    ends[..., :-1] = sizes[..., 1:] > _REACH * scales[..., :-1]
    return np.take_along_axis(scales, ends.argmax(-1)[..., None], -1)[..., 0]


def cell_scales(problem: Problem, residuals: Matrix, core: np.ndarray) -> np.ndarray:
    """Huber's scales `core`, widened in skewed cells to cover their tails.

    A cell is skewed if its bulk ends early on one side, or is peaked, as where many days are dry.
    """
    (n, p), counted = residuals.shape, problem.weights > 0
    shares = residuals.fold(_bulk_counts, PER_COLUMN, by_column=[core.astype(residuals.dtype)]) / n
    # A Gaussian has 9% of its values in each flank and 20% in its peak.
    skewed = (shares[:, :2].min(1) < 0.02) | (shares[:, 2] > 0.4)
    if np.mean(skewed[counted]) < 0.1:
        return core
    sizes = residuals.map(np.abs).to_numpy()
    # A dry cell's few other values may all be wrong, so the field says how large they can be.
    some = sizes[:: 1 + n * p // _BATCH]
    beyond = (some > core) & counted
    if not beyond.any():
        return core
    if np.ptp(some[beyond]) < 1e-3 * some.max() and (some > 100 * core)[beyond].all():
        raise EofkitError(
            'These data take only two values, so method="robust" cannot tell errors from data. Use '
            'method="bernoulli" for rare events; and if a huge value marks missing data, mask it.'
        )
    pooled = (some / problem.scale)[beyond]
    # Errors of all sizes leave no gap to stop at, so the tail is also extrapolated from below.
    low, middle = np.quantile(pooled, [0.25, 0.5])
    usual = min(float(tail_scale(pooled, low)), 0.8 * middle**2 / low)
    least = np.maximum(usual * problem.scale, core)
    scale, cells = core.copy(), np.flatnonzero(skewed)
    for part in np.array_split(cells, 1 + n * len(cells) // _BATCH):
        scale[part] = np.minimum(tail_scale(sizes[:, part].T, least[part]), 2 * least[part])
    return scale


def are_maps_skewed(capped: Matrix, lengths: np.ndarray, weights: np.ndarray) -> bool:
    """Whether most cells are skewed or peaked, or the cells with much of the variance are skewed.

    The maps are cut down from these `lengths` to their median, so wrong ones cannot make it so.
    """
    n, counted = len(lengths), weights > 0
    sizes = np.sqrt(capped.column_squares() / n)
    variances = (sizes * weights)[counted] ** 2
    # Cutting also hides the skewness of a lone cell. For a Gaussian one, this ratio is 1.9.
    middle, high = np.quantile(lengths, [0.5, 0.8])
    if high > 2.4 * middle and variances.max() > 0.75 * variances.sum():
        return True
    units = np.where(sizes > 0, sizes, 1).astype(capped.dtype)
    means, absolutes, cubes = capped.fold(_moments, PER_COLUMN, by_column=[units])[counted].T / n
    skewness = np.abs(cubes - 3 * means + 2 * means**3) / np.maximum(1 - means**2, 1e-2) ** 1.5
    typical = max(np.median(skewness), np.average(skewness, weights=variances))
    # Each limit lies a little beyond a Gaussian's value and its sampling error.
    is_peaked = np.median(absolutes) < _MEAN_SIZE - 0.05 - 0.2 / np.sqrt(n)
    return bool(is_peaked or typical > 0.3 + np.sqrt(6 / n))


def _bulk_counts(block: np.ndarray, core: np.ndarray) -> np.ndarray:
    """For each column, the number of values in its lower flank, its upper flank and its peak."""
    sizes = np.abs(block)
    flanks = (sizes > HUBER * core) & (sizes < _REACH * core)
    parts = flanks & (block < 0), flanks & (block > 0), sizes < core / 4
    return np.stack([np.count_nonzero(part, axis=0) for part in parts], 1)


def _moments(block: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Σx, Σ|x| and Σx³ down each column, in its `units`."""
    block = block / units
    cubes = np.einsum("ij,ij,ij->j", block, block, block)
    return np.stack([block.sum(0), np.abs(block).sum(0), cubes], 1)

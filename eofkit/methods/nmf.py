"""Non-negative parts that add up to the field (Lee and Seung, 1999), by least squares.

The solver is hierarchical alternating least squares with extrapolation (Ang and Gillis, 2019),
started from the positive parts of the SVD (Boutsidis and Gallopoulos, 2008).
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from eofkit.checks import check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import Matrix
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared.domain import require_within
from eofkit.methods.shared.lowrank import Iteration, as_factors

_WANTED = "values that are never negative"
# Progress is judged over this many steps, as single ones gain erratically. Small data get more.
_WINDOW, _LONG_WINDOW, _SMALL = 10, 200, 200_000
_SWEEPS = 2
# With less than this share left unexplained, float32 products cannot tell if a step gained.
_SINGLE_FLOOR = 5e-3


@dataclasses.dataclass(frozen=True)
class NMF(Method):
    """Non-negative matrix factorisation, ``method="nmf"``.

    Parameters
    ----------
    max_iter, tol
        The fit ends when steps lower the squared error by less than the share `tol` each.
    """

    max_iter: int = option(20_000, check_count, 1)
    tol: float = option(5e-7, check_number, 0, ends="()")

    name = "nmf"
    labels = ("Part", "Weight of part")
    own_basis = "the factors would no longer be non-negative"
    nested = False
    raw_values = True
    flips = False
    linear = False

    def fit(self, problem: Problem) -> Factors:
        values, weights = problem.anomalies, problem.weights
        require_within(values, self.name, _WANTED, 0)
        start = problem.eofs()
        if start.variances.sum() > (1 - _SINGLE_FLOOR) * start.total_variance:
            values = values.in_double()
        with Iteration(self.name, self.max_iter, self.tol) as steps:
            total = start.total_variance * (values.shape[0] - 1)
            # Most of the progress is made on the leading modes alone, at a small share of the cost.
            leading = _Product(start.pcs.astype(float), start.patterns.astype(float))
            series, parts = _positive_parts(start, weights)
            window = _LONG_WINDOW if math.prod(values.shape) <= _SMALL else _WINDOW
            series, parts = _descend(leading, weights, series, parts, total, steps, _WINDOW)
            series, parts = _descend(values, weights, series, parts, total, steps, window)
            series = _amplitudes(values, parts, weights)
        if not (used := series.any(0)).all():
            if isinstance(problem.n_modes, int):
                raise EofkitError(
                    f"n_modes={problem.n_modes} is more non-negative parts than the fit can use. "
                    f"Ask for at most {used.sum()}."
                )
            series, parts = series[:, used], parts[used]
        factors = as_factors(problem, series, parts, state={"parts": parts}, details=steps.details)
        sizes = np.linalg.norm(factors.patterns * weights, axis=1)
        extras = {
            "cluster": Extra(("sample",), _labels(factors.pcs * sizes), "Mode that adds the most"),
            "cell_cluster": Extra(
                ("cell",), _labels(factors.patterns.T), "Mode that adds the most to {}"
            ),
        }
        return dataclasses.replace(factors, extras=extras)

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        require_within(problem.anomalies, self.name, _WANTED, 0)
        return _amplitudes(problem.anomalies, factors.state["parts"], problem.weights)


class _Product(NamedTuple):
    """``left @ right``, with the products of a Matrix."""

    left: np.ndarray
    right: np.ndarray

    def dot(self, other: np.ndarray) -> np.ndarray:
        return self.left @ (self.right @ other)

    def tdot(self, other: np.ndarray) -> np.ndarray:
        return (other.T @ self.left @ self.right).T


def _positive_parts(start: Factors, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Series (k×n) and parts (k×p): of each mode, the larger of its two one-signed pieces."""
    series = np.maximum([start.pcs.T, -start.pcs.T], 0, dtype=float)
    parts = np.maximum([start.patterns, -start.patterns], 0, dtype=float)
    sizes = np.linalg.norm(series, axis=2) * np.linalg.norm(parts * weights, axis=2)
    larger = sizes.argmax(0), np.arange(len(start))
    return series[larger], parts[larger]


def _descend(
    values: Matrix | _Product,
    weights: np.ndarray,
    series: np.ndarray,
    parts: np.ndarray,
    total: float,
    steps: Iteration,
    window: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Alternate updates of the two factors, each extrapolated while the error falls."""
    squares, ahead, momentum, ceiling = weights**2, series, 0.5, 1.0
    parts_ahead, errors = parts, [np.inf] * window
    for _ in steps:
        # A cell's weight scales its whole problem, so it drops out: cells of no area get values.
        new_parts = _hals_update(parts, ahead @ ahead.T, values.tdot(ahead.T).T)
        parts_ahead = np.maximum(new_parts + momentum * (new_parts - parts), 0)
        weighted = parts_ahead * squares
        gram, products = weighted @ parts_ahead.T, values.dot(weighted.T).T
        new_series = _hals_update(ahead, gram, products)
        error = total - np.vdot(new_series, 2 * products - gram @ new_series)
        if error > errors[-1]:
            ahead, ceiling, momentum = new_series, momentum, momentum / 1.5
        else:
            ahead = np.maximum(new_series + momentum * (new_series - series), 0)
            momentum, ceiling = min(ceiling, 1.05 * momentum), min(1.0, 1.01 * ceiling)
        series, parts = new_series, new_parts
        errors.append(error)
        gain = np.ptp(errors[-1 - window :]) / window
        if steps.converged(gain / (abs(error) + 1e-7 * total)):
            break
    return series, parts_ahead


def _hals_update(factor: np.ndarray, gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The factor after each row in turn takes its best non-negative values, given the others."""
    factor, diagonal = factor.copy(), np.diag(gram)
    live = np.flatnonzero(diagonal > 0)  # A row is left alone while its other factor is 0.
    sizes = np.where(diagonal > 0, diagonal, 1)[:, None]
    others, targets = (gram - np.diag(diagonal)) / sizes, np.divide(products, sizes, order="C")
    for _ in range(_SWEEPS):
        for i in live:
            np.maximum(targets[i] - others[i] @ factor, 0, out=factor[i])
    return factor


def _amplitudes(values: Matrix, parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The n×k non-negative least-squares amplitudes of `parts`."""
    from scipy.optimize import nnls

    weighted = parts * weights
    sizes = np.linalg.norm(weighted, axis=1)
    sizes[sizes == 0] = 1
    basis, triangle = np.linalg.qr(weighted.T / sizes)
    targets = values.in_double().dot(basis * weights[:, None])
    scale = np.abs(targets).max() or 1.0
    most = 30 * len(parts)
    amplitudes = np.array([nnls(triangle, row, maxiter=most)[0] for row in targets / scale])
    return amplitudes * scale / sizes


def _labels(shares: np.ndarray) -> np.ndarray:
    """The number of the mode that has the largest share in each row, or 0 if none has any."""
    return np.where(shares.any(1), shares.argmax(1) + 1, 0).astype(np.int32)

"""The nearest low-rank matrix under a loss that single wrong values cannot dominate.

Huber (1964), "Robust estimation of a location parameter", applied to each value as by De la Torre
and Black (2003), "A framework for robust subspace learning": minimise Σ a σ² ρ((X − D C − Z E)/σ),
with σ each cell's robust residual scale, which covers its tail if it is skewed. D holds the
climatology and trend, which are fitted again because outliers spoil their least-squares fit.
Reweighted regressions alternate between the PCs Z and the maps C and E, and each is one pass over
the data.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from eofkit.checks import check_choice, check_count, check_number, check_switch
from eofkit.errors import EofkitError, warn
from eofkit.linalg.matrix import PER_ROW, Matrix
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import lowrank
from eofkit.methods.shared.reweighting import HUBER, Loss, column_step, less_product, row_step
from eofkit.methods.shared.tails import cell_scales
from eofkit.settings import require_memory

# Where each loss turns from a square to an absolute value, in residual scales.
_CORNERS = {"huber": HUBER, "l1": 0.1}
_TOO_MANY = 0.25
# Below this share of its value, a cell's residual says more about its leverage than its noise.
_LEAST_FREE = 0.15
# Where most values are equal, as on dry days, their scale ends at this many roundings.
_TIED = 32


class _Fit(NamedTuple):
    """``left @ right``, where `left` is an orthonormal basis of D and then the series."""

    left: np.ndarray
    right: np.ndarray
    core: np.ndarray  # Huber's scale of each cell's residuals.
    scale: np.ndarray  # The unit of the loss: `core`, widened for skewness and leverage.


@dataclasses.dataclass(frozen=True)
class Robust(Method):
    """PCA that withstands grossly wrong values, ``method="robust"``.

    The climatology, the trend and all variances are those of the data with the outliers replaced
    by the fit. ``extras["outliers"]`` holds what was taken out.

    Parameters
    ----------
    loss : {"huber", "l1"}
        Huber's loss is a square up to 1.345 residual scales, and "l1" only up to 0.1.
    threshold : float
        How many of its cell's residual scales from the fit make a value an outlier.
    reject : bool
        Whether the influence of an outlier fades, to nothing at twice the threshold. If not, errors
        that all have one sign bias the fit a little.
    max_iter, tol : int, float
        The most steps, and the relative fall of the loss in one step at which to stop.
    """

    loss: str = option("huber", check_choice, _CORNERS)
    threshold: float = option(4.0, check_number, 2)
    reject: bool = option(True, check_switch)
    max_iter: int = option(500, check_count, 1)
    tol: float = option(3e-5, check_number, 0, ends="()")

    name = "robust"
    labels = ("Robust EOF", "PC")
    nested = False
    linear = False

    def fit(self, problem: Problem) -> Factors:
        matrix, (n, p) = problem.anomalies, problem.anomalies.shape
        design = np.empty((n, 0)) if problem.vectors is None else problem.vectors
        terms = design.shape[1] + problem.count * (self.loss == "l1")
        normals = 24 * (p * terms**2 + n * problem.count**2)
        require_memory(2 * matrix.nbytes + normals, 'method="robust"')
        vectors, values, _ = np.linalg.svd(design, full_matrices=False)
        vectors = vectors[:, values > 1e-10 * values.max(initial=0)]
        m = vectors.shape[1]
        with lowrank.Iteration(self.name, self.max_iter, self.tol) as steps:
            found = start = _robust_level(problem, vectors, steps)
            least = np.maximum(_floor(problem, start.core, 1e-4), _rounding(problem))
            while (wanted := min(problem.count, n - m) + m - len(found.right)) > 0:
                found = self._alternate(
                    problem, _with_modes(problem, found, wanted), start, least, steps
                )
                if np.mean(found.core <= 2 * least) > 0.9:
                    break  # Where the fit is exact, there are no more modes.
        left, right, _, scale = found
        correction = np.linalg.pinv(design) @ left[:, :m] @ right[:m]
        matrix = less_product(matrix, design, correction).hold()
        patterns = _above_rounding(problem, right[m:])
        # The PCs are those that `project` gives, turned so as to be uncorrelated.
        prior = self._prior(problem, np.linalg.norm(patterns * problem.weights, axis=1), scale)
        state = {"scale": scale, "spread": start.scale, "prior": prior}
        series = self._regress(matrix, problem.weights, patterns, **state)
        series, patterns = _principal(series, patterns, problem.weights)
        limits = (self.threshold * scale).astype(matrix.dtype)
        errors = less_product(matrix, series, patterns).map(_beyond, by_column=[limits]).to_numpy()
        counts = np.count_nonzero(errors, axis=0)
        if (share := counts.sum() / errors.size) > _TOO_MANY:
            warn(
                f"{share:.0%} of the values count as outliers, which is too many to be errors. The "
                "field may be skewed, or need more modes; or raise the method's threshold."
            )
        thin = [np.ascontiguousarray(part, matrix.dtype) for part in (series, patterns.T)]
        cleaned = matrix.map(_cleaned, by_row=thin[:1], by_column=[thin[1], limits])
        cleaned = cleaned.hold(consume=True)
        extras = {
            "outliers": Extra(("sample", "cell"), errors, "Outliers of {} less the fit", "{}"),
            "outlier_fraction": Extra(("cell",), counts / n, "Share of outliers in {}"),
            "residual_scale": Extra(("cell",), scale, "Robust residual scale of {}", "{}"),
        }
        return lowrank.as_factors(
            dataclasses.replace(problem, anomalies=cleaned), series, patterns,
            extras=extras, correction=correction, state=state | {"patterns": patterns},
            deviations=np.sqrt(cleaned.column_squares() / (n - 1)) * _varies(problem),
            details=steps.details | {"outliers": f"{share:.2%}"},
        )  # fmt: skip

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        return self._regress(problem.anomalies, problem.weights, **factors.state)

    @property
    def _loss(self) -> Loss:
        return Loss(_CORNERS[self.loss], 2 * self.threshold if self.reject else None)

    def _prior(self, problem: Problem, sizes: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """A cell's noise over the size of each mode. `sizes` are their singular values."""
        noise = problem.anomalies.shape[0] * np.mean((scale * problem.weights) ** 2)
        return np.sqrt(self._loss.corner / HUBER * noise / (sizes**2 + noise))

    def _alternate(
        self,
        problem: Problem,
        start: _Fit,
        level: _Fit,
        least: np.ndarray,
        steps: lowrank.Iteration,
    ) -> _Fit:
        """Improve the fit and the scales. `level` is the fit without modes."""
        matrix, weights, n = problem.anomalies, problem.weights, len(start.left)
        (left, right, core, scale), m = start, len(level.right)
        count, loss = left.shape[1] - m, self._loss
        tied = np.where(level.core <= _TIED * least, level.core, 0)
        freedom = max((n - m - count) * (1 - count / len(core)), 1)
        for _ in steps:
            series, maps = _principal(left[:, m:], right[m:], weights)
            sizes = np.maximum(np.linalg.norm(maps * weights, axis=1), 1e-150)
            maps /= sizes[:, None]
            left[:, m:], right[m:] = series * sizes, maps
            # The share of its own value that a cell's fit does not hold: 1 less its leverage.
            free = np.maximum(1 - ((maps * weights) ** 2).sum(0), 1e-6)
            prior = self._prior(problem, sizes, scale)
            rows = row_step(matrix, left, right, count, scale, weights, loss, prior)
            left[:, m:] += rows.change
            left, triangle = np.linalg.qr(left)
            right = triangle @ right
            columns, squares = column_step(
                matrix, left, right, scale, core, loss, loss.corner < HUBER
            )
            right += columns.change.T
            found = np.maximum(np.sqrt(squares / freedom), least)
            # A scale that fell faster than the fit improves would reject true extremes.
            core = np.maximum(found, np.maximum(core / 2, _floor(problem, found)))
            # A cell that has a mode to itself always fits, so what the others miss of it counts.
            unexplained = np.maximum(core, tied) / level.core * np.maximum(_LEAST_FREE / free, 1)
            widened = level.scale * np.minimum(unexplained, 1)
            before, scale = scale, np.maximum(widened, np.minimum(core, 2 * level.scale))
            size = np.sum((before * weights) ** 2)
            # The maps undo part of what the prior does, so only the net move of the fit counts.
            within = left.T @ rows.change
            net = np.sum((rows.change - left @ within) ** 2)
            net += np.sum(((within @ maps + columns.change.T) * weights) ** 2)
            fall = min(rows.gain.sum() + columns.gain @ weights**2, net) / (n * size)
            drift = np.sum(((scale - before) * weights) ** 2) / size
            if steps.converged(max(fall, drift / 10)):
                break
        return _Fit(left, right, core, scale)

    def _regress(
        self,
        matrix: Matrix,
        weights: np.ndarray,
        patterns: np.ndarray,
        scale: np.ndarray,
        spread: np.ndarray,
        prior: np.ndarray | None = None,
    ) -> np.ndarray:
        """The robust regression of each map on `patterns`. `spread` is the anomalies' own scale."""
        triangle, basis = _orthonormal_maps(patterns, weights)
        series = np.zeros((matrix.shape[0], len(basis)))
        size, rounding = np.sum((scale * weights) ** 2), (10 * np.finfo(matrix.dtype).eps) ** 2
        with lowrank.Iteration(self.name, max(self.max_iter, 2000), 1e-8) as steps:
            # A convex loss finds the way, with values that could drag a local mode off left out.
            stages = (_trimmed(matrix, spread), Loss(), 1e-2), (matrix, self._loss, steps.tol)
            for values, loss, aim in stages:
                # Each map stops by itself, so its PCs do not depend on which others come with it.
                moving, last, rates = np.arange(len(series)), 0 * series, np.ones((len(series), 1))
                for _ in steps:
                    step = row_step(
                        values.select(moving), series[moving], basis, len(basis), scale, weights,
                        loss, prior,
                    )  # fmt: skip
                    # The prior can throw a value in and out of rejection, so swings are damped.
                    flips = (step.change * last[moving]).sum(1) < -0.5 * (last[moving] ** 2).sum(1)
                    rates[moving[flips]] /= 2
                    last[moving] = step.change
                    series[moving] += rates[moving] * step.change
                    gain = rates[moving, 0] * step.gain - rounding * (series[moving] ** 2).sum(1)
                    steps.converged(gain.max() / size)
                    if not len(moving := moving[gain > aim * size * loss.corner]):
                        break
        return series @ np.linalg.inv(triangle)


def _varies(problem: Problem) -> np.ndarray:
    return (problem.weights > 0) | (problem.areas == 0)


def _rounding(problem: Problem) -> np.ndarray:
    """The least scale that the anomalies of each cell can resolve."""
    deviations = np.sqrt(problem.anomalies.column_squares() / problem.anomalies.shape[0])
    return 4 * np.finfo(problem.anomalies.dtype).eps * deviations


def _floor(problem: Problem, scale: np.ndarray, share: float = 0.02) -> np.ndarray:
    """The least scale of a cell: a share of the field's larger ones, as a constant has none."""
    return share * np.quantile((scale / problem.scale)[problem.weights > 0], 0.9) * problem.scale


def _robust_level(problem: Problem, vectors: np.ndarray, steps: lowrank.Iteration) -> _Fit:
    """Huber's regression of each cell on `vectors`, with its scale."""
    matrix, (n, m) = problem.anomalies, vectors.shape
    level, rounding = np.zeros((m, matrix.shape[1])), _TIED * _rounding(problem)
    scale = np.sqrt(matrix.column_squares() / n)
    scale = np.maximum(scale, _floor(problem, scale))
    for _ in steps:
        step, squares = column_step(matrix, vectors, level, scale, scale, Loss(), exact=True)
        level += step.change.T
        before, scale = scale, np.sqrt(squares / max(n - m, 1))
        scale = np.maximum(scale, np.maximum(_floor(problem, scale), rounding))
        if (scale > 0.9 * before).all() and (step.gain < 0.02 * n * before**2).all():
            break
    residuals = less_product(matrix, vectors, level)
    return _Fit(vectors, level, scale, cell_scales(problem, residuals, scale))


def _with_modes(problem: Problem, fit: _Fit, most: int) -> _Fit:
    """`fit`, and up to `most` classical modes of its residuals once those are clipped.

    Modes beyond a gap in the spectrum wait until the scales are smaller. They may consist of
    outliers that are not yet known as such, and would then hide them for good.
    """
    limits = (3 * fit.scale).astype(problem.anomalies.dtype)
    residuals = less_product(problem.anomalies, fit.left, fit.right)
    clipped = residuals.map(_clipped, by_column=[limits]).hold()
    modes = dataclasses.replace(problem, anomalies=clipped, noise=0.0).leading(most)
    gaps = np.flatnonzero(modes.variances[:-1] > 2 * modes.variances[1:])
    modes = modes.take(slice(gaps[-1] + 1 if len(gaps) else None))
    return fit._replace(
        left=np.hstack([fit.left, modes.pcs]), right=np.vstack([fit.right, modes.patterns])
    )


def _orthonormal_maps(maps: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T and B with ``maps = T @ B``, where the weighted rows of B are orthonormal."""
    weighted = maps * weights
    sizes = np.linalg.norm(weighted, axis=1)[:, None]
    sizes[sizes == 0] = 1
    weighted /= sizes
    triangle = sizes * np.linalg.cholesky(weighted @ weighted.T + 1e-13 * np.eye(len(maps)))
    return triangle, np.linalg.inv(triangle) @ maps


def _principal(
    series: np.ndarray, maps: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same product, from orthonormal series and orthogonal weighted maps."""
    triangle, basis = _orthonormal_maps(maps, weights)
    left, values, right = np.linalg.svd(series @ triangle, full_matrices=False)
    return left, values[:, None] * right @ basis


def _above_rounding(problem: Problem, maps: np.ndarray) -> np.ndarray:
    """`maps` without the modes that only clipping and outliers had given."""
    maps = _principal(np.eye(len(maps)), maps, problem.weights)[1]
    sizes = np.linalg.norm(maps * problem.weights, axis=1)
    rank = np.count_nonzero(sizes > 1e-5 * sizes[0])
    rank = np.count_nonzero(sizes[:rank] > problem.noise)
    if not rank:
        raise EofkitError("Without their outliers, these data do not vary. Check the variable.")
    if isinstance(problem.n_modes, int) and rank < problem.n_modes:
        raise EofkitError(
            f"n_modes={problem.n_modes} is more than the rank of the data without their outliers, "
            f"which is {rank}. Ask for at most {rank} modes."
        )
    return maps[:rank]


def _trimmed(matrix: Matrix, spread: np.ndarray) -> Matrix:
    """`matrix` with 0 for values that are huge both for their cell and for their map."""
    spread = spread.astype(matrix.dtype)
    levels = np.exp(matrix.fold(_log_sizes, PER_ROW, by_column=[spread]) / matrix.shape[1])
    return matrix.map(_within, by_row=[(8 * levels).astype(matrix.dtype)], by_column=[spread])


def _log_sizes(block: np.ndarray, spread: np.ndarray) -> np.ndarray:
    sizes = np.abs(block) / spread
    return np.log(np.maximum(sizes, 1, out=sizes), out=sizes).sum(1)


def _within(block: np.ndarray, levels: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return block * (np.abs(block) <= np.outer(levels, spread))


def _clipped(block: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(block, -limits), limits)


def _beyond(residuals: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.where(np.abs(residuals) > limits, residuals, 0)


def _cleaned(
    block: np.ndarray, series: np.ndarray, patterns: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    fit = series @ patterns.T
    return np.where(np.abs(block - fit) > limits, fit, block)

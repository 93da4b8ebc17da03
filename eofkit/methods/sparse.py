"""Patterns that are exactly zero away from their centres of action.

With W the weighted anomalies, both forms put an L1 penalty on the p×k loadings B:

- Zou, Hastie and Tibshirani (2006), "Sparse principal component analysis", regress the scores on
  the cells: ‖W − W B Aᵀ‖² + β‖B‖² + 2 Σ tⱼ‖bⱼ‖₁, with AᵀA = I.
- Journée et al. (2010), "Generalized power method for sparse principal component analysis",
  regress the cells on the PCs: ‖W − Z Bᵀ‖² + 2 Σ tⱼ‖bⱼ‖₁, with ZᵀZ = I. This is the default, as
  an orthogonal A pushes apart patterns that truly overlap. With a fixed tⱼ for each mode, a strong
  pattern would move to a weak mode's low one. So the penalty is Σ cⱼ‖bⱼ‖₁², and tⱼ = cⱼ‖bⱼ‖₁.

Either depends on W only through a few time series. So accelerated proximal steps run on W's
projection on a small basis of series, which grows until it holds those that the solution needs.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from eofkit.checks import check_count, check_number, check_switch
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.small import nearest_orthonormal
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import lowrank
from eofkit.settings import require_memory

# The size, in multiples of the number of modes, at which the basis is cut back.
_MOST_BLOCKS = 8
_STARTS = 10
# The starts work on up to 2 to this power groups of cells.
_SPLITS = 9
# For how many steps the penalties follow the modes' peaks. That lowers no objective, so in the
# long run it is chaotic, and rounding would choose the modes.
_FOLLOWING = 10
# A larger copy would need series correlated above 0.65: it is more likely a nested pattern.
_LARGEST_COPY = 0.85
# The share of a pattern that a copy of it must cover.
_COVERED = 0.8


@dataclasses.dataclass(frozen=True)
class Sparse(Method):
    """Sparse PCA, ``method="sparse"``.

    Parameters
    ----------
    sparsity : float
        The L1 penalty, from 0 up to 1, as a share of the one that would empty a mode. Roughly,
        cells below this share of a pattern's peak become zero.
    ridge : float, optional
        Selects the regression of Zou, Hastie and Tibshirani, with this squared penalty in units
        of the first eigenvalue: 0 is the lasso, and more is the elastic net. The default
        penalises the patterns themselves.
    per_mode : bool
        Whether each mode has a penalty in proportion to its own peak. If not, all have that of
        the strongest mode, which can empty weak ones.
    max_iter, tol : int, float
        The most steps, and the relative size of the gradient at which to stop.
    """

    sparsity: float = option(0.15, check_number, 0, 1, ends="[)")
    ridge: float | None = option(None, check_number, 0)
    per_mode: bool = option(True, check_switch)
    max_iter: int = option(10_000, check_count, 1)
    tol: float = option(3e-4, check_number, 0, ends="()")

    name = "sparse"
    labels = ("Sparse EOF", "PC")
    own_basis = "it would fill in the zeros of the sparse patterns"
    nested = False

    def fit(self, problem: Problem) -> Factors:
        n, p = problem.anomalies.shape
        rows = min(n, _MOST_BLOCKS * problem.count)
        require_memory(8 * p * (3 * rows + 8 * problem.count), 'method="sparse"')
        # A seed of its own keeps even the solver's rounding from choosing among local optima.
        start = dataclasses.replace(problem, seed=0).eofs()
        if not self.sparsity:
            return start
        root = np.sqrt(n - 1)
        weights = problem.weights / (root * np.sqrt(start.variances[0]))  # Makes ‖W‖₂ = 1.
        matrix = problem.anomalies.scaled(weights)
        if start.variances[-1] < 1e-3 * start.variances[0]:
            matrix = matrix.in_double()
        # Each cell's part in the L1 norm is its area, so that the grid does not shape the patterns.
        shares = np.sqrt(problem.areas / problem.areas.max())
        with lowrank.Iteration(self.name, self.max_iter, self.tol) as steps:
            basis = _Basis.of(start.pcs / root, start.patterns * (root * weights))
            rotation = _simplest_rotation(basis.maps, shares, self.sparsity)
            found = self._solve(matrix, basis, rotation, shares, steps)
        if empty := np.count_nonzero(~found.loadings.any(1)):
            raise EofkitError(
                f"sparsity={self.sparsity} leaves {empty} of the {len(start)} modes with no cell "
                "at all. Lower it, ask for fewer modes, or set per_mode=True."
            )
        if self._adapts:
            # The zeros begin at the stated share of each peak, wherever the penalties have drifted.
            found = found._replace(penalties=self._penalties(found.unshrunk, shares))
        loadings = _without_copies(found, shares) if self.ridge is None else found.loadings
        zeros = (loadings == 0) @ shares**2 / (shares @ shares)
        extras = {"zero_fraction": Extra(("mode",), zeros, "Share of the area that is zero")}
        if self.ridge is not None:
            extras |= {
                "penalty": Extra(("mode",), found.penalties, "L1 penalty over first eigenvalue"),
                "coefficients": Extra(("mode", "cell"), loadings, "Coefficients of {}", odd=True),
            }
        patterns = _divided(loadings, problem.weights)
        return lowrank.as_factors(problem, None, patterns, extras=extras, details=steps.details)

    def _solve(
        self,
        matrix: Matrix,
        basis: _Basis,
        rotation: np.ndarray,
        shares: np.ndarray,
        steps: lowrank.Iteration,
    ) -> _Solution:
        """A stationary point for all of `matrix`, from the `basis` of its leading modes."""
        count, is_lasso = len(basis.maps), self.ridge is not None and self.ridge < 1e-4
        if self.ridge is not None:
            rotation = rotation * (basis.values / (basis.values**2 + self.ridge))
        loadings = rotation @ basis.maps
        unshrunk = self._targets(basis, basis.maps @ loadings.T).T @ basis.maps
        found = _Solution(loadings, unshrunk, self._penalties(unshrunk, shares))
        error, earlier = 0.1, np.empty((matrix.shape[0], 0))
        while True:
            found = self._descend(basis, found, shares, max(error / 10, self.tol / 2), steps)
            needed = loadings = found.loadings
            sizes = np.linalg.norm(found.unshrunk, axis=1)
            if self.ridge is not None:
                targets = self._targets(basis, basis.maps @ loadings.T)
                needed = np.vstack(
                    [loadings, (targets / basis.values[:, None] ** 2).T @ basis.maps]
                )
                sizes = np.tile(sizes / np.linalg.norm(targets, axis=0), 2)
            series = matrix.dot(needed.T)
            series = _divided(series, np.linalg.norm(series, axis=0))
            fresh, lengths, directions = np.linalg.svd(basis.outside(series), full_matrices=False)
            kept = lengths > self.tol / 30
            fresh = basis.outside(fresh[:, kept])
            maps = matrix.tdot(fresh).T if kept.any() else basis.maps[:0]
            # How far the gradient would move if the basis held these series too.
            missed = directions[kept].T * lengths[kept]
            moves = np.einsum("kr,kr->k", missed @ (maps @ maps.T), missed)
            error = (np.sqrt(np.abs(moves)) / sizes).max()
            if steps.converged(max(error, steps.change)) or steps.failed:
                return found
            # The lasso's loadings are rough, so it needs every series that it has met.
            if len(basis.maps) + len(maps) > _MOST_BLOCKS * count and not is_lasso:
                basis = basis.keeping(2 * count, np.hstack([series, earlier]))
            require_memory(24 * (len(basis.maps) + len(maps)) * matrix.shape[1], 'method="sparse"')
            basis = _Basis.of(np.hstack([basis.series, fresh]), np.vstack([basis.maps, maps]))
            earlier = series

    def _targets(self, basis: _Basis, scores: np.ndarray) -> np.ndarray:
        """The best Z, or W A, for the scores W B. Both are in the coordinates of `basis`."""
        if self.ridge is None:
            return nearest_orthonormal(scores)
        return basis.values[:, None] * nearest_orthonormal(basis.values[:, None] * scores)

    def _penalties(
        self, unshrunk: np.ndarray, shares: np.ndarray, now: np.ndarray | None = None
    ) -> np.ndarray:
        """The penalties for `sparsity`, or those in force `now`, lowered for near-empty modes."""
        peaks = np.abs(_divided(unshrunk, shares)).max(1)
        if now is None:
            return self.sparsity * (peaks if self.per_mode else np.full_like(peaks, peaks.max()))
        is_high = self.per_mode & (now > np.sqrt(self.sparsity) * peaks)
        return np.where(is_high, self.sparsity * peaks, now)

    def _descend(
        self,
        basis: _Basis,
        start: _Solution,
        shares: np.ndarray,
        aim: float,
        steps: lowrank.Iteration,
    ) -> _Solution:
        """Proximal gradient steps, with momentum that restarts when it points uphill."""
        loadings, unshrunk, penalties, slopes = start
        # Single precision halves the time, and serves unless weak modes or `aim` need more.
        dtype: Any = np.float32 if aim * basis.values[len(loadings) - 1] ** 2 > 1e-6 else np.float64
        maps, loadings = basis.maps.astype(dtype), loadings.astype(dtype)
        ahead, run, curvature = loadings, 0, 1 + float(self.ridge or 0)
        high = np.outer(penalties, shares).astype(dtype)
        low, inverses = -high, _divided(np.ones(1), shares).astype(dtype)
        shares = shares.astype(dtype)
        for _ in steps:
            scores = maps @ ahead.T
            targets = self._targets(basis, scores)
            if self.ridge is None:
                new = targets.T.astype(dtype) @ maps
            else:
                new = (targets - scores).T.astype(dtype) @ maps + ahead
            if self._adapts:
                penalties, slopes = _adapted(
                    np.abs(new * inverses), shares**2, self.sparsity, penalties, slopes, steps.count
                )
                np.negative(np.outer(penalties, shares, out=high), out=low)
            new -= np.maximum(np.minimum(new, high), low)
            new /= curvature
            gradient, motion, loadings = new - ahead, new - loadings, new
            sizes = np.linalg.norm(basis.values[:, None] * targets, axis=0)
            lengths = curvature * np.sqrt(np.einsum("kp,kp->k", gradient, gradient))
            steps.converged(float((lengths / sizes).max()))
            if steps.change <= aim or steps.count % 20 == 0:
                unshrunk = targets.T @ basis.maps
                before = penalties
                penalties = before if self._adapts else self._penalties(unshrunk, shares, before)
                if (penalties != before).any():
                    np.negative(np.outer(penalties, shares, out=high), out=low)
                elif steps.change <= aim:
                    break
            run = run + 1 if np.vdot(gradient, motion) > 0 else 0
            motion *= run / (run + 3)
            ahead = np.add(motion, loadings, out=motion)
        return _Solution(loadings.astype(float), unshrunk, penalties, slopes)

    @property
    def _adapts(self) -> bool:
        return self.ridge is None and self.per_mode


class _Solution(NamedTuple):
    loadings: np.ndarray  # k×p: Bᵀ
    unshrunk: np.ndarray  # k×p: Zᵀ W, or (W A)ᵀ W. A penalty at its peak empties a mode.
    penalties: np.ndarray
    slopes: np.ndarray | None = None  # The slopes that `_adapted` has fixed, if it has.


class _Basis(NamedTuple):
    """Orthonormal `series`, and ``maps = seriesᵀ W``: orthogonal rows of lengths `values`."""

    series: np.ndarray
    maps: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, maps: np.ndarray) -> _Basis:
        squares, rotation = np.linalg.eigh(maps @ maps.T)
        kept = np.flatnonzero(squares > 1e-15 * squares[-1])[::-1]
        rotation = rotation[:, kept]
        return cls(series @ rotation, rotation.T @ maps, np.sqrt(squares[kept]))

    def outside(self, series: np.ndarray) -> np.ndarray:
        return series - self.series @ (self.series.T @ series)

    def keeping(self, leading: int, series: np.ndarray) -> _Basis:
        """The part that holds the `leading` series, and as much of `series` as the whole does."""
        wanted = np.hstack([np.eye(len(self.maps), leading), self.series.T @ series])
        part = np.linalg.qr(wanted)[0]
        return self.of(self.series @ part, part.T @ self.maps)


def _adapted(
    sizes: np.ndarray,
    areas: np.ndarray,
    share: float,
    now: np.ndarray,
    slopes: np.ndarray | None,
    step: int,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The next penalties, and their slopes cⱼ over `share` once those are fixed.

    The penalties are at first this share of the peaks of `sizes`, and then Newton's steps from
    those in force `now` towards tⱼ = cⱼ‖bⱼ‖₁.
    """
    peaks = sizes.max(-1)
    if slopes is None:
        if step >= _FOLLOWING:
            slopes = _divided(peaks, np.maximum(sizes - share * peaks[..., None], 0) @ areas)
        return share * peaks, slopes
    before = np.zeros(())
    for _ in range(10):
        passes = (sizes >= np.minimum(now, peaks)[..., None]).astype(sizes.dtype)
        # A step is exact if the same cells pass after it.
        if (np.abs((area := passes @ areas) - before) <= area / 50).all():
            break
        now, before = slopes * ((sizes * passes) @ areas) / (1 / share + slopes * area), area
    return now, slopes


def _grouped(fields: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and areas of groups of cells with like values in the k×p `fields`.

    They are the leaves of a k-d tree, so unlike a sample they do not depend on the cells' order.
    """
    groups, cells = np.zeros(len(areas), int), np.arange(len(areas))

    def means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = np.array([np.bincount(groups, row * weights) for row in values])
        return _divided(sums, np.bincount(groups, weights))

    squares = fields**2
    energy = squares.sum(0) * areas
    for _ in range(_SPLITS):
        centres = means(fields, energy)
        widest = (means(squares, energy) - centres**2).argmax(0)[groups]
        groups = 2 * groups + (fields[widest, cells] > centres[widest, groups])
    return means(fields, areas), np.bincount(groups, areas)


def _simplest_rotation(maps: np.ndarray, shares: np.ndarray, sparsity: float) -> np.ndarray:
    """The rotation of `maps` with the least L1 norm that several starts reach.

    From one start, the overlaps of patterns are easily taken for the patterns.
    """
    count, fields = len(maps), _divided(maps, shares)
    sample, areas = fields, shares**2
    if len(shares) > 2 * 2**_SPLITS:
        sample, areas = _grouped(fields, areas)
    weighted = (sample * areas).T
    starts = np.random.default_rng(0).standard_normal((_STARTS, count, count))
    # Half of the starts leave alone the modes beyond the widest gap, which are often noise.
    sizes = np.linalg.norm(maps, axis=1)
    strong = np.arange(count) <= np.argmax(np.append(sizes[:-1] / sizes[1:], 0))
    starts[::2] = np.where(np.outer(strong, strong), starts[::2], np.eye(count) + starts[::2] / 100)
    signs = np.sign(fields[np.arange(count), np.abs(fields).argmax(1)])  # The solver's may vary.
    rotations = nearest_orthonormal(starts) * signs
    limits, slopes = np.zeros(()), None
    for step, share in enumerate(np.geomspace(max(sparsity, 0.3), max(sparsity, 0.1), 40), 1):
        rotated = rotations @ sample
        limits, slopes = _adapted(np.abs(rotated), areas, share, limits, slopes, step)
        rotated -= np.maximum(np.minimum(rotated, limits[..., None]), -limits[..., None])
        rotations = nearest_orthonormal(rotated @ weighted)
    return rotations[(np.abs(rotations @ sample) @ areas).sum(1).argmin()]


def _without_copies(found: _Solution, shares: np.ndarray) -> np.ndarray:
    """The cells that pass the penalty, unshrunk, once no pattern holds a copy of another.

    Where true series are correlated, uncorrelated Z leave in one pattern a scaled copy of the
    other. Unlike a true overlap, that covers nearly all of the other, with one sign.
    """
    unshrunk = found.unshrunk.copy()
    # The strongest go first, as the order in which modes are found is an accident of rounding.
    for i in np.argsort(-np.linalg.norm(unshrunk, axis=1)):
        own = unshrunk[i]
        passes = np.abs(own) > found.penalties[i] * shares
        mass, ratios = (np.abs(own) * shares)[passes], unshrunk[:, passes] / own[passes]
        sign_sums = np.sign(ratios) @ mass
        for j in np.flatnonzero(np.abs(sign_sums) > (2 * _COVERED - 1) * mass.sum()):
            # The largest copy that this share of the pattern holds: a weighted quantile.
            sign = np.sign(sign_sums[j])
            order = np.argsort(-sign * ratios[j])
            running = np.cumsum(mass[order])
            copy = np.interp(_COVERED * running[-1], running, ratios[j, order])
            if abs(copy) < _LARGEST_COPY:
                unshrunk[j] -= copy * own
    peaks = np.abs(_divided(np.stack([unshrunk, found.unshrunk]), shares)).max(-1)
    limits = np.outer(found.penalties * peaks[0] / peaks[1], shares)
    return np.where(np.abs(unshrunk) > limits, unshrunk, 0)


def _divided(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    """`values` over `by`, and 0 where `by` is 0."""
    return values * np.divide(1, by, out=np.zeros(by.shape), where=by > 0)

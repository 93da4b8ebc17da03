"""Gaps filled from a field's own EOFs, by DINEOF (Beckers and Rixen, 2003).

The gaps take the values of the leading modes, the modes are found again, and so on. Each mode is
shrunk by its share of noise, as in regularised iterative PCA (Josse and Husson, 2012), which keeps
rarely seen cells from being fitted wildly. The rank is the one that best predicts observed values
hidden under the gaps of other times.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eofkit.errors import warn
from eofkit.linalg.threads import in_shares, serial_blas
from eofkit.linalg.tiles import spans
from eofkit.progress import Progress

MOST_MODES = 128
# Steps end once they move the fit by less than this share of its residual.
_SEARCH_TOLERANCE, _SEARCH_STEPS = 0.08, 60
_TOLERANCE, _MOST_STEPS = 0.04, 2000
_ERROR_TOLERANCE = 2e-4  # Or, in the final fit, by less than this share of the held-out error.
_MOMENTUM = 0.8
_HELD_SHARE = 0.05
_HELD_TIMES = 20
_FEWEST_HELD = 30
_MOST_FOLDS = 8
_PANEL_VALUES = 200_000
# In a cell's expected error, what the fit suggests counts as so many of its held-out errors.
_SUGGESTED_COUNT = 15
_FEW_TIMES = 6  # With so many values in a cell, half of the contrast between cells is trusted.


class Fold(NamedTuple):
    """Observed entries to hide, and which of them stand for gaps that are to be filled."""

    rows: np.ndarray
    columns: np.ndarray
    scored: np.ndarray


class Filling(NamedTuple):
    """A model of a field, whose gaps are to take the values of ``series @ maps.T``."""

    series: np.ndarray
    maps: np.ndarray
    rank: int
    columns: np.ndarray  # The column of each value that was held out.
    errors: np.ndarray  # The error in predicting each of those values, at this rank.
    predictors: np.ndarray  # For each column, the logarithms of what its squared error grows with.
    counts: np.ndarray  # The number of observed values in each column.

    def variances(self, areas: np.ndarray, at: slice) -> np.ndarray:
        """The expected squared error in the columns `at`, or NaN if none had a value held out.

        A cell has few held-out errors, so they are pooled with a power law fitted to all cells.
        """
        held = np.bincount(self.columns, minlength=len(areas))[at]
        squares = np.bincount(self.columns, np.square(self.errors, dtype=float), len(areas))[at]
        if not (total := areas[at] @ squares):
            return np.full(len(held), 0.0 if areas[at] @ held else np.nan)
        tested = squares > 0
        counts, known = held[tested], self.predictors[at][tested]
        centre = np.average(known, 0, counts)
        predictors = np.clip(self.predictors[at], known.min(0), known.max(0)) - centre
        # The logarithm of a mean of k squares is too low by about 1/k + 1/(3k²).
        logs = np.log(squares[tested] / counts) + 1 / counts + 1 / (3 * counts**2)
        weighted = predictors[tested].T * counts
        ridge = _SUGGESTED_COUNT * np.eye(len(centre))
        exponents = np.linalg.solve(weighted @ predictors[tested] + ridge, weighted @ logs)
        law = np.exp(predictors @ exponents)
        law *= total / (areas[at] @ (law * held))
        pooled = (_SUGGESTED_COUNT * law + squares) / (_SUGGESTED_COUNT + held)
        # With few times, much of the contrast between cells is that of those times alone.
        pooled **= 1 / (1 + _FEW_TIMES / self.counts[at].mean())
        return pooled * total / (areas[at] @ (pooled * held))


class _Fit(NamedTuple):
    """``series @ maps.T``, with orthonormal series: those of the climatology, then the modes'."""

    series: np.ndarray
    maps: np.ndarray


def dineof(
    values: np.ndarray,
    wanted: np.ndarray,
    areas: np.ndarray,
    cycle: np.ndarray,
    independent: int,
    rank: int | None = None,
    seed: int | None = 0,
) -> Filling:
    """Model `values`, whose NaN are the gaps. They are changed meanwhile, and then restored.

    Every row and column needs a value, and columns should be near mean 0. `wanted` marks the gaps
    that the model is to fill. `cycle` holds the orthonormal series of the climatology, the constant
    first, and at least `independent` rows have independent noise. A given `rank` is not searched
    for.
    """
    rng, (n, p), fixed = np.random.default_rng(seed), values.shape, cycle.shape[1]
    folds = hold_outs(np.isnan(values), wanted, rng)
    columns = np.concatenate([fold.columns[fold.scored] for fold in folds])
    fits = [_Fit(cycle.astype(values.dtype), np.zeros((p, fixed), values.dtype))] * len(folds)
    best, chosen, least, negligible = fits, 0, np.inf, 0.0
    with serial_blas(), Progress("Filling gaps") as progress:
        shares = (areas / areas.sum()).astype(values.dtype)
        solver = _Solver(values, shares, fixed, independent, np.empty(p), progress)
        for count in _candidate_ranks(highest_rank(values.shape, fixed) if rank is None else rank):
            grown = [_grown(fit, fixed + count, rng) for fit in fits]
            fits, errors = solver.validate(folds, grown, _SEARCH_TOLERANCE)
            error = areas[columns] @ np.square(errors, dtype=float)
            negligible = negligible or 1e-8 * error
            if error < 0.99 * least - negligible or rank is not None:
                best, chosen, least = fits, count, error
            elif count > 2 * chosen + 4:
                break
        # The search's rough fits would overstate the error of the final one.
        best, errors = solver.validate(folds, best, _TOLERANCE)
        # Many modes fit smooth data almost exactly, and then steps matter only beside the error.
        squares = n * shares[columns] @ np.square(errors, dtype=float)
        enough = _ERROR_TOLERANCE**2 * squares / (shares[columns].sum() or 1)
        final, converged = solver.converge(best[0], _TOLERANCE, _MOST_STEPS, enough)
    if not converged:
        warn(
            f"Gap filling did not converge in {_MOST_STEPS:,} steps with {chosen} modes. Leave out "
            "the times and cells that have hardly any values, or use fewer modes."
        )
    counts = n - np.isnan(values).sum(0)
    predictors = _error_predictors(final, solver.misfits, counts, shares, fixed)
    return Filling(final.series, final.maps, chosen, columns, errors, predictors, counts)


def _error_predictors(
    fit: _Fit, misfits: np.ndarray, counts: np.ndarray, areas: np.ndarray, fixed: int
) -> np.ndarray:
    """The logarithms of each cell's noise, variance, leverage and scarcity of values."""
    noise = (misfits + (areas @ misfits) / (areas @ counts) / 2) / (counts + 1 / 2)
    modes = fit.maps[:, fixed:].astype(float)
    variance = noise + np.einsum("ij,ij->i", modes, modes) / len(fit.series)
    # A cell that has modes to itself is fitted closely, but the others say little about it.
    inverse = np.linalg.pinv((modes.T * areas) @ modes, 1e-6, hermitian=True)
    leverage = np.einsum("ij,ij->i", modes @ inverse, modes)
    scarcity = 1 + fit.maps.shape[1] / counts
    return np.log(np.column_stack([noise, variance, leverage, scarcity]).clip(1e-12))


def highest_rank(shape: tuple[int, ...], fixed: int) -> int:
    """The most modes beside `fixed` series that leave a dimension over to judge the noise by."""
    return max(0, min(shape[0] - fixed - 1, shape[1] - 1, MOST_MODES))


def _candidate_ranks(top: int) -> Iterator[int]:
    """Ranks up to `top`, further apart where one mode more makes little difference."""
    count = 0
    while count < top:
        yield count
        count += 1 if count < 6 else 2 if count < 12 else count * 2 // 3
        if count > max(12, 0.7 * top):
            break
    yield top


def _grown(fit: _Fit, count: int, rng: np.random.Generator) -> _Fit:
    """The same fit with room for more modes: the warm start of the next rank."""
    n, have = fit.series.shape
    new = np.linalg.qr(np.hstack([fit.series, rng.standard_normal((n, count - have))]))[0]
    series = np.hstack([fit.series, new[:, have:].astype(fit.series.dtype)])
    return _Fit(series, np.pad(fit.maps, ((0, 0), (0, count - have))))


def hold_outs(gaps: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> list[Fold]:
    """Sets of observed entries to hide: the gaps of other times, laid over the clearer times.

    Errors within a map are correlated, so a short record gets several sets.
    """
    n, p = gaps.shape
    by_row, by_column = gaps.sum(1), gaps.sum(0)
    cover = wanted.sum(1)
    clearer = np.lexsort((rng.random(n), cover / (p - by_row)))[: (n + 1) // 2]
    height = max(1, n // 4)
    count = min(_MOST_FOLDS, -(-_HELD_TIMES // height))
    folds = []
    for targets in np.resize(rng.permutation(clearer), (count, height)):
        donors = rng.choice(n, height, p=cover / cover.sum())
        hidden = gaps[donors] & ~gaps[targets]
        tested = np.cumsum((hidden & wanted[donors]).sum(1))
        enough = np.searchsorted(tested, _HELD_SHARE * (n * p - by_row.sum()))
        at, columns = np.nonzero(hidden[: max(_HELD_TIMES, enough + 1)])
        rows, scored = targets[at], wanted[donors[at], columns]
        if scored.sum() * count < _FEWEST_HELD:  # The gaps are too few to copy: scatter some too.
            drawn = rng.choice(n * p, min(_FEWEST_HELD, max(1, n * p // 20)), replace=False)
            entries = np.union1d((rows * p + columns)[scored], drawn[~gaps.flat[drawn]])
            rows, columns, scored = entries // p, entries % p, np.ones(len(entries), bool)
        # No time and no cell may lose all that it has.
        spared = (np.bincount(rows, minlength=n) + by_row == p)[rows]
        spared |= (np.bincount(columns, minlength=p) + by_column == n)[columns]
        folds.append(Fold(rows[~spared], columns[~spared], scored[~spared]))
    return folds


@dataclasses.dataclass(frozen=True, eq=False)
class _Solver:
    values: np.ndarray
    areas: np.ndarray  # They sum to 1.
    fixed: int  # How many series are the climatology's.
    independent: int
    misfits: np.ndarray  # Each column's sum of squared residuals, in the last sweep.
    progress: Progress

    def validate(
        self, folds: list[Fold], starts: list[_Fit], tolerance: float
    ) -> tuple[list[_Fit], np.ndarray]:
        """The fit with each set of entries hidden, and the errors at all that are scored."""
        fits, errors = [], []
        for (rows, columns, scored), start in zip(folds, starts, strict=True):
            held = rows, columns
            truth = self.values[held]
            self.values[held] = np.nan
            fit, _ = self.converge(start, tolerance, _SEARCH_STEPS)
            self.values[held] = truth
            times, at = np.unique(rows, return_inverse=True)
            fits.append(fit)
            errors.append(((fit.series[times] @ fit.maps.T)[at, columns] - truth)[scored])
        return fits, np.concatenate(errors)

    def converge(
        self, fit: _Fit, tolerance: float, most: int, enough: float = 0
    ) -> tuple[_Fit, bool]:
        """Iterate with Nesterov's momentum, which is dropped whenever it raises the misfit.

        It returns the fit, and whether that converged within `most` steps.
        """
        seen = 1 - np.count_nonzero(np.isnan(self.values)) / self.values.size
        before, run, last = fit, 0, np.inf
        for step in range(most):
            self.progress.advance()
            guess = fit
            if momentum := min(_MOMENTUM, run / (run + 3)):
                series = np.hstack([(1 + momentum) * fit.series, -momentum * before.series])
                guess = _Fit(series, np.hstack([fit.maps, before.maps]))
            before, (fit, misfit, size) = fit, self._step(guess, fit.series, seen)
            run, last = run + 1 if step > 1 and misfit < 1.02 * last else 0, misfit
            allowed = max(tolerance**2 * misfit + 1e-11 * size, enough)
            if step > 2 and self._distance(before, fit) <= allowed:
                return fit, True
        return fit, False

    def _step(self, guess: _Fit, basis: np.ndarray, seen: float) -> tuple[_Fit, float, float]:
        """Fill the gaps from `guess`, and take the modes one power iteration on from `basis`.

        With the new fit come the sums of squares of the old residual and of the new modes.
        """
        (n, p), fixed, dtype = self.values.shape, self.fixed, self.values.dtype
        maps, powers, moments, misfit = self._sweep(guess, basis)
        series = basis.astype(float)
        update = powers - series @ moments[:, fixed:]
        series[:, fixed:] += update @ np.linalg.pinv(moments[fixed:, fixed:], 1e-9, hermitian=True)
        series, mix = np.linalg.qr(series)
        # Each cell's loadings are drawn towards the area mean, but for that of the constant.
        centre = self.areas @ maps
        scatter = mix @ (moments - np.outer(centre, centre)) @ mix.T
        # A few cells leave a mode's noise few directions to spread over. The climatology's series
        # are given, so theirs spreads over all the independent times.
        directions = np.full(len(mix) - 1, min(n, p + fixed) - len(mix))
        directions[: fixed - 1] = max(min(n, p + fixed), self.independent) - len(mix)
        noise = np.sqrt(max(misfit / seen, 1e-100) / np.maximum(1, directions))[:, None]
        ratios, axes = np.linalg.eigh(scatter[1:, 1:] / noise / noise.T)
        kept = mix.copy()
        kept[1:] = noise * (axes * (1 - 1 / np.maximum(ratios, 1))) @ axes.T @ (mix[1:] / noise)
        maps = maps @ kept.T.astype(dtype)
        maps += ((mix - kept) @ centre).astype(dtype)
        return _Fit(series.astype(dtype), maps), misfit, float(np.trace(moments))

    def _sweep(self, guess: _Fit, basis: np.ndarray) -> tuple:
        """M = Fᵀ·basis, F A M, Mᵀ A M and the misfit, for the filled matrix F and areas A."""
        n, p = self.values.shape
        maps = np.empty((p, basis.shape[1]), basis.dtype)

        def work(panels: Iterator[slice]) -> tuple:
            powers = np.zeros((n, basis.shape[1] - self.fixed))
            moments, misfit = np.zeros((basis.shape[1],) * 2), 0.0
            for panel in panels:
                model, block = guess.series @ guess.maps[panel].T, self.values[:, panel]
                # fmax and fmin pass over NaN, several times faster than np.where does.
                filled = np.fmax(model, block)
                np.fmin(filled, block, out=filled)
                model -= filled
                squares = self.misfits[panel] = np.einsum("ij,ij->j", model, model)
                misfit += float(squares @ self.areas[panel])
                own = maps[panel] = filled.T @ basis
                weighted = own * self.areas[panel, None]
                powers += filled @ weighted[:, self.fixed :]
                moments += own.T @ weighted
            return powers, moments, misfit

        parts = in_shares(work, spans(p, max(128, _PANEL_VALUES // n)))
        return maps, *map(sum, zip(*parts, strict=True))

    def _distance(self, old: _Fit, new: _Fit) -> float:
        """The area-weighted sum of squares of their difference, without forming it."""
        overlap = old.series.T @ new.series
        moved, lost = new.maps - old.maps @ overlap, old.series - new.series @ overlap.T
        within = self.areas @ np.einsum("ij,ij->i", moved, moved)
        return float(within + np.vdot(lost.T @ lost, (old.maps.T * self.areas) @ old.maps))

"""Rule N (Overland and Preisendorfer, 1982) for cells that are independent, but like the data's.

Only the Gram matrix of the noise is simulated. The strongest cells are drawn one by one, as
surrogates. The many others, in a few classes of persistence, add Wishart matrices, which Bartlett's
decomposition gives at a cost that does not grow with their number.

With many cells, the least error in their covariance in time would pass for a mode. So the part of
each Gram matrix that lags and seasons explain is set to that of the data.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eofkit.analysis.dependence import CircularGrid, Dependence
from eofkit.analysis.surrogates import Surrogates
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.threads import in_shares, serial_blas, thread_count
from eofkit.linalg.tiles import column_squares
from eofkit.methods.base import Problem
from eofkit.progress import Progress
from eofkit.settings import require_memory

MOST_ON_SHORT_SIDE = 3000
_MOST_CLASSES = 3
_SEASONAL_LAGS = 12


class LagModel(NamedTuple):
    """Covariances in time that depend on the lag, and at short lags on the season too."""

    kinds: np.ndarray  # n×n: pairs of rows of one kind have one correlation.
    scales: np.ndarray  # n×n: the product of their seasonal standard deviations.
    norms: np.ndarray  # For each kind, the sum of its squared scales.
    removed: np.ndarray

    @classmethod
    def of(cls, time: Dependence, gram: np.ndarray) -> LagModel:
        kinds = 1 - np.eye(len(time), dtype=np.intp)
        if time.steps is not None:
            grid, seasons = CircularGrid.of(time), time.season_numbers
            lags = grid.places[:, None] - grid.places
            earlier, lags = np.where(lags > 0, seasons, seasons[:, None]), np.abs(lags)
            by_season = np.where(lags < _SEASONAL_LAGS, grid.length + earlier * _SEASONAL_LAGS, 0)
            kinds = 2 * (by_season + lags) + (time.members[:, None] != time.members)
        deviations = time.seasonal_deviations(gram.diagonal()[:, None])
        scales = deviations * deviations.T
        norms = np.bincount(kinds.ravel(), scales.ravel() ** 2).clip(1e-30)
        return cls(kinds, scales, norms, time.removed.astype(np.float32))

    def fitted(self, gram: np.ndarray, steps: int) -> np.ndarray:
        """The least-squares fit to a Gram matrix. It takes steps, as the removal mixes the lags."""
        fit = np.zeros_like(gram)
        for _ in range(steps):
            sums = np.bincount(self.kinds.ravel(), ((gram - fit) * self.scales).ravel())
            fit += (sums / self.norms).astype(np.float32)[self.kinds] * self.scales
            along = self.removed.T @ fit
            along -= along @ self.removed @ self.removed.T / 2
            fit -= np.hstack([self.removed, along.T]) @ np.vstack([along, self.removed.T])
        return fit


class Wishart(NamedTuple):
    """The distribution that replaces the Gram matrix of many cells, apart from its mean."""

    root: np.ndarray  # A square root of the scale matrix.
    freedom: float

    @classmethod
    def of(cls, covariance: np.ndarray, squares: np.ndarray) -> Wishart:
        """The distribution with the second and third cumulants of cells with these `squares`."""
        values, vectors = np.linalg.eigh(covariance)
        values = values.clip(0) / values.clip(0).sum()
        # The observed sums scatter already, and a Wishart matrix would add that scatter again.
        scatter = 2 * float(values @ values)
        second = (squares**2).sum() / (1 + scatter)
        size = (squares**3).sum() / (1 + scatter) / (1 + 2 * scatter) / second
        return cls(vectors * np.sqrt(values * float(size)), second / size**2)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """A matrix whose Gram matrix has this distribution."""
        n = len(self.root)
        width = n if self.freedom >= n else max(1, round(self.freedom))
        white = np.tril(rng.standard_normal((n, width), np.float32))
        counts = max(self.freedom, width - 0.5) - np.arange(width)
        np.fill_diagonal(white, np.sqrt(rng.chisquare(counts)))
        return self.root @ white


def check_size(n: int, p: int) -> None:
    """Refuse n samples of p cells if they are too many to simulate."""
    if min(n, p) > MOST_ON_SHORT_SIDE:
        raise EofkitError(
            f"The red-noise test takes at most {MOST_ON_SHORT_SIDE:,} samples or at most that many "
            f"cells, and these data have {n:,} samples of {p:,} cells. Test monthly means or a "
            "coarser grid, or use north() or cross_validate()."
        )
    require_memory(24 * (thread_count() + 1) * n * min(p, 3 * n), "Simulating red noise")


def noise_fractions(
    problem: Problem, time: Dependence, pc: np.ndarray, modes: int, count: int
) -> np.ndarray:
    """count×modes: the leading fractions of variance of noise that is like the data.

    `pc` is the data's first PC, n×1, whose frequencies are those that matter most.
    """
    n, squares = len(time), problem.weighted.column_squares()
    size = squares.sum() / n
    field, squares = problem.weighted.scaled(np.full(len(squares), size**-0.5)), squares / size
    with serial_blas():
        alone, classes = _classes(field, squares, time, pc)
        series = field.select(columns=alone).to_numpy().astype(np.float32)
        surrogates, model, others = Surrogates.of(time, series), None, []
        if classes or len(alone) > n:
            grams = [_row_gram(field.select(columns=cells)) for cells in classes]
            observed = sum(grams, series @ series.T)
            model = LagModel.of(time, observed)
            others = [
                Wishart.of(model.fitted(gram, 4), squares[cells])
                for gram, cells in zip(grams, classes, strict=True)
            ]
            # Each Wishart matrix has a mean of its own, which that of its cells replaces.
            offset = sum(
                model.fitted(gram, 4) - np.float32(own.freedom) * own.root @ own.root.T
                for gram, own in zip(grams, others, strict=True)
            )
    seeds, fractions = np.random.SeedSequence(problem.seed).spawn(count), np.empty((count, modes))

    def simulate(numbers: Iterator[int]) -> None:
        for number in numbers:
            rng = np.random.default_rng(seeds[number])
            noise = surrogates.apart(rng)
            noise *= np.sqrt(squares[alone] / column_squares(noise).clip(1e-30), dtype=np.float32)
            noise = np.hstack([noise, *(own.draw(rng) for own in others)])
            if model is None:
                gram = noise.T @ noise
            else:
                gram = noise @ noise.T + offset
                gram += model.fitted(observed - gram, 2)
            values = np.linalg.eigvalsh(gram)
            fractions[number] = values[: -modes - 1 : -1] / values.sum()
            progress.advance()

    with Progress("Simulating red noise", count) as progress:
        in_shares(simulate, range(count))
    return fractions


def _classes(
    field: Matrix, squares: np.ndarray, time: Dependence, pc: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The cells to draw one by one, and the classes of the others."""
    used = np.flatnonzero(squares > 0)
    if len(used) <= 3 * len(time):
        return used, []
    persistence = np.maximum(time.inflation(pc, field)[0], 1e-3)
    alone, rest = np.split(used[np.argsort(-(squares * persistence)[used])], [len(time) // 2])
    count = int(np.clip(np.log(persistence[rest]).std() / 0.15, 1, _MOST_CLASSES))
    classes = np.array_split(rest[np.argsort(persistence[rest])], count)
    return np.sort(alone), [np.sort(cells) for cells in classes]


def _row_gram(matrix: Matrix) -> np.ndarray:
    if matrix.gram_side == 0:
        return matrix.gram().astype(np.float32)
    values = matrix.to_numpy().astype(np.float32)
    return values @ values.T

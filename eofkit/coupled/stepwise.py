"""A stepwise test of coupled modes against surrogates of the fields.

Each mode is tested as the leading one of what the earlier modes leave, since comparing the k-th
singular value with the k-th of surrogates finds too many: see Winkler and others (2020),
"Permutation inference for canonical correlation analysis". All PCs of a field get the same random
phases, so the field keeps everything but its timing against the others.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from eofkit.analysis.dependence import Dependence
from eofkit.analysis.surrogates import Surrogates
from eofkit.coupled.cpcca import joint_modes
from eofkit.linalg.threads import in_shares, serial_blas
from eofkit.progress import Progress

_BATCH, _BATCH_VALUES = 25, 2**19
# A tie in float32 counts against significance.
_TIE = 1 - 1e-5
# A surrogate below this share of the observed value hardly matters even to the tail.
_NEAR = 0.7
# The tail's scale rests on few values, so it is widened by this factor.
_TAIL_ALLOWANCE = 1.5


@dataclasses.dataclass(frozen=True, eq=False)
class Test:
    """The whitened PCs of each field, as orthonormal `series` times `loadings`.

    The loadings turn the modes into the leading columns, so that a mode goes when its column does.
    """

    series: list[np.ndarray]
    loadings: list[np.ndarray]
    time: Dependence
    modes: int  # How many are tested.
    block: int | None = None  # Blocks of so many rows are shuffled, in place of surrogates.

    @classmethod
    def of(
        cls, features: Sequence[np.ndarray], time: Dependence, modes: int, block: int | None
    ) -> Test:
        """The test of `features`: each field's whitened PCs, uncorrelated and strongest first."""
        sizes = [np.linalg.norm(own, axis=0) for own in features]
        bases = [np.linalg.qr(own[:, :modes], "complete")[0] for own in joint_modes(features)[1]]
        root = np.sqrt(len(time) - 1)
        series = [own / size for own, size in zip(features, sizes, strict=True)]
        loadings = [size[:, None] * basis / root for size, basis in zip(sizes, bases, strict=True)]
        return cls(series, loadings, time, modes, block)

    def observed(self) -> np.ndarray:
        """The singular value of each mode."""
        products = self._products([*zip(self.series, self.loadings, strict=True)])
        return np.array([self._leading(products, mode) for mode in range(self.modes)])

    def null_values(
        self, count: int, seed: int | None, least: np.ndarray | None = None
    ) -> np.ndarray:
        """The count×modes singular values of surrogates: the null distribution of `observed`.

        Given the observed values of some leading modes as `least`, only what their p-values need is
        exact: other values are upper bounds, and infinite after a mode that chance usually reaches.
        """
        modes = self.modes if least is None else len(least)
        size = max(1, min(_BATCH, _BATCH_VALUES // max(own.size for own in self.series)))
        starts = range(0, count, size)
        seeds, found = np.random.SeedSequence(seed).spawn(len(starts)), np.empty((count, modes))
        # The earlier modes took dimensions of time from both fields, so the rest covary more.
        freedom = self.time.freedom
        allowances = np.sqrt(freedom / np.maximum(freedom - np.arange(modes), 1))

        def work(batches: Iterator[int]) -> None:
            for start in batches:
                rng, rows = np.random.default_rng(seeds[start // size]), found[start : start + size]
                moved = [draw(len(rows), rng) for draw in draws]
                products = self._products([(self.series[0], self.loadings[0]), *moved])
                values, rows[:] = np.full(len(rows), np.inf), np.inf
                for mode, allowance in enumerate(allowances):
                    # A surrogate's value only falls as modes are taken out.
                    at = values * allowance >= (0 if least is None else least[mode] * _NEAR)
                    values[at] = self._leading([own[at] for own in products], mode)
                    rows[:, mode] = values * allowance
                    if least is not None and (rows[:, mode] >= least[mode]).sum() > 0.6 * _BATCH:
                        break
                progress.advance(len(rows))

        with serial_blas(), Progress("Testing", count) as progress:
            draws = self._samplers
            in_shares(work, starts)
        return found

    def tail_p_values(self, count: int, modes: int) -> np.ndarray:
        """The leading modes' p-values, continued past all surrogates by an exponential tail.

        The tail is fitted to the squares of the largest fifth, whose true tail is no heavier.
        """
        observed = self.observed()[:modes]
        chance = self.null_values(count, 0, observed)
        largest = np.sort(chance, 0)[-1 - count // 5 :] ** 2
        with np.errstate(divide="ignore", invalid="ignore"):
            beyond = (observed**2 - largest[-1]) / (largest[1:] - largest[0]).mean(0)
        tails = np.exp(-np.fmax(beyond, 0) / _TAIL_ALLOWANCE)
        return np.maximum.accumulate(p_values(observed, chance) * tails)

    @cached_property
    def _samplers(self) -> list[Callable]:
        return [self._sampler(field) for field in range(1, len(self.series))]

    def _sampler(self, field: int) -> Callable:
        """A function that draws series and loadings, which keep the field's covariance."""
        series, loadings = self.series[field], self.loadings[field]
        sizes = np.linalg.norm(loadings, axis=1)
        weighted = np.ascontiguousarray(series * sizes / sizes.max())
        real = weighted.view(float)
        if self.block is None:
            draw = Surrogates.of(self.time, real).together
        else:
            draw = partial(_shuffled, real.astype(np.float32), self.time.removed, self.block)

        def with_loadings(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
            drawn = draw(count, rng)
            drawn = drawn.view(np.complex64) if np.iscomplexobj(series) else drawn
            gram = (drawn.conj().mT @ drawn).astype(weighted.dtype)
            gram += np.diag(1e-5 * (sizes / sizes.max()) ** 2)  # Against rounding in float32.
            return drawn, np.linalg.solve(np.linalg.cholesky(gram).conj().mT, loadings)

        return with_loadings

    def _products(self, fields: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        """The covariances between every two fields."""
        found = []
        for (first, left), (second, right) in itertools.combinations(fields, 2):
            precision = np.result_type(second, np.complex64 if first.dtype.kind == "c" else "f4")
            found.append(left.conj().mT @ (first.conj().mT.astype(precision) @ second) @ right)
        return found

    def _leading(self, products: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """The leading singular value of those covariances, without the earlier modes."""
        left = [own[..., mode:, mode:] for own in products]
        if len(left) == 1:
            cross = left[0] if left[0].shape[-1] < left[0].shape[-2] else left[0].mT
            return np.sqrt(np.linalg.eigvalsh(cross.conj().mT @ cross)[..., -1].clip(0))
        ends = np.cumsum([0, *(own.shape[1] - mode for own in self.series)])
        joined = np.zeros((*left[0].shape[:-2], ends[-1], ends[-1]), np.result_type(*left))
        pairs = itertools.combinations(range(len(self.series)), 2)
        for (a, b), cross in zip(pairs, left, strict=True):
            joined[..., ends[a] : ends[a + 1], ends[b] : ends[b + 1]] = cross
        return np.linalg.eigvalsh(joined, "U")[..., -1] / (len(self.series) - 1)


def p_values(observed: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Each mode's p-value among the surrogates' values, and never below an earlier mode's."""
    return np.maximum.accumulate((1 + (chance >= observed * _TIE).sum(0)) / (1 + len(chance)))


def _shuffled(
    series: np.ndarray, removed: np.ndarray, block: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """count×n×k: the rows in other orders, in which blocks stay together, as anomalies again."""
    n = len(series)
    starts = rng.permuted(np.tile(np.arange(0, n, block), (count, 1)), axis=1)
    rows = (starts[..., None] + np.arange(block)).reshape(count, -1)
    drawn = series[(rows[rows < n].reshape(count, n) + rng.integers(n, size=(count, 1))) % n]
    drawn -= removed @ (removed.T @ drawn)
    return drawn

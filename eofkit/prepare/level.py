"""Telling whether new data are of the fitted kind: raw values, or anomalies.

The pass that projects the data also keeps an excerpt of them. Sizes are then Mahalanobis distances
under the covariance of the leading modes plus noise. A true extreme lies mostly along those modes
and counts for little, while a climatology that is missing, or left in, does not.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.samples import Samples
from eofkit.grid.space import Field
from eofkit.prepare.applying import NewData
from eofkit.prepare.baseline import Anomalies
from eofkit.prepare.design import is_submonthly
from eofkit.prepare.preparation import Preparation
from eofkit.prepare.screening import ZERO_IS_A_FLAG

_ROWS, _CELLS, _MODES = 128, 512, 5
# Neighbouring cells are alike, so a map counts as no more than this many independent values.
_FREEDOM = 30
_RATE = re.compile(r"(/ ?|[ .*])(s|sec|h|hr|d|day|mon|month|yr|year)\b|kts?|knots?")


def excerpt(block: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A tile's part of the excerpt, as a list in an array, so that adding joins all the lists."""
    at = np.flatnonzero(rows >= 0), np.flatnonzero(columns >= 0)
    found = np.empty(1, object)
    found[0] = [(rows[at[0]], columns[at[1]], block[np.ix_(*at)])]
    return found


def places(chosen: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` rows or columns, its place in the excerpt, or −1."""
    found = np.full(count, -1)
    found[chosen] = np.arange(len(chosen))
    return found


def _drawn(among: np.ndarray, most: int) -> np.ndarray:
    """A random choice, since even strides could keep meeting the same month or longitude."""
    if len(among) <= most:
        return among
    return np.sort(np.random.default_rng(0).choice(among, most, replace=False))


@dataclasses.dataclass(frozen=True, eq=False)
class LevelCheck:
    """The check of the `new` anomalies of `data`, on an excerpt of their rows and cells."""

    data: NewData
    patterns: np.ndarray  # k×p: anomalies for each standard deviation of a PC. There may be none.
    new: Anomalies

    @cached_property
    def rows(self) -> np.ndarray:
        return _drawn(np.arange(len(self.new.samples)), _ROWS)

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """The columns of the excerpt, field by field."""
        useful, columns = self.data.preparation.weights > 0, self.data.preparation.space.columns
        return [_drawn(np.flatnonzero(useful[at]) + at.start, _CELLS) for at in columns]

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The `rows` and `columns` for `excerpt`."""
        n, p = self.new.values.shape
        return places(self.rows, n), places(np.concatenate(self.cells), p)

    def verify(self, parts: Sequence[tuple[np.ndarray, ...]]) -> None:
        """Refuse data of the other kind, given the `parts` from `excerpt`."""
        preparation, (left, right) = self.data.preparation, self.new.removed
        ends = np.cumsum([len(cells) for cells in self.cells])
        whole = np.empty((len(self.rows), ends[-1]), np.result_type(parts[0][2], float))
        for rows, columns, values in parts:
            whole[np.ix_(rows, columns)] = values
        for i, anomalies in enumerate(np.split(whole, ends[:-1], axis=1)):
            seen = ~np.isnan(anomalies)
            rows, columns = seen.any(1), seen.any(0)
            if not rows.any():
                continue
            at, cells = np.ix_(rows, columns), self.cells[i][columns]
            removed = left[self.rows[rows]] @ right[:, cells]
            part = _Excerpt(
                preparation, i, _Metric.of(preparation, self.patterns, cells), self.new.samples,
                self.rows[rows], cells, np.nan_to_num(anomalies[at]), removed * seen[at], seen[at],
            )  # fmt: skip
            if problem := part.problem():
                raise EofkitError(
                    f"{problem} {self._remedy()} If these data are as you mean them, pass "
                    "check=False."
                )

    def _remedy(self) -> str:
        if self.data.preparation.design.anomaly is None:
            return (
                "Subtract the climatology of these data first: the fit removed none, so "
                'climatology="own" has none to refit.'
            )
        if own := self.data.remedy():
            return f"Pass {own} to refit the climatology, or climatology=None for anomalies."
        return (
            "Pass climatology=None with anomalies, subtracting the climatology first from raw "
            'values. These data are too few for climatology="own".'
        )


@dataclasses.dataclass(frozen=True, eq=False)
class _Excerpt:
    """Some `rows` and `cells` of one field, with 0 for what was not `seen`.

    The limits lie above the extremes of reanalysed winds, rain, pressure and temperature.
    """

    preparation: Preparation
    number: int  # The position of the field.
    metric: _Metric
    samples: Samples
    rows: np.ndarray
    cells: np.ndarray
    anomalies: np.ndarray
    removed: np.ndarray
    seen: np.ndarray

    def problem(self) -> str:
        field, preparation = self.field, self.preparation
        shares, offsets = self.metric.shares, abs(self.anomalies.sum(0) / self.seen.sum(0))
        limits = np.maximum(preparation.baseline.ranges, 10 * preparation.deviations)[self.cells]
        if shares @ (offsets > limits) > 0.5:
            return (
                f"The mean of {field.name} is about {shares @ offsets:.3g} {field.units} from the "
                "fitted climatology, far outside the fitted range."
            )
        if np.iscomplexobj(self.anomalies):
            return ""
        if self.lacks_climatology():
            return f"{field.name} looks like anomalies, but the modes were fitted to raw values."
        if self.has_extra_climatology():
            return f"{field.name} looks like raw values, but the modes were fitted to anomalies."
        return ""

    def lacks_climatology(self) -> bool:
        """Whether the values lie much nearer to 0 than to the fitted climatology."""
        below = self.values < -0.1 * abs(self.removed) - 0.01 * self.metric.deviations
        negative = below[self.seen].mean()
        if not negative and self.removed.mean() > 0:
            return False  # A dry map is near 0 too, but not below it.
        sizes = partial(self.metric.size, drift=0 if self.is_rate else 1)
        as_raw, as_anomalies = sizes(self.anomalies), sizes(self.values)
        if self.is_bounded and negative > (0.1 if as_raw > as_anomalies else 0.3):
            return True
        # A few years of anomalies have a mean too, which later ones need not share.
        weather = 4 if is_submonthly(self.preparation.samples) else 1
        if self.climatology < 6 * self.chance / weather:
            return False
        limit = 1.15 + 2.2 * self.metric.coherence / np.sqrt(self.count)
        if self.metric.is_broad and as_anomalies < 3 < as_raw:
            limit = min(limit, 1.8)
        limit += 1.5 * self.chance
        as_anomalies = max(as_anomalies, self.count**-0.5)  # One calm map proves little.
        if self.drifts or "anom" in f"{self.field.name} {self.field.long_name}".lower():
            return as_raw > 3 * limit * as_anomalies
        if as_raw > limit * as_anomalies:
            return True
        # A mean that is small beside the weather shows only once that has been averaged out.
        as_raw, as_anomalies = (sizes(self.means(v)) for v in (self.anomalies, self.values))
        least = (0.05 if self.is_rate else 0.5) + 12 / self.count + 3 * self.chance
        return as_raw > max(3 * as_anomalies, least)

    def has_extra_climatology(self) -> bool:
        """Whether a fit with hardly any climatology has met values that have one."""
        metric = self.metric
        if self.is_bounded or self.climatology > 0.5 + self.chance:
            return False
        # Amounts pile up at 0, where anomalies that came so near would have crossed it.
        scaled = (self.values / metric.deviations)[self.seen]
        if not self.drifts and len(scaled) >= _FREEDOM and scaled.min() > -0.01:
            # One storm can lift all the anomalies of a map, but it leaves no exact zeros.
            is_varied = self.count >= 24 or (metric.is_broad and self.tail < 1.5)
            piled = np.mean(scaled < 1e-3) > 0.05 or (is_varied and np.mean(scaled < 0.5) > 0.02)
            if piled and scaled.max() > 0.5:
                return True
        means = self.means(self.anomalies)
        # Over years, not even a leading mode holds a wind or a rain rate far from its mean.
        if self.is_rate and self.count >= 48:
            lasting = np.minimum((means / metric.deviations) ** 2, 9).mean(0) @ metric.shares
            if lasting > 0.2 + 3 * self.chance + 16 * len(means) / self.count:
                return True
        # An extreme, such as El Niño, can last for a season.
        extreme = 7 * self.tail / max(self.count / len(means) / 3, 1) ** 0.8
        limit = ((0.3 if self.is_rate else 2) + 3 * self.chance + extreme) * (1 + 2 * self.chance)
        limit *= metric.coherence**1.5 * (6 if self.drifts else 1)
        # A climatology is everywhere, so the few cells of a storm must not decide.
        means = means.clip(-6 * metric.deviations, 6 * metric.deviations)
        return metric.size(means, drift=0 if self.is_rate else 3) > limit

    def means(self, maps: np.ndarray) -> np.ndarray:
        """Time means. Monsoon winds have hardly an annual mean, so years get one per season."""
        groups, clock = np.zeros(len(self.rows), int), self.samples.clock
        if clock is not None and self.samples.is_dated and np.ptp(clock.elapsed) > 2.9:
            groups = clock.months[self.samples.steps[self.rows]] % 12 // 3
        members = (groups == np.unique(groups)[:, None]).astype(float)
        return members @ maps / np.maximum(members @ self.seen, 1)

    @property
    def field(self) -> Field:
        return self.preparation.space.fields[self.number]

    @cached_property
    def values(self) -> np.ndarray:
        return self.anomalies + self.removed

    @property
    def climatology(self) -> float:
        """The mean square of what was removed, in σ²."""
        return float(np.mean((self.removed / self.metric.deviations)[self.seen] ** 2))

    @property
    def is_bounded(self) -> bool:
        known = self.preparation.design.bounded_at_zero
        return bool(known) and known[self.number]

    @property
    def is_rate(self) -> bool:
        """Winds and rain drift little with the climate."""
        return bool(_RATE.search(self.field.units.lower()))

    @property
    def drifts(self) -> bool:
        """Temperature and pressure may drift by several σ, and their raw values are far from 0."""
        return bool(ZERO_IS_A_FLAG.fullmatch(self.field.units.lower()))

    @cached_property
    def count(self) -> float:
        """How many samples are independent. Members may share an extreme; weather lasts a week."""
        clock = self.samples.clock
        if clock is not None and is_submonthly(self.samples):
            return 1 + np.minimum(clock.step_days / 7, 1).sum()
        return len(np.unique(self.samples.steps))

    @property
    def chance(self) -> float:
        """The variance, in σ², that the fitted climatology may have by chance alone."""
        design, n = self.preparation.design, len(self.preparation.samples)
        return design.n_cycle / n + 1 / max(np.ptp(design.span) * design.dated, n / 30, 1)

    @cached_property
    def tail(self) -> float:
        """How much larger, in square, the fitted extremes were than those of normal values."""
        spans = self.preparation.baseline.ranges[self.cells] / self.metric.deviations
        return max(1, (np.median(spans) / 7) ** 2)


class _Metric(NamedTuple):
    """The covariance of the standardized anomalies, as a few modes plus noise."""

    deviations: np.ndarray
    shares: np.ndarray  # Each cell's share of the area.
    modes: np.ndarray  # They are standardized, and weighted by the roots of the shares.
    noise: float  # The share of the variance outside the modes.

    @classmethod
    def of(cls, preparation: Preparation, patterns: np.ndarray, cells: np.ndarray) -> _Metric:
        shares = preparation.areas[cells] / preparation.areas[cells].sum()
        own = preparation.deviations[cells]
        # Cells that hardly vary, as under ice or in a desert, must not decide alone.
        deviations = np.maximum(own, 0.3 * np.sqrt(shares @ own**2))
        weights = np.sqrt(shares) / deviations
        count = min(_MODES, 1 + len(preparation.samples) // 20)
        modes = patterns[:count, cells].real * weights
        noise = max(np.sum((own * weights) ** 2) - np.sum(modes**2), 0.15)
        known = preparation.patterns[:, cells] * preparation.amplitudes.std(0)[:, None]
        return cls(deviations, shares, np.vstack([modes, known * weights]), noise)

    @property
    def leading_share(self) -> float:
        return float((self.modes**2).sum(1).max()) if len(self.modes) else 1.0

    @property
    def is_broad(self) -> bool:
        """One coherent anomaly can mimic the climatology of a small region, but not of this one."""
        return self.leading_share < 0.3 and len(self.shares) >= _FREEDOM

    @property
    def coherence(self) -> float:
        """The factor by which extremes are larger in a region that varies as one."""
        return 1 if self.is_broad else 1 + self.leading_share

    def size(self, maps: np.ndarray, drift: float) -> float:
        """The mean squared distance, near 1 for anomalies. An even shift of `drift` σ is free."""
        limit = drift * np.sqrt(self.shares @ self.deviations**2)
        shifted = maps - (maps @ self.shares).clip(-limit, limit)[:, None]
        both = np.stack([maps, shifted]) * np.sqrt(self.shares) / self.deviations
        ridge = self.noise / min(_FREEDOM, len(self.shares)) * np.eye(len(self.modes))
        along = both @ self.modes.T
        explained = along @ np.linalg.inv(self.modes @ self.modes.T + ridge) * along
        return float(((both**2).sum(-1) - explained.sum(-1)).min(0).mean() / self.noise)

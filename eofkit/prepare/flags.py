"""Finding undeclared flags by what they are: a few repeated values, far from all the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_FLAGS = 8  # The most flags at one end of a field's values.
REPEATED = 10  # So many equal extremes are no accident, as two from a duplicated cell may be.
_FAR = 1.5  # A flag lies at least this many times the range of the other values away from them.
_APART = 0.3  # This distance is enough for a very common value that is negative or customary.
_HUGE = 1e9
# A flag that occurs once looks like a real extreme, unless it is one of these.
_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
_OTHERS = [888, 8888, 32766, 32767, 32768, 65535, 9.99e8, 2147483647, 1e20, 9.96921e36]
_CUSTOMARY = np.array(_NINES + _OTHERS)


class ValueCounts(NamedTuple):
    """Distinct values in ascending order, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, block: np.ndarray) -> ValueCounts:
        """Count the values of a block, except NaN."""
        values, counts = np.unique(block, return_counts=True)
        return cls(values.astype(float), counts).without(np.isnan(values))

    @classmethod
    def merged(cls, parts: Sequence[ValueCounts]) -> ValueCounts:
        """Add up the counts of several blocks."""
        values, which = np.unique(np.concatenate([p.values for p in parts]), return_inverse=True)
        counts = np.bincount(which, np.concatenate([p.counts for p in parts]), len(values))
        return cls(values, counts.astype(np.int64))

    def without(self, dropped: np.ndarray) -> ValueCounts:
        """The counts without the values that the mask `dropped` marks."""
        return ValueCounts(self.values[~dropped], self.counts[~dropped])

    def mirrored(self) -> ValueCounts:
        """The counts of the negated values, so that a test of the high end serves the low one."""
        return ValueCounts(-self.values[::-1], self.counts[::-1])

    def near(self, anchors: Sequence[float]) -> ValueCounts:
        """The values near the ends and the anchors only, so that a whole field's stay few.

        The counts of the others go to the last value kept before them, which is too far from any
        anchor to matter, so the totals between anchors stay right.
        """
        places = np.searchsorted(self.values, [-np.inf, *anchors, np.inf])
        kept = np.unique(places[:, None] + np.arange(-3 * MAX_FLAGS, 3 * MAX_FLAGS))
        kept = kept[(kept >= 0) & (kept < len(self.values))]
        if not len(kept):
            return self
        return ValueCounts(self.values[kept], np.add.reduceat(self.counts, kept))

    def density(self, part: slice) -> float:
        """The number of occurrences per unit of value, over this part of the values."""
        return float(self.counts[part].sum() / (np.ptp(self.values[part]) or np.inf))


class Flags(NamedTuple):
    """The flags, the farthest of them, and the range of the rest (NaN if there is none)."""

    values: list[float]
    value: float
    low: float
    high: float


def find(counted: ValueCounts, zero_is_natural: bool, *, partial: bool = False) -> Flags | None:
    """The flags among a field's values, if any. `partial` counts are of one block, so too low."""
    values, size = counted.values, len(counted.values)
    if not size:
        return None
    if size <= MAX_FLAGS and all(map(is_customary, values)):
        return Flags(values.tolist(), float(values[0]), np.nan, np.nan)
    if size > 2 * MAX_FLAGS + 1 and not values[0] < 0 <= values[MAX_FLAGS]:
        widest = max(values[MAX_FLAGS] - values[0], values[-1] - values[-MAX_FLAGS - 1])
        if widest <= _APART * (values[-MAX_FLAGS - 1] - values[MAX_FLAGS]):
            return None
    # Try every way to take some values off each end, and keep the most that are flags.
    most = min(MAX_FLAGS, size - 1)
    lows, highs = np.mgrid[: most + 1, : most + 1].reshape(2, -1)
    possible = (lows + highs > 0) & (lows + highs < size)
    lows, highs = lows[possible], size - 1 - highs[possible]
    spans = values[highs] - values[lows]
    below = np.where(lows > 0, values[lows] - values[lows - 1], np.inf)
    above = np.where(highs < size - 1, values[(highs + 1) % size] - values[highs], np.inf)
    signed = (lows > 0) & (values[lows - 1] < 0) & (values[lows] >= 0)
    apart = ((below > _APART * spans) | signed) & (above > _APART * spans)
    for i in sorted(np.flatnonzero(apart), key=lambda i: highs[i] - lows[i]):
        rest = values[lows[i] : highs[i] + 1]
        outer = np.r_[: lows[i], highs[i] + 1 : size]
        counts = np.maximum(counted.counts[outer], 2 * partial)
        pairs = zip(values[outer].tolist(), counts.tolist(), strict=True)
        if all(_is_flag(value, count, rest, zero_is_natural, partial) for value, count in pairs):
            farthest = values[outer][np.abs(values[outer] - rest[0]).argmax()]
            return Flags(values[outer].tolist(), float(farthest), rest[0], rest[-1])
    return None


def is_customary(value: float) -> bool:
    """Whether a value is a common mark for missing data, such as −999 or 1e20."""
    return bool((np.abs(abs(value) - _CUSTOMARY) <= 2e-7 * _CUSTOMARY).any())


def _is_flag(
    value: float, count: int, rest: np.ndarray, zero_is_natural: bool, partial: bool
) -> bool:
    low, high = float(rest[0]), float(rest[-1])
    gap, span = max(low - value, value - high), high - low
    customary = is_customary(value)
    if abs(value) >= _HUGE and gap > (1e2 if customary else 1e5) * max(span, abs(low), abs(high)):
        return True
    if count >= REPEATED and len(rest) > MAX_FLAGS and gap > _APART * span:
        if abs(value) < _HUGE and (customary or value < min(low, -1)):
            return True
    if customary and abs(value) < _HUGE:
        # Rain can span more than the distance to −99.9, but is never negative.
        return (value < 0 <= low < high) or (gap > _FAR * span and (low < high or gap > 900))
    # Dry days, open water and full ice cover lie at the natural ends of their scales.
    is_end = (value == 0 and zero_is_natural and 0 < high <= 100) or (
        value in (1, 100) and low >= 0 and value / 100 < high < value
    )
    # A few values are categories or counts, with little spread to be far from.
    too_few = len(rest) <= MAX_FLAGS and (low == high or gap < 100 * max(span, abs(low), abs(high)))
    if count < 2 or is_end or too_few:
        return False
    if gap > _FAR * span:
        return count >= REPEATED or gap > 10 * span
    # The only negative value of an amount, and not by rounding.
    is_negative = value < -1e-3 * span and low >= 0
    return is_negative and (partial or (count >= REPEATED and -value > 5 * rest[1]))

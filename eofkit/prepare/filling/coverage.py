"""Which gaps a cell's own values surround, which lie far from them, and which cannot be filled."""

from __future__ import annotations

import numpy as np

from eofkit.grid.clock import DAY, MONTH
from eofkit.grid.samples import Samples
from eofkit.linalg.tiles import spans

# The kinds of entry. A remote gap lies far from its cell's values, as before a late start, and an
# unfillable one where nothing tells the cell's mean, as in a season in which it is never seen.
OBSERVED, ORDINARY, REMOTE, UNFILLABLE = range(4)

# How often a cell is observed in a sparse season and in an unseen one, relative to its best season.
_SPARSE, _UNSEEN = 0.25, 0.05
# The shares of the record that make a run of gaps long: at either end, and in between.
_LONG_END, _LONG_RUN = 0.03, 0.1
# A cell that lacks more of the record than this may hardly overlap with the others.
_MOST_LACKING = 0.45
_FEWEST_REFERENCES = 0.1  # The least share of the cells from which remote gaps are filled.
_FEWEST_MONTHS = 3
_BINS_A_MONTH = 6


def classify(gaps: np.ndarray, samples: Samples) -> np.ndarray:
    """The kind of each entry. Some cells have only ordinary gaps, if any has remote ones."""
    surprisal = _surprisal(gaps)
    # Independent gaps would reach a run of this length in one such data set in ten.
    longest = np.log(10 * gaps.size) / surprisal
    unseen = _rare_seasons(gaps, samples, longest, _UNSEEN)
    # It takes twice as many samples to tell a sparse season from chance.
    sparse = _rare_seasons(gaps, samples, 2 * longest, _SPARSE, _FEWEST_REFERENCES)
    remote = _long_runs(gaps, samples, longest) | sparse | _shared_seasons(gaps, samples, surprisal)
    # Remote gaps are filled from the other cells, so enough of the best covered must be left.
    lacking = np.where(unseen.any(0), np.inf, remote.mean(0))
    enough = min(len(lacking) // 2, max(20, int(_FEWEST_REFERENCES * len(lacking))))
    references = lacking <= min(2 * np.sort(lacking)[enough], _MOST_LACKING)
    kinds = gaps.astype(np.int8)
    if references.any():
        kinds[remote & ~references] = REMOTE
    else:
        short = (remote & ~unseen).sum(0) > _MOST_LACKING * (~unseen).sum(0)
        kinds[remote & short] = UNFILLABLE
    kinds[unseen] = UNFILLABLE
    return kinds


def _surprisal(gaps: np.ndarray) -> np.ndarray:
    """For each cell, minus the logarithm of the probability of a gap."""
    # Counting only the gaps that follow a value keeps long runs from inflating the rate.
    onsets, seen = (gaps[1:] > gaps[:-1]).sum(0), len(gaps) - 1 - gaps[:-1].sum(0)
    usual = (onsets.sum() + 1) / (seen.sum() + 2)
    rates = np.maximum(usual, (onsets + 2 * usual) / (seen + 2))
    return -np.log(rates)


def _shared_seasons(gaps: np.ndarray, samples: Samples, surprisal: np.ndarray) -> np.ndarray:
    """Unseen seasons that might be chance in one cell, but hardly in so many at once.

    As in Benjamini and Hochberg's procedure, a season that a `share` of the cells lack counts if
    chance would hide it from a tenth as many. A false alarm only has its gaps filled by regression.
    """
    share = 1.0
    while True:
        longest = np.log(10 / share) / surprisal
        unseen = _rare_seasons(gaps, samples, longest, _UNSEEN, _FEWEST_REFERENCES)
        last, share = share, float(unseen.mean(1).max())
        if not 0 < share < 0.9 * last:
            return unseen


def _long_runs(gaps: np.ndarray, samples: Samples, longest: np.ndarray) -> np.ndarray:
    """The gaps in runs that are longer than `longest` and a good part of the record."""
    n, order = len(gaps), np.argsort(samples.steps, kind="stable")
    long = np.zeros_like(gaps)
    for panel in spans(gaps.shape[1], max(128, 2**18 // n)):
        edges = np.diff(gaps[order, panel].T, prepend=False, append=False)
        columns, rows = np.nonzero(edges)
        columns, starts, stops = columns[::2] + panel.start, rows[::2], rows[1::2]
        shares = np.where((starts == 0) | (stops == n), _LONG_END, _LONG_RUN)
        for i in np.flatnonzero(stops - starts >= np.maximum(longest[columns], shares * n)):
            long[order[starts[i] : stops[i]], columns[i]] = True
    return long


def _rare_seasons(
    gaps: np.ndarray, samples: Samples, longest: np.ndarray, rarity: float, clear: float = 0
) -> np.ndarray:
    """The gaps in a part of the year, a month or longer, in which their cell is rarely seen.

    Only the times of year count at which at least the share `clear` of the cells is seen well.
    """
    clock = samples.clock
    if clock is None or clock.stamps is None or len(clock) < 2:
        return np.zeros_like(gaps)
    step = float(np.median(clock.step_days))
    bins_a_month = 1 if step > 25 else _BINS_A_MONTH
    pentads = np.minimum(clock.stamps % MONTH // (5 * DAY), bins_a_month - 1)
    phases = clock.months * bins_a_month + pentads
    _, bins, sizes = np.unique(phases[samples.steps], return_inverse=True, return_counts=True)
    # A window holds too many samples to be empty by chance, or through one brief outage.
    fewest = np.maximum(longest, _FEWEST_MONTHS * 29 / step * len(gaps) / len(clock))
    widths = np.maximum(bins_a_month, np.ceil(fewest / sizes.mean()))
    seen = np.array([size - gaps[bins == i].sum(0) for i, size in enumerate(sizes)], np.float32)
    rare, thin = np.zeros((2, *seen.shape), bool)
    starts = np.arange(len(sizes))
    for width in np.unique(widths[widths < len(sizes)]):
        windows = ((starts - starts[:, None]) % len(sizes) < width).astype(np.float32)
        shares = windows @ seen[:, widths == width] / (windows @ sizes)[:, None]
        best = shares.max(0)
        thin[:, widths == width] = seen[:, widths == width] <= 0.5 * best * sizes[:, None]
        rare[:, widths == width] = windows.T @ (shares <= rarity * best) > 0
    # The ends of a rare window may reach into bins that are seen well enough.
    rare &= thin & (1 - thin.mean(1, keepdims=True) >= clear)
    return gaps & rare[bins]

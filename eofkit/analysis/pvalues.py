"""Tests of correlations at many cells at once, with Benjamini and Hochberg's (1995) control."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from eofkit.linalg.threads import in_shares
from eofkit.linalg.tiles import spans


def correlation_pvalues(
    correlations: np.ndarray, sizes: float | np.ndarray, parts: float | np.ndarray = 1
) -> np.ndarray:
    """Two-sided p-values of Student's t test, for (effective) sample `sizes`. NaN stays NaN.

    A complex correlation has up to 2 independent `parts`, which gives the F test of coherence.
    """
    from scipy.special import betainc

    unexplained = np.clip(1 - np.abs(correlations).astype(float) ** 2, 0, 1)
    # With two samples or fewer, any correlation is to be expected, and p tends to 1.
    halves = np.broadcast_to(np.maximum(np.subtract(sizes, 2), 1e-9) * parts / 2, unexplained.shape)

    def work(shares: Iterator[slice]) -> None:
        for at in shares:
            betainc(halves[..., at], parts / 2, unexplained[..., at], out=unexplained[..., at])

    in_shares(work, spans(unexplained.shape[-1], 1024))
    return unexplained


def false_discovery_rates(pvalues: np.ndarray) -> np.ndarray:
    """For each test along the last axis, the least rate at which it counts as a discovery.

    So ``false_discovery_rates(p) <= 0.05`` is the Benjamini–Hochberg procedure. NaN is no test.
    """
    order = np.argsort(pvalues, axis=-1)
    tests = np.count_nonzero(~np.isnan(pvalues), axis=-1, keepdims=True)
    ranked = np.take_along_axis(pvalues, order, -1) * tests / np.arange(1, pvalues.shape[-1] + 1)
    rates = np.empty(pvalues.shape)
    np.put_along_axis(rates, order, np.fmin.accumulate(ranked[..., ::-1], -1)[..., ::-1], -1)
    return rates

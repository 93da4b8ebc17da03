"""The block bootstrap (Künsch, 1989) of EOFs, in the space of the leading PCs.

A resample is a count for each row. Its PCs come from a small eigenproblem, and one thin product
with the field then gives its patterns and eigenvalues, so the field is never refitted.

Percentiles of the resamples would hold the bias of a sample eigenvalue twice. The intervals here
are instead centred on the estimate less the bootstrap's bias, with the bootstrap's standard error
and Student's t, on a log scale for eigenvalues and a logit scale for fractions. Blocks cut the
dependence between distant times, so the errors are widened by what the whole spectrum adds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from eofkit.analysis.dependence import Autocorrelation, Dependence
from eofkit.analysis.matching import best_pairs
from eofkit.linalg.matrix import PER_ROW
from eofkit.linalg.small import phases
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import Problem
from eofkit.progress import Progress
from eofkit.settings import memory_budget

_SMALL_SPACE = 96
_SPARE_CANDIDATES = 3


class Interval(NamedTuple):
    """The two ends of a confidence interval."""

    low: np.ndarray
    high: np.ndarray


class Intervals(NamedTuple):
    """What the bootstrap finds for each mode, and the length of the blocks that it used."""

    eigenvalues: Interval
    fractions: Interval
    patterns: Interval
    pattern_errors: np.ndarray
    congruence: np.ndarray
    block: int


class Plan(NamedTuple):
    """How to resample.

    `rescaled` holds the groups of columns scaled to variance 1, or is None if each cell was.
    """

    resamples: int
    confidence: float
    block: int | None
    time: Dependence
    rescaled: Sequence[slice] | None


def leading_scores(problem: Problem, modes: int) -> np.ndarray:
    """The n×r leading scores, which replace the weighted field for its first `modes` modes."""
    leading = problem.leading(min(*problem.anomalies.shape, max(_SMALL_SPACE, 3 * modes)))
    return leading.pcs * np.sqrt(leading.variances)


def bootstrap(
    problem: Problem, pcs: np.ndarray, patterns: np.ndarray, scores: np.ndarray, plan: Plan
) -> Intervals:
    """Intervals for the modes with these n×k `pcs` and k×p `patterns`."""
    n, k = pcs.shape
    memory = plan.time.memory(pcs)
    block = plan.block or _block_length(n, memory)
    weights = problem.weights**2
    eigenvalues = patterns**2 @ weights
    by_row = _row_variances(problem, patterns**2 * weights / eigenvalues[:, None], plan.rescaled)
    sums, congruence, drawn = np.zeros((2, *patterns.shape)), np.zeros(k), []
    for counts, found in _resamples(problem, pcs, scores, block, plan.resamples):
        variances = np.maximum(found**2 @ weights, 1e-12 * eigenvalues)
        cosines = np.einsum("bkp,kp->bk", found, patterns * weights)
        congruence += (cosines / np.sqrt(variances * eigenvalues)).sum(0) / plan.resamples
        found -= patterns
        sums += found.sum(0), np.einsum("bkp,bkp->kp", found, found)
        growth = counts @ by_row / by_row.sum(0)
        if plan.rescaled != ():  # Each resample would have been scaled anew.
            variances, growth = variances / growth[:, 1:], np.ones_like(growth)
        drawn.append([variances, variances / (growth[:, :1] * problem.total_variance)])
    values, fractions = np.concatenate(drawn, axis=1)
    widening, quantile = _corrections(n, block, memory, plan)
    # Removing the mean and the climatology takes more variance than any resample shows.
    removed = plan.time.removed.shape[1]
    lost = removed - 1 + np.clip(memory.total, 1, max(1, (n - removed) / 2))
    regained = (n - 1) / (n - lost) if removed and plan.rescaled == () else np.ones(k)
    logs = _interval(np.log(eigenvalues), np.log(values), widening * quantile)
    # A record that happens to lack slow variation also hides it from the error, so the truth lies
    # above more often than below. This is Hall's (1992) term for the skewness that the log leaves.
    skewness = (0.75 * memory.total / memory.squares - 1).clip(0) * np.sqrt(8 * memory.squares / n)
    logs[1] += np.minimum(skewness, 1) * np.sqrt(2 * memory.squares / n)
    logits = _interval(
        _logit(eigenvalues / problem.total_variance), _logit(fractions), widening * quantile
    )
    bias = sums[0] / plan.resamples
    errors = np.sqrt(np.maximum(sums[1] - plan.resamples * bias**2, 0) / (plan.resamples - 1))
    with serial_blas():
        whole, kept = (plan.time.inflation(pcs, problem.anomalies, size) for size in (None, block))
    cut = np.maximum(whole, 1) / np.maximum(kept, 1) / (1 - block / n)
    errors *= np.sqrt(cut * regained[:, None])
    centres = (patterns - bias) * np.sqrt(regained)[:, None]
    margins = errors * _quantile(n / np.maximum(whole, 1), n, block, plan)
    bounds = np.exp(logs) * regained, special.expit(logits), (centres - margins, centres + margins)
    of_values, of_fractions, of_patterns = (Interval(*ends) for ends in bounds)
    return Intervals(of_values, of_fractions, of_patterns, errors, congruence, block)


def _block_length(n: int, memory: Autocorrelation) -> int:
    """The length of least mean squared error (Politis and White, 2004) for the squared PCs."""
    span = (np.arange(len(memory.terms)) @ memory.terms / memory.squares).max()
    return int(np.clip(np.round((1.5 * n * span**2) ** (1 / 3)), 1, max(1, n // 5)))


def _corrections(
    n: int, block: int, memory: Autocorrelation, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """For each eigenvalue, the factor by which blocks understate its error, and the quantile."""
    kept = np.maximum(1 - np.arange(len(memory.terms)) / block, 0) @ memory.terms
    widening = np.sqrt(memory.squares / np.maximum(kept, 1) / (1 - block / n))
    return widening, _quantile(n / memory.squares, n, block, plan)


def _quantile(sizes: np.ndarray, n: int, block: int, plan: Plan) -> np.ndarray:
    """The quantile of Student's t for errors that rest on few samples, blocks and resamples."""
    uncertainty = 4 / np.maximum(sizes, 3) + (block - 1) / (1.5 * n) + 1 / (plan.resamples - 1)
    table = np.linspace(0, 1, 201)[1:]  # The function is too slow to call for every cell.
    return np.interp(uncertainty, table, special.stdtrit(1 / table, (1 + plan.confidence) / 2))


def _logit(fractions: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(fractions, 1e-300, 1 - 1e-12))


def _interval(estimate: np.ndarray, resampled: np.ndarray, quantile: np.ndarray) -> np.ndarray:
    bias = resampled.mean(0) - estimate
    # Noise adds a steady amount. Without it, the same error is a larger share of what is left.
    errors = resampled.std(0, ddof=1) * np.exp(np.maximum(bias, 0))
    return estimate - bias + np.outer([-1, 1], quantile * errors)


def _row_variances(
    problem: Problem, shares: np.ndarray, rescaled: Sequence[slice] | None
) -> np.ndarray:
    """Each row's part in the total variance, and in the scale under each mode: n×(1 + k)."""
    squares = problem.weighted.column_squares()
    if rescaled is not None:
        shares, squares = shares.copy(), squares.copy()
        for at in rescaled:
            shares[:, at], squares[at] = shares[:, at].sum(1, keepdims=True), squares[at].sum()
    operand = np.vstack([np.ones(len(squares)), shares / np.where(squares > 0, squares, 1)])
    operand *= problem.weights**2
    operand /= operand.max(1, keepdims=True)
    return problem.anomalies.fold(_weighted_squares, PER_ROW, by_column=[operand.T])


def _weighted_squares(block: np.ndarray, operand: np.ndarray) -> np.ndarray:
    return (block * block) @ operand.astype(block.dtype)


def _resamples(
    problem: Problem, pcs: np.ndarray, scores: np.ndarray, block: int, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of b×n counts of the rows, and the b×k×p patterns that they give."""
    (n, p), k = problem.anomalies.shape, pcs.shape[1]
    rng = np.random.default_rng(problem.seed)
    directions = scores.T @ pcs
    directions /= np.linalg.norm(directions, axis=0)
    candidates = np.abs(directions).argmax(0).max() + 1 + _SPARE_CANDIDATES
    room = min(max(2**21, n * p // 4), memory_budget() // 256)
    batch = max(1, room // (k * max(n, p)))
    with Progress("Resampling", count) as progress, serial_blas():
        for done in range(0, count, batch):
            counts = np.array([_counts(n, block, rng) for _ in range(min(batch, count - done))])
            series = np.hstack([
                _series(scores, row, directions, candidates, problem.centred) for row in counts
            ])  # fmt: skip
            found = np.ascontiguousarray(problem.anomalies.tdot(series).T)
            yield counts, found.reshape(len(counts), k, p)
            progress.advance(len(counts))


def _counts(n: int, block: int, rng: np.random.Generator) -> np.ndarray:
    """How often each row is drawn. Blocks wrap round the record, so that all are as likely."""
    starts = rng.integers(n, size=-(-n // block))
    return np.bincount((starts[:, None] + np.arange(block)).ravel()[:n] % n, minlength=n)


def _series(
    scores: np.ndarray, counts: np.ndarray, directions: np.ndarray, candidates: int, centred: bool
) -> np.ndarray:
    """The n×k series whose products with the field are a resample's matched, aligned patterns."""
    n = len(scores)
    scores = scores - counts @ scores / n if centred else scores
    drawn = scores[counts > 0] * np.sqrt(counts[counts > 0, None])
    vectors = np.linalg.eigh(drawn.T @ drawn)[1][:, : -candidates - 1 : -1]
    similarity = vectors.T @ directions
    chosen, modes = best_pairs(similarity**2)
    series = scores @ (vectors[:, chosen] * phases(similarity[chosen, modes]))
    sizes = np.sqrt(counts @ series**2 * (n - 1))
    return series * counts[:, None] / np.where(sizes > 0, sizes, 1)

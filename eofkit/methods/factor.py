"""Common factors, with noise of its own in each cell (Lawley, 1940), by maximum likelihood.

The covariance is modelled as LᵀL + Ψ with Ψ diagonal. Given Ψ, the best L comes from the SVD of the
anomalies over their noise, so the fit alternates a step of that SVD with one on Ψ. A cell counts in
the likelihood in proportion to its area. With one noise variance for all cells, this is
probabilistic PCA (Tipping and Bishop, 1999), which needs a single SVD.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.checks import check_choice, check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import Matrix
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared.lowrank import Iteration, as_factors

# The share of a cell's variance that stays noise, where the likelihood would take it to 0.
_LEAST_NOISE = 1e-8
# With less noise than this share, float32 cannot find it as a difference.
_SINGLE_FLOOR = 3e-3
_SPARE = 6  # Modes carried along, which speed the convergence of the last one wanted.
# Few cells give a likelihood with several peaks, so matrices up to this size get more starts.
_SMALL, _RANDOM_STARTS = 100_000, 6


@dataclasses.dataclass(frozen=True)
class Factor(Method):
    """Factor analysis, ``method="factor"``.

    Parameters
    ----------
    noise : {"cell", "uniform"}
        A noise variance for each cell, or one for all, which is probabilistic PCA.
    max_iter, tol
        The fit ends when a step gains less than `tol` in log likelihood for each value.
    """

    noise: str = option("cell", check_choice, ("cell", "uniform"))
    max_iter: int = option(20_000, check_count, 1)
    tol: float = option(1e-7, check_number, 0, ends="()")

    name = "factor"
    labels = ("Factor", "Scores of factor")
    nested = False

    def fit(self, problem: Problem) -> Factors:
        n = problem.anomalies.shape[0]
        variances = problem.anomalies.column_squares() / (n - 1)
        counted = problem.weights > 0
        variances[~counted & (problem.areas > 0)] = 0  # Constant, but for rounding.
        counts = problem.areas * counted / problem.areas[counted].mean()
        count = _count(problem, min(n - problem.centred, int(counted.sum())))
        noise, level, details = problem.scale**2, 1.0, {}
        if self.noise == "cell":
            with Iteration(self.name, self.max_iter, self.tol) as steps:
                noise = _cell_noise(problem, counts, variances, count, steps)
            details = steps.details
        whitened = _whitened(problem, counts, noise, count)
        modes = whitened.eofs()
        if self.noise == "uniform":  # The mean of the eigenvalues that are left out.
            left = modes.total_variance - modes.variances.sum()
            level = max(left, _LEAST_NOISE * modes.total_variance) / (counted.sum() - len(modes))
            noise = noise * level
        shares = np.maximum(1 - level / modes.variances, 0)
        return as_factors(
            problem,
            modes.pcs,
            modes.patterns * np.sqrt(shares)[:, None],
            projector=modes.linear_map(whitened.weights),
            extras={"noise_variance": Extra(("cell",), noise, "Noise variance of {}", "({})^2")},
            details=details,
        )


def _count(problem: Problem, rank: int) -> int:
    """The number of factors. They must leave a dimension over, or noise cannot be told apart."""
    count = problem.count if isinstance(problem.n_modes, int) else min(problem.count, rank - 1)
    if not 0 < count < rank:
        remedy = f"Ask for at most {rank - 1} modes" if rank > 1 else "Use more samples and cells"
        raise EofkitError(
            f'method="factor" needs fewer modes than the {rank} dimensions that these data span, '
            f"so that some noise is left. {remedy}."
        )
    return count


def _precisions(counts: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each cell's count over its noise variance, and 0 for a cell that does not count."""
    return np.divide(counts, noise, out=np.zeros(len(noise)), where=counts > 0)


def _whitened(problem: Problem, counts: np.ndarray, noise: np.ndarray, count: int) -> Problem:
    """The problem in units of the noise. Without n_modes, a lower rank than `count` will do."""
    asked = count if isinstance(problem.n_modes, int) or count < problem.count else None
    weights = np.sqrt(_precisions(counts, noise))
    ratios = weights[counts > 0] / problem.weights[counts > 0]
    return dataclasses.replace(
        problem, weights=weights, noise=problem.noise * ratios.min(), n_modes=asked
    )


def _cell_noise(
    problem: Problem, counts: np.ndarray, variances: np.ndarray, count: int, steps: Iteration
) -> np.ndarray:
    """The noise variances at the highest peak found."""
    values, rng = problem.anomalies, np.random.default_rng(problem.seed)
    n, p = values.shape
    if n * p > _SMALL:
        # The standardized modes of a sample of the cells are start enough.
        block = min(count + _SPARE, n, p)
        drawn = values.scaled(np.sqrt(_precisions(counts, variances))).sketch(min(p, 12 * block))
        basis = drawn @ np.linalg.eigh(drawn.T @ drawn)[1][:, -block:]
        basis = np.linalg.qr(basis[:, ::-1] + 1e-3 * rng.standard_normal((n, block)))[0]
        return _maximise(values, basis, variances, counts, variances, count, steps)[0]
    shares = np.exp(rng.uniform(-4, 0, (_RANDOM_STARTS, p)))
    best, highest = variances, -np.inf
    for guess in (variances, np.full(p, variances.mean()), *(variances * shares)):
        start = _whitened(problem, counts, guess, count).leading(count + _SPARE)
        noise = np.maximum(variances - (start.patterns[:count] ** 2).sum(0), 0.01 * variances)
        basis = start.pcs / np.sqrt(n - 1)
        noise, likelihood = _maximise(values, basis, noise, counts, variances, count, steps)
        if likelihood > highest + 1e-6 * counts.sum():
            best, highest = noise, likelihood
    return best


def _maximise(
    values: Matrix,
    basis: np.ndarray,
    noise: np.ndarray,
    counts: np.ndarray,
    variances: np.ndarray,
    count: int,
    steps: Iteration,
) -> tuple[np.ndarray, float]:
    """The noise and log likelihood at the peak nearest to these orthonormal series and noise."""
    root, floor = np.sqrt(values.shape[0] - 1), _LEAST_NOISE * variances
    last, last_gain, exponent = -np.inf, np.inf, 2.0
    for _ in steps:
        if (noise < _SINGLE_FLOOR * variances).any():
            values = values.in_double()
        precisions = _precisions(counts, noise)
        maps = values.tdot(basis) / root
        eigenvalues, rotation = np.linalg.eigh((maps.T * precisions) @ maps)
        eigenvalues, maps = np.maximum(eigenvalues[::-1], 1), maps @ rotation[:, ::-1]
        own, kept = maps[:, :count] ** 2, eigenvalues[:count]
        residual = np.maximum(variances - own @ (1 - 1 / kept), floor)
        logs = np.log(noise, out=np.zeros(len(noise)), where=counts > 0)
        likelihood = -(counts @ logs + precisions @ variances + (np.log(kept) - kept).sum()) / 2
        if likelihood < last - 100 * np.finfo(values.dtype).eps * (precisions @ variances):
            exponent *= 0.7
        last = likelihood

        # Setting Ψ to the residual is slow in a cell that nearly is a factor; Newton's step for
        # that cell alone is longer by its leverage.
        leverage = np.minimum(precisions * (own @ ((1 - 1 / kept) / kept)), 1 - 1e-9)
        longer = noise + (residual - noise) * (1 - leverage) ** -exponent
        lowest = np.maximum(np.minimum(residual, noise / 2), floor)
        new = np.clip(longer, lowest, np.maximum(residual, np.minimum(2 * noise, variances)))
        gain = _precisions(precisions, noise) @ ((residual - noise) * (new - noise)) / 4

        # The power step uses the new noise, which would oscillate if the series lagged behind it.
        powers = values.dot(maps * _precisions(counts, new)[:, None]) / (root * eigenvalues)
        outside = (powers - basis @ (basis.T @ powers))[:, :count]
        gain += (outside**2).sum(0) @ (kept - 1) / 2
        # Shifting the spectrum down makes the modes beyond the block die out sooner.
        powers -= basis @ rotation[:, ::-1] * (0.4 * (eigenvalues[-1] - 1) / eigenvalues)
        basis, noise = np.linalg.qr(powers)[0], new
        # While gains shrink this fast, further digits cost next to nothing.
        if steps.converged(gain / counts.sum()) and not 0 < gain < 0.5 * last_gain:
            break
        last_gain = gain
    return noise, last

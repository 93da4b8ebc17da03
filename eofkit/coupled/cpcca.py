"""Coupled modes: the SVD of the cross-covariance of fields that are partly whitened.

A field with covariance C is multiplied by C^((α − 1)/2). So α = 1 for both fields is maximum
covariance analysis, α = 0 for both is canonical correlation analysis, and (0, 1) is redundancy
analysis: see Swenson (2015), "Continuum power CCA: a unified approach for isolating coupled
modes". Whitening works on the leading PCs, after Barnett and Preisendorfer (1987). For more than
two fields the modes are those of Kettenring's (1971) MAXVAR criterion.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eofkit.coupled.cross_svd import Operand, cross_svd, squared_norm
from eofkit.coupled.sides import Side
from eofkit.errors import EofkitError
from eofkit.linalg.filtered import filtered
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import DEFAULT_MODES, Extra, Factors, Problem
from eofkit.methods.hilbert import Analytic

HETEROGENEOUS = "heterogeneous_covariance"
# A field that was used whole is tested on this many PCs, and its result keeps fewer for the maps.
# The data and their surrogates are treated alike, so the test stays valid.
TESTED_PCS, _KEPT_PCS = 50, 20


@dataclasses.dataclass(frozen=True, eq=False)
class Link:
    """What belongs to a pair of fields, and to neither alone. C is their cross-covariance."""

    deviations: np.ndarray  # 2×k: of the projections on the unit singular vectors.
    overlaps: np.ndarray  # k×k: e C fᴴ, for the weighted patterns e and f of any two modes.
    total: float  # The sum of |C|².

    def mixed(self, left: np.ndarray, right: np.ndarray) -> Link:
        """The link of patterns that are these matrices times the present ones."""
        sizes = [
            np.sqrt(abs(m) ** 2 @ own**2)
            for m, own in zip((left, right), self.deviations, strict=True)
        ]
        return Link(np.array(sizes), left @ self.overlaps @ right.conj().T, self.total)


class Coupling(NamedTuple):
    """What `couple` finds, as arrays. Each list has an item for each field."""

    factors: list[Factors]
    sides: list[Side]  # They hold the number of PCs that was kept.
    link: Link | None  # It is None for more than two fields.
    features: list[np.ndarray]  # See `Basis.features`.


class Basis(NamedTuple):
    """A field as the SVD sees it: its weighted cells, or its whitened PCs."""

    problem: Problem
    transform: Analytic | None
    anomalies: Operand  # The transform has been applied to them.
    leading: Factors | None = None  # The r classical modes that stand for the field.
    scores: Any = None  # n×r: their scores after `transform`, turned to be uncorrelated again.
    turn: Any = None  # r×r: from unit-variance PCs to `scores`.
    gains: Any = None  # r: what whitening multiplies the scores by.

    @classmethod
    def of(cls, problem: Problem, side: Side, leading: Factors | None = None) -> Basis:
        """The basis of the `leading` modes, if those are given, or of as many as `side` says."""
        transform, count = side.transform(problem), side.n_pca
        whole = problem.anomalies if transform is None else filtered(problem.anomalies, transform)
        if leading is None and count is None:
            return cls(problem, transform, whole)
        if leading is None:
            leading = problem.leading(min(problem.anomalies.shape) if count == "all" else count)
        sizes = np.sqrt(leading.variances)
        scores, turn = leading.pcs * sizes, np.diag(sizes)
        if transform is not None:
            scores = transform.apply(scores[:, None])
            left, values, right = np.linalg.svd(scores, full_matrices=False)
            kept = values > 1e-7 * values[0]
            scores, turn = left[:, kept] * values[kept], turn @ right[kept].conj().T
            sizes = values[kept] / math.sqrt(len(scores) - 1)
        return cls(problem, transform, whole, leading, scores, turn, sizes ** (side.alpha - 1))

    @property
    def noise(self) -> float:
        gain = 1.0 if self.transform is None else self.transform.gain
        return gain * self.problem.noise if self.leading is None else 0.0

    def matrix(self, whitened: bool) -> Operand:
        """The samples in this basis."""
        if self.leading is None:
            return self.anomalies.scaled(self.problem.weights)
        return as_matrix(self.scores * self.gains if whitened else self.scores)

    def features(self, modes: int, count: int, compact: Operand | None = None) -> np.ndarray:
        """The whitened PCs on which the leading `modes` are tested: `count`, of a whole field."""
        if self.leading is not None:
            return self.scores * self.gains
        return _rough_scores(compact or self.matrix(whitened=True), max(count, 2 * modes))


def _rough_scores(matrix: Operand, count: int) -> np.ndarray:
    """Nearly the leading scores, by two power steps. They depend on X Xᴴ alone."""
    n, p = matrix.shape
    with serial_blas():
        block = np.random.default_rng(0).standard_normal((n, min(n, p, count + 10)))
        for _ in range(2):
            block = np.linalg.qr(matrix.dot(matrix.tdot(block.conj()).conj()))[0]
        right = matrix.tdot(block.conj()).conj()
        squares, turn = np.linalg.eigh(right.conj().T @ right)
        kept = np.flatnonzero(squares > 1e-14 * squares[-1])[: -count - 1 : -1]
        return block @ (turn[:, kept] * np.sqrt(squares[kept]))


def couple(
    problems: Sequence[Problem], sides: Sequence[Side], sizes: Sequence[Callable]
) -> Coupling:
    """The coupled modes that the first problem's `n_modes` asks for.

    For each field, `sizes` gives the effective sample size of each of n×k PCs.
    """
    first = problems[0]
    freedom = int(sides[0].degrees_of_freedom(min(map(_free_samples, problems))))
    bases = [
        Basis.of(problem, side)
        if side.n_pca is not None or side.alpha == 1
        else _default_basis(problem, side, freedom, own)
        for problem, side, own in zip(problems, sides, sizes, strict=True)
    ]
    sides = [
        dataclasses.replace(side, n_pca=None if basis.leading is None else len(basis.leading))
        for side, basis in zip(sides, bases, strict=True)
    ]
    _refuse_trivial(sides, freedom)
    count = first.n_modes or DEFAULT_MODES
    count = first.anomalies.shape[0] if isinstance(count, str) else count
    compact_forms: Sequence[Operand | None] = [None] * len(bases)
    if len(bases) > 2:
        vectors, scores = _many([basis.scores * basis.gains for basis in bases], count)
        route, total = "direct", 0.0
    else:
        x, y = (basis.matrix(whitened=True) for basis in bases)
        noise = bases[0].noise, bases[1].noise
        found = cross_svd(x, y, count, solver=first.solver, seed=first.seed, noise=noise)
        vectors, scores, route, total = [*found.vectors], [*found.scores], found.route, found.total
        compact_forms = found.compact_forms
    _require_count(vectors[0].shape[1], first.n_modes, sides)

    degrees = len(scores[0]) - 1
    deviations = np.array([np.linalg.norm(series, axis=0) for series in scores]) / degrees**0.5
    pcs = [
        series / np.where(own > 0, own, 1) for series, own in zip(scores, deviations, strict=True)
    ]
    finished = [
        _finish(basis, vectors[i], deviations[i], pcs[i], partner_of(pcs, i), len(bases) > 2)
        for i, basis in enumerate(bases)
    ]
    details = {"solver": route} | ({"fields": str(len(bases))} if len(bases) > 2 else {})
    factors = [dataclasses.replace(own, details=details) for own, _ in finished]
    features = [
        basis.features(len(factors[0]), _KEPT_PCS, own)
        for basis, own in zip(bases, compact_forms, strict=True)
    ]
    if len(bases) > 2:
        return Coupling(factors, sides, None, features)
    if any(side.alpha < 1 for side in sides):
        total = squared_norm(*(basis.matrix(whitened=False) for basis in bases))
    (_, left), (_, right) = finished
    link = Link(deviations, left.conj().T @ right / degrees, total / degrees**2)
    return Coupling(factors, sides, link, features)


def _free_samples(problem: Problem) -> int:
    """The number of samples, less that of the terms that were fitted to them."""
    return problem.anomalies.shape[0] - (0 if problem.vectors is None else len(problem.vectors.T))


def _default_basis(problem: Problem, side: Side, freedom: int, sizes: Callable) -> Basis:
    """A basis of √N PCs, for an effective sample size N.

    The correlation that chance gives, about 2·N^(−1/4), then falls as records grow.
    """

    def count_for(samples: float) -> int:
        least = problem.n_modes if isinstance(problem.n_modes, int) else 1
        return max(1, min(max(math.isqrt(int(samples)), least), freedom // 3))

    leading = problem.leading(count_for(freedom))
    share = np.median(sizes(leading.pcs)) / (_free_samples(problem) + problem.centred)
    return Basis.of(problem, side, leading.take(slice(count_for(freedom * min(share, 1)))))


def _refuse_trivial(sides: Sequence[Side], freedom: int) -> None:
    whitened = sorted(side.n_pca for side in sides if side.alpha == 0)
    if whitened and (whitened[-1] >= freedom or sum(whitened[-2:]) > freedom):
        raise EofkitError(
            f"With {' and '.join(map(str, whitened))} whitened PCs and only {freedom:,} degrees of "
            "freedom in time, the leading correlations would be 1 for any data. Pass a smaller "
            "n_pca, or leave it out, or use a longer record."
        )


def _require_count(found: int, n_modes: Any, sides: Sequence[Side]) -> None:
    if not found:
        raise EofkitError(
            "The fields have no covariance beyond the rounding of their own values, so there are "
            "no coupled modes. Check the variables, the regions and what was removed."
        )
    if isinstance(n_modes, int) and found < n_modes:
        kept = [side.n_pca for side in sides if side.n_pca is not None]
        cause = f", from as few as {min(kept)} PCs of a field (see n_pca)" if kept else ""
        raise EofkitError(
            f"n_modes={n_modes} is more than the rank of the cross-covariance, which is {found}"
            f'{cause}. Ask for at most {found} modes, or for n_modes="all".'
        )


def joint_modes(features: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Leading eigenvalues of the covariances between fields, and the vectors, field by field."""
    widths = [own.shape[1] for own in features]
    joined, owner = np.hstack(features), np.repeat(np.arange(len(widths)), widths)
    between = joined.conj().T @ joined * (owner != owner[:, None]) / (len(joined) - 1)
    values, vectors = np.linalg.eigh(between)
    leading = slice(None, -min(widths) - 1, -1)
    return values[leading], np.split(vectors[:, leading], np.cumsum(widths)[:-1])


def _many(
    features: Sequence[np.ndarray], count: int | float
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    values, vectors = joint_modes(features)
    squares = values[values > 1e-10] ** 2
    if isinstance(count, float):
        count = int(np.searchsorted(np.cumsum(squares), count * squares.sum())) + 1
    vectors = [part[:, : min(count, len(squares))] for part in vectors]
    return vectors, [own @ part for own, part in zip(features, vectors, strict=True)]


def _finish(
    basis: Basis,
    vectors: np.ndarray,
    deviations: np.ndarray,
    pcs: np.ndarray,
    partner: np.ndarray,
    many: bool,
) -> tuple[Factors, np.ndarray]:
    """One field's modes, and the field's projections on their weighted patterns."""
    anomalies, degrees, weights = basis.anomalies, len(pcs) - 1, basis.problem.weights
    homogeneous, heterogeneous = np.split(
        anomalies.tdot(np.hstack([pcs, partner]).conj()).T / degrees, 2
    )
    deviations = np.where(deviations > 0, deviations, 1)
    if basis.leading is None:
        # The second form needs no weights, so it also serves cells of no area.
        patterns = heterogeneous / pair_correlations(pcs, partner)[:, None]
        np.divide((vectors * deviations).conj().T, weights, out=patterns, where=weights > 0)
        projector, projections = vectors * weights[:, None] / deviations, pcs * deviations**2
    else:
        # With more than two fields the vectors are not orthonormal, and this is the regression.
        loadings = vectors * deviations ** (-1 if many else 1) / basis.gains[:, None]
        from_pcs = basis.turn @ loadings / basis.leading.variances[:, None]
        patterns, projections = from_pcs.conj().T @ basis.leading.patterns, basis.scores @ loadings
        to_modes = basis.turn @ (vectors * basis.gains[:, None] / deviations)
        projector = basis.leading.linear_map(weights) @ to_modes
    squares = anomalies.column_squares() / degrees
    long_name = "Covariance of {} with the other field's PC"
    factors = Factors(
        pcs=pcs,
        patterns=patterns,
        variances=np.linalg.norm(patterns * weights, axis=1) ** 2,
        total_variance=float((squares * weights**2).sum()),
        projector=projector if basis.transform is None else None,
        covariances=homogeneous,
        deviations=None if basis.transform is None else np.sqrt(squares),
        extras={HETEROGENEOUS: Extra(("mode", "cell"), heterogeneous, long_name, "{}", odd=True)},
        marginal=many,
        state={} if basis.transform is None else {"projector": projector},
    )
    return factors, projections


def partner_of(pcs: Sequence[np.ndarray], i: int) -> np.ndarray:
    """The other field's PCs, or the mean of the other fields' at unit variance."""
    others = np.sum([own for j, own in enumerate(pcs) if j != i], axis=0)
    return others * np.sqrt(len(others) - 1) / np.linalg.norm(others, axis=0)


def pair_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The correlations between the like columns of two sets of unit-variance PCs."""
    products = np.einsum(
        "ij,ij->j", first.conj(), second, dtype=np.result_type(first, second, float)
    )
    return np.clip(products.real / (len(first) - 1), -1, 1)

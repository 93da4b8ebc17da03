"""What every method is given, and what it gives back. Arrays only."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from eofkit import checks
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.svd import truncated_svd

DEFAULT_MODES = 10


class Extra(NamedTuple):
    """Something that one method adds to its result.

    `dims` are from "sample", "mode" and "cell", in that order. In `units`, ``{}`` stands for the
    field's own. An `odd` extra changes sign with its mode's pattern.
    """

    dims: tuple[str, ...]
    values: np.ndarray
    long_name: str
    units: str = "1"
    odd: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Factors:
    """A fit: the anomalies are approximated by ``pcs @ patterns``."""

    pcs: np.ndarray  # n×k, of unit variance; NaN in rows for which a method has no value.
    patterns: np.ndarray  # k×p in data units, or k×lags×p.
    variances: np.ndarray  # k, weighted.
    total_variance: float
    # p×k, with pcs = anomalies @ projector. None: the patterns are orthogonal, and give it.
    projector: np.ndarray | None = None
    # k×p, of each PC with each cell. None: the PCs are uncorrelated, so these are the patterns.
    covariances: np.ndarray | None = None
    # p: what `covariances` are divided by to give correlations. None: the anomalies' own.
    deviations: np.ndarray | None = None
    # m×p, to add to the coefficients of `Problem.vectors`, if least squares got them wrong.
    correction: np.ndarray | None = None
    lags: np.ndarray | None = None  # In time steps, for the middle axis of the patterns.
    extras: Mapping[str, Extra] = dataclasses.field(default_factory=dict)
    # Whatever `Method.project` needs. It is saved, and never touched when modes are rearranged.
    state: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    # From the PCs that `Method.project` gives to those above. None: they are the same.
    mixing: np.ndarray | None = None
    # The variance of the mode after the last, for a method that gets an estimate of it for free.
    next_variance: float = np.nan
    # Members of `Modes` that mean nothing for this fit, each with the reason.
    lacks: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # How the fit went, for the repr, such as {"solver": "direct"}.
    details: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.variances)

    def take(self, order: Any = slice(None), signs: np.ndarray | None = None) -> Factors:
        """These modes, their PCs times `signs` (or unit phases), with the fit unchanged."""
        count = len(self.variances[order])
        signs = np.ones(count, np.int8) if signs is None else signs

        def along(values: np.ndarray, axis: int, factor: np.ndarray) -> np.ndarray:
            taken = np.moveaxis(values, axis, -1)[..., order]
            narrow = np.result_type(values, np.complex64 if factor.dtype.kind == "c" else np.int8)
            return np.moveaxis(np.multiply(taken, factor, dtype=narrow, casting="unsafe"), -1, axis)

        extras = dict(self.extras)
        for name, extra in self.extras.items():
            if "mode" in extra.dims:
                factor = signs.conj() if extra.odd else np.ones(count, np.int8)
                values = along(extra.values, extra.dims.index("mode"), factor)
                extras[name] = extra._replace(values=values)
        mixing = np.eye(len(self)) if self.mixing is None else self.mixing
        return dataclasses.replace(
            self,
            pcs=along(self.pcs, 1, signs),
            patterns=along(self.patterns, 0, signs.conj()),
            variances=self.variances[order],
            projector=None if self.projector is None else along(self.projector, 1, signs),
            covariances=(
                None if self.covariances is None else along(self.covariances, 0, signs.conj())
            ),
            extras=extras,
            next_variance=np.nan,
            mixing=along(mixing, 1, signs),
        )

    def linear_map(self, weights: np.ndarray) -> np.ndarray:
        """The p×k projector, given or implied."""
        if self.projector is not None:
            return self.projector
        return (self.patterns.conj() * weights * (weights / self.variances[:, None])).T


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """The prepared data. The classical analysis is the SVD of `weighted`."""

    anomalies: Matrix  # n×p, in data units.
    areas: np.ndarray  # a
    scale: np.ndarray  # s
    weights: np.ndarray  # √a/s, and 0 at constant cells.
    # Given the method's name for its error, the rows of each evenly spaced series.
    runs: Callable[[str], list[slice]]
    neighbours: Callable[[], np.ndarray]  # Pairs of columns whose cells adjoin.
    # n×m: climatology, trend and series, whose least-squares fit was subtracted. For `fit` only.
    vectors: np.ndarray | None = None
    noise: float = 0.0  # Singular values below this are the input's rounding.
    centred: bool = True  # False for anomaly=None.
    base: np.ndarray | None = None  # Which rows lie in the base years. For `fit` only.
    n_modes: int | float | str | None = None
    solver: str = "auto"
    seed: int | None = 0

    @property
    def weighted(self) -> Matrix:
        return self.anomalies.scaled(self.weights)

    @property
    def total_variance(self) -> float:
        return float(self.weighted.column_squares().sum() / (self.anomalies.shape[0] - 1))

    @property
    def count(self) -> int:
        """The number of modes asked for, for methods that take an integer only."""
        if isinstance(self.n_modes, int):
            return self.n_modes
        return min(DEFAULT_MODES, *self.anomalies.shape)

    def leading(self, count: int | float) -> Factors:
        """Up to `count` classical modes (fewer if the rank is lower), or a variance fraction."""
        svd = truncated_svd(
            self.anomalies,
            count,
            weights=self.weights,
            solver=self.solver,
            seed=self.seed,
            noise=self.noise,
        )
        if not len(svd.values):
            raise EofkitError(
                "The data vary by no more than the rounding of their own values, so there are no "
                "modes. Check the variable and the region, or use data stored in float64."
            )
        root = np.sqrt(self.anomalies.shape[0] - 1)
        return Factors(
            pcs=svd.left * root,
            patterns=np.divide(svd.projections, root, out=svd.projections),
            variances=(svd.values / root) ** 2,
            total_variance=self.total_variance,
            next_variance=(svd.following / root) ** 2,
            details={"solver": svd.route},
        )

    def eofs(self) -> Factors:
        """The classical modes that `n_modes` asks for."""
        if self.n_modes == "all":
            return self.leading(min(self.anomalies.shape))
        factors = self.leading(self.n_modes if isinstance(self.n_modes, float) else self.count)
        if isinstance(self.n_modes, int) and len(factors) < self.n_modes:
            n, p = self.anomalies.shape
            raise EofkitError(
                f"n_modes={self.n_modes} is more than the rank of the data, which is "
                f"{len(factors)} ({n:,} samples of {p:,} cells). Ask for at most {len(factors)} "
                'modes, or for n_modes="all".'
            )
        return factors


@dataclasses.dataclass(frozen=True)
class Method:
    """The base of all methods. A subclass's fields are its options, and are saved with results."""

    name: ClassVar[str]
    # Whether the leading modes stay the same when more are asked for.
    nested: ClassVar[bool] = True
    # Whether it needs the values as they are: `anomaly` is then None, and centring is refused.
    raw_values: ClassVar[bool] = False
    # Whether a mode and its negative are equally good.
    flips: ClassVar[bool] = True
    # Whether PCs are anomalies times a projector. If not, `project` gives them.
    linear: ClassVar[bool] = True
    # Whether `project` accepts NaN among the anomalies.
    projects_gaps: ClassVar[bool] = False
    takes_complex: ClassVar[bool] = False
    # Whether patterns and variances are on the scale of a link function, and so have no units.
    link_scale: ClassVar[bool] = False
    # What figures call a pattern and its series.
    labels: ClassVar[tuple[str, str]] = ("Mode", "PC")
    # Which of the tests "north", "elbow", "bootstrap", "significance" and "cross_validate" hold.
    tests: ClassVar[tuple[str, ...]] = ()
    # Why the modes must not be rotated, if the method chooses a basis and not only a subspace.
    own_basis: ClassVar[str] = ""

    def _check_number(self, option: str, *span: float, **how: Any) -> None:
        checks.check_number(f"{type(self).__name__} {option}", getattr(self, option), *span, **how)

    def _check_choice(self, option: str, choices: Collection[str | None]) -> None:
        checks.check_choice(f"{type(self).__name__} {option}", getattr(self, option), choices)

    def _check_switch(self, option: str) -> None:
        checks.check_switch(f"{type(self).__name__} {option}", getattr(self, option))

    def _check_stopping(self) -> None:
        """The options that every iterative method has."""
        self._check_number("max_iter", 1, whole=True)
        self._check_number("tol", 0, ends="()")

    def fit(self, problem: Problem) -> Factors:
        raise NotImplementedError

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        """PCs of new anomalies, for the modes as `fit` gave them. Use ``factors.state`` alone."""
        raise NotImplementedError

    def expand(
        self, factors: Factors, pcs: np.ndarray, runs: Callable[[str], list[slice]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two matrices whose product, after `finish`, is the fit to the anomalies."""
        return pcs, factors.patterns

    def finish(self, product: np.ndarray) -> np.ndarray:
        """From any block of that product to data units, such as by an inverse link."""
        return product

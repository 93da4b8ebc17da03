"""PCA in the feature space of a kernel, for variability that lies along a curve.

Schölkopf, Smola and Müller (1998), "Nonlinear component analysis as a kernel eigenvalue problem".
The kernel comes from the n×n Gram matrix of the weighted anomalies. Its modes have no pattern in
data space, so the maps are regressions of the field on the PCs.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.checks import check_choice, check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.matrix import PER_ROW, Matrix
from eofkit.linalg.threads import serial_blas
from eofkit.linalg.tiles import column_squares, spans
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import lowrank
from eofkit.settings import fits_in_memory, in_bytes, require_memory

# The share of the memory budget that the fitted maps, which `project` needs, may take.
_KEPT_SHARE = 0.2
# These are divided by the total variance. The RBF is then as wide as the RMS distance between maps.
_DEFAULT_GAMMA = {"rbf": 0.25, "poly": 1.0}


@dataclasses.dataclass(frozen=True)
class Kernel(Method):
    """Kernel PCA, ``method="kernel"``.

    Parameters
    ----------
    kernel : {"rbf", "poly", "linear"}
        exp(−γ‖x − y‖²), (γ x·y + coef0)^degree or x·y, for weighted anomaly maps x and y.
    gamma : float, optional
        γ, as in scikit-learn. The default is 1/4 ("rbf") or 1 ("poly") over the total variance.
    degree, coef0 : int, float
        The degree and the constant term of the polynomial kernel.
    """

    kernel: str = option("rbf", check_choice, ("rbf", "poly", "linear"))
    gamma: float | None = option(None, check_number, 0, ends="()")
    degree: int = option(3, check_count, 1)
    coef0: float = option(1.0, check_number, 0)

    name = "kernel"
    tests = ("elbow",)
    own_basis = "their maps are regressions, not patterns that make up the field"

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.kernel == "linear"

    def fit(self, problem: Problem) -> Factors:
        if self.linear:
            return problem.eofs()
        n = problem.anomalies.shape[0]
        require_memory(5 * 8 * n**2, f"The kernel of {n:,} samples")
        gamma = self.gamma or _DEFAULT_GAMMA[self.kernel] / problem.total_variance
        matrix = problem.weighted.scaled(np.full(len(problem.weights), np.sqrt(gamma)))
        count = n if isinstance(problem.n_modes, float | str) else problem.count
        values, vectors, means, trace = self._eigenpairs(matrix, count, problem.seed)
        if matrix.dtype == np.float32 and values[-1] < 1e-3 * values[0]:
            matrix = matrix.in_double()
            values, vectors, means, trace = self._eigenpairs(matrix, count, problem.seed)
        # The input's rounding errors alone could give an eigenvalue of this size.
        rounding = trace * problem.noise**2 / (problem.total_variance * (n - 1))
        floor = max(1e-11 * values[0], rounding)
        rank = int(np.count_nonzero(values > floor))
        if rank < (problem.n_modes if isinstance(problem.n_modes, int) else 1):
            raise EofkitError(
                f"The {self.kernel} kernel of these data has only {rank} modes. Ask for at most "
                "that many, or change gamma."
            )
        root = np.sqrt(n - 1)
        values, pcs = values[:rank], vectors[:, :rank] * root
        with serial_blas():
            patterns = problem.anomalies.tdot(pcs).T / (n - 1)
        variances = column_squares((patterns * problem.weights).T)
        kept = _mode_count(problem, variances)
        state, lacks = {}, {}
        if fits_in_memory(matrix.nbytes, _KEPT_SHARE):
            state = {
                "maps": matrix.to_numpy(),
                "coefficients": pcs[:, :kept] / values[:kept],
                "means": means,
                "root_gamma": np.sqrt([gamma]),
            }
        else:
            needed = in_bytes(1.1 * matrix.nbytes / _KEPT_SHARE)
            lacks["project"] = (
                "a kernel compares new maps with the fitted ones, which were too large to keep. "
                f'Fit again with eofkit.set_options(memory="{needed}").'
            )
        extras = {
            "kernel_eigenvalue": Extra(("mode",), values[:kept] / (n - 1), "Feature variance"),
            "kernel_fraction": Extra(("mode",), values[:kept] / trace, "Share of feature variance"),
        }
        return Factors(
            pcs[:, :kept], patterns[:kept], variances[:kept], problem.total_variance,
            extras=extras, state=state, lacks=lacks, details={"gamma": f"{gamma:.4g}"},
        )  # fmt: skip

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        maps, coefficients = factors.state["maps"], factors.state["coefficients"]
        matrix = problem.anomalies.scaled(problem.weights * factors.state["root_gamma"])
        matrix = matrix.astype(np.result_type(maps, matrix.dtype))
        fitted, n = column_squares(maps.T), matrix.shape[0]
        pcs = np.empty((n, coefficients.shape[1]))
        for rows in spans(n, 2**22 // len(maps)):
            part = matrix.select(np.arange(n)[rows])
            inner, squares = part.fold(_inner_products, [PER_ROW, PER_ROW], by_column=[maps.T])
            kernel = self._kernel(inner, squares, fitted) - factors.state["means"]
            # The coefficients sum to 0, which does the rest of the centring.
            pcs[rows] = kernel @ coefficients
        return pcs

    def _kernel(self, inner: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The kernel, up to a constant, from γ x·y, which it overwrites, and each γ‖x‖²."""
        if self.kernel == "rbf":
            inner *= 2
            inner -= rows[:, None]
            inner -= columns
            return np.expm1(np.minimum(inner, 0, out=inner), out=inner)
        inner += self.coef0
        with np.errstate(over="ignore"):
            # Repeated multiplication is many times faster than `**`.
            kernel = inner
            for _ in range(self.degree - 1):
                kernel = kernel * inner
        if not max(kernel.max(), -kernel.min()) < 1e140:
            raise EofkitError("The polynomial kernel overflows. Lower its degree or gamma.")
        return kernel

    def _eigenpairs(
        self, matrix: Matrix, count: int, seed: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The centred kernel's eigenpairs, the column means that it lost, and its trace."""
        if matrix.gram_side == 0:
            gram = matrix.gram()
        else:
            maps = matrix.to_numpy('method="kernel"')
            gram = (maps @ maps.T).astype(float, copy=False)
        squares = gram.diagonal().copy()
        kernel = self._kernel(gram, squares, squares)
        means = kernel.mean(0)
        kernel -= means
        kernel -= (means - means.mean())[:, None]
        n, trace = len(kernel), np.trace(kernel)
        steps = lowrank.Iteration(self.name, 500, 1e-7, "Lower gamma, or ask for fewer modes.")
        with steps:
            values, vectors = lowrank.leading_eigenpairs(
                kernel.__matmul__, np.empty((n, 0)), min(count, n), steps, seed
            )
        return values, vectors - vectors.mean(0), means, trace


def _inner_products(block: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return block @ fitted, column_squares(block.T)


def _mode_count(problem: Problem, variances: np.ndarray) -> int:
    """How many modes `n_modes` asks for."""
    if not isinstance(problem.n_modes, float):
        return len(variances)
    fractions = np.cumsum(variances) / problem.total_variance
    if fractions[-1] < problem.n_modes:
        raise EofkitError(
            f"All modes of this kernel explain {fractions[-1]:.1%} of the field's variance, short "
            f"of n_modes={problem.n_modes}. Ask for less, or for a number of modes."
        )
    return int(np.searchsorted(fractions, problem.n_modes)) + 1

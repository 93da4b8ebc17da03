"""Principal oscillation patterns: the eigenvectors of the best linear step x(t+1) = A·x(t) + noise.

See Hasselmann (1988), "PIPs and POPs", and von Storch, Bürger, Schnur and von Storch (1995),
"Principal oscillation patterns: a review".
"""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.errors import EofkitError
from eofkit.methods.base import Extra, Factors, Method, Problem, option
from eofkit.methods.shared import timeseries
from eofkit.methods.shared.lowrank import shared_variances


@dataclasses.dataclass(frozen=True)
class POP(Method):
    """Principal oscillation patterns, ``method="pop"``, the least damped first.

    A conjugate pair of eigenvectors is one complex mode, and the real part of Σ pcs × eofs is the
    anomaly. `extras` has each mode's ``period`` and ``damping_time``, in time steps.

    Parameters
    ----------
    n_pca : int or float, optional
        How many leading EOFs the model is fitted in, or the fraction of the variance that they
        hold. The default is 20, or one for every five times if that is fewer.
    """

    n_pca: int | float | None = option(None, timeseries.check_n_pca)

    name = "pop"
    labels = ("POP", "Coefficient")
    own_basis = "it would mix oscillations of different periods"
    linear = False

    def fit(self, problem: Problem) -> Factors:
        starts = timeseries.window_starts(problem.runs('method="pop"'), 1)
        eofs = timeseries.leading_eofs(problem, self, len(starts))
        propagator = np.linalg.lstsq(eofs.pcs[starts], eofs.pcs[starts + 1])[0]
        eigenvalues, adjoints, shapes = _normal_modes(propagator)
        pcs = eofs.pcs @ adjoints
        # The fit is Re(pcs @ shapes): two real series for each mode, of which one may be 0.
        parts, weights = np.hstack([adjoints.real, adjoints.imag]), np.sqrt(eofs.variances)
        real_shapes = np.vstack([shapes.real, -shapes.imag])
        shares = shared_variances(eofs.pcs @ parts, real_shapes, parts.T, weights)
        with np.errstate(divide="ignore"):
            period = 2 * np.pi / np.abs(np.angle(eigenvalues))
            damping = 1 / np.log(1 / np.abs(eigenvalues))
        factors = Factors(
            pcs=pcs,
            patterns=shapes @ eofs.patterns,
            variances=shares.reshape(2, -1).sum(0),
            total_variance=eofs.total_variance,
            covariances=adjoints.conj().T @ eofs.patterns,
            extras={
                "period": Extra(("mode",), period, "Period, in time steps"),
                "damping_time": Extra(("mode",), damping, "E-folding time, in time steps"),
            },
            details=eofs.details,
        )
        factors = timeseries.first_modes(factors, problem, self, len(eofs))
        projector = eofs.linear_map(problem.weights) @ adjoints[:, : len(factors)]
        return dataclasses.replace(factors, state={"projector": projector}, mixing=None)

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        return timeseries.project_from_state(factors, problem)


def _normal_modes(propagator: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues, and the maps to and from amplitudes, for ``next = now @ propagator``."""
    eigenvalues, adjoints = (part.astype(complex) for part in np.linalg.eig(propagator))
    if np.linalg.cond(adjoints) > 1e10:
        raise EofkitError(
            "The fitted step has no independent patterns, as happens for a pure trend or pulse. "
            "Remove trends with detrend=, or use fewer EOFs: POP(n_pca=...)."
        )
    # Of each pair, keep the one whose phase grows with time, and let it stand for both.
    shapes = np.linalg.inv(adjoints) * np.where(eigenvalues.imag > 0, 2, 1)[:, None]
    shapes[eigenvalues.imag == 0] = shapes[eigenvalues.imag == 0].real
    order = np.argsort(-np.abs(eigenvalues), kind="stable")
    order = order[eigenvalues.imag[order] >= 0]
    return eigenvalues[order], adjoints[:, order], shapes[order]

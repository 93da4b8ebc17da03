"""What the methods that follow the order of time share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from eofkit.checks import check_count, check_number
from eofkit.errors import EofkitError
from eofkit.linalg.filtered import Filters, filtered
from eofkit.methods.base import DEFAULT_MODES, Factors, Problem

_USUAL_EOFS = 20
_SAMPLES_PER_EOF = 5


def filtered_eofs(problem: Problem, filters: Filters, gain: float) -> Factors:
    """The EOFs of the filtered anomalies, and their projector. `gain` bounds ‖filters‖."""
    matrix: Any = filtered(problem.anomalies, filters)
    if matrix.squares is None:
        matrix = dataclasses.replace(matrix, squares=matrix.column_squares())
    weights = np.tile(problem.weights, filters.copies)
    factors = dataclasses.replace(
        problem, anomalies=matrix, weights=weights, noise=gain * problem.noise
    ).eofs()
    deviations = np.sqrt(matrix.squares / (filters.rows - 1))
    return dataclasses.replace(
        factors, deviations=deviations, state={"projector": factors.linear_map(weights)}
    )


def project_from_state(factors: Factors, problem: Problem) -> np.ndarray:
    """The anomalies times ``state["projector"]``, in float64, which weak modes need."""
    projector, anomalies = factors.state["projector"], problem.anomalies.in_double()
    pairs = np.ascontiguousarray(projector, complex).view(float)
    return np.ascontiguousarray(anomalies.dot(pairs)).view(complex)


def window_starts(runs: Sequence[slice], span: int) -> np.ndarray:
    """The rows whose run goes on for at least `span` more."""
    return np.concatenate([np.arange(run.start, run.stop - span) for run in runs])


def check_n_pca(name: str, n_pca: Any) -> None:
    """Refuse a number of EOFs that is neither a count nor a fraction of the variance."""
    if isinstance(n_pca, float | np.floating):
        check_number(name, n_pca, 0, 1, ends="()")
    else:
        check_count(name, n_pca, 1)


def leading_eofs(problem: Problem, method: Any, samples: int) -> Factors:
    """The leading EOFs in which a model of `samples` lagged pairs is fitted: ``method.n_pca``."""
    asked = method.n_pca
    if asked is None:
        asked = min(_USUAL_EOFS, max(2, samples // _SAMPLES_PER_EOF))
    fraction = isinstance(asked, float | np.floating)
    eofs = problem.leading(float(asked) if fraction else int(asked))
    if len(eofs) >= samples:
        raise EofkitError(
            f'method="{method.name}" cannot fit {len(eofs):,} EOFs to {samples:,} pairs of '
            f"consecutive times. Use a longer record, or fewer EOFs: {type(method).__name__}"
            "(n_pca=...)."
        )
    return eofs


def first_modes(factors: Factors, problem: Problem, method: Any, n_pca: int) -> Factors:
    """The first of the modes found in `n_pca` EOFs, as many as `n_modes` asks for."""
    asked, reached = problem.n_modes, np.cumsum(factors.variances) / factors.total_variance
    if isinstance(asked, float):
        count = int(np.searchsorted(reached, asked)) + 1
    elif isinstance(asked, int):
        count = asked
    else:
        count = len(factors) if asked == "all" else min(len(factors), DEFAULT_MODES)
    if count > len(factors):
        raise EofkitError(
            f'n_modes={asked} is more than method="{method.name}" finds in {n_pca} EOFs: '
            f"{len(factors)} modes, with {reached[-1]:.1%} of the variance. Ask for less, or, if "
            f"the rank of the data allows, for more EOFs: {type(method).__name__}(n_pca=...)."
        )
    details = {**factors.details, "eofs": str(n_pca)}
    return dataclasses.replace(factors.take(slice(count)), details=details)

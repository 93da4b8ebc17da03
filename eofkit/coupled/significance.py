"""The tests of `Coupled`: of its modes, and of the cells in their maps."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import xarray as xr

from eofkit.analysis import inference
from eofkit.analysis.dependence import Dependence, independent_parts
from eofkit.analysis.pvalues import correlation_pvalues
from eofkit.analysis.regression_maps import with_tests
from eofkit.analysis.timeline import dependence
from eofkit.checks import check_count, check_probability, check_seed
from eofkit.coupled import pairing, stepwise
from eofkit.coupled.cpcca import HETEROGENEOUS, TESTED_PCS, Basis, Coupling, partner_of
from eofkit.coupled.fit import CoupledFit, Evidence
from eofkit.coupled.members import singular_values
from eofkit.coupled.sides import Side
from eofkit.errors import EofkitError, warn
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.threads import serial_blas
from eofkit.model.fit import Fit
from eofkit.model.labelling import mode_dim, per_mode
from eofkit.model.projection import training_problem

# The maps' test takes many surrogates only if a few leave some mode in doubt.
_FEW_SURROGATES, _MANY_SURROGATES = 25, 100


def evidence_of(coupling: Coupling, i: int, time: Dependence, anomalies: Matrix) -> Evidence:
    """What the tests of the maps of field `i` will need, once its `anomalies` are gone."""
    pcs = [factors.pcs for factors in coupling.factors]
    series = np.hstack([pcs[i], partner_of(pcs, i)])
    if anomalies.dtype.kind == "c":
        anomalies = anomalies.map(_component, dtype=np.finfo(anomalies.dtype).dtype)
    with serial_blas():
        sizes = time.effective_sizes(_component(series), anomalies)
    sizes = coupling.sides[i].degrees_of_freedom(sizes)
    return Evidence(coupling.features[i], np.array(np.split(sizes, 2), np.float32))


def _component(series: np.ndarray) -> np.ndarray:
    """A real series. Of a complex one it mixes both parts, as either may be 0."""
    return series.real + 0.6 * series.imag if series.dtype.kind == "c" else series


def maps(coupled: CoupledFit, level: float, own: bool) -> tuple[xr.Dataset, ...]:
    """The tested maps of each field, on its `own` PCs or on the other fields'."""
    check_probability("level", level)
    # Each mode's parts in the fitted ones, of which it has several if it was rotated.
    shares = np.abs(cast(np.ndarray, coupled.left.factors.mixing).T) ** 2
    shares /= shares.sum(1, keepdims=True)
    floors = _mode_p_values(coupled, shares, level)
    found, pcs = [], [side.factors.pcs for side in coupled.sides]
    for i, side in enumerate(coupled.sides):
        factors, sizes = side.factors, np.full(side.factors.patterns.shape, np.nan)
        if coupled.evidence:
            sizes = 1 / (shares @ (1 / coupled.evidence[i].sizes[int(not own)].astype(float)))
        covariances = factors.covariances if own else factors.extras[HETEROGENEOUS].values
        on = pcs[i] if own else partner_of(pcs, i)
        found.append(_maps_on(side, on, covariances, sizes, floors, level))
    return tuple(found)


def _mode_p_values(coupled: CoupledFit, shares: np.ndarray, level: float) -> np.ndarray:
    """A mode that mixes several fitted ones has the p-value of the weakest."""
    if not coupled.evidence:
        warn(
            "This result was saved by eofkit 0.1, without what a test of its maps needs, so they "
            "have no p-values and no significant cells. Fit it again to get them."
        )
        return np.full(len(coupled.left), np.nan)
    weakest = ((shares > 0) * np.arange(shares.shape[1])).max(1)
    test = _test(coupled, [own.features for own in coupled.evidence], weakest.max() + 1)
    p_values = test.tail_p_values(_FEW_SURROGATES - 1, test.modes)
    doubtful = np.flatnonzero((level / 10 < p_values) & (p_values < max(0.2, 2 * level)))
    if len(doubtful):
        count = np.clip(math.ceil(2 / level), _MANY_SURROGATES, inference.MOST_RESAMPLES) - 1
        p_values[: doubtful[-1] + 1] = test.tail_p_values(count, doubtful[-1] + 1)
    return np.maximum.accumulate(p_values)[weakest]


def _test(
    coupled: CoupledFit, features: Sequence[np.ndarray], count: int, block: int | None = None
) -> stepwise.Test:
    """Chance covariance is larger only by what was removed from two fields alike."""
    times = [dependence(side.preparation) for side in coupled.sides]
    with serial_blas():
        return stepwise.Test.of(features, sorted(times, key=lambda t: t.freedom)[1], count, block)


def _maps_on(
    side: Fit,
    pcs: np.ndarray,
    covariances: Any,
    sizes: np.ndarray,
    floors: np.ndarray,
    level: float,
) -> xr.Dataset:
    preparation, factors = side.preparation, side.factors
    varying = preparation.deviations > 0
    deviations = preparation.deviations if factors.deviations is None else factors.deviations
    correlations = covariances * (1 / np.where(varying, deviations, np.nan))
    sizes[:, ~varying] = np.nan
    p_values = correlation_pvalues(correlations, sizes, independent_parts(pcs)[:, None])
    correlations *= 1 / np.fmax(np.abs(correlations), 1)  # Rounding can pass 1 by a hair.
    found = {
        "regression": covariances * varying,
        "correlation": correlations,
        "effective_samples": sizes,
        "p_value": p_values,
    }
    return with_tests(preparation.space, mode_dim(side), found, level, floors[:, None])


def significance(
    coupled: CoupledFit,
    data: Sequence[Any],
    n_resamples: int,
    level: float,
    block: int | None,
    seed: int | None,
) -> xr.Dataset:
    """The test of the modes, as `Coupled.significance` describes it."""
    data = data[0] if len(data) == 1 and isinstance(data[0], list | tuple) else data
    if len(data) != len(coupled.sides):
        raise EofkitError(
            f"significance() needs the {len(coupled.sides)} fields that were fitted, and got "
            f"{len(data)}. Pass them in the same order, and n_resamples by its name."
        )
    if coupled.left.rotation:
        raise EofkitError(
            "Rotation shares the covariance out anew, so rotated modes cannot be tested one by "
            "one. Call significance() before rotating, to choose how many to rotate."
        )
    inference.check_level(level, n_resamples)
    check_seed(seed)
    attrs = {"n_resamples": int(n_resamples)}
    if block is not None:
        check_count("block", block, 1, len(coupled.left.preparation.samples) // 2)
        attrs["block"] = int(block)
    at, features = coupled.left.numbers - 1, []
    for i, (side, field) in enumerate(zip(coupled.sides, data, strict=True)):
        part = pairing.fitted_part(field, side.preparation, coupled.lag * (1 if i else -1))
        with training_problem(side.preparation, part) as problem:
            fitted = len(cast(np.ndarray, side.factors.mixing))
            features.append(Basis.of(problem, cast(Side, side.method)).features(fitted, TESTED_PCS))
    test = _test(coupled, features, int(at.max()) + 1, block)
    observed, chance = test.observed(), test.null_values(n_resamples, seed)
    p_values = stepwise.p_values(observed, chance)[at]
    threshold, label = inference.thresholds(chance, level), partial(per_mode, coupled.left)
    units = "1" if coupled.link is None else singular_values(coupled).attrs["units"]
    columns = [
        label(observed[at], "statistic", "Singular value", units),
        label(threshold[at], "threshold", f"Singular value of chance at {level:g}", units),
        label(p_values, "p_value", "p-value"),
        label(p_values <= level, "significant", f"Significant at {level:g}"),
    ]
    chosen = inference.chosen_count(int((p_values <= level).sum()), "Significant modes")
    found: dict[Hashable, Any] = {column.name: column for column in columns} | {"n_modes": chosen}
    return xr.Dataset(found, attrs=attrs)

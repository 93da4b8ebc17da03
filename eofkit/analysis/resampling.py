"""The tests that are handed the data again: bootstrap, red noise and cross-validation."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from eofkit.analysis import bootstrap as blocks
from eofkit.analysis import inference, noise
from eofkit.analysis.timeline import dependence
from eofkit.analysis.validation import prediction_errors
from eofkit.checks import check_count, check_probability, check_seed
from eofkit.errors import EofkitError, warn
from eofkit.methods.base import Problem
from eofkit.model import members
from eofkit.model.fit import Fit
from eofkit.model.labelling import as_maps, named, per_mode
from eofkit.model.projection import training_problem

_FEWEST_SAMPLES = 8
_USUAL_MOST_MODES = 20


def _check(fit: Fit, analysis: str, seed: Any) -> None:
    inference.require_eigenmodes(fit, analysis)
    inference.require_real(fit, analysis)
    check_seed(seed)
    if (n := len(fit.preparation.samples)) < _FEWEST_SAMPLES:
        raise EofkitError(
            f"{analysis}() needs at least {_FEWEST_SAMPLES} samples, and the fit had {n}. Use a "
            "longer record, or north() for a rough guide."
        )


def bootstrap(
    fit: Fit, data: Any, n_resamples: int, confidence: float, block: Any, seed: int | None
) -> xr.Dataset:
    """Intervals for the eigenvalues and patterns, as `Modes.bootstrap` describes them."""
    _check(fit, "bootstrap", seed)
    preparation, pcs = fit.preparation, fit.factors.pcs.astype(float)
    check_count("n_resamples", n_resamples, 2, inference.MOST_RESAMPLES)
    check_probability("confidence", confidence)
    if block is not None:
        check_count("block", block, 1, len(pcs) // 2)
    rescaled = tuple(preparation.space.columns) if preparation.is_dimensionless else ()
    plan = blocks.Plan(
        n_resamples, confidence, block, dependence(preparation),
        None if preparation.options["standardize"] else rescaled,
    )  # fmt: skip
    with training_problem(preparation, data, seed=seed) as problem:
        _require_same_order(fit, problem)
        scores = blocks.leading_scores(problem, fit.ranks.max() + 1)
        found = blocks.bootstrap(problem, pcs, fit.factors.patterns.astype(float), scores, plan)
    variables: dict[Hashable, xr.DataArray] = {}
    for name, fitted, interval in (
        ("eigenvalue", members.eigenvalues(fit), found.eigenvalues),
        ("variance_fraction", members.variance_fraction(fit), found.fractions),
    ):
        variables[name] = fitted
        for end, values in interval._asdict().items():
            long_name = f"{fitted.long_name}, {end} end of the interval"
            variables[f"{name}_{end}"] = per_mode(fit, values, name, long_name, fitted.units)
    long_name = "Mean cosine between resampled and fitted patterns"
    variables["congruence"] = per_mode(fit, found.congruence, "congruence", long_name)
    variables |= named("eofs", members.eofs(fit))
    varying = preparation.deviations > 0
    for name, values, long_name in (
        ("eofs_low", found.patterns.low, "EOF of {}, low end of the interval"),
        ("eofs_high", found.patterns.high, "EOF of {}, high end of the interval"),
        ("eofs_error", found.pattern_errors, "Standard error of the EOF of {}"),
    ):
        variables |= named(name, as_maps(fit, values * varying, name, long_name))
    clear = ((found.patterns.low > 0) | (found.patterns.high < 0)) & varying
    flags = as_maps(fit, clear, "significant", "Whether the interval excludes 0", "1")
    variables |= named("significant", inference.as_flags(flags))
    attrs = {"confidence": float(confidence), "n_resamples": int(n_resamples), "block": found.block}
    return xr.Dataset(variables, attrs=attrs)


def _require_same_order(fit: Fit, problem: Problem) -> None:
    """Data with the fitted variances may still be other data, such as the same ones negated."""
    pcs, patterns = fit.factors.pcs[:, :1], fit.factors.patterns[0]
    found = problem.weighted.tdot(pcs)[:, 0] / (len(pcs) - 1)
    size = np.sqrt(fit.factors.total_variance)
    if np.linalg.norm(found - patterns * problem.weights) > 1e-3 * size:
        raise EofkitError(
            "These are not the values that the modes were fitted to. Pass the same data."
        )


def significance(
    fit: Fit, data: Any, n_resamples: int, level: float, seed: int | None
) -> xr.Dataset:
    """Rule N, as `Modes.significance` describes it."""
    _check(fit, "significance", seed)
    preparation, ranks = fit.preparation, fit.ranks
    inference.check_level(level, n_resamples)
    if preparation.design.anomaly is None:
        raise EofkitError(
            "Red noise has no mean, so it is no test of an uncentred analysis (anomaly=None). "
            'Fit with anomaly="mean".'
        )
    noise.check_size(len(preparation.samples), int(np.count_nonzero(preparation.weights)))
    time = dependence(preparation)
    with training_problem(preparation, data, seed=seed) as problem:
        count = ranks.max() + 1
        # A selected mode is significant only if the modes before it are.
        values, pcs = fit.factors.variances, fit.factors.pcs
        if count > len(fit):
            values, pcs = (leading := problem.leading(count)).variances, leading.pcs
        null = noise.noise_fractions(problem, time, pcs[:, [values.argmax()]], count, n_resamples)
    fractions = np.sort(values)[::-1] / fit.factors.total_variance
    # The margin makes a tie in float32, as with one cell alone, count against significance.
    p_values = (1 + (null >= fractions * (1 - 1e-6)).sum(0)) / (1 + n_resamples)
    thresholds = inference.thresholds(null, level)
    passed = np.logical_and.accumulate(p_values <= level)
    columns = {
        "threshold": (thresholds, "Fraction of variance that red noise seldom exceeds"),
        "p_value": (p_values, "Chance that red noise reaches this fraction"),
        "significant": (passed, "Whether this mode and all before it stand above red noise"),
    }
    variables = {name: per_mode(fit, v[ranks], name, text) for name, (v, text) in columns.items()}
    count = inference.chosen_count(passed[ranks].sum(), "Number of significant modes")
    return xr.Dataset(
        {"variance_fraction": members.variance_fraction(fit), **variables, "n_modes": count},
        attrs={"level": float(level), "n_resamples": int(n_resamples)},
    )


def cross_validate(
    fit: Fit, data: Any, max_modes: int | None, folds: int, seed: int | None
) -> xr.Dataset:
    """The error of each number of modes, as `Modes.cross_validate` describes it."""
    _check(fit, "cross_validate", seed)
    preparation = fit.preparation
    samples = preparation.samples
    if max_modes is not None:
        check_count("max_modes", max_modes, 1)
    if np.count_nonzero(preparation.weights) < 2:
        raise EofkitError("cross_validate() predicts some cells from others, so it needs two.")
    check_count("folds", folds, 2, len(samples))
    most = max_modes or max(_USUAL_MOST_MODES, len(fit))
    time = dependence(preparation)
    # The same times are held out of every member, as members may share a forced signal.
    blocks_of_rows = np.array_split(np.argsort(samples.steps, kind="stable"), folds)
    with training_problem(preparation, data, seed=seed) as problem:
        errors = prediction_errors(problem, time, most, blocks_of_rows)
    best = int(np.argmax(errors <= errors.min() + 1e-9))
    if best == most:
        warn(
            f"The error still falls at {most} modes, as it does for smooth fields with little "
            "noise. Raise max_modes to look further."
        )
    attrs = {"long_name": "Mean squared error, as a fraction of the variance", "units": "1"}
    mode = xr.Variable("mode", np.arange(len(errors)), {"long_name": "Last mode used"})
    return xr.Dataset({
        "error": xr.DataArray(errors, {"mode": mode}, ["mode"], attrs=attrs),
        "n_modes": inference.chosen_count(best, "Number of modes with the least error"),
    })  # fmt: skip

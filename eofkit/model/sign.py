"""The sign of each mode: the same for every solver and layout, or as the user says."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from eofkit.errors import EofkitError
from eofkit.grid.geography import cells_at, describe_point
from eofkit.grid.region import describe_extent
from eofkit.linalg.small import phases
from eofkit.model.fit import Fit, take
from eofkit.prepare.known import series_at
from eofkit.prepare.preparation import Preparation

_LEAST_SKEW = 0.01


def signed(fit: Fit, signs: np.ndarray) -> Fit:
    """The same modes, with their PCs times these signs or unit phases."""
    if not fit.method.flips:
        raise EofkitError(f'Modes of method="{fit.method.name}" have a fixed sign.')
    return take(fit, slice(None), signs)


def oriented(fit: Fit, sign: Mapping[int, Any] | None = None) -> Fit:
    """The same modes with the signs of the rule, and then with those that `sign` asks for."""
    fit = signed(fit, rule_signs(fit)) if fit.method.flips else fit
    return signed(fit, requested_signs(fit, sign)) if sign else fit


def flip_signs(fit: Fit, mode: Any) -> np.ndarray:
    """−1 for the modes with these numbers, and 1 for the others."""
    signs = np.ones(len(fit), np.int8)
    signs[fit.positions(mode)] = -1
    return signs


def rule_signs(fit: Fit) -> np.ndarray:
    """The factor for each PC that makes Σa·e³ positive, or else its first large value."""
    factors, preparation, pcs = fit.factors, fit.preparation, np.nan_to_num(fit.pcs)
    sizes = np.abs(pcs)
    # The margin lets a value of exactly half count, whichever way rounding takes it.
    first = (sizes >= (0.5 - 1e-6) * sizes.max(0)).argmax(0)
    by_time = phases(pcs[first, np.arange(len(factors))].conj())
    if np.iscomplexobj(pcs):
        return by_time
    skews, sums = np.empty((2, len(factors)))
    inverse = 1 / preparation.scale
    for i, pattern in enumerate(factors.patterns.reshape(len(factors), -1, len(inverse))):
        scaled = pattern * (inverse / (np.abs(pattern).max() * inverse.max() or 1.0))
        squares = scaled * scaled * preparation.areas
        # BLAS would wake its threads, which would spin on and slow the next fit.
        skews[i] = np.einsum("lp,lp", squares, scaled)
        sums[i] = np.einsum("lp,lp", squares, np.abs(scaled))
    return np.where(np.abs(skews) > _LEAST_SKEW * sums, np.sign(skews), by_time).astype(np.int8)


def check_request(sign: Any) -> None:
    """Refuse a malformed ``sign=`` before any work is done."""
    if sign is None:
        return
    example = 'sign={1: (65, -20, "-")} or sign={1: series}'
    if not isinstance(sign, Mapping) or not all(isinstance(m, numbers.Integral) for m in sign):
        raise EofkitError(f"sign must map mode numbers to points or series, as in {example}.")
    for rule in sign.values():
        if isinstance(rule, tuple | list) and len(rule) <= 3:
            placed = len(rule) == 3 and all(isinstance(x, numbers.Real) for x in rule[:2])
            if not placed or rule[2] not in ("+", "-", "−") or not abs(rule[0]) <= 90:
                raise EofkitError(f'{rule!r} is not (lat, lon, "+" or "-"), as in {example}.')


def requested_signs(fit: Fit, sign: Mapping[int, Any]) -> np.ndarray:
    """The factor for each PC that gives the signs asked for with ``sign=``."""
    factors, preparation = fit.factors, fit.preparation
    signs = np.ones(len(factors), complex if np.iscomplexobj(factors.pcs) else np.int8)
    for mode, rule in sign.items():
        if mode not in fit.numbers:
            raise EofkitError(f"sign names mode {mode}, but the modes are {fit.numbers.tolist()}.")
        i = int(np.flatnonzero(fit.numbers == mode)[0])
        if isinstance(rule, tuple | list) and len(rule) == 3:
            value = _at_point(factors.patterns[i], preparation, *rule[:2])
            value = value if rule[2] == "+" else -value
        else:
            value = _covariance(factors.pcs[:, i], preparation, rule)
        if value == 0:
            raise EofkitError(f"The sign of mode {mode} cannot be set there: the mode is 0.")
        signs[i] = value / abs(value)
    return signs


def _at_point(pattern: np.ndarray, preparation: Preparation, lat: float, lon: float) -> Any:
    """The first field's value at a point, at lag 0, averaged over any levels."""
    field, at = preparation.space.parts()[0]
    found = cells_at(field.mask, lat, lon)
    cells = found[field.mask.values]
    if not cells.any():
        extent = describe_extent(field.geography)
        cause = "is masked, or outside the region" if found.any() else f"lies outside {extent}"
        raise EofkitError(
            f"The sign point {describe_point(lat, lon)} {cause}. Choose a point where "
            f"{field.name} has data."
        )
    return pattern.reshape(-1, pattern.shape[-1])[0, at][cells].mean()


def _covariance(pc: np.ndarray, preparation: Preparation, rule: Any) -> Any:
    series = series_at(rule, preparation.samples, "The sign series")
    both = np.isfinite(series).all(1) & np.isfinite(pc)
    if series.shape[1] != 1 or both.sum() < 3:
        raise EofkitError(
            "The sign series must be one series that shares at least three times with the data; "
            f"it has {series.shape[1]}, and shares {both.sum()}."
        )
    return pc[both].conj() @ (series[both, 0] - series[both, 0].mean())

"""The measures of coupling. Each public function is the member of `Coupled` that has its name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xarray as xr

from eofkit.coupled.cpcca import HETEROGENEOUS, pair_correlations
from eofkit.coupled.fit import CoupledFit
from eofkit.errors import EofkitError
from eofkit.model.labelling import mode_dim, per_mode, variance_units


def pc_correlation(coupled: CoupledFit) -> xr.DataArray:
    """The correlation of each mode's two PCs, or its mean over all pairs of fields."""
    pairs = _correlations(coupled)[:, *np.triu_indices(len(coupled.sides), 1)]
    return per_mode(coupled.left, pairs.mean(1), "pc_correlation", "Correlation of the PCs")


def pairwise_correlation(coupled: CoupledFit) -> xr.DataArray:
    """The correlation of each mode's PCs for every two fields, which count from 1."""
    numbers = np.arange(1, len(coupled.sides) + 1)
    coords = mode_dim(coupled.left) | {"field": numbers, "other_field": numbers}
    attrs = {"long_name": "Correlation of the PCs", "units": "1"}
    return xr.DataArray(_correlations(coupled), coords, [*coords], "pairwise_correlation", attrs)


def singular_values(coupled: CoupledFit) -> xr.DataArray:
    """The singular values of the weighted, whitened cross-covariance; for CCA, correlations."""
    link = coupled.require_pair("singular_values")
    if coupled.left.rotation:
        raise EofkitError("Rotated modes have no singular values. See squared_covariance.")
    values = pc_correlation(coupled).values * link.deviations.prod(0)
    units = _units(coupled, coupled.alphas)
    return per_mode(coupled.left, values, "singular_values", "Singular value", units)


def squared_covariance(coupled: CoupledFit) -> xr.DataArray:
    """The sum of squares of the weighted cross-covariance that each mode holds on its own."""
    coupled.require_pair("squared_covariance")
    (left, right), units = coupled.sides, _units(coupled, [2, 2])
    values = pc_correlation(coupled).values ** 2 * left.factors.variances * right.factors.variances
    return per_mode(left, values, "squared_covariance", "Squared covariance", units)


def total_squared_covariance(coupled: CoupledFit) -> xr.DataArray:
    """The squared covariance of all modes, kept or not, of the fields as `n_pca` cut them."""
    total = coupled.require_pair("total_squared_covariance").total
    attrs = {"long_name": "Total squared covariance", "units": _units(coupled, [2, 2])}
    return xr.DataArray(total, name="total_squared_covariance", attrs=attrs)


def squared_covariance_fraction(coupled: CoupledFit) -> xr.DataArray:
    """The share of the squared covariance that goes if the mode is taken from both fields.

    For MCA this is σ²/Σσ². The shares of other modes overlap, and need not add up to 1.
    """
    link = coupled.require_pair(name := "squared_covariance_fraction")
    shared = pc_correlation(coupled).values * link.overlaps.diagonal().real
    values = np.clip((2 * shared - squared_covariance(coupled).values) / link.total, 0, 1)
    return per_mode(coupled.left, values, name, "Squared covariance fraction")


def redundancy(coupled: CoupledFit) -> xr.DataArray:
    """The share of the right field's variance that each left PC explains."""
    coupled.require_pair("redundancy")
    left, right = coupled.sides
    weighted = right.factors.extras[HETEROGENEOUS].values * right.preparation.weights
    values = np.linalg.norm(weighted, axis=1) ** 2 / right.factors.total_variance
    return per_mode(left, values, "redundancy", "Fraction of variance predicted")


def _correlations(coupled: CoupledFit) -> np.ndarray:
    pcs = [side.factors.pcs for side in coupled.sides]
    return np.array([[pair_correlations(a, b) for a in pcs] for b in pcs]).T


def _units(coupled: CoupledFit, powers: Sequence[float]) -> str:
    """The product of the fields' units, each to its power."""
    parts = []
    for side, power in zip(coupled.sides, powers, strict=True):
        if power and (unit := variance_units(side, root=True)) != "1":
            bracketed = unit if unit.isalpha() else f"({unit})"
            parts.append(unit if power == 1 else f"{bracketed}^{power:g}")
    return " ".join(parts) or "1"

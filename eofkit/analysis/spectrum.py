"""What the eigenvalues alone say: their errors (North et al., 1982) and the scree's elbow."""

from __future__ import annotations

import math

import numpy as np
import xarray as xr

from eofkit.analysis import inference
from eofkit.analysis.dependence import independent_parts
from eofkit.analysis.timeline import dependence
from eofkit.checks import check_switch
from eofkit.errors import EofkitError, warn
from eofkit.model import members
from eofkit.model.fit import Fit
from eofkit.model.labelling import per_mode, variance_units

_SHORTEST_SCREE = 10
_CLIFF = 2.0


def eigenvalues(fit: Fit) -> np.ndarray:
    """The eigenvalues of all the modes that were fitted, and of the next; NaN where unknown."""
    if fit.scree is not None:
        return fit.scree.variances
    ranks = fit.ranks
    values = np.full(ranks.max() + 2, np.nan)
    values[ranks] = fit.factors.variances
    return values


def known_pcs(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The ranks and the PCs of all the modes that were fitted, as far as they are known."""
    if fit.scree is None:
        return fit.ranks, fit.factors.pcs
    return np.arange(fit.scree.pcs.shape[1]), fit.scree.pcs


def neighbours(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """For each mode, the eigenvalues before and after its own, at their closest where unknown."""
    values, ranks = eigenvalues(fit), fit.ranks
    left = max(fit.factors.total_variance - np.nansum(values), 0)
    before = np.append(np.inf, values)[ranks]
    return np.fmax(before, values[ranks]), np.where(
        np.isnan(values[ranks + 1]), np.minimum(values[ranks], left), values[ranks + 1]
    )


def north(fit: Fit, effective: bool = True) -> xr.Dataset:
    """The eigenvalues' errors and groups, as `Modes.north` describes them."""
    inference.require_eigenmodes(fit, "north")
    check_switch("effective", effective)
    factors, ranks, values = fit.factors, fit.ranks, eigenvalues(fit)
    known, pcs = known_pcs(fit)
    sizes, shares = np.full((2, len(values)), np.nan)
    if effective:
        sizes[known] = dependence(fit.preparation).variance_sizes(pcs)
    else:
        sizes[known] = fit.method.degrees_of_freedom(np.isfinite(pcs).sum(0))
    shares[known] = np.sqrt(2 / (independent_parts(pcs) * sizes[known]))
    groups, separated = _groups(fit, values, shares)
    units, total = variance_units(fit), factors.total_variance
    errors = factors.variances * shares[ranks]
    columns = {
        "eigenvalue": (factors.variances, "Eigenvalue", units),
        "error": (errors, "Standard error of the eigenvalue", units),
        "variance_fraction": (factors.variances / total, "Fraction of variance", "1"),
        "variance_fraction_error": (errors / total, "That error as a fraction of variance", "1"),
        "effective_samples": (sizes[ranks], "Number of independent samples", "1"),
        "group": (groups, "Group of modes whose error bars overlap", "1"),
        "separated": (separated, "Whether the mode is known to stand apart from all others", "1"),
    }
    return xr.Dataset({name: per_mode(fit, v, name, *rest) for name, (v, *rest) in columns.items()})


def _groups(fit: Fit, values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each mode's group, and whether it stands alone.

    `shares` are the relative errors. A neighbour without one is given the mode's own.
    """
    lows = np.fmin.accumulate(values * (1 - shares))
    highs = np.fmax.accumulate((values * (1 + shares))[::-1])[::-1]
    apart = np.append(True, ~(lows[:-1] <= highs[1:]))
    ranks, (before, after) = fit.ranks, neighbours(fit)
    own, share = values[ranks], shares[ranks]
    clear = apart[ranks] & apart[ranks + 1] & (before > own)
    clear &= ~np.isnan(shares[ranks + 1]) | (after * (1 + share) < lows[ranks])
    return np.cumsum(apart)[ranks], clear


def elbow(fit: Fit) -> xr.Dataset:
    """The bend of the scree, as `Modes.elbow` describes it."""
    inference.require_eigenmodes(fit, "elbow")
    ranks, preparation = fit.ranks, fit.preparation
    if len(fit) < 3 or ranks.max() >= len(fit):
        raise EofkitError(
            f"elbow() needs at least the three leading modes, with none left out, and these are "
            f"{fit.numbers.tolist()}. Fit more modes, such as n_modes=20."
        )
    total, values = fit.factors.total_variance, -np.sort(-eigenvalues(fit))
    values = values[~np.isnan(values)]
    # The line depends on the first eigenvalue and the total alone, not on how many were fitted.
    length = max(_SHORTEST_SCREE, 2 * total / values[0])
    depths = 1 - np.arange(len(values)) / length - values / values[0]
    # Cliffs count only under the line, and not where the last eigenvalues plunge towards 0.
    rank = min(len(preparation.samples), len(preparation.space))
    sound = values[: max(4, min(int(length) + 1, rank // 2))]
    cliffs = np.flatnonzero(sound[:-1] > _CLIFF * sound[1:]) + 1
    kept = max(int(depths.argmax()), cliffs.max(initial=0))
    needed = math.ceil(length * (1 - depths.max()))
    if len(values) < needed and kept >= len(values) - 2 and values.sum() < total * (1 - 1e-6):
        warn(
            f"The scree still falls steeply at mode {len(values) - 1}, so its elbow may lie "
            f"beyond. Fit {needed} modes to be sure."
        )
    order = np.argsort(np.argsort(-fit.factors.variances, kind="stable"))
    long_name = "Depth below the line, as a share of the first eigenvalue"
    return xr.Dataset({
        "eigenvalue": members.eigenvalues(fit),
        "depth": per_mode(fit, depths[order], "depth", long_name),
        "n_modes": inference.chosen_count(kept, "Number of modes before the elbow"),
    })  # fmt: skip

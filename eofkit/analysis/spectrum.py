"""What the eigenvalues alone say: their errors (North et al., 1982) and the scree's elbow."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from eofkit.analysis import inference as sampling
from eofkit.analysis.dependence import independent_parts
from eofkit.checks import check_switch
from eofkit.errors import EofkitError, warn

if TYPE_CHECKING:
    from eofkit.modes.result import Modes

_SHORTEST_SCREE = 10
_CLIFF = 2.0


def eigenvalues(modes: Modes) -> np.ndarray:
    """Those of all the modes that were fitted, and of the next. NaN is unknown."""
    if modes._scree is not None:
        return modes._scree.variances
    ranks = sampling.ranks(modes)
    values = np.full(ranks.max() + 2, np.nan)
    values[ranks] = modes._factors.variances
    return values


def known_pcs(modes: Modes) -> tuple[np.ndarray, np.ndarray]:
    """The ranks and the PCs of all the modes that were fitted, as far as they are known."""
    if modes._scree is None:
        return sampling.ranks(modes), modes._factors.pcs
    return np.arange(modes._scree.pcs.shape[1]), modes._scree.pcs


def neighbours(modes: Modes) -> tuple[np.ndarray, np.ndarray]:
    """For each mode, the eigenvalues before and after its own, at their closest where unknown."""
    values, ranks = eigenvalues(modes), sampling.ranks(modes)
    left = max(modes._factors.total_variance - np.nansum(values), 0)
    before = np.append(np.inf, values)[ranks]
    return np.fmax(before, values[ranks]), np.where(
        np.isnan(values[ranks + 1]), np.minimum(values[ranks], left), values[ranks + 1]
    )


def north(modes: Modes, effective: bool) -> xr.Dataset:
    sampling.require_eigenmodes(modes, "north")
    check_switch("effective", effective)
    factors, ranks, values = modes._factors, sampling.ranks(modes), eigenvalues(modes)
    known, pcs = known_pcs(modes)
    sizes, shares = np.full((2, len(values)), np.nan)
    if effective:
        sizes[known] = sampling.dependence(modes._preparation).variance_sizes(pcs)
    else:  # An analytic signal holds no more than its real part does.
        sizes[known] = np.isfinite(pcs).sum(0) / (2 if modes.method.name == "hilbert" else 1)
    shares[known] = np.sqrt(2 / (independent_parts(pcs) * sizes[known]))
    groups, separated = _groups(modes, values, shares)
    units, total = modes._variance_units(), factors.total_variance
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
    return xr.Dataset(
        {name: modes._per_mode(v, name, *rest) for name, (v, *rest) in columns.items()}
    )


def _groups(modes: Modes, values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`shares` are the relative errors. A neighbour without one is given the mode's own."""
    lows = np.fmin.accumulate(values * (1 - shares))
    highs = np.fmax.accumulate((values * (1 + shares))[::-1])[::-1]
    apart = np.append(True, ~(lows[:-1] <= highs[1:]))
    ranks, (before, after) = sampling.ranks(modes), neighbours(modes)
    own, share = values[ranks], shares[ranks]
    clear = apart[ranks] & apart[ranks + 1] & (before > own)
    clear &= ~np.isnan(shares[ranks + 1]) | (after * (1 + share) < lows[ranks])
    return np.cumsum(apart)[ranks], clear


def elbow(modes: Modes) -> xr.Dataset:
    sampling.require_eigenmodes(modes, "elbow")
    ranks, preparation = sampling.ranks(modes), modes._preparation
    if len(modes) < 3 or ranks.max() >= len(modes):
        raise EofkitError(
            f"elbow() needs at least the three leading modes, with none left out, and these are "
            f"{modes._numbers.tolist()}. Fit more modes, such as n_modes=20."
        )
    total, values = modes._factors.total_variance, -np.sort(-eigenvalues(modes))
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
    order = np.argsort(np.argsort(-modes._factors.variances, kind="stable"))
    long_name = "Depth below the line, as a share of the first eigenvalue"
    return xr.Dataset({
        "eigenvalue": modes.eigenvalues,
        "depth": modes._per_mode(depths[order], "depth", long_name, "1"),
        "n_modes": sampling.chosen_count(kept, "Number of modes before the elbow"),
    })  # fmt: skip

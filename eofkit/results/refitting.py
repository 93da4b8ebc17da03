"""Tests of a field on PCs that were chosen from it.

Such a PC leans towards whatever varied most by chance. To first order (Anderson, 1963), the error
of a pattern with eigenvalue λ along a mode with eigenvalue μ is λ/|λ − μ| times that for a given
PC. The nearest neighbour bounds this, so the samples count for ((λ − μ)/λ)² of themselves.
"""

from __future__ import annotations

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.labels import spread
from eofkit.grid.matching import values_on
from eofkit.grid.space import Field
from eofkit.linalg.matrix import Matrix
from eofkit.prepare.fitted import Preparation
from eofkit.prepare.survey import time_basis
from eofkit.results import sampling, spectrum
from eofkit.results.modes import Modes

# What is left between a field and the fitted one, after another climatology or a coarser packing.
_UNLIKE, _MOST_UNLIKE = 0.01, 0.25


def independent_shares(
    modes: Modes, preparation: Preparation, anomalies: Matrix, pcs: np.ndarray
) -> np.ndarray | None:
    """k×p: the share of its samples that each cell's test may count; NaN if it has no test.

    It is None if no field is a fitted one. `pcs` are at the rows of `anomalies`, or NaN.
    """
    shares = None
    rows = np.isfinite(pcs).all(1)
    pairs = _same_cells(modes._preparation, preparation)
    if not pairs or rows.sum() < 4 or "correlations" in modes._factors.lacks:
        return None
    # The field has a climatology of its own, which the PCs lose too.
    vectors = preparation.design.vectors(preparation.samples, preparation.series)[rows]
    basis = time_basis(vectors) / np.sqrt(len(vectors))
    pcs = pcs[rows] - basis @ (basis.T @ pcs[rows])
    pcs /= np.linalg.norm(pcs, axis=0).clip(1e-300)
    anomalies = anomalies.select(rows)
    for at, fitted, own in pairs:
        if _gives_the_pcs(modes, anomalies, pcs, fitted, own) or _gives_the_maps(
            modes, anomalies, pcs, fitted, own
        ):
            shares = np.ones((len(modes), len(preparation.space))) if shares is None else shares
            shares[:, at] = _squared_gaps(modes)[:, None]
    return shares


def comment(shares: np.ndarray) -> str:
    """What `independent_shares` did to the tests, for the result's attributes."""
    cause = "The PCs were chosen from this field, "
    if np.isnan(shares).any():
        return cause + "and only unrotated EOFs have a test for that, so its p-values are NaN."
    return cause + "so its tests count fewer samples, the closer the neighbouring eigenvalues are."


def _squared_gaps(modes: Modes) -> np.ndarray:
    if "bootstrap" not in modes.method.tests or sampling.ROTATION in modes._factors.details:
        return np.full(len(modes), np.nan)
    (before, after), own = spectrum.neighbours(modes), modes._factors.variances
    return (np.minimum(before - own, own - after) / own).clip(0) ** 2


def _same_cells(fit: Preparation, other: Preparation) -> list[tuple[slice, np.ndarray, np.ndarray]]:
    """For fields of which one has all cells of the other: the columns of `other`'s field, and
    those of the common cells in each."""
    pairs = []
    for first, fitted_at in fit.space.parts():
        for second, at in other.space.parts():
            theirs = _columns_in(second, first)
            mine: np.ndarray | None = np.arange(len(first.cells))
            if theirs is None:
                mine, theirs = _columns_in(first, second), np.arange(len(second.cells))
            if mine is not None and (both := (mine >= 0) & (theirs >= 0)).any():
                pairs.append((at, mine[both] + fitted_at.start, theirs[both] + at.start))
    return pairs


def _columns_in(whole: Field, part: Field) -> np.ndarray | None:
    """The column in `whole` of each cell of `part`, or −1; None if the grids do not match."""
    numbers: xr.DataArray = whole.mask.copy(
        data=spread(np.arange(len(whole.cells)), whole.mask.values, -1)
    )
    try:
        found = values_on(part.mask, numbers, "the field")
    except EofkitError:
        return None
    return found[0] if len(found) == 1 else None


def _gives_the_pcs(
    modes: Modes, anomalies: Matrix, pcs: np.ndarray, fitted: np.ndarray, own: np.ndarray
) -> bool:
    """This finds the fitted field over any period."""
    if not modes.method.linear or len(fitted) < len(modes._preparation.space):
        return False
    projector = np.zeros((anomalies.shape[1], len(modes)))
    projector[own] = modes._factors.linear_map(modes._preparation.weights)[fitted]
    found = anomalies.dot(projector)
    found -= found.mean(0)
    unexplained = found - pcs * (found * pcs).sum(0)
    return bool(((unexplained**2).sum(0) < _UNLIKE**2 * (found**2).sum(0)).any())


def _gives_the_maps(
    modes: Modes, anomalies: Matrix, pcs: np.ndarray, fitted: np.ndarray, own: np.ndarray
) -> bool:
    """This finds any part of the fitted field, for any method."""
    factors, deviations = modes._factors, modes._preparation.deviations[fitted]
    covariances = factors.patterns if factors.covariances is None else factors.covariances
    if factors.lags is not None:
        covariances = covariances[:, np.abs(factors.lags).argmin()]
    expected = covariances[:, fitted] / np.where(deviations > 0, deviations, np.inf)
    sizes = np.sqrt(anomalies.column_squares()[own])
    found = anomalies.tdot(pcs)[own].T / np.where(sizes > 0, sizes, np.inf)
    # The maps of a shorter period differ by sampling.
    allowed = min(_UNLIKE + max(len(factors.pcs) / len(pcs) - 1, 0), _MOST_UNLIKE)
    return bool(((found - expected) ** 2).sum() < allowed * (expected**2).sum())

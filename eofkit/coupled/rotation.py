"""Rotating the patterns of both fields together (Cheng and Dunkerton, 1995)."""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.analysis.orthomax import rotation
from eofkit.analysis.rotation import mixed
from eofkit.checks import check_count
from eofkit.coupled.cpcca import HETEROGENEOUS
from eofkit.coupled.fit import CoupledFit, oriented, take
from eofkit.coupled.members import singular_values, squared_covariance
from eofkit.errors import EofkitError
from eofkit.model.fit import Fit, as_fit


def rotate(
    coupled: CoupledFit, n_modes: int | None, kind: str, kaiser: bool, weighted: bool, power: float
) -> CoupledFit:
    """The rotated modes, as `Coupled.rotate` describes them."""
    coupled.require_pair("rotation")
    if coupled.left.rotation:
        raise EofkitError("These modes are rotated already. Rotate the ones that were fitted.")
    count = len(coupled.left) if n_modes is None else n_modes
    check_count("n_modes", count, 1, len(coupled.left))
    coupled = take(coupled, np.arange(count))
    link = coupled.require_pair("rotation")
    # The singular vectors times the roots of the singular values, as multiples of the patterns.
    sizes = np.sqrt(singular_values(coupled).values) / link.deviations
    loadings, shares = [], []
    for side, size in zip(coupled.sides, sizes, strict=True):
        own = side.preparation
        unit = own.weights if not weighted else np.sqrt(own.areas.sum()) / own.scale
        loadings.append((side.factors.patterns * unit).T * size)
        shares.append(own.areas / own.areas.sum())
    if min(coupled.alphas) < 1:
        # Whitening leaves the fields' units in the loadings, where they would decide the matter.
        loadings = [
            part / np.linalg.norm(part.T * np.sqrt(share if weighted else 1))
            for part, share in zip(loadings, shares, strict=True)
        ]
    turn = rotation(
        np.vstack(loadings), kind, kaiser=kaiser, power=power,
        weights=np.concatenate(shares) if weighted else None,
    )  # fmt: skip
    mixes = []
    for side, size in zip(coupled.sides, sizes, strict=True):
        mix = np.linalg.inv(turn.T * size)
        pcs = side.factors.pcs
        mixes.append(mix * np.sqrt(len(pcs) - 1) / np.linalg.norm(pcs @ mix, axis=0))
    sides = tuple(
        _turned(side, mixes[i], mixes[1 - i], kind) for i, side in enumerate(coupled.sides)
    )
    link = link.mixed(np.linalg.inv(mixes[0]), np.linalg.inv(mixes[1]))
    coupled = dataclasses.replace(coupled, sides=sides, link=link)
    order = np.argsort(-squared_covariance(coupled).values, kind="stable")
    return oriented(take(coupled, order, numbers=coupled.left.numbers))


def _turned(side: Fit, mix: np.ndarray, other: np.ndarray, kind: str) -> Fit:
    """The same fit in the PCs ``pcs @ mix``. The other field's PCs are mixed by `other`."""
    factors, extra = mixed(side, mix, oblique=True), side.factors.extras[HETEROGENEOUS]
    factors = dataclasses.replace(
        factors,
        variances=np.linalg.norm(factors.patterns * side.preparation.weights, axis=1) ** 2,
        extras={HETEROGENEOUS: extra._replace(values=other.conj().T @ extra.values)},
    )
    title = f"Rotated {side.title}"
    return as_fit(factors, side.preparation, side.method, title=title, rotation=kind)

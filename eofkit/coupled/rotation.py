"""The members of `Coupled` that predict and rotate."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from eofkit.analysis import inference as sampling
from eofkit.analysis.orthomax import rotation
from eofkit.checks import check_count
from eofkit.coupled import pairing
from eofkit.coupled.cpcca import HETEROGENEOUS
from eofkit.errors import EofkitError
from eofkit.grid.periods import with_period
from eofkit.grid.samples import find_samples, time_last
from eofkit.methods.base import Factors
from eofkit.modes.result import Modes, _like_input

if TYPE_CHECKING:
    from eofkit.coupled.result import Coupled


def predicted_pcs(coupled: Coupled, pcs: xr.DataArray) -> xr.DataArray:
    """The right field's PCs, at its times, from the left field's `pcs`."""
    left, right = coupled.fields
    fitted = [side._factors.pcs.astype(np.result_type(pcs.dtype, float)) for side in (left, right)]
    slopes = np.linalg.lstsq(fitted[0], fitted[1], rcond=1e-6)[0]
    values = (pcs.values - left._preparation.pc_shift(fitted[0])) @ slopes
    values = _like_input(values + right._preparation.pc_shift(fitted[1]), right._preparation)
    predicted = pcs.copy(data=values).assign_attrs(long_name="Predicted principal component")

    mine, theirs = left._preparation.samples, right._preparation.samples
    dims = time_last(pcs, pcs.dims[:-1])
    clock = find_samples(pcs, dims)[0].placed_like(mine).clock
    if clock is None or mine.clock is None or theirs.clock is None:
        return predicted
    times = pairing.paired_times(clock, mine.clock, theirs.clock, coupled.lag)
    name = theirs.dims[-1]
    old = [key for key, coord in pcs.coords.items() if coord.dims == dims[-1:]]
    predicted = predicted.drop_vars(old)
    time = with_period(
        xr.Variable(name, times) if dims else xr.Variable((), times[0]), theirs.clock
    )
    return predicted.rename(dict.fromkeys(dims[-1:], name)).assign_coords({name: time})


def rotated(
    coupled: Coupled, n_modes: int | None, kind: str, kaiser: bool, weighted: bool, power: float
) -> Coupled:
    """The rotated modes, in no set order and with no set signs."""
    if coupled._is_rotated:
        raise EofkitError("These modes are rotated already. Rotate the ones that were fitted.")
    count = len(coupled) if n_modes is None else n_modes
    check_count("n_modes", count, 1, len(coupled))
    coupled = coupled._taken(np.arange(count), numbers=np.arange(1, count + 1))
    link = coupled._pair("rotation")
    # The singular vectors times the roots of the singular values, as multiples of the patterns.
    sizes = np.sqrt(coupled.singular_values.values) / link.deviations
    loadings, shares = [], []
    for side, size in zip(coupled.fields, sizes, strict=True):
        own = side._preparation
        unit = own.weights if not weighted else np.sqrt(own.areas.sum()) / own.scale
        loadings.append((side._factors.patterns * unit).T * size)
        shares.append(own.areas / own.areas.sum())
    if coupled.left.method.alpha < 1 or coupled.right.method.alpha < 1:  # type: ignore[attr-defined]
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
    for side, size in zip(coupled.fields, sizes, strict=True):
        mix = np.linalg.inv(turn.T * size)
        pcs = side._factors.pcs
        mixes.append(mix * np.sqrt(len(pcs) - 1) / np.linalg.norm(pcs @ mix, axis=0))
    title = f"Rotated {coupled._title}"
    fields = tuple(
        dataclasses.replace(side, _factors=_mixed(side, mix, other, kind), _title=title)
        for side, mix, other in zip(coupled.fields, mixes, mixes[::-1], strict=True)
    )
    link = link.mixed(np.linalg.inv(mixes[0]), np.linalg.inv(mixes[1]))
    return dataclasses.replace(coupled, fields=fields, _link=link, _title=title)


def _mixed(side: Modes, mix: np.ndarray, other: np.ndarray, kind: str) -> Factors:
    """The same fit in the PCs ``pcs @ mix``. The other field's PCs are mixed by `other`."""
    factors, preparation = side._factors, side._preparation
    patterns, extra = np.linalg.solve(mix, factors.patterns), factors.extras[HETEROGENEOUS]
    return dataclasses.replace(
        factors,
        pcs=_like_input(factors.pcs @ mix, preparation),
        patterns=_like_input(patterns, preparation),
        variances=np.linalg.norm(patterns * preparation.weights, axis=1) ** 2,
        projector=None if factors.projector is None else factors.projector @ mix,
        covariances=mix.conj().T @ factors.covariances,
        extras={HETEROGENEOUS: extra._replace(values=other.conj().T @ extra.values)},
        mixing=factors.mixing @ mix,
        details={**factors.details, sampling.ROTATION: kind},
    )

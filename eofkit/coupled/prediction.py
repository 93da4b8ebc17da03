"""Predicting the right field's PCs from the left field's."""

from __future__ import annotations

import numpy as np
import xarray as xr

from eofkit.coupled import pairing
from eofkit.coupled.fit import CoupledFit
from eofkit.grid.periods import with_period
from eofkit.grid.samples import find_samples, time_last


def predicted_pcs(coupled: CoupledFit, pcs: xr.DataArray) -> xr.DataArray:
    """The right field's PCs, at its times, from the left field's `pcs`."""
    left, right = coupled.sides
    fitted = [side.factors.pcs.astype(np.result_type(pcs.dtype, float)) for side in (left, right)]
    slopes = np.linalg.lstsq(fitted[0], fitted[1], rcond=1e-6)[0]
    values = (pcs.values - left.preparation.pc_shift(fitted[0])) @ slopes
    values = right.preparation.like_input(values + right.preparation.pc_shift(fitted[1]))
    predicted = pcs.copy(data=values).assign_attrs(long_name="Predicted principal component")

    mine, theirs = left.preparation.samples, right.preparation.samples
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

"""Writing NetCDF files, and reading back those that were written."""

from __future__ import annotations

import os
from collections.abc import Hashable
from pathlib import Path

import xarray as xr

from eofkit.errors import unreadable
from eofkit.outputs.drafts import replacing
from eofkit.outputs.kinds import Kind
from eofkit.outputs.signals import postponed

_PIECE = 2**25  # Bytes written between two looks for a signal.


def write_netcdf(
    dataset: xr.Dataset, path: str | os.PathLike[str], kind: Kind, overwrite: bool
) -> None:
    """Write a dataset whole or not at all. A large one can be interrupted between its pieces."""
    large = {
        name: variable
        for name, variable in dataset.data_vars.variables.items()
        if variable.nbytes > _PIECE and variable.chunks is None and variable.dtype.kind in "iuf"
    }
    with postponed() as deliver, replacing(path, kind, overwrite) as draft:
        if large:
            writing = _in_pieces(dataset, large).to_netcdf(draft, engine="netcdf4", compute=False)
            writing.compute(scheduler="synchronous", callbacks=[(None, None, deliver, None, None)])
        else:
            dataset.to_netcdf(draft, engine="netcdf4")
        deliver()


def _in_pieces(dataset: xr.Dataset, large: dict[Hashable, xr.Variable]) -> xr.Dataset:
    import dask.array as da

    for name, variable in large.items():
        rows = max(1, len(variable) * _PIECE // variable.nbytes)
        pieces = da.from_array(variable.values, {0: rows}, name=False)
        dataset = dataset.assign({name: variable.copy(deep=False, data=pieces)})
    return dataset


def read_netcdf(path: str | os.PathLike[str]) -> xr.Dataset:
    """The whole file, with its times as the numbers that they are stored as."""
    try:
        with postponed():
            return xr.load_dataset(
                Path(path).expanduser(),
                engine="netcdf4",
                decode_times=False,
                decode_timedelta=False,
            )
    except Exception as error:  # Damage shows as whatever the part that it hit then raises.
        raise unreadable(Path(path).expanduser(), error) from error

"""Results as flat CF datasets that check themselves. docs/saving.md describes the format.

A result becomes `Contents` by the tables of `schema`, those become variables on labelled
dimensions in `flat`, and `checksums` seals them. `format1` reads older files into `Contents`.
"""

from __future__ import annotations

import numbers
import os
from typing import Any

import xarray as xr

from _eofkit_launcher import __version__
from eofkit.errors import EofkitError
from eofkit.model.storage import checksums, flat, format1, schema
from eofkit.outputs.kinds import VERSION
from eofkit.outputs.netcdf import read_netcdf

FORMAT_VERSION = 2


def to_dataset(result: Any) -> xr.Dataset:
    kind, contents = schema.contents_of(result)
    dataset, state = flat.flattened(contents)
    dataset.attrs = {
        "Conventions": "CF-1.10",
        "title": contents.title,
        "source": f"eofkit {__version__}",
        "history": f"Fitted and saved by eofkit {__version__}",
        VERSION: FORMAT_VERSION,
        "eofkit_kind": kind,
        **dataset.attrs,
    }
    return checksums.sealed(dataset, state)


def load(path: str | os.PathLike[str] | xr.Dataset) -> Any:
    """Read a result that was saved with ``save``, or turned into a Dataset with ``to_dataset``.

    It may have been reordered, transposed or cut to fewer modes since. Any other change, and any
    damage, is an error that names the part.

    Parameters
    ----------
    path : str, Path or Dataset

    Returns
    -------
    Modes, Coupled or LocalModes

    Examples
    --------
    >>> saved = xr.open_dataset("data/z500_djf.nc").eof.fit().to_dataset()
    >>> len(eofkit.load(saved.sel(mode=[1, 2])))
    2
    """
    if isinstance(path, xr.Dataset):
        dataset, name = path, "This dataset"
    else:
        dataset, name = read_netcdf(path), os.fspath(path)
    version, kind = dataset.attrs.get(VERSION), dataset.attrs.get("eofkit_kind")
    if version is None:
        raise EofkitError(f"{name} is not a saved result. To open data, use eofkit.open_dataset.")
    if isinstance(version, numbers.Integral) and int(version) > FORMAT_VERSION:
        raise EofkitError(
            f"{name} was written by a newer eofkit, in format {version}; this one reads up to "
            f"format {FORMAT_VERSION}. Upgrade eofkit."
        )
    try:
        if not isinstance(version, numbers.Integral) or int(version) < 1:
            raise checksums.Changed(f"its attribute {VERSION} is {version!r}")
        if version == 1:
            return schema.result_of(kind, format1.migrated(dataset))
        return schema.result_of(kind, flat.unflattened(*checksums.verified(dataset)))
    except EofkitError:
        raise
    except (checksums.Changed, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = str(error)
        if not isinstance(error, checksums.Changed):
            cause = f"its metadata do not fit its variables ({type(error).__name__}: {error})"
        raise EofkitError(
            f"{name} has been changed or damaged since it was saved: {cause}. Use the original "
            "file, or open this one with xarray. To change a result, use its sel and flip."
        ) from error

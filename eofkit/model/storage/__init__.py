"""Results as flat CF datasets that check themselves. docs/saving.md describes the format.

A fit becomes `Contents` by the tables of `schema`, those become variables on labelled
dimensions in `flat`, and `checksums` seals them. `format1` reads older files into `Contents`.
"""

from __future__ import annotations

import xarray as xr

from _eofkit_launcher import __version__
from eofkit.model.storage import checksums, flat
from eofkit.model.storage.contents import Contents
from eofkit.outputs.kinds import VERSION

FORMAT_VERSION = 2


def to_dataset(contents: Contents) -> xr.Dataset:
    """The sealed dataset that is saved."""
    dataset, state = flat.flattened(contents)
    dataset.attrs = {
        "Conventions": "CF-1.10",
        "title": contents.title,
        "source": f"eofkit {__version__}",
        "history": f"Fitted and saved by eofkit {__version__}",
        VERSION: FORMAT_VERSION,
        "eofkit_kind": contents.kind,
        **dataset.attrs,
    }
    return checksums.sealed(dataset, state)

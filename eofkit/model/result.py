"""What every kind of result can do: be shown and be saved."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pandas as pd
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.model.display import Summary, as_html, as_text
from eofkit.outputs.kinds import RESULT, TABLE, kind_of_result

if TYPE_CHECKING:
    from eofkit.model.storage.contents import Contents

Value = TypeVar("Value")


def member(function: Callable[[Any], Value]) -> Value:
    """A property, typed as its value, that gives and documents `function` of a result's record."""
    return cast(Value, property(lambda self: function(self._fit), doc=function.__doc__))


class Result:
    """A subclass says what to show, what to save, and perhaps what to tabulate."""

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def n_modes(self) -> int:
        """The number of modes."""
        return len(self)

    def _summary(self) -> Summary:
        raise NotImplementedError

    def _contents(self) -> Contents:
        raise NotImplementedError

    def _table(self) -> pd.DataFrame:
        raise EofkitError("This result has no PCs to make a table of. Save it as a .nc file.")

    def to_dataset(self) -> xr.Dataset:
        """One flat CF dataset with everything that `eofkit.load` needs.

        Examples
        --------
        >>> xr.open_dataset("data/z500_djf.nc").eof.fit().to_dataset().eofs.dims
        ('mode', 'lat', 'lon')
        """
        from eofkit.model import storage

        return storage.to_dataset(self._contents())

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a file, whole or not at all.

        Parameters
        ----------
        path : str or Path
            A name that ends in ``.csv`` gets the table of PCs. Any other gets the whole result as
            NetCDF, which `eofkit.load` reads back, unless its ending names another format.
        overwrite : bool
            Whether to replace a file that is not an earlier output of the same kind.

        Examples
        --------
        >>> modes = xr.open_dataset("data/z500_djf.nc").eof.fit(n_modes=3)
        >>> modes.save("modes.nc")
        >>> modes.save("pcs.csv")
        """
        from eofkit.outputs import drafts, netcdf, table

        kind = kind_of_result(path)
        drafts.check_target(path, kind, overwrite)
        if kind is TABLE:
            table.write_table(self._table(), path, overwrite)
        else:
            netcdf.write_netcdf(self.to_dataset(), path, RESULT, overwrite)

    def __repr__(self) -> str:
        return as_text(self._summary())

    def _repr_html_(self) -> str:
        return as_html(self._summary())

"""`LocalModes`, the result of geographically weighted PCA."""

from __future__ import annotations

import copy
import dataclasses
import json
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from eofkit.model import display
from eofkit.model.result import Result
from eofkit.model.storage.contents import Contents

if TYPE_CHECKING:
    from eofkit.local.plots import LocalPlots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LocalModes(Result):
    """The principal components of several variables around each place.

    It is immutable, computed, and free of the input data; each member is a new copy. The
    dimension ``mode`` counts from 1. Members are NaN where a place has no data.
    """

    _arrays: dict[str, xr.DataArray]
    _options: dict[str, Any]
    _notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self._arrays["eigenvalues"].sizes["mode"]

    @property
    def variables(self) -> tuple[str, ...]:
        """The labels along the dimension ``variable``."""
        return tuple(self._arrays["eigenvectors"]["variable"].values.tolist())

    @property
    def recipe(self) -> dict[str, Any]:
        """The options, as plain values."""
        return copy.deepcopy(self._options)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the result should know, such as places that were left out."""
        return self._notes

    @property
    def eigenvectors(self) -> xr.DataArray:
        """The loadings of the variables, of unit length; NaN where the eigenvalue is 0."""
        return self._arrays["eigenvectors"].copy()

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The local variance of each mode."""
        return self._arrays["eigenvalues"].copy()

    @property
    def total_variance(self) -> xr.DataArray:
        """The local variance of all modes, kept or not."""
        return self._arrays["total_variance"].copy()

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the local variance."""
        total = self._arrays["total_variance"]
        fraction = self._arrays["eigenvalues"] / total.where(total > 0)
        attrs = {"long_name": "Fraction of local variance", "units": "1"}
        return fraction.rename("variance_fraction").assign_attrs(attrs)

    @property
    def scores(self) -> xr.DataArray:
        """Each observation, less its local mean, projected on the modes of its own place."""
        return self._arrays["scores"].copy()

    @property
    def bandwidth(self) -> xr.DataArray:
        """The bandwidth of the kernel at each place."""
        return self._arrays["bandwidth"].copy()

    @property
    def leading_variable(self) -> xr.DataArray:
        """The variable with the largest loading in magnitude; "" where there is no loading."""
        sizes = np.abs(self._arrays["eigenvectors"].values)
        first = np.where(np.isnan(sizes[:, 0]), -1, sizes.argmax(1))
        names = self.eigenvalues.copy(data=np.array([*self.variables, ""])[first])
        names.attrs = {"long_name": "Variable with the largest loading"}
        return names.rename("leading_variable")

    @property
    def plot(self) -> LocalPlots:
        """Figures: call it, or use one of its methods."""
        from eofkit.local.plots import LocalPlots

        return LocalPlots(self.variance_fraction, self.eigenvectors)

    def _summary(self) -> display.Summary:
        options, widths = self._options, self._arrays["bandwidth"]
        sizes = " × ".join(f"{dim} {size}" for dim, size in widths.sizes.items())
        reach = " to ".join(dict.fromkeys(f"{w:.4g}" for w in (widths.min(), widths.max())))
        kernel = f"{options['kernel']}, bandwidth {reach} {widths.attrs.get('units', '')}".strip()
        if options["neighbours"]:
            kernel += f" ({options['neighbours']:,} neighbours)"
        names = self.variables
        names = names if len(names) <= 12 else (*names[:10], "...", names[-1])
        facts = [
            ("variables", ", ".join(names) + (" (standardized)" if options["standardize"] else "")),
            ("places", f"{int(widths.count()):,} ({sizes})"),
            *([("pooled", ", ".join(options["dim"]))] if options["dim"] else []),
            ("kernel", kernel),
            ("weights", options["weighting"]),
        ]
        fractions = self.variance_fraction.values.reshape(len(self), -1)
        ranges = np.nanquantile(fractions, [0, 0.5, 1], axis=1)
        columns = {"mode": [str(number) for number in self.eigenvalues["mode"].values]} | {
            title: [f"{value:.2%}" for value in values]
            for title, values in zip(("least variance", "median", "most"), ranges, strict=True)
        }
        title = f"eofkit.LocalModes: {display.counted(len(self))}"
        return display.Summary(title, facts, display.as_table(columns), self._notes)

    def _contents(self) -> Contents:
        return Contents(
            {"options": self.recipe, "notes": self._notes},
            labelled={name: array.copy() for name, array in self._arrays.items()},
            shown={"variance_fraction": self.variance_fraction},
            attrs={"eofkit_recipe": json.dumps(self._options)},
            title="Geographically weighted modes",
            kind="local",
        )


def local_of(contents: Contents) -> LocalModes:
    """The result that was saved as these contents."""
    values = contents.values
    return LocalModes(contents.labelled, values["options"], tuple(values["notes"]))

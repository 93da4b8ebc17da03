"""`Modes`, the result of a fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError
from eofkit.grid.labels import labelled
from eofkit.methods.base import Extra, Factors, Method
from eofkit.model import display, projection, reconstruction, sign
from eofkit.model.result import Result
from eofkit.modes.analyses import Analyses
from eofkit.prepare.applying import FITTED
from eofkit.prepare.preparation import Preparation

if TYPE_CHECKING:
    import pandas as pd

    from eofkit.modes.plots import Plots

Maps = xr.DataArray | xr.Dataset


class Scree(NamedTuple):
    """All K modes of a fit, which stay the neighbours of any that are selected."""

    variances: np.ndarray  # K + 1, as the next mode's is last.
    pcs: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Modes(Analyses, Result):
    """Patterns, their time series and their variances.

    A `Modes` is immutable, computed, and free of the input data; each member is a new copy. The
    dimension ``mode`` counts from 1. For several variables, maps are Datasets.
    """

    _factors: Factors
    _preparation: Preparation
    _method: Method
    _numbers: np.ndarray
    _title: str = ""  # A name for the modes, such as "NAO".
    _scree: Scree | None = None  # For the methods that North's rule holds for.

    @classmethod
    def _of(
        cls,
        factors: Factors,
        preparation: Preparation,
        method: Method,
        signs: Mapping[int, Any] | None = None,
        *,
        by_rule: bool = True,
    ) -> Modes:
        """Finish a fit: blank constant cells, fix the signs, return to the input's precision."""
        numbers = np.arange(1, len(factors) + 1)
        if factors.correction is not None:
            preparation = preparation.corrected(factors)
            factors = dataclasses.replace(factors, correction=None)
        if (constant := preparation.deviations == 0).any() and not method.raw_values:
            factors = dataclasses.replace(factors, patterns=np.where(constant, 0, factors.patterns))
        narrowed: dict[str, Any] = {
            name: _like_input(getattr(factors, name), preparation) for name in ("pcs", "patterns")
        }
        factors = dataclasses.replace(factors, **narrowed)
        scree = None
        if "north" in method.tests and factors.mixing is None:
            scree = Scree(np.append(factors.variances, factors.next_variance), factors.pcs)
        if method.flips and by_rule:
            factors = factors.take(signs=sign.rule_signs(factors, preparation))
        modes = cls(factors, preparation, method, numbers, _scree=scree)
        if signs:
            return modes._signed(sign.requested_signs(signs, factors, preparation, numbers))
        return modes

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def n_modes(self) -> int:
        """The number of modes."""
        return len(self)

    @property
    def method(self) -> Method:
        """The method, with its options."""
        return self._method

    @property
    def recipe(self) -> dict[str, Any]:
        """The options of the preparation, as plain values."""
        import copy

        return copy.deepcopy(self._preparation.recipe)

    @property
    def weighting(self) -> str:
        """The rule that gave the areas."""
        return "; ".join(dict.fromkeys(f.weighting for f in self._preparation.space.fields))

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of the result should know, such as cells that were left out."""
        return self._preparation.notes

    @property
    def pcs(self) -> xr.DataArray:
        """The principal components, of unit variance; NaN at wholly missing times."""
        return self._series(self._shifted_pcs(), "pcs", "Principal component")

    @property
    def scores(self) -> xr.DataArray:
        """U·S: the PCs times the square roots of the eigenvalues."""
        self._require("scores")
        scores = self._shifted_pcs() * np.sqrt(self._factors.variances)
        return self._series(scores, "scores", "Score", self._variance_units(root=True))

    @property
    def eofs(self) -> Maps:
        """The patterns, in data units per standard deviation of the PC, with no weights in them."""
        self._require("eofs")
        units = "1" if self._method.link_scale else "{}"
        return self._maps(self._factors.patterns, "eofs", "EOF of {}", units)

    @property
    def eigenvectors(self) -> Maps:
        """V: the weighted patterns, of unit length."""
        self._require("eigenvectors")
        weighted = np.multiply(self._factors.patterns, self._preparation.weights, order="C")
        sizes = np.linalg.norm(weighted.reshape(len(self), -1), axis=1)
        unit = (weighted.T / np.where(sizes > 0, sizes, 1)).T
        return self._maps(unit, "eigenvectors", "Eigenvector of {}", "1")

    @property
    def correlations(self) -> Maps:
        """The correlation of each cell with each PC (the loadings); NaN at constant cells."""
        self._require("correlations")
        factors, deviations = self._factors, self._preparation.deviations
        if factors.deviations is not None:
            deviations = np.where(deviations > 0, factors.deviations, 0)
        covariances = factors.patterns if factors.covariances is None else factors.covariances
        with np.errstate(invalid="ignore"):
            values = covariances / np.where(deviations > 0, deviations, np.nan)
            values /= np.maximum(np.abs(values), 1)  # Rounding can pass 1 by a hair.
        return self._maps(values, "correlations", "Correlation of {} with the PC", "1")

    @property
    def areas(self) -> Maps:
        """The cell areas a, which sum to 1 over each field (or are all 1 for ``weights=None``)."""
        return self._preparation.space.label(
            self._preparation.areas, {}, "areas", "Area share", "1"
        )

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The area-mean variance of each mode."""
        self._require("eigenvalues")
        values = self._factors.variances
        return self._per_mode(values, "eigenvalues", "Eigenvalue", self._variance_units())

    @property
    def total_variance(self) -> xr.DataArray:
        """The area-mean variance of all modes, kept or not."""
        self._require("total_variance")
        attrs = {"long_name": "Total variance", "units": self._variance_units()}
        return xr.DataArray(self._factors.total_variance, name="total_variance", attrs=attrs)

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the total variance."""
        self._require("variance_fraction")
        values = self._factors.variances / self._factors.total_variance
        return self._per_mode(values, "variance_fraction", "Fraction of variance", "1")

    @property
    def amplitude(self) -> Maps:
        """The magnitude of complex patterns. That of the PCs is ``abs(modes.pcs)``."""
        return self._maps(np.abs(self._complex_patterns()), "amplitude", "Amplitude of {}")

    @property
    def phase(self) -> Maps:
        """The phase of complex patterns, in radians. That of the PCs is their ``np.angle``."""
        return self._maps(np.angle(self._complex_patterns()), "phase", "Phase of {}", "radian")

    @property
    def extras(self) -> xr.Dataset:
        """What the method adds, such as outliers, noise variance or periods."""
        arrays: dict[Hashable, xr.DataArray] = {}
        for name, extra in self._factors.extras.items():
            arrays |= named(name, self._extra(name, extra))
        return xr.Dataset(arrays)

    @property
    def plot(self) -> Plots:
        """Figures: call it for maps, PCs and scree together, or use one of its methods."""
        from eofkit.modes.plots import Plots

        return Plots(self)

    def project(
        self,
        data: Maps,
        climatology: str | None = FITTED,
        *,
        remove: Any = None,
        base: Any = FITTED,
        stamps: str | None = None,
        check: bool = True,
    ) -> xr.DataArray:
        """The PCs of other data, after the same preparation.

        Cells are matched by coordinate, and every other dimension holds samples. Where fitted
        cells are missing, the PCs are the least-squares fit to the rest.

        Parameters
        ----------
        data : Dataset or DataArray
            On the fitted grid, or one that contains it, in the same units.
        climatology : {"fitted", "own", None}
            ``"own"`` refits the climatology and trend on `data`, as suits a model run. None
            subtracts no climatology, for data that are anomalies already.
        remove : DataArray or list, optional
            The time series that the fit removed, for the times of `data`.
        base : (int, int) or None, optional
            With ``"own"``, other base years than the fit's.
        stamps : {"start", "end"}, optional
            The end of its period at which each mean in `data` is stamped, if nothing else says.
        check : bool
            Whether to refuse data that look like anomalies when raw values were fitted, or the
            reverse, or that lie far outside the fitted range.
        """
        self._require("project")
        samples, pcs = projection.project(
            self._preparation, self._method, self._factors, data, check,
            climatology=climatology, remove=remove, base=base, stamps=stamps,
        )  # fmt: skip
        pcs = _like_input(pcs + self._preparation.pc_shift(self._factors.pcs), self._preparation)
        attrs = {"long_name": "Principal component", "units": "1"}
        return samples.label(pcs, self._mode_dim(), "pcs", attrs)

    def reconstruct(
        self, modes: Any = None, pcs: xr.DataArray | None = None, anomalies: bool = False
    ) -> Maps:
        """The field that the modes give, with what was removed put back. Large ones are lazy.

        Parameters
        ----------
        modes : int, list or slice, optional
            How many leading modes to use, or which ones. The default is all.
        pcs : DataArray, optional
            Other PCs than the fitted ones, such as those from `project`.
        anomalies : bool
            Whether to leave out the climatology, the trend and whatever else was removed.
        """
        self._require("reconstruct")
        if isinstance(modes, int | np.integer):
            if not 0 <= modes <= len(self):
                raise EofkitError(f"modes={modes} asks for more than the {len(self)} modes kept.")
            modes = self._numbers[:modes]
        if pcs is None:
            at = self._positions(self._numbers if modes is None else modes)
            samples, values = self._preparation.samples, self._shifted_pcs()[:, at]
        else:
            pcs = self._with_modes(pcs)
            at = self._positions(pcs["mode"].values if modes is None else modes)
            if absent := set(self._numbers[at].tolist()) - set(pcs["mode"].values.tolist()):
                raise EofkitError(f"pcs lacks the modes {sorted(absent)}. Ask for fewer modes.")
            pcs = pcs.sel(mode=self._numbers[at])
            samples, values = reconstruction.rows_of(pcs, self._preparation.samples)
        return reconstruction.reconstruct(
            self._preparation, self._method, self._factors.take(at), samples, values, anomalies
        )

    def sel(self, mode: Any) -> Modes:
        """Only this mode, or this list or (inclusive) slice of modes. They keep their numbers."""
        at = self._positions(mode)
        if not len(at):
            raise EofkitError(f"mode={mode!r} selects none of {self._numbers.tolist()}.")
        return dataclasses.replace(
            self, _factors=self._factors.take(at), _numbers=self._numbers[at]
        )

    def flip(self, mode: Any) -> Modes:
        """The same modes, with the sign of this one, or these, reversed."""
        signs = np.ones(len(self), np.int8)
        signs[self._positions(mode)] = -1
        return self._signed(signs)

    def to_dataframe(self) -> pd.DataFrame:
        """The PCs as a table, with one row for each sample and one column for each mode.

        The columns are ``PC1``, ``PC2`` and so on, after the name of an index, as in ``NAO_PC1``.
        A complex PC has two. A mean that was stamped at its end is dated at its middle.

        Examples
        --------
        >>> modes = xr.open_dataset("data/z500_djf.nc").eof.fit(n_modes=2)
        >>> list(modes.to_dataframe().columns)
        ['PC1', 'PC2']
        """
        from eofkit.model.tables import to_dataframe

        return to_dataframe({self._title and f"{self._title.replace(' ', '_')}_": self})

    _table = to_dataframe

    def _summary(self) -> display.Summary:
        return display.summarise(self)

    def _signed(self, signs: np.ndarray) -> Modes:
        if not self._method.flips:
            raise EofkitError(f'Modes of method="{self._method.name}" have a fixed sign.')
        return dataclasses.replace(self, _factors=self._factors.take(signs=signs))

    def _require(self, member: str) -> None:
        if reason := self._factors.lacks.get(member):
            raise EofkitError(f"These modes have no {member}: {reason}")

    def _positions(self, mode: Any) -> np.ndarray:
        numbers = self._numbers.tolist()
        if isinstance(mode, slice):
            first, last = mode.start or 1, max(numbers) if mode.stop is None else mode.stop
            mode = [number for number in numbers if first <= number <= last][:: mode.step]
        wanted = list(dict.fromkeys(np.atleast_1d(mode).tolist()))
        if absent := [number for number in wanted if number not in numbers]:
            raise EofkitError(f"There is no mode {absent[0]!r}; the modes are {numbers}.")
        return np.array([numbers.index(number) for number in wanted], int)

    def _with_modes(self, pcs: Any) -> xr.DataArray:
        if not isinstance(pcs, xr.DataArray) or "mode" not in {*pcs.dims, *pcs.coords}:
            raise EofkitError('pcs must be a DataArray with a "mode" dimension, as project gives.')
        if "mode" not in pcs.coords:
            return pcs.assign_coords(mode=np.arange(1, pcs.sizes["mode"] + 1))
        return pcs if "mode" in pcs.dims else pcs.expand_dims("mode")

    def _shifted_pcs(self) -> np.ndarray:
        return self._factors.pcs + self._preparation.pc_shift(self._factors.pcs)

    def _complex_patterns(self) -> np.ndarray:
        if not np.iscomplexobj(self._factors.patterns):
            raise EofkitError('Real modes have no amplitude or phase. Try method="hilbert".')
        return self._factors.patterns

    def _variance_units(self, root: bool = False) -> str:
        units = {field.units for field in self._preparation.space.fields}
        unitless = self._preparation.is_dimensionless or self._method.link_scale
        if unitless or len(units) > 1 or units <= {"", "1"}:
            return "1"
        (unit,) = units
        return unit if root else f"{unit}^2" if unit.isalpha() else f"({unit})^2"

    def _mode_dim(self) -> dict[Hashable, Any]:
        return {"mode": xr.Variable("mode", self._numbers.copy(), {"long_name": "Mode number"})}

    def _per_mode(self, values: np.ndarray, name: str, long_name: str, units: str) -> xr.DataArray:
        attrs = {"long_name": long_name, "units": units}
        return labelled(values.copy(), None, self._mode_dim(), {}, name, attrs)

    def _series(self, values: np.ndarray, name: str, long_name: str, units: str = "1") -> Any:
        attrs = {"long_name": long_name, "units": units}
        values = _like_input(values, self._preparation)
        return self._preparation.samples.label(values, self._mode_dim(), name, attrs)

    def _maps(self, values: np.ndarray, name: str, long_name: str, units: str = "{}") -> Any:
        before = self._mode_dim()
        if values.ndim == 3:
            before["lag"] = xr.Variable(
                "lag", np.array(self._factors.lags), {"long_name": "Lag in time steps"}
            )
        values = _like_input(values, self._preparation)
        return self._preparation.space.label(values, before, name, long_name, units)

    def _extra(self, name: str, extra: Extra) -> Maps:
        space, samples = self._preparation.space, self._preparation.samples
        mode = self._mode_dim() if "mode" in extra.dims else {}
        units = extra.units.replace("{}", space.fields[0].units or "1")
        attrs = {"long_name": extra.long_name, "units": units}
        if "cell" not in extra.dims:
            if "sample" in extra.dims:
                return samples.label(extra.values, mode, name, attrs)
            return xr.DataArray(np.array(extra.values), mode, list(mode), name, attrs)
        if "sample" not in extra.dims:
            return space.label(extra.values, mode, name, extra.long_name, extra.units)
        rows = samples.label(extra.values, mode | {"_cell": None}, name, {})
        before = dict.fromkeys(samples.dims) | mode
        maps = space.label(rows.values, before, name, extra.long_name, extra.units)
        return maps.assign_coords(rows.coords)


def named(name: str, maps: Maps) -> dict[Hashable, xr.DataArray]:
    """Variables for a flat dataset: `name`, or one ``name_field`` for each of several fields."""
    if isinstance(maps, xr.DataArray):
        return {name: maps}
    return {flat_name(name, field): maps[field] for field in maps.data_vars}


def flat_name(name: str, field: Hashable) -> str:
    return f"{name}_{field}".replace("/", "_")  # NetCDF keeps the slash for groups.


def _like_input(values: np.ndarray, preparation: Preparation) -> np.ndarray:
    real = np.finfo(preparation.dtype).dtype
    dtype = np.result_type(real, np.complex64) if np.iscomplexobj(values) else real
    return np.asarray(values, dtype)

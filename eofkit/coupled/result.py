"""`Coupled`, the result of an analysis of two or more fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from eofkit.analysis.inference import ROTATION
from eofkit.coupled import rotation as analyses
from eofkit.coupled import significance as coupled_tests
from eofkit.coupled.cpcca import HETEROGENEOUS, Link, pair_correlations
from eofkit.errors import EofkitError
from eofkit.model import display, sign
from eofkit.model.result import Result
from eofkit.modes.result import Maps, Modes
from eofkit.prepare.applying import FITTED

if TYPE_CHECKING:
    import pandas as pd

    from eofkit.modes.plots import CoupledPlots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Coupled(Result):
    """Modes that fields share: a pattern and a time series in each, and how closely they agree.

    Like `Modes`, it is immutable, computed, and free of the input data.

    Attributes
    ----------
    fields : tuple of Modes
        The modes of each field. They project, reconstruct, plot and save on their own.
    lag : int
        The time steps by which the right field follows the left.
    """

    fields: tuple[Modes, ...]
    lag: int
    _link: Link | None  # None for more than two fields.
    _evidence: tuple[coupled_tests.Evidence, ...]  # For each field; empty in files of format 1.
    _title: str

    def __len__(self) -> int:
        return len(self.left)

    @property
    def n_modes(self) -> int:
        """The number of modes."""
        return len(self)

    @property
    def left(self) -> Modes:
        """The modes of the first field."""
        return self.fields[0]

    @property
    def right(self) -> Modes:
        """The modes of the second field."""
        return self.fields[1]

    @property
    def pc_correlation(self) -> xr.DataArray:
        """The correlation of each mode's two PCs, or its mean over all pairs of fields."""
        pairs = self._correlations()[:, *np.triu_indices(len(self.fields), 1)]
        return self.left._per_mode(pairs.mean(1), "pc_correlation", "Correlation of the PCs", "1")

    @property
    def pairwise_correlation(self) -> xr.DataArray:
        """The correlation of each mode's PCs for every two fields, which count from 1."""
        numbers = np.arange(1, len(self.fields) + 1)
        coords = self.left._mode_dim() | {"field": numbers, "other_field": numbers}
        attrs = {"long_name": "Correlation of the PCs", "units": "1"}
        return xr.DataArray(self._correlations(), coords, [*coords], "pairwise_correlation", attrs)

    @property
    def singular_values(self) -> xr.DataArray:
        """Those of the weighted, whitened cross-covariance. For CCA they are the correlations."""
        link = self._pair("singular_values")
        if self._is_rotated:
            raise EofkitError("Rotated modes have no singular values. See squared_covariance.")
        values = self.pc_correlation.values * link.deviations.prod(0)
        units = self._units([side.method.alpha for side in self.fields])  # type: ignore[attr-defined]
        return self.left._per_mode(values, "singular_values", "Singular value", units)

    @property
    def squared_covariance(self) -> xr.DataArray:
        """The sum of squares of the weighted cross-covariance that each mode holds on its own."""
        self._pair("squared_covariance")
        values = self.pc_correlation.values**2
        values = values * self.left._factors.variances * self.right._factors.variances
        units = self._units([2, 2])
        return self.left._per_mode(values, "squared_covariance", "Squared covariance", units)

    @property
    def total_squared_covariance(self) -> xr.DataArray:
        """That of all modes, kept or not. A field that was cut to `n_pca` PCs counts as cut."""
        attrs = {"long_name": "Total squared covariance", "units": self._units([2, 2])}
        total = self._pair("total_squared_covariance").total
        return xr.DataArray(total, name="total_squared_covariance", attrs=attrs)

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """The share of the squared covariance that goes if the mode is taken from both fields.

        For MCA this is σ²/Σσ². The shares of other modes overlap, and need not add up to 1.
        """
        link = self._pair("squared_covariance_fraction")
        shared = self.pc_correlation.values * link.overlaps.diagonal().real
        values = np.clip((2 * shared - self.squared_covariance.values) / link.total, 0, 1)
        name = "squared_covariance_fraction"
        return self.left._per_mode(values, name, "Squared covariance fraction", "1")

    @property
    def redundancy(self) -> xr.DataArray:
        """The share of the right field's variance that each left PC explains."""
        self._pair("redundancy")
        factors = self.right._factors
        weighted = factors.extras[HETEROGENEOUS].values * self.right._preparation.weights
        values = np.linalg.norm(weighted, axis=1) ** 2 / factors.total_variance
        return self.left._per_mode(values, "redundancy", "Fraction of variance predicted", "1")

    @property
    def plot(self) -> CoupledPlots:
        """Figures: call it for each mode's maps side by side, with its PCs."""
        from eofkit.modes.plots import CoupledPlots

        return CoupledPlots(self)

    def homogeneous(self, level: float = 0.05) -> tuple[xr.Dataset, ...]:
        """Maps of each field on its own PCs: one Dataset for each field.

        Each has ``regression``, ``correlation``, ``effective_samples``, ``p_value``, ``q_value``
        and ``significant`` (at the false discovery rate `level`). The fit chose the PCs from these
        cells, so no cell is more significant than its mode is in the test of `significance`.
        """
        return coupled_tests.maps(self, level, own=True)

    def heterogeneous(self, level: float = 0.05) -> tuple[xr.Dataset, ...]:
        """As `homogeneous`, but on the other field's PCs, or on the mean of the other fields'."""
        return coupled_tests.maps(self, level, own=False)

    def significance(
        self,
        *data: Maps | Sequence[Maps],
        n_resamples: int = 199,
        level: float = 0.05,
        block: int | None = None,
        seed: int | None = 0,
    ) -> xr.Dataset:
        """Test each mode against surrogates, which keep each field's spectra and seasons.

        Parameters
        ----------
        *data : Dataset or DataArray
            The fields that were fitted, in the same order.
        n_resamples : int
            The number of surrogates. The least p-value is 1/(n_resamples + 1).
        level : float
            How often unrelated fields may be called coupled.
        block : int, optional
            Shuffle blocks of this many samples instead. That keeps extreme values as they are,
            and is a fair test only if the blocks are independent and alike.
        seed : int
            For the surrogates.

        Returns
        -------
        Dataset
            Along ``mode``: the ``statistic`` (a singular value), chance's ``threshold`` for it,
            ``p_value`` and ``significant``. ``n_modes`` counts the significant ones.
        """
        return coupled_tests.significance(self, data, n_resamples, level, block, seed)

    def predict_pcs(
        self,
        data: Maps,
        climatology: str | None = FITTED,
        *,
        remove: Any = None,
        base: Any = FITTED,
        stamps: str | None = None,
        check: bool = True,
    ) -> xr.DataArray:
        """The right field's PCs, by regression on those of `data`, which is like the left field.

        They stand at the right field's times, so `lag` steps on. The arguments are those of
        `Modes.project`.
        """
        self._pair("prediction")
        pcs = self.left.project(
            data, climatology, remove=remove, base=base, stamps=stamps, check=check
        )
        return analyses.predicted_pcs(self, pcs)

    def predict(
        self,
        data: Maps,
        climatology: str | None = FITTED,
        *,
        anomalies: bool = False,
        remove: Any = None,
        base: Any = FITTED,
        stamps: str | None = None,
        check: bool = True,
    ) -> Maps:
        """The right field that `predict_pcs` implies, with its climatology unless `anomalies`."""
        pcs = self.predict_pcs(
            data, climatology, remove=remove, base=base, stamps=stamps, check=check
        )
        return self.right.reconstruct(pcs=pcs, anomalies=anomalies)

    def rotate(
        self,
        n_modes: int | None = None,
        kind: str = "varimax",
        *,
        kaiser: bool = True,
        weighted: bool = True,
        power: float = 4,
    ) -> Coupled:
        """Rotate both fields' leading patterns together (Cheng and Dunkerton, 1995).

        The new modes give the same fit, and are sorted by squared covariance. `kind` is
        "varimax", "quartimax" or "promax", and the rest is as in `Modes.rotate`.
        """
        self._pair("rotation")
        rotated = analyses.rotated(self, n_modes, kind, kaiser, weighted, power)
        order = np.argsort(-rotated.squared_covariance.values, kind="stable")
        return rotated._taken(order, numbers=rotated.left._numbers)._by_rule()

    def sel(self, mode: Any) -> Coupled:
        """Only this mode, or this list or (inclusive) slice of modes. They keep their numbers."""
        return self._taken(self.left._positions(self.left.sel(mode)._numbers))

    def flip(self, mode: Any) -> Coupled:
        """The same modes, with the sign of this one, or these, reversed in every field."""
        signs = np.ones(len(self), np.int8)
        signs[self.left._positions(mode)] = -1
        return self._taken(signs=signs)

    def to_dataframe(self) -> pd.DataFrame:
        """The PCs of all fields as a table, with one row for each sample of the left field.

        Where a field's times differ from those, as at a lag, they have a column too.

        Examples
        --------
        >>> winds = xr.open_dataset("data/wind_pacific.nc")
        >>> list(winds.u.eof.mca(winds.v, anomaly="monthly", n_modes=1).to_dataframe().columns)
        ['left_PC1', 'right_PC1']
        """
        from eofkit.model.tables import to_dataframe

        sides = zip(self._labels, self.fields, strict=True)
        return to_dataframe({f"{label}_": side for label, side in sides})

    _table = to_dataframe

    @property
    def _labels(self) -> list[str]:
        count = len(self.fields)
        return ["left", "right"] if count == 2 else [f"field{i + 1}" for i in range(count)]

    @property
    def _is_rotated(self) -> bool:
        return ROTATION in self.left._factors.details

    def _pair(self, member: str) -> Link:
        if self._link is None:
            raise EofkitError(
                f"Modes of {len(self.fields)} fields have no {member}, which needs a pair. See "
                "pairwise_correlation, or analyse two of the fields with cca."
            )
        return self._link

    def _correlations(self) -> np.ndarray:
        pcs = [side._factors.pcs for side in self.fields]
        return np.array([[pair_correlations(a, b) for a in pcs] for b in pcs]).T

    def _units(self, powers: Sequence[float]) -> str:
        """The product of the fields' units, each to its power."""
        parts = []
        for side, power in zip(self.fields, powers, strict=True):
            if power and (unit := side._variance_units(root=True)) != "1":
                bracketed = unit if unit.isalpha() else f"({unit})"
                parts.append(unit if power == 1 else f"{bracketed}^{power:g}")
        return " ".join(parts) or "1"

    def _taken(
        self, order: Any = slice(None), signs: Any = None, numbers: np.ndarray | None = None
    ) -> Coupled:
        numbers = self.left._numbers[order] if numbers is None else numbers
        fields = tuple(
            dataclasses.replace(side, _factors=side._factors.take(order, signs), _numbers=numbers)
            for side in self.fields
        )
        picking = (np.eye(len(self))[:, order] * (1 if signs is None else signs)).conj().T
        link = self._link and self._link.mixed(picking, picking)
        return dataclasses.replace(self, fields=fields, _link=link)

    def _by_rule(self, asked: Mapping[int, Any] | None = None) -> Coupled:
        """With the signs that the rule, and then `asked`, give the left field."""
        ruled = self._taken(signs=sign.rule_signs(self.left._factors, self.left._preparation))
        if not asked:
            return ruled
        left = ruled.left
        signs = sign.requested_signs(asked, left._factors, left._preparation, left._numbers)
        return ruled._taken(signs=signs)

    def _summary(self) -> display.Summary:
        facts, notes = [], []
        columns = {"mode": [str(number) for number in self.left._numbers]}
        if self._link is not None:
            fractions = self.squared_covariance_fraction.values
            columns["squared covariance"] = [f"{value:.2%}" for value in fractions]
        columns["correlation"] = [f"{value:.3f}" for value in self.pc_correlation.values]
        for label, side in zip(self._labels, self.fields, strict=True):
            options = dataclasses.asdict(side.method)
            count = options.pop("n_pca")
            kept = "whole" if count is None else f"{count} PC{'s' if count != 1 else ''}"
            used = ", ".join([kept, *(f"{key}={value}" for key, value in options.items())])
            for key, text in [*display.preparation_facts(side._preparation), ("used", used)]:
                facts.append((label if key == "field" else f"  {key}", text))
            columns[f"{label} variance"] = [f"{v:.2%}" for v in side.variance_fraction.values]
            notes += [f"{label}: {note}" for note in side.notes]
        details = {**({"lag": self.lag} if self.lag else {}), **self.left._factors.details}
        facts.append(("method", ", ".join(f"{key}={value}" for key, value in details.items())))
        title = f"eofkit.Coupled: {self._title}, {len(self)} mode{'s' if len(self) != 1 else ''}"
        return display.Summary(title, facts, display.as_table(columns), tuple(notes))

"""The members of `Modes` that test, rotate and compare modes. Each loads its module when used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import xarray as xr

from eofkit.prepare.applying import FITTED

if TYPE_CHECKING:
    from eofkit.modes.result import Maps, Modes


class Analyses:
    """A part of `Modes`."""

    def north(self, effective: bool = True) -> xr.Dataset:
        """Sampling errors of the eigenvalues, λ·√(2/N), and groups of inseparable modes.

        Parameters
        ----------
        effective : bool
            Whether N is the effective sample size, which follows from the PC's spectrum and
            seasons. False takes the raw number of samples.

        Returns
        -------
        Dataset
            Along ``mode``: ``eigenvalue`` and its ``error``, ``variance_fraction`` and
            ``variance_fraction_error``, ``effective_samples``, ``group`` (shared by modes whose
            error bars overlap) and ``separated``. Modes that were not kept count as neighbours too.
        """
        from eofkit.analysis.spectrum import north

        return north(cast("Modes", self), effective)

    def elbow(self) -> xr.Dataset:
        """Where the scree bends. A warning says if too few modes were fitted to see it.

        Returns
        -------
        Dataset
            ``n_modes``, the number of modes before the elbow, with each ``eigenvalue`` and its
            ``depth`` below a line that the first eigenvalue's share of the variance fixes. The
            elbow is the deepest, or a later drop by more than half.
        """
        from eofkit.analysis.spectrum import elbow

        return elbow(cast("Modes", self))

    def bootstrap(
        self,
        data: Maps,
        n_resamples: int = 200,
        *,
        confidence: float = 0.9,
        block: int | None = None,
        seed: int | None = 0,
    ) -> xr.Dataset:
        """Bias-corrected intervals for eigenvalues and patterns, from a block bootstrap.

        Each resample's modes are matched to these, and their signs aligned.

        Parameters
        ----------
        data : Dataset or DataArray
            The data that were fitted.
        n_resamples : int
            Few resamples give wider intervals.
        confidence : float
            How often an interval should hold the true value.
        block : int, optional
            Time steps in a block. The default follows from the persistence of the PCs.
        seed : int
            For the resampling.

        Returns
        -------
        Dataset
            ``eigenvalue``, ``variance_fraction`` and ``eofs`` as fitted, each with ``_low`` and
            ``_high``; ``eofs_error``; ``significant``, True where a pattern's interval excludes
            0; and ``congruence``, the mean cosine between resampled and fitted patterns. For
            several variables, the names of maps end in the variable's.
        """
        from eofkit.analysis.resampling import bootstrap

        return bootstrap(cast("Modes", self), data, n_resamples, confidence, block, seed)

    def significance(
        self, data: Maps, n_resamples: int = 100, *, level: float = 0.05, seed: int | None = 0
    ) -> xr.Dataset:
        """Rule N: test each mode's share of the variance against red noise.

        Under the null hypothesis, the cells are independent of each other, and have the spectra
        and seasonal variances of the data.

        Parameters
        ----------
        data : Dataset or DataArray
            The data that were fitted.
        n_resamples : int
            The number of noise spectra to simulate.
        level : float
            How often pure noise may be called significant.
        seed : int
            For the noise.

        Returns
        -------
        Dataset
            Along ``mode``: ``variance_fraction``, the noise's ``threshold`` for it, ``p_value``,
            and ``significant``, which ends at the first mode that fails. ``n_modes`` counts the
            significant ones.
        """
        from eofkit.analysis.resampling import significance

        return significance(cast("Modes", self), data, n_resamples, level, seed)

    def cross_validate(
        self, data: Maps, max_modes: int | None = None, *, folds: int = 5, seed: int | None = 0
    ) -> xr.Dataset:
        """The number of modes that best predicts held-out cells at held-out times.

        Parameters
        ----------
        data : Dataset or DataArray
            The data that were fitted.
        max_modes : int, optional
            The most modes to try. The default is 20, or as many as were kept if that is more.
        folds : int
            The number of blocks of consecutive times, each held out in turn.
        seed : int
            For the choice of held-out cells.

        Returns
        -------
        Dataset
            ``error``, the mean squared error as a fraction of the variance, using the modes up to
            each ``mode`` (from 0), and ``n_modes``, where it is least.
        """
        from eofkit.analysis.resampling import cross_validate

        return cross_validate(cast("Modes", self), data, max_modes, folds, seed)

    def rotate(
        self,
        n_modes: int | None = None,
        kind: str = "varimax",
        *,
        scaled: bool = True,
        kaiser: bool = True,
        weighted: bool = True,
        power: float = 4,
        target: Modes | Maps | None = None,
    ) -> Modes:
        """Rotate the leading modes. The new ones give the same fit, and are sorted by variance.

        Parameters
        ----------
        n_modes : int, optional
            How many leading modes to rotate; the others are dropped. The default is all.
        kind : {"varimax", "quartimax", "promax", "procrustes"}
            Promax lets the PCs correlate. Procrustes turns the patterns towards `target`.
        scaled : bool
            Whether to rotate patterns scaled by √eigenvalue, which keeps the PCs uncorrelated.
            False rotates unit eigenvectors, which keeps the patterns orthogonal.
        kaiser : bool
            Whether each cell's loadings are brought to unit length while the rotation is found.
        weighted : bool
            Whether cells count in the criterion by their area. False gives the criterion of NCL
            and xeofs, in which a polar cell counts as much as a tropical one.
        power : float
            The exponent of promax.
        target : Modes, DataArray or Dataset, optional
            For Procrustes: at most `n_modes` known patterns, on a grid that contains this one.
            ``extras`` then says which of them each mode follows, and how closely.
        """
        from eofkit.analysis.rotation import rotate

        return rotate(cast("Modes", self), n_modes, kind, scaled, kaiser, weighted, power, target)

    def align(self, other: Modes | Maps, by: str = "patterns") -> Modes:
        """The same modes, with the order, numbers and signs of their best matches in `other`.

        Modes that are left without a match follow the others.

        Parameters
        ----------
        other : Modes, DataArray or Dataset
            Modes, or their patterns or PCs.
        by : {"patterns", "pcs"}
            What to match: patterns, on a grid that contains this one, or PCs at shared times.
        """
        from eofkit.analysis.alignment import align

        return align(cast("Modes", self), other, by)

    def regress(
        self,
        field: Maps,
        var: Any = None,
        *,
        lags: int | Sequence[int] = 0,
        level: float = 0.05,
        **options: Any,
    ) -> xr.Dataset:
        """Regression and correlation maps of a field on each PC, over the times that they share.

        Parameters
        ----------
        field : Dataset or DataArray
            On any grid, in memory or chunked with dask.
        var : str or list, optional
            The variables of `field`, if it has several.
        lags : int or list
            Time steps by which the field follows the PC. A list adds the dimension ``lag``.
        level : float
            The false discovery rate of ``significant``, in each map.
        **options
            ``season``, ``anomaly`` and ``detrend``, which default to the fit's, and ``lat``,
            ``lon``, ``dim``, ``remove`` and ``missing``, as in `eofkit.fit`.

        Returns
        -------
        Dataset
            Maps of ``regression`` (the field's units per standard deviation of the PC),
            ``correlation``, ``effective_samples``, ``p_value`` (allowing for persistence),
            ``q_value`` (also for the number of cells) and the boolean ``significant``. For several
            variables, each name ends in the variable's.
        """
        from eofkit.analysis.regression import regress

        return regress(cast("Modes", self), field, lags, level, {"var": var, **options})

    def compare(
        self, model: Maps, *, remove: Any = None, base: Any = FITTED, stamps: str | None = None
    ) -> xr.Dataset:
        """How well a model shows these modes, by common basis functions (Lee et al., 2019).

        Each member's anomalies from its own climatology are projected on these modes, and then
        regressed on the resulting PCs.

        Parameters
        ----------
        model : Dataset or DataArray
            On the fitted grid, or one that contains it. Dimensions besides time hold members.
        remove : DataArray or list, optional
            The time series that the fit removed, for the times of `model`.
        base : (int, int) or None, optional
            Other years for the model's climatology than the fit's.
        stamps : {"start", "end"}, optional
            The end of its period at which each mean in `model` is stamped, if nothing else says.

        Returns
        -------
        Dataset
            For each mode and member: ``pattern_correlation``, ``noise_correlation`` (what 5% of
            white noise reaches), ``rmse``, ``amplitude_ratio``, ``variance_fraction``, and the
            model's ``eofs`` and ``pcs``. For several variables, the first three and ``eofs`` come
            once for each, with names that end in the variable's.
        """
        from eofkit.analysis.comparison import compare

        return compare(cast("Modes", self), model, remove, base=base, stamps=stamps)

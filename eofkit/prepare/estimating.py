"""Estimating a preparation, in two passes: one to survey the data, one to make the anomalies.

The order is: filling, global mean, region, season; climatology, trend and known series together;
known patterns; standardize, weight, balance.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError, warn
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.threads import serial_blas
from eofkit.prepare import gaps, notices, scaling
from eofkit.prepare.baseline import Estimator
from eofkit.prepare.known import Known, globe_of
from eofkit.prepare.layout import Layout, lay_out
from eofkit.prepare.observations import Observations, observe, require_samples
from eofkit.prepare.options import DEFAULT, Options
from eofkit.prepare.preparation import Preparation
from eofkit.prepare.reading import Source
from eofkit.prepare.season import Seasons, find_seasons
from eofkit.prepare.subtraction import less_patterns


class Prepared(NamedTuple):
    """A preparation, and the held anomalies of the data that it was estimated from."""

    preparation: Preparation
    anomalies: Matrix


@contextmanager
def prepare(data: Any, options: Options, *, raw_values: str = "") -> Iterator[Prepared]:
    """Yield the estimated preparation and the anomalies, whose scratch space lasts for the block.

    `raw_values` names a method that needs the values as they are.
    """
    plan = Plan.of(data, options, raw_values)
    with plan.first_pass() as observed:
        yield plan.second_pass(observed)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """What a preparation will do, from the labels alone.

    The passes are apart so that several fields can agree on their rows in between.
    """

    options: Options
    layout: Layout
    whole: Layout  # What is read: the globe, if its mean is removed, and else `layout`.
    source: Source
    seasons_after_filling: Seasons | None
    known: Known
    estimator: Estimator
    anomaly_is_default: bool

    @classmethod
    def of(cls, data: Any, options: Options, raw_values: str = "") -> Plan:
        """Check the options against the labels. The arguments are those of `prepare`."""
        is_default = options.anomaly == DEFAULT and not raw_values
        if options.anomaly == DEFAULT:
            options = dataclasses.replace(options, anomaly=None if raw_values else "mean")
        if raw_values and (options.anomaly or options.detrend or options.remove is not None):
            raise EofkitError(
                f'method="{raw_values}" works on the values as they are, so it cannot be combined '
                "with anomaly, detrend or remove. Leave those out."
            )
        layout = lay_out(data, options)
        known = Known.parse(options.remove, layout.space)
        whole = globe_of(layout, options.weights) if known.global_mean else layout
        fills_first = options.missing == "fill" and options.season is not None
        source = whole.read(None if fills_first else options.season)
        seasons = find_seasons(source.samples, options.season) if fills_first else None
        samples = (seasons or source).samples
        require_samples(samples, layout.space)
        series = known.series_at(samples)
        estimator = Estimator(samples, series, options.anomaly, options.detrend, options.base)
        return cls(options, layout, whole, source, seasons, known, estimator, is_default)

    @contextmanager
    def first_pass(self) -> Iterator[Observations]:
        """Read and survey the data, and fill their gaps if that is asked for."""
        vectors, seasons = self.estimator.vectors(), self.seasons_after_filling
        first = vectors if seasons is None else np.ones((len(self.source.samples), 1))
        with observe(self.source, self.whole, first) as observed:
            if self.options.missing == "fill":
                from eofkit.prepare.filling.imputation import filled

                with serial_blas():
                    observed = filled(observed, seasons, vectors)
            yield observed

    @serial_blas()  # Even a norm would wake threads that spin on and slow the solver.
    def second_pass(self, observed: Observations) -> Prepared:
        """Estimate the baseline and subtract it. The anomalies overwrite any copy of the data."""
        options, samples = self.options, observed.samples
        require_samples(samples, observed.space)
        if self.known.global_mean:
            observed = observed.in_region(self.layout)
        if options.missing == "fill":
            observed = gaps.without_unfilled_cells(observed)
        else:
            observed = gaps.usable_cells(observed, options.missing)
        space = observed.space
        areas = scaling.normalised_areas(observed.areas, space, options.weights is not None)
        baseline = self.estimator.estimate(observed)
        anomalies = baseline.apply(
            observed.raw, samples, baseline.series, observed.global_means, options.standardize
        )
        patterns = self.known.patterns_on(space)
        values, amplitudes = less_patterns(anomalies.values, patterns, areas)
        values = values.hold(consume=True)

        rounding = scaling.Rounding.of(observed, baseline.ranges)
        deviations = rounding.deviations(values)
        scale = scaling.cell_scales(deviations, areas, space, options)
        weights = scaling.cell_weights(areas, scale, deviations)
        cycles = notices.cycles_left(
            values.scaled(weights), baseline, options.anomaly, self.anomaly_is_default
        )
        notes = [*observed.notes, *gaps.empty_samples(samples)]
        for notice in cycles:
            notes.append(notice)
            warn(notice)
        if baseline.design.months_seen_once(samples):
            notes.append("Months that are seen in one year only lose their slow anomalies too.")
        preparation = Preparation(
            options=self._plain_options(),
            baseline=baseline,
            dtype=self.source.dtype,
            noise=rounding.noise(weights, len(samples)),
            notes=tuple(notes),
            patterns=patterns,
            amplitudes=amplitudes,
            areas=areas,
            scale=scale,
            deviations=deviations,
        )
        return Prepared(preparation, values)

    def _plain_options(self) -> dict[str, Any]:
        """The options as values that JSON can hold, with the choices that were left to the data."""
        options = self.options
        given_areas = isinstance(options.weights, xr.DataArray | xr.Dataset)
        return {k: list(v) if isinstance(v, tuple) else v for k, v in vars(options).items()} | {
            "var": [str(field.name) for field in self.layout.space.fields],
            "dim": [str(dim) for dim in self.layout.sample_dims],
            "remove": self.known.describe(),
            "balance": bool(options.balance),
            "standardize": bool(options.standardize),
            "weights": "given" if given_areas else options.weights,
        }

"""Fitting the preparation, in two passes: one to survey the data, one to make the anomalies.

The order is: filling, global mean, region, season; climatology, trend and known series together;
known patterns; standardize, weight, balance.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.errors import EofkitError, warn
from eofkit.grid.interpretation import Interpretation
from eofkit.grid.samples import Samples
from eofkit.grid.space import Space
from eofkit.linalg.matrix import Matrix
from eofkit.linalg.threads import serial_blas
from eofkit.prepare import design as baseline
from eofkit.prepare import gaps, known, notices, scaling
from eofkit.prepare.design import Design
from eofkit.prepare.layout import Layout, lay_out
from eofkit.prepare.options import DEFAULT, Options
from eofkit.prepare.preparation import Preparation, field_indicators, in_safe_precision
from eofkit.prepare.reading import Source, unchecked
from eofkit.prepare.season import Seasons, find_seasons
from eofkit.prepare.survey import Survey, survey
from eofkit.settings import fits_in_memory


class Prepared(NamedTuple):
    preparation: Preparation
    anomalies: Matrix


class Surveyed(NamedTuple):
    """The raw Matrix, and what the first pass found. Rows are still all the samples."""

    raw: Matrix
    survey: Survey
    global_means: np.ndarray | None = None


class Recipe(NamedTuple):
    """What the joint fit in time removes."""

    anomaly: str | None
    degree: int
    base: tuple[int, int] | None
    series: np.ndarray  # For all the samples.
    like: Preparation | None = None  # The fit whose climatology this one stands in for.

    def design(self, samples: Samples, series: np.ndarray) -> Design:
        """The design, unless these samples cannot tell it from their anomalies."""
        design, like = Design.of(samples, self.anomaly, self.degree, series), self.like
        if like is not None and like.design.is_outdated(like.samples):
            terms = like.design.annual_terms
            design = dataclasses.replace(design, times_of_day=(), annual_terms=terms, origin=0)
        # A fit of several years has kept the slow anomalies that one year's climatology would take.
        strictly = like is not None and not like.design.months_seen_once(like.samples)
        if problem := design.too_thin(samples, strictly=strictly):
            raise EofkitError(f"{problem}, or {self._instead(samples)}.")
        if 1 < (terms := design.n_cycle + len(design.centre)) >= len(samples):
            raise EofkitError(
                f"Removing {terms} terms (climatology, trend and series) from {len(samples)} "
                "samples leaves nothing to analyse. Use a longer record, or remove fewer terms."
            )
        return design

    def _instead(self, samples: Samples) -> str:
        """What works on a record that is too short for this climatology."""
        if self.like is not None:
            fitted = "project raw values with the fitted climatology, or "
            fitted *= not self.like.design.lacking(samples)
            return f"{fitted}project anomalies with climatology=None"
        smooth = self.anomaly == "monthly" and baseline.is_submonthly(samples)
        return f'pass anomaly="{"harmonic" if smooth else "mean"}"'

    def vectors(self, samples: Samples) -> np.ndarray:
        """All that the survey must sum against, before it is known which rows are empty."""
        series = np.nan_to_num(self.series)
        design = self.design(samples, series)
        vectors = design.vectors(samples, series)
        base = baseline.base_rows(samples, self.base)
        if base is None or self.base is None:
            return vectors
        baseline.check_base_is_whole(samples, self.base)
        return np.hstack([vectors, design.cycle(samples) * base[:, None]])

    def fit(self, samples: Samples, found: Survey) -> tuple[Design, np.ndarray, np.ndarray, Any]:
        """The design, its vectors, their coefficients, and the mean anomaly from the base years."""
        series = self.series[found.used]
        known.require_whole(series, samples)
        design = self.design(samples, series)
        vectors = design.vectors(samples, series)
        base = baseline.base_rows(samples, self.base)
        estimator = baseline.estimator(vectors, design.n_cycle, base)
        offset = None
        if base is not None:
            offset = found.estimate(1 / len(samples) - vectors.mean(0)[None] @ estimator)[0]
        return design, vectors, found.estimate(estimator), offset


def surveyed(source: Source, vectors: np.ndarray) -> Surveyed:
    return source.screened(lambda raw, check: Surveyed(raw, survey(raw, vectors, check)), hold=True)


def less_global_mean(
    whole: Surveyed, layout: Layout, columns: np.ndarray, space: Space, level: Any = None
) -> Surveyed:
    """The cells `columns` of the globe, surveyed as if its mean, less `level`, were subtracted."""
    raw, found, _ = whole
    n = int(np.count_nonzero(found.used))
    means = known.global_means(raw, layout.space, layout.areas, found.gaps, n)
    level = means[found.used].mean(0) if level is None else level
    found = found.of_columns(columns)
    sums = (means - level)[found.used].T @ found.basis[found.used]
    found = dataclasses.replace(found, moments=found.moments - field_indicators(space).T @ sums)
    return Surveyed(raw.select(columns=columns), found, means)


def globe_of(data: Interpretation, options: Options) -> Layout:
    """The whole input, with true areas unless the analysis uses cos(latitude)."""
    weights = (
        "coslat" if isinstance(options.weights, str) and options.weights == "coslat" else "area"
    )
    globe = lay_out(data, dataclasses.replace(options, lat=None, lon=None, weights=weights))
    for field in globe.space.fields:
        known.require_globe(field)
    return globe


def removal(
    vectors: np.ndarray, coefficients: np.ndarray, offset: Any, wobble: Any, space: Space
) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose product is all that is subtracted. `wobble` is the global mean anomaly."""
    if offset is not None:
        vectors = np.column_stack([vectors, np.ones(len(vectors))])
        coefficients = np.vstack([coefficients, offset])
    if wobble is not None:
        vectors = np.hstack([vectors, wobble])
        coefficients = np.vstack([coefficients, field_indicators(space)])
    return vectors, coefficients


@contextmanager
def prepare(data: Any, options: Options, *, raw_values: str = "") -> Iterator[Prepared]:
    """Yield the fitted preparation and the anomalies, whose scratch space lasts for the block.

    `raw_values` names a method that needs the values as they are.
    """
    with begin(data, options, raw_values=raw_values) as begun:
        yield begun.finish()


@contextmanager
def begin(data: Any, options: Options, *, raw_values: str = "") -> Iterator[Begun]:
    """The first pass alone, after which several fields can agree on their rows."""
    unstated = options.anomaly == DEFAULT
    if unstated:
        options = dataclasses.replace(options, anomaly=None if raw_values else "mean")
    if raw_values and (options.anomaly or options.detrend or options.remove is not None):
        raise EofkitError(
            f'method="{raw_values}" works on the values as they are, so it cannot be combined '
            "with anomaly, detrend or remove. Leave those out."
        )
    layout = lay_out(data, options)
    removed = known.Known.parse(options.remove, layout.space)
    whole = globe_of(layout.interpretation, options) if removed.global_mean else layout
    fills = options.missing == "fill"
    source = steps = whole.read(None if fills else options.season)
    if fills and options.season is not None:
        source = dataclasses.replace(steps, seasons=find_seasons(steps.samples, options.season))
    samples = source.samples
    gaps.require_samples(samples, layout.space, len(samples))
    series = removed.series_at(samples)
    recipe = Recipe(options.anomaly, options.detrend, options.base, series)
    watch_cycle = unstated and not raw_values
    vectors = recipe.vectors(samples)
    with serial_blas():
        first = surveyed(steps, vectors if steps is source else np.ones((len(steps.samples), 1)))
    with closing(first.raw):
        filling = None
        if fills:
            with serial_blas():
                first, filling = _filled(first, steps, source.seasons, whole, vectors)
        yield Begun(first, source, layout, whole, options, recipe, removed, watch_cycle, filling)


class Filling(NamedTuple):
    seen: np.ndarray  # Whether each cell had any value before.
    notes: list[str]


def _filled(
    first: Surveyed, source: Source, seasons: Seasons | None, layout: Layout, vectors: np.ndarray
) -> tuple[Surveyed, Filling]:
    """Fill the time steps of `source`, and only then take the means that one gap would void."""
    from eofkit.prepare.filling.imputation import COPIES, impute

    (raw, found, _), samples = first, source.samples
    gaps.require_samples(samples, layout.space, int(found.used.sum()))
    seen, notes = gaps.usable_columns(raw, found, source, layout.space, "fill")
    rows, patchy = found.used, found.gaps[seen].any()
    if patchy and seasons is not None:
        inside = rows & (seasons.of_rows(samples)[0] >= 0)
        # The other months help to find the modes, but are not worth a refusal for want of memory.
        if inside.any() and not fits_in_memory(COPIES * raw.select(rows, seen).nbytes):
            rows = inside
            seen = seen & ~np.isnan(survey(raw.select(rows), found.basis[rows], unchecked).low)
    if patchy:
        space = layout.space.keeping(seen)
        areas = scaling.normalised_areas(layout.areas[seen], space, True)
        filled, note = impute(raw.select(rows, seen), samples.keeping(rows), space, areas)
        notes.append(note)
        raw = filled.select(*(np.maximum(np.cumsum(kept) - 1, 0) for kept in (rows, seen)))
        raw = raw.map(_blanked, by_row=[rows], by_column=[seen])
    if seasons is not None:
        raw = seasons.matrix_means(raw, samples)
    if raw is not first.raw:
        first = Surveyed(raw, survey(raw, vectors, unchecked))
    if not first.survey.used.any():
        raise gaps.unfillable(layout.space.fields[0])
    return first, Filling(~np.isnan(found.low), notes)


class Begun(NamedTuple):
    """A preparation between its two passes."""

    first: Surveyed
    source: Source
    layout: Layout
    whole: Layout  # What was read: the globe, if its mean is removed.
    options: Options
    recipe: Recipe
    removed: known.Known
    watch_cycle: bool
    filling: Filling | None

    @property
    def used(self) -> np.ndarray:
        """Which samples have any value."""
        return self.first.survey.used

    def finish(self, rows: np.ndarray | None = None) -> Prepared:
        """The second pass, once only. Samples outside the mask `rows` count as wholly missing."""
        first, space, filling = self.first, self.layout.space, self.filling
        with serial_blas():
            if rows is not None and (self.used & ~rows).any():
                raw = first.raw.map(_blanked, by_row=[rows])
                first = Surveyed(first.raw, survey(raw, first.survey.basis, unchecked))
            gaps.require_samples(self.source.samples, space, int(first.survey.used.sum()))
            if self.removed.global_mean:
                columns = self.layout.within(self.whole)
                first = less_global_mean(first, self.whole, columns, space)
                filling = filling and filling._replace(seen=filling.seen[columns])
            return _second_pass(self._replace(first=first, filling=filling))


def _blanked(block: np.ndarray, rows: np.ndarray, columns: Any = True) -> np.ndarray:
    return np.where(rows[:, None] & columns, block, np.nan)


def _second_pass(begun: Begun) -> Prepared:
    first, source, layout, _, options, recipe, removed, watch_cycle, filling = begun
    raw, found, means = first
    if filling is None:
        usable, notes = gaps.usable_columns(raw, found, source, layout.space, options.missing)
    else:
        usable, notes = gaps.filled_columns(found, filling.seen, layout.space)
        notes = filling.notes + notes
    notes += gaps.empty_samples(found, source.samples)
    samples, space = source.samples.keeping(found.used), layout.space.keeping(usable)
    raw, found = raw.select(found.used, usable), found.of_columns(usable)
    areas = scaling.normalised_areas(layout.areas[usable], space, options.weights is not None)
    means = None if means is None else means[found.used]
    wobble = None if means is None else means - means.mean(0)
    design, vectors, coefficients, offset = recipe.fit(samples, found)
    sizes = np.maximum(np.abs(found.low), np.abs(found.high))
    centred = options.anomaly is not None and raw.dtype.kind != "c"
    ranges = found.high - found.low if centred else sizes
    raw = in_safe_precision(raw, ranges, space, options.standardize)
    anomalies = baseline.subtract(raw, *removal(vectors, coefficients, offset, wobble, space))
    patterns = removed.patterns_on(space)
    anomalies, amplitudes = less_patterns(anomalies, patterns, areas)
    anomalies = anomalies.hold(consume=True)

    rounding = scaling.Rounding.of(source.arrays, space, sizes, ranges, first.raw.dtype)
    deviations = rounding.deviations(anomalies)
    scale = scaling.cell_scales(deviations, areas, space, options)
    weights = np.sqrt(areas) / scale * (deviations > 0)
    weighted = anomalies.scaled(weights)
    for notice in notices.cycles_left(weighted, samples, vectors, options.anomaly, watch_cycle):
        notes.append(notice)
        warn(notice)
    if design.months_seen_once(samples):
        notes.append("Months that are seen in one year only lose their slow anomalies too.")
    bounded = tuple(_is_bounded_at_zero(found.low[at], found.high[at]) for at in space.columns)
    design = dataclasses.replace(design, bounded_at_zero=bounded)
    preparation = Preparation(
        _plain_recipe(options, layout, removed), space, samples, design, source.dtype,
        rounding.noise(weights, len(samples)), tuple(notes), coefficients,
        recipe.series[found.used], patterns, amplitudes, areas, scale, deviations, ranges, offset,
        means,
    )  # fmt: skip
    return Prepared(preparation, anomalies)


def _is_bounded_at_zero(low: np.ndarray, high: np.ndarray) -> bool:
    """A wind may never have reversed either, but then few of its cells come near 0."""
    # Packing and spectral transforms leave tiny negative amounts.
    return bool(low.min() >= -1e-3 * high.max() and np.mean(low < 0.05 * high) > 0.5)


def less_patterns(
    anomalies: Matrix, patterns: np.ndarray, areas: np.ndarray
) -> tuple[Matrix, np.ndarray]:
    """The anomalies without their regression on known `patterns`, and the n×g amplitudes."""
    if not len(patterns):
        return anomalies, np.empty((anomalies.shape[0], 0))
    amplitudes = anomalies.dot(known.pattern_projector(patterns, areas))
    return baseline.subtract(anomalies, amplitudes, patterns), amplitudes


def _plain_recipe(options: Options, layout: Layout, removed: known.Known) -> dict[str, Any]:
    recipe = {field.name: getattr(options, field.name) for field in dataclasses.fields(options)}
    recipe = {
        key: list(value) if isinstance(value, tuple) else value for key, value in recipe.items()
    }
    return recipe | {
        "var": [str(field.name) for field in layout.space.fields],
        "dim": [str(dim) for dim in layout.sample_dims],
        "remove": removed.describe(),
        "balance": bool(options.balance),
        "standardize": bool(options.standardize),
        "weights": "given"
        if isinstance(options.weights, xr.DataArray | xr.Dataset)
        else options.weights,
    }

"""Applying a fitted preparation to other data."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from eofkit.checks import check_choice
from eofkit.errors import EofkitError, listed, unknown, warn
from eofkit.grid.clock import DAY, YEAR, Period
from eofkit.grid.fields import as_dataset, choose_fields
from eofkit.grid.interpretation import Input, Interpretation, read_field
from eofkit.grid.matching import match
from eofkit.grid.periods import Hints
from eofkit.grid.plain import plain_dataset
from eofkit.grid.samples import Samples, time_dim, time_last
from eofkit.grid.space import Field, Space
from eofkit.linalg.matrix import Matrix
from eofkit.prepare import design as baseline
from eofkit.prepare import estimating as pipeline
from eofkit.prepare import gaps, known
from eofkit.prepare.layout import Layout
from eofkit.prepare.options import Options, parse_base
from eofkit.prepare.preparation import Preparation, in_safe_precision
from eofkit.prepare.reading import Check, Part
from eofkit.prepare.season import find_seasons, season_name

Result = TypeVar("Result")

FITTED = "fitted"
_SAME_UNITS = {
    "k": "kelvin degk degreek degreesk degreeskelvin",
    "degc": "c celsius °c degreec degreesc degreecelsius degreescelsius degcelsius",
    "hpa": "mb mbar millibar millibars hectopascal hectopascals",
    "pa": "pascal pascals",
    "m": "meter meters metre metres gpm",
    "%": "percent",
    "1": "(0-1) fraction dimensionless",
}
_UNIT_BY_SPELLING = {word: unit for unit, words in _SAME_UNITS.items() for word in words.split()}


def _is_fitted(option: Any) -> bool:
    return isinstance(option, str) and option == FITTED


def _unit_key(units: str) -> str:
    text = re.sub(r"[\s_^*.]", "", units.lower())
    text = re.sub(r"/([a-z]+)(\d?)", lambda found: f"{found[1]}-{found[2] or 1}", text)
    return _UNIT_BY_SPELLING.get(text, text)


def _counterpart(data: Any, dataset: xr.Dataset, field: Field, alone: bool) -> Hashable:
    if field.name in dataset.data_vars:
        return field.name
    if alone:
        try:
            return choose_fields(data, None)[1][0]
        except EofkitError:
            pass
    raise EofkitError(
        f"The data have no variable {field.name!r}; they have {listed(dataset.data_vars)}. Rename "
        f"the one that stands for it{', or pass that variable alone' if alone else ''}."
    )


def matched_layout(
    preparation: Preparation, data: Any, stamps: str | None = None, *, training: bool = False
) -> Layout:
    """Where the fitted cells are in `data`. Every dimension that is left holds samples.

    With `training`, these are the data that were fitted, and are stamped as those were.
    """
    space, clock = preparation.space, preparation.samples.clock
    inputs = data.fields if isinstance(data, Interpretation) else _counterparts(space, data)
    parts = []
    for field, own in zip(space.fields, inputs, strict=True):
        found = match(field.mask, own.array, str(own.name))
        parts.append(Part(own.array, tuple(found.positions), found.positions, found.cells))
    array = parts[0].array
    if not array.size:
        raise EofkitError(f"{array.name} holds no samples. Check the selection of times.")
    if not isinstance(data, Interpretation):
        check_choice("stamps option", stamps, ("start", "end", None))
        dims = time_last(array, [dim for dim in array.dims if dim not in parts[0].dims])
        stamps = clock.side if training and clock is not None else stamps
        inputs = [dataclasses.replace(own, grid=_space_of(own.grid, dims)) for own in inputs]
        data = Interpretation.of(inputs, dims, Hints(stamps, clock))
    return Layout(data, space, parts, preparation.areas, preparation.invalid)


def _space_of(grid: xr.DataArray, samples: Sequence[Hashable]) -> xr.DataArray:
    return grid.isel(dict.fromkeys(samples, 0), drop=True, missing_dims="ignore")


def _counterparts(space: Space, data: Any) -> list[Input]:
    dataset, alone = as_dataset(data), len(space.fields) == 1
    names = [_counterpart(data, dataset, field, alone) for field in space.fields]
    dataset, inputs = plain_dataset(dataset, names), []
    for field, name in zip(space.fields, names, strict=True):
        array = dataset[name]
        units = str(array.attrs.get("units", ""))
        if units and field.units and _unit_key(units) != _unit_key(field.units):
            raise EofkitError(
                f"{name} is in {units!r}, but the modes were fitted in {field.units!r}. Convert "
                'the values and set .attrs["units"] to match.'
            )
        time = time_dim(array, [dim for dim in array.dims if dim not in field.mask.dims])
        inputs.append(read_field(dataset, name, [] if time is None else [time]))
        if field.geography.dims and (doubt := inputs[-1].geography.doubt):
            raise EofkitError(f"The fitted cells cannot be found in {name}: {doubt}.")
    return inputs


@dataclasses.dataclass(frozen=True, eq=False)
class Repeated:
    """New anomalies on the fitted cells, NaN where missing, before known patterns are removed."""

    samples: Samples
    anomalies: Matrix
    removed: tuple[np.ndarray, np.ndarray]  # Their product is what was subtracted.
    own_remedy: Callable[[], str]  # The options that refit the climatology, or "" if none would.


def repeat(
    preparation: Preparation,
    data: Any,
    use: Callable[[Repeated], Result],
    *,
    climatology: str | None = FITTED,
    remove: Any = None,
    base: Any = FITTED,
    stamps: str | None = None,
    hold: bool = False,
) -> Result:
    """Call `use` with the anomalies of `data`. It may make one pass over them, or many if `hold`.

    ``remove="fitted"`` takes the series of the fit, for data with the same samples.
    """
    if climatology not in (FITTED, "own", None):
        raise unknown("climatology", climatology, (FITTED, "own", None))
    if not _is_fitted(base) and climatology != "own":
        raise EofkitError('base applies only to climatology="own". Leave it out.')
    if climatology is None:
        preparation = preparation.without_climatology()
    layout = matched_layout(preparation, data, stamps, training=_is_fitted(remove))
    layout, season = _in_season(layout, preparation.season)
    whole = layout if preparation.global_means is None else _globe(preparation, layout)
    source = whole.read(season)
    samples, space, design = source.samples, preparation.space, preparation.design
    series = _series(preparation, samples, remove)
    if source.dtype.kind != preparation.dtype.kind:
        kind = "complex" if preparation.dtype.kind == "c" else "real"
        raise EofkitError(f"The modes were fitted to {kind} values. Pass {kind} values here too.")
    own, remedy = None, partial(_own_remedy, preparation, samples, series)
    if climatology == "own":
        years = preparation.base if _is_fitted(base) else parse_base(base)
        own = _own(preparation, samples, series, years)
    else:
        samples = preparation.placed(samples, lambda: remedy() and f", or pass {remedy()}")
        for doubt in filter(None, [design.held_trend(samples), _daily_doubt(design, samples)]):
            warn(doubt)

    def finish(raw: Matrix, rows: Samples, vectors: Any, coefficients: Any, wobble: Any) -> Result:
        raw = in_safe_precision(raw, preparation.ranges, space, preparation.recipe["standardize"])
        removed = pipeline.removal(vectors, coefficients, preparation.offset, wobble, space)
        return use(Repeated(rows, baseline.subtract(raw, *removed), removed, remedy))

    def stream(raw: Matrix, check: Check) -> Result:
        vectors = design.vectors(samples, series)
        result = finish(raw.map(check), samples, vectors, preparation.coefficients, None)
        raw.close()
        return result

    if own is None and whole is layout:
        return source.screened(stream, hold=hold)

    # A new climatology or a global mean needs a pass of its own first.
    first = pipeline.surveyed(source, own.vectors(samples) if own else series[:, :0])
    with closing(first.raw):
        used, wobble = first.survey.used, None
        rows = samples.keeping(used)
        if own or not len(rows):
            gaps.require_samples(samples, space, len(rows))
        if preparation.global_means is not None:
            level = None if own else preparation.global_means.mean(0) * (climatology is not None)
            first = pipeline.less_global_mean(first, whole, layout.within(whole), space, level)
            assert first.global_means is not None
            means = first.global_means[used]
            wobble = means - (means.mean(0) if level is None else level)
        if own:
            _, vectors, coefficients, _ = own.fit(rows, first.survey)
            # A climatology from some of the times would be biased, so such cells count as missing.
            coefficients[:, first.survey.gaps > 0] = np.nan
        else:
            vectors, coefficients = design.vectors(rows, series[used]), preparation.coefficients
        return finish(first.raw.select(used), rows, vectors, coefficients, wobble)


def _own(
    preparation: Preparation, samples: Samples, series: np.ndarray, base: Any
) -> pipeline.Recipe:
    if len(samples) < 2:
        raise EofkitError(
            'climatology="own" needs a record, and this is one map. Use the fitted climatology, '
            "or pass climatology=None if the map is an anomaly already."
        )
    anomaly, degree = preparation.recipe["anomaly"], preparation.design.degree
    return pipeline.Recipe(anomaly, degree, base, series, preparation)


def _own_remedy(preparation: Preparation, samples: Samples, series: np.ndarray) -> str:
    """The options with which these samples get a climatology of their own, or "" if none do."""
    for base, also in ((preparation.base, ""), (None, " and base=None")):
        with suppress(EofkitError):
            _own(preparation, samples, series, base).vectors(samples)
            return f'climatology="own"{also}'
    return ""


def _daily_doubt(design: baseline.Design, samples: Samples) -> str:
    """Without time bounds, daily means look like the values at one time of day."""
    clock = samples.clock
    if design.anomaly != "harmonic" or not design.times_of_day or clock is None:
        return ""
    if len(clock) <= 2 or clock.resolution < DAY or baseline.is_daily_mean(clock):
        return ""
    return (
        "The fitted climatology has a diurnal cycle, and these values are taken to be at the "
        "time of day of their stamps. If they are daily means, give them time bounds."
    )


def _in_season(layout: Layout, season: tuple[int, ...] | None) -> tuple[Layout, Any]:
    """The layout, and the season that is still to be taken: None if the data are its means."""
    samples, clock = layout.interpretation.samples, layout.interpretation.samples.clock
    if season is None or (not samples.dims and (clock is None or clock.stamps is None)):
        return layout, None
    if clock is None or clock.stamps is None:
        return layout, None if clock is not None and clock.years is not None else season
    if clock.season == season or (
        len(season) == 1 and len(clock) == 1 and clock.months[0] in season
    ):
        return layout, None
    # One map a year, in the season, is its mean unless something shows that it is one month.
    yearly = len(clock) > 1 and clock.resolution == YEAR and not np.ptp(clock.months)
    if yearly and not clock.period.months and not clock.doubt and clock.months[0] in season:
        period = Period(len(season), 0, season.index(clock.months[0]))
        timed = samples.timed(dataclasses.replace(clock, period=period))
        interpretation = dataclasses.replace(layout.interpretation, samples=timed)
        return dataclasses.replace(layout, interpretation=interpretation), None
    name = season_name(season)
    remedy = (
        f"The modes are of {name} means, so pass all those months. If a map is such a mean "
        "already, pass it alone and without its date, as with .isel(time=0, drop=True)."
    )
    find_seasons(samples, season, quiet=True, remedy=remedy)
    return layout, season


def _globe(preparation: Preparation, layout: Layout) -> Layout:
    weights = "coslat" if preparation.recipe["weights"] == "coslat" else "area"
    options = Options(weights=weights, invalid=preparation.invalid)
    return pipeline.globe_of(layout.interpretation, options)


def _series(preparation: Preparation, samples: Samples, remove: Any) -> np.ndarray:
    count = preparation.series.shape[1]
    if _is_fitted(remove):
        if samples.mask.shape != preparation.samples.mask.shape:
            raise EofkitError(
                f"These data have the samples {dict(samples.mask.sizes)}, but the fit had "
                f"{dict(preparation.samples.mask.sizes)}. Pass the data that were fitted."
            )
        series = np.zeros((len(samples), count))
        series[preparation.samples.rows] = preparation.series
        return series
    series = known.Known.parse(remove, preparation.space).series_at(samples)
    if series.shape[1] != count:
        raise EofkitError(
            f"The fit removed {count} time series, and {series.shape[1]} were given here. Pass "
            "the same series, for the times of these data, with remove=..."
        )
    known.require_whole(series, samples)
    return series

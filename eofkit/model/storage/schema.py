"""The keys of format 2, and the parts of a result that they hold.

The keys are fixed. A field in the code can be renamed by changing its name in these tables.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from eofkit.coupled.cpcca import Link
from eofkit.coupled.result import Coupled
from eofkit.coupled.significance import Evidence
from eofkit.grid.clock import Clock, Period
from eofkit.grid.region import Unwrapped
from eofkit.grid.samples import Samples
from eofkit.grid.space import Field, Space
from eofkit.local.result import LocalModes
from eofkit.methods import method_class
from eofkit.methods.base import Extra, Factors
from eofkit.model.storage.contents import SAMPLES, Contents, cells_key
from eofkit.modes.result import Modes, Scree, named
from eofkit.prepare.design import Design
from eofkit.prepare.preparation import Preparation

# For arrays, {key: (field, axes, long_name)}. "lag" is left out where the modes have none.
FACTOR_ARRAYS = {
    "fit_pcs": ("pcs", "sample mode", "Principal component, centred on the whole record"),
    "fit_variances": ("variances", "mode", "Weighted variance"),
    "fit_projector": ("projector", "cell mode", "Weight of an anomaly in the PC"),
    "fit_covariances": ("covariances", "mode lag cell", "Covariance with the PC"),
    "fit_filtered_deviations": ("deviations", "lag cell", "Standard deviation, as analysed"),
    "fit_mixing": ("mixing", "fit_component mode", "Share of each fitted mode in this one"),
}
PREPARATION_ARRAYS = {
    "fit_coefficients": ("coefficients", "fit_term cell", "Climatology, trend and regressions"),
    "fit_series": ("series", "sample fit_regressor", "Series that was removed"),
    "fit_removed_patterns": ("patterns", "fit_pattern cell", "Pattern that was removed"),
    "fit_removed_amplitudes": ("amplitudes", "sample fit_pattern", "Amplitude of that pattern"),
    "fit_areas": ("areas", "cell", "Area share"),
    "fit_scale": ("scale", "cell", "Divisor of the anomalies"),
    "fit_deviations": ("deviations", "cell", "Standard deviation of the anomalies"),
    "fit_ranges": ("ranges", "cell", "Range of the input"),
    "fit_base_offset": ("offset", "cell", "Mean anomaly from the base years"),
    "fit_global_means": ("global_means", "sample fit_field", "Global mean"),
}
CLOCK_ARRAYS = {
    "fit_elapsed": ("elapsed", "time", "Time in years, or the coordinate's own number"),
    "fit_stamps": ("stamps", "time", "Seconds since year 0, in months of 31 days"),
    "fit_labels": ("labels", "time", "The same for the stamp at the end of the period"),
}
LINK_ARRAYS = {
    "fit_pair_deviations": ("deviations", "fit_side mode", "Deviation along the singular vector"),
    "fit_pair_overlaps": ("overlaps", "mode fit_other_mode", "Covariance of two patterns"),
}
SCREE_ARRAYS = {
    "fit_scree": ("variances", "fit_rank", "Variance of each fitted mode, and of the next"),
    "fit_scree_pcs": ("pcs", "sample fit_scree_mode", "Principal component of each fitted mode"),
}
EVIDENCE_ARRAYS = {
    "fit_tested_pcs": ("features", "sample fit_tested_pc", "Whitened PC, for the test of modes"),
    "fit_effective_samples": ("sizes", "fit_map fit_tested_mode cell", "Independent samples"),
}
# For plain values, {key: field}.
FACTOR_VALUES = {"total_variance": "total_variance", "undefined": "lacks", "details": "details"}
PREPARATION_VALUES = {"options": "recipe", "rounding_noise": "noise", "notes": "notes"}
DESIGN_VALUES = {
    "climatology": "anomaly",
    "climatology_months": "months",
    "trend_degree": "degree",
    "trend_span": "span",
    "trend_is_dated": "dated",
    "trend_reach": "reach",
    "term_means": "centre",
    "climatology_times_of_day": "times_of_day",
    "climatology_annual_terms": "annual_terms",
    "climatology_phase_origin": "origin",
    "fields_are_bounded_at_zero": "bounded_at_zero",
}
CLOCK_VALUES = {
    "calendar": "calendar",
    "stamped_at": "side",
    "stamps_were_given": "given",
    "doubt": "doubt",
}
PERIOD_VALUES = {"months": "months", "seconds": "seconds", "offset": "offset", "at_end": "at_end"}
FIELD_VALUES = {"name": "name", "attributes": "attrs", "dims": "dims", "weighting": "weighting"}
EXTRA_VALUES = {"axes": "dims", "long_name": "long_name", "units": "units", "is_odd": "odd"}
STATE = "fit_method_"  # Before the key of each array that a method keeps for `project`.

_SHOWN = ("eofs", "pcs", "eigenvalues", "variance_fraction", "total_variance", "correlations")
_SHOWN_OF_PAIRS = ("squared_covariance_fraction", "squared_covariance", "total_squared_covariance")


def contents_of(result: Any) -> tuple[str, Contents]:
    if isinstance(result, Modes):
        return "modes", _of_modes(result)
    if isinstance(result, Coupled):
        return "coupled", _of_coupled(result)
    return "local", _of_local(result)


def result_of(kind: Any, contents: Contents) -> Any:
    return {"modes": _modes, "coupled": _coupled, "local": _local}[kind](contents)


def _values_of(item: Any, table: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(item, field) for key, field in table.items()}


def _keywords(values: Mapping[str, Any], table: Mapping[str, str]) -> dict[str, Any]:
    return {field: _frozen(values[key]) for key, field in table.items()}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _add_arrays(contents: Contents, item: Any, table: Mapping[str, tuple[str, str, str]]) -> None:
    for key, (field, names, long_name) in table.items():
        if (values := getattr(item, field)) is not None:
            axes = names.split()
            axes = axes if len(axes) == values.ndim else [axis for axis in axes if axis != "lag"]
            contents.add(key, values, tuple(axes), long_name)


def _arrays(contents: Contents, table: Mapping[str, tuple[str, str, str]]) -> dict[str, Any]:
    return {field: contents.arrays.get(key) for key, (field, _, _) in table.items()}


def _add_by_shape(contents: Contents, key: str, values: np.ndarray, owner: Preparation) -> None:
    """A method's own array. An axis as long as the cells, or the samples, is taken to be those."""
    axes = [f"{key}_{i}" for i in range(values.ndim)]
    for axis, size in (("cell", len(owner.space)), ("sample", len(owner.samples))):
        free = [
            i for i, name in enumerate(axes) if name.startswith(key) and values.shape[i] == size
        ]
        if free and values.dtype.kind in "biufc":
            axes[free[-1]] = axis
    contents.add(key, values, tuple(axes), "Kept by the method for projecting")


def _of_modes(modes: Modes) -> Contents:
    factors, preparation = modes._factors, modes._preparation
    contents = _of_preparation(preparation)
    for member in _SHOWN:
        if member not in factors.lacks:
            contents.shown |= named(member, getattr(modes, member))
    extras = modes.extras
    contents.shown |= {name: extras[name] for name in extras.data_vars}
    contents.labelled["fit_numbers"] = modes._per_mode(modes._numbers, "fit_numbers", "Mode", "1")
    _add_arrays(contents, factors, FACTOR_ARRAYS)
    if modes._scree is not None:
        _add_arrays(contents, modes._scree, SCREE_ARRAYS)
    axes = ("mode", "cell") if factors.lags is None else ("mode", "lag", "cell")
    contents.add(
        "fit_patterns" if "eofs" in factors.lacks else "eofs", factors.patterns, axes, "Pattern"
    )
    for name, extra in factors.extras.items():
        contents.add(name, extra.values, extra.dims, extra.long_name)
    for name, values in factors.state.items():
        _add_by_shape(contents, STATE + name, np.asarray(values), preparation)
    options = {f.name: getattr(modes.method, f.name) for f in dataclasses.fields(modes.method)}
    for name in [name for name, value in options.items() if isinstance(value, np.ndarray)]:
        _add_by_shape(contents, f"fit_option_{name}", options[name], preparation)
        options[name] = None
    contents.values |= _values_of(factors, FACTOR_VALUES) | {
        "name": modes._title,
        "method": modes.method.name,
        "method_options": options,
        "lags": factors.lags,
        "extras": {name: _values_of(extra, EXTRA_VALUES) for name, extra in factors.extras.items()},
    }
    contents.title = modes._title or f"Modes of {', '.join(preparation.recipe['var'])}"
    recipe = json.dumps(preparation.recipe | {"method": modes.method.name})
    contents.attrs = {"eofkit_recipe": recipe, "weighting": modes.weighting}
    return contents


def _modes(contents: Contents) -> Modes:
    values, arrays = contents.values, contents.arrays
    factors = Factors(
        **_arrays(contents, FACTOR_ARRAYS),
        **_keywords(values, FACTOR_VALUES),
        patterns=arrays["fit_patterns" if "eofs" in values["undefined"] else "eofs"],
        lags=None if values["lags"] is None else np.array(values["lags"]),
        state={k.removeprefix(STATE): v for k, v in arrays.items() if k.startswith(STATE)},
        extras={
            name: Extra(values=arrays[name], **_keywords(extra, EXTRA_VALUES))
            for name, extra in values["extras"].items()
        },
    )
    if contents.kept is not None and factors.mixing is None:
        factors = dataclasses.replace(factors, mixing=np.eye(len(contents.kept))[:, contents.kept])
    options = {
        name: arrays.get(f"fit_option_{name}", _frozen(value))
        for name, value in values["method_options"].items()
    }
    method = method_class(values["method"])(**options)
    numbers = contents.labelled["fit_numbers"].values.astype(int)
    scree = Scree(**_arrays(contents, SCREE_ARRAYS)) if "fit_scree" in arrays else None
    return Modes(factors, _preparation(contents), method, numbers, values["name"], scree)


def _of_preparation(preparation: Preparation) -> Contents:
    space, clock = preparation.space, preparation.samples.clock
    contents = Contents(
        _values_of(preparation, PREPARATION_VALUES) | _values_of(preparation.design, DESIGN_VALUES)
    )
    contents.values |= {"dtype": preparation.dtype.str, "combined": space.combined, "clock": None}
    _add_arrays(contents, preparation, PREPARATION_ARRAYS)
    masks = {SAMPLES: preparation.samples.mask}
    if clock is not None:
        _add_arrays(contents, clock, CLOCK_ARRAYS)
        period = _values_of(clock.period, PERIOD_VALUES)
        contents.values["clock"] = _values_of(clock, CLOCK_VALUES) | {"period": period}
    contents.values["fields"] = []
    for i, field in enumerate(space.fields):
        masks[cells_key(i)], unwrapped = field.mask, field.unwrapped
        own = {"longitude": unwrapped and unwrapped.name}
        contents.values["fields"].append(_values_of(field, FIELD_VALUES) | own)
        axes = ("fit_axis", *field.geography.dims, f"fit_corner_{i}")
        contents.add(
            f"fit_vertices_{i}", field.vertices, axes, "Latitude and longitude of a corner"
        )
        if unwrapped is not None:
            axis = (f"fit_input_column_{i}",)
            contents.add(f"fit_input_longitudes_{i}", unwrapped.values, axis, "Input's longitude")
            contents.add(f"fit_map_columns_{i}", unwrapped.columns, axis, "Column that shows it")
    for key, mask in masks.items():
        contents.labelled[key] = mask.astype(np.int8).assign_attrs(long_name="1 where in use")
    return contents


def _preparation(contents: Contents) -> Preparation:
    values, arrays, fields = contents.values, contents.arrays, []
    masks = {key: array.copy(data=array.values != 0) for key, array in contents.labelled.items()}
    for mask in masks.values():
        mask.name, mask.attrs = None, {}
    for i, field in enumerate(values["fields"]):
        unwrapped = field["longitude"] and Unwrapped(
            field["longitude"], arrays[f"fit_input_longitudes_{i}"], arrays[f"fit_map_columns_{i}"]
        )
        own: Any = {"unwrapped": unwrapped, "vertices": arrays.get(f"fit_vertices_{i}")}
        fields.append(Field(mask=masks[cells_key(i)], **_keywords(field, FIELD_VALUES), **own))
    samples = Samples(masks[SAMPLES])
    if clock := values["clock"]:
        period = Period(**_keywords(clock["period"], PERIOD_VALUES))
        parts = _arrays(contents, CLOCK_ARRAYS) | _keywords(clock, CLOCK_VALUES)
        samples = samples.timed(Clock(period=period, **parts))
    # Format 1 lacks some keys, and the defaults of the design describe its climatology.
    stored = {key: field for key, field in DESIGN_VALUES.items() if key in values}
    return Preparation(
        space=Space(tuple(fields), values["combined"]),
        samples=samples,
        design=Design(**_keywords(values, stored)),
        dtype=np.dtype(values["dtype"]),
        **_keywords(values, PREPARATION_VALUES),
        **_arrays(contents, PREPARATION_ARRAYS),
    )


def _of_coupled(coupled: Coupled) -> Contents:
    link = coupled._link
    contents = Contents({"name": coupled._title, "lag": coupled.lag, "total": link and link.total})
    for member in ("pc_correlation", *(_SHOWN_OF_PAIRS if link else ())):
        contents.shown[member] = getattr(coupled, member)
    if link is not None:
        _add_arrays(contents, link, LINK_ARRAYS)
    for label, side in zip(coupled._labels, coupled.fields, strict=True):
        contents.parts[label] = _of_modes(side)
    for part, evidence in zip(contents.parts.values(), coupled._evidence, strict=False):
        _add_arrays(part, evidence, EVIDENCE_ARRAYS)
    names = " and ".join(", ".join(side.recipe["var"]) for side in coupled.fields)
    contents.title = f"{coupled._title} of {names}"
    return contents


def _coupled(contents: Contents) -> Coupled:
    values, parts, link = contents.values, contents.parts.values(), None
    if values["total"] is not None:
        link = Link(total=values["total"], **_arrays(contents, LINK_ARRAYS))
        if contents.kept is not None:
            link = dataclasses.replace(link, overlaps=link.overlaps[:, contents.kept])
    stored = [_arrays(part, EVIDENCE_ARRAYS) for part in parts]
    evidence = tuple(Evidence(**own) for own in stored if own["features"] is not None)
    return Coupled(tuple(map(_modes, parts)), values["lag"], link, evidence, values["name"])


def _of_local(local: LocalModes) -> Contents:
    return Contents(
        {"options": local.recipe, "notes": local.notes},
        labelled={name: array.copy() for name, array in local._arrays.items()},
        shown={"variance_fraction": local.variance_fraction},
        attrs={"eofkit_recipe": json.dumps(local.recipe)},
        title="Geographically weighted modes",
    )


def _local(contents: Contents) -> LocalModes:
    return LocalModes(
        contents.labelled, contents.values["options"], tuple(contents.values["notes"])
    )

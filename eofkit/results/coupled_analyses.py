"""The members of `Coupled` that map, test, predict and rotate."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import xarray as xr

from eofkit.checks import check_count, check_probability, check_seed
from eofkit.errors import EofkitError
from eofkit.grid.periods import with_period
from eofkit.grid.samples import find_samples, time_last
from eofkit.linalg.matrix import Matrix
from eofkit.methods import shuffling
from eofkit.methods.base import Factors
from eofkit.methods.whitening import HETEROGENEOUS, HilbertSide, Side, partner_of
from eofkit.prepare import pairing
from eofkit.prepare.fitted import Preparation
from eofkit.results import sampling
from eofkit.results.modes import Modes, _like_input
from eofkit.results.projection import with_training_problem
from eofkit.results.tested import tested_dataset
from eofkit.stats import pvalues
from eofkit.stats.rotation import rotation

if TYPE_CHECKING:
    from eofkit.results.coupled import Coupled


def persistence(preparation: Preparation, anomalies: Matrix) -> np.ndarray:
    """The lag-1 autocorrelation of each cell, or of its real part."""
    if anomalies.dtype.kind == "c":
        anomalies = anomalies.map(np.real, dtype=np.finfo(anomalies.dtype).dtype)
    return pvalues.column_persistence(anomalies, sampling.follows(preparation.samples))[1]


def maps(coupled: Coupled, level: float, own: bool) -> tuple[xr.Dataset, ...]:
    check_probability("level", level)
    pcs = [side._factors.pcs for side in coupled.fields]
    found = []
    for i, (side, lagged) in enumerate(zip(coupled.fields, coupled._persistence, strict=True)):
        factors = side._factors
        if own:
            found.append(_maps_on(side, pcs[i], factors.covariances, lagged, level))
        else:
            covariances = factors.extras[HETEROGENEOUS].values
            found.append(_maps_on(side, partner_of(pcs, i), covariances, lagged, level))
    return tuple(found)


def _maps_on(
    side: Modes, pcs: np.ndarray, covariances: Any, lagged: np.ndarray, level: float
) -> xr.Dataset:
    preparation, factors = side._preparation, side._factors
    varying = preparation.deviations > 0
    deviations = preparation.deviations if factors.deviations is None else factors.deviations
    correlations = covariances * (1 / np.where(varying, deviations, np.nan))
    memory = pvalues.autocorrelation(pcs.real, sampling.follows(preparation.samples))
    # Student's test allows for the mean; the rest of the climatology and trend cost one each.
    count = len(pcs) - max(0, len(preparation.coefficients) - 1)
    sizes = pvalues.effective_size(count, memory[:, None], lagged) * np.where(varying, 1, np.nan)
    if np.iscomplexobj(pcs):
        sizes = sizes / 2 if isinstance(side.method, HilbertSide) else sizes
        p_values = np.clip(1 - abs(correlations) ** 2, 0, 1) ** np.maximum(sizes - 2, 0)
        p_values[:, ~varying] = np.nan
    else:
        p_values = pvalues.correlation_pvalues(correlations, sizes)
    correlations *= 1 / np.fmax(np.abs(correlations), 1)  # Rounding can pass 1 by a hair.
    found = {
        "regression": covariances * varying,
        "correlation": correlations,
        "effective_samples": sizes,
        "p_value": p_values,
    }
    return tested_dataset(preparation.space, side._mode_dim(), found, level)


def significance(
    coupled: Coupled,
    data: Sequence[Any],
    n_resamples: int,
    level: float,
    block: int | None,
    seed: int | None,
) -> xr.Dataset:
    data = data[0] if len(data) == 1 and isinstance(data[0], list | tuple) else data
    if len(data) != len(coupled.fields):
        raise EofkitError(
            f"significance() needs the {len(coupled.fields)} fields that were fitted, and got "
            f"{len(data)}. Pass them in the same order, and n_resamples by its name."
        )
    if coupled._is_rotated:
        raise EofkitError(
            "Rotation shares the covariance out anew, so rotated modes cannot be tested one by "
            "one. Call significance() before rotating, to choose how many to rotate."
        )
    sampling.check_level(level, n_resamples)
    check_seed(seed)
    if block is None:
        block = shuffling.block_length([side._factors.pcs for side in coupled.fields])
    check_count("block", block, 1, len(coupled.left._preparation.samples) // 2)
    at = coupled.left._numbers - 1
    count, features = int(at.max()) + 1, []
    for i, (side, field) in enumerate(zip(coupled.fields, data, strict=True)):
        own = side._preparation
        use = partial(shuffling.features_of, side=cast(Side, side.method), count=count)
        part = pairing.fitted_part(field, own, coupled.lag * (1 if i else -1))
        features.append(with_training_problem(own, part, use))
    removed = sorted(len(side._preparation.coefficients) for side in coupled.fields)[-2]
    test = shuffling.shuffle_test(features, count, removed, n_resamples, int(block), seed)
    p_values, per_mode = test.p_values[at], coupled.left._per_mode
    threshold = sampling.thresholds(test.chance, level)
    units = "1" if coupled._link is None else coupled.singular_values.attrs["units"]
    members = [
        per_mode(test.observed[at], "statistic", "Singular value", units),
        per_mode(threshold[at], "threshold", f"Singular value of chance at {level:g}", units),
        per_mode(p_values, "p_value", "p-value", "1"),
        per_mode(p_values <= level, "significant", f"Significant at {level:g}", "1"),
    ]  # fmt: skip
    chosen = sampling.chosen_count(int((p_values <= level).sum()), "Significant modes")
    found: dict[Hashable, Any] = {member.name: member for member in members} | {"n_modes": chosen}
    return xr.Dataset(found, attrs={"n_resamples": n_resamples, "block": int(block)})


def predicted_pcs(coupled: Coupled, pcs: xr.DataArray) -> xr.DataArray:
    """The right field's PCs, at its times, from the left field's `pcs`."""
    left, right = coupled.fields
    fitted = [side._factors.pcs.astype(np.result_type(pcs.dtype, float)) for side in (left, right)]
    slopes = np.linalg.lstsq(fitted[0], fitted[1], rcond=1e-6)[0]
    values = (pcs.values - left._preparation.pc_shift(fitted[0])) @ slopes
    values = _like_input(values + right._preparation.pc_shift(fitted[1]), right._preparation)
    predicted = pcs.copy(data=values).assign_attrs(long_name="Predicted principal component")

    mine, theirs = left._preparation.samples, right._preparation.samples
    dims = time_last(pcs, pcs.dims[:-1])
    clock = find_samples(pcs, dims)[0].placed_like(mine).clock
    if clock is None or mine.clock is None or theirs.clock is None:
        return predicted
    times = pairing.paired_times(clock, mine.clock, theirs.clock, coupled.lag)
    name = theirs.dims[-1]
    old = [key for key, coord in pcs.coords.items() if coord.dims == dims[-1:]]
    predicted = predicted.drop_vars(old)
    time = with_period(
        xr.Variable(name, times) if dims else xr.Variable((), times[0]), theirs.clock
    )
    return predicted.rename(dict.fromkeys(dims[-1:], name)).assign_coords({name: time})


def rotated(
    coupled: Coupled, n_modes: int | None, kind: str, kaiser: bool, weighted: bool, power: float
) -> Coupled:
    """The rotated modes, in no set order and with no set signs."""
    if coupled._is_rotated:
        raise EofkitError("These modes are rotated already. Rotate the ones that were fitted.")
    count = len(coupled) if n_modes is None else n_modes
    check_count("n_modes", count, 1, len(coupled))
    coupled = coupled._taken(np.arange(count), numbers=np.arange(1, count + 1))
    link = coupled._pair("rotation")
    # The singular vectors times the roots of the singular values, as multiples of the patterns.
    sizes = np.sqrt(coupled.singular_values.values) / link.deviations
    loadings, shares = [], []
    for side, size in zip(coupled.fields, sizes, strict=True):
        own = side._preparation
        unit = own.weights if not weighted else np.sqrt(own.areas.sum()) / own.scale
        loadings.append((side._factors.patterns * unit).T * size)
        shares.append(own.areas / own.areas.sum())
    if coupled.left.method.alpha < 1 or coupled.right.method.alpha < 1:  # type: ignore[attr-defined]
        # Whitening leaves the fields' units in the loadings, where they would decide the matter.
        loadings = [
            part / np.linalg.norm(part.T * np.sqrt(share if weighted else 1))
            for part, share in zip(loadings, shares, strict=True)
        ]
    turn = rotation(
        np.vstack(loadings), kind, kaiser=kaiser, power=power,
        weights=np.concatenate(shares) if weighted else None,
    )  # fmt: skip
    mixes = []
    for side, size in zip(coupled.fields, sizes, strict=True):
        mix = np.linalg.inv(turn.T * size)
        pcs = side._factors.pcs
        mixes.append(mix * np.sqrt(len(pcs) - 1) / np.linalg.norm(pcs @ mix, axis=0))
    title = f"Rotated {coupled._title}"
    fields = tuple(
        dataclasses.replace(side, _factors=_mixed(side, mix, other, kind), _title=title)
        for side, mix, other in zip(coupled.fields, mixes, mixes[::-1], strict=True)
    )
    link = link.mixed(np.linalg.inv(mixes[0]), np.linalg.inv(mixes[1]))
    return dataclasses.replace(coupled, fields=fields, _link=link, _title=title)


def _mixed(side: Modes, mix: np.ndarray, other: np.ndarray, kind: str) -> Factors:
    """The same fit in the PCs ``pcs @ mix``. The other field's PCs are mixed by `other`."""
    factors, preparation = side._factors, side._preparation
    patterns, extra = np.linalg.solve(mix, factors.patterns), factors.extras[HETEROGENEOUS]
    return dataclasses.replace(
        factors,
        pcs=_like_input(factors.pcs @ mix, preparation),
        patterns=_like_input(patterns, preparation),
        variances=np.linalg.norm(patterns * preparation.weights, axis=1) ** 2,
        projector=None if factors.projector is None else factors.projector @ mix,
        covariances=mix.conj().T @ factors.covariances,
        extras={HETEROGENEOUS: extra._replace(values=other.conj().T @ extra.values)},
        mixing=factors.mixing @ mix,
        details={**factors.details, sampling.ROTATION: kind},
    )

"""PCs of other data, and the training anomalies again for those who resample them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from eofkit.checks import check_switch
from eofkit.errors import EofkitError, warn
from eofkit.grid.samples import Samples
from eofkit.linalg.matrix import PER_COLUMN, PER_MATRIX, PER_ROW, Matrix
from eofkit.linalg.sources import as_matrix
from eofkit.linalg.threads import serial_blas
from eofkit.methods.base import Factors, Method, Problem
from eofkit.prepare import estimating as pipeline
from eofkit.prepare import known
from eofkit.prepare.applying import FITTED, Repeated, repeat
from eofkit.prepare.level import LevelCheck, excerpt
from eofkit.prepare.preparation import Preparation
from eofkit.settings import require_memory

Result = TypeVar("Result")

# With less than this share of a mode observed, least squares would mostly amplify noise.
_LEAST_SEEN = 1e-3
_SEEN = (PER_MATRIX, PER_COLUMN, PER_ROW)  # What `_tally_gaps` gives for `_inspect`.


def project(
    preparation: Preparation, method: Method, factors: Factors, data: Any, check: bool, **how: Any
) -> tuple[Samples, np.ndarray]:
    """The samples of `data` and their PCs, not yet shifted to the base years."""
    check_switch("check", check)

    def use(new: Repeated) -> tuple[Samples, np.ndarray]:
        level_check: LevelCheck | None = None
        is_centred = preparation.design.anomaly is not None
        if check and how["climatology"] == FITTED and (is_centred or method.linear):
            patterns = factors.patterns if factors.lags is None else factors.patterns[:, 0]
            level_check = LevelCheck(preparation, patterns, new)
        if method.linear:
            return new.samples, linear_pcs(preparation, factors, new.anomalies, level_check)
        samples, anomalies = _complete_rows(preparation, new, method, level_check)
        pcs = method.project(factors, preparation.problem(anomalies, samples))
        return samples, pcs if factors.mixing is None else pcs @ factors.mixing

    return repeat(preparation, data, use, hold=not method.linear, **how)


def with_training_problem(
    preparation: Preparation, data: Any, use: Callable[[Problem], Result], **asked: Any
) -> Result:
    """Call `use` with the Problem that was fitted, rebuilt from the same `data`."""

    def rebuilt(new: Repeated) -> Result:
        anomalies = new.anomalies
        if len(new.samples) > len(preparation.samples):
            anomalies = anomalies.select(preparation.samples.mask.values.ravel()[new.samples.rows])
        anomalies = _less_patterns(preparation, anomalies).hold(consume=True)
        deviations = np.sqrt(anomalies.column_squares() / (anomalies.shape[0] - 1))
        used = preparation.deviations > 0
        if not np.allclose(deviations[used], preparation.deviations[used], rtol=1e-3, atol=0):
            gaps = ", with the gaps filled by data.eof.fill()" if np.isnan(deviations).any() else ""
            raise EofkitError(
                f"These are not the values that the modes were fitted to. Pass the same data{gaps}."
            )
        return use(preparation.problem(anomalies, **asked))

    return repeat(preparation, data, rebuilt, remove=FITTED, hold=True)


def _less_patterns(preparation: Preparation, anomalies: Matrix) -> Matrix:
    return pipeline.less_patterns(anomalies, preparation.patterns, preparation.areas)[0]


def linear_pcs(
    preparation: Preparation,
    factors: Factors,
    anomalies: Matrix,
    level_check: LevelCheck | None,
) -> np.ndarray:
    """One pass. Missing cells take the values that the PCs imply, which is least squares."""
    projector, patterns = factors.linear_map(preparation.weights), factors.patterns
    if len(preparation.patterns):
        removing = known.pattern_projector(preparation.patterns, preparation.areas)
        projector = np.hstack([projector - removing @ (preparation.patterns @ projector), removing])
        patterns = np.vstack([patterns, preparation.patterns])
    if factors.variances.min() < 1e-3 * factors.variances.max():
        anomalies = anomalies.in_double()
    kind = np.complex64 if np.iscomplexobj(projector) else np.float32
    dtype = np.result_type(anomalies.dtype, kind)
    by_row, by_column = _places(anomalies, level_check)
    with serial_blas():
        pcs, overlaps, *seen = anomalies.fold(
            _project_tile,
            [PER_ROW, PER_ROW, *_SEEN],
            by_row=[by_row],
            by_column=[by_column, projector.astype(dtype, order="C"), patterns.T],
        )
    empty, patchy = _inspect(anomalies.shape, *seen, level_check=level_check)
    if patchy:
        warn(
            f"{patchy:,} of the {anomalies.shape[1]:,} fitted cells are missing in these data, at "
            "some or all times. The PCs are the least-squares fit to the other cells."
        )
        rows = [row for row in np.flatnonzero(~empty) if np.ndim(overlaps[row])]
        seen_share = np.eye(len(patterns)) - np.stack(overlaps[rows])
        sound = np.abs(np.linalg.eigvals(seen_share)).min(1) > _LEAST_SEEN
        seen_share[~sound] = np.eye(len(patterns))
        solved = np.linalg.solve(seen_share.mT, pcs[rows][..., None])[..., 0]
        pcs[rows] = np.where(sound[:, None], solved, np.nan)
    pcs[empty] = np.nan
    return pcs[:, : len(factors)]


def _places(anomalies: Matrix, level_check: LevelCheck | None) -> tuple[Any, ...]:
    """The place of each row and column in the excerpt, which is empty if nothing is checked."""
    return level_check.places() if level_check else tuple(np.full(n, -1) for n in anomalies.shape)


def _tally_gaps(block: np.ndarray, *places: np.ndarray) -> tuple[np.ndarray, Any, tuple]:
    """The block with 0 for NaN, where those were, and an excerpt and counts for `_inspect`."""
    part = excerpt(block, *places)
    if not np.isnan(np.ones(len(block), block.dtype) @ block).any():
        return block, None, (part, None, None)
    gaps = np.isnan(block)
    return np.where(gaps, 0, block), gaps, (part, gaps.sum(0), gaps.sum(1))


def _project_tile(
    block: np.ndarray, by_row: Any, by_column: Any, projector: np.ndarray, patterns: np.ndarray
) -> tuple:
    block, gaps, seen = _tally_gaps(block, by_row, by_column)
    if gaps is None:
        return block @ projector, None, *seen
    rows = np.flatnonzero(gaps.any(1))
    require_memory(24 * len(rows) * projector.shape[1] ** 2, "Projecting data with gaps")
    # For each row, how much of each mode's pattern goes unseen by each mode's projector.
    overlaps, by_gaps = np.zeros(len(block), object), {}
    for row in rows:
        if (key := gaps[row].tobytes()) not in by_gaps:
            by_gaps[key] = (
                patterns[gaps[row]].T.astype(np.result_type(patterns, float)) @ projector[gaps[row]]
            )
        overlaps[row] = by_gaps[key]
    return block @ projector, overlaps, *seen


def _inspect(
    shape: tuple[int, int],
    parts: np.ndarray,
    by_column: np.ndarray | None,
    by_row: np.ndarray | None,
    *,
    level_check: LevelCheck | None,
) -> tuple[np.ndarray, int]:
    """Which rows are wholly missing, and how many cells have gaps besides."""
    n, p = shape
    empty = np.zeros(n, bool) if by_row is None else by_row == p
    missing = np.zeros(p, int) if by_column is None else by_column
    if empty.all():
        raise EofkitError(
            'These data have no values in the fitted cells, or (with climatology="own") gaps in '
            "all of them. Check the mask, or fill the gaps with data.eof.fill()."
        )
    if level_check:
        level_check.verify(parts[0])
    return empty, int(np.count_nonzero(missing > empty.sum()))


def _seen_only(block: np.ndarray, *places: np.ndarray) -> tuple:
    return _tally_gaps(block, *places)[2]


def _complete_rows(
    preparation: Preparation,
    new: Repeated,
    method: Method,
    level_check: LevelCheck | None,
) -> tuple[Samples, Matrix]:
    """Held anomalies without the wholly missing rows, for a method that projects by itself."""
    rows, columns = _places(new.anomalies, level_check)
    seen = new.anomalies.fold(_seen_only, _SEEN, by_row=[rows], by_column=[columns])
    empty, patchy = _inspect(new.anomalies.shape, *seen, level_check=level_check)
    if patchy and (not method.projects_gaps or len(preparation.patterns)):
        raise EofkitError(
            f"{patchy:,} of the fitted cells are missing in these data, and "
            f'method="{method.name}" cannot project across gaps. Fill them with data.eof.fill().'
        )
    if patchy:
        warn(f"{patchy:,} of the fitted cells are missing in these data; the PCs fit the others.")
    anomalies = _less_patterns(preparation, new.anomalies).select(~empty).hold(consume=True)
    if anomalies.shape[0] == 1:
        anomalies = as_matrix(anomalies.to_numpy())
    return new.samples.keeping(~empty), anomalies

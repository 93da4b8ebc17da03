"""The record of a fit. Every member, analysis and figure of `Modes` is a function of it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from eofkit.errors import EofkitError
from eofkit.methods.base import Factors, Method
from eofkit.prepare.preparation import Preparation


class Scree(NamedTuple):
    """All K modes of a fit, which stay the neighbours of any that are selected."""

    variances: np.ndarray  # There are K + 1, as the next mode's comes last.
    pcs: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """What a method found, with the preparation that leads from a dataset to its anomalies."""

    factors: Factors
    preparation: Preparation
    method: Method
    numbers: np.ndarray  # The labels along the dimension "mode".
    title: str = ""  # A name for the modes, such as "NAO".
    rotation: str = ""  # How the modes were rotated, if they were.
    scree: Scree | None = None  # It is kept for the methods that North's rule holds for.

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def pcs(self) -> np.ndarray:
        """The PCs as users see them, which average 0 over the base years."""
        return self.factors.pcs + self.preparation.pc_shift(self.factors.pcs)

    @property
    def ranks(self) -> np.ndarray:
        """Where each unrotated mode stood in the fit, from 0, however selected or aligned."""
        mixing = self.factors.mixing
        return np.arange(len(self)) if mixing is None else np.abs(mixing).argmax(0)

    def require(self, member: str) -> None:
        """Refuse a member of `Modes` that the method has declared meaningless."""
        if reason := self.factors.lacks.get(member):
            raise EofkitError(f"These modes have no {member}: {reason}")

    def positions(self, mode: Any) -> np.ndarray:
        """Where a mode number, or a list or inclusive slice of them, lies among these modes."""
        numbers = self.numbers.tolist()
        if isinstance(mode, slice):
            first, last = mode.start or 1, max(numbers) if mode.stop is None else mode.stop
            mode = [number for number in numbers if first <= number <= last][:: mode.step]
        wanted = list(dict.fromkeys(np.atleast_1d(mode).tolist()))
        if absent := [number for number in wanted if number not in numbers]:
            raise EofkitError(f"There is no mode {absent[0]!r}; the modes are {numbers}.")
        return np.array([numbers.index(number) for number in wanted], int)


def as_fit(factors: Factors, preparation: Preparation, method: Method, **names: Any) -> Fit:
    """Record what a method gave, with constant cells blanked and in the input's precision."""
    if factors.correction is not None:
        preparation = preparation.corrected(factors)
    patterns = factors.patterns
    if (constant := preparation.deviations == 0).any() and not method.raw_values:
        patterns = np.where(constant, 0, patterns)
    pcs, patterns = preparation.like_input(factors.pcs), preparation.like_input(patterns)
    factors = dataclasses.replace(factors, pcs=pcs, patterns=patterns, correction=None)
    if "north" in method.tests and factors.mixing is None:
        names["scree"] = Scree(np.append(factors.variances, factors.next_variance), pcs)
    numbers = np.arange(1, len(factors) + 1)
    return Fit(factors=factors, preparation=preparation, method=method, numbers=numbers, **names)


def take(fit: Fit, order: Any, signs: Any = None, numbers: np.ndarray | None = None) -> Fit:
    """The modes at these positions, times `signs`. They keep their numbers unless given others."""
    numbers = fit.numbers[order] if numbers is None else numbers
    return dataclasses.replace(fit, factors=fit.factors.take(order, signs), numbers=numbers)


def select(fit: Fit, mode: Any) -> Fit:
    """Only the modes with these numbers."""
    if not len(at := fit.positions(mode)):
        raise EofkitError(f"mode={mode!r} selects none of {fit.numbers.tolist()}.")
    return take(fit, at)

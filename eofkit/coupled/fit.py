"""The record of a coupled fit. Every member of `Coupled` is a function of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from eofkit.coupled.cpcca import Link
from eofkit.coupled.sides import Side
from eofkit.errors import EofkitError
from eofkit.model import fit as single
from eofkit.model.fit import Fit
from eofkit.model.sign import requested_signs, rule_signs


class Evidence(NamedTuple):
    """What a field's maps need of its data to be tested, for the modes as they were fitted."""

    features: np.ndarray  # n×r: the whitened PCs.
    sizes: np.ndarray  # 2×k×p: effective samples, on its own PCs and on the other fields'.


@dataclasses.dataclass(frozen=True, eq=False)
class CoupledFit:
    """One `Fit` for each field. All have the same mode numbers, title and rotation."""

    sides: tuple[Fit, ...]
    lag: int
    link: Link | None  # It is None for more than two fields.
    evidence: tuple[Evidence, ...]  # There is one for each field, but none in files of format 1.

    @property
    def left(self) -> Fit:
        return self.sides[0]

    @property
    def labelled(self) -> dict[str, Fit]:
        """The sides, under the names that they have in tables and files."""
        if len(self.sides) == 2:
            return dict(zip(("left", "right"), self.sides, strict=True))
        return {f"field{i + 1}": side for i, side in enumerate(self.sides)}

    @property
    def alphas(self) -> list[float]:
        """The power of its covariance that each field has kept."""
        return [cast(Side, side.method).alpha for side in self.sides]

    def require_pair(self, member: str) -> Link:
        """The link, or an error that says that `member` needs two fields."""
        if self.link is None:
            raise EofkitError(
                f"Modes of {len(self.sides)} fields have no {member}, which needs a pair. See "
                "pairwise_correlation, or analyse two of the fields with cca."
            )
        return self.link


def take(coupled: CoupledFit, order: Any, signs: Any = None, numbers: Any = None) -> CoupledFit:
    """The modes at these positions in every field, with any `signs` and new `numbers`."""
    sides = tuple(single.take(side, order, signs, numbers) for side in coupled.sides)
    picking = (np.eye(len(coupled.left))[:, order] * (1 if signs is None else signs)).conj().T
    link = coupled.link and coupled.link.mixed(picking, picking)
    return dataclasses.replace(coupled, sides=sides, link=link)


def oriented(coupled: CoupledFit, sign: Mapping[int, Any] | None = None) -> CoupledFit:
    """The same modes with the signs that the rule, and then `sign`, give the left field."""
    ruled = take(coupled, slice(None), rule_signs(coupled.left))
    return take(ruled, slice(None), requested_signs(ruled.left, sign)) if sign else ruled

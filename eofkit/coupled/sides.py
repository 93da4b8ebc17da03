"""The `Method` of each field of a coupled result. These cannot be asked of `fit`."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from eofkit.methods.base import Factors, Method, Problem
from eofkit.methods.hilbert import DECAY, Analytic, Hilbert, analytic_signal

_PURPOSE = "A Hilbert transform"


@dataclasses.dataclass(frozen=True)
class Side(Method):
    """How one field takes part in a coupled analysis. `n_pca` is None if it is used whole."""

    name = "coupled"
    own_basis = "the two sides must turn together; rotate the Coupled result instead"
    takes_complex = True

    alpha: float = 1.0
    n_pca: Any = None

    def transform(self, problem: Problem) -> Analytic | None:
        """What is applied to the anomalies along time."""
        return None

    def index_labels(self, title: str) -> None:
        """The title is that of the analysis, and names no single mode."""


@dataclasses.dataclass(frozen=True)
class HilbertSide(Side):
    """A field that takes part as its analytic signal."""

    name = "coupled_hilbert"
    linear = False
    takes_complex = False

    padding: str | None = "exp"
    decay: float = DECAY

    def transform(self, problem: Problem) -> Analytic:
        return Analytic(problem.runs(_PURPOSE), self.padding, self.decay)

    def degrees_of_freedom(self, samples: Any) -> Any:
        return Hilbert().degrees_of_freedom(samples)

    def project(self, factors: Factors, problem: Problem) -> np.ndarray:
        series = problem.anomalies.dot(factors.state["projector"])
        return analytic_signal(series, problem.runs(_PURPOSE), self.padding, self.decay)

"""What the repr of `Modes` says."""

from __future__ import annotations

import dataclasses

import numpy as np

from eofkit.model.display import Summary, as_table, counted, details, preparation_facts
from eofkit.model.fit import Fit


def summarise(fit: Fit) -> Summary:
    factors, method = fit.factors, fit.method
    options = {f.name: getattr(method, f.name) for f in dataclasses.fields(method)} | details(fit)
    detail = ", ".join(f"{key}={value}" for key, value in options.items() if value is not None)
    facts = preparation_facts(fit.preparation)
    facts.append(("method", method.name + (f" ({detail})" if detail else "")))
    columns = {"mode": [str(number) for number in fit.numbers]}
    if "eigenvalues" not in factors.lacks:
        columns["eigenvalue"] = [f"{value:.5g}" for value in factors.variances]
    if "variance_fraction" not in factors.lacks:
        fractions = factors.variances / factors.total_variance
        columns["variance"] = [f"{value:.2%}" for value in fractions]
        columns["cumulative"] = [f"{value:.2%}" for value in np.cumsum(fractions)]
    for name, extra in factors.extras.items():
        if extra.dims == ("mode",) and extra.values.dtype.kind in "iuf":
            columns[name] = [f"{value:.4g}" for value in extra.values]
    title = ", ".join(filter(None, [fit.title, counted(len(fit))]))
    return Summary(f"eofkit.Modes: {title}", facts, as_table(columns), fit.preparation.notes)

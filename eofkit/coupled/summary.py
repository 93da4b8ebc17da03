"""What the repr of `Coupled` says."""

from __future__ import annotations

import dataclasses

from eofkit.coupled.fit import CoupledFit
from eofkit.coupled.members import pc_correlation, squared_covariance_fraction
from eofkit.model.display import Summary, as_table, counted, details, preparation_facts
from eofkit.model.members import variance_fraction


def summarise(coupled: CoupledFit) -> Summary:
    left, facts, notes = coupled.left, [], []
    columns = {"mode": [str(number) for number in left.numbers]}
    if coupled.link is not None:
        fractions = squared_covariance_fraction(coupled).values
        columns["squared covariance"] = [f"{value:.2%}" for value in fractions]
    columns["correlation"] = [f"{value:.3f}" for value in pc_correlation(coupled).values]
    for label, side in coupled.labelled.items():
        options = dataclasses.asdict(side.method)
        count = options.pop("n_pca")
        kept = "whole" if count is None else f"{count} PC{'s' if count != 1 else ''}"
        used = ", ".join([kept, *(f"{key}={value}" for key, value in options.items())])
        for key, text in [*preparation_facts(side.preparation), ("used", used)]:
            facts.append((label if key == "field" else f"  {key}", text))
        columns[f"{label} variance"] = [f"{v:.2%}" for v in variance_fraction(side).values]
        notes += [f"{label}: {note}" for note in side.preparation.notes]
    words = {**({"lag": coupled.lag} if coupled.lag else {}), **details(left)}
    facts.append(("method", ", ".join(f"{key}={value}" for key, value in words.items())))
    title = f"eofkit.Coupled: {left.title}, {counted(len(left))}"
    return Summary(title, facts, as_table(columns), tuple(notes))

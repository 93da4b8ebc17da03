"""The keys of format 2 that belong to a coupled fit as a whole."""

from __future__ import annotations

import dataclasses

from eofkit.coupled import members
from eofkit.coupled.cpcca import Link
from eofkit.coupled.fit import CoupledFit, Evidence
from eofkit.model.storage import schema
from eofkit.model.storage.contents import Contents

LINK_ARRAYS = {
    "fit_pair_deviations": ("deviations", "fit_side mode", "Deviation along the singular vector"),
    "fit_pair_overlaps": ("overlaps", "mode fit_other_mode", "Covariance of two patterns"),
}
EVIDENCE_ARRAYS = {
    "fit_tested_pcs": ("features", "sample fit_tested_pc", "Whitened PC, for the test of modes"),
    "fit_effective_samples": ("sizes", "fit_map fit_tested_mode cell", "Independent samples"),
}
_SHOWN_OF_PAIRS = ("squared_covariance_fraction", "squared_covariance", "total_squared_covariance")


def contents_of(coupled: CoupledFit) -> Contents:
    """All that is saved of a coupled fit. Each field is a part, as it would be saved alone."""
    link, title = coupled.link, coupled.left.title
    names = " and ".join(", ".join(side.preparation.options["var"]) for side in coupled.sides)
    values = {"name": title, "lag": coupled.lag, "total": link and link.total}
    contents = Contents(values, title=f"{title} of {names}", kind="coupled")
    for member in ("pc_correlation", *(_SHOWN_OF_PAIRS if link else ())):
        contents.shown[member] = getattr(members, member)(coupled)
    if link is not None:
        contents.add_fields(link, LINK_ARRAYS)
    contents.parts = {label: schema.contents_of(side) for label, side in coupled.labelled.items()}
    for part, evidence in zip(contents.parts.values(), coupled.evidence, strict=False):
        part.add_fields(evidence, EVIDENCE_ARRAYS)
    return contents


def coupled_of(contents: Contents) -> CoupledFit:
    """The coupled fit that `contents_of` was given."""
    values, parts, link = contents.values, contents.parts.values(), None
    if values["total"] is not None:
        link = Link(total=values["total"], **contents.fields(LINK_ARRAYS))
        if contents.kept is not None:
            link = dataclasses.replace(link, overlaps=link.overlaps[:, contents.kept])
    stored = [part.fields(EVIDENCE_ARRAYS) for part in parts]
    evidence = tuple(Evidence(**own) for own in stored if own["features"] is not None)
    return CoupledFit(tuple(map(schema.fit_of, parts)), values["lag"], link, evidence)

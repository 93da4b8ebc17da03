"""The text and HTML forms of a result: its recipe, its weighting and its variance table."""

from __future__ import annotations

import dataclasses
import html
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eofkit.prepare.preparation import Preparation
from eofkit.prepare.season import season_name

if TYPE_CHECKING:
    from eofkit.modes.result import Modes

_MOST_ROWS = 20
# No colours of its own, so that it suits light and dark themes alike.
_CELL = "padding:1px 10px 1px 0;text-align:{};background:none;border:none;color:inherit"
_TABLE = "border-collapse:collapse;margin:4px 0;color:inherit;font-size:inherit"


class Summary(NamedTuple):
    title: str
    facts: list[tuple[str, str]]
    table: list[list[str]]  # A header and rows.
    notes: tuple[str, ...]


def preparation_facts(preparation: Preparation) -> list[tuple[str, str]]:
    samples, recipe = preparation.samples, preparation.recipe
    facts = []
    for field in preparation.space.fields:
        sizes = " × ".join(f"{dim} {size}" for dim, size in field.mask.sizes.items())
        label = f"{field.name} [{field.units}]" if field.units else str(field.name)
        facts.append(
            ("field", f"{label}: {len(field.cells):,} cells" + (f" ({sizes})" if sizes else ""))
        )
    ends = " to ".join(samples.describe(samples.rows[i]) for i in (0, -1))
    facts.append(("samples", f"{len(samples):,} along {', '.join(recipe['dim'])} ({ends})"))
    shown = {key: tuple(recipe[key]) for key in ("lat", "lon", "base") if recipe[key]}
    season = preparation.season
    steps = {
        "season": season and season_name(season),
        **{key: recipe[key] for key in ("detrend", "remove", "standardize")},
        "balance": recipe["balance"] and len(preparation.space.fields) > 1,
        "missing": recipe["missing"] != "raise" and recipe["missing"],
        "invalid": recipe["invalid"] != "auto" and (recipe["invalid"] or "none"),
        "stamps": recipe.get("stamps"),
    }
    shown |= {"anomaly": recipe["anomaly"]} | {key: value for key, value in steps.items() if value}
    facts.append(("recipe", ", ".join(f"{key}={value!r}" for key, value in shown.items())))
    rules = dict.fromkeys(field.weighting for field in preparation.space.fields)
    return [*facts, ("weights", "; ".join(rules))]


def summarise(modes: Modes) -> Summary:
    factors, method = modes._factors, modes.method
    options = {f.name: getattr(method, f.name) for f in dataclasses.fields(method)} | {
        **factors.details
    }
    detail = ", ".join(f"{key}={value}" for key, value in options.items() if value is not None)
    facts = [
        *preparation_facts(modes._preparation),
        ("method", method.name + (f" ({detail})" if detail else "")),
    ]
    columns = {"mode": [str(number) for number in modes._numbers]}
    if "eigenvalues" not in factors.lacks:
        columns["eigenvalue"] = [f"{value:.5g}" for value in factors.variances]
    if "variance_fraction" not in factors.lacks:
        fractions = factors.variances / factors.total_variance
        columns["variance"] = [f"{value:.2%}" for value in fractions]
        columns["cumulative"] = [f"{value:.2%}" for value in np.cumsum(fractions)]
    for name, extra in factors.extras.items():
        if extra.dims == ("mode",) and extra.values.dtype.kind in "iuf":
            columns[name] = [f"{value:.4g}" for value in extra.values]
    count = f"{len(modes)} mode{'s' if len(modes) != 1 else ''}"
    title = f"{modes._title}, {count}" if modes._title else count
    return Summary(f"eofkit.Modes: {title}", facts, as_table(columns), modes.notes)


def as_table(columns: dict[str, list[str]]) -> list[list[str]]:
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 2 : -1] = [["..."] * len(columns)]
    return [list(columns), *rows]


def as_text(summary: Summary) -> str:
    widths = [max(map(len, column)) for column in zip(*summary.table, strict=True)]
    key_width = max(len(key) for key, _ in summary.facts)
    lines = [
        f"<{summary.title}>",
        *(f"{key:<{key_width}}  {text}" for key, text in summary.facts),
        "",
    ]
    lines += ["  ".join(map(str.rjust, row, widths)) for row in summary.table]
    return "\n".join(lines + [f"Note: {note}" for note in summary.notes])


def as_html(summary: Summary) -> str:
    def row(cells: list[tuple[str, str]], align: str) -> str:
        style = _CELL.format(align)
        inner = "".join(
            f'<{tag} style="{style}">{html.escape(text)}</{tag}>' for tag, text in cells
        )
        return f'<tr style="background:none">{inner}</tr>'

    facts = "".join(row([("th", key), ("td", text)], "left") for key, text in summary.facts)
    table = "".join(
        row([("td" if i else "th", text) for text in cells], "right")
        for i, cells in enumerate(summary.table)
    )
    notes = "".join(
        f'<p style="border-left:3px solid #e69f00;padding-left:8px">{html.escape(note)}</p>'
        for note in summary.notes
    )
    # The classes keep MathJax from reading dollar signs in attributes as mathematics.
    return (
        '<div class="eofkit tex2jax_ignore mathjax_ignore">'
        f'<strong>{html.escape(summary.title)}</strong><table style="{_TABLE}">{facts}</table>'
        f'<table style="{_TABLE};font-variant-numeric:tabular-nums">{table}</table>{notes}</div>'
    )

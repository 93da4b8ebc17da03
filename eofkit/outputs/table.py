"""Writing a table as CSV."""

from __future__ import annotations

import os
from typing import Any

import pandas as pd

from eofkit.outputs.drafts import replacing
from eofkit.outputs.kinds import TABLE

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Write a table and its index as CSV, whole or not at all."""
    table = table.reset_index()
    for name in table.columns:
        if table[name].dtype.kind not in "biufmM":
            table[name] = table[name].map(_as_text)
    with replacing(path, TABLE, overwrite) as draft:
        table.rename(columns=_as_text).to_csv(draft, index=False)


def _as_text(label: Any) -> str:
    """A label as text, after an apostrophe if a spreadsheet would take it for a formula."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if hasattr(label, "calendar"):
        text = text.removesuffix(" 00:00:00")
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text

"""What eofkit raises and warns with."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_OURS = str(Path(__file__).parent) + os.sep, contextlib.__file__


class EofkitError(ValueError):
    """The input or the options cannot give a right answer. The message says what to change."""


class EofkitWarning(UserWarning):
    """The result is right, but may not be what was meant."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line outside eofkit."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EofkitWarning, stacklevel=level)


@contextlib.contextmanager
def ignoring(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore a library's warning within a block, in any thread.

    `warnings.catch_warnings` restores the whole list of filters, so with two threads at once, one
    of them puts back the other's filter for good.
    """
    entry = ("ignore", re.compile(message), category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(entry)


def listed(names: Iterable[object]) -> str:
    return ", ".join(repr(name) for name in names)


def unknown(kind: str, name: object, choices: Iterable[object]) -> EofkitError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    by_text = {str(choice).lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_text, n=1)
    hint = f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""
    return EofkitError(f"There is no {kind} {name!r}.{hint} Choose from {listed(choices)}.")

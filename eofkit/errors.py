"""What eofkit raises and warns with."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import os
import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_OURS = str(Path(__file__).parent) + os.sep, contextlib.__file__
_listeners: ContextVar[tuple[list[str], ...]] = ContextVar("listeners", default=())


class EofkitError(ValueError):
    """The input or the options cannot give a right answer. The message says what to change."""


class EofkitWarning(UserWarning):
    """The result is right, but may not be what was meant."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line outside eofkit."""
    for messages in _listeners.get():
        messages.append(message)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EofkitWarning, stacklevel=level)


@contextlib.contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Collect the messages of `warn` within a block, whether or not the filters show them."""
    messages: list[str] = []
    token = _listeners.set((*_listeners.get(), messages))
    try:
        yield messages
    finally:
        _listeners.reset(token)


@contextlib.contextmanager
def ignoring(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore a library's warning within a block, in any thread.

    `warnings.catch_warnings` restores the whole list of filters, so with two threads at once, one
    of them puts back the other's filter for good.
    """
    # The comment in the pattern makes this entry unlike any other thread's.
    entry = ("ignore", re.compile(f"{message}(?#{threading.get_ident()})"), category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        # Another thread's `catch_warnings` may have copied the list meanwhile.
        for current in (filters, warnings.filters):
            with contextlib.suppress(ValueError):
                current.remove(entry)  # type: ignore[union-attr]


def listed(names: Iterable[object]) -> str:
    """The names in quotes and separated by commas, for a message."""
    return ", ".join(repr(name) for name in names)


def unknown(kind: str, name: object, choices: Iterable[object]) -> EofkitError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    by_text = {str(choice).lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_text, n=1)
    hint = f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""
    return EofkitError(f"There is no {kind} {name!r}.{hint} Choose from {listed(choices)}.")


def unreadable(path: Any, cause: object) -> EofkitError:
    """The error for a file that cannot be read. It is called damaged only if nothing else fits."""
    remedy = "The file is damaged or incomplete; fetch it again, or leave it out."
    cause = getattr(cause, "strerror", None) or cause
    if not Path(path).exists():
        cause, remedy = "there is no such file", "Check the name, and that it was not moved."
    elif not os.access(path, os.R_OK):
        cause, remedy = "permission denied", "Check its permissions."
    elif _is_locked(path):
        cause = "another program has locked it for writing"
        remedy = "Wait until that has closed the file, or read a copy."
    return EofkitError(f"Cannot read {path}: {cause}. {remedy}")


def _is_locked(path: Any) -> bool:
    """Whether a program holds a write lock, as HDF5 does while a file is open for writing."""
    try:
        import fcntl

        with Path(path).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, ImportError) as error:
        return isinstance(error, BlockingIOError)
    return False

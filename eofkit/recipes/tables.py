"""Checking the tables of a recipe, with errors that say where."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from eofkit.errors import EofkitError, unknown

_WORDS = {str: "text in quotes", dict: "a table", list: "a list", bool: "true or false"}


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` before the message of any error."""
    try:
        yield
    except EofkitError as error:
        raise EofkitError(f"{place}: {error}") from error


def of_type(key: str, value: Any, *kinds: type) -> Any:
    """Return `value` if its type is exactly one of `kinds`, and else refuse it."""
    if type(value) not in kinds:
        wanted = dict.fromkeys(_WORDS.get(kind, "a number") for kind in kinds)
        raise EofkitError(f"{key} must be {' or '.join(wanted)}, not {value!r}.")
    return value


def texts(key: str, value: Any) -> list[str]:
    """A value that is one text or a list of them, as a list."""
    values = [value] if isinstance(of_type(key, value, str, list), str) else value
    if not values:
        raise EofkitError(f"{key} is an empty list. Name at least one.")
    return [of_type(f"Each item of {key}", item, str) for item in values]


def check_keys(table: dict[str, Any], valid: Iterable[str], needed: Iterable[str] = ()) -> None:
    """Refuse a table that has a key which is not `valid`, or lacks one that is `needed`."""
    valid = list(dict.fromkeys(valid))
    for key in table:
        if key not in valid:
            raise unknown("key", key, valid)
    for key in needed:
        if key not in table:
            raise EofkitError(f'The key "{key}" is missing. Add a line {key} = ...')


def one_of(kind: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is among `choices`, and else refuse it as an unknown `kind`."""
    choices = list(choices)
    if not choices:
        raise EofkitError(f"There is no {kind} {value!r}, nor any other. Define it first.")
    if value not in choices:
        raise unknown(kind, value, choices)
    return value


def keywords(function: Callable[..., Any], skip: int) -> list[str]:
    """The named parameters after the first `skip`. A recipe's keys are the Python ones."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

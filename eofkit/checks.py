"""Checks of plain arguments, with one wording for every entry point."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from eofkit.errors import EofkitError, unknown


def is_number(
    value: Any, low: float, high: float = math.inf, *, ends: str = "[]", whole: bool = False
) -> bool:
    """Whether `value` is finite and in an interval. `ends` are its brackets: "[" includes `low`."""
    if isinstance(value, bool) or not isinstance(
        value, numbers.Integral if whole else numbers.Real
    ):
        return False
    number: Any = value
    above = number >= low if ends[0] == "[" else number > low
    below = number <= high if ends[1] == "]" else number < high
    return bool(above and below and number != math.inf)


def check_number(
    name: str,
    value: Any,
    low: float,
    high: float = math.inf,
    *,
    ends: str = "[]",
    whole: bool = False,
) -> None:
    """Refuse a `value` for which `is_number` is false. `name` opens the message."""
    if is_number(value, low, high, ends=ends, whole=whole):
        return
    if high == math.inf:
        span = f"from {low:,} up" if ends[0] == "[" else f"above {low:,}"
    else:
        words = {"[]": "from {} to {}", "[)": "from {} to below {}", "(]": "above {}, up to {}"}
        span = words.get(ends, "between {} and {}").format(f"{low:,}", f"{high:,}")
    raise EofkitError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}.")


def check_count(name: str, value: Any, least: int, most: float = math.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    check_number(name, value, least, most, whole=True)


def check_probability(name: str, value: Any) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    check_number(name, value, 0, 1, ends="()")


def check_seed(seed: Any) -> None:
    """Refuse anything but None or a whole number from 0 up."""
    if seed is not None:
        check_count("seed", seed, 0)


def check_switch(name: str, value: Any) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise EofkitError(f"{name} must be True or False, not {value!r}.")


def check_choice(kind: str, value: Any, choices: Collection[str | None]) -> None:
    """Refuse a value that is not among `choices`. `kind` is what the message calls one."""
    if not isinstance(value, str | None) or value not in choices:
        raise unknown(kind, value, choices)

"""The ``[analyses]`` of a recipe. Each is a call of the function that its ``type`` names."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from _eofkit_launcher import __version__
from eofkit.api import check_solver, checked_modes
from eofkit.errors import EofkitError
from eofkit.indices.api import INDICES
from eofkit.methods import REGISTRY, as_method, method_class
from eofkit.model.sign import check_request
from eofkit.model.storage import FORMAT_VERSION
from eofkit.modes.result import Modes
from eofkit.prepare.options import Options
from eofkit.public import public
from eofkit.recipes.inputs import Input
from eofkit.recipes.tables import check_keys, keywords, of_type, one_of, texts, within

PAIRS = ("mca", "cca", "rda", "cpcca")
# For each type, how many inputs it takes (None for two or more) and what it gives.
TYPES: dict[str, tuple[int | None, str]] = {
    "fit": (1, "modes"),
    "index": (1, "modes"),
    **dict.fromkeys(PAIRS, (2, "coupled")),
    "multi_cca": (None, "coupled"),
    "gwpca": (1, "local"),
    "rotate": (0, "modes"),
    "regress": (1, "table"),
    "bootstrap": (1, "table"),
}
# These are methods of an earlier result, which the key "of" names.
_FOLLOWING = ("rotate", "regress", "bootstrap")
_PREPARING = [field.name for field in dataclasses.fields(Options)]
_PER_FIELD = ("left_options", "right_options", "field_options")
_MAY_BE_NONE = (
    "anomaly",
    "weights",
    "remove",
    "season",
    "base",
    "lat",
    "lon",
    "padding",
    "invalid",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """One of the ``[analyses]``. `of` is the earlier one whose result it starts from, if any."""

    name: str
    type: str
    inputs: list[Input]
    of: Analysis | None
    written: dict[str, Any]  # The options as the recipe has them.
    options: dict[str, Any]  # The options as the function takes them.
    flip: Any

    @classmethod
    def parse(
        cls, name: str, table: Any, inputs: Mapping[str, Input], earlier: Mapping[str, Analysis]
    ) -> Analysis:
        """Check the recipe's `table` for this analysis, and build it."""
        of_type(name, table, dict)
        kind = one_of("type", table.get("type", "fit"), TYPES)
        count, gives = TYPES[kind]
        needed = ["of"] * (kind in _FOLLOWING) + ["input"] * (count != 0)
        own = ["type", *needed, *["flip"] * (gives in ("modes", "coupled"))]
        if "type" not in table and (hint := table.keys() & {"name", "of", *TYPES}):
            raise EofkitError(
                f"There is no key {min(hint)!r} in a plain fit. Say what this analysis is with "
                f"type = ..., one of {', '.join(TYPES)}."
            )
        of = None
        if kind in _FOLLOWING and "of" in table:
            of = earlier[one_of("earlier analysis", table["of"], earlier)]
            if of.gives != "modes" and (kind, of.gives) != ("rotate", "coupled"):
                raise EofkitError(f'type = "{kind}" cannot follow {of.name}, a {of.type} analysis.')
        check_keys(table, own + _keys(kind, of), needed + ["name"] * (kind == "index"))
        names = texts("input", table["input"]) if count != 0 else []
        if len(names) != count and (count is not None or len(names) < 2):
            raise EofkitError(f"{kind} takes {count or 'two or more'} input(s), not {len(names)}.")
        used = [inputs[one_of("input", one, inputs)] for one in names]
        written = {key: value for key, value in table.items() if key not in own}
        flip = of_type("flip", table.get("flip", []), int, list)
        return cls(name, kind, used, of, written, _as_keywords(kind, written), flip)

    @property
    def gives(self) -> str:
        """The kind of its result: "modes", "coupled", "local" or "table"."""
        return self.of.gives if self.of and self.type == "rotate" else TYPES[self.type][1]

    @cached_property
    def key(self) -> str:
        """A digest of all that the result depends on."""
        parts = [
            __version__, FORMAT_VERSION, self.type, self.written, self.flip,
            self.of and self.of.key, [one.identity for one in self.inputs],
        ]  # fmt: skip
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()

    def compute(self, earlier: Any) -> Any:
        """The result, given that of the analysis which this one follows."""
        with ExitStack() as files:
            data = [files.enter_context(one.opened()) for one in self.inputs]
            call = getattr(earlier, self.type) if self.of else public(self.type)
            result = call(*data, **self.options)
        return result if self.flip == [] else result.flip(self.flip)


def _keys(kind: str, of: Analysis | None) -> list[str]:
    if kind == "index":
        return ["name", "mode", *_keys("fit", None)]
    if kind not in _FOLLOWING:
        return keywords(public(kind), TYPES[kind][0] or 1)
    owner = public("Coupled") if of and of.gives == "coupled" else Modes
    found = keywords(getattr(owner, kind), 1 if kind == "rotate" else 2)
    return [key for key in found if key != "target"] + _PREPARING * (kind == "regress")


def _plain(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with None for "none", since TOML has no None."""
    return {
        key: None if key in _MAY_BE_NONE and str(value).lower() == "none" else value
        for key, value in table.items()
    }


def _preparing(table: Mapping[str, Any]) -> dict[str, Any]:
    """The options that prepare data, checked as far as they can be without it."""
    options = {key: value for key, value in _plain(table).items() if key in _PREPARING}
    for key in options.keys() & {"var", "dim"}:
        texts(key, options[key])
    if options.get("remove") is not None:
        one_of("thing to remove", options["remove"], ["global_mean", "none"])
    Options.parse(options)
    return options


def _one_field(key: str, table: Any) -> dict[str, Any]:
    with within(key):
        check_keys(of_type(key, table, dict), _PREPARING)
        return _preparing(table)


def _as_keywords(kind: str, written: Mapping[str, Any]) -> dict[str, Any]:
    options = _plain(written) | _preparing(written)
    for key in options.keys() & _PER_FIELD:
        if key == "field_options":
            options[key] = [_one_field(key, one) for one in of_type(key, options[key], list)]
        else:
            options[key] = _one_field(key, options[key])
    if isinstance(method := options.get("method", "eof"), dict):
        with within("method"):
            if "name" not in method:
                raise EofkitError('Name the method in its table, as in {name = "sparse", ...}.')
            chosen = method_class(one_of("method", method["name"], REGISTRY))
            check_keys(method, ["name", *(field.name for field in dataclasses.fields(chosen))])
            method = chosen(**{k: v for k, v in _plain(method).items() if k != "name"})
        options["method"] = method
    checked_modes(options.get("n_modes"), as_method(method))
    check_solver(options.get("solver", "auto"), options.get("seed", 0))
    if "sign" in options:
        rules = of_type("sign", options["sign"], dict)
        if not all(mode.isdecimal() and isinstance(rule, list) for mode, rule in rules.items()):
            raise EofkitError(
                'Write sign as {1 = [65, -20, "-"]}: mode, latitude, longitude, sign.'
            )
        options["sign"] = {int(mode): tuple(rule) for mode, rule in rules.items()}
        check_request(options["sign"])
    if kind == "index":
        one_of("index", of_type("name", options["name"], str).lower(), INDICES)
    return options

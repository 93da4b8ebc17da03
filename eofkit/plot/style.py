"""The options of pictures, checked before anything is drawn."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from eofkit.errors import EofkitError, unknown
from eofkit.plot.scales import KINDS, check_cmap, check_levels
from eofkit.plot.views import check_projection


@dataclasses.dataclass(frozen=True)
class Style:
    """The options that all pictures of patterns take. `eofkit.plot.maps` describes them."""

    projection: Any = None
    levels: Any = None
    cmap: Any = None
    scale: str | None = None
    select: Mapping[Hashable, Any] | None = None
    vectors: Any = None

    def __post_init__(self) -> None:
        check_projection(self.projection)
        for levels in _each(self.levels):
            check_levels(levels)
        for cmap in _each(self.cmap):
            check_cmap(cmap)
        if self.scale is not None and self.scale not in list(KINDS):
            raise unknown("scale", self.scale, KINDS)
        if self.select is not None and not isinstance(self.select, Mapping):
            raise EofkitError(f'select must be like {{"level": 500}}, not {self.select!r}.')
        pair = isinstance(self.vectors, list | tuple) and len(self.vectors) == 2
        if not pair and not isinstance(self.vectors, bool | None):
            raise EofkitError(f'vectors must be False or like ("u", "v"), not {self.vectors!r}.')

    @classmethod
    def parse(cls, given: Mapping[str, Any], also: Sequence[str] = ()) -> Style:
        """The style from keywords. `also` are the caller's other options, for the message."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given:
            if name not in names:
                raise unknown("option", name, [*names, *also, "ax", "title", "width"])
        return cls(**given)

    def check_names(self, variables: Collection[Hashable], dims: Collection[Hashable]) -> None:
        """Refuse options for a variable or a dimension that is not there."""
        by_variable = [o for o in (self.levels, self.cmap) if isinstance(o, Mapping)]
        pair = self.vectors if isinstance(self.vectors, list | tuple) else ()
        for name in [*pair, *(name for option in by_variable for name in option)]:
            if name not in variables and (name != "phase" or name in pair):
                raise unknown("variable", name, variables)
        for dim in self.select or {}:
            if dim not in dims:
                raise unknown("dimension", dim, dict.fromkeys(dims))

    def narrowed(self, variables: Collection[Hashable], dims: Collection[Hashable]) -> Style:
        """The style for one of several fields, without the options that name only the others."""

        def own(option: Any, names: Collection[Hashable]) -> Any:
            if not isinstance(option, Mapping):
                return option
            return {name: value for name, value in option.items() if name in names}

        foreign = isinstance(self.vectors, list | tuple) and not {*self.vectors} & {*variables}
        return dataclasses.replace(
            self,
            levels=own(self.levels, [*variables, "phase"]),
            cmap=own(self.cmap, [*variables, "phase"]),
            select=own(self.select, dims),
            vectors=None if foreign else self.vectors,
        )


def _each(option: Any) -> list[Any]:
    return list(option.values()) if isinstance(option, Mapping) else [option]

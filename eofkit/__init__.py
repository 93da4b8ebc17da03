"""EOF (principal component) analysis of gridded climate data. Importing adds ``.eof`` to xarray."""

from __future__ import annotations

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from _eofkit_launcher import __version__
from eofkit import accessor as _accessor  # noqa: F401
from eofkit.errors import EofkitError, EofkitWarning
from eofkit.settings import set_options

if TYPE_CHECKING:
    from eofkit import methods, plot
    from eofkit.api import fit
    from eofkit.coupled.api import cca, cpcca, mca, multi_cca, rda
    from eofkit.coupled.result import Coupled
    from eofkit.files.opening import open_dataset
    from eofkit.indices.api import index
    from eofkit.local.api import gwpca
    from eofkit.local.result import LocalModes
    from eofkit.model.storage import load
    from eofkit.modes.result import Modes
    from eofkit.prepare.filling.api import fill

# Modules load on first use, so that importing eofkit costs next to nothing.
_HOMES = {
    "fit": "api",
    "index": "indices.api",
    "fill": "prepare.filling.api",
    "gwpca": "local.api",
    "open_dataset": "files.opening",
    "load": "model.storage",
    "Modes": "modes.result",
    "Coupled": "coupled.result",
    "LocalModes": "local.result",
} | dict.fromkeys(("mca", "cca", "rda", "cpcca", "multi_cca"), "coupled.api")

__all__ = [
    "Coupled",
    "EofkitError",
    "EofkitWarning",
    "LocalModes",
    "Modes",
    "__version__",
    "cca",
    "cpcca",
    "fill",
    "fit",
    "gwpca",
    "index",
    "load",
    "mca",
    "methods",
    "multi_cca",
    "open_dataset",
    "plot",
    "rda",
    "set_options",
]


def __getattr__(name: str) -> Any:
    if name in ("methods", "plot"):
        return _importlib.import_module(f"eofkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'eofkit' has no attribute {name!r}")
    return getattr(_importlib.import_module(f"eofkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Making the figures of a recipe, fitting only what is not in the cache."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr

from eofkit.errors import EofkitError, recorded_warnings, warn
from eofkit.loading import load
from eofkit.model.storage import checksums
from eofkit.outputs.drafts import check_target
from eofkit.outputs.kinds import FIGURE, RESULT
from eofkit.outputs.netcdf import read_netcdf, write_netcdf
from eofkit.plot.saving import save_figure
from eofkit.recipes.analyses import Analysis
from eofkit.recipes.reading import Drawing, outside, read_recipe
from eofkit.recipes.tables import within

CACHE = ".eofkit-cache"
_WARNINGS = "eofkit_warnings"
_SAVED = re.compile(r"[0-9a-f]{64}\.nc")


def make_figures(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    report: Callable[[str], object] = lambda line: None,
) -> list[Path]:
    """Write the figures of a recipe, and return their paths.

    Parameters
    ----------
    recipe : str or Path
        A TOML file. The paths in it are relative to its folder.
    output : str or Path, optional
        The folder for the figures, in place of the recipe's own.
    overwrite : bool
        Whether to replace files that are not figures drawn by eofkit.
    report : callable, optional
        Is given a line for each analysis and each file, as `print` would be.

    Examples
    --------
    >>> eofkit.recipes.make_figures("docs/figures.toml", "figures")  # doctest: +SKIP
    """
    plan = read_recipe(Path(recipe).expanduser())
    folder = plan.output if output is None else Path(output).expanduser()
    files = [file for drawing in plan.drawings for file in drawing.files]
    for file in files:
        # A link within the folder may lead out of it.
        if not (folder / file).resolve().is_relative_to(folder.resolve()):
            with within(str(plan.path)):
                raise outside(file)
    paths = [folder / file for file in files]
    for path in paths:
        _make_folder(path.parent)
        check_target(path, FIGURE, overwrite)
    home = plan.path.parent if os.access(plan.path.parent, os.W_OK) else folder
    results = _Results(home / CACHE / plan.path.name, report)
    with within(str(plan.path)):
        for drawing in plan.drawings:
            draw = _drawer(drawing, results)
            for file in drawing.files:
                with within(str(file)):
                    save_figure(draw(), folder / file, overwrite=overwrite, **drawing.saving)
                report(f"Wrote {folder / file}")
    results.prune([drawing.analysis for drawing in plan.drawings])
    return paths


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EofkitError(
            f"Cannot create the folder {folder}: {error.strerror}. Choose another place."
        ) from error


def _drawer(drawing: Drawing, results: _Results) -> Callable[[], Any]:
    analysis, options = drawing.analysis, dict(drawing.options)
    if drawing.stipple:
        options["stipple"] = results.get(drawing.stipple)
    if analysis.of and analysis.gives == "table":
        options["field"], analysis = results.get(analysis), analysis.of
    method = getattr(results.get(analysis).plot, drawing.method)
    return lambda: method(**options)


class _Results:
    """The results of one recipe, saved in a folder under their keys."""

    def __init__(self, folder: Path, report: Callable[[str], object]) -> None:
        self._folder, self._report = folder, report
        self._found: dict[str, Any] = {}
        # Warnings are kept by the key of their analysis. A result also keeps its ancestors'.
        self._warnings: dict[str, list[str]] = {}

    def get(self, analysis: Analysis) -> Any:
        key, path = analysis.key, self._folder / f"{analysis.key}.nc"
        if key not in self._found:
            with suppress(ValueError, checksums.Changed):  # It is absent, or damaged.
                self._found[key] = self._load(analysis, path)
                self._report(f"Reused {analysis.name}")
        if key not in self._found:
            self._compute(analysis, path)
            # Even a new result is drawn from its file, so that every run draws the same.
            self._found[key] = self._load(analysis, path)
            self._report(f"Fitted {analysis.name}")
        return self._found[key]

    def prune(self, drawn: list[Analysis]) -> None:
        """Remove the results of earlier versions of the recipe and its inputs."""
        keep = set(self._found) | {one.key for analysis in drawn for one in _lineage(analysis)}
        for path in self._folder.iterdir():
            if _SAVED.fullmatch(path.name) and path.stem not in keep:
                path.unlink(missing_ok=True)

    def _compute(self, analysis: Analysis, path: Path) -> None:
        earlier = self.get(analysis.of) if analysis.of else None
        _make_folder(self._folder)
        with within(f"analyses.{analysis.name}"), recorded_warnings() as messages:
            result = analysis.compute(earlier)
        self._warnings[analysis.key] = messages
        dataset = checksums.sealed(result) if analysis.gives == "table" else result.to_dataset()
        own = {one.key: self._warnings[one.key] for one in _lineage(analysis)}
        write_netcdf(dataset.assign_attrs({_WARNINGS: json.dumps(own)}), path, RESULT, True)

    def _load(self, analysis: Analysis, path: Path) -> Any:
        """The result, with the warnings of its fit unless this run has given them already."""
        dataset = read_netcdf(path)
        if analysis.gives == "table":
            variables = checksums.verified(dataset).variables
            counters = [name for name in variables if str(name).startswith(checksums.COUNTER)]
            result = xr.Dataset(variables, attrs=dataset.attrs).set_coords(dataset.coords)
            result = result.drop_vars(counters)
        else:
            result = load(dataset)
        for key, messages in json.loads(dataset.attrs.get(_WARNINGS, "")).items():
            if self._warnings.setdefault(key, messages) is messages:
                for message in messages:
                    warn(message)
        return result


def _lineage(analysis: Analysis) -> list[Analysis]:
    return [*(_lineage(analysis.of) if analysis.of else []), analysis]

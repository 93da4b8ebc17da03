"""``eofkit fill``."""

from __future__ import annotations

import argparse
from pathlib import Path

import xarray as xr

from eofkit.cli import arguments as shared
from eofkit.grid.fields import choose_fields
from eofkit.outputs.kinds import FILLED, require_netcdf
from eofkit.outputs.netcdf import write_netcdf
from eofkit.prepare.filling.api import OPTIONS, fill
from eofkit.prepare.filling.imputation import Facts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_files(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE.nc", required=True,
        help="the input's variables, with the gaps filled and a map of the expected error",
    )  # fmt: skip
    shared.add_overwrite(parser)
    parser.add_argument(
        "--modes", dest="n_modes", type=int, metavar="N",
        help="a count (default: chosen by cross-validation)",
    )  # fmt: skip
    parser.add_argument("--seed", type=int, default=0, help="for random numbers (default: 0)")
    shared.add_options(parser, only=OPTIONS)


def run(arguments: argparse.Namespace) -> None:
    require_netcdf(arguments.output)
    shared.check_outputs(arguments, FILLED)
    options = shared.options_of(arguments)
    with shared.open_files(arguments) as dataset:
        filled = fill(dataset, **options)
        for name in choose_fields(dataset, options.get("var"), options.get("dim"))[1]:
            print(f"{name}: {_summary(dataset[name], filled[name])}")
        write_netcdf(_writable(filled), arguments.output, FILLED, arguments.overwrite)
    print(f"Wrote {arguments.output}")


def _summary(before: xr.DataArray, after: xr.DataArray) -> str:
    facts = Facts(*(after.attrs[f"eof_fill_{key}"] for key in vars(Facts())))
    left = f"; {facts.left:,} left missing" * bool(facts.left)
    if not facts.count or after.data is before.data:
        return f"nothing filled{left}" if left else "no gaps to fill"
    return f"{facts.count:,} values filled {facts.describe(after.attrs.get('units', ''))}{left}"


def _writable(dataset: xr.Dataset) -> xr.Dataset:
    """A copy of the dataset whose encodings of missing values xarray can write."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        encoding = variable.encoding
        if "_FillValue" in encoding:
            encoding.pop("missing_value", None)  # xarray reads two such marks, but writes one.
        elif name in dataset.coords and not variable.isnull().any():
            encoding["_FillValue"] = None
    return dataset

"""``eofkit fit``."""

from __future__ import annotations

import argparse

from eofkit.api import fit
from eofkit.cli import arguments as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_files(parser)
    shared.add_fit_arguments(parser, "a count (default: 10), a variance fraction, or all")


def run(arguments: argparse.Namespace) -> None:
    shared.check_outputs(arguments)
    with shared.open_files(arguments) as dataset:
        modes = fit(dataset, **shared.options_of(arguments))
    shared.write_outputs(modes, arguments)

"""``eofkit info``."""

from __future__ import annotations

import argparse

from eofkit.cli import arguments as shared
from eofkit.cli.describing import describe

_OPTIONS = ("var", "dim", "lat", "lon", "season", "weights", "invalid", "stamps")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_files(parser)
    shared.add_options(parser, only=_OPTIONS)


def run(arguments: argparse.Namespace) -> None:
    with shared.open_files(arguments) as dataset:
        for line in describe(dataset, **shared.options_of(arguments)):
            print(line, flush=True)

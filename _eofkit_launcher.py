"""The ``eofkit`` command. It lies outside the package so that ``--help`` need not load xarray."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

__version__ = "0.1.0"

# Each is a module of eofkit.cli, with `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "fit": "find the leading modes of a field",
    "index": "compute a named climate index, such as nao",
    "fill": "fill the gaps in a field from its EOFs",
    "figures": "regenerate the figures of a TOML recipe",
    "info": "show how a fit would read the times, geography and values, and why",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="eofkit",
        description="EOF analysis of gridded climate data.",
        epilog="Run 'eofkit COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"eofkit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(words[:1]).command
    try:
        from eofkit.cli.running import run

        return run(command, COMMANDS[command], words[1:])
    except KeyboardInterrupt:
        print("eofkit: interrupted", file=sys.stderr)
        return 130

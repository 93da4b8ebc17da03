"""Running a command, with errors and warnings as single lines."""

from __future__ import annotations

import argparse
import functools
import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from eofkit.cli.arguments import as_flags
from eofkit.errors import EofkitError, EofkitWarning
from eofkit.settings import set_options


def run(command: str, summary: str, words: Sequence[str]) -> int:
    """Run a command on the `words` that follow its name, and return the exit status."""
    module = importlib.import_module(f"eofkit.cli.{command}")
    parser = argparse.ArgumentParser(prog=f"eofkit {command}", description=summary.capitalize())
    module.add_arguments(parser)
    parser.add_argument("--memory", metavar="SIZE", help="memory budget, such as 2GB")
    parser.add_argument(
        "--scheduler", metavar="WHERE", help="threads (default), or a dask scheduler's address"
    )
    arguments = parser.parse_args(words)
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("default", EofkitWarning)
            warnings.showwarning = functools.partial(_show_warning, parser)
            if arguments.memory:
                stack.enter_context(set_options(memory=arguments.memory))
            if arguments.scheduler:
                stack.enter_context(_scheduler(arguments.scheduler))
            module.run(arguments)
    except BrokenPipeError:  # The reader, such as head, has had enough.
        sys.stdout = None
        return 1
    except (EofkitError, OSError) as error:
        print(f"eofkit: error: {_line(error, parser)}", file=sys.stderr)
        return 1
    return 0


def _line(message: object, parser: argparse.ArgumentParser) -> str:
    return re.sub(r"\s*\n\s*", " ", as_flags(str(message), parser))


def _show_warning(parser: argparse.ArgumentParser, message: Any, *_: Any, **__: Any) -> None:
    print(f"eofkit: warning: {_line(message, parser)}", file=sys.stderr)


def _scheduler(where: str) -> Any:
    import dask

    if where == "threads":
        return dask.config.set(scheduler=where)
    if ":" not in where:
        raise EofkitError(
            f"--scheduler {where} is neither threads nor an address like tcp://host:8786."
        )
    try:
        from distributed import Client
    except ImportError:
        raise EofkitError(
            "A cluster needs the package distributed: pip install distributed."
        ) from None
    try:
        return Client(where, timeout=10)
    except (OSError, ValueError) as error:
        raise EofkitError(f"No dask scheduler answers at {where}. Check the address.") from error

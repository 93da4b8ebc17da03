"""A progress bar that appears only once work has proved to be long."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from eofkit.settings import progress_setting

DELAY = 2.0


class Progress:
    """A context manager that shows a bar once its block has run for `DELAY` seconds.

    Use it as ``with Progress("Reading", total) as progress: progress.advance()``.
    """

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total = label, total
        self._done = 0
        self._start = time.monotonic()
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, steps: int = 1) -> None:
        """Count finished steps. Any thread may call it."""
        with self._lock:
            self._done += steps
            if self._bar is not None:
                self._bar.update(steps)
            elif time.monotonic() - self._start >= DELAY and is_wanted():
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._label, total=self._total, initial=self._done, leave=False, unit=""
                )

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def is_wanted() -> bool:
    setting = progress_setting()
    if setting != "auto":
        return bool(setting)
    return type(sys.stderr).__module__.startswith("ipykernel") or sys.stderr.isatty()

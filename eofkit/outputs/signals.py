"""Ctrl-C and SIGTERM while a file is written from Python. The command line has its own watch."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def _handled(number: int, handler: Callable[..., None]) -> Iterator[None]:
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def _handlers() -> dict[int, Any]:
    """The current handlers, or none outside the main thread, which alone may set them."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}


@contextmanager
def postponed() -> Iterator[Callable[..., None]]:
    """Hold signals back until the block ends, or until the function that it is given is called.

    A KeyboardInterrupt that lands inside one of xarray's locks leaves it held, and closing the
    file then waits for ever.
    """
    handlers = {number: one for number, one in _handlers().items() if callable(one)}
    received: list[tuple[int, Any]] = []

    def deliver(*_: Any) -> None:
        while received:
            number, frame = received.pop(0)
            handlers[number](number, frame)

    try:
        with ExitStack() as stack:
            for number in handlers:
                stack.enter_context(_handled(number, lambda *signal: received.append(signal)))
            yield deliver
    finally:
        deliver()


@contextmanager
def before_being_killed(clean_up: Callable[[], None]) -> Iterator[None]:
    """Call `clean_up` if a signal that has no handler is about to end the process."""

    def end(number: int, _: Any) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        for number, handler in _handlers().items():
            if handler is signal.SIG_DFL:
                stack.enter_context(_handled(number, end))
        yield

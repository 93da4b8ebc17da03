"""Running tiles on threads, each with a single-threaded BLAS.

Thin products on a tile that stays in cache beat a threaded BLAS on the whole matrix, and the
elementwise work between them becomes parallel too.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_limit: dict[str, Any] = {"users": 0}


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The number of threads that BLAS may use, so OMP_NUM_THREADS and threadpoolctl count."""
    with _lock:
        return _limit["threads"] if _limit["users"] else _allowed()


def _allowed() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return min(counts, default=os.cpu_count() or 1)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread. Wrap whole loops: woken BLAS threads spin and starve ours."""
    with _lock:
        if not _limit["users"]:
            _limit.update(threads=_allowed(), limiter=_blas().limit(limits=1))
        _limit["users"] += 1
    try:
        yield
    finally:
        with _lock:
            _limit["users"] -= 1
            if not _limit["users"]:
                _limit["limiter"].restore_original_limits()


def in_shares(work: Callable[[Iterator[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """Call `work` on each thread with its share of `items`, and return the results.

    The items are dealt out in a fixed order, so that sums repeat bit for bit.
    """
    count = min(thread_count(), len(items)) if len(items) > 1 else 1
    if count == 1:
        return [work(iter(items))]
    failed = threading.Event()

    def run(first: int) -> Result:
        try:
            return work(item for item in items[first::count] if not failed.is_set())
        except BaseException:
            failed.set()
            raise

    with serial_blas():
        others = [_pool(os.getpid()).submit(run, first) for first in range(1, count)]
        try:
            return [run(0), *(future.result() for future in others)]
        finally:
            failed.set()
            wait(others)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The thread pool of this process: a forked one inherits no threads, so it gets its own."""
    return ThreadPoolExecutor(1024, "eofkit")

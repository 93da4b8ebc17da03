"""Process-wide settings: the memory budget and the progress bar."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from eofkit.errors import EofkitError, unknown

_current: dict[str, Any] = {"memory": None, "progress": "auto"}
_budget_divisor = ContextVar("sharers", default=1)

# The folder of a container's memory accounts, and its files of limit and usage: cgroups v2 and v1.
_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "memory.current"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


class set_options:
    """Set eofkit's options, for good or inside a ``with`` block.

    Parameters
    ----------
    memory : str, int or None
        What a fit may use beyond its input, such as ``"2GB"`` or a number of bytes. Data that
        do not fit go to scratch. ``None``, the default, is 70% of the memory available.
    progress : bool or "auto"
        Whether long work shows a bar. ``"auto"`` shows it in terminals and Jupyter only.
    """

    def __init__(self, **options: Any) -> None:
        for name in options:
            if name not in _current:
                raise unknown("option", name, _current)
        if options.get("memory") is not None:
            options["memory"] = _parse_memory(options["memory"])
        if options.get("progress", "auto") not in (True, False, "auto"):
            raise unknown("progress setting", options["progress"], (True, False, "auto"))
        self._previous = {name: _current[name] for name in options}
        _current.update(options)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _current.update(self._previous)


def _parse_memory(size: Any) -> int:
    from dask.utils import parse_bytes

    try:
        count = parse_bytes(size)
    except (ValueError, TypeError, AttributeError, OverflowError):
        count = 0
    if count < 1000:
        raise EofkitError(f'memory={size!r} is not a usable size. Write it like "2GB" or "500MB".')
    return count


def progress_setting() -> bool | str:
    """The option `progress` of `set_options`."""
    return _current["progress"]


def memory_budget() -> int:
    """The bytes that one piece of work may allocate."""
    whole = _current["memory"] or int(0.7 * _recently_available(int(time.monotonic())))
    return whole // _budget_divisor.get()


@contextmanager
def shared_budget(parts: int) -> Iterator[None]:
    """Divide the budget, for work that holds several fields at once."""
    token = _budget_divisor.set(_budget_divisor.get() * parts)
    try:
        yield
    finally:
        _budget_divisor.reset(token)


def fits_in_memory(size: float, share: float = 1.0) -> bool:
    """Whether `size` bytes are within that share of the budget."""
    if _current["memory"] is None and size < 2**24:
        return True  # Asking the system would take longer than a small fit.
    return size <= share * memory_budget()


def require_memory(size: float, what: str) -> None:
    """Refuse at once work that cannot stay within the budget."""
    if not fits_in_memory(size):
        raise EofkitError(
            f"{what} needs about {in_bytes(size)} of memory, and the budget is "
            f"{in_bytes(memory_budget())}. Raise it with eofkit.set_options(memory=...), or use "
            "a smaller region, a coarser grid or fewer times."
        )


@functools.lru_cache(maxsize=1)
def _recently_available(second: int) -> int:
    """The available memory, measured once for each `second` of the clock."""
    return available_memory()


def available_memory() -> int:
    """The bytes that this process could allocate, within any limit of its container or job."""
    import psutil

    free = psutil.virtual_memory().available
    for root, limit_file, usage_file in _CGROUPS:
        for folder in _cgroup_folders(Path(root)):
            try:
                limit = int((folder / limit_file).read_text())
                usage = int((folder / usage_file).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):
                continue  # No such group, or no limit on it.
            # Usage counts cached files, which the kernel gives back on demand.
            cached = sum(int(stats.get(key, 0)) for key in ("inactive_file", "active_file"))
            free = min(free, limit - usage + cached)
    return max(free, 2**26)


def _cgroup_folders(root: Path) -> list[Path]:
    """This process's groups and their parents: SLURM and systemd set limits below the root."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    return list({root / part for group in groups for part in (group, *group.parents)} | {root})


def in_bytes(size: float) -> str:
    """A size as text for a message, such as "1.5 GB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"

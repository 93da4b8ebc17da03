"""The engines that compute the tiles: threads of this process, or dask."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from eofkit.errors import ignoring
from eofkit.linalg.threads import in_shares, serial_blas
from eofkit.linalg.tiles import Step, Tile, run_steps
from eofkit.progress import Progress

# The results so far, by the number of the output and the part of the matrix that it describes.
Totals = dict[tuple[int, Hashable], np.ndarray]
_FAN_IN = 4


class Job(NamedTuple):
    """A tile to compute, whose last step gives one value for each key."""

    tile: Tile
    keys: tuple[tuple[int, Hashable], ...]


def _sum(items: Iterable[tuple[Any, Any]], merges: Sequence[np.ufunc]) -> Totals:
    """Merge values by key. Single precision is widened, so sums over tiles lose nothing."""
    totals: Totals = {}
    ours = set()  # Keys whose arrays were made here, and may be overwritten.
    for key, value in items:
        if value is None:
            continue
        if (held := totals.get(key)) is None:
            totals[key] = value
            continue
        wide = np.result_type(held, value, np.float64) if held.dtype.kind in "fc" else None
        is_wide = wide is not None and held.dtype == wide
        reuse = key in ours and is_wide and held.ndim and held.shape == np.shape(value)
        totals[key] = merges[key[0]](held, value, dtype=wide, out=held if reuse else None)
        ours.add(key)
    return totals


def _combine(merges: Sequence[np.ufunc], *subtotals: Totals) -> Totals:
    return _sum((item for totals in subtotals for item in totals.items()), merges)


class Threads:
    """The engine for tiles that this process can reach: in memory, or in its scratch file."""

    def __init__(self, scratch: Any = None) -> None:
        self.scratch = scratch

    def run(self, jobs: Sequence[Job], merges: Sequence[np.ufunc]) -> Totals:
        """Compute the jobs, and merge the values of each output with its ufunc in `merges`."""

        def results(share: Iterator[Job]) -> Iterator[tuple[Any, Any]]:
            for job in share:
                yield from zip(job.keys, job.tile.load(), strict=True)
                progress.advance()

        with Progress("Computing", len(jobs)) as progress:
            return _combine(merges, *in_shares(lambda share: _sum(results(share), merges), jobs))

    def close(self) -> None:
        if self.scratch is not None:
            self.scratch.close()


class Dask:
    """The engine for tiles that are dask tasks: streamed, or persisted on a cluster."""

    scratch = None

    def __init__(self, persisted: Any = None) -> None:
        # A cluster keeps panels only while their futures are alive.
        self._futures = _futures_of(persisted)

    def run(self, jobs: Sequence[Job], merges: Sequence[np.ufunc]) -> Totals:
        """Do what `Threads.run` does, with a task for each job."""
        calls = [partial(_run_job, job.tile.steps, job.keys, merges) for job in jobs]
        subtotals = as_tasks("tile", calls, [[job.tile.source] for job in jobs])
        while len(subtotals) > _FAN_IN:  # The workers merge in a tree, so the client gets few.
            groups = [subtotals[i : i + _FAN_IN] for i in range(0, len(subtotals), _FAN_IN)]
            subtotals = as_tasks("combine", [partial(_combine, merges)] * len(groups), groups)
        return _combine(merges, *compute(subtotals, "Computing"))

    def persist(self, tiles: Sequence[Tile], consume: bool) -> list[Tile]:
        """Compute the tiles and keep them on the cluster.

        With `consume`, the workers may drop the panels that `tiles` come from, if this engine
        persisted them.
        """
        import dask

        calls = [partial(run_steps, steps=tile.steps) for tile in tiles]
        with _large_graphs():
            held = dask.persist(*as_tasks("hold", calls, [[tile.source] for tile in tiles]))
        if consume:
            for key in _futures_of([tile.source for tile in tiles]).keys() & self._futures.keys():
                self._futures.pop(key).release()
        self._futures |= _futures_of(held)
        return [Tile(source) for source in held]

    def close(self) -> None:
        self._futures = {}


def as_tasks(kind: str, calls: Sequence[Callable[..., Any]], inputs: Sequence[list]) -> list[Any]:
    """A Delayed for each call on its inputs, in one layer: `dask.delayed` takes 0.5 ms each."""
    import uuid

    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    name = f"eofkit-{kind}-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {
        (name, i): Task((name, i), call, *(TaskRef(item.key) for item in items))
        for i, (call, items) in enumerate(zip(calls, inputs, strict=True))
    }
    graphs = {id(item.dask): item for items in inputs for item in items}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=list(graphs.values()))
    return [Delayed(key, graph, layer=name) for key in layer]


def _futures_of(collections: Any) -> dict[Hashable, Any]:
    if collections is None:
        return {}
    from distributed import futures_of

    return {future.key: future for future in futures_of(collections)}


def _run_job(steps: Sequence[Step], keys: Sequence[Any], merges: Any, block: np.ndarray) -> Totals:
    with serial_blas():
        return _sum(zip(keys, run_steps(block, steps), strict=True), merges)


def active_client() -> Any:
    """The dask.distributed client that would run a computation, if there is one."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def compute(lazy: Sequence[Any], label: str, **how: Any) -> Sequence[Any]:
    """Compute dask collections, with a progress bar. `how` goes to `dask.compute`."""
    import dask
    from dask.callbacks import Callback

    client = None if how else active_client()
    # A cluster does not report each task, so its bar shows the elapsed time alone.
    total = len(getattr(lazy[0], "dask", ())) if client is None else None
    with Progress(label, total) as progress, _large_graphs():
        if client is not None:
            return _gather(client, lazy, progress)
        # A dask callback is a tuple of five hooks, of which the fourth runs after each task.
        hooks = (None, None, None, lambda *_: progress.advance(), None)
        return dask.compute(*lazy, callbacks=[*Callback.active, hooks], **how)


def _gather(client: Any, lazy: Sequence[Any], progress: Progress) -> list[Any]:
    from distributed import wait

    futures = client.compute(list(lazy))
    try:
        while not all(future.done() for future in futures):
            with suppress(TimeoutError):
                wait(futures, timeout=0.5)
            progress.advance()
        return client.gather(futures)
    finally:
        for future in futures:
            future.release()


def _large_graphs() -> AbstractContextManager[None]:
    """Silence dask's warning about large graphs.

    Means and weights travel inside the graph on purpose, so that they survive the loss of a worker.
    """
    return nullcontext() if active_client() is None else ignoring("Sending large graph")


def _forget_thread_pools() -> None:
    """Reset dask's pools in a forked process, which lacks their threads and would hang."""
    if threaded := sys.modules.get("dask.threaded"):
        vars(threaded).update(default_pool=None, pools=defaultdict(dict), pools_lock=Lock())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread_pools)

Engine = Threads | Dask

"""Lazy input is read once, within the memory budget, here or on a cluster."""

import collections
import errno
import gc
import os
import shutil
import sys
import time
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError, progress, settings
from eofkit.linalg.scratch import Scratch
from tests.helpers.planted import (
    assert_promise,
    assert_same_modes,
    band_areas,
    field,
    lapack,
    on_grid,
)

WIDE, TALL = (120, (40, 60)), (2400, (10, 12))
CHUNKINGS = [{"time": 13}, {"lat": 3, "lon": 7}, {"time": 50, "lat": 6, "lon": 25}]


def counting(array, chunks, fail=None):
    """`array` as a dask array, and how often each of its chunks has been computed."""
    counts = collections.Counter()

    def note(block, block_id=None):
        counts[block_id] += 1
        if fail is not None and len(counts) > 4:
            raise fail
        return block

    lazy = array.chunk(chunks)
    return lazy.copy(
        data=lazy.data.map_blocks(note, meta=lazy.data._meta, name=f"n-{id(counts)}")
    ), counts


@pytest.fixture
def scratch(tmp_path):
    """The folder for scratch, and a function that lists what is there, named or not."""

    def left():
        links = [path for path in Path("/proc/self/fd").glob("*") if path.is_symlink()]
        targets = [str(path.readlink()) for path in links if path.is_symlink()]
        return [*tmp_path.iterdir(), *(target for target in targets if str(tmp_path) in target)]

    with dask.config.set({"temporary-directory": str(tmp_path)}):
        yield left


@pytest.mark.parametrize("memory", [None, "1MB"])
@pytest.mark.parametrize("chunks", CHUNKINGS)
@pytest.mark.parametrize("shape", [WIDE, TALL])
def test_each_chunk_is_computed_once_for_a_fit_and_all_its_results(scratch, shape, chunks, memory):
    array = field(*shape, dtype="float32").where(lambda a: (a.lon > 50) | (a.lat < 0))
    lazy, counts = counting(array, chunks)
    with eofkit.set_options(memory=memory):
        modes = lazy.eof.fit()
    modes.to_dataset(), modes.reconstruct()
    assert list(counts.values()) == [1] * lazy.data.npartitions
    assert_promise(modes, lapack(array, band_areas(array)))
    assert not scratch()
    counts.clear()
    xr.testing.assert_allclose(modes.project(lazy), modes.pcs, atol=5e-4)
    assert set(counts.values()) == {1}


@pytest.mark.parametrize("memory", [None, "300kB"])
def test_preparation_happens_within_the_single_read(memory):
    array = field(360, (20, 30))
    options = {"season": "ONDJFMAM", "detrend": 1, "base": (1985, 2000), "lat": (-30, 80)}
    options |= {"remove": ["global_mean", array[0]], "standardize": True, "n_modes": 3}
    lazy, counts = counting(array, {"time": 25, "lon": 11})
    with eofkit.set_options(memory=memory):
        modes = lazy.eof.fit(**options)
    assert set(counts.values()) == {1}
    assert_same_modes(modes, array.eof.fit(**options))


def test_a_region_and_a_season_read_only_their_chunks():
    lazy, counts = counting(field(48), {"time": 3, "lat": 4, "lon": 3})
    lazy.eof.fit(lat=(10, 90), lon=(-60, 40), season="JAS")
    assert set(counts) == {(t, 1, x) for t in (2, 6, 10, 14) for x in (0, 3)}


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def planted(n, shape, chunk):
    """Lazy noise around one known pattern."""
    pattern = np.random.default_rng(0).standard_normal(shape, "float32")
    series = np.random.default_rng(1).standard_normal((n, 1, 1), "float32")
    noise = da.random.default_rng(2).random((n, *shape), "float32", chunks=(chunk, *shape))
    return on_grid(da.from_array(series, (chunk, 1, 1)) * pattern + noise, freq="D"), pattern


@pytest.mark.parametrize(("n", "shape", "chunk"), [(200, (250, 400), 2), (5000, (50, 80), 50)])
def test_more_than_the_budget_is_fitted_and_rebuilt_within_it(tmp_path, n, shape, chunk):
    lazy, pattern = planted(n, shape, chunk)
    lazy[:20, :5].eof.fit(n_modes=1).reconstruct().to_netcdf(tmp_path / "warm.nc")
    with eofkit.set_options(memory="30MB"), dask.config.set(num_workers=2):
        modes, fitting = peak_bytes(lambda: lazy.eof.fit(n_modes=1, anomaly="mean"))
        _, projecting = peak_bytes(lambda: modes.project(lazy))
        _, writing = peak_bytes(lambda: modes.reconstruct().to_netcdf(tmp_path / "x.nc"))
    assert max(fitting, projecting, writing) < 0.6 * lazy.nbytes
    assert abs(np.corrcoef(modes.eofs.values.ravel(), pattern.ravel())[0, 1]) > 0.999
    xr.testing.assert_allclose(
        xr.open_dataarray(tmp_path / "x.nc")[::40], modes.reconstruct()[::40]
    )


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_lazy_reconstruction_is_written_to_zarr(tmp_path):
    members = xr.concat([field(), field(seed=1)], "member").where(lambda a: a.lon > 0)
    modes = members.eof.fit(dim=("member", "time"), anomaly="monthly")
    with eofkit.set_options(memory="200kB"):
        lazy = modes.reconstruct()
    assert lazy.data.npartitions > 2 and modes.reconstruct().chunks is None
    lazy.to_zarr(tmp_path / "x.zarr")
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "x.zarr").x, modes.reconstruct())


def test_a_fit_in_memory_takes_one_copy():
    array = on_grid(np.random.default_rng(0).random((600, 100, 200), "float32") ** 2)
    array += array[:, :1, :1].values * array[0].values
    for layout in (
        array,
        array.transpose("lat", "time", "lon").copy(data=array.values.swapaxes(0, 1).copy()),
    ):
        assert peak_bytes(lambda a=layout: a.eof.fit(n_modes=1))[1] < 1.25 * array.nbytes


def test_a_lazily_opened_file_is_not_loaded_whole(tmp_path):
    array = field(200, (100, 200), dtype="float32")
    array.to_netcdf(tmp_path / "x.nc", encoding={"x": {"chunksizes": (3, 100, 200)}})
    array[:20].chunk().eof.fit()
    with xr.open_dataset(tmp_path / "x.nc") as opened, eofkit.set_options(memory="6MB"):
        modes, peak = peak_bytes(lambda: opened.isel(time=slice(1, None)).eof.fit(n_modes=2))
        assert not opened.x.variable._in_memory
    assert peak < 0.7 * array.nbytes
    assert_promise(modes, lapack(array[1:], band_areas(array)))


def test_too_little_scratch_is_refused_before_reading(scratch, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 1000))
    lazy, counts = counting(field(*WIDE), {"time": 10})
    with (
        eofkit.set_options(memory="1MB"),
        pytest.raises(EofkitError, match="needs 2.3 MB of scratch"),
    ):
        lazy.eof.fit()
    assert not counts


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError, "full disk", "bad data"])
def test_a_failure_leaves_no_scratch(scratch, monkeypatch, failure):
    array, expected = field(*WIDE), failure if isinstance(failure, type) else EofkitError
    if failure == "full disk":
        start = Scratch.__init__

        def on_a_full_disk(self, size):
            start(self, size)
            self._file.flush = lambda: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left"))

        monkeypatch.setattr(Scratch, "__init__", on_a_full_disk)
    array[5, 5, 5] = np.nan if failure == "bad data" else 280
    lazy, _ = counting(array, {"time": 10}, failure() if isinstance(failure, type) else None)
    with eofkit.set_options(memory="1MB"), pytest.raises(expected) as caught:
        lazy.eof.fit()
    assert not scratch(), f"while the traceback of {caught.type} is still held"


def test_default_budget_follows_the_container(tmp_path, monkeypatch):
    files = {"memory.max": "3000000000", "memory.current": "2500000000"}
    for name, text in (files | {"memory.stat": "anon 5\ninactive_file 500000000"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(settings, "_CGROUPS", [(tmp_path, *files)])
    assert settings.available_memory() == min(10**9, psutil.virtual_memory().available)


def test_options_are_checked_and_restored():
    with eofkit.set_options(memory="2GB"):
        assert settings.memory_budget() == 2 * 10**9
    assert settings.memory_budget() != 2 * 10**9
    for bad in ({"memory": "lots"}, {"memory": -1}, {"memroy": "1GB"}, {"progress": "yes"}):
        with pytest.raises(EofkitError):
            eofkit.set_options(**bad)


@pytest.mark.parametrize(
    ("terminal", "delay", "shown"), [(True, 0, True), (False, 0, False), (True, 60, False)]
)
def test_progress_shows_on_long_work_in_terminals_only(capsys, monkeypatch, terminal, delay, shown):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    field().chunk(time=10).eof.fit()
    assert ("Reading" in capsys.readouterr().err) == shown


def log_call(block, folder, pause=0.0, block_id=None):
    (Path(folder) / f"{block_id}-{os.getpid()}-{time.time_ns()}").touch()
    time.sleep(pause)
    return block


def logged(array, chunks, folder, pause=0.0):
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    lazy = array.chunk(chunks)
    return lazy.copy(data=lazy.data.map_blocks(log_call, str(folder), pause, meta=lazy.data._meta))


@pytest.mark.parametrize("solver", ["direct", "randomized"])
@pytest.mark.parametrize("shape", [WIDE, TALL])
def test_a_cluster_computes_each_chunk_once_on_its_workers(client, tmp_path, shape, solver):
    array = field(*shape, dtype="float32")
    lazy = logged(array, {"time": 50, "lon": 25}, tmp_path)
    modes = lazy.eof.fit(solver=solver, anomaly="mean")
    calls = [path.name.split("-") for path in tmp_path.iterdir()]
    assert len(calls) == lazy.data.npartitions
    assert str(os.getpid()) not in {call[1] for call in calls}
    assert_promise(modes, lapack(array, band_areas(array)))
    xr.testing.assert_allclose(modes.project(lazy), modes.pcs, atol=5e-4)


def test_a_cluster_reports_bad_data_and_reads_files(client, tmp_path):
    array = field()
    array.to_netcdf(tmp_path / "x.nc")
    assert_same_modes(
        eofkit.open_dataset(tmp_path / "x.nc").eof.fit(season="JJA"), array.eof.fit(season="JJA")
    )
    with pytest.raises(EofkitError, match="undeclared fill value"):
        array.where(array.lon > 0, 1e20).chunk(time=20).eof.fit()


def test_a_small_field_on_a_cluster_gives_the_same_modes(cluster):
    with cluster.get_client():
        assert_same_modes(field().chunk(time=20).eof.fit(), field().eof.fit())


def test_a_fit_leaves_the_users_persisted_data_and_nothing_else_on_the_cluster(client):
    array = field(*WIDE)
    lazy = array.chunk(time=60).persist()
    lazy.eof.mca(lazy)
    xr.testing.assert_equal(lazy.compute(), array)
    gc.collect()
    deadline = time.monotonic() + 30  # Futures are released on another thread.
    while len(client.futures) > lazy.data.npartitions and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(client.futures) == lazy.data.npartitions


def test_a_worker_killed_mid_fit_changes_nothing(client, tmp_path, monkeypatch):
    from eofkit.linalg.engines import Dask

    array = field(*WIDE)
    passes, run = [], Dask.run

    def run_and_kill(self, *args):
        passes.append(None)
        if len(passes) == 5:
            # Every copy of a panel must go: work stealing can leave one on each worker.
            holders = next(at for key, at in client.who_has().items() if "eofkit-hold" in str(key))
            for victim in client.run(os.getpid, workers=list(holders)).values():
                psutil.Process(victim).kill()
        return run(self, *args)

    monkeypatch.setattr(Dask, "run", run_and_kill)
    lazy = logged(array, {"time": 20}, tmp_path)
    assert_same_modes(lazy.eof.fit(solver="randomized"), array.eof.fit(), atol=1e-5)
    assert len(list(tmp_path.iterdir())) > lazy.data.npartitions, "lost panels were computed again"
    client.wait_for_workers(2)

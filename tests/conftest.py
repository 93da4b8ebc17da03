import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")
# Tests run in several processes, where spinning BLAS threads would slow them tenfold.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.helpers")

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """Tiles still go to two threads, as they do for users."""
    monkeypatch.setattr("eofkit.linalg.threads._allowed", lambda: 2)


@pytest.fixture(scope="session")
def samples():
    """The folder of the sample data that ships with the project."""
    return ROOT / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of the public test data, which is not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as local:
        yield local


@pytest.fixture
def client(cluster, monkeypatch):
    """Even the tests' small fields stay on the workers."""
    monkeypatch.setattr("eofkit.linalg.sources._SMALL_BYTES", 0)
    with cluster.get_client() as active:
        yield active

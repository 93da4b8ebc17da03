"""The architecture, the public names, and the installed package."""

import graphlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import grimp
import pytest

import eofkit
import eofkit.recipes

ROOT = Path(__file__).parents[1]


def test_imports_go_one_way():
    script = (
        "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_modules_import_each_other_in_a_circle():
    """The linter's contracts compare siblings. This also sees circles through an `__init__`."""
    graph = grimp.build_graph("eofkit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_the_tests_have_the_folders_of_the_package():
    def folders(name):
        return {path.parent.name for path in (ROOT / name).glob("*/__init__.py")}

    assert folders("tests") - {"helpers"} == folders("eofkit")


@pytest.mark.parametrize("module", [eofkit, eofkit.methods, eofkit.plot, eofkit.recipes])
def test_every_public_name_is_documented(module):
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in set(module.__all__) - {"__version__"}:
        assert getattr(module, name).__doc__, name
        assert name in reference, name


@pytest.mark.parametrize("kind", [eofkit.Modes, eofkit.Coupled, eofkit.LocalModes])
def test_every_public_member_of_a_result_is_documented(kind):
    for name in [name for name in dir(kind) if not name.startswith("_")]:
        assert getattr(kind, name).__doc__, name


def test_a_built_wheel_draws_the_map_outside_the_checkout(tmp_path):
    def run(*words, **more):
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, **more)

    run("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    # With -S no .pth file is read, so an editable install cannot stand in for the wheel.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    words = ["-S", "-m", "eofkit", "fit", ROOT / "data/z500_djf.nc", "--figure", "map.png"]
    run(*words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert (tmp_path / "map.png").stat().st_size > 50_000

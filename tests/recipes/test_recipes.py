"""``eofkit figures``."""

import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import xarray as xr

import eofkit
from _eofkit_launcher import main
from eofkit.recipes import make_figures
from tests.helpers.planted import field

RECIPE = """
dpi = 50
[inputs]
data = "data/x.nc"

[analyses.plain]
input = "data"
n_modes = 3
anomaly = "monthly"

[[figures]]
file = "scree.png"
analysis = "plain"
plot = "scree"
"""
MAP = '[[figures]]\nfile = "map.png"\nanalysis = "plain"\nplot = "maps"\nmodes = 1\n'


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "paper [2]"
    (folder / "data").mkdir(parents=True)
    field().to_netcdf(folder / "data" / "x.nc")
    return folder


def run(folder, text=RECIPE, encoding="utf-8"):
    """The names of the analyses that were fitted."""
    (folder / "recipe.toml").write_text(text, encoding=encoding)
    lines = []
    make_figures(folder / "recipe.toml", report=lines.append)
    return [line.split()[1] for line in lines if line.startswith("Fitted")]


def cached(folder):
    return sorted((folder / ".eofkit-cache").rglob("*.nc"))


def test_a_change_of_colours_fits_nothing(folder, monkeypatch):
    assert run(folder, RECIPE + MAP) == ["plain"]
    before = (folder / "map.png").read_bytes()
    monkeypatch.setattr("eofkit.api.prepare", None)
    assert run(folder, RECIPE + MAP + 'cmap = "PuOr"') == []
    assert (folder / "map.png").read_bytes() != before


def test_a_changed_input_is_fitted_again_even_with_the_same_size_and_date(folder):
    run(folder)
    path = folder / "data" / "x.nc"
    before = path.stat()
    field(seed=1).to_netcdf(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert run(folder) == ["plain"]
    (saved,) = cached(folder)
    expected = field(seed=1).eof.fit(n_modes=3, anomaly="monthly")
    np.testing.assert_allclose(eofkit.load(saved).eofs, expected.eofs, atol=1e-9)


def test_other_options_another_version_or_a_damaged_cache_fit_again(folder, monkeypatch):
    run(folder)
    cached(folder)[0].write_bytes(b"half a file")
    assert run(folder) == ["plain"]
    assert run(folder, RECIPE.replace("n_modes = 3", "n_modes = 4")) == ["plain"]
    monkeypatch.setattr("eofkit.recipes.analyses.__version__", "99")
    assert run(folder, RECIPE.replace("n_modes = 3", "n_modes = 4")) == ["plain"]


def test_globs_selections_and_options_reach_the_fit(folder):
    data = field().expand_dims(level=[850, 500]) * xr.DataArray([1, 2], dims="level")
    data.isel(time=slice(30)).to_netcdf(folder / "data" / "a1.nc")
    data.isel(time=slice(30, None)).to_netcdf(folder / "data" / "a2.nc")
    table = '{files = "data/a?.nc", select = {level = 500, time = {from = 1981, to = 1983-12-31}}}'
    options = 'weights = "none"\nlat = [-40, 60]\nsign = {1 = [10, 30, "-"]}\nflip = 2\n'
    options += 'method = {name = "extended", lags = 2}'
    run(folder, RECIPE.replace('"data/x.nc"', table).replace('anomaly = "monthly"', options))
    expected = data.sel(level=500, time=slice("1981", "1983")).eof.fit(
        n_modes=3, weights=None, lat=(-40, 60), sign={1: (10, 30, "-")},
        method=eofkit.methods.Extended(lags=2),
    )  # fmt: skip
    found = eofkit.load(cached(folder)[0])
    np.testing.assert_allclose(found.eofs, expected.flip(2).eofs, atol=1e-9)


def test_a_rotation_follows_a_change_in_the_fit_before_it(folder):
    text = RECIPE.replace('analysis = "plain"', 'analysis = "turned"')
    text += '[analyses.turned]\ntype = "rotate"\nof = "plain"\n'
    assert run(folder, text) == ["plain", "turned"]
    assert run(folder, text) == []
    assert run(folder, text + 'kind = "promax"') == ["turned"]
    assert run(folder, text.replace('"monthly"', '"none"')) == ["plain", "turned"]


def test_two_runs_from_anywhere_give_identical_bytes(folder, tmp_path):
    names = ["a.png", "a.pdf", "more/a.svg"]
    text = RECIPE.replace('"scree.png"', str(names)).replace('plot = "scree"', "modes = 1")
    (folder / "recipe.toml").write_text(text)
    words = ["figures", str(folder / "recipe.toml"), "--output"]
    subprocess.run([sys.executable, "-m", "eofkit", *words, "one"], cwd=tmp_path, check=True)
    assert main([*words, str(tmp_path / "two")]) == 0
    for name in names:
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[inputs]", "[imputs]", "'imputs'. Did you mean 'inputs'"),
        ("n_modes", "nmodes", "analyses.plain: There is no key 'nmodes'. Did you mean 'n_modes'"),
        ("modes = 1", 'camp = "PuOr"', "figure 2: There is no key 'camp'. Did you mean 'cmap'"),
        ('plot = "scree"', 'plot = "scree"\nlevels = 4', "There is no key 'levels'"),
        ('"maps"', '"mpas"', "Did you mean 'maps'"),
        ('"maps"', '"_scree"', "There is no plot '_scree'"),
        ('"monthly"', '"montly"', "Did you mean 'monthly'"),
        ('input = "data"', 'input = "date"', "Did you mean 'data'"),
        ('input = "data"', "", '"input" is missing'),
        ("n_modes = 3", 'type = "mca"', "mca takes 2"),
        ("n_modes = 3", 'type = "load"', "There is no type 'load'"),
        ("n_modes = 3", 'type = "index"\nname = "naoo"', "Did you mean 'nao'"),
        ("n_modes = 3", 'method = {name = "extnded"}', "Did you mean 'extended'"),
        ("n_modes = 3", 'method = {name = "extended", lag = 2}', "Did you mean 'lags'"),
        ("n_modes = 3", 'sign = {first = "-"}', "Write sign as"),
        ("n_modes = 3", "var = {a = 1}", "var must be text"),
        ("modes = 1", 'projection = "print(1)"', "There is no projection"),
        ("modes = 1", "dpi = 100000", "dpi must be from"),
        ("map.png", "scree.png", "written twice"),
        ("map.png", "../map.png", "outside the output folder"),
        ("map.png", "data/x.nc", "no type of figure '.nc'"),
        ("data/x.nc", "data/y.nc", "There is no file"),
        ("dpi = 50", "dpi = ", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named_before_any_work(folder, old, new, message):
    with pytest.raises(eofkit.EofkitError, match=message):
        run(folder, (RECIPE + MAP).replace(old, new))
    assert sorted(path.name for path in folder.iterdir()) == ["data", "recipe.toml"]


def test_a_failure_leaves_earlier_figures_whole(folder, capsys):
    run(folder, RECIPE + MAP)
    before = {path.name: path.read_bytes() for path in folder.glob("*.png")}
    (folder / "recipe.toml").write_text(RECIPE + MAP.replace("modes = 1", "modes = [7]"))
    assert main(["figures", str(folder / "recipe.toml")]) == 1
    assert "map.png: modes=[7]" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in folder.glob("*.png")} == before


def test_a_recipe_saved_on_windows_is_read(folder):
    assert run(folder, RECIPE.replace("\n", "\r\n"), "utf-8-sig") == ["plain"]


def test_the_gallery_is_regenerated_from_the_sample_data(samples, tmp_path):
    docs = samples.parent / "docs"
    shutil.copytree(samples, tmp_path / "data")
    (tmp_path / "docs").mkdir()
    written = make_figures(shutil.copy(docs / "figures.toml", tmp_path / "docs"))
    assert len(written) == len(tomllib.loads((docs / "figures.toml").read_text())["figures"]) >= 6
    assert {path.name for path in written} == {path.name for path in docs.glob("gallery/*")}
    assert all(5_000 < path.stat().st_size < 200_000 for path in written)

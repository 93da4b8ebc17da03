"""Results are the same with a release of xarray that lacks the private names that eofkit uses."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit.grid import xarray_internals
from tests.helpers.planted import assert_same_modes, field

MODULES = {
    "xarray.conventions": "decode_cf_variables",
    "xarray.backends.locks": "HDF5_LOCK",
    "xarray.core.indexing": "LazilyIndexedArray",
}
ATTRIBUTES = ("_data", "_in_memory")
NAMES = (*MODULES, *ATTRIBUTES, "fastpath")


def _called_by_eofkit():
    return sys._getframe(2).f_globals["__name__"].startswith("eofkit.")


def _hide(monkeypatch, name):
    """Take a name away from eofkit alone, since xarray needs it itself."""
    if name in MODULES:
        find = xarray_internals.import_module

        def import_module(module):
            if module == name and name.endswith("locks"):
                raise ModuleNotFoundError(name)
            return object() if module == name else find(module)

        monkeypatch.setattr(xarray_internals, "import_module", import_module)
    elif name in ATTRIBUTES:
        real = getattr(xr.Variable, name)

        def get(self):
            if _called_by_eofkit():
                raise AttributeError(name)
            return real.__get__(self)

        monkeypatch.setattr(xr.Variable, name, property(get, real.__set__))
    else:
        construct = xr.DataArray.__init__

        def init(self, *args, **keywords):
            if name in keywords and _called_by_eofkit():
                raise TypeError(f"unexpected keyword argument {name!r}")
            construct(self, *args, **keywords)

        monkeypatch.setattr(xr.DataArray, "__init__", init)


@pytest.fixture(params=[*[(name,) for name in NAMES], NAMES], ids=[*NAMES, "all"])
def hide(request, monkeypatch):
    return lambda: [_hide(monkeypatch, name) for name in request.param]


@pytest.fixture
def path(tmp_path):
    data = field(40, (30, 64)).to_dataset().assign_coords(height=2.0, name=("lat", [*"abc"] * 10))
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32767}
    encoding = {"x": {"zlib": True, "chunksizes": (7, 24, 50), **packed}}
    data.to_netcdf(tmp_path / "x.nc", encoding=encoding)
    return tmp_path / "x.nc"


def test_files_open_the_same(path, hide, monkeypatch):
    monkeypatch.setattr("eofkit.files.opening._WORTH_INFLATING", 0)
    expected = eofkit.open_dataset(path).compute()
    hide()
    opened = eofkit.open_dataset(path)
    assert opened.x.chunks is not None
    assert opened.x.encoding["scale_factor"] == 0.01
    xr.testing.assert_identical(opened.compute(), expected)


@pytest.mark.parametrize("opener", [xr.open_dataset, xr.load_dataset, xr.open_mfdataset])
def test_fits_are_the_same(path, hide, opener):
    expected = opener(path).eof.fit(lat=(-40, 60))
    hide()
    modes = opener(path).eof.fit(lat=(-40, 60))
    xr.testing.assert_identical(modes.to_dataset(), expected.to_dataset())
    xr.testing.assert_identical(modes.pcs, expected.pcs)
    xr.testing.assert_allclose(modes.project(opener(path)), expected.pcs, atol=1e-4)


def test_the_two_versions_of_era5_are_merged(tmp_path, hide):
    whole = field()
    early = whole.time >= whole.time[50]
    split = xr.concat([whole.where(~early), whole.where(early)], "expver")
    split.assign_coords(expver=[1, 5]).to_netcdf(tmp_path / "era5.nc")
    hide()
    assert_same_modes(xr.open_dataset(tmp_path / "era5.nc").eof.fit(), whole.eof.fit())


def test_quantities_lose_their_units(hide):
    pint = pytest.importorskip("pint")
    plain = field()
    quantity = plain.copy(data=pint.Quantity(plain.values, "K")).drop_attrs()
    hide()
    np.testing.assert_allclose(quantity.eof.fit().pcs, plain.eof.fit().pcs)


def test_the_installed_xarray_has_the_names_of_the_fast_routes(path):
    for module, name in MODULES.items():
        assert xarray_internals._private(module.removeprefix("xarray."), name) is not None
    variable = xr.open_dataset(path).x.variable
    assert all(hasattr(variable, name) for name in ATTRIBUTES)
    assert xarray_internals.file_behind(variable) == str(path)


def test_no_other_module_imports_from_inside_xarray():
    for source in Path(eofkit.__file__).parent.rglob("*.py"):
        text = source.read_text(encoding="utf-8")
        assert not re.findall(r"(?:from|import) xarray\.(?!indexes )\w+", text), source

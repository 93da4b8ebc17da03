"""The sign of a mode follows a rule, or the user's request."""

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError
from tests.helpers.planted import field, on_grid


@pytest.fixture
def array():
    return field()


def test_sign_rule_makes_the_third_moment_positive_or_else_the_first_large_pc(array):
    modes = array.eof.fit()
    cubes = (modes.eofs**3 * modes.areas).sum(("lat", "lon"))
    clear = abs(cubes) >= 0.01 * (abs(modes.eofs) ** 3 * modes.areas).sum(("lat", "lon"))
    assert clear.any() and (cubes[clear] > 0).all()
    wave = np.sin(np.radians(array.lon.values)) * np.ones((8, 1))
    for flip in (1, -1):
        series = flip * np.array([0.1, -0.7, 1, -0.3, -0.1])
        assert on_grid(series[:, None, None] * wave).eof.fit().pcs[1, 0] > 0


@pytest.mark.parametrize("symbol", ["+", "-"])
def test_sign_can_be_set_at_a_point_or_by_a_series(array, symbol):
    modes = array.eof.fit(sign={2: (35, -88, symbol)})
    assert f"{float(modes.eofs.sel(mode=2, lat=33.75, lon=270)):+}"[0] == symbol
    series = modes.pcs.sel(mode=1)[5:] * int(f"{symbol}1")
    assert xr.corr(array.eof.fit(sign={1: series}).pcs.sel(mode=1), series) > 0.99


def test_a_sign_point_without_data_is_refused(array):
    with pytest.raises(EofkitError, match=r"56°S 0°E lies outside 11.25°N to 78.75°N"):
        array.eof.fit(lat=(0, 90), sign={1: (-56, 0, "+")})
    with pytest.raises(EofkitError, match="is masked"):
        array.where(array.lon > 0).eof.fit(sign={1: (10, 1, "+")})
    with pytest.raises(EofkitError, match="names mode 12"):
        array.eof.fit(sign={12: (10, 1, "+")})

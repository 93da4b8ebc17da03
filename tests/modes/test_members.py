"""The members of `Modes` against their definitions, and its repr."""

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError
from tests.helpers.planted import band_areas, field, lapack


@pytest.fixture
def array():
    return field()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("anomaly", ["mean", None])
def test_members_follow_their_definitions(array, anomaly, standardize):
    array = (array - 279).where((array.lat < 50) | (array.lon > 100))
    modes = array.eof.fit(n_modes=4, anomaly=anomaly, standardize=standardize)
    truth = lapack(array, band_areas(array), 4, centre=bool(anomaly), standardize=standardize)
    signs = np.sign((modes.pcs.values * truth.pcs).sum(0))

    def flat(maps):
        assert maps.dims == ("mode", "lat", "lon")
        assert np.isnan(maps.values.reshape(4, -1)[:, ~truth.used]).all()
        return maps.values.reshape(4, -1)[:, truth.used] * signs[:, None]

    np.testing.assert_allclose(modes.pcs * signs, truth.pcs, atol=1e-9)
    np.testing.assert_allclose(modes.scores * signs, truth.pcs * truth.eigenvalues**0.5, atol=1e-9)
    np.testing.assert_allclose(flat(modes.eofs), truth.eofs, atol=1e-9)
    np.testing.assert_allclose(flat(modes.eigenvectors), truth.eigenvectors, atol=1e-9)
    deviations = np.sqrt((truth.anomalies**2).sum(0) / 59)
    np.testing.assert_allclose(flat(modes.correlations), truth.eofs / deviations, atol=1e-9)
    np.testing.assert_allclose(modes.eigenvalues, truth.eigenvalues)
    np.testing.assert_allclose(modes.variance_fraction, truth.fractions)
    np.testing.assert_allclose(modes.total_variance, truth.spectrum.sum())


def test_members_carry_labels(array):
    modes = array.eof.fit()
    assert modes.pcs.dims == ("time", "mode")
    assert modes.pcs.mode.values.tolist() == list(range(1, 11))
    assert modes.pcs.time.equals(array.time) and modes.eofs.lat.equals(array.lat)
    assert (modes.eofs.units, modes.eigenvalues.units, modes.pcs.units) == ("K", "K^2", "1")
    for name in ("pcs", "scores", "eofs", "eigenvectors", "correlations", "total_variance"):
        assert {"units", "long_name"} <= getattr(modes, name).attrs.keys()


def test_flip_and_sel_give_new_consistent_modes(array):
    modes = array.eof.fit(n_modes=4)
    changed = modes.flip(2).sel(mode=[4, 2])
    expected = modes.pcs.sel(mode=[4, 2]) * [1, -1]
    xr.testing.assert_allclose(changed.pcs, expected)
    xr.testing.assert_allclose(changed.project(array), expected)
    xr.testing.assert_allclose(changed.reconstruct(), modes.reconstruct([2, 4]))
    assert modes.sel(mode=slice(2, 3)).eofs.mode.values.tolist() == [2, 3]
    with pytest.raises(EofkitError, match="no mode 0"):
        modes.flip(0)


def test_reprs_show_recipe_weighting_and_variance_as_text(array):
    array = array.assign_attrs(units="<script>x</script>")
    modes = array.eof.fit(n_modes=2, season="JJA", detrend=1)
    for text in (repr(modes), modes._repr_html_()):
        assert "JJA" in text and "detrend=1" in text and "area, from the coordinates" in text
        assert f"{float(modes.variance_fraction[0]):.2%}" in text
    assert "<script>" not in modes._repr_html_()

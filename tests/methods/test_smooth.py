import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError, EofkitWarning
from eofkit.methods import Smooth
from tests.helpers.planted import assert_same_modes, band_areas, field
from tests.helpers.sources import angle, gridded, rows, waves


@pytest.mark.parametrize("n_modes", [3, None])
@pytest.mark.parametrize("noise", [2, 8])
def test_patterns_in_heavy_noise_are_nearer_the_truth_than_eofs(noise, n_modes):
    data = gridded(waves(noise=noise)[0])
    plain = angle(data.eof.fit(n_modes=3))
    assert angle(data.eof.fit(method="smooth", n_modes=n_modes)) < plain / 2


@pytest.mark.parametrize("n", [20, 120])
@pytest.mark.parametrize("length", [0.5, 3])
def test_it_equals_the_dense_solution_on_a_periodic_grid(length, n):
    data = field(n=n, shape=(6, 10), freq="YS")
    areas = band_areas(data).ravel() / band_areas(data).sum()
    cells, stiffness = np.arange(60).reshape(6, 10), np.zeros((60, 60))
    for first, second in ((cells, np.roll(cells, 1, 1)), (cells[1:], cells[:-1])):
        for i, j in zip(first.ravel(), second.ravel(), strict=True):
            stiffness[np.ix_([i, j], [i, j])] += min(areas[[i, j]]) * np.array([[1, -1], [-1, 1]])
    penalty = length**4 * stiffness / areas @ stiffness
    smoother = np.linalg.solve(np.diag(areas) + penalty, np.diag(areas))
    x = rows(data) - rows(data).mean(0)
    series = np.linalg.eigh(x * areas @ smoother @ x.T)[1][:, :-4:-1]
    modes = data.eof.fit(method=Smooth(length, tol=1e-8), n_modes=3)
    expected = series @ (smoother @ x.T @ series).T
    np.testing.assert_allclose(rows(modes.reconstruct(anomalies=True)), expected, atol=1e-5)


def test_a_length_of_zero_gives_eofs():
    data = field()
    assert_same_modes(data.eof.fit(method=Smooth(0), n_modes=4), data.eof.fit(n_modes=4), 1e-6)


def test_nothing_is_smoothed_across_land_or_towards_constant_cells():
    step = np.where(np.arange(32) < 16, 1.0, -1.0) * np.ones((16, 1))
    step[:, [0, 1]], step[:, 16] = 0, np.nan
    series = np.random.default_rng(0).standard_normal((20, 1, 1))
    found = gridded(series * step).eof.fit(method=Smooth(4), n_modes=1).eofs.values[0]
    np.testing.assert_allclose(found / found[0, 5], step, atol=1e-5)


def test_stations_are_smoothed_with_their_neighbours_and_need_coordinates():
    rng = np.random.default_rng(0)
    lat, lon = rng.uniform(30, 60, (2, 300))
    truth = np.sin(lat / 8) + np.cos(lon / 9)
    values = np.outer(rng.standard_normal(60), truth) + 3 * rng.standard_normal((60, 300))
    data = xr.DataArray(values, dims=("time", "station"), name="x")
    with pytest.raises(EofkitError, match="cells that adjoin"):
        data.eof.fit(method="smooth", n_modes=1, weights=None)
    data = data.assign_coords(lat=("station", lat), lon=("station", lon))
    fits = [data.eof.fit(method=name, n_modes=1, weights=None) for name in ("smooth", "eof")]
    assert angle(fits[0], truth[None]) < angle(fits[1], truth[None]) / 1.5


def test_a_failure_to_converge_is_warned_of():
    with pytest.warns(EofkitWarning, match="did not converge"):
        gridded(waves(noise=8)[0]).eof.fit(method=Smooth(2, max_iter=1), n_modes=3)


def test_a_length_beyond_the_limit_is_refused():
    with pytest.raises(EofkitError, match="from 0 to 100"):
        Smooth(1e6)

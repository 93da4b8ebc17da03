"""The skill of models at showing fitted modes."""

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitWarning
from tests.helpers.planted import band_areas, field
from tests.helpers.records import red


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"anomaly": "monthly", "base": (1981, 1983), "standardize": True},
        {"anomaly": None},
        {"remove": field(seed=5)[0].drop_vars("time") - 280, "base": (1981, 1983)},
        {"remove": "global_mean", "lat": (0, 90)},
    ],
)
def test_the_fitted_data_are_a_perfect_model(options):
    data = field(mean=1.0)
    modes = data.eof.fit(n_modes=3, **options)
    for chosen in (modes, modes.rotate(kind="promax").sel([1, 3])):
        skill = chosen.compare(data)
        np.testing.assert_allclose([skill.pattern_correlation, skill.amplitude_ratio], 1)
        np.testing.assert_allclose(skill.rmse, 0, atol=1e-9)
    np.testing.assert_allclose(modes.compare(data).variance_fraction, modes.variance_fraction)


def test_white_noise_passes_the_noise_level_one_time_in_twenty():
    modes = field(n=120, shape=(10, 12)).eof.fit(n_modes=2)
    noise = xr.concat([red(seed, (120, 10, 12), 0) for seed in range(100)], "member")
    skill = modes.compare(noise)
    assert skill.pattern_correlation.mean() > 0.6
    assert 0.02 <= (skill.pattern_correlation > skill.noise_correlation).mean() <= 0.08


def test_each_member_is_scored_against_its_own_climatology():
    data = field()
    modes = data.eof.fit(n_modes=2)
    model = xr.concat([2 * data + 40, field(seed=3)], "source").assign_coords(source=["big", "odd"])
    skill = modes.compare(model.expand_dims(run=2).chunk(time=20)).isel(run=1)
    big, odd = skill.sel(source="big"), skill.sel(source="odd", mode=1)
    np.testing.assert_allclose([big.amplitude_ratio, 2 * big.pattern_correlation], 2)
    np.testing.assert_allclose(big.rmse, np.sqrt(modes.eigenvalues))
    areas = (band_areas(data) / band_areas(data).sum()).ravel()
    x, observed = (
        (model[1] - model[1].mean("time")).values.reshape(60, -1),
        modes.eofs[0].values.ravel(),
    )
    pc = x @ (areas * observed) / (areas @ observed**2)
    pattern = pc @ x / pc.std(ddof=1) / 59
    spread = np.cov(pattern, observed, aweights=areas)
    assert odd.amplitude_ratio == pytest.approx(pc.std(ddof=1))
    assert odd.pattern_correlation == pytest.approx(
        spread[0, 1] / np.sqrt(spread.diagonal().prod())
    )
    assert odd.rmse == pytest.approx(np.sqrt(areas @ (pattern - observed) ** 2))


def test_a_model_with_more_land_is_scored_where_it_has_data():
    modes = field().eof.fit(n_modes=3)
    with pytest.warns(EofkitWarning, match="missing"):
        skill = modes.compare(modes.reconstruct().where(field().lon > 0))
    np.testing.assert_allclose([skill.pattern_correlation, skill.amplitude_ratio], 1)
    assert skill.eofs.sel(lon=0).isnull().all()

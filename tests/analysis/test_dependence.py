"""The model of dependence in time and its surrogates, against Bartlett's formula and simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from eofkit.analysis.dependence import Dependence
from eofkit.analysis.pvalues import correlation_pvalues
from eofkit.analysis.surrogates import Surrogates
from eofkit.linalg.sources import as_matrix

BAND = signal.butter(3, [0.2, 0.3], "band")
FILTERS = {"white": ([1], [1]), "red": ([1], [1, -0.8]), "band": BAND}


def months(steps, members=1):
    steps = np.tile(steps, members)
    return Dependence(
        np.repeat(np.arange(members), len(steps) // members),
        steps,
        steps % 12,
        np.array(np.divmod(steps, 12)),
        np.full((len(steps), 1), len(steps) ** -0.5),
    )


def draw(rng, time, kind, count, shared=0.0, amplitude=0.0):
    """Anomalies of which the members share this part, with this seasonal amplitude."""
    white = rng.standard_normal((time.members.max() + 2, time.steps.max() + 201, count))
    series = signal.lfilter(*FILTERS[kind], white, axis=1)[:, 200:]
    series = np.sqrt(1 - shared) * series[:-1] + np.sqrt(shared) * series[-1]
    series = series[time.members, time.steps]
    series *= 1 + amplitude * np.cos(2 * np.pi * time.steps / 12)[:, None]
    return series - series.mean(0)


STEPS = np.arange(1200)
LAYOUTS = {
    "even": (months(STEPS[:600]), {}),
    "seasonal variance": (months(STEPS[:600]), {"amplitude": 0.8}),
    "winters": (months(STEPS[STEPS % 12 < 4]), {}),
    "random gaps": (months(STEPS[np.random.default_rng(0).random(1200) < 0.5]), {}),
    "members": (months(STEPS[:200], 4), {}),
    "members with a shared signal": (months(STEPS[:200], 4), {"shared": 0.7}),
}


@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_effective_sizes_give_the_level_of_correlations_and_the_scatter_of_variances(layout, kind):
    rng, (time, options) = np.random.default_rng(0), LAYOUTS[layout]
    series, cells = (draw(rng, time, kind, count, **options) for count in (30, 600))
    sizes = time.effective_sizes(series, as_matrix(cells))
    correlations = (
        series.T @ cells / np.outer(*(np.linalg.norm(v, axis=0) for v in (series, cells)))
    )
    assert 0.03 < (correlation_pvalues(correlations, sizes) < 0.05).mean() < 0.075
    variances = cells.var(0)
    errors = np.sqrt(2 / time.variance_sizes(cells))
    assert errors.mean() == pytest.approx(variances.std() / variances.mean(), rel=0.15)


def test_persistence_that_ends_with_each_year_is_allowed_for():
    rng, time = np.random.default_rng(0), months(np.arange(480))
    series, cells = (
        np.repeat(rng.standard_normal((40, count)), 12, 0) + rng.normal(0, 0.1, (480, count))
        for count in (10, 200)
    )
    sizes = time.effective_sizes(series - series.mean(0), as_matrix(cells - cells.mean(0)))
    assert np.median(sizes) == pytest.approx(40, rel=0.1)  # A stationary model gives 60.


def test_red_noise_has_bartletts_effective_size():
    rng, time = np.random.default_rng(0), months(np.arange(5000))
    series, cells = (draw(rng, time, "red", count) for count in (5, 50))
    expected = 5000 * (1 - 0.8**2) / (1 + 0.8**2)
    assert time.effective_sizes(series, as_matrix(cells)).mean() == pytest.approx(expected, 0.05)
    assert time.variance_sizes(cells).mean() == pytest.approx(expected, 0.05)


@given(st.integers(0, 999), st.integers(8, 90), st.integers(1, 3), st.floats(-30, 30))
def test_effective_sizes_lie_between_one_and_all_in_any_units(seed, n, members, exponent):
    rng = np.random.default_rng(seed)
    time = months(np.sort(rng.choice(2 * n, n, replace=False)), members)
    series, cells = (draw(rng, time, "red", 3) for _ in range(2))
    cells[:, 0] = 0
    sizes = time.effective_sizes(series, as_matrix(cells))
    assert ((sizes >= 1) & (sizes <= len(time))).all()
    np.testing.assert_allclose(time.effective_sizes(series, as_matrix(cells * 10**exponent)), sizes)


@pytest.mark.parametrize("n", [72, 360])
def test_surrogates_keep_persistence_seasons_and_covariance_but_not_timing(n):
    rng, time = np.random.default_rng(0), months(np.arange(n))
    series = draw(rng, time, "red", 40, amplitude=0.6)
    series[:, 1] = series[:, 0]
    drawn = Surrogates.of(time, series).together(200, rng)
    np.testing.assert_allclose(drawn[..., 0], drawn[..., 1], atol=1e-4)
    np.testing.assert_allclose(drawn.mean(1), 0, atol=1e-4)
    seasons = [time.season_means @ (v**2).mean((0, 2)) for v in (drawn, series[None])]
    np.testing.assert_allclose(*seasons, rtol=0.2)
    lagged = [(v[:, 1:] * v[:, :-1]).sum() / (v**2).sum() for v in (drawn, series[None])]
    assert lagged[0] == pytest.approx(lagged[1], abs=0.03)
    assert abs((drawn * series).mean() / (series**2).mean()) < 0.05

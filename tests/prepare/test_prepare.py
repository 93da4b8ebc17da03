"""Preparation inside the fit equals the same steps done by hand beforehand."""

import numpy as np
import pytest
import xarray as xr

from eofkit import EofkitError, EofkitWarning
from tests.helpers.planted import (
    assert_promise,
    assert_same_modes,
    band_areas,
    field,
    lapack,
    on_grid,
)
from tests.helpers.records import seasonal


@pytest.fixture(params=["numpy", "dask"])
def given(request):
    return lambda a: a if request.param == "numpy" else a.chunk(time=17, lon=5)


def residual(array, *vectors):
    design, flat = np.column_stack(vectors), array.values.reshape(len(array), -1).astype(float)
    return array.copy(data=(flat - design @ np.linalg.lstsq(design, flat)[0]).reshape(array.shape))


def months(array):
    return np.eye(12)[array.time.dt.month.values - 1]


def years(array):
    return ((array.time - array.time[0]) / np.timedelta64(1, "D")).values / 365.2425


def assert_undone_and_repeated(modes, array, **again):
    """With all modes, `reconstruct` gives the input, and `project` the PCs."""
    xr.testing.assert_allclose(modes.reconstruct(), array, atol=1e-7)
    for climatology in ("fitted", "own"):
        xr.testing.assert_allclose(modes.project(array, climatology, **again), modes.pcs, atol=1e-6)


def test_cycle_trend_and_series_are_one_joint_fit(given):
    array = seasonal()
    series = array.isel(lat=2, lon=3, drop=True).rename("index")
    modes = given(array).eof.fit(anomaly="monthly", detrend=2, remove=series, n_modes="all")
    by_hand = residual(array, months(array), years(array), years(array) ** 2, series)
    assert_same_modes(modes.sel(mode=slice(1, 10)), by_hand.eof.fit())
    assert_undone_and_repeated(modes, array, remove=series)
    with pytest.raises(EofkitError, match="removed 1 time series"):
        modes.project(array)
    with pytest.raises(EofkitError, match=r"no value for 10 of 240 samples \(first 1980-01"):
        array.eof.fit(anomaly="mean", remove=series[10:])


def test_float32_keeps_the_promise_after_a_large_cycle_is_removed():
    array = (seasonal(360, shape=(30, 40)) + 1e5).astype("float32")
    truth = lapack(residual(array, months(array), years(array)), band_areas(array))
    assert_promise(array.eof.fit(anomaly="monthly", detrend=1), truth)


def test_the_trend_is_in_elapsed_time_not_in_steps():
    array = seasonal().isel(time=np.r_[0:30, 150:240])
    by_hand = residual(array, np.ones(120), years(array))
    assert_same_modes(array.eof.fit(anomaly="mean", detrend=1), by_hand.eof.fit(anomaly="mean"))


@pytest.mark.parametrize("winter_only", [False, True])
def test_harmonics_remove_a_smooth_daily_cycle(winter_only):
    array = field(1500, (4, 5), freq="D")
    array = array[array.time.dt.month < 4] if winter_only else array
    phases = 2 * np.pi * np.outer(years(array), [1, 2, 3])
    array = array + 9 * np.cos(phases[:, 1])[:, None, None]
    modes = array.eof.fit(anomaly="harmonic", n_modes="all")
    by_hand = residual(array, np.ones(len(array)), np.cos(phases), np.sin(phases))
    assert_same_modes(modes, by_hand.eof.fit(n_modes="all"), atol=1e-6)
    assert_undone_and_repeated(modes, array)


def test_base_years_set_the_climatology_and_the_zero_of_the_pcs(given):
    array = seasonal()
    modes = given(array).eof.fit(anomaly="monthly", base=(1985, 1994), n_modes="all")
    base = {"time": slice("1985", "1994")}
    anomalies = array.groupby("time.month") - array.sel(base).groupby("time.month").mean()
    plain = anomalies.drop_vars("month").eof.fit(n_modes="all", anomaly="mean")
    np.testing.assert_allclose(modes.eigenvalues, plain.eigenvalues)
    np.testing.assert_allclose(
        abs(modes.pcs), abs(plain.pcs - plain.pcs.sel(base).mean("time")), atol=1e-7
    )
    np.testing.assert_allclose(modes.reconstruct(anomalies=True), anomalies, atol=1e-8)
    assert_undone_and_repeated(modes, array)
    for record in (array, array[66:]):
        with pytest.raises(EofkitError, match="not covered by the record"):
            record.eof.fit(anomaly="monthly", base=(1985, 2010 if record is array else 1990))


def test_everything_together_is_undone_and_repeated(given):
    array = seasonal()
    series, pattern = array[:, 1, 1].reset_coords(drop=True), array[0] - 280
    options = {"anomaly": "monthly", "detrend": 1, "base": (1981, 1990), "standardize": True}
    modes = given(array).eof.fit(
        remove=["global_mean", series, pattern], lat=(-40, 60), n_modes="all", **options
    )
    xr.testing.assert_allclose(modes.reconstruct(), array.sel(lat=slice(-40, 60)), atol=1e-7)
    for climatology in ("fitted", "own"):
        projected = modes.project(given(array), climatology, remove=series)
        xr.testing.assert_allclose(projected, modes.pcs, atol=1e-6)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "all_leap", "julian"])
@pytest.mark.parametrize("freq", ["MS", "D"])
def test_seasons_are_weighted_by_month_length_and_complete(given, calendar, freq):
    n = 100 if freq == "MS" else 1900
    array = field(n, (4, 6), freq=freq, start="1980-01-01", calendar=calendar)
    time = array.time.dt
    weights = time.days_in_month if freq == "MS" else xr.ones_like(time.day)
    weights = weights.where(time.month.isin([12, 1, 2, 3]), 0)
    year = (time.year + (time.month == 12)).rename("year")
    means = (array * weights).groupby(year).sum() / weights.groupby(year).sum()
    means = means.sel(year=slice(1981, 1988 if freq == "MS" else 1984))
    data = array.chunk(time=50) if given(array).chunks else array
    modes = data.eof.fit(season="DJFM", n_modes="all")
    rebuilt = modes.reconstruct()
    assert rebuilt.time.dt.year.values.tolist()[:4] == means.year.values.tolist()[:4]
    np.testing.assert_allclose(rebuilt[: len(means)], means)
    assert len(rebuilt) == len(means) + (freq == "D" and calendar == "360_day")
    xr.testing.assert_allclose(modes.project(data), modes.pcs, atol=1e-7)


def test_a_season_with_a_month_absent_is_left_out_and_named():
    with pytest.warns(EofkitWarning, match="Incomplete DJF seasons are left out, ending in 1983"):
        modes = field(120).drop_isel(time=36).eof.fit(season=(12, 1, 2))
    assert 1983 not in modes.pcs.time.dt.year


@pytest.mark.parametrize("season", ["DJM", "J", (1, 3), 13, ""])
def test_a_malformed_season_is_refused(season):
    with pytest.raises(EofkitError, match="season="):
        field().eof.fit(season=season)


def test_means_stamped_at_the_end_of_their_bounds_count_in_their_own_month():
    array = field(120, calendar="noleap", use_cftime=True)
    edges = xr.date_range("1980", periods=121, freq="MS", calendar="noleap", use_cftime=True).values
    late = array.assign_coords(time=("time", edges[1:], {"bounds": "time_bnds"})).to_dataset()
    late["time_bnds"] = ("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    assert_same_modes(late.eof.fit(season="JJA"), array.eof.fit(season="JJA"))


def test_known_patterns_are_regressed_out_with_areas(given):
    array = field()
    first = array.eof.fit()
    rest = given(array).eof.fit(remove=first.eofs.sel(mode=[1, 2])[:, ::-1], n_modes=8)
    np.testing.assert_allclose(rest.eigenvalues, first.eigenvalues[2:])


def test_global_mean_is_that_of_the_whole_input(given):
    array = field().where(lambda a: (a.lat < 60) | (a.lon < 200))
    areas = xr.DataArray(band_areas(array), dims=("lat", "lon"))
    by_hand = array - array.weighted(areas).mean(("lat", "lon"))
    region = {"lat": (0, 80), "lon": (120, -100)}
    assert_same_modes(
        given(array).eof.fit(remove="global_mean", **region), by_hand.eof.fit(**region)
    )
    for part in (array.sel(lat=slice(-20, 90)), array.sel(lon=slice(0, 200))):
        with pytest.raises(EofkitError, match="needs all longitudes and at least 60°S"):
            part.eof.fit(remove="global_mean")


@pytest.mark.parametrize(
    ("lon", "expected"),
    [
        ((-90, 40), [-90, -60, -30, 0, 30]),
        ((270, 30), [270, 300, 330, 360, 390]),
        ((150, -150), [150, 180, 210]),
        ((-180, 180), list(range(-180, 180, 30))),
    ],
)
def test_regions_run_eastward_across_the_seam(given, lon, expected):
    array = field()
    modes = given(array).eof.fit(lat=(60, -12), lon=lon)
    part = array.sel(lat=slice(-12, 60), lon=np.mod(expected, 360))
    assert modes.eofs.lon.values.tolist() == expected
    assert_promise(modes, lapack(part, band_areas(part)))


def test_annual_cycle_notice_comes_only_unasked_and_when_true():
    with pytest.warns(EofkitWarning, match='annual cycle holds.*anomaly="monthly"') as caught:
        modes = seasonal().eof.fit()
    assert caught[0].filename == __file__
    assert 'anomaly="monthly"' in repr(modes)
    assert not seasonal().eof.fit(anomaly="mean").notes
    assert not field(30).eof.fit().notes


def test_constant_cells_make_no_mode_under_standardize():
    array = field(dtype="float32")
    array[:, :3] = 271.35
    modes = array.eof.fit(standardize=True)
    truth = lapack(array[:, 3:], band_areas(array)[3:], 10, standardize=True)
    np.testing.assert_allclose(modes.variance_fraction, truth.fractions, rtol=1e-6)
    assert (modes.eofs[:, :3] == 0).all() and modes.correlations[:, :3].isnull().all()


def test_gaps_drop_cells_only_when_asked_and_say_so(given):
    array = field()
    array[7, 2, 3] = np.nan
    modes = given(array).eof.fit(missing="drop")
    assert_promise(modes, lapack(array, band_areas(array)))
    assert "gaps in 1 of 96 cells, which were left out" in repr(modes)


@pytest.mark.parametrize("shape", [(8, 12), (30, 60)])
def test_a_wholly_missing_time_is_skipped_with_nan_pcs(given, shape):
    array = seasonal(shape=shape).where(lambda a: a.lon > 40)
    array[[0, 77]] = np.nan
    options = {"anomaly": "monthly", "detrend": 1}
    modes = given(array).eof.fit(**options)
    assert modes.pcs[[0, 77]].isnull().all() and modes.reconstruct()[77].isnull().all()
    np.testing.assert_allclose(
        modes.pcs.dropna("time"), array.drop_isel(time=[0, 77]).eof.fit(**options).pcs, atol=1e-6
    )
    xr.testing.assert_allclose(modes.project(given(array)), modes.pcs, atol=1e-5)


@pytest.mark.parametrize(
    "written",
    [
        lambda index: index.tz_localize("Europe/Paris"),
        lambda index: index.to_period("M"),
        lambda index: index.date,
        lambda index: index.strftime("%Y-%m-%d_%H:%M:%S").values.astype(bytes),
    ],
)
def test_dates_of_any_type_give_the_same_seasons(written):
    array = field()
    other = array.assign_coords(time=written(array.indexes["time"]))
    assert_same_modes(other.eof.fit(season="DJF"), array.eof.fit(season="DJF"))


def test_members_stacked_with_time_are_pooled():
    members = xr.concat([field(), field(seed=1)], "member")
    stacked = members.stack(sample=("member", "time")).eof.fit()
    np.testing.assert_allclose(stacked.eofs, members.eof.fit(dim=("member", "time")).eofs)


def test_repeated_times_are_named():
    with pytest.raises(EofkitError, match=r"2 repeated times \(first 1980-04"):
        field().isel(time=[0, 1, 2, 3, 4, 3, 4, 5]).eof.fit()


@pytest.mark.parametrize("options", [{}, {"season": "MAM"}])
@pytest.mark.parametrize("value", [1e20, 9.96921e36, -999, -99.9, -9999, 32767, -1e34, -9.99e8])
def test_an_undeclared_fill_value_is_an_error(given, value, options):
    array = field(dtype="float32")
    modes = array.eof.fit(**options)
    array[3, 4, 5] = array[14, 0, 0] = value
    message = r"in 2 places \(first at 1980-04, 11.25°N 150°E\).*data.where"
    with pytest.raises(EofkitError, match=message):
        given(array).eof.fit(**options)
    with pytest.raises(EofkitError, match=message):
        modes.project(given(array))


def test_fill_values_over_land_in_rain_and_in_pairs_are_caught():
    rain = on_grid(np.random.default_rng(0).gamma(1, 300, (60, 8, 12)))
    for bad in (
        rain.where(rain.lon > 50, -99.9),
        rain.where(rain < 2000, 1e20).where(rain > 1, -999),
    ):
        with pytest.raises(EofkitError, match="undeclared fill value"):
            bad.eof.fit()


def test_a_real_value_that_looks_like_a_sentinel_passes():
    pressure = np.round(field(mean=1010.0)).clip(999)
    pressure[3, 4, 5] = 999
    assert len(pressure.eof.fit()) == 10
    dry = on_grid(np.random.default_rng(0).integers(0, 300, (90, 4, 6)))
    dry[:30] //= 30
    dry[3, 2, 1] = 99
    assert len(dry.chunk(time=30).eof.fit(season="MAM")) == 7

"""A sample covers a period, wherever in it, and in whatever form, its time is written."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import eofkit
from _eofkit_launcher import main
from eofkit import EofkitError
from tests.helpers.planted import assert_same_modes, correlation, field
from tests.helpers.records import end_stamped, seasonal


@pytest.fixture(scope="module")
def true():
    return seasonal(120, calendar="noleap", use_cftime=True)


@pytest.fixture
def cesm(true, tmp_path):
    end_stamped(true).to_netcdf(tmp_path / "cam.nc")
    return xr.load_dataset(tmp_path / "cam.nc")


def test_a_dataarray_finds_its_periods_in_its_file_or_in_the_ends_of_its_record(true, cesm):
    expected = true.eof.fit(season="DJF")
    for data in (cesm.x, cesm.x * 1, cesm.x.drop_encoding()):
        assert_same_modes(data.eof.fit(season="DJF"), expected)
    # These stamps run from January to December, and only the file shows that they are late.
    assert_same_modes(cesm.x[11:-1].eof.fit(season="JJA"), true[11:-1].eof.fit(season="JJA"))


@pytest.mark.parametrize("side", ["start", "end"])
def test_stamps_that_could_be_either_end_are_refused_until_the_option_says_which(true, side):
    marked = true.assign_coords(time=true.time.assign_attrs(bounds="time_bnds"))
    data, true = (marked if side == "start" else end_stamped(true).x)[11:-1], true[11:-1]
    for options in (
        {"season": "DJF"},
        {"anomaly": "monthly"},
        {"anomaly": "monthly", "base": (1982, 1985)},
    ):
        with pytest.raises(EofkitError, match='time_bnds cannot be found. Pass stamps="start" or'):
            data.eof.fit(**options)
        modes, expected = data.eof.fit(stamps=side, **options), true.eof.fit(**options)
        np.testing.assert_allclose(modes.pcs, expected.pcs, atol=1e-9)
        np.testing.assert_allclose(modes.project(data), expected.pcs, atol=1e-9)
        with pytest.raises(EofkitError, match="stamps="):
            expected.project(data)
        np.testing.assert_allclose(expected.project(data, stamps=side), expected.pcs, atol=1e-9)
    plain = data.eof.fit(anomaly="mean", n_modes=2)  # This needs no months.
    with pytest.raises(EofkitError, match="cannot be paired.*stamps="):
        plain.regress(true)
    # A shared option is for the field that needs it.
    assert data.eof.mca(true, stamps=side, anomaly="monthly").pc_correlation[0] > 0.999999


def test_a_doubt_stays_with_the_pcs_through_a_file(true, tmp_path):
    end_stamped(true).x[11:-1].eof.fit(anomaly="mean").save(tmp_path / "modes.nc")
    first = xr.load_dataset(tmp_path / "modes.nc").pcs.sel(mode=1)
    for series in (first, first[1:-11]):
        with pytest.raises(EofkitError, match="could be the start or the end"):
            true.eof.fit(anomaly="monthly", sign={1: series})


def test_the_option_serves_data_that_never_had_bounds_and_is_not_forced_on_others(true):
    true = true.convert_calendar("standard")
    bare = end_stamped(true).x.drop_attrs().assign_attrs(units="K")
    modes = bare.eof.fit(stamps="end", anomaly="monthly")
    np.testing.assert_allclose(modes.project(bare), true.eof.fit(anomaly="monthly").pcs, atol=1e-9)
    with pytest.raises(EofkitError, match="the fitted data were stamped at the end"):
        modes.project(true[3:])
    np.testing.assert_allclose(modes.project(true, stamps="start"), modes.pcs, atol=1e-9)


def test_labels_that_were_corrected_by_hand_are_not_shifted_again(true, cesm):
    mended = cesm.assign_coords(time=cesm.time.copy(data=true.time.values))
    assert_same_modes(mended.eof.fit(season="DJF"), true.eof.fit(season="DJF"))
    for part in (slice(None), slice(12, None)):
        assert_same_modes(mended.x[part].eof.fit(season="DJF"), true[part].eof.fit(season="DJF"))
    changed = cesm.x.copy(data=cesm.x.values + 1)[11:]  # Other values, under the file's labels.
    assert_same_modes(changed.eof.fit(season="DJF"), true[11:].eof.fit(season="DJF"))


def test_a_file_of_months_that_may_be_stamped_late_is_refused(true, tmp_path):
    late = end_stamped(true.convert_calendar("standard")).x
    late[11:-1].to_netcdf(tmp_path / "cut.nc")
    bare = late.drop_attrs().assign_attrs(cell_methods="time: mean")
    for data in (xr.load_dataarray(tmp_path / "cut.nc"), bare):
        with pytest.raises(EofkitError, match="stamps="):
            data.eof.fit(season="DJF")


def test_a_grib_mean_over_a_month_of_steps_belongs_to_that_month():
    true = field(120)
    start = xr.Variable((), true.time.values[0], {"standard_name": "forecast_reference_time"})
    means = true.drop_vars("time").rename(time="step").assign_attrs(GRIB_stepType="avg")
    means = means.assign_coords(time=start, valid_time=("step", end_stamped(true).time.values))
    np.testing.assert_allclose(means.eof.fit(season="DJF").pcs, true.eof.fit(season="DJF").pcs)


def test_winters_stamped_in_november_pair_with_the_winter_that_follows():
    array = field(240, calendar="360_day", use_cftime=True)
    modes = array.eof.fit(season="DJF", n_modes=2)
    means = winters(array, "QS-DEC")[1]
    early = means.assign_coords(time=means.indexes["time"].shift(-1, "MS"))
    np.testing.assert_allclose(modes.regress(early).regression, modes.eofs, atol=1e-9)


def test_the_pcs_of_a_result_keep_their_periods_wherever_they_are_handed(true, cesm, tmp_path):
    cesm.eof.fit(anomaly="monthly", n_modes="all").save(tmp_path / "modes.nc")
    modes = eofkit.load(tmp_path / "modes.nc")
    assert modes.pcs.time.equals(cesm.time)
    stored = xr.load_dataset(tmp_path / "modes.nc").pcs
    for pcs in (modes.pcs, stored, modes.project(cesm.x), modes.pcs[11:-1], modes.pcs[2::12]):
        expected = cesm.x.sel(time=pcs.time)
        np.testing.assert_allclose(modes.reconstruct(pcs=pcs), expected, atol=1e-9)
    first = modes.pcs.sel(mode=1)
    rest = true[12:-1].eof.fit(anomaly="monthly", remove=first[5:-1])
    assert abs(correlation(rest.pcs[:, 0], first[12:-1])) < 1e-9
    assert correlation(true.eof.fit(anomaly="monthly", sign={1: -first}).pcs[:, 0], first) < -0.999
    np.testing.assert_allclose(modes.sel(1).regress(true).regression, modes.eofs[:1], atol=1e-9)
    through_pandas = cesm.eof.fit(anomaly="monthly", remove=first.to_series())
    np.testing.assert_allclose(through_pandas.eigenvalues, modes.eigenvalues[1:11])
    assert_same_modes(modes.reconstruct()[5:].eof.fit(season="JJA"), true.eof.fit(season="JJA"))


def test_a_prediction_is_stamped_as_its_target_is(true, cesm):
    coupled = true.eof.mca(cesm, anomaly="monthly", n_modes="all")
    xr.testing.assert_allclose(coupled.predict(true), cesm.x, atol=1e-6)
    assert coupled.significance(true, cesm.x.drop_encoding(), n_resamples=19).significant[0]


def test_daily_means_stamped_at_midnight_count_on_their_own_day(tmp_path):
    true = field(800, (4, 5), freq="D", calendar="noleap", use_cftime=True)
    end_stamped(true, "D").to_netcdf(tmp_path / "h1.nc")
    late = eofkit.open_dataset(tmp_path / "h1.nc").x
    assert_same_modes(late.eof.fit(season=(3,)), true.eof.fit(season=(3,)))
    assert late.eof.mca(true).pc_correlation[0] > 0.999999


def test_month_start_data_need_no_option(tmp_path):
    true = field(120)
    marked = true.assign_coords(time=true.time.assign_attrs(bounds="time_bnds"))
    bounded = marked.to_dataset().assign(time_bnds=end_stamped(true).time_bnds.variable)
    bounded.time.encoding["units"] = "days since 1980-01-01"
    bounded.to_netcdf(tmp_path / "bounded.nc")
    noaa = marked.assign_coords(time=marked.time.assign_attrs(avg_period="0000-01-00"))
    for data in (true, noaa, xr.load_dataset(tmp_path / "bounded.nc").x):
        # From February to January, as end stamps would run.
        assert_same_modes(data[1:-11].eof.fit(season="DJF"), true[1:-11].eof.fit(season="DJF"))


def test_a_real_daily_record_that_lost_its_bounds_needs_no_option(shared):
    olr = xr.open_dataset(shared / "records/olr_wind_daily_monsoon_2000-2005.nc").olr
    monthly = olr.resample(time="MS").mean()
    assert_same_modes(olr.eof.fit(season="JJAS"), monthly.eof.fit(season="JJAS"), atol=1e-3)


def test_a_cycle_fitted_on_one_kind_of_stamp_applies_to_another():
    starts = seasonal()
    middles = starts.assign_coords(time=starts.time + np.timedelta64(15, "D"))
    modes = starts.eof.fit(anomaly="harmonic", detrend=1)
    np.testing.assert_allclose(modes.project(middles), modes.pcs, atol=1e-6)


def winters(array, freq):
    """Unweighted, which on a 360-day calendar is exact."""
    means = array.resample(time=freq).mean()[1:-1]
    return means, means.sel(time=means.time.dt.month.isin([12, 2]))


@pytest.mark.parametrize("freq", ["QS-DEC", "QE-FEB"])
@pytest.mark.parametrize("all_seasons", [False, True])
def test_seasonal_means_from_resample_pair_with_their_own_winter(freq, all_seasons):
    array = field(240, calendar="360_day", use_cftime=True)
    means, modes = winters(array, freq)[1 - all_seasons], array.eof.fit(season="DJF", n_modes=2)
    np.testing.assert_allclose(modes.project(means), modes.pcs, atol=1e-9)
    np.testing.assert_allclose(modes.regress(means).regression, modes.eofs, atol=1e-9)
    series = means[:, 3, 4].reset_coords(drop=True)
    assert abs(array.eof.fit(season="DJF", remove=series).eofs[:, 3, 4]).max() < 1e-9
    own = {"season": "DJF" if all_seasons else None}
    coupled = array.eof.mca(means, season="DJF", right_options=own)
    assert coupled.pc_correlation[0] > 0.999999
    if not all_seasons:
        back = means.eof.fit(n_modes=2)
        np.testing.assert_allclose(back.regress(array, season="DJF").regression, back.eofs, 1e-7)


def test_the_real_nao_pairs_with_resampled_winters(shared):
    slp = xr.load_dataset(shared / "records/slp_ncep_nh_1948-2025.nc").slp
    nao, means = slp.eof.index("nao", season="DJF"), winters(slp, "QS-DEC")[1]
    iceland = nao.regress(means).correlation.sel(lat=65, lon=340).item()
    assert iceland == pytest.approx(-0.85, abs=0.01)


def test_a_december_stamp_beside_plain_years_is_refused_until_it_has_years_too():
    array = field(240, calendar="360_day", use_cftime=True)
    means = winters(array, "QS-DEC")[1]
    labelled = means.assign_coords(time=means.time.dt.year + 1)
    modes = labelled.eof.fit(n_modes=2)
    with pytest.raises(EofkitError, match=r"assign_coords\(time=data.time.dt.year \+ 1\)"):
        modes.regress(means)
    np.testing.assert_allclose(modes.regress(array, season="DJF").regression, modes.eofs)


def test_one_month_is_not_a_seasonal_mean(tmp_path):
    field(120).to_netcdf(tmp_path / "x.nc")
    array = xr.load_dataarray(tmp_path / "x.nc")
    modes, means = array.eof.fit(season="DJF"), winters(array, "QS-DEC")[1]
    for lone in (array[13], array[[13]], array[1::12], array[11::12], means[0]):
        with pytest.raises(EofkitError, match="no complete DJF season.*drop=True"):
            modes.project(lone)
    np.testing.assert_allclose(modes.project(array[11:14])[0], modes.pcs[0], atol=1e-9)
    one = modes.project(means.isel(time=0, drop=True))
    np.testing.assert_allclose(one, modes.project(means)[0], atol=1e-9)
    with pytest.raises(EofkitError, match="one month would stand for a longer mean"):
        means.eof.fit(remove=array[:, 0, 0].reset_coords(drop=True))
    with pytest.raises(EofkitError, match="means over 3 months"):
        array.eof.fit(anomaly="monthly").project(modes.reconstruct())


DAYS = pd.date_range("1999-11-20 18:00", periods=40)
TEXT = np.array(list(DAYS.strftime("%Y-%m-%d_%H:%M:%S")))
WRITTEN = {
    "ICON": {
        "time": ("time", DAYS.strftime("%Y%m%d.75").astype(float), {"units": "day as %Y%m%d.%f"})
    },
    "ERA5": {"date": ("date", DAYS.strftime("%Y%m%d").astype(int))},
    "hours": {"time": ("time", DAYS.strftime("%Y%m%d%H").astype(int))},
    "WRF": {"Times": ("Time", TEXT.astype("S19"))},
    "MPAS": {"xtime": ("Time", np.char.ljust(TEXT.astype(str), 64).astype("S64"))},
    "GRIB": {
        "time": ("time", DAYS - pd.Timedelta(days=9), {"standard_name": "forecast_reference_time"}),
        "valid_time": ("time", DAYS, {"standard_name": "time"}),
    },
}


@pytest.mark.parametrize("opener", [eofkit.open_dataset, xr.open_dataset])
@pytest.mark.parametrize("form", WRITTEN)
def test_dates_are_read_in_the_forms_that_models_write(tmp_path, form, opener):
    true = field(40).assign_coords(time=DAYS.normalize() if form == "ERA5" else DAYS)
    dim = next(iter(WRITTEN[form].values()))[0]
    written = true.drop_vars("time").rename(time=dim).to_dataset().assign(WRITTEN[form])
    written.set_coords(["valid_time"] * (form == "GRIB")).to_netcdf(tmp_path / "x.nc")
    options = {"anomaly": "monthly", "detrend": 1}
    modes, expected = opener(tmp_path / "x.nc").eof.fit(**options), true.eof.fit(**options)
    np.testing.assert_allclose(modes.pcs, expected.pcs, atol=1e-7)
    assert "1999-11-20 to 1999-12-29" in repr(modes)
    np.testing.assert_allclose(expected.reconstruct(pcs=modes.pcs), expected.reconstruct(), 1e-7)


def test_mpas_dates_are_in_the_calendar_of_the_run():
    stamps = [f"0004-{month:02d}-01_00:00:00" for month in range(1, 13)]
    run = field(12).drop_vars("time").rename(time="Time").to_dataset()
    run = run.assign(xtime=("Time", stamps)).assign_attrs(config_calendar_type="gregorian_noleap")
    assert run.eof.fit().pcs.Time.dt.days_in_month[1] == 28


def test_numbers_that_only_look_like_dates_stay_numbers():
    array = field().assign_coords(time=19_790_101 + np.arange(60))
    with pytest.raises(EofkitError, match="needs dates"):
        array.eof.fit(season="DJF")


def test_pooled_leads_are_not_binned_by_their_start():
    true = field(120)
    starts, steps = true.time[::2].values, np.arange(2)
    runs = xr.DataArray(true.values.reshape(60, 2, 8, 12), dims=("time", "step", "lat", "lon"))
    valid = ("time", "step"), true.time.values.reshape(60, 2)
    runs = runs.assign_coords(time=starts, step=steps, valid_time=valid, lat=true.lat, lon=true.lon)
    with pytest.raises(EofkitError, match=r"stack\(sample=\('time', 'step'\)\).swap_dims"):
        runs.eof.fit(dim=("step", "time"), anomaly="monthly")
    record = runs.stack(sample=("time", "step")).swap_dims(sample="valid_time")
    np.testing.assert_allclose(
        record.eof.fit(anomaly="monthly").pcs, true.eof.fit(anomaly="monthly").pcs, atol=1e-9
    )


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("units", "second"),
    [
        ("days since 19500615", "1950-06-16T00"),
        ("hours since 19500615T120000", "1950-06-15T13"),
        ("days since 1950/06/15", "1950-06-16T00"),
        ("days since 1950-Jun-15", "1950-06-16T00"),
        ("days since 15-JUN-1950", "1950-06-16T00"),
        ("hours since 1950-06-15 12:00 -06:00", "1950-06-15T19"),
        ("months since jan 1899", "1899-02-01T00"),
        ("months since 1950/06/15", "1950-07-15T00"),
    ],
)
def test_reference_dates_are_read_in_any_spelling(tmp_path, units, second, calendar):
    time = "time", np.arange(3.0), {"units": units, "calendar": calendar}
    field(3).assign_coords(time=time).to_netcdf(tmp_path / "x.nc")
    assert eofkit.open_dataset(tmp_path / "x.nc").time.dt.strftime("%Y-%m-%dT%H")[1] == second


def test_the_two_versions_of_era5_are_one_record(tmp_path):
    true = field()
    early = true.time > true.time[56]
    both = xr.concat([true.where(~early), true.where(early)], pd.Index([1, 5], name="expver"))
    both[:, 40:].to_netcdf(tmp_path / "b.nc")
    true[:40].to_netcdf(tmp_path / "a.nc")
    both.to_netcdf(tmp_path / "whole.cdf", engine="netcdf4")
    lazy = xr.open_dataset(tmp_path / "whole.cdf", engine="netcdf4")
    for data in (both, both[::-1], lazy, eofkit.open_dataset(tmp_path / "*.nc")):
        modes = data.eof.fit()
        assert_same_modes(modes, true.eof.fit())
        xr.testing.assert_allclose(modes.project(data), modes.pcs)


def test_info_says_on_what_evidence_each_reading_rests(cesm, tmp_path, capsys):
    cesm.x.attrs["valid_max"] = 400.0
    cesm["x"][3, 4, 5] = 500
    cesm.to_netcdf(tmp_path / "x.nc")
    assert main(["info", str(tmp_path / "x.nc")]) == 0
    text = capsys.readouterr().out
    for line in (
        "time (evidence: dates)",
        "each sample covers 1 month, stamped at the end (evidence: its bounds, time_bnds)",
        "lat on lat (evidence: name)",
        "from the coordinates (evidence: each axis has a dimension to itself)",
        "1 values of x are invalid by valid_max",
    ):
        assert line in text

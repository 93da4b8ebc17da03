import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import eofkit
from _eofkit_launcher import main
from eofkit import EofkitError, EofkitWarning
from eofkit.linalg.sources import as_matrix
from eofkit.prepare.filling import dineof
from eofkit.prepare.filling.imputation import impute
from eofkit.prepare.layout import lay_out
from eofkit.prepare.options import Options
from tests.helpers.planted import band_areas, on_grid


def clouds(shape, share, width=2, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, width, width))
    return smooth > np.quantile(smooth, 1 - share)


def low_rank(n=80, shape=(14, 20), noise=0.0, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, 3)) * [4, 3, 2] @ rng.normal(size=(3, np.prod(shape)))
    values += 280 + noise * rng.normal(size=values.shape)
    return on_grid(values.reshape(n, *shape).astype(dtype))


def rms(error, where):
    areas = np.broadcast_to(band_areas(error), error.shape)[where]
    return float(np.sqrt(np.abs(areas) @ error.values[where] ** 2 / np.abs(areas).sum()))


def assert_observed_survive(before, after):
    seen = before.notnull().values
    assert after.dims == before.dims and after.dtype == before.dtype
    assert after.values[seen].tobytes() == before.values[seen].tobytes()


@pytest.fixture(scope="module")
def truth():
    return low_rank(noise=0.3, dtype="float32")


@pytest.fixture(scope="module")
def gappy(truth):
    gappy = truth.where(~clouds(truth.shape, 0.3))
    gappy[:, :3, :4] = np.nan
    return gappy


@pytest.fixture(scope="module")
def filled(gappy):
    return gappy.eof.fill()


def test_the_planted_rank_is_found_and_the_reported_error_is_the_true_one(truth, gappy, filled):
    error = rms(filled - truth, (gappy.isnull() & filled.notnull()).values)
    assert filled.attrs["eof_fill_rank"] == 3
    assert error < 1.12 * 0.3
    assert filled.attrs["eof_fill_error"] == pytest.approx(error, rel=0.1)


def test_an_exactly_low_rank_field_is_recovered():
    truth = low_rank()
    assert abs(truth.where(~clouds(truth.shape, 0.3)).eof.fill() - truth).max() < 2e-3


def test_observed_values_labels_and_land_are_kept(gappy, filled):
    assert_observed_survive(gappy, filled)
    assert (filled.isnull() == gappy.isnull().all("time")).all()
    assert filled.name == "x" and filled.attrs["units"] == "K"
    assert filled.attrs["eof_fill_count"] == int(filled.count() - gappy.count())
    assert filled.drop_vars("x_eof_fill_error").coords.identical(gappy.coords)
    assert gappy.attrs == {"units": "K"} and gappy[:, 5:].isnull().any()


def test_a_dataset_keeps_its_other_variables(gappy, filled):
    dataset = xr.Dataset({"x": gappy, "y": gappy + 1}, attrs={"title": "Both"})
    result = dataset.eof.fill("x")
    assert result.x.identical(filled) and result.y.variable.identical(dataset.y.variable)
    assert result.attrs == dataset.attrs and "eof_fill_rank" not in dataset.x.attrs


def test_dask_input_is_read_once_and_keeps_its_chunks(gappy, filled):
    reads = []

    def counted(block):
        reads.extend([1] * bool(block.size))
        return block

    chunked = gappy.chunk(time=20, lon=10)
    lazy = chunked.copy(data=chunked.data.map_blocks(counted, meta=chunked.data._meta))
    result = lazy.eof.fill()
    assert result.chunks == chunked.chunks and result.identical(filled)
    assert len(reads) == chunked.data.npartitions


def test_the_order_of_times_and_dimensions_does_not_matter(gappy, filled):
    shuffled = gappy.isel(time=np.random.default_rng(0).permutation(80)).transpose(
        "lat", "time", ...
    )
    result = shuffled.eof.fill()
    assert_observed_survive(shuffled, result)
    np.testing.assert_allclose(result.sortby("time").transpose(*gappy.dims), filled, atol=1e-3)


@pytest.mark.parametrize("chunks", [None, {"time": 30}])
def test_a_region_across_the_seam_is_filled_and_the_rest_is_left(truth, gappy, chunks):
    result = (gappy.chunk(chunks) if chunks else gappy).eof.fill(lat=(-30, 90), lon=(-100, 100))
    inside = (gappy.lat >= -30) & ((gappy.lon <= 100) | (gappy.lon >= 260))
    assert_observed_survive(gappy, result)
    assert (result.isnull() == (gappy.isnull() & ~inside)).where(gappy.count("time") > 0).min()
    assert abs(result - truth).max() < 2.5


def test_members_can_be_pooled(truth, gappy):
    members = xr.concat([gappy[:40], gappy[40:].assign_coords(time=gappy.time[:40])], "member")
    result = members.eof.fill(dim=("member", "time"))
    assert np.nanstd(result.values.reshape(truth.shape) - truth.values) < 0.2


def test_fields_in_any_units_fill_each_other(truth):
    hidden = np.zeros(truth.shape, bool)
    hidden[::4] = True
    both = xr.Dataset({"x": truth.where(~hidden), "y": 1e-9 * (truth[:, ::-1] - 280)})
    result = both.eof.fill(["x", "y"])
    assert rms(result.x - truth, hidden) < 0.35
    assert result.y.attrs["eof_fill_count"] == 0


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_units_do_not_matter(gappy, filled, factor):
    result = ((gappy - 280) * np.float32(factor)).eof.fill()
    np.testing.assert_allclose(result / factor + 280, filled, atol=0.02)
    assert result.eof_fill_error / factor == pytest.approx(filled.eof_fill_error, rel=0.01)


def test_wholly_missing_times_stay_missing_with_a_warning(gappy):
    gappy = gappy.copy()
    gappy[7] = np.nan
    with pytest.warns(EofkitWarning, match="1 of the 80 samples.*1980-08"):
        result = gappy.eof.fill()
    assert result[7].isnull().all() and result[8, 5:].notnull().all()


def test_complete_data_come_back_unchanged(truth, filled):
    result = truth.eof.fill()
    assert result.equals(truth) and result.attrs["eof_fill_count"] == 0
    assert filled.eof.fill().identical(filled)


def test_amounts_stay_positive_and_fractions_within_their_limits(truth):
    hidden = clouds(truth.shape, 0.3)
    assert np.exp((truth - 280) / 4).where(~hidden).eof.fill().min() > 0
    cover = (50 + 10 * (truth - 280)).clip(0, 100)
    cover[:, 0] = 0
    result = cover.where(~hidden).eof.fill()
    assert (result.min(), result.max()) == (0, 100) and (result[:, 0] == 0).all()


def test_a_few_stations_get_their_annual_cycle():
    rng = np.random.default_rng(0)
    time = xr.date_range("2000", periods=1500)
    seasons = np.cos(2 * np.pi * np.arange(1500)[:, None] / 365.25 + [0, 2, 4]) * [5, 10, 15]
    data = xr.DataArray(seasons + rng.normal(size=(1500, 3)), {"time": time}, ("time", "station"))
    gappy = data.copy()
    gappy[200:400, 1] = np.nan
    assert (gappy.eof.fill(weights=None) - data)[200:400, 1].std() < 1.15


@settings(max_examples=12)
@given(st.integers(2, 12), st.integers(1, 9), st.floats(0.02, 0.7), st.integers(0, 99))
def test_any_small_table_is_filled_with_finite_values(n, p, share, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((n, p)) < share, np.nan, rng.normal(size=(n, p)))
    values[:, 0] = rng.normal(size=n)
    table = xr.DataArray(values, dims=("row", "column"))
    result = table.eof.fill(dim="row", weights=None, seed=seed)
    assert_observed_survive(table, result)
    assert (np.isfinite(result) == table.notnull().any("row")).all()


def test_held_out_values_lie_under_the_gaps_of_other_times():
    gaps = clouds((100, 20, 20), 0.3).reshape(100, -1)
    ((rows, columns, _),) = dineof.hold_outs(gaps, gaps, np.random.default_rng(0))
    assert not gaps[rows, columns].any() and len(rows) > 0.04 * (~gaps).sum()
    for row in np.unique(rows):
        hidden = np.isin(np.arange(400), columns[rows == row])
        assert ((gaps & ~gaps[row]) == hidden).all(1).any()


def test_a_given_rank_is_used(gappy, filled):
    result = gappy.eof.fill(n_modes=1)
    assert result.eof_fill_rank == 1 and result.eof_fill_error > 5 * filled.eof_fill_error


def test_failure_to_converge_is_reported(gappy, monkeypatch):
    monkeypatch.setattr(dineof, "_MOST_STEPS", 2)
    with pytest.warns(EofkitWarning, match="did not converge"):
        gappy.eof.fill()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"season": "DJF"}, "does not take season"),
        ({"n_mode": 3}, "Did you mean 'n_modes'"),
        ({"n_modes": 0.9}, "n_modes must be a whole number"),
        ({"n_modes": 500}, "at most"),
        ({"anomaly": None}, "anomaly option of fill"),
        ({"seed": -1}, "seed"),
    ],
)
def test_options_that_make_no_sense_are_refused(gappy, options, message):
    with pytest.raises(EofkitError, match=message):
        gappy.eof.fill(**options)


def test_bad_values_are_refused(gappy):
    for data, message in [
        (gappy.fillna(-9999), "undeclared fill value"),
        (gappy.fillna(np.inf), "infinite"),
        (gappy * 1j, "complex"),
        (gappy * np.nan, "no values at all"),
    ]:
        with pytest.raises(EofkitError, match=message):
            data.eof.fill()


def test_data_beyond_the_budget_are_refused_before_they_are_read(gappy):
    def unreadable(block):
        raise AssertionError

    chunked = gappy.chunk(time=20)
    lazy = chunked.copy(data=chunked.data.map_blocks(unreadable, meta=chunked.data._meta))
    with eofkit.set_options(memory="100kB"), pytest.raises(EofkitError, match="needs about"):
        lazy.eof.fill()


@pytest.mark.parametrize("chunks", [None, {"time": 30}])
def test_fit_can_fill_and_says_how_well(truth, gappy, filled, chunks):
    modes = (gappy.chunk(chunks) if chunks else gappy).eof.fit(n_modes=3, missing="fill")
    whole = truth.where(filled.notnull()).eof.fit(n_modes=3)
    np.testing.assert_allclose(modes.eigenvalues, whole.eigenvalues, rtol=0.01)
    np.testing.assert_allclose(modes.pcs, filled.eof.fit(n_modes=3).pcs, atol=1e-3)
    assert f"3 modes, with a cross-validated RMS error of {filled.eof_fill_error:.3g} K" in repr(
        modes
    )


def test_the_command_writes_packed_input_without_loss(tmp_path, capsys):
    truth = low_rank()
    gappy = truth.where(abs(truth - 280) < 15)  # So that the fill leaves the packed range.
    gappy.attrs["valid_max"] = np.int16(32767)
    packing = {
        "dtype": "int16",
        "scale_factor": 15 / 32000,
        "add_offset": 280,
        "_FillValue": -32768,
    }
    source, target = tmp_path / "in.nc", tmp_path / "out.nc"
    for attrs, highest in ((gappy.attrs, 280 + 32767 * 15 / 32000), ({}, float(truth.max()))):
        gappy.drop_attrs().assign_attrs(attrs).to_netcdf(source, encoding={"x": packing})
        assert main(["fill", str(source), "-o", str(target)]) == 0
        result = xr.load_dataarray(target)
        assert_observed_survive(xr.load_dataarray(source), result)
        assert result.max() == pytest.approx(highest, abs=0.05) and result.notnull().all()
        assert result.max() <= result.attrs.get("valid_max", np.inf)
    assert abs(result - truth).max() < 0.05
    assert "values filled from 3 modes, with a cross-validated" in capsys.readouterr().out


def test_the_command_never_replaces_its_input_or_writes_half_a_file(gappy, tmp_path, capsys):
    source, link, old = tmp_path / "in.nc", tmp_path / "link.nc", tmp_path / "old.nc"
    gappy.to_netcdf(source)
    link.symlink_to(source)
    old.write_text("old")
    before = source.read_bytes()
    assert main(["fill", str(source), "-o", str(link)]) == 1
    assert main(["fill", str(source), "-o", str(old), "--modes", "500", "--overwrite"]) == 1
    errors = capsys.readouterr().err
    assert "also an input" in errors and "--modes 500 is too many" in errors
    assert source.read_bytes() == before and old.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


def monthly_means(gappy):
    return gappy.groupby("time.month").mean().sel(month=gappy.time.dt.month)


def seasonal(time, seed=0):
    """Three modes, noise, and an annual cycle that is far stronger in the north."""
    field = low_rank(len(time), (8, 10), noise=0.5, seed=seed).assign_coords(time=time)
    return field + np.exp(field.lat / 25) * np.cos(2 * np.pi * field.time.dt.dayofyear / 365)


@pytest.fixture(scope="module")
def decade():
    return seasonal(xr.date_range("2000", periods=120, freq="MS"))


@pytest.mark.parametrize(
    ("periods", "freq", "months"),
    [(120, "MS", [11, 12, 1, 2]), (120, "MS", [7]), (1100, "D", [6, 7, 8]), (365, "D", [12, 1, 2])],
)
def test_a_season_never_seen_stays_missing_and_is_counted(periods, freq, months):
    truth = seasonal(xr.date_range("2001", periods=periods, freq=freq))
    dark = (truth.time.dt.month.isin(months) & (truth.lat > 40)).broadcast_like(truth).values
    cloudy = clouds(truth.shape, 0.1, width=1) & ~dark
    with pytest.warns(EofkitWarning, match=f"{dark.sum():,} values of x stay missing"):
        result = truth.rename("x").where(~dark & ~cloudy).eof.fill()
        assert result.eof.fill().identical(result)
    assert (result.isnull() == dark).all()
    assert (result.eof_fill_left, result.eof_fill_count) == (dark.sum(), cloudy.sum())
    assert result.eof_fill_error == pytest.approx(rms(result - truth, cloudy), rel=0.2)


def test_months_that_chance_hides_in_every_year_are_filled(decade):
    gappy = decade[:36].where(np.random.default_rng(0).random(decade[:36].shape) > 0.5)
    assert monthly_means(gappy).isnull().mean() > 0.1
    assert gappy.eof.fill().notnull().all()


def test_a_season_that_a_cloudy_region_lacks_is_not_taken_for_chance(decade):
    truth = decade[:60].rename("x")
    dark = ((truth.time.dt.month == 7) & (truth.lat > 20)).broadcast_like(truth).values
    result = truth.where(~dark & ~clouds(truth.shape, 0.25, width=0)).eof.fill()
    assert result.notnull().all() and result.eof_fill_regressed > 0.9 * dark.sum()
    stated = rms(result.x_eof_fill_error.broadcast_like(result), dark)
    assert stated == pytest.approx(rms(result - truth, dark), rel=0.3)


def test_a_fit_is_handed_what_has_no_sound_fill_as_missing(decade):
    dark = ((decade.time.dt.month > 8) & (decade.lat > 40)).broadcast_like(decade)
    layout = lay_out(decade.where(~dark), Options())
    raw = as_matrix(decade.where(~dark).values.reshape(120, -1))
    matrix, note = impute(raw, layout.interpretation.samples, layout.space, layout.areas)
    assert (np.isnan(matrix.to_numpy()) == dark.values.reshape(120, -1)).all()
    assert note.startswith(f"{int(dark.sum())} values of")


@pytest.mark.parametrize("seen", [slice(-12, None), slice(24), slice(-90, None)])
@pytest.mark.parametrize("related", [True, False])
def test_a_short_record_is_extended_no_worse_than_by_its_climatology(decade, seen, related):
    other = seasonal(decade.time.values, seed=1)
    truth = decade if related else decade.where(decade.lat < 10, other)
    gappy = truth.where(truth.lat < 10)
    gappy[seen] = truth[seen]
    result, hidden = gappy.eof.fill(), gappy.isnull().values
    error = rms(result - truth, hidden)
    assert error < (0.6 if related else 1) * rms(monthly_means(gappy) - truth, hidden)
    assert 0.7 < result.eof_fill_error / error < 1.45
    assert result.eof_fill_regressed == hidden.sum()


def test_records_that_never_overlap_are_not_joined_by_guesswork(decade):
    gappy = decade.where((decade.time.dt.year < 2005) == (decade.lat > 0))
    with pytest.warns(EofkitWarning, match="4,800 values"):
        assert gappy.eof.fill().equals(gappy)


def test_stations_in_different_climates_keep_their_own_annual_cycles():
    rng = np.random.default_rng(0)
    seasons = np.cos(2 * np.pi * np.arange(3000)[:, None] / 365.25) * [6, 12, 20]
    time = {"time": xr.date_range("2000", periods=3000)}
    data = xr.DataArray(seasons + 5 * rng.normal(size=(3000, 3)), time, ("time", "station"))
    hidden = rng.integers(5, size=(3000, 1)) == np.arange(3)
    errors = data.where(~hidden).eof.fill(weights=None).values - seasons
    assert np.sqrt(np.mean(errors[hidden] ** 2)) < 0.7


def test_the_error_map_is_the_planted_noise_of_each_cell():
    clean = low_rank(n=200)
    noise = (0.2 + clean.lon / 300).broadcast_like(clean[0])
    noisy = clean + noise.values * np.random.default_rng(1).normal(size=clean.shape)
    hidden = clouds(clean.shape, 0.2)
    hidden[:, 0] = False
    result = noisy.rename("x").assign_attrs(units="K").where(~hidden).eof.fill()
    errors = result.x_eof_fill_error
    assert errors.dims == ("lat", "lon") and errors.units == "K" and errors[0].isnull().all()
    assert abs(np.log(errors / noise)).mean() < 0.15
    stated = rms(errors.broadcast_like(result), hidden)
    assert result.eof_fill_error == pytest.approx(stated, rel=1e-3)


def test_each_field_has_a_map_and_each_region_adds_to_it(gappy, filled):
    both = xr.Dataset({"x": gappy, "y": 100 * gappy}).eof.fill(["x", "y"])
    np.testing.assert_allclose(both.y_eof_fill_error, 100 * both.x_eof_fill_error, rtol=0.35)
    north = gappy.eof.fill(lat=(0, 90))
    first, second = north.x_eof_fill_error, north.eof.fill().x_eof_fill_error
    assert (first.notnull() == (first.lat > 0)).all()
    np.testing.assert_array_equal(second[7:], first[7:])
    assert (second.isnull() == filled.isnull().all("time")).all()


def test_files_that_were_filled_one_by_one_are_joined(gappy, tmp_path):
    half = len(gappy) // 2
    parts = [part.eof.fill() for part in (gappy[:half], gappy[half:])]
    for i, part in enumerate(parts):
        part.to_netcdf(tmp_path / f"{i}.nc")
    joined = eofkit.open_dataset(tmp_path / "*.nc")
    np.testing.assert_array_equal(joined.x, np.concatenate(parts))


def test_the_error_map_is_written_and_stays_out_of_analyses(gappy, filled, tmp_path):
    gappy.to_netcdf(tmp_path / "in.nc")
    assert main(["fill", str(tmp_path / "in.nc"), "-o", str(tmp_path / "out.nc")]) == 0
    assert xr.load_dataarray(tmp_path / "out.nc").identical(filled)
    plain = filled.drop_vars("x_eof_fill_error").eof.fit(n_modes=3)
    for data in (filled, eofkit.open_dataset(tmp_path / "out.nc"), filled.reset_coords()):
        modes = data.eof.fit(n_modes=3)
        xr.testing.assert_allclose(modes.eofs, plain.eofs, atol=1e-4)
        xr.testing.assert_allclose(plain.project(data), plain.pcs, atol=1e-3)
        assert set(modes.reconstruct().coords) == set(gappy.coords)


@pytest.mark.parametrize(
    ("name", "months"),
    [
        ("records/sst_ersstv5_npac_1950-2019.nc", 3),
        ("records/sst_ersstv5_npac_1950-2019.nc", 24),
        ("records/slp_ncep_daily_natl_2001-2010.nc", 12),
        ("grids/stations_ahccd_gaps_noleap.nc", 24),
    ],
)
@pytest.mark.filterwarnings("ignore:.*stay missing")
def test_real_records_that_start_late_beat_their_climatology(shared, name, months):
    truth = next(iter(xr.load_dataset(shared / name).data_vars.values())).transpose("time", ...)
    truth = truth[-3650:] if "stations" in name else truth[-1460:]
    dates = truth.time.dt.year * 12 + truth.time.dt.month
    lat = truth["lat" if "lat" in truth.coords else "latitude"]
    hidden = (dates <= dates[-1] - months) & (lat > 55)
    gappy = truth.where(~hidden)
    result = gappy.eof.fill()

    def size(errors):
        return float((errors**2).weighted(np.cos(np.radians(lat))).mean()) ** 0.5

    errors = (result - truth).where(hidden)
    expected = result[f"{truth.name}_eof_fill_error"].where(errors.notnull())
    assert size(errors) < size((monthly_means(gappy) - truth).where(errors.notnull()))
    assert 0.65 < size(expected) / size(errors) < 1.5


def test_ersst_with_30_percent_hidden_beats_the_monthly_climatology(shared):
    sst = xr.load_dataset(shared / "records" / "sst_ersstv5_global_2010-2020.nc").sst
    gappy = sst.where(~clouds(sst.shape, 0.3, width=4))
    hidden = (gappy.isnull() & sst.notnull()).values
    months = gappy.groupby("time.month").mean().sel(month=sst.time.dt.month)
    result = gappy.eof.fill()
    error = rms(result - sst, hidden)
    assert_observed_survive(gappy, result)
    assert (result.isnull() == sst.isnull()).all()
    assert error < 0.65 * rms(months - sst, hidden & months.notnull().values)
    assert result.eof_fill_error == pytest.approx(error, rel=0.1)
    by_cell = np.sqrt(((result - sst).where(hidden) ** 2).mean("time"))
    assert xr.corr(result.sst_eof_fill_error, by_cell) > 0.85


def test_a_smooth_record_that_many_modes_fit_almost_exactly_converges(shared):
    sst = xr.load_dataset(shared / "records" / "sst_ersstv5_npac_1950-2019.nc").sst[-360:, :, ::2]
    gappy, options = sst.where(~clouds(sst.shape, 0.4, width=2.5)), {"season": "DJF", "n_modes": 1}
    found = gappy.eof.fit(missing="fill", **options)  # A warning would fail the test.
    assert xr.corr(found.pcs, sst.eof.fit(**options).pcs) > 0.98


def test_real_cloud_gaps_are_filled_by_the_command(shared, tmp_path):
    source = shared / "grids" / "satellite_sst_cloud_gaps.nc"
    assert main(["fill", str(source), "-o", str(tmp_path / "out.nc")]) == 0
    sst, result = xr.load_dataset(source).SST, xr.load_dataset(tmp_path / "out.nc").SST
    assert_observed_survive(sst, result)
    assert (result.isnull() == sst.isnull().all("time")).all()
    assert result.eof_fill_error < 0.75 * sst.std()


def test_hidden_satellite_values_are_predicted_better_than_by_each_cells_mean(shared):
    sst = xr.load_dataset(shared / "grids" / "satellite_sst_cloud_gaps.nc").SST
    gappy = sst.copy()
    gappy[:2] = sst[:2].where(sst[2:4].notnull().values)
    hidden = (gappy.isnull() & sst.notnull() & gappy.notnull().any("time")).values
    error = rms(gappy.eof.fill() - sst, hidden)
    assert error < 0.7 * rms(sst - gappy.mean("time"), hidden)
    pydineof = pytest.importorskip("pydineof")
    theirs = pydineof.run_2D(gappy, gappy.notnull().any("time"), nev=3, ncv=9, seed=0)
    assert error <= rms(theirs - sst, hidden)

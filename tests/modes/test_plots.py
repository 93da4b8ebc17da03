"""What ``result.plot`` draws, and how its figures behave."""

import os
import socket
import subprocess
import sys

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit.methods import Extended
from eofkit.plot import save_figure
from tests.helpers.drawn import bar_labels, layout_faults, titles
from tests.helpers.planted import field, on_grid
from tests.helpers.records import travelling_wave


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def height(samples):
    return xr.load_dataset(samples / "z500_djf.nc")


@pytest.fixture(scope="module")
def wind(samples):
    return xr.load_dataset(samples / "wind_pacific.nc")


@pytest.fixture(scope="module")
def modes(height):
    return height.eof.fit()


def test_the_default_figure_is_whole_and_needs_no_network_or_settings(modes, monkeypatch, tmp_path):
    def refuse(*arguments):
        raise AssertionError("a figure used the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    plt.close(plt.figure())
    before = dict(mpl.rcParams)
    figure = modes.plot()
    shares = modes.variance_fraction.values
    assert titles(figure) == [
        f"(a) EOF 1 ({shares[0]:.1%})", "(b) PC 1", f"(c) EOF 2 ({shares[1]:.1%})", "(d) PC 2",
        f"(e) EOF 3 ({shares[2]:.1%})", "(f) PC 3", "(g) Variance explained",
    ]  # fmt: skip
    assert bar_labels(figure) == ["z (m)"] * 3
    assert not layout_faults(figure)
    assert plt.get_fignums() == [figure.number]  # So plt.show() shows it.
    save_figure(figure, tmp_path / "nao.svg")
    assert dict(mpl.rcParams) == before
    assert not plt.get_fignums()


def test_a_notebook_shows_a_figure_once_however_it_is_made(samples):
    pytest.importorskip("IPython")
    script = f"""
import eofkit
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config({{"HistoryManager": {{"enabled": False}}}}))
shell.enable_gui = lambda gui=None: None
shell.enable_matplotlib("inline")
shell.display_formatter.active_types = shell.display_formatter.format_types
shown = []
shell.display_pub.publish = lambda data, *rest, **more: shown.append(data)
shell.displayhook.write_format_data = lambda data, *rest: shown.append(data)
shell.user_ns["plot"] = eofkit.open_dataset({str(samples / "z500_djf.nc")!r}).eof.fit().plot
for cell in ("plot.scree()", "figure = plot.scree()", "plot.scree();"):
    shown.clear()
    shell.run_cell(cell, store_history=True).raise_error()
    assert sum("image/png" in data for data in shown) == 1, cell
"""
    env = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
    subprocess.run([sys.executable, "-c", script], check=True, env=env)


def test_the_annual_cycle_notice_is_on_the_figure():
    data = field(48) + 20 * np.sin(np.arange(48) * np.pi / 6)[:, None, None]
    with pytest.warns(eofkit.EofkitWarning, match="annual cycle"):
        figure = data.eof.fit().plot(1)
    assert any('anomaly="monthly"' in text.get_text() for text in figure.texts)
    assert not layout_faults(figure)


def test_an_index_is_called_by_its_name(height):
    first, second = titles(height.eof.index("nao", lon=(-80, 40)).plot())
    assert first.startswith("(a) NAO pattern (")
    assert second == "(b) NAO index"


def test_pcs_are_drawn_on_their_dates(modes):
    ax = modes.plot.pcs([2]).axes[0]
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), modes.pcs.time)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), modes.pcs.sel(mode=2))


@pytest.mark.parametrize(
    ("calendar", "start", "freq", "label", "step"),
    [
        ("360_day", "2001-01-01", "MS", "2003", 24),
        ("noleap", "0001-01-01", "YS", "20", 19),
        ("360_day", "2001-01-01", "5D", "Mar", 12),
        ("360_day", "2001-02-20", "12h", "2001-02-30", 20),
        ("standard", "2001-01-01", "D", "Feb 2001", 31),
    ],
)
def test_a_peak_stands_at_its_date_in_any_calendar(calendar, start, freq, label, step):
    values = np.zeros((60, 3, 4))
    values[step] = 1
    data = on_grid(values, start=start, freq=freq, calendar=calendar)
    figure = data.eof.fit(n_modes=1, anomaly="mean").plot.pcs()
    assert not layout_faults(figure)
    x, y = figure.axes[0].lines[0].get_xydata().T
    ticks = figure.axes[0].get_xticklabels()
    (tick,) = (tick for tick in ticks if tick.get_text().split("\n")[-1] == label)
    assert tick.get_position()[0] == pytest.approx(x[abs(y).argmax()], abs=1e-6)


def test_no_line_crosses_the_years_that_a_record_lacks(height):
    line = height.drop_isel(time=range(20, 40)).eof.fit().plot.pcs(1).axes[0].lines[0]
    assert np.flatnonzero(np.isnan(line.get_ydata())).tolist() == [20]


def test_the_scree_has_shares_north_errors_and_the_running_sum(modes):
    ax, total = modes.plot.scree().axes
    shares = 100 * modes.variance_fraction.values
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    lengths = [np.ptp(ends[:, 1]) / 2 for ends in ax.collections[0].get_segments()]
    np.testing.assert_allclose(lengths, 100 * modes.north().variance_fraction_error)
    np.testing.assert_allclose(total.lines[0].get_ydata(), shares.cumsum())
    assert not modes.rotate(3).plot.scree().axes[0].collections


def test_scatter_draws_one_pc_against_another(modes):
    ax = modes.plot.scatter(3, 1).axes[0]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), modes.pcs.sel(mode=[3, 1]))
    assert ax.get_xlabel().startswith("PC 3")


def test_users_choose_axes_levels_and_colours(modes):
    figure, axes = plt.subplots(1, 2)
    assert modes.plot.maps(ax=axes, levels=[-40, 0, 10, 40], cmap="PuOr") is figure
    assert [ax.get_title()[:5] for ax in axes] == ["EOF 1", "EOF 2"]
    image = axes[1].images[-1]
    assert (image.cmap.name, image.norm.boundaries.tolist()) == ("PuOr", [-40, 0, 10, 40])
    assert image.colorbar.extend == "both"


def test_a_figure_one_column_wide_stays_legible(modes):
    figure = modes.plot(1, width=3.4)
    assert figure.get_figwidth() <= 3.4 + 1e-9
    assert not layout_faults(figure)


def test_scales_suit_correlations_parts_and_phases(modes, wind):
    def scale(figure, panel=0):
        image = [ax for ax in figure.axes if ax.get_title()][panel].images[-1]
        return image.cmap.name, *image.norm.boundaries[[0, -1]]

    assert scale(modes.plot.correlations(1)) == ("RdBu_r", -1, 1)
    parts = abs(wind.u).eof.fit(method="nmf", n_modes=2)
    assert scale(parts.plot.maps(1))[:2] == ("YlGnBu", 0)
    waves = wind.u.eof.fit(method="hilbert", anomaly="monthly").plot(1)
    assert scale(waves, 1) == ("twilight", -np.pi, np.pi)
    assert not layout_faults(waves)


def test_winds_are_arrows_unless_asked_otherwise(wind):
    both = wind.eof.fit(["u", "v"], anomaly="monthly")
    assert bar_labels(both.plot.maps(1)) == ["|u, v| (m s⁻¹)"]
    apart = both.plot.maps(1, vectors=False, levels={"v": [-1, 0, 1]})
    assert bar_labels(apart) == ["u (m s⁻¹)", "v (m s⁻¹)"]
    assert apart.axes[2].images[-1].norm.boundaries.tolist() == [-1, 0, 1]


def test_extended_modes_have_a_map_for_each_lag(wind):
    method = eofkit.methods.Extended(lags=3, step=2)
    figure = wind.u.eof.fit(method=method, anomaly="monthly").plot(1)
    assert [title.split()[-1] for title in titles(figure)[:3]] == ["0", "2", "4"]
    assert not layout_faults(figure)


def test_regression_maps_are_stippled_where_significant(modes, height):
    for given in (height, modes.regress(height)):
        ax = modes.plot.regression(given, 1).axes[0]
        (dots,) = (line for line in ax.lines if line.get_label() == "_stipple")
        assert len(dots.get_xdata()) > 100
        np.testing.assert_allclose(ax.images[-1].get_array().max(), modes.eofs[0].max(), rtol=0.02)


def test_coupled_modes_are_drawn_in_pairs(wind):
    coupled = wind.u.eof.mca(wind.v, anomaly="monthly", lag=2, n_modes=3)
    figure = coupled.plot(1)
    assert bar_labels(figure) == ["u (m s⁻¹)", "v (m s⁻¹)"]
    assert not layout_faults(figure)
    left, right = (line.get_ydata() for line in coupled.plot.pcs(1).axes[0].lines[:2])
    assert np.corrcoef(left, right)[0, 1] == pytest.approx(float(coupled.pc_correlation[0]), 1e-5)
    points = coupled.plot.scatter().axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(points, np.stack([left, right], axis=1))
    assert bar_labels(coupled.plot.correlations(1)) == ["Correlation"] * 2
    bars = coupled.plot.scree().axes[0].patches
    shares = 100 * coupled.squared_covariance_fraction
    np.testing.assert_allclose([bar.get_height() for bar in bars], shares)


def test_local_modes_show_their_variance_and_loadings(wind):
    figure = wind.isel(time=slice(24)).eof.gwpca(["u", "v"], bandwidth=2000).plot()
    assert bar_labels(figure) == ["Variance (%)", "Loading"]
    assert not layout_faults(figure)


def test_features_without_a_map_are_bars():
    values = np.random.default_rng(0).normal(size=(20, 3))
    table = xr.DataArray(values, {"part": ["$a^$", "b", "c"]}, ("sample", "part"))
    for data, var in ((table, None), (table.to_dataset("part"), ["$a^$", "b", "c"])):
        modes = data.eof.fit(var, dim="sample", balance=False)
        figure = modes.plot(1)
        assert not layout_faults(figure)
        expected = modes.eofs.to_dataarray().T if var else modes.eofs
        np.testing.assert_allclose([b.get_height() for b in figure.axes[0].patches], expected[0])


def test_titles_and_attributes_stay_text(tmp_path):
    data = field().rename(r"$\bad$").assign_attrs(units=r"$\worse{$")
    figure = data.eof.fit(anomaly="mean").plot.maps(1, title=r"<script>$\x$ & 5%</script>")
    assert figure.get_suptitle() == r"<script>$\x$ & 5%</script>"
    save_figure(figure, tmp_path / "text.svg")
    assert "<script>" not in (tmp_path / "text.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cmpa": "PuOr"}, "Did you mean 'cmap'"),
        ({"cmap": "RdBu_rr"}, "Did you mean 'RdBu_r'"),
        ({"levels": [2, 1]}, "increasing"),
        ({"projection": "robison"}, "Did you mean 'robinson'"),
        ({"modes": 11}, "from 1 to the 10 kept"),
        ({"modes": [0]}, "a list from"),
        ({"select": {"level": 500}}, "no dimension 'level'"),
        ({"stipple": xr.DataArray([0.01])}, "True and False"),
        ({"stipple": xr.DataArray([True], dims="cell")}, "same coordinates"),
        ({"levels": {"zz": 8}}, "no variable 'zz'"),
        ({"width": 1e6}, "inches"),
        ({"ax": [None]}, "1 matplotlib axes"),
    ],
)
def test_a_bad_option_is_explained_and_leaves_no_figure_open(modes, options, message):
    with pytest.raises(eofkit.EofkitError, match=message):
        modes.plot.maps(**options)
    assert not plt.get_fignums()


def test_too_many_panels_are_refused_at_once(height):
    with pytest.raises(eofkit.EofkitError, match="at most 60"):
        height.eof.fit(n_modes="all").plot.maps(64)


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_files_have_the_same_bytes_each_time(modes, tmp_path, kind):
    paths = [tmp_path / folder / f"map.{kind}" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        save_figure(modes.plot.maps(1, width=3), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert b"CreationDate" not in paths[0].read_bytes()


def test_vector_files_stay_small_for_noise_on_a_fine_grid(tmp_path):
    values = np.random.default_rng(0).standard_normal((4, 721, 1440), "float32")
    figure = on_grid(values).eof.fit(n_modes=3).plot()
    for kind, most in (("pdf", 1.0e6), ("svg", 2.0e6)):
        save_figure(figure, tmp_path / f"fine.{kind}")
        assert (tmp_path / f"fine.{kind}").stat().st_size < most


PUBLIC = {
    "calendar_360day_ipsl_tos": {"missing": "drop"},
    "calendar_noleap_plev_o3": {"missing": "drop"},
    "curvilinear_nemo_canesm5_siconc": {},
    "curvilinear_pop_hindcast_init_lead": {"dim": ("lead", "init")},
    "era5_valid_time_expver": {},
    "lambert_conformal_tas": {},
    "rotated_pole_cordex_psl": {},
    "rotated_pole_hirham_pr": {},
    "stations_era5_cancities": {"var": ["tas", "pr"]},
    "unstructured_lfric_ugrid_72t": {"var": "conv_rain"},
    "zonal_mean_lev_lat": {"var": ["U", "T"]},
}


@pytest.mark.parametrize("name", PUBLIC)
def test_no_words_overlap_or_are_cut_on_public_grids(shared, name):
    with eofkit.open_dataset(shared / "grids" / f"{name}.nc") as data:
        modes = data.eof.fit(anomaly="mean", **PUBLIC[name])
    assert not layout_faults(modes.plot(2))


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("hilbert", ["amplitude", "phase"]),
        (Extended(2, 3), ["lag 0", "lag 3"]),
        ("pop", ["period"]),
    ],
)
def test_the_default_figure_shows_what_a_moving_mode_adds(method, words):
    figure = travelling_wave()[0].eof.fit(method=method, n_modes=1).plot()
    titles = " ".join(text.get_text() for text in figure.findobj(plt.Text))
    plt.close(figure)
    assert all(word in titles for word in words)

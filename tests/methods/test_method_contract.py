"""What every method of `fit` promises. A new method adds one row to ROWS.

A row names each request that its method refuses, with words of the message. Every other request
must work.
"""

import dataclasses
import functools
import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError
from eofkit.methods import REGISTRY, method_class
from tests.helpers.planted import on_grid

MODES = 3
MEMBERS = (
    "pcs", "scores", "eofs", "eigenvectors", "correlations", "eigenvalues", "variance_fraction",
    "total_variance", "extras",
)  # fmt: skip
# Each of the tests of modes, as a function of the modes and their data, with one of its results.
TESTS = {
    "north": lambda modes, data: modes.north().error,
    "elbow": lambda modes, data: modes.elbow().eigenvalue,
    "bootstrap": lambda modes, data: modes.bootstrap(data, 20).eigenvalue_high,
    "significance": lambda modes, data: modes.significance(data, 20).p_value,
    "cross_validate": lambda modes, data: modes.cross_validate(data).error,
}
REQUESTS = {
    *MEMBERS, *TESTS, "amplitude", "phase", "flip", "rotate", "regress", "compare",
    "complex values", "negative values", "anomaly", "a fraction", "all modes",
    "fit beyond the budget", "project beyond the budget",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Row:
    # Names from REQUESTS, each with words of its refusal. {method} stands for method="its name".
    refuses: dict
    values: str = "real"  # What it is given: "real", "positive", "counts" or "events".
    options: dict = dataclasses.field(default_factory=dict)
    tolerance: float = 1e-6  # Between fits that should agree, as a share of the largest value.
    adds_up: bool = True  # Whether the fractions sum to what the reconstruction explains.
    is_product: bool = True  # Whether the reconstructed anomalies are Σ pcs × eofs.
    in_order: bool = True  # Whether the modes come by descending variance.
    any_units: bool = True  # False for counts and occurrences, which have none.
    # Words of the refusal of 500 modes.
    too_many: str = "n_modes=500 is more than the rank of the data, which is 95"


def no_tests(but=()):
    words = "() describes the eigenvalues of the data's covariance matrix, which the variances of "
    return {test: test + words + "{method} are not" for test in TESTS if test not in but}


def no_rotation(reason):
    return {"rotate": "Modes of {method} cannot be rotated: " + reason}


def raw_values(domain):
    return {
        "negative values": "{method} needs " + domain,
        "anomaly": "{method} works on the values as they are",
    }


REAL_MODES = dict.fromkeys(["amplitude", "phase"], "Real modes have no amplitude or phase")
COMPLEX_MODES = {
    request: request + "() rests on the statistics of real series, and these modes are complex"
    for request in ("regress", "compare")
}
REAL_VALUES = {"complex values": "{method} needs real values, but these are complex"}
REAL = REAL_VALUES | REAL_MODES
NOT_NESTED = dict.fromkeys(
    ["a fraction", "all modes"], "{method} all change with their number, so n_modes must be an int"
)
NOT_LINEAR = {"compare": "The PCs of {method} are no linear projection"}
FAMILY = REAL | NOT_NESTED | NOT_LINEAR | no_tests()
LINKED = {"tolerance": 1e-3, "adds_up": False, "is_product": False}
ROWS = {
    "eof": Row(REAL_MODES),
    "sparse": Row(
        REAL | NOT_NESTED | no_tests() | no_rotation("it would fill in the zeros"), tolerance=1e-3
    ),
    "smooth": Row(REAL | NOT_NESTED | no_tests(), tolerance=1e-4),
    "robust": Row(
        REAL | NOT_NESTED | NOT_LINEAR | no_tests()
        | {"fit beyond the budget": "{method} needs about"},
        tolerance=1e-3, adds_up=False,
        too_many="more than the rank of the data without their outliers, which is 95",
    ),
    "robust_covariance": Row(REAL | NOT_NESTED | no_tests(but=["elbow"])),
    "gaussian": Row(REAL | no_tests()),
    "poisson": Row(
        FAMILY | raw_values("counts, which are never negative"), "counts", any_units=False, **LINKED
    ),
    "bernoulli": Row(
        FAMILY | raw_values("occurrences or fractions"), "events", any_units=False, **LINKED
    ),
    "gamma": Row(FAMILY | raw_values("amounts above 0"), "positive", **LINKED),
    "kernel": Row(
        REAL | NOT_LINEAR | no_tests(but=["elbow"]) | no_rotation("their maps are regressions")
        | {"project beyond the budget": "the fitted ones, which were too large to keep"},
        in_order=False, too_many="The rbf kernel of these data has only 95 modes",
    ),
    "nmf": Row(
        REAL | NOT_NESTED | NOT_LINEAR | no_tests() | raw_values("values that are never negative")
        | no_rotation("the factors would no longer be non-negative")
        | {"flip": "Modes of {method} have a fixed sign"},
        "positive", tolerance=1e-3, too_many="more than the rank of the data, which is 96",
    ),
    "ica": Row(
        REAL | NOT_NESTED | no_tests() | no_rotation("the components are already rotated"),
        tolerance=1e-3,
    ),
    "factor": Row(
        REAL | NOT_NESTED | no_tests(),
        tolerance=1e-3, too_many="{method} needs fewer modes than the 95 dimensions",
    ),
    "hilbert": Row(
        REAL_VALUES | COMPLEX_MODES | no_tests(but=["north", "elbow"]),
        adds_up=False, too_many="n_modes=500 is more than the rank of the data",
    ),
    "extended": Row(
        REAL_MODES | NOT_LINEAR | no_tests(but=["north", "elbow"]),
        options={"lags": 3}, adds_up=False, is_product=False,
        too_many="more than the rank of the data, which is 93",
    ),
    "pop": Row(
        REAL_VALUES | COMPLEX_MODES | no_tests() | no_rotation("it would mix oscillations"),
        adds_up=False, is_product=False, in_order=False,
        too_many="n_modes=500 is more than {method} finds in 19 EOFs",
    ),
    "opa": Row(
        REAL | no_tests() | no_rotation("it would mix patterns of different persistence"),
        in_order=False, too_many="n_modes=500 is more than {method} finds in 19 EOFs",
    ),
}  # fmt: skip

every_method = pytest.mark.parametrize("name", ROWS)


@functools.cache
def sample(values, n=96, shape=(10, 16)):
    """Three persistent local patterns and noise, with land, which is NaN throughout."""
    rng = np.random.default_rng(0)
    series = rng.laplace(size=(n, 3))
    for step in range(1, n):
        series[step] += [0.7, 0.4, 0.1] * series[step - 1]
    y, x = np.mgrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    centres = (0.2, 0.4), (0.5, 0.6), (0.8, 0.4)
    patterns = [np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.06) for a, b in centres]
    signal = np.tensordot(series / series.std(0) * [1.5, 1.1, 0.8], patterns, 1)
    field = {
        "real": lambda: 280 + signal + 0.2 * rng.standard_normal(signal.shape),
        "positive": lambda: rng.gamma(30, np.exp(signal / 2) / 30),
        "counts": lambda: rng.poisson(10 * np.exp(signal / 2)),
        "events": lambda: rng.random(signal.shape) < 1 / (1 + np.exp(-2 * signal)),
    }[values]().astype(float)
    field[:, :2, :3] = field[:, 6, 9] = np.nan
    return on_grid(field)


def given(name, **size):
    return sample(ROWS[name].values, **size).copy()


def fit(name, data, n_modes=MODES, **options):
    return data.eof.fit(method=method_class(name)(**ROWS[name].options), n_modes=n_modes, **options)


@functools.cache
def fitted(name):
    return fit(name, given(name))


def refused(name, words):
    return pytest.raises(EofkitError, match=re.escape(words.format(method=f'method="{name}"')))


def answer(name, request, call):
    """What `call` gives. If the row names `request`, it must be refused so, and this is None."""
    assert request in REQUESTS
    if request not in ROWS[name].refuses:
        result = call()
        assert result is not None
        return result
    with refused(name, ROWS[name].refuses[request]) as refusal:
        call()
    if request in MEMBERS:
        assert len(str(refusal.value).partition(": ")[2]) > 15, "the modes say why they have none"
    return None


def member(modes, key):
    """The member, or None if the row says that the modes lack it."""
    return answer(modes.method.name, key, lambda: getattr(modes, key))


def assert_close(found, expected, tolerance):
    size = float(np.nanmax(np.abs(expected)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size)


def assert_same_fit(name, modes, expected=None, factor=1, tolerance=0):
    expected, tolerance = expected or fitted(name), max(ROWS[name].tolerance, tolerance)
    assert_close(modes.pcs, expected.pcs, tolerance)
    assert_close(modes.reconstruct() / factor, expected.reconstruct(), tolerance)
    if member(modes, "variance_fraction") is not None:
        assert_close(modes.variance_fraction, expected.variance_fraction, tolerance)


def test_every_registered_method_has_a_row():
    assert ROWS.keys() == REGISTRY.keys()


def test_rows_name_only_requests_that_are_made_and_give_words_for_each():
    for name, row in ROWS.items():
        assert row.refuses.keys() <= REQUESTS, name
        assert all(len(words) > 15 for words in (*row.refuses.values(), row.too_many)), name


@every_method
def test_the_name_alone_works_and_leaves_the_input_unchanged(name):
    data = given(name)
    modes = data.eof.fit(method=name)
    assert modes.method.name == name
    assert 1 <= len(modes) <= 10
    xr.testing.assert_identical(data, given(name))


@every_method
def test_pcs_have_unit_variance_on_the_times_of_the_input(name):
    pcs = fitted(name).pcs
    assert pcs.dims == ("time", "mode")
    assert pcs["mode"].values.tolist() == [1, 2, 3]
    xr.testing.assert_equal(pcs.time, given(name).time)
    values = pcs.dropna("time").values
    assert len(values) > 0.9 * len(pcs)
    if fitted(name).recipe["anomaly"] is not None or fitted(name).method.link_scale:
        values = values - values.mean(0)
    np.testing.assert_allclose((abs(values) ** 2).sum(0) / (len(values) - 1), 1, rtol=1e-4)


@every_method
def test_land_is_missing_and_everything_else_is_finite_and_labelled(name):
    modes, land = fitted(name), given(name).isnull().all("time")
    arrays = [member(modes, key) for key in MEMBERS[:-1]]
    for array in (*arrays, *modes.extras.values(), modes.reconstruct()):
        if array is not None:
            assert array.attrs["long_name"]
            assert array.attrs["units"]
            if "lat" in array.dims:
                assert (np.isfinite(array) != land).all(), array.name


@every_method
def test_variance_fractions_are_honest(name):
    modes, data = fitted(name), given(name)
    if (fractions := member(modes, "variance_fraction")) is None:
        return
    assert (fractions >= 0).all()
    assert fractions.sum() <= 1
    if ROWS[name].in_order:
        assert (np.diff(fractions) <= 0).all()
    if ROWS[name].adds_up:
        left = ((data - modes.reconstruct()) ** 2 * modes.areas).sum() / (len(data) - 1)
        np.testing.assert_allclose(fractions.sum(), 1 - left / modes.total_variance, atol=1e-4)
        best = data.eof.fit(n_modes=MODES, anomaly=modes.recipe["anomaly"]).variance_fraction
        assert (fractions.cumsum() <= best.cumsum() + 1e-6).all()


@every_method
def test_projecting_the_training_data_gives_the_pcs(name):
    modes, data = fitted(name), given(name)
    assert_close(modes.project(data), modes.pcs, ROWS[name].tolerance)
    assert_close(modes.project(data.chunk(time=40)), modes.pcs, ROWS[name].tolerance)


@every_method
def test_the_reconstruction_is_nearer_the_data_than_their_mean(name):
    modes, data = fitted(name), given(name)
    field = modes.reconstruct()
    assert field.dims == data.dims
    assert ((field - data) ** 2).sum() < 0.95 * ((data - data.mean("time")) ** 2).sum()
    assert_close(modes.reconstruct(pcs=modes.pcs), field, 1e-9)
    if ROWS[name].is_product:
        product = xr.dot(modes.pcs, modes.eofs, dim="mode").real
        assert_close(modes.reconstruct(anomalies=True), product, 1e-9)


@every_method
def test_selecting_and_flipping_carry_over_to_projection_and_reconstruction(name):
    modes, data = fitted(name), given(name)
    chosen = modes.sel(mode=[3, 1])
    assert_close(chosen.project(data), modes.pcs.sel(mode=[3, 1]), ROWS[name].tolerance)
    assert_close(chosen.reconstruct(), modes.reconstruct([1, 3]), 1e-9)
    if (flipped := answer(name, "flip", lambda: modes.flip(2))) is None:
        return
    assert_close(flipped.pcs, modes.pcs * [1, -1, 1], 1e-12)
    assert_close(flipped.eofs.sel(mode=2), -modes.eofs.sel(mode=2), 1e-12)
    assert_close(flipped.project(data), flipped.pcs, ROWS[name].tolerance)
    assert_close(flipped.reconstruct(), modes.reconstruct(), 1e-9)


@every_method
def test_the_same_seed_gives_the_same_bits(name):
    xr.testing.assert_identical(
        fit(name, given(name), seed=0).to_dataset(), fitted(name).to_dataset()
    )


@every_method
def test_dask_input_gives_the_same_modes(name):
    assert_same_fit(name, fit(name, given(name).chunk(time=25, lon=7)))


@every_method
def test_a_cluster_gives_the_same_modes(name, client):
    assert_same_fit(name, fit(name, given(name).chunk(time=50)))


@pytest.mark.parametrize("factor", [1e-9, 1e7])
@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.any_units])
def test_defaults_do_not_depend_on_the_units(name, factor):
    assert_same_fit(name, fit(name, given(name) * factor), factor=factor)


@every_method
def test_cells_count_by_their_area(name):
    """Cells with no area may hold anything."""
    data = given(name)
    areas = xr.ones_like(data[0], float).where(data.lon < 300, 0).drop_vars("time")
    other = data.where(data.lon < 300, data.copy(data=data.values[::-1]))
    first, second = (fit(name, each, weights=areas).pcs for each in (data, other))
    assert_close(second, first, 0.02)


@every_method
def test_single_precision_with_constant_cells_and_a_missing_time_works(name):
    data = given(name, n=120, shape=(36, 50)).astype("float32")
    data[:, 20, 20], data[-1] = 1, np.nan
    modes = fit(name, data)
    assert modes.pcs.real.dtype == modes.eofs.real.dtype == np.float32
    assert modes.pcs[-1].isnull().all()
    assert np.isfinite(modes.eofs[..., 10:, :]).all()
    assert_close(modes.project(data), modes.pcs, max(1e-4, ROWS[name].tolerance))


@every_method
def test_data_beyond_the_budget_run_out_of_core_or_are_refused_with_the_amount(name):
    data = given(name, n=500, shape=(40, 90)) if name != "kernel" else given(name, shape=(80, 180))
    with eofkit.set_options(memory=data.nbytes // 2):
        modes = answer(name, "fit beyond the budget", lambda: fit(name, data.chunk(time=20)))
    if modes is None:
        return
    tolerance = max(1e-4, ROWS[name].tolerance)
    assert_close(modes.pcs, fit(name, data).pcs, tolerance)
    pcs = answer(name, "project beyond the budget", lambda: modes.project(data))
    if pcs is not None:
        assert_close(pcs, modes.pcs, tolerance)


@every_method
def test_the_repr_names_the_method(name):
    assert name in repr(fitted(name))
    assert name in fitted(name)._repr_html_()


@every_method
def test_saved_and_pickled_modes_are_the_same_and_still_work(name, tmp_path):
    modes, data = fitted(name), given(name)
    modes.save(tmp_path / "modes.nc")
    for copy in (eofkit.load(tmp_path / "modes.nc"), pickle.loads(pickle.dumps(modes))):
        assert copy.method == modes.method
        assert repr(copy) == repr(modes)
        for key in MEMBERS:
            if (expected := member(modes, key)) is not None:
                xr.testing.assert_allclose(getattr(copy, key), expected)
        assert_close(copy.project(data), modes.project(data), 1e-9)
        assert_close(copy.reconstruct(), modes.reconstruct(), 1e-9)


@every_method
def test_the_modes_plot(name):
    figure = fitted(name).sel(mode=1).plot()
    assert len(figure.axes) >= 2
    plt.close(figure)


@every_method
def test_more_modes_than_the_data_have_are_refused(name):
    with refused(name, ROWS[name].too_many):
        fit(name, given(name), n_modes=500)


@every_method
def test_values_outside_the_domain_are_refused(name):
    """A method that takes any real values is indifferent to their origin."""
    assert ("negative values" in ROWS[name].refuses) == (ROWS[name].values != "real")
    data = given(name) - (285 if ROWS[name].values == "real" else 5)
    assert data.min() < 0
    if (modes := answer(name, "negative values", lambda: fit(name, data))) is not None:
        assert_close(modes.pcs, fitted(name).pcs, ROWS[name].tolerance)


@every_method
def test_a_climatology_is_removed_or_refused(name):
    data = given(name)
    if (modes := answer(name, "anomaly", lambda: fit(name, data, anomaly="monthly"))) is not None:
        shifted = fit(name, data + data.time.dt.month, anomaly="monthly")
        assert_close(shifted.pcs, modes.pcs, ROWS[name].tolerance)


@every_method
def test_complex_values_are_fitted_or_refused(name):
    data = given(name) * (0.6 + 0.8j)
    if (modes := answer(name, "complex values", lambda: fit(name, data))) is not None:
        assert_close(modes.eigenvalues, fitted(name).eigenvalues, ROWS[name].tolerance)
        assert_close(abs(modes.eofs), abs(fitted(name).eofs), ROWS[name].tolerance)


@every_method
def test_a_fraction_of_the_variance_is_reached_with_the_fewest_modes_or_refused(name):
    if (modes := answer(name, "a fraction", lambda: fit(name, given(name), 0.7))) is not None:
        assert modes.variance_fraction.sum() >= 0.7 > modes.variance_fraction[:-1].sum()


@every_method
def test_all_modes_begin_with_the_leading_ones_or_are_refused(name):
    if (modes := answer(name, "all modes", lambda: fit(name, given(name), "all"))) is not None:
        assert len(modes) > 10
        assert_close(modes.pcs[:, :MODES], fitted(name).pcs, ROWS[name].tolerance)


@every_method
def test_only_complex_modes_have_an_amplitude_and_a_phase(name):
    modes = fitted(name)
    if (amplitude := member(modes, "amplitude")) is not None:
        assert_close(amplitude, abs(modes.eofs), 1e-12)
    if (phase := member(modes, "phase")) is not None:
        assert_close(np.cos(phase) * amplitude, modes.eofs.real, 1e-9)


@every_method
def test_rotation_keeps_the_fit_or_is_refused(name):
    modes = fitted(name)
    if (rotated := answer(name, "rotate", modes.rotate)) is not None:
        assert abs(abs(rotated.pcs) - abs(modes.pcs)).max() > 0.01
        assert_close(rotated.reconstruct(), modes.reconstruct(), 1e-9)
        assert_close(rotated.project(given(name)), rotated.pcs, ROWS[name].tolerance)


@pytest.mark.filterwarnings("ignore:The scree still falls steeply")
@pytest.mark.parametrize("test", TESTS)
@every_method
def test_each_test_of_modes_answers_for_every_mode_or_is_refused(name, test):
    if (found := answer(name, test, lambda: TESTS[test](fitted(name), given(name)))) is not None:
        assert (found.sel(mode=[1, 2, 3]) > 0).all()


@every_method
def test_the_fitted_data_compare_as_a_good_model_or_are_refused(name):
    if (skill := answer(name, "compare", lambda: fitted(name).compare(given(name)))) is not None:
        assert (skill.pattern_correlation > 0.99).all()
        assert_close(skill.pcs, fitted(name).pcs, ROWS[name].tolerance)


@every_method
def test_a_field_is_regressed_on_the_pcs_or_refused(name):
    modes, data = fitted(name), given(name)
    if (maps := answer(name, "regress", lambda: modes.regress(data))) is not None:
        assert_close(maps.correlation, xr.corr(modes.pcs, data, "time"), 1e-6)

"""The exponential families, NMF and factor analysis."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.linalg import subspace_angles
from sklearn import decomposition

import eofkit
from eofkit import EofkitError, EofkitWarning
from eofkit.methods import NMF, Bernoulli, Factor, Gamma, Poisson
from tests.helpers.planted import band_areas, correlation, field, lapack, on_grid

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHAPE = (10, 20)
FAMILIES = {
    "poisson": Poisson(),
    "bernoulli": Bernoulli(),
    "gamma": Gamma(),
    "inverse": Gamma(link="inverse"),
}


def drawn(family, n=300, seed=0):
    """A field whose link is an intercept plus two modes, and the patterns of those."""
    rng = np.random.default_rng(seed)
    series, maps = rng.normal(size=(n, 3)), rng.normal(size=(3, 200))
    series[:, 0] = 1
    if family == "inverse":
        series[:, 1:], maps = np.exp(series[:, 1:]), np.exp(1.5 * maps)
        values = rng.gamma(8, 1 / (8 * series @ maps))
        maps = maps / (series.mean(0) @ maps)
    elif family == "bernoulli":
        values = rng.random((n, 200)) < special.expit(series @ (maps * [[2.5], [2], [1.5]]))
    else:
        mean = np.exp(0.7 * series @ maps)
        values = rng.poisson(mean) if family == "poisson" else rng.gamma(3, mean / 3)
    return on_grid(values.reshape(n, *SHAPE)), maps[1:]


def deviances(family, values, means):
    if family == "bernoulli":
        return 2 * (special.rel_entr(values, means) + special.rel_entr(1 - values, 1 - means))
    if family == "poisson":
        return 2 * special.kl_div(values, means)
    return 2 * (values / means - np.log(values / means) - 1)


def flat(array):
    return array.values.reshape(len(array), -1).astype(float)


def table(values):
    return xr.DataArray(values, dims=("time", "cell"))


def angle(modes, maps):
    return np.degrees(subspace_angles(flat(modes.eofs).T, maps.T).max())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_subspace_of_the_link_is_recovered_better_than_by_plain_eofs(family):
    data, maps = drawn(family)
    found = angle(data.eof.fit(n_modes=2, method=FAMILIES[family]), maps)
    plain = angle(data.astype(float).eof.fit(n_modes=2), maps)
    assert found < 15 and found < 0.7 * plain


def test_the_gaussian_family_is_pca_whatever_the_origin_of_the_scale():
    data = field(mean=1.0)
    modes = (1.8 * data + 32).eof.fit(n_modes=4, method="gaussian")
    truth = lapack(data, band_areas(data), 4)
    np.testing.assert_allclose(modes.eigenvalues, 1.8**2 * truth.eigenvalues, rtol=1e-9)
    np.testing.assert_allclose(abs(modes.pcs), abs(truth.pcs), atol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "gamma"])
def test_the_fit_is_a_minimum_of_the_penalised_area_weighted_deviance(family):
    data = drawn(family, n=40)[0][:, :, :4]
    data = data.where(data.std("time") > 0)
    modes = data.eof.fit(n_modes=2, method=type(FAMILIES[family])(tol=1e-12))
    used = np.isfinite(flat(data)[0])
    x, areas = flat(data)[:, used], modes.areas.values.ravel()[used]
    variances = x.mean(0) * (1 - x.mean(0) * (family == "bernoulli"))
    dispersion = min(1, (areas @ x.var(0)) / (areas @ variances))
    weight = 0 if family == "gamma" else dispersion * (1 / 40 + areas @ areas)

    def cost(factors):
        intercepts, *maps = factors[80:].reshape(3, -1)
        product = factors[:80].reshape(40, 2) @ maps
        means = (special.expit if family == "bernoulli" else np.exp)(intercepts + product)
        sizes = np.linalg.svd(product * np.sqrt(areas / 40), compute_uv=False)[:2]
        return deviances(family, x, means).mean(0) @ areas + 2 * weight * np.hypot(sizes, 0.5).sum()

    maps = np.vstack([modes.extras.intercept.values.ravel(), flat(modes.eofs)])[:, used]
    ours = np.concatenate([modes.pcs.values.ravel(), maps.ravel()])
    assert optimize.minimize(cost, ours, options={"maxiter": 4}).fun > cost(ours) - 1e-8


@pytest.mark.parametrize("family", FAMILIES)
def test_modes_are_orthogonal_on_the_link_scale_and_give_back_means(family, tmp_path):
    data, method = drawn(family, n=80)[0], FAMILIES[family]
    modes = data.chunk(time=30).eof.fit(n_modes=3, method=method)
    modes.save(tmp_path / "modes.nc")
    pcs, unit = flat(modes.pcs), flat(modes.eigenvectors)
    np.testing.assert_allclose(np.cov(pcs.T), np.eye(3), atol=1e-5)
    np.testing.assert_allclose(unit @ unit.T, np.eye(3), atol=1e-5)
    intercepts, product = modes.extras.intercept.values.ravel(), pcs @ flat(modes.eofs)
    if family == "inverse":
        means = 1 / (intercepts * (1 + product))
    else:
        means = (special.expit if family == "bernoulli" else np.exp)(intercepts + product)
    loaded = eofkit.load(tmp_path / "modes.nc")
    np.testing.assert_allclose(flat(loaded.reconstruct()), means, 1e-4)
    anomalies = flat(loaded.reconstruct(anomalies=True))
    np.testing.assert_allclose(anomalies, means - flat(data).mean(0), 1e-4, 1e-5)
    np.testing.assert_allclose(loaded.project(data[10:20]), pcs[10:20], atol=1e-4)
    np.testing.assert_allclose(
        loaded.correlations, xr.corr(modes.pcs, data.astype(float), "time"), atol=1e-5
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_fractions_add_up_to_the_share_of_the_null_deviance_that_is_removed(family):
    data = drawn(family, n=80)[0]
    modes = data.eof.fit(n_modes=3, method=FAMILIES[family])
    x, areas = flat(data), modes.areas.values.ravel()
    null = deviances(family, x, x.mean(0)).mean(0) @ areas
    left = deviances(family, x, flat(modes.reconstruct())).mean(0)
    np.testing.assert_allclose(modes.extras.deviance.values.ravel(), left, atol=1e-5)
    for each in (modes, modes.rotate(kind="promax")):
        assert each.variance_fraction.sum() == pytest.approx(1 - left @ areas / null, abs=1e-5)


def test_each_mode_gets_the_deviance_that_it_removes_rotated_or_not():
    """The stronger pattern lies where counts are low, so it removes the less deviance."""
    rng = np.random.default_rng(0)
    series = np.linalg.qr(np.c_[np.ones(200), rng.normal(size=(200, 2))])[0][:, 1:] * 200**0.5
    means = np.exp(np.repeat([5, 1] + series * [0.2, 0.6], 50, axis=1))
    counts = rng.poisson(means)
    null = deviances("poisson", counts, counts.mean(0))
    truth = (null - deviances("poisson", counts, means)).reshape(200, 2, 50).sum((0, 2))
    modes = table(counts).eof.fit(n_modes=2, method="poisson", weights=None)
    for each in (modes, modes.rotate()):
        np.testing.assert_allclose(each.variance_fraction, truth / null.sum(), atol=0.02)


@pytest.mark.parametrize("shape", [(60, 150), (600, 15), (15, 600)])
def test_coin_flips_give_small_logits_and_about_the_fractions_of_plain_eofs(shape):
    flips = table((np.random.default_rng(0).random(shape) < 0.5).astype(float))
    modes = flips.eof.fit(n_modes=3, method="bernoulli", weights=None)
    plain = flips.eof.fit(n_modes=3, weights=None).variance_fraction
    # To second order, a fit removes as much deviance as χ², which is 1 of the 2 log 2 in a flip.
    np.testing.assert_allclose(modes.variance_fraction, plain / (2 * np.log(2)), rtol=0.15)
    assert abs(modes.eofs).max() < 2


def test_the_prior_leaves_smooth_fractions_as_they_are():
    rng = np.random.default_rng(0)
    cover = special.expit(1 + 0.1 * np.outer(rng.normal(size=40), rng.normal(size=30)))
    modes = table(cover).eof.fit(n_modes=1, method="bernoulli", weights=None)
    np.testing.assert_allclose(modes.reconstruct(), cover, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "value"), [("poisson", 0), ("bernoulli", 0), ("bernoulli", 1), ("gamma", 0.1)]
)
def test_constant_cells_keep_their_value_and_leave_the_other_cells_alone(family, value):
    data = drawn(family, n=60)[0].astype(float)
    data[:, :2] = value
    modes = data.eof.fit(n_modes=2, method=family, weights=None)
    rest = data[:, 2:].eof.fit(n_modes=2, method=family, weights=None)
    assert (modes.eofs[:, :2] == 0).all() and np.isfinite(modes.extras.intercept).all()
    np.testing.assert_allclose(modes.reconstruct()[:, :2], value, atol=1e-12)
    np.testing.assert_allclose(modes.variance_fraction, rest.variance_fraction, atol=1e-6)
    data[:, :2] = 1
    np.testing.assert_allclose(modes.project(data), rest.pcs, atol=1e-5)
    with pytest.raises(EofkitError, match="constant in time"):
        xr.ones_like(data).eof.fit(method=family)


@pytest.mark.parametrize("family", ["gamma", "inverse"])
def test_gamma_gives_the_same_modes_when_each_cell_has_units_of_its_own(family):
    data = drawn(family, n=60)[0]
    units = 10 ** np.random.default_rng(0).uniform(-8, 8, SHAPE)
    first, second = (x.eof.fit(n_modes=2, method=FAMILIES[family]) for x in (data, data * units))
    for member in ("pcs", "eofs", "eigenvalues", "variance_fraction"):
        np.testing.assert_allclose(getattr(second, member), getattr(first, member), atol=1e-6)
    np.testing.assert_allclose(second.reconstruct() / units, first.reconstruct(), rtol=1e-6)


def test_gamma_weighs_several_fields_alike_in_any_units():
    data = drawn("gamma", n=60)[0]
    first, second = (
        xr.Dataset({"a": data, "b": data.roll(time=7) * units}).eof.fit(
            ["a", "b"], n_modes=2, method="gamma"
        )
        for units in (1, 1e4)
    )
    np.testing.assert_allclose(second.pcs, first.pcs, atol=1e-6)
    np.testing.assert_allclose(second.variance_fraction, first.variance_fraction, atol=1e-6)


@pytest.mark.parametrize("amount", [1e-9, 0.5, 1000.01])
def test_poisson_refuses_what_are_not_counts_in_fit_and_project(amount):
    counts = drawn("poisson", n=20)[0].astype("float32")
    modes = counts.eof.fit(n_modes=1, method="poisson")
    counts[6, 1, 1] = amount
    for use in (modes.project, lambda data: data.eof.fit(method="poisson")):
        with pytest.raises(EofkitError, match=r"not whole numbers.*sample 7.*gamma"):
            use(counts)


@pytest.mark.parametrize("units", [1e-6, 1e6])
def test_gamma_fits_amounts_in_any_units(units):
    data = drawn("gamma", n=1100)[0]
    modes = (data * units).astype("float32").eof.fit(n_modes=3, method="gamma")
    # The expected deviance of a gamma variable of shape 3 about its true mean.
    expected = 2 * (np.log(3) - special.digamma(3))
    assert 0.95 * expected < modes.extras.deviance.mean() < expected


def test_large_counts_in_float32_are_fitted_to_their_own_noise():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(12 + 0.3 * np.outer(rng.normal(size=1100), rng.normal(size=200))))
    modes = table(counts.astype("float32")).eof.fit(n_modes=1, method="poisson", weights=None)
    assert modes.extras.deviance.mean() == pytest.approx(1, abs=0.03)


@settings(max_examples=8)
@given(st.sampled_from([*FAMILIES, "nmf"]), st.integers(4, 30), st.integers(0, 99))
def test_short_records_fit_and_project_with_the_default_number_of_modes(family, n, seed):
    data = drawn("poisson" if family == "nmf" else family, n, seed)[0][:, ::2, ::3].astype(float)
    modes = data.eof.fit(method=FAMILIES.get(family, family))
    np.testing.assert_allclose(modes.project(data), modes.pcs, atol=1e-3)
    assert 0 < modes.variance_fraction.sum() < 1 + 1e-9


@pytest.mark.parametrize(
    ("method", "bad"), [("poisson", -1), ("bernoulli", 2), ("gamma", 0), ("nmf", -1e-3)]
)
def test_values_outside_the_domain_are_refused_in_fit_and_project(method, bad):
    good = on_grid(np.random.default_rng(0).uniform(0.1, 0.9, (20, 4, 6)))
    good = good.round() if method == "poisson" else good
    data = good.copy()
    data[6, 1, 1] = bad
    with pytest.raises(EofkitError, match=f'"{method}" needs.*sample 7'):
        data.eof.fit(n_modes=2, method=method)
    with pytest.raises(EofkitError, match=f'"{method}" needs'):
        good.eof.fit(n_modes=2, method=method).project(data)
    with pytest.raises(EofkitError, match="values as they are"):
        good.eof.fit(method=method, anomaly="monthly")


def test_options_without_meaning_are_refused():
    with pytest.raises(EofkitError, match="standardize"):
        drawn("poisson", 30)[0].eof.fit(method="poisson", standardize=True)
    with pytest.raises(EofkitError, match="at most 3 modes"):
        field(shape=(2, 2)).eof.fit(method="factor", n_modes=4)
    for make in (lambda: Gamma(link="sqrt"), lambda: Poisson(prior=0), lambda: Factor(noise="x")):
        with pytest.raises(EofkitError):
            make()


@pytest.mark.parametrize("method", [Poisson, NMF, Factor])
def test_failure_to_converge_is_reported(method):
    with pytest.warns(EofkitWarning, match="did not converge"):
        modes = drawn("poisson", 60)[0].eof.fit(n_modes=3, method=method(max_iter=1))
    assert "converged=no" in repr(modes)


def parts_and_mixture(noise=0.02, seed=0):
    rng = np.random.default_rng(seed)
    y, x = np.indices(SHAPE)
    centres = [(3, 4), (6, 8), (3, 13), (6, 16)]
    parts = np.array([np.exp(-((y - a) ** 2 + (x - b) ** 2) / 8).ravel() for a, b in centres])
    amounts = rng.gamma(0.5, size=(150, 4))
    values = amounts @ parts + noise * rng.random((150, 200))
    return parts, amounts, on_grid(values.reshape(150, *SHAPE))


@pytest.mark.parametrize("units", [1, 1e-8])
def test_nmf_recovers_overlapping_parts_and_labels_their_clusters(units):
    parts, amounts, data = parts_and_mixture()
    modes = (data * units).eof.fit(n_modes=4, method="nmf")
    matches = np.array([[correlation(a, b) for b in flat(modes.eofs)] for a in parts])
    assert matches.max(1).min() > 0.99
    assert modes.eofs.min() >= 0 and modes.pcs.min() >= 0
    number = matches.argmax(1) + 1
    sizes = np.sqrt(parts**2 @ modes.areas.values.ravel())
    assert (modes.extras.cluster == number[(amounts * sizes).argmax(1)]).mean() > 0.95
    assert (modes.extras.cell_cluster.values.ravel()[parts.argmax(1)] == number).all()
    left = ((modes.reconstruct() - data * units) ** 2 * modes.areas).sum() / 149
    assert modes.variance_fraction.sum() == pytest.approx(1 - left / modes.total_variance)


@pytest.mark.parametrize(("noise", "count"), [(0, 4), (0.02, 4), (1, 4), (1, 2), (3, 6)])
def test_the_error_of_nmf_is_no_worse_than_scikit_learns(noise, count):
    data = parts_and_mixture(noise)[2]
    modes = data.eof.fit(n_modes=count, method="nmf")
    weighted = flat(data * np.sqrt(modes.areas))
    theirs = decomposition.NMF(count, random_state=0).fit(weighted).reconstruction_err_
    ours = np.linalg.norm(flat(modes.reconstruct() * np.sqrt(modes.areas)) - weighted)
    assert ours <= theirs * (1 + 1e-6)


def with_factors(n, p, k=3, seed=0):
    rng = np.random.default_rng(seed)
    maps, noise = rng.normal(size=(k, p)), rng.uniform(0.3, 3, p) ** 2
    return rng.normal(size=(n, k)) @ maps + rng.normal(size=(n, p)) * np.sqrt(noise), maps, noise


def likelihood(values, loadings, noise):
    covariance = loadings.T @ loadings + np.diag(noise)
    return stats.multivariate_normal(values.mean(0), covariance).logpdf(values).mean()


@pytest.mark.parametrize(("n", "p", "k"), [(200, 8, 2), (100, 30, 3), (60, 200, 5), (500, 300, 3)])
def test_the_likelihood_of_factors_is_no_worse_than_scikit_learns(n, p, k):
    values = with_factors(n, p)[0]
    modes = table(values).eof.fit(n_modes=k, method="factor", weights=None)
    theirs = decomposition.FactorAnalysis(k, random_state=0).fit(values)
    share = (n - 1) / n  # scikit-learn divides by n.
    noise = modes.extras.noise_variance.values * share
    ours = likelihood(values, flat(modes.eofs) * np.sqrt(share), noise)
    assert ours >= theirs.score(values) - 1e-6


def test_factor_analysis_maps_the_noise_and_sees_through_it():
    values, maps, noise = with_factors(600, 200)
    values[:, :5] *= 1 + 20 * np.random.default_rng(1).normal(size=(600, 5))
    values[:, 5] = 7
    data = on_grid(values.reshape(600, *SHAPE).astype("float32"), lat=np.linspace(-9, 9, 10))
    modes = data.eof.fit(n_modes=3, method="factor")
    found = modes.extras.noise_variance.values.ravel()
    assert found[5] == 0 and np.median(abs(found[6:] / noise[6:] - 1)) < 0.06
    assert subspace_angles(flat(modes.eofs).T[6:], maps.T[6:]).max() < np.radians(7)
    np.testing.assert_allclose(modes.project(data), modes.pcs, atol=1e-3)


def test_cells_of_no_area_get_a_noise_variance_but_do_not_shape_the_factors():
    values = with_factors(200, 20)[0]
    areas = xr.DataArray(np.repeat([2.0, 0.0], 10), dims="cell")
    weighted = table(values).eof.fit(n_modes=2, method="factor", weights=areas)
    half = table(values[:, :10]).eof.fit(n_modes=2, method="factor", weights=None)
    np.testing.assert_allclose(abs(weighted.pcs), abs(half.pcs), atol=0.02)
    assert (weighted.extras.noise_variance > 0).all()


def test_uniform_noise_is_probabilistic_pca():
    values = with_factors(200, 30)[0]
    modes = table(values).eof.fit(n_modes=3, method=Factor(noise="uniform"), weights=None)
    theirs = decomposition.PCA(3).fit(values)
    covariance = flat(modes.eofs).T @ flat(modes.eofs) + np.diag(modes.extras.noise_variance)
    np.testing.assert_allclose(covariance, theirs.get_covariance(), atol=1e-8)

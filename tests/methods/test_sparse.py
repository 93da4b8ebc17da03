import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import eofkit
from eofkit import EofkitError, EofkitWarning
from eofkit.methods import Sparse
from tests.helpers.planted import assert_same_modes, field, on_grid, smooth_values
from tests.helpers.sources import X, Y, gridded, rows, worst_match


def blobs(*centres):
    return np.array([np.exp(-((X - x) ** 2 + (Y - 8) ** 2) / 18).ravel() for x in centres])


def boxes(*starts):
    return np.array([((x <= X) & (x + 8 > X) & (abs(Y - 7.5) < 4)).ravel() for x in starts], float)


def mixture(patterns, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    series = rng.standard_normal((150, 3)) * [1.1, 1, 0.9]
    return gridded(series @ patterns + noise * rng.standard_normal((150, 512)))


OVERLAPPING = {"blobs": blobs(10, 16, 22), "boxes": boxes(2, 8, 14), "halves": boxes(2, 6, 10)}


@pytest.mark.parametrize("n_modes", [3, None])
@pytest.mark.parametrize("shape", OVERLAPPING)
def test_overlapping_local_patterns_that_eofs_mix_are_recovered(shape, n_modes):
    truth = OVERLAPPING[shape]
    data = mixture(truth)
    assert worst_match(rows(data.eof.fit(n_modes=3).eofs), truth) < 0.9
    found = rows(data.eof.fit(method="sparse", n_modes=n_modes).eofs)[:3]
    assert worst_match(found, truth) >= 0.97
    assert (found == 0).mean(1).min() > 0.6


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("order", [[0, 0, 0, 1], [0, 1, 1, 1]])
@pytest.mark.parametrize("shape", OVERLAPPING)
def test_two_patterns_are_recovered_from_four_uncentred_maps(shape, order, noise):
    truth = OVERLAPPING[shape][:2]
    data = gridded(truth[order] + noise * np.random.default_rng(0).standard_normal((4, 512)))
    assert worst_match(rows(data.eof.fit(n_modes=2, anomaly=None).eofs), truth) < 0.96
    modes = data.eof.fit(method="sparse", n_modes=2, anomaly=None)
    assert worst_match(rows(modes.eofs), truth) >= 0.97


@pytest.mark.parametrize("n_modes", [2, None])
@pytest.mark.parametrize("link", [-0.5, 0.3, 0.5])
def test_patterns_whose_series_are_correlated_are_recovered(link, n_modes):
    truth, rng = blobs(10, 20), np.random.default_rng(0)
    series = rng.multivariate_normal([0, 0], [[1, link], [link, 1]], 300)
    data = gridded(series @ truth + 0.3 * rng.standard_normal((300, 512)))
    modes = data.eof.fit(method="sparse", n_modes=n_modes)
    assert worst_match(rows(modes.eofs)[:2], truth) >= 0.97
    assert worst_match(modes.pcs.T[:2], series.T) >= 0.97


@pytest.mark.parametrize("seed", range(4))
def test_spare_modes_neither_split_a_pattern_nor_cost_it_its_zeros(seed):
    truth, rng = blobs(10, 20), np.random.default_rng(seed)
    series = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 300)
    data = gridded(series @ truth + 0.3 * rng.standard_normal((300, 512)))
    found = rows(data.eof.fit(method="sparse").eofs)[:2]
    assert worst_match(found, truth) >= 0.97
    np.testing.assert_allclose((found == 0).mean(1), (truth < 0.15).mean(1), atol=0.03)


def assert_any_arrangement_agrees(data, **options):
    time, lat, lon = data.dims
    shuffled = data[:, :, np.random.default_rng(0).permutation(data.shape[2])]
    first = data.eof.fit(method="sparse", **options)
    others = (
        data,
        data[:, ::-1],
        shuffled.transpose(time, lon, lat),
        data.chunk({time: 50, lon: 17}),
    )
    for seed, other in enumerate(others, 1):
        modes = other.eof.fit(method="sparse", seed=seed, **options)
        np.testing.assert_allclose(modes.variance_fraction, first.variance_fraction, atol=1e-4)
        assert xr.corr(modes.pcs, first.pcs, time).min() > 0.9999


@pytest.mark.parametrize("shape", [(12, 24), (30, 60)])
def test_the_seed_the_order_of_cells_and_the_chunks_do_not_matter(shape):
    assert_any_arrangement_agrees(on_grid(smooth_values(80, shape, 1.5).astype("float32")))


def test_nor_do_they_matter_for_real_sea_ice(shared):
    ice = eofkit.open_dataset(shared / "grids" / "era5_packed_int16_siconc.nc").siconc
    assert_any_arrangement_agrees(ice[:, ::2, ::2].load(), anomaly="monthly")


def test_the_elastic_net_recovers_moderately_overlapping_patterns():
    truth, method = blobs(8, 16, 24), Sparse(sparsity=0.08, ridge=10)
    assert worst_match(rows(mixture(truth).eof.fit(method=method, n_modes=3).eofs), truth) >= 0.97
    for order in ([0, 0, 0, 1], [0, 1, 1, 1]):
        modes = gridded(truth[order]).eof.fit(method=method, n_modes=2, anomaly=None)
        assert worst_match(rows(modes.eofs), truth[:2]) >= 0.97


@pytest.mark.parametrize("ridge", [0, 0.01, 1])
def test_the_coefficients_solve_the_elastic_net_of_scikit_learn(ridge):
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = field(n=80, shape=(5, 8))
    method = Sparse(sparsity=0.1, ridge=ridge, tol=1e-8, max_iter=100_000)
    extras = data.eof.fit(method=method, n_modes=3, weights=None).extras
    x = rows(data) - rows(data).mean(0)
    x /= np.linalg.norm(x, 2)
    found = rows(extras.coefficients).T
    left, _, right = np.linalg.svd(x.T @ x @ found, full_matrices=False)
    for ours, target, l1 in zip(found.T, (x @ left @ right).T, extras.penalty.values, strict=True):
        net = linear_model.ElasticNet(
            (l1 + ridge) / len(x), l1_ratio=l1 / (l1 + ridge), fit_intercept=False, tol=1e-12,
            max_iter=100_000,
        )  # fmt: skip
        theirs = net.fit(x, target).coef_
        assert 0 < np.count_nonzero(ours) < len(ours)
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


def test_more_sparsity_gives_more_zeros_and_none_gives_eofs():
    data = mixture(blobs(8, 16, 24))
    fits = [data.eof.fit(method=Sparse(s), n_modes=3) for s in (0, 0.05, 0.2, 0.6)]
    assert_same_modes(fits[0], data.eof.fit(n_modes=3))
    assert (np.diff([(modes.eofs == 0).mean() for modes in fits]) > 0).all()
    by_area = ((fits[2].eofs == 0) * fits[2].areas).sum(["lat", "lon"])
    np.testing.assert_allclose(fits[2].extras.zero_fraction, by_area)


def test_small_cells_are_no_likelier_to_be_zero_than_large_ones():
    series = np.random.default_rng(0).standard_normal((30, 1, 1))
    band = np.where(np.arange(12) < 6, 1, 0.05) * np.ones((90, 1))
    modes = on_grid(series * band).eof.fit(method="sparse", n_modes=1)
    np.testing.assert_array_equal(modes.eofs[0] != 0, band == 1)


@given(st.integers(0, 999), st.floats(0.01, 0.9), st.sampled_from([None, 0.1, 10]))
def test_fractions_add_up_to_what_the_reconstruction_explains(seed, sparsity, ridge):
    data = field(n=30, shape=(4, 6), seed=seed, freq="YS")
    modes = data.eof.fit(method=Sparse(sparsity, ridge), n_modes=3)
    left = ((data - modes.reconstruct()) ** 2 * modes.areas).sum() / 29
    assert modes.variance_fraction.sum() == pytest.approx(1 - left / modes.total_variance)
    best = data.eof.fit(n_modes=3).variance_fraction
    assert (modes.variance_fraction.cumsum() <= best.cumsum() + 1e-12).all()


def test_a_penalty_that_empties_a_mode_is_refused():
    with pytest.raises(EofkitError, match="no cell at all"):
        field().eof.fit(method=Sparse(0.9, per_mode=False), n_modes=6)


def test_a_failure_to_converge_is_warned_of_and_recorded():
    with pytest.warns(EofkitWarning, match="did not converge in 2 steps"):
        modes = field().eof.fit(method=Sparse(max_iter=2), n_modes=3)
    assert "converged=no" in repr(modes)


@pytest.mark.parametrize(
    "options", [{"sparsity": 1}, {"sparsity": "0.1"}, {"ridge": -1}, {"max_iter": 0.5}, {"tol": 0}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(EofkitError, match=next(iter(options))):
        Sparse(**options)

"""The accuracy promise, against float64 LAPACK on the same values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import svds

import eofkit
from eofkit.linalg.costs import choose_route, is_worth_narrowing
from eofkit.linalg.sources import as_matrix
from tests.helpers.planted import (
    assert_promise,
    band_areas,
    field,
    lapack,
    on_grid,
    smooth_values,
    with_spectrum,
)

RANKS = np.arange(1, 281.0)
SPECTRA = {
    "steep": RANKS**-3,
    "red": 1 / RANKS,
    "flat": 1 - RANKS / 400 * np.minimum(1, 30 / RANKS) * 3,
    "pairs 1% apart": np.repeat(1 / RANKS[:140], 2) * np.tile([1, 0.994], 140),
    "one dominant": np.append(3000, 1 / RANKS[:-1] ** 0.3),
    "near the float32 limit": np.append(14, 1 / RANKS[:-1] ** 0.3),
}
SHAPES = {"wide": (300, (30, 40)), "tall": (1200, (15, 20))}


def check(array, n_modes=10, chunks=None, **options):
    data = array if chunks is None else array.chunk(chunks)
    modes = data.eof.fit(n_modes=n_modes, **options)
    assert_promise(modes, lapack(array, band_areas(array)))
    return modes


@pytest.mark.parametrize("solver", ["auto", "direct", "randomized"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_promise_holds_on_every_spectrum(spectrum, shape, dtype, solver):
    array = on_grid(with_spectrum(SPECTRA[spectrum], *SHAPES[shape]).astype(dtype))
    modes = check(array, 21, solver=solver)
    assert modes.eofs.dtype == modes.pcs.dtype == dtype
    assert modes.eigenvalues.dtype == np.float64
    np.testing.assert_allclose(
        modes.project(array), modes.pcs, atol=5e-3 if spectrum == "steep" else 5e-4
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spectrum", ["steep", "flat"])
def test_promise_holds_through_dask(spectrum, shape):
    array = on_grid(with_spectrum(SPECTRA[spectrum], *SHAPES[shape]).astype("float32"))
    check(array, chunks={"time": 70, "lat": 7, "lon": 11})


@pytest.mark.parametrize("chunks", [None, {"time": 1500}])
def test_a_large_float32_mean_makes_no_false_mode(chunks):
    values = with_spectrum(RANKS**-0.3, 10_000, (15, 20))
    array = on_grid((101325 + 5 * values / values.std()).astype("float32"), freq="D")
    check(array, chunks=chunks)


@pytest.mark.parametrize("chunks", [None, {"time": 100}])
@pytest.mark.parametrize("size", [1e-20, 1e-9, 1e9, 1e18])
def test_tiny_and_huge_values_keep_the_promise(size, chunks):
    array = field(300, (30, 40), mean=10.0)
    array = (array * size).astype("float32")
    modes = check(array, chunks=chunks, solver="randomized")
    np.testing.assert_allclose(modes.project(array), modes.pcs, atol=5e-4)


@pytest.mark.parametrize("solver", ["direct", "randomized"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rank_counts_only_modes_above_rounding(shape, dtype, solver):
    array = on_grid((280 + with_spectrum([900, 500, 100], *SHAPES[shape])).astype(dtype))
    assert len(check(array, None, solver=solver)) == 3
    assert len(array.eof.fit(n_modes="all", solver=solver)) == 3
    with pytest.raises(eofkit.EofkitError, match="rank of the data, which is 3"):
        array.eof.fit(n_modes=4, solver=solver)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_white_noise_converges(solver):
    noise = np.random.default_rng(1).standard_normal((400, 30, 40), "float32")
    check(on_grid(noise), solver=solver)


@pytest.mark.parametrize("n", [200, 4000])
def test_a_local_mode_that_the_coarse_start_misses_is_found(n):
    values = with_spectrum(np.append(300, 1 / RANKS[:60]), n, (40, 80))
    values[:, 20, 30:33] = 0.1 * np.random.default_rng(2).standard_normal((n, 1)) / np.sqrt(n)
    modes = on_grid(values, freq="D").eof.fit(weights=None, solver="randomized")
    flat = values.reshape(n, -1) - values.mean(0).ravel()
    exact = svds(flat, 10, return_singular_vectors=False, random_state=0)
    np.testing.assert_allclose(modes.eigenvalues * (n - 1), np.sort(exact)[::-1] ** 2, rtol=1e-7)
    assert np.linalg.norm(modes.eigenvectors[:, 20, 31]) > 0.5


@pytest.mark.parametrize(
    ("n", "shape", "slope", "n_modes", "dtype"),
    [
        (300, (40, 80), 1, 10, "float32"),
        (300, (60, 120), 1.5, 20, "float64"),
        (300, (40, 80), 2, 3, "complex64"),
        (1000, (24, 36), 2, 3, "float32"),
        (1000, (24, 36), 2, 3, "complex128"),
        (1700, (32, 50), 2, 0.9, "float32"),
        (3600, (24, 36), 2, 4, "float64"),
    ],
)
def test_promise_holds_from_a_coarse_start(n, shape, slope, n_modes, dtype):
    values = smooth_values(n, shape, slope)
    if dtype.startswith("complex"):
        values = values + 0.5j * smooth_values(n, shape, slope, seed=1)
    check(on_grid(values.astype(dtype), freq="D"), n_modes, solver="randomized")


@pytest.mark.parametrize("slope", [1.5, 3])
@pytest.mark.parametrize("excess", [1.03, 1.5])
def test_a_mode_in_the_cells_between_those_sampled_is_found(excess, slope):
    rng = np.random.default_rng(0)
    x = smooth_values(300, (64, 120), slope).reshape(300, -1)
    basis = np.linalg.qr(np.column_stack([np.ones(300), rng.standard_normal(300)]))[0]
    x -= basis @ (basis.T @ x)
    x /= np.linalg.norm(x, axis=0)  # So the sample is every twelfth cell, from the sixth.
    cells = np.flatnonzero((np.arange(x.shape[1]) + 3) % 12 < 6)
    share = excess * np.linalg.eigvalsh(x @ x.T)[-10] / len(cells)
    hidden = np.outer(basis[:, 1], rng.choice([-1, 1], len(cells)))
    x[:, cells] = np.sqrt(1 - share) * x[:, cells] + np.sqrt(share) * hidden
    array = on_grid(x.reshape(300, 64, 120).astype("float32"))
    assert_promise(array.eof.fit(weights=None, solver="randomized"), lapack(array))


@pytest.mark.parametrize(("spectrum", "size"), [("steep", 1), ("red", 1e-60), ("flat", 1e60)])
def test_large_float64_data_keep_the_promise_and_their_type(spectrum, size):
    array = on_grid(size * with_spectrum(SPECTRA[spectrum], 300, (60, 120)))
    assert is_worth_narrowing(as_matrix(array.values.reshape(300, -1)).hold())
    assert check(array, 21).eofs.dtype == np.float64
    exact = array.eof.fit(n_modes=3, solver="direct")
    np.testing.assert_allclose(exact.project(array), exact.pcs, atol=1e-10)


@pytest.mark.parametrize("n_modes", [10, 60, 0.2])
def test_a_large_flat_spectrum_is_handed_to_the_direct_route(n_modes):
    noise = np.random.default_rng(1).standard_normal((600, 50, 80), "float32")
    assert "solver=direct" in repr(check(on_grid(noise), n_modes))


def test_repeated_eigenvalues_are_all_found():
    array = on_grid(with_spectrum([5.0] * 9 + list(1 / RANKS[:50]), 300, (30, 40)))
    modes = array.eof.fit(weights=None, solver="randomized")
    np.testing.assert_allclose(modes.eigenvalues * 299, [25] * 9 + [1], rtol=1e-9)


@pytest.mark.parametrize("solver", ["direct", "randomized"])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shape", SHAPES)
def test_complex_values_keep_the_promise(shape, dtype, solver):
    array = (field(*SHAPES[shape]) + 1j * field(*SHAPES[shape], seed=1) / 2).astype(dtype)
    modes = check(array, solver=solver)
    np.testing.assert_allclose(modes.project(array), modes.pcs, atol=5e-4)


@pytest.mark.parametrize("solver", ["auto", "direct", "randomized"])
@pytest.mark.parametrize("fraction", [0.3, 0.9, 0.99, 0.999999])
def test_a_variance_fraction_is_reached_with_the_fewest_modes(fraction, solver):
    array = field(300, (30, 40), dtype="float32")
    modes = check(array, fraction, solver=solver)
    reached = modes.variance_fraction.cumsum().values
    assert reached[-1] >= fraction
    assert len(modes) == 1 or reached[-2] < fraction


def test_the_same_seed_gives_the_same_bits():
    array = field(300, (30, 90), dtype="float32")
    first, second = (array.eof.fit(solver="randomized") for _ in range(2))
    assert first.eofs.identical(second.eofs)


def test_cost_rule_iterates_only_on_large_problems_with_few_modes():
    def route(n, p, k):
        return choose_route(as_matrix(np.broadcast_to(np.float32(0), (n, p))), k)

    assert route(65, 1421, 10) == route(1000, 60_000, 500) == route(100_000, 50, 10) == "direct"
    assert route(1020, 65_160, 10) == route(12_000, 10_512, 10) == "randomized"


@given(
    n=st.integers(2, 40),
    rows=st.integers(2, 7),
    columns=st.integers(1, 7),
    seed=st.integers(0, 999),
    chunks=st.none()
    | st.fixed_dictionaries(dict.fromkeys(("time", "lat", "lon"), st.integers(2, 9))),
)
def test_any_small_field_matches_lapack_and_is_rebuilt(n, rows, columns, seed, chunks):
    array = on_grid(np.random.default_rng(seed).standard_normal((n, rows, columns)))
    modes = check(array, "all", chunks, anomaly="mean")
    assert len(modes) == min(n - 1, rows * columns)
    np.testing.assert_allclose(modes.reconstruct(), array, atol=1e-8)

"""The numbers of the coupled methods, against dense float64 algebra, xeofs and planted truths."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

import eofkit
from eofkit import EofkitError
from eofkit.methods import Hilbert
from tests.helpers.paired import anomalies, assert_matches, dense, pair, roots
from tests.helpers.planted import correlation, on_grid, with_spectrum

pytestmark = pytest.mark.filterwarnings("ignore:::xeofs", "ignore:The problem size")

FAMILY = [
    (eofkit.mca, {}, (1, 1), (None, None)),
    (eofkit.mca, {"n_pca": (7, None)}, (1, 1), (7, None)),
    (eofkit.cca, {"n_pca": (7, 9)}, (0, 0), (7, 9)),
    (eofkit.rda, {"n_pca": (7, None)}, (0, 1), (7, None)),
    (eofkit.cpcca, {"alpha": (0.3, 0.6), "n_pca": 10}, (0.3, 0.6), (10, 10)),
]
SHAPES = {
    "tall": (300, ((6, 8), (5, 7))),
    "wide": (50, ((12, 20), (10, 16))),
    "mixed": (140, ((14, 20), (3, 4))),
}


def analytic(values):
    return signal.hilbert(values, axis=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["real", "complex", "hilbert"])
@pytest.mark.parametrize(("fit", "options", "alpha", "n_pca"), FAMILY)
def test_every_method_agrees_with_the_dense_calculation(fit, options, alpha, n_pca, kind, shape):
    a, b = pair(*SHAPES[shape], dtype="complex128" if kind == "complex" else "float64")
    method = Hilbert(padding=None) if kind == "hilbert" else "eof"
    coupled = fit(a, b, n_modes=4, method=method, **options)
    truth = dense(a, b, alpha, n_pca, transform=analytic if kind == "hilbert" else None)
    assert_matches(coupled, truth)
    maps = zip(coupled.homogeneous(), coupled.heterogeneous(), strict=True)
    for i, (field, both) in enumerate(zip((a, b), maps, strict=True)):
        side, values = coupled.fields[i], truth.sides[i].whole
        np.testing.assert_allclose(side.project(field), side.pcs, atol=1e-7)
        unit = values / np.linalg.norm(values, axis=0) / np.sqrt(len(a) - 1)
        for found, by in zip(both, (side, coupled.fields[1 - i]), strict=True):
            expected = by.pcs.values.conj().T @ unit
            np.testing.assert_allclose(found.correlation.values.reshape(4, -1), expected, atol=1e-7)


@given(
    n=st.integers(12, 60),
    rows=st.tuples(st.integers(2, 9), st.integers(2, 9)),
    alpha=st.tuples(*[st.sampled_from([0, 0.4, 1])] * 2),
    seed=st.integers(0, 99),
)
def test_any_sizes_and_powers_agree_with_the_dense_calculation(n, rows, alpha, seed):
    a, b = pair(n, [(count, 5) for count in rows], seed)
    n_pca = tuple(None if power == 1 else 4 for power in alpha)
    coupled = a.eof.cpcca(b, alpha=alpha, n_pca=n_pca, n_modes=3, anomaly="mean")
    assert_matches(coupled, dense(a, b, alpha, n_pca, k=3))


@pytest.mark.parametrize("solver", ["auto", "direct", "randomized"])
def test_mca_of_float32_is_exact_and_has_the_same_signs_with_every_solver(solver):
    a, b = pair(300, ((24, 32), (24, 30)), dtype="float32")
    coupled = a.eof.mca(b, n_modes=6, solver=solver)
    assert coupled.left.eofs.dtype == np.float32
    assert_matches(coupled, dense(a, b, k=6), 1e-3)
    wide = a.astype(float).eof.mca(b.astype(float), n_modes=6)
    np.testing.assert_allclose(coupled.right.pcs, wide.right.pcs, atol=3e-3)


def test_mca_finds_weak_coupling_beneath_strong_unrelated_variance():
    """The shared series holds a millionth of the variance, so any truncation would lose it."""
    rng, n = np.random.default_rng(0), 300
    series = rng.standard_normal((n, 82))
    series = np.linalg.qr(series - series.mean(0))[0]
    fields = []
    for own in (series[:, 2:42], series[:, 42:]):
        values = np.hstack([series[:, :2] * [1e-2, 6e-3], own]) @ rng.standard_normal((42, 768))
        fields.append(on_grid(values.reshape(n, 24, 32).astype("float32")))
    coupled = eofkit.mca(*fields, n_modes=2)
    assert_matches(coupled, dense(*fields, k=2), 1e-3)


@pytest.mark.parametrize("n", [150, 400])
def test_mca_resolves_singular_values_down_to_1e_8_of_the_first(n):
    values = with_spectrum(np.logspace(0, -4, 12), n, (14, 16))
    a, b = on_grid(values), on_grid(values[:, :10, ::-1])
    assert_matches(a.eof.mca(b, n_modes=12), dense(a, b, k=12), 1e-5)


@pytest.mark.parametrize("method", ["eof", Hilbert(padding=None)])
@pytest.mark.parametrize(("n", "shape"), [(1200, (14, 30)), (330, (24, 36))])
def test_mca_is_exact_where_neither_n_by_n_nor_p_by_q_fits_in_memory(n, shape, method):
    a, b = pair(n, (shape, shape), dtype="float32")
    with eofkit.set_options(memory="1200kB"):
        coupled = a.chunk(time=100).eof.mca(b.chunk(lon=10), n_modes=4, method=method)
    assert_matches(coupled, dense(a, b, transform=None if method == "eof" else analytic), 1e-3)


def test_mca_of_wide_fields_stays_within_the_memory_budget():
    fields = [
        on_grid(da.random.default_rng(i).random((200, 150, 200), "float32", chunks=(5, -1, -1)))
        for i in (1, 2)
    ]
    fields[0].isel(lat=slice(9)).eof.mca(fields[1].isel(lat=slice(9)), n_modes=2)  # Imports.
    tracemalloc.start()
    with eofkit.set_options(memory="30MB"):
        eofkit.mca(*fields, n_modes=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 36e6  # The fields take 48 MB, and their cross-covariance 3.6 GB.


@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca])
def test_a_cluster_gives_the_same_modes(client, fit):
    a, b = pair(40, ((8, 10), (6, 10)))
    found, expected = fit(a.chunk(time=20), b.chunk(lon=5), n_modes=3), fit(a, b, n_modes=3)
    np.testing.assert_allclose(found.right.eofs, expected.right.eofs, atol=1e-7)


def test_cca_of_few_variables_is_textbook_cca_whatever_their_scales():
    a, b = pair(200, ((2, 2), (2, 3)))
    angles = linalg.subspace_angles(anomalies(a), anomalies(b))
    for left in (a, a * (1 + 30 * a.lon)):
        np.testing.assert_allclose(left.eof.cca(b).pc_correlation, np.cos(angles[::-1]), atol=1e-9)


@pytest.mark.parametrize("method", ["eof", "hilbert"])
@pytest.mark.parametrize("n", [24, 60, 400])
def test_cca_of_unrelated_fields_gives_no_trivial_correlations(n, method):
    a, b = (on_grid(np.random.default_rng(i).standard_normal((n, 20, 25))) for i in (1, 2))
    assert a.eof.cca(b, method=method).pc_correlation[0] < min(0.9, 2.6 * n**-0.25)
    for fit in (eofkit.cca, eofkit.rda):
        with pytest.raises(EofkitError, match="would be 1 for any data"):
            fit(a, b, n_pca="all", method=method)


def test_rda_explains_what_reduced_rank_regression_does():
    a, b = pair(200, ((2, 3), (5, 7)))
    x, y = anomalies(a), anomalies(b) * roots(b)
    explained = np.linalg.svd(x @ np.linalg.lstsq(x, y)[0], compute_uv=False) ** 2
    np.testing.assert_allclose(a.eof.rda(b).redundancy, explained[:6] / (y**2).sum(), rtol=1e-9)


def test_mca_of_a_field_with_itself_is_its_eof_analysis():
    a, _ = pair()
    coupled, modes = a.eof.mca(a, n_modes=4), a.eof.fit(n_modes=4)
    np.testing.assert_allclose(coupled.singular_values, modes.eigenvalues)
    for member in ("pcs", "eofs", "eigenvectors", "variance_fraction"):
        np.testing.assert_allclose(
            getattr(coupled.right, member), getattr(modes, member), atol=1e-7
        )


def test_n_modes_may_be_a_fraction_or_all_but_not_above_the_rank():
    a, b = pair(40, ((8, 10), (9, 10)))
    every = a.eof.mca(b, n_modes="all")
    assert len(every) == 39
    np.testing.assert_allclose(every.squared_covariance_fraction.sum(), 1)
    np.testing.assert_allclose(every.left.reconstruct(), a, atol=1e-7)
    reached = every.squared_covariance_fraction.cumsum()
    for share in (0.5, 0.999, 0.999999):
        assert len(a.eof.mca(b, n_modes=share)) == int((reached < share).sum()) + 1
    with pytest.raises(EofkitError, match="rank of the cross-covariance, which is 39"):
        a.eof.mca(b, n_modes=40)


def test_rounding_of_float32_is_not_a_coupled_mode():
    a, b = pair(60, noise=0, dtype="float32")
    assert len(a.eof.mca(b)) == len(a.eof.mca(pair(60)[1])) == 4


def test_fields_without_covariance_are_refused():
    phase = 2 * np.pi * np.arange(40)[:, None, None] / 10
    a, b = (on_grid(wave(phase) * np.ones((3, 4))) for wave in (np.sin, np.cos))
    for fit in (eofkit.mca, eofkit.cca):
        with pytest.raises(EofkitError, match="no covariance"):
            fit(a, b)


def test_a_shared_travelling_wave_is_one_hilbert_mode_and_two_real_ones():
    t, x = np.ogrid[:240, : 2 * np.pi : 2 * np.pi / 24]
    rng = np.random.default_rng(0)
    a, b = (
        on_grid(np.cos(k * x - t / 3)[:, None] + 0.2 * rng.standard_normal((240, 4, 24)))
        for k in (1, 2)
    )
    coupled = a.eof.mca(b, method="hilbert")
    assert coupled.squared_covariance_fraction[0] > 0.99
    assert 0.45 < a.eof.mca(b).squared_covariance_fraction[1] < 0.5
    for side, k in zip(coupled.fields, (1, 2), strict=True):
        phase = np.unwrap(side.phase.sel(mode=1).isel(lat=1))
        np.testing.assert_allclose(np.polyfit(x[0], phase, 1)[0], -k, atol=0.02)


def test_hilbert_forms_refuse_gaps_and_keep_members_apart():
    a, b = pair(60)
    with pytest.raises(EofkitError, match="even time steps"):
        a.eof.mca(b.drop_isel(time=30), method="hilbert")
    twice = [xr.concat([field, field], "member") for field in (a, b)]
    pooled = eofkit.mca(*twice, dim=("member", "time"), method="hilbert", n_modes=3)
    alone = a.eof.mca(b, method="hilbert", n_modes=3)
    np.testing.assert_allclose(
        pooled.left.pcs.isel(member=1), alone.left.pcs * np.sqrt(119 / 118), atol=1e-6
    )


@pytest.mark.parametrize("fit", [eofkit.mca, eofkit.cca, eofkit.rda])
def test_winds_against_sst_give_enso_first(samples, fit):
    wind = xr.load_dataset(samples / "wind_pacific.nc")
    sst = xr.load_dataset(samples / "sst_equator.nc")
    coupled = fit(wind, sst, var=["u", "v"], anomaly="monthly")
    nino = sst.sst.sel(lon=slice(190, 240)).mean(["lat", "lon"])
    nino = nino.groupby("time.month") - nino.groupby("time.month").mean()
    assert abs(correlation(coupled.right.pcs.sel(mode=1), nino)) > 0.9
    assert coupled.pc_correlation[0] > 0.85
    assert coupled.squared_covariance_fraction[0] > 0.8
    west = coupled.left.eofs.u.sel(mode=1, lat=0, lon=175, method="nearest")
    assert west * correlation(coupled.right.pcs.sel(mode=1), nino) > 0.5  # Westerlies in El Niño.


def test_multi_cca_solves_the_generalised_eigenproblem():
    fields = pair(150, ((2, 3), (2, 4), (3, 3)))
    coupled = eofkit.multi_cca(fields, n_modes=3)
    parts = [anomalies(field) for field in fields]
    joined = np.hstack(parts)
    vectors = linalg.eigh(joined.T @ joined, linalg.block_diag(*(x.T @ x for x in parts)))[1]
    weights = np.split(vectors[:, :-4:-1], [6, 14])
    signs = np.sign((parts[0] @ weights[0] * coupled.left.pcs.values).sum(0))
    pcs = [x @ w * signs / (x @ w).std(0, ddof=1) for x, w in zip(parts, weights, strict=True)]
    for side, field, x, own in zip(coupled.fields, fields, parts, pcs, strict=True):
        np.testing.assert_allclose(side.pcs, own, atol=1e-8)
        np.testing.assert_allclose(side.project(field), own, atol=1e-8)
        np.testing.assert_allclose(side.eofs.values.reshape(3, -1), own.T @ x / 149, atol=1e-8)
        fit = side.reconstruct(anomalies=True).values.reshape(150, -1)
        np.testing.assert_allclose(fit, own @ np.linalg.lstsq(own, x)[0], atol=1e-8)
    matrix = np.corrcoef([own[:, 1] for own in pcs])
    np.testing.assert_allclose(coupled.pairwise_correlation.sel(mode=2), matrix)
    np.testing.assert_allclose(coupled.pc_correlation.sel(mode=2), (matrix.sum() - 3) / 6)
    with pytest.raises(EofkitError, match="needs a pair"):
        _ = coupled.squared_covariance_fraction


def test_multi_cca_of_two_fields_is_cca():
    a, b = pair()
    xr.testing.assert_allclose(eofkit.multi_cca(a, b).right.eofs, a.eof.cca(b).right.eofs)


def same_up_to_phase(ours, theirs, atol=1e-5):
    ours, theirs = (
        x.transpose("mode", ...).values.reshape(len(x.mode), -1) for x in (ours, theirs)
    )
    cosines = abs((ours.conj() * theirs).sum(1))
    cosines /= np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    np.testing.assert_allclose(cosines, 1, atol=atol)


@pytest.mark.parametrize("kind", ["", "Complex", "Hilbert"])
@pytest.mark.parametrize("alpha", [(1, 1), (0, 0), (0, 1), (0.3, 0.6)])
def test_the_family_agrees_with_xeofs(alpha, kind):
    xeofs = pytest.importorskip("xeofs")
    pytest.importorskip("statsmodels")
    # All PCs, since the truncated PCA of xeofs is approximate.
    a, b = pair(120, ((3, 4), (3, 5)), dtype="complex128" if kind == "Complex" else "float64")
    theirs = getattr(xeofs.cross, f"{kind}CPCCA")(
        n_modes=3, alpha=alpha, n_pca_modes="all", solver="full",
    ).fit(a, b, "time")  # fmt: skip
    ours = a.eof.cpcca(
        b, alpha=alpha, n_modes=3, n_pca="all", weights=None,
        method=Hilbert(decay=0.2 * 120) if kind == "Hilbert" else "eof",
    )  # fmt: skip
    close = np.testing.assert_allclose
    close(ours.squared_covariance_fraction, theirs.squared_covariance_fraction(), atol=1e-6)
    for side, scores, maps in zip(ours.fields, theirs.scores(), theirs.components(), strict=True):
        same_up_to_phase(side.pcs, scores)
        same_up_to_phase(side.eofs.conj(), maps)


@pytest.mark.parametrize(("kind", "power"), [("varimax", 1), ("promax", 2)])
def test_rotated_mca_agrees_with_xeofs(kind, power):
    xeofs = pytest.importorskip("xeofs")
    pytest.importorskip("statsmodels")
    a, b = pair(120)
    model = xeofs.cross.MCA(n_modes=3, use_pca=False, solver="full").fit(a, b, "time")
    theirs = xeofs.cross.MCARotator(n_modes=3, power=power, rtol=1e-13).fit(model)
    ours = a.eof.mca(b, weights=None).rotate(3, kind, weighted=False, power=power)
    for side, scores, maps in zip(ours.fields, theirs.scores(), theirs.components(), strict=True):
        same_up_to_phase(side.pcs, scores)
        same_up_to_phase(side.eofs, maps)


def test_multi_cca_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    fields = pair(150, ((2, 3), (2, 4), (3, 3)))
    theirs = xeofs.multi.CCA(n_modes=3, pca=False).fit(fields, "time")
    for side, scores in zip(
        eofkit.multi_cca(fields, n_modes=3).fields, theirs.scores(), strict=True
    ):
        same_up_to_phase(side.pcs, scores)

"""The conversions of docs/migrating.md."""

import numpy as np
import pytest
import xarray as xr

import eofkit
from tests.helpers.paired import pair
from tests.helpers.planted import field

pytestmark = pytest.mark.filterwarnings("ignore:::xeofs", "ignore:The problem size")

N, K = 60, 3


def cosines(array):
    return np.cos(np.radians(array.lat.astype(float)))


def total_weight(array, modes):
    return float((cosines(array) * modes.areas.notnull()).sum())


def assert_converts(theirs, ours, tolerance=1e-7):
    """Equal up to the sign or phase of each mode. Plain arrays have the modes first."""
    theirs, ours = (
        np.nan_to_num(x.transpose("mode", ...) if "mode" in getattr(x, "dims", ()) else x)
        for x in (theirs, ours)
    )
    theirs, ours = theirs.reshape(len(theirs), -1), ours.reshape(len(ours), -1)
    overlaps = (ours.conj() * theirs).sum(1, keepdims=True)
    errors = np.linalg.norm(theirs - ours * overlaps / abs(overlaps), axis=1)
    np.testing.assert_array_less(errors, tolerance * np.linalg.norm(theirs, axis=1))


@pytest.fixture(scope="module")
def fitted():
    z = field(N)
    z[:, 2, 3:6] = np.nan
    modes = z.eof.fit(n_modes=K, weights="coslat")
    return z, modes, total_weight(z, modes)


@pytest.fixture
def xeofs():
    return pytest.importorskip("xeofs")


def test_results_of_xeofs_convert(fitted, xeofs):
    z, modes, w = fitted
    model = xeofs.single.EOF(K, use_coslat=True, solver="full").fit(z, "time")
    other = z.roll(lon=1).fillna(280).where(z.notnull())
    for theirs, ours in [
        (model.components(), modes.eigenvectors),
        (model.scores(), modes.scores * w**0.5),
        (model.scores(normalized=True), modes.pcs / (N - 1) ** 0.5),
        (model.explained_variance(), modes.eigenvalues * w),
        (model.explained_variance_ratio(), modes.variance_fraction),
        (model.singular_values(), (modes.eigenvalues * w * (N - 1)) ** 0.5),
        (model.transform(other), modes.project(other) * (modes.eigenvalues * w) ** 0.5),
    ]:
        assert_converts(theirs, ours)
    np.testing.assert_allclose(model.inverse_transform(model.scores()), modes.reconstruct())


def test_options_of_xeofs_convert(xeofs):
    z = field(N, mean=1.0)

    def theirs(data=z, weights=None, **options):
        return xeofs.single.EOF(K, solver="full", **options).fit(data, "time", weights=weights)

    def ours(data=z, weights=None, **options):
        return data.eof.fit(n_modes=K, weights=weights, **options)

    weights = (1 + z.lon / 100) * cosines(z)
    assert_converts(theirs().scores(), ours().scores)
    assert_converts(theirs(weights=weights).components(), ours(weights=weights**2).eigenvectors)
    assert_converts(theirs(center=False).components(), ours(anomaly=None).eigenvectors)
    assert_converts(
        theirs(standardize=True).explained_variance(),
        ours(standardize=True).eigenvalues * N / (N - 1),
    )
    both = xr.Dataset({"u": z, "v": 2 * field(N, seed=1)})
    assert_converts(theirs(both).scores(), ours(both, var=["u", "v"], balance=False).scores)
    vectors = both.u + 1j * both.v
    model = xeofs.single.ComplexEOF(K, solver="full").fit(vectors, "time")
    assert_converts(model.components(), ours(vectors).eigenvectors.conj())


@pytest.mark.parametrize(("kind", "power"), [("varimax", 1), ("promax", 2)])
def test_rotations_of_xeofs_convert(fitted, xeofs, kind, power):
    z, modes, _ = fitted
    model = xeofs.single.EOF(K, use_coslat=True, solver="full").fit(z, "time")
    theirs = xeofs.single.EOFRotator(K, power=power, rtol=1e-14, max_iter=9999).fit(model)
    ours = modes.rotate(K, kind, power=power, weighted=False)
    assert_converts(theirs.components(), ours.eigenvectors, 1e-4)


def test_coupled_results_of_xeofs_convert(xeofs):
    pytest.importorskip("statsmodels")
    a, b = pair(N)
    model = xeofs.cross.MCA(K, use_coslat=True, use_pca=False, solver="full").fit(a, b, "time")
    ours = a.eof.mca(b, n_modes=K, weights="coslat")
    for i, (side, data) in enumerate(zip(ours.fields, (a, b), strict=True)):
        assert_converts(model.components()[i], side.eigenvectors)
        assert_converts(model.scores()[i], side.scores * total_weight(data, side) ** 0.5)
        assert_converts(model.homogeneous_patterns()[0][i], ours.homogeneous()[i].correlation)
        assert_converts(model.heterogeneous_patterns()[0][i], ours.heterogeneous()[i].correlation)
    assert_converts(model.squared_covariance_fraction(), ours.squared_covariance_fraction)
    assert_converts(model.cross_correlation_coefficients(), ours.pc_correlation * N / (N - 1))
    assert_converts(model.fraction_variance_X_explained_by_X(), ours.left.variance_fraction)


def test_results_of_eofs_convert(fitted):
    eofs = pytest.importorskip("eofs.xarray")
    z, modes, w = fitted
    solver = eofs.Eof(z, weights=np.sqrt(cosines(z).values)[:, None])
    variances = modes.eigenvalues * w
    for theirs, ours in [
        (solver.eofs(), modes.eigenvectors),
        (solver.eofs(eofscaling=1), modes.eigenvectors / variances**0.5),
        (solver.eofs(eofscaling=2), modes.eigenvectors * variances**0.5),
        (solver.eofsAsCovariance(), modes.eofs),
        (solver.eofsAsCorrelation(), modes.correlations),
        (solver.pcs(), modes.scores * w**0.5),
        (solver.pcs(pcscaling=1), modes.pcs),
        (solver.pcs(pcscaling=2), modes.pcs * variances),
        (solver.eigenvalues(), variances),
        (solver.varianceFraction(), modes.variance_fraction),
        (solver.northTest(), modes.north(effective=False).error * w),
        (solver.projectField(z[:9] - z.mean("time"), eofscaling=1), modes.project(z[:9])),
    ]:
        assert_converts(theirs.isel(mode=slice(K)), ours)
    np.testing.assert_allclose(solver.totalAnomalyVariance(), modes.total_variance * w)
    np.testing.assert_allclose(
        solver.reconstructedField(2), modes.reconstruct(2, anomalies=True), atol=1e-9
    )


def test_results_of_ncl_convert(shared):
    ncl = xr.load_dataset(shared / "reference" / "nao_djf_1979-2003_ncl.nc", decode_times=False)
    modes = eofkit.fit(ncl.slp_djf, n_modes=3, weights="coslat")
    w, patterns = total_weight(ncl, modes), ncl["eof"]
    assert_converts(patterns, modes.eigenvectors, 1e-6)
    assert_converts(ncl.pc, modes.scores * w**0.5, 1e-6)
    np.testing.assert_allclose(patterns.attrs["pcvar"], 100 * modes.variance_fraction, rtol=1e-6)
    # Of its 1035 cells, NCL's transposed route counts 1033.
    np.testing.assert_allclose(patterns.attrs["eval"], modes.eigenvalues * w * 1032 / 1034, 1e-6)
    order = np.argsort(-ncl.eof_varimax.attrs["pcvar_varimax"])
    assert_converts(ncl.eof_varimax[order], modes.rotate(weighted=False).eigenvectors, 1e-3)


def test_patterns_of_cdo_convert(shared):
    cdo = xr.load_dataset(shared / "reference" / "slp_nh_eofs_cdo.nc", decode_times=False)
    slp = eofkit.open_dataset(shared / "records" / "slp_ncep_nh_1948-2025.nc")
    modes = slp.eof.fit(anomaly="monthly", n_modes=5)
    assert_converts(cdo.slp, modes.eofs / modes.eigenvalues**0.5, 1e-3)
    np.testing.assert_allclose(modes.eigenvalues[0] * 928 / 929, 2.14167, rtol=2e-4)


def test_eigenvalues_and_series_of_cdo_convert(samples):
    """The figures are from CDO 2.5.0's eof and eofcoeff on the anomalies of the same file."""
    z = xr.load_dataset(samples / "z500_djf.nc")
    plain, weighted = (z.eof.fit(n_modes=3, weights=weights) for weights in (None, "area"))
    np.testing.assert_allclose(
        plain.eigenvalues * 64 / 65, [1262361.4, 400189.16, 288085.98], rtol=1e-6
    )
    np.testing.assert_allclose(
        weighted.eigenvalues * 64 / 65, [658.10235, 291.42906, 169.32993], rtol=2e-4
    )
    assert_converts(np.array([[-686.42605, -1698.126, -337.23321]]), plain.scores[:3, :1], 1e-6)
    np.testing.assert_allclose(abs(plain.eofs / plain.eigenvalues**0.5)[0].max(), 0.057778993, 1e-6)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eofkit import EofkitError, EofkitWarning
from eofkit.methods import ICA
from tests.helpers.planted import assert_same_modes, field
from tests.helpers.sources import WAVES, gridded, rows, worst_match

PATTERNS = np.array([[1, 0.6, 0.3], [0.5, 1, -0.4], [-0.6, 0.5, 1]]) @ WAVES


def mixture(seed=0, skewed=False, n=1000):
    rng = np.random.default_rng(seed)
    sources = np.array([rng.laplace(size=n), rng.uniform(-2, 2, n), rng.choice([-1, 1], n)])
    sources = rng.exponential(size=(3, n)) if skewed else sources
    return gridded(sources.T @ PATTERNS + 0.3 * rng.standard_normal((n, 512))), sources


@pytest.mark.parametrize("n_modes", [3, None])
@pytest.mark.parametrize("contrast", ["logcosh", "exp", "kurtosis", "skewness"])
def test_non_gaussian_sources_and_their_patterns_are_recovered(contrast, n_modes):
    data, sources = mixture(skewed=contrast == "skewness")
    assert worst_match(data.eof.fit(n_modes=3).pcs.T, sources) < 0.9
    modes = data.eof.fit(method=ICA(contrast), n_modes=n_modes)
    assert worst_match(modes.pcs.T[:3], sources) >= 0.97
    assert worst_match(rows(modes.eofs)[:3], PATTERNS) >= 0.97


def test_the_sources_are_those_of_scikit_learn():
    decomposition = pytest.importorskip("sklearn.decomposition")
    data = mixture()[0]
    theirs = decomposition.FastICA(3, random_state=0).fit_transform(rows(data))
    ours = data.eof.fit(method="ica", n_modes=3, weights=None).pcs
    assert worst_match(ours.T, theirs.T) > 0.999


def test_uncentred_sources_are_recovered():
    data, sources = mixture(skewed=True)
    modes = data.eof.fit(method="ica", n_modes=3, anomaly=None)
    assert worst_match(modes.pcs.T, sources) >= 0.97


@given(st.integers(0, 999), st.integers(1, 8))
def test_it_converges_on_gaussian_data_to_a_rotation_of_the_eofs(seed, n_modes):
    data = field(seed=seed, freq="YS")
    modes, plain = (data.eof.fit(method=name, n_modes=n_modes) for name in ("ica", "eof"))
    np.testing.assert_allclose(modes.reconstruct(), plain.reconstruct())
    np.testing.assert_allclose(modes.eigenvalues.sum(), plain.eigenvalues.sum())
    np.testing.assert_allclose(
        modes.pcs.values.T @ modes.pcs.values / 59, np.eye(n_modes), atol=1e-9
    )


def test_the_solver_does_not_change_the_sources():
    data = field(n=200, shape=(12, 20))
    fits = [data.eof.fit(method="ica", n_modes=5, solver=s) for s in ("direct", "randomized")]
    assert_same_modes(*fits, atol=1e-3)


def test_a_failure_to_converge_is_warned_of():
    with pytest.warns(EofkitWarning, match="did not converge"):
        field().eof.fit(method=ICA(max_iter=1, n_starts=1), n_modes=4)


def test_an_unknown_contrast_is_refused():
    with pytest.raises(EofkitError, match="Did you mean 'logcosh'"):
        ICA("log_cosh")

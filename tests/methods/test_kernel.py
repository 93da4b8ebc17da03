import numpy as np
import pytest

import eofkit
from eofkit import EofkitError
from eofkit.methods import Kernel
from tests.helpers.planted import assert_same_modes, field
from tests.helpers.sources import WAVES, gridded, rows


@pytest.mark.parametrize("n", [30, 150])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf", "gamma": 0.3},
        {"kernel": "poly", "gamma": 0.2, "degree": 3, "coef0": 1},
        {"kernel": "poly", "gamma": 1, "degree": 2, "coef0": 0},
    ],
)
def test_modes_and_projections_agree_with_scikit_learn(options, n):
    decomposition = pytest.importorskip("sklearn.decomposition")
    whole = field(n=n + 10)
    modes = whole[:n].eof.fit(method=Kernel(**options), n_modes=4)
    x = rows((whole - whole[:n].mean("time")) * np.sqrt(modes.areas))
    peer = decomposition.KernelPCA(4, eigen_solver="dense", **options).fit(x[:n])
    np.testing.assert_allclose(modes.extras.kernel_eigenvalue, peer.eigenvalues_ / (n - 1))
    theirs = peer.transform(x) / np.sqrt(peer.eigenvalues_ / (n - 1))
    theirs *= np.sign((theirs[:n] * modes.pcs.values).sum(0))
    np.testing.assert_allclose(modes.pcs, theirs[:n], atol=1e-5)
    np.testing.assert_allclose(modes.project(whole[n:]), theirs[n:], atol=1e-5)


@pytest.mark.parametrize(
    "method", [Kernel("linear"), Kernel("poly", degree=1), Kernel("rbf", gamma=1e-10)]
)
def test_the_linear_kernel_and_its_limits_give_pca(method):
    data = field()
    assert_same_modes(data.eof.fit(method=method, n_modes=5), data.eof.fit(n_modes=5), 1e-6)


def test_maps_are_regressions_on_the_pcs():
    data = field()
    modes = data.eof.fit(method="kernel", n_modes=4)
    slopes = np.linalg.lstsq(modes.pcs.values, rows(data - data.mean("time")))[0]
    np.testing.assert_allclose(rows(modes.eofs), slopes, atol=1e-9)


def test_it_finds_a_radius_that_no_linear_mode_sees():
    rng = np.random.default_rng(0)
    radius, phase = rng.choice([1, 3], 200), rng.uniform(0, 2 * np.pi, 200)
    data = gridded(radius[:, None] * np.column_stack([np.cos(phase), np.sin(phase)]) @ WAVES[:2])

    def separates(modes):
        inner, outer = modes.pcs[radius == 1], modes.pcs[radius == 3]
        above, below = inner.min("time") > outer.max("time"), inner.max("time") < outer.min("time")
        return (above | below).any()

    assert separates(data.eof.fit(method="kernel"))
    assert not separates(data.eof.fit())


def test_a_variance_fraction_is_reached_and_more_modes_than_the_rank_are_refused():
    data = field(n=20, freq="YS")
    fractions = data.eof.fit(method="kernel", n_modes=0.9).variance_fraction
    assert fractions[:-1].sum() < 0.9 <= fractions.sum()
    assert len(data.eof.fit(method="kernel", n_modes="all")) == 19
    with pytest.raises(EofkitError, match="only 19 modes"):
        data.eof.fit(method="kernel", n_modes=20)


def test_maps_too_large_to_keep_give_modes_that_say_why_they_cannot_project():
    data = field(n=40, shape=(40, 80))
    with eofkit.set_options(memory="2MB"):
        modes = data.eof.fit(method="kernel", n_modes=2)
    assert_same_modes(modes, data.eof.fit(method="kernel", n_modes=2))
    with pytest.raises(EofkitError, match="too large to keep") as error:
        modes.project(data)
    with eofkit.set_options(memory=str(error.value).split('"')[-2]):
        assert data.eof.fit(method="kernel", n_modes=2).project(data).shape == (40, 2)


def test_bad_options_are_refused():
    with pytest.raises(EofkitError, match="Choose from 'rbf'"):
        Kernel("gaussian")
    with pytest.raises(EofkitError, match="degree"):
        Kernel("poly", degree=2.5)
    with pytest.raises(EofkitError, match="overflows"):
        field().eof.fit(method=Kernel("poly", gamma=1e30, degree=20))

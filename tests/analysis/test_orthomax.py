"""The array routines behind rotation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eofkit.analysis.orthomax import rotation
from eofkit.linalg.small import nearest_orthonormal
from tests.helpers.planted import draw


def criterion(loadings, weights, gamma):
    squares = abs(loadings) ** 2
    return (weights @ squares**2 - gamma * (weights @ squares) ** 2).sum()


@given(st.integers(0, 999), st.integers(2, 7), st.sampled_from([12, 300]), st.booleans())
def test_no_nearby_rotation_is_simpler(seed, k, p, is_complex):
    rng = np.random.default_rng(seed)
    loadings, weights = draw(rng, (p, k), is_complex), rng.dirichlet(np.ones(p))
    for kind, gamma in (("varimax", 1), ("quartimax", 0)):
        turn = rotation(loadings, kind, kaiser=False, weights=weights)
        np.testing.assert_allclose(turn.conj().T @ turn, np.eye(k), atol=1e-10)
        best = criterion(loadings @ turn, weights, gamma)
        for _ in range(20):
            nudge = nearest_orthonormal(np.eye(k) + 1e-3 * draw(rng, (k, k), is_complex))
            assert criterion(loadings @ turn @ nudge, weights, gamma) < best + 1e-9


@pytest.mark.parametrize("kind", ["varimax", "quartimax", "promax"])
@pytest.mark.parametrize("phase", [1, 1j])
def test_two_equal_centres_are_told_apart_from_their_sum_and_difference(kind, phase):
    loadings = np.repeat([[1, phase], [1, -phase]], 10, axis=0)
    turned = abs(loadings @ rotation(loadings, kind))
    np.testing.assert_allclose(np.sort(turned), np.tile([0, np.sqrt(2)], (20, 1)), atol=1e-6)


@pytest.mark.parametrize("kind", ["varimax", "quartimax", "promax"])
def test_a_row_of_weight_two_counts_as_two_rows(kind):
    rng = np.random.default_rng(1)
    loadings, counts = draw(rng, (40, 4)) ** 3, rng.integers(0, 4, 40)
    repeated = rotation(np.repeat(loadings, counts, axis=0), kind)
    np.testing.assert_allclose(rotation(loadings, kind, weights=counts), repeated, atol=1e-5)

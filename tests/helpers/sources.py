"""Planted patterns for the generalisations of PCA, and measures of how well they are found."""

import numpy as np
from scipy.linalg import subspace_angles

from tests.helpers.planted import on_grid

Y, X = np.mgrid[:16, :32]
WAVES = np.reshape(
    [
        np.sin(X * np.pi / 16) * np.cos(Y / 6),
        np.cos(X * np.pi / 8) * np.sin(Y / 5),
        np.cos(Y / 3) + 0 * X,
    ],
    (3, -1),
)


def gridded(values):
    """Rows of 512 values as maps from 60°S to 60°N."""
    return on_grid(np.reshape(values, (-1, 16, 32)), lat=np.linspace(-60, 60, 16))


def waves(seed=0, noise=0.2, n=120):
    """Three smooth patterns with Gaussian series about a mean of 280: with noise, and without."""
    rng = np.random.default_rng(seed)
    signal = 280 + rng.standard_normal((n, 3)) * [3, 2, 1] @ WAVES
    return signal + noise * rng.standard_normal(signal.shape), signal


def rows(array):
    return array.values.reshape(len(array), -1)


def angle(modes, truth=WAVES):
    """The largest angle, in degrees, between the leading patterns and the planted ones."""
    return np.degrees(subspace_angles(rows(modes.eofs)[: len(truth)].T, truth.T).max())


def worst_match(found, truth):
    """The correlation of the planted row that is found least well."""
    return np.abs(np.corrcoef(truth, found)[: len(truth), len(truth) :]).max(1).min()

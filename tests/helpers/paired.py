"""Fields that share modes, and the plain float64 calculation of their coupled modes."""

from types import SimpleNamespace

import numpy as np

from tests.helpers.planted import band_areas, on_grid


def pair(n=80, shapes=((6, 8), (5, 7)), seed=0, dtype="float64", noise=0.5, **grid):
    """Fields that share four series of falling strength, each with noise of its own."""
    rng = np.random.default_rng(seed)

    def draw(*shape):
        values = rng.standard_normal(shape)
        return values + 1j * rng.standard_normal(shape) if dtype.startswith("complex") else values

    series = draw(n, 4) * [4, 2.5, 1.5, 1]
    fields = []
    for shape, name in zip(shapes, "abcd", strict=False):
        size = int(np.prod(shape))
        own = draw(n, 12) / np.arange(1, 13) ** 0.5 @ draw(12, size) + draw(n, size) / 2
        values = (series + 0.3 * draw(n, 4)) @ draw(4, size) + noise * own + 280
        fields.append(on_grid(values.reshape(n, *shape).astype(dtype), name=name, **grid))
    return fields


def anomalies(field):
    values = field.values.reshape(len(field), -1)
    values = values.astype(np.result_type(values, float))
    return values - values.mean(0)


def roots(field):
    areas = band_areas(field).ravel()
    return np.sqrt(areas / areas.sum())


def dense(left, right, alpha=(1, 1), n_pca=(None, None), k=4, transform=None):
    """Whiten with explicit matrix powers, form the p×q cross-covariance, and take its SVD."""
    n, sides = len(left), []
    for field, power, count in zip((left, right), alpha, n_pca, strict=True):
        whole = cut = anomalies(field) * roots(field)
        if count:
            vectors = np.linalg.svd(whole, full_matrices=False)[2][:count]
            cut = whole @ vectors.conj().T @ vectors
        if transform:
            whole, cut = transform(whole), transform(cut)
        there = back = None
        if power != 1:
            values, vectors = np.linalg.eigh(cut.conj().T @ cut / (n - 1))
            values, vectors = values[-count:], vectors[:, -count:]
            there = vectors * values ** ((power - 1) / 2) @ vectors.conj().T
            back = vectors * values ** ((1 - power) / 2) @ vectors.conj().T
        white = cut if there is None else cut @ there
        sides.append(SimpleNamespace(whole=whole, cut=cut, white=white, back=back))
    x, y = sides
    u, sigma, vh = np.linalg.svd(x.white.conj().T @ y.white / (n - 1), full_matrices=False)
    for side, field, vectors in zip(sides, (left, right), (u[:, :k], vh[:k].conj().T), strict=True):
        scores = side.white @ vectors
        sizes = np.linalg.norm(scores, axis=0) / np.sqrt(n - 1)
        side.pcs, side.vectors = scores / sizes, vectors
        side.weighted = (vectors * sizes).conj().T
        side.weighted = side.weighted if side.back is None else side.weighted @ side.back
        side.eofs = side.weighted / roots(field)

    def squared(first, second):
        return np.linalg.norm(first.conj().T @ second / (n - 1)) ** 2

    total = squared(x.cut, y.cut)
    rest = [
        squared(*(side.cut - np.outer(side.pcs[:, j], side.weighted[j]) for side in sides))
        for j in range(k)
    ]
    return SimpleNamespace(
        sides=sides,
        singular_values=sigma[:k],
        total=total,
        fractions=np.maximum(1 - np.array(rest) / total, 0),
        correlations=(x.pcs.conj() * y.pcs).sum(0).real / (n - 1),
    )


def assert_matches(coupled, truth, tolerance=1e-6):
    """The statistics, and both fields' PCs and patterns up to one sign or phase for each mode."""
    close = np.testing.assert_allclose
    close(coupled.singular_values, truth.singular_values, rtol=min(tolerance, 1e-5))
    close(coupled.total_squared_covariance, truth.total, rtol=min(tolerance, 1e-5))
    close(coupled.squared_covariance_fraction, truth.fractions, atol=min(tolerance, 1e-5))
    close(coupled.pc_correlation, truth.correlations, atol=tolerance)
    phases = (truth.sides[0].pcs.conj() * coupled.left.pcs.values).sum(0)
    phases /= abs(phases)
    for found, side in zip(coupled.fields, truth.sides, strict=True):
        close(found.pcs, side.pcs * phases, atol=3 * tolerance)
        errors = found.eofs.values.reshape(len(coupled), -1) - side.eofs * phases.conj()[:, None]
        assert (
            np.linalg.norm(errors, axis=1) < tolerance * np.linalg.norm(side.eofs, axis=1)
        ).all()

"""Rotation to simple structure: orthomax (Kaiser, 1958) and promax (Hendrickson and White, 1964).

With row weights w that sum to 1, orthomax finds the unitary R for which B = loadings · R maximises
Σⱼ [Σᵢ wᵢ|Bᵢⱼ|⁴ − γ(Σᵢ wᵢ|Bᵢⱼ|²)²]. Varimax has γ = 1, and quartimax γ = 0.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eofkit.checks import check_choice, check_number
from eofkit.errors import warn
from eofkit.linalg.small import nearest_orthonormal
from eofkit.linalg.threads import serial_blas

KINDS = ("varimax", "quartimax", "promax")

_TOLERANCE = 1e-12  # The least gain in the criterion, relative to its largest possible value.
_STEPS, _ROUNDS = 400, 200
_MOST_FOR_MOMENTS = 24


def rotation(
    loadings: np.ndarray,
    kind: str = "varimax",
    *,
    kaiser: bool = True,
    weights: np.ndarray | None = None,
    power: float = 4,
) -> np.ndarray:
    """The k×k matrix T for which ``loadings @ T`` is simple. Its columns are in no set order.

    Series that go with the loadings turn by ``inv(T).T``. T is unitary except for promax, where it
    is scaled so that uncorrelated series of unit variance keep that variance.

    Parameters
    ----------
    loadings : p×k array, real or complex
    kind : {"varimax", "quartimax", "promax"}
    kaiser : bool
        Whether rows are brought to unit length while T is found.
    weights : p array, optional
        How much each row counts, such as its area. Rows of zeros then count for nothing.
    power : float
        The exponent of promax.
    """
    check_choice("rotation", kind, KINDS)
    check_number("power", power, 1, 10)
    rows = np.asarray(loadings, np.result_type(loadings, np.float64))
    rows = rows / (np.abs(rows).max() or 1.0)
    lengths = np.linalg.norm(rows, axis=1)
    # Without weights, rows of zeros count in the means, as they do in the textbook criterion.
    shares = np.ones(len(rows)) if weights is None else weights * (lengths > 0)
    used = (shares > 0) & (lengths > 0)
    if rows.shape[1] < 2 or not used.any():
        return np.eye(rows.shape[1], dtype=rows.dtype)
    rows = rows[used] / (lengths[used, None] if kaiser else 1)
    shares = shares[used] / shares.sum()
    with serial_blas():
        unitary = _orthomax(rows, shares, 0.0 if kind == "quartimax" else 1.0)
        return unitary @ _promax(rows @ unitary, shares, power) if kind == "promax" else unitary


def _orthomax(rows: np.ndarray, shares: np.ndarray, gamma: float) -> np.ndarray:
    """The rotation, by steps to the unitary matrix nearest the gradient and Jacobi rotations.

    The steps are cheap, but they can overshoot, and they rest at any stationary point: the EOFs
    of two equal centres of action are the criterion's minimum. Jacobi rotations get past both.
    """
    gradient_at = _gradient(rows, shares, gamma)
    least_gain = _TOLERANCE * (shares @ np.linalg.norm(rows, axis=1) ** 4)
    unitary = np.eye(rows.shape[1], dtype=rows.dtype)
    for _ in range(_ROUNDS):
        gradient = gradient_at(unitary)
        value = np.vdot(unitary, gradient).real
        for _ in range(_STEPS):
            trial = nearest_orthonormal(gradient)
            gradient = gradient_at(trial)
            gain = np.vdot(trial, gradient).real - value
            if gain > 0:
                unitary, value = trial, value + gain
            if gain <= least_gain / 10:
                break
        planes, gain = _jacobi_step(rows @ unitary, shares, gamma)
        if gain <= least_gain:
            return unitary
        unitary = unitary @ planes
    warn(
        f"The rotation of {rows.shape[1]} modes did not converge, so other rotations are about as "
        "simple as this one. Rotate fewer modes."
    )
    return unitary


def _gradient(
    rows: np.ndarray, shares: np.ndarray, gamma: float
) -> Callable[[np.ndarray], np.ndarray]:
    """R ↦ a quarter of the criterion's gradient, whose inner product with R is the criterion."""
    p, k = rows.shape

    def from_rows(unitary: np.ndarray) -> np.ndarray:
        rotated = rows @ unitary
        squares = (rotated * rotated.conj()).real
        squares -= gamma * (shares @ squares)
        return weighted @ (rotated * squares)

    def from_moments(unitary: np.ndarray) -> np.ndarray:
        pairs = (unitary.conj()[:, None] * unitary).reshape(k * k, k)
        return ((moments @ pairs).reshape(k, k, k) * unitary).sum(1)

    weighted = rows.conj().T * shares
    if k > _MOST_FOR_MOMENTS or k**3 > 4 * p:
        return from_rows
    # The criterion depends on the rows through their fourth moments alone: steps need no more.
    second = (weighted @ rows).ravel()
    moments = -gamma * np.outer(second, second)
    columns = np.ascontiguousarray(rows.T * shares**0.25)
    for start in range(0, p, 1024):
        part = columns[:, start : start + 1024]
        products = (part.conj()[:, None] * part).reshape(k * k, -1)
        moments += products @ products.T
    return from_moments


def _jacobi_step(rotated: np.ndarray, shares: np.ndarray, gamma: float) -> tuple[np.ndarray, float]:
    """The best rotations of disjoint pairs of columns, as one matrix, and the largest gain.

    For columns x and y, let v = (|x|² − |y|², 2 Re x̄y, 2 Im x̄y). A rotation turns |x|² − |y|² to
    u·v for a unit vector u, so the best u is the leading eigenvector of v's moment matrix.
    """
    k = rotated.shape[1]
    squares, weighted = np.abs(rotated) ** 2, rotated.conj() * shares[:, None]
    second = weighted.T @ rotated
    even = (squares.T * shares) @ squares
    odd = (weighted * squares).T @ rotated
    twice = (weighted * rotated.conj()).T @ rotated**2
    i, j = np.triu_indices(k, 1)
    mixed, pure = 2 * (odd[i, j] - odd[j, i].conj()), 2 * twice[i, j]
    moments = np.array([
        [even[i, i] + even[j, j] - 2 * even[i, j], mixed.real, mixed.imag],
        [mixed.real, 2 * even[i, j] + pure.real, pure.imag],
        [mixed.imag, pure.imag, 2 * even[i, j] - pure.real],
    ]).T  # fmt: skip
    cross = 2 * second[i, j]
    means = np.array([(second[i, i] - second[j, j]).real, cross.real, cross.imag]).T
    moments -= gamma * means[:, :, None] * means[:, None]
    values, vectors = np.linalg.eigh(moments)
    gains = (values[:, -1] - moments[:, 0, 0]) / 2
    planes, free = np.eye(k, dtype=rotated.dtype), np.ones(k, bool)
    for pair in np.argsort(-gains)[: np.count_nonzero(gains > 1e-3 * abs(gains.max()))]:
        both = [i[pair], j[pair]]
        if free[both].all():
            free[both] = False
            u = vectors[pair, :, -1] * np.copysign(1, vectors[pair, 0, -1])
            cos = np.sqrt((1 + u[0]) / 2)
            sin = (u[1] - 1j * u[2] if np.iscomplexobj(rotated) else u[1]) / (2 * cos)
            planes[np.ix_(both, both)] = [[cos, -np.conj(sin)], [sin, cos]]
    return planes, float(gains.max())


def _promax(simple: np.ndarray, shares: np.ndarray, power: float) -> np.ndarray:
    """The least-squares map from varimax loadings to a power of themselves."""
    target = simple * (np.abs(simple) / np.abs(simple).max(0)) ** (power - 1)
    weighted = simple.conj().T * shares
    oblique = np.linalg.solve(weighted @ simple, weighted @ target)
    return oblique * np.linalg.norm(np.linalg.inv(oblique), axis=1)

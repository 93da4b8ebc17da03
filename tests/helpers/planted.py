"""Synthetic fields with known answers, and the plain float64 calculation to check fits against."""

from types import SimpleNamespace

import numpy as np
import xarray as xr


def on_grid(values, *, lat=None, lon=None, start="1980-01-01", freq="MS", name="x", **time):
    """A time × lat × lon array as a monthly global field."""
    n, rows, columns = values.shape
    coords = {
        "time": xr.date_range(start, periods=n, freq=freq, **time),
        "lat": np.linspace(-90, 90, 2 * rows + 1)[1::2] if lat is None else np.asarray(lat),
        "lon": np.arange(columns) * 360 / columns if lon is None else np.asarray(lon),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name, {"units": "K"})


def draw(rng, shape, is_complex=False):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0)


def with_spectrum(values, n, shape, seed=0):
    """n maps whose anomalies have these singular values, before any weighting."""
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((n, len(values)))
    left = np.linalg.qr(left - left.mean(0))[0]
    right = np.linalg.qr(rng.standard_normal((np.prod(shape), len(values))))[0]
    return ((left * values) @ right.T).reshape(n, *shape)


def field(n=60, shape=(8, 12), seed=0, dtype="float64", mean=280.0, **grid):
    """A field with well-separated modes."""
    values = 30 / np.arange(1, min(n - 1, np.prod(shape)) + 1)
    values = with_spectrum(values * np.sqrt(n * np.prod(shape)) / 30, n, shape, seed)
    return on_grid((values + mean).astype(dtype), **grid)


def smooth_values(n, shape, slope=1.0, seed=0):
    """Maps with the Fourier amplitude (9 + k²)^−slope, which a sample of the cells foretells."""
    squared = np.add.outer(*(np.fft.fftfreq(size, 1 / size) ** 2 for size in shape))
    white = np.random.default_rng(seed).standard_normal((n, *shape))
    values = np.fft.ifft2(np.fft.fft2(white) * (9 + squared) ** -slope).real
    return values / values.std()


def band_areas(array):
    """Areas of an evenly spaced grid, in the shape of one map."""
    lat = np.radians(array.lat.values.astype(float))
    half = abs(lat[1] - lat[0]) / 2
    bands = np.sin(np.minimum(lat + half, np.pi / 2)) - np.sin(np.maximum(lat - half, -np.pi / 2))
    return np.repeat(bands[:, None], array.sizes["lon"], axis=1)


def lapack(values, areas=None, k=None, *, centre=True, standardize=False):
    """The design's definitions by a dense float64 SVD. Samples run along the first axis."""
    x = np.asarray(values).reshape(len(values), -1)
    x = x.astype(np.result_type(x, np.float64))
    used = ~np.isnan(x).any(0)
    x = x[:, used]
    x = x - x.mean(0) if centre else x
    a = (
        np.ones(x.shape[1])
        if areas is None
        else np.ravel(areas)[used] / np.ravel(areas)[used].sum()
    )
    s = np.sqrt((abs(x) ** 2).sum(0) / (len(x) - 1)) if standardize else 1
    u, sigma, vt = np.linalg.svd(x * np.sqrt(a) / s, full_matrices=False)
    pcs = u[:, :k] * np.sqrt(len(x) - 1)
    eigenvalues = sigma**2 / (len(x) - 1)
    return SimpleNamespace(
        eigenvalues=eigenvalues[:k],
        spectrum=eigenvalues,
        fractions=eigenvalues[:k] / eigenvalues.sum(),
        eigenvectors=vt[:k],
        pcs=pcs,
        eofs=pcs.conj().T @ x / (len(x) - 1),
        anomalies=x,
        used=used,
    )


def assert_promise(modes, truth):
    """The accuracy promise: eigenvalues to 1e-5, and separated eigenvectors to 1e-3."""
    found = modes.eigenvectors.values.reshape(len(modes), -1)[:, truth.used]
    spectrum = np.concatenate([[np.inf], truth.spectrum, [0]])
    for i, value in enumerate(modes.eigenvalues.values):
        if truth.spectrum[i] < 1e-8 * truth.spectrum[0]:
            break
        assert abs(value / truth.spectrum[i] - 1) < 1e-5, f"eigenvalue {i + 1}"
        if min(spectrum[i] - spectrum[i + 1], spectrum[i + 1] - spectrum[i + 2]) > 0.01 * value:
            overlap = np.vdot(truth.eigenvectors[i], found[i])
            error = np.linalg.norm(found[i] - truth.eigenvectors[i] * overlap / abs(overlap))
            assert error < 1e-3, f"eigenvector {i + 1}"


def assert_same_modes(first, second, atol=1e-7):
    """Equal eigenvalues, PCs and maps, signs included, whatever the order of the coordinates."""
    np.testing.assert_allclose(first.eigenvalues, second.eigenvalues, rtol=max(atol / 10, 1e-9))
    np.testing.assert_allclose(first.pcs, second.pcs.transpose(*first.pcs.dims), atol=atol)
    other = second.eofs.reindex_like(first.eofs).transpose(*first.eofs.dims)
    np.testing.assert_allclose(first.eofs, other, atol=atol * float(abs(other).max()))


def assert_parallel(ours, theirs, atol):
    """Each mode's vector is the same, up to a factor."""
    for one, other in zip(ours.values, theirs.transpose(*ours.dims).values, strict=True):
        cosine = abs(np.vdot(one, other)) / np.linalg.norm(one) / np.linalg.norm(other)
        assert 1 - cosine < atol


def correlation(first, second):
    return float(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])

"""Gap filling, the exponential families, NMF and factor analysis."""

import contextlib
import io
import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage, special

import eofkit
from benchmarks.fields import labelled, red_noise
from benchmarks.harness import case

MODES = 10


def _flat(array):
    return np.asarray(array).reshape(len(array), -1)


def _latent(setting):
    values = red_noise(setting.shape, mean=0.0).values
    return values / values.std()


def _gappy(setting):
    """A field, and the same with 30% of it under clouds."""
    # Like daily sea temperatures: pyDINEOF breaks down on monthly pressures.
    truth = red_noise(setting.shape, mean=20.0, deviation=1.0)
    truth["time"] = xr.date_range("2000-01-01", periods=len(truth))
    noise = np.random.default_rng(1).standard_normal(setting.shape, "float32")
    clouds = ndimage.gaussian_filter(noise, (0, 3, 3), mode="wrap")
    return truth, truth.where(clouds < np.quantile(clouds, 0.7))


@case("fill", targets={"pyDINEOF": 2})
def fill(setting):
    truth, gappy = _gappy(setting)
    data = setting.given(gappy)

    def error(filled):
        return np.sqrt(((filled - truth).where(gappy.isnull()) ** 2).mean())

    def peer():
        import pydineof

        with contextlib.redirect_stdout(io.StringIO()):
            return pydineof.run_2D(gappy, gappy.notnull().any("time"), ncv=11, seed=0)

    return {"eofkit": (lambda: eofkit.fill(data).compute(), error), "pyDINEOF": (peer, error)}


@case("fit_with_gaps")
def fit_with_gaps(setting):
    data = setting.given(_gappy(setting)[1])
    return {"eofkit": lambda: eofkit.fit(data, n_modes=MODES, missing="fill").eofs}


def _ours(setting, values, method):
    """Unweighted, as the peers are, so that all minimise the same objective."""
    data = setting.given(labelled(values.astype("float32")))

    def run():
        modes = eofkit.fit(data, n_modes=MODES, method=method, weights=None)
        series, maps, extras = modes.pcs.values, _flat(modes.eofs), modes.extras
        if "intercept" in extras:
            series = np.column_stack([np.ones(len(series)), series])
            maps = np.vstack([extras.intercept.values.ravel(), maps])
        return series, maps, extras

    return run


def _glmpca(values, family):
    from glmpca.glmpca import glmpca

    np.random.seed(0)  # noqa: NPY002  It draws from the global generator.
    found = glmpca(_flat(values).T.astype(float), MODES, family, sz=np.ones(len(values)))
    series = np.column_stack([np.ones(len(values)), found["factors"]])
    return series, np.hstack([found["coefX"], found["loadings"]]).T


def _product(result):
    return result[0].astype(float) @ result[1]


def _squared_error(values, result):
    return np.mean((_flat(values) - _product(result)) ** 2)


@case("poisson", targets={"glmpca": 2})
def poisson(setting):
    counts = np.random.default_rng(1).poisson(np.exp(0.5 + 0.7 * _latent(setting)))

    def deviance(result):
        return 2 * special.kl_div(_flat(counts), np.exp(_product(result))).mean()

    return {
        "eofkit": (_ours(setting, counts, "poisson"), deviance),
        "glmpca": (partial(_glmpca, counts, "poi"), deviance),
    }


@case("bernoulli", targets={"glmpca": 2})
def bernoulli(setting):
    events = np.random.default_rng(1).random(setting.shape) < special.expit(2 * _latent(setting))

    def deviance(result):
        return -2 * special.log_expit(_product(result) * (2 * _flat(events) - 1)).mean()

    return {
        "eofkit": (_ours(setting, events, "bernoulli"), deviance),
        "glmpca": (partial(_glmpca, events, "bern"), deviance),
    }


@case("gamma")
def gamma(setting):
    amounts = np.random.default_rng(1).gamma(2, np.exp(0.7 * _latent(setting)))
    return {"eofkit": _ours(setting, amounts, "gamma")}


@case("gaussian", targets={"scikit-learn": 2})
def gaussian(setting):
    values = _latent(setting)
    values -= values.mean(0)  # The score then needs no intercepts.

    def peer():
        from sklearn.decomposition import PCA

        model = PCA(MODES, random_state=0)
        return model.fit_transform(_flat(values)), model.components_

    error = partial(_squared_error, values)
    return {"eofkit": (_ours(setting, values, "gaussian"), error), "scikit-learn": (peer, error)}


@case("nmf", targets={"scikit-learn": 2})
def nmf(setting):
    values = np.exp(0.7 * _latent(setting))

    def peer():
        from sklearn.decomposition import NMF

        model = NMF(MODES, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            return model.fit_transform(_flat(values)), model.components_

    error = partial(_squared_error, values)
    return {"eofkit": (_ours(setting, values, "nmf"), error), "scikit-learn": (peer, error)}


@case("factor", targets={"scikit-learn": 2})
def factor(setting):
    values = _latent(setting)
    ours, share = _ours(setting, values, "factor"), 1 - 1 / len(values)

    def run():
        _, loadings, extras = ours()
        return loadings * np.sqrt(share), extras.noise_variance.values.ravel() * share

    def peer():
        from sklearn.decomposition import FactorAnalysis

        model = FactorAnalysis(MODES, random_state=0).fit(_flat(values))
        return model.components_, model.noise_variance_

    def deviance(result):
        """Twice the negative log likelihood of a value, by Woodbury's identity."""
        loadings, noise = (np.asarray(part, float) for part in result)
        x = _flat(values) - _flat(values).mean(0, float)
        inner, scores = np.eye(MODES) + loadings / noise @ loadings.T, loadings / noise @ x.T
        squares = (x**2 / noise).sum() - (scores * np.linalg.solve(inner, scores)).sum()
        logs = np.log(2 * np.pi * noise).sum() + np.linalg.slogdet(inner)[1]
        return (logs + squares / len(x)) / len(noise)

    return {"eofkit": (run, deviance), "scikit-learn": (peer, deviance)}


@case("probabilistic_pca", targets={"scikit-learn": 2})
def probabilistic_pca(setting):
    values = _latent(setting)

    def peer():
        from sklearn.decomposition import PCA

        return PCA(MODES, random_state=0).fit_transform(_flat(values))

    method = eofkit.methods.Factor(noise="uniform")
    return {"eofkit": _ours(setting, values, method), "scikit-learn": peer}

"""A user's method, written with the public names alone."""

import dataclasses

import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError
from eofkit.methods import EOF, Extra, Factors, Method, Problem
from tests.helpers.planted import assert_same_modes, field


def problem_of(data, **options):
    seen = []

    class Watched(EOF):
        def fit(self, problem):
            seen.append(problem)
            return problem.eofs()

    data.eof.fit(method=Watched(), n_modes=1, anomaly="mean", **options)
    assert isinstance(seen[0], Problem)
    return seen[0]


@pytest.mark.parametrize(
    ("times", "options", "days"),
    [
        ({"freq": "6h"}, {}, 0.25),
        ({"freq": "D"}, {}, 1),
        ({"freq": "D", "calendar": "360_day"}, {}, 1),
        ({"freq": "MS"}, {}, 365.25 / 12),
        ({"freq": "MS", "calendar": "360_day"}, {}, 30),
        ({"freq": "MS"}, {"season": "DJF"}, 365.25),
    ],
)
def test_the_problem_knows_the_time_step(times, options, days):
    assert problem_of(field(120, **times), **options).time_step == pytest.approx(days, rel=3e-3)


def test_the_time_step_is_not_stretched_by_the_gaps_between_winters():
    daily = field(1200, freq="D")
    winters = daily.sel(time=daily.time.dt.season == "DJF")
    assert problem_of(winters).time_step == pytest.approx(1, rel=3e-3)


def test_samples_without_dates_have_no_time_step():
    assert np.isnan(problem_of(field().drop_vars("time")).time_step)


def test_the_problem_knows_the_member_and_time_of_each_row():
    members = xr.concat([field(5, seed=seed) for seed in range(3)], "member")
    members[1, 2] = np.nan
    problem = problem_of(members, dim=("member", "time"))
    assert problem.members.tolist() == [0] * 5 + [1] * 4 + [2] * 5
    assert problem.steps.tolist() == [0, 1, 2, 3, 4, 0, 1, 3, 4, 0, 1, 2, 3, 4]
    assert problem_of(field(5)).members.tolist() == [0] * 5


@dataclasses.dataclass(frozen=True)
class PlainSVD(Method):
    """EOFs by numpy. Its details and state use words that eofkit has for its own results."""

    name = "plain_svd"
    tests = ("north",)

    def fit(self, problem):
        values, count = problem.anomalies.to_numpy(), problem.count
        left, sizes, _ = np.linalg.svd(values * problem.weights, full_matrices=False)
        degrees = len(values) - 1
        pcs = left[:, :count] * np.sqrt(degrees)
        return Factors(
            pcs,
            pcs.T @ values / degrees,
            sizes[:count] ** 2 / degrees,
            problem.total_variance,
            extras={"singular_value": Extra(("mode",), sizes[:count], "Singular value")},
            state={"means": np.ones(values.shape[1]), "deviance_weights": values[0] ** 2},
            details={"rotation": "none", "fields": "3"},
        )


@pytest.mark.parametrize("reloaded", [False, True])
def test_details_and_state_steer_no_result(reloaded):
    data = field()
    own, usual = (data.eof.fit(method=method, n_modes=3) for method in (PlainSVD(), "eof"))
    own = eofkit.load(own.to_dataset()) if reloaded else own
    assert "rotation=none, fields=3" in repr(own)
    assert own.extras.singular_value.dims == ("mode",)
    assert_same_modes(own, usual)
    np.testing.assert_allclose(own.north().error, usual.north().error)
    oblique = [modes.rotate(kind="promax") for modes in (own, usual)]
    assert_same_modes(*oblique)
    np.testing.assert_allclose(*(modes.reconstruct(anomalies=True) for modes in oblique), atol=1e-9)
    with pytest.raises(EofkitError, match="before rotating"):
        eofkit.load(oblique[0].to_dataset()).north()


def test_the_details_of_a_coupled_fit_steer_no_result():
    coupled = eofkit.multi_cca([field(seed=0) + field(seed=seed) for seed in (1, 2, 3)], n_modes=3)
    fit = coupled.left._fit
    bare = dataclasses.replace(fit, factors=dataclasses.replace(fit.factors, details={}))
    xr.testing.assert_identical(eofkit.Modes(bare).reconstruct(), coupled.left.reconstruct())
    with pytest.raises(EofkitError, match="needs a pair"):
        _ = coupled.total_squared_covariance


def test_too_many_modes_get_advice_that_the_method_takes():
    with pytest.raises(EofkitError, match=r"Ask for at most \d+ modes\.$"):
        field().eof.fit(method="ica", n_modes=500)

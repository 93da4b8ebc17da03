"""The array routines behind the tests of correlations."""

import numpy as np
from scipy import stats

from eofkit.analysis import pvalues
from tests.helpers.planted import draw


def test_p_values_and_discovery_rates_agree_with_scipy():
    rng = np.random.default_rng(0)
    x = draw(rng, (30, 1))
    found = stats.pearsonr(x, draw(rng, (30, 50)) + 0.3 * x, axis=0)
    p = pvalues.correlation_pvalues(np.append(found.statistic, np.nan), 30)
    np.testing.assert_allclose(p, np.append(found.pvalue, np.nan), rtol=1e-8)
    expected = np.append(stats.false_discovery_control(found.pvalue), np.nan)
    np.testing.assert_allclose(pvalues.false_discovery_rates(p), expected, rtol=1e-8)

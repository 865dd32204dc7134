"""The fused E-step of Gaussian regressions gives what the plain one does."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from daskem.core.rows import Rows
from daskem.families import Regression
from daskem.families.regression.distributions import RegressionParams

pytestmark = pytest.mark.usefixtures("either_backend")
LOG_WEIGHTS = np.log([0.2, 0.3, 0.5])


@pytest.mark.parametrize(("p", "shift"), [(0, 0), (1, 0), (3, 1e8), (12, 0)])
def test_it_gives_the_likelihood_and_each_components_weighted_moments(p, shift):
    rng = np.random.default_rng(0)
    x, offset = rng.normal(shift, 1, (500, p)), rng.normal(size=(500, 1))
    y, weights = rng.normal(size=(500, 1)), rng.random(500)
    slopes = rng.normal(size=(3, p)) / 2
    params = RegressionParams(-shift * slopes.sum(axis=1), slopes, np.array([0.5, 1, 4]))
    family = Regression(0, range(1, 1 + p), offset=1 + p)
    rows = Rows(y, {"predictors": x, "offset": offset})
    result = family.summarize(params, LOG_WEIGHTS, rows, weights)

    means = (x - shift) @ slopes.T + offset
    joint = norm.logpdf(y, means, np.sqrt(params.variances)) + LOG_WEIGHTS
    tolerance = 1e-6 if shift else 1e-11  # an intercept near 1e8 is itself rounded
    assert result.score == pytest.approx(weights @ logsumexp(joint, axis=1), rel=tolerance)
    columns = np.hstack([x - shift, y - offset])
    for k, resp in enumerate(weights * softmax(joint, axis=1).T):
        scatter = resp.sum() * np.cov(columns.T, aweights=resp, bias=True)
        np.testing.assert_allclose(result.stats.scatter[k], scatter, atol=100 * tolerance)


def test_components_whose_rows_lie_far_apart_are_left_to_the_plain_e_step():
    rng = np.random.default_rng(0)
    x = rng.normal(1e6 * (np.arange(300) % 3))[:, None]
    rows = Rows(rng.normal(100 * (np.arange(300) % 3)[:, None]), {"predictors": x})
    params = RegressionParams(np.array([0.0, 100, 200]), np.zeros((3, 1)), np.ones(3))
    assert Regression(0, [1]).summarize(params, LOG_WEIGHTS, rows, None) is None

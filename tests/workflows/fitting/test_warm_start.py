"""Warm starts of single iterations add up, with the default search and acceleration."""

import numpy as np
import pytest
from sklearn.base import clone

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (GaussianMixture(3), 400),
        (GaussianMixture(3), 200_000),
        (BayesianGaussianMixture(4), 400),
        (SoftKMeans(3), 400),
        (Mixture(families.Gamma(), 3), 400),
    ],
    ids=["gaussian", "sampled", "bayesian", "k-means", "gamma"],
)
def test_one_iteration_twice_is_two_iterations(model, n):
    X = np.random.default_rng(0).uniform(1, 2, (n, 2))
    once = clone(model).set_params(max_iter=2, random_state=0).fit(X)
    twice = clone(model).set_params(max_iter=1, warm_start=True, random_state=0).fit(X).fit(X)
    assert once.n_iter_ == 2
    np.testing.assert_allclose(twice.predict_proba(X[:50]), once.predict_proba(X[:50]), atol=1e-10)

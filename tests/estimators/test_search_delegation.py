"""A search stands in for its winner."""

import inspect

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, MixtureSearch, families
from tests.helpers import blobs

X = blobs(150)[0]
ESTIMATORS = [GaussianMixture(), BayesianGaussianMixture(), Mixture(families.StudentT())]


def public_methods(estimator):
    names = (name for name in dir(type(estimator)) if not name.startswith("_"))
    return {name for name in names if callable(getattr(estimator, name, None))}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_a_search_has_just_the_methods_of_its_estimator(estimator):
    search = MixtureSearch(estimator, {"n_components": [2, 3]})
    assert public_methods(search) == public_methods(estimator)
    for name in public_methods(estimator) - set(dir(BaseEstimator)):
        ours, theirs = getattr(search, name), getattr(estimator, name)
        assert list(inspect.signature(ours).parameters) == list(
            inspect.signature(theirs).parameters
        )
    with pytest.raises(NotFittedError):
        search.bic(X)


def test_the_methods_of_a_fitted_search_are_its_winners():
    estimator = GaussianMixture(search=False, random_state=0)
    search = MixtureSearch(estimator, {"n_components": [1, 3, 5]}).fit(X)
    winner = search.best_estimator_
    incomplete = np.where(np.eye(3), np.nan, X[:3])
    np.testing.assert_array_equal(search.impute(incomplete), winner.impute(incomplete))
    np.testing.assert_array_equal(search.marginal([2, 0]).means_, winner.means_[:, [2, 0]])
    conditional = search.condition(X[:, :2], columns=[0, 1])
    np.testing.assert_array_equal(conditional.mean, winner.condition(X[:, :2], [0, 1]).mean)
    assert search.partial_fit(X).calibrate(X) is search
    assert (search.n_rows_, winner.n_batches_) == (300, 2)

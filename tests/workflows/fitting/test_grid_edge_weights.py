"""A search whose winner is the largest says so if whole weights multiplied the sample size."""

import numpy as np
import pytest

from daskem import GaussianMixture, MixtureSearch
from daskem.errors import GridEdgeWarning

X = np.random.default_rng(0).normal(np.repeat([[0], [9]], 50, axis=0))


@pytest.mark.parametrize(
    ("weight", "effective_size", "text"),
    [
        (800, None, "100 rows counted as 80,000 observations.*divide them by their mean"),
        (800.5, None, "large real data"),
        (800, 500, "large real data"),
    ],
)
def test_the_warning_names_the_cause(weight, effective_size, text):
    estimator = GaussianMixture(random_state=0, search=False)
    search = MixtureSearch(estimator, {"n_components": [1, 2]}, effective_size=effective_size)
    with pytest.warns(GridEdgeWarning, match=text):
        search.fit(X, sample_weight=np.full(100, weight))

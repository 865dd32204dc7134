"""The moments of each column within each component."""

import numpy as np
from scipy.stats import kurtosis

from daskem.model.columns.summary import ColumnSummary, Features


def test_many_small_components_get_their_own_moments():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(120).repeat(rng.choice([0, 4, 5, 9], 120)))
    values = rng.normal(size=(len(labels), 700)) + labels[:, None]
    ones = np.ones(120)
    found = ColumnSummary.of(values, labels, Features(700, {}), shares=ones / 120, sizes=ones)
    for k in np.unique(labels):
        own = values[labels == k]  # which are too few to be winsorized
        np.testing.assert_allclose(found.means[k], own.mean(axis=0), atol=1e-12)
        np.testing.assert_allclose(found.variances[k], own.var(axis=0))
        np.testing.assert_allclose(found.kurtoses[k], kurtosis(own, fisher=False))
    assert not found.variances[np.bincount(labels, minlength=120) == 0].any()

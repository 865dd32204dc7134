import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskem
from daskem import GaussianMixture
from daskem.errors import ArgumentError, DataError
from daskem.families.elliptical.decomposed import STRUCTURES
from tests.helpers import as_matrices, blobs, host, ragged

X = blobs(1000, d=4, gap=2)[0] @ np.triu(np.ones((4, 4)))
kinds = pytest.mark.parametrize("kind", STRUCTURES)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(kind, data=X):
    model = GaussianMixture(3, covariance_type=kind, random_state=0, max_iter=5).fit(data)
    return model, as_matrices(model.covariances_, kind, 3, 4)


def textbook(model, matrices, x, given):
    """Return the weights, means and covariances of the other columns at one row."""
    rest, parts = [j for j in range(4) if j not in given], []
    for weight, mean, matrix in zip(model.weights_, model.means_, matrices, strict=True):
        inner, cross = matrix[np.ix_(given, given)], matrix[np.ix_(rest, given)]
        gain = cross @ np.linalg.inv(inner)
        density = weight * stats.multivariate_normal(mean[given], inner).pdf(x)
        spread = matrix[np.ix_(rest, rest)] - gain @ cross.T
        parts.append((density, mean[rest] + gain @ (x - mean[given]), spread))
    densities, means, spreads = map(np.array, zip(*parts, strict=True))
    return densities / densities.sum(), means, spreads


@pytest.mark.slow
@kinds
def test_a_marginal_scores_as_the_whole_does_with_missing_values(kind, tmp_path):
    model, _ = fitted(kind)
    model.marginal([3, 1]).save(tmp_path / "m.npz")
    expected = model.score_samples(X * [np.nan, 1, np.nan, 1])
    np.testing.assert_allclose(
        daskem.load(tmp_path / "m.npz").score_samples(X[:, [3, 1]]), expected
    )


@pytest.mark.slow
@kinds
def test_conditioning_and_imputing_follow_the_formulas(kind):
    (model, matrices), rows = fitted(kind), X[:20, [3, 1]]
    found, filled = (
        model.condition(ragged(rows), [3, 1]),
        model.impute(ragged(X[:20] * [np.nan, 1, np.nan, 1])),
    )
    assert all(isinstance(a, da.Array) for a in (found.mean, found.means, found.weights, filled))
    weights, means, spreads = map(
        np.array, zip(*(textbook(model, matrices, x, [3, 1]) for x in rows), strict=True)
    )
    mean = np.einsum("nk,nkj->nj", weights, means)
    second = np.einsum("nk,nkj->nj", weights, means**2 + np.diagonal(spreads, axis1=2, axis2=3))
    expected = {"weights": weights, "means": means, "covariances": spreads[0], "mean": mean}
    for name, value in (expected | {"variance": second - mean**2}).items():
        np.testing.assert_allclose(host(getattr(found, name)), value, atol=1e-9, err_msg=name)
    np.testing.assert_allclose(host(filled)[:, [0, 2]], mean, atol=1e-9)
    np.testing.assert_array_equal(host(filled)[:, [3, 1]], rows)


def test_columns_go_by_name_and_blank_rows_get_the_mean(device):
    table = pd.DataFrame(X, columns=list("abcd"))
    model = fitted("full", table)[0].set_params(device=device)
    found = model.condition(table[["d", "b"]])
    assert found.columns == ["a", "c"]
    np.testing.assert_array_equal(found.mean, model.condition(X[:, [3, 1]], ["d", "b"]).mean)
    np.testing.assert_allclose(model.impute(table[:1] * np.nan).iloc[0], X.mean(axis=0))
    assert np.isnan(model.condition([[1, np.nan]], [0, 1]).mean).all()
    with pytest.raises(ArgumentError, match="no column 'e'"):
        model.marginal(["e"])
    with pytest.raises(DataError, match="3 features"):
        model.condition(X[:, :3], [0, 1])

"""Fill values that nobody masked, and other values that are not what they seem."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, families, priors
from daskem.errors import DataError
from tests.estimators.kinds import Kind
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::daskem.errors.DegenerateFitWarning"
)
X, LABELS, CENTRES = blobs(1500)
KINDS = [
    *(Kind("gaussian", covariance) for covariance in ("full", "tied", "diag", "spherical")),
    *(Kind(estimator, "full") for estimator in ("student", "bayesian")),
    *(Kind(estimator, "spherical") for estimator in ("soft", "hard")),
]


def filled(rows, value, n=30, columns=slice(None)):
    rows = rows.copy()
    rows[:n, columns] = value
    return rows


def assert_clusters_found(model, rows, n=30):
    assert adjusted_rand_score(LABELS[n:], model.predict(rows[n:])) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("value", [-9999, 1e15, 1e20, 9.96921e36, -3.4028235e38])
@pytest.mark.parametrize(
    ("n", "columns"), [(30, slice(None)), (30, 0), (900, slice(None))], ids=str
)
def test_they_get_a_component_and_leave_the_rest_alone(kind, value, n, columns):
    model = kind.fit(rows := filled(X, value, n, columns), 4, max_iter=20)
    assert_clusters_found(model, rows, n)
    own = np.unique(model.predict(rows[n:]))
    if kind.estimator != "bayesian":  # whose prior moves them
        np.testing.assert_allclose(np.sort(kind.means(model)[own], axis=0), CENTRES, atol=0.25)
    if not kind.kmeans and kind.estimator != "bayesian" and kind.covariance != "tied":
        np.testing.assert_allclose(kind.variances(model)[own], 1, atol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize(
    "model",
    [
        BayesianGaussianMixture(n_components=10),
        GaussianMixture(4, prior=priors.NormalInverseWishart()),
    ],
    ids=["variational", "mode"],
)
def test_they_do_not_widen_a_default_prior(model, n):
    assert_clusters_found(model.set_params(random_state=0).fit(rows := filled(X, -9999, n)), rows)


@pytest.mark.slow
@pytest.mark.parametrize("value", [-9999, 1e9])
@pytest.mark.parametrize("n", [30, 70])
def test_a_noise_component_takes_them(value, n):
    model = GaussianMixture(3, noise=True, random_state=0).fit(rows := filled(X, value, n))
    assert model.noise_weight_ == pytest.approx(n / len(X), rel=0.05)
    assert_clusters_found(model, rows, n)


@pytest.mark.parametrize("n", [1, 5, 30])
@pytest.mark.parametrize(
    "family",
    [families.Poisson(), families.NegativeBinomial()],
    ids=["poisson", "negative binomial"],
)
def test_the_largest_int32_among_counts(family, n):
    counts = np.random.default_rng(1).poisson(np.array([2, 20, 60])[LABELS, None], (1500, 3))
    rows = filled(counts, 2**31 - 1, n, 0)
    assert_clusters_found(Mixture(family, 4, random_state=0).fit(rows), rows)
    with pytest.raises(DataError, match=r"up to 1e12.*column 0 holds 9.* at row 0"):
        Mixture(family, 4).fit(filled(counts, 2**63 - 1, n, 0))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_column_that_is_constant_but_for_rounding(kind):
    rows = np.column_stack([X, np.random.default_rng(0).choice([0.3, 0.1 + 0.2], len(X))])
    assert_clusters_found(kind.fit(rows), rows)


def test_a_prior_does_not_swamp_weights_that_add_up_to_one():
    model = BayesianGaussianMixture(n_components=3, random_state=0)
    assert_clusters_found(model.fit(X, sample_weight=np.full(1500, 1 / 1500)), X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflow_is_named():
    with pytest.raises(DataError, match=r"overflow.* Rescale X or sample_weight"):
        GaussianMixture(3).fit(X * 1e140, sample_weight=np.full(1500, 1e100))


@pytest.mark.parametrize("cell", [b"c", 10**400], ids=["bytes", "huge"])
def test_a_cell_that_is_neither_text_nor_a_float_is_named(cell):
    table = pd.DataFrame({"a": pd.Series([cell, "x", "y"] * 5, dtype=object)})
    with pytest.raises(DataError, match="column 'a' holds something else"):
        Mixture(families.Categorical(), 2).fit(table)


def test_columns_of_one_name_are_refused_at_the_fit():
    with pytest.raises(DataError, match="several columns named 'a'"):
        GaussianMixture(3).fit(pd.DataFrame(X, columns=list("aab")))

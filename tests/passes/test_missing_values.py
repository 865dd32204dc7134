import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans
from daskem import families as f
from daskem.errors import DataError
from tests.families.catalogue import CASES, WEIGHTS
from tests.helpers import COVARIANCE_TYPES, as_matrices, blobs, host, ragged, start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def punched(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def observed_scores(X, weights, means, covariances, dof=None):
    """Each row's likelihood over its own columns, by SciPy."""
    scores = np.zeros(len(X))
    for seen in np.unique(~np.isnan(X), axis=0):
        if seen.any():
            rows = (~np.isnan(X) == seen).all(axis=1)
            parts = [
                (m[seen], c[np.ix_(seen, seen)]) for m, c in zip(means, covariances, strict=True)
            ]
            laws = [
                stats.multivariate_t(*p, dof) if dof else stats.multivariate_normal(*p)
                for p in parts
            ]
            joint = np.column_stack([law.logpdf(X[rows][:, seen]) for law in laws])
            scores[rows] = logsumexp(joint, axis=1, b=weights)
    return scores


@pytest.mark.slow
@pytest.mark.parametrize("dof", [None, 4], ids=["gaussian", "student t"])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_fit_is_a_direct_optimisation_of_the_observed_likelihood(kind, dof):
    mixing = np.array([[1, 0.6, 0], [0, 1, -0.5], [0, 0, 1]])
    X = punched(blobs(200, k=2, gap=3)[0] @ mixing)
    free = np.tri(3, dtype=bool) if kind == "full" else np.eye(3, dtype=bool)

    def unpack(theta):
        roots = np.zeros((2, 3, 3))
        roots[:, free] = theta[7:].reshape(2, -1)
        return stats.logistic.cdf([theta[0], -theta[0]]), theta[1:7].reshape(2, 3), roots @ roots.mT

    guess = np.concatenate([[0, 0, 0, 0, 3, 4.8, 1.5], np.tile(np.eye(3)[free], 2)])
    best = optimize.minimize(lambda theta: -observed_scores(X, *unpack(theta), dof).sum(), guess)
    family = f.StudentT(dof, kind) if dof else f.Gaussian(kind)
    model = Mixture(family, 2, random_state=0, tol=1e-13).fit(ragged(X))
    order, (weights, means, covariances) = np.argsort(model.params_.means[:, 0]), unpack(best.x)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)
    np.testing.assert_allclose(model.weights_[order], weights, atol=1e-4)
    np.testing.assert_allclose(model.params_.means[order], means, atol=1e-4)
    found = as_matrices(model.params_.covariances, kind, 2, 3)[order]
    np.testing.assert_allclose(found, covariances, atol=1e-4)


@pytest.mark.parametrize("kind", [*COVARIANCE_TYPES, "VEV"])
@pytest.mark.parametrize(("d", "k", "share"), [(1, 2, 0.3), (5, 11, 0.3), (40, 2, 0.6)])
def test_scores_are_marginal_densities(kind, d, k, share, device):
    rng = np.random.default_rng(0)
    full = blobs(1000, d, k, gap=1)[0] @ (np.eye(d) + rng.normal(size=(d, d)) / d) + 1e6
    model = GaussianMixture(k, covariance_type=kind, random_state=0, max_iter=2, device=device)
    X = punched(full, share)[:60]
    matrices = as_matrices(model.fit(full).covariances_, kind, k, d)
    expected = observed_scores(X, model.weights_, model.means_, matrices)
    expected[np.isnan(X).all(axis=1)] = np.nan
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-9)
    assert model.score(X) == pytest.approx(np.nanmean(expected), rel=1e-9)


INDEPENDENT = ["poisson", "negative binomial", "bernoulli", "binomial", "exponential", "gamma"]
INDEPENDENT += ["beta", "log-normal", "hurdle", "weibull", "zero-inflated poisson"]


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_columns_are_fitted_to_their_observed_values(name):
    family, X = CASES[name].family, punched(CASES[name].rows(500))
    model = Mixture(family, tol=1e-13).fit(X)
    alone = [Mixture(family, tol=1e-13).fit(x[~np.isnan(x), None]).log_likelihood_ for x in X.T]
    assert model.log_likelihood_ == pytest.approx(sum(alone), rel=1e-9)
    mixture = Mixture(family, 2, params_init=CASES[name].truth, weights_init=WEIGHTS).fit(X)
    assert np.diff(mixture.history_).min() > -1e-12


@pytest.mark.parametrize("name", ["multinomial", "dirichlet", "von mises-fisher"])
def test_any_other_family_refuses_by_name_but_can_omit(name):
    X, family = CASES[name].rows(100).astype(float), CASES[name].family
    X[3], X[40, 1] = np.nan, np.nan
    with pytest.raises(
        DataError, match=f"{type(family).__name__} cannot marg.*column 1 holds NaN at row 40"
    ):
        Mixture(family, 2).fit(X)
    assert Mixture(family, 2, missing="omit").fit(X).n_omitted_ == 2


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture, SoftKMeans])
def test_separated_clusters_are_found_through_many_missing_values(estimator, device):
    X, labels, _ = blobs()
    X = punched(X.astype("float32"), 0.4)
    model = estimator(3, random_state=0, device=device).fit(ragged(X))
    found, blank = host(model.predict(ragged(X))), np.isnan(X).all(axis=1)
    assert adjusted_rand_score(labels[~blank], found[~blank]) > 0.99
    assert set(found[blank]) == {-1}
    assert np.isnan(model.predict_proba(X)[blank]).all()
    assert (model.n_omitted_, model.n_incomplete_) == (
        blank.sum(),
        (np.isnan(X).any(axis=1) & ~blank).sum(),
    )
    np.testing.assert_array_equal(model.n_missing_, np.isnan(X).sum(axis=0))


def test_omitting_is_dropping_the_rows(device):
    full = blobs(gap=2)[0]
    X, settings = (
        punched(full),
        start(full, 3) | {"max_iter": 5, "accelerate": False, "device": device},
    )
    complete = ~np.isnan(X).any(axis=1)
    model = GaussianMixture(**settings, missing="omit").fit(ragged(X))
    expected = GaussianMixture(**settings).fit(X[complete])
    np.testing.assert_allclose(model.covariances_, expected.covariances_, rtol=1e-10)
    assert (model.n_omitted_, model.n_incomplete_) == ((~complete).sum(), 0)
    np.testing.assert_array_equal(model.predict(X) >= 0, complete)
    assert (model.bic(X), model.icl(X)) == pytest.approx(
        (expected.bic(X[complete]), expected.icl(X[complete]))
    )


def test_raising_places_the_missing_value_and_masked_cells_are_missing():
    X = np.ma.masked_array(blobs()[0])
    X[2001, 1] = np.ma.masked
    with pytest.raises(DataError, match="allows no NaN, but column 1 holds NaN at row 2001"):
        GaussianMixture(missing="raise").fit(X)


def test_a_few_rows_among_very_many_blank_ones_are_enough():
    X = np.full((2_000_000, 3), np.nan)
    X[::10_000], labels, _ = blobs(200)
    assert (
        adjusted_rand_score(labels, GaussianMixture(3, random_state=0).fit(X).predict(X[::10_000]))
        == 1
    )


def test_a_column_of_missing_values_is_an_error_unless_one_row_has_it():
    X = blobs(300_000)[0]
    X[:, 1] = np.nan
    with pytest.raises(DataError, match="Column 1 has only missing values"):
        GaussianMixture().fit(X)
    X[123_456, 1] = 7.0
    with pytest.warns(UserWarning, match="constant"):
        assert GaussianMixture().fit(X).means_[0, 1] == pytest.approx(7)

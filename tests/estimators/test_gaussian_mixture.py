import inspect
import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import (
    check_estimator_sparse_array,
    check_estimator_sparse_matrix,
    check_sample_weight_equivalence_on_dense_data,
    check_sample_weight_equivalence_on_sparse_data,
    parametrize_with_checks,
)

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families
from tests.helpers import COVARIANCE_TYPES, as_matrices, bits, blobs, matched, ragged, start

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
kinds = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


def expected_failures(estimator):
    if not isinstance(estimator, SoftKMeans):
        return {}
    seeding = "As with KMeans, random seeding picks other rows when they are repeated and shuffled."
    no_classifier = "The check reads a classifier's tags from any estimator with predict_proba."
    return {
        "check_sample_weight_equivalence_on_dense_data": seeding,
        "check_sample_weight_equivalence_on_sparse_data": seeding,
        "check_estimator_sparse_array": no_classifier,
        "check_estimator_sparse_matrix": no_classifier,
    }


class WithoutProbabilities(SoftKMeans):
    predict_proba = property()  # which `hasattr` does not find


@pytest.mark.parametrize("check", [check_estimator_sparse_array, check_estimator_sparse_matrix])
def test_scikit_learns_sparse_checks_pass_for_the_other_methods(check):
    check("SoftKMeans", WithoutProbabilities(3))


@pytest.mark.parametrize("beta", [0, 0.5])
@pytest.mark.parametrize(
    "check",
    [check_sample_weight_equivalence_on_dense_data, check_sample_weight_equivalence_on_sparse_data],
)
def test_scikit_learns_checks_of_weights_pass_from_a_given_start(check, beta):
    centres = np.random.default_rng(0).random((3, 30))
    check("SoftKMeans", SoftKMeans(3, beta=beta, init=centres))


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@parametrize_with_checks(
    [
        GaussianMixture(),
        BayesianGaussianMixture(),
        Mixture(families.Gaussian("diag")),
        SoftKMeans(3),
        SoftKMeans(3, beta=0),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_whole_interface_is_there():
    X, _, _ = blobs()
    theirs, ours = sklearn.mixture.GaussianMixture(2).fit(X), GaussianMixture(2).fit(X)
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    names = [list(inspect.signature(type(each)).parameters) for each in (theirs, ours)]
    assert names[1][: len(names[0])] == names[0]


@pytest.mark.slow
@kinds
def test_each_iteration_is_scikit_learns(kind, device):
    X, _, _ = blobs(2000, d=4, gap=1.5)
    for n_iter in range(1, 9):
        settings = start(X, 3, kind) | {"max_iter": n_iter}
        theirs = sklearn.mixture.GaussianMixture(**settings).fit(X)
        ours = GaussianMixture(**settings, accelerate=False, device=device).fit(ragged(X))
        assert (ours.n_iter_, ours.n_passes_) == (n_iter, n_iter + 2)
        for name in ATTRIBUTES:
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-12)
    assert ours.lower_bound_ == pytest.approx(theirs.score(X), rel=1e-12)
    np.testing.assert_allclose(ours.history_[:-1], theirs.lower_bounds_, rtol=1e-12)
    for method in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        np.testing.assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9, 1e-12
        )


@pytest.mark.parametrize("tol", [1e-2, 1e-3, 1e-5])
def test_tol_stops_where_scikit_learn_does(tol):
    X, _, _ = blobs(gap=2)
    settings = start(X, 3) | {"tol": tol, "max_iter": 500}
    theirs = sklearn.mixture.GaussianMixture(**settings).fit(X)
    ours = GaussianMixture(**settings, accelerate=False).fit(X)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data"])
def test_seeding_finds_the_clusters(kind, init_params):
    X, _, centres = blobs()
    model = GaussianMixture(3, covariance_type=kind, init_params=init_params, n_init=8)
    model.set_params(random_state=0).fit(X)
    np.testing.assert_allclose(model.means_[matched(model.means_, centres)], centres, atol=0.15)


def test_restarts_share_their_passes_and_the_best_is_kept():
    X = np.random.default_rng(0).uniform(size=(2000, 2))
    settings = {"max_iter": 3, "tol": 0, "random_state": 0, "accelerate": False, "search": False}
    one, many = (
        GaussianMixture(5, n_init=n, init_params="k-means++", **settings).fit(X) for n in (1, 8)
    )
    assert many.n_passes_ == one.n_passes_
    assert many.lower_bound_ > one.lower_bound_
    assert many.lower_bound_ == pytest.approx(many.score(X), rel=1e-12)


def test_given_means_keep_their_order_and_need_no_seed():
    X, _, centres = blobs(50_000)
    fits = [GaussianMixture(3, means_init=centres[[2, 0, 1]] + 1).fit(X) for _ in range(2)]
    np.testing.assert_allclose(fits[0].means_, centres[[2, 0, 1]], atol=0.05)
    assert bits(fits[0]) == bits(fits[1])


def test_the_recorded_seed_repeats_an_unseeded_fit():
    X, _, _ = blobs(gap=1)
    first = GaussianMixture(5).fit(X)
    assert bits(GaussianMixture(5, random_state=first.seed_).fit(X)) == bits(first)


@kinds
def test_warm_starts_continue_the_fit(kind):
    X, _, _ = blobs(gap=1.5)
    settings = start(X, 3, kind) | {"accelerate": False}
    twice = GaussianMixture(**settings, max_iter=3, warm_start=True).fit(X).fit(X)
    once = GaussianMixture(**settings, max_iter=6).fit(X)
    np.testing.assert_allclose(twice.covariances_, once.covariances_, rtol=1e-12)


def test_a_fit_that_does_not_converge_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = GaussianMixture(4, max_iter=2, random_state=0).fit(blobs(gap=1)[0])
    assert not model.converged_


@pytest.mark.parametrize("alpha", [0.5, 300.0])
def test_the_dirichlet_prior_gives_the_map_weights(alpha):
    X, _, _ = blobs(600, gap=2)
    model = GaussianMixture(3, weight_concentration_prior=alpha, tol=1e-13, random_state=0).fit(X)
    mass = model.predict_proba(X).sum(axis=0) + alpha - 1
    np.testing.assert_allclose(model.weights_, mass / mass.sum(), atol=1e-6)
    log_prior = (alpha - 1) * np.log(model.weights_).sum()
    assert model.lower_bound_ == pytest.approx((model.log_likelihood_ + log_prior) / 600)


def test_icl_adds_the_cost_of_overlap():
    X, _, _ = blobs(gap=1.5)
    w = np.random.default_rng(0).integers(3, size=len(X))
    model = GaussianMixture(3, random_state=0).fit(X)
    overlap = -2 * w @ np.log(model.predict_proba(X).max(axis=1))
    assert model.icl(ragged(X), w) == pytest.approx(model.bic(X, w) + overlap, rel=1e-12)


@kinds
def test_samples_follow_the_model(kind):
    X = blobs()[0] @ np.array([[1, 0.5, 0], [0, 1, 0], [0, 0, 2]])
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    rows, labels = model.sample(150_000)
    np.testing.assert_allclose(np.bincount(labels) / 150_000, model.weights_, atol=0.005)
    for k, matrix in enumerate(as_matrices(model.covariances_, kind, 3, 3)):
        np.testing.assert_allclose(rows[labels == k].mean(axis=0), model.means_[k], atol=0.04)
        np.testing.assert_allclose(np.cov(rows[labels == k].T), matrix, atol=0.1)


def test_samples_are_lazy_when_asked_or_huge_and_do_not_depend_on_chunks():
    model = GaussianMixture(3, random_state=0).fit(blobs()[0])
    eager = model.sample(50_001)
    for lazy in (model.sample(50_001, chunks=7000), model.sample(10**10)):
        for found, expected in zip(lazy, eager, strict=True):
            assert isinstance(found, da.Array)
            np.testing.assert_array_equal(found[:50_001], expected)
    assert lazy[0].shape == (10**10, 3)


def test_attributes_set_by_hand_make_a_model():
    X, _, _ = blobs()
    theirs, ours = sklearn.mixture.GaussianMixture(3).fit(X), GaussianMixture(3)
    for name in ATTRIBUTES:
        setattr(ours, name, getattr(theirs, name))
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))


@pytest.mark.slow
def test_it_pickles_and_takes_part_in_a_grid_search():
    X, _, _ = blobs(600)
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 2, 3]}).fit(X)
    assert pickle.loads(pickle.dumps(search.best_estimator_)).means_.shape == (3, 3)


def test_verbose_reports_on_standard_error(capsys):
    GaussianMixture(3, verbose=1, verbose_interval=2, tol=0, max_iter=4, accelerate=False).fit(
        blobs()[0]
    )
    captured = capsys.readouterr()
    assert captured.out == ""
    assert [line.split(", ")[1] for line in captured.err.splitlines()] == [
        "finding a start",
        *(f"iteration {i}" for i in (0, 2, 4)),
    ]

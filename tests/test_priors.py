"""What the default priors of Gaussians find, also in rounded columns."""

import numpy as np
import pytest
import sklearn.mixture
from sklearn.metrics import adjusted_rand_score

import daskem
from daskem import BayesianGaussianMixture, GaussianMixture, MixtureSearch, priors
from daskem.families.elliptical.rounding import find_grids, log_grid_sums
from tests.helpers import blobs


@pytest.mark.parametrize(
    ("shape", "kind"), [((7,), "full"), ((4, 3), "full"), ((4, 3), "diag"), ((2, 2, 2), "tied")]
)
def test_small_distant_groups_stay_apart_and_spare_components_go(shape, kind):
    centres = 10.0 * np.indices(shape).reshape(len(shape), -1).T
    labels = np.arange(20 * len(centres)) % len(centres)
    X = centres[labels] + np.random.default_rng(0).normal(size=(len(labels), len(shape)))
    model = BayesianGaussianMixture(len(centres) + 4, covariance_type=kind, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(X)) == 1


@pytest.mark.parametrize(("n", "d"), [(40, 1), (200, 4)])
def test_one_normal_keeps_one_component(n, d):
    labels = BayesianGaussianMixture(10, random_state=0).fit_predict(blobs(n, d, k=1)[0])
    assert len(set(labels)) == 1


@pytest.mark.parametrize("given", [{"n_components": 3, "covariance_prior": np.eye(3)}, {}])
def test_with_one_component_or_a_given_covariance_the_priors_are_scikit_learns(given):
    X = blobs(300)[0]
    ours = BayesianGaussianMixture(**given).fit(X)
    theirs = sklearn.mixture.BayesianGaussianMixture(**given).fit(X)
    for name in ("covariance_prior_", "mean_precision_prior_", "degrees_of_freedom_prior_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))


def rounded_pair(step):
    """Two normals whose deviation is one step, rounded to that step."""
    return 3.7 + step * blobs(1500, d=1, k=2, gap=4)[0].round()


@pytest.mark.parametrize("step", [1, 0.1, 25])
def test_a_bayesian_mixture_finds_the_groups_behind_rounded_values(step):
    model = BayesianGaussianMixture(8, random_state=0).fit(rounded_pair(step))
    deviations = np.sqrt(model.covariances_[model.weights_ > 0.01].ravel())
    np.testing.assert_allclose(deviations, [1.04 * step] * 2, rtol=0.1)


def test_so_does_a_search_under_a_prior():
    model = GaussianMixture(prior=priors.NormalInverseWishart(), random_state=0)
    search = MixtureSearch(model, {"n_components": [1, 2, 4, 7]}).fit(rounded_pair(0.5))
    assert search.best_params_ == {"n_components": 2}


def test_spare_components_stay_wider_than_one_value_also_after_loading_and_updates(tmp_path):
    X = rounded_pair(1)
    model = GaussianMixture(9, prior=priors.NormalInverseWishart(), search=False, random_state=0)
    model.fit(X).save(tmp_path / "m.npz")
    for each in (model, daskem.load(tmp_path / "m.npz").partial_fit(X)):
        assert each.covariances_.min() == pytest.approx(0.25)


def test_a_step_is_found_despite_float32_and_stray_values_and_only_where_there_is_one():
    rng = np.random.default_rng(0)
    normal = rng.normal(50, 2, 500)
    stray = np.append(normal[2:].round(), [50.137, -9999.5])
    rows = np.column_stack([normal.round(1).astype("float32"), stray, normal, np.ones(500)])
    np.testing.assert_allclose(find_grids(rows)[1], [0.1, 1, 0, 0], rtol=1e-3)


def test_a_density_less_its_grid_sum_adds_up_to_one_over_the_grid():
    values, grid = 1 + 2.0 * np.arange(-30, 30), np.array([[1.0], [2.0], [0.0]])
    for mean, variance in [(5.0, 0.4), (5.7, 1.0), (4.0, 30.0)]:
        density = np.exp(-((values - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        (found,) = log_grid_sums(np.array([[mean]]), np.array([[variance]]), grid)
        assert found == pytest.approx(np.log(2 * density.sum()), abs=1e-9)

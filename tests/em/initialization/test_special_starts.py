"""The search finds the optimum where k-means gives no good start."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, families
from daskem.em.initialization.partitions.whitening import whitened_partitions
from tests.helpers import blobs


def sizes_and_shapes(n, d, k):
    """Rows whose columns all follow one overall size, in groups that differ in proportions."""
    rng, labels = np.random.default_rng(7), np.arange(n) % k
    size = rng.normal(200, 25, (n, 1)) * rng.uniform(0.8, 1.2, d)
    return size + 5 * np.eye(d)[labels] + rng.normal(size=(n, d)), labels


@pytest.mark.parametrize(("n", "d", "k"), [(150, 4, 2), (240, 6, 4), (600, 15, 5)])
def test_groups_across_the_main_axis_are_found(n, d, k):
    X, labels = sizes_and_shapes(n, d, k)
    assert adjusted_rand_score(labels, GaussianMixture(k, random_state=0).fit_predict(X)) > 0.95


SHAPES, LABELS = sizes_and_shapes(300, 5, 3)
COUNTS = np.random.default_rng(0).poisson(4, (300, 1))
MIXED = families.Product({0: families.Poisson(), (1, 2, 3, 4, 5): families.Gaussian()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "X"),
    [
        (GaussianMixture(3, covariance_type="tied"), SHAPES),
        (GaussianMixture(3, noise=True), SHAPES),
        (BayesianGaussianMixture(10), SHAPES),
        (Mixture(families.StudentT(), 3), SHAPES),
        (Mixture(families.LogNormal("full"), 3), np.exp(SHAPES / 30)),
        (Mixture(MIXED, 3), np.hstack([COUNTS, SHAPES])),
        (GaussianMixture(3), np.where(np.arange(1500).reshape(300, 5) % 31, SHAPES, np.nan)),
    ],
    ids=["tied", "noise", "bayesian", "student", "log-normal", "product", "missing"],
)
def test_every_family_with_a_covariance_finds_them(model, X):
    assert adjusted_rand_score(LABELS, model.set_params(random_state=0).fit_predict(X)) > 0.9


def test_uncorrelated_columns_cost_no_further_start():
    assert whitened_partitions(blobs(k=1)[0], np.ones(3000), k=3, seed=0)[1] == []


def answers(n, d, n_levels, k, seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice(k, n, p=rng.dirichlet(np.full(k, 3)))
    probs = rng.dirichlet(np.full(n_levels, 2.0), (k, d))
    return (rng.random((n, d, 1)) > probs[classes].cumsum(axis=2)).sum(axis=2)


def best_of_plain_runs(X, k, n_runs=20):
    """Return the highest log-likelihood that textbook EM reaches from random parameters."""
    rows, counts = np.unique(X, axis=0, return_counts=True)
    blocks = [column[:, None] == np.unique(column) for column in rows.T]
    indicators, rng = 1.0 * np.hstack(blocks), np.random.default_rng(0)
    probs = np.concatenate([rng.dirichlet(np.ones(b.shape[1]), (n_runs, k)) for b in blocks], 2)
    weights = np.full((n_runs, k, 1), 1 / k)
    for _ in range(600):
        joint = weights * np.exp(np.log(probs + 1e-300) @ indicators.T)
        mass = counts * joint / joint.sum(axis=1, keepdims=True)
        weights = mass.sum(axis=2, keepdims=True) / len(X)
        probs = mass @ indicators / (weights * len(X))
    return (np.log(joint.sum(axis=1)) @ counts).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        families.Categorical(),
        pytest.param(
            families.Product({(0, 1, 2): families.Bernoulli(), (3, 4, 5): families.Categorical()}),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["categorical", "product"],
)
def test_latent_classes_reach_the_best_of_many_plain_runs(family):
    X = answers(1000, 6, n_levels=3, k=4, seed=5)
    X[:, :3] = X[:, :3] > 0
    found = [Mixture(family, 4, random_state=seed).fit(X).log_likelihood_ for seed in range(3)]
    assert min(found) > best_of_plain_runs(X, 4) - 0.1

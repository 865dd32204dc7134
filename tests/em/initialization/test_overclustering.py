"""The start from merged components, for components with many parameters."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import BayesianGaussianMixture, GaussianMixture, families
from daskem.core.statistics.moments import Moments
from daskem.em.initialization import search
from daskem.em.initialization.merging import merge_components
from daskem.em.initialization.seeding import Seeding
from daskem.families.capabilities import SearchBudget
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free


def shapes(n=12_000, d=10, shares=(0.25, 0.25, 0.25, 0.25), seed=0):
    """Clusters that differ in their shapes, and hardly in where they are."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    roots = np.linalg.qr(rng.normal(size=(len(shares), d, d)))[0] * np.geomspace(0.1, 3, d)
    rows = np.einsum("nij,nj->ni", roots[labels], rng.normal(size=(n, d)))
    return rows + rng.normal(size=(len(shares), d))[labels], labels


@pytest.fixture
def outcomes(monkeypatch):
    """Allow one start only, as for a large model, and list whether each merged start finished."""
    found, real = [], search.overcluster_and_merge

    def spy(*args, **kwargs):
        merged = real(*args, **kwargs)
        found.append(merged.is_finished)
        return merged

    monkeypatch.setattr(search, "overcluster_and_merge", spy)
    hints = replace(families.Gaussian().seeding_hints(), budget=SearchBudget(free_work=0))
    monkeypatch.setattr(Seeding, "hints", hints)
    return found


def test_the_halves_of_clusters_are_merged_again():
    rows, labels = shapes()
    resp = np.eye(7)[np.where((rows[:, 0] > 0) & (labels < 3), labels + 4, labels)]
    family = families.Gaussian(spread=np.ones(10))
    model = Model(family, family.initial(rows, resp), Free(), resp.mean(axis=0))
    found = merge_components(model, Moments.of(rows, resp, False), 4)
    assert sorted(found.count) == sorted(np.bincount(labels))


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_clusters_by_their_shapes(outcomes, seed):
    rows, labels = shapes(seed=seed)
    model = GaussianMixture(4, random_state=seed).fit(rows)
    assert outcomes == [True]
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.97


@pytest.mark.slow
def test_a_small_cluster_is_not_starved(outcomes):
    rows, labels = shapes(shares=(0.4, 0.3, 0.298, 0.002))
    rows[labels == 3] += 30
    model = GaussianMixture(4, random_state=0).fit(rows)
    assert outcomes == [False]
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.97
    assert model.weights_.min() == pytest.approx((labels == 3).mean())


def test_the_unit_of_the_weights_does_not_matter(outcomes):
    rows, weights = shapes()[0], np.random.default_rng(0).uniform(0.5, 2, 12_000)
    a, b = (GaussianMixture(4, random_state=0).fit(rows, None, w * weights) for w in (1, 2**-20))
    assert outcomes == [True, True]
    np.testing.assert_allclose(a.means_, b.means_, atol=1e-3)


def test_missing_values_are_no_obstacle(outcomes):
    rows, labels = shapes(4000)
    rows[np.random.default_rng(0).random(rows.shape) < 0.02] = np.nan
    model = GaussianMixture(4, random_state=0).fit(rows)
    assert outcomes == [True]
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.95


def test_a_rule_that_prunes_keeps_its_own_search(outcomes):
    BayesianGaussianMixture(n_components=4, random_state=0).fit(shapes(4000)[0])
    assert outcomes == []

"""The choice of the columns' units for k-means, as large samples make it."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

from daskem.em.initialization.partitions import units
from daskem.em.initialization.partitions.points import SeedingPoints


def test_fewer_clusters_rank_the_units_for_many(monkeypatch):
    monkeypatch.setattr(units, "_MAX_RANKED_CLUSTERS", 20)
    rng = np.random.default_rng(0)
    labels = np.arange(1500) % 25
    rows = rng.normal(size=(1500, 8))
    rows[:, :2] += 30 * np.column_stack(np.divmod(labels, 5))
    _, found = units.rank_units(SeedingPoints.of(rows, np.ones(1500), 25), 0, correlated=False)
    assert adjusted_rand_score(labels, found) > 0.9


def test_the_cost_of_a_large_sample_is_that_of_clusters_with_their_own_variances(monkeypatch):
    monkeypatch.setattr(units, "_MIN_LARGE_WORK", 0)
    labels = np.arange(3000) % 3
    deviations = np.array([[1, 0.1], [0.2, 1], [2, 2]])
    rows = np.random.default_rng(0).normal(5 * labels[:, None], deviations[labels])
    points = SeedingPoints.of(rows, np.ones(3000), 3)
    cost = units._gaussian_cost(points, labels, np.zeros(2), full=False)
    members = [rows[labels == label] for label in range(3)]
    fits = [norm.logpdf(each, each.mean(axis=0), each.std(axis=0)).sum(axis=1) for each in members]
    constant = np.log(2 * np.pi * np.e)
    assert cost + constant == pytest.approx(np.log(3) - np.mean(fits), abs=0.01)

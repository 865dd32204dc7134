"""Stepwise EM on the sample, which improves the start of a model that is too large to race."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, families
from daskem.em.initialization import search, stepwise


@pytest.fixture(autouse=True)
def _every_model_is_large(monkeypatch):
    monkeypatch.setattr(search, "_MAX_RACED_COMPONENTS", 1)
    monkeypatch.setattr(stepwise, "_MIN_FLOAT32_WORK", 0)


@pytest.fixture
def dtypes(monkeypatch):
    """List the type in which each sample is split into batches."""
    found, real = [], stepwise._batches

    def spy(sample):
        found.append(sample.rows.values.dtype)
        return real(sample)

    monkeypatch.setattr(stepwise, "_batches", spy)
    return found


@pytest.fixture
def improved(monkeypatch):
    """List the starts that stepwise EM has improved, and not given up on."""
    found, real = [], search.improve_stepwise

    def spy(starts, first, **kwargs):
        if (start := real(starts, first, **kwargs)) is not first:
            found.append(start)
        return start

    monkeypatch.setattr(search, "improve_stepwise", spy)
    return found


def nested(n=2400):
    """A narrow cluster inside a wide one, and a third beside them."""
    labels = np.arange(n) % 3
    rows = np.random.default_rng(0).normal(size=(n, 3)) * np.array([0.3, 2, 1])[labels, None]
    return rows + np.array([0, 1, 12])[labels, None], labels


def fit(rows, k=3, **settings):
    return GaussianMixture(k, covariance_type="diag", random_state=0, **settings).fit(rows)


def test_the_start_has_gained_nearly_all_that_em_would(dtypes):
    rows, _ = nested()
    improved, first = fit(rows), fit(rows, search=False)
    assert dtypes == [np.float32]
    best = improved.history_[-1]
    assert best == pytest.approx(first.history_[-1], abs=1e-4)
    assert best - improved.history_[0] < (best - first.history_[0]) / 20


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e8), (1e-60, 0), (1e60, 0)])
def test_rows_that_float32_would_spoil_stay_as_they_are(dtypes, scale, shift):
    rows, labels = nested()
    rows = scale * rows + shift
    assert adjusted_rand_score(labels, fit(rows).predict(rows)) > 0.95
    assert dtypes == [np.float64]


def test_a_component_on_one_sampled_row_neither_collapses_nor_vanishes(improved):
    rows, _ = nested()
    rows[1] = 300
    with pytest.warns(Warning, match="ompon"):
        fit(rows, k=4)
    (start,) = improved
    assert start.weights.min() == pytest.approx(1 / len(rows), rel=0.01)
    assert start.params.covariances.min() > 0.01


def test_a_level_that_one_batch_lacks_stays_possible(improved):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1200)
    rows = (rng.random((1200, 12)) < np.array([0.15, 0.85])[labels, None]).astype(float)
    rows[:, 0] = np.arange(1200) == 3
    model = Mixture(families.Bernoulli(), n_components=2, random_state=0).fit(rows)
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.95
    assert len(improved) == 1

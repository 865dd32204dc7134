"""Runs and tries of k-means that are stacked end as they would one at a time."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from daskem import GaussianMixture, Mixture, MixtureSearch, families, priors
from daskem.em import selection
from daskem.em.initialization.partitions.points import SeedingPoints
from daskem.em.initialization.partitions.stacked import best_kmeans_each, partition_each
from daskem.em.initialization.stacked.race import StackedRace
from daskem.em.sharing import shared, sharing_results
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.model.e_step import plain_e_step
from tests.helpers import REFERENCE, bits, blobs

DIABETES = np.loadtxt(REFERENCE / "diabetes.csv", delimiter=",", skiprows=1)
CODES = [code for code in STRUCTURES if code.isupper()]
ITERATIVE = {"VEI", "VEE", "EVE", "VVE", "VEV"}  # a stack takes fewer inner steps of these
COUNTS = np.random.default_rng(0).poisson([[2, 9], [10, 3], [20, 20]], (50, 3, 2)).reshape(-1, 2)


@pytest.fixture
def races(monkeypatch):
    """The stacked races that fits run, each with its starts."""
    found, real = [], StackedRace.run

    def spy(race, incumbent, starts, run_e_steps):
        found.append((race, starts))
        return real(race, incumbent, starts, run_e_steps)

    monkeypatch.setattr(StackedRace, "run", spy)
    return found


@pytest.mark.parametrize(
    ("family", "rows"),
    [
        *(pytest.param(families.Gaussian(code), DIABETES, id=code) for code in CODES),
        pytest.param(families.Gaussian(), np.vstack([DIABETES, DIABETES + 1e9]), id="far apart"),
        pytest.param(families.Poisson(), COUNTS, id="Poisson"),
    ],
)
def test_a_stacked_step_is_the_plain_step_of_each_run(family, rows, races):
    Mixture(family, 3, random_state=0).fit(rows)
    race, starts = races[0]
    sample = race.scorer.sample.rows.with_roles(labels=None)
    runs = race.em.start([start.resp() for start in starts])
    runs = race.em.iterate(runs, 1)  # which has no momentum yet
    assert len(starts) > 1
    for position, start in enumerate(starts):
        run = race.em.unstack(runs, position)
        exact = plain_e_step(run.model, sample)
        assert run.history[-1] == pytest.approx(exact.score / len(rows), rel=1e-9)
        np.testing.assert_allclose(run.counts, exact.counts, rtol=1e-6)
        if getattr(family, "covariance", "") not in ITERATIVE and isinstance(
            family, families.Gaussian
        ):
            first = plain_e_step(start.model(), sample)
            alone = start.model().m_step(first.counts, first.stats)
            np.testing.assert_allclose(run.model.weights, alone.weights, rtol=1e-5)
            expected = alone.params.covariances
            np.testing.assert_allclose(run.model.params.covariances, expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("code", CODES)
def test_runs_of_different_sizes_step_together_as_each_does_alone(code, races):
    Mixture(families.Gaussian(code), 2, random_state=0).fit(DIABETES)
    em = races[0][0].em
    ranks = DIABETES[:, 0].argsort().argsort()
    starts = [np.eye(k)[ranks * k // len(ranks)] for k in (3, 1, 4, 2)]
    together = em.iterate(em.take(em.iterate(em.start(starts), 2), np.array([2, 1, 0])), 2)
    for position, start in enumerate(starts[2::-1]):
        found = em.unstack(together, position)
        alone = em.unstack(em.iterate(em.start([start]), 4), 0)
        assert found.history[-1] == pytest.approx(alone.history[-1], rel=1e-8)
        np.testing.assert_allclose(found.model.params.means, alone.model.params.means, atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3, prior=priors.NormalInverseWishart()),
        GaussianMixture(3, noise=True),
        Mixture(families.StudentT(covariance="tied"), 2),
    ],
    ids=["prior", "noise", "shared parameters"],
)
def test_runs_that_are_no_mere_sum_of_components_race_one_at_a_time(model, races):
    X, labels, _ = blobs(120, k=model.n_components)
    assert adjusted_rand_score(labels, model.set_params(random_state=0).fit_predict(X)) > 0.9
    assert not races


def with_first_rate(params):
    return type(params)(np.vstack([[0.01], params.rates[1:]]))


class FirstRateIsKnown(families.Poisson):
    def maximize(self, params, stats, fixed):
        return with_first_rate(super().maximize(params, stats, fixed))

    def initial(self, rows, resp):
        return with_first_rate(super().initial(rows, resp))


@pytest.mark.parametrize(
    "family", [FirstRateIsKnown(), families.Product([(0, FirstRateIsKnown())])]
)
def test_the_search_keeps_to_a_users_m_step_that_tells_the_components_apart(family):
    counts = np.random.default_rng(0).poisson(np.repeat([0.01, 3, 12], [100, 200, 200]))[:, None]
    for seed in range(2):
        history = Mixture(family, 2, random_state=seed).fit(counts).history_
        assert np.diff(history).min() > -1e-12


def test_stacked_kmeans_ends_where_lloyds_iteration_stays_and_as_low_as_scikit_learn():
    weights = np.random.default_rng(0).uniform(0.1, 2, len(DIABETES))
    points = SeedingPoints.of(DIABETES, weights, 3)
    spaces = [points, points.standardize()]
    for space, labels in zip(spaces, partition_each(spaces, "kmeans", [0, 1]), strict=True):
        np.testing.assert_array_equal(space.nearest(space.centres(labels)), labels)
    for space, labels in zip(spaces, best_kmeans_each(spaces, seed=0), strict=True):
        inertia = weights @ np.square(space.values - space.centres(labels)[labels]).sum(axis=1)
        peer = KMeans(3, n_init=10, random_state=0).fit(space.values, sample_weight=weights)
        assert inertia < 1.02 * peer.inertia_


def test_a_shared_function_runs_once_for_equal_values_and_only_within_the_block():
    calls = []

    @shared
    def total(values, factor):
        calls.append(factor)
        return factor * values.sum()

    with sharing_results():
        arguments = [(np.ones(3), 1), (np.ones(3), 1), (np.ones(3), 2), (np.zeros(3), 1)]
        assert [total(*each) for each in arguments] == [3, 3, 6, 0]
    total(np.ones(3), 1)
    assert calls == [1, 2, 1, 1]


def test_a_winner_that_shared_its_starts_and_was_calibrated_last_is_the_fit_alone(monkeypatch):
    monkeypatch.setattr(selection.Candidate, "_calibration", None)  # no loser may need it
    grid = {"covariance_type": ["diag", "tied", "full"], "n_components": [2, 3, 4]}
    search = MixtureSearch(GaussianMixture(random_state=0), grid).fit(DIABETES)
    alone = GaussianMixture(3, random_state=0).fit(DIABETES)
    assert bits(search) == bits(alone)
    found, expected = (each.assign(DIABETES, anomaly_rate=0.1) for each in (search, alone))
    np.testing.assert_array_equal(found["anomaly"], expected["anomaly"])

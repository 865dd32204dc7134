"""A search on a small table spends its effort on the candidates that may win."""

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture

from daskem import GaussianMixture, MixtureSearch
from daskem.em import contenders
from daskem.em.initialization.search import StartSearch
from daskem.workflows.fitting.plan import FitContext
from tests.helpers import REFERENCE, bits

pytestmark = pytest.mark.filterwarnings("ignore::daskem.errors.GridEdgeWarning")

DIABETES = np.loadtxt(REFERENCE / "diabetes.csv", delimiter=",", skiprows=1)
GRID = {"covariance_type": ["full", "diag"], "n_components": range(1, 7)}


def search(rows, grid=GRID, sample_weight=None, **options):
    estimator = GaussianMixture(random_state=0)
    return MixtureSearch(estimator, grid, **options).fit(rows, sample_weight=sample_weight)


@pytest.fixture
def searched(monkeypatch):
    """The structure and the size of each candidate that gets the whole search for a start."""
    found, real = [], StartSearch.best_start

    def spy(self, starts, *args):
        found.append((starts.seeding.family.covariance, starts.seeding.n_components))
        return real(self, starts, *args)

    monkeypatch.setattr(StartSearch, "best_start", spy)
    return found


def test_few_candidates_get_the_whole_search_and_the_winner_is_the_fit_alone(searched):
    found = search(DIABETES)
    assert {("full", 3), ("full", 4)} <= set(searched)
    assert len(searched) == len(set(searched)) <= 5
    assert bits(found) == bits(GaussianMixture(3, random_state=0).fit(DIABETES))


def test_the_others_converge_and_are_usually_as_good_as_scikit_learns():
    results = search(DIABETES, GRID | {"covariance_type": ["diag", "spherical"]}).results_
    theirs = [
        mixture.GaussianMixture(k, covariance_type=name, n_init=5, random_state=0)
        .fit(DIABETES)
        .bic(DIABETES)
        for name, k in zip(results.covariance_type, results.n_components, strict=True)
    ]
    assert results.converged.all()
    assert (results.bic < np.add(theirs, 0.01)).mean() >= 0.75


def nested_clusters():
    """Return narrow clusters inside wide ones, which k-means does not tell apart."""
    rng = np.random.default_rng(1)
    labels = np.arange(200) % 4
    deviations = np.where(labels % 2, 0.3, 2.0)[:, None]
    return 14.0 * (labels // 2)[:, None] + deviations * rng.normal(size=(200, 2))


def marked_clusters():
    """Return two clusters that a 0/1 column marks, so that the best components have collapsed."""
    marks = np.arange(120) % 2
    return np.column_stack([np.random.default_rng(0).normal(8 * marks), marks])


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (nested_clusters(), {}),
        (marked_clusters(), {}),
        (np.vstack([DIABETES, [1e5, 1e5, 1e5]]), {}),
        (np.column_stack([DIABETES, DIABETES[:, 0], np.ones(145)]), {}),
        (DIABETES, {"criterion": "icl"}),
        (DIABETES, {"criterion": "aic", "effective_size": 30}),
        (DIABETES, {"sample_weight": np.arange(145) % 3}),
    ],
    ids=["nested", "marked", "outlier", "redundant columns", "icl", "aic", "weights"],
)
def test_the_winner_is_that_of_a_whole_search_for_every_candidate(rows, options, monkeypatch):
    grid = {"covariance_type": ["full", "diag"], "n_components": range(1, 6)}
    found = search(rows, grid, **options)
    monkeypatch.setattr(contenders, "_MIN_CANDIDATES", np.inf)
    assert bits(found) == bits(search(rows, grid, **options))


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (GaussianMixture(n_init=2), {}),
        (GaussianMixture(), {"n_repeats": 2}),
        (GaussianMixture(), {"criterion": "heldout"}),
    ],
    ids=["n_init", "n_repeats", "heldout"],
)
def test_some_settings_give_every_candidate_the_whole_search(estimator, options, searched):
    grid = {"covariance_type": ["spherical", "diag"], "n_components": [1, 2, 3]}
    MixtureSearch(estimator, grid, random_state=0, **options).fit(DIABETES)
    assert set(searched) == {(name, k) for name in grid["covariance_type"] for k in (2, 3)}


def test_a_search_that_is_resumed_gives_the_same_table(tmp_path, monkeypatch):
    expected = search(DIABETES)
    show = FitContext.show

    def stop_after_two_passes(context, runner, status):
        if runner.n_passes == 2:
            raise KeyboardInterrupt
        show(context, runner, status)

    monkeypatch.setattr(FitContext, "show", stop_after_two_passes)
    with pytest.raises(KeyboardInterrupt):
        search(DIABETES, checkpoint=tmp_path / "search.ckpt")
    monkeypatch.undo()
    resumed = search(DIABETES, checkpoint=tmp_path / "search.ckpt")
    pd.testing.assert_frame_equal(resumed.results_, expected.results_, check_exact=True)
    assert bits(resumed) == bits(expected)

"""Default fits of many components, which take truncated E-steps and end with exact ones."""

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone

from daskem import BayesianGaussianMixture, GaussianMixture, Mixture, SoftKMeans, families, load
from daskem.em.iteration import truncation
from daskem.passes.e_step import EStep, TruncatedEStep
from tests.helpers import bits
from tests.workflows.checkpoint.test_resuming import each_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
slow = pytest.mark.slow
K, D, N = 80, 6, 8000
RNG = np.random.default_rng(0)
CENTRES = 4 * RNG.normal(size=(K, D))
LABELS = RNG.integers(K, size=N)
X = CENTRES[LABELS] + RNG.uniform(0.3, 0.8, (K, D))[LABELS] * RNG.normal(size=(N, D))
START = CENTRES + 0.7 * RNG.normal(size=(K, D))


def diagonal(**settings):
    return GaussianMixture(K, covariance_type="diag", means_init=START, **settings)


MODELS = [
    pytest.param(diagonal(), id="diag"),
    pytest.param(SoftKMeans(K, beta=0.5, init=START), id="k-means"),
    pytest.param(GaussianMixture(K, means_init=START), id="full", marks=slow),
    pytest.param(
        GaussianMixture(K, covariance_type="tied", means_init=START), id="tied", marks=slow
    ),
    pytest.param(diagonal(fixed={"means": [0, 1]}), id="fixed", marks=slow),
    pytest.param(
        Mixture(families.FactorAnalyzer(1), K, params_init={"means": START}),
        id="factors",
        marks=slow,
    ),
    pytest.param(
        BayesianGaussianMixture(
            n_components=K, covariance_type="diag", random_state=0, search=False
        ),
        id="bayesian",
        marks=slow,
    ),
]


@pytest.fixture(autouse=True)
def small_fits_truncate(monkeypatch):
    monkeypatch.setattr(truncation, "MIN_ROW_WORK", 0)
    monkeypatch.setattr(truncation, "MIN_PASS_WORK", 0)


@pytest.fixture
def e_steps(monkeypatch):
    """A letter for the E-step of each pass: t if it was truncated, and e if it was exact."""
    letters = []

    def spy_on(reduction, letter):
        call = reduction.__call__

        def spy(self, rows):
            if rows.first_row == 0 and len(rows) >= N / 2:
                letters.append(letter)
            return call(self, rows)

        monkeypatch.setattr(reduction, "__call__", spy)

    spy_on(TruncatedEStep, "t")
    spy_on(EStep, "e")
    return letters


def assert_ends_exactly(letters):
    text = "".join(letters)
    assert text.startswith("ttt")
    assert set(text.lstrip("t")) == {"e"}
    assert text.endswith("ee")


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@pytest.mark.parametrize("model", MODELS)
def test_a_truncated_fit_is_as_good_as_an_exact_one(model, e_steps, monkeypatch):
    fitted = clone(model).fit(X)
    assert_ends_exactly(e_steps)
    assert fitted.converged_
    assert np.diff(fitted.history_).min() > -1e-10
    monkeypatch.setattr(truncation, "MIN_COMPONENTS", np.inf)
    exact = clone(model).fit(X)
    per_row = N if isinstance(model, SoftKMeans) else 1
    assert fitted.score(X) / per_row > exact.score(X) / per_row - 0.02


@pytest.mark.parametrize("max_iter", [5, 9])
def test_the_last_iterations_are_exact_when_they_run_out(max_iter, e_steps):
    model = diagonal(max_iter=max_iter, tol=0).fit(X)
    assert_ends_exactly(e_steps)
    assert model.n_iter_ == max_iter
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum(), rel=1e-12)


def test_a_tight_tolerance_is_met_by_exact_steps(e_steps):
    model = diagonal(tol=1e-9).fit(X)
    assert_ends_exactly(e_steps)
    assert model.converged_
    once_more = clone(model).set_params(
        means_init=model.means_, weights_init=model.weights_, precisions_init=model.precisions_
    )
    gain = np.diff(once_more.set_params(max_iter=1).fit(X).history_)
    assert gain < 2e-9


@pytest.mark.parametrize(
    "model",
    [
        diagonal(accelerate=False, max_iter=4),
        diagonal(max_iter=2),
        SoftKMeans(K, beta=0, init=START, max_iter=4),
        SoftKMeans(K, beta=30.0, init=START, max_iter=4),
    ],
    ids=["textbook", "short", "hard", "all components are likely"],
)
@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_some_fits_never_truncate(model, e_steps):
    clone(model).fit(X)
    assert set(e_steps) == {"e"}


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
def test_a_component_that_starts_far_from_all_rows_is_not_lost():
    start = START.copy()
    start[0] = 14.0
    model = diagonal(weights_init=np.full(K, 1 / K), precisions_init=np.ones((K, D)), max_iter=6)
    assert model.set_params(means_init=start).fit(X).weights_[0] > 0


def test_rows_with_missing_values_labels_or_no_weight_count_as_they_do_in_an_exact_fit(e_steps):
    rows = X.copy()
    rows[::11, 2] = np.nan
    given = {"sample_weight": np.arange(N) % 3, "labels": np.where(np.arange(N) % 7, -1, LABELS)}
    model = diagonal(max_iter=60).fit(rows, **given)
    assert_ends_exactly(e_steps)
    exact = diagonal(accelerate=False, tol=1e-6).fit(rows, **given)
    assert model.history_[0] == pytest.approx(exact.history_[0], abs=1e-5)
    assert model.history_[-1] == pytest.approx(exact.history_[-1], abs=0.01)


def test_the_objective_does_not_fall_when_light_rows_lose_their_component():
    rows, weights = X.copy(), np.ones(N)
    rows[:30] = 300 * np.random.default_rng(1).normal(size=(30, D))
    weights[:30] = 1e-5
    model = diagonal().fit(rows, sample_weight=weights)
    assert np.diff(model.history_).min() > -1e-12


def test_a_covariance_that_is_tied_over_many_columns_is_not_truncated(e_steps):
    padding = np.random.default_rng(1).normal(size=(N, 34))
    means = np.hstack([CENTRES, np.zeros((K, 34))])
    model = GaussianMixture(K, covariance_type="tied", means_init=means, max_iter=3)
    model.set_params(precisions_init=4 * np.eye(40)).fit(np.hstack([X, padding]))
    assert set(e_steps) == {"e"}


class Round(families.Family):
    """A user's family, whose parameters are its means."""

    def initial(self, rows, resp):
        return START

    def log_density(self, params, rows):
        return -cdist(rows, params, "sqeuclidean") / 0.5

    def statistics(self, params, rows, resp):
        return families.Sums.of(rows, resp)

    def maximize(self, params, stats, fixed):
        return stats.total / stats.count[:, None]

    def log_density_at(self, params, rows, pairs):
        return -((rows[pairs.rows] - params[pairs.components]) ** 2).sum(axis=1) / 0.5

    def statistics_at(self, params, rows, pairs, resp):
        dense = np.zeros((len(rows), len(params)))
        dense[pairs.rows, pairs.components] = resp
        return self.statistics(params, rows, dense)


class PlacedRound(Round):
    def typical(self, params):
        return params


@slow
def test_a_users_family_is_truncated_only_if_it_has_typical_rows(e_steps):
    exact = Mixture(Round(), K, search=False, random_state=0).fit(X)
    assert set(e_steps) == {"e"}
    e_steps.clear()
    truncated = Mixture(PlacedRound(), K, search=False, random_state=0).fit(X)
    assert "ttt" in "".join(e_steps)
    assert truncated.score(X) == pytest.approx(exact.score(X), abs=0.02)


def test_a_warm_start_from_the_optimum_stays_there():
    model = diagonal(warm_start=True, tol=1e-8).fit(X)
    before = model.history_[-1]
    assert model.fit(X).history_ == pytest.approx(before, abs=1e-5)


@slow
def test_resuming_after_any_pass_changes_no_bit(tmp_path, monkeypatch, e_steps):
    path, model = tmp_path / "fit.ckpt", diagonal(max_iter=7, tol=0)
    copies = each_checkpoint(model, X, path, monkeypatch)
    assert_ends_exactly(e_steps)
    for copy in copies:
        path.write_bytes(copy)
        assert bits(clone(model).fit(X)) == bits(model)
    path.write_bytes(copies[4])
    unfinished = load(path)
    assert unfinished.log_likelihood_ <= unfinished.score_samples(X).sum()


@slow
def test_a_cluster_gives_the_same_bits(client):
    rows = da.from_array(np.tile(X, (3, 1)), chunks=N)
    alone = diagonal(max_iter=8).fit(rows)
    with client.as_current():
        assert bits(diagonal(max_iter=8).fit(rows)) == bits(alone)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskem import GaussianMixture, Mixture, families
from daskem.model.weight_rules import Dirichlet
from daskem.passes.samples.draws import DrawSample
from daskem.workflows.checkpoint import file
from tests.helpers import COVARIANCE_TYPES, REFERENCE, bits, blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::daskem.errors.DegenerateFitWarning"
)


@pytest.mark.slow
@given(
    seed=st.integers(0, 10_000),
    kind=st.sampled_from(COVARIANCE_TYPES),
    accelerate=st.booleans(),
    prior=st.sampled_from([None, 5.0]),
    decimals=st.sampled_from([0, 8]),
)
def test_the_objective_never_falls(seed, kind, accelerate, prior, decimals):
    X = blobs(200, gap=1, seed=seed)[0].round(decimals)  # whole numbers put the floor to work
    model = GaussianMixture(5, covariance_type=kind, random_state=seed, tol=0, max_iter=25)
    model.set_params(accelerate=accelerate, weight_concentration_prior=prior).fit(X)
    assert model.n_iter_ == 25
    assert np.diff(model.history_).min() > -1e-9


@pytest.mark.slow
def test_acceleration_reaches_the_same_optimum_in_far_fewer_passes():
    table = pd.read_csv(REFERENCE / "death_notices.csv")
    start = {"weights_init": [0.3, 0.7], "params_init": {"rates": [[1.0], [2.5]]}}
    plain, fast = (
        Mixture(families.Poisson(), 2, tol=1e-12, max_iter=5000, accelerate=on, **start).fit(
            table[["deaths"]], sample_weight=table.days
        )
        for on in (False, True)
    )
    assert fast.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-5)
    assert fast.n_passes_ < plain.n_passes_ / 20


def test_a_sparse_prior_removes_only_components_under_one_minus_alpha_rows():
    rule = Dirichlet(0.25)
    weights = rule.maximize(np.array([0.7, 1.75, 3.75]))
    np.testing.assert_allclose(weights, [0, 0.25, 0.75])
    assert rule.penalty(weights) == pytest.approx(-0.75 * np.log(0.25 * 0.75))
    np.testing.assert_array_equal(rule.maximize(np.array([0.1, 0.2])), [0, 1])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_separated_clusters_take_few_passes(dtype):
    assert GaussianMixture(3, random_state=0).fit(blobs(200_000)[0].astype(dtype)).n_passes_ <= 6


@pytest.mark.slow
def test_looking_ahead_saves_passes_and_ends_at_the_same_optimum(monkeypatch):
    X = blobs(1_000_000, d=1, gap=3)[0]
    settings = {"means_init": [[-1], [1.5], [5]], "tol": 1e-10}
    previewed = GaussianMixture(3, **settings).fit(X)
    monkeypatch.setattr("daskem.em.iteration.lookahead._SHARE_OF_PASS", 0)
    blind = GaussianMixture(3, **settings).fit(X)
    assert previewed.log_likelihood_ == pytest.approx(blind.log_likelihood_, abs=0.05)
    assert previewed.n_passes_ < 0.7 * blind.n_passes_
    assert np.diff(previewed.history_).min() > -1e-12


@pytest.fixture
def drawn_sizes(monkeypatch):
    """Record the size of every draw. The first sample is made small, so that few rows exceed it."""
    monkeypatch.setattr("daskem.passes.samples.weighted._USUAL_ROWS", 1250)
    sizes, draw = set(), DrawSample.__call__

    def recorded(self, rows):
        sizes.add(self.spec.size)
        return draw(self, rows)

    monkeypatch.setattr(DrawSample, "__call__", recorded)
    return sizes


@pytest.mark.parametrize(
    ("gap", "accelerate", "sizes"),
    [(2, True, {1250, 4000}), (12, True, {1250}), (2, False, {1250})],
    ids=["overlapping", "separated", "textbook"],
)
def test_only_a_slow_accelerated_fit_draws_a_larger_sample(gap, accelerate, sizes, drawn_sizes):
    X, _, centres = blobs(64_000, d=2, gap=gap)
    GaussianMixture(3, means_init=centres, max_iter=5, accelerate=accelerate).fit(X)
    assert drawn_sizes == sizes


@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
def test_overlapping_clusters_take_few_passes_to_reach_the_optimum(weighted, drawn_sizes):
    X, _, centres = blobs(64_000, d=2, gap=1.8)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(X)) if weighted else None
    model = GaussianMixture(3, means_init=centres).fit(X, sample_weight=weights)
    assert model.n_passes_ <= 12
    log_likelihood = model.log_likelihood_
    model.set_params(warm_start=True, tol=0, max_iter=15).fit(X, sample_weight=weights)
    assert model.log_likelihood_ < log_likelihood + 0.1


@pytest.mark.slow
def test_resuming_around_the_larger_draw_changes_no_bit(drawn_sizes, tmp_path, monkeypatch):
    X, _, centres = blobs(64_000, d=2, gap=1.8)
    path, copies, write = tmp_path / "fit.ckpt", [], file.write_archive
    settings = {"means_init": centres, "checkpoint": path}
    with monkeypatch.context() as patch:
        patch.setattr(
            file, "write_archive", lambda *a: (write(*a), copies.append(path.read_bytes()))
        )
        whole = GaussianMixture(3, **settings).fit(X)
    assert 4000 in drawn_sizes
    for copy in copies[1:4]:
        path.write_bytes(copy)
        assert bits(GaussianMixture(3, **settings).fit(X)) == bits(whole)

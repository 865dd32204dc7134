from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import daskem
from daskem import Mixture, SoftKMeans
from daskem.core.rows import Rows
from daskem.errors import ArgumentError, DataError, ModelFileError
from daskem.estimators.base import fitted_model
from daskem.families import Bernoulli, ExponentialFamily, Family, Gaussian, Poisson, capabilities
from daskem.model.e_step import plain_e_step
from tests.helpers import COVARIANCE_TYPES, as_matrices, blobs, matched, ragged

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RATES = np.array([[1.0, 20.0, 4.0], [12.0, 3.0, 0.5]])
PROBS = np.array([[0.9] * 6 + [0.2] * 6, [0.1] * 6 + [0.7] * 6])


def counts(n=20_000):
    rng = np.random.default_rng(0)
    return rng.poisson(RATES[(rng.random(n) < 0.3) * 1])


def flags(n=20_000):
    rng = np.random.default_rng(0)
    return rng.random((n, 12)) < PROBS[(rng.random(n) < 0.3) * 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_gaussian_scores_are_scipys(kind, device):
    X, _, _ = blobs(gap=2)
    model = Mixture(Gaussian(kind), 3, random_state=0, max_iter=3, device=device).fit(X)
    matrices = as_matrices(model.params_.covariances, kind, 3, 3)
    pairs = zip(model.params_.means, matrices, strict=True)
    joint = np.array([stats.multivariate_normal(*pair).logpdf(X) for pair in pairs]).T
    expected = logsumexp(joint, axis=1, b=model.weights_)
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-12)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), rel=1e-12)


@pytest.mark.parametrize(
    ("family", "make", "field", "truth", "pmf"),
    [
        (Poisson(), counts, "rates", RATES, stats.poisson.logpmf),
        (Bernoulli(), flags, "probs", PROBS, stats.bernoulli.logpmf),
    ],
    ids=["poisson", "bernoulli"],
)
def test_discrete_families_match_scipy_and_recover_the_truth(
    family, make, field, truth, pmf, device
):
    X = make()
    model = Mixture(family, 2, random_state=0, device=device).fit(ragged(X))
    found = getattr(model.params_, field)
    order = matched(found, truth)
    np.testing.assert_allclose(found[order], truth, rtol=0.03, atol=0.02)
    np.testing.assert_allclose(model.weights_[order], [0.7, 0.3], atol=0.01)
    expected = logsumexp(pmf(1 * X[:, None], found).sum(axis=2), axis=1, b=model.weights_)
    np.testing.assert_allclose(model.score_samples(X), expected, rtol=1e-11)
    rows, labels = model.sample(40_000)
    np.testing.assert_allclose(rows[labels == 1].mean(axis=0), found[1], rtol=0.03, atol=0.02)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", [*COVARIANCE_TYPES, 0.0, 3.0])
def test_the_fused_path_equals_the_plain_one(kind, dtype, xp):
    X = blobs(30_000, gap=2)[0].astype(dtype)
    estimator = Mixture(Gaussian(kind), 3) if isinstance(kind, str) else SoftKMeans(3, beta=kind)
    model = fitted_model(estimator.set_params(max_iter=0, random_state=0).fit(X)).model
    weights = xp.asarray(np.random.default_rng(0).uniform(1e20, 1e40, len(X)))
    rows = Rows(xp.asarray(X), {"sample_weight": weights})
    fused = capabilities.summarize(
        model.family, model.params, model.log_weights, rows.values, weights
    )
    plain = plain_e_step(model, rows)
    tolerance = 1e-11 if dtype == "float64" else 1e-5
    assert (fused.score, fused.weight) == pytest.approx((plain.score, plain.weight), rel=tolerance)
    for name, value in vars(plain.stats).items():
        np.testing.assert_allclose(getattr(fused.stats, name), value, atol=tolerance * value.max())


def test_a_parameter_on_its_boundary_bars_only_the_rows_that_contradict_it(device):
    start = {"probs": [[0.0, 1.0], [1.0, 0.5]]}
    X = np.array([[0, 1], [1, 1], [1, 0]])
    model = Mixture(Bernoulli(), 2, params_init=start, weights_init=[0.5, 0.5], device=device).fit(
        X
    )
    np.testing.assert_array_equal(model.predict_proba(X), [[1, 0], [0, 1], [0, 1]])
    assert model.log_likelihood_ == pytest.approx(3 * np.log(1 / 3))
    for method in (model.predict, model.score, model.fit):
        with pytest.raises(DataError, match="Row 3 is impossible under every component"):
            method(np.vstack([X, [0, 0]]))
    assert model.score(np.vstack([X, [0, 0]]), sample_weight=[1, 1, 1, 0]) == model.score(X)


def test_a_value_that_the_seeding_sample_misses_is_still_possible():
    X = np.column_stack([flags(400_000), np.arange(400_000) == 123_456])
    model = Mixture(Bernoulli(), 2, random_state=0).fit(X)
    assert model.params_.probs[:, -1] @ model.weights_ == pytest.approx(1 / 400_000)


@dataclass(frozen=True)
class Waits:
    rates: np.ndarray


class Waiting(ExponentialFamily):
    params_type = Waits

    def sufficient(self, rows):
        return rows

    def log_partition(self, eta):
        return -np.log(-eta).sum(axis=1)

    def natural(self, params):
        return -params.rates

    def from_mean(self, mean):
        return Waits(1 / mean)


class UnitNormal(Family):
    """Only the four required methods, on plain arrays."""

    def initial(self, rows, resp):
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params, rows):
        return stats.norm.logpdf(rows[:, None], params).sum(axis=2)

    def statistics(self, params, rows, resp):
        return resp.T @ np.column_stack([np.ones(len(rows)), rows])

    def maximize(self, params, stats, fixed):
        return stats[:, 1:] / stats[:, :1]


def waits():
    return np.random.default_rng(0).exponential(np.repeat([[0.1], [10]], 10_000, axis=0))


def test_a_users_exponential_family_fits_saves_and_loads(tmp_path, device):
    model = Mixture(Waiting(), 2, random_state=0, device=device).fit(waits())
    np.testing.assert_allclose(np.sort(model.params_.rates[:, 0]), [0.1, 10], rtol=0.05)
    model.save(tmp_path / "m.npz")
    with pytest.raises(ModelFileError, match=r"load\(path, family=Waiting"):
        daskem.load(tmp_path / "m.npz")
    loaded = daskem.load(tmp_path / "m.npz", family=Waiting())
    assert loaded.device == "auto"
    assert loaded.set_params(device=device).score(waits()) == model.score(waits())


@pytest.mark.slow
def test_four_methods_make_a_family_that_runs_on_a_cluster(client):
    X, _, centres = blobs()
    with client.as_current():
        model = Mixture(UnitNormal(), 3, random_state=0, warm_start=True).fit(ragged(X))
    np.testing.assert_allclose(model.params_[matched(model.params_, centres)], centres, atol=0.1)
    assert model.lower_bound_ == pytest.approx(model.fit(X).history_[0], rel=1e-12)


def test_a_family_with_no_gpu_path_says_so_before_any_read():
    unreadable = ragged(blobs()[0]).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ArgumentError, match="UnitNormal has no GPU support"):
        Mixture(UnitNormal(), 3, device="cuda").fit(unreadable)


@pytest.mark.gpu
def test_an_exponential_family_that_needs_the_host_says_so():
    class OnHost(Waiting):
        def sufficient(self, rows):
            return np.asarray(rows)

    with pytest.raises(ArgumentError, match="OnHost has no GPU support"):
        Mixture(OnHost(), 2, device="cuda").fit(waits())

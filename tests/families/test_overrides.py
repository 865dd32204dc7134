"""A subclass's `log_density` and `statistics` are obeyed, although its base has faster routes."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import logsumexp

from daskem import Mixture
from daskem import families as f
from daskem.families import capabilities
from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.families.elliptical.kmeans import KMeansFamily, KMeansParams
from daskem.families.elliptical.variational import VariationalGaussian

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.choice([4, 12], (300, 1)), (300, 2)) + 1.0
BONUS = np.array([0.0, 3.0])


def favouring(base):
    """Return a subclass that adds a bonus to the second component's log-density."""

    class Favouring(base):
        def log_density(self, params, rows):
            logs = super().log_density(params, rows)
            return logs + np.resize(BONUS, logs.shape[1])

    return Favouring


def fit(family, X, **settings):
    return Mixture(family, 2, random_state=0, max_iter=4, tol=0, **settings).fit(X)


@pytest.mark.parametrize(
    ("base", "wrap", "X"),
    [
        (f.Gaussian, lambda family: family, COUNTS),
        (f.LogNormal, lambda family: family, COUNTS),
        (f.Poisson, lambda family: family, COUNTS),
        (f.Bernoulli, lambda family: family, np.hstack([COUNTS > 7, COUNTS > 9])),
        (f.Multinomial, lambda family: family, COUNTS),
        (f.Gaussian, lambda family: f.Product({0: family, 1: f.Poisson()}), COUNTS),
        (f.Poisson, lambda family: f.Product({0: f.Gaussian(), 1: family}), COUNTS),
        (f.LogNormal, f.Hurdle, COUNTS),
    ],
)
def test_every_result_follows_an_overridden_density(base, wrap, X):
    model = fit(wrap(favouring(base)()), X)
    unchanged = fit(wrap(base()), X).family_
    joint = unchanged.log_density(model.params_, X.astype(float)) + BONUS + np.log(model.weights_)
    scores = logsumexp(joint, axis=1)
    assert model.log_likelihood_ == pytest.approx(scores.sum())
    assert model.score(X) == pytest.approx(scores.mean())
    np.testing.assert_allclose(model.score_samples(X), scores)
    np.testing.assert_allclose(model.predict_proba(X), np.exp(joint - scores[:, None]))
    np.testing.assert_array_equal(model.predict(X), joint.argmax(axis=1))


def test_an_overridden_density_is_obeyed_beside_noise():
    model = fit(favouring(f.Gaussian)(), COUNTS, noise=True)
    regular = f.Gaussian().log_density(model.params_, COUNTS) + BONUS + np.log(model.weights_)
    noise = model.noise_weight_ / np.ptp(COUNTS, axis=0).prod()
    expected = np.log(np.exp(regular).sum(axis=1) + noise).sum()
    assert model.log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize(("base", "mean"), [(f.Gaussian, "means"), (f.Poisson, "rates")])
def test_the_m_step_follows_overridden_statistics(base, mean):
    class Capped(base):
        def statistics(self, params, rows, resp):
            return super().statistics(params, np.minimum(rows, 9), resp)

    model = Mixture(Capped(), max_iter=1, tol=0).fit(COUNTS)
    np.testing.assert_allclose(getattr(model.params_, mean)[0], np.minimum(COUNTS, 9).mean(axis=0))


def test_an_override_gets_float64_although_its_base_takes_any_type():
    class Squaring(f.Gaussian):
        def log_density(self, params, rows):
            return super().log_density(params, np.sqrt(rows * rows))

    small = (10 * COUNTS).astype(np.uint8)
    expected = fit(f.Gaussian(), small, search=False).log_likelihood_
    assert fit(Squaring(), small, search=False).log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize("base", [KMeansFamily, CosineKMeansFamily])
def test_the_shortcuts_of_k_means_give_way_to_an_override(base):
    params, family = KMeansParams(np.eye(2)), favouring(base)(0.0)
    expected = base(0.0).log_density(params, COUNTS) + BONUS
    top = capabilities.top_log_densities(family, params, np.zeros(2), COUNTS, 1)
    np.testing.assert_allclose(top, expected)
    assert capabilities.summarize(family, params, np.zeros(2), COUNTS, None) is None


def test_only_an_override_of_the_density_or_the_statistics_costs_the_fused_e_step():
    @dataclass(frozen=True)
    class Labelled(f.Gaussian):
        label: str = ""

        def sample(self, params, labels, rng):
            return params.means[labels]

    class FusedAgain(favouring(f.Gaussian)):
        def summarize(self, params, log_weights, rows, weights):
            return super().summarize(params, log_weights + BONUS, rows, weights)

    built_in = [f.Gaussian, f.LogNormal, f.Poisson, f.Bernoulli, f.Gamma, VariationalGaussian]
    assert all(capabilities.is_fused(cls()) for cls in [*built_in, Labelled, FusedAgain])
    assert not any(capabilities.is_fused(favouring(cls)()) for cls in built_in)
    assert capabilities.is_mergeable(Labelled())
    assert not capabilities.is_mergeable(favouring(f.Gaussian)())

"""A user's attribute is never mistaken for one of a family's optional methods."""

from dataclasses import dataclass, field, make_dataclass

import numpy as np
import pytest
from scipy import stats

import daskem
from daskem import Mixture, priors
from daskem import families as f
from daskem.families import capabilities
from tests.families.hooks import HOOKS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

#: Members that `Family` and `ExponentialFamily` had in earlier releases.
FORMER_HOOKS = """
    build centre_field check check_fixed correlated correlated_blocks estimate fields fitness
    free_counts imaginary level_counts members mergeable n_extra n_outcomes other_coordinates
    positive posterior pseudo_counts read_field rehearse scale_free spoiled takes_any_type
    temperature tile unit with_fields
"""
NAMES = HOOKS + FORMER_HOOKS.split()
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.choice([3, 20], (200, 1)), (200, 2)) + 1


@dataclass(frozen=True)
class Rates:
    rates: np.ndarray


@dataclass(frozen=True)
class OwnPoisson(f.Family):
    params_type = Rates

    def initial(self, rows, resp):
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params, rows):
        return stats.poisson.logpmf(rows[:, None], params.rates).sum(axis=2)

    def statistics(self, params, rows, resp):
        return f.Sums.of(rows, resp)

    def maximize(self, params, stats, fixed):
        return Rates(stats.total / stats.count[:, None])

    def shapes(self, n_components, n_columns):
        return {"rates": (n_components, n_columns)}


@dataclass(frozen=True)
class OwnGeometric(f.ExponentialFamily):
    def sufficient(self, rows):
        return rows

    def log_partition(self, eta):
        return -np.log1p(-np.exp(eta)).sum(axis=1)


def with_fields(base, default=300.0):
    fields = [(name, object, field(default=default, kw_only=True)) for name in NAMES]
    return make_dataclass("Cluttered", fields, bases=(base,), frozen=True)


def with_function_fields(base):
    return with_fields(base, default=lambda *arguments: 300.0)


def with_constants(base):
    return type("Cluttered", (base,), dict.fromkeys(NAMES, 300.0))


def with_properties(base):
    return type("Cluttered", (base,), dict.fromkeys(NAMES, property(lambda self: 300.0)))


def with_unrelated_methods(base):
    def method(self, *, verbose):
        return 300.0

    def without_arguments(self):
        return 300.0

    methods = dict.fromkeys(HOOKS, method) | {"survey": staticmethod(lambda rows: 300.0)}
    methods |= dict.fromkeys(["penalty", "summarize", "n_parameters"], without_arguments)
    return type("Cluttered", (base,), methods)


def fit(family, **settings):
    settings = {"random_state": 0, "max_iter": 3, "tol": 0, "search": False} | settings
    return Mixture(family, 2, **settings).fit(COUNTS)


def results(model):
    return [model.history_, model.predict_proba(COUNTS), model.bic(COUNTS)]


BASES = {
    "family": (OwnPoisson, {}),
    "exponential family": (OwnGeometric, {}),
    "gaussian": (f.Gaussian, {"prior": priors.NormalInverseWishart()}),
    "log-normal": (f.LogNormal, {}),
    "student t": (f.StudentT, {}),
    "poisson": (f.Poisson, {"prior": priors.Gamma(3, 1)}),
    "categorical": (f.Categorical, {}),
    "hurdle": (f.Hurdle, {"family": f.Gamma()}),
    "product": (f.Product, {"parts": {0: f.Gaussian(), 1: f.Poisson()}}),
}


@pytest.mark.parametrize("name", BASES)
def test_attributes_named_as_hooks_change_no_result(name):
    base, settings = BASES[name]
    expected = results(fit(base(**settings)))
    attributes = with_fields, with_function_fields, with_constants, with_properties
    for clutter in (*attributes, with_unrelated_methods):
        np.testing.assert_equal(results(fit(clutter(base)(**settings))), expected)


@pytest.mark.parametrize("base", [OwnPoisson, f.Gaussian])
def test_they_survive_a_search_a_checkpoint_and_a_model_file_inside_a_product(base, tmp_path):
    family = f.Product({0: with_fields(base)(), 1: f.Poisson()})
    # The starts of a user's family race one at a time, and so round unlike a built-in one's.
    bare = type("Bare", (base,), {})
    expected = results(fit(f.Product({0: bare(), 1: f.Poisson()}), search=True))
    for _ in ("written", "resumed"):
        model = fit(family, search=True, checkpoint=tmp_path / "fit.ckpt")
        np.testing.assert_equal(results(model), expected)
    model.save(tmp_path / "model.npz")
    loaded = daskem.load(tmp_path / "model.npz", family=family)
    np.testing.assert_equal(results(loaded), expected)
    assert loaded.family_.parts[0][1].penalty == 300.0


def test_a_method_named_as_a_hook_is_called():
    class Ridge(OwnPoisson, capabilities.Reporting):  # it leaves that protocol's methods undefined
        def penalty(self, theta, strength=1):
            return -strength * theta.rates.sum()

    model = fit(Ridge(), max_iter=0)
    objective = model.score_samples(COUNTS).sum() - model.params_.rates.sum()
    assert model.history_[-1] == pytest.approx(objective / len(COUNTS))
    assert capabilities.diagnose(Ridge(), model.params_, None, ["a", "b"]) == []


def test_a_step_uphill_on_sums_is_shortened_if_the_family_says_that_it_is_not_exact():
    class Overshooting(OwnPoisson):
        exact_m_step = False

        def initial(self, rows, resp):
            return Rates(1.1 * super().initial(rows, resp).rates)

        def maximize(self, params, stats, fixed):
            best = stats.total / stats.count[:, None]
            return Rates(best if params is None else params.rates + 3 * (best - params.rates))

    settings = {"max_iter": 200, "tol": 1e-10}
    best = fit(f.Poisson(), **settings).log_likelihood_
    for family in (Overshooting(), f.Product({0: Overshooting(), 1: f.Poisson()})):
        model = fit(family, **settings)
        assert np.diff(model.history_).min() > -1e-12
        assert model.log_likelihood_ == pytest.approx(best, abs=1e-4)


def test_attributes_that_composites_have_do_not_rename_a_family():
    family = type("Counts", (OwnPoisson,), {"family": "log-linear", "parts": 2})()
    assert "Counts mixture" in fit(family)._repr_html_()

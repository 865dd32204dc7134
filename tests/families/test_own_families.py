"""Families as users write them."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import gammaln

import daskem
from daskem import Mixture
from daskem import families as f
from daskem.testing import check_family
from tests.families.catalogue import CASES
from tests.helpers import blobs, ragged


class Normal(f.ExponentialFamily):
    def sufficient(self, rows):
        return np.hstack([rows, rows**2])

    def log_base(self, rows):
        return np.full(len(rows), -rows.shape[1] / 2 * np.log(2 * np.pi))

    def log_partition(self, eta):
        a, b = np.split(eta, 2, axis=1)
        return (-(a**2) / (4 * b) - np.log(-2 * b) / 2).sum(axis=1)


class Amounts(f.ExponentialFamily):
    def sufficient(self, rows):
        return np.hstack([np.log(rows), rows])

    def log_partition(self, eta):
        a, b = np.split(eta, 2, axis=1)
        return (gammaln(a + 1) - (a + 1) * np.log(-b) + 0 * np.log(a + 1)).sum(axis=1)


class Flags(f.ExponentialFamily):
    """Its statistics are redundant, so A is flat in some directions."""

    def sufficient(self, rows):
        return np.hstack([rows, 1 - rows])

    def log_partition(self, eta):
        return np.logaddexp(*np.split(eta, 2, axis=1)).sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "ours", "name", "units"),
    [
        (Normal(), f.Gaussian("diag"), "gaussian", 1),
        (Normal(), f.Gaussian("diag"), "gaussian", [1e-5, 1e5]),
        (Amounts(), f.Gamma(), "gamma", [1e-6, 1e6]),
        (Flags(), f.Bernoulli(), "bernoulli", 1),
    ],
)
def test_t_h_and_a_alone_reach_the_closed_forms_optimum(own, ours, name, units):
    X = CASES[name].rows(2000) * units
    check_family(own, X)
    found, expected = (Mixture(each, 2, random_state=0, tol=1e-11).fit(X) for each in (own, ours))
    assert found.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-4)


@pytest.mark.slow
def test_a_gradient_family_from_a_notebook_backtracks_to_the_optimum_on_a_cluster(client):
    class Cauchy(f.Family):  # local, so it must travel by value
        def initial(self, rows, resp):
            return np.array([np.median(rows[column > 0]) for column in resp.T]) + 0.5

        def log_density(self, params, rows):
            return stats.cauchy.logpdf(rows, params)

        def statistics(self, params, rows, resp):
            residuals = rows - params
            return np.stack(
                [resp.sum(axis=0), (resp * 2 * residuals / (1 + residuals**2)).sum(axis=0)]
            )

        def maximize(self, params, stats, fixed):
            return params + 40 * stats[1] / stats[0]  # ten times too far

    rng = np.random.default_rng(0)
    X = (rng.standard_cauchy(2000).clip(-30, 30) + rng.choice([-40, 40], 2000))[:, None]
    check_family(Cauchy(), X)
    with client.as_current():
        model = Mixture(Cauchy(), 2, random_state=0, tol=1e-12).fit(ragged(X))
    assert np.diff(model.history_).min() > -1e-12
    assert model.n_passes_ > model.n_iter_ + 2

    def loss(theta):
        return -np.log(stats.cauchy.pdf(X, theta[:2]) @ [theta[2], 1 - theta[2]]).sum()

    best = optimize.minimize(loss, [-40, 40, 0.5], method="Nelder-Mead", tol=1e-10)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-6)


def test_an_own_family_inside_a_product_is_passed_to_load(tmp_path):
    X = CASES["product"].rows(500)
    model = Mixture(f.Product({(0, 2): Normal(), 1: f.Poisson()}), 2).fit(X)
    model.save(tmp_path / "m.npz")
    for given in (Normal(), model.family):
        assert daskem.load(tmp_path / "m.npz", family=given).score(X) == model.score(X)


class Unweighted(f.Gaussian):
    def statistics(self, params, rows, resp):
        return super().statistics(params, rows, resp / resp.sum(axis=1, keepdims=True))


class Spoiling(f.Gaussian):
    def statistics(self, params, rows, resp):
        stats = super().statistics(params, rows, resp)
        resp *= 2
        return stats


class Peeking(f.Gaussian):
    def log_density(self, params, rows):
        return super().log_density(params, rows - rows.mean(axis=0))


class Unfaithful(f.Gaussian):
    def summarize(self, params, log_weights, rows, weights):
        return super().summarize(params, 0 * log_weights, rows, weights)


class Restless(f.Gaussian):
    def maximize(self, params, stats, fixed):
        return super().maximize(params, stats, {})


class Drifting(f.Gaussian):
    def maximize(self, params, stats, fixed):
        new = super().maximize(params, stats, fixed)
        return new if fixed else replace(new, means=params.means + 1)


@pytest.mark.parametrize(
    ("family", "rule"),
    [
        (Unweighted(), "Weights equal repeated rows"),
        (Spoiling(), "No method changes its inputs"),
        (Peeking(), "ignores other rows"),
        (Unfaithful(), "equals the plain path"),
        (Restless(), "keeps 'means'"),
        (Drifting(), "never falls"),
    ],
)
def test_check_family_names_the_rule_that_is_broken(family, rule):
    with pytest.raises(AssertionError, match=rule):
        check_family(family, blobs(300)[0])


@dataclass(frozen=True)
class Spread(f.Family):
    """Normal about a given point."""

    centre: tuple = (0.0,)

    def initial(self, rows, resp):
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params, rows):
        return stats.norm.logpdf(rows, self.centre[0], np.sqrt(params))

    def statistics(self, params, rows, resp):
        return np.stack([resp.sum(axis=0), resp.T @ (rows[:, 0] - self.centre[0]) ** 2])

    def maximize(self, params, stats, fixed):
        return stats[1] / stats[0]


def test_small_integers_are_widened_and_settings_are_saved(tmp_path):
    X = np.arange(200, dtype="uint8")[:, None]
    model = Mixture(Spread((1,))).fit(X)
    assert model.params_ == pytest.approx([((X - 1.0) ** 2).mean()])
    model.save(tmp_path / "m.npz")
    assert daskem.load(tmp_path / "m.npz", family=Spread()).family_ == Spread((1,))


def test_statistics_in_a_tuple_are_refused():
    class Paired(Spread):
        def statistics(self, params, rows, resp):
            return tuple(super().statistics(params, rows, resp))

    with pytest.raises(ValueError, match="returned a tuple"):
        Mixture(Paired()).fit(np.arange(9.0)[:, None])

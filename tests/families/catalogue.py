"""Every family with true parameters of two components, and its density by SciPy."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from daskem import Mixture
from daskem import families as f
from daskem.errors import DegenerateFitWarning

WEIGHTS = np.array([0.6, 0.4])
COVARIANCES = np.array([[[1, 0.5], [0.5, 2]], [[0.5, -0.2], [-0.2, 0.3]]])


@dataclass
class Case:
    family: Any
    truth: dict
    density: Any  # (rows, one component's fields) -> log-densities

    def rows(self, n, seed=0):
        """Draw with the family itself. Its density, checked against SciPy's, vouches for that."""
        model = Mixture(self.family, 2, params_init=self.truth, weights_init=WEIGHTS, max_iter=0)
        # Those few rows only give the columns.
        with warnings.catch_warnings(action="ignore", category=DegenerateFitWarning):
            model.set_params(random_state=seed).fit(self.seed_rows())
        return model.sample(n)[0]

    def seed_rows(self):
        return SEEDS.get(type(self.family), np.array([[0.2, 0.3], [0.5, 0.6], [0.7, 0.1]]))


COUNTS = np.array([[0, 1], [1, 0], [1, 1]])
SEEDS = {
    **dict.fromkeys([f.Poisson, f.NegativeBinomial, f.ZeroInflated], COUNTS),
    f.Bernoulli: np.eye(8),
    f.Binomial: np.array([[0, 10, 1], [1, 20, 2], [3, 30, 3]]),
    f.Multinomial: np.array([[10, 0, 5], [5, 5, 20], [9, 9, 9]]),
    f.Categorical: np.array([["a"] * 5, ["b"] * 5, ["c"] * 5]),
    f.Dirichlet: np.array([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8], [0.3, 0.4, 0.3]]),
    f.FactorAnalyzer: np.eye(5),
    f.VonMisesFisher: np.eye(3),
    f.Product: np.array([[0.5, 1, 0.1], [1.5, 0, 0.4], [2.5, 3, 0.9]]),
}


def columns(log_density):
    return lambda x, **fields: log_density(x, *fields.values()).sum(axis=1)


def hurdle(x, **fields):
    zero, shapes, scales = fields.values()
    positive = np.log1p(-zero) + stats.gamma.logpdf(np.where(x > 0, x, 1), shapes, scale=scales)
    return np.where(x > 0, positive, np.log(zero)).sum(axis=1)


def zero_inflated(pmf):
    def log_density(x, zero, *fields):
        return np.log(zero * (x == 0) + (1 - zero) * pmf(x, *fields))

    return columns(log_density)


def factor_analyzer(x, means, loadings, noise_variances):
    covariance = loadings.T @ loadings + np.diag(noise_variances)
    return stats.multivariate_normal(means, covariance).logpdf(x)


def product(x, **fields):
    means, covariances, rates = fields.values()
    normal = stats.multivariate_normal(means, covariances).logpdf(x[:, [2, 0]])
    return normal + stats.poisson.logpmf(x[:, 1], rates)


LEVELS = [[0.8, 0.1, 0.1], [0.1, 0.3, 0.6]]
MEANS = [[0, 0], [6, 3]]
CASES = {
    "gaussian": Case(
        f.Gaussian(),
        {"means": MEANS, "covariances": COVARIANCES},
        lambda x, means, covariances: stats.multivariate_normal(means, covariances).logpdf(x),
    ),
    "student t": Case(
        f.StudentT(),
        {"means": MEANS, "covariances": COVARIANCES, "dofs": [3, 6]},
        lambda x, means, covariances, dofs: stats.multivariate_t(means, covariances, dofs).logpdf(
            x
        ),
    ),
    "student t, fixed": Case(
        f.StudentT(4),
        {"means": MEANS, "covariances": COVARIANCES},
        lambda x, means, covariances: stats.multivariate_t(means, covariances, 4).logpdf(x),
    ),
    "factor analyzer": Case(
        f.FactorAnalyzer(1),
        {
            "means": [[1, -1, 1, 2, 3], [6, 3, -4, 2, -1]],
            "loadings": [[[2, 1, -1, 0.5, 1]], [[1, -0.5, 1, 1, 2]]],
            "noise_variances": [[1, 0.5, 0.3, 1, 2], [0.4, 1, 0.5, 0.6, 1]],
        },
        factor_analyzer,
    ),
    "log-normal": Case(
        f.LogNormal(),
        {"means": MEANS, "covariances": [[1, 0.5], [0.3, 2]]},
        columns(lambda x, m, v: stats.lognorm.logpdf(x, np.sqrt(v), scale=np.exp(m))),
    ),
    "poisson": Case(f.Poisson(), {"rates": [[1, 20], [12, 3]]}, columns(stats.poisson.logpmf)),
    "negative binomial": Case(
        f.NegativeBinomial(),
        {"means": [[2, 60], [40, 3]], "dispersions": [[0.5, 0.2], [0.3, 1.5]]},
        columns(lambda x, m, a: stats.nbinom.logpmf(x, 1 / a, 1 / (1 + a * m))),
    ),
    "negative binomial, fixed": Case(
        f.NegativeBinomial(0.25),
        {"means": [[2, 60], [40, 3]]},
        columns(lambda x, m: stats.nbinom.logpmf(x, 4, 4 / (4 + m))),
    ),
    "bernoulli": Case(
        f.Bernoulli(), {"probs": [[0.9] * 8, [0.2] * 8]}, columns(stats.bernoulli.logpmf)
    ),
    "binomial": Case(
        f.Binomial(30),
        {"probs": [[0.2, 0.7, 0.5], [0.6, 0.1, 0.5]]},
        columns(lambda x, p: stats.binom.logpmf(x, 30, p)),
    ),
    "binomial, column": Case(
        f.Binomial(trials_column=1),
        {"probs": [[0.2, 0.7], [0.6, 0.1]]},
        columns(lambda x, p: stats.binom.logpmf(x[:, [0, 2]], x[:, [1]], p)),
    ),
    "multinomial": Case(
        f.Multinomial(),
        {"probs": LEVELS},
        lambda x, probs: stats.multinomial.logpmf(x, x.sum(axis=1), probs),
    ),
    "categorical": Case(
        f.Categorical(),
        {"probs": [LEVELS] * 5},
        columns(lambda x, p: np.log(p[range(5), np.searchsorted(list("abc"), x.astype(str))])),
    ),
    "exponential": Case(
        f.Exponential(),
        {"rates": [[5, 0.1], [0.2, 3]]},
        columns(lambda x, rates: stats.expon.logpdf(x, scale=1 / rates)),
    ),
    "gamma": Case(
        f.Gamma(),
        {"shapes": [[0.7, 20], [9, 2]], "scales": [[1, 0.5], [2, 0.4]]},
        columns(lambda x, shapes, scales: stats.gamma.logpdf(x, shapes, scale=scales)),
    ),
    "weibull": Case(
        f.Weibull(),
        {"shapes": [[0.8, 6], [4, 1.5]], "scales": [[1, 10], [20, 0.8]]},
        columns(lambda x, shapes, scales: stats.weibull_min.logpdf(x, shapes, scale=scales)),
    ),
    "beta": Case(
        f.Beta(),
        {"alphas": [[0.8, 20], [12, 2]], "betas": [[6, 5], [3, 9]]},
        columns(stats.beta.logpdf),
    ),
    "dirichlet": Case(
        f.Dirichlet(),
        {"concentrations": [[12, 2, 0.8], [2, 5, 15]]},
        lambda x, concentrations: stats.dirichlet.logpdf(x.T, concentrations),
    ),
    "von mises-fisher": Case(
        f.VonMisesFisher(),
        {"means": [[0.6, 0.8, 0], [0, -0.6, 0.8]], "concentrations": [8, 300]},
        lambda x, means, concentrations: stats.vonmises_fisher(means, concentrations).logpdf(x),
    ),
    "hurdle": Case(
        f.Hurdle(f.Gamma()),
        {
            "zero.probs": [[0.3, 0.1], [0.1, 0.6]],
            "positive.shapes": [[2, 20], [9, 2]],
            "positive.scales": [[0.5, 0.5], [2, 0.4]],
        },
        hurdle,
    ),
    "zero-inflated poisson": Case(
        f.ZeroInflated(f.Poisson()),
        {"zero.probs": [[0.3, 0.1], [0.1, 0.4]], "count.rates": [[2, 20], [12, 3]]},
        zero_inflated(stats.poisson.pmf),
    ),
    "zero-inflated negative binomial": Case(
        f.ZeroInflated(f.NegativeBinomial()),
        {
            "zero.probs": [[0.3, 0.1], [0.1, 0.4]],
            "count.means": [[4, 60], [40, 5]],
            "count.dispersions": [[0.3, 0.2], [0.2, 0.4]],
        },
        zero_inflated(lambda x, m, a: stats.nbinom.pmf(x, 1 / a, 1 / (1 + a * m))),
    ),
    "product": Case(
        f.Product({(2, 0): f.Gaussian(), 1: f.Poisson()}),
        {"0.means": MEANS, "0.covariances": COVARIANCES, "1.rates": [[1], [7]]},
        product,
    ),
}

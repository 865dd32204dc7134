"""Zero-inflated counts, against a direct maximisation of SciPy's likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

from daskem import Mixture
from daskem import families as f


@pytest.mark.parametrize(
    ("family", "pmf"),
    [
        (f.Poisson(), lambda x, mean, _: stats.poisson.pmf(x, mean)),
        (f.NegativeBinomial(0.5), lambda x, mean, _: stats.nbinom.pmf(x, 2, 2 / (2 + mean))),
        (f.NegativeBinomial(), lambda x, mean, r: stats.nbinom.pmf(x, r, r / (r + mean))),
    ],
    ids=["poisson", "fixed", "estimated"],
)
def test_small_counts_whose_zeros_are_hard_to_tell_apart_reach_the_optimum(family, pmf):
    rng = np.random.default_rng(0)
    x = rng.poisson(rng.gamma(1, 1.5, 20_000)) * (rng.random(20_000) > 0.3)
    values, counts = np.unique(x, return_counts=True)

    def loss(free):
        zero = expit(free[0])
        return -counts @ np.log(zero * (values == 0) + (1 - zero) * pmf(values, *np.exp(free[1:])))

    best = optimize.minimize(loss, np.zeros(3))
    model = Mixture(f.ZeroInflated(family)).fit(values[:, None], sample_weight=counts)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)
    assert model.params_.zero.probs.item() == pytest.approx(expit(best.x[0]), abs=5e-3)


def test_counts_with_too_few_zeros_get_the_plain_fit():
    X = np.random.default_rng(0).binomial(4, 0.5, (500, 1))
    model = Mixture(f.ZeroInflated(f.Poisson())).fit(X)
    assert model.params_.zero.probs.item() == 0
    assert model.params_.count.rates.item() == pytest.approx(X.mean())


@pytest.mark.parametrize("family", [f.Poisson(), f.NegativeBinomial()], ids=repr)
def test_columns_with_only_zeros_or_with_none_are_fitted_in_a_product(family):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"none": 0, "many": rng.poisson(rng.gamma(9, 100, 300))})
    table["x"] = rng.normal(size=300)
    both = f.Product({("none", "many"): f.ZeroInflated(family), "x": f.Gaussian()})
    plain = f.Product({"many": family, "x": f.Gaussian()})
    expected = Mixture(plain).fit(table[["many", "x"]]).log_likelihood_
    assert Mixture(both).fit(table).log_likelihood_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "counts",
    [
        [18_737, 1148, 103, 11, 1],
        [90_880, 6410, 1782, 571, 218, 85, 33, 12, 6, 3],
        [29_338, 2176, 640, 198, 92, 36, 10, 6, 8, 2],  # whose best π is 0
    ],
)
def test_a_ridge_between_structural_zeros_and_dispersion_is_climbed_to_its_end(counts):
    values = np.arange(len(counts))

    def loss(free):
        zero, mean, r = free[0], *np.exp(free[1:])
        pmf = stats.nbinom.pmf(values, r, r / (r + mean))
        return -np.dot(counts, np.log(zero * (values == 0) + (1 - zero) * pmf))

    bounds = [(0, 0.99), (-5, 5), (-5, 9)]
    best = optimize.minimize(loss, [0.2, -2, 0], method="SLSQP", bounds=bounds, tol=1e-10)
    model = Mixture(f.ZeroInflated(f.NegativeBinomial())).fit(values[:, None], sample_weight=counts)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    assert model.n_iter_ < 20


@pytest.mark.parametrize("name", ["zero.probs", "count.means", "count.dispersions"])
def test_a_fixed_field_stays_while_the_others_are_fitted(name):
    counts, values = [500, 120, 110, 90, 60, 40, 25, 15, 20, 20], np.arange(10)
    start = {"zero.probs": 0.2, "count.means": 2.5, "count.dispersions": 0.7}

    def loss(free):
        zero, mean, dispersion = (
            dict(zip(start, free, strict=True)) | {name: start[name]}
        ).values()
        pmf = stats.nbinom.pmf(values, 1 / dispersion, 1 / (1 + dispersion * mean))
        return -np.dot(counts, np.log(zero * (values == 0) + (1 - zero) * pmf))

    best = optimize.minimize(loss, list(start.values()), bounds=[(0, 0.9), (0.1, 9), (0.1, 9)])
    settings = {"params_init": {key: [[x]] for key, x in start.items()}, "fixed": {name: True}}
    model = Mixture(f.ZeroInflated(f.NegativeBinomial()), **settings)
    model.fit(values[:, None], sample_weight=counts)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)

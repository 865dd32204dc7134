"""Censored times, against R's optima and SciPy's distributions."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import daskem
from daskem import Mixture
from daskem import families as f
from daskem.errors import DataError, DegenerateFitWarning
from daskem.testing import check_family
from tests.helpers import REFERENCE

MODELS = json.loads((REFERENCE / "models.json").read_text())
REFERENCES = [case for case in MODELS if case["kind"] == "censored"]
FAMILIES = {"weibull": f.Weibull(), "exponential": f.Exponential(), "lognormal": f.LogNormal()}
LAWS = {
    "weibull": lambda shapes, scales: stats.weibull_min(shapes, scale=scales),
    "exponential": lambda rates: stats.expon(scale=1 / rates),
    "lognormal": lambda means, variances, *_: stats.lognorm(variances**0.5, scale=np.exp(means)),
}
each_family = pytest.mark.parametrize("name", FAMILIES)


def study(lifetimes, ends):
    return pd.DataFrame({"time": np.minimum(lifetimes, ends), "died": lifetimes <= ends})


def two_classes(n=600):
    rng = np.random.default_rng(0)
    patient = rng.integers(n // 3, size=n)
    age = rng.normal(size=n // 3)
    is_late = (rng.logistic(size=n // 3) < 2 * age)[patient]
    lifetimes = np.where(is_late, 30 * rng.weibull(3, n), 2 * rng.weibull(1.2, n))
    return study(lifetimes, rng.uniform(0, 80, n)).assign(age=age[patient], patient=patient)


TABLE = two_classes()


def mixture(name, k=2, **settings):
    family = f.Censored(FAMILIES[name], "time", observed="died")
    return Mixture(family, k, **{"random_state": 0, "search": False} | settings)


def log_densities(name, fields, table):
    law, times = LAWS[name](*map(np.ravel, fields)), table[["time"]].to_numpy()
    return np.where(table[["died"]], law.logpdf(times), law.logsf(times))


@pytest.mark.parametrize("case", REFERENCES, ids=lambda case: case["name"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
)
def test_the_default_fit_of_shuffled_partitions_reaches_the_reference(case, seed):
    table = pd.read_csv(REFERENCE / case["data"]).sample(frac=1, random_state=seed)
    model = mixture(case["distribution"], case["n_components"], random_state=seed, search=True)
    model.fit(dd.from_pandas(table.reset_index(drop=True), npartitions=3))
    expected = case["expected"]
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-3)
    bic = -2 * expected["log_likelihood"] + expected["n_parameters"] * np.log(expected["n"])
    assert model.bic(table) == pytest.approx(bic, abs=2e-3)
    for name in expected.keys() & vars(model.params_).keys():
        found = np.sort(getattr(model.params_, name)[:, 0])
        np.testing.assert_allclose(found, np.sort(expected[name]), rtol=0.02)


@pytest.mark.parametrize(
    "family", [*FAMILIES.values(), f.LogNormal("full"), f.LogNormal("tied")], ids=repr
)
def test_it_keeps_the_rules(family):
    check_family(f.Censored(family, "time", "died"), TABLE[:200])


@each_family
def test_the_likelihood_is_scipys_in_any_unit(name):
    model = mixture(name).fit(TABLE)
    logs = log_densities(name, vars(model.params_).values(), TABLE)
    np.testing.assert_allclose(model.score_samples(TABLE), logsumexp(logs, 1, b=model.weights_))
    for unit in 1e-6, 1e9:
        scaled = mixture(name).fit(TABLE.assign(time=TABLE.time * unit))
        expected = model.log_likelihood_ - TABLE.died.sum() * np.log(unit)
        assert scaled.log_likelihood_ == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", ["weibull", "lognormal"])
def test_a_study_that_is_nearly_all_censored_reaches_the_optimum(name):
    rng = np.random.default_rng(1)
    table = study(100 * rng.weibull(1.5, 3000), rng.uniform(5, 15, 3000))
    model = mixture(name, 1).fit(table)
    start = np.log([value.item() for value in vars(model.params_).values()][:2])
    best = optimize.minimize(
        lambda logs: -log_densities(name, np.exp(logs), table).sum(), start, method="Nelder-Mead"
    )
    assert table.died.mean() < 0.05
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)


@pytest.mark.parametrize("start", [(0.05, 1e-8), (50, 1e-3), (50, 1e8)])
def test_weibull_converges_from_a_far_start(start):
    given = {"shapes": [[start[0]]], "scales": [[start[1]]]}
    model = mixture("weibull", 1, params_init=given).fit(TABLE)
    assert model.log_likelihood_ == pytest.approx(mixture("weibull", 1).fit(TABLE).log_likelihood_)


@each_family
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("labelled", [False, True])
def test_a_component_without_events_is_reported(name, labelled):
    rng = np.random.default_rng(0)
    is_cured = rng.random(300) < 0.4
    table = study(np.where(is_cured, np.inf, rng.weibull(2, 300)), 30)
    with pytest.warns(DegenerateFitWarning, match="with no event in column 'died'") as caught:
        model = mixture(name).fit(table, labels=is_cured.astype(int) if labelled else None)
    assert not any("collapsed" in str(warning.message) for warning in caught)
    logs = log_densities(name, vars(model.params_).values(), table[is_cured])
    assert logs.max(axis=1).min() > -1e-3
    assert model.weights_.min() == pytest.approx(is_cured.mean(), abs=1e-3)


@each_family
def test_bad_values_are_refused_by_their_column(name):
    with pytest.raises(DataError, match=r"needs times .* column 'time' holds -1.0 at row 7"):
        mixture(name).fit(TABLE.assign(time=TABLE.time.mask(TABLE.index == 7, -1)))
    with pytest.raises(DataError, match=r"1 for an event.* column 'died' holds 2.0 .* subtract 1"):
        mixture(name).fit(TABLE.assign(died=TABLE.died + 1))
    with pytest.raises(DataError, match="Column 'died' marks no event"):
        mixture(name).fit(TABLE.assign(died=0))


@each_family
def test_covariates_and_groups_give_the_textbook_likelihood_and_are_saved(name, tmp_path):
    model = mixture(name, covariates=["age"], groups="patient", checkpoint=tmp_path / "fit.ckpt")
    model.fit(dd.from_pandas(TABLE, 3))
    logs = log_densities(name, vars(model.params_).values(), TABLE)
    ages = TABLE.groupby("patient")[["age"]].first().to_numpy()
    odds = model.weight_intercepts_ + ages @ model.weight_coefficients_.T
    joint = odds + pd.DataFrame(logs).groupby(TABLE.patient).sum().to_numpy()
    expected = (logsumexp(joint, 1) - logsumexp(odds, 1)).sum()
    assert model.log_likelihood_ == pytest.approx(expected)
    assert abs(model.weight_coefficients_[1, 0]) == pytest.approx(2, abs=0.7)
    model.save(tmp_path / "model.npz")
    for path in "model.npz", "fit.ckpt":
        assert daskem.load(tmp_path / path).score(TABLE) == model.score(TABLE)


@each_family
def test_batches_come_near_to_the_whole_fit(name):
    table = two_classes(3000)
    whole, online = mixture(name).fit(table), mixture(name).fit(table[:500])
    for start in range(500, 3000, 500):
        online.partial_fit(table[start : start + 500])
    assert online.score(table) == pytest.approx(whole.score(table), abs=2e-3)


def test_events_that_are_marked_by_text_are_refused_with_the_remedy():
    table = pd.DataFrame({"time": [1.0, 2.0, 3.0], "status": ["dead", "alive", "dead"]})
    with pytest.raises(TypeError, match="'status' holds text, but observed needs 1 or True"):
        Mixture(f.Censored(f.Weibull(), "time", observed="status")).fit(table)

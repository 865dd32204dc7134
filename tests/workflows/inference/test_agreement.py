"""The errors agree with R's, and with numerical Hessians of SciPy's densities."""

import json
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats
from scipy.special import expit

from daskem import GaussianMixture, Mixture, families, preprocessing, priors
from daskem.core.parameters import Positive
from daskem.errors import ArgumentError
from daskem.families.elliptical.decomposed import STRUCTURES
from tests.families.catalogue import CASES
from tests.helpers import REFERENCE, as_matrices, ragged
from tests.workflows.inference.numerical import fit, flat, numerical_errors

pytestmark = pytest.mark.filterwarnings("error::daskem.errors.StandardErrorWarning")

MODELS = {case["name"]: case for case in json.loads((REFERENCE / "models.json").read_text())}
FAITHFUL = pd.read_csv(REFERENCE / "faithful.csv")[["eruptions", "waiting"]]
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.choice([2.0, 7.0], (500, 1), p=[0.6, 0.4]))


def shuffled(table):
    return dd.from_pandas(table.sample(frac=1, random_state=0).reset_index(drop=True), 3)


def slow_but(quick, names):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in names]


@pytest.mark.parametrize("method", ["hessian", "sandwich"])
def test_gaussian_errors_are_those_of_r(method):
    expected = MODELS["faithful_errors"][
        "standard_errors" if method == "hessian" else "sandwich_errors"
    ]
    model = fit(GaussianMixture(2), FAITHFUL)
    errors, order = model.standard_errors(shuffled(FAITHFUL), method), model.weights_.argsort()
    assert list(errors) == list(expected)
    assert errors.n_passes == 1 + 1  # Dask first counts the rows of the partitions
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(errors, name)[order], values, rtol=1e-3)


@pytest.mark.parametrize("name", [x for x in MODELS if MODELS[x]["kind"] == "regression"])
def test_regression_errors_are_those_of_r(name):
    case = MODELS[name]
    table = pd.read_csv(REFERENCE / case["data"])
    roles = {"offset": case.get("offset"), "trials_column": case.get("trials")}
    columns = case["response"], case["predictors"], case["distribution"]
    family = families.Regression(*columns, shared=case.get("shared"), **roles)
    settings = {key: case.get(key) for key in ("covariates", "groups")}
    model = fit(Mixture(family, case["n_components"], **settings), table)
    errors = model.standard_errors(shuffled(table))
    order = model.params_.intercepts.argsort()[
        np.argsort(np.argsort(case["expected"]["intercepts"]))
    ]
    for field, values in case["standard_errors"].items():
        own = errors[field] if field == "weight_coefficients" else errors[field][order]
        np.testing.assert_allclose(own, values, rtol=5e-3)


def test_the_errors_of_censored_times_are_those_of_survreg():
    # R's survival 3.5-3 gives the errors of the location and the log-scale of the log-times.
    lung = pd.read_csv(REFERENCE / "lung.csv")[["time", "died"]]

    def estimates_and_errors(family):
        model = fit(Mixture(families.Censored(family, "time", observed="died"), 1), lung)
        return model.params_, model.standard_errors(shuffled(lung))

    params, errors = estimates_and_errors(families.Weibull())
    found = flat(errors.scales / params.scales, errors.shapes / params.shapes)
    np.testing.assert_allclose(found, [0.0591359105, 0.0624303063], rtol=2e-3)
    params, errors = estimates_and_errors(families.LogNormal())
    found = flat(errors.means, errors.covariances / params.covariances / 2)
    np.testing.assert_allclose(found, [0.0779959393, 0.0563619852], rtol=2e-3)


class Packing:
    """The free numbers of a field of two components, and the way back to the whole field."""

    def __init__(self, family, name, value):
        self.value = value = np.array(value)
        self.is_free = np.ones(value.shape, bool)
        self.finish = lambda x: x
        if name.endswith("covariances") and value.ndim == 3:
            self.is_free = np.tril(self.is_free)
            self.finish = lambda x: np.tril(x) + np.tril(x, -1).mT
        elif isinstance(family, families.Multinomial | families.Categorical):
            self.is_free[..., -1] = False
            self.finish = lambda x: np.where(self.is_free, x, x + 1 - x.sum(-1, keepdims=True))
        elif isinstance(family, families.VonMisesFisher) and name == "means":
            self.is_free = np.abs(value) < np.abs(value).max(axis=1, keepdims=True)
            self.finish = lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)

    def __call__(self, numbers):
        value = self.value.copy()
        value[self.is_free] = numbers
        return self.finish(value)


@pytest.mark.parametrize("name", slow_but({"multinomial", "exponential"}, CASES))
def test_every_family_has_the_errors_of_scipys_density(name):
    case = CASES[name]
    X = case.rows(400)
    model = fit(Mixture(case.family, 2, params_init=case.truth, tol=1e-11), X)
    errors = model.standard_errors(X)
    packings = {x: Packing(case.family, x, errors.estimates[x]) for x in case.truth}
    ends = np.cumsum([1, *(each.is_free.sum() for each in packings.values())])

    def fields(point):
        parts = np.split(point, ends[:-1])[1:]
        return {x: packings[x](part) for x, part in zip(packings, parts, strict=True)}

    def row_logs(point):
        values, axis = fields(point), int(name == "categorical")
        logs = [case.density(X, **{x: values[x].take(k, axis) for x in values}) for k in (0, 1)]
        return np.logaddexp(logs[0] + np.log(point[0]), logs[1] + np.log(1 - point[0]))

    point = flat(model.weights_[0], *(x.value[x.is_free] for x in packings.values()))
    assert row_logs(point).sum() == pytest.approx(model.log_likelihood_)
    expected = numerical_errors(row_logs, point, lambda x: flat(x[0], *fields(x).values()))
    for own, values in zip([errors, model.standard_errors(X, "sandwich")], expected, strict=True):
        np.testing.assert_allclose(flat(own.weights[0], *map(own.get, packings)), values, rtol=3e-3)


CODES = [code for code in STRUCTURES if code.isupper()]


@pytest.mark.parametrize("code", slow_but({"EVE", "VEI"}, CODES))
def test_every_covariance_structure_has_the_errors_of_its_own_parameters(code):
    X = (FAITHFUL / [1, 10]).to_numpy()
    model = fit(GaussianMixture(2, covariance_type=code, tol=1e-12), X)
    matrices = as_matrices(model.covariances_, code, 2, 2)
    axes = np.linalg.eigh(matrices)[1][:, :, 0]
    angles = {
        "I": np.zeros(2),
        "E": np.arctan2(*axes[[0, 0]].T[::-1]),
        "V": np.arctan2(*axes.T[::-1]),
    }

    def rotations(angles):
        return np.array([[[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]] for a in angles])

    turned = rotations(angles[code[2]])
    logs = np.log((turned.mT @ matrices @ turned).diagonal(0, 1, 2))
    sizes = ["IEV".index(letter) for letter in code]
    parts = logs.mean(axis=1), (logs[:, 0] - logs[:, 1]) / 2, angles[code[2]]
    point = flat(
        model.weights_[0], model.means_, *(x[:n] for x, n in zip(parts, sizes, strict=True))
    )

    def covariances(point):
        volume, shape, angle = (np.resize(x, 2) for x in np.split(point[5:], np.cumsum(sizes)[:2]))
        variances = np.exp(volume[:, None] + np.outer(shape, [1, -1]))
        return rotations(angle) * variances[:, None] @ rotations(angle).mT

    def row_logs(point):
        normals = map(stats.multivariate_normal, point[1:5].reshape(2, 2), covariances(point))
        return np.log(np.dot([point[0], 1 - point[0]], [each.pdf(X) for each in normals]))

    assert row_logs(point).sum() == pytest.approx(model.log_likelihood_)
    expected, _ = numerical_errors(row_logs, point, lambda x: flat(x[:5], covariances(x)))
    errors = model.standard_errors(X)
    assert errors.covariances.shape == model.covariances_.shape
    own = flat(errors.weights[0], errors.means, as_matrices(errors.covariances, code, 2, 2))
    np.testing.assert_allclose(own, expected, rtol=2e-3, atol=1e-9)


@pytest.mark.parametrize("code", ["EEV", "VEE", "EVV", "VVE"])
def test_one_component_of_any_full_structure_has_the_errors_of_a_wishart(code):
    X = (
        np.random.default_rng(1).normal(size=(300, 4))
        @ np.triu(np.ones((4, 4)))
        * [1, 1e3, 1e-2, 5]
    )
    model = fit(GaussianMixture(1, covariance_type=code), X)
    S = np.cov(X.T, bias=True)
    expected = np.sqrt((S**2 + np.outer(S.diagonal(), S.diagonal())) / len(X))
    np.testing.assert_allclose(model.standard_errors(X).covariances[0], expected, rtol=1e-3)


def poisson_joints(point):
    return np.array([point[0], 1 - point[0]]) * stats.poisson.pmf(COUNTS, point[1:])


def poisson_logs(point):
    return np.log(poisson_joints(point).sum(axis=1))


def poissons(family=None, **settings):
    start = {"params_init": {"rates": [[2.0], [7.0]]}, "weights_init": [0.6, 0.4], "tol": 1e-12}
    return Mixture(family or families.Poisson(), 2, **start | settings)


def point_of(model):
    return flat(model.weights_[0], model.params_.rates)


def numbers_of(errors):
    return flat(errors.weights[0], errors.rates)


@pytest.mark.parametrize("method", ["hessian", "sandwich"])
def test_whole_weights_are_frequencies_and_the_container_does_not_matter(method):
    model = fit(poissons(), COUNTS)
    expected = numbers_of(model.standard_errors(COUNTS, method))
    values, counts = np.unique(COUNTS, return_counts=True)
    histogram = model.standard_errors(values[:, None], method, sample_weight=counts)
    np.testing.assert_allclose(numbers_of(histogram), expected, rtol=1e-6)
    for X in ragged(COUNTS), COUNTS.astype(np.float32), scipy.sparse.csr_array(COUNTS):
        np.testing.assert_allclose(
            numbers_of(model.standard_errors(X, method)), expected, rtol=1e-6
        )


def test_survey_weights_get_the_sandwich_whatever_their_scale():
    weights = np.random.default_rng(1).lognormal(size=len(COUNTS))
    model = fit(poissons(), COUNTS, sample_weight=weights)
    _, expected = numerical_errors(poisson_logs, point_of(model), weights=weights)
    for scale in 1e-6, 1000.5:
        errors = model.standard_errors(COUNTS, "sandwich", sample_weight=scale * weights)
        np.testing.assert_allclose(numbers_of(errors), expected, rtol=1e-3)
    with pytest.raises(ArgumentError, match=r"survey weights.*sandwich"):
        model.standard_errors(COUNTS, sample_weight=weights)


def test_priors_add_their_curvature():
    family = families.Poisson(priors.Gamma(40, 10))
    model = fit(poissons(family, weight_concentration_prior=30), COUNTS)

    def log_prior(x):
        return stats.beta.logpdf(x[0], 30, 30) + stats.gamma.logpdf(x[1:], 40, scale=0.1).sum()

    expected, _ = numerical_errors(poisson_logs, point_of(model), log_prior=log_prior)
    np.testing.assert_allclose(numbers_of(model.standard_errors(COUNTS)), expected, rtol=1e-3)


def test_known_labels_count_and_must_be_given_again():
    labels = np.where(np.arange(len(COUNTS)) < 150, COUNTS[:, 0] > 4, -1)
    model = fit(poissons(), COUNTS, labels=labels)
    is_allowed = (labels[:, None] < 0) | (labels[:, None] == [0, 1])
    expected, _ = numerical_errors(
        lambda x: np.log((poisson_joints(x) * is_allowed).sum(axis=1)), point_of(model)
    )
    errors = model.standard_errors(COUNTS, labels=labels)
    np.testing.assert_allclose(numbers_of(errors), expected, rtol=1e-3)
    with pytest.raises(ArgumentError, match="same labels"):
        model.standard_errors(COUNTS)


@pytest.mark.parametrize(("fixed", "held"), [({"rates": [0]}, 1), ({"weights": True}, 0)])
def test_a_fixed_parameter_has_no_error_and_the_others_are_given_it(fixed, held):
    model = fit(poissons(fixed=fixed), COUNTS)
    point = point_of(model)

    def whole(free):
        return np.insert(free, held, point[held])

    expected, _ = numerical_errors(lambda x: poisson_logs(whole(x)), np.delete(point, held), whole)
    errors = model.standard_errors(COUNTS)
    np.testing.assert_allclose(numbers_of(errors), expected, rtol=1e-3)
    assert [numbers_of(end)[held] for end in errors.intervals()] == [point[held]] * 2


@pytest.mark.slow
def test_noise_missing_values_and_a_fixed_weight():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(400, 3)) @ np.triu(np.ones((3, 3))) + rng.choice([0, 5], (400, 1))
    X[:40] = rng.uniform(-10, 15, (40, 3))
    X[::5, 2] = np.nan
    settings = {"covariance_type": "tied", "noise": True, "fixed": {"weights": [0]}, "tol": 1e-12}
    model = fit(GaussianMixture(2, weights_init=[0.5, 0.5], **settings), X)
    widths, first, lower = np.ptp(model.noise_box_, axis=0), model.weights_[0], np.tril_indices(3)

    def row_logs(point):
        covariance = np.zeros((3, 3))
        covariance[lower] = covariance.T[lower] = point[7:]
        means, logs = point[1:7].reshape(2, 3), np.empty(len(X))
        for rows, d in (np.isnan(X[:, 2]), 2), (~np.isnan(X[:, 2]), 3):
            pdfs = [
                stats.multivariate_normal.pdf(X[rows, :d], x[:d], covariance[:d, :d]) for x in means
            ]
            noise = (1 - first - point[0]) / widths[:d].prod()
            logs[rows] = np.log(first * pdfs[0] + point[0] * pdfs[1] + noise)
        return logs

    point = flat(model.weights_[1], model.means_, model.covariances_[lower])
    expected, _ = numerical_errors(row_logs, point)
    errors = model.standard_errors(X)
    own = flat(errors.weights[1], errors.means, errors.covariances[lower])
    np.testing.assert_allclose(own, expected, rtol=2e-3)
    assert errors.weights[0] == 0
    assert errors.noise_weight == pytest.approx(errors.weights[1])


def test_the_errors_of_covariates_and_of_the_mean_weights():
    rng = np.random.default_rng(3)
    age = rng.normal(50, 10, 600)
    table = pd.DataFrame({"n": rng.poisson(np.where(rng.logistic(size=600) < age / 5 - 10, 9, 2))})
    model = fit(
        Mixture(families.Poisson(), 2, covariates=["age"], tol=1e-12), table.assign(age=age)
    )

    def shares(point):
        return expit(point[0] + point[1] * age)

    def row_logs(point):
        pmfs = stats.poisson.pmf(table.to_numpy(), point[2:]).T
        return np.log((1 - shares(point)) * pmfs[0] + shares(point) * pmfs[1])

    point = flat(model.weight_intercepts_[1], model.weight_coefficients_[1], model.params_.rates)
    expected, _ = numerical_errors(row_logs, point, lambda x: flat(x, shares(x).mean()))
    expected[-1] = np.sqrt(expected[-1] ** 2 + shares(point).var() / len(age))
    errors = model.standard_errors(table.assign(age=age))
    own = (
        errors.weight_intercepts[1],
        errors.weight_coefficients[1],
        errors.rates,
        errors.weights[1],
    )
    np.testing.assert_allclose(flat(*own), expected, rtol=2e-3)
    assert errors.weight_intercepts[0] == errors.weight_coefficients[0, 0] == 0


def test_the_units_and_the_offsets_of_columns_do_not_matter():
    units = np.array([1e-8, 1e6])
    moved = (FAITHFUL + np.array([1e7, -1e8])) * units
    plain, far = (fit(GaussianMixture(2), X) for X in (FAITHFUL, moved))
    expected = plain.standard_errors(FAITHFUL).means[plain.weights_.argsort()]
    errors = far.standard_errors(moved).means[far.weights_.argsort()]
    np.testing.assert_allclose(errors / units, expected, rtol=2e-3)
    scaled = fit(GaussianMixture(2, preprocess=preprocessing.Standardize()), FAITHFUL)
    errors = scaled.standard_errors(FAITHFUL).means[scaled.weights_.argsort()]
    np.testing.assert_allclose(errors * FAITHFUL.std(ddof=0).to_numpy(), expected, rtol=2e-3)


def test_one_regression_has_the_errors_of_least_squares_also_for_a_level_of_one_row():
    rng = np.random.default_rng(4)
    table = pd.DataFrame(
        {"time": 1.7e9 + rng.uniform(0, 1e4, 200), "site": ["a"] + ["b", "c"] * 99 + ["d"]}
    )
    table["y"] = 1e-9 * (rng.normal(size=200) + table.time / 1e4)
    model = fit(Mixture(families.Regression("y", ["time", "site"])), table)
    terms = np.column_stack([table.time, pd.get_dummies(table.site, drop_first=True)]).astype(float)
    covariance = np.linalg.inv(np.cov(terms.T, bias=True)) * model.params_.variances[0] / 200
    errors = model.standard_errors(table)
    np.testing.assert_allclose(errors.coefficients[0], np.sqrt(covariance.diagonal()), rtol=1e-3)
    assert errors.variances == pytest.approx(model.params_.variances * np.sqrt(2 / 200), rel=1e-3)


class Rayleigh(families.Family):
    """Its parameters are a bare array of variances."""

    def initial(self, rows, resp):
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params, rows):
        x = rows[:, None]
        return (np.log(x / params) - x**2 / (2 * params)).sum(axis=2)

    def statistics(self, params, rows, resp):
        return families.Sums.of(rows**2, resp)

    def maximize(self, params, stats, fixed):
        return stats.total / (2 * stats.count[:, None])


class ShapedRayleigh(Rayleigh):
    def shapes(self, n_components, n_columns):
        return {"variances": (n_components, n_columns)}


@dataclass(frozen=True)
class PositiveRayleigh(ShapedRayleigh):
    def domains(self):
        return {"variances": Positive()}


@pytest.mark.parametrize("family", [ShapedRayleigh(), PositiveRayleigh()])
def test_a_users_family_has_errors_in_any_units_if_it_has_shapes(family):
    X = np.random.default_rng(5).rayleigh([1e-4, 1, 1e5], (400, 3))
    model = fit(Mixture(family), X)
    np.testing.assert_allclose(model.standard_errors(X).variances, model.params_ / 20, rtol=1e-3)
    shapeless = fit(Mixture(Rayleigh()), X)
    with pytest.raises(ArgumentError, match=r"Rayleigh.*shapes"):
        shapeless.standard_errors(X)
    assert shapeless.summary().to_frame().estimate.tolist() == [1, *shapeless.params_[0]]


def test_a_very_narrow_gamma_has_the_errors_of_fishers_information():
    X = np.random.default_rng(6).gamma(2e4, 1.0, (500, 1))
    model = fit(Mixture(families.Gamma()), X)
    expected = model.params_.shapes * np.sqrt(2 / 500)  # the limit for a large shape
    np.testing.assert_allclose(model.standard_errors(X).shapes, expected, rtol=5e-3)


@pytest.mark.slow
def test_a_cluster_gives_the_same_errors(client):
    model = fit(GaussianMixture(2), FAITHFUL.to_numpy())
    X = ragged(FAITHFUL.to_numpy())
    for method in "sandwich", "bootstrap":
        expected = model.standard_errors(X, method, n_replicates=5).covariances
        with client.as_current():
            errors = model.standard_errors(X, method, n_replicates=5)
        np.testing.assert_allclose(errors.covariances, expected, rtol=1e-9)

"""Narrow components, far offsets and skewed predictors get the errors of exact formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, polygamma
from sklearn.linear_model import LogisticRegression

from daskem import Mixture, families
from daskem.core.columns.design import Design

pytestmark = pytest.mark.filterwarnings("error")
N = 400


def deviations(information):
    return np.sqrt(np.linalg.inv(information).diagonal())


def dirichlet_errors(alphas):
    return deviations(N * (np.diag(polygamma(1, alphas)) - polygamma(1, alphas.sum())))


@pytest.mark.parametrize(("mean", "deviation"), [(1, 2), (37, 0.4), (2000, 1)])
def test_a_gamma_of_any_width(mean, deviation):
    X = np.random.default_rng(0).gamma((mean / deviation) ** 2, deviation**2 / mean, (N, 2))
    model = Mixture(families.Gamma()).fit(X)
    errors, shapes, scales = model.standard_errors(X), model.params_.shapes, model.params_.scales
    determinants = N * (shapes * polygamma(1, shapes) - 1)
    np.testing.assert_allclose(errors.shapes, np.sqrt(shapes / determinants), rtol=2e-3)
    expected = scales * np.sqrt(polygamma(1, shapes) / determinants)
    np.testing.assert_allclose(errors.scales, expected, rtol=2e-3)


@pytest.mark.parametrize("name", ["shapes", "scales"])
def test_a_gamma_with_one_field_fixed(name):
    X = np.random.default_rng(0).gamma(5000, 2, (N, 1))
    start = {"shapes": [[5000]], "scales": [[2]]}
    model = Mixture(families.Gamma(), params_init=start, fixed={name: True}).fit(X)
    errors, shape, scale = model.standard_errors(X), model.params_.shapes, model.params_.scales
    expected = {"shapes": (N * polygamma(1, shape)) ** -0.5, "scales": scale / np.sqrt(N * shape)}
    for field, value in (expected | {name: 0}).items():
        np.testing.assert_allclose(errors[field], value, rtol=1e-3)


@pytest.mark.parametrize("alphas", [(0.3, 0.5), (0.5, 1e4), (2e6, 5e5)])
def test_a_beta_of_any_width(alphas):
    X = np.random.default_rng(0).beta(*alphas, (N, 2))
    model = Mixture(families.Beta()).fit(X)
    errors, params = model.standard_errors(X), model.params_
    expected = dirichlet_errors(np.array([params.alphas[0, 1], params.betas[0, 1]]))
    np.testing.assert_allclose([errors.alphas[0, 1], errors.betas[0, 1]], expected, rtol=2e-3)


def test_a_narrow_dirichlet():
    X = np.random.default_rng(0).dirichlet([1e5, 3e5, 2, 500], N)
    model = Mixture(families.Dirichlet()).fit(X)
    expected = dirichlet_errors(model.params_.concentrations[0])
    np.testing.assert_allclose(model.standard_errors(X).concentrations[0], expected, rtol=2e-3)


@pytest.mark.parametrize(("of_x", "of_y"), [(1.7e9, 0), (1e11, 0), (0, 1e11)])
def test_a_predictor_or_a_response_far_from_zero(of_x, of_y):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, N)
    table = pd.DataFrame({"x": of_x + x, "y": of_y + 2 * x + rng.normal(size=N)})
    model = Mixture(families.Regression("y", ["x"])).fit(table)
    expected = np.sqrt(model.params_.variances.item() / (N * x.var()))
    assert model.standard_errors(table).coefficients.item() == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize("role", ["predictor", "covariate"])
def test_a_very_skewed_column_is_not_taken_for_separation(role):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2.5, N)
    is_high = rng.logistic(size=N) < x - 1
    if role == "predictor":
        table = pd.DataFrame({"x": x, "y": is_high})
        model = Mixture(families.Regression("y", ["x"], "binomial")).fit(table)
        intercept, slope = model.params_.intercepts.item(), model.params_.coefficients.item()
        error = model.standard_errors(table).coefficients.item()
    else:  # the counts leave no doubt of a row's component, so this is the same logistic regression
        table = pd.DataFrame({"x": x, "n": rng.poisson(np.where(is_high, 200, 5))})
        model = Mixture(families.Poisson(), 2, covariates=["x"], random_state=0).fit(table)
        intercept, slope = model.weight_intercepts_[1], model.weight_coefficients_[1, 0]
        error = model.standard_errors(table).weight_coefficients[1, 0]
    probs, design = expit(intercept + slope * x), np.column_stack([np.ones(N), x])
    assert error * x.std() > 10  # which by that unit alone would look like no information
    assert error == pytest.approx(deviations(design.T * probs * (1 - probs) @ design)[1], rel=1e-3)


@pytest.mark.parametrize("role", ["predictor", "covariate"])
def test_a_code_for_a_missing_value_is_not_taken_for_separation(role):
    rng = np.random.default_rng(0)
    is_high, x = np.arange(N) % 2 == 0, rng.normal(50, 10, N // 2).repeat(2)
    table = pd.DataFrame({"x": x + 0.4 * is_high, "n": rng.poisson(np.where(is_high, 200, 5))})
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(table[["x"]][1:] - 50, is_high[1:])
    table.loc[0, "x"] = 99999  # which a positive slope, however weak, predicts with certainty
    if role == "predictor":
        model = Mixture(families.Regression("y", ["x"], "binomial")).fit(table.assign(y=is_high))
        slope = model.params_.coefficients.item()
    else:
        model = Mixture(families.Poisson(), 2, covariates=["x"], random_state=0).fit(table)
        slope = abs(model.weight_coefficients_[1, 0])
    assert slope == pytest.approx(expected.coef_.item(), rel=1e-2)


def test_a_slope_that_has_run_off_to_thousands_is_still_separation():
    design = Design.of(["x"]).measured(np.zeros(1), np.eye(1), "predictor")
    slopes, errors = np.array([[3], [40], [100], [7e4]]), np.array([[50], [500], [15], [2e4]])
    assert design.mark_unbounded(slopes, errors**2)[:, 0].tolist() == [False, True, False, True]

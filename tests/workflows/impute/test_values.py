"""Imputed values, against the conditional distribution that the model's own density gives."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from daskem import Mixture
from daskem import families as f
from daskem.errors import ArgumentError, DataError
from daskem.workflows.impute.uniforms import RowUniforms
from tests.families.catalogue import CASES, COVARIANCES, WEIGHTS, Case
from tests.helpers import ragged

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::daskem.errors.DegenerateFitWarning"
)
CORRELATED = {"means": [[0, 0], [1, 0.5]], "covariances": COVARIANCES}
IMPUTING = {name: case for name, case in CASES.items() if case.family.marginalizes} | {
    "log-normal, full": Case(f.LogNormal("full"), CORRELATED, None),
    "hurdle, full": Case(
        f.Hurdle(f.LogNormal("full")),
        {"zero.probs": [[0.3, 0.1], [0.6, 0.4]]}
        | {f"positive.{name}": value for name, value in CORRELATED.items()},
        None,
    ),
}
del IMPUTING["categorical"]  # which has a test of its own
COUNTS = "poisson", "binomial", "bernoulli"


def true_model(case, rows):
    return Mixture(case.family, 2, params_init=case.truth, weights_init=WEIGHTS, max_iter=0).fit(
        rows
    )


def first_column_given(model, row, name):
    """Return a grid of the first column's values, and their distribution given the row's others."""
    if any(word in name for word in COUNTS):
        grid = np.arange(
            {"bernoulli": 2, "binomial": 31, "binomial, column": row[1] + 1}.get(name, 900)
        )
    elif name == "beta":
        grid = 1 / (1 + np.exp(-np.linspace(-25, 15, 3000)))
    elif name in ("gaussian", "factor analyzer", "product") or "student" in name:
        grid = np.sinh(np.linspace(-7, 7, 3000))
    else:
        grid = np.exp(np.linspace(-22, 12, 3000))
    widths = np.gradient(grid)
    if "hurdle" in name:
        grid, widths = np.append(0, grid), np.append(1, widths)
    rows = np.tile(row, (len(grid), 1))
    rows[:, 0] = grid
    return grid, softmax(model.score_samples(rows) + np.log(widths))


@pytest.mark.parametrize("name", IMPUTING)
def test_expectations_and_draws_follow_the_conditional_density(name):
    rows = IMPUTING[name].rows(60).astype(float)
    model = true_model(IMPUTING[name], rows)
    # The row whose component is least certain, so that both of them matter.
    rows[:, 0] = np.nan
    row = rows[model.predict_proba(rows).max(axis=1).argmin()]
    grid, masses = first_column_given(model, row, name)
    assert model.impute([row])[0, 0] == pytest.approx(grid @ masses, rel=1e-3, abs=1e-3)

    (drawn,) = model.impute(np.tile(row, (2000, 1)), n_imputations=1, random_state=0)
    assert (drawn[:, 1:] == row[1:]).all()
    shares = np.sort(drawn[:, 0]).searchsorted(grid, "right") / len(drawn)
    assert abs(shares - masses.cumsum()).max() < 0.045  # Kolmogorov's 0.1% point, and the grid


@pytest.mark.parametrize("name", ["student t", "factor analyzer", "hurdle, full", "product"])
def test_draws_depend_on_the_seed_and_not_on_the_chunks(name):
    rows = IMPUTING[name].rows(200)
    model = true_model(IMPUTING[name], rows).set_params(invalid="omit")
    rows[np.random.default_rng(0).random(rows.shape) < 0.4] = np.nan
    rows[5, 0] = np.inf  # a row that is left out must not shift the others' numbers
    with pytest.warns(UserWarning, match="invalid values in 1 row"):
        first, second = model.impute(rows, n_imputations=2, random_state=3)
    lazy = model.impute(ragged(rows), n_imputations=2, random_state=3)
    np.testing.assert_allclose(da.stack(lazy), [first, second], rtol=1e-9)
    assert np.flatnonzero(np.isnan(first).any(axis=1)).tolist() == [5]
    assert (first != second)[np.isnan(rows)].mean() > 0.5


@pytest.mark.parametrize("family", [f.Gaussian(), f.FactorAnalyzer(1)], ids=repr)
def test_values_that_are_missing_together_are_drawn_with_their_correlation(family):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 1)) + 0.5 * rng.normal(size=(500, 3))
    model, matrix = Mixture(family).fit(rows), np.cov(rows.T, bias=True)
    (drawn,) = model.impute(
        np.tile([np.nan, np.nan, 1], (5000, 1)), n_imputations=1, random_state=0
    )
    expected = matrix[:2, :2] - np.outer(matrix[:2, 2], matrix[:2, 2]) / matrix[2, 2]
    np.testing.assert_allclose(np.cov(drawn[:, :2].T), expected, atol=0.03)


def test_a_level_is_the_likeliest_or_drawn_by_its_probability():
    case = CASES["categorical"]
    model = true_model(case, case.rows(60))
    row = np.array([None, "a", "c", None, None], object)
    masses = np.array([0.6 * 0.8 * 0.1, 0.4 * 0.1 * 0.6]) @ case.truth["probs"][0]
    assert model.impute(row[None]).tolist() == [["a", "a", "c", "a", "a"]]
    (drawn,) = model.impute(ragged(np.tile(row, (3000, 1))), n_imputations=1, random_state=0)
    shares = (drawn[:, :1].compute() == list("abc")).mean(axis=0)
    np.testing.assert_allclose(shares, masses / masses.sum(), atol=0.03)


def test_covariates_set_each_rows_weights():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=500)})
    table["visits"] = rng.poisson(np.where(rng.logistic(size=500) < 2 * table.age, 20, 2))
    model = Mixture(f.Poisson(), 2, covariates=["age"], random_state=0, search=False).fit(table)
    new = pd.DataFrame({"visits": [np.nan, np.nan, 3, np.nan], "age": [-1, 1, np.nan, np.nan]})
    odds = model.weight_intercepts_ + np.outer([-1, 1], model.weight_coefficients_)
    expected = new.assign(visits=[*softmax(odds, 1) @ model.params_.rates[:, 0], 3, np.nan])
    with pytest.raises(DataError, match="missing covariates, but column 'age' holds NaN at row 2"):
        model.impute(new)
    pd.testing.assert_frame_equal(model.set_params(missing="omit").impute(new), expected)
    with pytest.warns(UserWarning, match="feature names"):
        filled = model.impute(new[["age", "visits"]].to_numpy())
    np.testing.assert_allclose(filled, expected[["age", "visits"]])


def test_what_cannot_be_imputed_is_refused():
    class Own(f.Poisson):
        def log_density(self, params, rows):
            return super().log_density(params, rows)

    rows = CASES["multinomial"].rows(50)
    for model, message in [
        (
            Mixture(f.Multinomial()),
            "Multinomial cannot impute, since it does not accept missing values",
        ),
        (Mixture(f.Product({(0, 1, 2): Own()})), "Own cannot impute, since it has no method"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            model.fit(rows).impute(rows)
    with pytest.raises(ArgumentError, match="n_imputations must be an integer ≥ 1"):
        Mixture(f.Poisson()).fit(rows).impute(rows, n_imputations=0)


def test_the_numbers_of_neighbouring_rows_and_calls_are_uniform_and_unrelated():
    uniforms = RowUniforms(1, np.arange(20_000))
    values = np.hstack([uniforms(2), uniforms(1), RowUniforms(2, np.arange(20_000))(1)])
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.001
    neighbours = np.hstack([values[1:], values[:-1]])
    np.testing.assert_allclose(np.corrcoef(neighbours.T), np.eye(8), atol=0.03)

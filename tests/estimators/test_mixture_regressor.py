import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskem
from daskem import Mixture, MixtureRegressor
from daskem.errors import DataError, InputWarning
from daskem.families import Regression
from tests.helpers import REFERENCE

NPREG = pd.read_csv(REFERENCE / "npreg.csv")[["x", "x2", "yn"]]
X, y = NPREG[["x", "x2"]], NPREG.yn


@pytest.fixture(scope="module")
def model():
    return MixtureRegressor(2, random_state=0).fit(X, y)


def test_it_is_the_mixture_of_a_regression(model):
    mixture = Mixture(Regression("yn", ["x", "x2"]), 2, random_state=0).fit(NPREG)
    np.testing.assert_array_equal(model.coef_, mixture.params_.coefficients)
    np.testing.assert_array_equal(
        model.responsibilities(X, y.to_numpy()), mixture.predict_proba(NPREG)
    )
    assert model.bic(X, y) == mixture.bic(NPREG)
    lines = model.intercept_ + X.to_numpy() @ model.coef_.T
    np.testing.assert_allclose(model.predict(X, by_component=True), lines)
    np.testing.assert_allclose(model.predict(X), lines @ model.weights_)
    assert model.terms_ == list(model.feature_names_in_) == ["x", "x2"]


@pytest.mark.parametrize(
    "kind", ["arrays", "dask arrays", "dask frame", "dask and numpy", "no labels", "name", "file"]
)
def test_every_kind_of_input_gives_the_same_predictions(kind, model, tmp_path):
    NPREG.to_csv(tmp_path / "rows.csv", index=False)
    lazy = dd.from_pandas(NPREG, npartitions=3)
    rows, response = {
        "arrays": (X.to_numpy(), list(y)),
        "dask arrays": (da.from_array(X.to_numpy(), (70, 1)), da.from_array(y.to_numpy(), 30)),
        "dask frame": (lazy[["x", "x2"]], lazy.yn),
        "dask and numpy": (lazy[["x", "x2"]], y.to_numpy()),
        "no labels": (pd.DataFrame(X.to_numpy()), y),
        "name": (NPREG, "yn"),
        "file": (tmp_path / "rows.csv", "yn"),
    }[kind]
    other = MixtureRegressor(2, random_state=0).fit(rows, response)
    np.testing.assert_allclose(other.predict(rows), model.predict(X), atol=1e-3)
    assert other.bic(rows, response) == pytest.approx(model.bic(X, y))
    assert other.score(rows, response) == pytest.approx(
        r2_score(y, np.asarray(other.predict(rows)))
    )


def test_the_score_is_that_of_scikit_learn_over_the_rows_that_count():
    weights, gappy = np.linspace(0, 2, len(y)), X.mask(X.index.to_series() < 5, axis=0)
    model = MixtureRegressor(2, missing="omit", random_state=0).fit(X, y)
    expected = r2_score(y[5:] + 1, model.predict(X[5:]), sample_weight=weights[5:])
    assert model.score(gappy, y + 1, weights) == pytest.approx(expected)


def test_an_identifier_is_no_predictor():
    with pytest.warns(InputWarning, match="Leaving out 'id'"):
        model = MixtureRegressor().fit(X.assign(id=X.index), y)
    assert model.terms_ == ["x", "x2"]


def test_a_saved_regressor_loads_as_one(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = daskem.load(tmp_path / "model.npz")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_it_can_be_cross_validated():
    scores = cross_val_score(MixtureRegressor(distribution="poisson"), X, y.clip(0).round(), cv=2)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("response", "message"), [(y[1:].to_numpy(), "y has length 199"), (y[::-1], "another order")]
)
def test_a_response_that_does_not_pair_with_the_rows_is_refused(response, message):
    with pytest.raises(DataError, match=message):
        MixtureRegressor().fit(X, response)


@pytest.mark.filterwarnings("ignore::daskem.errors.DegenerateFitWarning")
@parametrize_with_checks(
    [MixtureRegressor()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "it has more predictors than distinct rows"
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_its_errors_are_those_of_the_mixture(model):
    mixture = Mixture(Regression("yn", ["x", "x2"]), 2, random_state=0).fit(NPREG)
    expected = mixture.standard_errors(NPREG, "sandwich")
    errors = model.standard_errors(X, y.to_numpy(), "sandwich")
    np.testing.assert_array_equal(errors.coefficients, expected.coefficients)
    pd.testing.assert_frame_equal(model.summary().to_frame(), mixture.summary().to_frame())

"""Default fits of the regressions in `models.json`, against flexmix's optimum."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskem import Mixture
from daskem.families import Regression
from tests.helpers import REFERENCE

CASES = [
    case
    for case in json.loads((REFERENCE / "models.json").read_text())
    if case["kind"] == "regression"
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
)
def test_the_default_fit_of_shuffled_partitions_reaches_the_reference(case, seed):
    table = pd.read_csv(REFERENCE / case["data"]).sample(frac=1, random_state=seed)
    X = dd.from_pandas(table.reset_index(drop=True), npartitions=3)
    columns = case["response"], case["predictors"]
    roles = {"offset": case.get("offset"), "trials_column": case.get("trials")}
    family = Regression(*columns, case["distribution"], shared=case.get("shared"), **roles)
    settings = {
        "covariates": case.get("covariates"),
        "groups": case.get("groups"),
        "random_state": seed,
    }
    model = Mixture(family, case["n_components"], **settings).fit(X)

    expected = case["expected"]
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-3)
    bic = -2 * expected["log_likelihood"] + expected["n_parameters"] * np.log(expected["n"])
    assert model.bic(table) == pytest.approx(bic, abs=2e-3)
    ranks = np.argsort(np.argsort(expected["intercepts"]))
    order = np.argsort(model.params_.intercepts)[ranks]
    for name, values in {"weights": model.weights_, **vars(model.params_)}.items():
        np.testing.assert_allclose(values[order], expected[name], atol=5e-3)
    for name in {"weight_intercepts", "weight_coefficients"} & expected.keys():
        values = getattr(model, f"{name}_")[order]
        np.testing.assert_allclose(values - values[0], expected[name], atol=5e-3)

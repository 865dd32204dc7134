"""A regression's predicted response, from `daskem predict` and from `assign`."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax

import daskem
from daskem import families as f
from tests.cli.running import report_of, run
from tests.cli.study import STUDY, saved
from tests.helpers import REFERENCE

NEW = STUDY[["site", "age", "dose"]]
COLUMNS = ["predicted", "predicted_0", "predicted_1"]


@pytest.fixture
def model():
    NEW.to_csv("new.csv", index=False)
    return saved(f.Regression("effect", ["dose", "site"]), covariates=["age"], groups="patient")


def by_formula(model):
    terms = np.column_stack([NEW.dose, NEW.site == "south"])
    lines = model.params_.intercepts + terms @ model.params_.coefficients.T
    odds = model.weight_intercepts_ + NEW[["age"]].to_numpy() @ model.weight_coefficients_.T
    return np.column_stack([(softmax(odds, axis=1) * lines).sum(axis=1), lines])


def test_new_rows_need_neither_a_response_nor_a_group(model):
    run("predict model.npz new.csv --response --by-component --keys site --out out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == ["site", *COLUMNS]
    assert written.site.tolist() == NEW.site.tolist()
    np.testing.assert_allclose(written[COLUMNS], by_formula(model))
    assert "add --response" in report_of("predict model.npz new.csv --out out.csv", 3)["error"]


@pytest.mark.parametrize("make", [pd.DataFrame, lambda rows: dd.from_pandas(rows, npartitions=3)])
def test_assign_gives_the_response_in_a_frame_and_saves_it(model, make):
    results = model.assign(make(NEW), keys="dose", response=True, by_component=True)
    results.save("out/")
    for table in (dd.compute(results)[0], pd.read_parquet("out")):
        np.testing.assert_allclose(table[COLUMNS], by_formula(model))


def test_a_row_that_lacks_a_predictor_or_has_a_new_level_gets_no_response(model):
    rows = NEW[:3].assign(dose=[1, None, 1], site=["north", "north", "west"])
    rows.to_csv("new.csv", index=False)
    line = "predict model.npz new.csv --response --out out.parquet"
    assert "'west'" in report_of(line, 3)["error"]
    assert report_of(f"{line} --invalid omit")["n_invalid"] == {"site": 1}
    assert pd.read_parquet("out.parquet").predicted.isna().tolist() == [False, True, True]


def test_a_cube_gets_its_responses_on_its_grid():
    cells = {name: (("y", "x"), STUDY[name].to_numpy().reshape(12, 20)) for name in STUDY}
    cube = xr.Dataset(cells)[["effect", "dose"]]
    model = daskem.Mixture(f.Regression("effect", ["dose"]), 1).fit(cube)
    results = model.assign(cube[["dose"]], response=True, by_component=True)
    assert results.predicted_by_component.dims == ("y", "x", "component")
    line = np.polyfit(STUDY.dose, STUDY.effect, 1)
    np.testing.assert_allclose(results.predicted, np.polyval(line, cube.dose.values))


def test_the_predicted_counts_are_those_of_the_estimates_from_r():
    cases = json.loads((REFERENCE / "models.json").read_text())
    expected = next(case for case in cases if case["name"] == "npreg_poisson")["expected"]
    flags = "--family regression:yp --predictors x --distribution poisson"
    run(f"fit {REFERENCE / 'npreg.csv'} -k 2 --seed 0 --no-search --out model.npz {flags}")
    pd.DataFrame({"x": [0.5, 9.5]}).to_csv("new.csv", index=False)
    run("predict model.npz new.csv --response --out out.npy")
    eta = expected["intercepts"] + np.outer([0.5, 9.5], expected["coefficients"])
    np.testing.assert_allclose(np.load("out.npy"), np.exp(eta) @ expected["weights"], rtol=2e-3)


def test_results_that_need_the_observed_response_are_refused(model):
    line = "predict model.npz study.csv --out out.csv"
    for flags, message in {
        "--by-component": "--response",
        "--response --probabilities": "need the observed response",
        "--response --log-density": "needs the observed response",
    }.items():
        assert message in report_of(f"{line} {flags}", 2)["error"]
    daskem.GaussianMixture().fit(STUDY[["dose"]]).save("model.npz")
    assert "Only a Regression" in report_of(f"{line} --response", 2)["error"]

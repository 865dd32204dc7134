"""Regressions and covariates from the command line."""

from pathlib import Path

import pandas as pd
import pytest

import daskem
from tests.cli.running import report_of, run
from tests.families.regression.test_glm import TABLE, family_of
from tests.model.test_covariates import TABLE as COUNTS
from tests.workflows.test_groups import TABLE as VISITS
from tests.workflows.test_groups import mixture

FIT = "fit rows.csv -k 2 --seed 0 --no-search --out model.npz"
FLAGS = "--predictors x,z,site --distribution binomial --offset exposure --trials-column trials"
SPEC = """
[binomial]
family = "regression"
predictors = ["x", "z", "site"]
distribution = "binomial"
offset = "exposure"
trials_column = "trials"
shared = "site"
"""


@pytest.mark.parametrize(
    "flags",
    [
        f"--family regression:binomial {FLAGS} --shared site",
        f"--family Regression:BINOMIAL {FLAGS.replace('site', 'Site')} --shared SITE",
        "--spec model.toml",
    ],
)
def test_a_regression_is_that_of_python(flags):
    TABLE.to_csv("rows.csv", index=False)
    Path("model.toml").write_text(SPEC)
    report = report_of(f"{FIT} {flags}")
    family = family_of("binomial", shared=["site"])
    expected = daskem.Mixture(family, 2, random_state=0, search=False).fit(TABLE)
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_)
    assert report["regression"]["terms"] == expected.family_.terms
    assert "site[south]" in run("info model.npz").stdout
    run("predict model.npz rows.csv --out labels.csv")
    assert pd.read_csv("labels.csv").label.tolist() == expected.predict(TABLE).tolist()
    again = report_of(f"fit rows.csv --init model.npz --out again.npz {flags.lower()}")
    assert again["log_likelihood"] == pytest.approx(expected.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        "--family poisson --covariates age,town",
        "--family poisson:b --family poisson:a --covariates age --covariates town",
        "--spec model.toml",
    ],
)
def test_covariates_are_those_of_python(flags):
    COUNTS.to_csv("rows.csv", index=False)
    Path("model.toml").write_text(
        'a = "poisson"\nb = "poisson"\nage = "covariate"\ntown = "covariate"'
    )
    report = report_of(f"{FIT} {flags}".replace("-k 2", "-k 3"))
    expected = daskem.Mixture(daskem.families.Poisson(), 3, covariates=["age", "town"]).fit(COUNTS)
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_, abs=1e-3)
    assert report["columns"] == ["a", "b"]
    assert report["covariates"]["terms"] == expected.covariates_.terms
    assert report_of("score model.npz rows.csv")["drifted"] is False


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family regression --predictors x", "Name one response"),
        ("--family regression:poisson --family gaussian:x", "must be the only family"),
        ("--family gaussian:x --predictors z", "--predictors does not apply"),
        ("--family soft-kmeans --covariates z", "no covariates"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, message):
    TABLE.to_csv("rows.csv", index=False)
    assert message in " ".join(run(f"{FIT} {flags}", status=2).stderr.split())


@pytest.mark.parametrize(
    "flags", ["--family regression:score --predictors week --groups patient", "--spec model.toml"]
)
def test_groups_are_those_of_python(flags):
    VISITS.to_csv("rows.csv", index=False)
    Path("model.toml").write_text(
        'score = {family = "regression", predictors = "week"}\npatient = "groups"'
    )
    assert "120 groups" in run(f"{FIT} {flags}").stdout
    assert "BIC" in run("score model.npz rows.csv").stdout
    assert report_of("score model.npz rows.csv")["total_weight"] == 120
    run("predict model.npz rows.csv --keys patient --out labels.csv")
    expected = VISITS[["patient"]].assign(label=mixture().fit_predict(VISITS))
    pd.testing.assert_frame_equal(pd.read_csv("labels.csv"), expected)

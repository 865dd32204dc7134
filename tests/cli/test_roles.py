"""Models whose columns have roles, from flags and spec files, through all commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import daskem
from daskem import families as f
from tests.cli.running import report_of, run
from tests.cli.study import FIT, ITEMS, STUDY, saved

REGRESSION = "--family regression:effect --predictors dose,site"
SPECS = {
    "groups": 'effect = {family = "regression", predictors = "dose"}\nPatient = "Group"',
    "censored": 'time = {family = "weibull", observed = "Died"}\nage = "covariates"',
    "zeros": 'claims = "zero-inflated-poisson"\ntime = "weibull"',
}


@pytest.fixture(autouse=True)
def _study(_files):
    STUDY.to_csv("study.csv", index=False)


@pytest.mark.parametrize(
    "flags",
    ["--family categorical:q0,q1,q2 --covariates stage --categorical Stage", "--spec s.toml"],
)
def test_a_covariate_of_numbers_can_be_categorical(flags):
    Path("s.toml").write_text(
        'items = {family = "categorical", columns = ["q0", "q1", "q2"]}\n'
        'stage = {family = "covariate", categorical = true}'
    )
    report = report_of(f"{FIT} {flags}")
    model = daskem.Mixture(f.Categorical(), 2, covariates=["stage"], random_state=0, search=False)
    model.fit(STUDY[[*ITEMS, "stage"]].astype({"stage": "category"}))
    assert report["covariates"]["terms"] == ["stage[2]", "stage[3]"]
    assert report["log_likelihood"] == pytest.approx(model.log_likelihood_)
    again = report_of(f"fit study.csv --init model.npz --out again.npz {flags}")
    assert again["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=1e-3)


@pytest.mark.slow
def test_a_saved_fit_does_not_go_on_with_other_roles():
    line = f"{FIT} {REGRESSION} --covariates stage"
    run(f"{line} --checkpoint fit.ckpt")
    assert "stage[2]" in report_of(f"{line} --checkpoint fit.ckpt --categorical stage", 1)["error"]
    assert "--categorical" in report_of(f"{line} --init model.npz --categorical stage", 2)["error"]
    for entry, flag in {'age = "covariate"': "--covariates", 'w = "groups"': "--groups"}.items():
        Path("s.toml").write_text(f'effect = "regression"\n{entry}')
        assert flag in report_of(f"{FIT} --init model.npz --spec s.toml", 2)["error"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('[age]\nfamily = "covariate"\ntime = "weibull"', "above the first [heading]"),
        ('[time]\nfamily = "weibull"\nage = "covariate"', "above the first [heading]"),
        ('age = {family = "covariate", categorical = "no"}', "true or false"),
        ('time = {family = "weibull", observed = ["died"]}', "Name one column"),
        ('time = "weibull"\nage =\xa0"covariate"', "starts with 'age =\\xa0"),
    ],
)
def test_a_fault_in_a_spec_file_is_named(spec, message):
    Path("s.toml").write_text(spec, encoding="utf-8")
    assert message in report_of(f"{FIT} --spec s.toml", 2)["error"]


@pytest.mark.parametrize("typed", ["North", "north."])
def test_levels_that_look_alike_draw_a_warning(typed):
    STUDY.assign(site=STUDY.site.mask(STUDY.index < 9, typed)).to_csv("study.csv", index=False)
    warnings = report_of(f"{FIT} {REGRESSION}")["warnings"]
    assert any(repr(typed) in line and "'north'" in line for line in warnings)


def test_an_empty_column_is_named():
    STUDY.assign(age=np.nan).to_csv("study.csv", index=False)
    assert "'age' is empty" in report_of(f"{FIT} {REGRESSION} --covariates age", 3)["error"]


@pytest.mark.slow
def test_a_command_that_a_model_cannot_take_says_why():
    run(f"{FIT} {REGRESSION} --groups patient")
    assert report_of("update model.npz study.csv --out more.npz")["n_rows"] == 2 * len(STUDY)
    run("update model.npz study.csv --out more.npz")
    assert "cannot draw" in report_of("sample model.npz -n 2 --out s.csv", 2)["error"]
    assert "groups" in report_of("predict model.npz study.csv --percentile --out p.csv", 2)["error"]
    saved(f.NegativeBinomial(), ["claims"], k=1)
    assert "fit --init model.npz" in report_of("update model.npz study.csv", 2)["error"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_a_weighted_spec_goes_through_the_commands(name):
    Path("s.toml").write_text(SPECS[name])
    flags = "--spec s.toml --weights w --seed 0 --no-search"
    line = f"select study.csv -k 1-2 {flags} --criterion caic --checkpoint c.ckpt --out model.npz"
    selected = report_of(line)
    assert report_of(line)["results"] == selected["results"]
    model, best = daskem.load("model.npz"), selected["results"][0]
    for figure in ("sabic", "caic", "entropy"):
        assert best[figure] == pytest.approx(getattr(model, figure)(STUDY, STUDY.w))
    assert report_of("score model.npz study.csv")["caic"] == pytest.approx(best["caic"])
    again = report_of(f"fit study.csv --init model.npz --out again.npz {flags}")
    assert again["log_likelihood"] == pytest.approx(model.log_likelihood_, abs=1e-3)
    estimates = report_of("summary model.npz study.csv --errors sandwich")["estimates"]
    expected = model.standard_errors(STUDY, "sandwich", sample_weight=STUDY.w).to_frame()
    np.testing.assert_allclose(pd.DataFrame(estimates).std_error, expected.std_error, rtol=1e-4)
    run("report model.npz study.csv --out report.html")
    page = Path("report.html").read_text()
    assert f"{model.log_likelihood_:,.3f}" in page
    assert "Each row counts by its weight" in page


@pytest.mark.slow
def test_the_new_commands_give_the_same_on_a_cluster():
    gappy = STUDY.assign(spent=STUDY.spent.mask(STUDY.index % 5 == 0))
    gappy.to_parquet("rows.parquet", row_group_size=70)
    run(f"{FIT} --family gaussian:spent,time --covariates age".replace("model.npz", "plain.npz"))
    run(f"{FIT} {REGRESSION} --groups patient")

    def results(where):
        outcomes = report_of(f"outcomes plain.npz rows.parquet --variables site,dose {where}")
        test = report_of(f"test model.npz rows.parquet --replicates 1 {where}")
        run(f"impute plain.npz rows.parquet --imputations 2 --out filled.csv --overwrite {where}")
        run(f"predict model.npz rows.parquet --response --out new.csv --overwrite {where}")
        files = [Path(name).read_text() for name in ("filled.csv", "new.csv")]
        return outcomes["estimates"], test["replicates"], files

    expected = results("")
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert results(f"--scheduler {cluster.scheduler_address}") == expected

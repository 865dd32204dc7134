"""`--invalid`, with the counts that each command reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskem
from tests.cli.running import X, report_of, run

COUNTS = {"n_invalid": {"a": 1, "b": 2}, "n_invalid_rows": 2}
FIT = "-k 2 --family poisson --seed 0 --max-iter 2 --tol 1"


@pytest.fixture(autouse=True)
def _bad_file(_files):
    frame = pd.DataFrame(X[:300].astype(int), columns=["a", "b", "c"]).astype(object)
    frame.drop(index=[5, 250]).to_csv("good.csv", index=False)
    frame.loc[5, ["a", "b"]] = "abc", "inf"
    frame.loc[250, "b"] = -1
    frame.to_csv("bad.csv", index=False)


def counts_in(report):
    assert sum("invalid values in" in line for line in report["warnings"]) == 1
    return {key: report[key] for key in COUNTS}


def test_by_default_a_bad_value_is_an_error_that_names_the_flag():
    assert "--invalid" in report_of(f"fit bad.csv {FIT} --out m.npz", 3)["error"]
    assert "--invalid must be" in run(f"fit bad.csv {FIT} --out m.npz --invalid drop", 2).output


def test_info_says_how_the_flag_reads_a_column_with_text():
    assert "'abc'" in report_of("info bad.csv")["columns"][0]["note"]
    notes = [column["note"] for column in report_of("info bad.csv --invalid omit")["columns"]]
    assert notes == ["numbers, with some text that counts as invalid", "", ""]
    assert "--invalid must be" in run("info bad.csv --invalid drop", 2).output


@pytest.mark.slow
def test_a_fit_saves_the_setting_and_later_commands_follow_it():
    report = report_of(f"fit bad.csv {FIT} --out m.npz --invalid omit")
    expected = report_of(f"fit good.csv {FIT} --out good.npz")
    assert counts_in(report) == COUNTS
    assert_allclose(report["log_likelihood"], expected["log_likelihood"], rtol=1e-4)
    score = report_of("score m.npz bad.csv")
    assert counts_in(score) == COUNTS
    assert_allclose(score["score"], report_of("score m.npz good.csv")["score"])
    assert report_of("update m.npz bad.csv")["n_invalid"] == {"a": 2, "b": 4}
    assert "Invalid values: 2 in 'a', 4 in 'b'" in run("info m.npz").output
    run("predict m.npz bad.csv --out labels.csv --invalid raise", 3)


@pytest.mark.parametrize(("invalid", "left_out"), [("omit", [5, 250]), ("missing", [])])
def test_the_flag_overrides_the_model_when_predicting(invalid, left_out):
    run(f"fit good.csv {FIT} --out m.npz")
    report = report_of(f"predict m.npz bad.csv --out scored/ --invalid {invalid}")
    assert counts_in(report) == COUNTS
    assert_array_equal(np.flatnonzero(pd.read_parquet("scored").label == -1), left_out)
    assert daskem.load("m.npz").invalid == "raise"


@pytest.mark.slow
def test_a_search_and_a_warm_start_take_the_flag():
    flags = "--family poisson --invalid missing"
    assert counts_in(report_of(f"select bad.csv -k 1,2 {flags} --out m.npz")) == COUNTS
    run(f"fit good.csv {FIT} --out good.npz")
    assert counts_in(report_of(f"fit bad.csv --init good.npz {flags} --out m.npz")) == COUNTS
    assert daskem.load("m.npz").invalid == "missing"
    assert "invalid values in 2 rows" in run("report m.npz bad.csv --out m.html").output


@pytest.mark.parametrize(("invalid", "n_missing"), [("missing", 2), ("omit", 3)])
@pytest.mark.slow
def test_converting_makes_what_is_no_finite_number_missing(invalid, n_missing):
    report = report_of(f"convert bad.csv --out rows.parquet --invalid {invalid}")
    assert counts_in(report) == {"n_invalid": {"a": 1, "b": 1}, "n_invalid_rows": 1}
    is_missing = pd.read_parquet("rows.parquet").isna()
    assert is_missing.loc[5].sum() == is_missing.sum().sum() == n_missing


@pytest.mark.slow
def test_workers_count_while_they_score_and_write(cluster):
    flags = f"--invalid omit --scheduler {cluster.scheduler_address}"
    assert counts_in(report_of(f"fit bad.csv {FIT} --out m.npz {flags}")) == COUNTS
    assert counts_in(report_of(f"predict m.npz bad.csv --out scored/ {flags}")) == COUNTS
    assert_array_equal(np.flatnonzero(pd.read_parquet("scored").label == -1), [5, 250])

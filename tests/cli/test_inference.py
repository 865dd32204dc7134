"""`daskem outcomes`, `daskem test` and `daskem summary` give what Python and R give."""

import json

import numpy as np
import pandas as pd
import pytest

import daskem
from daskem import families as f
from daskem.display.inference import print_likelihood_ratio
from tests.cli.running import report_of, run
from tests.cli.study import FIT, ITEMS, STUDY, saved
from tests.helpers import REFERENCE


def test_outcomes_are_those_of_python_under_the_weights_of_the_fit():
    STUDY.to_csv("study.csv", index=False)
    run(f"{FIT} --family categorical:q0,q1,q2 --covariates age --weights w")
    line = (
        "outcomes model.npz study.csv --variables Spent,site --variables STAGE --categorical stage"
    )
    report = report_of(line)
    model, names = daskem.load("model.npz"), ["spent", "site", "stage"]
    expected = model.outcomes(STUDY, names, STUDY.w.to_numpy(), categorical="stage")
    for name in ("estimates", "tests"):
        table = getattr(expected, name).reset_index()
        pd.testing.assert_frame_equal(pd.DataFrame(report[name]), table, rtol=1e-4)
    np.testing.assert_allclose(report["classification_matrix"], expected.classification_matrix)

    text = run(f"{line} --weights= --no-model-error").stdout
    exact = model.outcomes(STUDY, "spent", False, model_error=False).estimates.iloc[0]
    first = next(line for line in text.splitlines() if "spent" in line).split()
    np.testing.assert_allclose(list(map(float, first[2:])), exact, atol=1e-3)
    assert "stage[3]" in text
    assert "too narrow" in text


@pytest.mark.slow
def test_the_likelihood_ratio_test_is_that_of_python():
    model = saved(f.Poisson(), ["claims"], k=1)
    line = "test model.npz study.csv --replicates 3 --seed 5 --weights w"
    report = report_of(f"{line} --out larger.npz")
    expected = model.likelihood_ratio_test(
        STUDY[["claims"]], STUDY.w, n_replicates=3, random_state=5
    )
    assert (report["n_components"], report["p_value"]) == ([1, 2], expected.p_value)
    np.testing.assert_allclose(report["replicates"], expected.replicates, atol=1e-6)
    larger = daskem.load("larger.npz")
    assert (larger.n_components, larger.verbose) == (2, 0)
    gain = larger.log_likelihood_ - model.score(STUDY[["claims"]], None, STUDY.w) * STUDY.w.sum()
    assert 0 < report["statistic"] == pytest.approx(expected.statistic)
    assert report["statistic"] <= 2 * gain  # since the smaller model is fitted anew, with weights
    assert report_of("score larger.npz study.csv")["total_weight"] == STUDY.w.sum()


@pytest.mark.parametrize(
    ("n_replicates", "p_value", "finding"),
    [
        (19, 0.05, "0 of 19 replicates gained as much"),
        (19, 0.05, "needs more than 2 components"),
        (19, 0.1, "no evidence for more than 2 components"),
        (9, 0.1, "needs 19 replicates or more"),
    ],
)
def test_the_result_of_a_test_is_put_into_words(n_replicates, p_value, finding, capsys):
    report = {"n_components": [2, 3], "statistic": 7.0, "seed": 0, "model": None}
    print_likelihood_ratio(report | {"replicates": [0.0] * n_replicates, "p_value": p_value})
    assert finding in capsys.readouterr().out


@pytest.mark.slow
def test_errors_and_criteria_of_groups_follow_from_the_values_of_r():
    cases = json.loads((REFERENCE / "models.json").read_text())
    case = next(case for case in cases if case["name"] == "npreg_groups")
    data = REFERENCE / "npreg.csv"
    flags = "--family regression:yn --predictors x,x2 --groups id2"
    run(f"fit {data} -k 2 --seed 0 --out model.npz {flags}")
    estimates = pd.DataFrame(report_of(f"summary model.npz {data}")["estimates"])
    errors = estimates.std_error[estimates.field == "intercepts"]
    np.testing.assert_allclose(sorted(errors), sorted(case["standard_errors"]["intercepts"]), 0.02)
    score, deviance = report_of(f"score model.npz {data}"), -2 * case["expected"]["log_likelihood"]
    assert score["sabic"] == pytest.approx(deviance + 9 * np.log(52 / 24), abs=0.004)
    assert score["caic"] == pytest.approx(deviance + 9 * (np.log(50) + 1), abs=0.004)
    assert score["n_invalid_rows"] == 0


@pytest.mark.slow
def test_what_cannot_be_compared_or_tested_is_refused():
    saved(f.Categorical(), ITEMS)
    daskem.SoftKMeans(2, search=False).fit(STUDY[["dose"]]).save("kmeans.npz")
    for line, status, message in [
        ("outcomes model.npz study.csv --variables Q0", 3, "'q0' is one of the model's own"),
        ("outcomes model.npz study.csv --variables cost", 3, "no column 'cost'"),
        ("outcomes model.npz study.csv --variables=", 2, "Name at least one"),
        ("outcomes kmeans.npz study.csv --variables spent", 2, "soft-kmeans"),
        ("test kmeans.npz study.csv", 2, "soft-kmeans"),
        ("test model.npz study.csv --out model.npz", 2, "Choose another name"),
        ("summary model.npz study.csv --replicates 5", 2, "--errors bootstrap"),
    ]:
        assert message in report_of(line, status)["error"]

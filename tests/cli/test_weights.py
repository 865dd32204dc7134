import numpy as np
import pandas as pd
import pytest

from tests.cli.running import report_of
from tests.helpers import blobs


@pytest.fixture
def fitted():
    X, labels, _ = blobs(300)
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    table.to_csv("bare.csv", index=False)
    table.assign(W=1 + 4 * labels).to_csv("weighted.csv", index=False)
    return report_of("fit weighted.csv -k 3 --seed 0 --weights w --out m.npz")


@pytest.mark.parametrize("command", ["fit {} --init m.npz", "update m.npz {}"])
def test_a_saved_model_goes_on_with_its_weights_or_asks_for_them(fitted, command):
    again = report_of(f"{command.format('weighted.csv')} --out next.npz")
    np.testing.assert_allclose(again["weights"], fitted["weights"], atol=1e-6)
    assert (again["left_out"], again["warnings"]) == ([], [])
    assert "--weights" in report_of(f"{command.format('bare.csv')} --out next.npz", 3)["error"]
    unweighted = report_of(f"{command.format('weighted.csv')} --weights= --out next.npz")
    assert max(unweighted["weights"]) < max(fitted["weights"]) - 0.02


def test_score_uses_the_weights_of_the_fit(fitted):
    actual = report_of("score m.npz weighted.csv")
    assert actual["log_likelihood"] == pytest.approx(fitted["log_likelihood"])
    assert not actual["drifted"]
    assert report_of("score m.npz bare.csv")["drifted"]
    assert not report_of("score m.npz bare.csv --effective-size 10")["drifted"]


def test_effective_size_sets_the_strength_of_a_prior(fitted):
    flags = "-k 3 --seed 0 --weights w --weight-concentration-prior 1000 --out next.npz"
    outweighed = report_of(f"fit weighted.csv {flags} --effective-size 1e9")["weights"]
    np.testing.assert_allclose(sorted(outweighed), sorted(fitted["weights"]), atol=1e-3)
    assert max(report_of(f"fit weighted.csv {flags}")["weights"]) < 0.45


def test_an_impossible_row_is_flagged_and_ends_no_job():
    pd.DataFrame({"a": [0, 1] * 100, "b": 0}).to_csv("x.csv", index=False)
    pd.DataFrame({"a": [0, 1] * 100, "b": [0, 0, 0, 1] * 50}).to_csv("y.csv", index=False)
    report_of("fit x.csv -k 1 --family bernoulli --out m.npz")
    assert report_of("predict m.npz y.csv --anomaly-rate 0.01 --out p.csv")["n_anomalies"] == 50
    actual = report_of("score m.npz y.csv --fail-on-drift", 5)
    assert (actual["log_likelihood"], actual["drifted_columns"]) == (None, ["b"])
    assert "log-densities have shifted" in actual["error"]

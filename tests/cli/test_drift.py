"""`score` and `update` name the columns that have drifted."""

import pandas as pd
import pytest

from daskem import GaussianMixture
from tests.cli.running import report_of, run
from tests.helpers import blobs


@pytest.fixture(autouse=True)
def files():
    table = pd.DataFrame(blobs(1200, d=8)[0]).add_prefix("x")
    GaussianMixture(3, search=False, random_state=0).fit(table[:900]).save("m.npz")
    table[900:].to_csv("same.csv", index=False)
    table[900:].assign(x6=table.x6 - 1.4).to_csv("shifted.csv", index=False)


def test_score_names_the_column_in_its_error_its_json_and_its_text():
    assert report_of("score m.npz same.csv --fail-on-drift")["drifted_columns"] == []
    report = report_of("score m.npz shifted.csv --fail-on-drift", 5)
    assert "Column 'x6' has shifted by -1." in report["error"]
    assert report["drifted_columns"] == ["x6"]
    shifts = {row["column"]: row["shift"] for row in report["column_drift"]}
    assert shifts == pytest.approx({f"x{j}": -1.4 * (j == 6) for j in range(8)}, abs=0.25)
    text = run("score m.npz shifted.csv").stdout
    (line,) = (line for line in text.splitlines() if line.strip().endswith("drifted"))
    assert line.split()[0] == "x6"
    assert report_of("score m.npz shifted.csv --max-column-shift 2")["drifted_columns"] == []


def test_update_reports_the_drift_from_the_model_as_it_was_in_no_further_pass():
    expected = report_of("score m.npz shifted.csv")
    report = report_of("update m.npz shifted.csv --out n.npz")
    assert (report["column_drift"], report["n_passes"]) == (expected["column_drift"], 2)
    assert "Column 'x6' has shifted" in run("update m.npz shifted.csv --out n.npz").stdout

"""The commands take a model that no fit made, and columns that the user names."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daskem import GaussianMixture
from tests.cli.running import X, report_of, run

TABLE = pd.DataFrame(X * [1, 10, 100], columns=list("abc"))


def by_hand():
    model = GaussianMixture(2, covariance_type="diag")
    model.weights_, model.means_ = np.array([0.5, 0.5]), np.array([[5.0, 50], [15, 150]])
    model.covariances_, model.precisions_cholesky_ = np.full((2, 2), 25.0), np.full((2, 2), 0.2)
    return model


def marginal():
    return GaussianMixture(2, random_state=0).fit(TABLE).marginal(["a", "b"])


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("make", [pytest.param(marginal, marks=pytest.mark.slow), by_hand])
def test_a_model_without_a_fit_is_described_applied_and_reported(make):
    (model := make()).save("m.npz")
    TABLE[["a", "b"]].to_csv("t.csv", index=False)
    info = report_of("info m.npz")
    assert (info["means"], info["n_rows"]) == (model.means_.tolist(), None)
    assert "2 components, 2 columns" in run("info m.npz").stdout
    assert "GaussianMixture" in model._repr_html_()
    assert report_of("score m.npz t.csv")["score"] == pytest.approx(model.score(TABLE[["a", "b"]]))
    assert "mean score" in run("score m.npz t.csv").stdout
    run("predict m.npz t.csv --out p.csv")
    np.testing.assert_array_equal(pd.read_csv("p.csv").label, model.predict(TABLE[["a", "b"]]))
    run("sample m.npz -n 7 --out s.csv")
    assert pd.read_csv("s.csv").shape == (7, 2)
    run("report m.npz t.csv --out r.html")
    assert Path("r.html").read_text().count("<svg") == 3  # the ellipses and two densities


def test_chosen_columns_match_by_name_and_a_renamed_one_takes_the_place_left():
    (model := GaussianMixture(3, random_state=0).fit(TABLE)).save("m.npz")
    TABLE.assign(b2=TABLE.b, c2=TABLE.c).to_csv("t.csv", index=False)
    for columns in ("c2,a,b", "a,b2,c2", "C,B,A"):
        actual = report_of(f"score m.npz t.csv --columns {columns}")
        assert actual["score"] == pytest.approx(model.score(TABLE))
    assert "unclear" in report_of("score m.npz t.csv --columns b2,a,c2", 3)["error"]

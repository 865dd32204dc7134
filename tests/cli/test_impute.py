"""`daskem impute` writes what Python's `impute` returns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskem
from daskem import families as f
from tests.cli.running import report_of, run
from tests.cli.study import STUDY, saved

MODELLED = ["claims", "spent", "q0"]
HOLES = np.random.default_rng(0).random((len(STUDY), 5)) < 0.2
GAPPY = STUDY.astype({"claims": "Int64"})
GAPPY[[*MODELLED, "dose", "site"]] = GAPPY[[*MODELLED, "dose", "site"]].mask(HOLES)
WRITERS = {
    "plain.csv": lambda name: GAPPY.to_csv(name, index=False),
    "r.csv": lambda name: GAPPY.to_csv(name, index=False, sep=";", decimal=",", na_rep="NA"),
    "chunks.parquet": lambda name: GAPPY.to_parquet(name, row_group_size=70),
}


@pytest.fixture
def model():
    parts = {"claims": f.ZeroInflated(f.Poisson()), "spent": f.Gaussian(), "q0": f.Categorical()}
    return saved(f.Product(parts), ["q0", "spent", "age", "claims"], covariates=["age"])


def assert_same(actual, expected):
    plain = {"claims": float}
    actual, expected = (x.astype(plain).reset_index(drop=True) for x in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


@pytest.mark.parametrize("name", WRITERS)
def test_expectations_and_draws_are_those_of_python(model, name):
    WRITERS[name](name)
    report = report_of(f"impute model.npz {name} --out filled.parquet")
    assert report["n_imputed"] == GAPPY[MODELLED].isna().sum().to_dict()
    assert_same(pd.read_parquet("filled.parquet"), model.impute(GAPPY))

    run(f"impute model.npz {name} --imputations 2 --seed 3 --exclude time --out draws/")
    draws = pd.read_parquet("draws")
    assert draws.imputation[:4].tolist() == [0, 1, 0, 1]
    for i, expected in enumerate(model.impute(GAPPY, n_imputations=2, random_state=3)):
        own = draws[draws.imputation == i].drop(columns="imputation")
        assert_same(own, expected.drop(columns="time"))


@pytest.mark.slow
def test_the_draws_do_not_depend_on_the_batches(model, monkeypatch):
    WRITERS["plain.csv"]("plain.csv")
    line = "impute model.npz plain.csv --imputations 2 --out"
    assert "2 draws each (seed 0)" in run(f"{line} whole.csv").stdout
    monkeypatch.setattr("daskem.workflows.impute.output.max_result_rows", lambda _: 100)
    run(f"{line} cut.csv")
    assert Path("cut.csv").read_text() == Path("whole.csv").read_text()


def test_an_array_stays_an_array_of_its_type():
    rows = GAPPY[["spent", "effect"]].to_numpy(np.float32)
    np.save("rows.npy", rows)
    (model := daskem.GaussianMixture(2, search=False).fit(rows)).save("model.npz")
    run("impute model.npz rows.npy --out filled.npy")
    assert np.load("filled.npy").dtype == np.float32
    np.testing.assert_allclose(np.load("filled.npy"), model.impute(rows), rtol=1e-5)


def test_the_responses_of_groups_are_those_of_python():
    model = saved(f.Regression("effect", ["dose"]), groups="patient")
    table = STUDY.assign(effect=STUDY.effect.mask(HOLES[:, 0]))
    table.to_parquet("rows.parquet", row_group_size=70)
    run("impute model.npz rows.parquet --out filled.parquet --imputations 2 --seed 1")
    found = pd.read_parquet("filled.parquet").groupby("imputation").effect
    for i, expected in enumerate(model.impute(table, n_imputations=2, random_state=1)):
        np.testing.assert_allclose(found.get_group(i), expected.effect, equal_nan=False)


def test_invalid_values_are_replaced_and_a_row_of_totals_is_not_filled_in():
    saved(f.Poisson(), ["claims", "stage"], k=1)
    lines = ["name,claims,stage", *(f"n{i},{i},2" for i in range(1, 9))]
    Path("rows.csv").write_text("\n".join([*lines, "Total,36,16"]))
    assert report_of("impute model.npz rows.csv --out filled.csv")["n_imputed"] == {}
    assert pd.read_csv("filled.csv").claims.sum() == 36

    Path("rows.csv").write_text("\n".join([*lines, "a,many,2", "b,-1,2"]))
    assert "'many'" in report_of("impute model.npz rows.csv --out filled.csv", 3)["error"]
    report = report_of("impute model.npz rows.csv --out filled.csv --invalid missing")
    assert report["n_invalid"] == report["n_imputed"] == {"claims": 2}
    expected = [*range(1, 9), *[STUDY.claims.mean()] * 2]
    np.testing.assert_allclose(pd.read_csv("filled.csv").claims, expected)


@pytest.mark.slow
def test_what_cannot_be_imputed_is_refused(model):
    STUDY.assign(imputation=1).to_csv("rows.csv", index=False)
    line = "impute model.npz rows.csv --out filled.csv"
    assert "of its own" in report_of(f"{line} --imputations 2", 2)["error"]
    assert "at most 1,000" in report_of(f"{line} --imputations 1001", 2)["error"]
    assert "Add --imputations" in report_of(f"{line} --seed 1", 2)["error"]
    saved(f.Multinomial(), ["claims", "stage"], k=1)
    assert "Multinomial cannot impute" in report_of(line, 2)["error"]

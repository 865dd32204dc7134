import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import daskem
from daskem.cli.data import open_data
from daskem.cli.options import FAMILIES, ReadOptions
from tests.cli.running import X, report_of, run
from tests.families.catalogue import CASES
from tests.families.mixed_table import table
from tests.helpers import REFERENCE, bits, blobs

READ = {
    ".zarr": lambda path: zarr.open_array(path)[:],
    ".npy": np.load,
    ".csv": lambda path: pd.read_csv(path).label,
}


@pytest.mark.parametrize("suffix", READ)
def test_fit_and_predict_equal_the_library(suffix, device):
    line = f"fit x{suffix} -k 3 --seed 1 --out m.npz --json --device {device}"
    report = json.loads(run(line).stdout)
    expected = daskem.GaussianMixture(3, random_state=1).fit(X)
    assert (report["n_rows"], report["converged"], len(report["columns"])) == (3000, True, 3)
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_, rel=1e-9)
    run(f"predict m.npz x{suffix} --out labels{suffix} --device {device}")
    np.testing.assert_array_equal(READ[suffix](f"labels{suffix}"), expected.predict(X))


@pytest.mark.slow
def test_the_installed_command_reaches_mclusts_fit_of_old_faithful():
    command = [sys.executable, "-m", "daskem", "fit", REFERENCE / "faithful.csv", "-k", "2"]
    done = subprocess.run([*command, "--out", "m.npz"], capture_output=True, text=True, check=True)
    assert "Log-likelihood -1,130.264" in done.stdout
    assert "pass 2, iteration 0" in done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, daskem.cli; print({'numpy', 'dask', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        ("--covariance diag", "Gaussian mixture (diag)"),
        ("--family soft-kmeans --beta 0", "Hard k-means"),
        ("--family POISSON", "Poisson mixture"),
    ],
)
def test_the_summary_names_the_model_and_keeps_names_as_text(flags, title):
    text = run(f"fit x.csv -k 3 --out m.npz {flags}").stdout
    assert text.startswith(f"{title}: 3 components, 3,000 rows, 3 columns")
    assert "[red]c" in text


def test_columns_and_weights_are_chosen_by_name_and_predict_finds_them_again():
    run("fit x.csv -k 3 --seed 0 --out m.npz --columns b,a --weights [red]c")
    expected = daskem.GaussianMixture(3, random_state=0).fit(X[:, [1, 0]], sample_weight=X[:, 2])
    assert bits(daskem.load("m.npz")) == bits(expected)
    assert report_of("predict m.npz x.csv --out y.npy")["left_out"] == ["[red]c"]
    np.testing.assert_array_equal(np.load("y.npy"), expected.predict(X[:, [1, 0]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_fits_and_predicts(name):
    key = name.split("-gamma")[0] if name == "hurdle-gamma" else name.removeprefix("hurdle-")
    case = next((c for n, c in CASES.items() if n.replace(" ", "-") == key), CASES["gaussian"])
    pd.DataFrame(rows := case.rows(400)).add_prefix("x").to_csv("y.csv", index=False)
    flags = "--trials 30" * (name == "binomial")
    if name == "regression":
        name, flags = "regression:x0", "--predictors x1"
    assert "400 rows" in run(f"fit y.csv -k 2 --seed 0 --out m.npz --family {name} {flags}").stdout
    run("predict m.npz y.csv --out labels.npy")
    expected = daskem.load("m.npz").predict(pd.DataFrame(rows).add_prefix("x"))
    np.testing.assert_array_equal(np.load("labels.npy"), expected)


@pytest.mark.slow
def test_a_mixed_table_with_missing_values_and_labels():
    frame, labels = table()
    frame.assign(known=np.where(np.arange(3000) < 5, 1 - labels, np.nan)).to_csv(
        "t.csv", index=False
    )
    chosen = "--family categorical:Town,plan --family gaussian:age --family hurdle-gamma:spent"
    line = f"fit t.csv -k 2 --out m.npz --seed 0 {chosen} --family poisson --labels known --prior"
    report = json.loads(run(f"{line} --json").stdout)
    assert report["n_missing"] == frame.isna().sum().tolist()
    assert [means[2] for means in report["means"]] == ["gold", "free"]
    assert "missing values" in run(line).stdout
    frame[frame.town == "1"].to_csv("numerals.csv", index=False)
    run("predict m.npz numerals.csv --out y.npy")
    assert set(np.load("y.npy")) == {1}


def test_predict_takes_the_columns_of_an_array_that_fit_took():
    np.save("y.npy", np.column_stack([X + np.array([0, 50, 100]), np.ones(len(X))]))
    run("fit y.npy -k 3 --columns 2,0,1 --weights 3 --out m.npz")
    run("predict m.npz y.npy --out labels.npy")
    expected = daskem.load("m.npz").predict(np.load("y.npy")[:, [2, 0, 1]])
    np.testing.assert_array_equal(np.load("labels.npy"), expected)


def test_codes_keep_their_zeros_and_a_new_level_may_be_missing():
    Path("a.csv").write_text("code,size\n01234,1\n1234,2\n")
    run("fit a.csv -k 1 --out m.npz --family categorical --unseen missing")
    assert daskem.load("m.npz").family_.levels == [["01234", "1234"], [1, 2]]
    Path("b.csv").write_text("code,size\n1234,XL\n1234,2\n")
    run("predict m.npz b.csv --out y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), [0, 0])


@pytest.mark.slow
def test_select_ranks_numbers_and_structures_and_saves_the_winner():
    pd.DataFrame(rows := blobs(600)[0]).to_parquet("y.parquet")
    report = report_of("select y.parquet -k 2-4 --covariance diag,EII --seed 0 --out m.npz")
    assert report["best"] == {"n_components": 3, "covariance": "EII"}
    assert [row["rank"] for row in report["results"]] == [1, 2, 3, 4, 5, 6]
    frame = pd.DataFrame(rows, columns=list("012"))
    assert report["results"][0]["bic"] == pytest.approx(daskem.load("m.npz").bic(frame))
    assert "EII" in run("select y.parquet -k 2,3,4 --covariance diag,eii").stdout


def test_update_folds_a_batch_in_once():
    run("fit x.npy -k 3 --out m.npz")
    np.save("day.npy", X[:500] + 1)
    expected = daskem.load("m.npz").partial_fit(X[:500] + 1)
    reports = [report_of("update m.npz day.npy --batch-id monday") for _ in range(2)]
    assert [(each["applied"], each["n_rows"]) for each in reports] == [(True, 3500), (False, 3500)]
    assert bits(daskem.load("m.npz")) == bits(expected)
    assert report_of("info m.npz")["batch_ids"] == ["monday"]


def test_score_and_predict_give_the_librarys_numbers():
    run("fit x.npy -k 3 --out m.npz")
    model, report = daskem.load("m.npz"), report_of("score m.npz x.zarr")
    assert (report["score"], report["bic"]) == pytest.approx((model.score(X), model.bic(X)))
    np.testing.assert_allclose(report["shares"], model.predict_proba(X).mean(axis=0))
    assert "3,000 rows" in run("score m.npz x.zarr").stdout
    run("predict m.npz x.zarr --out y.parquet --probabilities --log-density")
    actual = pd.read_parquet("y.parquet")
    np.testing.assert_array_equal(actual.label, model.predict(X))
    np.testing.assert_allclose(actual.log_density, model.score_samples(X))
    np.testing.assert_allclose(actual.filter(like="probability"), model.predict_proba(X))


def test_keys_keep_their_types_and_order():
    keys = {
        "id": pa.array(2**62 + np.arange(3000)),
        "day": pa.array(np.arange(3000).astype("datetime64[D]")),
        "code": pa.array([None, *(f"{i:05}" for i in range(2999))]),
        "price": pa.array([Decimal(i) / 100 for i in range(3000)], pa.decimal128(9, 2)),
    }
    pq.write_table(pa.table({**keys, "b": X[:, 1], "A": X[:, 0]}), "y.parquet", row_group_size=700)
    run("fit x.csv -k 3 --columns a,b --out m.npz")
    run("predict m.npz y.parquet --keys id,day,code,price --out z.parquet")
    labels = daskem.load("m.npz").predict(pd.DataFrame(X[:, :2], columns=["a", "b"]))
    assert pq.read_table("z.parquet").equals(pa.table({**keys, "label": labels}))
    run("predict m.npz y.parquet --keys id,code --out z.zarr")
    np.testing.assert_array_equal(zarr.open("z.zarr")["id"][:], keys["id"])
    assert zarr.open("z.zarr")["code"][1] == "00000"


def test_text_in_csv_cannot_become_a_formula():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-2.5", "plain"]
    pd.DataFrame({"=key": texts, "x": np.arange(8.0)}).to_parquet("y.parquet")
    run("fit y.parquet -k 1 --out m.npz")
    run("predict m.npz y.parquet --keys =key --out y.csv")
    actual = pd.read_csv("y.csv", dtype=str)["'=key"].tolist()
    assert actual == [f"'{text}" for text in texts[:6]] + texts[6:]


@pytest.mark.parametrize("out", ["y.csv", "y.parquet", "y.zarr"])
def test_a_sample_can_be_repeated_and_scored(out):
    run("fit x.csv -k 3 --out m.npz")
    seed = report_of(f"sample m.npz -n 5000 --out {out}")["seed"]
    rows = daskem.read(out).to_dask_array().compute()
    run(f"sample m.npz -n 5000 --out {out} --seed {seed}")
    np.testing.assert_array_equal(daskem.read(out).to_dask_array(), rows)
    actual, fitted = (report_of(f"score m.npz {data}")["score"] for data in (out, "x.csv"))
    assert actual == pytest.approx(fitted, abs=0.1)


@pytest.mark.slow
def test_a_converted_table_fits_as_the_original_by_a_spec():
    table()[0].to_csv("t.csv", index=False)
    Path("spec.toml").write_text(
        'who = {family = "Categorical", columns = ["town", "plan"]}\n'
        'AGE = {family = "gaussian", covariance = "diag"}\nspent = "hurdle-gamma"\n'
    )
    run("convert t.csv --text town --out t.zarr")
    line = "-k 2 --spec spec.toml --seed 0 --out m.npz"
    first, second = (report_of(f"fit {data} {line}") for data in ("t.csv", "t.zarr"))
    assert first["description"] == "Categorical × Gaussian × Hurdle Gamma mixture"
    assert first["left_out"] == second["left_out"] == ["visits"]
    assert second["log_likelihood"] == pytest.approx(first["log_likelihood"], abs=0.01)


def test_info_describes_data_models_and_checkpoints():
    run("fit x.csv -k 3 --out m.npz --checkpoint c.ckpt")
    data, model, checkpoint = (report_of(f"info {path}") for path in ("x.csv", "m.npz", "c.ckpt"))
    assert [each["kind"] for each in (data, model, checkpoint)] == ["data", "model", "checkpoint"]
    assert [column["name"] for column in data["columns"]] == model["columns"]
    assert model["history"] == checkpoint["history"] == daskem.load("m.npz").history_.tolist()
    assert (model["written_by"], model["n_rows"]) == (daskem.__version__, 3000)
    assert all("3,000 rows" in run(f"info {path}").stdout for path in ("x.csv", "m.npz", "c.ckpt"))


def test_lists_accumulate_and_filters_are_read_as_typed():
    pd.DataFrame(X, columns=list("abc")).assign(zip=["01", "02", "03"] * 1000).to_parquet("y.pq")
    assert report_of("fit y.pq -k 1 --out m.npz --exclude a --exclude c")["columns"] == ["b"]
    assert report_of("info y.pq --filter zip<>01")["n_rows"] == 2000
    assert len(open_data(["y.pq"], ReadOptions(filter=["zip not in ('01', '03')"]))) == 1000


def test_convert_keeps_a_missing_level_missing():
    Path("t.csv").write_text("kind,x\nNone,1\nNA,2\nmild,3\n")
    run("convert t.csv --out t.parquet")
    assert pq.read_table("t.parquet")["kind"].to_pylist() == ["None", None, "mild"]


def test_only_the_columns_that_daskem_itself_leaves_out_are_warned_of():
    rows = pd.DataFrame({"a": X[:200, 0], "b": X[:200, 1], "[red]note": "text"})
    rows.to_csv("notes.csv", index=False)
    Path("a.toml").write_text('a = "gaussian"')
    fit = "fit notes.csv -k 1 --out m.npz"
    assert "Leaving out '[red]note' (no numbers)." in run(f"{fit} --exclude b").stderr
    for line in (
        "score m.npz notes.csv",
        f"{fit} --init m.npz",
        f"{fit} --spec a.toml",
        f"{fit} --columns a",
        f"{fit} --exclude b,[red]note",
    ):
        report = report_of(line)
        assert (report["left_out"], report["warnings"]) == (["b", "[red]note"], []), line
    rows.to_csv("indexed.csv")
    converted = report_of("convert indexed.csv --exclude b --out indexed.parquet")
    assert converted["warnings"] == ["Leaving out 'index' (an unnamed index)."]


def test_score_starts_its_verdict_with_whether_there_is_drift():
    run("fit x.csv -k 3 --seed 0 --out m.npz")
    assert "\nNo drift. " in run("score m.npz x.csv").stdout

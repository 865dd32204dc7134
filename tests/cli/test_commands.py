import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import get_task_stream
from typer.testing import CliRunner

import daskem
from daskem.cli.app import FAMILIES, app
from tests.families.catalogue import CASES
from tests.families.test_mixed_tables import table
from tests.helpers import REFERENCE, bits, blobs

X = np.abs(blobs(gap=6)[0] + 5).round()
READ = {
    ".zarr": lambda path: zarr.open_array(path)[:],
    ".npy": np.load,
    ".csv": lambda path: pd.read_csv(path).label,
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=X, chunks=(700, 3))
    np.save("x.npy", X)
    pd.DataFrame(X, columns=["a", "b", "[red]c"]).to_csv("x.csv", index=False)


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("suffix", READ)
def test_fit_and_predict_equal_the_library(suffix, device):
    line = f"fit x{suffix} -k 3 --seed 1 --out m.npz --json --device {device}"
    report = json.loads(run(line).stdout)
    expected = daskem.GaussianMixture(3, random_state=1).fit(X)
    assert (report["n_rows"], report["converged"], len(report["columns"])) == (3000, True, 3)
    assert report["log_likelihood"] == pytest.approx(expected.log_likelihood_, rel=1e-9)
    run(f"predict m.npz x{suffix} --out labels{suffix} --device {device}")
    np.testing.assert_array_equal(READ[suffix](f"labels{suffix}"), expected.predict(X))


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
    assert "Leaving out columns '[red]c'" in run("predict m.npz x.csv --out y.npy").stderr
    np.testing.assert_array_equal(np.load("y.npy"), expected.predict(X[:, [1, 0]]))


def test_a_scheduler_does_the_work(client):
    run("fit x.zarr -k 3 --seed 0 --out here.npz")
    with get_task_stream(client) as stream:
        run(f"fit x.zarr -k 3 --seed 0 --out there.npz --scheduler {client.scheduler.address}")
    assert any("estep" in str(task["key"]) for task in stream.data)
    assert bits(daskem.load("there.npz")) == bits(daskem.load("here.npz"))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit x.csv -k 3 --out x.csv", 2, "would change the input"),
        ("fit x.csv -k 3 --out x.npy", 2, "exists. Choose another --out, or pass --overwrite"),
        ("fit x.csv -k 3 --out absent/m.npz", 2, "Cannot write in absent"),
        ("fit x.csv -k 3 --out m.npz --beta 1", 2, "--beta does not apply"),
        ("fit x.csv -k 3 --out m.npz --covariance round", 2, "got 'round'"),
        ("fit x.csv -k 3 --out m.npz --family bernoulli", 1, "column 'a' holds"),
        ("fit y.csv -k 3 --out m.npz", 1, "does not exist"),
        ("predict x.npy x.csv --out y.npy", 1, "not a daskem model file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(line, status, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    (error,) = run(line, status).stderr.splitlines()
    assert error.startswith("error: ")
    assert message in error
    assert files() == before


def test_a_failed_prediction_keeps_the_last_labels():
    run("fit x.zarr -k 3 --out m.npz")
    for _ in range(2):  # daskem's own outputs are replaced without asking
        run("predict m.npz x.zarr --out labels.zarr")
    labels = zarr.open_array("labels.zarr")[:]
    zarr.open_array("x.zarr")[2999, 0] = np.inf
    assert "row 2999" in run("predict m.npz x.zarr --out labels.zarr", 1).stderr
    np.testing.assert_array_equal(zarr.open_array("labels.zarr")[:], labels)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_fits_and_predicts(name):
    key = name.split("-gamma")[0] if name == "hurdle-gamma" else name.removeprefix("hurdle-")
    case = next((c for n, c in CASES.items() if n.replace(" ", "-") == key), CASES["gaussian"])
    pd.DataFrame(rows := case.rows(400)).add_prefix("x").to_csv("y.csv", index=False)
    flags = "--trials 30" * (name == "binomial")
    assert "400 rows" in run(f"fit y.csv -k 2 --seed 0 --out m.npz --family {name} {flags}").stdout
    run("predict m.npz y.csv --out labels.npy")
    expected = daskem.load("m.npz").predict(pd.DataFrame(rows).add_prefix("x"))
    np.testing.assert_array_equal(np.load("labels.npy"), expected)


def test_a_mixed_table_with_gaps_and_labels():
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


def test_a_corrupt_chunk_gets_one_line():
    Path("x.zarr/c/2/0").write_bytes(b"junk")
    assert run("fit x.zarr -k 3 --out m.npz", 1).stderr.startswith("error: Cannot read X from row")


def test_codes_keep_their_zeros_and_a_new_level_may_be_missing():
    Path("a.csv").write_text("code,size\n01234,1\n1234,2\n")
    run("fit a.csv -k 1 --out m.npz --family categorical --unseen missing")
    assert daskem.load("m.npz").family_.levels == [["01234", "1234"], [1, 2]]
    Path("b.csv").write_text("code,size\n1234,XL\n1234,2\n")
    run("predict m.npz b.csv --out y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), [0, 0])

import json
import re
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import daskem
from daskem.storage.archive import MODEL
from tests.cli.running import X, report_of, run


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(line, status, message):
    before = files()
    result = run(f"{line} --quiet --json", status)
    (error,) = result.stderr.splitlines()
    assert re.match(f"error: .*{message}", error), error
    report = json.loads(result.stdout)
    assert (report["exit_code"], f"error: {report['error']}") == (status, error)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit x.csv -k 3 --out x.csv", 2, "would change x.csv"),
        ("fit x.csv -k 3 --out m.npz --checkpoint m.npz", 2, "would change m.npz"),
        ("fit x.csv -k 3 --out m.npz --checkpoint x.npy", 1, "not a daskem checkpoint"),
        ("fit x.csv -k 3 --out x.npy", 2, "exists. Choose another --out, or pass --overwrite"),
        ("fit unread.csv -k 3 --out x.csv/a/m.npz", 2, "Cannot write x.csv/a/m.npz"),
        ("fit unread.csv -k 3 --out m.npz --checkpoint x.csv/c", 2, "Cannot write x.csv/c"),
        ("fit x.csv -k 3 --out m.npz --beta 1", 2, "--beta does not apply"),
        ("fit x.csv -k 3 --out m.npz --covariance round", 2, "got 'round'"),
        ("fit x.csv -k 3 --out m.npz --spec x.csv", 2, "Cannot read the spec"),
        ("fit x.csv -k 3 --out m.npz --family bernoulli", 3, "column 'a' holds"),
        ("fit x.csv -k 3 --out m.npz --weights w", 3, "has no column 'w'"),
        ("fit y.csv -k 3 --out m.npz", 3, "does not exist"),
        ("fit x.csv -k 3 --out m.npz --family gaussian:a,b --exclude b", 2, "is excluded"),
        ("convert *.csv --out all.csv", 2, r"would change \*.csv"),
        ("convert [xy].csv --out x.csv --overwrite", 2, "would change"),
        ("select x.csv -k 5-2", 2, "-k must be like"),
        ("convert x.npy --out x.zarr", 2, "exists"),
        ("convert x.npy --out y.xlsx", 2, "must end in"),
        ("predict x.npy x.csv --out y.npy", 1, "not a daskem model file"),
        ("score absent.npz x.csv", 1, "absent.npz"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(line, status, message):
    refused(line, status, message)


def test_damaged_and_newer_model_files(monkeypatch):
    run("fit x.npy -k 3 --out m.npz")
    Path("cut.npz").write_bytes(Path("m.npz").read_bytes()[:-100])
    np.savez("foreign.npz", means=X)
    for name in ("cut", "foreign"):
        refused(f"update {name}.npz x.npy --overwrite", 1, "not a daskem model file")
    model = daskem.load("m.npz")
    with monkeypatch.context() as patch:
        patch.setitem(vars(MODEL), "version", 99)
        model.save("m.npz")
    refused("predict m.npz x.npy --out y.csv", 1, "format version 99.*Upgrade")


def test_corrupt_chunks():
    Path("x.zarr/c/2/0").write_bytes(b"junk")
    refused("fit x.zarr -k 3 --out m.npz", 3, "Cannot read x.zarr from row")
    pd.DataFrame(X).to_parquet("x.parquet")
    with Path("x.parquet").open("rb+") as file:
        file.write(b"PAR1" + b"junk" * 50)
    refused("fit x.parquet -k 3 --out m.npz", 3, "Cannot read .*x.parquet")


@contextmanager
def no_room_past(n_bytes):
    """The system then refuses a write half way, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "line",
    [
        *(f"predict m.npz x.npy --log-density --out y.{end}" for end in ("csv", "parquet", "zarr")),
        "update m.npz x.npy",
    ],
)
def test_a_full_disk_keeps_the_last_output(line):
    run("fit x.npy -k 3 --out m.npz")
    run(line)
    with no_room_past(2000):
        refused(line, 1, r"(y\.\w+|m\.npz): File too large")


def test_a_model_whose_folder_has_become_a_file_is_saved_elsewhere(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(
        "daskem.engine.reduction.runner.PassRunner.verify_checkpoint", lambda _: Path("out").touch()
    )
    error = report_of("fit x.npy -k 3 --out out/m.npz", 1)["error"]
    assert daskem.load(error.partition("The model is in ")[2].rstrip(".")).n_rows_ == 3000


def test_a_failed_prediction_keeps_the_last_labels():
    run("fit x.zarr -k 3 --out m.npz")
    for _ in range(2):  # daskem's own outputs are replaced without asking
        run("predict m.npz x.zarr --out labels.zarr")
    zarr.open_array("x.zarr")[2999, 0] = np.inf
    refused("predict m.npz x.zarr --out labels.zarr", 3, "row 2999")


def test_no_convergence_fails_on_request_and_keeps_the_model():
    line = "fit x.npy -k 5 --max-iter 1 --tol 0 --out m.npz"
    assert report_of(f"{line} --require-convergence", 4)["converged"] is False
    assert daskem.load("m.npz").n_iter_ == 1
    assert any("did not converge" in warning for warning in report_of(line)["warnings"])


def test_a_store_that_the_user_added_to_is_theirs():
    run("fit x.npy -k 3 --out m.npz")
    run(line := "predict m.npz x.npy --log-density --out y.zarr")
    zarr.open_group("y.zarr").create_array("mine", data=X[:, 0])
    refused(line, 2, "exists")
    assert "mine" in [column["name"] for column in report_of("info y.zarr")["columns"]]


def test_an_update_keeps_the_files_mode():
    run("fit x.npy -k 3 --out m.npz")
    Path("m.npz").chmod(0o600)
    run("update m.npz x.npy")
    assert Path("m.npz").stat().st_mode & 0o777 == 0o600

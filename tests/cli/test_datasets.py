"""`predict`, `convert` and `sample` into datasets and stores, which the workers write."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import daskem
from daskem import GaussianMixture, Mixture, families
from daskem.cli import outputs
from daskem.io import columns
from daskem.workflows import sample
from daskem.workflows.assign import blocks
from tests.cli.running import X, report_of, run

FEATURES = pd.DataFrame(X, columns=list("abc"))
DAYS = FEATURES.assign(id=2**60 + np.arange(3000), day=np.repeat(["mon", "tue", "wed"], 1000))


@pytest.fixture
def model():
    model = GaussianMixture(3, search=False, random_state=0).fit(FEATURES)
    model.save("m.npz")
    DAYS.to_parquet("days", partition_cols=["day"])
    return model


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.parquet")}


def test_the_command_and_python_write_the_same_files_and_report(model):
    flags = "--keys id --partition-by day --log-density --top 2 --anomaly-rate 0.05"
    report = report_of(f"predict m.npz days {flags} --out command/")
    found = model.assign("days", keys="id", top=2, anomaly_rate=0.05)
    saved = found.save("python/", partition_by="day")
    assert contents("command") == contents("python")
    n_anomalies = pd.read_parquet("command").anomaly.sum()
    assert (report["n_rows"], report["n_anomalies"]) == (3000, n_anomalies)
    assert (saved.n_rows, saved.n_anomalies) == (3000, n_anomalies)
    assert report["left_out"] == []


def test_progress_counts_the_rows_of_finished_tasks(model, monkeypatch):
    monkeypatch.setattr(outputs, "_SECONDS_BETWEEN_LOG_LINES", -1)
    monkeypatch.setattr(sample, "_CHUNK_CELLS", 3 * 10_000)
    log = run("sample m.npz -n 30000 --out drawn/").stderr
    assert re.findall(r"([\d,]+) of 30,000 rows written", log) == ["10,000", "20,000", "30,000"]


def test_a_converted_dataset_has_the_inputs_rows_by_partitions():
    DAYS.to_csv("days.csv", index=False)
    run("convert days.csv --keys id --partition-by DAY --out days/")
    actual = pd.read_parquet("days/day=tue")
    expected = DAYS[1000:2000].reset_index()[["id", *FEATURES]]
    pd.testing.assert_frame_equal(actual, expected)


def test_convert_keeps_wide_integers_beside_missing_ones():
    pq.write_table(pa.table({"wide": [2**60 + 1, None, -9], "small": [1, 2, 3]}), "x.parquet")
    run("convert x.parquet --na -9 --out y/")
    assert pq.read_table("y").to_pydict() == {"wide": [2**60 + 1, None, None], "small": [1, 2, 3]}


@pytest.mark.parametrize("out", ["drawn/", "drawn.zarr", "drawn.parquet"])
def test_a_sample_is_the_librarys_however_it_is_written(model, monkeypatch, out):
    monkeypatch.setattr(sample, "_CHUNK_CELLS", 3 * 700)
    run(f"sample m.npz -n 2000 --seed 5 --labels --out {out}")
    expected = np.column_stack(model.set_params(random_state=5).sample(2000))
    np.testing.assert_array_equal(daskem.read(out)[[*FEATURES, "label"]].to_dask_array(), expected)


def test_a_sampled_column_is_text_even_where_a_block_draws_only_its_numerals(monkeypatch):
    sizes = pd.DataFrame({"size": [1] * 99 + ["XL"], "kind": ["a", "b"] * 50})
    model = Mixture(families.Categorical(), random_state=1).fit(sizes)
    model.save("m.npz")
    monkeypatch.setattr(sample, "_CHUNK_CELLS", 2 * 50)
    run("sample m.npz -n 500 --seed 1 --partition-by kind --out drawn/")
    rows, _ = model.sample(500)
    expected = rows[rows[:, 1] == "a", 0].astype(str).tolist()
    assert pq.read_table("drawn/kind=a")["size"].to_pylist() == expected
    assert set(expected) == {"1", "XL"}


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--keys absent", 3, "no column 'absent'"),
        ("--partition-by absent", 3, "no column 'absent'"),
        ("--keys label", 2, "name of a result"),
        ("--partition-by label", 2, "no column for the files"),
    ],
)
def test_bad_names_are_refused_before_a_row_is_scored(model, monkeypatch, flags, status, message):
    monkeypatch.delattr(blocks.BlockAssigner, "assign_rows")
    assert message in report_of(f"predict m.npz days {flags} --out scored/", status)["error"]
    assert not Path("scored").exists()


@pytest.mark.slow
@pytest.mark.parametrize("out", ["y/", "y.zarr"])
def test_the_client_reads_no_row_on_a_cluster(client, monkeypatch, out):
    def refuse(*_):
        raise AssertionError("The client has read a block.")

    folder = Path.cwd()  # which is not the workers' working directory
    model = GaussianMixture(3, search=False, random_state=0).fit(X)
    model.save("m.npz")
    DAYS.assign(order_id=DAYS.id).to_parquet("days", partition_cols=["day"])
    monkeypatch.setattr(columns, "read_with_retries", refuse)
    flags = f"--out {folder}/{out} --overwrite --scheduler {client.scheduler.address}"
    # The model has no names, so it is told from their values which columns are identifiers.
    run(f"predict m.npz {folder}/days --keys id,day {flags}")
    actual = zarr.open(out) if out == "y.zarr" else pd.read_parquet(out)
    np.testing.assert_array_equal(actual["id"], DAYS.id)
    np.testing.assert_array_equal(actual["label"], model.predict(X))
    run(f"convert {folder}/days --columns id {flags}")
    actual = zarr.open(out)[:, 0] if out == "y.zarr" else pd.read_parquet(out).id
    assert actual.tolist() == DAYS.id.tolist()
    with pytest.raises(AssertionError, match="has read a block"):
        daskem.read("days").read_keys(["id"])

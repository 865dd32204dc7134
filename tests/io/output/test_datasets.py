"""What a Parquet dataset holds, who can read it, and what a rerun replaces."""

import os
import stat
import tempfile
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskem
from daskem.errors import ArgumentError, DataError
from daskem.io.output.dataset import writer
from daskem.io.output.destination import Destination
from daskem.io.output.rows import Batch
from daskem.io.output.tasks import OutputTasks
from daskem.io.paths import FilePath
from tests.io.output.writing import contents, read_with_arrow, rows_of, runs_by_day, scored, write

DAILY = {"partition_by": ["day", "label"]}


def test_every_reader_gets_the_rows_in_order_even_during_the_next_run():
    ids = np.arange(24)
    written = write("scored/", rows_of({"id": ids}, chunks=2))
    assert (written.n_rows, written.summary) == (24, {"n": 24})
    assert len(list(Path("scored").glob("part-000??-*.parquet"))) == 12
    assert Path("scored/_SUCCESS").exists()
    n_done = []

    def read_all(n_rows):
        n_done.append(n_rows)
        if sum(n_done) == 24:
            assert len(list(Path().glob(".*/*"))) > 12  # all is staged
            for read in (daskem.read, pd.read_parquet, pl.read_parquet, dd.read_parquet):
                np.testing.assert_array_equal(read("scored/")["id"], ids)
            np.testing.assert_array_equal(pl.read_parquet("**/*.parquet")["id"], ids)

    Destination.of("scored/", "predictions").write(rows_of({"id": -ids}, chunks=2), read_all)
    assert n_done == [2] * 12
    np.testing.assert_array_equal(read_with_arrow("scored")["id"], -ids)
    assert [path.name for path in Path().iterdir()] == ["scored"]


def test_tiny_blocks_share_a_part():
    write("scored/", rows_of({"id": np.arange(600)}, chunks=3, row_work=1))
    (part,) = Path("scored").glob("*.parquet")
    assert pq.read_table(part)["id"].to_pylist() == list(range(600))


def test_a_huge_output_has_far_fewer_tasks_than_blocks():
    rows = rows_of({f"x{j}": [0.0] for j in range(16)}, row_work=1)
    numbers = da.zeros(10_000 * 1_000_000, chunks=1_000_000)  # each block makes a part of 128 MB
    sizes = OutputTasks(replace(rows, arrays=[numbers]), returns_rows=False).sizes
    assert sum(sizes) == len(numbers)
    assert 1000 < len(sizes) < 2000


def test_a_long_task_writes_several_parts_in_order(monkeypatch):
    monkeypatch.setattr(writer, "_PART_BYTES", 8 * 100 - 1)
    write("scored/", rows_of({"id": np.arange(600)}, chunks=10, row_work=1))
    parts = [pq.read_table(part)["id"].to_pylist() for part in sorted(Path("scored").glob("part*"))]
    assert parts == np.arange(600).reshape(6, 100).tolist()


def test_a_key_that_is_all_null_in_a_block_keeps_its_type():
    def make_batches(numbers):
        yield Batch({"key": pa.array([None if n < 2 else str(n) for n in numbers])})

    write("scored/", rows_of({"key": list("abcd")}, chunks=2, make_batches=make_batches))
    types = [pq.read_schema(part).types for part in Path("scored").glob("*.parquet")]
    assert types == [[pa.string()]] * 2


def test_no_rows_replace_the_old_ones_and_keep_the_columns():
    write("scored/", scored(1))
    write("scored/", rows_of({"id": pa.array([], pa.int16())}))
    assert read_with_arrow("scored").equals(pa.table({"id": pa.array([], pa.int16())}))


@pytest.mark.parametrize("name", ["scored", Path("scored/"), "s.parquet/", "v1.2/", "empty.d"])
def test_a_name_that_stands_for_a_folder_is_a_dataset(name):
    Path("empty.d").mkdir()
    for run in (1, 2):
        write(name, scored(run))
    assert runs_by_day(name) == {(1, 2): 4}
    assert Path(name, "_SUCCESS").exists()


@pytest.mark.parametrize(
    ("name", "partition_by", "message"),
    [
        ("y.csv/", None, "Only a Parquet dataset"),
        ("y.zarr", "day", "Only a Parquet dataset"),
        ("y.xlsx", None, "must end in"),
        ("file", None, "is a file"),
        ("y/day=1/", "day", "is a partition by 'day' already"),
        ("y/", "month", "Cannot partition by 'month'.*Name one of those"),
        ("y/", ["day", "day"], "twice"),
        ("y/", [0], "must be names"),
        ("y/", ["id", "day", "label", "run"], "leave no column"),
    ],
)
def test_what_cannot_be_a_dataset_is_refused_before_any_row_is_made(name, partition_by, message):
    Path("file").touch()
    with pytest.raises(ArgumentError, match=message):
        write(name, replace(scored(1), make_batches=None), partition_by=partition_by)
    assert [path.name for path in Path().iterdir()] == ["file"]


TEXTS = ["a/b", "..", "../../x", "a=b", "100%", "%2F", "né 東京", "", None, "US", "us", "*", " "]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(TEXTS),
        pa.array(["01234", "10115"]).dictionary_encode(),
        pa.array(["7", "12"], pa.large_string()),
        pa.array([-3, None], pa.int8()),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([True, False, None]),
        pa.array([0.1, 1e-9, 2], pa.float32()),
        pa.array([Decimal("1.50"), Decimal("-0.01")]),
        pa.array([date(2026, 12, 26), None]),
        pa.array([datetime(2026, 12, 26, 1, 2, 3, 4)]),
        pa.array([datetime(2026, 7, 1, tzinfo=UTC)], pa.timestamp("ms", "Europe/Berlin")),
    ],
    ids=lambda values: str(values.type),
)
def test_partition_columns_come_back_with_their_values_and_types(values):
    write("scored/", rows_of({"_k/=": values, "id": range(len(values))}), partition_by="_k/=")
    assert {path.parent.parent.name for path in Path().rglob("*.parquet")} == {"scored"}
    back = pa.table(dict(daskem.read("scored").read_keys(["id", "_k/="]))).sort_by("id")["_k/="]
    assert back.to_pylist() == values.to_pylist()
    is_text = isinstance(values[0].as_py(), str)
    assert back.type == (pa.string() if is_text else values.type)


@pytest.mark.parametrize(("number", "text"), [(7, "007"), (1.5, "1.50")])
def test_a_later_days_text_is_not_read_as_the_first_days_numbers(number, text):
    for day, shop in enumerate([number, text]):  # as the types of two CSV files may differ
        columns = {"day": [day], "shop": [shop], "id": [day]}
        write("scored/", rows_of(columns), partition_by=["day", "shop"])
    assert daskem.read("scored").read_keys(["shop"])["shop"].to_pylist() == [str(number), text]


def test_other_readers_get_escaped_text_back():
    write("scored/", rows_of({"key": TEXTS, "id": range(len(TEXTS))}), partition_by="key")
    assert read_with_arrow("scored").sort_by("id")["key"].to_pylist() == TEXTS
    by_polars = pl.read_parquet("scored/").sort("id")["key"].to_list()
    assert [text or None for text in by_polars] == [text or None for text in TEXTS]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (["x" * 300], DataError, "the limit is 255"),
        (["__HIVE_DEFAULT_PARTITION__"], DataError, "as a missing value"),
        (np.arange(1_000_000), DataError, "more than the limit of 10,000"),
        ([[1, 2]], ArgumentError, "which holds list"),
    ],
)
def test_values_that_make_no_partitions_are_refused_and_nothing_is_written(values, error, message):
    with pytest.raises(error, match=message):
        write("scored/", rows_of({"key": values, "id": np.arange(len(values))}), partition_by="key")
    assert not list(Path().iterdir())


def test_the_limit_of_partitions_is_for_all_tasks_together(monkeypatch):
    monkeypatch.setattr("daskem.io.output.dataset.partitions.MAX_PARTITIONS", 3)
    with pytest.raises(DataError, match="limit of 3"):
        write("scored/", scored(1), partition_by="id")


@pytest.mark.parametrize(
    ("columns", "overwrite"),
    [(["day"], True), (["day", "label"], False), (["label", "day"], False)],
)
def test_a_rerun_replaces_its_days_whole_and_no_other(columns, overwrite):
    out = "scored"
    write(out, scored(1, days=(1, 10), labels=(0, 1, 2)), partition_by=columns)
    before = {name: data for name, data in contents(out).items() if "day=10" in name}
    write(
        out,
        scored(2, days=(1, 2), labels=(1,), n_rows=2),
        partition_by=columns,
        overwrite=overwrite,
    )
    assert runs_by_day(out) == {(1, 2): 2, (2, 2): 2, (10, 1): 4}
    assert before.items() < contents(out).items()
    assert all(any(folder.iterdir()) for folder in Path().rglob("*=*"))


def test_a_rerun_for_one_day_keeps_the_rest_of_its_month(in_memory):
    for day in (1, 2, 1):
        columns = {"month": [12], "day": [day], "run": [day]}
        write(in_memory, rows_of(columns), partition_by=["month", "day"])
    assert runs_by_day(in_memory) == {(1, 1): 1, (2, 2): 1}


def test_partitions_by_results_alone_are_all_replaced():
    write("scored/", scored(1, labels=(0, 1)), partition_by="label")
    write("scored/", scored(2, labels=(2,)), partition_by="label")
    assert sorted(path.name for path in Path("scored").iterdir()) == ["_SUCCESS", "label=2"]


def test_a_partition_that_is_written_by_its_own_name_takes_no_column_of_that_name():
    with pytest.raises(ArgumentError, match="pass --partition-by day, or leave the column out"):
        write("scored/day=1/", scored(1, days=(1, 2)))
    assert not contents(".")


def test_a_partition_may_be_written_by_its_own_name_or_as_part_of_the_dataset():
    write("scored/day=1/part.parquet", rows_of({"run": [0]}))
    for day in (1, 2):
        write(f"scored/day={day}/", rows_of({"run": [1]}))
    write("scored/", rows_of({"day": [2], "run": [2]}), partition_by="day")
    assert runs_by_day("scored") == {(1, 1): 1, (2, 2): 1}


@pytest.mark.parametrize(
    ("old", "new"),
    [(["day"], []), ([], ["day"]), (["day"], ["day", "label"]), (["label"], ["day"])],
)
def test_other_partition_columns_need_overwrite_and_then_replace_all(old, new):
    write("scored/", scored(1, days=(1, 2)), partition_by=old)
    with pytest.raises(ArgumentError, match=r"is partitioned by .* removes all its rows"):
        write("scored/", replace(scored(2), make_batches=None), partition_by=new)
    write("scored/", scored(2), partition_by=new, overwrite=True)
    assert runs_by_day("scored") == {(1, 2): 4}


def test_other_columns_need_overwrite_and_other_days_still_stay():
    write("scored/", rows_of({"day": [1], "run": [1]}), partition_by="day")
    wider = rows_of({"day": [2], "run": [2], "top": [0]})
    with pytest.raises(ArgumentError, match=r"have the columns 'run' \(int64\), but .*'top'"):
        write("scored/", replace(wider, make_batches=None), partition_by="day")
    write("scored/", wider, partition_by="day", overwrite=True)
    write("scored/", rows_of({"day": [3], "run": [3], "top": [0]}), partition_by="day")
    assert read_with_arrow("scored")["run"].to_pylist() == [1, 2, 3]


def test_types_that_parquet_stores_alike_are_the_same_columns():
    for day, text in enumerate([pa.string(), pa.large_string(), pa.dictionary("int8", "string")]):
        columns = {"day": [day], "key": pa.array(["a"], text), "at": pa.array([0], "timestamp[s]")}
        write("scored/", rows_of(columns), partition_by="day")
    assert len(daskem.read("scored")) == 3


@pytest.mark.parametrize("name", ["day=1/mine.parquet", "day=9/mine.parquet", "notes.txt"])
def test_a_folder_of_other_files_needs_overwrite_which_takes_only_what_is_in_the_way(name):
    Path("scored", name).parent.mkdir(parents=True)
    pq.write_table(pa.table({"run": [0]}), f"scored/{name}")
    with pytest.raises(ArgumentError, match=f"{name} exists.*--overwrite"):
        Destination.of("scored/", "predictions", partition_by="day")
    write("scored/", scored(1), partition_by="day", overwrite=True)
    assert Path("scored", name).exists() == (name != "day=1/mine.parquet")


def test_a_file_that_somebody_added_to_a_partition_survives_a_rerun():
    write("scored/", scored(1, days=(1, 2)), **DAILY)
    Path("scored/day=1/notes.txt").write_text("mine")
    write("scored/", scored(2), **DAILY)
    pq.write_table(pa.table({"run": [0]}), "scored/day=1/label=0/mine.parquet")
    before = contents(".")
    assert "scored/day=1/notes.txt" in before
    with pytest.raises(ArgumentError, match=r"mine\.parquet exists"):
        write("scored/", scored(3), **DAILY)
    assert contents(".") == before


@pytest.mark.parametrize("folder", ["2025", "_delta_log"])
def test_a_folder_that_is_no_dataset_is_refused_even_with_overwrite(folder):
    Path("data", folder).mkdir(parents=True)
    with pytest.raises(ArgumentError, match=f"{folder}.*Choose another folder"):
        Destination.of("data/", "predictions", overwrite=True)


def test_a_partition_of_a_delta_table_is_refused_even_with_overwrite():
    Path("data/_delta_log").mkdir(parents=True)
    with pytest.raises(ArgumentError, match=r"_delta_log.*Choose another folder"):
        Destination.of("data/day=1/", "predictions", overwrite=True)


@pytest.mark.parametrize("partition_by", [None, "day"])
def test_outputs_that_were_written_by_their_own_names_are_no_dataset_to_replace(partition_by):
    for month in ("january", "february"):
        write(f"scores/{month}.parquet", scored(1))
    with pytest.raises(ArgumentError, match=r"february\.parquet exists"):
        write("scores", scored(2), partition_by=partition_by)
    assert sorted(contents("scores")) == ["february.parquet", "january.parquet"]


@pytest.mark.parametrize(
    ("pattern", "partition_by", "is_changed"),
    [
        ("lake/*/*.parquet", None, True),  # which the new parts would match
        ("lake/**/*.parquet", "day", True),
        ("lake/*/day=*/part-*", "day", True),
        ("lake/*/raw.parquet", None, True),  # of which a file would be replaced
        ("lake/*/*.csv", None, False),
        ("lake/*/events/*.parquet", None, False),
    ],
)
def test_a_dataset_changes_nothing_that_an_inputs_glob_matches(pattern, partition_by, is_changed):
    write("lake/all/raw.parquet" if "raw" in pattern else "lake/old/raw.parquet", scored(1))
    options = {"partition_by": partition_by, "overwrite": True, "inputs": [FilePath.of(pattern)]}
    if is_changed:
        with pytest.raises(ArgumentError, match="would change lake/"):
            Destination.of("lake/all/", "data", **options)
    else:
        assert write("lake/all/", scored(2), "data", **options).n_rows == 4


@pytest.mark.parametrize(
    ("folder", "value"),
    [
        ("São Paulo", "São Paulo"),  # as Spark or a user spells it
        ("2026-12-20", datetime(2026, 12, 20)),
        ("2026-12-20 00%3A00%3A00.000000000", date(2026, 12, 20)),
        ("2026-12-20 10%3A00%3A00.5", datetime(2026, 12, 20, 10, 0, 0, 500_000)),
    ],
)
def test_a_rerun_replaces_a_partition_however_its_folder_is_spelled(folder, value):
    for name in (folder, "2026-12-20 10%3A00%3A00"):
        write(f"scored/key={name}/", rows_of({"run": [1]}))
    write("scored/", rows_of({"key": [value], "run": [2]}), partition_by="key")
    assert sorted(read_with_arrow("scored")["run"].to_pylist()) == [1, 2]


def test_a_partition_column_whose_type_would_change_its_folders_needs_overwrite():
    def write_day(run, unit, **options):
        columns = {"day": pa.array([datetime(2026, 12, 26)], pa.timestamp(unit)), "run": [run]}
        write("scored/", rows_of(columns), partition_by="day", **options)

    write_day(1, "ns")
    with pytest.raises(ArgumentError, match=r"'day' as timestamp\[ns\], but .* timestamp\[us\]"):
        write_day(2, "us")
    write_day(3, "us", overwrite=True)
    assert read_with_arrow("scored")["run"].to_pylist() == [3]


@pytest.mark.parametrize("disk", [".", "/dev/shm"])  # on Linux, another disk
def test_a_partition_behind_a_link_is_replaced(disk):
    with tempfile.TemporaryDirectory(dir=disk if Path(disk).is_dir() else ".") as archive:
        write("scored/", scored(1, days=(2,)), partition_by="day")
        Path("scored/day=1").symlink_to(Path(archive).absolute())
        for run in (2, 3):
            write("scored/", scored(run), partition_by="day")
        assert runs_by_day("scored") == {(1, 3): 4, (2, 1): 4}


def test_a_link_within_a_dataset_does_not_remove_the_new_parts():
    write("scored/", scored(1), partition_by="label")
    Path("scored/label=best").symlink_to("label=0")
    before = contents("scored/label=0")
    write("scored/", scored(1), partition_by="label")
    assert contents("scored/label=0") == before


@pytest.mark.parametrize("name", ["scored", "scored.zarr"])
def test_new_files_get_the_group_that_their_folder_hands_down(name):
    groups = [os.getegid() + 1] if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("The user has only one group.")
    Path(name).mkdir()
    os.chown(name, -1, min(groups))
    Path(name).chmod(0o2770)
    write(name, scored(1))
    assert {path.stat().st_gid for path in Path(name).rglob("*")} == {min(groups)}


def test_a_dataset_of_another_kind_needs_overwrite():
    write("rows/", scored(1), "data")
    with pytest.raises(ArgumentError, match="--overwrite"):
        Destination.of("rows/", "predictions")


def test_a_datasets_name_is_no_glob(shared):
    write(f"{shared}/run1/", scored(1))
    for run in (2, 3):
        write(f"{shared}/run[1]/", scored(run))
    assert runs_by_day(f"{shared}/run1") == {(1, 1): 4}
    assert len(contents(shared)) == 6


@pytest.mark.parametrize("name", ["scored/", "scored.zarr"])
def test_private_rows_are_private_while_they_are_staged_and_afterwards(name):
    def open_to_others(pattern):
        modes = [path.stat().st_mode for path in Path().glob(pattern)]
        assert modes
        return any(mode & (stat.S_IRWXG | stat.S_IRWXO) for mode in modes)

    umask = os.umask(0o022)
    try:
        write(name, scored(1))
        Path("source").touch(0o600)
        while_staged = []
        destination = Destination.of(name, "predictions", copied=[FilePath.of("source")])
        destination.write(scored(2), lambda _: while_staged.append(open_to_others(".*")))
    finally:
        os.umask(umask)
    assert while_staged == [False, False]
    assert not open_to_others(name)

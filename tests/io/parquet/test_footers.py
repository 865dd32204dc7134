"""Large footers are read in parts, and the client keeps none."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from daskem import read
from daskem.errors import DataError
from daskem.io.parquet import footers, thrift


@pytest.fixture
def small_parts(monkeypatch):
    """Make a footer of some tens of kB count as large, and let the process keep none."""
    monkeypatch.setattr(footers, "_PART_BYTES", 5000)
    monkeypatch.setattr(footers._kept, "n", 0)
    monkeypatch.setattr(thrift, "_WINDOW_BYTES", 100)


def varied_table(n_rows):
    rows = np.arange(n_rows)
    columns = {
        "x": rows * 0.5,
        "id": rows + 2**60 * (rows == n_rows - 1),
        "flag": rows % 3 == 0,
        "town": pa.array([f"town {i % 7}" * (1 + i % 30) for i in rows]).dictionary_encode(),
        "pair": [[i, -i] for i in rows],
        "point": [{"a": i, "b": str(i)} for i in rows],
    }
    return pa.table(columns)


@pytest.mark.parametrize(("n_rows", "group_rows"), [(10, 10), (28, 2), (30, 2), (400, 3)])
def test_a_split_footer_gives_the_same_rows(tmp_path, small_parts, n_rows, group_rows):
    stored = varied_table(n_rows)
    path = tmp_path / "t.parquet"
    options = {"write_page_index": True, "sorting_columns": [pq.SortingColumn(0)]}
    pq.write_table(stored, path, row_group_size=group_rows, **options)
    table = read(path)
    (block,) = table.blocks
    assert (len(block.segments) > 5) == (n_rows == 400)
    fields = ["x", "id", "flag", "town", "point"]
    assert pa.table(block.read(fields)).to_pylist() == stored.select(fields).to_pylist()
    assert table["id"].compute().tolist() == stored["id"].to_pylist()
    assert read(path, filters=[("x", ">", 3)])["pair[1]"].compute().tolist() == [
        -i for i in range(7, n_rows)
    ]


def test_statistics_that_look_like_the_start_of_a_row_group_mislead_nothing(tmp_path, small_parts):
    start_of_two_columns = b"\x00\x19\x2c\x26"
    stored = pa.table({"x": range(200), "blob": [start_of_two_columns, b""] * 100})
    pq.write_table(stored, tmp_path / "t.parquet", row_group_size=1)
    assert (tmp_path / "t.parquet").read_bytes().count(start_of_two_columns) > 300
    assert read(tmp_path / "t.parquet")["x"].compute().tolist() == list(range(200))


def test_chosen_row_groups_are_found_across_the_parts(tmp_path, small_parts):
    pq.write_table(varied_table(100), tmp_path / "t.parquet", row_group_size=1)
    whole = ds.dataset(tmp_path / "t.parquet")
    (fragment,) = whole.get_fragments()
    fragments = [fragment.subset(row_group_ids=[2, 50, 99])]
    chosen = ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)
    assert read(chosen)["x"].compute().tolist() == [1, 25, 49.5]


@pytest.mark.parametrize("damage", [b"\xff" * 40, b"\x1c" * 200, b"\x18\xff\xff\xff\x7f" * 20])
def test_a_damaged_large_footer_is_refused(tmp_path, small_parts, monkeypatch, damage):
    monkeypatch.setattr("daskem.engine.retries._PAUSES", ())
    path = tmp_path / "t.parquet"
    pq.write_table(varied_table(60), path, row_group_size=1)
    content = bytearray(path.read_bytes())
    middle = len(content) - pq.read_metadata(path).serialized_size // 2
    content[middle : middle + len(damage)] = damage
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"Cannot read .*t\.parquet as parquet"):
        read(path)


def test_a_block_carries_neither_the_footer_nor_the_schema(tmp_path):
    def pickled_size(n_columns):
        path = tmp_path / f"{n_columns:03}.parquet"
        pd.DataFrame(np.ones((4, n_columns))).rename(columns=str).to_parquet(path)
        return len(pickle.dumps(read(path).blocks[0]))

    assert pickled_size(300) < pickled_size(1) + 20 < 1500


def test_the_damaged_one_among_many_files_is_named(tmp_path):
    for day in range(20):
        pq.write_table(pa.table({"x": [day]}), tmp_path / f"{day}.parquet")
    Path(tmp_path, "13.parquet").write_bytes(b"PAR")
    with pytest.raises(DataError, match=r"Cannot read .*13\.parquet as parquet"):
        read(tmp_path)


@pytest.mark.slow
def test_the_workers_read_the_footers_and_count_the_rows(tmp_path, client, monkeypatch):
    for day in range(20):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(pa.table({"x": [-1.0, day]}), tmp_path / f"day={day}" / "p.parquet")

    def refuse(*args, **options):
        raise MemoryError("the client read a file")

    monkeypatch.setattr("daskem.io.parquet.footers._parse", refuse)
    monkeypatch.setattr("daskem.io.opening._MAX_TINY_BYTES", 0)
    with client.as_current():
        table = read(tmp_path, filters=[("x", ">", 4), ("day", "<", 18)])
        assert table["x"].compute().tolist() == list(range(5, 18))

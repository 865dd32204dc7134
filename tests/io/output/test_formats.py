"""Every format gets the same rows, each made once, however the blocks and the store are."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem

import daskem
from daskem.errors import ArgumentError, ClusterError, DataError
from daskem.io.output import zarr_writer
from daskem.io.output.destination import Destination
from daskem.io.output.rows import Batch, OutputRows
from daskem.io.zarr_stores import open_store
from tests.io.output.writing import contents, rows_of, runs_by_day, scored, write

X = np.arange(120.0).reshape(60, 2)


def as_rows(block):
    yield Batch({"rows": block})


def lazily(array, make_batches=as_rows):
    return OutputRows(
        [array], make_batches, {"rows": X[:0]}, {"rows": ["a", "b"]}, row_work=1 << 40
    )


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(zarr_writer, "_MAX_CHUNK_ROWS", 16)
    monkeypatch.setattr(zarr_writer, "_MIN_CHUNK_BYTES", 64)


@dataclass
class CountedRead:
    n_rows: list = field(default_factory=list)

    def __call__(self, block):
        self.n_rows.append(len(block))
        return block


@pytest.mark.parametrize("name", ["y/", "y.zarr", "y.parquet", "y.csv", "y.npy"])
@pytest.mark.parametrize("is_sized", [True, False])
def test_each_block_is_read_once_whether_or_not_its_size_is_known(name, is_sized):
    sizes = 1, 0, 2, 37, 3, 0, 17
    read = CountedRead()
    chunks = sizes if is_sized else (np.nan,) * len(sizes)
    array = da.from_array(X, (sizes, 2)).map_blocks(read, chunks=(chunks, 2), meta=X[:0])
    assert write(name, lazily(array)).n_rows == len(X)
    assert sorted(read.n_rows) == sorted(sizes)
    np.testing.assert_array_equal(daskem.read(name).to_dask_array(), X)


@pytest.mark.parametrize(
    ("sizes", "chunk_rows"),
    [((60,), 16), ((10,) * 6, 10), ((24, 24, 12), 12), ((3,) * 20, 16), ((17, 17, 26), 16)],
)
def test_a_store_has_every_chunk_and_nothing_else(sizes, chunk_rows):
    write("y.zarr", lazily(da.zeros_like(X, chunks=(sizes, 2))))
    write("y.zarr", lazily(da.from_array(X, (sizes, 2))))
    array = zarr.open_array("y.zarr")
    np.testing.assert_array_equal(array[:], X)
    assert array.chunks == (chunk_rows, 2)
    assert set(contents("y.zarr")) == {"zarr.json", *(f"c/{i}/0" for i in range(array.nchunks))}


def test_pieces_of_every_type_are_joined():
    frame = pd.DataFrame({"a/b": [f"é{i}" for i in range(40)], "on": np.arange(40) % 3 == 0})
    frame["at"] = pd.date_range("2026-01-01", periods=40, unit="us")
    ids = [None if i == 33 else i for i in range(40)]
    write("y.zarr", rows_of({**frame.to_dict("series"), "id": ids}, 7, has_empty_rows=True))
    group = zarr.open_group("y.zarr")
    for path, name in {"a%2Fb": "a/b", "on": "on", "at": "at"}.items():
        assert group[path][:].tolist() == frame[name].tolist()
    missing = group["id"].attrs["missing_value"]
    assert group["id"][:].tolist() == [missing if i is None else i for i in ids]


def test_a_group_and_an_array_replace_each_other():
    for columns in ({"c": [1], "d": [2]}, {"c": [3]}, {"c": [4], "d": [5]}):
        write("y.zarr", rows_of(columns))
        assert daskem.read("y.zarr")["c"].compute().tolist() == columns["c"]
        assert len(contents(".")) == 3 * len(columns) - 1


def test_files_that_appear_under_a_stores_name_during_the_work_stay():
    def add_file(n_rows):
        Path("y.zarr").mkdir(exist_ok=True)
        Path("y.zarr/notes.txt").write_text("mine")

    with pytest.raises(ArgumentError, match="not a Zarr store"):
        Destination.of("y.zarr", "predictions").write(scored(1), add_file)
    assert contents(".") == {"y.zarr/notes.txt": b"mine"}


def test_chunks_that_are_not_as_long_as_they_say_are_refused():
    with pytest.raises(DataError, match="hold 29 rows, but should hold 30"):
        write("y.zarr", lazily(da.from_array(X, 30).map_blocks(lambda x: x[1:], meta=X[:0])))
    assert not contents(".")


def test_what_all_blocks_share_is_computed_once():
    read = CountedRead()
    mean = da.from_array(X, -1).map_blocks(read, meta=X[:0]).mean(axis=0)
    with dask.config.set(num_workers=1):
        write("y.npy", lazily(da.from_array(X, (3, 2)) - mean))
    assert read.n_rows == [len(X)]
    np.testing.assert_array_equal(np.load("y.npy"), X - X.mean(axis=0))


def test_rows_wait_for_the_client_in_bounded_numbers():
    read = CountedRead()
    ahead = []
    rows = lazily(da.from_array(X, (1, 2)).map_blocks(read, meta=X[:0]))
    with dask.config.set(num_workers=2):
        destination = Destination.of("y.csv", "data")
        destination.write(rows, lambda _: ahead.append(len(read.n_rows) - len(ahead)))
    assert len(ahead) == len(X)
    assert max(ahead) <= 8


class RenamingFileSystem(fsspec.AbstractFileSystem):
    """Like SFTP, it has real folders, cannot copy, and serves the one thread that connected."""

    protocol = "renaming"
    root_marker = "/"

    def __init__(self, **options):
        super().__init__(**options)
        self._thread = threading.get_ident()

    @property
    def disk(self):
        assert threading.get_ident() == self._thread
        return LocalFileSystem()

    def ls(self, path, detail=True, **options):
        return self.disk.ls(path, detail)

    def info(self, path, **options):
        return self.disk.info(path)

    def _open(self, path, mode="rb", **options):
        return self.disk.open(path, mode)

    def makedirs(self, path, exist_ok=False):
        self.disk.makedirs(path, exist_ok)

    def rmdir(self, path):
        self.disk.rmdir(path)

    def _rm(self, path):
        self.disk.rm_file(path)

    def mv(self, old, new):
        self.disk.mv(old, new)


@pytest.mark.parametrize(("name", "partition_by"), [("y/", ["day", "label"]), ("y.zarr", None)])
def test_a_store_that_can_only_rename(tmp_path, name, partition_by):
    fsspec.register_implementation("renaming", RenamingFileSystem, clobber=True)
    for run in (1, 2):
        write(f"renaming://{tmp_path}/far/{name}", scored(run), partition_by=partition_by)
    write(f"near/{name}", scored(2), partition_by=partition_by)
    assert contents("far") == contents("near")
    assert runs_by_day(f"far/{name}") == {(1, 2): 4}


def test_a_store_that_the_caller_fills_is_committed_only_if_it_has_every_chunk():
    def fill(values):
        with Destination.of("y.zarr", "data", overwrite=True).staged_store() as path:
            group = zarr.create_group(open_store(path, read_only=False))
            array = group.create_array("x", shape=X.shape, chunks=(30, 2), dtype=float)
            array[: len(values)] = values

    fill(X)
    with pytest.raises(ClusterError, match="chunks of 'x' have not arrived"):
        fill(-X[:30])
    np.testing.assert_array_equal(zarr.open_array("y.zarr/x")[:], X)
    assert all(name.startswith("y.zarr/") for name in contents("."))

"""A file behind `simplecache::` is read from a whole copy of the version that was opened."""

import gzip
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem

from daskem import read
from daskem.io.byte_ranges import ByteRange, read_range
from daskem.io.paths import FilePath

SAVERS = {
    "x.csv": lambda frame, path: frame.to_csv(path, index=False),
    "x.csv.gz": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(index=False).encode())
    ),
    "x.parquet": pd.DataFrame.to_parquet,
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_replaced_file_is_downloaded_again(tmp_path, name):
    path = tmp_path / name
    for day, numbers in enumerate([[1, 4567, 5], [70, 8], [71, 9], [1, 2, 3, 4, 5, 6]]):
        SAVERS[name](pd.DataFrame({"x": numbers}), path)
        os.utime(path, (1e9 + day, 1e9 + day))  # a clock may not tick between two saves
        assert read(f"simplecache::{path}")["x"].compute().tolist() == numbers


def test_a_copy_is_read_only_once_it_is_whole(tmp_path, monkeypatch):
    (tmp_path / "x").write_bytes(b"0123456789")
    file = FilePath.of(f"simplecache::{tmp_path}/x").version()
    is_half_done, may_finish = threading.Event(), threading.Event()
    downloads = []

    def download_in_halves(self, source, target, **options):
        downloads.append(source)
        Path(target).write_bytes(b"01234")
        is_half_done.set()
        may_finish.wait()
        Path(target).write_bytes(b"0123456789")

    monkeypatch.setattr(LocalFileSystem, "get_file", download_in_halves)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(read_range, file, ByteRange(0, 3))
        is_half_done.wait(10)
        second = pool.submit(read_range, file, ByteRange(3, 10))
        wait([second], timeout=0.1)  # in which a reader that does not wait would have finished
        may_finish.set()
    assert (first.result(), second.result(), len(downloads)) == (b"012", b"3456789", 1)

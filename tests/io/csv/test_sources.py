"""Who reads a text file's bytes, how many of them, and from where."""

import bz2
import functools
import gzip
import http.server
import os
import shutil
import threading
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from daskem import GaussianMixture, read
from daskem.errors import DataError, InputWarning
from tests.helpers import STORED, bits, blobs
from tests.io.csv.cuts import tiny_cuts

FRAME = pd.DataFrame(blobs(3000)[0].round(4), columns=list("abc"))
TEXT = FRAME.to_csv(index=False).encode()


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.csv").write_bytes(TEXT)


@pytest.fixture
def cuts():
    with tiny_cuts(block_cells=900, range_bytes=20_000, piece_bytes=8000, look_back_bytes=100):
        yield


@pytest.fixture
def fetched(monkeypatch):
    """The length of each read of a local file by this process."""
    lengths = []
    open_file = LocalFileSystem._open

    def counting_open(self, *arguments, **options):
        file = open_file(self, *arguments, **options)
        read_bytes = file.read

        def counting_read(*size):
            lengths.append(len(data := read_bytes(*size)))
            return data

        file.read = counting_read
        return file

    def counting_cat(self, path, start=None, end=None):
        lengths.append(len(data := Path(path).read_bytes()[start:end]))
        return data

    monkeypatch.setattr(LocalFileSystem, "_open", counting_open)
    monkeypatch.setattr(LocalFileSystem, "cat_file", counting_cat)
    return lengths


def values(table):
    return table.to_dask_array().compute()


def write_parts(n_parts, first_header=True, later_headers=True):
    Path("parts").mkdir()
    for i, rows in enumerate(np.array_split(np.arange(len(FRAME)), n_parts)):
        header = first_header if i == 0 else later_headers
        FRAME.iloc[rows].to_csv(f"parts/part-{i}.csv", index=False, header=header)


@pytest.mark.usefixtures("cuts")
def test_opening_takes_one_pass_and_each_later_pass_fetches_little_more_than_the_file(fetched):
    table = read("x.csv")
    assert len(TEXT) < sum(fetched) < 1.25 * len(TEXT)
    fetched.clear()
    np.testing.assert_array_equal(values(table), FRAME)
    assert len(table.blocks) == 10
    assert 0.99 * len(TEXT) < sum(fetched) < 1.05 * len(TEXT)


@pytest.mark.usefixtures("cuts")
@pytest.mark.parametrize(("cache", "n_reads"), [(True, 1), (False, 4)])
def test_parsed_blocks_follow_the_cache_setting(cache, n_reads, fetched):
    table = read("x.csv")
    fetched.clear()
    model = GaussianMixture(max_iter=2, tol=0, cache=cache)
    with pytest.warns(match="did not converge"):
        model.fit(table)
    assert round(sum(fetched) / len(TEXT)) == n_reads


@pytest.mark.usefixtures("cuts")
@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress)])
def test_a_compressed_file_is_decompressed_once_for_blocks_in_any_order(
    suffix, compress, fetched, monkeypatch
):
    monkeypatch.setattr("daskem.io.csv.streams._MAX_MEMORY_BYTES", 5000)
    monkeypatch.setattr("daskem.io.csv.streams._READ_BYTES", 3000)
    Path("scratch").mkdir()
    n_bytes = Path(f"x.csv.{suffix}").write_bytes(compress(TEXT))
    with dask.config.set({"scheduler": "sync", "temporary-directory": "scratch"}):
        rows = read(f"x.csv.{suffix}").to_dask_array()
        backwards = [rows.blocks[i].compute() for i in reversed(range(10))]
    np.testing.assert_array_equal(np.vstack(backwards[::-1]), FRAME)
    assert sum(fetched) == n_bytes
    assert not os.listdir("scratch")  # noqa: PTH208


@pytest.mark.usefixtures("cuts")
def test_a_truncated_compressed_file_is_an_error_and_no_shorter_table():
    Path("x.csv.gz").write_bytes(gzip.compress(TEXT)[:-900])
    with pytest.raises(DataError, match=r"Cannot read x\.csv\.gz.*is complete"):
        read("x.csv.gz")


@pytest.mark.usefixtures("cuts")
@pytest.mark.parametrize(("name", "encode"), [("x.csv", bytes), ("x.csv.gz", gzip.compress)])
def test_a_file_that_is_replaced_after_it_was_opened_is_noticed(name, encode):
    Path(name).write_bytes(encode(TEXT))
    os.utime(name, (1e9, 1e9))  # a clock may not tick between two saves
    table = read(name)
    Path(name).write_bytes(encode(TEXT.replace(b"1", b"2")))
    with pytest.raises(DataError, match="has changed since it was opened"):
        values(table)


def test_a_small_file_is_read_once_and_then_needed_no_more():
    table = read("x.csv")
    Path("x.csv").unlink()
    np.testing.assert_array_equal(values(table), FRAME)


@pytest.mark.usefixtures("cuts")
def test_a_web_server_without_ranges_sends_a_file_once():
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append((self.command, "Range" in self.headers))

    handler = functools.partial(Handler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with dask.config.set(scheduler="sync"):
                table = read(f"http://127.0.0.1:{server.server_port}/x.csv")
                requests.clear()
                np.testing.assert_array_equal(values(table), FRAME)
        finally:
            server.shutdown()
    assert {command for command, _ in requests} == {"HEAD"}


@pytest.mark.parametrize("first_header", [True, False])
def test_parts_without_headers_get_one_warning_and_the_first_parts_names(first_header):
    write_parts(18, first_header, later_headers=False)
    with pytest.warns(InputWarning, match=f"no header.* {17 - first_header} more") as caught:
        table = read("parts")
    assert (len(caught), table.columns) == (1, list("abc" if first_header else "012"))
    np.testing.assert_array_equal(values(table), FRAME)


@pytest.mark.parametrize(
    ("first", "later", "skip", "expected"),
    [
        ("n,a,b\nx,5,1\n", "z,3.5,4\n", None, [[3.5, 4]]),
        ("n,a,b\nx,5,1\n", "z,,\nv,3.5,4\n", None, [[np.nan, np.nan], [3.5, 4]]),
        ("a,b\n5,1\n", "0,1\n3,1\n", None, [[0, 1], [3, 1]]),
        ("a,b\n5,1\n", "\ufeff2019,2020\n3,1\n", None, [[2019, 2020], [3, 1]]),
        ("Title\na,b\n5,1\n", "7,2\n3,1\n", 1, [[7, 2], [3, 1]]),
        ("8,9\na,b\n5,1\n", "8,9\nb,a\n3,1\n", 1, [[1, 3]]),
        ('"2019","2020"\n5,1\n', '"2020","2019"\n3,1\n', None, [[1, 3]]),
    ],
)
@pytest.mark.filterwarnings("ignore::daskem.errors.InputWarning")
def test_a_later_part_keeps_first_rows_that_alone_could_be_a_header(first, later, skip, expected):
    Path("part-0.csv").write_text(first, encoding="utf-8")
    Path("part-1.csv").write_text(later, encoding="utf-8")
    np.testing.assert_array_equal(values(read("part-*.csv", skip=skip)), [[5, 1], *expected])


@pytest.mark.parametrize("later", ["0,1\n3.5,1.5\n", "c,d\n3,1\n"])
def test_a_later_part_with_another_header_is_refused(later):
    Path("part-0.csv").write_text("a,b\n5,1\n")
    Path("part-1.csv").write_text(later)
    with pytest.raises(DataError, match="differ in the columns"):
        read("part-*.csv")


def test_a_part_without_a_header_among_parts_with_one_is_named():
    for i, text in enumerate(["a,b\n5,1\n", "7,2\n3,1\n", "b,a\n4,2\n"]):
        Path(f"part-{i}.csv").write_text(text)
    with pytest.raises(DataError, match=r"part-1\.csv has 2 columns and no header"):
        read("part-*.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("cuts")
@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "parts"])
def test_the_client_reads_no_text_and_the_fit_has_the_bits_of_threads(name, client, fetched):
    Path("x.csv.gz").write_bytes(gzip.compress(TEXT))
    write_parts(20)
    model = GaussianMixture(3, random_state=0, cache=False)
    expected = bits(model.fit(name))
    fetched.clear()
    with client.as_current():
        assert bits(model.fit(name)) == expected
    assert fetched == []


@pytest.mark.slow
def test_the_client_makes_no_request_for_each_part_on_s3(s3, client, monkeypatch):
    fs, environment = s3
    write_parts(40)
    fs.put("parts", "bucket/parts", recursive=True)
    calls = []
    call_s3 = type(fs)._call_s3

    async def counting_call(self, method, *arguments, **options):
        calls.append(method)
        return await call_s3(self, method, *arguments, **options)

    monkeypatch.setattr(type(fs), "_call_s3", counting_call)
    options = {"endpoint_url": environment["AWS_ENDPOINT_URL"], "key": fs.key, "secret": fs.secret}
    with client.as_current():
        table = read("s3://bucket/parts", storage_options=options)
        np.testing.assert_array_equal(values(table), FRAME)
    assert "get_object" not in calls
    assert 0 < len(calls) < 20


@pytest.mark.slow
def test_the_client_sends_what_the_workers_cannot_see_unless_it_is_huge(client, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    MemoryFileSystem().pipe("/x.csv", TEXT)
    with client.as_current():
        np.testing.assert_array_equal(values(read("memory://x.csv")), FRAME)
        with tiny_cuts(block_cells=900, range_bytes=20_000, piece_bytes=8000):
            with pytest.warns(InputWarning, match="workers cannot see .* same path"):
                np.testing.assert_array_equal(values(read("memory://x.csv")), FRAME)
            monkeypatch.setattr("daskem.io.csv.loading._MAX_GRAPH_BYTES", len(TEXT) - 1)
            with pytest.raises(DataError, match=r"workers cannot see .* too large .* same path"):
                read("memory://x.csv")


@pytest.mark.slow
def test_a_released_checkpoint_of_a_file_with_several_blocks_resumes():
    numbers = np.arange(600_000)
    frame = pd.DataFrame({"a": numbers % 11 + 8 * (numbers % 3), "b": numbers % 13})
    frame[numbers % 1009 != 0] = -1  # so few rows count that the checkpoint is small
    Path("x.csv").write_text(frame.to_csv(index=False).replace("-1", "NA"))
    model = GaussianMixture(3, random_state=0)
    expected = model.fit("x.csv").log_likelihood_
    shutil.copy(STORED / "text_blocks_v2.ckpt", "x.ckpt")
    model.set_params(checkpoint="x.ckpt").fit("x.csv")
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-3)
    assert len(read("x.csv").blocks) == 2

"""Writes on a real cluster whose workers die, repeat tasks, or cannot reach the output."""

import os
import signal
from dataclasses import dataclass, replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import s3fs

from daskem.errors import ClusterError
from daskem.io.output import tasks
from daskem.io.output.destination import Destination
from daskem.io.output.rows import Batch, OutputRows
from daskem.io.output.staging import Staging
from tests.engine.clusters import daskem_tasks, own_cluster
from tests.io.output.writing import Take, contents, runs_by_day, scored, write


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])


@dataclass(frozen=True)
class DiesOnce:
    """Makes rows. Once, the worker that makes row 10 dies right after it has staged a file."""

    take: Take
    flag: Path

    def __call__(self, numbers):
        if 10 in numbers and not self.flag.exists():
            self.flag.touch()
            put = Staging.put
            Staging.put = lambda *args: (put(*args), os.kill(os.getpid(), signal.SIGKILL))
        return self.take(numbers)


@pytest.mark.slow
def test_a_worker_that_is_killed_as_it_writes_changes_no_byte(tmp_path, bucket):
    rows = scored(1, days=(1, 2), n_rows=8)
    cases = [(bucket, "y/", {"partition_by": "day"}), (f"{tmp_path}/out", "y.zarr", {})]
    with own_cluster(2) as client:
        for root, name, options in cases:
            write(f"calm {name}/{name}", rows, **options)
            dying = DiesOnce(rows.make_batches, tmp_path / "died")
            with client.as_current():
                written = write(f"{root}/{name}", replace(rows, make_batches=dying), **options)
            assert (written.n_rows, written.summary) == (16, {"n": 16})
            dying.flag.unlink()
            assert contents(root) == contents(f"calm {name}")
        assert not daskem_tasks(client)


@pytest.mark.parametrize(("name", "options"), [("y/", {"partition_by": "label"}), ("y.zarr", {})])
def test_a_task_that_runs_twice_or_after_the_commit_does_no_harm(monkeypatch, name, options):
    write(f"calm/{name}", scored(1), **options)
    write_run, calls = tasks._write_run, []

    def twice(*arguments):
        calls.append(arguments)
        result = write_run(*arguments)
        write_run(*arguments)
        return result

    monkeypatch.setattr(tasks, "_write_run", twice)
    monkeypatch.setattr("daskem.engine.retries._PAUSES", ())
    write(f"out/{name}", scored(1), **options)
    with pytest.raises(ClusterError):
        write_run(*calls[0])
    assert contents("out") == contents("calm")


@pytest.mark.slow
def test_the_workers_write_the_parts_and_make_many_copies(client, bucket, monkeypatch):
    call, requests = s3fs.S3FileSystem._call_s3, []

    async def counted(self, method, *args, **request):
        requests.extend([method] * ("heartbeat" not in request.get("Key", "")))
        return await call(self, method, *args, **request)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    monkeypatch.setattr("daskem.io.output.commit._MAX_COPIES_BY_CLIENT", 11)
    with client.as_current():
        write(bucket, scored(1, n_rows=24))
    assert "copy_object" not in requests
    assert requests.count("put_object") <= 3  # a test of access, the claim and the marker
    assert len(contents(bucket)) == 12 + 1


@pytest.mark.slow
def test_a_place_out_of_the_workers_reach_is_named_before_any_row_is_made(client, in_memory):
    destination = Destination.of(f"{in_memory}/y/", "predictions")
    with client.as_current():
        with pytest.raises(ClusterError, match=r"workers cannot reach memory://.*shared disk"):
            destination.check_reach()
        with pytest.raises(ClusterError, match="workers cannot reach"):
            destination.write(replace(scored(1), make_batches=None))
        assert not contents(in_memory)
        destination.write(replace(scored(1), is_in_memory=True))
    assert runs_by_day(f"{in_memory}/y") == {(1, 1): 4}


@pytest.mark.slow
def test_the_client_writes_a_store_or_a_file_that_the_workers_cannot_reach(client, in_memory):
    for name in ("y.zarr", "y.csv"):
        write(f"calm/{name}", scored(1, n_rows=20))
    with client.as_current():
        with pytest.warns(UserWarning, match="workers cannot reach.*the client writes"):
            write(f"{in_memory}/y.zarr", scored(1, n_rows=20))
        write(f"{in_memory}/y.csv", scored(1, n_rows=20))
    assert contents(in_memory) == contents("calm")


@pytest.mark.slow
def test_a_late_worker_with_a_disk_of_its_own_fails_the_run(client, in_memory, monkeypatch):
    write(in_memory, scored(1))
    monkeypatch.setattr(Staging, "why_unreachable", lambda *_: "")  # as if it had joined since
    with client.as_current(), pytest.raises(ClusterError, match="sees another disk"):
        write(in_memory, scored(2))
    assert runs_by_day(in_memory) == {(1, 1): 4}


def as_ids(block):
    yield Batch({"id": block})


@pytest.mark.slow
def test_a_shuffle_into_more_blocks_than_wait_for_the_client_runs_once(client, tmp_path):
    def count_read(part):
        with (tmp_path / "reads").open("a") as file:
            file.write("x")
        return part

    frame = pd.DataFrame({"id": np.arange(200)})
    with client.as_current():
        lazy = dd.from_pandas(frame, 20).map_partitions(count_read, meta=frame[:0])
        ids = lazy.shuffle("id", shuffle_method="p2p")["id"].to_dask_array()
        write(tmp_path / "y.npy", OutputRows([ids], as_ids, {"id": np.empty(0, np.int64)}))
    assert sorted(np.load("y.npy")) == list(range(200))
    assert (tmp_path / "reads").read_text() == "x" * 20


@pytest.mark.slow
def test_an_old_part_that_s3_fails_to_remove_among_others_is_removed_by_itself(bucket, monkeypatch):
    write(bucket, scored(1))
    call = s3fs.S3FileSystem.call_s3

    def failing(self, method, *args, **request):  # S3 answers 200, and lists the keys that stay
        if method != "delete_objects":
            return call(self, method, *args, **request)
        failed, *others = request["Delete"]["Objects"]
        if others:
            call(self, method, **request | {"Delete": {"Objects": others}})
        return {"Errors": [failed | {"Code": "InternalError"}]}

    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", failing)
    write(bucket, scored(2))
    assert runs_by_day(bucket) == {(1, 2): 4}

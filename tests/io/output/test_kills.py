"""Clients that are killed or paused, and runs that overlap, in real processes."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from fsspec.implementations.local import LocalFileSystem

import daskem
from daskem.errors import DataError
from daskem.io.output import commit, staging
from daskem.io.output.destination import Destination
from tests.cli.running import report_of
from tests.io.output.disturbing import is_killed, start
from tests.io.output.writing import contents, rows_of, runs_by_day, scored, write

pytestmark = pytest.mark.slow

DAILY = {"partition_by": ["day", "label"]}
AFTER_FIRST_MOVE = 3  # the claim, the old marker's removal and one move come before this change


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])


def assert_refused(location, partition=""):
    with pytest.raises(DataError, match=f"incomplete.*rerun the `daskem predict`.*{partition}"):
        daskem.read(location)


@contextmanager
def paused(location, run, **options):
    """Yield a run that is paused in the middle of its commit. Afterwards it goes on."""
    process = start(location, run, stop_at=AFTER_FIRST_MOVE, stop=signal.SIGSTOP, **options)
    while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)
    try:
        yield process
    finally:
        os.kill(process.pid, signal.SIGCONT)
        process.join()


@pytest.mark.parametrize(("name", "options"), [("y/", DAILY), ("y.zarr", {})])
def test_a_kill_at_any_step_leaves_old_rows_or_new_ones_or_a_refusal_that_a_rerun_ends(
    shared, name, options
):
    out = f"{shared}/{name}"
    names = ["day", "run", "label"] if options else ["day", "run"]  # each array adds four steps
    rows = {run: {"labels": (run, 9), "n_rows": 2, "names": names} for run in (1, 2)}
    for run in rows:
        write(f"calm/{run}/{name}", scored(run, **rows[run]), **options)
    write(out, scored(2, **rows[2]), **options)
    states = []
    for step, run in enumerate(itertools.cycle(rows)):  # each run replaces the other one
        if not is_killed(out, run, stop_at=step, rows=rows[run], **options):
            break
        try:
            (found,) = runs_by_day(out).items()
            states.append({((1, run), 2): "new", ((1, 3 - run), 2): "old"}[found])
        except DataError:
            states.append("refused")
            assert_refused(out)
        write(out, scored(run, **rows[run]), **options)
        assert contents(shared) == contents(f"calm/{run}")
    phases = [state for state, _ in itertools.groupby(states)]
    assert phases in (["old", "refused"], ["old", "refused", "new"])
    assert states.count("refused") >= 5


def test_an_unfinished_day_is_refused_by_every_path_until_that_day_is_written_again(shared):
    out = f"{shared}/scored"
    write(out, scored(1, days=(1, 2)), **DAILY)
    assert is_killed(out, 2, stop_at=AFTER_FIRST_MOVE, **DAILY)
    write(out, scored(3, days=(2,)), **DAILY)
    part = next(name for name in contents(out) if name.startswith("day=1"))
    for path in ("", "/*/*/*.parquet", "/day=1", "/day=1/label=1", "/day=1/label=7", f"/{part}"):
        assert_refused(f"{out}{path}", "day=1")
    for path in ("", "/*", "/**/*.parquet", "/*/day=1/*/*"):
        assert_refused(f"{shared}{path}", "day=1")
    assert "day=1" in report_of(f"fit {out} -k 1 --out m.npz", 3)["error"]
    assert runs_by_day(f"{out}/day=2") == {(2, 3): 4}
    assert "_SUCCESS" not in contents(out)
    write(out, scored(4), **DAILY)
    assert runs_by_day(out) == {(1, 4): 4, (2, 3): 4}
    assert "_SUCCESS" in contents(out)


def test_several_unfinished_days_may_be_repaired_one_by_one_and_under_their_own_names(tmp_path):
    out = f"{tmp_path}/scored"
    assert is_killed(out, 1, stop_at=AFTER_FIRST_MOVE, rows={"days": (1, 2)}, partition_by="day")
    write(out, scored(2, days=(1,)), partition_by="day")
    assert_refused(out, "for day=2,")
    write(f"{out}/day=2/", rows_of({"id": [0], "label": [0], "run": [3]}))
    assert runs_by_day(out) == {(1, 2): 4, (2, 3): 1}
    assert Path(out, "_SUCCESS").exists()


def test_an_unfinished_partition_that_was_written_by_its_own_name_stops_its_dataset(tmp_path):
    out = f"{tmp_path}/scored"
    rows = {"names": ["id", "label", "run"]}
    assert is_killed(f"{out}/day=1/", 1, stop_at=AFTER_FIRST_MOVE, rows=rows)
    for path in (out, f"{out}/*/*.parquet"):
        assert_refused(path)
    write(out, scored(2), partition_by="day", overwrite=True)
    assert runs_by_day(out) == {(1, 2): 4}


def test_the_rerun_of_a_killed_overwrite_needs_no_overwrite(tmp_path):
    out = f"{tmp_path}/scored"
    write(out, scored(1, days=(1, 2)), "data", partition_by="label")
    assert is_killed(out, 2, stop_at=AFTER_FIRST_MOVE, overwrite=True, **DAILY)
    write(out, scored(3), **DAILY)
    assert runs_by_day(out) == {(1, 3): 4}


def test_partitions_that_a_killed_change_of_columns_was_removing_never_pass_for_whole(tmp_path):
    out = f"{tmp_path}/scored"
    write(out, scored(1, days=(1, 2)), partition_by="day")
    # The claim, the marker, two new parts and three of the four old ones come before this change.
    assert is_killed(out, 2, stop_at=7, overwrite=True)
    assert len(list(Path(out).glob("day=2/*"))) == 1
    with pytest.raises(DataError, match="day=2 may lack rows"):
        write(out, scored(3), partition_by="day", overwrite=True)
    assert_refused(out)
    write(out, scored(4, days=(1, 2)), partition_by="day", overwrite=True)
    assert runs_by_day(out) == {(1, 4): 4, (2, 4): 4}


def test_a_commit_that_begins_while_a_reader_lists_the_dataset_is_noticed(tmp_path, monkeypatch):
    out = f"{tmp_path}/scored"
    write(out, scored(1), **DAILY)
    find = LocalFileSystem.find

    def find_during_commit(self, path, **options):  # the listing has passed the folder of claims
        assert is_killed(out, 2, stop_at=AFTER_FIRST_MOVE, **DAILY)
        return {name: info for name, info in find(self, path, **options).items() if "day=" in name}

    monkeypatch.setattr(LocalFileSystem, "find", find_during_commit)
    assert_refused(out, "day=1")


def test_a_member_of_an_unfinished_store_is_refused(tmp_path):
    write("y.zarr", scored(1))
    assert is_killed(f"{tmp_path}/y.zarr", 2, stop_at=8)
    assert_refused("y.zarr/label")


def test_a_dead_runs_staging_is_removed_and_a_live_ones_is_not(tmp_path, monkeypatch):
    def n_staging_folders():
        return len(list(Path().glob(".*")))

    assert is_killed(f"{tmp_path}/far/", 1, stop_at=0, machine="00000000")
    assert is_killed(f"{tmp_path}/near/", 1, stop_at=0)
    assert n_staging_folders() == 2
    Destination.of("a/", "predictions").write(scored(1), lambda _: write("b/", scored(1)))
    assert runs_by_day("a") == {(1, 1): 4}
    assert n_staging_folders() == 1  # whose process cannot be asked
    monkeypatch.setattr(staging, "_SECONDS_UNTIL_ABANDONED", 0)
    write("b/", scored(1))
    assert n_staging_folders() == 0


def test_a_commit_waits_for_another_of_its_day_and_not_for_one_of_another_day(
    tmp_path, monkeypatch
):
    out = f"{tmp_path}/scored"
    monkeypatch.setattr(commit, "_SECONDS_UNTIL_DEAD", 3600)
    is_alive, n_looks = staging.Staging.is_alive, []

    def counted(self, patience):
        n_looks.extend([1] * (patience == 3600))
        return is_alive(self, patience)

    monkeypatch.setattr(staging.Staging, "is_alive", counted)
    with ThreadPoolExecutor(1) as pool, paused(out, 1, **DAILY) as first:
        write(out, scored(2, days=(2,)), **DAILY)
        same_day = pool.submit(write, out, scored(3, labels=(5,)), **DAILY)
        while len(n_looks) < 2 and not same_day.done():
            time.sleep(0.01)
        assert not Path(out, "day=1/label=5").exists()
    assert (first.exitcode, same_day.result().n_rows) == (0, 4)
    assert runs_by_day(out) == {(1, 3): 4, (2, 2): 4}
    assert "_SUCCESS" in contents(out)


def test_a_run_that_was_taken_for_dead_fails_and_adds_nothing(shared, monkeypatch):
    out = f"{shared}/scored"
    monkeypatch.setattr(commit, "_SECONDS_UNTIL_DEAD", 0)
    with paused(out, 1, rows={"n_rows": 8}, machine="00000000", **DAILY) as first:
        write(out, scored(2), **DAILY)
        repaired = contents(shared)
    assert first.exitcode == 1
    assert contents(shared) == repaired
    assert runs_by_day(out) == {(1, 2): 4}


@pytest.mark.parametrize(("name", "options"), [("y/", DAILY), ("y.zarr", {})])
def test_runs_that_race_all_succeed_and_one_is_left_whole(shared, name, options):
    out = f"{shared}/{name}"
    rows = {run: {"labels": (run, 9), "n_rows": 1 + run} for run in (1, 2, 3)}
    processes = [start(out, run, rows=rows[run], **options) for run in rows]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3
    ((_, winner),) = runs_by_day(out)
    write(f"calm/{name}", scored(winner, **rows[winner]), **options)
    assert contents(shared) == contents("calm")

"""Whatever befalls real workers, the fit ends with the bits of an undisturbed one."""

import os
import signal
import subprocess
import sys
import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream
from zarr.storage import LocalStore

from daskem import GaussianMixture
from daskem.errors import ClusterError
from tests.engine.clusters import SHORT, after_each_pass, daskem_tasks, own_cluster
from tests.helpers import bits

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.usefixtures("spread"),
]


@pytest.fixture(scope="module")
def expected(store):
    return GaussianMixture(3, **SHORT).fit(da.from_zarr(store))


def fitted(client, X, **settings):
    with client.as_current():
        return GaussianMixture(3, **SHORT | settings).fit(X)


def count_call(log):
    with log.open("a") as file:
        file.write("x")
        return file.tell()


def faulty(store, log, reads, fault):
    """Return rows that call `fault` on these reads of their sixth chunk."""

    def read(block, block_id):
        if block_id[0] == 5 and count_call(log) in reads:
            fault()
        return block

    X = da.from_zarr(store)
    return X.map_blocks(read, meta=X._meta)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def time_out():
    raise TimeoutError("the store did not answer")


def at_pass(number, action):
    return after_each_pass(lambda n_passes: n_passes == number and action())


def test_a_worker_dies_in_each_phase(store, expected, client, tmp_path):
    """In the first read, which samples, in a pass of EM, and in the read that predicts."""
    X = faulty(store, log := tmp_path / "log", {1, 5}, die)
    with client.as_current():
        model = fitted(client, X, cache=False)
        assert bits(model) == bits(expected)
        assert log.stat().st_size >= model.n_passes_ + 2
        log.write_text("")
        labels = model.predict(faulty(store, log, {1}, die)).compute()
    assert log.stat().st_size > 1
    np.testing.assert_array_equal(labels, expected.predict(store[:]))


@pytest.mark.parametrize("kind", ["cached", "in memory"])
def test_all_workers_are_replaced(store, expected, client, kind):
    X = da.from_zarr(store) if kind == "cached" else store[:]
    wanted, before = bits(GaussianMixture(3, **SHORT).fit(X)), set(client.run(os.getpid).values())
    with at_pass(4, lambda: [os.kill(pid, signal.SIGKILL) for pid in before]):
        assert bits(fitted(client, X, cache=True)) == wanted
    assert before.isdisjoint(client.run(os.getpid).values())
    assert daskem_tasks(client) == []


@pytest.mark.parametrize("cache", [True, False])
def test_workers_join_an_empty_cluster_and_leave(store, expected, cache):
    with own_cluster(0) as client, get_task_stream(client) as stream:

        def resize(n_passes):
            if size := {3: 2, 6: 1}.get(n_passes):
                client.cluster.scale(size)
                client.wait_for_workers(size)

        threading.Timer(0.5, client.cluster.scale, [1]).start()
        with after_each_pass(resize):
            assert bits(fitted(client, da.from_zarr(store), cache=cache)) == bits(expected)
        # Dask may fail to close a cluster while one of its workers is still leaving.
        client.cluster.sync(client.cluster._correct_state)
    assert len({task["worker"] for task in stream.data if "estep" in str(task["key"])}) == 2


@pytest.mark.parametrize("cache", [True, False])
def test_a_worker_is_frozen_for_a_while(store, expected, client, cache):
    pid = min(client.run(os.getpid).values())
    thaw = threading.Timer(1.5, os.kill, [pid, signal.SIGCONT])
    with at_pass(3, lambda: (os.kill(pid, signal.SIGSTOP), thaw.start())):
        assert bits(fitted(client, da.from_zarr(store), cache=cache)) == bits(expected)
    thaw.join()


def test_a_worker_pauses_for_want_of_memory(store, expected, client):
    def pause_at(share):
        def change(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = share

        client.run(change, workers=[min(client.nthreads())])

    def pause():
        pause_at(1e-6)
        while "paused" not in client.run(lambda dask_worker: dask_worker.status.name).values():
            time.sleep(0.05)

    try:
        with at_pass(3, pause):
            assert bits(fitted(client, da.from_zarr(store), cache=True)) == bits(expected)
    finally:
        pause_at(0.8)


@pytest.mark.parametrize("shared", [False, True], ids=["own chunk", "shared chunk"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_read_that_fails_now_and_then_is_repeated(store, client, tmp_path, on_cluster, shared):
    X, sound = faulty(store, tmp_path / "log", {1, 4}, time_out), da.from_zarr(store)
    X, sound = (each.rechunk((20_000, -1)) if shared else each for each in (X, sound))
    model = GaussianMixture(3, cache=False, **SHORT)
    found = fitted(client, X, cache=False) if on_cluster else model.fit(X)
    assert bits(found) == bits(model.fit(sound))


def test_a_read_that_keeps_failing_ends_the_fit(store, client, tmp_path):
    with pytest.raises(TimeoutError, match="did not answer"):
        fitted(client, faulty(store, tmp_path / "log", range(99), time_out))
    assert (tmp_path / "log").read_text() == "xxx"
    assert daskem_tasks(client) == []


def test_prediction_repeats_a_failed_read_of_a_store(store, expected, tmp_path):
    class Flaky(LocalStore):
        async def get(self, key, *args, **kwargs):
            if key == "c/5/0" and count_call(tmp_path / "log") == 1:
                time_out()
            return await super().get(key, *args, **kwargs)

    labels = expected.predict(zarr.open_array(Flaky(store.store.root), mode="r")).compute()
    assert (tmp_path / "log").read_text() == "xx"
    np.testing.assert_array_equal(labels, expected.predict(store[:]))


def test_an_interrupted_fit_leaves_nothing_on_the_cluster(store, client, tmp_path):
    parent = os.getpid()

    def interrupt():
        os.kill(parent, signal.SIGUSR1)
        time.sleep(0.5)

    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            fitted(client, faulty(store, tmp_path / "log", {1}, interrupt), cache=True)
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert caught.tb  # a notebook keeps the traceback too
    assert daskem_tasks(client) == []


def test_a_lost_scheduler_and_a_resume(store, expected, client, tmp_path):
    def dask_cli(name, *flags):
        flags += ("--scheduler-file", tmp_path / "s.json", "--host", "127.0.0.1", "--no-dashboard")
        line = [sys.executable, "-m", f"distributed.cli.dask_{name}", *flags]
        return subprocess.Popen([*line, "--dashboard-address", "127.0.0.1:0"])

    X, path = da.from_zarr(store), tmp_path / "fit.ckpt"
    started = [dask_cli("scheduler", "--port", "0"), dask_cli("worker", "--no-nanny")]
    try:
        lost = Client(scheduler_file=tmp_path / "s.json", set_as_default=False)
        impatient = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
        with (
            lost,
            impatient,
            at_pass(4, started[0].kill),
            pytest.raises(ClusterError, match="was lost"),
        ):
            fitted(lost, X, checkpoint=path)
    finally:
        for process in started:
            process.kill()
            process.wait()
    passes = []
    with after_each_pass(passes.append):
        assert bits(fitted(client, X, checkpoint=path)) == bits(expected)
    assert passes[0] == 5

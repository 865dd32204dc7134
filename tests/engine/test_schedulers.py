"""How the threads of a process follow Dask's settings."""

import dask
import pytest
from dask.task_spec import Task

from daskem.engine.schedulers import Threads


@pytest.mark.parametrize("setting", ["sync", "Synchronous", "single-threaded", dask.get])
def test_a_synchronous_scheduler_means_one_thread(setting):
    with dask.config.set(scheduler=setting, num_workers=3):
        assert Threads().n_threads() == 1


def test_threads_run_on_a_worker_that_inherited_a_client_s_settings():
    graph = {("abs", i): Task(("abs", i), abs, -i) for i in range(40)}
    with dask.config.set(scheduler="dask.distributed", num_workers=3):
        assert Threads().n_threads() == 3
        assert Threads().get(graph, list(graph)) == list(range(40))

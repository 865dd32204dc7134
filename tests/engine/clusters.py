"""Ways to watch and disturb a fit on real workers."""

import gc
import time
from contextlib import contextmanager
from unittest.mock import patch

import psutil
from distributed import Client, LocalCluster

from daskem.em.fit import Fit

SHORT = {"random_state": 0, "tol": 0, "max_iter": 6}


@contextmanager
def own_cluster(n_workers, **options):
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def after_each_pass(action):
    """Call `action` with the number of passes done."""
    advance = Fit.advance

    def hooked(self, progress, results):
        action(progress.n_passes + 1)
        return advance(self, progress, results)

    return patch.object(Fit, "advance", hooked)


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def daskem_tasks(client):
    """Return the fit's keys that the scheduler still knows, once it has had time to forget."""
    for _ in range(100):
        keys = client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))
        if not (left := [key for key in keys if "daskem" in key]):
            break
        time.sleep(0.1)
    return left

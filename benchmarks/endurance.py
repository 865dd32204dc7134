"""Resident memory over 1,000 passes on a cluster: python -m benchmarks.endurance

The client, the scheduler and two workers are four processes. `--log-length` shortens Dask's own
bounded logs, so that they are full from the start and any other growth shows.
"""

import argparse
import gc
import warnings
from unittest.mock import patch

import dask
import dask.array as da
import psutil
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.clusters import cluster
from benchmarks.workloads import WORKLOADS
from daskem.em.fit import Fit

LOGS = ("admin.low-level-log-length", "admin.log-length", "admin.system-monitor.log-length")


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def fit_on(client):
    workload, advance = WORKLOADS["mid"], Fit.advance
    rows = workload.rows()

    def watched(self, progress, results):
        if (n_passes := progress.n_passes + 1) in (100, 250, 500, 750, 1000):
            sizes = resident(), client.run_on_scheduler(resident), *client.run(resident).values()
            print(f"| {n_passes:,} |", " | ".join(f"{size:.0f}" for size in sizes), "|", flush=True)
        return advance(self, progress, results)

    print("| Passes | Client, MB | Scheduler | Worker 1 | Worker 2 |\n|---|---|---|---|---|")
    model = daskem.GaussianMixture(**workload.settings(rows, 1000), accelerate=False)
    with (
        patch.object(Fit, "advance", watched),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model.fit(da.from_array(rows, (40_000, -1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-length", type=int)
    length = parser.parse_args().log_length
    config = {f"distributed.{name}": length for name in LOGS if length}
    with dask.config.set(config), cluster(2, config=config) as client:
        fit_on(client)


if __name__ == "__main__":
    main()

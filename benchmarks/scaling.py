"""The cost of a pass against workers, chunks and tasks: python -m benchmarks.scaling

The rows are those of `mid`, repeated, and cost nothing to read. What the client and the scheduler
spend is serial, and so sets the limit on a large cluster.
"""

import argparse
import math
import statistics
import time
import warnings
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.clusters import cluster
from benchmarks.iteration import spread
from benchmarks.workloads import WORKLOADS
from daskem.em.fit import Fit

MID = WORKLOADS["mid"]


@cache
def block():
    return MID.rows()


@dataclass(frozen=True)
class Repeated:
    """Is read by slices, as a Zarr array is, and so gives the same kind of graph."""

    shape: tuple[int, int]
    dtype, ndim = np.dtype(float), 2

    def __getitem__(self, index):
        start, stop, _ = index[0].indices(self.shape[0])
        start, n = start % (len(block()) - (stop - start) + 1), stop - start
        return block()[start : start + n, index[1]]


def n_tasks(dask_scheduler):
    return dask_scheduler.n_tasks


def passes(client, n_chunks, chunk_rows, n_passes):
    """Return the seconds to the first pass, and for each later one its seconds, the processor
    seconds of the client and of the scheduler, and its tasks."""
    marks, propose = [], Fit.propose

    def marked(self, state):
        remote = (
            [client.run_on_scheduler(f) for f in (time.process_time, n_tasks)] if client else [0, 0]
        )
        marks.append([time.perf_counter(), time.process_time(), *remote])
        return propose(self, state)

    rows = da.from_array(Repeated((n_chunks * chunk_rows, MID.d)), (chunk_rows, -1), name=False)
    model = daskem.GaussianMixture(**MID.settings(block(), n_passes), accelerate=False, cache=False)
    with patch.object(Fit, "propose", marked):
        started = time.perf_counter()
        model.fit(rows)
    return marks[0][0] - started, np.diff(marks, axis=0)[-n_passes:]


def against_workers(rounds):
    """Time a pass on threads and on workers. They take turns, since a machine's speed drifts."""
    n_chunks, chunk_rows, ms = 32, 250_000, {"2 threads": [], "1 worker": [], "2 workers": []}
    with cluster(1) as one, cluster(2) as two:
        for _ in range(rounds):
            for name, client in zip(ms, (None, one, two), strict=True):
                with dask.config.set(scheduler=client or "threads"):
                    ms[name] += list(1000 * passes(client, n_chunks, chunk_rows, 2)[1][:, 0])
    threads, one, two = map(statistics.median, ms.values())
    print(
        "|", " | ".join(ms), "| 1 worker over 2 | 2 workers over 2 threads |\n" + "|---" * 5 + "|"
    )
    print("|", " | ".join(map(spread, ms.values())), f"| {one / two:.2f} | {two / threads:.2f} |\n")


def against_chunks(most):
    """Measure the serial seconds of a pass, and those before the first, for ever more chunks."""
    print("| Chunks | Threads | Tasks | Planning, s | Pass, s | Client, ms | Scheduler, ms |")
    print("|---" * 7 + "|")
    cases = [(10**i, 64, 1) for i in range(2, round(math.log10(most)) + 1)], [(1024, 16_384, 256)]
    for same in cases:
        with cluster(2, same[0][2]) as client:
            for n_chunks, chunk_rows, n_threads in same:
                planning, each = passes(client, n_chunks, chunk_rows, 3)
                seconds, own, scheduler, tasks = np.median(each, axis=0)
                times = (
                    f"{planning:.2f} | {seconds:.2f} | {1000 * own:.0f} | {1000 * scheduler:.0f}"
                )
                print(f"| {n_chunks:,} | {2 * n_threads} | {tasks:,.0f} | {times} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chunks", type=int, default=100_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    against_workers(args.rounds)
    against_chunks(args.chunks)


if __name__ == "__main__":
    from benchmarks import scaling  # so that the workers import `Repeated`, and get no copy

    scaling.main()

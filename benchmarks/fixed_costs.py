"""What does not grow with the rows: python -m benchmarks.fixed_costs"""

import os
import statistics
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.peers import timed
from benchmarks.workloads import Workload
from daskem.core.rows import Rows
from daskem.estimators.base import fitted_model
from daskem.kernels.blas import single_threaded_blas
from daskem.model.e_step import e_step

FIRST_FIT = """
import time
from benchmarks.workloads import Workload
rows, marks = Workload({}, {}, {}, "full").rows(), [time.perf_counter()]
from daskem import GaussianMixture
for _ in range(2):
    marks.append(time.perf_counter())
    GaussianMixture({}, search=False, max_iter=2, random_state=0).fit(rows)
print(marks[1] - marks[0], 2 * marks[2] - marks[1] - time.perf_counter())
"""


def first_fits():
    print("| Rows × d, K | Import, s | Compiling, s | Loading the cache, s |\n" + "|---" * 4 + "|")
    for n, d, k in (1000, 4, 3), (20_000, 16, 8):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-W", "ignore", "-c", FIRST_FIT.format(n, d, k, k)]
            env = os.environ | {"NUMBA_CACHE_DIR": cache}
            (_, cold), (imported, warm) = (
                map(float, subprocess.check_output(command, env=env).split()) for _ in range(2)
            )
        print(f"| {n:,} × {d}, {k} | {imported:.1f} | {cold:.1f} | {warm:.1f} |", flush=True)


def small_fits():
    print("\n| Default fit of 1,000 × 4, s | K = 2 | K = 3 | K = 4 | K = 8 |\n" + "|---" * 5 + "|")
    draws = {
        "K separate clusters": lambda k, seed: make_blobs(1000, 4, centers=k, random_state=seed)[0],
        "K overlapping clusters": lambda k, _: Workload(1000, 4, k, "full").rows(),
    }
    for name, draw in draws.items():
        times = [
            [
                timed(daskem.GaussianMixture(k, random_state=seed).fit, draw(k, seed))[0]
                for seed in range(9)
            ]
            for k in (2, 3, 4, 8)
        ]
        print(f"| {name} |", " | ".join(f"{statistics.median(each):.2f}" for each in times), "|")


def m_steps():
    print("\n| Covariance | d | K | M-step, ms | As long as the E-step of |\n" + "|---" * 5 + "|")
    for kind, d, k in (
        ("full", 64, 1024),
        ("full", 784, 10),
        ("tied", 784, 100),
        ("diag", 784, 4096),
    ):
        rows = Workload(8192, d, k, kind).rows()
        model = daskem.GaussianMixture(k, covariance_type=kind, means_init=rows[:k], max_iter=0)
        model = fitted_model(model.fit(rows)).model
        with single_threaded_blas():
            e_step(model, Rows(rows))
            seconds, summary = timed(e_step, model, Rows(rows))
            own = min(timed(model.m_step, summary.counts, summary.stats)[0] for _ in range(3))
        rows_worth = np.round(own / seconds * len(rows), -1)
        print(f"| {kind} | {d} | {k:,} | {1000 * own:.0f} | {rows_worth:,.0f} rows |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    first_fits()
    small_fits()
    m_steps()

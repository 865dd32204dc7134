"""Regressions on more rows than the workers can hold: python -m benchmarks.streamed_regression

Two worker processes of 1 GB each fit three lines to a Zarr store, first row by row, and then with
groups of about ten rows that lie anywhere in it. Peak memory is the kernel's own high-water mark
of each process, so the second line's includes the first's.
"""

import argparse
import multiprocessing
import tempfile
import time

import numpy as np
import zarr
from distributed import Client

import daskem
from benchmarks.workloads import peak_mb

INTERCEPTS = np.array([-1.0, 0.0, 2.0])
SLOPES = np.array([[1.0, 0.5], [-1.0, 0.5], [0.0, -1.0]])
CHUNK_ROWS = 500_000
ROWS_PER_GROUP = 10


def write_store(path, n_rows):
    """Write the columns y, x1, x2 and group. A group's component follows from its number."""
    store = zarr.create_array(path, shape=(n_rows, 4), chunks=(CHUNK_ROWS, 4), dtype="f8")
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, CHUNK_ROWS):
        n = min(CHUNK_ROWS, n_rows - start)
        x, groups = rng.normal(size=(n, 2)), rng.integers(n_rows // ROWS_PER_GROUP, size=n)
        labels = groups % len(SLOPES)
        y = rng.normal(INTERCEPTS[labels] + (x * SLOPES[labels]).sum(axis=1))
        store[start : start + n] = np.column_stack([y, x, groups])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e8)
    n_rows = int(parser.parse_args().rows)
    family = daskem.families.Regression(0, [1, 2])
    options = {"memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    print(
        "| Groups | Passes | Seconds | Largest error | Peak MB: client, workers |\n"
        + "|---" * 5
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        with multiprocessing.get_context("spawn").Pool(1) as writer:
            writer.apply(write_store, (folder, n_rows))
        store = zarr.open_array(folder, mode="r")
        with Client(n_workers=2, threads_per_worker=1, **options) as client:
            workers = client.nthreads()
            for groups in (None, 3):
                started = time.perf_counter()
                model = daskem.Mixture(family, len(SLOPES), groups=groups, random_state=0).fit(
                    store
                )
                elapsed = time.perf_counter() - started
                assert client.nthreads() == workers, "a worker was restarted"
                order = np.argsort(model.params_.intercepts)
                error = np.abs(model.params_.coefficients[order] - SLOPES).max()
                peaks = ", ".join(f"{mb:.0f}" for mb in (peak_mb(), *client.run(peak_mb).values()))
                size = "none" if groups is None else f"{model.effective_size_:,.0f}"
                print(
                    f"| {size} | {model.n_passes_} | {elapsed:.0f} | {error:.1e} | {peaks} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()

"""Fit a Zarr store far larger than the workers' memory: python -m benchmarks.out_of_core

Two worker processes of 1 GB each fit a billion rows from a known mixture. Peak memory is the
kernel's own high-water mark of each process. The store is written by a process of its own.
"""

import argparse
import multiprocessing
import tempfile
import time

import numpy as np
import zarr
from distributed import Client
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import daskem
from benchmarks.workloads import peak_mb

K = 8
LIMIT_MB = 700
CHUNK_BYTES = 32_000_000


def truth(d):
    rng = np.random.default_rng(0)
    roots = np.eye(d) + 0.15 * rng.normal(size=(K, d, d))
    return rng.dirichlet(np.full(K, 10.0)), rng.normal(0, 6 / d**0.5, (K, d)), roots


def write_store(path, n_rows, d, dtype):
    weights, means, roots = truth(d)
    chunk_rows = CHUNK_BYTES // (d * np.dtype(dtype).itemsize)
    store = zarr.create_array(
        path, shape=(n_rows, d), chunks=(chunk_rows, d), dtype=dtype, compressors=None
    )
    rng = np.random.default_rng(1)
    for start in range(0, n_rows, chunk_rows):
        rows = rng.standard_normal((min(chunk_rows, n_rows - start), d), dtype)
        ends = rng.multinomial(len(rows), weights).cumsum()
        for own, mean, root in zip(np.split(rows, ends[:-1]), means, roots, strict=True):
            own[:] = mean + own @ root
        store[start : start + len(rows)] = rows.take(rng.permutation(len(rows)), axis=0)


def spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e9)
    parser.add_argument("--columns", type=int, default=4)
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    args = parser.parse_args()
    n_rows = int(args.rows)

    with tempfile.TemporaryDirectory() as folder:
        with multiprocessing.get_context("spawn").Pool(1) as writer:
            writer.apply(write_store, (folder, n_rows, args.columns, args.dtype))
        store = zarr.open_array(folder, mode="r")
        options = {"memory_limit": "1GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=2, threads_per_worker=1, **options) as client:
            workers, started = client.nthreads(), time.perf_counter()
            model = daskem.GaussianMixture(K, random_state=0).fit(store)
            elapsed = time.perf_counter() - started
            assert client.nthreads() == workers, "a worker was restarted"
            peaks = [peak_mb(), *client.run(peak_mb).values()]
            spilled = sum(client.run(spilled_bytes).values())
        size = store.nbytes_stored()

    weights, means, roots = truth(args.columns)
    order = linear_sum_assignment(cdist(means, model.means_))[1]
    errors = {
        "weights": np.abs(model.weights_[order] - weights).max(),
        "means": np.abs(model.means_[order] - means).max(),
        "covariances": np.abs(model.covariances_[order] - roots.mT @ roots).max(),
    }
    print(f"{size / 1e9:.2f} GB, {n_rows:,} rows: {model.n_passes_} passes in {elapsed:.0f} s")
    print("Peak MB: client with scheduler {:.0f}, workers {:.0f} and {:.0f}".format(*peaks))
    print(f"Spilled: {spilled} bytes")
    print("Largest errors:", ", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
    assert max(peaks) < LIMIT_MB
    assert spilled == 0
    assert max(errors.values()) < 15 / np.sqrt(n_rows * weights.min())


if __name__ == "__main__":
    main()

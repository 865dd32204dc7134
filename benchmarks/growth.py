"""Time and memory at ten times the rows, chunks and K: python -m benchmarks.growth

Each case streams an uncompressed Zarr store in a process of its own, on Linux. A pass is the
difference between a longer and a shorter run of textbook EM; the fit has default settings.
"""

import multiprocessing
import tempfile
import time
import warnings
from dataclasses import replace

import dask.array as da
import numpy as np
import zarr
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.workloads import Workload, peak_mb

USUAL, CHUNK_ROWS = Workload(2_000_000, 8, 16, "full"), 100_000
CASES = {
    "usual": (USUAL, CHUNK_ROWS),
    "10× rows": (replace(USUAL, n_rows=20_000_000), CHUNK_ROWS),
    "10× chunks": (USUAL, CHUNK_ROWS // 10),
    "10× K": (replace(USUAL, k=160), CHUNK_ROWS),
}


def write_store(path, workload, chunk_rows):
    zarr.create_array(path, data=workload.rows(), chunks=(chunk_rows, workload.d), compressors=None)


def measured(path, workload):
    warnings.simplefilter("ignore", ConvergenceWarning)
    X = da.from_zarr(path)
    first = X[: workload.k].compute()

    def timed(**settings):
        started = time.perf_counter()
        model = daskem.GaussianMixture(**settings, cache=False).fit(X)
        return time.perf_counter() - started, model.n_passes_

    def textbook(n_iter):
        return timed(**workload.settings(first, n_iter), accelerate=False)[0]

    textbook(0)
    passes = [(textbook(6) - textbook(1)) / 5 for _ in range(3)]
    return np.median(passes), *timed(n_components=workload.k, random_state=0), peak_mb()


def main():
    print("| Case | Rows | Chunks | K | Pass, s | Fit, s | Its passes | Peak, MB |")
    print("|---" * 8 + "|")
    for name, (workload, chunk_rows) in CASES.items():
        processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
        with tempfile.TemporaryDirectory() as folder, processes:
            processes.apply(write_store, (folder, workload, chunk_rows))
            one, fit, n_passes, peak = processes.apply(measured, (folder, workload))
        size = f"{workload.n_rows:,} | {workload.n_rows // chunk_rows} | {workload.k}"
        print(f"| {name} | {size} | {one:.2f} | {fit:.1f} | {n_passes} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()

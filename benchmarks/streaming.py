"""Time a streamed pass beside bare reading and a pass in memory: python -m benchmarks.streaming

Bare reading decodes every chunk with Zarr or Arrow alone, on as many threads, and drops it.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from dask.system import CPU_COUNT
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.iteration import spread
from benchmarks.workloads import Workload

WORKLOAD, CHUNK_ROWS = Workload(4_000_000, 16, 8, "full"), 250_000


def write_zarr(path, rows, **options):
    array = zarr.create_array(path, data=rows, chunks=(CHUNK_ROWS, WORKLOAD.d), **options)
    return lambda i: array.blocks[i].shape


def write_parquet(path, rows):
    table = pa.table({f"x{j}": column for j, column in enumerate(rows.T)})
    pq.write_table(table, path, row_group_size=CHUNK_ROWS)
    return lambda i: pq.ParquetFile(path).read_row_group(i, use_threads=False).shape


STORES = {
    "zstd.zarr": write_zarr,
    "raw.zarr": partial(write_zarr, compressors=None),
    "snappy.parquet": write_parquet,
}


def pass_ms(source, rows, cache, extra=6):
    def timed(n_iter):
        started = time.perf_counter()
        daskem.GaussianMixture(
            accelerate=False, **WORKLOAD.settings(rows, n_iter), cache=cache
        ).fit(source)
        return time.perf_counter() - started

    return 1000 * (timed(1 + extra) - timed(1)) / extra


def reading_ms(read_chunk, n_sweeps=3):
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        started = time.perf_counter()
        list(pool.map(read_chunk, [*range(WORKLOAD.n_rows // CHUNK_ROWS)] * n_sweeps))
    return 1000 * (time.perf_counter() - started) / n_sweeps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = WORKLOAD.rows()
    pass_ms(rows, rows, True, 1)  # compiles
    print("| Store | Reading, ms | In memory, ms | Streamed, ms | Ratio |\n|---|---|---|---|---|")
    for name, write in STORES.items():
        with tempfile.TemporaryDirectory() as folder:
            read_chunk = write(path := Path(folder) / name, rows)
            table = daskem.read(path)
            runs = [
                (reading_ms(read_chunk), pass_ms(rows, rows, True), pass_ms(table, rows, False))
                for _ in range(args.repeats)
            ]
        times = list(zip(*runs, strict=True))
        reading, in_memory, streamed = map(statistics.median, times)
        ratio = streamed / (reading + in_memory)
        print(f"| {name} | {' | '.join(map(spread, times))} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()

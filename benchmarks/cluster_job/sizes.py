"""The client's memory for many row groups, and the size of a prediction's graph."""

import io
import pickle
import time

import dask.array as da
import numpy as np
import pyarrow.parquet as pq
import s3fs

import daskem
from benchmarks.cluster_job.data import K, draw_table
from benchmarks.cluster_job.services import BUCKET, in_new_client, print_table
from benchmarks.workloads import peak_mb

N_ROW_GROUPS, N_COLUMNS, GROUP_ROWS = 20_000, 200, 10


def upload_row_groups(url, n_files):
    """Write copies of one file, which together hold all the row groups."""
    file = io.BytesIO()
    table = draw_table(N_ROW_GROUPS // n_files * GROUP_ROWS, N_COLUMNS)
    pq.write_table(table, file, row_group_size=GROUP_ROWS, use_dictionary=False)
    for i in range(n_files):
        s3fs.S3FileSystem().pipe(f"{url}/{i}.parquet", file.getvalue())


def whole_job(client, url):
    """Return the peak memory of this process at the start and after each step, and the seconds."""
    model = daskem.GaussianMixture(K, covariance_type="diag", random_state=0)
    peaks = [peak_mb()]
    started = time.perf_counter()
    table = daskem.read(url)
    peaks.append(peak_mb())
    model.fit(table)
    peaks.append(peak_mb())
    model.assign(table).save(f"{url}-scores/")
    peaks.append(peak_mb())
    return *peaks, time.perf_counter() - started


def client_memory(client, n_files):
    url = f"{BUCKET}/wide-{n_files}"
    upload_row_groups(url, n_files)
    figures = in_new_client(client, whole_job, url)
    s3fs.S3FileSystem().rm(url, recursive=True)
    return f"{n_files:,}", *(f"{figure:,.0f}" for figure in figures)


def graph_bytes(model, n_chunks):
    """Return the bytes of a prediction's graph as it is submitted, and with each task by itself.

    The first is what the client sends, and the second bounds what the scheduler sends on.
    """
    rows = da.zeros((n_chunks * 1000, model.n_features_in_), chunks=(1000, -1))
    graph = model.predict_proba(rows).__dask_graph__()
    tasks = sum(len(pickle.dumps(task)) for task in dict(graph).values())
    return np.array([len(pickle.dumps(graph)), tasks])


def report(client, traffic):
    print_table(
        ["Files", "Imported, MB", "Opened, MB", "Fitted, MB", "Scored, MB", "Seconds"],
        (client_memory(client, n_files) for n_files in (200,)),
    )
    rows = draw_table(5000, 100).to_pandas().to_numpy()
    model = daskem.GaussianMixture(K, random_state=0).fit(rows)
    small, large = graph_bytes(model, 10_000), graph_bytes(model, 100_000)
    print_table(
        ["A prediction's graph", "10,000 chunks, MB", "100,000 chunks, MB", "Ratio"],
        (
            (label, f"{few / 1e6:.2f}", f"{many / 1e6:.2f}", f"{many / few:.2f}")
            for label, few, many in zip(["as a whole", "task by task"], small, large, strict=True)
        ),
    )

"""Which process does the work of fitting a CSV file, and of scoring Parquet into a dataset."""

import io
from functools import cache

import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import s3fs
from pyarrow import table as arrow_table

import daskem
from benchmarks.cluster_job.data import K, draw_table, small_model, upload_parquet, with_keys
from benchmarks.cluster_job.services import BUCKET, metered, print_table
from benchmarks.clusters import cluster

CSV_ROWS, CSV_COLUMNS = 3_000_000, 8
N_FILES, FILE_ROWS = 24, 250_000
N_ROUNDS = 3


def upload_csv(url, n_rows):
    rows = draw_table(n_rows, CSV_COLUMNS)
    text = io.BytesIO()
    arrow_csv.write_csv(arrow_table([pc.round(x, 6) for x in rows], rows.column_names), text)
    s3fs.S3FileSystem().pipe(url, text.getvalue())


@cache
def upload_keyed_rows():
    """Write the rows to score, in 16 columns and two keys, and return their URL."""
    for i in range(N_FILES):
        table = with_keys(draw_table(FILE_ROWS, seed=i), first_row=i * FILE_ROWS)
        upload_parquet(f"{BUCKET}/keyed/{i}.parquet", table, FILE_ROWS // 2)
    return f"{BUCKET}/keyed"


def fit_csv(client):
    with client.as_current(), metered(client) as usage:
        daskem.GaussianMixture(K, random_state=0).fit(f"{BUCKET}/rows.csv")
    return usage


def score_parquet(client, model, out):
    with client.as_current(), metered(client) as usage:
        results = model.assign(f"{BUCKET}/keyed", keys=["id", "customer"], probabilities=True)
        results.save(f"{BUCKET}/{out}")
    assert len(daskem.read(f"{BUCKET}/{out}")) == N_FILES * FILE_ROWS
    return usage


def median_runs(*jobs):
    """Return each job's run of median processor time. They take turns, after one untimed round.

    That round imports the libraries and loads the kernels, which is a process's start-up.
    """
    rounds = [[job() for job in jobs] for _ in range(1 + N_ROUNDS)][1:]
    return [
        sorted(runs, key=lambda usage: usage.total)[N_ROUNDS // 2]
        for runs in zip(*rounds, strict=True)
    ]


def describe(job, usage):
    shares = [f"{seconds / usage.total:.1%}" for seconds in (usage.client, usage.scheduler)]
    workers = " and ".join(f"{seconds / usage.total:.0%}" for seconds in usage.workers)
    return job, f"{usage.elapsed:.1f}", f"{usage.total:.1f}", *shares, workers


def report(client, traffic):
    upload_csv(f"{BUCKET}/rows.csv", CSV_ROWS)
    upload_keyed_rows()
    model = small_model(draw_table(5000))
    with cluster(1) as single:
        jobs = {
            f"fit {CSV_ROWS:,} rows of CSV": lambda: fit_csv(client),
            "score into Zarr": lambda: score_parquet(client, model, "scores.zarr"),
            "score into a dataset": lambda: score_parquet(client, model, "scores/"),
            "the same on one worker": lambda: score_parquet(single, model, "scores/"),
        }
        usages = median_runs(*jobs.values())
    print_table(
        ["Job", "Elapsed, s", "Processor, s", "Client", "Scheduler", "Workers"],
        map(describe, jobs, usages),
    )
    two, one = (sum(usage.workers) for usage in usages[-2:])
    print(f"\nTwo workers use {two / one:.2f} times the processor time of one.")

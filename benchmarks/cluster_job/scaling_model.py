"""A model of the whole job on 1,000 workers and 10 TB, from costs that are measured here.

A job's serial costs depend on its numbers of files, row groups and tasks, and not on its rows. They
are measured on two miniatures, which have a share of the files and threads, and hardly any rows.
A line through the two gives the costs at full size. A run on real rows gives the cost of a row.
"""

import io
import math
import time
import warnings
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import s3fs
from sklearn.exceptions import ConvergenceWarning

import daskem
from benchmarks.cluster_job import shares
from benchmarks.cluster_job.data import K, draw_table, with_keys
from benchmarks.cluster_job.services import BUCKET, metered, print_table, read_clocks
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction import plans, runner
from daskem.engine.reduction.runner import PassRunner
from daskem.engine.schedulers import Cluster
from daskem.io.arrow_files import tables
from daskem.io.output.dataset import writer
from daskem.io.output.tasks import OutputTasks

N_THREADS = 1000 * 4
N_FILES, GROUPS_IN_FILE, GROUP_ROWS = 20_000, 4, 850_000  # a row takes 147 bytes
N_ROWS = N_FILES * GROUPS_IN_FILE * GROUP_ROWS
N_PASSES = 10
#: An assumption: S3 lists 1,000 names in each request, and one request follows the other.
SECONDS_TO_LIST_1000 = 0.1

IDLE_SECONDS = 10
MINIATURE_FILES = 100, 500
MINIATURE_GROUP_ROWS = 50
SHRINKAGE = GROUP_ROWS // MINIATURE_GROUP_ROWS

OPEN, START, PASS, WRITE, COMMIT = STAGES = "open", "plan and start", "pass", "score", "commit"


@dataclass(frozen=True)
class Cost:
    """The processor seconds of one stage, and its tasks."""

    client: float
    scheduler: float
    workers: float
    n_tasks: float


class StageMeter:
    """Charges the cluster's processor time and tasks to the stage that a job is in.

    What an idle cluster would have spent meanwhile is left out, since it does not grow with a job.
    """

    def __init__(self, client):
        self._client = client
        with metered(client) as idle:
            time.sleep(IDLE_SECONDS)
        self._idle_rates = np.array([idle.client, idle.scheduler, sum(idle.workers)]) / idle.elapsed
        self._stage = OPEN
        self._totals = defaultdict(float)
        self._n_entries = Counter([OPEN])
        self._last = self._read()

    def enter(self, stage):
        now = self._read()
        self._totals[self._stage] += now - self._last
        self._n_entries[stage] += 1
        self._stage, self._last = stage, now

    def costs(self):
        """Return the sums for each stage, but for the passes their mean."""
        self._totals[PASS] /= self._n_entries[PASS]
        return np.array([self._totals[stage] for stage in STAGES])

    def _read(self):
        now, client, scheduler, *workers = read_clocks(self._client)
        n_tasks = self._client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        return np.append([client, scheduler, sum(workers)] - self._idle_rates * now, n_tasks)


def run_job(client, url):
    """Open, fit, score and write a table, and return each stage's `Cost` as a row of an array."""
    meter = StageMeter(client)
    read_once, open_commit = PassRunner.read_once, writer.open_commit

    def metered_pass(passes, reductions, label, *arguments):
        if label == "search":  # a pass over the sample
            return read_once(passes, reductions, label, *arguments)
        meter.enter(PASS)
        totals = read_once(passes, reductions, label, *arguments)
        meter.enter(START)
        return totals

    def metered_commit(*arguments, **options):
        meter.enter(COMMIT)
        return open_commit(*arguments, **options)

    model = daskem.GaussianMixture(K, cache=False, max_iter=1, tol=0, random_state=0)
    with (
        patch.object(PassRunner, "read_once", metered_pass),
        patch.object(writer, "open_commit", metered_commit),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        table = daskem.read(url)
        meter.enter(START)
        model.fit(table)
        meter.enter(WRITE)
        model.assign(table, keys=["id", "customer"], probabilities=True).save(f"{url}-scores/")
    meter.enter(None)
    return meter.costs()


def set_part_bytes(n_bytes):
    writer._PART_BYTES = n_bytes


@contextmanager
def planned_as_at_full_size(client, n_files):
    """Give a miniature its share of the threads, and as many blocks to a task as the job has."""
    task_rows, rows_per_task = plans.task_rows, OutputTasks._rows_per_task
    leaf_rows = Device().leaf_rows(16)

    def pass_task_rows(n_rows, n_threads, min_rows, _):
        return task_rows(N_ROWS, N_THREADS, min_rows, leaf_rows) // SHRINKAGE

    def write_task_rows(tasks, n_rows):
        return rows_per_task(tasks, N_ROWS) // SHRINKAGE

    replacements = [
        (Cluster, "n_threads", lambda _: N_THREADS * n_files // N_FILES),
        (tables, "_BLOCK_CELLS", 1),  # no two row groups share a block
        (runner, "group_blocks", lambda table, source, _: plans.group_blocks(table, source, 1)),
        (plans, "task_rows", pass_task_rows),
        (OutputTasks, "_rows_per_task", write_task_rows),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        client.run(set_part_bytes, writer._PART_BYTES // SHRINKAGE)
        stack.callback(client.run, set_part_bytes, writer._PART_BYTES)
        yield


def run_miniature(client, n_files):
    url = f"{BUCKET}/miniature-{n_files}"
    for i in range(n_files):
        file = io.BytesIO()
        table = with_keys(draw_table(GROUPS_IN_FILE * MINIATURE_GROUP_ROWS, seed=i))
        pq.write_table(table, file, row_group_size=MINIATURE_GROUP_ROWS)
        s3fs.S3FileSystem().pipe(f"{url}/{i}.parquet", file.getvalue())
    with planned_as_at_full_size(client, n_files):
        return run_job(client, url)


def modelled_seconds(stage, fixed, real):
    """Return a stage's parallel and serial seconds.

    `fixed` is what its files, row groups and tasks cost, and `real` the cost of the real run.
    """
    serial = fixed.client + fixed.scheduler
    work = fixed.workers
    if stage == OPEN:
        serial += N_FILES / 1000 * SECONDS_TO_LIST_1000
    elif stage == START:  # one worker searches the sample, whose size is bounded
        return 0, serial + real.workers
    elif stage in (PASS, WRITE):
        work += real.workers * N_ROWS / (shares.N_FILES * shares.FILE_ROWS)
    n_waves = math.ceil(fixed.n_tasks / N_THREADS)
    return n_waves * work / fixed.n_tasks, serial


def report(client, traffic):
    real_rows = shares.upload_keyed_rows()
    run_job(client, real_rows)  # the processes' start-up
    real = run_job(client, real_rows)
    (few, many), (small, large) = (
        MINIATURE_FILES,
        [run_miniature(client, n) for n in MINIATURE_FILES],
    )
    full = large + (large - small) * (N_FILES - many) / (many - few)
    rows = []
    totals = np.zeros(2)
    for stage, fixed, measured in zip(STAGES, full, real, strict=True):
        cost = Cost(*fixed)
        seconds = np.array(modelled_seconds(stage, cost, Cost(*measured)))
        totals += seconds * (N_PASSES if stage == PASS else 1)
        figures = cost.n_tasks, cost.client, cost.scheduler, *seconds
        rows.append([stage, *(f"{figure:,.0f}" for figure in figures)])
    rows.append([f"all, with {N_PASSES} passes", "", "", "", *(f"{s:,.0f}" for s in totals)])
    print_table(["Stage", "Tasks", "Client, s", "Scheduler, s", "Parallel, s", "Serial, s"], rows)

"""The tasks that make an output's rows and hand them to a writer.

Each task takes a run of consecutive blocks. The runs depend on the rows alone and not on the
workers, so the same rows give the same files on threads and on any cluster.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskem.engine.block_graphs import BlockGraph, Graph, are_roots, blocks_of_dask, fresh_name
from daskem.engine.schedulers import Scheduler
from daskem.engine.streaming import stream_results
from daskem.errors import DataError, format_count
from daskem.io.columns import Fields
from daskem.io.output.rows import Batch, OutputRows, RowLayout, count_rows
from daskem.redaction import redacted_errors

# The most bytes of blocks that Dask has to hold for one task, before that starts.
_MAX_WAITING_BYTES = 1 << 27
# Results that wait for the client, a few for each thread, must be smaller.
_MAX_RETURNED_BYTES = 1 << 24
# Of n rows a task takes √(n·m), so that both the number and the length of the tasks grow with the
# output. m is the fewest rows that are worth a task and a file: so many, or fewer if they take
# this many multiply-adds.
_MIN_TASK_ROWS = 1 << 12
_MIN_TASK_WORK = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Writer:
    """The two steps that turn rows into an output of some format."""

    #: Runs in each task. It takes consecutive batches and the number of their first row, or None if
    #: that is unknown. It may run twice for the same rows, and must then do no harm.
    write: Callable[[Iterable[Fields], int | None], Any]
    #: Runs on the client. It takes what `write` returns, in order, and completes the output.
    commit: Callable[[Iterable[Any]], None]
    #: Whether `write` returns the rows themselves, for the client to store.
    returns_rows: bool = False


@dataclass(frozen=True)
class Written:
    """What was written: the number of rows, and the sum of their batches' summaries, if any."""

    n_rows: int = 0
    summary: Any = None

    def __add__(self, other: "Written") -> "Written":
        if self.summary is None or other.summary is None:
            summary = other.summary if self.summary is None else self.summary
        else:
            summary = self.summary + other.summary
        return Written(self.n_rows + other.n_rows, summary)


class OutputTasks:
    """An output's blocks, dealt out to tasks. They are shorter if each `returns_rows`."""

    def __init__(self, rows: OutputRows, *, returns_rows: bool) -> None:
        self._rows = rows
        blocks, self._graph = blocks_of_dask(*rows.arrays)
        self._reads_own_blocks = are_roots(blocks)
        self._returns_rows = returns_rows
        #: The number of rows that each task makes, or None if that is unknown.
        self.sizes: list[int] | None = None
        if rows.block_sizes is None:
            self._runs = [[block] for block in blocks]
            return
        sizes = rows.block_sizes
        spans = _group_blocks(sizes, self._rows_per_task(sum(sizes)))
        self._runs = [blocks[span] for span in spans]
        self.sizes = [sum(sizes[span]) for span in spans]

    def run(
        self, writer: Writer, scheduler: Scheduler, on_progress: Callable[[int], None]
    ) -> Written:
        """Write all rows and commit them. `on_progress` gets the rows of each finished task."""
        job_key = fresh_name("writer")
        job = _WriteJob(self._rows.make_batches, self._rows.layout, writer.write)
        graph = self._graph | {job_key: DataNode(job_key, job)}
        outcomes = stream_results(
            scheduler, self._tasks(job_key), graph, are_large=writer.returns_rows
        )
        total = Written()

        def results() -> Iterator[Any]:
            """Yield what the writer returned in each task, and count that task's rows."""
            nonlocal total
            for i, (written, result) in enumerate(outcomes):
                if self.sizes is not None and written.n_rows != self.sizes[i]:
                    raise DataError(
                        f"The chunks from row {total.n_rows:,} hold "
                        f"{format_count(written.n_rows, 'row')}, but should hold "
                        f"{self.sizes[i]:,}. Call compute_chunk_sizes() on the array."
                    )
                yield result
                total += written
                on_progress(written.n_rows)

        with closing(outcomes):
            writer.commit(results())
        return total

    def _rows_per_task(self, n_rows: int) -> int:
        """Return how many rows a task should take, if the blocks are small enough for that.

        A task that reads and writes its own rows holds few at a time, so memory sets it no limit.
        """
        rows = self._rows
        min_rows = min(_MIN_TASK_ROWS, _MIN_TASK_WORK / max(rows.row_work, 1))
        limits = [math.isqrt(int(n_rows * min_rows))]
        if self._returns_rows:
            limits.append(_MAX_RETURNED_BYTES // rows.layout.row_bytes)
        if not self._reads_own_blocks:
            input_bytes = sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in rows.arrays)
            limits.append(_MAX_WAITING_BYTES // input_bytes)
        return min(limits)

    def _tasks(self, job_key: str) -> Graph:
        """Return a task for each run of blocks. The `_WriteJob` lies under `job_key`."""
        name = fresh_name("write")
        first_rows = list(accumulate(self.sizes, initial=0)) if self.sizes else None
        tasks: Graph = {}
        for i, blocks in enumerate(self._runs):
            keys = list(dict.fromkeys(key for block in blocks for key in block.dependencies))
            run = _BlockRun(blocks, keys, first_row=first_rows[i] if first_rows else None)
            tasks[name, i] = Task(
                (name, i),
                _write_run,
                TaskRef(job_key),
                run,
                *map(TaskRef, keys),
                # So the scheduler does not send them all to the worker that has the job.
                _data_producer=self._reads_own_blocks,
            )
        return tasks


@dataclass(frozen=True)
class _WriteJob:
    """What all tasks of one output share."""

    make_batches: Callable[..., Iterable[Batch]]
    layout: RowLayout
    write: Callable[[Iterable[Fields], int | None], Any]


@dataclass(frozen=True)
class _BlockRun:
    """The consecutive blocks of one task."""

    blocks: Sequence[BlockGraph]
    dependencies: Sequence[Key]  # of all of them
    first_row: int | None  # None if it is unknown


@redacted_errors()
def _write_run(job: _WriteJob, run: _BlockRun, *values: Any) -> tuple[Written, Any]:
    """Make and write a run's rows, one batch at a time, given the values of its dependencies.

    Return their count and summary, and what the writer returned.
    """
    dependencies: Mapping[Key, Any] = dict(zip(run.dependencies, values, strict=True))
    written = Written()

    def batches() -> Iterator[Fields]:
        """Yield each batch that has rows, and count it."""
        nonlocal written
        for block in run.blocks:
            for batch in job.make_batches(*block.compute(dependencies)):
                n_rows = count_rows(batch.fields)
                written += Written(n_rows, batch.summary)
                if n_rows:
                    yield job.layout.conform(batch.fields)

    result = job.write(batches(), run.first_row)
    return written, result


def _group_blocks(sizes: Sequence[int], max_rows: int) -> list[slice]:
    """Cut blocks of these sizes into runs of at most `max_rows`, or of one larger block."""
    spans = []
    start = 0
    n_rows = 0
    for i, size in enumerate(sizes):
        if n_rows and size and n_rows + size > max_rows:
            spans.append(slice(start, i))
            start, n_rows = i, 0
        n_rows += size
    return [*spans, slice(start, len(sizes))]

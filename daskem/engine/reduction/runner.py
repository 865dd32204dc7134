"""The one reduction: map a kernel over the leaves of a table, and add the results in a fixed tree.

The tree depends only on the table's shape and chunks. Cores, memory and caching decide only which
of its subtrees become tasks, so they cannot change a bit of the result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from daskem.core.rows import Rows
from daskem.engine.block_graphs import fresh_name
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction import tasks
from daskem.engine.reduction.cancellation import CancelToken
from daskem.engine.reduction.changes import ChangeDetector
from daskem.engine.reduction.plans import Plan, Planner, Subtree, batched, parts_of, room_for
from daskem.engine.reduction.sources import open_source
from daskem.engine.reduction.tasks import Job
from daskem.engine.schedulers import Scheduler, Threads, active_scheduler
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.kernels.arrays import working_dtype

Value = TypeVar("Value")

_FAN_IN = 8  # a power of two, so that merging tasks are subtrees too
_BULKY = 1 << 20  # work for a row, from which sums are too large to wait in eights


@dataclass
class PassRunner:
    """A table that is ready for passes."""

    blocks: Sequence[int]  # the rows in each chunk of the input
    n_passes: int
    precision: np.dtype  # the least in which kernels compute the rows
    _scheduler: Scheduler
    _plan: Plan
    _replan: Callable[[], Plan] | None
    _device: Device
    _leaf_rows: int
    _on_rows: Callable[[int], None] | None
    changes: ChangeDetector
    _fan_in: int

    @property
    def n_rows(self) -> int:
        return self.changes.ends[-1]

    def confirm(self) -> None:
        """Read the rows, if no pass has yet shown that they are those of the checkpoint."""
        if self.changes.promised_by:
            self.reduce(tasks.count, "verify")
            self.n_passes -= 1

    def reduce(self, kernel: Callable[[Rows], Value], label: str) -> Value:
        """Return the sum of `kernel(leaf)` over all rows."""
        if self._replan and self._scheduler.n_threads() >= 2 * self._plan.n_threads:
            self._plan = self._replan()
        job, name, merger = fresh_name("model"), fresh_name(label), fresh_name("merge")
        token = CancelToken(self._on_rows)
        work = Job(kernel, self._device, self._leaf_rows, token, self.changes.due)
        graph = self._plan.graph | {job: DataNode(job, work)}

        def add(prefix: str, function: Callable[..., Any], *args: Any) -> TaskRef:
            key = (prefix, len(graph))
            graph[key] = Task(key, function, *args)
            return TaskRef(key)

        def merged(refs: list[TaskRef]) -> TaskRef:
            while len(refs) > 1:
                refs = [add(merger, tasks.merge, *batch) for batch in batched(refs, self._fan_in)]
            return refs[0]

        def summed(tree: Subtree) -> TaskRef:
            return merged([add(name, tasks.run, TaskRef(job), tree.chunks, s) for s in tree.leaves])

        root = merged([summed(tree) for tree in self._plan.subtrees])
        with closing(token):
            (tally,) = self._scheduler.get(graph, [root.key])
        self.changes.compare(tally.digests)
        self.n_passes += 1
        return tally.value


@contextmanager
def open_runner(
    table: Table,
    row_work: int,
    cache: bool | Literal["auto"],
    device: Device,
    scheduler: Scheduler | None = None,
    blocks: Sequence[int] | None = None,
    on_rows: Callable[[int], None] | None = None,
) -> Iterator[PassRunner]:
    """Plan the passes over a table whose rows each cost about `row_work` multiplications.

    `blocks` saves counting the rows of each chunk. `on_rows` hears of those done in this process.
    """
    leaf_rows = device.leaf_rows(table.width)
    # Rows that make a single task would gain nothing from a trip to the cluster.
    trivial = device.everywhere and not table.lazy and len(table.rows) <= leaf_rows
    scheduler = scheduler or (Threads() if trivial else active_scheduler())
    try:
        source = open_source(table, scheduler, leaf_rows, room_for(cache, scheduler), blocks)
        sizes, n_passes = source.sizes, source.n_passes
        if sum(sizes) == 0:
            raise DataError("X has no rows. Check the path, selection or filter that made it.")
        parts = list(parts_of(source, table.n_columns, leaf_rows))
        planner = Planner(table, source, parts, row_work, cache, device, scheduler.branch())
        plan = planner()
        changes = ChangeDetector([part.first_row + part.shape[0] for part in parts], plan.streamed)
        replan = planner if scheduler.remote else None  # a cluster may grow
        del source, parts, planner  # they may hold a copy of rows that had to be counted
        fan_in = _FAN_IN if row_work < _BULKY else 2
        facts = sizes, n_passes, working_dtype(table.rows.dtype)
        yield PassRunner(
            *facts, scheduler, plan, replan, device, leaf_rows, on_rows, changes, fan_in
        )
    finally:
        scheduler.release()

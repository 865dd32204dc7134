"""Run passes over a table: build each pass's graph, compute it, and check the data's hashes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskem.engine.block_graphs import Graph, fresh_name
from daskem.engine.cancellation import CancelToken
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction import tasks
from daskem.engine.reduction.changes import ChangeDetector
from daskem.engine.reduction.plans import (
    TaskPlan,
    TaskPlanner,
    batched,
    group_blocks,
)
from daskem.engine.reduction.sources import open_source
from daskem.engine.reduction.tasks import PassRequest
from daskem.engine.schedulers import Cache, Scheduler, Threads, active_scheduler
from daskem.engine.table import Table
from daskem.engine.work_meter import counted_step
from daskem.errors import DataError
from daskem.kernels.arrays import working_dtype
from daskem.passes.reduction import Reduction, repeat_if_inexact
from daskem.passes.screening import RowScreen

_FAN_IN = 8  # results that one task adds; a power of two, so that such tasks are subtrees too
_MAX_WORK_FOR_FAN_IN = 1 << 20  # for a row; larger results are added in pairs, to save memory


@dataclass
class PassRunner:
    """Runs passes over one table, each as a Dask graph of reductions. `open_runner` makes one."""

    #: The number of rows in each chunk of the input.
    block_sizes: Sequence[int]
    #: How often the rows have been read.
    n_passes: int
    #: The lowest precision in which the rows are computed.
    precision: np.dtype
    changes: ChangeDetector
    scheduler: Scheduler
    device: Device
    plan: TaskPlan
    #: Makes a new plan for a cluster that has grown. None on threads.
    planner: TaskPlanner | None
    leaf_rows: int
    #: How many results one task adds.
    fan_in: int
    #: Takes invalid values out of each leaf before any reduction sees it.
    screen: RowScreen | None

    @property
    def n_rows(self) -> int:
        """The number of rows in the table."""
        return sum(self.block_sizes)

    def run(
        self, reductions: Sequence[Reduction], catch_errors: bool = False, label: str = ""
    ) -> list[Any]:
        """Return each reduction's total over all rows, from one read.

        Equal reductions run only once. One that finds its total inexact is repeated in a second
        read. If `catch_errors`, a reduction's error becomes a `Failure` in place of its total.
        """
        label = label or reductions[0].label
        distinct = list(dict.fromkeys(reductions))
        totals = dict(zip(distinct, self.read_once(distinct, label, catch_errors), strict=True))
        repeats = {}
        for reduction, total in totals.items():
            if repeat := repeat_if_inexact(reduction, total, self.precision):
                repeats[reduction] = repeat
        if repeats:
            exact_totals = self.read_once(list(repeats.values()), label, catch_errors)
            totals.update(zip(repeats, exact_totals, strict=True))
        return [totals[reduction] for reduction in reductions]

    def read_once(
        self, reductions: Sequence[Reduction], label: str, catch_errors: bool = False
    ) -> Sequence[Any]:
        """Return each reduction's total from exactly one read: none is merged or repeated."""
        if self.planner and self.scheduler.n_threads() >= 2 * self.plan.n_threads:
            self.plan = self.planner.plan()
        with counted_step(label, self.n_rows) as counter, closing(CancelToken(counter)) as token:
            request = PassRequest(
                reductions=reductions,
                catch_errors=catch_errors,
                device=self.device,
                leaf_rows=self.leaf_rows,
                token=token,
                hashes_parts=self.changes.needs_digests,
                screen=self.screen,
            )
            total = self._compute(request, label)
        self.changes.compare(total.digests)
        self.n_passes += 1
        results: Sequence[Any] = total.results
        return results

    def _compute(self, request: PassRequest, label: str) -> tasks.Subtotal:
        """Return the total of one pass. If that is a single task here, it needs no graph."""
        parts = None if self.scheduler.is_remote else self.plan.parts_at_hand()
        if parts is not None:
            return tasks.reduce_parts(request, parts, slice(None))
        graph, root = _pass_graph(self.plan, request, label, self.fan_in)
        total: tasks.Subtotal = self.scheduler.get(graph, [root])[0]
        return total

    def verify_checkpoint(self) -> None:
        """Read the rows, if no pass has yet shown that they are those of the checkpoint."""
        if self.changes.checkpoint is not None:
            self.read_once([], "verify")
            self.n_passes -= 1


def _pass_graph(plan: TaskPlan, request: PassRequest, label: str, fan_in: int) -> tuple[Graph, Key]:
    """Return the Dask graph of one pass, and the key of its total."""
    request_key = fresh_name("model")
    work_name = fresh_name(label)
    merge_name = fresh_name("merge")
    graph = plan.graph | {request_key: DataNode(request_key, request)}

    def add_task(name: str, function: Callable[..., Any], *args: Any, is_root: bool) -> TaskRef:
        """Put a task into the graph, and return a reference to its result."""
        key = (name, len(graph))
        graph[key] = Task(key, function, *args, _data_producer=is_root)
        return TaskRef(key)

    def add_up(results: list[TaskRef]) -> TaskRef:
        """Put in a tree of tasks that add these results, and return its root."""
        while len(results) > 1:
            results = [
                add_task(merge_name, tasks.add_subtotals, *few, is_root=False)
                for few in batched(results, fan_in)
            ]
        return results[0]

    subtotals = []
    for subtree in plan.subtrees:
        inputs = TaskRef(request_key), subtree.parts
        results = [
            add_task(work_name, tasks.reduce_parts, *inputs, leaves, is_root=plan.are_roots)
            for leaves in subtree.leaves
        ]
        subtotals.append(add_up(results))
    return graph, add_up(subtotals).key


@contextmanager
def open_runner(
    table: Table,
    row_work: int,
    cache: Cache,
    device: Device,
    scheduler: Scheduler | None = None,
    blocks: Sequence[int] | None = None,
    screen: RowScreen | None = None,
    n_components: int = 1,
) -> Iterator[PassRunner]:
    """Plan the passes over a table, and release whatever they cached at the end.

    Parameters
    ----------
    row_work : int
        About how many multiplications a pass spends on each row.
    scheduler : optional
        By default the active cluster, or else threads.
    blocks : optional
        The number of rows in each chunk, if it is known, which saves counting them.
    screen : optional
        Takes invalid values out of each leaf before any reduction sees it.
    n_components : int, optional
        Of the largest model. With the size of the table, it decides which kernels run.
    """
    part_rows = device.leaf_rows(table.width)
    block_rows = device.job_leaf_rows(table.values.shape[0], table.width, row_work)
    # Rows that make a single task would gain nothing from a trip to the cluster.
    is_one_task = device.is_everywhere and not table.is_lazy and len(table.values) <= part_rows
    scheduler = scheduler or (Threads() if is_one_task else active_scheduler())
    try:
        source = open_source(table, scheduler, block_rows, cache, blocks)
        if sum(source.sizes) == 0:
            raise DataError("X has no rows. Check the path, selection or filter that made it.")
        device = device.for_job(sum(source.sizes), table.width, n_components)
        leaf_rows = device.job_leaf_rows(sum(source.sizes), table.width, row_work)
        planner = TaskPlanner(
            table=table,
            source=source,
            parts=list(group_blocks(table, source, part_rows)),
            leaf_rows=leaf_rows,
            row_work=row_work,
            cache=cache,
            device=device,
            scheduler=scheduler.branch(),
        )
        plan = planner.plan()
        runner = PassRunner(
            block_sizes=source.sizes,
            n_passes=source.n_passes,
            precision=working_dtype(table.values.dtype),
            changes=ChangeDetector([part.end_row for part in planner.parts], plan.is_streamed),
            scheduler=scheduler,
            device=device,
            plan=plan,
            planner=planner if scheduler.is_remote else None,
            leaf_rows=leaf_rows,
            fan_in=_FAN_IN if row_work < _MAX_WORK_FOR_FAN_IN else 2,
            screen=screen,
        )
        del source, planner  # they may hold a copy of rows that had to be counted
        yield runner
    finally:
        scheduler.release()

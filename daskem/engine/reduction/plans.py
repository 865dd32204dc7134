"""Which subtrees of a pass become tasks, and where their rows are kept between passes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskem.core.rows import Rows
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import BlockGraph, Graph, are_roots, cull, fresh_name
from daskem.engine.cancellation import CancelToken
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction import tasks
from daskem.engine.reduction.sources import BlockSource
from daskem.engine.reduction.tasks import Part, PartReader, PickledReader
from daskem.engine.schedulers import Cache, Scheduler
from daskem.engine.table import Table
from daskem.engine.work_meter import WorkCounter, counted_background_step

Value = TypeVar("Value")

_TASKS_PER_THREAD = 4  # enough to balance the load
_MAX_TASK_LEAVES = 128  # so that a lost task loses little; more only if the scheduler would lag
_HEADROOM = 4  # the scheduler should hand out tasks this many times as fast as threads finish them
_MAX_WAITING_CELLS = 1 << 21  # where Dask has to hold all of a task's blocks before it starts
_ALWAYS_CACHED_BYTES = 1 << 19  # it would cost more to ask how much memory is free


@dataclass(frozen=True)
class Subtree:
    """Some neighbouring parts, and how the tasks that work on them divide their leaves."""

    parts: Task | TaskRef  # evaluates to the rows of each part
    leaves: Sequence[slice]  # one for each task


@dataclass(frozen=True)
class TaskPlan:
    """The tasks of any pass over a table, before the reductions are known."""

    graph: Graph  # makes what the subtrees depend on
    subtrees: Sequence[Subtree]
    is_streamed: bool  # whether each pass reads the rows anew
    are_roots: bool  # whether the tasks may run on any worker, since none holds their rows
    n_threads: int  # that it was made for

    def parts_at_hand(self) -> Iterable[Rows] | None:
        """Return the parts if a pass in this process is one task that waits for no other."""
        subtree, *others = self.subtrees
        has_tasks = not all(isinstance(node, DataNode) for node in self.graph.values())
        if others or len(subtree.leaves) > 1 or has_tasks:
            return None
        values = {key: node({}) for key, node in self.graph.items()}
        read = subtree.parts
        parts: Iterable[Rows] = values[read.key] if isinstance(read, TaskRef) else read(values)
        return parts


def group_blocks(table: Table, source: BlockSource, max_rows: int) -> Iterator[Part]:
    """Yield the parts of a table's source: small blocks share one, and empty ones are left out."""
    part = partial(Part, roles=source.roles, column_roles=table.column_roles)
    n_columns = table.values.shape[1]
    blocks: list[BlockGraph] = []
    first_row = 0
    n_rows = 0
    for block, size in zip(source.blocks, source.sizes, strict=True):
        if size == 0:
            continue
        if blocks and n_rows + size > max_rows:
            yield part(tuple(blocks), first_row, (n_rows, n_columns))
            blocks = []
            first_row += n_rows
            n_rows = 0
        blocks.append(block)
        n_rows += size
    yield part(tuple(blocks), first_row, (n_rows, n_columns))


@dataclass(frozen=True)
class TaskPlanner:
    """Makes the `TaskPlan` of a table for the present workers: its tasks, and what is cached."""

    table: Table
    source: BlockSource
    parts: Sequence[Part]
    leaf_rows: int  # the most that a leaf holds
    row_work: int  # about how many multiplications a pass spends on each row
    cache: Cache
    device: Device
    scheduler: Scheduler

    def plan(self) -> TaskPlan:
        """Release what the last plan cached, assign the parts to tasks, and cache them anew."""
        self.scheduler.release()
        cache_device = self._cache_device()
        n_threads = self.scheduler.n_threads()
        is_streamed = cache_device is None and not self.source.is_in_memory
        rows_per_task = self._rows_per_task(n_threads)
        reads_anywhere = are_roots(self.source.blocks)
        parts_per_task = self._parts_per_task(rows_per_task, reads_anywhere)
        is_pickled = self.scheduler.is_remote and not self.source.is_in_memory

        name = fresh_name("keep")
        is_loaded = cache_device is not None
        n_rows = sum(self.source.sizes)
        token = CancelToken(counted_background_step("keep", n_rows) if is_loaded else WorkCounter())
        loads: Graph = {}
        subtrees = []
        needed: set[Key] = set()
        for i, parts in enumerate(batched(self.parts, parts_per_task)):
            read: Task | TaskRef = self._read_task(parts, is_pickled)
            needed.update(read.dependencies)  # type: ignore[union-attr]
            if cache_device is not None:
                load = tasks.load_parts, cache_device, token, read
                loads[name, i] = Task((name, i), *load, _data_producer=reads_anywhere)
                read = TaskRef((name, i))
            # Several tasks can share a part only if it need not be read again for each.
            is_shared = not is_streamed and len(parts) == 1
            leaves = self._share_leaves(parts[0], rows_per_task) if is_shared else [slice(None)]
            subtrees.append(Subtree(read, leaves))

        graph = cull(self.source.graph, needed)
        if cache_device is not None:
            with closing(token):
                graph = self.scheduler.persist(graph | loads, list(loads))
        return TaskPlan(
            graph=graph,
            subtrees=subtrees,
            is_streamed=is_streamed,
            are_roots=reads_anywhere and cache_device is None,
            n_threads=n_threads,
        )

    def _cache_device(self) -> Device | None:
        """Return the device that is to keep the rows between passes, or None if none is."""
        table = self.table
        is_kept = table.is_kept or self.source.is_persisted
        if not self.cache or (is_kept and table.device == self.device.name):
            return None
        role_bytes = sum(8 * math.prod(array.shape[1:]) for array in table.roles.values())
        row_bytes = table.width * table.values.dtype.itemsize + role_bytes
        n_bytes = self.source.n_bytes or sum(self.source.sizes) * row_bytes
        if n_bytes <= _ALWAYS_CACHED_BYTES or n_bytes <= self.device.cache_bytes(self.scheduler):
            return self.device
        return Device() if n_bytes <= self.scheduler.cache_limit(self.cache) else None

    def _rows_per_task(self, n_threads: int) -> int:
        """Return about how many rows a task should take, with this many threads."""
        n_rows = sum(self.source.sizes)
        min_rows = self.scheduler.min_task_work // self.row_work
        if not self.scheduler.is_remote:  # where a leaf is always worth a thread that would be idle
            min_rows = min(min_rows, n_rows // n_threads)
        return task_rows(n_rows, n_threads, min_rows, self.leaf_rows)

    def _parts_per_task(self, rows_per_task: int, reads_anywhere: bool) -> int:
        """Return how many parts a task takes: fewer if Dask has to hold them before it starts."""
        if not reads_anywhere:
            rows_per_task = min(rows_per_task, _MAX_WAITING_CELLS // self.table.width)
        return group_size(rows_per_task, len(self.parts), sum(self.source.sizes))

    def _read_task(self, parts: tuple[Part, ...], is_pickled: bool) -> Task:
        """Return a nested task that evaluates to an iterator over the rows of these parts."""
        keys = tuple({key for part in parts for block in part.blocks for key in block.dependencies})
        reader = PartReader(parts, keys)
        return Task(None, PickledReader.of(reader) if is_pickled else reader, *map(TaskRef, keys))

    def _share_leaves(self, part: Part, rows_per_task: int) -> list[slice]:
        """Return a slice of a part's leaves for each of the tasks that share the part."""
        n_leaves = len(even_spans(part.shape[0], self.leaf_rows))
        step = _power_of_two(rows_per_task // self.leaf_rows)
        return [slice(start, start + step) for start in range(0, n_leaves, step)]


def task_rows(n_rows: int, n_threads: int, min_rows: int, leaf_rows: int) -> int:
    """Return about how many rows a task should take. `min_rows` take as long as scheduling one.

    Short tasks balance the load and lose little with a worker. But one scheduler serves all
    threads, so the more there are, the longer each task must last.
    """
    for_balance = min(n_rows // (_TASKS_PER_THREAD * n_threads), _MAX_TASK_LEAVES * leaf_rows)
    for_scheduler = min(_HEADROOM * min_rows * n_threads, n_rows // n_threads)
    return max(for_balance, for_scheduler, min_rows)


def group_size(rows_per_task: int, n_parts: int, n_rows: int) -> int:
    """Return how many parts a task takes. It is a power of two, so that a task is a subtree."""
    return _power_of_two(rows_per_task * n_parts // n_rows)


def _power_of_two(limit: int) -> int:
    """Return the largest power of two up to the limit, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)


def batched(items: Sequence[Value], size: int) -> list[tuple[Value, ...]]:
    """Cut items into tuples of this size, of which the last may be shorter."""
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]

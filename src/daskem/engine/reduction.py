"""The one reduction: map a kernel over the leaves of a table, and add the results in a fixed tree.

The tree depends only on the table's shape and chunks. Cores, memory and caching decide only which
of its subtrees become tasks, so they cannot change a bit of the result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskem.engine import tasks
from daskem.engine.chunks import Chunk, even_spans
from daskem.engine.devices import Device
from daskem.engine.gates import Gate
from daskem.engine.recipes import Graph, Recipe, fresh_name, needed_for
from daskem.engine.schedulers import Scheduler, Threads, active_scheduler
from daskem.engine.sources import Source, open_source
from daskem.engine.tables import Table
from daskem.engine.tasks import Job, Part, Reading
from daskem.engine.watch import Watch
from daskem.errors import DataError

Value = TypeVar("Value")

_FAN_IN = 8  # a power of two, so that merging tasks are subtrees too
_TASKS_PER_THREAD = 4
_TASK_LEAVES = 128  # the most that a task takes, unless it is one part
_WAITING_CELLS = 1 << 21  # the most where Dask has to hold all of a task's blocks before it starts


@dataclass(frozen=True)
class _Subtree:
    chunks: Task | TaskRef  # evaluates to its chunks
    leaves: Sequence[slice]  # one for each task that shares them


@dataclass
class Dataset:
    """A table that is ready for passes."""

    blocks: Sequence[int]  # the rows in each chunk of the input
    n_passes: int
    _scheduler: Scheduler
    _graph: Graph
    _subtrees: Sequence[_Subtree]
    _device: Device
    _leaf_rows: int
    _on_rows: Callable[[int], None] | None
    watch: Watch

    @property
    def n_rows(self) -> int:
        return self.watch.ends[-1]

    def confirm(self) -> None:
        """Read the rows, if no pass has yet shown that they are those of the checkpoint."""
        if self.watch.promised_by:
            self.reduce(tasks.count, "verify")
            self.n_passes -= 1

    def reduce(self, kernel: Callable[[Chunk], Value], label: str) -> Value:
        """Return the sum of `kernel(leaf)` over all rows."""
        job, name, merger = fresh_name("model"), fresh_name(label), fresh_name("merge")
        gate = Gate(self._on_rows)
        work = Job(kernel, self._device, self._leaf_rows, gate, self.watch.due)
        graph = self._graph | {job: DataNode(job, work)}

        def add(prefix: str, function: Callable[..., Any], *args: Any) -> TaskRef:
            key = (prefix, len(graph))
            graph[key] = Task(key, function, *args)
            return TaskRef(key)

        def merged(refs: list[TaskRef]) -> TaskRef:
            while len(refs) > 1:
                refs = [add(merger, tasks.merge, *batch) for batch in _batched(refs, _FAN_IN)]
            return refs[0]

        def summed(tree: _Subtree) -> TaskRef:
            return merged([add(name, tasks.run, TaskRef(job), tree.chunks, s) for s in tree.leaves])

        root = merged([summed(tree) for tree in self._subtrees])
        with closing(gate):
            (tally,) = self._scheduler.get(graph, [root.key])
        self.watch.compare(tally.digests)
        self.n_passes += 1
        return tally.value


@contextmanager
def open_dataset(
    table: Table,
    row_work: int,
    cache: bool | Literal["auto"],
    device: Device,
    scheduler: Scheduler | None = None,
    blocks: Sequence[int] | None = None,
    on_rows: Callable[[int], None] | None = None,
) -> Iterator[Dataset]:
    """Plan the passes over a table whose rows each cost about `row_work` multiplications.

    `blocks` saves counting the rows of each chunk. `on_rows` hears of those done in this process.
    """
    leaf_rows = device.leaf_rows(table.width)
    # Rows that make a single task would gain nothing from a trip to the cluster.
    trivial = device.everywhere and not table.lazy and len(table.rows) <= leaf_rows
    scheduler = scheduler or (Threads() if trivial else active_scheduler())
    try:
        room = scheduler.room() if cache == "auto" else math.inf if cache else 0.0
        source = open_source(table, scheduler, leaf_rows, room, blocks)
        n_rows, n_passes = sum(source.sizes), source.n_passes
        if n_rows == 0:
            raise DataError("X has no rows. Check the path, selection or filter that made it.")
        row_bytes = table.width * table.rows.dtype.itemsize + 8 * len(table.extras)
        size = source.n_bytes or n_rows * row_bytes
        keeper = None
        if cache and not (source.persisted and table.device == device.name):
            keeper = (
                device if size <= device.room(scheduler) else Device() if size <= room else None
            )
        task_rows = max(
            n_rows // (_TASKS_PER_THREAD * scheduler.n_threads()), scheduler.least_work // row_work
        )
        parts = list(_parts(source, table.n_columns, leaf_rows))
        graph, subtrees = _plan(source, parts, task_rows, leaf_rows, keeper, scheduler)
        streamed = not keeper and not all(recipe.free for recipe in source.recipes)
        watch, sizes = Watch([p.first_row + p.shape[0] for p in parts], streamed), source.sizes
        del source, parts  # they may hold a copy of rows that had to be counted
        yield Dataset(
            sizes, n_passes, scheduler, graph, subtrees, device, leaf_rows, on_rows, watch
        )
    finally:
        scheduler.release()


def _parts(source: Source, n_columns: int, leaf_rows: int) -> Iterator[Part]:
    recipes: list[Recipe] = []
    first_row = n_rows = 0
    for recipe, size in zip(source.recipes, source.sizes, strict=True):
        if size > 0 and n_rows > 0 and n_rows + size > leaf_rows:
            yield Part(tuple(recipes), first_row, (n_rows, n_columns), source.extras)
            recipes, first_row, n_rows = [], first_row + n_rows, 0
        if size > 0:
            recipes.append(recipe)
            n_rows += size
    yield Part(tuple(recipes), first_row, (n_rows, n_columns), source.extras)


def _plan(
    source: Source,
    parts: Sequence[Part],
    task_rows: int,
    leaf_rows: int,
    keeper: Device | None,
    scheduler: Scheduler,
) -> tuple[Graph, list[_Subtree]]:
    """Deal the parts out to tasks of about `task_rows`, and load them onto the `keeper`, if any."""
    own_needs = len({recipe.needs for recipe in source.recipes}) > 1
    most_rows = _WAITING_CELLS // parts[0].shape[1] if own_needs else _TASK_LEAVES * leaf_rows
    group_size = _power_of_two(min(task_rows, most_rows) * len(parts) // sum(source.sizes))
    in_memory = keeper or all(recipe.free for recipe in source.recipes)

    name, gate = fresh_name("keep"), Gate()
    loads: Graph = {}
    subtrees, needed = [], set[Key]()
    for i, group in enumerate(_batched(parts, group_size)):
        needs = tuple({key for part in group for recipe in part.recipes for key in recipe.needs})
        needed.update(needs)
        chunks: Task | TaskRef = Task(None, Reading(group, needs), *map(TaskRef, needs))
        if keeper:
            loads[name, i] = Task((name, i), tasks.keep, keeper, gate, chunks)
            chunks = TaskRef((name, i))
        leaves = [slice(None)]
        if in_memory and len(group) == 1:  # several tasks can share a part without reading it again
            n_leaves = len(even_spans(group[0].shape[0], leaf_rows))
            step = _power_of_two(task_rows // leaf_rows)
            leaves = [slice(start, start + step) for start in range(0, n_leaves, step)]
        subtrees.append(_Subtree(chunks, leaves))
    graph = needed_for(needed, source.graph)
    with closing(gate):
        return scheduler.hold(graph | loads, list(loads)) if keeper else graph, subtrees


def _power_of_two(at_most: int) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 0)


def _batched(items: Sequence[Value], size: int) -> list[tuple[Value, ...]]:
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]

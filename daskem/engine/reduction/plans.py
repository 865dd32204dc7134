"""Which subtrees of a reduction become tasks, and where their rows wait between passes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, TypeVar

from dask.task_spec import Task, TaskRef
from dask.typing import Key

from daskem.core.tree import even_spans
from daskem.engine.block_graphs import BlockGraph, Graph, fresh_name, needed_for
from daskem.engine.devices.cpu import Device
from daskem.engine.reduction import tasks
from daskem.engine.reduction.cancellation import CancelToken
from daskem.engine.reduction.sources import Source
from daskem.engine.reduction.tasks import Packed, Part, Reading
from daskem.engine.schedulers import Scheduler
from daskem.engine.table import Table

Value = TypeVar("Value")

_TASKS_PER_THREAD = 4
_TASK_LEAVES = 128  # that a task takes at most, unless it is one part or the scheduler would lag
_HEADROOM = 4  # times as fast as threads finish tasks, the scheduler should deal them out
_WAITING_CELLS = 1 << 21  # the most where Dask has to hold all of a task's blocks before it starts


@dataclass(frozen=True)
class Subtree:
    chunks: Task | TaskRef  # evaluates to its chunks
    leaves: Sequence[slice]  # one for each task that shares them


@dataclass(frozen=True)
class Plan:
    graph: Graph
    subtrees: Sequence[Subtree]
    streamed: bool
    n_threads: int  # that it was made for


def room_for(cache: bool | Literal["auto"], scheduler: Scheduler) -> float:
    return scheduler.room() if cache == "auto" else math.inf if cache else 0.0


def parts_of(source: Source, n_columns: int, leaf_rows: int) -> Iterator[Part]:
    recipes: list[BlockGraph] = []
    first_row = n_rows = 0
    for recipe, size in zip(source.recipes, source.sizes, strict=True):
        if size > 0 and n_rows > 0 and n_rows + size > leaf_rows:
            yield Part(tuple(recipes), first_row, (n_rows, n_columns), source.extras)
            recipes, first_row, n_rows = [], first_row + n_rows, 0
        if size > 0:
            recipes.append(recipe)
            n_rows += size
    yield Part(tuple(recipes), first_row, (n_rows, n_columns), source.extras)


@dataclass(frozen=True)
class Planner:
    """Decides where the rows stay, and how many a task takes, for the workers that there are."""

    table: Table
    source: Source
    parts: Sequence[Part]
    row_work: int
    cache: bool | Literal["auto"]
    device: Device
    scheduler: Scheduler

    def __call__(self) -> Plan:
        source, scheduler = self.source, self.scheduler
        scheduler.release()
        keeper, n_threads = self._keeper(), scheduler.n_threads()
        leaf_rows = self.device.leaf_rows(self.table.width)
        least = scheduler.least_work // self.row_work
        if not scheduler.remote:  # where a leaf is always worth a thread that would be idle
            least = min(least, sum(source.sizes) // n_threads)
        wanted = task_rows(sum(source.sizes), n_threads, least, leaf_rows)
        graph, subtrees = _deal(source, self.parts, wanted, leaf_rows, keeper, scheduler)
        streamed = not keeper and not all(recipe.free for recipe in source.recipes)
        return Plan(graph, subtrees, streamed, n_threads)

    def _keeper(self) -> Device | None:
        table, source = self.table, self.source
        if not self.cache or (source.persisted and table.device == self.device.name):
            return None
        row_bytes = table.width * table.rows.dtype.itemsize + 8 * len(table.extras)
        size = source.n_bytes or sum(source.sizes) * row_bytes
        if size <= self.device.room(self.scheduler):
            return self.device
        return Device() if size <= room_for(self.cache, self.scheduler) else None


def task_rows(n_rows: int, n_threads: int, least: int, leaf_rows: int) -> int:
    """Return about how many rows a task should take. `least` take as long as scheduling one.

    Short tasks balance the load and lose little with a worker. But one scheduler serves all
    threads, so the more there are, the longer each task must last.
    """
    short = min(n_rows // (_TASKS_PER_THREAD * n_threads), _TASK_LEAVES * leaf_rows)
    return max(short, min(_HEADROOM * least * n_threads, n_rows // n_threads), least)


def group_size(task_rows: int, n_parts: int, n_rows: int) -> int:
    """Return how many parts a task takes."""
    return _power_of_two(task_rows * n_parts // n_rows)


def _deal(
    source: Source,
    parts: Sequence[Part],
    task_rows: int,
    leaf_rows: int,
    keeper: Device | None,
    scheduler: Scheduler,
) -> tuple[Graph, list[Subtree]]:
    """Deal the parts out to tasks of about `task_rows`, and load them onto the `keeper`, if any."""
    own_needs = len({recipe.needs for recipe in source.recipes}) > 1
    most_rows = _WAITING_CELLS // parts[0].shape[1] if own_needs else task_rows
    size = group_size(min(task_rows, most_rows), len(parts), sum(source.sizes))
    in_memory = keeper or all(recipe.free for recipe in source.recipes)

    name, token = fresh_name("keep"), CancelToken()
    loads: Graph = {}
    subtrees, needed = [], set[Key]()
    for i, group in enumerate(batched(parts, size)):
        needs = tuple({key for part in group for recipe in part.recipes for key in recipe.needs})
        needed.update(needs)
        reading = Reading(group, needs)
        read = Packed.of(reading) if scheduler.remote and not in_memory else reading
        chunks: Task | TaskRef = Task(None, read, *map(TaskRef, needs))
        if keeper:
            loads[name, i] = Task((name, i), tasks.keep, keeper, token, chunks)
            chunks = TaskRef((name, i))
        leaves = [slice(None)]
        if in_memory and len(group) == 1:  # several tasks can share a part without reading it again
            n_leaves = len(even_spans(group[0].shape[0], leaf_rows))
            step = _power_of_two(task_rows // leaf_rows)
            leaves = [slice(start, start + step) for start in range(0, n_leaves, step)]
        subtrees.append(Subtree(chunks, leaves))
    graph = needed_for(needed, source.graph)
    with closing(token):
        return scheduler.hold(graph | loads, list(loads)) if keeper else graph, subtrees


def _power_of_two(at_most: int) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 0)


def batched(items: Sequence[Value], size: int) -> list[tuple[Value, ...]]:
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]

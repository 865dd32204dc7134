"""Apply a function to many items, such as files or ranges of bytes, on the active scheduler."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from dask.task_spec import DataNode, Task, TaskRef

from daskem.engine.block_graphs import Graph, fresh_name
from daskem.engine.cancellation import CancelToken
from daskem.engine.retries import with_retries
from daskem.engine.schedulers import active_scheduler
from daskem.engine.work_meter import WorkCounter, WorkMeter, counted_step, measuring_work
from daskem.redaction import redacted_errors

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCHES_PER_THREAD = 4  # enough to balance the load, and few enough to cost the scheduler little


@dataclass(frozen=True)
class _BatchResults(Generic[Result]):
    """The results of one task, which are pickled together so that what they share is sent once.

    Dask would pickle each item of a bare list by itself.
    """

    values: list[Result]


@redacted_errors()
def map_items(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    label: str,
    is_tiny: bool = False,
    concurrency: int = 1,
) -> list[Result]:
    """Return a function's result for each item, in order. A call that fails is tried again.

    Each task takes a batch of neighbouring items, and the function travels once to each worker.
    After an error or Ctrl-C, no task starts on a further item.

    Parameters
    ----------
    label : str
        What the dashboard calls the tasks.
    is_tiny : bool
        Whether the work is too little to be worth any task, so that this process does it.
    concurrency : int
        How many items a task works on at once. More than 1 suits calls that wait for a store.
    """
    if is_tiny or not items:
        return _map_batch(function, items, concurrency, CancelToken(WorkCounter())).values
    scheduler = active_scheduler()
    n_batches = _BATCHES_PER_THREAD * scheduler.n_threads()
    batch_size = concurrency * math.ceil(len(items) / (n_batches * concurrency))
    function_key = fresh_name("function")
    name = fresh_name(label)
    tasks: Graph = {}
    with counted_step(label, len(items)) as counter, closing(CancelToken(counter)) as token:
        for start in range(0, len(items), batch_size):
            batch = DataNode(None, items[start : start + batch_size])
            key = name, start
            inputs = TaskRef(function_key), batch, concurrency, token
            # Unless it is marked as a root, a task goes to the worker that holds the function.
            tasks[key] = Task(key, _map_batch, *inputs, _data_producer=True)
        graph = tasks | {function_key: DataNode(function_key, function)}
        return [value for batch in scheduler.get(graph, list(tasks)) for value in batch.values]


@redacted_errors()
def _map_batch(
    function: Callable[[Item], Result], items: Sequence[Item], concurrency: int, token: CancelToken
) -> _BatchResults[Result]:
    """Return a function's result for each of some items, from up to `concurrency` threads."""

    def call(item: Item) -> Result:
        """Return one item's result. Whatever work the function notes is a sign of life."""
        with measuring_work(WorkMeter(on_work=partial(token.counter.add, 0))):
            return with_retries(function, item)

    results = []
    with token.running(), ExitStack() as stack:
        calls: Iterable[Result] = map(call, items)
        if min(concurrency, len(items)) > 1:
            pool = ThreadPoolExecutor(concurrency)
            stack.callback(pool.shutdown, cancel_futures=True)
            calls = pool.map(call, items)
        for result in calls:
            results.append(result)
            token.counter.add(1)
            token.check()
    return _BatchResults(results)

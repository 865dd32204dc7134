"""Run many tasks a few at a time, and bring their results to the client in order.

More tasks are started while earlier ones still run, so no worker waits for the client. Neither
the scheduler nor the workers ever hold more than a bounded number of tasks or results.
"""

from collections import Counter, deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice, takewhile
from typing import Any

from dask.task_spec import DataNode
from dask.typing import Key

from daskem.engine.block_graphs import (
    Graph,
    cull,
)
from daskem.engine.compat import is_shuffle_barrier
from daskem.engine.schedulers import Cluster, Scheduler

# How many tasks are started at a time for each thread. Large results wait in memory for their turn,
# so there are just enough. With small ones, a slow task should not hold up those behind it.
_FEW_TASKS_PER_THREAD = 2
_MANY_TASKS_PER_THREAD = 32


def stream_results(
    scheduler: Scheduler, tasks: Graph, graph: Graph, *, are_large: bool
) -> Generator[Any, None, None]:
    """Yield the result of each of the `tasks`, in order. `graph` has all that they depend on.

    Each key of the graph is computed once, and kept until the last task that needs it has started.
    If the results `are_large`, the client fetches them one by one.
    """
    runner = _OnCluster(scheduler) if isinstance(scheduler, Cluster) else _OnThreads(scheduler)
    is_cheap_to_queue = scheduler.is_remote and not are_large
    per_thread = _MANY_TASKS_PER_THREAD if is_cheap_to_queue else _FEW_TASKS_PER_THREAD
    if any(map(is_shuffle_barrier, graph.values())):
        per_thread = len(tasks)  # a shuffle serves only the tasks that it knows of from the start
    unstarted = _UnstartedGraph(cull(graph | tasks, tasks))
    task_keys = iter(tasks)
    futures: deque[Any] = deque()
    with closing(runner):
        while True:
            n_wanted = per_thread * scheduler.n_threads()
            keys = list(islice(task_keys, n_wanted))
            if keys:
                nodes = unstarted.take(keys)
                futures += runner.start(nodes, keys, kept=filter(unstarted.needs, nodes))
                runner.release(key for key in list(runner.kept) if not unstarted.needs(key))
            elif not futures:
                return
            while len(futures) > (n_wanted if keys else 0):
                ready = [futures.popleft()]
                if not are_large:
                    n_done = sum(1 for _ in takewhile(lambda future: future.done(), futures))
                    ready += [futures.popleft() for _ in range(n_done)]
                yield from runner.gather(ready)


class _UnstartedGraph:
    """The part of a graph that has not been started yet."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph
        self._n_dependents = Counter(key for node in graph.values() for key in node.dependencies)

    def take(self, keys: Sequence[Key]) -> Graph:
        """Remove and return the nodes that computing these keys still takes."""
        nodes = cull(self._nodes, keys)
        for key, node in nodes.items():
            del self._nodes[key]
            self._n_dependents.subtract(node.dependencies)
        return nodes

    def needs(self, key: Key) -> bool:
        """Return whether a node that has not been started depends on this key."""
        return self._n_dependents[key] > 0


class _OnCluster:
    """Starts tasks on a cluster, which keeps a result for as long as the client has its future."""

    def __init__(self, cluster: Cluster) -> None:
        self.kept: dict[Key, Any] = {}  # the futures of what later tasks need
        self._cluster = cluster
        self._unfetched: dict[Key, Any] = {}

    def start(self, nodes: Graph, keys: Sequence[Key], kept: Iterable[Key]) -> list[Any]:
        """Start the tasks of these keys and return their futures. Keep the `kept` keys' results."""
        kept = list(kept)
        futures = self._cluster.start(nodes, [*keys, *kept])
        self._unfetched.update(zip(keys, futures, strict=False))
        self.kept.update(zip(kept, futures[len(keys) :], strict=True))
        return futures[: len(keys)]

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for some tasks, and return their results, which the cluster then forgets."""
        results = self._cluster.gather(futures)
        for future in futures:
            self._unfetched.pop(future.key).release()
        return results

    def release(self, keys: Iterable[Key]) -> None:
        """Stop keeping the results of these keys."""
        for key in keys:
            self.kept.pop(key).release()

    def close(self) -> None:
        """Cancel the tasks that are left."""
        for future in (*self._unfetched.values(), *self.kept.values()):
            future.release()


class _OnThreads:
    """Starts tasks on threads of this process, once Dask has computed what they depend on."""

    def __init__(self, threads: Scheduler) -> None:
        self.kept: Graph = {}  # the values that later tasks need
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads.n_threads())

    def start(self, nodes: Graph, keys: Sequence[Key], kept: Iterable[Key]) -> list[Any]:
        """Start the tasks of these keys and return their futures. Keep the `kept` keys' results."""
        kept = list(kept)
        needed = list({dependency for key in keys for dependency in nodes[key].dependencies})
        wanted = needed + kept
        values = dict(zip(wanted, self._threads.get(nodes | self.kept, wanted), strict=True))
        self.kept |= {key: DataNode(key, values[key]) for key in kept}
        return [self._pool.submit(nodes[key], values) for key in keys]

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for some tasks, and return their results."""
        return [future.result() for future in futures]

    def release(self, keys: Iterable[Key]) -> None:
        """Stop keeping the results of these keys."""
        for key in keys:
            del self.kept[key]

    def close(self) -> None:
        """Cancel the tasks that are left, and wait for those that run."""
        self._pool.shutdown(cancel_futures=True)

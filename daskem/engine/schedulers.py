"""The two places where a graph runs: Dask's threads, and the active `distributed.Client`.

`distributed` is slow to import, so it is imported only where a cluster is in use.
"""

import math
import os
import pkgutil
import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from weakref import WeakSet

import dask
import dask.threaded
import psutil
from dask.base import get_scheduler, named_schedulers
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from dask.typing import Key

from daskem.engine.block_graphs import Graph, cull, fresh_name, run_small_graph
from daskem.engine.compat import as_expression
from daskem.errors import ClusterError
from daskem.kernels.components import component_threads
from daskem.version import __version__

if TYPE_CHECKING:
    from distributed import Client

#: Whether to keep the rows in memory between passes. "auto" does if they fit.
Cache: TypeAlias = bool | Literal["auto"]

# The share of memory that cached input may take. Workers spill from 60% of their limit, and need
# some of that for themselves.
_THREADS_CACHE_SHARE = 0.4
_CLUSTER_CACHE_SHARE = 0.3

_checked_clients: WeakSet["Client"] = WeakSet()  # whose workers have this version of daskem
_open_span: ContextVar[Any] = ContextVar("span", default=None)


class Scheduler(ABC):
    """Computes Dask graphs, and can keep their results in memory for later graphs."""

    #: Rows times parameters, below which a task would cost more to schedule than to run.
    min_task_work: int
    #: Whether tasks run in other processes.
    is_remote: bool

    @abstractmethod
    def n_threads(self) -> int:
        """Return how many tasks can run at once."""

    @abstractmethod
    def cache_bytes(self) -> float:
        """Return how many bytes of input may be kept in memory."""

    def cache_limit(self, cache: Cache) -> float:
        """Return how many bytes of input may be kept in the hosts' memory under this setting."""
        if cache == "auto":
            return self.cache_bytes()
        return math.inf if cache else 0.0

    @abstractmethod
    def ask_workers(self, question: Callable[[], Any]) -> list[Any]:
        """Call a function once in each process that runs tasks."""

    @abstractmethod
    def get(self, graph: Graph, keys: Sequence[Key]) -> list[Any]:
        """Compute the keys and return their values."""

    @abstractmethod
    def persist(self, graph: Graph, keys: Sequence[Key]) -> Graph:
        """Compute the keys and keep them. Return what later graphs must include to use them."""

    def hold(self, graph: Graph, keys: Collection[Key]) -> Graph:
        """Persist those of the keys that a graph makes. Return the graph that uses what is kept."""
        made = [key for key in keys if key in graph]
        if not made:
            return graph
        rest = {key: node for key, node in graph.items() if key not in keys}
        return rest | self.persist(graph, made)

    def branch(self) -> "Scheduler":
        """Return a scheduler on the same workers, whose persisted results can be released alone."""
        return self

    def release(self) -> None:  # noqa: B027  # what threads hold goes with its graph
        """Free all results that this scheduler and its branches have persisted."""


class Threads(Scheduler):
    """The threads of this process."""

    min_task_work = 1 << 23
    is_remote = False

    def n_threads(self) -> int:
        """Return Dask's setting `num_workers`, or else the number of cores. 1 if synchronous."""
        if is_synchronous():
            return 1
        return int(dask.config.get("num_workers", None) or CPU_COUNT)

    def cache_bytes(self) -> float:
        """Return a share of the memory that this process can still get."""
        from distributed.system import MEMORY_LIMIT

        allowed = MEMORY_LIMIT - psutil.Process().memory_info().rss  # knows of cgroups
        return _THREADS_CACHE_SHARE * min(psutil.virtual_memory().available, allowed)

    def ask_workers(self, question: Callable[[], Any]) -> list[Any]:
        """Call a function in this process, and return a list of its one result."""
        return [question()]

    def get(self, graph: Graph, keys: Sequence[Key]) -> list[Any]:
        """Return the keys' values, computed on Dask's threads, or here if the graph is tiny."""
        if len(graph) <= 3:  # such as a request, its rows and one task, which need no scheduler
            return run_small_graph(graph, keys, {})
        get: Any = dask.get if is_synchronous() else dask.threaded.get
        return list(get(cull(graph, keys), list(keys)))

    def persist(self, graph: Graph, keys: Sequence[Key]) -> Graph:
        """Compute the keys, and return a graph that holds their values."""
        values = self.get(graph, keys)
        return {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}


class Cluster(Scheduler):
    """The workers of a `distributed.Client`."""

    min_task_work = 1 << 26
    is_remote = True

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._held: list[Any] = []  # futures and branches
        # Without a span of ours each pass opens one, whose metrics the cluster keeps for ever.
        self._span = _open_span.get() or dask.get_annotations().get("span") or _new_span()

    def n_threads(self) -> int:
        """Return the number of threads of all workers, once there is a worker."""
        return sum(self.wait_for_workers().values())

    def wait_for_workers(self) -> dict[str, int]:
        """Return the threads of each worker, once there is one. No plan suits an empty cluster."""
        with _cluster_errors(self._client):
            while not (threads := self._client.nthreads()):
                # An adaptive cluster starts a worker only for a task that waits.
                task = self._client.submit(int, key=fresh_name("start"))
                task.result()
                _check_installs(self._client)
        return dict(threads)

    def cache_bytes(self) -> float:
        """Return a share of the sum of the workers' memory limits."""
        from distributed.system import MEMORY_LIMIT

        self.wait_for_workers()
        with _cluster_errors(self._client):
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers]
        return _CLUSTER_CACHE_SHARE * sum(limit or MEMORY_LIMIT / len(limits) for limit in limits)

    def ask_workers(self, question: Callable[[], Any]) -> list[Any]:
        """Call a function on each worker, and return their results."""
        self.wait_for_workers()
        return list(self._client.run(question).values())

    def get(self, graph: Graph, keys: Sequence[Key]) -> list[Any]:
        """Compute the keys on the cluster, and return their values."""
        return list(self._submit(graph, keys, sync=True))

    def persist(self, graph: Graph, keys: Sequence[Key]) -> Graph:
        """Start computing the keys, and keep their futures. Return an empty graph."""
        self._held += self.start(graph, keys)
        return {}  # the scheduler knows these keys for as long as their futures live

    def start(self, graph: Graph, keys: Sequence[Key]) -> list[Any]:
        """Start computing the keys, and return a future for each, which the caller must release."""
        return list(self._submit(graph, keys, sync=False))

    def gather(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for some futures, and return their values."""
        with _cluster_errors(self._client):
            return list(self._client.gather(list(futures)))

    def branch(self) -> Scheduler:
        """Return a scheduler on the same client, which is released by itself or with this one."""
        branch = Cluster(self._client)
        branch._span = self._span
        self._held.append(branch)
        return branch

    def release(self) -> None:
        """Release the futures and the branches that this scheduler keeps."""
        while self._held:
            self._held.pop().release()

    def _submit(self, graph: Graph, keys: Sequence[Key], sync: bool) -> Any:
        """Send a graph to the cluster. Return the keys' values if `sync`, or else their futures."""
        with (
            warnings.catch_warnings(),
            _cluster_errors(self._client),
            dask.annotate(span=self._span),
        ):
            # Data travels in the graph on purpose: scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.get(as_expression(cull(graph, keys)), list(keys), sync=sync)


def _new_span(*names: str) -> Any:
    """Return the annotation that puts tasks in a new span, a group on Dask's dashboard."""
    from distributed import span

    with span("daskem", *names):
        return dask.get_annotations()["span"]


@contextmanager
def shared_span(*names: str) -> Iterator[None]:
    """Gather all passes inside the context in one span of Dask's dashboard.

    Each name that is not empty adds a level to the span's name. Dask's own `span` will not do,
    since within it each use of a DataFrame warns.
    """
    token = _open_span.set(_new_span(*filter(None, names)))
    try:
        yield
    finally:
        _open_span.reset(token)


@contextmanager
def _cluster_errors(client: "Client") -> Iterator[None]:
    """Turn the loss of workers or of the scheduler into a `ClusterError` with a remedy."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"Several workers died while running the task {error.task}, most likely because they "
            "ran out of memory. Use smaller chunks, or give the workers more memory."
        ) from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise ClusterError(
            "The scheduler was lost, or cancelled the work. Connect again and repeat the call. "
            "With a checkpoint, it resumes."
        ) from error


def check_version(who: str, version: object, wanted: str) -> None:
    """Raise `ClusterError` unless a process has the wanted version. `version` may be its error."""
    if version == wanted:
        return
    problem = (
        f"has daskem {version}" if isinstance(version, str) else f"cannot import daskem ({version})"
    )
    raise ClusterError(
        f"{who} {problem}, but the client has {wanted}. Install the client's version of daskem "
        "there."
    )


def _check_installs(client: "Client") -> None:
    """Raise `ClusterError` unless the workers and the scheduler have this version of daskem."""
    # The question must be one that a process without daskem can unpickle.
    question = pkgutil.resolve_name, "daskem:__version__"
    wanted = __version__
    for address, version in client.run(*question, on_error="return").items():
        if not isinstance(version, OSError):  # a worker that is leaving does not matter
            check_version(f"The worker at {address}", version, wanted)
    try:
        version = client.run_on_scheduler(*question)
    except ImportError as error:
        version = error
    check_version("The scheduler", version, wanted)


def is_synchronous() -> bool:
    """Return whether Dask is set to compute on the calling thread alone."""
    # `get_scheduler` would raise on a worker that inherited the settings of a client's process.
    setting = dask.config.get("scheduler", None)
    get = named_schedulers.get(setting.lower()) if isinstance(setting, str) else setting
    return get is dask.get


def active_client() -> "Client | None":
    """Return the `distributed.Client` on which Dask would now compute, if there is one."""
    # Dask would import `distributed` to look for a client, although there can be none without it.
    may_have_client = "distributed" in sys.modules or dask.config.get("scheduler", None)
    client = getattr(get_scheduler(), "__self__", None) if may_have_client else None
    if client is None:
        return None
    from distributed import Client

    return client if isinstance(client, Client) else None


def active_scheduler() -> Scheduler:
    """Return the active cluster, once its installs are checked, or else this process's threads."""
    client = active_client()
    if client is None:
        return Threads()
    if client not in _checked_clients:
        with _cluster_errors(client):
            _check_installs(client)
        _checked_clients.add(client)
    return Cluster(client)


def m_step_threads() -> AbstractContextManager[None]:
    """Let large M-steps use this process's threads within a `with` block, and BLAS only one.

    They stay on the client, where the statistics and the model are: sending a component's matrices
    to a worker and back would take about as long as factoring them.
    """
    return component_threads(Threads().n_threads())


def _after_fork() -> None:
    """Give a forked child threads of its own. Those of its parent's pools and client are gone."""
    dask.threaded.main_thread = threading.current_thread()
    dask.threaded.default_pool = None
    dask.threaded.pools = defaultdict(dict)
    dask.threaded.pools_lock = threading.Lock()
    with suppress(KeyError, AttributeError, ValueError):  # if there is no client
        sys.modules["distributed"].Client.current()
        dask.config.set(scheduler="threads")


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=_after_fork)

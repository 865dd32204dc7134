"""Run a query once, on one worker, and keep its rows in a temporary file for all to read."""

import asyncio
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
import pyarrow as pa

from daskem.engine.block_graphs import fresh_name
from daskem.engine.schedulers import active_client
from daskem.errors import ClusterError
from daskem.io.polars.queries import Query, RowCounts

if TYPE_CHECKING:  # without a cluster, nothing here waits for this import
    from distributed import Future, Worker

_SECONDS_BETWEEN_CHECKS = 0.5  # of the tasks that may need a file, so it only delays its removal


def run_once(query: Query, block_rows: int) -> tuple["StoredResult", RowCounts]:
    """Run a query on a worker of the active cluster, or else here. Return its rows and counts."""
    client = active_client()
    if client is None:
        file = _ResultFile(query, block_rows)
        return StoredResult(file.path, owner=file), file.counts
    future = client.submit(_ResultFile, query, block_rows, key=fresh_name("query"), actor=True)
    actor: Any = future.result()  # a proxy, whose methods return futures
    result = StoredResult(actor.path, actor_key=future.key)
    if result.path.exists():
        actor.outlast_worker().result()
    weakref.finalize(result, _remove_after_pending_tasks, result.path, future)
    return result, actor.counts


@dataclass(frozen=True)
class StoredResult:
    """The rows of a query that has run, which any process can read while the original lasts."""

    path: Path
    actor_key: Any = None  # of the `_ResultFile`, if that is on a cluster
    owner: Any = field(default=None, compare=False)  # the `_ResultFile`, if that is here

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredResult, (self.path, self.actor_key)

    def read(self, fields: Sequence[str], rows: slice) -> pa.Table:
        """Return some rows of these columns, from the file or from the worker that can see it."""
        if self.path.exists():
            return _scan(self.path).read(fields, rows)
        if self.actor_key is not None:
            from distributed import Actor, Future, get_client

            client = get_client()
            for address in client.who_has([Future(self.actor_key, client)])[self.actor_key]:
                return Actor(_ResultFile, address, self.actor_key).read(fields, rows).result()
        raise ClusterError(
            "The result of the LazyFrame is out of reach, since the worker or process that ran it "
            "has gone. Repeat the call, or write the result with sink_parquet and pass its path."
        )


class _ResultFile:
    """Streams a query's rows into a Parquet file, which is removed together with this object.

    On a cluster it is a Dask actor, and so can serve the workers of other machines.
    """

    path: Path = Path()  # an actor shows only those attributes that its class has
    counts: RowCounts = RowCounts(0, {})

    def __init__(self, query: Query, block_rows: int) -> None:
        parent = dask.config.get("temporary-directory", None)
        folder = Path(tempfile.mkdtemp(prefix="daskem-", dir=parent)).resolve()
        self.path = folder / "rows.parquet"
        self._remove: weakref.finalize[..., Any] = weakref.finalize(self, _remove, self.path)
        try:
            query.frame.sink_parquet(
                self.path, compression="lz4", statistics=False, row_group_size=block_rows
            )
        except BaseException:
            self._remove()  # now, since the error's traceback keeps this object
            raise
        self.counts = _scan(self.path).count()

    def outlast_worker(self) -> None:
        """Keep the file if this worker shuts down, for a client that sees it and will remove it."""
        from distributed import get_worker

        self._remove.detach()
        self._remove = weakref.finalize(self, _remove_unless_closing, self.path, get_worker())

    def read(self, fields: Sequence[str], rows: slice) -> pa.Table:
        """Return some rows of these columns."""
        return _scan(self.path).read(fields, rows)


def _scan(path: Path) -> Query:
    """Return the query that reads a stored result."""
    import polars as pl

    return Query(pl.scan_parquet(path, glob=False, hive_partitioning=False))


def _remove(path: Path) -> None:
    """Remove a stored result with its folder, if this machine has them."""
    shutil.rmtree(path.parent, ignore_errors=True)


def _remove_unless_closing(path: Path, worker: "Worker") -> None:
    """Remove a stored result that its client has released, but not one whose worker is leaving."""
    from distributed import Status

    if worker.status in (Status.running, Status.paused):
        _remove(path)


def _remove_after_pending_tasks(path: Path, actor: "Future") -> None:
    """Remove a result from a cluster once the tasks that its client has submitted so far are done.

    After `persist`, tasks still read the result although the client has dropped their input.
    """
    client: Any = actor.client
    states = list(client.futures.values())
    remove_file = weakref.finalize(actor, _remove, path)  # also if this process exits before then

    def is_in_use() -> bool:
        """Return whether any of those tasks is still to finish."""
        return client.status == "running" and any(state.status == "pending" for state in states)

    def remove() -> None:
        """Release the actor, and remove the file that it leaves if its worker has gone."""
        actor.release()
        remove_file()

    async def remove_later() -> None:
        """Wait in the client's event loop, and then remove the result."""
        while is_in_use():
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
        remove()

    if is_in_use():
        client.loop.add_callback(remove_later)
    else:
        remove()

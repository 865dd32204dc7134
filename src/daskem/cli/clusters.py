"""Where a command runs."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.client import AllExit

from daskem.cli.options import Running
from daskem.cli.outcomes import handling
from daskem.engine.schedulers import active_scheduler
from daskem.errors import ArgumentError, ClusterError

_TIMEOUT, _DASKS_OWN = "5s", "30s"


@contextmanager
def connected(running: Running) -> Iterator[None]:
    if running.workers and running.scheduler:
        raise ArgumentError("Give --workers or --scheduler, and not both.")
    configured = dask.config.get("scheduler-address", None) or dask.config.get(
        "scheduler-file", None
    )
    with ExitStack() as stack:
        if running.workers:
            cluster = stack.enter_context(_local_cluster(running.workers))
            client = Client(cluster, set_as_default=False)
        elif address := running.scheduler or configured:
            client = _client(address)
        else:
            yield
            return
        stack.callback(client.close)
        logging.getLogger("asyncio").addFilter(_worth_logging)
        with client.as_current():
            if not client.nthreads():
                print("waiting for workers", file=sys.stderr, flush=True)
                client.wait_for_workers(1)
            active_scheduler()  # checks the installs before any data is opened
            yield


def _worth_logging(record: logging.LogRecord) -> bool:
    """An interrupted `Client.gather` may leave a task behind, whose traceback says nothing."""
    return not (record.exc_info and isinstance(record.exc_info[1], AllExit))


def _local_cluster(n_workers: int) -> LocalCluster:
    # A terminal sends Ctrl-C to the workers too. They inherit this, and wait to be closed.
    with handling(signal.SIGINT, signal.SIG_IGN):
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=max(CPU_COUNT // n_workers, 1),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,  # a task's error reaches the client in any case
        )


def _client(address: str) -> Client:
    is_file = Path(address).is_file()
    if not is_file and ":" not in address:
        raise ClusterError(
            f"{address} is no scheduler file, and no address such as tcp://host:8786."
        )
    timeout = dask.config.get("distributed.comm.timeouts.connect")
    where = {"scheduler_file" if is_file else "address": address}
    try:
        with dask.config.set({"scheduler-address": None}):
            timeout = _TIMEOUT if timeout == _DASKS_OWN else timeout
            return Client(**where, timeout=timeout, set_as_default=False)
    except (LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a scheduler at {address} ({error}). Check --scheduler and Dask's TLS "
            "settings, or leave it out to use this machine's threads."
        ) from None

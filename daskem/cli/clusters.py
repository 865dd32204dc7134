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

from daskem.cli.options import Running
from daskem.cli.outcomes import handling
from daskem.engine.compat import AllExit
from daskem.engine.schedulers import active_scheduler
from daskem.errors import ArgumentError, ClusterError
from daskem.redaction import remember_secrets

_TIMEOUT, _DASKS_OWN = "5s", "30s"
#: Dask's web pages ask for no key, and some of them stay on without the dashboard.
_NO_WEB_PAGES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def connected(running: Running) -> Iterator[None]:
    if running.workers and running.scheduler:
        raise ArgumentError("Give --workers or --scheduler, and not both.")
    configured = dask.config.get("scheduler-address", None) or dask.config.get(
        "scheduler-file", None
    )
    with ExitStack() as stack:
        if running.workers:
            stack.enter_context(dask.config.set(_NO_WEB_PAGES))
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
            active_scheduler().n_threads()  # waits, and checks the installs, before data is opened
            yield


def _worth_logging(record: logging.LogRecord) -> bool:
    """An interrupted `Client.gather` may leave a task behind, whose traceback says nothing."""
    return not (record.exc_info and isinstance(record.exc_info[1], AllExit))


def _local_cluster(n_workers: int) -> LocalCluster:
    """Start a cluster that answers only this process, since all local users can reach loopback."""
    # A terminal sends Ctrl-C to the workers too. They inherit this, and wait to be closed.
    with handling(signal.SIGINT, signal.SIG_IGN):
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=max(CPU_COUNT // n_workers, 1),
            host="127.0.0.1",
            security=True,  # TLS, with a temporary key that every connection must show
            protocol="tls://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or it would take port 8787
            silence_logs=logging.CRITICAL,  # a task's error reaches the client in any case
        )


def _client(address: str) -> Client:
    remember_secrets(address)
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

"""Connect a command to a Dask scheduler, or start a local cluster for it."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import dask
from dask.system import CPU_COUNT

from daskem.cli.dashboards import (
    DashboardAddress,
    announce_dashboard,
    dashboard_to_start,
    web_pages,
)
from daskem.cli.options import ClusterOptions
from daskem.cli.outcomes import Outcome, signal_handler
from daskem.engine.compat import is_abandoned_gather
from daskem.engine.schedulers import active_scheduler
from daskem.errors import ArgumentError, ClusterError
from daskem.redaction import remember_secrets

if TYPE_CHECKING:  # a command that runs on threads does not wait for this import
    from distributed import Client, LocalCluster

_DASK_CONNECT_TIMEOUT = "30s"
_CONNECT_TIMEOUT = "5s"  # replaces Dask's default, so that a mistyped address fails soon


@contextmanager
def connect(options: ClusterOptions, outcome: Outcome) -> Iterator[None]:
    """Compute on --workers, on --scheduler or on a configured scheduler, or else on threads."""
    if options.workers and options.scheduler:
        raise ArgumentError("Give --workers or --scheduler, and not both.")
    address = (
        options.scheduler
        or dask.config.get("scheduler-address", None)
        or dask.config.get("scheduler-file", None)
    )
    dashboard = dashboard_to_start(options, has_scheduler=bool(address))
    with ExitStack() as stack:
        if options.workers:
            from distributed import Client

            stack.enter_context(dask.config.set(web_pages(dashboard)))
            cluster = stack.enter_context(_local_cluster(options.workers, dashboard))
            client = Client(cluster, set_as_default=False)
        elif address:
            client = _open_client(address)
        else:
            yield
            return
        stack.callback(client.close)
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        with client.as_current():
            if not client.nthreads():
                print("waiting for workers", file=sys.stderr, flush=True)
            active_scheduler().n_threads()  # waits, and checks the installs, before data is opened
            if dashboard or options.dashboard:
                announce_dashboard(client, dashboard, outcome)
            yield


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Return False for the useless traceback of a task that an interrupted `gather` left behind."""
    return not (record.exc_info and is_abandoned_gather(record.exc_info[1]))


def _local_cluster(n_workers: int, dashboard: DashboardAddress | None) -> "LocalCluster":
    """Start a cluster that answers only this process, since all local users can reach loopback."""
    from distributed import LocalCluster

    # A scheduler always has a web server, which would take port 8787 if it were given no address.
    web_server = {
        "dashboard": bool(dashboard),
        "dashboard_address": str(dashboard or DashboardAddress()),
    }
    # A terminal sends Ctrl-C to the workers too. They inherit this, and wait to be closed.
    with signal_handler(signal.SIGINT, signal.SIG_IGN):
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=max(CPU_COUNT // n_workers, 1),
            host="127.0.0.1",
            security=True,  # TLS, with a temporary key that every connection must show
            protocol="tls://",
            dashboard_address=None,
            scheduler_kwargs=web_server,
            silence_logs=logging.CRITICAL,  # a task's error reaches the client in any case
        )


def _open_client(address: str) -> "Client":
    """Return a client of the scheduler at an address, or of the one that a scheduler file names."""
    from distributed import Client

    remember_secrets(address)
    is_file = Path(address).is_file()
    if not is_file and ":" not in address:
        raise ClusterError(
            f"{address} is neither a scheduler file nor an address such as tcp://host:8786. Check "
            "--scheduler."
        )
    timeout = dask.config.get("distributed.comm.timeouts.connect")
    if timeout == _DASK_CONNECT_TIMEOUT:
        timeout = _CONNECT_TIMEOUT
    location = {"scheduler_file" if is_file else "address": address}
    try:
        with dask.config.set({"scheduler-address": None}):
            return Client(**location, timeout=timeout, set_as_default=False)
    except (LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a scheduler at {address} ({error}). Check --scheduler and Dask's TLS "
            "settings, or leave it out to use this machine's threads."
        ) from None

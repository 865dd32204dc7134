"""The flags --dashboard and --dashboard-address: which pages a command serves, and where."""

import ipaddress
import re
import socket
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self
from urllib.parse import urljoin

from daskem.cli.options import ClusterOptions
from daskem.cli.outcomes import Outcome
from daskem.errors import ArgumentError
from daskem.redaction import redact

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK = "127.0.0.1"
_ALL_INTERFACES = "0.0.0.0"
_ADDRESS = re.compile(r"(?:(?P<host>[\w.-]*):)?(?P<port>\d{1,5})", re.ASCII)
_MAX_PORT = 65535


@dataclass(frozen=True)
class DashboardAddress:
    """Where the scheduler of --workers serves its pages."""

    host: str = _LOOPBACK
    port: int = 0  # 0 takes any free port

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read --dashboard-address. Unlike in Dask, a port without a host stays on loopback."""
        match = _ADDRESS.fullmatch(text)
        if not match or int(match["port"]) > _MAX_PORT:
            raise ArgumentError(
                "--dashboard-address must be a port such as 8787, or a host name or IPv4 address "
                f"with a port such as 127.0.0.1:8787, but is {text!r}."
            )
        return cls(match["host"] or _LOOPBACK, int(match["port"]))

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def dashboard_to_start(options: ClusterOptions, *, has_scheduler: bool) -> DashboardAddress | None:
    """Return where the cluster of --workers is to serve a dashboard, if the flags ask for one."""
    if options.dashboard_address is None:
        if options.dashboard and not (options.workers or has_scheduler):
            raise ArgumentError(
                "--dashboard needs a Dask cluster, and threads have none. Add --workers N, or "
                "--scheduler ADDRESS."
            )
        return DashboardAddress() if options.dashboard and options.workers else None
    if not options.workers:
        raise ArgumentError(
            "--dashboard-address applies only to the cluster that --workers starts. Add --workers "
            "N, or use --dashboard to print the address of a running scheduler's dashboard."
        )
    address = DashboardAddress.parse(options.dashboard_address)
    try:  # with any port, since Dask takes another one if the given one is in use
        socket.create_server((address.host, 0)).close()
    except (OSError, TypeError) as error:  # the latter for a name that no host can have
        raise ArgumentError(
            f"--dashboard-address names the host {address.host}, but this machine cannot listen "
            f"there ({error}). Give one of its own addresses, or only a port."
        ) from None
    return address


def web_pages(dashboard: DashboardAddress | None) -> dict[str, list[str]]:
    """Return Dask's settings for the pages of --workers.

    Dask's pages ask for no key, and some stay on without its dashboard. Those with logs, with call
    stacks and with a proxy to the workers are left out even if a dashboard is asked for.
    """
    return {
        "distributed.scheduler.http.routes": ["distributed.http.statics"] if dashboard else [],
        "distributed.worker.http.routes": [],
    }


def announce_dashboard(
    client: "Client", started: DashboardAddress | None, outcome: Outcome
) -> None:
    """Print and report the address of daskem's page, or else warn that there is none.

    `started` is where this command serves the dashboard, or None for another's scheduler.
    """
    if started and not started.is_loopback:
        outcome.warn(
            f"The dashboard has no login, so everyone who can reach {started.host} can read it. "
            "To keep it to this machine, give --dashboard-address only a port."
        )
    try:
        link = _open_page(client, started)
        problem = "The scheduler serves no web pages"
    except Exception as error:
        link, problem = "", f"The dashboard failed to start ({error})"
    outcome.report["dashboard"] = link or None
    if link:
        print(f"dashboard: {link}", file=sys.stderr, flush=True)
    else:
        outcome.warn(f"{problem}, so the command runs without a dashboard.")


def _open_page(client: "Client", started: DashboardAddress | None) -> str:
    """Let the scheduler serve daskem's page, and return its URL, or "" if it serves no pages."""
    from distributed.utils import format_dashboard_link

    from daskem.display.dashboard import has_dashboard, install_page, page_link

    if not client.run_on_scheduler(has_dashboard):
        return ""
    install_page(client)
    if started is None:
        return redact(page_link(client))
    # Dask's own link would name the scheduler's host, which is always loopback.
    host = socket.gethostname() if started.host == _ALL_INTERFACES else started.host
    port = client.scheduler_info()["services"]["dashboard"]
    return str(urljoin(format_dashboard_link(host, port), "daskem"))

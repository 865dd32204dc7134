"""The page at /daskem on Dask's dashboard. Clients send events, and the scheduler serves them."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urljoin
from weakref import WeakSet

import dask
from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from daskem.display.events import ProgressEvent
from daskem.display.pages import render
from daskem.display.progress import Display

_TOPIC = "daskem"
_MAX_ENDED_FITS = 20  # a scheduler may live for months
# A scheduler that is busy or gone must not hold up the other displays, or the end of a fit.
_TIMEOUT_SECONDS = 2
_PAUSE_AFTER_FAILURE_SECONDS = 10

_logger = logging.getLogger(__name__)
_clients_with_plugin: WeakSet[Client] = WeakSet()


def has_dashboard() -> bool:
    """Return whether Dask is configured to let a scheduler serve any pages."""
    return bool(dask.config.get("distributed.scheduler.http.routes"))


def page_link(client: Client) -> str:
    """Return the URL of daskem's page on a client's dashboard, or "" if it has none."""
    try:
        return urljoin(client.dashboard_link, "daskem") if client.dashboard_link else ""
    except Exception:
        _logger.debug("The dashboard has no address", exc_info=True)
        return ""


def install_page(client: Client) -> None:
    """Let a client's scheduler serve the page, unless it already does."""
    if client not in _clients_with_plugin:
        client.register_plugin(DashboardPlugin())
        _clients_with_plugin.add(client)


class DashboardFeed(Display):
    """The display that sends a fit's events to the scheduler."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._paused_until = 0.0

    def redraw(self, event: ProgressEvent) -> None:
        """Send an event to the scheduler's plugin. After a failure, pause all but the last one."""
        if event.is_running and time.monotonic() < self._paused_until:
            return
        client = self._client
        message = vars(event) | {"client": client.id}
        try:
            install_page(client)
            log_event = client.scheduler.log_event
            client.sync(log_event, topic=_TOPIC, msg=message, callback_timeout=_TIMEOUT_SECONDS)
        except Exception:
            _logger.debug("The dashboard missed an event", exc_info=True)
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS


@dataclass(frozen=True)
class _Received:
    """An event on the scheduler, with its sender and its time of arrival."""

    event: ProgressEvent
    client: str
    time: float  # by the scheduler's monotonic clock, since the client's clock may differ

    def as_of_now(self) -> ProgressEvent:
        """Return the event with the time since its arrival added, in which nothing was heard."""
        return self.event.after_silence(time.monotonic() - self.time)


class DashboardPlugin(SchedulerPlugin):
    """Keeps the latest event of each recent fit on the scheduler, and serves the page."""

    name = _TOPIC
    idempotent = True

    def __init__(self) -> None:
        self._latest: dict[str, _Received] = {}  # by the fit's id, the most recent last

    async def start(self, scheduler: Scheduler) -> None:
        """Add the page to the scheduler's web server."""
        if has_dashboard():
            routes: Any = [(r"(?:/.*)?/daskem/?", _Page, {"plugin": self})]  # under any prefix
            scheduler.http_application.add_application(web.Application(routes))

    def log_event(self, topic: str, msg: Any) -> None:
        """Take an event that a `DashboardFeed` has sent."""
        if topic == _TOPIC:
            fields = dict(msg)
            client = fields.pop("client")
            self._store(ProgressEvent(**fields), client)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """End the running fits of a client that has gone."""
        for received in list(self._latest.values()):
            if received.event.is_running and received.client == client:
                event = received.as_of_now()
                end_time = event.start_time + event.elapsed_seconds
                self._store(replace(event, state="lost its client", end_time=end_time), client)

    def fits(self) -> list[ProgressEvent]:
        """Return how each fit stands: the running ones by their start, then the rest by their end.

        In both groups the latest comes first.
        """
        events = [received.as_of_now() for received in self._latest.values()]
        return sorted(events, key=lambda e: (not e.is_running, -(e.end_time or e.start_time)))

    def _store(self, event: ProgressEvent, client: str) -> None:
        """Keep an event as the latest of its fit, and forget the fits that ended longest ago."""
        last = self._latest.get(event.fit_id)
        if last and event.is_running and not last.event.is_running:  # it was overtaken on its way
            return
        self._latest.pop(event.fit_id, None)
        self._latest[event.fit_id] = _Received(event, client, time.monotonic())
        ended = [fit_id for fit_id, each in self._latest.items() if not each.event.is_running]
        for fit_id in ended[:-_MAX_ENDED_FITS]:
            del self._latest[fit_id]


class _Page(web.RequestHandler):
    """Answers requests for the page."""

    def initialize(self, plugin: DashboardPlugin) -> None:
        """Take the plugin that knows the fits."""
        self._plugin = plugin

    def get(self) -> None:
        """Write a card for each fit."""
        self.set_header("Cache-Control", "no-store")
        self.write(render("dashboard.html", fits=self._plugin.fits()))

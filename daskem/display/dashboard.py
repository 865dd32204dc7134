"""The page at /daskem on Dask's dashboard. Clients send events, and the scheduler serves them."""

import logging
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin
from weakref import WeakSet

import dask
from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from daskem.display.events import ProgressEvent
from daskem.display.pages import render
from daskem.display.progress import ThrottledDisplay

_TOPIC = "daskem"
_MAX_ENDED_FITS = 20  # a scheduler may live for months
# A scheduler that is busy or gone must not slow a fit down.
_TIMEOUT_SECONDS = 2
_PAUSE_AFTER_FAILURE_SECONDS = 30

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


class DashboardFeed(ThrottledDisplay):
    """The display that sends a fit's events to the scheduler. No failure here reaches the fit."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def send(self, event: ProgressEvent) -> None:
        """Send an event to the scheduler's plugin. After a failure, log it and pause."""
        client = self._client
        message = vars(event) | {"client": client.id}
        try:
            if client not in _clients_with_plugin:
                client.register_plugin(DashboardPlugin())
                _clients_with_plugin.add(client)
            log_event = client.scheduler.log_event
            client.sync(log_event, topic=_TOPIC, msg=message, callback_timeout=_TIMEOUT_SECONDS)
        except Exception:
            _logger.debug("The dashboard missed an event", exc_info=True)
            self.pause(_PAUSE_AFTER_FAILURE_SECONDS)


class DashboardPlugin(SchedulerPlugin):
    """Keeps the latest event of each recent fit on the scheduler, and serves the page."""

    name = _TOPIC
    idempotent = True

    def __init__(self) -> None:
        self._events: dict[str, ProgressEvent] = {}  # by the fit's id, the most recent last
        self._clients: dict[str, str] = {}  # by the fit's id

    async def start(self, scheduler: Scheduler) -> None:
        """Add the page to the scheduler's web server."""
        if has_dashboard():
            routes: Any = [(r"(?:/.*)?/daskem/?", _Page, {"plugin": self})]  # under any prefix
            scheduler.http_application.add_application(web.Application(routes))

    def log_event(self, topic: str, msg: Any) -> None:
        """Take an event that a `DashboardFeed` has sent."""
        if topic == _TOPIC:
            fields = dict(msg)
            self._clients[fields["fit_id"]] = fields.pop("client")
            self._store(ProgressEvent(**fields))

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        """End the running fits of a client that has gone."""
        for event in list(self._events.values()):
            if event.is_running and self._clients[event.fit_id] == client:
                self._store(replace(event, state="lost its client"))

    def fits(self) -> list[ProgressEvent]:
        """Return the latest event of each fit: the running ones first, and the newest first."""
        return sorted(self._events.values(), key=lambda e: (not e.is_running, -e.start_time))

    def _store(self, event: ProgressEvent) -> None:
        """Keep an event as the latest of its fit, and forget the fits that ended longest ago."""
        self._events.pop(event.fit_id, None)
        self._events[event.fit_id] = event
        ended = [fit_id for fit_id, latest in self._events.items() if not latest.is_running]
        for fit_id in ended[:-_MAX_ENDED_FITS]:
            del self._events[fit_id], self._clients[fit_id]


class _Page(web.RequestHandler):
    """Answers requests for the page."""

    def initialize(self, plugin: DashboardPlugin) -> None:
        """Take the plugin that knows the fits."""
        self._plugin = plugin

    def get(self) -> None:
        """Write a card for each fit."""
        self.set_header("Cache-Control", "no-store")
        self.write(render("dashboard.html", fits=self._plugin.fits()))

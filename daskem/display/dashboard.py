"""The page at /daskem on Dask's dashboard. Clients send it news, and the scheduler serves it."""

import logging
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin
from weakref import WeakSet

import dask
from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from daskem.display.events import RUNNING, ProgressEvent
from daskem.display.pages import render
from daskem.display.progress import Paced

_TOPIC = "daskem"
_RECENT = 20  # fits that have ended
_PATIENCE, _RESPITE = 2, 30  # seconds to wait for the scheduler, and to leave it alone after that

_log = logging.getLogger(__name__)
_installed: WeakSet[Client] = WeakSet()


def serves_pages() -> bool:
    return bool(dask.config.get("distributed.scheduler.http.routes"))


def page_link(client: Client) -> str:
    try:
        return urljoin(client.dashboard_link, "daskem") if client.dashboard_link else ""
    except Exception:
        _log.debug("The dashboard has no address", exc_info=True)
        return ""


class Feed(Paced):
    """No failure here may reach the fit."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def send(self, news: ProgressEvent) -> None:
        client, message = self._client, vars(news) | {"client": self._client.id}
        try:
            if client not in _installed:
                client.register_plugin(Board())
                _installed.add(client)
            log = client.scheduler.log_event
            client.sync(log, topic=_TOPIC, msg=message, callback_timeout=_PATIENCE)
        except Exception:
            _log.debug("The dashboard missed some news", exc_info=True)
            self.due = time.monotonic() + _RESPITE


class Board(SchedulerPlugin):
    name = _TOPIC
    idempotent = True

    def __init__(self) -> None:
        self._fits: dict[
            str, tuple[str, ProgressEvent]
        ] = {}  # with their clients, the latest news last

    async def start(self, scheduler: Scheduler) -> None:
        if not serves_pages():
            return
        routes: Any = [(r"(?:/.*)?/daskem/?", _Page, {"board": self})]  # under any prefix
        scheduler.http_application.add_application(web.Application(routes))

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == _TOPIC:
            news = ProgressEvent(**{name: value for name, value in msg.items() if name != "client"})
            self._keep(msg["client"], news)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for owner, news in list(self._fits.values()):
            if owner == client and news.state == RUNNING:
                self._keep(owner, replace(news, state="lost its client"))

    def fits(self) -> list[ProgressEvent]:
        """Return those that run, and then the rest, the latest first."""
        known = (news for _, news in self._fits.values())
        return sorted(known, key=lambda news: (news.state != RUNNING, -news.began))

    def _keep(self, client: str, news: ProgressEvent) -> None:
        self._fits.pop(news.key, None)
        self._fits[news.key] = client, news
        for key in [key for key, (_, each) in self._fits.items() if each.state != RUNNING][
            :-_RECENT
        ]:
            del self._fits[key]


class _Page(web.RequestHandler):
    def initialize(self, board: Board) -> None:
        self._board = board

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.write(render("dashboard.html", fits=self._board.fits()))

"""Times a fit's passes, and tells each display."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from daskem.display.dashboard import Feed, page_link, serves_pages
from daskem.display.events import FitStatus, ProgressEvent
from daskem.display.progress import Display, progress_display
from daskem.engine.schedulers import active_client, one_span


class Monitor:
    def __init__(self, title: str = "", displays: Sequence[Display] = ()) -> None:
        self._news, self._displays = ProgressEvent(title), displays
        self._began, self._last, self._ending = time.perf_counter(), 0.0, ""
        self._tell(self._news)  # files are parsed and steps fitted before the first pass

    def show(self, n_passes: int, n_rows: int, standing: FitStatus) -> None:
        """Tell how things stand before the first pass, and after each."""
        last, self._last, self._ending = self._last, time.perf_counter(), standing.ending
        speed = n_rows / (self._last - last) if last else 0.0
        self._tell(replace(self._news.after(n_passes, standing), n_rows=n_rows, speed=speed))

    def advance(self, n_rows: int) -> None:
        for display in self._displays:
            display.advance(n_rows)

    def end(self, state: str = "") -> None:
        self._tell(replace(self._news, state=state or self._ending))

    def _tell(self, news: ProgressEvent) -> None:
        self._news = replace(news, seconds=time.perf_counter() - self._began)
        for display in self._displays:
            display.tell(self._news)


@contextmanager
def monitoring(
    name: str, verbose: bool, interval: int = 1, method: str = "fit"
) -> Iterator[Monitor]:
    """Follow a fit of the estimator so named. On a cluster, its tasks form one span."""
    with ExitStack() as stack:
        link, feeds = "", []
        if client := active_client():
            stack.enter_context(one_span(f"{name}.{method}"))
            link, feeds = page_link(client) if serves_pages() else "", [Feed(client)]
        own = stack.enter_context(progress_display(verbose, interval, link))
        monitor = Monitor(name, [*feeds, own])
        try:
            yield monitor
        except KeyboardInterrupt:
            monitor.end("interrupted")
            raise
        except Exception as error:
            # Its message may quote the data, and others can read a dashboard.
            monitor.end(f"failed with {type(error).__name__}")
            raise
        monitor.end()

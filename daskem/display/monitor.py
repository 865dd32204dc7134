"""Follow a fit: time its passes, and keep all its displays up to date."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from daskem.display.events import FitStatus, ProgressEvent
from daskem.display.progress import Display, progress_display
from daskem.engine.schedulers import active_client, shared_span


class Monitor:
    """Turns each status of a fit into a `ProgressEvent`, and gives that to its displays."""

    def __init__(self, title: str, displays: Sequence[Display]) -> None:
        self._displays = displays
        self._start_time = time.perf_counter()
        self._last_pass_time: float | None = None
        self._final_state = ""
        self._publish(ProgressEvent(title))  # files are parsed and steps fitted before any pass

    def show(self, n_passes: int, n_rows: int, status: FitStatus) -> None:
        """Show how the fit stands. Call this before the first pass, and after each."""
        now = time.perf_counter()
        speed = 0.0 if self._last_pass_time is None else n_rows / (now - self._last_pass_time)
        self._last_pass_time = now
        self._final_state = status.final_state
        event = self._event.after_pass(n_passes, status)
        self._publish(replace(event, n_rows=n_rows, rows_per_second=speed))

    def advance(self, n_rows: int) -> None:
        """Count some more rows of the current pass as done."""
        for display in self._displays:
            display.advance(n_rows)

    def end(self, state: str = "") -> None:
        """Show that the fit has ended: in this state, or else as its last status said."""
        self._publish(replace(self._event, state=state or self._final_state))

    def _publish(self, event: ProgressEvent) -> None:
        """Add the elapsed time to an event, keep it as the latest, and give it to each display."""
        self._event = replace(event, elapsed_seconds=time.perf_counter() - self._start_time)
        for display in self._displays:
            display.update(self._event)


@contextmanager
def monitor_fit(
    name: str, verbose: bool, interval: int = 1, method: str = "fit"
) -> Iterator[Monitor]:
    """Yield the monitor for a call of an estimator's method, and show how that call ends.

    A log shows every `interval`-th iteration. On a cluster, the call's tasks form one span, and the
    dashboard follows it even without `verbose`.
    """
    with ExitStack() as stack:
        displays: list[Display] = []
        link = ""
        if client := active_client():
            from daskem.display.dashboard import DashboardFeed, has_dashboard, page_link

            stack.enter_context(shared_span(f"{name}.{method}"))
            displays.append(DashboardFeed(client))
            link = page_link(client) if has_dashboard() else ""
        displays.append(stack.enter_context(progress_display(verbose, interval, link)))
        monitor = Monitor(name, displays)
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

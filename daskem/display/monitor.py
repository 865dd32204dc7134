"""Follow a fit: time its passes, and keep all its displays up to date."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace

from daskem.display.events import FitStatus, ProgressEvent
from daskem.display.names import current_name
from daskem.display.progress import Display, progress_display
from daskem.engine.schedulers import active_client, shared_span
from daskem.engine.work_meter import WorkMeter, measuring_work, receiving_counts

_SECONDS_BETWEEN_REDRAWS = 0.5
_MAX_SECONDS_FOR_REDRAW = 3  # that a fit waits at its end for a display that hangs

_logger = logging.getLogger(__name__)


class Monitor:
    """Turns each status of a fit into a `ProgressEvent`, and gives that to its displays.

    A thread redraws the displays at a steady rate, so they go on during a pass, and the fit does
    not wait for them. No error of a display reaches the fit.
    """

    def __init__(self, title: str, displays: Sequence[Display], meter: WorkMeter) -> None:
        self._displays = displays
        self._meter = meter
        self._event = ProgressEvent(title, name=current_name())
        self._start_time = time.perf_counter()
        self._last_pass_time: float | None = None
        self._final_state = "finished"
        self._has_ended = threading.Event()
        # A notebook's kernel finds the cell that a thread writes to in the thread's context.
        self._thread = threading.Thread(
            target=copy_context().run, args=[self._keep_redrawing], name="daskem-progress"
        )
        self._thread.daemon = True

    def start(self) -> None:
        """Draw the displays, and keep doing so. Files are parsed and steps fitted before a pass."""
        if self._displays:
            self._redraw()
            self._thread.start()

    def show(self, n_passes: int, n_rows: int, status: FitStatus) -> None:
        """Show how the fit stands. Call this before the first pass, and after each."""
        if not self._displays:
            return
        now = time.perf_counter()
        speed = self._event.rows_per_second
        if self._last_pass_time is not None and n_passes > self._event.n_passes:
            speed = n_rows / (now - self._last_pass_time)
        self._last_pass_time = now
        self._final_state = status.final_state
        self._meter.note_work()
        event = self._event.after_pass(n_passes, status)
        self._event = replace(event, n_rows=n_rows, rows_per_second=speed)
        self._tell_each(lambda display: display.after_pass(self._event))

    def show_winner(self, winner: str, status: FitStatus, history: Sequence[float]) -> None:
        """Show the sentence that names a search's winner, with its status and its objectives."""
        self._final_state = status.final_state
        self._event = self._event.with_winner(winner, status, history)

    def end(self, state: str = "") -> None:
        """Show that the fit has ended: in this state, or else as its last status said."""
        self._has_ended.set()
        if self._thread.is_alive():
            self._thread.join(_MAX_SECONDS_FOR_REDRAW)
        self._event = replace(self._event, state=state or self._final_state, end_time=time.time())
        self._redraw()

    def _keep_redrawing(self) -> None:
        """Redraw the displays until the fit ends."""
        while not self._has_ended.wait(_SECONDS_BETWEEN_REDRAWS):
            self._redraw()

    def _redraw(self) -> None:
        """Give each display the latest event, with the clocks and the counts as they are now."""
        step, share_done = self._meter.progress()
        event = replace(
            self._event,
            elapsed_seconds=time.perf_counter() - self._start_time,
            silent_seconds=self._meter.silent_seconds,
            step=step,
            share_done=share_done,
        )
        self._tell_each(lambda display: display.redraw(event))

    def _tell_each(self, tell: Callable[[Display], None]) -> None:
        """Call a function with each display, even if it fails for some."""
        for display in self._displays:
            with _ignoring_errors():
                tell(display)


@contextmanager
def monitor_fit(
    title: str, verbose: bool, interval: int = 1, method: str = "fit"
) -> Iterator[Monitor]:
    """Yield the monitor for a call of an estimator's method, and show how that call ends.

    A log shows every `interval`-th iteration. On a cluster, the call's tasks form one span, and the
    dashboard follows it even without `verbose`.
    """
    with ExitStack() as stack:
        displays: list[Display] = []
        link = ""
        if client := active_client():
            stack.enter_context(shared_span(f"{title}.{method}", current_name()))
            with _ignoring_errors():
                from daskem.display.dashboard import DashboardFeed, has_dashboard, page_link

                displays.append(DashboardFeed(client))
                stack.enter_context(receiving_counts(client))
                link = page_link(client) if has_dashboard() else ""
        if verbose:
            opened = ExitStack()
            stack.callback(_ignoring_errors()(opened.close))
            with _ignoring_errors():
                displays.insert(0, opened.enter_context(progress_display(True, interval, link)))
        meter = WorkMeter()
        if displays:
            stack.enter_context(measuring_work(meter))
        monitor = Monitor(title, displays, meter)
        try:
            with _ignoring_errors():
                monitor.start()
            yield monitor
        except BaseException as error:
            # An error's message may quote the data, and others can read a dashboard.
            is_error = isinstance(error, Exception)
            monitor.end(f"failed with {type(error).__name__}" if is_error else "interrupted")
            raise
        monitor.end()


@contextmanager
def _ignoring_errors() -> Iterator[None]:
    """Log a display's error for debugging, and go on."""
    try:
        yield
    except Exception:
        _logger.debug("A display of progress failed", exc_info=True)

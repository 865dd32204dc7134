"""Show progress: as a bar on a terminal, as a card in a notebook, and as plain lines elsewhere."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from daskem.display.events import ProgressEvent
from daskem.display.pages import render

_MIN_SECONDS_BETWEEN_EVENTS = 0.2  # nobody could read them faster


class Display:
    """The base of all displays of progress. By itself it shows nothing."""

    def update(self, event: ProgressEvent) -> None:
        """Show how a fit stands: before its first pass, after each, and at its end."""
        if not event.is_running:
            return
        speed = event.rows_per_second
        self.start(None if speed else "reading", event.n_rows)
        if speed:
            line = f"pass {event.n_passes}, {event.description}, {speed:,.0f} rows/s"
            self.log(line, event.iteration)
        elif event.n_passes > 1:
            self.log(f"resuming after pass {event.n_passes}")

    def start(self, label: str | None, n_rows: int) -> None:
        """Start counting progress through `n_rows` rows, under a new label or the last one."""

    def log(self, line: str, iteration: int = 0) -> None:
        """Show a line of text about this iteration."""

    def advance(self, n_rows: int) -> None:
        """Count `n_rows` more of the rows announced by `start` as done."""


class _Log(Display):
    """Prints the line of every `interval`-th iteration to standard error."""

    def __init__(self, interval: int) -> None:
        self._interval = interval

    def log(self, line: str, iteration: int = 0) -> None:
        """Print the line if this iteration is a multiple of the interval."""
        if iteration % self._interval == 0:
            print(line, file=sys.stderr, flush=True)


class _TerminalBar(Display):
    """A progress bar. It pulses until rows are reported, as those done on a cluster never are."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("reading", total=None)
        self._n_rows = 0

    def start(self, label: str | None, n_rows: int) -> None:
        """Empty the bar, which now stands for `n_rows` rows."""
        self._n_rows = n_rows
        self._bar.update(self._task, description=label, completed=0)

    def log(self, line: str, iteration: int = 0) -> None:
        """Show the line as the bar's label."""
        self._bar.update(self._task, description=line)

    def advance(self, n_rows: int) -> None:
        """Move the bar on by `n_rows` rows."""
        # The bar stays short of its total, since rich stops the clock of a finished task.
        self._bar.update(self._task, total=self._n_rows + 1, advance=n_rows)


class ThrottledDisplay(Display, ABC):
    """A display that skips events which come too fast, but never a fit's last one."""

    def __init__(self) -> None:
        self._next_time = 0.0

    def update(self, event: ProgressEvent) -> None:
        """Send an event, unless the fit is still running and the display is paused."""
        if not event.is_running or time.monotonic() >= self._next_time:
            self.pause(_MIN_SECONDS_BETWEEN_EVENTS if event.curve else 0)
            self.send(event)

    def pause(self, seconds: float) -> None:
        """Skip the events of a running fit for the next `seconds`."""
        self._next_time = time.monotonic() + seconds

    @abstractmethod
    def send(self, event: ProgressEvent) -> None:
        """Show an event that is not skipped."""


class _NotebookCard(ThrottledDisplay):
    """A notebook's output that replaces itself. It needs no widgets, and stays when saved."""

    def __init__(self, link: str) -> None:
        super().__init__()
        self._link = link
        self._output: Any = None

    def send(self, event: ProgressEvent) -> None:
        """Show the event as a card, which replaces the one before."""
        from IPython.display import display

        bundle = {
            "text/html": render("notebook.html", event=event, link=self._link),
            "text/plain": f"{event.state}: pass {event.n_passes}, {event.description}",
        }
        if self._output is None:
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)


@contextmanager
def progress_display(verbose: bool, interval: int = 1, link: str = "") -> Iterator[Display]:
    """Yield the display that suits standard error, or a silent one unless `verbose`.

    A log shows every `interval`-th iteration, and a notebook's card has a `link` to the dashboard.
    """
    if not verbose:
        yield Display()
        return
    console = Console(stderr=True, highlight=False)
    if console.is_jupyter:
        yield _NotebookCard(link)
    elif console.is_terminal:
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(bar_width=12), TimeElapsedColumn(), text
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield _TerminalBar(bar)
    else:
        yield _Log(interval)

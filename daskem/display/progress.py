"""Show progress: as a bar on a terminal, as a card in a notebook, and as plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from daskem.display.events import ProgressEvent
from daskem.display.names import current_name
from daskem.display.pages import format_duration, render

_SECONDS_BETWEEN_LINES_IN_PASS = 60  # so that a night's log stays readable
_SECONDS_OF_NOTABLE_SILENCE = 5


class Display:
    """The base of all displays of progress. By itself it shows nothing.

    A fit calls `after_pass` and `redraw`. A command that writes rows calls the other methods.
    """

    def after_pass(self, event: ProgressEvent) -> None:
        """Take the event before a fit's first pass, or after any. The fit waits for this call."""
        speed = event.rows_per_second
        if speed:
            line = f"pass {event.n_passes}, {event.description}, {speed:,.0f} rows/s"
            self.log(line, event.iteration)
        elif event.n_passes > 1:
            self.log(f"resuming after pass {event.n_passes}")

    def redraw(self, event: ProgressEvent) -> None:
        """Show how a fit stands: at its start, then twice a second, and at its end."""

    def start(self, label: str, n_rows: int) -> None:
        """Start counting progress through `n_rows` rows."""

    def log(self, line: str, iteration: int = 0) -> None:
        """Show a line of text about this iteration."""

    def advance(self, n_rows: int) -> None:
        """Count `n_rows` more of the rows announced by `start` as done."""


class _Log(Display):
    """Prints the line of every `interval`-th iteration to standard error, after a `prefix`."""

    def __init__(self, interval: int, prefix: str) -> None:
        self._interval = interval
        self._prefix = prefix
        self._last_line_time = time.monotonic()
        self._was_stalled = False

    def log(self, line: str, iteration: int = 0) -> None:
        """Print the line if this iteration is a multiple of the interval."""
        self._last_line_time = time.monotonic()
        if iteration % self._interval == 0:
            # Two threads write here, and `print` would write the line and its end separately.
            sys.stderr.write(f"{self._prefix}{line}\n")
            sys.stderr.flush()

    def redraw(self, event: ProgressEvent) -> None:
        """Print a line each minute of a long pass, at each end of a stall, and for a winner."""
        if event.is_running:
            is_due = time.monotonic() - self._last_line_time >= _SECONDS_BETWEEN_LINES_IN_PASS
            if is_due or event.is_stalled != self._was_stalled:
                self.log(f"{event.shown_state}: {event.step_progress}, {_last_heard(event)}")
            self._was_stalled = event.is_stalled
        elif event.winner:
            self.log(event.winner)


class _TerminalBar(Display):
    """A progress bar, which stands for the current pass of a fit or for the rows to write."""

    def __init__(self, bar: Progress, prefix: str) -> None:
        self._bar = bar
        self._prefix = prefix
        self._task = bar.add_task("reading", total=None, prefix=prefix, note="")

    def start(self, label: str, n_rows: int) -> None:
        """Empty the bar, which now stands for `n_rows` rows."""
        # The bar stays short of its total, since rich stops the clock of a finished task.
        self._bar.update(self._task, description=label, completed=0, total=n_rows + 1)

    def log(self, line: str, iteration: int = 0) -> None:
        """Show the line as the bar's label."""
        self._bar.update(self._task, description=line)

    def advance(self, n_rows: int) -> None:
        """Move the bar on by `n_rows` rows."""
        self._bar.update(self._task, advance=n_rows)

    def redraw(self, event: ProgressEvent) -> None:
        """Show the share of the step and any silence. Print a winner, since the bar will vanish."""
        percent = int(100 * event.share_done)
        note = f"{percent:3}% "
        if event.is_stalled or event.silent_seconds >= _SECONDS_OF_NOTABLE_SILENCE:
            note += f"{event.shown_state}, {_last_heard(event)}; "
        self._bar.update(self._task, completed=percent, total=101, note=note)
        if event.winner and not event.is_running:
            self._bar.console.out(f"{self._prefix}{event.winner}")


class _NotebookCard(Display):
    """A notebook's output that replaces itself. It needs no widgets, and stays when saved."""

    def __init__(self, link: str, prefix: str) -> None:
        self._link = link
        self._prefix = prefix
        self._output: Any = None

    def redraw(self, event: ProgressEvent) -> None:
        """Show the event as a card, which replaces the one before."""
        from IPython.display import display

        text = f"{event.shown_state}: pass {event.n_passes}, {event.winner or event.description}"
        bundle = {
            "text/html": render("notebook.html", event=event, link=self._link),
            "text/plain": f"{self._prefix}{text}",
        }
        if self._output is None:
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)


def _last_heard(event: ProgressEvent) -> str:
    """Return the phrase that says when a fit last did any work."""
    return f"last heard from {format_duration(event.silent_seconds, digits=0)} ago"


@contextmanager
def progress_display(verbose: bool, interval: int = 1, link: str = "") -> Iterator[Display]:
    """Yield the display that suits standard error, or a silent one unless `verbose`.

    A log shows every `interval`-th iteration, and a notebook's card has a `link` to the dashboard.
    """
    if not verbose:
        yield Display()
        return
    prefix = f"[{current_name()}] " if current_name() else ""
    console = Console(stderr=True, highlight=False)
    if console.is_jupyter:
        yield _NotebookCard(link, prefix)
    elif console.is_terminal:
        # Only the text gives way on a narrow terminal, and it has the most urgent part first.
        template = "{task.fields[note]}{task.fields[prefix]}{task.description}"
        text = TextColumn(template, markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = TimeElapsedColumn(), BarColumn(bar_width=12), text
        with Progress(
            *columns, console=console, transient=True, redirect_stdout=False, expand=True
        ) as bar:
            yield _TerminalBar(bar, prefix)
    else:
        yield _Log(interval, prefix)

"""Progress: a bar on a terminal, a card in a notebook, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from daskem.display.events import RUNNING, ProgressEvent
from daskem.display.pages import render

_PAUSE = 0.2  # seconds


class Display:
    """Shows nothing."""

    def tell(self, news: ProgressEvent) -> None:
        """Show how a fit stands: before its first pass, after each, and at its end."""
        if news.state != RUNNING:
            return
        self.start(None if news.speed else "reading", news.n_rows)
        if news.speed:
            self.say(f"pass {news.n_passes}, {news.words}, {news.speed:,.0f} rows/s", news.step)
        elif news.n_passes > 1:
            self.say(f"resuming after pass {news.n_passes}")

    def start(self, label: str | None, n_rows: int) -> None:
        """Start a stretch of work on so many rows."""

    def say(self, line: str, step: int = 0) -> None:
        """Give the news."""

    def advance(self, n_rows: int) -> None:
        """Count some of those rows as done."""


class _Log(Display):
    def __init__(self, interval: int) -> None:
        self._interval = interval

    def say(self, line: str, step: int = 0) -> None:
        if step % self._interval == 0:
            print(line, file=sys.stderr, flush=True)


class _Bar(Display):
    """It pulses until rows are reported, as those done on a cluster never are."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("reading", total=None)
        self._n_rows = 0

    def start(self, label: str | None, n_rows: int) -> None:
        self._n_rows = n_rows
        self._bar.update(self._task, description=label, completed=0)

    def say(self, line: str, step: int = 0) -> None:
        self._bar.update(self._task, description=line)

    def advance(self, n_rows: int) -> None:
        # Short of its total, since rich stops the clock of a finished task.
        self._bar.update(self._task, total=self._n_rows + 1, advance=n_rows)


class Paced(Display):
    """Skips news that comes faster than anyone could read it, but never the last."""

    def __init__(self) -> None:
        self.due = 0.0

    def tell(self, news: ProgressEvent) -> None:
        if news.state != RUNNING or time.monotonic() >= self.due:
            self.due = time.monotonic() + _PAUSE * bool(news.curve)
            self.send(news)

    def send(self, news: ProgressEvent) -> None:
        raise NotImplementedError


class _Card(Paced):
    """Replaces its own output, which needs no widgets and stays in the saved notebook."""

    def __init__(self, link: str) -> None:
        super().__init__()
        self._link = link
        self._output: Any = None

    def send(self, news: ProgressEvent) -> None:
        from IPython.display import display

        bundle = {
            "text/html": render("notebook.html", news=news, link=self._link),
            "text/plain": f"{news.state}: pass {news.n_passes}, {news.words}",
        }
        if self._output is None:
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)


@contextmanager
def progress_display(verbose: bool, interval: int = 1, link: str = "") -> Iterator[Display]:
    """`link` leads to the dashboard."""
    if not verbose:
        yield Display()
    elif (console := Console(stderr=True, highlight=False)).is_jupyter:
        yield _Card(link)
    elif console.is_terminal:
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(bar_width=12), TimeElapsedColumn(), text
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield _Bar(bar)
    else:
        yield _Log(interval)

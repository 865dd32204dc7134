"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn


def climbing(history: Sequence[float]) -> str:
    gain = f", gain {history[-1] - history[-2]:.1e}" if len(history) > 1 else ""
    return f"iteration {len(history) - 1}, objective {history[-1]:.6f}{gain}"


class Display:
    """Shows nothing."""

    def __init__(self) -> None:
        self._last: float | None = None

    def show(self, n_passes: int, n_rows: int, step: int, standing: str) -> None:
        """Tell how things stand before the first pass, and after each. Steps can be skipped."""
        last, self._last = self._last, time.perf_counter()
        self.start("reading" if last is None else None, n_rows)
        if last is not None:
            speed = n_rows / (self._last - last)
            self.say(f"pass {n_passes}, {standing}, {speed:,.0f} rows/s", step)
        elif n_passes > 1:
            self.say(f"resuming after pass {n_passes}")

    def start(self, label: str | None, n_rows: int) -> None:
        """Start a stretch of work on so many rows."""

    def say(self, line: str, step: int = 0) -> None:
        """Give the news."""

    def advance(self, n_rows: int) -> None:
        """Count some of those rows as done."""


class _Log(Display):
    def __init__(self, interval: int) -> None:
        super().__init__()
        self._interval = interval

    def say(self, line: str, step: int = 0) -> None:
        if step % self._interval == 0:
            print(line, file=sys.stderr, flush=True)


class _Bar(Display):
    """It pulses until rows are reported, as those done on a cluster never are."""

    def __init__(self, bar: Progress) -> None:
        super().__init__()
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


@contextmanager
def progress_display(verbose: bool, interval: int = 1) -> Iterator[Display]:
    if not verbose:
        yield Display()
    elif (console := Console(stderr=True, highlight=False)).is_terminal:
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(bar_width=12), TimeElapsedColumn(), text
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield _Bar(bar)
    else:
        yield _Log(interval)

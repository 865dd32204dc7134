"""Progress on standard error: a live line on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console

# Takes the passes so far, the number of rows, a count of steps, and how things stand.
Show: TypeAlias = Callable[[int, int, int, str], None]


def climbing(history: Sequence[float]) -> str:
    gain = f", gain {history[-1] - history[-2]:.1e}" if len(history) > 1 else ""
    return f"iteration {len(history) - 1}, objective {history[-1]:.6f}{gain}"


class _Describer:
    """Words one pass, and times it from the one before."""

    def __init__(self) -> None:
        self._last: float | None = None

    def __call__(self, n_passes: int, n_rows: int, standing: str) -> str:
        last, self._last = self._last, time.perf_counter()
        speed = "" if last is None else f", {n_rows / (self._last - last):,.0f} rows/s"
        return f"pass {n_passes}, {standing}{speed}"


@contextmanager
def progress_display(verbose: bool, interval: int) -> Iterator[Show]:
    describe = _Describer()
    if not verbose:
        yield lambda *_: None
    elif (console := Console(stderr=True, highlight=False)).is_terminal:
        with console.status("reading the data and seeding") as status:
            yield lambda n_passes, n_rows, _, text: status.update(describe(n_passes, n_rows, text))
    else:

        def log(n_passes: int, n_rows: int, step: int, standing: str) -> None:
            line = describe(n_passes, n_rows, standing)
            if step % interval == 0:
                print(line, file=sys.stderr, flush=True)

        yield log

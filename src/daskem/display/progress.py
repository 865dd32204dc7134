"""Progress on standard error: a live line on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console

# Takes the passes so far, the number of rows, and the objective's history.
Show: TypeAlias = Callable[[int, int, Sequence[float]], None]


class _Describer:
    """Words one pass, and times it from the one before."""

    def __init__(self) -> None:
        self._last: float | None = None

    def __call__(self, n_passes: int, n_rows: int, history: Sequence[float]) -> str:
        parts = [
            f"pass {n_passes}",
            f"iteration {len(history) - 1}",
            f"objective {history[-1]:.6f}",
        ]
        if len(history) > 1:
            parts.append(f"gain {history[-1] - history[-2]:.1e}")
        now = time.perf_counter()
        if self._last is not None:
            parts.append(f"{n_rows / (now - self._last):,.0f} rows/s")
        self._last = now
        return ", ".join(parts)


@contextmanager
def progress_display(verbose: bool, interval: int) -> Iterator[Show]:
    describe = _Describer()
    if not verbose:
        yield lambda *_: None
    elif (console := Console(stderr=True, highlight=False)).is_terminal:
        with console.status("reading the data and seeding") as status:
            yield lambda *state: status.update(describe(*state))
    else:

        def log(n_passes: int, n_rows: int, history: Sequence[float]) -> None:
            line = describe(n_passes, n_rows, history)
            if (len(history) - 1) % interval == 0:
                print(line, file=sys.stderr, flush=True)

        yield log

"""Where a worker computes: what size of leaf suits it, and how chunks get there."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from daskem.engine.blas import single_threaded_blas
from daskem.engine.chunks import Chunk
from daskem.engine.schedulers import Scheduler


@dataclass(frozen=True)
class Device:
    """The host's processor."""

    def leaf_rows(self, n_columns: int) -> int:
        """Return the most rows that one kernel call takes.

        It depends on nothing else, because the leaves fix the order of every sum. A leaf is long
        enough to outweigh adding its statistics, and short enough to give every core some.
        """
        return max(
            min(int(np.clip((1 << 18) // n_columns, 8192, 65536)), (1 << 23) // n_columns), 1
        )

    def room(self, scheduler: Scheduler) -> float:
        """Return how many bytes of input may be kept."""
        return scheduler.room()

    def working(self) -> AbstractContextManager[None]:
        """Return the context of one task."""
        return single_threaded_blas()

    def place(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        return iter(chunks)

"""Where a worker computes: what size of leaf suits it, and how rows get there."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.schedulers import Scheduler
from daskem.families.base import Family
from daskem.kernels.arrays import Array, to_host
from daskem.kernels.blas import single_threaded_blas

Item = TypeVar("Item")


@dataclass(frozen=True)
class Device:
    """The host's processor. Other devices override what differs."""

    name: ClassVar[str] = "cpu"
    #: Whether the client is sure to have one too.
    everywhere: ClassVar[bool] = True

    def leaf_rows(self, n_columns: int) -> int:
        """Return the most rows that one kernel call takes.

        It depends on nothing else, because the leaves fix the order of every sum. A leaf is long
        enough to outweigh adding its statistics, and short enough to give every core some.
        """
        wanted = int(np.clip((1 << 18) // n_columns, 8192, 65536))
        return max(min(wanted, (1 << 23) // n_columns), 1)

    def check(self, family: Family[Any, Any], n_columns: int, scheduler: Scheduler) -> None:
        """Raise `ArgumentError` unless the workers can run this family here."""

    def room(self, scheduler: Scheduler) -> float:
        """Return how many bytes of input may be kept on the device."""
        return scheduler.room()

    def working(self) -> AbstractContextManager[None]:
        """Return the context of one task."""
        return single_threaded_blas()

    def ahead(self, items: Iterable[Item]) -> Iterator[Item]:
        """Iterate, perhaps making each item while the one before is in use."""
        return iter(items)

    def move(self, array: Array) -> Array:
        return to_host(array)

    def put(self, chunk: Rows) -> Rows:
        return chunk.moved(self.move)

    def ready(self, leaf: Rows) -> Rows:
        """As `put`, for one kernel call. NumPy scans float16 more slowly than it widens it."""
        leaf = self.put(leaf)
        narrow = self.name == "cpu" and leaf.rows.dtype == np.float16
        return replace(leaf, rows=leaf.rows.astype(np.float32)) if narrow else leaf

"""Where a worker computes: what size of leaf suits it, and how rows get there."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.schedulers import Scheduler
from daskem.families.base import Family
from daskem.kernels.arrays import Array, to_host
from daskem.kernels.blas import single_threaded_blas

Item = TypeVar("Item")

# A leaf is long enough to outweigh adding its statistics, and short enough to give every core some.
_USUAL_LEAF_CELLS = 1 << 18
_MIN_LEAF_ROWS = 8192
_MAX_LEAF_ROWS = 65536
_MAX_LEAF_CELLS = 1 << 23  # 64 MiB of float64, however few rows that leaves


@dataclass(frozen=True)
class Device:
    """The host's processor. Other devices override what differs."""

    name: ClassVar[str] = "cpu"
    #: Whether the client is sure to have such a device too, and so can run small passes itself.
    is_everywhere: ClassVar[bool] = True

    def leaf_rows(self, n_columns: int) -> int:
        """Return the most rows that one call of a reduction takes.

        It depends on nothing else, because the leaves fix the order of every sum.
        """
        wanted = int(np.clip(_USUAL_LEAF_CELLS // n_columns, _MIN_LEAF_ROWS, _MAX_LEAF_ROWS))
        return max(min(wanted, _MAX_LEAF_CELLS // n_columns), 1)

    def check(self, family: Family[Any, Any], n_columns: int, scheduler: Scheduler) -> None:
        """Raise `ArgumentError` unless the workers can run this family on this device."""

    def cache_bytes(self, scheduler: Scheduler) -> float:
        """Return how many bytes of input may be kept on the device."""
        return scheduler.cache_bytes()

    def task_context(self) -> AbstractContextManager[None]:
        """Return the context in which one task computes."""
        return single_threaded_blas()

    def prefetch(self, items: Iterable[Item]) -> Iterator[Item]:
        """Iterate over the items, perhaps making each while the one before is in use."""
        return iter(items)

    def move(self, array: Array) -> Array:
        """Return an array on this device, without a copy if it is there already."""
        return to_host(array)

    def prepare_leaf(self, leaf: Rows) -> Rows:
        """Move a leaf to this device, in a type that is fast there."""
        leaf = leaf.map(self.move)
        if leaf.values.dtype == np.float16:
            return leaf.with_values(leaf.values.astype(np.float32))  # faster than scanning float16
        return leaf

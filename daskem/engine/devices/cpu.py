"""Where a worker computes: what size of leaf suits it, and how rows get there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.schedulers import Scheduler
from daskem.families.base import Family
from daskem.kernels import choose_host_backend, host_backend
from daskem.kernels.arrays import Array, to_host
from daskem.kernels.blas import single_threaded_blas

Item = TypeVar("Item")

# A leaf is long enough to outweigh adding its statistics, and short enough to give every core some.
_USUAL_LEAF_CELLS = 1 << 18
_MIN_LEAF_ROWS = 8192
_MAX_LEAF_ROWS = 65536
_MAX_LEAF_CELLS = 1 << 23  # 64 MiB of float64, however few rows that leaves
# A leaf's Python takes about 0.2 ms and holds the GIL. With a cheap model, threads would mostly
# wait for one another, so its leaves are longer, as far as all of these limits allow.
_MAX_DOUBLINGS = 2
_MAX_LONG_LEAF_WORK = 1 << 24  # multiplications, which take about a millisecond
_MAX_LONG_LEAF_CELLS = 1 << 20
_MIN_LONG_LEAVES = 12
# Leaves are longer too if they would hold few values beside their statistics, as with thousands of
# components. Making and adding those would take as long as a truncated E-step.
_CELLS_PER_STATISTIC = 8
_MAX_LARGE_MODEL_LEAF_CELLS = 1 << 21


@dataclass(frozen=True)
class Device:
    """The host's processor. Other devices override what differs."""

    name: ClassVar[str] = "cpu"
    #: Whether the client is sure to have such a device too, and so can run small passes itself.
    is_everywhere: ClassVar[bool] = True
    #: The kernels that take rows on the host. Other devices leave some rows there too.
    host_backend: str = "cpu"

    def for_job(self, n_rows: int, n_columns: int, n_components: int) -> Self:
        """Return the device with the kernels that suit a whole job of this size."""
        return replace(self, host_backend=choose_host_backend(n_rows, n_columns, n_components))

    def leaf_rows(self, n_columns: int) -> int:
        """Return the most rows in a usual leaf, and in a part that is made of small blocks."""
        wanted = min(max(_USUAL_LEAF_CELLS // n_columns, _MIN_LEAF_ROWS), _MAX_LEAF_ROWS)
        return max(min(wanted, _MAX_LEAF_CELLS // n_columns), 1)

    def job_leaf_rows(self, n_rows: float, n_columns: int, row_work: int) -> int:
        """Return the most rows that one call of a reduction takes, in a job of this size.

        It depends on nothing else, because the leaves fix the order of every sum. `n_rows` is NaN
        if it is unknown, and each row costs about `row_work` multiplications, which is also about
        the size of the statistics.
        """
        leaf_rows = self.leaf_rows(n_columns)
        if_cheap = min(_MAX_LONG_LEAF_WORK // row_work, _MAX_LONG_LEAF_CELLS // n_columns)
        if_large = min(_CELLS_PER_STATISTIC * row_work, _MAX_LARGE_MODEL_LEAF_CELLS) // n_columns
        limit = max(if_cheap, if_large)
        for _ in range(_MAX_DOUBLINGS):
            if 2 * leaf_rows <= limit and 2 * leaf_rows * _MIN_LONG_LEAVES <= n_rows:
                leaf_rows *= 2
        return leaf_rows

    def check(self, family: Family[Any, Any], n_columns: int, scheduler: Scheduler) -> None:
        """Raise `ArgumentError` unless the workers can run this family on this device."""

    def cache_bytes(self, scheduler: Scheduler) -> float:
        """Return how many bytes of input may be kept on the device."""
        return scheduler.cache_bytes()

    @contextmanager
    def task_context(self) -> Iterator[None]:
        """Let one task compute on the job's kernels, with BLAS held to one thread."""
        with host_backend(self.host_backend), single_threaded_blas():
            yield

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

"""An NVIDIA GPU as a device. CuPy is imported only where the work runs, never on the client."""

import socket
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.engine.devices.cpu import Device, Item
from daskem.engine.schedulers import Scheduler
from daskem.errors import ArgumentError, DataError
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.kernels.arrays import Array, device_of, is_sparse

_LEAF_CELLS = 1 << 25  # enough to outweigh the launches of a leaf's kernels
_TASK_BYTES = 1 << 30  # two leaves of float64, and a tile's temporaries
_STAGING_BYTES = 1 << 23  # of a pinned buffer, through which rows are uploaded


@dataclass(frozen=True)
class Cuda(Device):
    """The first GPU that each worker can see."""

    name = "cuda"
    is_everywhere = False

    def leaf_rows(self, n_columns: int) -> int:
        """Return the most rows in a leaf, which is far more on a GPU than on the CPU."""
        return max(min(_LEAF_CELLS // n_columns, 1 << 24), 1)

    def check(self, family: Family[Any, Any], n_columns: int, scheduler: Scheduler) -> None:
        """Raise `ArgumentError` unless the family has a GPU path and every worker can run it."""
        if "cuda" not in family.devices:
            raise ArgumentError(f"{type(family).__name__} has no GPU support. Use device='cpu'.")
        for problem in filter(
            None, scheduler.ask_workers(partial(_find_problem, family, n_columns))
        ):
            raise ArgumentError(problem)

    def cache_bytes(self, scheduler: Scheduler) -> float:
        """Return how many bytes of input fit on the workers' cards."""
        on_cards = sum(
            dict(scheduler.ask_workers(_free_bytes)).values()
        )  # workers may share a card
        return min(on_cards, scheduler.cache_bytes()) if scheduler.is_remote else on_cards

    @contextmanager
    def task_context(self) -> Iterator[None]:
        """Wait until the card has room for one more task, and let that task compute."""
        with _task_slots(), super().task_context():
            yield

    def prefetch(self, items: Iterable[Item]) -> Iterator[Item]:
        """Iterate over the items, while a second thread makes the next, such as by an upload."""
        iterator = iter(items)
        with ThreadPoolExecutor(1, "daskem-upload") as helper:
            coming = helper.submit(next, iterator, None)
            while (item := coming.result()) is not None:
                coming = helper.submit(next, iterator, None)
                yield item

    def move(self, array: Array) -> Array:
        """Return a dense array on the GPU. Refuse a sparse one."""
        if is_sparse(array):
            raise DataError("Sparse rows have no GPU support. Use device='cpu', or X.toarray().")
        return array if device_of(array) == "cuda" else _upload(array)

    def prepare_leaf(self, leaf: Rows) -> Rows:
        """Move a leaf to the GPU, in the type that it has."""
        return leaf.map(self.move)


def _find_problem(family: Family[Any, Any], n_columns: int) -> str | None:
    """Return why this process cannot run the family on a GPU, or None if it can."""
    host = socket.gethostname()
    try:
        import cupy
    except ImportError:
        return (
            f"device='cuda' needs CuPy, which is not installed on {host}. Install daskem with its "
            "cuda13 or cuda12 extra, or use device='cpu'."
        )
    try:
        rows = cupy.ones((2, n_columns))
    except (OSError, RuntimeError) as error:
        return f"device='cuda' found no usable GPU on {host} ({error}). Use device='cpu'."
    try:
        capabilities.try_on_device(family, rows)
    except (AttributeError, NotImplementedError, TypeError) as error:
        return (
            f"{type(family).__name__} has no GPU support: its methods fail on CuPy arrays "
            f"({error}). Write them with functions that NumPy hands on to CuPy, or use "
            "device='cpu'."
        )
    return None


def _free_bytes() -> tuple[tuple[str, str], float]:
    """Return an id of this process's card, and its bytes that are free beside running tasks."""
    import cupy

    card = cupy.cuda.Device()
    free, total = card.mem_info
    free += cupy.get_default_memory_pool().free_bytes()
    return (socket.gethostname(), card.pci_bus_id), 0.9 * max(free - total / 4 - _TASK_BYTES, 0)


@cache
def _task_slots() -> threading.Semaphore:
    """Return the semaphore that admits as many tasks at once as fit in a quarter of the card."""
    import cupy

    return threading.Semaphore(max(cupy.cuda.Device().mem_info[1] // (4 * _TASK_BYTES), 1))


def _upload(array: Array) -> Array:
    """Copy an array to the GPU while kernels run, through two pinned buffers in turn."""
    import cupy
    import cupyx

    dtype = array.dtype.newbyteorder("=") if array.dtype.itemsize <= 8 else np.dtype(np.float64)
    out = cupy.empty(array.shape, dtype)
    step = max(_STAGING_BYTES * len(array) // max(out.nbytes, 1), 1)
    shape = (min(step, len(array)), *array.shape[1:])
    buffers = [cupyx.empty_pinned(shape, dtype) for _ in range(2)]
    stream = cupy.cuda.Stream(non_blocking=True)
    # The memory may have been freed by another thread whose kernels are still queued.
    stream.wait_event(cupy.cuda.get_current_stream().record())
    for turn, start in enumerate(range(0, len(array), step)):
        piece = array[start : start + step]
        staged = buffers[turn % 2][: len(piece)]
        staged[...] = piece
        stream.synchronize()  # the other buffer's copy ran meanwhile, and it is filled next
        out[start : start + step].set(staged, stream)
    stream.synchronize()
    return out

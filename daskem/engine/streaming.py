"""The blocks of lazy arrays, brought to the client in order and a bounded number at a time."""

import math
from collections.abc import Iterator

import dask.array as da

from daskem.engine.block_graphs import (
    Graph,
    are_roots,
    blocks_of_dask,
    common_dependencies,
    cull,
    fresh_name,
)
from daskem.engine.schedulers import active_scheduler
from daskem.kernels.arrays import Array

# A batch is small enough for the client to hold, and long enough to keep all threads busy.
_MAX_BATCH_BYTES = 1 << 27
_MAX_BLOCKS_PER_THREAD = 32


def fetch_blocks(*arrays: da.Array) -> Iterator[tuple[Array, ...]]:
    """Yield each block of arrays that have the same chunks of rows, of known sizes."""
    scheduler = active_scheduler()
    name = fresh_name("fetch")
    blocks, graph = blocks_of_dask(*arrays)
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
    n_affordable = _MAX_BATCH_BYTES // max(row_bytes * max(arrays[0].chunks[0]), 1)
    batch_size = max(min(n_affordable, _MAX_BLOCKS_PER_THREAD * scheduler.n_threads()), 2)
    is_root = are_roots(blocks)
    try:
        graph = scheduler.hold(graph, common_dependencies(blocks))  # or each batch would send it
        for start in range(0, len(blocks), batch_size):
            batch = dict(enumerate(blocks[start : start + batch_size], start))
            tasks: Graph = {(name, i): block.task((name, i), is_root) for i, block in batch.items()}
            needed = cull(graph, {key for block in batch.values() for key in block.dependencies})
            yield from scheduler.get(needed | tasks, list(tasks))
    finally:
        scheduler.release()

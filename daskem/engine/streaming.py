"""The blocks of lazy arrays, brought to the client in order and a bounded number at a time."""

import math
from collections.abc import Iterator

import dask.array as da

from daskem.engine.block_graphs import Graph, fresh_name, from_dask, needed_for
from daskem.engine.schedulers import active_scheduler
from daskem.kernels.arrays import Array

_WAVE_BYTES = 1 << 27


def in_order(*arrays: da.Array) -> Iterator[tuple[Array, ...]]:
    """Yield each block of arrays that have the same chunks of rows, of known sizes."""
    scheduler, name = active_scheduler(), fresh_name("fetch")
    recipes, graph = from_dask(*arrays)
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
    most = _WAVE_BYTES // max(row_bytes * max(arrays[0].chunks[0]), 1)
    step = max(min(most, 32 * scheduler.n_threads()), 2)
    for start in range(0, len(recipes), step):
        wave = recipes[start : start + step]
        tasks: Graph = {(name, i): recipe.task((name, i)) for i, recipe in enumerate(wave, start)}
        needs = needed_for({key for recipe in wave for key in recipe.needs}, graph)
        yield from scheduler.get(needs | tasks, list(tasks))

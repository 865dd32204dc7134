"""Blocks of cells as runs of rows, and back. No index of the cells is ever made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskem.engine.block_graphs import Graph, fresh_name
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Grid:
    """Rows run through the blocks in C's order, and in the same order within each."""

    dims: tuple[str, ...]
    chunks: tuple[tuple[int, ...], ...]

    def within(self, n_cells: int) -> Self:
        """Cut the blocks, along their first dimensions, to about so many cells."""
        chunks = list(self.chunks)
        for axis, own in enumerate(chunks):
            if (size := math.prod(map(max, chunks))) <= n_cells:
                break
            most = max(max(own) * n_cells // size, 1)
            # Zarr needs even chunks, and a divisor reads each old one on its own.
            step = next((n for n in range(most, most // 2, -1) if max(own) % n == 0), most)
            (chunks[axis],) = da.core.normalize_chunks(step, (sum(own),))
        return type(self)(self.dims, tuple(chunks))

    @property
    def _blocks(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        places = product(*(range(len(own)) for own in self.chunks))
        return list(zip(places, product(*self.chunks), strict=True))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, product(*self.chunks)))

    def where(self, row: int) -> str:
        block = int(np.searchsorted(ends := np.cumsum(self.sizes), row, "right"))
        place, shape = self._blocks[block]
        inside = np.unravel_index(row - ends[block] + self.sizes[block], shape)
        each = zip(self.dims, self.chunks, place, inside, strict=True)
        return f"the cell isel({', '.join(f'{dim}={sum(c[:i]) + j}' for dim, c, i, j in each)})"

    def flattened(self, arrays: Sequence[da.Array]) -> da.Array:
        """Join arrays. Their first axes have the grid's chunks or length 1; the rest one chunk."""
        name, n = fresh_name("cells"), len(self.dims)
        dtype = np.result_type(*(array.dtype for array in arrays))

        def block_of(array: da.Array, place: tuple[int, ...]) -> TaskRef:
            own = (i % count for i, count in zip(place, array.numblocks, strict=False))
            return TaskRef((array.name, *own, *[0] * (array.ndim - n)))

        graph: Graph = {}
        for i, (place, shape) in enumerate(self._blocks):
            blocks = (block_of(array, place) for array in arrays)
            graph[name, i, 0] = Task((name, i, 0), _flat, shape, dtype, *blocks)
        width = sum(math.prod(array.shape[n:]) for array in arrays)
        return _array(name, graph, arrays, (self.sizes, (width,)), dtype)

    def unflattened(self, values: da.Array) -> da.Array:
        """Turn the first axis into the grid's."""
        name, rest = fresh_name("cube"), values.shape[1:]
        values, ends = values.rechunk((self.sizes, *rest)), (0,) * len(rest)
        graph: Graph = {}
        for i, (place, shape) in enumerate(self._blocks):
            key: Any = (name, *place, *ends)
            graph[key] = Task(key, np.reshape, TaskRef((values.name, i, *ends)), shape + rest)
        return _array(name, graph, [values], self.chunks + values.chunks[1:], values.dtype)


def _flat(shape: tuple[int, ...], dtype: np.dtype, *blocks: Array) -> Array:
    widths = [math.prod(block.shape[len(shape) :]) for block in blocks]
    out, start = np.empty((*shape, sum(widths)), dtype), 0
    for block, width in zip(blocks, widths, strict=True):
        out[..., start : start + width] = np.reshape(block, (*block.shape[: len(shape)], width))
        start += width
    return out.reshape(-1, sum(widths))


def _array(
    name: str, graph: Graph, sources: Sequence[Array], chunks: Array, dtype: np.dtype
) -> da.Array:
    whole = HighLevelGraph.from_collections(name, graph, sources)
    return da.Array(whole, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

"""Reshape the blocks of a cube's cells into runs of rows, and back, without an index of cells."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskem.engine.block_graphs import Graph, fresh_name
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Grid:
    """The dimensions on which a cube's cells lie, cut into blocks.

    The table's rows run through the blocks in C order, and in the same order within each block.
    """

    dims: tuple[str, ...]
    chunks: tuple[tuple[int, ...], ...]  # as Dask gives them

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each dimension."""
        return tuple(map(sum, self.chunks))

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        """The number of cells in each block."""
        return tuple(map(math.prod, product(*self.chunks)))

    def split_blocks(self, max_cells: int) -> Self:
        """Return the grid with blocks cut, along their first dimensions, to about `max_cells`."""
        chunks = list(self.chunks)
        for axis, lengths in enumerate(chunks):
            n_cells = math.prod(map(max, chunks))
            if n_cells <= max_cells:
                break
            longest = max(lengths)
            limit = max(longest * max_cells // n_cells, 1)
            # Zarr needs even chunks, and with a divisor each new chunk lies within an old one.
            divisors = (n for n in range(limit, limit // 2, -1) if longest % n == 0)
            (chunks[axis],) = da.core.normalize_chunks(next(divisors, limit), (sum(lengths),))
        return replace(self, chunks=tuple(chunks))

    def join_blocks(self, max_cells: int) -> Self:
        """Return the grid with even blocks, joined along their last dimensions to `max_cells`."""
        lengths = list(map(max, self.chunks))
        for axis in reversed(range(len(lengths))):
            lengths[axis] *= max(max_cells // max(math.prod(lengths), 1), 1)
            lengths[axis] = min(lengths[axis], self.shape[axis])
        return replace(self, chunks=da.core.normalize_chunks(tuple(lengths), self.shape))

    def block_of_row(self, row: int) -> int:
        """Return the number of the block that holds a row of the table."""
        return bisect_right(self._first_rows, row) - 1

    def region(self, block: int) -> tuple[slice, ...]:
        """Return the cells of the block with this number, as a slice along each dimension."""
        index = np.unravel_index(block, tuple(map(len, self.chunks)))
        return tuple(slice(*edges[i : i + 2]) for edges, i in zip(self._edges, index, strict=True))

    def describe_row(self, row: int) -> str:
        """Return what a message calls a row of the table, such as "the cell isel(x=3, y=0)"."""
        block = self.block_of_row(row)
        region = self.region(block)
        shape = [span.stop - span.start for span in region]
        offsets = np.unravel_index(row - self._first_rows[block], shape)
        selectors = (
            f"{dim}={span.start + offset}"
            for dim, span, offset in zip(self.dims, region, offsets, strict=True)
        )
        return f"the cell isel({', '.join(selectors)})"

    def flatten(self, arrays: Sequence[Any]) -> da.Array:
        """Return Dask arrays on the grid side by side as one table, (cells, columns).

        Their first axes have the grid's chunks or length 1. Any further axes, of one chunk each,
        become the columns.
        """
        name = fresh_name("cells")
        dtype = np.result_type(*(array.dtype for array in arrays))
        graph: Graph = {}
        for i, (block_index, block_shape) in enumerate(self._blocks()):
            blocks = (_broadcast_block(array, block_index) for array in arrays)
            graph[name, i, 0] = Task((name, i, 0), _flatten_blocks, block_shape, dtype, *blocks)
        width = sum(math.prod(array.shape[len(self.dims) :]) for array in arrays)
        layers = HighLevelGraph.from_collections(name, graph, arrays)
        return da.Array(layers, name, (self.block_sizes, (width,)), meta=np.empty((0, 0), dtype))

    def unflatten(self, values: Any) -> da.Array:
        """Return a Dask array of rows, (cells, ...), with the grid's axes for its first one."""
        name = fresh_name("cube")
        trailing_shape = values.shape[1:]
        trailing_index = (0,) * len(trailing_shape)
        values = values.rechunk((self.block_sizes, *trailing_shape))
        graph: Graph = {}
        for i, (block_index, block_shape) in enumerate(self._blocks()):
            key: Any = (name, *block_index, *trailing_index)
            rows = TaskRef((values.name, i, *trailing_index))
            graph[key] = Task(key, np.reshape, rows, block_shape + trailing_shape)
        chunks = self.chunks + values.chunks[1:]
        layers = HighLevelGraph.from_collections(name, graph, [values])
        return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), values.dtype))

    @cached_property
    def _first_rows(self) -> list[int]:
        """The number of each block's first row."""
        return list(accumulate(self.block_sizes[:-1], initial=0))

    @cached_property
    def _edges(self) -> list[list[int]]:
        """Along each dimension, where each block starts, and where the last one ends."""
        return [list(accumulate(lengths, initial=0)) for lengths in self.chunks]

    def _blocks(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Return the index and the shape of each block, in the order of the table's rows."""
        indexes = product(*(range(len(lengths)) for lengths in self.chunks))
        return list(zip(indexes, product(*self.chunks), strict=True))


def _broadcast_block(array: da.Array, block_index: tuple[int, ...]) -> TaskRef:
    """Refer to an array's block at an index of the grid. An axis of one block is broadcast."""
    index = (i % count for i, count in zip(block_index, array.numblocks, strict=False))
    return TaskRef((array.name, *index, *[0] * (array.ndim - len(block_index))))


def _flatten_blocks(shape: tuple[int, ...], dtype: np.dtype, *blocks: Array) -> Array:
    """Broadcast blocks to cells of this shape, and return them side by side as rows."""
    widths = [math.prod(block.shape[len(shape) :]) for block in blocks]
    cells = np.empty((*shape, sum(widths)), dtype)
    start = 0
    for block, width in zip(blocks, widths, strict=True):
        cells[..., start : start + width] = np.reshape(block, (*block.shape[: len(shape)], width))
        start += width
    return cells.reshape(-1, sum(widths))

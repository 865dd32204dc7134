"""Lazy arrays whose chunks a large function computes, such as one that holds a model.

Dask's `map_blocks` puts its function into every task, and so sends it once for each chunk. Here
the function lies under one key of the graph, which each worker fetches once. A task holds only
what belongs to its own chunk, so that a graph grows linearly with the chunks.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskem.engine.block_graphs import Graph, are_roots, blocks_of_dask, fresh_name
from daskem.engine.compat import ArrayBlockwiseDep
from daskem.engine.schedulers import active_scheduler
from daskem.errors import DataError


class ChunkItems(ArrayBlockwiseDep):
    """One small item for each chunk of rows, which goes into that chunk's task alone.

    `sizes` has the number of rows in each chunk.
    """

    ndim = 1

    def __init__(self, items: Sequence[Any], sizes: Sequence[float]) -> None:
        super().__init__((tuple(sizes),))  # type: ignore[arg-type]  # an unknown size is NaN
        self._items = items
        self._token = fresh_name("items")

    def __getitem__(self, index: tuple[int, ...]) -> Any:
        return self._items[index[0]]

    def __dask_tokenize__(self) -> str:
        return self._token


@dataclass(frozen=True)
class ChunkStart:
    """Where a chunk lies among the rows of its array, for use in error messages."""

    number: int
    first_row: float  # NaN after a chunk of unknown size

    @contextmanager
    def locate(self) -> Iterator[int]:
        """Yield the number of the chunk's first row.

        If that is unknown it is 0, and a `DataError` then says in which chunk it arose.
        """
        is_known = not math.isnan(self.first_row)
        try:
            yield int(self.first_row) if is_known else 0
        except DataError as error:
            if is_known:
                raise
            raise DataError(f"In chunk {self.number}, counting from its start: {error}") from None


def chunk_starts(values: da.Array) -> ChunkItems:
    """Return the `ChunkStart` of each chunk of an array's rows."""
    sizes = values.chunks[0]
    starts = map(ChunkStart, range(len(sizes)), accumulate(sizes, initial=0))
    return ChunkItems(list(starts), sizes)


def map_chunks(
    function: Callable[..., Any],
    *inputs: da.Array | ChunkItems,
    label: str,
    meta: Any,
    row_shape: tuple[int, ...] = (),
) -> da.Array:
    """Return the array, (n, *row_shape), of a function's result for each chunk of the inputs.

    Parameters
    ----------
    function : callable
        Takes one chunk or item of each input. It travels once to each worker.
    inputs
        They have the same chunks of rows, and each chunk of an array holds whole rows.
    label : str
        What the dashboard calls the tasks.
    meta : array
        An example of the type and dtype of the results.
    """
    name = fresh_name("shared")
    holder = np.empty((), object)
    holder[()] = _SharedFunction(function, name)
    # Under Dask's query planning, an array is the only collection that another may depend on.
    shared = da.from_array(holder, (), name=name)
    return map_chunks_inline(
        _call_held, shared, *inputs, label=label, meta=meta, row_shape=row_shape
    )


def map_chunks_inline(
    function: Callable[..., Any],
    *inputs: da.Array | ChunkItems,
    label: str,
    meta: Any,
    row_shape: tuple[int, ...] = (),
) -> da.Array:
    """Return the array, (n, *row_shape), that a small function makes of the inputs' chunks.

    It takes the arguments of `map_chunks`, but puts the function into every task.
    """
    prefix = f"daskem-{label}"
    n_input_axes = max(values.ndim for values in inputs)
    # Dask does not fuse a step that drops an axis with the read before it. So the function's own
    # step keeps all axes, if only in name, and one more step drops those that are too many.
    sizes = (*row_shape, *[1] * (n_input_axes - 1 - len(row_shape)))
    axes = tuple(range(1 + len(sizes)))
    size_of_axis = dict(enumerate(sizes, start=1))
    results = da.blockwise(
        function,
        axes,
        *(argument for values in inputs for argument in (values, axes[: values.ndim])),
        token=prefix,
        adjust_chunks={axis: n for axis, n in size_of_axis.items() if axis < n_input_axes},
        new_axes={axis: n for axis, n in size_of_axis.items() if axis >= n_input_axes},
        align_arrays=False,
        meta=meta,
        # So the scheduler hands these tasks out evenly, and only as fast as workers finish them.
        _data_producer=not any(isinstance(x, da.Array) and x.ndim for x in inputs),
    )
    if len(sizes) == len(row_shape):
        return results
    kept_axes = axes[: 1 + len(row_shape)]
    return da.blockwise(_only_chunk, kept_axes, results, axes, token=prefix, meta=meta)


def compute_chunks(array: da.Array) -> list[Any]:
    """Compute an array whose chunks may be any objects, and return those in a list, unjoined."""
    blocks, graph = blocks_of_dask(array)
    name = fresh_name("chunk")
    is_root = are_roots(blocks)
    tasks: Graph = {(name, i): block.task((name, i), is_root) for i, block in enumerate(blocks)}
    return [chunk for (chunk,) in active_scheduler().get(graph | tasks, list(tasks))]


def map_partitions(function: Callable[..., Any], frame: Any, *others: Any, meta: Any) -> Any:
    """Apply a function, which travels once to each worker, to each part of a Dask DataFrame.

    It also gets the same part of any other DataFrames, whatever their indexes are.
    """
    name = fresh_name("shared")
    shared = dask.delayed(_SharedFunction(function, name), name=name, traverse=False)
    settings = {"meta": meta, "enforce_metadata": False, "align_dataframes": False}
    return frame.map_partitions(_apply_to_partition, shared, *others, **settings)


def beside_partitions(array: da.Array, frame: Any, sizes: Sequence[int]) -> Any:
    """Return an array, (n, m), as a Dask DataFrame with the partitions of another, of these sizes.

    Dask's `from_dask_array` optimizes the graph, which lets go of the chunks that workers hold.
    """
    import dask.dataframe as dd  # which is slow to import

    chunks = array.rechunk((tuple(sizes), -1)).to_delayed(optimize_graph=False).ravel()
    parts = list(map(dask.delayed(pd.DataFrame), chunks))
    example = pd.DataFrame(np.empty((0, array.shape[1])))
    return dd.from_delayed(parts, example, frame.divisions, verify_meta=False)


@dataclass(frozen=True, eq=False)
class _SharedFunction:
    """A function as it lies under its own key. Dask neither hashes nor searches what it holds.

    Dask also takes it to be small, and so moves no task to the worker that has it.
    """

    function: Callable[..., Any]
    name: str

    def __dask_tokenize__(self) -> str:
        return self.name


def _call_held(holder: np.ndarray, *chunks: Any) -> Any:
    """Call the shared function that an array of no dimensions holds."""
    return holder.item().function(*chunks)


def _apply_to_partition(partition: Any, shared: _SharedFunction, *others: Any) -> Any:
    """Call a shared function on a partition of a DataFrame."""
    return shared.function(partition, *others)


def _only_chunk(chunks: Any) -> Any:
    """Return the one chunk in the nested lists that Dask passes for the axes that a step drops."""
    return _only_chunk(chunks[0]) if isinstance(chunks, list) else chunks

"""A table as a list of blocks of known size, each with the recipe that makes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from daskem.core.rows import hash_arrays
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import BlockGraph, Graph, fresh_name, from_dask, from_memory
from daskem.engine.blocks import plain
from daskem.engine.schedulers import Scheduler
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.kernels.arrays import Array

_HASHED_ROWS = 8192  # the shortest usual leaf, so a change is placed about as well as without steps


@dataclass(frozen=True)
class Source:
    recipes: Sequence[BlockGraph]
    graph: Graph  # makes what the recipes need
    sizes: Sequence[int]
    extras: tuple[str, ...] = ()  # what the recipes make after the rows
    n_passes: int = 0  # spent on counting rows
    n_bytes: int | None = None  # if that pass measured them

    @property
    def persisted(self) -> bool:
        """Whether the user already keeps every block of rows on the cluster."""
        return all(
            recipe.outputs[0] in recipe.needs and recipe.outputs[0] not in self.graph
            for recipe in self.recipes
        )


def open_source(
    table: Table, scheduler: Scheduler, leaf_rows: int, room: float, known: Sequence[int] | None
) -> Source:
    """Line up the rows and their extras. Rows that must be counted are kept if they fit `room`."""
    rows, extras = table.rows, dict(table.extras)
    if table.raw is not None:
        extras["raw_hashes"] = _raw_hashes(table.raw.rows)
    if table.lazy:
        # Taken together, rows and extras that come from one store share each read.
        along = {
            name: _split(name, values, rows.chunks[0]) if _is_sized(rows) else values
            for name, values in extras.items()
            if isinstance(values, da.Array) and (_is_sized(rows) or _filtered_alike(rows, values))
        }
        source = Source(*from_dask(rows, *along.values()), rows.chunks[0], tuple(along))
        source = _hold_broadcasts(source, scheduler)
        if not _is_sized(rows) and known is not None and len(known) == len(source.recipes):
            source = replace(source, sizes=known)
        elif not _is_sized(rows) or (table.schema.sparse and room > 0):
            source = _count(source, scheduler, room)
    else:
        sizes = [stop - start for start, stop in even_spans(len(rows), leaf_rows)]
        source = Source(from_memory(rows, sizes), {}, sizes)
    for name, values in extras.items():
        source = source if name in source.extras else _beside(source, name, values)
    return source


def _raw_hashes(rows: Array) -> Array:
    """Give each row the hash of the run of rows that it lies in, (n,).

    The last digits of preprocessed rows depend on the processor, so these identify the data.
    """
    if isinstance(rows, da.Array):
        meta = np.empty((0, 0), np.uint64)
        chunks = rows.chunks[0], (1,)
        name = fresh_name("hash")
        return rows.map_blocks(_block_hashes, name=name, chunks=chunks, meta=meta)[:, 0]
    return _block_hashes(rows)[:, 0]


def _block_hashes(block: Array) -> Array:
    rows = plain(block)
    hashes = np.empty((rows.shape[0], 1), np.uint64)
    for start, stop in even_spans(len(hashes), _HASHED_ROWS):
        hashes[start:stop] = hash_arrays(rows[start:stop])
    return hashes


def _is_sized(array: Array) -> bool:
    return not math.isnan(array.shape[0])


def _filtered_alike(rows: da.Array, values: da.Array) -> bool:
    return not _is_sized(values) and values.numblocks[0] == rows.numblocks[0]


def _split(name: str, values: Array, sizes: Sequence[int]) -> Array:
    if not _is_sized(values):
        values = values.copy().compute_chunk_sizes()
    if len(values) != sum(sizes):
        raise DataError(
            f"{name} has length {len(values)}, but X has {sum(sizes)} rows. Give one value per row."
        )
    return values.rechunk((tuple(sizes),)) if isinstance(values, da.Array) else values


def _beside(source: Source, name: str, values: Array) -> Source:
    values = _split(name, values, source.sizes)
    if isinstance(values, da.Array):
        recipes, graph = from_dask(values)
    else:
        recipes, graph = from_memory(values, source.sizes), {}
    joined = [rows + extra for rows, extra in zip(source.recipes, recipes, strict=True)]
    return replace(
        source, recipes=joined, graph=source.graph | graph, extras=(*source.extras, name)
    )


def _hold_broadcasts(source: Source, scheduler: Scheduler) -> Source:
    """Compute once what every block needs, such as the mean in `X - X.mean(0)`."""
    common = frozenset.intersection(*(recipe.needs for recipe in source.recipes))
    keys = [key for key in common if key in source.graph] if len(source.recipes) > 1 else []
    if not keys:
        return source
    rest = {key: node for key, node in source.graph.items() if key not in common}
    return replace(source, graph=rest | scheduler.hold(source.graph, keys))


def _count(source: Source, scheduler: Scheduler, room: float) -> Source:
    """Read blocks in doubling waves, and keep them while the whole promises to fit in `room`."""
    recipes, name, counter = source.recipes, fresh_name("read"), fresh_name("count")
    keeper = scheduler.branch()
    held: Graph | None = {} if room > 0 else None
    measures: list[tuple[int, int]] = []
    while len(measures) < len(recipes):
        n_wave = len(recipes) if held is None else max(len(measures), scheduler.n_threads())
        wave = range(len(measures), min(len(measures) + n_wave, len(recipes)))
        reads: Graph = {(name, i): recipes[i].task((name, i)) for i in wave}
        graph = source.graph | reads
        if held is not None:
            graph = keeper.hold(graph, list(reads))
            held |= graph
        counts: Graph = {
            (counter, i): Task((counter, i), _measure, TaskRef((name, i))) for i in wave
        }
        measures += scheduler.get(graph | counts, list(counts))
        # Half, because keeping them for the passes may copy them once more.
        if sum(n_bytes for _, n_bytes in measures) * len(recipes) / len(measures) > room / 2:
            held = None
            keeper.release()
    sizes = [n_rows for n_rows, _ in measures]
    source = replace(source, sizes=sizes, n_passes=1, n_bytes=sum(n for _, n in measures))
    if held is None:
        return source
    kept = [BlockGraph.of_held((name, i), len(recipes[0].outputs)) for i in range(len(sizes))]
    return replace(source, recipes=kept, graph=held)


def _measure(block: tuple[Array, ...]) -> tuple[int, int]:
    return block[0].shape[0], sum(plain(array).nbytes for array in block)

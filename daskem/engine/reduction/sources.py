"""A table as a list of blocks of known size, each with the graph that makes its arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from daskem.core.rows import hash_arrays
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import (
    BlockGraph,
    Graph,
    are_roots,
    blocks_in_memory,
    blocks_of_dask,
    common_dependencies,
    fresh_name,
)
from daskem.engine.blocks import as_plain_array
from daskem.engine.maps.chunks import map_chunks_inline
from daskem.engine.schedulers import Cache, Scheduler
from daskem.engine.table import Table, is_sized, with_chunk_sizes
from daskem.engine.work_meter import WorkCounter, counted_step
from daskem.errors import DataError, format_count
from daskem.kernels.arrays import AnyArray, Array

_HASHED_ROWS = 8192  # the shortest usual leaf, so that a change is located about as well as usual


@dataclass(frozen=True)
class BlockSource:
    """The blocks of a table, lined up so that each makes the same rows of the values and roles."""

    blocks: Sequence[BlockGraph]
    graph: Graph  # makes what the blocks depend on
    sizes: Sequence[int]  # the rows in each block
    roles: tuple[str, ...] = ()  # of the arrays that each block makes after its values
    n_passes: int = 0  # spent on counting rows
    n_bytes: int | None = None  # of all blocks, if that pass measured them

    @property
    def is_in_memory(self) -> bool:
        """Whether every block already is in some memory."""
        return all(block.is_in_memory for block in self.blocks)

    @property
    def is_persisted(self) -> bool:
        """Whether the user already keeps every block of values on the cluster."""
        return all(
            block.outputs[0] in block.dependencies and block.outputs[0] not in self.graph
            for block in self.blocks
        )


def open_source(
    table: Table,
    scheduler: Scheduler,
    block_rows: int,
    cache: Cache,
    known_sizes: Sequence[int] | None,
) -> BlockSource:
    """Line up a table's values and roles in blocks.

    Blocks of unknown size are counted, unless `known_sizes` has their sizes. What that reads is
    kept if the setting `cache` allows. Rows in memory are cut into blocks of at most `block_rows`,
    or else of the `known_sizes`, so that a resumed fit finds the blocks that its checkpoint hashed.
    """
    roles = dict(table.roles)
    if table.raw is not None:
        roles["raw_hashes"] = _raw_hashes(table.raw.values)
    if table.is_lazy:
        source = _lazy_source(table.values, roles)
        common = common_dependencies(source.blocks)
        source = replace(source, graph=scheduler.hold(source.graph, common))
        has_sizes = is_sized(table.values)
        if not has_sizes and known_sizes is not None and len(known_sizes) == len(source.blocks):
            source = replace(source, sizes=known_sizes)
        elif not has_sizes or (table.schema.sparse and cache):
            with counted_step("count", len(source.blocks)) as counter:
                source = _measure_blocks(source, scheduler, scheduler.cache_limit(cache), counter)
    else:
        sizes = [stop - start for start, stop in even_spans(len(table.values), block_rows)]
        if known_sizes is not None and sum(known_sizes) == sum(sizes):
            sizes = list(known_sizes)
        source = BlockSource(blocks_in_memory(table.values, sizes), {}, sizes)
    for name, array in roles.items():
        if name not in source.roles:
            source = _add_role(source, name, array)
    return source


def _lazy_source(values: da.Array, roles: dict[str, AnyArray]) -> BlockSource:
    """Return the blocks of lazy values, with the lazy roles that can be lined up with them now.

    Taken together, values and roles that come from one store share each read.
    """
    lazy_roles = {name: array for name, array in roles.items() if isinstance(array, da.Array)}
    sizes = values.chunks[0]
    if is_sized(values):
        aligned = {name: align_role(name, array, sizes) for name, array in lazy_roles.items()}
    else:  # blocks of unknown size can only be trusted to have been filtered alike
        aligned = {
            name: array
            for name, array in lazy_roles.items()
            if not is_sized(array) and array.numblocks[0] == values.numblocks[0]
        }
    blocks, graph = blocks_of_dask(values, *aligned.values())
    return BlockSource(blocks, graph, sizes, roles=tuple(aligned))


def _add_role(source: BlockSource, name: str, array: AnyArray) -> BlockSource:
    """Return the source with each block also making its rows of a role's array."""
    array = align_role(name, array, source.sizes)
    if isinstance(array, da.Array):
        role_blocks, graph = blocks_of_dask(array)
    else:
        role_blocks = blocks_in_memory(array, source.sizes)
        graph = {}
    blocks = [block + more for block, more in zip(source.blocks, role_blocks, strict=True)]
    return replace(source, blocks=blocks, graph=source.graph | graph, roles=(*source.roles, name))


def align_role(name: str, array: AnyArray, sizes: Sequence[int]) -> AnyArray:
    """Check that a role's array has an entry for each row. If it is lazy, give it these chunks."""
    array = with_chunk_sizes(array)
    if len(array) != sum(sizes):
        raise DataError(
            f"{name} has length {len(array)}, but X has {format_count(sum(sizes), 'row')}. Give "
            "one value per row."
        )
    return array.rechunk({0: tuple(sizes)}) if isinstance(array, da.Array) else array


def _raw_hashes(raw_values: AnyArray) -> AnyArray:
    """Return for each row, (n,), the hash of the run of unpreprocessed rows that it lies in.

    The last digits of preprocessed rows depend on the processor, so these identify the data.
    """
    if not isinstance(raw_values, da.Array):
        return _hash_block(raw_values)
    return map_chunks_inline(_hash_block, raw_values, label="hash", meta=np.empty(0, np.uint64))


def _hash_block(block: AnyArray) -> Array:
    """Return for each row of a block, (n,), the hash of the run of rows that it lies in."""
    values = as_plain_array(block)
    hashes = np.empty(values.shape[0], np.uint64)
    for start, stop in even_spans(len(hashes), _HASHED_ROWS):
        hashes[start:stop] = hash_arrays(values[start:stop])
    return hashes


@dataclass(frozen=True)
class _BlockSize:
    """The measured size of one block."""

    n_rows: int
    n_bytes: int


def _measure_blocks(
    source: BlockSource, scheduler: Scheduler, cache_bytes: float, counter: WorkCounter
) -> BlockSource:
    """Read all blocks to find their sizes, and keep them if they fit in `cache_bytes`.

    They are read in batches that double in length, so that keeping them is given up early.
    """
    n_blocks = len(source.blocks)
    read_name = fresh_name("read")
    count_name = fresh_name("count")
    is_root = are_roots(source.blocks)
    cache = scheduler.branch()
    held: Graph | None = {} if cache_bytes > 0 else None
    sizes: list[_BlockSize] = []
    while len(sizes) < n_blocks:
        batch_size = n_blocks if held is None else max(len(sizes), scheduler.n_threads())
        batch = range(len(sizes), min(len(sizes) + batch_size, n_blocks))
        reads: Graph = {
            (read_name, i): source.blocks[i].task((read_name, i), is_root) for i in batch
        }
        graph = source.graph | reads
        if held is not None:
            graph = cache.persist(graph, list(reads))
            held |= graph
        counts: Graph = {
            (count_name, i): Task((count_name, i), _measure, TaskRef((read_name, i)), counter)
            for i in batch
        }
        sizes += scheduler.get(graph | counts, list(counts))
        expected_bytes = sum(size.n_bytes for size in sizes) * n_blocks / len(sizes)
        if expected_bytes > cache_bytes / 2:  # keeping them for the passes may copy them once more
            held = None
            cache.release()
    n_bytes = sum(size.n_bytes for size in sizes)
    source = replace(source, sizes=[size.n_rows for size in sizes], n_passes=1, n_bytes=n_bytes)
    if held is None:
        return source
    n_arrays = 1 + len(source.roles)
    blocks = [BlockGraph.of_held((read_name, i), n_arrays) for i in range(n_blocks)]
    return replace(source, blocks=blocks, graph=held)


def _measure(arrays: tuple[AnyArray, ...], counter: WorkCounter) -> _BlockSize:
    """Return the size of a block, from its values and roles."""
    counter.add(1)
    return _BlockSize(arrays[0].shape[0], sum(as_plain_array(array).nbytes for array in arrays))

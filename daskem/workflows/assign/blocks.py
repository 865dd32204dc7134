"""What a worker does with one block of the input: assign its rows, and pass its keys on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from daskem.core.invalid_values import InvalidCounts
from daskem.core.tree import even_spans
from daskem.engine.blocks import as_plain_array, inner_array
from daskem.engine.maps.chunks import ChunkStart, map_chunks_inline
from daskem.engine.maps.rows import RowMapper, split_chunks
from daskem.io.columns import Fields
from daskem.io.output.rows import Batch
from daskem.kernels.arrays import AnyArray, Array, namespace, to_host
from daskem.workflows.assign.request import RowRequest
from daskem.workflows.group_lines import GroupLookup
from daskem.workflows.preprocessing.apply import BlockPreprocessor

# If a block has a larger share of all rows, even two workers cannot share the blocks evenly.
_MAX_BLOCK_SHARE = 1 / 4
# Such blocks are cut into about so many runs in all, since each run may move its whole block to
# another worker. With fewer rows than the least, a run would take no longer than that move.
_N_SPREAD_RUNS = 16
_MIN_RUN_ROWS = 1 << 18


@dataclass(frozen=True)
class KeyedBlock:
    """The rows of one chunk of the input, or a run of them, with the keys from the same read."""

    rows: AnyArray  # (n, d), before any preprocessing
    keys: Fields  # Arrow arrays, (n,)
    start: ChunkStart
    offset: int = 0  # of the first row, within the chunk
    is_worth_moving: bool = False  # to workers that would otherwise be idle

    def __getitem__(self, index: tuple[slice, ...]) -> Self:
        """Return a run of the rows, as Dask asks for it when it splits a chunk."""
        span = index[0]
        keys = {name: values[span] for name, values in self.keys.items()}
        return replace(self, rows=self.rows[span], keys=keys, offset=self.offset + span.start)

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding or moving this block costs."""
        if self.is_worth_moving:  # at its true size, Dask would leave all runs to one worker
            return 0
        return int(sizeof([self.rows, *self.keys.values()]))


def has_dominant_block(blocks: da.Array) -> bool:
    """Return whether one block is known to hold much of an input, as one huge row group does."""
    return bool(max(blocks.chunks[0]) > _MAX_BLOCK_SHARE * blocks.shape[0])


def spread_blocks(blocks: da.Array, max_rows: int) -> da.Array:
    """Cut a few large `KeyedBlock`s into runs of at most `max_rows`, which any worker may take."""
    run_rows = min(max(blocks.shape[0] // _N_SPREAD_RUNS, _MIN_RUN_ROWS), max_rows)
    mark = partial(replace, is_worth_moving=True)
    row_shape = blocks.shape[1:]
    marked = map_chunks_inline(mark, blocks, label="rows", meta=blocks._meta, row_shape=row_shape)
    return split_chunks(marked, run_rows)


@dataclass(frozen=True)
class AssignCounts:
    """What was counted while some rows were assigned. The counts of further rows add with +."""

    n_anomalies: int
    invalid: InvalidCounts

    def __add__(self, other: Self) -> "AssignCounts":
        return AssignCounts(self.n_anomalies + other.n_anomalies, self.invalid + other.invalid)


def counted_batch(results: Fields, invalid: InvalidCounts) -> Batch:
    """Return the batch of some rows' results, whose summary is their `AssignCounts`."""
    n_anomalies = int(results["anomaly"].sum()) if "anomaly" in results else 0
    return Batch(results, AssignCounts(n_anomalies, invalid))


@dataclass(frozen=True)
class BlockAssigner:
    """Computes the results of a request for any block of the input. It holds the model."""

    request: RowRequest
    preprocessor: BlockPreprocessor
    mapper: RowMapper
    groups: GroupLookup | None = None

    def in_groups(self, lines: Array) -> Self:
        """Return the assigner that gives rows their groups' results, from their `group_lines`."""
        groups = GroupLookup(lines)
        output = replace(self.mapper.output, compute=groups.compute)
        return replace(self, mapper=replace(self.mapper, output=output), groups=groups)

    def assign_in_groups(self, block: KeyedBlock, lines: Array) -> Batch:
        """Return a block's keys, followed by the results that its `group_lines` hold."""
        return self.in_groups(lines).assign_block(block)

    def assign_rows(self, rows: AnyArray, first_row: int) -> Batch:
        """Return the results for some rows by name. Messages number the rows from `first_row`."""
        steps = self.preprocessor.steps
        prepared = self.preprocessor.apply(rows, first_row) if steps else rows
        # In this order each result is contiguous, so Arrow takes it without a copy.
        shape = rows.shape[0], self.request.width
        packed = namespace(inner_array(prepared)).empty(shape, np.float64, order="F")
        invalid = self.mapper.fill(prepared, first_row, packed)
        if self.groups is not None:  # the mapper leaves blank the rows that do not count
            assert self.mapper.column_roles is not None
            (column,) = self.mapper.column_roles.roles["groups"]
            self.groups.fill(as_plain_array(prepared)[:, column], packed)
        return counted_batch(self.request.unpack(packed, self._residual_scores(rows)), invalid)

    def assign_block(self, block: KeyedBlock) -> Batch:
        """Return a block's keys, followed by its results."""
        with block.start.locate() as first_row:
            batch = self.assign_rows(block.rows, first_row + block.offset)
        return replace(batch, fields={**block.keys, **batch.fields})

    def make_batches(self, block: KeyedBlock) -> Iterator[Batch]:
        """Yield a block's keys and results in main memory, in batches of a bounded size."""
        spans = even_spans(block.rows.shape[0], self.request.max_batch_rows)
        pieces = [block] if len(spans) == 1 else (block[(slice(*span),)] for span in spans)
        for piece in pieces:
            yield on_host(self.assign_block(piece))

    def _residual_scores(self, rows: AnyArray) -> Array | None:
        """Return the scores of what preprocessing discards, (n,), if percentiles need any."""
        steps = self.preprocessor.steps
        if self.request.quantiles is None or not any(step.discards for step in steps):
            return None
        return self.preprocessor.residual_scores(rows)


def on_host(batch: Batch) -> Batch:
    """Return a batch with any results that are on a GPU moved to main memory."""
    return replace(batch, fields={name: to_host(values) for name, values in batch.fields.items()})

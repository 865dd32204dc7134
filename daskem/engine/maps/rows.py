"""Per-row results: lazy for lazy input, and computed on this machine's threads otherwise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import dask.array as da
import numpy as np
from dask.task_spec import Task

from daskem.core.invalid_values import InvalidCounts
from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import Graph, fresh_name
from daskem.engine.blocks import as_rows, inner_array
from daskem.engine.devices.cpu import Device
from daskem.engine.maps.chunks import ChunkStart, chunk_starts, compute_chunks, map_chunks
from daskem.engine.schedulers import Threads, active_scheduler
from daskem.engine.table import Table, is_sized
from daskem.kernels.arrays import (
    AnyArray,
    Array,
    namespace,
    tiles,
    to_device_of,
    to_host,
    working_dtype,
)
from daskem.kernels.blas import single_threaded_blas
from daskem.kernels.threads import Memo, pass_cache
from daskem.model.mixture import Model
from daskem.passes.missing import excluded_mask, omitted_mask
from daskem.passes.screening import CountInvalid, RowScreen
from daskem.passes.validation import RowValidator

_MAX_CHUNK_CELLS = 1 << 23  # in one chunk of a lazy (rows, K) result: 64 MiB of float64


@dataclass(frozen=True)
class RowOutput:
    """One kind of result that a model gives for each row."""

    name: str
    #: Returns a few rows' log-densities, by which impossible rows are found, and their results.
    compute: Callable[[Model, Rows], tuple[Array, Array]]
    #: By default, the precision in which the rows are computed.
    dtype: type | None = None
    #: Of one row's result. By default (K,).
    shape: tuple[int, ...] | None = None
    #: The result of a row that its missing or invalid values exclude.
    blank: float = np.nan
    #: What a cube calls the axes of that shape.
    dims: tuple[str, ...] = ()
    #: Whether a row of density 0 gets a result, and not an error.
    takes_impossible: bool = False
    #: Whether a row gets a result however many of its values are missing.
    takes_missing: bool = False
    #: Returns the results of a whole leaf where they need no (rows, K) array, and otherwise None.
    compute_leaf: Callable[[Model, Rows], Array | None] = lambda model, rows: None

    def result_shape(self, model: Model) -> tuple[int, ...]:
        """Return the shape of one row's result under this model."""
        return (model.n_components,) if self.shape is None else self.shape

    def size(self, model: Model) -> int:
        """Return how many numbers one row's result holds."""
        return math.prod(self.result_shape(model))


def _labels(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's best joint, and the component that has it."""
    best = model.top_k(rows, hard=True)
    return best.scores, best.labels[:, 0]


def _hard_labels(model: Model, rows: Rows) -> Array | None:
    """Return each row's component, if the family finds it directly, as hard k-means does."""
    best = model.hard_assignments(rows)
    return None if best is None else best.labels[:, 0]


def _scores(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's log-density as both items of the pair that a `RowOutput` computes."""
    scores = model.top_k(rows).scores
    return scores, scores


def _distances(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's best joint, and its distance to each centre of a k-means model."""
    joint = model.joint(rows)
    return joint.max(axis=1), np.sqrt(abs(joint))


LABELS = RowOutput("label", _labels, dtype=np.int64, shape=(), blank=-1, compute_leaf=_hard_labels)
SCORES = RowOutput("log_density", _scores, dtype=np.float64, shape=())
PROBABILITIES = RowOutput("probability", Model.posterior, dims=("component",))
DISTANCES = RowOutput("distance", _distances, dims=("component",))


@dataclass(frozen=True)
class RowResults:
    """A result for each row, with the counts of the invalid values that were met on the way."""

    values: AnyArray  # (n, ...)
    invalid: InvalidCounts  # none, as long as the values are lazy


@dataclass(frozen=True)
class RowMapper:
    """Checks a block of a table, and computes one `RowOutput` of a model for each of its rows."""

    model: Model
    output: RowOutput
    validator: RowValidator
    device: Device
    n_rows: float  # of the whole table, or NaN if that is unknown
    width: int  # of the table
    leaf_rows: int
    dtype: np.dtype  # of the results
    result_shape: tuple[int, ...]  # of one row's result
    column_roles: ColumnRoles | None  # of the table
    #: Takes invalid values out of each leaf. None if they, and impossible rows, are errors.
    screen: RowScreen | None = None
    #: The parameters as the kernels lay them out, which the first block leaves for all later ones.
    memo: Memo = field(default_factory=Memo)

    @classmethod
    def of(
        cls, output: RowOutput, model: Model, table: Table, validator: RowValidator, device: Device
    ) -> "RowMapper":
        """Return the mapper for the blocks of this table."""
        n_rows, k = table.values.shape[0], model.n_components
        return cls(
            model=model,
            output=output,
            validator=validator,
            device=device,
            n_rows=n_rows,
            width=table.width,
            leaf_rows=device.job_leaf_rows(n_rows, table.width, row_work=k * table.width),
            dtype=np.dtype(output.dtype or working_dtype(table.values.dtype)),
            result_shape=output.result_shape(model),
            column_roles=table.column_roles,
        )

    def __call__(self, block: AnyArray, start: ChunkStart) -> Array:
        """Return the results for one chunk of a Dask array."""
        return self.map_chunk(block, start).values

    def map_chunk(self, block: AnyArray, start: ChunkStart) -> RowResults:
        """Return the results for one chunk of a Dask array, and count its invalid values."""
        results = self.empty_results(block)
        with start.locate() as first_row:
            return RowResults(results, self.fill(block, first_row, results))

    def empty_results(self, block: AnyArray) -> Array:
        """Return an array for the results of a block, on the device that holds the block."""
        xp = namespace(inner_array(block))
        return xp.empty((block.shape[0], *self.result_shape), self.dtype)

    def fill(self, block: AnyArray, first_row: int, results: Array) -> InvalidCounts:
        """Write the results for a block into an array, and count the block's invalid values."""
        rows = as_rows(block, first_row).split_columns(self.column_roles)
        spans = even_spans(len(rows), self.leaf_rows) if len(rows) else []
        leaves = (self.device.prepare_leaf(rows.leaf(*span)) for span in spans)
        counts = InvalidCounts()
        memo = dict(self.memo)  # a copy, so that what serves only this block does not pile up
        job_rows = len(rows) if math.isnan(self.n_rows) else int(self.n_rows)
        device = self.device.for_job(job_rows, self.width, self.model.n_components)
        with device.task_context(), pass_cache(memo):
            for leaf in self.device.prefetch(leaves):
                start = leaf.first_row - first_row
                counts += self._fill_leaf(leaf, results[start : start + len(leaf)])
        if not self.memo:
            self.memo.update(memo)
        return counts

    def _fill_leaf(self, leaf: Rows, results: Array) -> InvalidCounts:
        """Write a leaf's results a tile at a time, and count its invalid values.

        A row that is impossible is refused, or else left out as invalid.
        """
        if self.screen is not None:
            leaf = self.screen(leaf)
        self.validator(leaf)
        whole = self.output.compute_leaf(self.model, leaf) if leaf.invalid is None else None
        if whole is not None:
            results[:] = to_device_of(results, whole)
            return InvalidCounts()
        is_impossible = np.zeros(len(leaf), bool)
        for tile in tiles(leaf.values, max(self.model.n_components, math.prod(self.result_shape))):
            rows = leaf[tile]
            scores, tile_results = self._compute_tile(rows)
            results[tile] = to_device_of(results, tile_results)
            if self.output.takes_impossible:
                continue
            if self.screen is None:
                self.validator.check_possible(self.model, scores, rows)
            else:
                is_impossible[tile] = to_host(~np.isfinite(scores))
        if self.screen is not None and is_impossible.any():
            results[to_device_of(results, is_impossible)] = self.output.blank
            leaf = self.screen.omit_whole_rows(leaf, is_impossible)
        return CountInvalid(self.validator.missing)(leaf)

    def _compute_tile(self, rows: Rows) -> tuple[Array, Array]:
        """Return a few rows' log-densities and results, in float64 if float32 overflows."""
        scores, results = self._compute_unless_excluded(rows)
        if rows.values.dtype == np.float32 and not np.isfinite(scores).all():  # a square overflowed
            return self._compute_tile(rows.with_values(rows.values.astype(np.float64)))
        return scores, results

    def _compute_unless_excluded(self, rows: Rows) -> tuple[Array, Array]:
        """Return a few rows' log-densities and results, skipping the rows that are excluded.

        Such a row gets a log-density of 0, and the output's `blank` as its result.
        """
        if self.output.takes_missing:
            excluded = omitted_mask(rows)
        else:
            excluded = excluded_mask(rows, self.validator.missing)
        if excluded is None:
            return self.output.compute(self.model, rows)
        xp = namespace(rows.values)
        scores = xp.zeros(len(rows))
        results = xp.full((len(rows), *self.result_shape), self.output.blank, self.dtype)
        kept = ~excluded
        if kept.any():
            scores[kept], results[kept] = self.output.compute(self.model, rows[kept])
        return scores, results


def map_rows(
    mapper: RowMapper, table: Table, *, stays_lazy: bool, keeps_chunks: bool
) -> RowResults:
    """Return a mapper's result for each row of a table, and the counts of its invalid values.

    The result of a lazy table is computed unless it `stays_lazy`. Its chunks are split where it
    would be too large, unless it `keeps_chunks`.
    """
    device = mapper.device
    values = table.values
    needs_workers = not device.is_everywhere and table.device != device.name
    if not table.is_lazy and needs_workers and active_scheduler().is_remote:
        meta = inner_array(values)[:0]
        values = da.from_array(values, (mapper.leaf_rows, -1), name=False, asarray=False, meta=meta)
    if not isinstance(values, da.Array):
        return _map_in_memory(mapper, values)
    if mapper.result_shape and not keeps_chunks:
        values = split_chunks(values, max_result_rows(math.prod(mapper.result_shape)))
    if stays_lazy:
        return RowResults(_map_lazily(mapper, values), InvalidCounts())
    return _map_chunks_now(mapper, values)


def _map_lazily(mapper: RowMapper, values: da.Array) -> da.Array:
    """Return a Dask array of the mapper's results, with the same chunks of rows as the values."""
    return map_chunks(
        mapper,
        values,
        chunk_starts(values),
        label=mapper.output.name,
        meta=namespace(values._meta).empty(0, mapper.dtype),
        row_shape=mapper.result_shape,
    )


def _map_chunks_now(mapper: RowMapper, values: da.Array) -> RowResults:
    """Return the mapper's results for a Dask array in memory, with the counts from that read."""
    inputs = values, chunk_starts(values)
    lazy = map_chunks(mapper.map_chunk, *inputs, label=mapper.output.name, meta=np.empty(0, object))
    chunks: list[RowResults] = compute_chunks(lazy)
    counts = sum((chunk.invalid for chunk in chunks), InvalidCounts())
    return RowResults(np.concatenate([chunk.values for chunk in chunks]), counts)


def _map_in_memory(mapper: RowMapper, values: AnyArray) -> RowResults:
    """Return the mapper's results for values in memory, which threads write into one array."""
    results = mapper.empty_results(values)

    def fill(start: int, stop: int) -> InvalidCounts:
        """Compute the results of one run of the rows, and count its invalid values."""
        return mapper.fill(values[start:stop], start, results[start:stop])

    spans = even_spans(len(values), mapper.leaf_rows)
    if len(spans) == 1:
        return RowResults(results, fill(*spans[0]))
    name = fresh_name(mapper.output.name)
    graph: Graph = {(name, *span): Task((name, *span), fill, *span) for span in spans}
    with single_threaded_blas():  # the tasks' own limit is ignored within a `threadpool_limits`
        counts = Threads().get(graph, list(graph))
    return RowResults(results, sum(counts, InvalidCounts()))


def max_result_rows(cells_per_row: int) -> int:
    """Return the most rows whose results should exist at once, if each has so many numbers."""
    return max(_MAX_CHUNK_CELLS // cells_per_row, 1)


def split_chunks(values: da.Array, max_rows: int) -> da.Array:
    """Split the chunks that have more than `max_rows`. Those of unknown size have to stay."""
    if not is_sized(values):
        return values
    if max(values.chunks[0]) <= max_rows:
        return values
    spans = [span for n_rows in values.chunks[0] for span in even_spans(n_rows, max_rows)]
    return values.rechunk({0: tuple(stop - start for start, stop in spans)}, method="tasks")

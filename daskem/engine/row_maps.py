"""Per-row results: lazy for lazy input, and computed on this machine's threads otherwise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import dask.array as da
import numpy as np
from dask.task_spec import Task

from daskem.core.roles import ColumnRoles
from daskem.core.rows import Rows
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import Graph, fresh_name
from daskem.engine.blocks import as_plain_array, texts_of
from daskem.engine.chunk_maps import ChunkStart, chunk_starts, map_chunks
from daskem.engine.devices.cpu import Device
from daskem.engine.schedulers import Threads, active_scheduler
from daskem.engine.table import Table, is_sized
from daskem.kernels.arrays import AnyArray, Array, namespace, tiles, to_device_of, working_dtype
from daskem.kernels.threads import Memo, pass_cache
from daskem.model.mixture import Model
from daskem.passes.missing import excluded_mask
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
    #: The result of a row that its missing values exclude. None computes it all the same.
    blank: float | None = np.nan
    #: What a cube calls the axes of that shape.
    dims: tuple[str, ...] = ()
    #: Whether a row of density 0 gets a result, and not an error.
    takes_impossible: bool = False

    def result_shape(self, model: Model) -> tuple[int, ...]:
        """Return the shape of one row's result under this model."""
        return (model.n_components,) if self.shape is None else self.shape

    def size(self, model: Model) -> int:
        """Return how many numbers one row's result holds."""
        return math.prod(self.result_shape(model))


def _labels(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's log-density, and its likeliest component."""
    best = model.top_k(rows)
    return best.scores, best.labels[:, 0]


def _scores(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's log-density as both items of the pair that a `RowOutput` computes."""
    scores = model.top_k(rows).scores
    return scores, scores


def _distances(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return each row's best joint, and its distance to each centre of a k-means model."""
    joint = model.joint(rows)
    return joint.max(axis=1), np.sqrt(abs(joint))


LABELS = RowOutput("label", _labels, dtype=np.int64, shape=(), blank=-1)
SCORES = RowOutput("log_density", _scores, dtype=np.float64, shape=())
PROBABILITIES = RowOutput("probability", Model.posterior, dims=("component",))
DISTANCES = RowOutput("distance", _distances, dims=("component",))


@dataclass(frozen=True)
class RowMapper:
    """Checks a block of a table, and computes one `RowOutput` of a model for each of its rows."""

    model: Model
    output: RowOutput
    validator: RowValidator
    device: Device
    leaf_rows: int
    dtype: np.dtype  # of the results
    result_shape: tuple[int, ...]  # of one row's result
    column_roles: ColumnRoles | None  # of the table
    #: The parameters as the kernels lay them out, which the first block leaves for all later ones.
    memo: Memo = field(default_factory=Memo)

    @classmethod
    def of(
        cls, output: RowOutput, model: Model, table: Table, validator: RowValidator, device: Device
    ) -> "RowMapper":
        """Return the mapper for the blocks of this table."""
        return cls(
            model=model,
            output=output,
            validator=validator,
            device=device,
            leaf_rows=device.leaf_rows(table.width),
            dtype=np.dtype(output.dtype or working_dtype(table.values.dtype)),
            result_shape=output.result_shape(model),
            column_roles=table.column_roles,
        )

    def __call__(self, block: AnyArray, start: ChunkStart) -> Array:
        """Return the results for one chunk of a Dask array."""
        with start.locate() as first_row:
            return self.compute(block, first_row)

    def compute(self, block: AnyArray, first_row: int) -> Array:
        """Return the results for a block, (n, *result_shape)."""
        results = namespace(block).empty((block.shape[0], *self.result_shape), self.dtype)
        self.fill(block, first_row, results)
        return results

    def fill(self, block: AnyArray, first_row: int, results: Array) -> None:
        """Write the results for a block into an array, one leaf and one tile at a time."""
        rows = Rows(as_plain_array(block), first_row=first_row, texts=texts_of(block))
        rows = rows.split_columns(self.column_roles)
        spans = even_spans(len(rows), self.leaf_rows) if len(rows) else []
        leaves = (self.device.prepare_leaf(rows.leaf(*span)) for span in spans)
        cells_per_row = max(self.model.n_components, math.prod(self.result_shape))
        memo = dict(self.memo)  # a copy, so that what serves only this block does not pile up
        with self.device.task_context(), pass_cache(memo):
            for leaf in self.device.prefetch(leaves):
                self.validator(leaf)
                start = leaf.first_row - first_row
                leaf_results = results[start : start + len(leaf)]
                for tile in tiles(leaf.values, cells_per_row):
                    leaf_results[tile] = to_device_of(results, self._compute_tile(leaf[tile]))
        if not self.memo:
            self.memo.update(memo)

    def _compute_tile(self, rows: Rows) -> Array:
        """Return the results for a few rows, and refuse a row that is impossible."""
        scores, results = self._compute_unless_excluded(rows)
        if rows.values.dtype == np.float32 and not np.isfinite(scores).all():  # a square overflowed
            return self._compute_tile(rows.with_values(rows.values.astype(np.float64)))
        if not self.output.takes_impossible:
            self.validator.check_possible(self.model, scores, rows)
        return results

    def _compute_unless_excluded(self, rows: Rows) -> tuple[Array, Array]:
        """Return a few rows' log-densities and results, skipping rows that missing values exclude.

        Such a row gets a log-density of 0, and the output's `blank` as its result.
        """
        blank = self.output.blank
        excluded = None if blank is None else excluded_mask(rows, self.validator.missing)
        if excluded is None:
            return self.output.compute(self.model, rows)
        xp = namespace(rows.values)
        scores = xp.zeros(len(rows))
        results = xp.full((len(rows), *self.result_shape), blank, self.dtype)
        kept = ~excluded
        if kept.any():
            scores[kept], results[kept] = self.output.compute(self.model, rows[kept])
        return scores, results


def map_rows(mapper: RowMapper, table: Table, *, stays_lazy: bool, keeps_chunks: bool) -> AnyArray:
    """Return a mapper's result for each row of a table, (n, ...).

    The result of a lazy table is computed unless it `stays_lazy`. Its chunks are split where it
    would be too large, unless it `keeps_chunks`.
    """
    device = mapper.device
    values = table.values
    needs_workers = not device.is_everywhere and table.device != device.name
    if not table.is_lazy and needs_workers and active_scheduler().is_remote:
        values = da.from_array(values, (mapper.leaf_rows, -1), name=False)
    if not isinstance(values, da.Array):
        return _map_in_memory(mapper, values)
    if mapper.result_shape and not keeps_chunks:
        values = _split_large_chunks(values, math.prod(mapper.result_shape))
    results = _map_lazily(mapper, values)
    return results if stays_lazy else results.compute()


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


def _map_in_memory(mapper: RowMapper, values: AnyArray) -> Array:
    """Return the mapper's results for values in memory, which threads write into one array."""
    results = namespace(values).empty((len(values), *mapper.result_shape), mapper.dtype)

    def fill(start: int, stop: int) -> None:
        """Compute the results of one run of the rows."""
        mapper.fill(values[start:stop], start, results[start:stop])

    name = fresh_name(mapper.output.name)
    spans = even_spans(len(values), mapper.leaf_rows)
    graph: Graph = {(name, *span): Task((name, *span), fill, *span) for span in spans}
    Threads().get(graph, list(graph))
    return results


def _split_large_chunks(values: da.Array, cells_per_row: int) -> da.Array:
    """Split the chunks whose results would be too large. Those of unknown size have to stay."""
    if not is_sized(values):
        return values
    max_rows = max(_MAX_CHUNK_CELLS // cells_per_row, 1)
    if max(values.chunks[0]) <= max_rows:
        return values
    spans = [span for n_rows in values.chunks[0] for span in even_spans(n_rows, max_rows)]
    return values.rechunk((tuple(stop - start for start, stop in spans), values.chunks[1]))

"""Per-row results: lazy for lazy input, and computed on this machine's threads otherwise."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate

import dask.array as da
import numpy as np
from dask.task_spec import Task

from daskem.em.model import Model
from daskem.engine.blocks import plain, words_of
from daskem.engine.checks import Inspector
from daskem.engine.chunks import Chunk, even_spans
from daskem.engine.devices import Device
from daskem.engine.recipes import Graph, fresh_name
from daskem.engine.schedulers import Threads, active_scheduler
from daskem.engine.tables import Table
from daskem.errors import DataError
from daskem.kernels.arrays import Array, beside, namespace, tiles, working_dtype
from daskem.kernels.threads import remembering

_CHUNK_CELLS = 1 << 23  # the most in one chunk of a lazy (rows, K) result


@dataclass(frozen=True)
class Output:
    """One kind of result."""

    name: str
    compute: Callable[[Model, Array], tuple[Array, Array]]  # a tile's scores and results
    dtype: type | None = None  # by default, the rows' working precision
    shape: tuple[int, ...] | None = None  # of one row's result; by default (K,)
    blank: float | None = np.nan  # for a row that counts nowhere; None computes it all the same


def _labels(model: Model, rows: Array) -> tuple[Array, Array]:
    found = model.leaders(rows)
    return found.scores, found.labels[:, 0]


def _scores(model: Model, rows: Array) -> tuple[Array, Array]:
    scores = model.leaders(rows).scores
    return scores, scores


def _distances(model: Model, rows: Array) -> tuple[Array, Array]:
    joint = model.joint(rows)
    return joint.max(axis=1), np.sqrt(abs(joint))


def _in_full(width: int, model: Model, rows: Array) -> tuple[Array, Array]:
    scores, resp = model.posterior(rows)
    columns = [resp.argmax(axis=1), scores, resp[:, :width]]
    return scores, namespace(rows).column_stack(columns)


def in_full(n_probabilities: int) -> Output:
    """Return the output whose columns are the label, the score and so many probabilities."""
    return Output("predict", partial(_in_full, n_probabilities), np.float64, (2 + n_probabilities,))


LABELS = Output("predict", _labels, np.int64, (), -1)
SCORES = Output("score", _scores, np.float64, ())
PROBABILITIES = Output("probabilities", Model.posterior)
DISTANCES = Output("transform", _distances)


@dataclass(frozen=True)
class _Mapper:
    model: Model
    output: Output
    inspect: Inspector
    device: Device
    leaf_rows: int
    dtype: np.dtype
    width: tuple[int, ...]
    first_rows: Sequence[float]  # of each block; NaN after a block of unknown size
    token: str = field(default_factory=lambda: fresh_name("model"))

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, block: Array, block_id: tuple[int, ...]) -> Array:
        out = namespace(block).empty((block.shape[0], *self.width), self.dtype)
        first_row = self.first_rows[block_id[0]]
        try:
            self.fill(block, 0 if math.isnan(first_row) else int(first_row), out)
        except DataError as error:
            if not math.isnan(first_row):
                raise
            raise DataError(f"In chunk {block_id[0]}, counting from its start: {error}") from None
        return out if self.width else out[:, None]

    def fill(self, block: Array, first_row: int, out: Array) -> None:
        whole = Chunk(plain(block), None, first_row, words=words_of(block))
        spans = even_spans(len(out), self.leaf_rows) if len(out) else []
        with self.device.working(), remembering({}):
            for leaf in self.device.ahead(self.device.put(whole.leaf(*span)) for span in spans):
                self.inspect(leaf)
                results = out[leaf.first_row - first_row :][: len(leaf.rows)]
                for tile in tiles(leaf.rows, max(self.model.n_components, math.prod(self.width))):
                    rows, first = leaf.rows[tile], leaf.first_row + tile.start
                    results[tile] = beside(out, self._tile(rows, first, leaf.words))

    def _tile(self, rows: Array, first_row: int, words: Mapping[float, str]) -> Array:
        tile = self.model.family.tile(rows)
        void = None if self.output.blank is None else self.inspect.void(rows)
        if void is None:
            scores, values = self.output.compute(self.model, tile)
        else:
            xp = namespace(rows)
            scores = xp.zeros(len(rows))
            values = xp.full((len(rows), *self.width), self.output.blank, self.dtype)
            if not void.all():
                scores[~void], values[~void] = self.output.compute(self.model, tile[~void])
        if rows.dtype == np.float32 and not np.isfinite(scores).all():  # a square overflowed
            return self._tile(rows.astype(np.float64), first_row, words)
        self.inspect.possible(self.model, scores, Chunk(rows, None, first_row, words=words))
        return values


def map_rows(
    output: Output, model: Model, table: Table, inspect: Inspector, device: Device
) -> Array:
    rows, name, leaf_rows = table.rows, fresh_name(output.name), device.leaf_rows(table.width)
    width = (model.n_components,) if output.shape is None else output.shape
    dtype = np.dtype(output.dtype or working_dtype(rows.dtype))
    mapper = _Mapper(model, output, inspect, device, leaf_rows, dtype, width, ())
    if table.lazy:
        rows = _split_for(rows, math.prod(width)) if width else rows
        mapper = replace(mapper, first_rows=tuple(accumulate(rows.chunks[0], initial=0)))
        # To drop the axis of columns instead, Dask would treat each block as a plain array.
        shape = width or (1,)
        result = rows.map_blocks(
            mapper,
            name=name,
            dtype=dtype,
            meta=namespace(rows._meta).empty((0,) * (1 + len(shape)), dtype),
            chunks=(rows.chunks[0], *((size,) for size in shape)),
            new_axis=list(range(2, 1 + len(shape))) or None,
        )
        result = result if width else result[:, 0]
        return result if table.deferred else result.compute()

    if not device.everywhere and table.device != device.name and active_scheduler().remote:
        lazy = da.from_array(rows, (leaf_rows, -1), name=False)
        return map_rows(output, model, replace(table, rows=lazy), inspect, device)

    out = namespace(rows).empty((len(rows), *width), dtype)

    def fill(start: int, stop: int) -> None:
        mapper.fill(rows[start:stop], start, out[start:stop])

    spans = even_spans(len(rows), leaf_rows)
    graph: Graph = {(name, *span): Task((name, *span), fill, *span) for span in spans}
    Threads().get(graph, list(graph))
    return out


def _split_for(rows: Array, width: int) -> Array:
    """Split the chunks whose result would be too large. Those of unknown size have to stay."""
    if math.isnan(rows.shape[0]):
        return rows
    spans = [span for n in rows.chunks[0] for span in even_spans(n, max(_CHUNK_CELLS // width, 1))]
    return rows.rechunk((tuple(stop - start for start, stop in spans), rows.chunks[1]))

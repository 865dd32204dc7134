"""Per-row results: lazy for lazy input, and computed on this machine's threads otherwise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import dask.array as da
import numpy as np
from dask.task_spec import Task

from daskem.em.model import Model
from daskem.engine.checks import Inspector, check_possible
from daskem.engine.chunks import Chunk, even_spans
from daskem.engine.devices import Device
from daskem.engine.recipes import Graph, fresh_name
from daskem.engine.schedulers import Threads, active_scheduler
from daskem.engine.tables import Table, unmasked
from daskem.errors import DataError
from daskem.kernels.arrays import Array, beside, namespace, tiles, working_dtype

_CHUNK_CELLS = 1 << 23  # the most in one chunk of a lazy (rows, K) result


@dataclass(frozen=True)
class Output:
    """One kind of result."""

    name: str
    compute: Callable[[Model, Array], tuple[Array, Array]]  # a tile's scores and results
    dtype: type | None = None  # None for (rows, K) results, which have the rows' precision


def _labels(model: Model, rows: Array) -> tuple[Array, Array]:
    joint = model.joint(rows)
    return joint.max(axis=1), joint.argmax(axis=1)


def _scores(model: Model, rows: Array) -> tuple[Array, Array]:
    scores, _ = model.posterior(rows)
    return scores, scores


def _distances(model: Model, rows: Array) -> tuple[Array, Array]:
    joint = model.joint(rows)
    return joint.max(axis=1), np.sqrt(abs(joint))


LABELS = Output("predict", _labels, np.int64)
SCORES = Output("score", _scores, np.float64)
PROBABILITIES = Output("probabilities", Model.posterior)
DISTANCES = Output("transform", _distances)


@dataclass(frozen=True)
class _Mapper:
    model: Model
    output: Output
    inspect: Inspector
    device: Device
    dtype: np.dtype
    width: tuple[int, ...]
    first_rows: Sequence[float]  # of each block; NaN after a block of unknown size
    token: str = field(default_factory=lambda: fresh_name("model"))

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, block: Array, block_id: tuple[int, ...]) -> Array:
        out = namespace(block).empty((len(block), *self.width), self.dtype)
        first_row = self.first_rows[block_id[0]]
        if not math.isnan(first_row):
            return self.fill(block, int(first_row), out)
        try:
            return self.fill(block, 0, out)
        except DataError as error:
            raise DataError(f"In chunk {block_id[0]}, counting from its start: {error}") from None

    def fill(self, block: Array, first_row: int, out: Array) -> Array:
        whole = Chunk(unmasked(block), None, first_row)
        spans = even_spans(len(block), self.device.leaf_rows(block.shape[1])) if len(block) else []
        with self.device.working():
            for leaf in self.device.ahead(self.device.put(whole.leaf(*span)) for span in spans):
                self.inspect(leaf)
                results = out[leaf.first_row - first_row :][: len(leaf.rows)]
                for tile in tiles(leaf.rows, self.model.n_components):
                    scores, values = self.output.compute(self.model, leaf.rows[tile].copy())
                    check_possible(scores, leaf.first_row + tile.start)
                    results[tile] = beside(out, values)
        return out


def map_rows(output: Output, model: Model, table: Table, device: Device) -> Array:
    rows, inspect = table.rows, Inspector(model.family, table.columns)
    width = () if output.dtype else (model.n_components,)
    dtype = np.dtype(output.dtype or working_dtype(rows.dtype))
    name = fresh_name(output.name)
    if table.lazy:
        rows = _split_for(rows, model.n_components) if width else rows
        first_rows = tuple(accumulate(rows.chunks[0], initial=0))
        mapper = _Mapper(model, output, inspect, device, dtype, width, first_rows)
        shape = {"chunks": (rows.chunks[0], width)} if width else {"drop_axis": 1}
        meta = namespace(rows._meta).empty((0,) * (1 + len(width)), dtype)
        result = rows.map_blocks(mapper, name=name, dtype=dtype, meta=meta, **shape)
        return result if table.deferred else result.compute()

    if not device.everywhere and table.device != device.name and active_scheduler().remote:
        lazy = da.from_array(rows, (device.leaf_rows(table.n_columns), -1), name=False)
        return map_rows(output, model, replace(table, rows=lazy), device)

    mapper = _Mapper(model, output, inspect, device, dtype, width, ())
    out = namespace(rows).empty((len(rows), *width), dtype)
    graph: Graph = {
        (name, start): Task((name, start), mapper.fill, rows[start:stop], start, out[start:stop])
        for start, stop in even_spans(len(rows), device.leaf_rows(table.n_columns))
    }
    Threads().get(graph, list(graph))
    return out


def _split_for(rows: Array, width: int) -> Array:
    """Split the chunks whose result would be too large. Those of unknown size have to stay."""
    if math.isnan(rows.shape[0]):
        return rows
    spans = [span for n in rows.chunks[0] for span in even_spans(n, max(_CHUNK_CELLS // width, 1))]
    return rows.rechunk((tuple(stop - start for start, stop in spans), rows.chunks[1]))

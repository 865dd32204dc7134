"""Per-row results: lazy for lazy input, and computed on this machine's threads otherwise."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate

import dask.array as da
import numpy as np
from dask.task_spec import Task

from daskem.core.rows import Rows
from daskem.core.tree import even_spans
from daskem.engine.block_graphs import Graph, fresh_name
from daskem.engine.blocks import plain, texts_of
from daskem.engine.devices.cpu import Device
from daskem.engine.schedulers import Threads, active_scheduler
from daskem.engine.table import Table
from daskem.errors import DataError
from daskem.kernels.arrays import Array, namespace, tiles, to_device_of, working_dtype
from daskem.kernels.threads import pass_cache
from daskem.model.mixture import Model
from daskem.passes.validation import RowValidator

_CHUNK_CELLS = 1 << 23  # the most in one chunk of a lazy (rows, K) result


@dataclass(frozen=True)
class Output:
    """One kind of result."""

    name: str
    compute: Callable[[Model, Array], tuple[Array, Array]]  # a tile's scores and results
    dtype: type | None = None  # by default, the rows' working precision
    shape: tuple[int, ...] | None = None  # of one row's result; by default (K,)
    blank: float | None = np.nan  # for a row that counts nowhere; None computes it all the same
    dims: tuple[str, ...] = ()  # what a cube calls the axes of that shape
    takes_impossible: bool = False  # whether a row of density 0 gets a result, and not an error

    def width(self, model: Model) -> tuple[int, ...]:
        return (model.n_components,) if self.shape is None else self.shape


def _labels(model: Model, rows: Array) -> tuple[Array, Array]:
    found = model.leaders(rows)
    return found.scores, found.labels[:, 0]


def _scores(model: Model, rows: Array) -> tuple[Array, Array]:
    scores = model.leaders(rows).scores
    return scores, scores


def _distances(model: Model, rows: Array) -> tuple[Array, Array]:
    joint = model.joint(rows)
    return joint.max(axis=1), np.sqrt(abs(joint))


LABELS = Output("label", _labels, np.int64, (), -1)
SCORES = Output("log_density", _scores, np.float64, ())
PROBABILITIES = Output("probability", Model.posterior, dims=("component",))
DISTANCES = Output("distance", _distances, dims=("component",))


@contextmanager
def placed(first_rows: Sequence[float], block: int) -> Iterator[int]:
    """Give a block's first row. After a block of unknown size that is 0, and errors say so."""
    known = not math.isnan(first_rows[block])
    try:
        yield int(first_rows[block]) if known else 0
    except DataError as error:
        if known:
            raise
        raise DataError(f"In chunk {block}, counting from its start: {error}") from None


@dataclass(frozen=True)
class Mapper:
    model: Model
    output: Output
    validator: RowValidator
    device: Device
    leaf_rows: int
    dtype: np.dtype
    width: tuple[int, ...]
    first_rows: Sequence[float] = ()  # of each block; NaN after a block of unknown size
    token: str = field(default_factory=lambda: fresh_name("model"))

    @classmethod
    def of(
        cls, output: Output, model: Model, table: Table, validator: RowValidator, device: Device
    ) -> "Mapper":
        leaf_rows, dtype = device.leaf_rows(table.width), working_dtype(table.rows.dtype)
        dtype = np.dtype(output.dtype or dtype)
        return cls(model, output, validator, device, leaf_rows, dtype, output.width(model))

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, block: Array, block_id: tuple[int, ...]) -> Array:
        with placed(self.first_rows, block_id[0]) as first_row:
            out = self.rows(block, first_row)
        return out if self.width else out[:, None]

    def rows(self, block: Array, first_row: int) -> Array:
        out = namespace(block).empty((block.shape[0], *self.width), self.dtype)
        self.fill(block, first_row, out)
        return out

    def fill(self, block: Array, first_row: int, out: Array) -> None:
        whole = Rows(plain(block), None, first_row, texts=texts_of(block))
        spans = even_spans(len(out), self.leaf_rows) if len(out) else []
        with self.device.working(), pass_cache({}):
            for leaf in self.device.ahead(self.device.ready(whole.leaf(*span)) for span in spans):
                self.validator(leaf)
                results = out[leaf.first_row - first_row :][: len(leaf.rows)]
                for tile in tiles(leaf.rows, max(self.model.n_components, math.prod(self.width))):
                    rows, first = leaf.rows[tile], leaf.first_row + tile.start
                    results[tile] = to_device_of(out, self._tile(rows, first, leaf.texts))

    def _tile(self, rows: Array, first_row: int, texts: Mapping[float, str]) -> Array:
        tile = self.model.family.tile(rows)
        excluded = None if self.output.blank is None else self.validator.excluded(rows)
        if excluded is None:
            scores, values = self.output.compute(self.model, tile)
        else:
            xp = namespace(rows)
            scores = xp.zeros(len(rows))
            values = xp.full((len(rows), *self.width), self.output.blank, self.dtype)
            if not excluded.all():
                scores[~excluded], values[~excluded] = self.output.compute(
                    self.model, tile[~excluded]
                )
        if rows.dtype == np.float32 and not np.isfinite(scores).all():  # a square overflowed
            return self._tile(rows.astype(np.float64), first_row, texts)
        if not self.output.takes_impossible:
            self.validator.possible(self.model, scores, Rows(rows, None, first_row, texts=texts))
        return values


def map_rows(
    output: Output, model: Model, table: Table, validator: RowValidator, device: Device
) -> Array:
    mapper, name = Mapper.of(output, model, table, validator, device), fresh_name(output.name)
    rows, leaf_rows, width, dtype = table.rows, mapper.leaf_rows, mapper.width, mapper.dtype
    if table.lazy:
        rows = _split_for(rows, math.prod(width)) if width and not table.cube else rows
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
        return map_rows(output, model, replace(table, rows=lazy), validator, device)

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

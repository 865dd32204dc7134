"""Preprocessing: each step is fitted by the reduction, and applied as a block is read."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from daskem.engine.blas import single_threaded_blas
from daskem.engine.blocks import plain
from daskem.engine.checks import Inspector, void_rows
from daskem.engine.chunks import Chunk, even_spans
from daskem.engine.devices import Device
from daskem.engine.outputs import placed
from daskem.engine.recipes import fresh_name
from daskem.engine.reduction import Dataset, open_dataset
from daskem.engine.survey import NO_ROWS
from daskem.engine.tables import Table
from daskem.errors import DataError
from daskem.families.header import Header
from daskem.families.statistics import Several
from daskem.families.steps import Step
from daskem.kernels.arrays import Array, beside, concatenate, is_sparse, to_host, working_dtype


@dataclass(frozen=True)
class FittedSteps:
    """Preprocessing steps after their fit, with the passes that it took."""

    steps: tuple[Step, ...]
    n_passes: int

    def apply(self, table: Table, missing: str) -> Table:
        """Return the table that the steps were fitted to, after them."""
        return replace(prepared(table, self.steps, missing), n_passes=self.n_passes)


@dataclass(frozen=True)
class StepFitter:
    """Fits preprocessing steps to a table, each to the rows that the steps before it make."""

    table: Table
    steps: Sequence[Step]
    missing: str

    def fit(self, choose: Callable[[int, Step], Step] = lambda _, step: step) -> FittedSteps:
        """Fit the steps. `choose` gets each with its position, and returns the one to use."""
        steps: list[Step] = []
        n_passes = 0
        for position, step in enumerate(self.steps):
            if step.learns:
                table = prepared(self.table, steps, self.missing)
                survey, n_reads = self._survey(step, table)
                step = step.bind(survey, table.columns)
                n_passes += n_reads
            steps.append(choose(position, step))
        return FittedSteps(tuple(steps), n_passes)

    def open(self, table: Table) -> AbstractContextManager[Dataset]:
        """Plan one pass over a table, on the host's processor."""
        return open_dataset(table, row_work=32 * table.width, cache=False, device=Device())

    def _survey(self, step: Step, table: Table) -> tuple[Any, int]:
        """Return the step's survey of all rows, and the passes that it took."""
        weights = {k: v for k, v in table.extras.items() if k == "sample_weight"}
        kernel = _Surveying(step, _inspector(step, table.header, table, self.missing))
        with self.open(replace(table, extras=weights)) as data:
            (survey,) = data.reduce(kernel, kernel.label).parts
        if survey is None:
            raise DataError(NO_ROWS)
        return survey, data.n_passes


def header_after(steps: Sequence[Step], header: Header) -> Header:
    for step in steps:
        header = step.header(header)
    return header


def prepared(table: Table, steps: Sequence[Step], missing: str) -> Table:
    """Return the table after fitted steps: lazily if it is lazy, and otherwise as a copy."""
    if not steps:
        return table
    rows, header = table.rows, header_after(steps, table.header)
    prepare = Preparer.of(table, steps, missing)
    if table.lazy:
        prepare = replace(prepare, first_rows=tuple(accumulate(rows.chunks[0], initial=0)))
        meta = rows._meta.astype(working_dtype(rows.dtype))
        chunks = rows.chunks[0], (len(header.names),)
        rows = rows.map_blocks(prepare, name=fresh_name("prepare"), chunks=chunks, meta=meta)
    else:
        rows = prepare.rows(rows, 0)
    changes = {"rows": rows, "header": header, "steps": tuple(steps), "source": table}
    return _PreparedTable(**vars(table) | changes)


@dataclass(frozen=True)
class _PreparedTable(Table):
    source: Any = None

    @property
    def given(self) -> Table:
        return self.source


@dataclass(frozen=True)
class Preparer:
    steps: Sequence[tuple[Step, Inspector]]
    first_rows: Sequence[float] = ()
    token: str = field(default_factory=lambda: fresh_name("steps"))

    @classmethod
    def of(cls, table: Table, steps: Sequence[Step], missing: str) -> "Preparer":
        headers = accumulate(steps, lambda header, step: step.header(header), initial=table.header)
        pairs = zip(steps, headers, strict=False)
        return cls([(step, _inspector(step, header, table, missing)) for step, header in pairs])

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, block: Array, block_id: tuple[int, ...]) -> Array:
        with placed(self.first_rows, block_id[0]) as first_row:
            return self.rows(block, first_row)

    def rows(self, block: Array, first_row: int) -> Array:
        dtype, rows = working_dtype(block.dtype), to_host(plain(block))
        spans = even_spans(len(rows), Device().leaf_rows(1 if is_sparse(rows) else rows.shape[1]))
        with single_threaded_blas():
            parts = [self._leaf(rows[a:b], first_row + a).astype(dtype) for a, b in spans]
        return beside(block, concatenate(parts))

    def _leaf(self, rows: Array, first_row: int) -> Array:
        """Masked rows are set aside, which spares the rest the slow checks of data with gaps."""
        if (masked := void_rows(rows, "marginalize")) is None or masked.all():
            return self._applied(rows, range(first_row, first_row + rows.shape[0]))
        kept = np.flatnonzero(~masked)
        values = self._applied(rows.take(kept, axis=0), first_row + kept)
        whole = np.full((len(rows), values.shape[1]), np.nan)
        whole[kept] = values
        return whole

    def _applied(self, rows: Array, numbers: Array) -> Array:
        def where(row: int) -> str:
            return inspect.where(int(numbers[row]))

        rows = rows.astype(np.float64)
        for step, inspect in self.steps:
            # Before the step, or a product would make a gap of ∞.
            replace(inspect, where=where)(Chunk(rows, None, 0))
            rows = step.apply(rows)
        return rows


@dataclass(frozen=True)
class _Surveying:
    label: ClassVar[str] = "prepare"
    step: Step
    inspect: Inspector

    def __call__(self, chunk: Chunk) -> Several:
        self.inspect(chunk)
        chunk = chunk.select(chunk.counts(self.inspect.void(chunk.rows)))
        if not len(rows := chunk.rows):
            return Several((None,))
        weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights
        return Several((self.step.survey(rows.astype(np.float64, order="C"), weights),))


def _inspector(step: Step, header: Header, table: Table, missing: str) -> Any:
    return Inspector(step, tuple(map(repr, header.names)), missing, 0, table.where)

"""Complete a table in files for an output, which keeps its other columns and their order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import dask.array as da
import numpy as np
import pyarrow as pa

from daskem.core.invalid_values import InvalidCounts
from daskem.core.tree import even_spans
from daskem.engine.blocks import as_plain_array
from daskem.engine.maps.chunks import ChunkItems, ChunkStart, chunk_starts, map_chunks_inline
from daskem.engine.maps.rows import max_result_rows
from daskem.errors import ArgumentError
from daskem.inputs.frames import as_frame
from daskem.io.columns import Column, Fields
from daskem.io.conversion import common_dtype
from daskem.io.file_table import FileTable
from daskem.io.output.rows import Batch, OutputRows
from daskem.kernels.arrays import AnyArray, Array
from daskem.model.fitted import FittedModel
from daskem.workflows.convert import with_nulls
from daskem.workflows.evaluation import Evaluator, RunOptions
from daskem.workflows.impute.arrow import edit_columns
from daskem.workflows.impute.frames import FrameColumns
from daskem.workflows.impute.groups import responsibility_lines
from daskem.workflows.impute.rows import CompletingMapper, completing_mapper
from daskem.workflows.impute.tables import imputing_model
from daskem.workflows.impute.uniforms import stream_keys
from daskem.workflows.tables.preparation import prediction_table

#: The column that numbers the imputations of a row, from 0.
IMPUTATION = "imputation"


@dataclass(frozen=True)
class ImputeCounts:
    """What was counted while some rows were completed. The counts of further rows add with +."""

    n_imputed: Array  # (d,), in each of the model's columns, for one imputation
    invalid: InvalidCounts

    def __add__(self, other: Self) -> "ImputeCounts":
        return ImputeCounts(self.n_imputed + other.n_imputed, self.invalid + other.invalid)


def imputed_output(
    fitted: FittedModel,
    file: FileTable,
    options: RunOptions,
    *,
    copied: Sequence[Column],
    n_imputations: int | None,
    seed: int,
) -> OutputRows:
    """Return the `copied` columns of a file as a writer takes them, with missing values filled in.

    `file` has the model's columns chosen, and they are among those. With `n_imputations`, each row
    is followed by its further draws, so that one read serves all. The summary is `ImputeCounts`.
    """
    draws = n_imputations is not None
    model = imputing_model(fitted, draws=draws)
    names = [column.name for column in copied]
    if draws and IMPUTATION in names:
        raise ArgumentError(
            f"{file.label} has a column {IMPUTATION!r} of its own. Rename or exclude it."
        )
    table = prediction_table(file, fitted, options)
    evaluator = Evaluator(model, table, replace(options, missing="marginalize"))
    keys: Sequence[int | None] = stream_keys(seed, n_imputations) if n_imputations else [None]

    inputs = file.selected
    others = [x for x in copied if x.name not in file.columns and _is_read_as_numbers(x)]
    read = [*inputs, *others]
    numbers = {column.name: j for j, column in enumerate(read) if _is_read_as_numbers(column)}
    as_read = {column.name: column for column in (*copied, *inputs)}
    stored = [name for name in names if name not in numbers]
    completer = _BlockCompleter(
        names=names,
        inputs=inputs,
        stored=[as_read[name] for name in stored],
        numbers=numbers,
        dtype=np.float32 if common_dtype(read) == np.float32 else np.float64,
        columns=FrameColumns.of(
            table.values, fitted, draws=draws, may_be_invalid=options.tolerates_invalid
        ),
        encoders=table.origin.encoders,
        mappers=[completing_mapper(evaluator, key, missing=options.missing) for key in keys],
        draws=draws,
        has_empty_rows=file.has_empty_rows,
        is_one_array=not (file.has_names or stored),
    )
    pairs = file.read_with_keys(read, stored)
    starts = chunk_starts(pairs)
    sizes = [n_rows * len(keys) for n_rows in pairs.chunks[0]]
    items = ChunkItems([starts[(i,)] for i in range(len(sizes))], sizes)
    located = map_chunks_inline(_unchanged, items, label="start", meta=np.empty(0, object))
    arrays = [located, pairs]
    if (lines := responsibility_lines(fitted.model, table, options)) is not None:
        arrays.append(da.asarray(lines).rechunk((pairs.chunks[0], -1)))
    return OutputRows(
        arrays=arrays,
        make_batches=completer.make_batches,
        example=completer.example(len(read), file.example_keys(stored)),
        has_empty_rows=file.has_empty_rows,
    )


def _unchanged(start: ChunkStart) -> ChunkStart:
    """Return a chunk's item as it is."""
    return start


def _is_read_as_numbers(column: Column) -> bool:
    """Return whether a column holds numbers, which a copy of its stored cells would not give."""
    if column.dtype is None or column.read_as_text:
        return False
    if column.index is not None or column.missing_numbers or column.field == column.coerced_field:
        return True
    return column.lost_spelling and not column.may_be_wide


@dataclass(frozen=True, kw_only=True)
class _BlockCompleter:
    """Turns a block of the file, read as numbers and as stored columns, into completed rows."""

    names: Sequence[str]  # of the output's columns
    inputs: Sequence[Column]  # the model's, which come first among the block's numbers
    stored: Sequence[Column]  # which keep their types, with null for what marks a missing value
    numbers: dict[str, int]  # the position of each other column among the block's numbers
    dtype: type  # that those get
    columns: FrameColumns
    encoders: Sequence[Callable[[Any], AnyArray]]
    mappers: Sequence[CompletingMapper]  # one for each imputation
    draws: bool
    has_empty_rows: bool
    is_one_array: bool  # as the file is

    def example(self, n_numbers: int, stored: Fields) -> Fields:
        """Return the fields of no rows."""
        table = self._to_table(np.empty((0, n_numbers)), stored)
        return self._to_fields([self._edit(table, self.columns.widened)])

    def make_batches(
        self, start: ChunkStart, pair: tuple[AnyArray, Fields], lines: Array | None = None
    ) -> Iterator[Batch]:
        """Yield a block's completed rows in batches of a bounded size, given any `group_lines`."""
        of_block = replace(self, mappers=[mapper.in_groups(lines) for mapper in self.mappers])
        rows, stored = pair
        table = self._to_table(as_plain_array(rows), stored)
        block = reduce(lambda x, encode: encode(x), self.encoders, rows[:, : len(self.inputs)])
        max_rows = max_result_rows(len(self.names) * len(self.mappers))
        for first, stop in even_spans(len(table), max_rows):
            piece_start = replace(start, first_row=start.first_row + first)
            yield of_block._complete(table[first:stop], block[first:stop], piece_start)

    def _complete(self, table: pa.Table, block: AnyArray, start: ChunkStart) -> Batch:
        """Return all imputations of some rows, given their columns and the model's numbers."""
        before = as_plain_array(block)
        is_no_data = np.full(len(table), self.has_empty_rows)  # such as a row of totals
        for column in table.columns if self.has_empty_rows else ():
            is_no_data &= column.is_null().to_numpy()
        tables = []
        for mapper in self.mappers:
            results = mapper.map_chunk(block, start)
            results.values[is_no_data] = np.nan
            tables.append(self._edit(table, partial(self._fill, block, results.values)))
        is_imputed = (before != results.values) & ~np.isnan(results.values)
        return Batch(self._to_fields(tables), ImputeCounts(is_imputed.sum(axis=0), results.invalid))

    def _fill(self, block: AnyArray, completed: Array, frame: Any) -> Any:
        """Return a DataFrame of the model's columns with the cells that have been completed."""
        return self.columns.filled(self.columns.widened(frame), block, completed)

    def _to_table(self, numbers: Array, stored: Fields) -> pa.Table:
        """Return the output's columns as they were read."""
        columns = {x.name: with_nulls(stored[x.name], x) for x in self.stored}
        for name, j in self.numbers.items():
            columns[name] = pa.array(numbers[:, j].astype(self.dtype), from_pandas=True)
        for column in self.inputs:
            if column.read_as_text and column.dtype:  # its other levels are text
                columns[column.name] = columns[column.name].cast(pa.string())
        return pa.table({name: columns[name] for name in self.names})

    def _edit(self, table: pa.Table, edit: Callable[[Any], Any]) -> pa.Table:
        """Return a table in which the model's columns are those that `edit` makes of them."""
        inputs = table.select([column.name for column in self.inputs])
        edited = edit_columns(inputs, as_frame(inputs), self.columns, edit)
        columns = dict(zip(self.names, table.columns, strict=True))
        return pa.table(columns | dict(zip(edited.column_names, edited.columns, strict=True)))

    def _to_fields(self, tables: Sequence[pa.Table]) -> Fields:
        """Return the rows of a table for each imputation, with each row before its next draw."""
        m, n = len(tables), len(tables[0])
        table = pa.concat_tables(tables).take(np.arange(m * n).reshape(m, n).T.ravel())
        fields = {IMPUTATION: np.tile(np.arange(m), n)} if self.draws else {}
        if self.is_one_array:
            return fields | {"rows": np.column_stack([x.to_numpy() for x in table.columns])}
        return fields | {name: table[name].combine_chunks() for name in self.names}

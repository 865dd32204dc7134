"""`daskem convert`."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.cli.data import report_columns
from daskem.cli.job import Job
from daskem.cli.options import split_names
from daskem.cli.outputs import RowsOutput
from daskem.engine.streaming import fetch_blocks
from daskem.errors import ArgumentError, DataError
from daskem.io.arrow_arrays import set_null
from daskem.io.columns import Column, Fields
from daskem.io.file_table import FileTable
from daskem.io.output.batches import OutputBatches
from daskem.kernels.arrays import Array

_DTYPES = "float16", "float32", "float64"


def run_convert(
    job: Job, *, out: str, overwrite: bool, keys: list[str] | None, dtype: str | None
) -> None:
    """Copy the data: its `keys` and its text as they are stored, and its numbers as one array."""
    if dtype not in (None, *_DTYPES):
        raise ArgumentError(f"--dtype must be one of {', '.join(_DTYPES)}, but is {dtype!r}.")
    output = RowsOutput(out, "data", overwrite=overwrite, inputs=job.data, copied=job.data)
    with job.connect():
        table = job.open_data()
        key_names = table[split_names(keys)].columns if keys else []
        others = [column for column in table.selected if column.name not in key_names]
        for column in others:
            if column.type_error:
                raise DataError(column.type_error)
        text_columns = [column for column in others if not column.dtype]
        separate = key_names + [column.name for column in text_columns]
        numeric = [column.name for column in others if column.dtype]
        report_columns(table[separate + numeric], [], job.outcome)

        array_name = "rows"
        while array_name in separate:
            array_name += "_"
        left = _separate_fields(table[separate], text_columns) if separate else repeat({})
        right = _array_fields(table[numeric], array_name, dtype) if numeric else repeat({})
        rows = OutputBatches(
            batches=({**fields, **array} for fields, array in zip(left, right, strict=False)),
            n_rows=len(table),
            headings={array_name: numeric} if table.has_names or separate else {},
            has_empty_rows=table.has_empty_rows,
        )
        output.write(rows, job.outcome)


def _separate_fields(table: FileTable, text_columns: Sequence[Column]) -> Iterator[Fields]:
    """Yield each block's columns as they are stored. In the `text_columns`, NA becomes null."""
    for block in table.to_arrow_tables():
        fields = dict(zip(block.column_names, block.columns, strict=True))
        for column in text_columns:
            if column.missing_texts:  # only a text file spells a missing level out
                cells = fields[column.name]
                is_missing = pc.is_in(cells, pa.array(column.missing_texts))
                fields[column.name] = set_null(cells, is_missing)
        yield fields


def _array_fields(table: FileTable, name: str, dtype: str | None) -> Iterator[Fields]:
    """Yield each block's columns of numbers as one field of this name and type."""
    for (rows,) in fetch_blocks(table.to_dask_array()):
        yield {name: _cast(rows, dtype, table.selected)}


def _cast(rows: Array, dtype: str | None, columns: Sequence[Column]) -> Array:
    """Return rows in another type. Raise if a value would overflow, or an integer be rounded."""
    with np.errstate(over="ignore"):
        cast = rows.astype(dtype or rows.dtype, copy=False)
    is_integer = np.array(["int" in column.stored_type for column in columns])
    if cast.dtype.kind == "f" and (dtype or is_integer.any()):
        limits = np.finfo(cast.dtype)
        largest = np.where(is_integer, 2.0 ** (limits.nmant + 1) - 1, float(limits.max))
        is_too_large = ((abs(rows) > largest) & np.isfinite(rows)).any(axis=0)
        if is_too_large.any():
            raise DataError(
                f"Column {columns[is_too_large.argmax()].name!r} holds numbers too large for "
                f"{cast.dtype}. Keep its type by naming it in --keys."
            )
    return cast

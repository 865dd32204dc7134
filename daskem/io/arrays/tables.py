"""Make a table of stored arrays: one 2-D array of rows, or several vectors side by side."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from daskem.errors import DataError
from daskem.io.arrays.contents import StoredArray
from daskem.io.arrays.sources import ArraySource, Selection
from daskem.io.arrow_arrays import arrow_type_of
from daskem.io.columns import Column, Fields, WantedFields
from daskem.io.file_table import FileTable

_MAX_SHARED_COLUMN_LISTS = 4  # neighbouring files seldom differ in their columns


@dataclass(frozen=True, kw_only=True)
class ArrayReader:
    """Reads rows of the arrays that make a table. Each array is one field."""

    label: str
    source: ArraySource
    arrays: Mapping[str, StoredArray]  # by field

    def read(self, fields: WantedFields, rows: slice) -> Fields:
        """Return the unpacked values of some fields in some rows. Raise if the file has changed.

        Of a 2-D array, only the chunks that hold the wanted columns are read.
        """
        indexes = {f: _indexes_to_read(self.arrays[f], rows, fields[f]) for f in fields}
        selections = [Selection(self.arrays[f].path, i) for f in fields for i in indexes[f]]
        stored = iter(self.source.read(selections))
        values = {}
        for field in fields:
            array = self.arrays[field]
            pieces = [_unpack(array, next(stored)) for _ in indexes[field]]
            if len(array.shape) == 1 or pieces[0].shape[1] == array.shape[1]:
                values[field] = pieces[0]
            else:
                values[field] = {
                    j: piece[:, j - columns.start]
                    for (_, columns), piece in zip(indexes[field], pieces, strict=True)
                    for j in range(columns.start, columns.stop)
                }
        return values


def _indexes_to_read(
    array: StoredArray, rows: slice, columns: Collection[int]
) -> list[tuple[slice, ...]]:
    """Return an array's index for each run of chunks that hold some of its rows and columns."""
    if len(array.shape) == 1:
        return [(rows,)]
    width = array.shape[1]
    step = array.columns_per_chunk or width
    runs: list[slice] = []
    for start in sorted({column - column % step for column in columns}):
        first = runs.pop().start if runs and runs[-1].stop == start else start
        runs.append(slice(first, min(start + step, width)))
    return [(rows, run) for run in runs]


@dataclass(frozen=True)
class _ArrayBlock:
    """Some rows of a table of arrays."""

    reader: ArrayReader
    rows: slice

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.rows.stop - self.rows.start)

    @property
    def label(self) -> str:
        """What messages call the file and this part of it."""
        return f"{self.reader.label} from row {self.rows.start:,} on"

    def read(self, fields: WantedFields) -> Fields:
        """Return the values of these fields."""
        return self.reader.read(fields, self.rows)


def array_table(reader: ArrayReader, *, is_group: bool = False, read_error: str = "") -> FileTable:
    """Return the table of a reader's arrays. In a group, each vector is named after its field.

    A `read_error` is raised once the table's rows are wanted.
    """
    arrays = list(reader.arrays.values())
    for array in arrays:
        if len(array.shape) not in (1, 2) or 0 in array.shape[1:] or array.dtype.kind in "cV":
            raise DataError(
                f"{reader.label} holds {array.dtype} of shape {array.shape}. Save it as real "
                "numbers, (rows, columns)."
            )
    columns = list(_describe_columns(reader.arrays, is_group, read_error))
    has_names = {column.name for column in columns} != set(map(str, range(len(columns))))
    if not has_names:
        columns.sort(key=lambda column: int(column.name))
    n_rows = arrays[0].shape[0]
    step = max(array.rows_per_block for array in arrays)
    spans = (slice(start, min(start + step, n_rows)) for start in range(0, max(n_rows, 1), step))
    blocks = [_ArrayBlock(replace(reader, source=reader.source.for_rows(s)), s) for s in spans]
    return FileTable(reader.label, _first_equal(tuple(columns)), blocks, has_names=has_names)


@lru_cache(_MAX_SHARED_COLUMN_LISTS)
def _first_equal(columns: tuple[Column, ...]) -> tuple[Column, ...]:
    """Return one object for equal columns, so that a task sends them once for all its files."""
    return columns


def _describe_columns(
    arrays: Mapping[str, StoredArray], is_group: bool, read_error: str
) -> Iterator[Column]:
    """Yield the columns of each array, named by its labels, by its field or by their positions."""
    for field, array in arrays.items():
        is_numeric = array.dtype.kind in "biuf"
        stored_dtype = array.dtype.newbyteorder("=") if is_numeric else array.dtype
        dtype = array.packing.unpacked_dtype(stored_dtype)
        exact_dtype = stored_dtype if array.may_be_wide else dtype
        column = Column(
            name=field,
            field=field,
            stored_type=str(exact_dtype),
            dtype=dtype if is_numeric else None,
            arrow_type=arrow_type_of(exact_dtype),
            may_be_wide=array.may_be_wide,
            exclusion_reason=array.exclusion_reason if len(arrays) > 1 else "",
            read_error=read_error,
        )
        is_vector = len(array.shape) == 1
        width = 1 if is_vector else array.shape[1]
        names = array.column_labels or ([field] if is_group and is_vector else [])
        if len(names) != width:
            names = [str(j) for j in range(width)]
        for j, name in enumerate(names):
            yield replace(column, name=name, index=None if is_vector else j)


def _unpack(array: StoredArray, stored: Any) -> Any:
    """Return the values that stored numbers stand for, in Arrow if they are masked integers."""
    values = array.packing.unpack(stored)
    if array.may_be_wide and values.dtype.kind == "f":  # NumPy has no integers with missing values
        return pa.array(stored.astype(stored.dtype.newbyteorder("=")), mask=np.isnan(values))
    return values

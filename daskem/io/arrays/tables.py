"""Make a table of stored arrays: one 2-D array of rows, or several vectors side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from daskem.errors import DataError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrays.contents import StoredArray
from daskem.io.arrow_arrays import arrow_type_of
from daskem.io.columns import Column, Fields
from daskem.io.file_table import FileTable


class ArraySource(Protocol):
    """A file of arrays. It can be pickled, and each task opens it for itself."""

    def open(self, paths: Sequence[str]) -> AbstractContextManager[Sequence[Any]]:
        """Open the arrays at these paths within the file, which can then be sliced by rows."""


@dataclass(frozen=True, kw_only=True)
class ArrayReader:
    """Reads rows of the arrays that make a table. Each array is one field."""

    label: str
    source: ArraySource
    arrays: Mapping[str, StoredArray]  # by field
    versions: Mapping[str, FileVersion | None]  # of a file that changes if the field is replaced

    def read(self, fields: Sequence[str], rows: slice) -> Fields:
        """Return the unpacked values of some fields in some rows. Raise if the file has changed."""
        with self.source.open([self.arrays[field].path for field in fields]) as arrays:
            stored = [np.asarray(array[rows]) for array in arrays]
        for version in filter(None, {self.versions[field] for field in fields}):
            version.check()
        pairs = zip(fields, stored, strict=True)
        return {field: _unpack(self.arrays[field], values) for field, values in pairs}


@dataclass(frozen=True)
class _ArrayBlock:
    """The rows of a table of arrays from `start` on."""

    reader: ArrayReader
    start: int
    n_rows: int

    @property
    def label(self) -> str:
        """What messages call the file and this part of it."""
        return f"{self.reader.label} from row {self.start:,} on"

    def read(self, fields: Sequence[str]) -> Fields:
        """Return the values of these fields."""
        return self.reader.read(fields, slice(self.start, self.start + self.n_rows))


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
    starts = range(0, max(n_rows, 1), step)
    blocks = [_ArrayBlock(reader, start, min(step, n_rows - start)) for start in starts]
    return FileTable(reader.label, tuple(columns), blocks, has_names=has_names)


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

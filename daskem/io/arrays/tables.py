"""Stored arrays as a table: one array of rows, or a group whose arrays are columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskem.errors import DataError
from daskem.inputs.file_versions import FileVersion
from daskem.io.arrays.contents import ArraySource, StoredArray
from daskem.io.columns import Block, Column, Fields
from daskem.io.file_table import FileTable, listed


@dataclass(frozen=True)
class OpenArrays:
    """The arrays that make a table, by the names of their fields, and how to read them."""

    label: str
    source: ArraySource
    arrays: Mapping[str, StoredArray]
    versions: Mapping[str, FileVersion | None]  # of a file that changes if a field is replaced
    damage: str = ""  # why the rows may not be read

    def read(self, fields: Sequence[str], rows: slice) -> Fields:
        with self.source.open([self.arrays[field].path for field in fields]) as opened:
            stored = [np.asarray(array[rows]) for array in opened]
        for version in filter(None, {self.versions[field] for field in fields}):
            version.check()
        return {f: _unpacked(self.arrays[f], own) for f, own in zip(fields, stored, strict=True)}


@dataclass(frozen=True)
class _Slab:
    opened: OpenArrays
    start: int
    n_rows: int

    @property
    def label(self) -> str:
        return f"{self.opened.label} from row {self.start:,} on"

    def read(self, fields: Sequence[str]) -> Fields:
        return self.opened.read(fields, slice(self.start, self.start + self.n_rows))


@dataclass(frozen=True)
class _Conformed:
    """A block of one of several files, with the order of columns and the types that all share."""

    block: Block
    orders: Mapping[str, Sequence[int]]  # of the columns within a 2-D field, where it differs
    dtypes: Mapping[str, np.dtype]  # of a field, where it differs

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    @property
    def label(self) -> str:
        return self.block.label

    def read(self, fields: Sequence[str]) -> Fields:
        found = dict(self.block.read(fields))
        for field in found.keys() & self.orders.keys():
            found[field] = found[field].take(self.orders[field], axis=1)
        for field in found.keys() & self.dtypes.keys():
            found[field] = np.asarray(found[field], self.dtypes[field])
        return found


def array_table(opened: OpenArrays, names_fields: bool) -> FileTable:
    """Return the table. With `names_fields`, a vector's column is named after its field."""
    for array in opened.arrays.values():
        if len(array.shape) not in (1, 2) or 0 in array.shape[1:] or array.dtype.kind in "cV":
            raise DataError(
                f"{opened.label} holds {array.dtype} of shape {array.shape}. Save it as real "
                "numbers, (rows, columns)."
            )
    columns = list(_columns(opened, names_fields))
    step = max(array.slab_rows for array in opened.arrays.values())
    n_rows = next(iter(opened.arrays.values())).shape[0]
    starts = range(0, max(n_rows, 1), step)
    blocks = [_Slab(opened, start, min(step, n_rows - start)) for start in starts]
    named = {column.name for column in columns} != set(map(str, range(len(columns))))
    if not named:
        columns.sort(key=lambda column: int(column.name))
    return FileTable(opened.label, tuple(columns), blocks, named)


def stack_tables(sheets: Sequence[FileTable], label: str) -> FileTable:
    """Put the rows of several files one after the other. Their columns are matched by name."""
    first = sheets[0]
    if len(sheets) == 1:
        return replace(first, label=label)
    matched = [_matching_columns(sheet, first) for sheet in sheets]
    columns = tuple(map(_common_column, zip(*matched, strict=True)))
    blocks = []
    for sheet, own in zip(sheets, matched, strict=True):
        pairs = list(zip(columns, own, strict=True))
        dtypes = {c.field: c.dtype for c, its in pairs if c.dtype and c.dtype != its.dtype}
        moved = {c.field for c, its in pairs if c.index != its.index}
        places = {(c.field, c.index): its.index or 0 for c, its in pairs}
        orders = {
            field: [places[field, j] for j in range(sum(c.field == field for c in columns))]
            for field in moved
        }
        blocks += [_Conformed(block, orders, dtypes) for block in sheet.blocks]
    return replace(first, label=label, stored=columns, blocks=blocks)


def _matching_columns(sheet: FileTable, first: FileTable) -> Sequence[Column]:
    """Return a file's columns in the order of the first file's."""

    def key(column: Column) -> tuple[Any, ...]:
        return column.name, column.field, column.index is None, column.dtype is None

    wanted = list(map(key, first.stored))
    if wanted == list(map(key, sheet.stored)):
        return sheet.stored
    own = {key(column): column for column in sheet.stored}
    if own.keys() != set(wanted) or len(own) != len(wanted):
        odd = sorted({name for name, *_ in own.keys() ^ set(wanted)})
        raise DataError(
            f"{sheet.label} and {first.label} differ in their columns {listed(odd)}. Give all "
            "files the same."
        )
    return [own[each] for each in wanted]


def _common_column(columns: Sequence[Column]) -> Column:
    first = columns[0]
    dtype = first.dtype and np.result_type(*{column.dtype for column in columns if column.dtype})
    same_type = all(column.type == first.type for column in columns)
    return replace(
        first,
        type=first.type if same_type or dtype is None else str(dtype),
        dtype=dtype,
        aside=max(column.aside for column in columns),
        damage=max(column.damage for column in columns),
        wide=all(column.wide for column in columns),
    )


def _columns(opened: OpenArrays, names_fields: bool) -> Iterator[Column]:
    for field, array in opened.arrays.items():
        is_numeric = array.dtype.kind in "biuf"
        stored = array.dtype.newbyteorder("=") if is_numeric else array.dtype
        dtype = array.packing.dtype(stored)
        wide = _is_wide(array)
        column = Column(
            name=field,
            field=field,
            index=None,
            type=str(stored if wide else dtype),
            dtype=dtype if is_numeric else None,
            aside=array.role if len(opened.arrays) > 1 else "",
            damage=opened.damage,
            wide=wide,
        )
        is_vector = len(array.shape) == 1
        width = 1 if is_vector else array.shape[1]
        own = array.labels or ([field] if names_fields and is_vector else ())
        for j, name in enumerate(own if len(own) == width else map(str, range(width))):
            yield replace(column, name=name, index=None if is_vector else j)


def _is_wide(array: StoredArray) -> bool:
    """Whether an array holds 64-bit whole numbers that can be read without rounding."""
    is_64_bit = array.dtype.kind in "iu" and array.dtype.itemsize == 8
    is_masked_table = bool(array.packing.missing) and len(array.shape) > 1
    return is_64_bit and not array.packing.scaling and not is_masked_table


def _unpacked(array: StoredArray, stored: Any) -> Any:
    values = array.packing.unpack(stored)
    if _is_wide(array) and values.dtype.kind == "f":  # only Arrow has integers with gaps
        return pa.array(stored.astype(stored.dtype.newbyteorder("=")), mask=np.isnan(values))
    return values

"""Put the rows of several files of arrays one after the other."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.errors import DataError, format_list
from daskem.io.arrow_arrays import arrow_type_of
from daskem.io.columns import Block, Column, Fields, WantedFields
from daskem.io.file_table import FileTable


def stack_tables(tables: Sequence[FileTable], label: str) -> FileTable:
    """Return one table with the rows of all these in turn. Their columns are matched by name."""
    first = tables[0]
    if len(tables) == 1:
        return replace(first, label=label)
    # Files with equal columns mostly share one tuple of them, which is then looked at only once.
    distinct: dict[int, FileTable] = {}
    for table in tables:
        distinct.setdefault(id(table.all_columns), table)
    matched = {key: _match_columns(table, first) for key, table in distinct.items()}
    common = tuple(map(_merge_columns, zip(*matched.values(), strict=True)))
    orders = {key: _column_orders(common, columns) for key, columns in matched.items()}
    dtypes = {key: _differing_dtypes(common, columns) for key, columns in matched.items()}
    blocks = [
        _ConformedBlock(block, orders[id(table.all_columns)], dtypes[id(table.all_columns)])
        for table in tables
        for block in table.blocks
    ]
    return replace(first, label=label, all_columns=common, blocks=blocks)


@dataclass(frozen=True)
class _ConformedBlock:
    """A block of one of several files, read in the column order and the types that all share."""

    block: Block
    orders: Mapping[str, Sequence[int]]  # of the columns within a 2-D field, where it differs
    dtypes: Mapping[str, np.dtype]  # of a field, where it differs

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.block.n_rows

    @property
    def label(self) -> str:
        """What messages call the block's own file."""
        return self.block.label

    def read(self, fields: WantedFields) -> Fields:
        """Return the values of these fields, reordered and cast."""
        stored_fields = {
            field: {self.orders[field][j] for j in indexes} if field in self.orders else indexes
            for field, indexes in fields.items()
        }
        values = dict(self.block.read(stored_fields))
        for field in values.keys() & self.orders.keys():
            values[field] = _reorder(values[field], self.orders[field])
        for field in values.keys() & self.dtypes.keys():
            values[field] = _cast(values[field], self.dtypes[field])
        return values


def _reorder(values: Any, order: Sequence[int]) -> Any:
    """Return the values of a 2-D field with its columns in another order."""
    if isinstance(values, dict):
        return {j: values[stored] for j, stored in enumerate(order) if stored in values}
    return values.take(order, axis=1)


def _cast(values: Any, dtype: np.dtype) -> Any:
    """Return the values of a field in another type."""
    if isinstance(values, dict):
        return {j: np.asarray(column, dtype) for j, column in values.items()}
    return np.asarray(values, dtype)


def _differing_dtypes(common: Sequence[Column], columns: Sequence[Column]) -> dict[str, np.dtype]:
    """Return the common type of each field that one file stores in another."""
    pairs = zip(common, columns, strict=True)
    return {
        wanted.field: wanted.dtype
        for wanted, stored in pairs
        if wanted.dtype and wanted.dtype != stored.dtype
    }


def _match_columns(table: FileTable, first: FileTable) -> Sequence[Column]:
    """Return a table's columns in the order of the first table's. Raise if they differ."""
    wanted = list(map(_signature, first.all_columns))
    if wanted == list(map(_signature, table.all_columns)):
        return table.all_columns
    columns = {_signature(column): column for column in table.all_columns}
    if columns.keys() != set(wanted) or len(columns) != len(wanted):
        differing = sorted({name for name, *_ in columns.keys() ^ set(wanted)})
        raise DataError(
            f"{table.label} and {first.label} differ in their columns {format_list(differing)}. "
            "Give all files the same columns."
        )
    return [columns[signature] for signature in wanted]


def _signature(column: Column) -> tuple[Any, ...]:
    """Return a column's name, and what else it must share with its counterparts in other files."""
    return column.name, column.field, column.index is None, column.dtype is None


def _merge_columns(counterparts: Sequence[Column]) -> Column:
    """Return the column that stands for the same column of several files, in a type for all."""
    first = counterparts[0]
    dtype = first.dtype and np.result_type(*{c.dtype for c in counterparts if c.dtype})
    has_one_type = all(column.stored_type == first.stored_type for column in counterparts)
    return replace(
        first,
        stored_type=first.stored_type if has_one_type or dtype is None else str(dtype),
        dtype=dtype,
        arrow_type=first.arrow_type if has_one_type or dtype is None else arrow_type_of(dtype),
        may_be_wide=all(column.may_be_wide for column in counterparts),
        exclusion_reason=max(column.exclusion_reason for column in counterparts),
        read_error=max(column.read_error for column in counterparts),
    )


def _column_orders(common: Sequence[Column], columns: Sequence[Column]) -> dict[str, list[int]]:
    """Return where one file has each of the common columns, for the 2-D fields that it reorders."""
    indexes = defaultdict[str, dict[int, int]](dict)
    for wanted, stored in zip(common, columns, strict=True):
        indexes[wanted.field][wanted.index or 0] = stored.index or 0
    orders = {field: [by_index[j] for j in sorted(by_index)] for field, by_index in indexes.items()}
    return {field: order for field, order in orders.items() if order != sorted(order)}

"""The columns of a table that the fields of an Arrow schema hold."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.errors import DataError, format_count
from daskem.io.arrow_arrays import to_numbers
from daskem.io.arrow_files.schemas import LIST_TYPES, numpy_dtype, plain_type
from daskem.io.columns import Column, Fields
from daskem.kernels.arrays import Array


def describe_columns(
    schema: pa.Schema,
    list_widths: Mapping[str, int],
    *,
    wide: Collection[str],
    exclusion_reasons: Mapping[str, str],
    type_errors: Mapping[str, str],
) -> Iterator[Column]:
    """Yield a column for each field, and one for each item of a field of lists of numbers.

    `wide` names the fields that may hold integers which float64 rounds.
    """
    for field in schema:
        name = field.name
        width = list_widths.get(name)
        arrow_type = field.type.value_type if width else field.type
        value_type = plain_type(arrow_type)
        is_exact = pa.types.is_integer(value_type) or pa.types.is_decimal(value_type)
        column = Column(
            name=name,
            field=name,
            stored_type=str(value_type),
            dtype=numpy_dtype(value_type),
            arrow_type=arrow_type,
            may_be_wide=name in wide and is_exact,
            exclusion_reason=exclusion_reasons.get(name, ""),
            type_error=type_errors.get(name, ""),
        )
        if not width:
            yield column
            continue
        whole_list = Column(
            name=name,
            field=_whole_list_field(name),
            stored_type=str(field.type),
            dtype=None,
            arrow_type=field.type,
        )
        # Items are read as floats, so only a whole list keeps its other numbers exact.
        item_type = arrow_type if pa.types.is_floating(arrow_type) else None
        item = replace(column, arrow_type=item_type, whole_list=whole_list)
        yield from (replace(item, name=f"{name}[{j}]", index=j) for j in range(width))


def is_list_of_numbers(arrow_type: pa.DataType) -> bool:
    """Return whether a field of this type gives a column for each item of its lists."""
    return isinstance(arrow_type, LIST_TYPES) and numpy_dtype(arrow_type.value_type) is not None


def read_arrow_fields(
    read_table: Callable[[list[str]], pa.Table],
    fields: Collection[str],
    *,
    list_widths: Mapping[str, int],
    label: str,
) -> Fields:
    """Return a block's fields from one read: Arrow arrays, and (n, width) for lists of numbers.

    `read_table` reads stored columns by their names, and `label` is what messages call the block.
    """
    whole_lists = {_whole_list_field(name): name for name in list_widths}
    stored_names = {field: whole_lists.get(field, field) for field in fields}
    table = read_table(list(dict.fromkeys(stored_names.values())))
    values = {field: table[name] for field, name in stored_names.items()}
    for name in values.keys() & list_widths.keys():
        place = f"Column {name!r} of {label}"
        values[name] = _lists_to_rows(values[name], list_widths[name], place)
    return values


def _whole_list_field(name: str) -> str:
    """Return the name of the field that has a column's lists of numbers as they are stored."""
    return f"{name}[:]"


def _lists_to_rows(lists: Any, width: int, place: str) -> Array:
    """Return lists of numbers as an array, (n, width), with NaN for a null list.

    `place` is what a message calls them, such as "Column 'a' of b.parquet".
    """
    lengths = set(pc.unique(pc.list_value_length(lists)).to_pylist())
    if other_lengths := lengths - {width, None}:
        raise DataError(
            f"{place} holds lists of {format_count(min(other_lengths), 'number')}, but others have "
            f"{width}. Give all the lists the same length, or make the odd ones null."
        )
    dtype = numpy_dtype(lists.type.value_type)
    assert dtype is not None
    values = to_numbers(pc.list_flatten(lists), dtype).reshape(-1, width)
    if not lists.null_count:
        return values
    rows = np.full((len(lists), width), np.nan, dtype)
    rows[np.asarray(lists.is_valid())] = values
    return rows

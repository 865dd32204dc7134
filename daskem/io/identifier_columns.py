"""Apply the rule for identifiers to the columns of a file, reading as little as possible."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain

import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.core.columns.levels import MIN_WIDE_INTEGER
from daskem.engine.maps.items import map_items
from daskem.inputs.identifiers import MAX_ROWS_CHECKED, find_identifiers, may_be_identifier
from daskem.io.arrow_arrays import to_arrow
from daskem.io.columns import Block, Column, Fields, read_fields
from daskem.io.conversion import fields_to_rows
from daskem.kernels.arrays import Array

_PLACEHOLDER_NAME = re.compile(r"column \d+")  # the CSV reader's, for a column without a heading
_HEAD_ROWS = 8  # suffice to rule out most columns without a name, before more rows are read


def find_identifier_columns(
    columns: Sequence[Column], blocks: Sequence[Block], has_names: bool
) -> list[str]:
    """Return the names of the identifiers among the columns that would be fitted.

    Without `has_names`, the columns are called by their positions, so their names say nothing.
    """
    names = [
        column.name if has_names and not _PLACEHOLDER_NAME.fullmatch(column.name) else None
        for column in columns
    ]
    suspects = {
        column
        for column, name in zip(columns, names, strict=True)
        if may_be_identifier(name) and column.is_numeric and not _is_list_item(column)
    }
    if not suspects or len(columns) < 2:
        return []
    first_rows = accumulate((block.n_rows for block in blocks), initial=0)
    leading = [b for b, row in zip(blocks, first_rows, strict=False) if row < MAX_ROWS_CHECKED]
    find = partial(_read_and_find_identifiers, columns, names, suspects)
    (identifiers,) = map_items(find, [leading], label="identifiers")
    return identifiers


def _read_and_find_identifiers(
    columns: Sequence[Column],
    names: Sequence[str | None],
    suspects: Collection[Column],
    blocks: Sequence[Block],
) -> list[str]:
    """On a worker, read the suspects in a table's first blocks, and name those that identify rows.

    `names` has what the rule takes each of the columns to be called.
    """
    first_fields = read_fields(blocks[0], list(suspects))

    def read_column(position: int) -> Iterator[Array]:
        """Yield a column's values block by block, or nothing if it is ruled out already."""
        column = columns[position]
        if column not in suspects:
            return
        if names[position] is None and not _is_counting_up(column, first_fields):
            return
        later_fields = (read_fields(block, [column]) for block in blocks[1:])
        for fields in chain([first_fields], later_fields):
            yield _comparable_numbers(column, fields)

    return [columns[position].name for position in find_identifiers(names, read_column)]


def _is_list_item(column: Column) -> bool:
    """Return whether a column is one item of a field of lists, such as `id[3]`."""
    return column.name == f"{column.field}[{column.index}]"


def _is_counting_up(column: Column, fields: Fields) -> bool:
    """Return whether the first few values of a column step by 1."""
    head_fields = {column.field: column.values_in(fields)[:_HEAD_ROWS]}
    head = fields_to_rows(head_fields, [replace(column, index=None)])[:, 0].astype(np.float64)
    return bool((np.diff(head[np.isfinite(head)]) == 1).all())


def _comparable_numbers(column: Column, fields: Fields) -> Array:
    """Return a column's values as numbers that are distinct where the values are."""
    numbers = fields_to_rows(fields, [column])[:, 0]
    is_rounded = (
        column.may_be_wide
        and numbers.dtype.kind == "f"
        and (abs(numbers) >= MIN_WIDE_INTEGER).any()
    )
    if not is_rounded:
        return numbers
    texts = to_arrow(column.values_in(fields)).drop_null().cast(pa.string())
    return pd.util.hash_array(np.asarray(texts, object))

"""Whole numbers in files: which columns are identifiers, and which need more than a float."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.schema import WIDE
from daskem.inputs import identifiers
from daskem.io.columns import Block, Column, Fields, as_arrow, as_rows, read_fields
from daskem.kernels.arrays import Array

_PLACEHOLDER = re.compile(r"column \d+")  # what the CSV reader calls a column without a heading
_HEAD_ROWS = 8  # suffice to rule out most columns without a name, before more rows are read
_WIDEST_TYPE = pa.decimal256(76, 0)


def find_identifiers(columns: Sequence[Column], blocks: Sequence[Block], named: bool) -> list[str]:
    """Name the identifiers among columns that would be fitted. Without `named`, none has a name."""
    names = [c.name if named and not _PLACEHOLDER.fullmatch(c.name) else None for c in columns]
    suspects = {
        column
        for column, name in zip(columns, names, strict=True)
        if identifiers.may_be_identifier(name) and column.is_numeric and not _is_list_item(column)
    }
    if not suspects or len(columns) < 2:
        return []
    first = read_fields(blocks[0], list(suspects))

    def read(position: int) -> Iterator[Array]:
        column = columns[position]
        if column not in suspects or (names[position] is None and not _counts_up(column, first)):
            return iter(())
        later = (read_fields(block, [column]) for block in blocks[1:])
        return (_comparable(column, fields) for fields in chain([first], later))

    return [columns[position].name for position in identifiers.find_identifiers(names, read)]


def exact_dtype(parts: Iterable[Any]) -> np.dtype | None:
    """Return the type that holds whole numbers exactly, or None if float64 does.

    With a missing value among them, only Python's own integers can.
    """
    least = most = 0
    has_gaps = False
    for part in map(as_arrow, parts):
        extremes = pc.min_max(part.cast(_WIDEST_TYPE)).as_py()
        least = min(least, int(extremes["min"] or 0))
        most = max(most, int(extremes["max"] or 0))
        has_gaps = has_gaps or part.null_count > 0
    if least > -WIDE and most < WIDE:
        return None
    kinds = () if has_gaps else (np.iinfo(np.int64), np.iinfo(np.uint64))
    return next(
        (kind.dtype for kind in kinds if kind.min <= least <= most <= kind.max), np.dtype(object)
    )


def _is_list_item(column: Column) -> bool:
    return column.name == f"{column.field}[{column.index}]"


def _counts_up(column: Column, fields: Fields) -> bool:
    head = as_rows({column.field: fields[column.field][:_HEAD_ROWS]}, [column])[:, 0]
    head = head.astype(np.float64)
    return bool((np.diff(head[np.isfinite(head)]) == 1).all())


def _comparable(column: Column, fields: Fields) -> Array:
    """Return a column's values as numbers that are distinct where the values are."""
    numbers = as_rows(fields, [column])[:, 0]
    if not column.wide or numbers.dtype.kind != "f" or not (abs(numbers) >= WIDE).any():
        return numbers
    texts = as_arrow(column.of(fields)).drop_null().cast(pa.string())
    return pd.util.hash_array(np.asarray(texts, object))

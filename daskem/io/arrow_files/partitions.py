"""Rule out files by the keys of their partitions, before any of them is opened."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from daskem.errors import ArgumentError
from daskem.io.arrow_files.filters import partition_filter
from daskem.io.arrow_files.scans import Condition
from daskem.io.arrow_files.schemas import plain_schema
from daskem.io.arrow_files.text_filters import TextQuery


def may_pass(
    partitions: Sequence[Mapping[str, Any]], filters: Any, *, keys: pa.Schema, schema: pa.Schema
) -> list[bool]:
    """Return whether the rows of each partition, given by its keys' values, may pass the filters.

    `schema` has the other columns, as far as they are known.
    """
    survey_texts = partial(TextQuery.survey_partitions, partitions=partitions)
    expression = partition_filter(filters, keys, survey_texts) if keys else None
    if expression is None:
        return [True] * len(partitions)
    known = pa.schema([*keys, *(field for field in schema if field.name not in keys.names)])
    try:
        condition = Condition.of(expression, plain_schema(known))
    except ArgumentError:  # an expression may name a column of later files only
        return [True] * len(partitions)
    names = [name for name in condition.schema.names if name in keys.names]
    tested = [tuple((n, values[n]) for n in names if n in values) for values in partitions]
    passing = _possible_keys(list(set(tested)), condition)
    return [values in passing for values in tested]


def key_expression(values: Mapping[str, Any], schema: pa.Schema) -> Any:
    """Return the Arrow expression which says that some fields have these values."""
    expression = pc.scalar(True)
    for name, value in values.items():
        if value is None:
            expression &= pc.field(name).is_null()
        else:
            expression &= pc.field(name) == pa.scalar(value, schema.field(name).type)
    return expression


def _possible_keys(choices: Sequence[tuple[Any, ...]], condition: Condition) -> set[Any]:
    """Return the choices of (name, value) pairs with which a row may meet a condition."""
    # Arrow weighs an expression against known values only for a dataset's files, which it does not
    # open for that. So each choice stands for a file that is named by its position.
    dataset = ds.FileSystemDataset.from_paths(
        [str(position) for position in range(len(choices))],
        schema=condition.schema,
        format=ds.IpcFileFormat(),
        filesystem=LocalFileSystem(),
        partitions=[key_expression(dict(choice), condition.schema) for choice in choices],
    )
    return {choices[int(file.path)] for file in dataset.get_fragments(condition.expression)}

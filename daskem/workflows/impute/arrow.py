"""Put completed rows back into a table of Arrow, of Polars or of their like."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from daskem.inputs.frames import as_arrow_table
from daskem.workflows.impute.frames import FrameColumns

_ROW_NUMBER = "_daskem_row"


def edit_columns(
    X: Any, frame: pd.DataFrame, columns: FrameColumns, edit: Callable[[pd.DataFrame], pd.DataFrame]
) -> Any:
    """Return a table like X, whose modelled columns are those that `edit` makes of them in pandas.

    `frame` is X as pandas has it. `edit` gets those columns in Arrow's own types, which are exact.
    """
    table = as_arrow_table(X)
    assert table is not None
    names = {j: str(frame.columns[j]) for j in map(columns.positions.__getitem__, columns.modelled)}
    frame = frame.copy(deep=False)
    for j, name in names.items():
        if not pa.types.is_dictionary(table[name].type):
            frame.isetitem(j, pd.arrays.ArrowExtensionArray(table[name]))
    edited = edit(frame)
    arrays = {name: _to_arrow(edited.iloc[:, j], table[name].type) for j, name in names.items()}
    if isinstance(X, pa.Table):
        return _with_arrays(table, arrays)
    if isinstance(X, pa.RecordBatch):
        table = _with_arrays(table, arrays)
        return pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
    given = nw.from_native(X, eager_only=True)
    new = nw.from_arrow(pa.table(arrays), backend=given.implementation)
    return given.with_columns(_like(new[name], given[name]) for name in arrays).to_native()


def map_batches(query: Any, fill: Callable[[Any, int], Any], example: Any) -> Any:
    """Return a Polars LazyFrame of `fill(batch, first_row)`, whose results are like the example."""

    def fill_numbered(batch: Any) -> Any:
        """Complete a batch whose first column numbers its rows."""
        return fill(batch.drop(_ROW_NUMBER), batch[0, _ROW_NUMBER]) if len(batch) else example

    return query.with_row_index(_ROW_NUMBER).map_batches(
        fill_numbered,
        schema=example.schema,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
        streamable=True,
    )


def _to_arrow(column: pd.Series, old_type: pa.DataType) -> Any:
    """Return a column of pandas as an array of Arrow. Categories get their old type if they can."""
    array = pa.array(column, from_pandas=True)
    if pa.types.is_dictionary(array.type):
        with suppress(pa.ArrowException):
            return array.cast(old_type)
    return array


def _with_arrays(table: pa.Table, arrays: dict[str, Any]) -> pa.Table:
    """Return a table with some columns replaced, and with their new types in pandas' metadata."""
    described = table.schema.pandas_metadata
    for name, array in arrays.items():
        field = table.field(name)
        for entry in described["columns"] if described and array.type != field.type else ():
            if entry.get("field_name") == name:
                entry.update(pandas_type="object", numpy_type="object", metadata=None)
        position = table.schema.get_field_index(name)
        table = table.set_column(position, field.with_type(array.type), array)
    if described is None:
        return table
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(described)})


def _like(new: Any, old: Any) -> Any:
    """Return a Series of Narwhals with the old one's categories, unless those lack a level."""
    if old.dtype == nw.Enum:
        levels = set(new.cast(nw.String).drop_nulls().unique().to_list())
        if levels <= set(old.dtype.categories):
            return new.cast(nw.String).cast(old.dtype)
    return new

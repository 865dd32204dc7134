"""Parameters that a user gives as DataFrames or Series, put in the order of X's columns."""

from typing import Any

import pandas as pd

from daskem.core.schema import Schema, are_positions, as_label
from daskem.core.spellings import Lookup
from daskem.errors import ArgumentError
from daskem.families.base import Family


def in_column_order(name: str, value: Any, schema: Schema, *, square: bool = False) -> Any:
    """Return a parameter whose labelled axis runs over X's columns, in their order.

    That axis is a Series' index or a DataFrame's columns, and for a `square` matrix its index too.
    A list may hold one such for each component. A value without X's labels goes by position.
    """
    if isinstance(value, list | tuple):
        return [in_column_order(name, each, schema, square=square) for each in value]
    if isinstance(value, pd.Series):
        return value.iloc[_order(name, value.index, schema)]
    if not isinstance(value, pd.DataFrame):
        return value
    rows = _order(name, value.index, schema) if square else slice(None)
    return value.iloc[rows, _order(name, value.columns, schema)]


def field_in_column_order(
    name: str, value: Any, family: Family[Any, Any], field: str, schema: Schema
) -> Any:
    """Return the start of one of a family's fields, in X's order along any axes of columns."""
    d = len(schema.names)
    k = d + 1  # so that the shape tells the components' axis from the columns'
    shape = family.shapes(k, d)[field]
    if shape in ((), (k,)):
        return value
    return in_column_order(name, value, schema, square=shape[-2:] == (d, d))


def _order(name: str, index: pd.Index, schema: Schema) -> list[int] | slice:
    given, columns = list(map(as_label, index)), schema.labels or schema.names
    lookup = Lookup(given)
    found = [lookup.find(column) for column in columns]
    positions = [own[0] for own in found if len(own) == 1]
    # It may have more columns, such as an identifier, or fewer, such as none for the trials.
    if len(set(positions)) == min(len(given), len(columns)):
        return positions
    if are_positions(given) or are_positions(columns):
        return slice(None)
    raise ArgumentError(
        f"{name} has the labels {given[:30]}, but X has the columns {list(columns[:30])}. Rename "
        "them, or give an array in the order of X's columns."
    )

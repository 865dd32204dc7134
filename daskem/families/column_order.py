"""Parameters that a user gives as DataFrames or Series, put in the order of X's columns."""

from collections.abc import Iterable
from typing import Any

from daskem.core.columns.schema import Schema, are_positions, as_label
from daskem.core.columns.spellings import Lookup
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.families.base import Family
from daskem.families.columns import member_schemas


def in_column_order(name: str, value: Any, schema: Schema, *, square: bool = False) -> Any:
    """Return a parameter with its labelled axis in the order of X's columns.

    That axis is a Series' index or a DataFrame's columns, and for a `square` matrix its index too.
    A list may hold one such value for each component. A value without X's labels goes by position.
    """
    if isinstance(value, list | tuple):
        return [in_column_order(name, item, schema, square=square) for item in value]
    if not hasattr(value, "iloc"):
        return value
    if value.ndim == 1:
        return value.iloc[_column_positions(name, value.index, schema)]
    rows = _column_positions(name, value.index, schema) if square else slice(None)
    return value.iloc[rows, _column_positions(name, value.columns, schema)]


def field_in_column_order(
    name: str, value: Any, family: Family[Any, Any], *, field: str, schema: Schema
) -> Any:
    """Return the start of one of a family's fields, in X's order along any axes of columns."""
    for prefix, (member, columns) in member_schemas(family, schema).items():
        if field.startswith(prefix):
            inner = field.removeprefix(prefix)
            return field_in_column_order(name, value, member, field=inner, schema=columns)
    if capabilities.column_levels(family) is not None:
        return value  # its matrices run over levels, and not over columns
    d = len(schema.names)
    k = d + 1  # so that the shape tells the components' axis from the columns'
    shape = family.shapes(k, d)[field]
    if shape in ((), (k,)):
        return value
    if (named := capabilities.column_roles(family)) and "predictors" in named.roles:
        design = named.designs.get("predictors")  # the field runs over its terms
        terms = tuple(design.terms if design else named.roles["predictors"])
        has_names = all(isinstance(term, str) for term in terms)
        return in_column_order(name, value, Schema(terms)) if has_names else value
    return in_column_order(name, value, schema, square=shape[-2:] == (d, d))


def _column_positions(name: str, axis: Iterable[Any], schema: Schema) -> list[int] | slice:
    """Return where each of X's columns lies along a labelled axis, or all of an unlabelled one."""
    labels = list(map(as_label, axis))
    columns = schema.headings
    matches = map(Lookup(labels).find, columns)
    positions = [match[0] for match in matches if len(match) == 1]
    # The axis may have more columns, such as an identifier, or fewer, such as none for the trials.
    if len(set(positions)) == min(len(labels), len(columns)):
        return positions
    if are_positions(labels) or are_positions(columns):
        return slice(None)
    raise ArgumentError(
        f"{name} has the labels {labels[:30]}, but X has the columns {list(columns[:30])}. Rename "
        "them, or give an array in the order of X's columns."
    )

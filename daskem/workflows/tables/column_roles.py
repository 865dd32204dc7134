"""Tables for a family that names its columns, as a regression does its response and predictors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskem.core.columns.schema import Schema, TextError
from daskem.core.roles import ColumnRoles
from daskem.errors import ArgumentError
from daskem.families import capabilities
from daskem.inputs.frames import is_frame, select_columns
from daskem.inputs.input_table import InputTable
from daskem.inputs.tables import column_labels, schema_of
from daskem.io.file_table import FileTable

_REMEDY = "Convert it to numbers, or to a column of 0 and 1 for each of its levels but one."


def select_named_columns(X: Any, family: Any) -> Any:
    """Return the columns of a DataFrame or a file that the family gives by name, in X's order.

    X stays whole if the family names none, or gives a position, which a selection would move.
    """
    named = capabilities.column_roles(family)
    if named is None:
        return X
    if is_frame(X):
        schema = schema_of(column_labels(X), len(X.columns))
        positions = sorted(find_column_roles(named, schema).all_columns)
        _check_not_categorical(X, positions, type(family).__name__)
    if not all(isinstance(column, str) for column in named.all_columns):
        return X
    if isinstance(X, FileTable):
        chosen = X[list(dict.fromkeys(named.all_columns))].columns
        return X[[column for column in X.columns if column in chosen]]
    return select_columns(X, positions) if is_frame(X) else X


def _check_not_categorical(frame: Any, positions: Sequence[int], family_name: str) -> None:
    """Refuse categorical columns, whose levels would be taken for amounts if they are numbers."""
    for j in positions:
        if frame.dtypes.iloc[j] == "category":
            raise TextError(
                f"Column {frame.columns[j]!r} holds categories, but {family_name} needs numbers. "
                f"{_REMEDY}"
            )


def with_column_roles(table: InputTable, family: Any, schema: Schema) -> InputTable:
    """Return the table with its columns in the roles that the family gives them, if it gives any.

    The family's columns are looked up in `schema`, which has the labels that it was fitted to.
    """
    named = capabilities.column_roles(family)
    if named is None:
        return table
    name = type(family).__name__
    positions = find_column_roles(named, schema)
    used = table.schema.take(positions.all_columns)
    if used.text:
        column = used.headings[min(used.text)]
        raise TextError(f"Column {column!r} holds text, but {name} needs numbers. {_REMEDY}")
    used.check(name, takes_sparse=False)
    return replace(table, column_roles=positions)


def find_column_roles(named: ColumnRoles, schema: Schema) -> ColumnRoles:
    """Return the position of each column that a family names. Refuse one that it names twice."""
    columns = named.all_columns
    positions = schema.find_all(columns)
    for i, position in enumerate(positions):
        if position in positions[:i]:
            raise ArgumentError(f"The family names the column {columns[i]!r} twice. Name it once.")
    position_of = dict(zip(columns, positions, strict=True))
    return ColumnRoles(
        values=tuple(map(position_of.get, named.values)),
        roles={role: tuple(map(position_of.get, names)) for role, names in named.roles.items()},
    )


def check_column_roles(table: InputTable, family: Any) -> None:
    """Raise unless a table was made for the columns and the roles that this family reads."""
    name = type(family).__name__
    named = capabilities.column_roles(family)
    labels = table.origin.column_labels  # an array that a fitted model reads has the model's
    schema = schema_of(labels, len(labels)) if labels else table.schema
    if (named and find_column_roles(named, schema)) != table.column_roles:
        raise ArgumentError(
            f"{family!r} gives the columns other roles than they have here. The candidates of a "
            "search, and a model that goes on from its last fit, must keep the same columns."
        )
    for role in family.row_roles:
        if role not in table.roles and role not in table.role_columns:
            raise ArgumentError(f"{name} reads the role {role!r}, which the rows do not have.")

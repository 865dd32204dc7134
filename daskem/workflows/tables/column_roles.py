"""Tables whose columns have roles, such as a regression's predictors or the weights' covariates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskem.core.columns.levels import as_level
from daskem.core.columns.schema import Schema, TextError
from daskem.core.roles import ColumnRoles
from daskem.errors import ArgumentError
from daskem.inputs.frames import is_frame, select_columns
from daskem.inputs.input_table import InputTable
from daskem.inputs.tables import column_labels
from daskem.io.file_table import FileTable
from daskem.model.column_use import ColumnUse


def select_named_columns(X: Any, use: ColumnUse) -> Any:
    """Return the columns of a DataFrame or a file that a model gives by name, in X's order.

    X stays whole if the family names none, or if a selection would move a position that is given.
    """
    names = use.named.all_columns
    if not use.ignores_other_columns or not all(isinstance(name, str) for name in names):
        return X
    if isinstance(X, FileTable):
        chosen = X[list(dict.fromkeys(names))].columns
        return X[[column for column in X.columns if column in chosen]]
    if not is_frame(X):
        return X
    schema = Schema.of(column_labels(X), len(X.columns))
    return select_columns(X, sorted(set(schema.find_all(names))))


def declared_categories(X: Any) -> dict[Any, Sequence[Any]]:
    """Return the levels of each column whose type is categorical, by its label.

    Those of a file are not known until it is read.
    """
    if isinstance(X, FileTable):
        columns = zip(X.schema.headings, X.selected, strict=True)
        return {heading: () for heading, column in columns if column.is_categorical}
    if not is_frame(X):
        return {}
    pairs = zip(column_labels(X), X.dtypes, strict=True)
    return {
        label: list(map(as_level, dtype.categories.tolist()))
        for label, dtype in pairs
        if dtype.name == "category"
    }


def with_column_roles(table: InputTable, roles: ColumnRoles | None) -> InputTable:
    """Return the table with its columns in these roles. Refuse text where a role needs numbers."""
    if roles is None:
        return table
    if table.schema.sparse:
        raise TextError(
            "X is sparse, but a model with predictors, covariates or groups needs dense data. Use "
            "X.toarray()."
        )
    categorical = roles.levels({})
    for role, positions in roles.roles.items():
        for j in table.schema.text.intersection(positions).difference(categorical):
            table.schema.refuse_bad_cell(j)
            name = table.schema.headings[j]
            if role == "observed":
                raise TextError(
                    f"Column {name!r} holds text, but observed needs 1 or True for an event, and 0 "
                    f"or False for a censored time. Convert it, as with X[{name!r}] == 'dead'."
                )
            raise TextError(
                f"Column {name!r} holds text, but the model needs numbers for its {role}. Convert "
                "it to numbers."
            )
    return replace(table, column_roles=roles)


def check_column_roles(table: InputTable, use: ColumnUse) -> None:
    """Raise unless a table was made for the columns and the roles that a model reads."""
    labels = table.origin.column_labels  # an array that a fitted model reads has the model's
    schema = Schema.of(labels, len(labels)) if labels else table.schema
    wanted, given = use.find_roles(schema), table.column_roles
    if (wanted and (wanted.values, wanted.roles)) != (given and (given.values, given.roles)):
        raise ArgumentError(
            "The settings change which columns are modelled, or which are predictors, covariates "
            "or groups. The candidates of a search, and a model that continues its last fit, must "
            "keep the same columns."
        )
    for role in getattr(use.family, "row_roles", ()):
        if role not in table.roles and role not in table.role_columns:
            name = type(use.family).__name__
            raise ArgumentError(
                f"{name} needs {role!r} for each row, as its row_roles says, but that was not "
                "given."
            )

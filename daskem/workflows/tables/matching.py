"""Take a fitted model's columns from X, with its levels, or say why X does not have them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskem.core.columns.levels import is_hashed
from daskem.core.columns.schema import Schema, are_positions
from daskem.errors import DataError, format_count, format_list
from daskem.families import capabilities
from daskem.families.columns import categorical_levels
from daskem.inputs.cube_tables import cube_table
from daskem.inputs.cubes.layout import Layout, is_dataset, is_xarray
from daskem.inputs.frames import as_frame, is_frame, select_columns
from daskem.inputs.identifiers import may_be_identifier
from daskem.inputs.input_table import InputTable
from daskem.inputs.levels import Levels
from daskem.inputs.tables import as_table, column_labels
from daskem.io.file_table import FileTable
from daskem.io.summary_rows.search import without_summary_rows
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.preprocessing import schema_after
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.column_labels import find_model_columns, match_labels, select_by_name
from daskem.workflows.tables.column_roles import with_column_roles
from daskem.workflows.tables.containers import (
    cube_layout,
    role_columns,
    table_of_file,
    to_pandas,
)
from daskem.workflows.tables.features import warn_left_out
from daskem.workflows.tables.opening import open_to_match

_REMEDY = "Pass the columns that the model was fitted to, in the same order."


def table_to_match(
    X: Any, fitted: FittedModel, options: RunOptions, *, roles: Mapping[str, Any], width: int = 1
) -> InputTable:
    """Return a fitted model's columns of X, not yet preprocessed, or raise if X lacks them.

    `width` is the number of results wanted for each row, by which a cube's chunks are sized.
    """
    inputs = fitted.inputs
    X = open_to_match(X, inputs, roles.values())
    if layout := layout_to_match(X, inputs, feature_dims=options.feature_dims, roles=roles):
        table = cube_table(X, layout, roles, width)
        if table.n_columns != inputs.n_columns:
            raise DataError(
                f"X has {format_count(table.n_columns, 'feature')}, but the model has "
                f"{inputs.n_columns}. {_REMEDY}"
            )
    elif isinstance(X, FileTable):
        file = match_file(X.under_invalid(options.invalid), fitted, role_columns(roles))
        table = _with_model_labels(table_of_file(file, roles), inputs)
    else:
        table = _match_array_or_frame(X, fitted, options, roles=roles)
    table = table.with_levels(input_levels(fitted), refuses_ambiguous=not options.tolerates_invalid)
    table = with_column_roles(table, fitted.column_roles)
    # This refuses text or sparse rows. The fitted family knows its columns by their positions.
    schema = schema_after(inputs.steps, replace(table.modelled_schema, labels=()))
    capabilities.for_columns(fitted.model.family, schema)
    return table


def match_file(file: FileTable, fitted: FittedModel, reserved: Sequence[str]) -> FileTable:
    """Choose a model's columns of a file: by name where both have names, or else by position.

    The `reserved` columns have another use, and are never taken by position.
    """
    file = select_by_name(file, fitted.inputs)
    d = fitted.inputs.n_columns
    levels = input_levels(fitted)

    def takes_text(name: str) -> bool:
        """Return whether a column may hold text, which any may if the model has levels."""
        return bool(levels)

    if file.chosen and len(file.columns) > d:
        taken = {column.name for name in reserved for column in file.find(name)}
        file = file[[name for name in file.columns if name not in taken]]
    elif not file.chosen:
        if len(file.feature_candidates(takes_text, reserved)) > d:
            file = file.without_identifiers(takes_text, reserved)
        file = file.select_features(takes_text, reserved)
    if len(file.columns) != d:
        raise DataError(
            f"The model has {format_count(d, 'column')}, but {file.label} gives "
            f"{len(file.columns)}: {format_list(file.columns)}. Choose the model's columns with "
            "--columns, in its order."
        )
    is_text = {j: any(map(is_hashed, column)) for j, column in levels.items()}
    return file.with_level_types(is_text).with_categorical(levels)


def input_levels(fitted: FittedModel) -> Levels:
    """Return the levels of a model's categorical input columns. Preprocessing takes none."""
    levels = {}
    if not fitted.inputs.steps:
        schema = Schema(tuple(range(fitted.n_columns)))
        levels = categorical_levels(fitted.model.regular_family, schema)
    roles = fitted.column_roles
    return roles.levels(levels) if roles else levels


def warn_of_new_columns(X: Any, inputs: ModelInputs, roles: Iterable[Any]) -> None:
    """Name the columns of a DataFrame that further training ignores, unless they are `roles`."""
    offered = column_labels(as_frame(X))
    if len(offered) <= len(inputs.labels):
        return
    positions = match_labels(inputs.labels, offered)
    if positions is None:
        return
    used = [getattr(values, "name", None) for values in roles]
    new = [
        label
        for j, label in enumerate(offered)
        if j not in positions and label not in used and not may_be_identifier(label)
    ]
    warn_left_out(new, "not a column of the model")


def layout_to_match(
    X: Any, inputs: ModelInputs, *, feature_dims: Any, roles: Mapping[str, Any]
) -> Layout | None:
    """Return where a cube holds a model's features, or None if X is a plain table.

    `feature_dims` lets a model of a table read a cube.
    """
    if not is_xarray(X):
        return None
    if inputs.layout:
        return inputs.layout
    names = list(map(str, inputs.labels))
    if is_dataset(X) and names and all(name in X for name in names):
        return {"variables": [[name, []] for name in names], "coords": []}
    if inputs.feature_dims is not None or not (is_dataset(X) or X.ndim > 2):
        feature_dims = inputs.feature_dims
    return cube_layout(X, feature_dims, roles)


def _match_array_or_frame(
    X: Any, fitted: FittedModel, options: RunOptions, *, roles: Mapping[str, Any]
) -> InputTable:
    """Return a model's columns of an array or a DataFrame: by label, or else by position."""
    inputs = fitted.inputs
    X, roles = to_pandas(X, roles)
    positions = find_model_columns(X, inputs)
    if positions is not None and is_frame(X):
        X = select_columns(X, positions)
    elif positions is not None and positions != list(range(X.shape[1])):
        X = X[:, positions]  # of a DataArray
    X, has_summaries = without_summary_rows(X)
    table = as_table(
        X,
        categorical=lambda _: input_levels(fitted),
        max_text_share=1.0 if options.tolerates_invalid else 0.0,  # the model knows its numbers
        **roles,
    )
    table = table.with_origin(has_empty_rows=has_summaries)
    if positions is not None:
        return _with_model_labels(table, inputs)
    _check_unmatched_columns(table, inputs, options.title)
    if inputs.labels and are_positions(table.origin.column_labels):
        return table.with_origin(column_labels=inputs.labels)
    return table


def _with_model_labels(table: InputTable, inputs: ModelInputs) -> InputTable:
    """Return a table whose columns were matched to a model's, labelled as the model has them."""
    known = inputs.schema
    schema = replace(table.schema, names=known.names, labels=known.labels)
    return replace(table, schema=schema).with_origin(column_labels=inputs.labels)


def _check_unmatched_columns(table: InputTable, inputs: ModelInputs, title: str) -> None:
    """Check the number of columns, and warn as scikit-learn does if only one side has names."""
    if table.names and not inputs.has_names:
        message = f"X has feature names, but {title} was fitted without feature names"
        warnings.warn(message, stacklevel=2)
    elif inputs.has_names and not table.names:
        message = f"X does not have valid feature names, but {title} was fitted with feature names"
        warnings.warn(message, stacklevel=2)
    if table.n_columns != inputs.n_columns:
        raise DataError(
            f"X has {table.n_columns} features, but {title} is expecting {inputs.n_columns} "
            f"features as input. {_REMEDY}"
        )

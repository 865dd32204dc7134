"""Choose the columns of X that a new model is fitted to, which leaves out identifiers.

Any columns that the family or the covariates name stay in, whatever they hold.
"""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskem.core.columns.schema import Schema, TextError, are_positions
from daskem.errors import ArgumentError, DataError, InputWarning, format_list
from daskem.families import capabilities
from daskem.families.columns import categorical_columns, named_columns
from daskem.inputs import identifiers
from daskem.inputs.cube_tables import cube_table
from daskem.inputs.cubes.layout import Layout, column_names, find_identifier_variables
from daskem.inputs.frames import (
    MAX_TEXT_SHARE,
    LeadingPartitions,
    is_frame,
    is_lazy,
    select_columns,
)
from daskem.inputs.input_table import InputTable
from daskem.inputs.tables import as_table, column_labels
from daskem.io.file_table import FileTable
from daskem.io.summary_rows.search import without_summary_rows
from daskem.model.column_use import ColumnUse
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.column_roles import (
    declared_categories,
    select_named_columns,
    with_column_roles,
)
from daskem.workflows.tables.containers import (
    cube_layout,
    role_columns,
    table_of_file,
    to_pandas,
)
from daskem.workflows.tables.designs import complete_designs
from daskem.workflows.tables.opening import open_to_fit


def table_to_fit(
    X: Any, *, roles: Mapping[str, Any], use: ColumnUse, options: RunOptions
) -> InputTable:
    """Return the features of X with their roles, and with any levels as the family gives them."""
    if use.ignores_other_columns and not use.named.values:
        raise ArgumentError("The family names no column to model. Give it its response.")
    feature_dims = options.feature_dims
    X = open_to_fit(X, use=use, feature_dims=feature_dims, others=roles.values())
    if layout := cube_layout(X, feature_dims, roles):
        table = cube_table(X, _layout_without_identifiers(X, layout, use), roles)
    elif feature_dims is not None:
        raise ArgumentError(
            f"feature_dims is for an xarray DataArray or Dataset, but X is a {type(X).__name__}. "
            "Open it with xarray, or leave feature_dims out."
        )
    elif isinstance(X, FileTable):
        file = select_named_columns(X.under_invalid(options.invalid), use)
        use = replace(use, categories=declared_categories(file))
        file = _features_of_file(file, use, role_columns(roles))
        table = table_of_file(file, roles)
    else:
        X, roles = to_pandas(X, roles)
        X = select_named_columns(X, use)
        if use.named.designs:
            use = replace(use, categories=declared_categories(X))
        table = _features_of_array_or_frame(X, use, roles=roles, options=options)
    if repeated := [name for name, n in Counter(table.names or ()).items() if n > 1]:
        raise DataError(
            f"X has several columns named {format_list(repeated)}. Rename or drop them."
        )
    levels = use.levels(table.schema)
    table = table.with_levels(levels, refuses_ambiguous=not options.tolerates_invalid)
    table = with_column_roles(table, use.find_roles(table.schema))
    return complete_designs(table, use, options)


def without_identifiers(frame: Any, use: ColumnUse) -> Any:
    """Return a DataFrame without its identifiers, except any that the model names."""
    labels = list(frame.columns)
    names = [None] * len(labels) if are_positions(labels) else labels
    chosen = use.chosen_columns(Schema.of(column_labels(frame), len(labels)))
    suspects = {j for j, name in enumerate(names) if identifiers.may_be_identifier(name)} - chosen
    if is_lazy(frame):  # unnamed floats are the usual features, which should cost no further read
        floats = (j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "f")
        suspects -= {j for j in floats if names[j] is None}
    leading = LeadingPartitions(frame, sorted(suspects))
    left_out = identifiers.find_identifiers(
        names, lambda j: leading.column(j) if j in suspects else []
    )
    warn_left_out([labels[j] for j in left_out], identifiers.REASON)
    return select_columns(frame, [j for j in range(len(labels)) if j not in left_out])


def warn_left_out(labels: Sequence[Any], reason: str) -> None:
    """Warn of the columns of a table that take no part in a fit, if there are any."""
    if labels:
        described = [f"{label!r} ({reason})" for label in labels]
        warnings.warn(f"Leaving out {format_list(described, str)}.", InputWarning, stacklevel=2)


def _features_of_array_or_frame(
    X: Any, use: ColumnUse, *, roles: Mapping[str, Any], options: RunOptions
) -> InputTable:
    """Return an array or a DataFrame as a table, in which any rows of totals count nowhere."""
    X, has_summaries = without_summary_rows(X)
    if is_frame(X):
        X = without_identifiers(X, use)
    table = as_table(
        X,
        categorical=use.levels,
        max_text_share=MAX_TEXT_SHARE if options.tolerates_invalid else 0.0,
        **roles,
    )
    return table.with_origin(has_empty_rows=has_summaries)


def _layout_without_identifiers(X: Any, layout: Layout, use: ColumnUse) -> Layout:
    """Return a cube's layout without its identifiers, and warn that those are left out.

    A variable that the family names stays in.
    """
    schema = Schema(column_names(layout))
    chosen = {schema.names[j] for j in use.chosen_columns(schema)}
    left_out = [name for name in find_identifier_variables(X, layout) if name not in chosen]
    warn_left_out(left_out, identifiers.REASON)
    kept = [[name, dims] for name, dims in layout["variables"] if name not in left_out]
    return {**layout, "variables": kept}


def _features_of_file(file: FileTable, use: ColumnUse, reserved: Sequence[str]) -> FileTable:
    """Choose the features among a file's columns. The `reserved` ones hold roles."""
    family = use.family
    categorical = [*categorical_columns(family), *use.own_roles.get("groups", ())]
    for role, design in use.named.designs.items():
        for name, levels in zip(use.named.roles[role], design.levels, strict=True):
            column = file.find(name)[0] if isinstance(name, str) else file.selected[name]
            if levels is not None or column.may_hold_levels:
                categorical.append(column.name)

    def takes_text(name: str) -> bool:
        """Return whether a column may be categorical. Any may be, if some are given by position."""
        return any(column == name or not isinstance(column, str) for column in categorical)

    for name in use.named.all_columns:
        column = file.find(name)[0] if isinstance(name, str) else file.selected[name]
        if not (column.is_numeric or column.type_error or takes_text(column.name)):
            raise TextError(
                f"Column {column.name!r} of {file.label} holds {column.stored_type}, but the model "
                "needs numbers in it. Convert it to numbers."
            )
    own = [column for columns in use.own_roles.values() for column in columns]
    named = [*named_columns(family), *own]
    n_with_levels = len(capabilities.column_levels(family) or ()) + len(own)
    # To leave a column out would move those that the family finds by position.
    by_position = n_with_levels == len(file.feature_candidates(takes_text, reserved))
    by_position = by_position or use.ignores_other_columns
    if not by_position and all(isinstance(column, str) for column in named):
        file = file.without_identifiers(takes_text, reserved, named)
    file = file.select_features(takes_text, reserved)
    return file.with_categorical(use.levels(file.schema))

"""X as a path, a table from `read` or a cube, whose columns the model has a say in."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import zarr

from daskem.core.schema import Schema, are_positions, is_hashed
from daskem.errors import ArgumentError, DataError, format_list
from daskem.families import Categorical, Product, capabilities
from daskem.inputs import identifiers
from daskem.inputs.cubes.layout import (
    Layout,
    column_names,
    find_identifier_variables,
    is_dataset,
    is_xarray,
    make_layout,
)
from daskem.inputs.cubes.table import cube_table
from daskem.inputs.frames import as_frame, is_frame
from daskem.inputs.input_table import InputTable
from daskem.inputs.roles import add_roles
from daskem.inputs.tables import as_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.io.readers import read
from daskem.io.summary_rows.search import without_summary_rows
from daskem.model.fitted import FittedModel, ModelInputs
from daskem.preprocessing import schema_after
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.columns import (
    categorical_levels,
    chosen_columns,
    input_levels,
    input_schema,
    matched_columns,
    matched_file_table,
    warn_left_out,
    without_identifiers,
)

_REMEDY = "Pass the columns that the model was fitted to, in the same order."


def opened(X: Any) -> Any:
    return read(X) if isinstance(X, str | os.PathLike) else X


def sources_of(X: Any) -> Sequence[FilePath]:
    """Return where a table from `read`, or a local Zarr array, lies."""
    if isinstance(X, FileTable):
        return X.sources
    store = X.store if isinstance(X, zarr.Array) else None
    return [FilePath.of(store.root / X.path)] if isinstance(store, zarr.storage.LocalStore) else []


def table_to_fit(
    X: Any, *, extras: Mapping[str, Any], family: Any, feature_dims: Any
) -> InputTable:
    """Return the columns to fit. `family` is the estimator's, if it has one."""
    table = _features(opened(X), extras, family, feature_dims)
    if repeated := [name for name, n in Counter(table.names or ()).items() if n > 1]:
        raise DataError(
            f"X has several columns named {format_list(repeated)}. Rename or drop them."
        )
    return table.with_levels(categorical_levels(family, table.schema))


def _features(X: Any, extras: Mapping[str, Any], family: Any, feature_dims: Any) -> InputTable:
    if layout := _layout(X, feature_dims, extras):
        return cube_table(X, _without_identifiers(X, layout, family), extras)
    if feature_dims is not None:
        raise ArgumentError(
            f"feature_dims is for an xarray DataArray or Dataset, but X is a {type(X).__name__}. "
            "Open it with xarray, or leave feature_dims out."
        )
    if isinstance(X, FileTable):
        return _sheet_table(_sheet_features(X, family, _names_in(extras)), extras)
    X, extras = _as_pandas(X, extras)
    X, has_summaries = without_summary_rows(X)
    if is_frame(X):
        X = without_identifiers(X, family)
    table = as_table(X, categorical=partial(categorical_levels, family), **extras)
    return table.with_origin(has_empty_rows=has_summaries)


def _without_identifiers(X: Any, layout: Layout, family: Any) -> Layout:
    schema = Schema(column_names(layout))
    chosen = {schema.names[j] for j in chosen_columns(family, schema)}
    found = [name for name in find_identifier_variables(X, layout) if name not in chosen]
    warn_left_out(found, identifiers.REASON)
    return {**layout, "variables": [each for each in layout["variables"] if each[0] not in found]}


def _sheet_features(sheet: FileTable, family: Any, others: Sequence[str]) -> FileTable:
    levelled = list(_categorical_columns(family))

    def takes_text(name: str) -> bool:
        return any(column == name or not isinstance(column, str) for column in levelled)

    parts = family.parts if isinstance(family, Product) else ()
    wanted = [column for columns, _ in parts for column in columns]
    n_levelled = len(family.levels or ()) if isinstance(family, Categorical) else 0
    # To leave a column out would move those that the family finds by position.
    by_position = n_levelled == len(sheet.feature_candidates(takes_text, others))
    if not by_position and all(isinstance(column, str) for column in wanted):
        sheet = sheet.without_identifiers(takes_text, others, wanted)
    sheet = sheet.select_features(takes_text, others)
    return sheet.with_categorical(categorical_levels(family, sheet.schema))


def table_to_match(
    X: Any, fitted: FittedModel, options: RunOptions, *, extras: Mapping[str, Any], width: int = 1
) -> InputTable:
    """Return a fitted model's columns of X, not yet preprocessed, or raise if X lacks them.

    `width` is the number of results wanted for each row, by which a cube's chunks are sized.
    """
    X = opened(X)
    inputs = fitted.inputs
    if layout := _layout_to_match(X, inputs, options, extras=extras):
        table = cube_table(X, layout, extras, width)
        if table.n_columns != inputs.n_columns:
            raise DataError(
                f"X has {table.n_columns} features, but the model has {inputs.n_columns}. {_REMEDY}"
            )
    elif isinstance(X, FileTable):
        table = _with_model_labels(
            _sheet_table(matched(X, fitted, _names_in(extras)), extras), inputs
        )
    else:
        table = _match_in_memory_or_lazy(X, fitted, options, extras=extras)
    table = table.with_levels(input_levels(fitted))
    # The fitted family knows its columns by their positions.
    capabilities.for_columns(
        fitted.model.family, schema_after(inputs.steps, replace(table.schema, labels=()))
    )
    return table


def _layout_to_match(
    X: Any, inputs: ModelInputs, options: RunOptions, *, extras: Mapping[str, Any]
) -> Layout | None:
    """Return where a cube holds a model's features, or None if X is a plain table."""
    if not is_xarray(X):
        return None
    if inputs.layout:
        return inputs.layout
    names = list(map(str, inputs.labels))
    if is_dataset(X) and names and all(name in X for name in names):
        return {"variables": [[name, []] for name in names], "coords": []}
    feature_dims = inputs.feature_dims
    if feature_dims is None and (is_dataset(X) or X.ndim > 2):
        feature_dims = options.feature_dims  # lets a model of a table read a cube
    return _layout(X, feature_dims, extras)


def _match_in_memory_or_lazy(
    X: Any, fitted: FittedModel, options: RunOptions, *, extras: Mapping[str, Any]
) -> InputTable:
    """Return a model's columns of an array or a DataFrame: by label, or else by position."""
    inputs = fitted.inputs
    X, extras = _as_pandas(X, extras)
    columns = matched_columns(X, inputs)
    X, has_summaries = without_summary_rows(X if columns is None else columns)
    table = as_table(X, categorical=lambda _: input_levels(fitted), **extras)
    table = table.with_origin(has_empty_rows=has_summaries)
    if columns is not None:
        return _with_model_labels(table, inputs)
    _check_positions(table, inputs, options.title)
    if inputs.labels and are_positions(table.origin.column_labels):
        return table.with_origin(column_labels=inputs.labels)
    return table


def _with_model_labels(table: InputTable, inputs: ModelInputs) -> InputTable:
    """Return a table whose columns were matched to a model's, labelled as the model has them."""
    known = input_schema(inputs)
    schema = replace(table.schema, names=known.names, labels=known.labels)
    return replace(table, schema=schema).with_origin(column_labels=inputs.labels)


def _as_pandas(X: Any, extras: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """Convert a table of Polars or Arrow. It has no index, so a Series goes by position."""
    if (frame := as_frame(X)) is X:
        return X, extras
    return frame, {
        name: values.array if isinstance(values, pd.Series) else values
        for name, values in extras.items()
    }


def _check_positions(table: InputTable, inputs: ModelInputs, title: str) -> None:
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


def _layout(X: Any, feature_dims: Any, extras: Mapping[str, Any]) -> Layout | None:
    """A DataArray of two dimensions is a plain table, unless its features are named."""
    if not is_xarray(X):
        return None
    if feature_dims is None and not is_dataset(X):
        if X.ndim <= 2:
            return None
        raise DataError(
            f"X must be 2-D, or have named features, but has the dimensions {list(X.dims)}. Give "
            f"the estimator those of a cell's features, as in feature_dims={X.dims[-1]!r}."
        )
    dims = [feature_dims] if isinstance(feature_dims, str) else feature_dims or []
    if not isinstance(dims, list | tuple) or len({*map(str, dims)}) < len(dims):
        raise ArgumentError(f"feature_dims must be a name or a list of them, but got {dims!r}.")
    taken = [value for value in extras.values() if isinstance(value, str)]
    return make_layout(X, dims, taken)


def matched(sheet: FileTable, fitted: FittedModel, others: Iterable[str] = ()) -> FileTable:
    """Choose the columns of the fit: by name where both have names, and otherwise by position."""
    sheet, d = matched_file_table(sheet, fitted.inputs), fitted.inputs.n_columns
    is_text = {j: any(map(is_hashed, own)) for j, own in input_levels(fitted).items()}
    others = list(others)

    def takes_text(name: str) -> bool:
        return bool(is_text)

    if not sheet.chosen:
        if len(sheet.feature_candidates(takes_text, others)) > d:
            sheet = sheet.without_identifiers(takes_text, others)
        sheet = sheet.select_features(takes_text, others)
    if len(sheet.columns) != d:
        raise DataError(
            f"The model has {d} columns, but {sheet.label} gives {len(sheet.columns)}: "
            f"{format_list(sheet.columns)}. Choose the model's with --columns, in its order."
        )
    return sheet.with_level_types(is_text).with_categorical(input_levels(fitted))


def _names_in(extras: Mapping[str, Any]) -> list[str]:
    """Return the columns of a file that hold weights, labels or other values."""
    return [name for name in extras.values() if isinstance(name, str)]


def _sheet_table(sheet: FileTable, extras: Mapping[str, Any]) -> InputTable:
    named = {role: name for role, name in extras.items() if isinstance(name, str)}
    labels = sheet[[named["labels"]]] if "labels" in named else None
    if labels is None or all(column.dtype for column in labels.selected):
        return add_roles(sheet.to_table(named), extras)
    table = sheet.to_table({role: name for role, name in named.items() if role != "labels"})
    text = labels.with_level_types({0: True}).to_table({}).values[:, 0]
    table = replace(table, roles={**table.roles, "labels": text}, has_text_labels=True)
    return add_roles(table, extras)


def _categorical_columns(family: Any) -> Iterator[Any]:
    """Yield each categorical column's name or position. A whole family of them gives only 0."""
    if isinstance(family, Categorical):
        yield 0
    elif isinstance(family, Product):
        for columns, part in family.parts:
            if any(True for _ in _categorical_columns(part)):
                yield from columns

"""What a new fit and a fitted model both need of X, be it a path, a file, a cube or a DataFrame.

Here and in the neighbouring modules, `roles` maps each role that may come with the rows, such as
"sample_weight", to its values, to the name of a column of X, or to None.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from daskem.errors import ArgumentError, DataError
from daskem.inputs.cubes.layout import Layout, is_dataset, is_xarray, make_layout
from daskem.inputs.frames import as_frame
from daskem.inputs.input_table import InputTable
from daskem.inputs.roles import add_roles
from daskem.io.arrays.zarr_reader import is_zarr_node, local_path
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath


def sources_of(X: Any) -> Sequence[FilePath]:
    """Return the paths behind a table from `read` or a local Zarr array, and else none."""
    if isinstance(X, FileTable):
        return X.sources
    path = local_path(X) if is_zarr_node(X) else None
    return [] if path is None else [path]


def role_columns(roles: Mapping[str, Any]) -> list[str]:
    """Return the names of the columns of X that hold roles, and so are no features."""
    return [name for name in roles.values() if isinstance(name, str)]


def cube_layout(X: Any, feature_dims: Any, roles: Mapping[str, Any]) -> Layout | None:
    """Return where a cube holds its features, or None if X is a plain table.

    A DataArray of two dimensions is a plain table, unless `feature_dims` names its features.
    """
    if not is_xarray(X):
        return None
    if feature_dims is None and not is_dataset(X):
        if X.ndim <= 2:
            return None
        raise DataError(
            f"X must be 2-D, or have named features, but has the dimensions {list(X.dims)}. Tell "
            "the estimator which dimensions hold a cell's features, as in "
            f"feature_dims={X.dims[-1]!r}."
        )
    dims = [feature_dims] if isinstance(feature_dims, str) else feature_dims or []
    if not isinstance(dims, list | tuple) or len({*map(str, dims)}) < len(dims):
        raise ArgumentError(f"feature_dims must be a name or a list of them, but got {dims!r}.")
    return make_layout(X, dims, role_columns(roles))


def to_pandas(X: Any, roles: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """Convert a table of Polars or Arrow, and leave other inputs as they are.

    Such a table has no index, so a Series among the roles loses its own, and goes by position.
    """
    frame = as_frame(X)
    if frame is X:
        return X, roles
    return frame, {
        role: values.array if isinstance(values, pd.Series) else values
        for role, values in roles.items()
    }


def table_of_file(file: FileTable, roles: Mapping[str, Any]) -> InputTable:
    """Return a file's chosen columns with their roles. Known labels may be a column of text."""
    names = {role: name for role, name in roles.items() if isinstance(name, str)}
    labels = file[[names["labels"]]] if "labels" in names else None
    if labels is None or all(column.dtype for column in labels.selected):
        return add_roles(file.to_table(names), roles)
    del names["labels"]
    table = file.to_table(names)
    text = labels.with_level_types({0: True}).to_table({}).values[:, 0]
    table = replace(table, roles={**table.roles, "labels": text}, has_text_labels=True)
    return add_roles(table, roles)

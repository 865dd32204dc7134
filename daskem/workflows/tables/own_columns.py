"""Find a model's own columns in X, so that they can be described as the model reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np

from daskem.engine.blocks import as_plain_array
from daskem.errors import ArgumentError
from daskem.inputs.cubes.layout import is_dataset, is_xarray
from daskem.inputs.frames import as_frame, is_frame
from daskem.inputs.input_table import InputTable
from daskem.io.file_table import FileTable
from daskem.kernels.arrays import AnyArray, is_sparse
from daskem.model.fitted import FittedModel
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.column_labels import find_model_columns
from daskem.workflows.tables.matching import input_levels, layout_to_match, match_file


@dataclass(frozen=True)
class OwnColumns:
    """The columns that a model takes from X, by the names that X has for them."""

    #: The position of each among the model's input columns. That of any groups is left out.
    positions: Mapping[Any, int] = field(default_factory=dict)
    #: The model's levels of each that is categorical.
    levels: Mapping[Any, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, X: Any, fitted: FittedModel, options: RunOptions, *, by_name_only: bool
    ) -> "OwnColumns":
        """Find them in an open X. With `by_name_only`, a file's must have the model's names."""
        inputs, X = fitted.inputs, as_frame(X)
        names: list[Any]
        if isinstance(X, FileTable):
            if by_name_only and not inputs.has_names:
                return cls()
            file = X.under_invalid(options.invalid)
            reserved = [name for name in file.columns if name == inputs.weights_column]
            names = match_file(file, fitted, reserved).columns
        elif is_frame(X):
            found = find_model_columns(X, inputs) or range(len(X.columns))
            names = [X.columns[j] for j in found]
        else:
            names = inputs.names
        roles, levels = fitted.column_roles, input_levels(fitted)
        groups = roles.roles.get("groups", ()) if roles else ()
        positions = {name: j for j, name in enumerate(names) if j not in groups}
        return cls(positions, {name: levels[j] for name, j in positions.items() if j in levels})

    def as_variables(self, X: Any, fitted: FittedModel, options: RunOptions) -> dict[Any, Any]:
        """Return the values of each by its name. For a file's column, the value is that name."""
        X = as_frame(X)
        if isinstance(X, FileTable):
            return {name: name for name in self.positions}
        if is_frame(X):
            return {name: X[name] for name in self.positions}
        layout = layout_to_match(X, fitted.inputs, feature_dims=options.feature_dims, roles={})
        if layout and is_dataset(X):
            names = (name for name, _ in layout["variables"] if name != fitted.model.groups)
            return {name: X[name] for name in names}
        if layout:
            return {"value" if X.name is None else X.name: X}
        if is_sparse(getattr(X, "_meta", X)):
            raise ArgumentError("X is sparse, so give the variables to describe as dense arrays.")
        X = X.data if is_xarray(X) else X if hasattr(X, "shape") else np.array(X, object)
        return {name: X[:, j] for name, j in self.positions.items()}


def column_of(table: InputTable, position: int) -> AnyArray:
    """Return one of a table's columns of numbers, (n,), as lazy as the table is."""
    if isinstance(table.values, da.Array):
        return table.values[:, position].map_blocks(as_plain_array, meta=np.empty(0))
    return as_plain_array(table.values)[:, position]

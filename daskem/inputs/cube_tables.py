"""Turn a cube into a lazy `InputTable` of its cells."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from daskem.core.columns.schema import Schema
from daskem.errors import DataError
from daskem.inputs.cubes.cube import Cube, check_numbers
from daskem.inputs.cubes.layout import Layout, column_names, get_variable, reorder_features
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.roles import encode_labels
from daskem.kernels.arrays import Array


def cube_table(
    X: Any, layout: Layout, roles: Mapping[str, Any], result_width: int = 1
) -> InputTable:
    """Return the table of a cube's cells, with a column for each role that is not None.

    Its blocks leave room for a result of `result_width` values in each row.
    """
    X = reorder_features(X, layout)
    cube = Cube.of(X, layout, result_width)
    rows = _feature_rows(X, cube)
    columns = {
        role: cube.to_column(X, role, values)
        for role, values in roles.items()
        if values is not None
    }
    weights = columns.get("sample_weight")
    if weights is not None and weights.dtype.kind == "f":
        columns["sample_weight"] = da.blockwise(
            _fill_masked_weights,
            "i",
            weights,
            "i",
            rows,
            "ij",
            concatenate=True,
            meta=weights._meta,
        )
    has_text_labels = "labels" in columns and columns["labels"].dtype == object
    if has_text_labels:
        columns["labels"] = columns["labels"].map_blocks(encode_labels, meta=np.empty(0))
    schema = Schema(column_names(layout))
    origin = Origin(is_lazy=True, cube=cube)
    return InputTable(rows, columns, schema, origin=origin, has_text_labels=has_text_labels)


def _feature_rows(X: Any, cube: Cube) -> da.Array:
    """Return the layout's variables side by side, (cells, columns), each broadcast to all cells."""
    grid_dims = set(cube.grid.dims)
    arrays = []
    is_on_whole_grid = []  # for each column
    for name, feature_dims in cube.layout["variables"]:
        variable = get_variable(X, name).variable
        label = "X" if name is None else f"The variable {name!r}"
        if absent := [dim for dim in feature_dims if dim not in variable.dims]:
            raise DataError(
                f"{label} lacks the model's dimension {absent[0]!r}. Pass a cube with the "
                "dimensions of the fit."
            )
        if grid_dims and grid_dims.isdisjoint(variable.dims):
            raise DataError(f"{label} is the same for all cells. Drop it, with drop_vars.")
        check_numbers(label, variable)
        arrays.append(cube.align(label, variable, feature_dims))
        width = math.prod(variable.sizes[dim] for dim in feature_dims)
        is_on_whole_grid += [grid_dims.issubset(variable.dims)] * width
    if not is_on_whole_grid:
        raise DataError("X has a feature dimension of length 0. Check the selection that made it.")
    rows = cube.grid.flatten(arrays)
    if all(is_on_whole_grid) or rows.dtype.kind != "f":
        return rows
    return rows.map_blocks(_mask_broadcast_values, is_on_whole_grid, meta=rows._meta)


def _mask_broadcast_values(rows: Array, is_on_whole_grid: Sequence[bool]) -> Array:
    """Set to NaN the rows whose only values were broadcast to them from fewer dimensions."""
    is_masked = np.isnan(rows[:, is_on_whole_grid]).all(axis=1)
    return np.where(is_masked[:, None], np.nan, rows) if is_masked.any() else rows


def _fill_masked_weights(weights: Array, rows: Array) -> Array:
    """Replace a weight of NaN by 1 where the row is all NaN, and so counts nowhere anyway.

    Areas and volumes are often masked where the data are.
    """
    is_masked = np.isnan(weights)
    if is_masked.any():
        is_masked[is_masked] = np.isnan(rows[is_masked]).all(axis=1)
    return np.where(is_masked, 1, weights)

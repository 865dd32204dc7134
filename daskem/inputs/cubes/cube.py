"""Move values between a cube's cells and the rows of its table, in both directions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np

from daskem.core.columns.schema import TextError
from daskem.engine.block_graphs import fresh_name
from daskem.errors import DataError
from daskem.inputs.cubes.conventions import GridMapping, bounds_names
from daskem.inputs.cubes.grid import Grid
from daskem.inputs.cubes.layout import Layout, column_names, get_variable, is_dataset

# The values in a block: 32 MB of float64 where daskem chooses, and a user's own chunks are only cut
# once they would strain a worker.
DEFAULT_BLOCK_VALUES = 1 << 22
_MAX_BLOCK_VALUES = 1 << 25


@dataclass(frozen=True)
class Cube:
    """The cells of an xarray object: their grid, their coordinates and their columns' layout."""

    layout: Layout
    grid: Grid
    coords: Mapping[str, Any]  # those that lie on the grid, with any grid mapping
    bounds: Mapping[str, Any]  # the edges of the cells along those coordinates
    grid_mapping: GridMapping | None

    @classmethod
    def of(cls, X: Any, layout: Layout, result_width: int) -> Self:
        """Chunk the cells as X's largest variable is, with room for `result_width` results each."""
        feature_dims = {dim for dim, _ in layout["coords"]}

        def count_cells(variable: Any) -> int:
            """Return a variable's size without its feature dimensions."""
            return math.prod(n for dim, n in variable.sizes.items() if dim not in feature_dims)

        variables = [get_variable(X, name).variable for name, _ in layout["variables"]]
        largest = max(
            variables, key=lambda variable: (count_cells(variable), bool(variable.chunks))
        )
        dims = tuple(dim for dim in largest.dims if dim not in feature_dims)
        grid = _stored_grid(largest, dims)
        max_values = _MAX_BLOCK_VALUES if largest.chunks else DEFAULT_BLOCK_VALUES
        width = max(len(column_names(layout)), result_width, 1)
        coords = {name: c.variable for name, c in X.coords.items() if set(c.dims) <= set(dims)}
        at_hand = X.variables if is_dataset(X) else coords
        mapping = _find_grid_mapping([largest, *variables], at_hand)
        if mapping is not None:
            coords |= {name: at_hand[name] for name in mapping.names}
        return cls(
            layout=layout,
            grid=grid.split_blocks(max(max_values // width, 1)),
            coords=coords,
            bounds={n: at_hand[n] for n in bounds_names(coords.values()) if n in at_hand},
            grid_mapping=mapping,
        )

    def align(self, label: str, variable: Any, feature_dims: Sequence[str]) -> da.Array:
        """Return a variable with the grid's axes and chunks, and then its feature dimensions.

        Where it does not vary, its axis has length 1. `label` is what messages call it.
        """
        grid_sizes = dict(zip(self.grid.dims, self.grid.shape, strict=True))
        for dim, size in variable.sizes.items():
            if dim not in feature_dims and size != grid_sizes.get(dim):
                raise DataError(
                    f"{label} has the dimension {dim!r} of length {size}, but the grid of cells "
                    f"has the dimensions {grid_sizes}. Drop it from X, select one {dim!r}, or add "
                    "that dimension to feature_dims."
                )
        grid_chunks = dict(zip(self.grid.dims, self.grid.chunks, strict=True))
        chunks = {dim: grid_chunks.get(dim, -1) for dim in variable.dims}
        if not variable.ndim:
            array = da.asarray(variable.data)
        elif variable.chunks:
            array = variable.data.rechunk(tuple(chunks.values()))
        else:  # a name saves hashing the values, and a variable of an open file stays unread
            array = variable.to_base_variable().chunk(chunks, name=fresh_name("cube")).data
        order = [*self.grid.dims, *feature_dims]
        array = array.transpose([variable.dims.index(dim) for dim in order if dim in variable.dims])
        return array[tuple(slice(None) if dim in variable.dims else None for dim in order)]

    def to_column(self, X: Any, role: str, values: Any) -> da.Array:
        """Return weights, labels or other values with one for each row, (n,).

        `values` is the name of a variable of X, a DataArray, or an array of the grid's shape.
        """
        import xarray as xr

        if isinstance(values, str):
            if values not in X.coords and not (is_dataset(X) and values in X):
                raise DataError(
                    f"{role} is {values!r}, but X has no such variable or coordinate. Check the "
                    "name."
                )
            values = X[values]
        if not isinstance(values, xr.DataArray):
            self._check_unnamed_axes(X, role, np.shape(values))
            values = xr.DataArray(values, dims=self.grid.dims)
        for dim in values.indexes.keys() & X.indexes.keys() & set(self.grid.dims):
            if not values.indexes[dim].equals(X.indexes[dim]):
                raise DataError(
                    f"{role} and X differ in {dim!r}. Align them, as with reindex_like."
                )
        is_text = role == "labels" and values.dtype.kind in "OUT"
        variable = values.variable.astype(object) if is_text else values.variable
        if not is_text:
            check_numbers(role, variable)
        return self.grid.flatten([self.align(role, variable, feature_dims=())])[:, 0]

    def to_data_array(self, values: da.Array, name: str, dims: Sequence[str]) -> Any:
        """Return a result for each row on the cells' coordinates, with the cube's grid mapping.

        `dims` name the result's further axes.
        """
        import xarray as xr

        holds_labels = values.dtype.kind == "i" and "feature" not in dims
        taken = {*self.coords, *self.grid.dims}
        dims = [f"{dim}_" if dim in taken else dim for dim in dims]
        coords = {**self.coords, **dict(zip(dims, map(np.arange, values.shape[1:]), strict=True))}
        cells = self.grid.unflatten(values)
        array = xr.DataArray(cells, coords=coords, dims=(*self.grid.dims, *dims), name=name)
        if holds_labels:
            # Maps then leave masked cells out. Given `_FillValue`, xarray would read floats.
            array.attrs["nodata"] = -1
        if self.grid_mapping is not None:
            self.grid_mapping.mark(array)
        return array

    def to_dataset(self, arrays: Iterable[Any]) -> Any:
        """Return results from `to_data_array` as one Dataset, with the bounds of its cells."""
        import xarray as xr

        variables = {}
        coords = dict(self.bounds)
        for array in arrays:  # xarray would read their common coordinates, to compare them
            variables[array.name] = array.variable
            coords |= array.coords.variables
        return xr.Dataset(variables, coords)

    def _check_unnamed_axes(self, X: Any, role: str, shape: tuple[int, ...]) -> None:
        """Raise unless a plain array of this shape can lie on the cells in only one way."""
        if shape != self.grid.shape:
            raise DataError(
                f"{role} has shape {shape}, but the cells have {self.grid.shape}. Give a "
                "DataArray, which broadcasts by name."
            )
        orders = {
            tuple(dim for dim in get_variable(X, name).dims if dim in self.grid.dims)
            for name, _ in self.layout["variables"]
        }
        if len([order for order in orders if len(order) == len(shape)]) > 1:
            raise DataError(
                f"{role} has no names for its axes, and X's variables differ in their order. "
                "Give a DataArray, which broadcasts by name."
            )


def check_numbers(label: str, variable: Any) -> None:
    """Raise unless a variable holds numbers. `label` is what the message calls it."""
    if variable.dtype.kind not in "biuf":
        raise TextError(f"{label} has type {variable.dtype}. Drop it, or convert it to numbers.")


def as_dask_array(variable: Any) -> da.Array:
    """Return a variable's values as a Dask array, unread, in its own chunks or parts of them."""
    grid = _stored_grid(variable, variable.dims).split_blocks(DEFAULT_BLOCK_VALUES)
    chunks = dict(zip(grid.dims, grid.chunks, strict=True))
    return variable.chunk(chunks, name=fresh_name("cube")).data


def _stored_grid(variable: Any, dims: Sequence[Any]) -> Grid:
    """Return the grid of some dimensions of a variable, in the chunks that the variable has."""
    return Grid(tuple(dims), tuple(_chunks_along(variable, dim) for dim in dims))


def _find_grid_mapping(variables: Iterable[Any], at_hand: Mapping[str, Any]) -> GridMapping | None:
    """Return the first grid mapping of some variables whose projection is among those at hand."""
    for mapping in map(GridMapping.of, variables):
        if mapping.names and all(name in at_hand for name in mapping.names):
            return mapping
    return None


def _chunks_along(variable: Any, dim: str) -> tuple[int, ...]:
    """Return a variable's chunks along a dimension: Dask's, or its file's, or else just one."""
    if variable.chunks:
        return tuple(variable.chunksizes[dim])
    size = variable.sizes[dim]
    preferred = variable.encoding.get("preferred_chunks", {}).get(dim)
    if isinstance(preferred, int):
        return tuple(da.core.normalize_chunks((preferred,), (size,))[0])
    return (size,)

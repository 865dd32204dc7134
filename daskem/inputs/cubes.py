"""An xarray DataArray or Dataset as a table of its cells, and results on the same coordinates."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.schema import Schema, TextError
from daskem.engine.block_graphs import fresh_name
from daskem.errors import ArgumentError, DataError
from daskem.inputs.grids import Grid
from daskem.inputs.identifiers import MAX_ROWS_CHECKED, find_identifiers
from daskem.inputs.input_table import InputTable, Origin
from daskem.inputs.tables import encode_labels
from daskem.kernels.arrays import Array

#: Which values of a cube are the columns, as the model file holds it. "variables" lists each name
#: (None for a DataArray) with its feature dimensions, and "coords" each of those with its labels.
#: "types" has the type of those whose labels spell times.
Layout: TypeAlias = Mapping[str, Sequence[Sequence[Any]]]

_OWN_VALUES, _MOST_VALUES = 1 << 22, 1 << 25  # in a block that is chosen here, or by the user


def is_xarray(X: Any) -> bool:
    return is_dataset(X) or (hasattr(X, "dims") and hasattr(X, "variable"))


def is_dataset(X: Any) -> bool:
    return hasattr(type(X), "data_vars")


def layout_of(X: Any, dims: Sequence[str], taken: Iterable[str] = ()) -> Layout:
    """Take all variables but those that have another use."""
    if absent := [dim for dim in dims if dim not in X.dims]:
        raise ArgumentError(
            f"feature_dims names {absent[0]!r}, but X has the dimensions {list(X.dims)}."
        )
    names = [name for name in X.data_vars if name not in taken] if is_dataset(X) else [None]
    if not names or not {*map(type, [*names, *X.dims])} <= {str, np.str_, type(None)}:
        raise DataError("X needs a variable to fit, and its names must be text. Select or rename.")
    variables = [[name, [dim for dim in dims if dim in _own(X, name).dims]] for name in names]
    coords = [[dim, _labels(X, dim)] for dim in dims]
    types = [[dim, str(X[dim].values.dtype)] for dim in dims if X[dim].values.dtype.kind in "mM"]
    return {"variables": variables, "coords": coords, "types": types}


def columns_of(layout: Layout) -> tuple[str, ...]:
    coords = {dim: [f"{dim}={key}" for key in _keys(labels)] for dim, labels in layout["coords"]}
    return tuple(
        ", ".join(place)
        if name is None and place
        else f"{name or 'value'}[{', '.join(place)}]".removesuffix("[]")
        for name, dims in layout["variables"]
        for place in product(*(coords[dim] for dim in dims))
    )


def labelled_means(layout: Layout, means: Array) -> Any:
    """Return (K, columns) on the features' own dimensions."""
    import xarray as xr

    coords, found, start = dict(map(tuple, layout["coords"])), {}, 0
    coords |= {dim: pd.Index(coords[dim], dtype=kind) for dim, kind in layout["types"]}
    for name, dims in layout["variables"]:
        own = {"component": np.arange(len(means)), **{dim: coords[dim] for dim in dims}}
        shape = tuple(map(len, own.values()))
        values = means[:, start : (start := start + math.prod(shape[1:]))]
        found[name] = xr.DataArray(values.reshape(shape), own, list(own))
    return found[None] if None in found else xr.Dataset(found)


@dataclass(frozen=True)
class Cube:
    layout: Layout
    grid: Grid
    coords: Mapping[str, Any]  # those that lie on the grid

    @classmethod
    def of(cls, X: Any, layout: Layout, variables: Sequence[Any], width: int) -> Self:
        """Chunk the cells as the largest variable is, but for results of `width` values a cell."""
        features = {dim for dim, _ in layout["coords"]}
        sizes = [
            math.prod(n for dim, n in v.sizes.items() if dim not in features) for v in variables
        ]
        lead = max(zip(sizes, variables, strict=True), key=lambda p: (p[0], bool(p[1].chunks)))[1]
        dims = tuple(dim for dim in lead.dims if dim not in features)
        known = lead.chunksizes if lead.chunks else lead.encoding.get("preferred_chunks", {})
        chunks = tuple(
            da.core.normalize_chunks((known.get(dim, -1),), (lead.sizes[dim],))[0]
            if lead.chunks or isinstance(known.get(dim), int)
            else (lead.sizes[dim],)
            for dim in dims
        )
        most = _MOST_VALUES if lead.chunks else _OWN_VALUES
        grid = Grid(dims, chunks).within(max(most // max(len(columns_of(layout)), width, 1), 1))
        coords = {name: c for name, c in X.coords.items() if set(c.dims) <= set(dims)}
        return cls(layout, grid, {name: c.variable for name, c in coords.items()})

    def blocks(self, label: str, variable: Any, features: Sequence[str]) -> da.Array:
        """Line a variable up with the grid, with an axis of length 1 where it does not vary."""
        chunks = dict(zip(self.grid.dims, self.grid.chunks, strict=True))
        if variable.dtype.kind not in ("biufO" if label == "labels" else "biuf"):
            raise TextError(
                f"{label} has type {variable.dtype}. Drop it, or convert it to numbers."
            )
        for dim, size in variable.sizes.items():
            if dim not in features and (dim not in chunks or size != sum(chunks[dim])):
                cells = {dim: sum(own) for dim, own in chunks.items()}
                raise DataError(
                    f"{label} has the dimension {dim!r} of length {size}, but the cells lie on "
                    f"{cells}. Drop it from X, select one {dim!r}, or name that in feature_dims."
                )
        wanted = {dim: chunks.get(dim, -1) for dim in variable.dims}
        if not variable.ndim:
            array = da.asarray(variable.data)
        elif variable.chunks:
            array = variable.data.rechunk(tuple(wanted.values()))
        else:  # a name saves hashing the values, and a variable of an open file stays unread
            array = variable.to_base_variable().chunk(wanted, name=fresh_name("cube")).data
        order = [*self.grid.dims, *features]
        array = array.transpose([variable.dims.index(dim) for dim in order if dim in variable.dims])
        return array[tuple(slice(None) if dim in variable.dims else None for dim in order)]

    def column(self, X: Any, role: str, values: Any) -> da.Array:
        """Return weights, labels or any other variable, broadcast by name, with a value a row."""
        import xarray as xr

        if isinstance(values, str):
            if values not in X.coords and not (is_dataset(X) and values in X):
                raise DataError(f"{role} is {values!r}, but X has no such variable or coordinate.")
            values = X[values]
        if not isinstance(values, xr.DataArray):
            if np.shape(values) != (shape := tuple(map(sum, self.grid.chunks))):
                raise DataError(
                    f"{role} has shape {np.shape(values)}, but the cells have {shape}. Give a "
                    "DataArray, which broadcasts by name."
                )
            orders = {
                tuple(dim for dim in _own(X, name).dims if dim in self.grid.dims)
                for name, _ in self.layout["variables"]
            }
            if sum(len(order) == len(shape) for order in orders) > 1:
                raise DataError(
                    f"{role} has no names for its axes, and X's variables differ in their order. "
                    "Give a DataArray, which broadcasts by name."
                )
            values = xr.DataArray(values, dims=self.grid.dims)
        for dim in values.indexes.keys() & X.indexes.keys() & set(self.grid.dims):
            if not values.indexes[dim].equals(X.indexes[dim]):
                raise DataError(
                    f"{role} and X differ in {dim!r}. Align them, as with reindex_like."
                )
        is_text = role == "labels" and values.dtype.kind in "OUT"
        variable = values.variable.astype(object) if is_text else values.variable
        return self.grid.flattened([self.blocks(role, variable, ())])[:, 0]

    def labelled(self, values: da.Array, name: str, dims: Sequence[str]) -> Any:
        """Return a result for each row on the cells. Its other `dims` are numbered from 0."""
        import xarray as xr

        dims = [dim + "_" * (dim in self.coords or dim in self.grid.dims) for dim in dims]
        own = dict(zip(dims, map(np.arange, values.shape[1:]), strict=True))
        cells = self.grid.unflattened(values)
        return xr.DataArray(cells, {**self.coords, **own}, (*self.grid.dims, *dims), name)


def cube_table(X: Any, layout: Layout, extras: Mapping[str, Any], width: int = 1) -> InputTable:
    X = _reordered(X, layout)
    variables = [_own(X, name).variable for name, _ in layout["variables"]]
    cube, blocks = Cube.of(X, layout, variables, width), []
    for variable, (name, dims) in zip(variables, layout["variables"], strict=True):
        label = "X" if name is None else f"The variable {name!r}"
        if absent := [dim for dim in dims if dim not in variable.dims]:
            raise DataError(f"{label} lacks the model's dimension {absent[0]!r}.")
        if cube.grid.dims and not set(variable.dims) & set(cube.grid.dims):
            raise DataError(f"{label} is the same for all cells. Drop it, with drop_vars.")
        blocks.append(cube.blocks(label, variable, dims))
    if not (columns := columns_of(layout)):
        raise DataError("X has a feature dimension of length 0. Check the selection that made it.")
    rows = cube.grid.flattened(blocks)
    is_whole = [set(variable.dims) >= set(cube.grid.dims) for variable in variables]
    if not all(is_whole) and rows.dtype.kind == "f":
        widths = [math.prod(block.shape[len(cube.grid.dims) :]) for block in blocks]
        rows = rows.map_blocks(_masked, np.repeat(is_whole, widths).tolist(), meta=rows._meta)
    found = {role: cube.column(X, role, v) for role, v in extras.items() if v is not None}
    if (weights := found.get("sample_weight")) is not None and weights.dtype.kind == "f":
        found["sample_weight"] = da.blockwise(
            _unless_masked, "i", weights, "i", rows, "ij", concatenate=True, meta=weights._meta
        )
    if text_labels := "labels" in found and found["labels"].dtype == object:
        found["labels"] = found["labels"].map_blocks(encode_labels, meta=np.empty(0))
    return InputTable(
        rows,
        found,
        Schema(columns),
        origin=Origin(is_lazy=True, cube=cube),
        has_text_labels=text_labels,
    )


def identifiers_in(X: Any, layout: Layout) -> list[str]:
    """Return the variables of a Dataset that only number its cells."""
    names = [name for name, _ in layout["variables"]]

    def read(position: int) -> Iterator[Array]:
        name, dims = layout["variables"][position]
        variable = X[name].variable
        if variable.ndim and not dims:
            step = max(MAX_ROWS_CHECKED * len(variable) // max(variable.size, 1), 1)
            yield variable[:step].to_numpy().ravel()

    return [names[j] for j in find_identifiers(names, read)] if is_dataset(X) else []


def _masked(rows: Array, is_whole: Sequence[bool]) -> Array:
    """Keep a cell masked whose only values were broadcast to it from fewer dimensions."""
    masked = np.isnan(rows[:, is_whole]).all(axis=1)
    return np.where(masked[:, None], np.nan, rows) if masked.any() else rows


def _unless_masked(weights: Array, rows: Array) -> Array:
    """Areas and volumes are often masked where the data are. Such rows count nowhere anyway."""
    if (blank := np.isnan(weights)).any():
        blank[blank] = np.isnan(rows[blank]).all(axis=1)
    return np.where(blank, 1, weights)


def _own(X: Any, name: str | None) -> Any:
    if is_dataset(X) and name is None:
        if len(X.data_vars) != 1:
            raise DataError(f"The model is of one variable. Choose it among {list(X.data_vars)}.")
        (name,) = X.data_vars
    if name is None or (not is_dataset(X) and name == X.name):
        return X
    if not is_dataset(X) or name not in X:
        raise DataError(f"X lacks the model's variable {name!r}. Pass a Dataset that has it.")
    return X[name]


def _reordered(X: Any, layout: Layout) -> Any:
    """Put the features in the layout's order. Without coordinates they go by position."""
    for dim, labels in layout["coords"]:
        if dim not in X.dims:
            raise DataError(f"X lacks the model's dimension {dim!r}, and has {list(X.dims)}.")
        found, wanted = _keys(_labels(X, dim)), _keys(labels)
        if found == wanted or (dim not in X.coords and len(found) == len(wanted)):
            continue
        if sorted(found) != sorted(set(wanted)):
            odd = [key for key in (*wanted, *found) if found.count(key) != wanted.count(key)]
            raise DataError(
                f"The model has {len(wanted)} values of {dim!r} and X has {len(found)}, which "
                f"differ in {', '.join(odd[:5]) or 'their order'}. Select or interpolate the "
                "model's."
            )
        X = X.isel({dim: [found.index(key) for key in wanted]})
    return X


def _labels(X: Any, dim: str) -> list[Any]:
    values = X[dim].values
    if values.dtype.kind in "mM":  # pandas spells a time alike in every unit
        return list(map(str, pd.Index(values)))
    return list(values.tolist() if values.dtype.kind in "iuf" else map(str, values))


def _keys(labels: Sequence[Any]) -> list[str]:
    """Spell labels so that float32 and float64 agree, unless that would make two the same."""
    keys = [f"{label:.6g}" if isinstance(label, float) else str(label) for label in labels]
    return keys if len(set(keys)) == len(set(labels)) else list(map(str, labels))

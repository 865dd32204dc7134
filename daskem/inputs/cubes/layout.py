"""Which values of a cube are the columns of its table, and what those columns are called."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from daskem.errors import ArgumentError, DataError, format_count, format_list
from daskem.inputs.cubes.conventions import grid_variable_names
from daskem.inputs.identifiers import MAX_ROWS_CHECKED, find_identifiers
from daskem.kernels.arrays import Array

#: Plain lists of pairs, as the model file holds them. "variables" has each variable's name (None
#: for a DataArray) with its feature dimensions. "coords" has each such dimension with its labels,
#: and "types" has those whose labels spell times with their NumPy type.
Layout: TypeAlias = Mapping[str, Sequence[Sequence[Any]]]


def is_xarray(X: Any) -> bool:
    """Return whether X is a DataArray or a Dataset, without importing xarray."""
    return is_dataset(X) or is_data_array(X)


def is_dataset(X: Any) -> bool:
    """Return whether X is an xarray Dataset."""
    return hasattr(type(X), "data_vars")


def is_data_array(X: Any) -> bool:
    """Return whether X is an xarray DataArray."""
    return hasattr(X, "dims") and hasattr(X, "variable")


def make_layout(X: Any, feature_dims: Sequence[str], reserved: Iterable[str]) -> Layout:
    """Return the layout of a cube's variables, but for the `reserved` ones, such as weights.

    A variable that only describes the grid, such as its map projection, is no feature either.
    """
    if absent := [dim for dim in feature_dims if dim not in X.dims]:
        raise ArgumentError(
            f"feature_dims names {absent[0]!r}, but X has the dimensions {list(X.dims)}."
        )
    names: list[Any] = [None]
    if is_dataset(X):
        others = {*reserved, *grid_variable_names(X)}
        names = [name for name in X.data_vars if name not in others]
    are_text = all(name is None or type(name) in (str, np.str_) for name in (*names, *X.dims))
    if not names or not are_text:
        raise DataError(
            "X needs a variable to fit, and the names of its variables and dimensions must be "
            "text. Select a variable, or rename them."
        )
    variables = [
        [name, [dim for dim in feature_dims if dim in get_variable(X, name).dims]] for name in names
    ]
    coords = [[dim, _coordinate_labels(X, dim)] for dim in feature_dims]
    dtypes = {dim: X[dim].values.dtype for dim in feature_dims}
    types = [[dim, str(dtype)] for dim, dtype in dtypes.items() if dtype.kind in "mM"]
    return {"variables": variables, "coords": coords, "types": types}


def column_names(layout: Layout) -> tuple[str, ...]:
    """Return the name of each column, such as "salt", "salt[depth=5]" or only "depth=5"."""
    selectors = {
        dim: [f"{dim}={text}" for text in _label_texts(labels)] for dim, labels in layout["coords"]
    }
    names = []
    for variable, dims in layout["variables"]:
        for selection in map(", ".join, product(*(selectors[dim] for dim in dims))):
            if variable is None and selection:
                names.append(selection)
            else:
                names.append(f"{variable or 'value'}[{selection}]".removesuffix("[]"))
    return tuple(names)


def means_to_xarray(layout: Layout, means: Array) -> Any:
    """Return the components' means, (K, d), as a DataArray or Dataset on the feature dimensions."""
    import xarray as xr

    labels = dict(map(tuple, layout["coords"]))
    labels |= {dim: pd.Index(labels[dim], dtype=dtype) for dim, dtype in layout["types"]}
    variables = {}
    start = 0
    for name, dims in layout["variables"]:
        coords = {"component": np.arange(len(means)), **{dim: labels[dim] for dim in dims}}
        shape = tuple(map(len, coords.values()))
        stop = start + math.prod(shape[1:])
        variables[name] = xr.DataArray(means[:, start:stop].reshape(shape), coords, list(coords))
        start = stop
    return variables[None] if None in variables else xr.Dataset(variables)


def find_identifier_variables(X: Any, layout: Layout) -> list[str]:
    """Return the variables of a Dataset that only number its cells."""
    if not is_dataset(X):
        return []
    names = [name for name, _ in layout["variables"]]

    def read_start(position: int) -> Iterator[Array]:
        """Yield a variable's first values, if it has one value in each cell."""
        name, feature_dims = layout["variables"][position]
        variable = X[name].variable
        if variable.ndim and not feature_dims:
            n_slices = max(MAX_ROWS_CHECKED * len(variable) // max(variable.size, 1), 1)
            yield variable[:n_slices].to_numpy().ravel()

    return [names[j] for j in find_identifiers(names, read_start)]


def get_variable(X: Any, name: str | None) -> Any:
    """Return a cube's variable as a DataArray. The name None stands for its only variable."""
    if is_dataset(X):
        if name is None:
            choices = list(X.set_coords(grid_variable_names(X)).data_vars)
            if len(choices) != 1:
                raise DataError(
                    f"The model was fitted to one variable, but X has {choices}. Select one of "
                    "them."
                )
            (name,) = choices
        if name in X:
            return X[name]
    elif name in (None, X.name):
        return X
    raise DataError(f"X lacks the model's variable {name!r}. Pass a Dataset that has it.")


def keep_variables(dataset: Any, names: Sequence[str]) -> Any:
    """Return a Dataset with only these variables as its data, and all its other coordinates."""
    check_variables(dataset, names)
    if dims := [name for name in names if name in dataset.dims]:
        raise DataError(f"{dims[0]!r} is a dimension of the cube. Choose among its variables.")
    coords = dataset.drop_vars([*dataset.data_vars, *names])
    return coords.assign({name: dataset.variables[name] for name in names})


def check_variables(dataset: Any, names: Iterable[str]) -> None:
    """Raise unless a Dataset has a variable or a coordinate of each of these names."""
    for name in names:
        if name not in dataset.variables:
            raise DataError(
                f"The cube has no variable {name!r}. Its variables are "
                f"{format_list(dataset.data_vars)}, and its coordinates are "
                f"{format_list(dataset.coords) or 'none'}."
            )


def reorder_features(X: Any, layout: Layout) -> Any:
    """Return a cube with its features in a layout's order. Without labels they go by position."""
    for dim, labels in layout["coords"]:
        if dim not in X.dims:
            raise DataError(f"X lacks the model's dimension {dim!r}, and has {list(X.dims)}.")
        given = _label_texts(_coordinate_labels(X, dim))
        wanted = _label_texts(labels)
        if given == wanted or (dim not in X.coords and len(given) == len(wanted)):
            continue
        if sorted(given) != sorted(set(wanted)):
            differing = [t for t in (*wanted, *given) if given.count(t) != wanted.count(t)]
            raise DataError(
                f"The model has {format_count(len(wanted), 'value')} of {dim!r} and X has "
                f"{len(given)}, which differ in {', '.join(differing[:5]) or 'their order'}. "
                "Select the model's values from X, or interpolate X to them."
            )
        X = X.isel({dim: [given.index(text) for text in wanted]})
    return X


def _coordinate_labels(X: Any, dim: str) -> list[Any]:
    """Return the labels along a dimension as numbers or text, which a model file can hold."""
    values = X[dim].values
    if values.dtype.kind in "mM":  # pandas spells a time alike in every unit
        return list(map(str, pd.Index(values)))
    return list(values.tolist() if values.dtype.kind in "iuf" else map(str, values))


def _label_texts(labels: Sequence[Any]) -> list[str]:
    """Spell labels so that float32 and float64 agree, unless that would make two the same."""
    short = [f"{label:.6g}" if isinstance(label, float) else str(label) for label in labels]
    return short if len(set(short)) == len(set(labels)) else list(map(str, labels))

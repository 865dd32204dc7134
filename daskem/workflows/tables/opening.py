"""Open an input that is not yet a table or a cube, as a new fit or a fitted model needs it."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from daskem.errors import DataError
from daskem.families.columns import categorical_columns
from daskem.inputs.cubes.layout import Layout, get_variable, is_dataset
from daskem.io.arrow_datasets.reader import is_arrow_dataset
from daskem.io.polars.columns import ColumnsInUse
from daskem.io.polars.reader import is_lazy_frame, open_lazy_frame
from daskem.io.readers import read
from daskem.model.column_use import ColumnUse
from daskem.model.fitted import ModelInputs


def open_input(X: Any, in_use: ColumnsInUse, *, prefer_cube: bool = False) -> Any:
    """Return the lazy table or cube of a path, a URL, an Arrow dataset or a LazyFrame, or else X.

    Open X once for each call of an estimator, since opening a LazyFrame may run its query.
    """
    if is_lazy_frame(X):
        return open_lazy_frame(X, in_use)
    is_readable = isinstance(X, str | os.PathLike) or is_arrow_dataset(X)
    return read(X, prefer_cube=prefer_cube) if is_readable else X


def open_to_fit(X: Any, *, use: ColumnUse, feature_dims: Any, others: Iterable[Any]) -> Any:
    """Open X for a new model. With `feature_dims`, a store is opened as a cube.

    The texts among the `others`, such as the weights, name further columns that will be read.
    """
    takes_text = bool(categorical_columns(use.family) or use.named.designs or use.own_roles)
    in_use = ColumnsInUse(takes_text=takes_text, others=_names_in(others))
    return open_input(X, in_use, prefer_cube=feature_dims is not None)


def open_to_match(X: Any, inputs: ModelInputs, others: Iterable[Any] = ()) -> Any:
    """Open X for a fitted model. The texts among the `others` name further columns to be read."""
    features = [str(label) for label in inputs.labels]
    in_use = ColumnsInUse(features=features, others=_names_in([inputs.weights_column, *others]))
    return open_for_layout(partial(open_input, X, in_use), inputs.layout)


def open_for_layout(open_data: Callable[..., Any], layout: Layout | None) -> Any:
    """Open data as a cube if it is like the cube that a model was fitted to, and else as usual.

    `open_data` takes the argument `prefer_cube`. `layout` is that of a model that was fitted to a
    cube.
    """
    data = open_data(prefer_cube=layout is not None)
    if layout is not None and is_dataset(data) and not _is_cube_of(data, layout):
        return open_data(prefer_cube=False)
    return data


def _names_in(arguments: Iterable[Any]) -> list[str]:
    """Return those arguments that name a column, and are not its values."""
    return [name for name in arguments if isinstance(name, str)]


def _is_cube_of(dataset: Any, layout: Layout) -> bool:
    """Return whether a Dataset has a layout's variables along their feature dimensions.

    Plain columns without any coordinate make no cube, since they have no grid to keep.
    """
    try:
        variables = [(get_variable(dataset, name), dims) for name, dims in layout["variables"]]
    except DataError:  # a table may have the variables as the labels of an array's columns
        return False
    if not all(set(dims) <= set(variable.dims) for variable, dims in variables):
        return False
    return any(variable.ndim > 1 or len(variable.coords) for variable, _ in variables)

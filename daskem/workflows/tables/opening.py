"""Open an input that is not yet a table or a cube, as a new fit or a fitted model needs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daskem.errors import DataError
from daskem.inputs.cubes.layout import Layout, get_variable, is_dataset
from daskem.model.fitted import ModelInputs
from daskem.workflows.tables.containers import open_input


def open_to_fit(X: Any, *, feature_dims: Any) -> Any:
    """Open X for a new model. With `feature_dims`, a store is opened as a cube."""
    return open_input(X, prefer_cube=feature_dims is not None)


def open_to_match(X: Any, inputs: ModelInputs) -> Any:
    """Open X for a fitted model."""
    return open_for_layout(partial(open_input, X), inputs.layout)


def open_for_layout(open_data: Callable[..., Any], layout: Layout | None) -> Any:
    """Open data as a table if that has a model's columns, and else as a cube if it can be one.

    `open_data` takes the argument `prefer_cube`. `layout` is that of a model that was fitted to a
    cube.
    """
    data = open_data(prefer_cube=layout is not None)
    if layout is not None and is_dataset(data) and not _needs_grid(data, layout):
        return open_data(prefer_cube=False)
    return data


def _needs_grid(dataset: Any, layout: Layout) -> bool:
    """Return whether a Dataset has a layout's variables, in shapes that no table could give."""
    try:
        n_dims = max(get_variable(dataset, name).ndim for name, _ in layout["variables"])
    except DataError:  # a table may have the variables as the labels of an array's columns
        return False
    is_one_matrix = len(layout["variables"]) == len(layout["coords"]) == 1
    return bool(n_dims > (2 if is_one_matrix else 1))

"""Describe each component by the means and spreads of any variables, be they the model's or not."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskem.core.statistics.moments import Moments
from daskem.errors import ArgumentError, DataError
from daskem.inputs.cubes.cube import Cube
from daskem.inputs.cubes.layout import is_dataset, is_xarray
from daskem.inputs.frames import as_frame, is_frame
from daskem.io.file_table import FileTable
from daskem.kernels.arrays import Array
from daskem.model.fitted import FittedModel
from daskem.passes.describe import DescribeComponents
from daskem.workflows.evaluation import Evaluator, RunOptions, refuse_groups
from daskem.workflows.tables.matching import table_to_match
from daskem.workflows.tables.opening import open_to_match
from daskem.workflows.tables.preparation import prediction_table
from daskem.workflows.tables.weights_column import resolve_weights

_STATISTICS = ["mean", "std", "weight"]
_MAX_COLUMNS = 10_000  # of one variable; more suggests that a dimension of the rows is misnamed


def describe_components(
    fitted: FittedModel,
    X: Any,
    options: RunOptions,
    *,
    variables: Any,
    sample_weight: Any,
    hard: bool,
) -> Any:
    """Return each variable's mean, deviation and weight in each component, in one pass.

    The result is a Dataset for a cube, and otherwise a DataFrame. With `hard`, each row counts
    whole for its label, and not by its responsibilities.
    """
    refuse_groups(fitted.model, "describe")
    named = variables if isinstance(variables, list | tuple) else [variables]
    X = open_to_match(X, fitted.inputs, [sample_weight, *named])
    by_name = _variables_by_name(X, variables)
    weights, _ = resolve_weights(X, sample_weight, fitted.inputs.weights_column)
    roles = {"sample_weight": weights}
    cube = table_to_match(X, fitted, options, roles=roles).origin.cube if is_xarray(X) else None
    chosen = [_Variable.of(name, values, cube) for name, values in by_name.items()]
    columns = [column for variable in chosen for column in variable.columns()]
    names = {}
    for i, (name, values) in enumerate(columns, 1):
        role = f"variable {i} ({name!r})"
        roles[role] = values
        names[role] = repr(name)
    table = prediction_table(X, fitted, options, roles=roles)

    evaluator = Evaluator(fitted.model, table, options)
    reduction = DescribeComponents(
        fitted.model,
        evaluator.validator,
        variables=names,
        hard=hard,
        skips_huge=options.tolerates_invalid,
    )
    (moments,) = evaluator.reduce(reduction)
    figures = _mean_std_weight(moments, fitted.model.n_components)
    return _to_dataset(chosen, figures) if cube else _to_frame(chosen, figures)


def _variables_by_name(X: Any, variables: Any) -> dict[Any, Any]:
    """Return each variable's values by its name. For a file's column, the value is that name."""
    X = as_frame(X)
    frame = as_frame(variables)
    if frame is not variables:  # a table of Polars or Arrow, which has no index to go by
        by_name = {name: frame[name].array for name in frame}
    elif is_frame(variables) or is_dataset(variables) or isinstance(variables, Mapping):
        by_name = {name: variables[name] for name in variables}
    elif _are_labels(X, variables):
        names = variables if isinstance(variables, list | tuple) else [variables]
        by_name = {name: _variable_of(X, name) for name in names}
    else:
        name = variables.name if is_xarray(variables) or hasattr(variables, "iloc") else None
        by_name = {"value" if name is None else name: variables}
    if not by_name:
        raise ArgumentError("variables is empty. Name at least one.")
    return by_name


def _are_labels(X: Any, variables: Any) -> bool:
    """Return whether `variables` names columns of X. A list of numbers may be one for each row."""
    if not isinstance(variables, list | tuple):
        return not variables.shape if hasattr(variables, "shape") else np.ndim(variables) == 0
    if all(isinstance(item, str) for item in variables):
        return True
    if not is_frame(X) or len(variables) > len(X.columns):
        return False
    return all(isinstance(item, Hashable) and item in X.columns for item in variables)


def _variable_of(X: Any, name: Any) -> Any:
    """Return the column, variable or coordinate of X that has this name."""
    if isinstance(X, FileTable):
        return str(name)  # the column is read together with the features
    known = [*X.coords, *getattr(X, "data_vars", ())] if is_xarray(X) else getattr(X, "columns", ())
    if name not in known:
        raise DataError(f"X has no variable {name!r}. Name one that it has, or give the values.")
    return X[name]


@dataclass(frozen=True)
class _Variable:
    """One variable, which has several columns if it has dimensions besides those of the rows."""

    name: Any
    values: Any
    coords: Mapping[str, Any]  # of those further dimensions

    @classmethod
    def of(cls, name: Any, values: Any, cube: Cube | None) -> "_Variable":
        """Find the further dimensions of some values. `cube` is X's, if X is one."""
        if cube and is_xarray(values):
            coords = {dim: values[dim].values for dim in values.dims if dim not in cube.grid.dims}
        else:
            values = np.asarray(values) if isinstance(values, list | tuple) else values
            is_matrix = not cube and len(getattr(values, "shape", ())) == 2
            coords = {"column": np.arange(values.shape[1])} if is_matrix else {}
        variable = cls(name, values, coords)
        if np.prod(variable.shape) > _MAX_COLUMNS:
            raise DataError(
                f"{name!r} has over {_MAX_COLUMNS:,} values for each row, along {list(coords)}. "
                "Check that its other dimensions are named as X's are."
            )
        return variable

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's values."""
        return tuple(map(len, self.coords.values()))

    def columns(self) -> Iterator[tuple[Any, Any]]:
        """Yield the name and the values of each column."""
        for index in np.ndindex(*self.shape):
            if not index:
                yield self.name, self.values
            elif is_xarray(self.values) and "column" not in self.coords:
                yield self.name, self.values.isel(dict(zip(self.coords, index, strict=True)))
            else:
                yield f"{self.name}_{index[0]}", self.values[:, index[0]]


def _mean_std_weight(moments: Moments, k: int) -> Array:
    """Return the mean, the deviation and the weight in each component, (3, K, columns)."""
    deviations = np.sqrt(np.maximum(moments.variances[:, 0], 0))
    observed = np.where(moments.count > 0, [moments.mean[:, 0], deviations], np.nan)
    return np.vstack([observed, moments.count]).reshape(len(_STATISTICS), -1, k).transpose(0, 2, 1)


def _to_frame(variables: list[_Variable], figures: Array) -> pd.DataFrame:
    """Return means, standard deviations and weights, (3, K, columns), as a DataFrame.

    It has a row for each component, and a column for each (variable, statistic).
    """
    k = figures.shape[1]
    names = [name for variable in variables for name, _ in variable.columns()]
    columns = [(name, statistic) for name in names for statistic in _STATISTICS]
    return pd.DataFrame(
        figures.transpose(1, 2, 0).reshape(k, -1),
        index=pd.RangeIndex(k, name="component"),
        columns=pd.MultiIndex.from_tuples(columns),
    )


def _to_dataset(variables: list[_Variable], figures: Array) -> Any:
    """Return means, standard deviations and weights, (3, K, columns), as an xarray Dataset.

    Each variable has the dimensions `statistic` and `component`, and then its own.
    """
    import xarray as xr

    k = figures.shape[1]
    ends = np.cumsum([int(np.prod(variable.shape)) for variable in variables])
    arrays = {}
    for variable, part in zip(variables, np.split(figures, ends[:-1], axis=2), strict=True):
        coords = {"statistic": _STATISTICS, "component": np.arange(k), **variable.coords}
        arrays[variable.name] = xr.DataArray(
            part.reshape(-1, k, *variable.shape), coords, [*coords]
        )
    return xr.Dataset(arrays)

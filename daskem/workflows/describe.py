"""Variables that are no part of a model, on their way into `describe` and out of it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskem.core.moments import Moments
from daskem.errors import ArgumentError, DataError
from daskem.inputs.cubes import Cube, is_dataset, is_xarray
from daskem.inputs.frames import as_frame as as_pandas
from daskem.inputs.frames import is_frame
from daskem.io.file_table import FileTable
from daskem.kernels.arrays import Array

_STATISTICS = ["mean", "std", "weight"]
_MOST_COLUMNS = 10_000


def named(X: Any, variables: Any) -> dict[Any, Any]:
    """Return each variable by its name. That of a file's column stays a name."""
    if (converted := as_pandas(variables)) is not variables:  # it has no index to go by
        found = {name: converted[name].array for name in converted}
    elif is_frame(variables) or is_dataset(variables) or isinstance(variables, Mapping):
        found = {name: variables[name] for name in variables}
    elif _are_labels(X := as_pandas(X), variables):
        names = variables if isinstance(variables, list | tuple) else [variables]
        found = {
            name: str(name) if isinstance(X, FileTable) else _member(X, name) for name in names
        }
    else:
        own = variables.name if is_xarray(variables) or hasattr(variables, "iloc") else None
        found = {"value" if own is None else own: variables}
    if not found:
        raise ArgumentError("variables is empty. Name at least one.")
    return found


def _are_labels(X: Any, variables: Any) -> bool:
    """Return whether these name columns of X. A list of numbers may be a value for each row."""
    if not isinstance(variables, list | tuple):
        return np.ndim(variables) == 0 if not hasattr(variables, "shape") else not variables.shape
    if all(isinstance(each, str) for each in variables):
        return True
    if not is_frame(X) or len(variables) > len(X.columns):
        return False
    return all(isinstance(each, Hashable) and each in X.columns for each in variables)


def _member(X: Any, name: Any) -> Any:
    known = [*X.coords, *getattr(X, "data_vars", ())] if is_xarray(X) else getattr(X, "columns", ())
    if name not in known:
        raise DataError(f"X has no variable {name!r}. Name one that it has, or give the values.")
    return X[name]


@dataclass(frozen=True)
class Variable:
    """One variable, which has several columns if it has dimensions of its own."""

    name: Any
    values: Any
    coords: Mapping[str, Any]  # of those dimensions

    @classmethod
    def of(cls, name: Any, values: Any, cube: Cube | None) -> "Variable":
        if cube and is_xarray(values):
            own = {dim: values[dim].values for dim in values.dims if dim not in cube.grid.dims}
        else:
            values = np.asarray(values) if isinstance(values, list | tuple) else values
            wide = not cube and len(getattr(values, "shape", ())) == 2
            own = {"column": np.arange(values.shape[1])} if wide else {}
        if np.prod([*map(len, own.values())]) > _MOST_COLUMNS:
            raise DataError(
                f"{name!r} has over {_MOST_COLUMNS:,} values for each row, along {list(own)}. "
                "Check that its other dimensions are named as X's are."
            )
        return cls(name, values, own)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    def columns(self) -> Iterator[tuple[Any, Any]]:
        for place in np.ndindex(*self.shape):
            if not place:
                yield self.name, self.values
            elif is_xarray(self.values) and "column" not in self.coords:
                yield self.name, self.values.isel(dict(zip(self.coords, place, strict=True)))
            else:
                yield f"{self.name}_{place[0]}", self.values[:, place[0]]


def _figures(moments: Moments, k: int) -> Array:
    """Return (statistic, K, column)."""
    means, deviations = moments.mean[:, 0], np.sqrt(np.maximum(moments.variances[:, 0], 0))
    seen = np.where(moments.count > 0, [means, deviations], np.nan)
    return np.vstack([seen, moments.count]).reshape(len(_STATISTICS), -1, k).transpose(0, 2, 1)


def as_frame(variables: list[Variable], moments: Moments, k: int) -> pd.DataFrame:
    names = [name for variable in variables for name, _ in variable.columns()]
    columns = pd.MultiIndex.from_tuples([(name, each) for name in names for each in _STATISTICS])
    figures = _figures(moments, k).transpose(1, 2, 0).reshape(k, -1)
    return pd.DataFrame(figures, pd.RangeIndex(k, name="component"), columns)


def as_dataset(variables: list[Variable], moments: Moments, k: int) -> Any:
    import xarray as xr

    ends = np.cumsum([int(np.prod(variable.shape)) for variable in variables])
    found = {}
    for variable, own in zip(variables, np.split(_figures(moments, k), ends, 2), strict=False):
        coords = {"statistic": _STATISTICS, "component": np.arange(k), **variable.coords}
        found[variable.name] = xr.DataArray(own.reshape(-1, k, *variable.shape), coords, [*coords])
    return xr.Dataset(found)

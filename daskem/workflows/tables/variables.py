"""Variables that go beside X and are no part of the model, such as those that `describe` takes."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.errors import ArgumentError, DataError, format_list
from daskem.inputs.cubes.cube import Cube
from daskem.inputs.cubes.layout import is_dataset, is_xarray
from daskem.inputs.frames import as_frame, is_frame
from daskem.inputs.input_table import InputTable
from daskem.io.file_table import FileTable
from daskem.model.fitted import FittedModel
from daskem.passes.variables import VariableReader, copy_role
from daskem.workflows.evaluation import RunOptions
from daskem.workflows.tables.matching import table_to_match
from daskem.workflows.tables.opening import open_to_match
from daskem.workflows.tables.own_columns import OwnColumns, column_of
from daskem.workflows.tables.variable_levels import number_levels
from daskem.workflows.tables.weights_column import resolve_weights

_MAX_COLUMNS = 10_000  # of one variable; more suggests that a dimension of the rows is misnamed


@dataclass(frozen=True)
class Variable:
    """One variable, which has several columns if it has dimensions besides those of the rows."""

    name: Any
    values: Any
    coords: Mapping[str, Any]  # of those further dimensions
    #: The levels whose positions the values are, or None if the values are numbers.
    levels: Sequence[Any] | None = None

    @classmethod
    def of(cls, name: Any, values: Any, cube: Cube | None) -> "Variable":
        """Find the further dimensions of some values. `cube` is X's, if X is one."""
        if cube and is_xarray(values):
            coords = {dim: values[dim].values for dim in values.dims if dim not in cube.grid.dims}
        else:
            values = _as_array(values) if isinstance(values, list | tuple) else values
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


@dataclass(frozen=True)
class VariableColumn:
    """One column of a variable, and the role in which a table holds it."""

    name: Any
    role: str
    levels: Sequence[Any] | None


@dataclass(frozen=True)
class VariableTable:
    """A model's columns of X, not yet preprocessed, with a role for each column of a variable."""

    table: InputTable
    variables: Sequence[Variable]
    columns: Sequence[VariableColumn]

    def reader(self, options: RunOptions) -> VariableReader:
        """Return what reads the variables' columns from the rows of the table, or of its groups."""
        return VariableReader(
            names={column.role: repr(column.name) for column in self.columns},
            name_row=self.table.origin.name_row,
            levels={each.role: each.levels for each in self.columns if each.levels is not None},
            skips_huge=options.tolerates_invalid,
        )


def table_with_variables(
    X: Any,
    fitted: FittedModel,
    options: RunOptions,
    *,
    variables: Any,
    sample_weight: Any,
    categorical: Collection[Any],
    max_levels: int,
    takes_own_columns: bool = False,
) -> VariableTable:
    """Return the table of X and some variables. A lazy one that has levels is read to find them.

    A variable has levels if it holds text or categories, or is named as `categorical`. With
    `takes_own_columns`, a column of the model is read as the model reads it, and `variables` may
    be None for all of those.
    """
    named = variables if isinstance(variables, list | tuple) else [variables]
    X = open_to_match(X, fitted.inputs, [sample_weight, *named])
    own = OwnColumns()
    if takes_own_columns and variables is None:
        own = OwnColumns.of(X, fitted, options, by_name_only=False)
        by_name = own.as_variables(X, fitted, options)
    else:
        by_name = _variables_by_name(X, variables)
        if takes_own_columns and _are_labels(as_frame(X), variables):
            own = OwnColumns.of(X, fitted, options, by_name_only=True)
    if unknown := [name for name in categorical if name not in by_name]:
        raise ArgumentError(
            f"categorical holds {unknown[0]!r}, but the variables are {format_list(by_name)}. Add "
            "it to the variables, or remove it from categorical."
        )
    weights, _ = resolve_weights(X, sample_weight, fitted.inputs.weights_column)
    roles = {"sample_weight": weights}
    cube = table_to_match(X, fitted, options, roles=roles).origin.cube if is_xarray(X) else None
    chosen, columns, copies = [], [], []
    for name, values in by_name.items():
        variable = Variable.of(name, values, cube)
        own_name = _as_spelled_in(X, name) if own.positions else name
        is_categorical = name in categorical or own_name in own.levels
        if own_name in own.positions and not (is_categorical or variable.shape):
            copies.append(own.positions[own_name])
            chosen.append(variable)
            columns.append(VariableColumn(name, copy_role(copies[-1]), None))
            continue
        numbered = number_levels(
            X,
            name,
            variable.values,
            is_categorical=is_categorical,
            max_levels=max_levels,
            known=own.levels.get(own_name, ()),
        )
        if numbered is not None:
            if variable.shape:
                raise DataError(
                    f"{name!r} has levels, and several values for each row. Give each of its "
                    "columns as a variable of its own."
                )
            variable = Variable(name, numbered.positions, {}, numbered.levels)
        chosen.append(variable)
        for column_name, column in variable.columns():
            role = f"variable {len(roles)} ({column_name!r})"
            roles[role] = column
            columns.append(VariableColumn(column_name, role, variable.levels))
    table = table_to_match(X, fitted, options, roles=roles)
    copied = {copy_role(j): column_of(table, j) for j in copies}
    return VariableTable(replace(table, roles={**table.roles, **copied}), chosen, columns)


def _as_spelled_in(X: Any, name: Any) -> Any:
    """Return X's own name for a column, since a file's columns are found in any letter case."""
    found = X.find(name) if isinstance(X, FileTable) else []
    return found[0].name if len(found) == 1 else name


def _as_array(values: Sequence[Any]) -> Any:
    """Return a list as an array. Beside text, a NaN stays missing, and does not become "nan"."""
    array = np.asarray(values)
    return np.array(values, object) if array.dtype.kind == "U" else array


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
    if isinstance(variables, Mapping):  # such as a Dataset, whose values are the variables
        return False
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

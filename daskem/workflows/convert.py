"""Copy a table for an output, with its numbers as one array, or convert a cube's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.invalid_values import InvalidCounts
from daskem.core.rows import Rows
from daskem.errors import DataError
from daskem.inputs.cubes.conventions import remove_packing
from daskem.inputs.cubes.cube import Cube, as_dask_array
from daskem.io.arrow_arrays import set_null
from daskem.io.columns import Column, Fields
from daskem.io.conversion import common_dtype
from daskem.io.file_table import FileTable
from daskem.io.output.rows import Batch, OutputRows
from daskem.kernels.arrays import Array
from daskem.passes.screening import CountInvalid, RowScreen, ValueRules


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """Says which columns of a table stay as they are stored, and converts each block of it."""

    keys: Sequence[str]  # which are copied exactly
    separate: Sequence[Column]  # which keep their types, with null for what marks a missing value
    numeric: Sequence[Column]  # which become one array
    dtype: str | None  # of that array, if the user has chosen it
    #: What becomes of a number that is infinite, or of text in its place. "raise" copies the first
    #: and refuses the second, "missing" writes NaN, and "omit" does so for the whole row.
    invalid: str = "raise"

    @classmethod
    def of(
        cls, table: FileTable, keys: Sequence[str], *, dtype: str | None, invalid: str
    ) -> "Conversion":
        """Sort the selected columns of a table. The `keys` may be any of its columns."""
        copied = table[keys].columns if keys else []
        keys = table.find_keys(keys)
        others = [column for column in table.selected if column.name not in copied]
        for column in others:
            if column.type_error and invalid == "raise":
                raise DataError(column.type_error)
        separate = [column for column in others if not (column.dtype or column.type_error)]
        names = [column.name for column in others if column.dtype or column.type_error]
        numeric = table.under_invalid(invalid)[names].with_exact_numbers().selected if names else ()
        if numeric and dtype is None and common_dtype(numeric).kind == "O":
            # No array holds both wide integers and missing values.
            return cls(keys=keys, separate=[*separate, *numeric], numeric=(), dtype=None)
        return cls(keys=keys, separate=separate, numeric=numeric, dtype=dtype, invalid=invalid)

    @property
    def columns(self) -> list[str]:
        """The names of all columns that are copied, in the output's order."""
        return [*self._stored_names, *(column.name for column in self.numeric)]

    def output_rows(self, table: FileTable) -> OutputRows:
        """Return the converted rows of the table as a writer takes them."""
        stored = self._stored_names
        example = dict(table.example_keys(stored))
        if self.numeric:
            dtype = self.dtype or common_dtype(self.numeric)
            example[self._array_name] = np.empty((0, len(self.numeric)), dtype)
        headings = {self._array_name: [column.name for column in self.numeric]}
        return OutputRows(
            arrays=[table.read_with_keys(self.numeric, stored)],
            make_batches=self._convert_block,
            example=example,
            headings=headings if table.has_names or stored else {},
            has_empty_rows=table.has_empty_rows,
        )

    @property
    def _stored_names(self) -> list[str]:
        """The names of the columns that keep their stored types."""
        return [*self.keys, *(column.name for column in self.separate)]

    @property
    def _array_name(self) -> str:
        """The name of the array of numbers, which differs from those of the other fields."""
        name = "rows"
        while name in self._stored_names:
            name += "_"
        return name

    def _convert_block(self, pair: tuple[Array, Fields]) -> Iterator[Batch]:
        """Yield the one batch of a block, given its numbers and its columns as they are stored."""
        rows, stored = pair
        fields = dict(stored)
        for column in self.separate:
            fields[column.name] = with_nulls(stored[column.name], column)
        counts = InvalidCounts()
        if self.numeric:
            rows, counts = self._without_invalid(rows)
            fields[self._array_name] = _cast(rows, self.dtype, self.numeric)
        yield Batch(fields, counts)

    def _without_invalid(self, values: Array) -> tuple[Array, InvalidCounts]:
        """Return a block's numbers with NaN where `invalid` says, and the counts of those."""
        if self.invalid == "raise":
            return values, InvalidCounts()
        rules = ValueRules(missing="marginalize", invalid=self.invalid)
        screen = RowScreen(families=(), rules=rules, n_input_columns=len(self.numeric))
        rows = screen(Rows(values))
        return rows.values, CountInvalid(rules.missing)(rows)


def with_dtype(dataset: Any, dtype: str, *, keys: Sequence[str]) -> Any:
    """Return a cube whose variables of numbers, but for the `keys`, lazily get another type."""
    dataset = dataset.copy()
    for name in dataset.data_vars:
        variable = dataset.variables[name]
        if variable.dtype.kind in "biuf" and name not in keys:
            _change_type(variable, name, dtype)
    return dataset


def without_invalid(
    dataset: Any, cube: Cube, invalid: str, *, keys: Sequence[str]
) -> tuple[Any, InvalidCounts]:
    """Return a cube that lazily has NaN for its infinite values, and their counts, from one pass.

    With `invalid` as "omit", the whole cell gets NaN, but for the variables that it shares with
    other cells. The `keys` stay as they are.
    """
    import xarray as xr

    dataset = dataset.copy()
    marks = []
    numeric = {}
    for name, feature_dims in cube.layout["variables"]:
        variable = dataset.variables[name]
        is_infinite = da.zeros(variable.shape, dtype=bool)
        if variable.dtype.kind in "biuf" and name not in keys:
            numeric[name] = variable
            variable.data = as_dask_array(variable)
            is_infinite = da.isinf(variable.data)
        marks.append(cube.align(repr(name), xr.Variable(variable.dims, is_infinite), feature_dims))
    is_invalid = cube.grid.flatten(marks)  # (cells, columns)
    has_invalid = is_invalid.any(axis=1)
    is_valid_cell = xr.Variable(cube.grid.dims, cube.grid.unflatten(~has_invalid))
    for name, variable in numeric.items():
        if invalid == "omit" and set(cube.grid.dims) <= set(variable.dims):
            if np.dtype(variable.encoding.get("dtype", variable.dtype)).kind != "f":
                _change_type(variable, name, str(np.result_type(variable.dtype, np.float32)))
            variable.data = variable.where(is_valid_cell).data
        elif variable.dtype.kind == "f":
            variable.data = variable.where(~np.isinf(variable)).data
    n_values, n_rows = dask.compute(is_invalid.sum(axis=0), has_invalid.sum())
    n_omitted = int(n_rows) if invalid == "omit" else 0
    return dataset, InvalidCounts(n_values=n_values, n_rows=int(n_rows), n_omitted=n_omitted)


def _change_type(variable: Any, name: str, dtype: str) -> None:
    """Give a variable of a cube another type, lazily and in place, and remove its packing."""
    column = Column(name=name, field=name, stored_type=str(variable.dtype), dtype=None)
    cast = partial(_cast_cells, dtype=dtype, column=column)
    variable.data = as_dask_array(variable).map_blocks(cast, dtype=dtype)
    remove_packing(variable)


def _cast_cells(cells: Array, *, dtype: str, column: Column) -> Array:
    """Return a block of a cube's variable in another type. Raise if a value does not fit it."""
    return _cast(np.reshape(cells, (-1, 1)), dtype, [column]).reshape(np.shape(cells))


def with_nulls(cells: pa.Array, column: Column) -> pa.Array:
    """Return a column with null in place of each text, such as NA, or number that means missing."""
    if column.dtype and column.missing_numbers:
        numbers = cells.cast(pa.float64(), safe=False)
        return set_null(cells, pc.is_in(numbers, pa.array(column.missing_numbers)))
    if not column.dtype and column.missing_texts:  # only a text file spells a missing level out
        return set_null(cells, pc.is_in(cells, pa.array(column.missing_texts)))
    return cells


def _cast(rows: Array, dtype: str | None, columns: Sequence[Column]) -> Array:
    """Return rows in another type. Raise if a value would overflow, or an integer be rounded."""
    with np.errstate(over="ignore"):
        cast = rows.astype(dtype or rows.dtype, copy=False)
    is_integer = np.array(["int" in column.stored_type for column in columns])
    if cast.dtype.kind == "f" and (dtype or is_integer.any()):
        limits = np.finfo(cast.dtype)
        largest = np.where(is_integer, 2.0 ** (limits.nmant + 1) - 1, float(limits.max))
        is_too_large = ((abs(rows) > largest) & np.isfinite(rows)).any(axis=0)
        if is_too_large.any():
            raise DataError(
                f"Column {columns[is_too_large.argmax()].name!r} holds numbers too large for "
                f"{cast.dtype}. Keep its type by naming it in --keys."
            )
    return cast

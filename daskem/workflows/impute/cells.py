"""Put imputed values into a column of pandas, and keep its type if that can hold them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskem.core.columns.levels import as_level, level_code
from daskem.core.columns.spellings import Lookup, number_in
from daskem.kernels.arrays import Array


def fill_column(column: pd.Series, mask: Array, new: Array, levels: Sequence[Any]) -> pd.Series:
    """Return a column with the `new` values, (n,), where the mask is set. NaN empties a cell.

    If the column has `levels`, the new values are their codes.
    """
    if (is_emptied := mask & np.isnan(new)).any():
        column = _nullable(column).mask(is_emptied)
    mask = mask & ~is_emptied
    if not mask.any():
        return column
    if levels:
        level_by_code = {level_code(level): level for level in levels}
        positions, codes = pd.factorize(new[mask])
        column, cells = _typed_levels(column, [level_by_code[code] for code in codes])
        cells = cells.take(positions)
    else:
        column, cells = _typed_numbers(column, new[mask])
    array = column.array.copy()
    array[mask] = cells.array
    return pd.Series(array, column.index, column.dtype, column.name)


def widen_column(
    column: pd.Series, levels: Sequence[Any], *, is_whole: bool, may_be_invalid: bool
) -> pd.Series:
    """Return a column in a type that holds whatever may be imputed, as all parts of one must be."""
    if may_be_invalid:
        column = _nullable(column)
    elif _cannot_lack_values(column):
        return column
    if levels:
        return _typed_levels(column, levels)[0]
    return _typed_numbers(column, np.array([0.0 if is_whole else 0.5]))[0]


def _cannot_lack_values(column: pd.Series) -> bool:
    """Return whether a column holds NumPy's integers or booleans, which have no missing value."""
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"


def _nullable(column: pd.Series) -> pd.Series:
    """Return a column in a type that has a missing value, without rounding any integer."""
    if not _cannot_lack_values(column):
        return column
    return column.astype(pd.array(np.empty(0, column.dtype)).dtype)


def _holds_text(column: pd.Series) -> bool:
    """Return whether a column's type allows nothing but text."""
    return isinstance(column.dtype, pd.StringDtype) or column.dtype.kind == "U"


def _typed_numbers(column: pd.Series, numbers: Array) -> tuple[pd.Series, pd.Series]:
    """Return a column and some numbers in one type: the column's own, or else a type of floats."""
    dtype, cells = column.dtype, pd.Series(numbers)
    if dtype.kind == "f" or pd.api.types.is_object_dtype(dtype) or _holds_text(column):
        return column, cells.astype(dtype)
    if dtype.kind in "biu":
        plain = np.dtype(getattr(dtype, "numpy_dtype", dtype))
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(plain)
        if (whole == numbers).all():
            return column, pd.Series(whole).astype(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        floats = "float64[pyarrow]"
    else:
        floats = "Float64" if hasattr(dtype, "numpy_dtype") else "float64"
    values = pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name)
    return values.astype(floats), cells.astype(floats)


def _typed_levels(column: pd.Series, levels: Sequence[Any]) -> tuple[pd.Series, pd.Series]:
    """Return a column and some levels in one type: the column's own, or else that of objects."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        cells = _as_spelled(levels, column.cat.categories.tolist())
        column = column.cat.add_categories([x for x in cells if x not in column.cat.categories])
        return column, pd.Series(cells, dtype=column.dtype)
    if _holds_text(column):
        cells = _as_spelled(levels, column.dropna().unique().tolist())
        return column, pd.Series(list(map(str, cells)), dtype=column.dtype)
    if column.dtype != object:
        with suppress(ArithmeticError, NotImplementedError, TypeError, ValueError):
            return column, _convert_levels(levels, column.dtype)
        column = column.astype(object)
    return column, pd.Series(_as_spelled(levels, column.dropna().unique().tolist()), dtype=object)


def _convert_levels(levels: Sequence[Any], dtype: Any) -> pd.Series:
    """Return levels in a type of numbers or of times. Raise if that would change one of them."""
    if dtype.kind not in "biuf":
        texts = pd.Series(list(map(str, levels)))
        # Arrow parses none of these from the text that pandas writes for them.
        arrow_type = getattr(dtype, "pyarrow_dtype", pa.null())
        if pa.types.is_date(arrow_type):
            return pd.to_datetime(texts).dt.date.astype(dtype)
        if pa.types.is_duration(arrow_type):
            return pd.to_timedelta(texts).astype(dtype)
        if pa.types.is_time(arrow_type):
            return texts.map(time.fromisoformat).astype(dtype)
        return texts.astype(dtype)
    numbers = [number_in(level) if isinstance(level, str) else level for level in levels]
    cells = pd.Series(np.array(numbers, getattr(dtype, "numpy_dtype", dtype))).astype(dtype)
    # A fraction such as 0.1 is the same level in any precision.
    pairs = zip(cells.tolist(), numbers, strict=True)
    if any(cell != x and not (dtype.kind == "f" and isinstance(x, float)) for cell, x in pairs):
        raise ValueError(f"Not all of the levels have the type {dtype}.")
    return cells


def _as_spelled(levels: Sequence[Any], cells: Sequence[Any]) -> list[Any]:
    """Return each level as the one of these cells that stands for it, such as a date, if any."""
    matches = map(Lookup(map(as_level, cells)).find, levels)
    return [cells[found[0]] if found else x for x, found in zip(levels, matches, strict=True)]

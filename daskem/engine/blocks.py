"""Blocks that are not plain arrays: those with text or marks, masked ones and sparse ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from daskem.core.columns.levels import (
    MAX_WIDE_INTEGER,
    MIN_WIDE_INTEGER,
    as_level,
    is_hashed,
    level_code,
)
from daskem.core.columns.schema import TextError
from daskem.core.columns.spellings import exact_number
from daskem.core.invalid_values import InvalidMarks
from daskem.core.rows import Rows
from daskem.kernels.arrays import AnyArray, Array, SparseRows, is_sparse

_TIMES = date, time, timedelta, pd.Period, pd.Interval


@dataclass(frozen=True)
class EncodedBlock:
    """A block in which each text is replaced by its hash. To the engine it looks like its array."""

    values: Array
    texts: Mapping[float, Any]  # the text, or the wide integer, that each hash stands for

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "EncodedBlock":
        return EncodedBlock(self.values[index], self.texts)

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding or moving this block costs."""
        return int(self.values.nbytes)

    def __getattr__(self, name: str) -> Any:
        """Return the shape, type or size of the values, as an array would."""
        if name in ("shape", "ndim", "dtype", "nbytes"):
            return getattr(self.values, name)
        raise AttributeError(name)


@dataclass(frozen=True)
class MarkedBlock(EncodedBlock):
    """A preprocessed block, with the marks of the invalid values that the steps never saw."""

    marks: InvalidMarks

    def __getitem__(self, index: Any) -> "MarkedBlock":
        rows = index[0] if isinstance(index, tuple) else index
        return MarkedBlock(self.values[index], self.texts, self.marks[rows])


def encode(block: Any, categorical: Collection[int] = ()) -> EncodedBlock:
    """Turn a DataFrame or an array of numbers, text and missing values into float64.

    In the `categorical` columns, dates and integers that float64 would round are hashed too.
    """
    frame = pd.DataFrame(block)
    texts: dict[float, Any] = {}
    values = np.empty(frame.shape)
    for j, (name, column) in enumerate(frame.items()):
        exact = j in categorical
        if column.dtype.kind in "biuf" and not (exact and has_wide_integers(column)):
            values[:, j] = column.to_numpy(np.float64, na_value=np.nan)
            continue
        try:
            codes, cells = pd.factorize(column)
            if column.dtype == "category":
                cells = list(map(as_level, cells))
            levels = [_level(cell, exact) for cell in cells]
        except (NotImplementedError, OverflowError, TypeError, ValueError) as error:
            raise TextError(
                f"Each cell of the X argument must be a string or a number, but column {name!r} "
                f"holds something else ({error}). Convert or drop it."
            ) from None
        keys = list(map(level_code, levels))
        texts |= {key: level for key, level in zip(keys, levels, strict=True) if is_hashed(level)}
        values[:, j] = np.array([*keys, np.nan])[codes]  # a missing value has the code −1
    return EncodedBlock(values, texts)


def has_wide_integers(values: Any) -> bool:
    """Return whether an array or a Series holds an integer that float64 might round."""
    if values.dtype.kind not in "iu" or not values.size:
        return False
    extremes = values.min(), values.max()
    return any(
        abs(int(extreme)) >= MIN_WIDE_INTEGER for extreme in extremes if extreme is not pd.NA
    )


def _level(cell: Any, exact: bool) -> str | int | float:
    """Return a cell as text or a float. If `exact`, dates become text, and integers stay whole."""
    if isinstance(cell, str) or (exact and isinstance(cell, _TIMES)):
        return str(cell)
    if exact and isinstance(cell, Integral | Decimal):
        number = exact_number(cell) if isinstance(cell, Decimal) else int(cell)
        return number if abs(float(number)) < MAX_WIDE_INTEGER else str(number)
    return float(cell)


def translate_values(
    values: Array, new: Mapping[float, Any], otherwise: float | None = None
) -> Array:
    """Replace values, (n,), by their `new` ones. The rest become `otherwise`, or else stay."""
    positions = pd.Index(list(new), np.float64).get_indexer(values.astype(np.float64))
    replacements = np.array([*new.values(), np.nan], np.float64)[positions]
    return np.where(positions >= 0, replacements, values if otherwise is None else otherwise)


def texts_of(block: AnyArray) -> Mapping[float, Any]:
    """Return the text that each hash in a block stands for."""
    return block.texts if isinstance(block, EncodedBlock) else {}


def as_rows(block: AnyArray, first_row: int) -> Rows:
    """Return a block of any kind as rows without roles, the first of which has this number."""
    marks = block.marks if isinstance(block, MarkedBlock) else None
    return Rows(as_plain_array(block), first_row=first_row, texts=texts_of(block), invalid=marks)


def inner_array(block: AnyArray) -> AnyArray:
    """Return the array in an `EncodedBlock`, which tells its device, or any other block itself."""
    return block.values if isinstance(block, EncodedBlock) else block


def as_plain_array(block: AnyArray) -> Array:
    """Return a block as the families take it. Masked cells become NaN."""
    if isinstance(block, EncodedBlock):
        return block.values
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.float64), np.nan) if block.mask.any() else block.data
    if is_sparse(block):
        block = SparseRows(block)
        if not block.has_canonical_format:
            block = block.copy()
            block.sum_duplicates()
    return block

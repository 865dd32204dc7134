"""Convert the fields that a block has read into the array of numbers that a pass takes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.columns.levels import MIN_WIDE_INTEGER, hash_text, level_code
from daskem.engine.blocks import EncodedBlock
from daskem.io.arrow_arrays import to_arrow, to_numbers
from daskem.io.columns import Column, Fields
from daskem.kernels.arrays import AnyArray, Array

#: Matches a plain number, with a point as its decimal mark.
NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

_TILE_CELLS = 1 << 15  # 256 kB of float64, which stays in the processor's cache
_MIN_TILE_ROWS = 512  # with fewer, Python's loop over the columns would dominate
_MIN_HASH = 1e100  # `hash_text` lies above this, and ordinary numbers below
_WIDEST_INTEGER_TYPE = pa.decimal256(76, 0)


def fields_to_rows(fields: Fields, columns: Sequence[Column]) -> AnyArray:
    """Return the columns side by side, (n, d). With any hashes it is an `EncodedBlock`."""
    dtype = common_dtype(columns)
    array = fields.get(columns[0].field)
    if isinstance(array, np.ndarray) and _are_plain_columns_of_one_array(columns):
        indexes = [column.index or 0 for column in columns]
        if indexes != list(range(array.shape[1])):
            array = array.take(indexes, axis=1)
        return array.astype(dtype, copy=False)

    vectors = []
    texts: dict[float, Any] = {}
    for column in columns:
        if column.dtype and not column.read_as_text:
            vectors.append(_convert_numbers(column, column.values_in(fields)))
        else:
            vector, column_texts = _convert_text(column, column.values_in(fields))
            vectors.append(vector)
            texts |= column_texts
    for j, column in enumerate(columns):
        has_wide_levels = column.is_categorical and column.may_be_wide and not column.read_as_text
        if has_wide_levels and dtype.kind == "f":
            vectors[j], levels = _hash_wide_integers(vectors[j], column.values_in(fields))
            texts |= levels
    rows = _stack_columns(vectors, dtype)
    return EncodedBlock(rows, texts) if texts else rows


def common_dtype(columns: Iterable[Column]) -> np.dtype:
    """Return the type of an array that holds all these columns. Text is read as float64."""
    dtypes = {np.float64 if c.read_as_text or not c.dtype else c.dtype for c in columns}
    return np.result_type(*dtypes)


@dataclass(frozen=True)
class IntegerRange:
    """The range that holds 0 and some integers, and whether any is missing. Ranges join with +."""

    lowest: int = 0
    highest: int = 0
    has_missing: bool = False

    @classmethod
    def of(cls, values: Any) -> Self:
        """Return the range of a vector of integers, in NumPy or in Arrow."""
        vector = to_arrow(values)
        extremes = pc.min_max(vector.cast(_WIDEST_INTEGER_TYPE)).as_py()
        lowest, highest = int(extremes["min"] or 0), int(extremes["max"] or 0)
        return cls(min(lowest, 0), max(highest, 0), has_missing=vector.null_count > 0)

    def __add__(self, other: Self) -> "IntegerRange":
        return IntegerRange(
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
            has_missing=self.has_missing or other.has_missing,
        )

    @property
    def exact_dtype(self) -> np.dtype | None:
        """The type that holds all the integers exactly, or None if float64 does.

        If some are missing, only Python's own integers can.
        """
        if self.lowest > -MIN_WIDE_INTEGER and self.highest < MIN_WIDE_INTEGER:
            return None
        for limits in (np.iinfo(np.int64), np.iinfo(np.uint64)):
            if not self.has_missing and limits.min <= self.lowest and self.highest <= limits.max:
                return limits.dtype
        return np.dtype(object)


def parse_number(text: str) -> float | None:
    """Return the number that a user typed, perhaps with a decimal comma, or None if it is none."""
    text = re.sub(r",(?!\d{3}$)", ".", text.strip().replace("−", "-"))
    is_number = re.match(NUMBER_PATTERN, text) or re.fullmatch("[+-]?inf", text)
    return float(text) if is_number else None


def with_missing_numbers(columns: Sequence[Column], texts: Sequence[str]) -> tuple[Column, ...]:
    """Return columns that read each number among `texts`, and its float32 rounding, as missing."""
    numbers = {number for number in map(parse_number, texts) if number is not None}
    if not numbers:
        return tuple(columns)
    for number in list(numbers):
        # An integer that float32 would turn into another, such as 99999999, stays as it is.
        if number % 1 or np.iinfo(np.int64).max < abs(number) < float(np.finfo(np.float32).max):
            rounded = np.float32(number)
            numbers |= {float(rounded), float(str(rounded))}
    return tuple(
        replace(
            column,
            missing_numbers=tuple(sorted(numbers)),
            dtype=column.dtype and np.result_type(column.dtype, np.float32),  # to hold NaN
        )
        for column in columns
    )


def _are_plain_columns_of_one_array(columns: Sequence[Column]) -> bool:
    """Return whether all columns lie in one 2-D field, and no value has to be replaced."""
    return all(
        column.field == columns[0].field
        and column.index is not None
        and not column.read_as_text
        and not column.missing_numbers
        for column in columns
    )


def _convert_numbers(column: Column, values: Any) -> Array:
    """Return a column of numbers as a NumPy vector, with NaN for those that are missing."""
    assert column.dtype is not None
    numbers = values if isinstance(values, np.ndarray) else to_numbers(values, column.dtype)
    if not column.missing_numbers:
        return numbers
    floats = numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
    with np.errstate(over="ignore"):  # each is rounded as the column's values were
        missing = np.array(column.missing_numbers, floats.dtype)
    return np.where(np.isin(floats, missing), np.nan, numbers.astype(column.dtype))


def _convert_text(column: Column, values: Any) -> tuple[Array, dict[float, str]]:
    """Return a column of text as floats, and the text that each hash among them stands for.

    A missing value becomes NaN. Unless the column is read as text, a numeral becomes its number.
    """
    cells = to_arrow(values).cast(pa.string())
    distinct = pc.unique(cells).drop_null()
    texts = distinct.to_pylist()
    codes = np.array([np.nan if t in column.missing_texts else hash_text(t) for t in texts])
    if not column.read_as_text:
        is_numeral = pc.match_substring_regex(distinct, NUMBER_PATTERN)
        codes[np.asarray(is_numeral)] = distinct.filter(is_numeral).cast(pa.float64())
    if column.missing_numbers:
        codes[[parse_number(text) in column.missing_numbers for text in texts]] = np.nan
    pairs = zip(codes.tolist(), texts, strict=True)
    hashed = {code: text for code, text in pairs if code > _MIN_HASH}
    positions = np.asarray(pc.index_in(cells, distinct).fill_null(-1))
    return np.append(codes, np.nan)[positions], hashed


def _hash_wide_integers(numbers: Array, stored: Any) -> tuple[Array, dict[float, int]]:
    """Put a hash in place of each integer that float64 rounds, and return what each stands for.

    `numbers` is a column as it was converted, and `stored` is the same column with exact values.
    """
    numbers = numbers.astype(np.float64)
    wide_rows = np.flatnonzero(abs(numbers) >= MIN_WIDE_INTEGER)
    wide = to_arrow(stored).take(wide_rows)
    distinct = pc.unique(wide)
    levels = [int(value) for value in distinct.to_pylist()]
    codes = [level_code(level) for level in levels]
    if codes:
        numbers[wide_rows] = np.take(codes, pc.index_in(wide, distinct))
    return numbers, dict(zip(codes, levels, strict=True))


def _stack_columns(vectors: Sequence[Array], dtype: np.dtype) -> Array:
    """Return vectors as the columns of an array in C order, which is filled a tile at a time."""
    rows = np.empty((len(vectors[0]), len(vectors)), dtype)
    tile_rows = max(_TILE_CELLS // len(vectors), _MIN_TILE_ROWS)
    for start in range(0, len(rows), tile_rows):
        tile = rows[start : start + tile_rows]
        for j, vector in enumerate(vectors):
            tile[:, j] = vector[start : start + tile_rows]
    return rows

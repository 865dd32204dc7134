"""A file's columns, and how the fields that store them become a block of rows."""

import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.schema import WIDE, hash_text, level_code
from daskem.engine.blocks import Coded
from daskem.engine.retries import with_retries
from daskem.errors import DaskemError, DataError
from daskem.kernels.arrays import Array
from daskem.redaction import redacted_errors

#: Each field's values: a NumPy array of one or two dimensions, or an Arrow array.
Fields: TypeAlias = Mapping[str, Any]

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TILE_CELLS = 1 << 15

_IMPORTING_PROCESS = os.getpid()


class Block(Protocol):
    """Consecutive rows of a file. It pickles, and is read on a worker."""

    @property
    def n_rows(self) -> int: ...

    @property
    def label(self) -> str:
        """Which file it is in."""

    def read(self, fields: Sequence[str]) -> Fields: ...


class ReadAhead:
    """A block that keeps what is read while it is `keeping`, and serves the next read with that.

    So a look at a table's first block, before a fit, costs no read of its own.
    """

    def __init__(self, block: Block, keeping: bool = False) -> None:
        self.n_rows, self.label, self.keeping = block.n_rows, block.label, keeping
        self._block = block
        self._kept: Fields = {}

    def read(self, fields: Sequence[str]) -> Fields:
        found = self._kept if self._kept.keys() >= set(fields) else self._block.read(fields)
        self._kept = found if self.keeping else {}
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, (self._block,)  # a worker reads the rows for itself


@dataclass(frozen=True)
class Column:
    name: str
    field: str
    index: int | None  # within a field of two dimensions
    type: str  # as it is stored
    dtype: np.dtype | None  # as it is read, or None if it is not stored as numbers
    aside: str = ""  # why it is no feature unless it is chosen
    numerals: bool = False  # text that spells numbers, such as 007
    fault: str = ""  # why text that looks like numbers is none
    blurred: bool = False  # some of its text was taken for numbers or gaps, and not kept
    gaps: tuple[str, ...] = ()  # text that stands for a missing level
    missing_numbers: tuple[float, ...] = ()  # numbers that the user named as missing
    wide: bool = False  # it holds whole numbers, of which some may be too large for a float
    damage: str = ""  # why its values cannot be read at all
    as_text: bool = False  # whether its values are taken as text. If not, numerals are numbers
    categorical: bool = False  # whether its numbers are levels, which must stay exact

    @property
    def is_numeric(self) -> bool:
        return self.dtype is not None or self.numerals

    def of(self, fields: Fields) -> Any:
        values = fields[self.field]
        return values if self.index is None else values[:, self.index]


@redacted_errors()
def read_fields(block: Block, columns: Sequence[Column]) -> Fields:
    """Read the fields that hold these columns, and try again if that fails."""
    try:
        if os.getpid() != _IMPORTING_PROCESS and "://" in block.label:
            block = pickle.loads(pickle.dumps(block))  # a forked child needs connections of its own
        return with_retries(block.read, list(dict.fromkeys(column.field for column in columns)))
    except DaskemError:
        raise
    except Exception as error:  # each codec and file system has errors of its own
        raise DataError(
            f"Cannot read {block.label} ({type(error).__name__}: {error}). Check that it is whole, "
            "unchanged, and within the workers' reach."
        ) from error


def parse_number(text: str) -> float | None:
    """Return the number that a user typed, perhaps with a decimal comma, or None."""
    text = re.sub(r",(?!\d{3}$)", ".", text.strip().replace("−", "-"))
    return float(text) if re.match(NUMBER, text) or re.fullmatch("[+-]?inf", text) else None


def with_missing_numbers(columns: Sequence[Column], texts: Sequence[str]) -> tuple[Column, ...]:
    """Make each number among `texts` missing, also as it is spelt after a time in float32."""
    numbers = {number for text in texts if (number := parse_number(text)) is not None}
    for number in list(numbers):
        # A whole number that float32 would turn into another, such as 99999999, stays as it is.
        if number % 1 or np.iinfo(np.int64).max < abs(number) < float(np.finfo(np.float32).max):
            numbers |= {float(np.float32(number)), float(str(np.float32(number)))}
    if not numbers:
        return tuple(columns)
    return tuple(
        replace(
            column,
            missing_numbers=tuple(sorted(numbers)),
            dtype=column.dtype and np.result_type(column.dtype, np.float32),
        )
        for column in columns
    )


def as_arrow(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "OSTU":  # array files have no other way to spell missing text
        return pa.array([text or None for text in values.tolist()], pa.string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def common_dtype(columns: Iterable[Column]) -> np.dtype:
    return np.result_type(*{np.float64 if c.as_text or not c.dtype else c.dtype for c in columns})


def as_rows(fields: Fields, columns: Sequence[Column]) -> Array:
    """Return the columns side by side. Text is replaced by its keys."""
    dtype, first, words = common_dtype(columns), fields[columns[0].field], dict[float, Any]()
    if all(c.field == columns[0].field and c.index is not None and _is_plain(c) for c in columns):
        places = [column.index for column in columns]
        whole = places == list(range(first.shape[1]))
        return (first if whole else first.take(places, axis=1)).astype(dtype, copy=False)
    parts = [_numbers(column, column.of(fields), words) for column in columns]
    for j, column in enumerate(columns):
        if column.categorical and column.wide and not column.as_text and dtype.kind == "f":
            parts[j] = _with_wide_levels_keyed(parts[j], column.of(fields), words)
    rows, step = np.empty((len(first), len(parts)), dtype), max(_TILE_CELLS // len(parts), 512)
    for start in range(0, len(rows), step):  # a tile stays in the cache while its columns fill
        tile = rows[start : start + step]
        for j, part in enumerate(parts):
            tile[:, j] = part[start : start + step]
    return Coded(rows, words) if words else rows


def _is_plain(column: Column) -> bool:
    return not column.as_text and not column.missing_numbers


def _numbers(column: Column, values: Any, words: dict[float, Any]) -> Array:
    if column.dtype and not column.as_text:
        is_numpy = isinstance(values, np.ndarray)
        numbers = values if is_numpy else arrow_numbers(values, column.dtype)
        if not column.missing_numbers:
            return numbers
        floats = numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
        with np.errstate(over="ignore"):  # each is rounded as the column's values were
            missing = np.array(column.missing_numbers, floats.dtype)
        return np.where(np.isin(floats, missing), np.nan, numbers.astype(column.dtype))
    texts = as_arrow(values).cast(pa.string())
    levels = pc.unique(texts).drop_null()
    spelt = levels.to_pylist()
    keys = np.array(
        [np.nan if text in column.gaps else hash_text(text) for text in spelt] + [np.nan]
    )
    if not column.as_text:
        numerals = pc.match_substring_regex(levels, NUMBER).to_numpy(zero_copy_only=False)
        keys[:-1][numerals] = levels.filter(numerals).cast(pa.float64())
    if column.missing_numbers:
        keys[:-1][[parse_number(text) in column.missing_numbers for text in spelt]] = np.nan
    words |= {key: text for key, text in zip(keys.tolist(), spelt, strict=False) if key > 1e100}
    return keys[np.asarray(pc.index_in(texts, levels).fill_null(-1))]


def _with_wide_levels_keyed(numbers: Array, stored: Any, words: dict[float, Any]) -> Array:
    """Replace each integer that a float would round by its key, and add that to `words`."""
    numbers = numbers.astype(np.float64)
    rows = np.flatnonzero(abs(numbers) >= WIDE)
    wide = as_arrow(stored).take(rows)
    distinct = pc.unique(wide)
    levels = [int(value) for value in distinct.to_pylist()]
    keys = list(map(level_code, levels))
    words |= zip(keys, levels, strict=True)
    numbers[rows] = np.take(keys, pc.index_in(wide, distinct)) if keys else ()
    return numbers


def arrow_numbers(values: Any, dtype: np.dtype) -> Array:
    """Return numbers of this type, with NaN for null. Objects are Python's whole numbers."""
    if dtype.kind == "O":
        return np.array([np.nan if v is None else int(v) for v in values.to_pylist()], object)
    if pa.types.is_decimal(values.type):  # the direct cast is not correctly rounded
        values = values.cast(pa.string())
    return np.asarray(values.cast(pa.from_numpy_dtype(dtype), safe=False))


def blanked(cells: Any, mask: Any) -> Any:
    """Make the marked cells null. Given one null for all, older Arrows garble sliced text."""
    return pc.if_else(mask, pa.nulls(len(cells), cells.type), cells)


def rebatched(tables: Iterable[pa.Table], sizes: Iterable[int]) -> Iterator[pa.Table]:
    """Yield the same rows in tables of these sizes, until either runs out."""
    waiting: list[pa.Table] = []
    rest = iter(tables)
    for size in sizes:
        while not waiting or sum(map(len, waiting)) < size:
            if (table := next(rest, None)) is None:
                yield from [pa.concat_tables(waiting)] if any(map(len, waiting)) else []
                return
            waiting.append(table)
        joined = pa.concat_tables(waiting)
        yield joined.slice(0, size)
        waiting = [joined.slice(size)]

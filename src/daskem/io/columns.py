"""A file's columns, and how the fields that store them become a block of rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.engine.blocks import Coded
from daskem.families.header import key_of
from daskem.kernels.arrays import Array

#: Each field's values: a NumPy array of one or two dimensions, or an Arrow array.
Fields: TypeAlias = Mapping[str, Any]

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TILE_CELLS = 1 << 15


class Block(Protocol):
    """Consecutive rows of a file. It pickles, and is read on a worker."""

    @property
    def n_rows(self) -> int: ...

    @property
    def label(self) -> str:
        """Which file it is in."""

    def read(self, fields: Sequence[str]) -> Fields: ...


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
    as_text: bool = False  # whether its values are taken as text. If not, numerals are numbers

    def of(self, fields: Fields) -> Any:
        values = fields[self.field]
        return values if self.index is None else values[:, self.index]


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
    dtype, first, words = common_dtype(columns), fields[columns[0].field], dict[float, str]()
    if all(c.field == columns[0].field and c.index is not None and not c.as_text for c in columns):
        places = [column.index for column in columns]
        whole = places == list(range(first.shape[1]))
        return (first if whole else first.take(places, axis=1)).astype(dtype, copy=False)
    parts = [_numbers(column, column.of(fields), words) for column in columns]
    rows, step = np.empty((len(first), len(parts)), dtype), max(_TILE_CELLS // len(parts), 512)
    for start in range(0, len(rows), step):  # a tile stays in the cache while its columns fill
        tile = rows[start : start + step]
        for j, part in enumerate(parts):
            tile[:, j] = part[start : start + step]
    return Coded(rows, words) if words else rows


def _numbers(column: Column, values: Any, words: dict[float, str]) -> Array:
    if column.dtype and not column.as_text:
        return values if isinstance(values, np.ndarray) else arrow_numbers(values, column.dtype)
    texts = as_arrow(values).cast(pa.string())
    levels = pc.unique(texts).drop_null()
    spelt = levels.to_pylist()
    keys = np.array([np.nan if text in column.gaps else key_of(text) for text in spelt] + [np.nan])
    if not column.as_text:
        numerals = pc.match_substring_regex(levels, NUMBER).to_numpy(zero_copy_only=False)
        keys[:-1][numerals] = levels.filter(numerals).cast(pa.float64())
    words |= {key: text for key, text in zip(keys.tolist(), spelt, strict=False) if key > 1e100}
    return keys[np.asarray(pc.index_in(texts, levels).fill_null(-1))]


def arrow_numbers(values: Any, dtype: np.dtype) -> Array:
    """Return floats, with NaN for null."""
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

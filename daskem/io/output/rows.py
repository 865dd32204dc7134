"""The rows of an output, which workers make in batches, and their form as a table."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from daskem.errors import ArgumentError, DataError
from daskem.io.arrow_arrays import is_arrow
from daskem.io.columns import Fields
from daskem.kernels.arrays import has_missing

_ARROW_CELL_BYTES = 16  # a guess at the size of a key, which is often text


@dataclass(frozen=True)
class Batch:
    """Some consecutive rows of an output."""

    fields: Fields
    #: Anything small that adds with `+`, such as counts. The sum over all batches is returned.
    summary: Any = None

    def __sizeof__(self) -> int:
        """Tell a Dask worker what holding or moving this batch costs."""
        return sum(int(values.nbytes) for values in self.fields.values())


@dataclass(frozen=True)
class RowLayout:
    """The fields that each row of an output has."""

    example: Fields  # of no rows
    headings: Mapping[str, Sequence[str]]  # of 2-D fields' columns

    @property
    def row_bytes(self) -> int:
        """About how many bytes one row takes in memory."""
        sizes = (
            math.prod(values.shape[1:]) * values.itemsize
            if isinstance(values, np.ndarray)
            else _ARROW_CELL_BYTES
            for values in self.example.values()
        )
        return max(sum(sizes), 1)

    @property
    def schema(self) -> pa.Schema:
        """The names and the types of the columns of `to_table`."""
        return self.to_table(self.example).schema

    def conform(self, fields: Fields) -> Fields:
        """Return a batch's fields in the order and with the types of the example's."""
        return {name: _cast_like(name, fields[name], like) for name, like in self.example.items()}

    def column_names(self, name: str) -> list[str]:
        """Return what a table calls each column of a field."""
        values = self.example[name]
        if not isinstance(values, np.ndarray) or values.ndim == 1:
            return [name]
        return list(map(str, self.headings.get(name) or range(values.shape[1])))

    def to_table(self, fields: Fields) -> pa.Table:
        """Return a batch as a table, in which a 2-D field becomes several columns."""
        names = [column for name in fields for column in self.column_names(name)]
        columns = [column for values in fields.values() for column in _arrow_columns(values)]
        return pa.table(columns, names)


@dataclass(frozen=True)
class OutputRows:
    """Lazy rows, and how a worker makes them out of the chunks of some Dask arrays."""

    #: They have equally many chunks, and a chunk may be any object. The first one's chunks give
    #: the number of rows in each block, which may be unknown.
    arrays: Sequence[da.Array]
    #: Takes one chunk of each array, and yields that block's rows. It travels once to each worker.
    make_batches: Callable[..., Iterable[Batch]]
    #: Fields of no rows, which have the names, the order and the types of every batch's.
    example: Fields
    #: What a table calls the columns of each 2-D field.
    headings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The fields that a model made. A row may get other values in them when it is written again.
    results: Collection[str] = ()
    #: Whether some rows only keep the position of a line which is no data.
    has_empty_rows: bool = False
    #: Roughly the multiply-adds that it takes to make one row.
    row_work: int = 1
    #: Whether the arrays lie in this process, so that its own threads should write them.
    is_in_memory: bool = False

    @property
    def layout(self) -> RowLayout:
        """The fields of a row."""
        example = {name: _with_wide_indices(values) for name, values in self.example.items()}
        return RowLayout(example, self.headings)

    @property
    def block_sizes(self) -> tuple[int, ...] | None:
        """The number of rows in each block, or None if that is unknown."""
        sizes = self.arrays[0].chunks[0]
        return None if any(map(math.isnan, sizes)) else sizes

    @property
    def n_rows(self) -> int | None:
        """The number of rows, or None if that is unknown."""
        sizes = self.block_sizes
        return None if sizes is None else sum(sizes)


def count_rows(fields: Fields) -> int:
    """Return the number of rows in a batch."""
    return len(next(iter(fields.values())))


def cut_batches(batches: Iterable[Fields], sizes: Iterator[int]) -> Iterator[Fields]:
    """Yield the same rows of NumPy arrays in batches of these sizes. The last may be shorter."""
    waiting: list[Fields] = []
    n_lacking = next(sizes)
    for batch in batches:
        while count_rows(batch) >= n_lacking:
            yield _concatenate([*waiting, {name: batch[name][:n_lacking] for name in batch}])
            batch = {name: batch[name][n_lacking:] for name in batch}
            waiting, n_lacking = [], next(sizes, sys.maxsize)
        if count_rows(batch):
            waiting.append(batch)
            n_lacking -= count_rows(batch)
    if waiting:
        yield _concatenate(waiting)


def _concatenate(batches: Sequence[Fields]) -> Fields:
    """Return the rows of some batches of NumPy arrays as one."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def cast_to_text(values: Any) -> Any:
    """Return an Arrow array as text, for a format that lacks its type. Raise if it has no text."""
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise ArgumentError(
            f"Only Parquet can hold {values.type}. Write a .parquet file instead."
        ) from None


def _with_wide_indices(values: Any) -> Any:
    """Return a dictionary with indices of at least 32 bits, and any other array as it is.

    pandas numbers up to 127 categories in 8 bits. An output joins the categories of many blocks or
    runs, and no program could read it if they outgrew the type of its indices.
    """
    if not is_arrow(values) or not pa.types.is_dictionary(kind := values.type):
        return values
    wide = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return values.cast(wide) if kind.bit_width < wide.bit_width else values


def _cast_like(name: str, values: Any, example: Any) -> Any:
    """Return a field's NumPy or Arrow array with the type of an example of the same sort."""
    if isinstance(example, np.ndarray):
        return values.astype(example.dtype, copy=False)
    try:
        return values if values.type == example.type else values.cast(example.type)
    except pa.ArrowException:
        raise DataError(
            f"Column {name!r} should hold {example.type}, but some of its rows hold {values.type}. "
            "Give it one type, as with astype."
        ) from None


def _arrow_columns(values: Any) -> Iterator[Any]:
    """Yield an Arrow array for each column of a field. NumPy's NaN becomes null."""
    if not isinstance(values, np.ndarray):
        yield values
        return
    columns = [values] if values.ndim == 1 else np.asfortranarray(values).T
    for column in columns:
        # Arrow's own search for NaN takes ten times as long as NumPy's.
        yield pa.array(column, from_pandas=has_missing(column))

"""Open a Polars LazyFrame as a table. The client computes only its schema."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from daskem.engine.maps.items import map_items
from daskem.errors import DaskemError, DataError
from daskem.io.arrow_files.columns import describe_columns, read_arrow_fields
from daskem.io.arrow_files.schemas import wide_type_names
from daskem.io.columns import Fields, WantedFields
from daskem.io.file_table import FileTable
from daskem.io.polars.columns import ColumnsInUse
from daskem.io.polars.plans import is_sliceable
from daskem.io.polars.queries import Query, RowCounts
from daskem.io.polars.results import StoredResult, run_once
from daskem.redaction import redacted_errors

_LABEL = "The LazyFrame"

# A slice fetches all of each row group that it touches, so blocks are as long as memory allows.
# Their length is a power of two, as that of most row groups is.
_MAX_BLOCK_CELLS = 1 << 24
_MAX_BLOCK_ROWS = 1 << 19
_MAX_SLICED_QUERY_BYTES = 1 << 20  # every block carries the query, with any data that is in it


def is_lazy_frame(X: Any) -> bool:
    """Return whether X is a Polars LazyFrame, without importing Polars."""
    return isinstance(X, getattr(sys.modules.get("polars"), "LazyFrame", ()))


@redacted_errors()
def open_lazy_frame(frame: Any, in_use: ColumnsInUse) -> FileTable:
    """Return the table of a LazyFrame's rows.

    A query that cannot be sliced runs now, and only the columns `in_use` can then be read.
    """
    import polars as pl

    # Arrow lacks these types, and older releases of Polars lack the second.
    widest_integers = pl.Int128, getattr(pl, "UInt128", pl.Int128)
    try:
        query = Query(frame.cast(dict.fromkeys(widest_integers, pl.Decimal(38, 0))))
        schema = pl.DataFrame(schema=query.frame.collect_schema()).to_arrow().schema
        fields = in_use.choose(schema)
        source, counts = _open_rows(query, fields)
    except DaskemError:
        raise
    except Exception as error:  # those of Polars, of a user's function, or of the disk
        raise DataError(
            f"Cannot run the LazyFrame ({type(error).__name__}: {error}). Check that it can be "
            "collected, that the workers have Polars and reach its files, and that Dask's "
            "temporary-directory has room."
        ) from error
    if not counts.n_rows:
        raise DataError(f"{_LABEL} has no rows. Check its files and filters.")
    widths = {name: width for name, width in counts.list_widths.items() if width}
    wide = wide_type_names(schema)
    columns = describe_columns(schema, widths, wide=wide, exclusion_reasons={}, type_errors={})
    reader = _FrameReader(source, widths)
    step = _rows_per_block(sum(widths.get(name, 1) for name in fields))
    starts = range(0, counts.n_rows, step)
    blocks = [_Slice(reader, start, min(step, counts.n_rows - start)) for start in starts]
    return FileTable(_LABEL, tuple(columns), blocks)


def _open_rows(
    query: Query, fields: Sequence[str]
) -> "tuple[_SlicedQuery | _StoredColumns, RowCounts]":
    """Return what reads a query's rows, and their counts. Run the query if it cannot be sliced."""
    if is_sliceable(query.frame) and len(query.serialized) <= _MAX_SLICED_QUERY_BYTES:
        (counts,) = map_items(Query.count, [query.reopen()], label="count")
        return _SlicedQuery(query, counts.n_rows), counts
    result, counts = run_once(Query(query.select(fields)), _rows_per_block(len(fields)))
    return _StoredColumns(result, frozenset(fields)), counts


def _rows_per_block(n_columns: int) -> int:
    """Return the length of a block of this many columns."""
    return min(max(_MAX_BLOCK_CELLS >> (n_columns - 1).bit_length(), 1), _MAX_BLOCK_ROWS)


@dataclass(frozen=True)
class _SlicedQuery:
    """Reads rows by running a slice of the query."""

    query: Query
    n_rows: int  # of the whole query, when it was opened

    def read(self, fields: Sequence[str], rows: slice) -> pa.Table:
        """Return some rows of these columns. Raise if the files have gained or lost any."""
        query = self.query.reopen()
        if query.count_rows() != self.n_rows:  # then the slices have moved
            raise DataError(
                "The files of the LazyFrame have changed since it was opened. Pass it again, and "
                "compute lazy results before you replace their input."
            )
        return query.read(fields, rows)


@dataclass(frozen=True)
class _StoredColumns:
    """Reads rows of those columns that were kept when the query ran."""

    result: StoredResult
    fields: Collection[str]

    def read(self, fields: Sequence[str], rows: slice) -> pa.Table:
        """Return some rows of these columns. Raise for a column that was not kept."""
        if absent := [field for field in fields if field not in self.fields]:
            raise DataError(
                f"The LazyFrame was computed without its column {absent[0]!r}. Name that column "
                "among the keys of `assign`, or call `read` without columns and select them from "
                "the table that it returns."
            )
        return self.result.read(fields, rows)


@dataclass(frozen=True)
class _FrameReader:
    """Reads rows of a LazyFrame as the fields of a block."""

    source: _SlicedQuery | _StoredColumns
    list_widths: Mapping[str, int]

    def read(self, fields: Sequence[str], rows: slice) -> Fields:
        """Return the values of these fields: Arrow arrays, and (n, width) for lists of numbers."""
        read_table = partial(self.source.read, rows=rows)
        return read_arrow_fields(
            read_table, fields, list_widths=self.list_widths, label="the LazyFrame"
        )


@dataclass(frozen=True)
class _Slice:
    """The rows of a LazyFrame from `start` on."""

    reader: _FrameReader
    start: int
    n_rows: int

    @property
    def label(self) -> str:
        """What messages call the query and this part of it."""
        return f"the LazyFrame from row {self.start:,} on"

    def read(self, fields: WantedFields) -> Fields:
        """Return the values of these fields."""
        return self.reader.read(list(fields), slice(self.start, self.start + self.n_rows))

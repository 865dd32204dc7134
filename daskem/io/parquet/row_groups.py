"""Read the row groups of a Parquet file, and tell from their statistics which pass a filter."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrow_files.partitions import key_expression
from daskem.io.arrow_files.scans import Condition, Scan
from daskem.io.arrow_files.segments import GroupSource
from daskem.io.byte_ranges import ByteRange, RangeFile, open_for_arrow, unchanged
from daskem.io.parquet.footers import FooterPart, open_reader, open_reader_without_rows

_STREAMED_ROWS = 1024  # at a time, which are few even if each is a long list
_STREAMED_BYTES = 1 << 16  # that Arrow reads at least at a time, in place of a column's whole chunk
_MAX_TESTED_FLOATS = 4  # each column of floats in a filter doubles the work on the statistics


@dataclass(frozen=True)
class RowGroups(GroupSource):
    """The row groups that one part of a file's footer lists."""

    file: FileVersion
    footer: FooterPart

    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        with open_for_arrow(self.file) as stream:
            metadata = self.footer.load(self.file)
            reader = open_reader(stream, metadata)
            columns = _leaf_columns(reader, set(fields))
            if isinstance(stream, RangeFile):
                groups = map(metadata.row_group, indexes)
                stream.prefetch([_chunk_range(g.column(j)) for g in groups for j in columns])
            return reader.read_row_groups(list(indexes), columns, use_threads=False)

    def stream(self, indexes: Sequence[int], field: str) -> Iterator[pa.Table]:
        with open_for_arrow(self.file) as stream:
            metadata = self.footer.load(self.file)
            reader = open_reader(stream, metadata, buffer_size=_STREAMED_BYTES)
            columns = _leaf_columns(reader, {field})
            for index in indexes:
                for batch in reader.iter_batches(
                    _STREAMED_ROWS, [index], columns, use_threads=False
                ):
                    yield pa.Table.from_batches([batch])

    def settle(self, condition: Condition, scan: Scan) -> dict[int, bool]:
        """Settle groups by the range and the number of nulls that the footer has for each column.

        A range says nothing of NaN, so each choice of floats that are NaN is tried besides.
        """
        stored = scan.stored_fields(condition.schema.names)
        floats = [n for n in stored if pa.types.is_floating(condition.schema.field(n).type)]
        if len(floats) > _MAX_TESTED_FLOATS or any(name in scan.types for name in stored):
            return {}  # a cast need not keep the order of the values
        if any(pa.types.is_nested(arrow_type) for arrow_type in condition.schema.types):
            return {}  # a struct may hold floats, for which NaN is not tried
        with unchanged(self.file):
            metadata = self.footer.load(self.file)
        footer = pa.BufferOutputStream()
        metadata.write_metadata_file(footer)
        footer_only = footer.getvalue()
        tested = condition.schema.names
        constants = {name: scan.constant(name)[0].as_py() for name in tested if name not in stored}
        fails = ~condition.expression | pc.is_null(condition.expression)
        may_pass: set[int] = set()
        may_fail: set[int] = set()
        for nan_names in _subsets(floats):
            known = key_expression(constants | dict.fromkeys(nan_names, math.nan), condition.schema)
            fragment = ds.ParquetFileFormat().make_fragment(footer_only, partition_expression=known)
            may_pass |= _possible_groups(fragment, condition.expression, condition.schema)
            may_fail |= _possible_groups(fragment, fails, condition.schema)
        settled = (may_pass ^ may_fail) - _groups_of_zeros(metadata, floats)
        return {index: index in may_pass for index in settled}


def _leaf_columns(reader: pq.ParquetReader, fields: Collection[str]) -> list[int]:
    """Return the positions of the columns in which Parquet stores these fields."""
    return [position for position, path in enumerate(reader.column_paths) if path[0] in fields]


def _chunk_range(chunk: pq.ColumnChunkMetaData) -> ByteRange:
    """Return the bytes of one column in one row group. They start with its dictionary, if any."""
    start = chunk.data_page_offset
    if chunk.dictionary_page_offset:  # some writers give 0 for none
        start = min(start, chunk.dictionary_page_offset)
    return ByteRange(start, start + chunk.total_compressed_size)


def _groups_of_zeros(metadata: pq.FileMetaData, names: Collection[str]) -> set[int]:
    """Return the row groups in which one of these columns of floats ranges from 0 to 0.

    Arrow takes all their values for −0, which its test of membership tells from 0.
    """
    columns = _leaf_columns(open_reader_without_rows(metadata), names) if names else []
    return {
        index
        for index in range(metadata.num_row_groups)
        for column in columns
        if (bounds := metadata.row_group(index).column(column).statistics) is not None
        and bounds.min == bounds.max == 0
    }


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return all subsets of some names, from the empty one to the whole."""
    return [subset for size in range(len(names) + 1) for subset in combinations(names, size)]


def _possible_groups(fragment: Any, expression: Any, schema: pa.Schema) -> set[int]:
    """Return the row groups of a fragment whose statistics allow a row that meets an expression."""
    return {group.id for group in fragment.subset(expression, schema).row_groups}

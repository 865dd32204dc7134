"""Open one Parquet file, and keep of its footer only the schema and the size of each row group."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskem.core.columns.levels import MIN_WIDE_INTEGER
from daskem.io.arrow_files.files import ArrowFile
from daskem.io.arrow_files.schemas import FileSchema
from daskem.io.arrow_files.segments import Segment
from daskem.io.byte_ranges import unchanged
from daskem.io.parquet.footers import open_reader_without_rows, read_footer
from daskem.io.parquet.row_groups import RowGroups
from daskem.io.paths import FilePath


def open_parquet_file(path: FilePath) -> ArrowFile:
    """Read a file's footer, and return what the client needs to know of it."""
    file = path.version()
    segments: list[Segment] = []
    with unchanged(file):
        for part, metadata in read_footer(file):
            reader = open_reader_without_rows(metadata)
            if not segments:
                schema = FileSchema.of(reader.schema_arrow)
                narrow_names = set(schema.wide_names)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            narrow_names = _narrow_columns(reader, groups, narrow_names)
            segments.append(Segment.of(RowGroups(file, part), [group.num_rows for group in groups]))
    return ArrowFile(label=path.label, schema=schema.with_narrow(narrow_names), segments=segments)


def read_schema(path: FilePath) -> pa.Schema:
    """Return the Arrow schema of a file, with its metadata."""
    _, metadata = next(read_footer(path.version()))
    return open_reader_without_rows(metadata).schema_arrow


def _narrow_columns(
    reader: pq.ParquetReader, groups: Collection[pq.RowGroupMetaData], names: Collection[str]
) -> set[str]:
    """Return those of some columns of integers whose statistics prove that float64 holds them."""
    return {
        path[0]
        for position, path in enumerate(reader.column_paths if names else ())
        if path[0] in names
        and all(_is_narrow_range(group.column(position).statistics) for group in groups)
    }


def _is_narrow_range(statistics: Any) -> bool:
    """Return whether the statistics of a column's chunk prove that float64 holds its integers."""
    if statistics is None:
        return False
    if not statistics.has_min_max:
        return bool(statistics.num_values == 0)
    try:
        return bool(-MIN_WIDE_INTEGER < statistics.min <= statistics.max < MIN_WIDE_INTEGER)
    except pa.ArrowException:  # Arrow cannot decode the statistics of some decimals
        return False

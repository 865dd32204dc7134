"""Open the files of an Arrow dataset on the workers, in the way that their format allows."""

import io
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from daskem.engine.retries import with_retries
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrow_datasets.sources import (
    Lines,
    RecordBatches,
    WholeFile,
    compression_of,
    open_ipc_fields,
)
from daskem.io.arrow_files.files import ArrowFile
from daskem.io.arrow_files.schemas import FileSchema
from daskem.io.arrow_files.segments import Segment
from daskem.io.byte_ranges import ByteRange, open_for_arrow, read_range, unchanged
from daskem.io.opening import FileWork, opening_errors
from daskem.io.parquet.files import open_parquet_file
from daskem.io.paths import FilePath

_TEXT_BLOCK_BYTES = 1 << 25  # take a worker some tenths of a second to parse
_MAX_HEADER_BYTES = 1 << 20  # as in Arrow, whose first block must hold the header


def open_files(
    paths: Sequence[FilePath], format: Any, schema: pa.Schema, work: FileWork
) -> list[ArrowFile]:
    """Open files in one of Arrow's formats. `schema` has the types in which text is parsed."""
    if isinstance(format, ds.ParquetFileFormat):
        return work.open(open_parquet_file, paths, "parquet")
    if isinstance(format, ds.IpcFileFormat):
        return work.open(_open_ipc_file, paths, "ipc")
    cut = partial(_cut_file, format=format, schema=schema)
    sources = work.open(cut, paths, format.default_extname)
    # Parsing is no wait, and each source takes much memory, so a task takes one at a time.
    all_sources = [source for of_file in sources for source in of_file]
    sizes = iter(replace(work, concurrency=1).map(_count_rows, all_sources, "count"))
    described = FileSchema.of(schema)
    return [
        ArrowFile(
            label=path.label,
            schema=described,
            segments=[Segment.of(source, [next(sizes)]) for source in of_file],
        )
        for path, of_file in zip(paths, sources, strict=True)
    ]


def _open_ipc_file(path: FilePath) -> ArrowFile:
    """Read an IPC file's schema, and its first column to count the rows in each record batch."""
    file = path.version()
    with open_for_arrow(file) as stream:
        schema = pa.ipc.open_file(stream).schema
        reader = open_ipc_fields(stream, [0])
        sizes = [len(reader.get_batch(index)) for index in range(reader.num_record_batches)]
    segment = Segment.of(RecordBatches(file), sizes)
    return ArrowFile(label=path.label, schema=FileSchema.of(schema), segments=[segment])


def _cut_file(path: FilePath, format: Any, schema: pa.Schema) -> list[Lines] | list[WholeFile]:
    """Cut a large file into ranges of lines, or leave a file whole if it cannot be cut."""
    file = path.version()
    can_be_cut = file.size > _TEXT_BLOCK_BYTES and _has_a_row_on_each_line(file, format)
    header = _read_header(file, format) if can_be_cut else None
    if header is None:
        return [WholeFile(file=file, format=format, schema=schema)]
    starts = range(0, file.size, _TEXT_BLOCK_BYTES)
    spans = (ByteRange(start, min(start + _TEXT_BLOCK_BYTES, file.size)) for start in starts)
    return [Lines(file=file, format=format, schema=schema, header=header, span=s) for s in spans]


def _has_a_row_on_each_line(file: FileVersion, format: Any) -> bool:
    """Return whether a file is plain text in which each line feed ends a row."""
    if compression_of(file.path) or not isinstance(format, ds.CsvFileFormat | ds.JsonFileFormat):
        return False
    options = format.default_fragment_scan_options
    if isinstance(format, ds.JsonFileFormat):
        return not options.parse_options.newlines_in_values
    is_one_byte = "\n".encode(options.read_options.encoding).removeprefix(BOM_UTF8) == b"\n"
    return is_one_byte and not format.parse_options.newlines_in_values


def _read_header(file: FileVersion, format: Any) -> bytes | None:
    """Return the lines above the rows of a text file, or None if it has too few line feeds."""
    with unchanged(file):
        lines = io.BytesIO(read_range(file, ByteRange(0, _MAX_HEADER_BYTES)))
    if isinstance(format, ds.CsvFileFormat):
        options = format.default_fragment_scan_options.read_options
        expects_names = not options.column_names and not options.autogenerate_column_names
        header = list(islice(lines, options.skip_rows))
        while expects_names and (line := lines.readline()):
            header.append(line)
            expects_names = not line.strip(b"\r\n")  # Arrow skips blank lines above the names
        header += islice(lines, options.skip_rows_after_names)
    else:
        header = []
    return b"".join(header) if lines.readline().endswith(b"\n") else None


def _count_rows(source: Lines | WholeFile) -> int:
    """Parse the only group of a source, and return its number of rows."""
    with opening_errors(source.file.label, source.format.default_extname):
        return len(with_retries(source.read, [0], []))

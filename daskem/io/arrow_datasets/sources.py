"""The groups of rows in the formats other than Parquet: record batches, lines and whole files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from fsspec.utils import read_block

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrow_files.segments import GroupSource
from daskem.io.byte_ranges import ByteRange, RangeFile, open_for_arrow, read_range, unchanged

_LINE_END_BYTES = 1 << 16  # in which fsspec looks for the end of a line at a time


@dataclass(frozen=True)
class HeldRows(GroupSource):
    """One record batch in memory, which is its only group."""

    batch: pa.RecordBatch

    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        return pa.Table.from_batches([self.batch.select(fields)])

    def __reduce__(self) -> tuple[Any, ...]:
        # A batch that is a slice of a table would take the whole table along.
        return HeldRows, (self.batch.take(np.arange(len(self.batch))),)


@dataclass(frozen=True)
class RecordBatches(GroupSource):
    """An IPC or Feather file, whose groups are its record batches."""

    file: FileVersion

    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        with open_for_arrow(self.file) as stream:
            schema = pa.ipc.open_file(stream).schema
            reader = open_ipc_fields(stream, sorted(map(schema.get_field_index, fields)))
            return pa.Table.from_batches(map(reader.get_batch, indexes))


def open_ipc_fields(stream: Any, positions: Sequence[int]) -> pa.ipc.RecordBatchFileReader:
    """Open an IPC file so that only the fields at these positions are read."""
    options = pa.ipc.IpcReadOptions(included_fields=list(positions), use_threads=False)
    return pa.ipc.open_file(stream, options=options)


@dataclass(frozen=True, kw_only=True)
class Lines(GroupSource):
    """One group of rows in a CSV or JSON file: the lines that start within a range of bytes."""

    file: FileVersion
    format: Any  # the dataset's, with its options
    schema: pa.Schema  # the dataset's, which says how values are parsed
    header: bytes  # the file's lines above its rows
    span: ByteRange

    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        stream = RangeFile(self.file)
        stop = min(self.span.stop + _LINE_END_BYTES, self.file.size)
        with unchanged(self.file):
            stream.prefetch([ByteRange(self.span.start, stop)])
            lines = read_block(stream, self.span.start, self.span.length, delimiter=b"\n")
        if not lines.strip():
            return self.schema.empty_table().select(fields)
        text = self.header + lines if self.span.start else lines
        fragment = self.format.make_fragment(pa.py_buffer(text))
        return fragment.to_table(self.schema, list(fields), use_threads=False)


@dataclass(frozen=True, kw_only=True)
class WholeFile(GroupSource):
    """A file that is one group of rows, since it is small or can only be read from its start."""

    file: FileVersion
    format: Any  # the dataset's, with its options
    schema: pa.Schema  # the dataset's, which says how values are parsed

    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        with unchanged(self.file):
            data = read_range(self.file, ByteRange(0, self.file.size))
        stream = pa.input_stream(pa.py_buffer(data), compression=compression_of(self.file.path))
        fragment = self.format.make_fragment(pa.py_buffer(stream.read()))
        return fragment.to_table(self.schema, list(fields), use_threads=False)


def compression_of(path: str) -> str | None:
    """Return the codec that Arrow takes a file of this name to be compressed with, or None."""
    try:
        return str(pa.Codec.detect(path).name)
    except (TypeError, ValueError):  # which of them depends on the release
        return None

"""Read the footer of a Parquet file in parts of bounded size, and keep the latest ones parsed.

A footer describes every column of every row group, so 20,000 row groups of 200 columns make one of
400 MB. Each part is a valid footer of its own, which lists only some of the row groups.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from xxhash import xxh3_64_intdigest
from zict import LRU

from daskem.errors import DataError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.byte_ranges import ByteRange, RangeFile
from daskem.io.parquet import thrift

_MAGIC = b"PAR1"
_ENCRYPTED_MAGIC = b"PARE"
_LENGTH_BYTES = 4  # a file ends in its footer, the footer's length and the magic
_TRAILER_BYTES = _LENGTH_BYTES + len(_MAGIC)

_FIRST_READ_BYTES = 1 << 12  # enough for a small file's footer, and no burden beside its rows
_PART_BYTES = 1 << 19  # Arrow parses so many in about 8 ms, into about 5 MB
_MAX_KEPT_BYTES = 6 * _PART_BYTES * max(CPU_COUNT, 2)  # before parsing: a few parts for each core
_N_LOCKS = 64  # so that threads seldom wait for a part other than their own

_kept: LRU[int, pq.FileMetaData] = LRU(
    _MAX_KEPT_BYTES, {}, weight=lambda digest, metadata: metadata.serialized_size
)
_locks = [threading.Lock() for _ in range(_N_LOCKS)]


@dataclass(frozen=True)
class FooterPart:
    """Where a file stores the footer for some of its row groups, or its whole footer."""

    #: The whole footer. Or else what precedes its list of row groups, some items, and what follows.
    ranges: Sequence[ByteRange]
    list_header: bytes  # that goes after the first range, for the shortened list
    digest: int  # of the part's bytes

    def load(self, file: FileVersion) -> pq.FileMetaData:
        """Return the parsed part. It is fetched unless this process still keeps it."""
        with _locks[self.digest % _N_LOCKS]:
            metadata = _kept.get(self.digest)
            if metadata is None:
                footer = _assemble(RangeFile(file), self.ranges, self.list_header)
                if xxh3_64_intdigest(footer) != self.digest:
                    raise file.changed_error()
                metadata = _kept[self.digest] = _parse(footer)
        return metadata


def read_footer(file: FileVersion) -> Iterator[tuple[FooterPart, pq.FileMetaData]]:
    """Yield each part of a file's footer in turn, with what Arrow makes of it."""
    stream = RangeFile(file)
    whole = _locate_footer(stream, file)
    if whole.length <= _PART_BYTES:
        layouts: Sequence[tuple[Sequence[ByteRange], bytes]] = [([whole], b"")]
    else:
        layouts = _split_footer(stream, whole)
    for ranges, list_header in layouts:
        footer = _assemble(stream, ranges, list_header)
        part = FooterPart(ranges, list_header, xxh3_64_intdigest(footer))
        metadata = _kept[part.digest] = _parse(footer)
        yield part, metadata


def _locate_footer(stream: RangeFile, file: FileVersion) -> ByteRange:
    """Read the end of a file, and return the range of its footer."""
    stop = file.size - _TRAILER_BYTES
    stream.prefetch([ByteRange(max(file.size - _FIRST_READ_BYTES, 0), file.size)])
    trailer = bytes(stream.view(ByteRange(max(stop, 0), file.size)))
    start = stop - int.from_bytes(trailer[:_LENGTH_BYTES], "little")
    if trailer.endswith(_ENCRYPTED_MAGIC):
        raise DataError(f"{file.label} is encrypted. Read an unencrypted copy.")
    if not trailer.endswith(_MAGIC) or start < len(_MAGIC):
        raise ValueError("it does not end as a Parquet file does")
    return ByteRange(start, stop)


def _split_footer(stream: RangeFile, whole: ByteRange) -> list[tuple[list[ByteRange], bytes]]:
    """Return the ranges and the list's header for each part of a large footer."""
    row_groups = thrift.find_row_groups(stream, whole)
    bounds = row_groups.bounds
    head = ByteRange(whole.start, row_groups.start)
    tail = ByteRange(bounds[-1], whole.stop)
    min_bytes = max(_PART_BYTES, head.length + tail.length)  # which every part repeats
    layouts = []
    first = 0
    for last, bound in enumerate(bounds):
        if bound - bounds[first] >= min_bytes or bound == tail.start:
            ranges = [head, ByteRange(bounds[first], bound), tail]
            layouts.append((ranges, thrift.list_header(last - first)))
            first = last
    return layouts


def _assemble(stream: RangeFile, ranges: Sequence[ByteRange], list_header: bytes) -> bytes:
    """Fetch the ranges of a part, and return the footer that they make with the list's header."""
    stream.prefetch(ranges)
    first, *rest = map(stream.view, ranges)
    return b"".join([first, list_header, *rest])


def _parse(footer: bytes) -> pq.FileMetaData:
    """Have Arrow parse a footer, as the end of a file without rows."""
    length = len(footer).to_bytes(_LENGTH_BYTES, "little")
    return open_reader(pa.BufferReader(b"".join([_MAGIC, footer, length, _MAGIC]))).metadata


def open_reader(
    source: object, metadata: pq.FileMetaData | None = None, buffer_size: int = 0
) -> pq.ParquetReader:
    """Open a Parquet file whose footer may be known. Its types are those of `pyarrow.dataset`."""
    reader = pq.ParquetReader()
    reader.open(source, metadata=metadata, buffer_size=buffer_size, pre_buffer=False)
    return reader


def open_reader_without_rows(metadata: pq.FileMetaData) -> pq.ParquetReader:
    """Return a reader that knows a file's columns, but cannot read them."""
    return open_reader(pa.BufferReader(b""), metadata)

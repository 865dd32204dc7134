"""Fetch exactly the wanted bytes of a file, with few requests that run at the same time.

A file that fsspec opens reads far ahead, by 50 MB on S3, which suits only a reader that wants all.
"""

import io
import os
import uuid
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
from fsspec.asyn import sync
from fsspec.implementations.cached import CachingFileSystem

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.cached_copies import update_cached_copy
from daskem.io.paths import call_concurrently

_MAX_WASTED_SHARE = 0.05  # of the wanted bytes, that may be spent on gaps in order to save requests
_MAX_GAP_BYTES = 1 << 20  # a longer gap takes about as long to download as a request takes
_PAGE_BYTES = 1 << 12  # a library reads headers and indexes a few bytes at a time
_MAX_KEPT_PAGES = 4096  # in a process: 16 MB, which hold the index of 300,000 chunks of HDF5


class ByteRange(NamedTuple):
    """The bytes of a file from `start` up to, but without, `stop`. Ranges sort by their starts."""

    start: int
    stop: int

    @property
    def length(self) -> int:
        """The number of bytes."""
        return self.stop - self.start


@contextmanager
def unchanged(file: FileVersion) -> Iterator[None]:
    """Raise `DataError` if this module's reads within the context found another version of a file.

    That takes no request on S3, which itself refuses to read another version.
    """
    try:
        yield
    except FileNotFoundError:  # it may just be out of a worker's reach
        raise
    except Exception:
        file.check()
        raise
    if not _is_on_s3(file):
        file.check()


def read_range(file: FileVersion, wanted: ByteRange) -> bytes:
    """Return some bytes of a file, from one request. The file's end may cut them short."""
    wanted = ByteRange(wanted.start, min(wanted.stop, file.size))
    if wanted.length <= 0:
        return b""
    if _is_on_s3(file):
        return bytes(sync(file.fs.loop, _read_version_from_s3, file, wanted))
    update_cached_copy(file)
    data: bytes = file.fs.cat_file(file.path, start=wanted.start, end=wanted.stop)
    if len(data) < wanted.length:  # which a reader of text would take for the file's end
        raise OSError(f"only {len(data):,} of {wanted.length:,} bytes arrived")
    # A web server without ranges sends the whole file.
    return data[wanted.start : wanted.stop] if len(data) > wanted.length else data


def read_ranges(file: FileVersion, ranges: Sequence[ByteRange]) -> list[bytes]:
    """Return the bytes of each range of a file, with several requests under way at once."""
    # Behind a cache, each request would start to download the whole file.
    is_waiting = not file.is_local and not isinstance(file.fs, CachingFileSystem)
    return call_concurrently(partial(read_range, file), ranges, is_waiting=is_waiting)


def coalesce(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Return fewer ranges that cover these, which must not overlap. Join the smallest gaps."""
    ranges = sorted(ranges)
    gaps = [after.start - before.stop for before, after in pairwise(ranges)]
    spare_bytes = _MAX_WASTED_SHARE * sum(wanted.length for wanted in ranges)
    is_joined = [False] * len(gaps)
    for position in sorted(range(len(gaps)), key=gaps.__getitem__):
        if gaps[position] > min(spare_bytes, _MAX_GAP_BYTES):
            break
        spare_bytes -= gaps[position]
        is_joined[position] = True
    joined = ranges[:1]
    for wanted, continues in zip(ranges[1:], is_joined, strict=True):
        start = joined.pop().start if continues else wanted.start
        joined.append(ByteRange(start, wanted.stop))
    return joined


@contextmanager
def open_for_arrow(file: FileVersion) -> Iterator[Any]:
    """Yield a file for Arrow to seek and read in, and raise if it has changed meanwhile."""
    with unchanged(file), pa.OSFile(file.path) if file.is_local else RangeFile(file) as stream:
        yield stream


class RangeFile(io.RawIOBase):
    """A file object for a library that seeks and reads, which fetches only what is asked for.

    Bytes that are known to be wanted can be fetched together, by `prefetch`. Tiny reads of others
    fetch whole pages, which the process keeps for all file objects with the same `cache_key`.
    """

    def __init__(self, file: FileVersion, cache_key: str | None = None) -> None:
        self._file = file
        self._cache_key = cache_key or uuid.uuid4().hex
        self._position = 0
        self._held_ranges: list[ByteRange] = []
        self._held_bytes: list[bytes] = []

    def prefetch(self, ranges: Sequence[ByteRange]) -> None:
        """Fetch these ranges and hold them in place of earlier ones, unless all are held."""
        if any(self._find_held(wanted) is None for wanted in ranges):
            self._held_ranges, self._held_bytes = [], []
            joined = coalesce(ranges)
            self._held_ranges, self._held_bytes = joined, read_ranges(self._file, joined)

    def view(self, wanted: ByteRange) -> memoryview:
        """Return some bytes of the file, without copying those that are held."""
        if (held := self._find_held(wanted)) is not None:
            return held
        if wanted.length >= _PAGE_BYTES:
            return memoryview(read_range(self._file, wanted))
        first_page, offset = divmod(wanted.start, _PAGE_BYTES)
        numbers = range(first_page, (wanted.stop - 1) // _PAGE_BYTES + 1)
        pages = b"".join(_read_page(self._file, self._cache_key, number) for number in numbers)
        return memoryview(pages)[offset : offset + wanted.length]

    def _find_held(self, wanted: ByteRange) -> memoryview | None:
        """Return some bytes of the file if they were prefetched, and else None."""
        position = bisect_right(self._held_ranges, wanted.start, key=lambda held: held.start) - 1
        if position < 0 or self._held_ranges[position].stop < wanted.stop:
            return None
        offset = wanted.start - self._held_ranges[position].start
        return memoryview(self._held_bytes[position])[offset : offset + wanted.length]

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else self._position + size
        data = bytes(self.view(ByteRange(self._position, stop)))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@lru_cache(_MAX_KEPT_PAGES)
def _read_page(file: FileVersion, cache_key: str, number: int) -> bytes:
    """Return one page of a file. The key tells apart the versions that a store may not."""
    return read_range(file, ByteRange(number * _PAGE_BYTES, (number + 1) * _PAGE_BYTES))


def _is_on_s3(file: FileVersion) -> bool:
    """Return whether s3fs reads a file, with no cache in between, and its ETag is known."""
    return hasattr(type(file.fs), "call_s3") and isinstance(file.mark, str)


async def _read_version_from_s3(file: FileVersion, wanted: ByteRange) -> Any:
    """Read a range on the condition that the ETag is the same, which `cat_file` cannot ask for."""
    bucket, key, version_id = file.fs.split_path(file.path)
    request = {
        "Bucket": bucket,
        "Key": key,
        "Range": f"bytes={wanted.start}-{wanted.stop - 1}",
        "IfMatch": file.mark,
    }
    if version_id:
        request["VersionId"] = version_id
    response = await file.fs._call_s3("get_object", **request, **file.fs.req_kw)
    try:
        return await response["Body"].read()
    finally:
        response["Body"].close()

"""Read a file that can only be read from its start, and serve its ranges from a private copy.

Tasks take a file's blocks in any order. Without the copy, each would decompress all that is above
its block. With it, each process decompresses the file once.
"""

import codecs
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import dask
import pyarrow as pa
from fsspec.utils import infer_compression

from daskem.errors import DataError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.cached_copies import update_cached_copy
from daskem.io.paths import FilePath

_READ_BYTES = 1 << 20  # few enough that little is decompressed in vain
_MAX_MEMORY_BYTES = 1 << 24  # of a copy, so that a file of a block or two needs no disk
_IDLE_SECONDS = 30  # a copy outlasts the pause between two passes, but not the job


@dataclass(frozen=True, kw_only=True)
class TextStream:
    """A file with the way to turn its bytes into UTF-8."""

    version: FileVersion
    compression: str | None  # as fsspec names it
    encoding: str
    key: str  # tells its copies from those of any other file, or of the same opened again

    def read(self) -> Iterator[bytes]:
        """Yield the whole text as UTF-8, a little at a time."""
        is_zstd = self.compression == "zstd"  # which Arrow has built in, and fsspec has not
        options = {"block_size": 0} if is_on_web(self.version) else {}  # asks for no ranges
        compression = None if is_zstd else self.compression
        self.version.fs.invalidate_cache(self.version.path)  # a listing may be out of date
        update_cached_copy(self.version)
        with self.version.fs.open(self.version.path, compression=compression, **options) as file:
            stream = pa.CompressedInputStream(file, "zstd") if is_zstd else file
            parts = iter(partial(stream.read, _READ_BYTES), b"")
            if self.encoding == "utf-8":
                yield from parts
            else:
                yield from map(str.encode, codecs.iterdecode(parts, self.encoding))


def compression_of(path: FilePath) -> str | None:
    """Return the name of the compression that a file's suffix stands for, if any."""
    return "zstd" if path.suffix == ".zst" else infer_compression(path.name)


def is_on_web(version: FileVersion) -> bool:
    """Return whether a file comes from a web server, with no cache in front of it."""
    return "http" in type(version.fs).protocol


class _Copy:
    """As much of a stream's text as has been asked for, in a temporary file without a name."""

    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        self._parts: Iterator[bytes] | None = None
        self._n_bytes = 0
        self._lock = threading.Lock()
        folder = dask.config.get("temporary-directory", None)
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def read(self, start: int, n_bytes: int) -> bytes:
        """Return this many bytes from an offset, or fewer if the text ends."""
        with self._lock:
            try:
                self._extend(start + n_bytes)
            except BaseException:  # a stream that has failed would seem to have ended
                self._parts = None
                self._n_bytes = 0
                raise
            self._file.seek(start)
            return self._file.read(n_bytes)

    def _extend(self, stop: int) -> None:
        """Copy the stream up to an offset, or to its end."""
        self._parts = self._parts or self._stream.read()
        self._file.seek(self._n_bytes)
        while self._n_bytes < stop and (part := next(self._parts, None)) is not None:
            try:
                self._n_bytes += self._file.write(part)
            except OSError as error:
                raise DataError(
                    f"Cannot keep the text of {self._stream.version.label} in a temporary file "
                    f"({error}). Set DASK_TEMPORARY_DIRECTORY to a folder with more room."
                ) from error


@dataclass(frozen=True)
class _Hold:
    """Keeps the copy that a thread read last, until the timer lets go of it."""

    copy: _Copy
    timer: threading.Timer


# A forked child must not share the position in a file, so the key has the id of the process too.
_copies = weakref.WeakValueDictionary[tuple[str, int], _Copy]()
_holds: dict[int, _Hold] = {}  # by the id of a thread


def read_from_copy(stream: TextStream, start: int, n_bytes: int) -> bytes:
    """Return some bytes of a stream's text, from this process's copy of it.

    The copy is deleted once each thread that read it has turned to another file, or has been idle.
    """
    key = stream.key, os.getpid()
    copy = _copies.get(key) or _copies.setdefault(key, _Copy(stream))
    thread = threading.get_ident()
    if earlier := _holds.pop(thread, None):
        earlier.timer.cancel()
    data = copy.read(start, n_bytes)
    timer = threading.Timer(_IDLE_SECONDS, _holds.pop, [thread, None])
    timer.daemon = True
    _holds[thread] = _Hold(copy, timer)
    timer.start()
    return data

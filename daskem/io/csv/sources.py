"""Where the bytes of a text file come from: memory, ranges of the file, or a stream."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.byte_ranges import ByteRange, read_range, unchanged
from daskem.io.csv.streams import TextStream, compression_of, is_on_web, read_from_copy
from daskem.io.paths import FilePath

# In these, the bytes of separators, quotes and line ends are never part of another character.
_DIVISIBLE_ENCODINGS = re.compile(r"utf-8|ascii|cp(125\d|437|85\d)|(iso8859|koi8|mac)-.*")


class TextSource(ABC):
    """The bytes of a text file, uncompressed, in an encoding that can be cut at any line end."""

    #: What messages call the file.
    label: str
    #: That of the bytes which `read` returns.
    encoding: str

    @property
    def stored_encoding(self) -> str:
        """The encoding that the file itself is said to have."""
        return self.encoding

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of bytes, or None if they are found only by reading from the start."""

    @abstractmethod
    def read(self, start: int, n_bytes: int) -> bytes:
        """Return this many bytes from an offset, or fewer if the file ends."""

    @abstractmethod
    def unchanged(self) -> AbstractContextManager[None]:
        """Return a context that raises if the reads in it found another version of the file."""

    @abstractmethod
    def load(self, max_bytes: int) -> "LoadedText | None":
        """Return all the bytes in memory, or None if there are over `max_bytes`."""

    def narrow(self, start: int, stop: int) -> "TextSource":
        """Return a source that has at least the bytes between two offsets, and is cheap to send."""
        return self


@dataclass(frozen=True, kw_only=True, repr=False)
class LoadedText(TextSource):
    """Bytes in memory, which travel to the workers in the graph."""

    label: str
    encoding: str
    data: bytes
    offset: int = 0  # of the data in the file

    @property
    def size(self) -> int:
        return self.offset + len(self.data)

    def read(self, start: int, n_bytes: int) -> bytes:
        return self.data[start - self.offset : start - self.offset + n_bytes]

    def unchanged(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self, max_bytes: int) -> "LoadedText | None":
        return self if len(self.data) <= max_bytes else None

    def narrow(self, start: int, stop: int) -> TextSource:
        return replace(self, data=self.read(start, stop - start), offset=start)


@dataclass(frozen=True, kw_only=True)
class RangedText(TextSource):
    """A file of which any worker can fetch any range."""

    label: str
    encoding: str
    version: FileVersion

    @property
    def size(self) -> int:
        return self.version.size

    def read(self, start: int, n_bytes: int) -> bytes:
        return read_range(self.version, ByteRange(start, start + n_bytes))

    def unchanged(self) -> AbstractContextManager[None]:
        return unchanged(self.version)

    def load(self, max_bytes: int) -> LoadedText | None:
        if self.size > max_bytes:
            return None
        return LoadedText(label=self.label, encoding=self.encoding, data=self.read(0, self.size))


@dataclass(frozen=True, kw_only=True)
class StreamedText(TextSource):
    """A file that can only be read from its start, such as a compressed one."""

    label: str
    encoding: str = "utf-8"
    stream: TextStream

    @property
    def stored_encoding(self) -> str:
        return self.stream.encoding

    @property
    def size(self) -> None:
        return None

    def read(self, start: int, n_bytes: int) -> bytes:
        return read_from_copy(self.stream, start, n_bytes)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:  # it may just be out of a worker's reach
            raise
        except Exception:
            self.stream.version.check()
            raise
        self.stream.version.check()

    def load(self, max_bytes: int) -> LoadedText | None:
        if (self.stream.version.size or 0) > max_bytes:
            return None
        data = bytearray()
        for more in self.stream.read():
            data += more
            if len(data) > max_bytes:
                return None
        return LoadedText(label=self.label, encoding=self.encoding, data=bytes(data))


def open_source(path: FilePath, encoding: str) -> TextSource:
    """Return the source of the present version of a file, which is in this encoding."""
    version = path.version()
    compression = compression_of(path)
    if not compression and _DIVISIBLE_ENCODINGS.fullmatch(encoding) and _has_ranges(version):
        return RangedText(label=path.label, encoding=encoding, version=version)
    stream = TextStream(
        version=version, compression=compression, encoding=encoding, key=uuid.uuid4().hex
    )
    return StreamedText(label=path.label, stream=stream)


def _has_ranges(version: FileVersion) -> bool:
    """Return whether a file's store gives ranges of its bytes, as some web servers do not."""
    if not is_on_web(version):
        return True
    if not version.size:
        return False
    with version.fs.open(version.path, cache_type="none", size=version.size) as file:
        file.seek(1)
        try:
            file.read(1)
        except ValueError:  # as fsspec refuses the whole file in place of a range
            return False
    return True

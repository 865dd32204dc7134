"""Notice a file that is replaced between the time it is opened and the time a task reads it."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fsspec.implementations.local import LocalFileSystem

from daskem.errors import DataError

# What file systems call the fact that changes with a file's content, the most reliable first.
_VERSION_KEYS = "ETag", "etag", "mtime", "Last-Modified", "created"

# A local file is hashed by this many evenly spaced pages, which cost little more than opening it.
_N_PAGES = 16
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class FileVersion:
    """The size and the modification time, or the ETag, that a file had when it was opened.

    A worker's own copy of a local file has another time, so there a sample of its bytes decides.
    """

    fs: Any
    path: str = field(repr=False)  # a URL may hold credentials
    label: str  # what messages call the file
    size: int  # in bytes
    mark: Any  # its ETag or its time, which changes with its content
    sample_hash: bytes | None = None  # of a local file

    @classmethod
    def of(cls, fs: Any, path: str, label: str) -> Self:
        """Record the present version of the file at a path of one of fsspec's file systems."""
        size, mark = _size_and_mark(fs, path)
        sample_hash = _hash_sample(path) if isinstance(fs, LocalFileSystem) else None
        return cls(fs, path, label, size=size, mark=mark, sample_hash=sample_hash)

    @property
    def is_local(self) -> bool:
        """Whether the file is on a local disk, with no cache in front of it."""
        return isinstance(self.fs, LocalFileSystem)

    def check(self) -> None:
        """Raise if the file has changed. Call this after a read, so that it covers the read."""
        try:
            is_unchanged = _size_and_mark(self.fs, self.path) == (self.size, self.mark)
            if not is_unchanged and self.sample_hash is not None:
                is_unchanged = _hash_sample(self.path) == self.sample_hash
        except FileNotFoundError:
            is_unchanged = False
        if not is_unchanged:
            raise self.changed_error()

    def changed_error(self) -> DataError:
        """Return the error which says that the file is no longer this version."""
        return DataError(
            f"{self.label} has changed since it was opened. Open it again, and compute lazy "
            "results before you replace their input."
        )


def _hash_sample(path: str) -> bytes:
    """Hash a file's size and some of its pages, among which are the first and the last."""
    size = Path(path).stat().st_size
    last_start = max(size - _PAGE_BYTES, 0)
    digest = hashlib.sha256(str(size).encode())
    with Path(path).open("rb", buffering=0) as file:
        for page in range(_N_PAGES):
            file.seek(last_start * page // (_N_PAGES - 1))
            digest.update(file.read(_PAGE_BYTES))
    return digest.digest()


def _size_and_mark(fs: Any, path: str) -> tuple[Any, Any]:
    """Return a file's size, and the most reliable sign of its content that its system gives."""
    fs.invalidate_cache(path)  # an earlier listing may be out of date
    info = fs.info(path)
    return info.get("size"), next((info[key] for key in _VERSION_KEYS if info.get(key)), None)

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
    stamp: tuple[Any, Any]  # its size, and its time or ETag
    sample_hash: bytes | None  # of a local file

    @classmethod
    def of(cls, fs: Any, path: str, label: str) -> Self:
        """Record the present version of the file at a path of one of fsspec's file systems."""
        stamp = _stamp(fs, path)
        sample_hash = _hash_sample(path) if isinstance(fs, LocalFileSystem) else None
        return cls(fs, path, label, stamp=stamp, sample_hash=sample_hash)

    def check(self) -> None:
        """Raise if the file has changed. Call this after a read, so that it covers the read."""
        self.fs.invalidate_cache(self.path)
        try:
            is_unchanged = _stamp(self.fs, self.path) == self.stamp
            if not is_unchanged and self.sample_hash is not None:
                is_unchanged = _hash_sample(self.path) == self.sample_hash
        except FileNotFoundError:
            is_unchanged = False
        if not is_unchanged:
            raise DataError(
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


def _stamp(fs: Any, path: str) -> tuple[Any, Any]:
    """Return a file's size, and the most reliable sign of its content that its system gives."""
    info = fs.info(path)
    return info.get("size"), next((info[key] for key in _VERSION_KEYS if info.get(key)), None)

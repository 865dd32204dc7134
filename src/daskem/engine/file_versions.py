"""Notice a file that is replaced between the time it is opened and the time a task reads it."""

from dataclasses import dataclass, field
from typing import Any, Self

from daskem.errors import DataError

# What file systems call the fact that changes with a file's content, the most reliable first.
_VERSION_KEYS = "ETag", "etag", "mtime", "Last-Modified", "created"


@dataclass(frozen=True)
class FileVersion:
    """The size and the modification time, or the ETag, that a file had when it was opened."""

    fs: Any
    path: str = field(repr=False)  # a URL may hold credentials
    label: str
    stamp: tuple[Any, Any]

    @classmethod
    def of(cls, fs: Any, path: str, label: str) -> Self:
        return cls(fs, path, label, _stamp(fs, path))

    def check(self) -> None:
        """Raise if the file has changed. Call this after a read, so that it covers the read."""
        self.fs.invalidate_cache(self.path)
        try:
            unchanged = _stamp(self.fs, self.path) == self.stamp
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise DataError(
                f"{self.label} has changed since it was opened. Open it again, and compute lazy "
                "results before you replace their input."
            )


def _stamp(fs: Any, path: str) -> tuple[Any, Any]:
    info = fs.info(path)
    return info.get("size"), next((info[key] for key in _VERSION_KEYS if info.get(key)), None)

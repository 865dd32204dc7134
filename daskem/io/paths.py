"""Where a file is: a local path, or a URL of any file system that fsspec knows."""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

import fsspec
from fsspec.implementations.cached import CachingFileSystem, SimpleCacheFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from daskem.errors import ArgumentError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.redaction import redacted_errors, remember_secrets, without_credentials

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A path or a URL as a user gives it.
Location: TypeAlias = str | os.PathLike[str]

#: A request to a remote store is mostly a wait, so this many threads make requests at once.
MAX_CONCURRENT_REQUESTS = 16


@dataclass(frozen=True, repr=False)
class FilePath:
    """A file, a folder or a glob on one of fsspec's file systems. It prints no credentials."""

    fs: Any
    path: str  # absolute, within `fs`
    label: str  # what messages call it: as the user wrote it, less any credentials
    # What the listing that found the file said of it, which saves a request for each file.
    listed_size: int | None = field(default=None, compare=False)
    listed_etag: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if ":/" in self.label:
            object.__setattr__(self, "label", without_credentials(self.label))

    @classmethod
    @redacted_errors()
    def of(cls, location: "Location | Self", options: Mapping[str, Any] | None = None) -> Self:
        """Parse a path or a URL. `options` are fsspec's storage options."""
        if isinstance(location, cls):
            return location
        text = str(os.fspath(location)) if isinstance(location, str | os.PathLike) else ""
        if not text:
            raise ArgumentError(f"A path or URL is needed, but got {location!r}.")
        remember_secrets(text, options)
        if "://" not in text and not text.startswith("simplecache::"):
            fs = LocalFileSystem()
            return cls(fs, posixpath.normpath(fs._strip_protocol(text)), text)
        label = without_credentials(text)
        try:
            fs, path = fsspec.url_to_fs(text, **(options or {}))
        except (ImportError, ValueError) as error:
            raise ArgumentError(
                f"Cannot open {label}: {error}. For S3, install daskem[s3]."
            ) from None
        fs.invalidate_cache()
        return cls(fs, path.rstrip("/"), label)

    def __str__(self) -> str:
        return self.label

    def __repr__(self) -> str:
        return f"FilePath({self.label!r})"

    def __truediv__(self, name: str) -> "FilePath":
        return FilePath(self.fs, posixpath.join(self.path, name), posixpath.join(self.label, name))

    @property
    def is_local(self) -> bool:
        """Whether the path is on a local disk, with no cache in front of it."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def url(self) -> str:
        """The path if it is local, and otherwise the full URL, which may hold credentials."""
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        """The last part of the path, without the query of a URL."""
        return posixpath.basename(self.path if self.is_local else without_credentials(self.url))

    @property
    def suffix(self) -> str:
        """The name's last extension in lower case, such as ".csv"."""
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> "FilePath":
        """The folder that holds this path."""
        label = posixpath.dirname(self.label.rstrip("/")) or "."
        return FilePath(self.fs, posixpath.dirname(self.path), label)

    def with_path(self, path: str, info: Mapping[str, Any] | None = None) -> "FilePath":
        """Return another absolute path on the same file system, with its `info` from a listing."""
        label = path if self.is_local else self.fs.unstrip_protocol(path)
        info = info or {}
        return FilePath(
            self.fs, path, label, listed_size=info.get("size"), listed_etag=info.get("ETag")
        )

    def resolve(self) -> "FilePath":
        """Return the file itself, behind any link or any cache such as `simplecache::`."""
        if isinstance(self.fs, CachingFileSystem):
            return FilePath(self.fs.fs, self.path, self.label).resolve()
        if self.is_local:
            return FilePath(self.fs, os.path.realpath(self.path), self.label)
        return self

    def drop_cached_copies(self) -> None:
        """Delete what `simplecache::` keeps of the files here, since it never looks for changes."""
        if isinstance(self.fs, SimpleCacheFileSystem):
            for path in self.resolve().fs.find(self.path):
                if copy := self.fs._check_file(path):
                    Path(copy).unlink()

    def contains(self, other: "FilePath") -> bool:
        """Return whether `other` is this path or lies within it. Neither is taken as a glob."""
        folder = self._resolved_url().rstrip("/")
        return f"{other._resolved_url()}/".startswith(f"{folder}/")

    def is_glob_matching(self, other: "FilePath") -> bool:
        """Return whether this path is a glob that matches `other` or a folder above it."""
        url = self._resolved_url()
        if not glob.has_magic(url) or self.exists():
            return False
        pattern = re.compile(glob_translate(url))
        parts = other._resolved_url().split("/")
        return any(pattern.match("/".join(parts[: n + 1])) for n in range(len(parts)))

    def _resolved_url(self) -> str:
        """Return a URL with its protocol, which is the same however a link spells the file."""
        return str(self.fs.unstrip_protocol(self.resolve().path))

    @redacted_errors()
    def exists(self) -> bool:
        """Return whether a file or a folder has exactly this name."""
        return bool(self.fs.exists(self.path))

    @redacted_errors()
    def is_dir(self) -> bool:
        """Return whether this is a folder."""
        return bool(self.fs.isdir(self.path))

    def size(self) -> int:
        """Return the number of bytes in the file."""
        return int(self.fs.size(self.path)) if self.listed_size is None else self.listed_size

    def version(self) -> FileVersion:
        """Return the version that the file had when it was listed, or else has now."""
        if self.listed_etag is None:
            return FileVersion.of(self.fs, self.path, self.label)
        return FileVersion(self.fs, self.path, self.label, size=self.size(), mark=self.listed_etag)

    def is_zarr(self) -> bool:
        """Return whether this is a folder with the metadata of a Zarr array or group."""
        return any((self / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))

    @redacted_errors()
    def open(self, mode: str = "rb", **options: Any) -> Any:
        """Open the file, with the options of fsspec's `open`."""
        return self.fs.open(self.path, mode, **options)


def call_concurrently(
    function: Callable[[Item], Result], items: Sequence[Item], *, is_waiting: bool
) -> list[Result]:
    """Return a function's result for each item, from threads if it `is_waiting` for a store."""
    if len(items) < 2 or not is_waiting:
        return list(map(function, items))
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(function, items))

"""Where a file is: a local path, or a URL of any file system that fsspec knows."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import fsspec
from fsspec.implementations.cached import CachingFileSystem, SimpleCacheFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from daskem.errors import ArgumentError
from daskem.redaction import redacted_errors, remember_secrets, without_credentials

Location: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class FilePath:
    fs: Any
    path: str  # absolute, within `fs`
    label: str  # as the user wrote it, less any credentials

    def __post_init__(self) -> None:
        if ":/" in self.label:
            object.__setattr__(self, "label", without_credentials(self.label))

    @classmethod
    @redacted_errors()
    def of(cls, location: "Location | Self", options: Mapping[str, Any] | None = None) -> Self:
        if isinstance(location, cls):
            return location
        if not isinstance(location, str | os.PathLike) or not (text := str(os.fspath(location))):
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
        return f"Place({self.label!r})"

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        url = self.path if self.local else without_credentials(self.fs.unstrip_protocol(self.path))
        return posixpath.basename(url)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> "FilePath":
        label = posixpath.dirname(self.label.rstrip("/")) or "."
        return FilePath(self.fs, posixpath.dirname(self.path), label)

    def __truediv__(self, name: str) -> "FilePath":
        return FilePath(self.fs, posixpath.join(self.path, name), posixpath.join(self.label, name))

    def at(self, path: str) -> "FilePath":
        """Return another place of the same file system."""
        return FilePath(self.fs, path, path if self.local else self.fs.unstrip_protocol(path))

    def resolved(self) -> "FilePath":
        """Return the file itself, behind any link or cache such as `simplecache::`."""
        if isinstance(self.fs, CachingFileSystem):
            return FilePath(self.fs.fs, self.path, self.label).resolved()
        return FilePath(self.fs, os.path.realpath(self.path), self.label) if self.local else self

    def drop_cached_copies(self) -> None:
        """Delete what `simplecache::` keeps of the files here, since it never looks for changes."""
        if isinstance(self.fs, SimpleCacheFileSystem):
            for path in self.resolved().fs.find(self.path):
                if copy := self.fs._check_file(path):
                    Path(copy).unlink()

    def holds(self, other: "FilePath") -> bool:
        """Whether the other is this place, or lies within it. Neither name is taken as a glob."""
        return f"{other._url()}/".startswith(f"{self._url().rstrip('/')}/")

    def matches(self, other: "FilePath") -> bool:
        """Whether this place is a glob, and the other is one of its matches or lies within one."""
        if not glob.has_magic(self._url()) or self.exists():
            return False
        parts = other._url().split("/")
        above = ("/".join(parts[: n + 1]) for n in range(len(parts)))
        return any(map(re.compile(glob_translate(self._url())).match, above))

    def _url(self) -> str:
        return str(self.fs.unstrip_protocol(self.resolved().path))

    @redacted_errors()
    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    @redacted_errors()
    def is_dir(self) -> bool:
        return bool(self.fs.isdir(self.path))

    @redacted_errors()
    def open(self, mode: str = "rb", **options: Any) -> Any:
        return self.fs.open(self.path, mode, **options)

    def zarr_store(self, read_only: bool = True) -> Any:
        from zarr.storage import FsspecStore, LocalStore

        from daskem.io.cached_store import cached_store

        if self.local:
            return LocalStore(self.path, read_only=read_only)
        if isinstance(self.fs, CachingFileSystem):  # no single URL leads through it
            return cached_store(self.fs, self.path, read_only)
        url = self.fs.unstrip_protocol(self.path)
        return FsspecStore.from_url(url, self.fs.storage_options, read_only)

    def is_zarr(self) -> bool:
        return any((self / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))

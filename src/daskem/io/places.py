"""Where a file is: a local path, or a URL of any file system that fsspec knows."""

import glob
import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from daskem.errors import ArgumentError

Location: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Place:
    fs: Any
    path: str  # absolute, within `fs`
    label: str  # as the user wrote it, less any credentials

    @classmethod
    def of(cls, location: "Location | Self", options: Mapping[str, Any] | None = None) -> Self:
        if isinstance(location, cls):
            return location
        if not isinstance(location, str | os.PathLike) or not (text := str(os.fspath(location))):
            raise ArgumentError(f"A path or URL is needed, but got {location!r}.")
        if "://" not in text:
            fs = LocalFileSystem()
            return cls(fs, posixpath.normpath(fs._strip_protocol(text)), text)
        label = re.sub(r"(?<=://)[^/]*@|\?[^/=]*=.*", "", text)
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

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path).partition("?")[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> "Place":
        label = posixpath.dirname(self.label.rstrip("/")) or "."
        return Place(self.fs, posixpath.dirname(self.path), label)

    def __truediv__(self, name: str) -> "Place":
        return Place(self.fs, posixpath.join(self.path, name), posixpath.join(self.label, name))

    def at(self, path: str) -> "Place":
        """Return another place of the same file system."""
        return Place(self.fs, path, path if self.local else self.fs.unstrip_protocol(path))

    def resolved(self) -> "Place":
        return Place(self.fs, os.path.realpath(self.path), self.label) if self.local else self

    def holds(self, other: "Place") -> bool:
        """Whether the other is this place, or lies within it or within a match of its glob."""
        outer, inner = (each.fs.unstrip_protocol(each.resolved().path) for each in (self, other))
        if glob.has_magic(outer) and not self.exists():
            parts = inner.split("/")
            above = ("/".join(parts[: n + 1]) for n in range(len(parts)))
            if any(map(re.compile(glob_translate(outer)).match, above)):
                return True
        return f"{inner}/".startswith(f"{outer.rstrip('/')}/")

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_dir(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def open(self, mode: str = "rb", **options: Any) -> Any:
        return self.fs.open(self.path, mode, **options)

    def zarr_store(self, read_only: bool = True) -> Any:
        from zarr.storage import FsspecStore, LocalStore

        if self.local:
            return LocalStore(self.path, read_only=read_only)
        url = self.fs.unstrip_protocol(self.path)
        return FsspecStore.from_url(url, self.fs.storage_options, read_only)

    def is_zarr(self) -> bool:
        return any((self / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))

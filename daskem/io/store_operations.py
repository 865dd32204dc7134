"""List, write, move and remove files, in the same way on every one of fsspec's file systems.

fsspec's `rm`, `copy` and `mv` take a name such as `run[1].zarr` for a glob. Nothing here does.
"""

import copy
import errno
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from daskem.engine.maps.items import map_items
from daskem.engine.retries import with_retries
from daskem.io.paths import MAX_CONCURRENT_REQUESTS, FilePath

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_KEYS_PER_DELETE = 1000  # which is all that S3 takes in one request


@dataclass(frozen=True)
class FolderListing:
    """The names of what lies directly in a folder, in sorted order."""

    files: list[str]
    folders: list[str]


def has_folders(fs: Any) -> bool:
    """Return whether a file system has real folders.

    An object store has none, and asking it to make one could make a mistyped bucket.
    """
    return not fs.async_impl


def for_this_thread(path: FilePath) -> FilePath:
    """Return a path with a connection of this thread's own, if its store cannot share one."""
    if path.is_local or path.fs.async_impl:
        return path
    return replace(path, fs=copy.copy(path.fs))  # fsspec keeps one instance for each thread


def request_each(
    fs: Any, request: Callable[[Item], Result], items: Sequence[Item], *, on_workers: bool = False
) -> list[Result]:
    """Make a request for each item, from this process or `on_workers`, and return the answers.

    Only an asynchronous file system takes several requests at once.
    """
    concurrency = MAX_CONCURRENT_REQUESTS if fs.async_impl else 1
    return map_items(request, items, label="files", is_tiny=not on_workers, concurrency=concurrency)


def list_folder(folder: FilePath) -> FolderListing:
    """Return what a folder holds now, and not what fsspec remembers. An absent one is empty."""
    folder.fs.invalidate_cache()
    try:
        entries = folder.fs.ls(folder.path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        entries = []
    listing = FolderListing(files=[], folders=[])
    for entry in sorted(entries, key=lambda entry: entry["name"]):
        path = entry["name"].rstrip("/")
        if path != folder.path:  # S3 lists the empty key that stands for the folder itself
            names = listing.folders if entry["type"] == "directory" else listing.files
            names.append(path.rpartition("/")[2])
    return listing


def list_tree(folder: FilePath) -> FolderListing:
    """Return the relative paths of all that lies in a folder now, at any depth."""
    fs = folder.fs
    fs.invalidate_cache()
    entries = with_retries(lambda: fs.find(folder.path, withdirs=has_folders(fs), detail=True))
    listing = FolderListing(files=[], folders=[])
    for path, entry in sorted(entries.items()):
        if path.startswith(f"{folder.path}/"):
            is_folder = entry["type"] == "directory" and not entry.get("islink")
            names = listing.folders if is_folder and has_folders(fs) else listing.files
            names.append(path.removeprefix(f"{folder.path}/"))
    return listing


def make_folder(folder: FilePath) -> None:
    """Make a folder and those above it, if they are absent and the store has real folders."""
    if has_folders(folder.fs):
        folder.fs.makedirs(folder.path, exist_ok=True)


def move_file(source: FilePath, target: FilePath) -> None:
    """Rename or copy a file to `target`. The source may stay, for the caller to remove."""
    if target.is_local:
        try:
            Path(source.path).replace(target.path)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            shutil.copy(source.path, target.path)  # a partition may lie on another disk
        return
    try:
        target.fs.cp_file(source.path, target.path)
    except NotImplementedError:  # FTP, SFTP and SMB cannot copy; their `mv` is a plain rename
        target.fs.mv(source.path, target.path)


def remove_file(path: FilePath) -> None:
    """Remove a file, if it exists."""
    try:
        path.fs.rm_file(path.path)
    except Exception:  # each store has its own error for a file that is absent
        if path.exists():
            raise


def remove_files(folder: FilePath, names: Iterable[str]) -> None:
    """Remove the files that have these paths within a folder, if they exist."""
    fs = folder.fs
    names = list(names)
    if hasattr(fs, "call_s3"):
        starts = range(0, len(names), _MAX_KEYS_PER_DELETE)
        groups = [names[start : start + _MAX_KEYS_PER_DELETE] for start in starts]
        names = list(chain.from_iterable(request_each(fs, partial(_remove_on_s3, folder), groups)))
    request_each(fs, remove_file, [folder / name for name in names])


def remove_empty_folders(folder: FilePath, names: Iterable[str]) -> None:
    """Remove those of the folders with these paths within a folder that hold nothing else."""
    if has_folders(folder.fs):
        for name in sorted(names, reverse=True):
            with suppress(Exception):  # each store has its own error for a folder in use
                folder.fs.rmdir((folder / name).path)


def remove_tree(folder: FilePath) -> None:
    """Remove a folder with all that it holds, if it exists."""
    listing = list_tree(folder)
    remove_files(folder, listing.files)
    remove_empty_folders(folder, listing.folders)
    remove_empty_folders(folder.parent, [folder.name])


def _remove_on_s3(folder: FilePath, names: Sequence[str]) -> list[str]:
    """Remove files of a folder in one request, and return those that stay. s3fs would not tell."""
    bucket, _, prefix = f"{folder.path}/".partition("/")
    keys = [{"Key": prefix + name} for name in names]
    answer = folder.fs.call_s3(
        "delete_objects", Bucket=bucket, Delete={"Objects": keys, "Quiet": True}
    )
    folder.fs.invalidate_cache()
    return [error["Key"].removeprefix(prefix) for error in answer.get("Errors", ())]

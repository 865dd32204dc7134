"""Atomic writes: an output appears under its name whole, or not at all.

An output is written as a draft under a hidden name, and then moved. fsspec's `rm`, `copy` and `mv`
take a name such as `run[1].zarr` for a glob, so stores are changed through `rm_file` and `cp_file`,
one file at a time.
"""

import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from daskem.errors import ArgumentError
from daskem.io.paths import MAX_CONCURRENT_REQUESTS, FilePath
from daskem.redaction import redacted_errors

#: Masks of the permissions that an output may have.
ANYONE = 0o7777
OWNER_ONLY = 0o700


@contextmanager
def atomic_write(
    path: FilePath,
    *,
    folder: bool = False,
    allowed: int = ANYONE,
    check: Callable[[], None] = lambda: None,
) -> Iterator[FilePath]:
    """Yield a draft beside `path` to write to, which replaces `path` if the block succeeds.

    The draft is a file, or with `folder` a Zarr store. Absent folders above it are made. On a
    local disk it has the permissions of what it replaces, less any that are not `allowed`. `check`
    is called at the last moment, and may raise to keep what is there.
    """
    target = path.resolve()
    draft = _draft_path(target, target.parent)
    with redacted_errors():
        try:
            if _has_folders(target.fs):
                target.fs.makedirs(target.parent.path, exist_ok=True)
            if target.is_local:
                with _local_draft(Path(draft.path), Path(target.path), folder=folder, mode=allowed):
                    yield draft
                check()
                _move_local(Path(draft.path), Path(target.path))
            else:
                yield draft
                check()
                target.fs.invalidate_cache()
                move = _move_remote_store if folder else _move_remote_file
                move(draft, target)
            path.drop_cached_copies()
        except OSError as error:
            if error.errno and error.filename in (None, draft.path):  # a name that nobody knows
                raise type(error)(error.errno, os.strerror(error.errno), target.label) from None
            raise
        finally:
            _discard(draft)


@redacted_errors()
def check_writable(path: FilePath) -> None:
    """Raise if nothing can be written at a path, before the work starts. No folder is made."""
    target = path.resolve()
    folder = target.parent
    while _has_folders(target.fs) and not folder.exists() and folder.parent.path != folder.path:
        folder = folder.parent
    draft = _draft_path(target, folder)
    try:
        with draft.open("wb") as file:
            file.write(b"\0")
    except Exception as error:  # each store has its own kinds of error
        reason = getattr(error, "strerror", None) or str(error) or "its store is read-only"
        raise ArgumentError(
            f"Cannot write {target}: {reason}. Check that {target.parent} is a "
            "folder, or can be made, and that it has room and may be written to."
        ) from None
    finally:
        _discard(draft)


def restrict_permissions(path: FilePath, allowed: int) -> None:
    """Take from a local file the permissions that are not `allowed`, if it is ours to change."""
    target = path.resolve()
    if target.is_local:
        with suppress(OSError):
            file = Path(target.path)
            file.chmod(file.stat().st_mode & allowed)


def _has_folders(fs: Any) -> bool:
    """Return whether a file system has real folders.

    An object store has none, and asking it to make one could make a mistyped bucket.
    """
    return not fs.async_impl


def _draft_path(target: FilePath, folder: FilePath) -> FilePath:
    """Return a new hidden path in `folder`, which messages call by the name of `target`."""
    name = f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    return replace(folder / name, label=target.label)


@contextmanager
def _local_draft(draft: Path, target: Path, *, folder: bool, mode: int) -> Iterator[None]:
    """Create a draft with at most the permissions of `mode` and `target`, and finally flush it."""
    replaces_target = target.exists() and target.is_dir() == folder
    if replaces_target:
        mode &= stat.S_IMODE(target.stat().st_mode)
    if folder:
        draft.mkdir(0o777 & mode | 0o700)
    else:
        draft.touch(0o666 & mode | 0o600, exist_ok=False)
    yield
    for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with path.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    if replaces_target:
        draft.chmod(mode)


def _move_local(draft: Path, target: Path) -> None:
    """Rename a local file or folder to `target`. If that fails, the old one stays."""
    if not (draft.is_dir() and target.exists()):
        draft.replace(target)
        return
    old = target.replace(draft.with_suffix(".old"))  # no system call replaces a folder
    try:
        draft.replace(target)
    finally:
        if target.exists():
            _remove_local(old)
        else:
            old.replace(target)


def _move_remote_file(draft: FilePath, target: FilePath) -> None:
    """Copy or rename a remote file to `target`. The draft may stay, for the caller to discard."""
    try:
        target.fs.cp_file(draft.path, target.path)
    except NotImplementedError:  # FTP, SFTP and SMB cannot copy; their `mv` is a plain rename
        target.fs.mv(draft.path, target.path)


def _move_remote_store(draft: FilePath, target: FilePath) -> None:
    """Replace the remote Zarr store at `target` by a draft, one file at a time.

    A folder without `zarr.json` does not open, so the old one goes first, the new one last.
    """
    fs = target.fs

    def move(name: str) -> None:
        """Move the file that has this path within the store."""
        if _has_folders(fs):
            fs.makedirs((target / name).parent.path, exist_ok=True)
        _move_remote_file(draft / name, target / name)

    names = {path.removeprefix(f"{draft.path}/") for path in fs.find(draft.path)}
    _remove_remote(target / "zarr.json")
    _remove_remote(target)
    _request_all(fs, move, names - {"zarr.json"})
    move("zarr.json")


def _discard(draft: FilePath) -> None:
    """Remove whatever is left of a draft."""
    with suppress(Exception):  # a store that fails now must not hide the first error
        if draft.is_local:
            _remove_local(Path(draft.path))
        else:
            _remove_remote(draft)


def _remove_local(path: Path) -> None:
    """Remove a local file, or a folder with all that it holds."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _remove_remote(target: FilePath) -> None:
    """Remove a remote file, or a folder with all that it holds, if it exists."""
    fs = target.fs
    fs.invalidate_cache()
    if fs.isfile(target.path):
        fs.rm_file(target.path)
    elif target.is_dir():
        _request_all(fs, fs.rm_file, fs.find(target.path))
        if _has_folders(fs):
            folders = {target.path, *fs.find(target.path, withdirs=True)}
            for folder in sorted(folders, reverse=True):
                with suppress(FileNotFoundError):
                    fs.rmdir(folder)


def _request_all(fs: Any, request: Callable[[str], None], paths: Iterable[str]) -> None:
    """Call `request` for each path. Only an asynchronous file system takes several at once."""
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS if fs.async_impl else 1) as pool:
        list(pool.map(request, paths))

"""Outputs appear under their names whole, or not at all.

fsspec's `rm`, `copy` and `mv` take a name such as `run[1].zarr` for a glob, so stores are changed
through `rm_file` and `cp_file`, one file at a time.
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

from daskem.errors import ArgumentError
from daskem.io.paths import FilePath
from daskem.redaction import redacted_errors

#: Masks of the permissions that an output may have.
ANYONE = 0o7777
OWNER_ONLY = 0o700

_REQUESTS_AT_ONCE = 16  # each is mostly a wait for the store


@contextmanager
def replacing(
    place: FilePath,
    *,
    folder: bool = False,
    allowed: int = ANYONE,
    check: Callable[[], None] = lambda: None,
) -> Iterator[FilePath]:
    """Yield a draft beside `place` to write to, which becomes `place` if all goes well.

    The draft is a file, or with `folder` a Zarr store. Absent folders above it are made. On a
    local disk it has the permissions of what it replaces, less any that are not `allowed`. `check`
    is called at the last moment, and may raise to keep what is there.
    """
    given = place
    place = given.resolved()
    draft = _draft(place, place.parent)
    with redacted_errors():
        try:
            if _has_folders(place):
                place.fs.makedirs(place.parent.path, exist_ok=True)
            if place.local:
                with _local_draft(Path(draft.path), Path(place.path), folder, allowed):
                    yield draft
                check()
                _rename(Path(draft.path), Path(place.path))
            else:
                yield draft
                check()
                place.fs.invalidate_cache()
                (_move_store if folder else _move_file)(draft, place)
            given.drop_cached_copies()
        except OSError as error:
            if error.errno and error.filename in (None, draft.path):  # a name that nobody knows
                raise type(error)(error.errno, os.strerror(error.errno), place.label) from None
            raise
        finally:
            _discard(draft)


@redacted_errors()
def check_writable(place: FilePath) -> None:
    """Find out before the work starts whether its result could be kept. This makes no folder."""
    place = place.resolved()
    folder = place.parent
    while _has_folders(place) and not folder.exists() and folder.parent.path != folder.path:
        folder = folder.parent
    draft = _draft(place, folder)
    try:
        with draft.open("wb") as file:
            file.write(b"\0")
    except Exception as error:  # each store has errors of its own
        reason = getattr(error, "strerror", None) or str(error) or "its store is read-only"
        raise ArgumentError(
            f"Cannot write {place}: {reason}. Check that {place.parent} is a "
            "folder, or can be made, and that it has room and may be written to."
        ) from None
    finally:
        _discard(draft)


def restrict(place: FilePath, allowed: int) -> None:
    """Take from a local file the permissions that are not `allowed`, if it is ours to change."""
    if (place := place.resolved()).local:
        with suppress(OSError):
            path = Path(place.path)
            path.chmod(path.stat().st_mode & allowed)


def _has_folders(place: FilePath) -> bool:
    """An object store has none, and asking it to make one could make a mistyped bucket."""
    return not place.fs.async_impl


def _draft(place: FilePath, folder: FilePath) -> FilePath:
    name = f".{place.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    return replace(folder / name, label=place.label)


@contextmanager
def _local_draft(draft: Path, path: Path, folder: bool, allowed: int) -> Iterator[None]:
    """Make a draft that is never more open than the output will be, and flush it afterwards."""
    replaces = path.exists() and path.is_dir() == folder
    if replaces:
        allowed &= stat.S_IMODE(path.stat().st_mode)
    if folder:
        draft.mkdir(0o777 & allowed | 0o700)
    else:
        draft.touch(0o666 & allowed | 0o600, exist_ok=False)
    yield
    for each in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with each.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    if replaces:
        draft.chmod(allowed)


def _rename(draft: Path, path: Path) -> None:
    if not (draft.is_dir() and path.exists()):
        draft.replace(path)
        return
    old = path.replace(draft.with_suffix(".old"))  # no system call replaces a folder
    try:
        draft.replace(path)
    finally:
        _remove_local(old) if path.exists() else old.replace(path)


def _move_file(draft: FilePath, place: FilePath) -> None:
    """Put a file in its place. The draft may stay, for the caller to discard."""
    try:
        place.fs.cp_file(draft.path, place.path)
    except NotImplementedError:  # FTP, SFTP and SMB cannot copy; their `mv` is a plain rename
        place.fs.mv(draft.path, place.path)


def _move_store(draft: FilePath, place: FilePath) -> None:
    """An object store replaces one object at a time. Without `zarr.json`, a store is none."""

    def move(name: str) -> None:
        if _has_folders(place):
            place.fs.makedirs((place / name).parent.path, exist_ok=True)
        _move_file(draft / name, place / name)

    names = {path.removeprefix(f"{draft.path}/") for path in place.fs.find(draft.path)}
    _remove_remote(place / "zarr.json")
    _remove_remote(place)
    _for_each(place, move, names - {"zarr.json"})
    move("zarr.json")


def _discard(draft: FilePath) -> None:
    with suppress(Exception):  # a store that fails now must not hide the first error
        _remove_local(Path(draft.path)) if draft.local else _remove_remote(draft)


def _remove_local(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _remove_remote(place: FilePath) -> None:
    fs = place.fs
    fs.invalidate_cache()
    if fs.isfile(place.path):
        fs.rm_file(place.path)
    elif place.is_dir():
        _for_each(place, fs.rm_file, fs.find(place.path))
        if _has_folders(place):
            for folder in sorted({place.path, *fs.find(place.path, withdirs=True)}, reverse=True):
                with suppress(FileNotFoundError):
                    fs.rmdir(folder)


def _for_each(place: FilePath, request: Callable[[str], None], paths: Iterable[str]) -> None:
    """Make a request for each path. Only asynchronous file systems take several at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if place.fs.async_impl else 1) as pool:
        list(pool.map(request, paths))

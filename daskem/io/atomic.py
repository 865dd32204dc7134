"""Atomic writes: a file appears under its name whole, or not at all.

It is written as a draft under a hidden name, and then moved.
"""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from daskem.errors import ArgumentError
from daskem.io.paths import FilePath
from daskem.io.store_operations import has_folders, make_folder, move_file, remove_file
from daskem.redaction import redacted_errors

#: Masks of the permissions that an output may have.
ANYONE = 0o7777
OWNER_ONLY = 0o700


@contextmanager
def atomic_write(
    path: FilePath, *, allowed: int = ANYONE, check: Callable[[], None] = lambda: None
) -> Iterator[FilePath]:
    """Yield a draft beside `path` to write to, which replaces `path` if the block succeeds.

    Absent folders above it are made. On a local disk it has the permissions of what it replaces,
    less any that are not `allowed`. `check` is called at the last moment, and may raise to keep
    what is there.
    """
    target = path.resolve()
    draft = _draft_path(target, target.parent)
    with redacted_errors(), errors_named_after(target, draft):
        try:
            make_folder(target.parent)
            if target.is_local:
                with _local_draft(Path(draft.path), Path(target.path), mode=allowed):
                    yield draft
            else:
                yield draft
            check()
            target.fs.invalidate_cache()
            move_file(draft, target)
            path.drop_cached_copies()
        finally:
            _discard(draft)


@contextmanager
def errors_named_after(output: FilePath, draft: FilePath) -> Iterator[None]:
    """Make the system's errors of writing a draft name its output, which the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, draft.path):
            raise type(error)(error.errno, os.strerror(error.errno), output.label) from None
        raise


def flush_to_disk(path: Path) -> None:
    """Wait until a local file is on its disk, or a power cut could leave its new name empty."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@redacted_errors()
def check_writable(path: FilePath) -> None:
    """Raise if nothing can be written at a path, before the work starts. No folder is made."""
    target = path.resolve()
    folder = target.parent
    while has_folders(target.fs) and not folder.exists() and folder.parent.path != folder.path:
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


def _draft_path(target: FilePath, folder: FilePath) -> FilePath:
    """Return a new hidden path in `folder`, which messages call by the name of `target`."""
    name = f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    return replace(folder / name, label=target.label)


@contextmanager
def _local_draft(draft: Path, target: Path, *, mode: int) -> Iterator[None]:
    """Create a draft with at most the permissions of `mode` and `target`, and finally flush it."""
    replaces_target = target.is_file()
    if replaces_target:
        mode &= stat.S_IMODE(target.stat().st_mode)
    draft.touch(0o666 & mode | 0o600, exist_ok=False)
    yield
    flush_to_disk(draft)
    if replaces_target:
        draft.chmod(mode)


def _discard(draft: FilePath) -> None:
    """Remove a draft, if it is left."""
    with suppress(Exception):  # a store that fails now must not hide the first error
        remove_file(draft)

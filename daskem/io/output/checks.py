"""Check before the work starts that an output destroys nothing, and exposes no private rows."""

import glob
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from daskem.errors import ArgumentError
from daskem.io.atomic import ANYONE, check_writable
from daskem.io.paths import FilePath
from daskem.redaction import redacted_errors


@redacted_errors()
def check_output(
    path: FilePath,
    *,
    overwrite: bool,
    is_replaceable: Callable[[FilePath], bool],
    inputs: Iterable[FilePath],
) -> None:
    """Raise if a file could not be written, or would change an input or replace another file.

    Without `overwrite`, an existing file must be one that `is_replaceable`.
    """
    check_inputs_stay(path, inputs)
    if path.is_dir():
        raise ArgumentError(f"{path} is a folder. Name the file to write.")
    if path.exists() and not overwrite and not is_replaceable(path):
        raise existing_output_error(path)
    check_writable(path)


def check_inputs_stay(path: FilePath, inputs: Iterable[FilePath]) -> None:
    """Raise if an output would replace an input, lie within one, or match its glob."""
    for source in inputs:
        is_nested = path.contains(source) or source.contains(path)
        if is_nested or source.is_glob_matching(path) or _has_match_within(source, path):
            raise changed_input_error(path, source)


def changed_input_error(path: FilePath, source: FilePath) -> ArgumentError:
    """Return the error for an output that would replace an input's files, or add to them."""
    return ArgumentError(f"Writing {path} would change {source}. Choose another name.")


def existing_output_error(path: FilePath) -> ArgumentError:
    """Return the error for a path that holds what only `overwrite` may replace."""
    return ArgumentError(
        f"{path} exists. Choose another --out, or pass --overwrite. Without --overwrite, only an "
        "earlier output of the same kind is replaced."
    )


def permissions_for_copy(sources: Iterable[FilePath]) -> int:
    """Return the permissions that a copy may have: none for those who cannot read its sources."""
    allowed = ANYONE
    for source in sources:
        for path in _local_representatives(source):
            mode = path.stat().st_mode
            if not mode & stat.S_IROTH:
                allowed &= ~stat.S_IRWXO
            if not mode & (stat.S_IRGRP | stat.S_IROTH):
                allowed &= ~stat.S_IRWXG
    return allowed


def _has_match_within(source: FilePath, folder: FilePath) -> bool:
    """Return whether an input is a glob that matches something in a folder."""
    top = source
    while glob.has_magic(top.path):
        top = top.parent
    if top is source or not top.contains(folder) or source.exists() or not folder.is_dir():
        return False
    return any(folder.contains(source.with_path(path)) for path in source.fs.glob(source.path))


def _local_representatives(source: FilePath) -> Iterator[Path]:
    """Yield a local path or a glob's matches, and one of the perhaps many files in each folder."""
    if not source.is_local:
        return
    matches = [source.path] if source.exists() else glob.glob(source.path)  # noqa: PTH207
    for path in map(Path, matches):
        yield path
        yield from islice(filter(Path.is_file, path.rglob("*")), 1)

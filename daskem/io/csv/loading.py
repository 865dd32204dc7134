"""Load the text files that the client reads itself: small ones, and those that only it can see."""

import warnings
from collections.abc import Sequence
from functools import partial

from fsspec.implementations.memory import MemoryFileSystem

from daskem.engine.schedulers import active_client, active_scheduler
from daskem.errors import DataError, InputWarning
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.csv.sources import LoadedText, open_source
from daskem.io.csv.text_file import read_with_retries
from daskem.io.paths import FilePath

# So few files, with so little text in all, are scanned sooner than a cluster could be asked.
_MAX_SMALL_FILES = 16
_MAX_SMALL_BYTES = 1 << 23
_MAX_GRAPH_BYTES = 1 << 28  # of text that travels to the workers through the scheduler


def load_on_client(paths: Sequence[FilePath], label: str, encoding: str) -> list[LoadedText] | None:
    """Return the text of these files if this process must scan them, and None if the workers do."""
    if len(paths) <= _MAX_SMALL_FILES and (small := _load(paths, encoding, _MAX_SMALL_BYTES)):
        return small
    if _is_seen_by_workers(paths[0]):
        return None
    problem = f"The workers cannot see {label}"
    remedy = "Put it on a store such as S3, or at the same path on their disks."
    loaded = _load(paths, encoding, _MAX_GRAPH_BYTES)
    if loaded is None:
        raise DataError(f"{problem}, and it is too large to send to them. {remedy}")
    message = f"{problem}, so the client reads it and sends it to them, which is slow. {remedy}"
    warnings.warn(message, InputWarning, stacklevel=2)
    return loaded


def _load(paths: Sequence[FilePath], encoding: str, max_bytes: int) -> list[LoadedText] | None:
    """Return the text of all these files, or None if there is more than `max_bytes` of it."""
    if sum(path.listed_size or 0 for path in paths) > max_bytes:
        return None
    texts = []
    for path in paths:
        source = open_source(path, encoding)
        text = read_with_retries(source, partial(source.load, max_bytes))
        if text is None:
            return None
        texts.append(text)
        max_bytes -= text.size
    return texts


def _is_seen_by_workers(path: FilePath) -> bool:
    """Return whether each worker has the file that the client has. Any can reach a store."""
    if active_client() is None or not (path.is_local or isinstance(path.fs, MemoryFileSystem)):
        return True
    return all(active_scheduler().ask_workers(partial(_has_version, path.version())))


def _has_version(version: FileVersion) -> bool:
    """Return whether this process finds this version of a file."""
    try:
        version.check()
    except (DataError, OSError):
        return False
    return True

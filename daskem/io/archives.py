"""Read and write the archives of model files and checkpoints at a path or a URL."""

from collections.abc import Mapping
from typing import Any

from daskem.errors import ModelFileError
from daskem.io.atomic import ANYONE, OWNER_ONLY, atomic_write
from daskem.io.paths import FilePath
from daskem.redaction import redacted_errors
from daskem.storage.archive import ArchiveKind, read_record, write_record


def write_archive(path: FilePath, kind: ArchiveKind, record: Mapping[str, Any]) -> None:
    """Write a record as an archive of this kind, which replaces any old file atomically."""
    allowed = OWNER_ONLY if kind.is_private else ANYONE
    with atomic_write(path, allowed=allowed) as draft, draft.open("wb") as file:
        write_record(file, kind, record)


@redacted_errors()
def read_archive(path: FilePath, *kinds: ArchiveKind) -> dict[str, Any]:
    """Return the record in an archive of one of these kinds, in the format that it was written."""
    with path.open() as file:
        return read_record(file, kinds, path.label)


def is_archive(path: FilePath, kind: ArchiveKind) -> bool:
    """Return whether a file is an undamaged archive of this kind."""
    try:
        read_archive(path, kind)
    except (ModelFileError, OSError):
        return False
    return True

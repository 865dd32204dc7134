"""Outputs appear under their names whole, or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` for a file or folder, which becomes `path` if all goes well."""
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        if draft.is_dir() and path.exists():  # no system call replaces a folder
            old = path.replace(draft.with_suffix(".old"))
            draft.replace(path)
            _remove(old)
        else:
            draft.replace(path)
    except OSError as error:
        if error.filename == str(draft):  # the caller has never heard of that name
            raise type(error)(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()

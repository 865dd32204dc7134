"""Make sure that the copy which `simplecache::` keeps of a file is whole, and of the right version.

fsspec takes any file in its cache for the copy: an outdated one, the rest of a failed download, or
one that another thread is still writing. A range of such a copy would give wrong rows.
"""

import threading
from pathlib import Path
from typing import Any

from fsspec.implementations.cached import SimpleCacheFileSystem

from daskem.inputs.stores.file_versions import FileVersion

_N_LOCKS = 64  # so that threads seldom wait for the download of a file other than their own

_locks = [threading.Lock() for _ in range(_N_LOCKS)]
_copied_marks: dict[str, Any] = {}  # the ETag or time of the version in each copy, by its path


def update_cached_copy(file: FileVersion) -> None:
    """Download a file that lies behind `simplecache::`, unless the cache has this version of it."""
    if not isinstance(file.fs, SimpleCacheFileSystem):
        return
    with _locks[hash(file.path) % _N_LOCKS]:
        if copy := file.fs._check_file(file.path):
            if _is_copy_of(copy, file):
                return
            Path(copy).unlink(missing_ok=True)
        file.fs.open(file.path).close()
        file.check()  # or the new copy would be noted as an older version
        _copied_marks[file.fs._check_file(file.path)] = file.mark


def _is_copy_of(copy: str, file: FileVersion) -> bool:
    """Return whether the copy at a local path has a version's size, and is of no other version."""
    has_size = file.size in (None, Path(copy).stat().st_size)  # a web server may tell no size
    return has_size and _copied_marks.setdefault(copy, file.mark) == file.mark

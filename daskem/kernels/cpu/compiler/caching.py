"""The `kernel` decorator, and the disk cache of what it compiles.

Any fault in this cache only costs a compilation. Numba's own cache notices an edit only in the file
of the function that Python calls, runs damaged machine code unchecked, and raises if its disk is
full.
"""

import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from xxhash import xxh3_128, xxh3_128_hexdigest

from daskem.kernels.interrupts import deferred_interrupt
from daskem.version import __version__


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first use, to run without the GIL, and cache the code on disk.

    A kernel may use only functions and constants that are defined under `kernels/cpu/`, since the
    cache would miss an edit anywhere else.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    compiled.compile = deferred_interrupt()(compiled.compile)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _KernelCache(function)
    return compiled


def _hash_sources() -> bytes:
    """Hash all that the machine code depends on, apart from its argument types and processor."""
    versions = f"{__version__} {llvmlite.__version__} {numba.__version__} {np.__version__}"
    hashed = xxh3_128(versions.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        hashed.update(path.read_bytes())
    return hashed.digest()


_SOURCES_HASH = _hash_sources()


class _KernelCache(FunctionCache):
    """Numba's cache of one function, in Numba's folder, but with `_CheckedFiles` for its files."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path), self._impl.filename_base)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached code for a signature, or None if it cannot be read."""
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Cache the code for a signature, unless it cannot be written."""
        with suppress(OSError):
            super().save_overload(sig, data)


class _CheckedFiles:
    """The compiled versions of one function, each in a file that starts with a checksum.

    The checksum covers the sources too, so stale code fails it just as damaged code does. There is
    no index, which processes that compile at the same time could overwrite for each other.
    """

    def __init__(self, folder: Path, stem: str) -> None:
        self._folder = folder
        self._stem = stem

    def load(self, key: Any) -> Any:
        """Return the code that was saved for these argument types and this processor, or None."""
        checksum, _, content = self._path(key).read_bytes().partition(b"\n")
        if checksum != _checksum(content):
            return None
        saved_key, code = pickle.loads(content)
        return code if saved_key == key else None

    def save(self, key: Any, code: Any) -> None:
        """Write the code for these argument types and this processor, all at once or not at all."""
        content = dumps((key, code))
        draft = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            draft.write_bytes(_checksum(content) + b"\n" + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        """Return the file for these argument types and this processor."""
        return self._folder / f"{self._stem}.{xxh3_128_hexdigest(repr(key).encode())[:16]}.nbc"


def _checksum(content: bytes) -> bytes:
    """Return a hash of a file's content together with the sources that it was compiled from."""
    return xxh3_128_hexdigest(_SOURCES_HASH + content).encode()

"""The disk cache of compiled kernels. It can only save time: any fault in it costs a compilation.

Numba's own cache notices an edit only in the file of the function that Python calls, runs damaged
machine code unchecked, and raises if its disk is full.
"""

import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from xxhash import xxh3_128, xxh3_128_hexdigest

import daskem


def _hash_sources() -> bytes:
    """Hash all that the machine code depends on, apart from its argument types and processor."""
    hashed = xxh3_128(f"{daskem.__version__} {numba.__version__} {np.__version__}".encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        hashed.update(path.read_bytes())
    return hashed.digest()


_SOURCES_HASH = _hash_sources()


class KernelCache(FunctionCache):
    """Numba's cache of one function, in Numba's folder, but with `_CheckedFiles` for its files."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path), self._impl.filename_base)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _CheckedFiles:
    """Keep each compiled version of a function in a file that starts with a checksum.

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
        content = dumps((key, code))
        draft = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            draft.write_bytes(_checksum(content) + b"\n" + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        return self._folder / f"{self._stem}.{xxh3_128_hexdigest(repr(key).encode())[:16]}.nbc"


def _checksum(content: bytes) -> bytes:
    return xxh3_128_hexdigest(_SOURCES_HASH + content).encode()

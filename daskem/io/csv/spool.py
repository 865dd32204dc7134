"""Parsed blocks, held in memory while they are few, and after that in temporary files."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import pyarrow as pa
from pyarrow import feather

from daskem.errors import DataError

_MEMORY_BYTES = 1 << 28


class Spool:
    def __init__(self) -> None:
        self._n_bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def keep(self, table: pa.Table) -> Any:
        """Return something that has the table's `select`."""
        self._n_bytes += table.nbytes + 1
        if self._n_bytes <= _MEMORY_BYTES:
            return table
        parent = dask.config.get("temporary-directory", None)
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="daskem-", dir=parent)
        path = str(Path(self._folder.name).resolve() / f"{self._n_bytes}.arrow")
        try:
            feather.write_feather(table, path, "uncompressed", chunksize=len(table))
        except OSError as error:
            raise DataError(
                f"Cannot keep the parsed text in {self._folder.name} ({error}). Set "
                "DASK_TEMPORARY_DIRECTORY to a folder with more room."
            ) from error
        return _Spooled(path, self._folder)


@dataclass(frozen=True)
class _Spooled:
    path: str
    folder: object = None  # is removed once no block of this process refers to it

    def __reduce__(self) -> tuple[Any, ...]:
        return _Spooled, (self.path,)

    def select(self, fields: Sequence[str]) -> pa.Table:
        try:
            return feather.read_table(self.path, fields, memory_map=True, use_threads=False)
        except FileNotFoundError:
            raise DataError(
                f"A worker cannot see the parsed text in {self.path}. Set DASK_TEMPORARY_DIRECTORY "
                "to a folder that all share, or `daskem convert` the file first."
            ) from None

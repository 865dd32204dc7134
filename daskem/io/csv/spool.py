"""Keep parsed blocks in memory while they are few, and after that in temporary files."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import pyarrow as pa
from pyarrow import feather

from daskem.errors import DataError

_MAX_MEMORY_BYTES = 1 << 28  # blocks in memory travel to the workers in the graph


@dataclass(frozen=True)
class SpooledTable:
    """An Arrow table in a temporary file."""

    path: str
    folder: object = None  # is removed once no block of this process refers to it

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the path of the table's file."""
        return SpooledTable, (self.path,)

    def select(self, fields: Sequence[str]) -> pa.Table:
        """Return some of the table's columns, mapped from its file."""
        try:
            return feather.read_table(self.path, fields, memory_map=True, use_threads=False)
        except FileNotFoundError:
            raise DataError(
                f"A worker cannot see the parsed text in {self.path}. Set DASK_TEMPORARY_DIRECTORY "
                "to a folder that all share, or `daskem convert` the file first."
            ) from None


class Spool:
    """Counts the bytes of the tables that it is given, and moves the later ones to disk."""

    def __init__(self) -> None:
        self._n_bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def keep(self, table: pa.Table) -> pa.Table | SpooledTable:
        """Return the table itself while there is room in memory, and otherwise a copy on disk."""
        self._n_bytes += table.nbytes + 1  # the count also names the file, so it must grow
        if self._n_bytes <= _MAX_MEMORY_BYTES:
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
        return SpooledTable(path, self._folder)

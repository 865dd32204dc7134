"""NumPy's `.npy` files, which are read by byte ranges so that they may lie anywhere."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrays.contents import StoredArray
from daskem.io.arrays.tables import ArrayReader, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.storage.archive import read_npy_header


def open_npy(file: FilePath) -> FileTable:
    """Return the table in a `.npy` file."""
    version = FileVersion.of(file.fs, file.path, file.label)
    array = _NpyArray.of(file)
    arrays = {"": StoredArray.of("", array)}
    reader = ArrayReader(label=file.label, source=array, arrays=arrays, versions={"": version})
    return array_table(reader)


@dataclass(frozen=True, kw_only=True)
class _NpyArray:
    """The array in a `.npy` file, which can be sliced by rows. It is its own `ArraySource`."""

    file: FilePath
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    offset: int  # of the first value, in bytes
    chunks = None

    @classmethod
    def of(cls, file: FilePath) -> Self:
        """Read a file's header, and check that all its values follow."""
        with file.open() as stream:
            shape, is_fortran, dtype = read_npy_header(stream)
            offset = stream.tell()
            if stream.seek(0, os.SEEK_END) < offset + math.prod(shape) * dtype.itemsize:
                raise ValueError("it is cut short")
        return cls(file=file, shape=shape, is_fortran=is_fortran, dtype=dtype, offset=offset)

    @contextmanager
    def open(self, paths: Sequence[str]) -> Iterator[Sequence[Self]]:
        """Yield a list of the file's only array, whatever the paths are."""
        yield [self]

    def __getitem__(self, rows: slice) -> Array:
        """Read a range of rows from the file, which may be in C or Fortran order."""
        n_rows = self.shape[0]
        width = math.prod(self.shape[1:])
        if self.is_fortran and len(self.shape) == 2:
            starts = (j * n_rows for j in range(width))
            return np.column_stack([self._read(s + rows.start, s + rows.stop) for s in starts])
        return self._read(rows.start * width, rows.stop * width).reshape(-1, *self.shape[1:])

    def _read(self, start: int, stop: int) -> Array:
        """Return the values from `start` to `stop`, counted in their stored order."""
        first_byte = self.offset + start * self.dtype.itemsize
        end_byte = self.offset + stop * self.dtype.itemsize
        data = self.file.fs.cat_file(self.file.path, start=first_byte, end=end_byte)
        if len(data) > end_byte - first_byte:  # a web server without ranges sends the whole file
            data = data[first_byte:end_byte]
        return np.frombuffer(data, self.dtype)

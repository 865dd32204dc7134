"""NumPy's `.npy` files, which are read by byte ranges so that they may lie anywhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrays.contents import StoredArray
from daskem.io.arrays.sources import ArraySource, Selection
from daskem.io.arrays.tables import ArrayReader, array_table
from daskem.io.byte_ranges import ByteRange, RangeFile, read_range, read_ranges, unchanged
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.storage.archive import read_npy_header


def open_npy(path: FilePath) -> FileTable:
    """Return the table in a `.npy` file."""
    array = _NpyArray.of(path.version())
    stored = StoredArray.of("", array)
    if array.is_fortran:
        stored = replace(stored, columns_per_chunk=1)
    return array_table(ArrayReader(label=path.label, source=array, arrays={"": stored}))


@dataclass(frozen=True, kw_only=True)
class _NpyArray(ArraySource):
    """The array in a `.npy` file, which may be in C or Fortran order."""

    file: FileVersion
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    offset: int  # of the first value, in bytes
    chunks = None

    @classmethod
    def of(cls, file: FileVersion) -> Self:
        """Read a file's header, and check that all its values follow."""
        stream: Any = RangeFile(file)
        with unchanged(file):
            shape, is_fortran, dtype = read_npy_header(stream)
        offset = stream.tell()
        if file.size < offset + math.prod(shape) * dtype.itemsize:
            raise ValueError("it is cut short")
        is_fortran = is_fortran and len(shape) == 2
        return cls(file=file, shape=shape, is_fortran=is_fortran, dtype=dtype, offset=offset)

    def read(self, selections: Sequence[Selection]) -> list[Array]:
        with unchanged(self.file):
            return [self._read_rows(*selection.index) for selection in selections]

    def _read_rows(self, rows: slice, columns: slice = slice(None)) -> Array:
        """Return a range of rows. In Fortran order, only the wanted columns are fetched."""
        n_rows = self.shape[0]
        width = math.prod(self.shape[1:])
        if self.is_fortran:
            starts = [j * n_rows for j in range(width)[columns]]
            ranges = [self._bytes_of(start + rows.start, start + rows.stop) for start in starts]
            fetched = read_ranges(self.file, ranges)
            return np.column_stack([np.frombuffer(data, self.dtype) for data in fetched])
        data = read_range(self.file, self._bytes_of(rows.start * width, rows.stop * width))
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    def _bytes_of(self, start: int, stop: int) -> ByteRange:
        """Return where the values from `start` to `stop` lie, counted in their stored order."""
        size = self.dtype.itemsize
        return ByteRange(self.offset + start * size, self.offset + stop * size)

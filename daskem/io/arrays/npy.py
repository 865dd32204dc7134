"""NumPy's `.npy`, read by byte ranges so that it may be anywhere."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.inputs.file_versions import FileVersion
from daskem.io.arrays.contents import StoredArray
from daskem.io.arrays.tables import OpenArrays, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array
from daskem.storage.archive import read_npy_header


def open_npy(place: FilePath) -> FileTable:
    version = FileVersion.of(place.fs, place.path, place.label)
    file = NpyFile.at(place)
    opened = OpenArrays(place.label, file, {"": StoredArray.of("", file)}, {"": version})
    return array_table(opened, names_fields=False)


@dataclass(frozen=True)
class NpyFile:
    place: FilePath
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int
    chunks = None

    @classmethod
    def at(cls, place: FilePath) -> Self:
        with place.open() as file:
            self = cls(place, *read_npy_header(file), file.tell())
            if file.seek(0, 2) < self.offset + math.prod(self.shape) * self.dtype.itemsize:
                raise ValueError("it is cut short")
        return self

    @contextmanager
    def open(self, paths: Sequence[str]) -> Iterator[Sequence[Self]]:
        yield [self]

    def __getitem__(self, rows: slice) -> Array:
        n_rows, width = self.shape[0], math.prod(self.shape[1:])
        if self.fortran and len(self.shape) == 2:
            spans = ((j * n_rows + rows.start, j * n_rows + rows.stop) for j in range(width))
            return np.column_stack([self._cells(*span) for span in spans])
        return self._cells(rows.start * width, rows.stop * width).reshape(-1, *self.shape[1:])

    def _cells(self, *span: int) -> Array:
        start, end = (self.offset + cell * self.dtype.itemsize for cell in span)
        cells = self.place.fs.cat_file(self.place.path, start=start, end=end)
        if len(cells) > end - start:  # a web server that knows no ranges sends the whole file
            cells = cells[start:end]
        return np.frombuffer(cells, self.dtype)

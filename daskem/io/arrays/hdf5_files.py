"""Open an HDF5 or netCDF file with h5py or xarray, and fetch from a store only what they read."""

import posixpath
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Self

import numpy as np

from daskem.errors import ArgumentError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrays.contents import XARRAY_OPTIONS
from daskem.io.arrays.sources import ArraySource, Selection
from daskem.io.byte_ranges import ByteRange, RangeFile, unchanged
from daskem.kernels.arrays import Array

_CHUNK = np.dtype([(name, np.int64) for name in ("row", "column", "start", "stop")])


@dataclass(frozen=True)
class Hdf5File:
    """One version of a file. Each task opens it anew, since h5py's objects cannot be pickled."""

    version: FileVersion
    #: Under which a process keeps the pages of a remote file's headers and indexes.
    cache_key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def stream(self) -> RangeFile:
        """Return a new file object for the file."""
        return RangeFile(self.version, self.cache_key)

    @contextmanager
    def open_with_h5py(self, stream: RangeFile | None = None) -> Iterator[Any]:
        """Open the file as an `h5py.File`. A remote one is read through `stream`, if given."""
        with self._import("h5py").File(self._path_or_stream(stream), "r") as root:
            yield root

    @contextmanager
    def open_with_xarray(
        self,
        engine: str,
        group: str,
        decoding: Mapping[str, Any] = XARRAY_OPTIONS,
        stream: RangeFile | None = None,
    ) -> Iterator[Any]:
        """Open one group of a netCDF file as a Dataset whose numbers stay packed."""
        import xarray as xr

        self._import(engine)
        options: dict[str, Any] = {"engine": engine, **decoding}
        if group:
            options["group"] = group
        with xr.open_dataset(self._path_or_stream(stream), **options) as dataset:
            yield dataset

    def _path_or_stream(self, stream: RangeFile | None) -> Any:
        """Return what a library opens: the path of a local file, and otherwise a file object."""
        return self.version.path if self.version.is_local else stream or self.stream()

    def _import(self, module: str) -> Any:
        """Import a module that is needed to read the file, or say how to install it."""
        try:
            return import_module(module)
        except ImportError:
            raise ArgumentError(
                f"Reading {self.version.label} needs {module}. Install daskem[hdf5]."
            ) from None


@dataclass(frozen=True)
class ChunkPlaces:
    """Where a file stores the chunks of a dataset of one or two dimensions."""

    chunks: Array  # the first row and column of each, and its range of bytes; sorted by row
    n_rows: int  # in a chunk

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """List the stored chunks of one of h5py's chunked datasets."""
        chunks = []

        def add(chunk: Any) -> None:
            """Note a chunk that h5py reports."""
            row, column = [*chunk.chunk_offset, 0][:2]
            chunks.append((row, column, chunk.byte_offset, chunk.byte_offset + chunk.size))

        dataset.id.chunk_iter(add)
        return cls(np.array(sorted(chunks), _CHUNK), dataset.chunks[0])

    def for_rows(self, rows: slice) -> Self:
        """Return the places of the chunks that hold any of these rows."""
        first_rows = self.chunks["row"]
        first = bisect_right(first_rows, rows.start - self.n_rows)
        return replace(self, chunks=self.chunks[first : bisect_left(first_rows, rows.stop)])

    def ranges(self, rows: slice, columns: slice = slice(0, 1)) -> list[ByteRange]:
        """Return the bytes of the chunks of some rows, and of columns that start a chunk."""
        chunks = self.for_rows(rows).chunks
        wanted = chunks[(columns.start <= chunks["column"]) & (chunks["column"] < columns.stop)]
        return list(map(ByteRange, wanted["start"].tolist(), wanted["stop"].tolist()))


@dataclass(frozen=True)
class Hdf5Source(ArraySource):
    """The arrays of an HDF5 or netCDF file."""

    file: Hdf5File
    engines: Mapping[str, str]  # xarray's, for each group that h5py is not to read
    #: By the arrays' paths. HDF5 itself would wait for one chunk of a remote file after the other.
    chunk_places: Mapping[str, ChunkPlaces] = field(default_factory=dict)

    def read(self, selections: Sequence[Selection]) -> list[Array]:
        stream = self.file.stream()
        with unchanged(self.file.version), ExitStack() as stack:
            stream.prefetch(self._chunk_ranges(selections))
            groups = {
                group: stack.enter_context(self._open_group(group, stream))
                for group in {posixpath.dirname(selection.path) for selection in selections}
            }
            paths = (posixpath.split(selection.path) for selection in selections)
            arrays = (groups[group][name] for group, name in paths)
            return [np.asarray(a[s.index]) for a, s in zip(arrays, selections, strict=True)]

    def for_rows(self, rows: slice) -> Self:
        places = {path: places.for_rows(rows) for path, places in self.chunk_places.items()}
        return replace(self, chunk_places=places)

    def _chunk_ranges(self, selections: Sequence[Selection]) -> list[ByteRange]:
        """Return the bytes of the chunks that hold some selections, as far as they are known."""
        known = (selection for selection in selections if selection.path in self.chunk_places)
        return [chunk for s in known for chunk in self.chunk_places[s.path].ranges(*s.index)]

    @contextmanager
    def _open_group(self, group: str, stream: RangeFile) -> Iterator[Mapping[str, Any]]:
        """Open a group's arrays by name, with xarray if it has an engine, or else with h5py."""
        if group in self.engines:
            with self.file.open_with_xarray(self.engines[group], group, stream=stream) as dataset:
                yield dataset.variables
        else:
            with self.file.open_with_h5py(stream) as root:
                yield root[group or "/"]

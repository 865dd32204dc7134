"""Open Zarr arrays, HDF5 datasets and memory maps as Dask arrays, in blocks of whole rows."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from daskem.engine.retries import with_retries
from daskem.errors import DataError
from daskem.inputs.stores.absent_chunks import ChunkMap, absent_chunks_error
from daskem.inputs.stores.file_versions import FileVersion
from daskem.inputs.stores.packing import Packing
from daskem.kernels.arrays import Array

_MIN_BLOCK_CELLS = 1 << 18  # smaller chunks are read several at a time, to save tasks
_UNCHUNKED_BLOCK_CELLS = 1 << 22  # 32 MB of float64, for a file that has no chunks
_MAX_SHARD_CELLS = 1 << 25  # a larger shard would strain a worker, and is read by its inner chunks
_N_PROBED_ROWS = 16  # of a memory map, to see that its file still holds the same values


def from_store(store: Any) -> da.Array:
    """Return a Zarr array, an HDF5 dataset or a `MappedFile` as a Dask array of unpacked values."""
    chunk_map = ChunkMap.of(store)
    if message := absent_chunks_error([chunk_map], "X"):
        raise DataError(message)
    packing = Packing.of(store)
    reader = _StoreReader(
        store=store,
        packing=packing,
        version=store.version if isinstance(store, MappedFile) else zarr_version(store, chunk_map),
        shape=tuple(store.shape),
        dtype=packing.unpacked_dtype(store.dtype),
    )
    chunks = rows_per_block(store), *store.shape[1:]
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    return da.from_array(reader, chunks, name=False, meta=meta, getitem=_read_block)


def rows_per_block(store: Any) -> int:
    """Return how many rows of a stored array to read at a time: a multiple of its chunks' rows."""
    width = max(math.prod(store.shape[1:]), 1)
    shards = getattr(store, "shards", None)
    chunks = shards if shards and shards[0] * width <= _MAX_SHARD_CELLS else store.chunks
    step = chunks[0] if chunks else max(_UNCHUNKED_BLOCK_CELLS // width, 1)
    return int(step * max(_MIN_BLOCK_CELLS // (step * width), 1))


def zarr_version(array: Any, chunk_map: ChunkMap, label: str = "X") -> FileVersion | None:
    """Return the version of a Zarr array's first stored chunk, if that is a file.

    Replacing the array changes that chunk. Adding rows or attributes, which is harmless, does not.
    """
    if chunk_map.first_key is None:
        return None
    from zarr.storage import FsspecStore, LocalStore

    store = array.store
    key = f"{array.path}/{chunk_map.first_key}".lstrip("/")
    if isinstance(store, LocalStore):
        return FileVersion.of(LocalFileSystem(), str(store.root.absolute() / key), label)
    if isinstance(store, FsspecStore):
        return FileVersion.of(_synchronous_twin(store.fs), f"{store.path}/{key}", label)
    return None


@dataclass(frozen=True, kw_only=True)
class MappedFile:
    """A memory-mapped array that each task opens for itself. Dask would copy the whole of it."""

    filename: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    order: Any
    version: FileVersion
    chunks = None

    @classmethod
    def of(cls, array: np.memmap) -> Any:
        """Describe a memory map. If its file no longer has its values, return the map itself."""
        filename = str(array.filename)
        probe = slice(None, None, max(len(array) // _N_PROBED_ROWS, 1))
        with suppress(OSError, ValueError):
            mapped = cls(
                filename=filename,
                dtype=array.dtype,
                offset=array.offset,
                shape=array.shape,
                order="C" if array.flags.c_contiguous else "F",
                version=FileVersion.of(LocalFileSystem(), filename, filename),
            )
            if mapped[probe].tobytes() == array[probe].tobytes():
                return mapped
        return array

    def __getitem__(self, index: Any) -> Array:
        """Map the file anew, and return a copy of a part of its array."""
        mapped = np.memmap(
            self.filename, self.dtype, "r", offset=self.offset, shape=self.shape, order=self.order
        )
        return np.array(mapped[index])


@dataclass(frozen=True)
class _StoreReader:
    """Reads a store's values as xarray would, and notices if the store is replaced."""

    store: Any
    packing: Packing
    version: FileVersion | None
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions, which Dask asks for."""
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        """Read and unpack a part of the store, and check that its file has not changed."""
        stored = np.asarray(self.store[index])
        if self.version is not None:
            self.version.check()
        return self.packing.unpack(stored)


def _read_block(reader: _StoreReader, index: Any, *_: Any, **__: Any) -> Array:
    """Read one block for Dask, and try again if that fails. An error names the first row."""
    try:
        return with_retries(lambda: np.asarray(reader[index]))
    except DataError:
        raise
    except Exception as error:  # each codec and file system has its own kinds of error
        first_row = getattr(index[0], "start", index[0])
        raise DataError(
            f"Cannot read X from row {first_row} on ({type(error).__name__}: {error}). Check that "
            "its store is complete and can be reached."
        ) from error


def _synchronous_twin(fs: Any) -> Any:
    """Return the ordinary form of an asynchronous file system, such as Zarr uses."""
    if hasattr(fs, "sync_fs"):
        return fs.sync_fs
    return type(fs)(*fs.storage_args, **{**fs.storage_options, "asynchronous": False})

"""Arrays on disk, opened as Dask arrays in slabs of whole rows."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from daskem.engine.retries import with_retries
from daskem.errors import DataError
from daskem.inputs.absent_chunks import ChunkMap, describe_absent
from daskem.inputs.file_versions import FileVersion
from daskem.inputs.packing import Packing
from daskem.kernels.arrays import Array

_READ_CELLS = 1 << 18  # a store's chunks are read several at a time up to this size
_SLAB_CELLS = 1 << 22  # what is read at a time from a file that has no chunks
_SHARD_CELLS = 1 << 25  # a larger shard is read by its inner chunks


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
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        stored = np.asarray(self.store[index])
        if self.version is not None:
            self.version.check()
        return self.packing.unpack(stored)


def from_store(store: Any) -> da.Array:
    """Open a Zarr array, an HDF5 dataset or a mapped file in slabs of whole rows."""
    chunk_map = ChunkMap.of(store)
    if damage := describe_absent([chunk_map], "X"):
        raise DataError(damage)
    packing = Packing.of(store)
    reader = _StoreReader(
        store=store,
        packing=packing,
        version=store.version if isinstance(store, MappedFile) else zarr_version(store, chunk_map),
        shape=tuple(store.shape),
        dtype=packing.dtype(store.dtype),
    )
    chunks = slab_rows(store), *store.shape[1:]
    meta = np.empty((0,) * reader.ndim, reader.dtype)
    return da.from_array(reader, chunks, name=False, meta=meta, getitem=_read)


def zarr_version(array: Any, chunk_map: ChunkMap, label: str = "X") -> FileVersion | None:
    """Return the version of a Zarr array's first stored chunk, if that is a file.

    Replacing the array changes that chunk. Adding rows or attributes, which is harmless, does not.
    """
    if chunk_map.first_key is None:
        return None
    from zarr.storage import FsspecStore, LocalStore

    store, key = array.store, f"{array.path}/{chunk_map.first_key}".lstrip("/")
    if isinstance(store, LocalStore):
        return FileVersion.of(LocalFileSystem(), str(store.root.absolute() / key), label)
    if isinstance(store, FsspecStore):
        return FileVersion.of(_blocking(store.fs), f"{store.path}/{key}", label)
    return None


def _blocking(fs: Any) -> Any:
    """Return the ordinary twin of the asynchronous file system that Zarr uses."""
    if hasattr(fs, "sync_fs"):
        return fs.sync_fs
    return type(fs)(*fs.storage_args, **{**fs.storage_options, "asynchronous": False})


def slab_rows(store: Any) -> int:
    """Return how many rows to read at a time."""
    width = max(math.prod(store.shape[1:]), 1)
    shards = getattr(store, "shards", None)
    chunks = shards if shards and shards[0] * width <= _SHARD_CELLS else store.chunks
    step = chunks[0] if chunks else max(_SLAB_CELLS // width, 1)
    return int(step * max(_READ_CELLS // (step * width), 1))


def _read(store: Any, index: Any, *_: Any, **__: Any) -> Array:
    try:
        return with_retries(lambda: np.asarray(store[index]))
    except DataError:
        raise
    except Exception as error:  # each codec and file system has errors of its own
        first = getattr(index[0], "start", index[0])
        raise DataError(
            f"Cannot read X from row {first} on ({type(error).__name__}: {error}). Check that its "
            "store is whole and within reach."
        ) from error


@dataclass(frozen=True)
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
    def of(cls, array: Any) -> Any:
        """Return the array itself unless its file's name still leads to its values."""
        order = "C" if array.flags.c_contiguous else "F"
        filename = str(array.filename)
        probe = slice(None, None, max(len(array) // 16, 1))
        with suppress(OSError, ValueError):
            version = FileVersion.of(LocalFileSystem(), filename, filename)
            mapped = cls(filename, array.dtype, array.offset, array.shape, order, version)
            if mapped[probe].tobytes() == array[probe].tobytes():
                return mapped
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        mapped = np.memmap(self.filename, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index])

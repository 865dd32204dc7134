"""Arrays on disk, opened as Dask arrays in slabs of whole rows."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from daskem.engine.packing import Unpacked
from daskem.engine.retries import patiently
from daskem.errors import DataError, InputWarning
from daskem.kernels.arrays import Array

_READ_CELLS = 1 << 18  # a store's chunks are read several at a time up to this size
_SLAB_CELLS = 1 << 22  # what is read at a time from a file that has no chunks
_SHARD_CELLS = 1 << 25  # a larger shard is read by its inner chunks


def from_store(store: Any) -> da.Array:
    """Open a Zarr array, an HDF5 dataset or a mapped file in slabs of whole rows."""
    report_absent_chunks(store, "The Zarr array")
    step, store = slab_rows(store), Unpacked.of(store)
    meta = np.empty((0,) * len(store.shape), store.dtype)
    return da.from_array(store, (step, *store.shape[1:]), name=False, meta=meta, getitem=_read)


def slab_rows(store: Any) -> int:
    """Return how many rows to read at a time."""
    width = max(math.prod(store.shape[1:]), 1)
    shards = getattr(store, "shards", None)
    chunks = shards if shards and shards[0] * width <= _SHARD_CELLS else store.chunks
    step = chunks[0] if chunks else max(_SLAB_CELLS // width, 1)
    return int(step * max(_READ_CELLS // (step * width), 1))


def report_absent_chunks(store: Any, label: str) -> None:
    """Zarr reads an absent chunk as its fill value, so a half-copied store looks whole."""
    if not hasattr(store, "store_path") or not store.store.supports_listing or not store.size:
        return
    from zarr.core.sync import collect_aiterator

    prefix = f"{store.path}/".lstrip("/")
    # `nchunks_initialized` takes quadratic time.
    keys = {key.removeprefix(prefix) for key in collect_aiterator(store.store.list_prefix(prefix))}
    grid = [
        -(-n // step) for n, step in zip(store.shape, store.shards or store.chunks, strict=True)
    ]
    absent = [at for at in np.ndindex(*grid) if store.metadata.encode_chunk_key(at) not in keys]
    if absent and keys:  # a web server may list nothing at all
        first = absent[0][0] * (store.shards or store.chunks)[0]
        warnings.warn(
            f"{label} lacks {len(absent):,} of its {math.prod(grid):,} chunks, the first at row "
            f"{first:,}. They read as the fill value, {store.fill_value}. Zarr does not store a "
            "chunk of that value alone; if that is not the cause, copy the store again.",
            InputWarning,
            stacklevel=2,
        )


def _read(store: Any, index: Any, *_: Any, **__: Any) -> Array:
    try:
        return patiently(lambda: np.asarray(store[index]))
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
    chunks = None

    @classmethod
    def of(cls, array: Any) -> Any:
        """Return the array itself unless its file's name still leads to its values."""
        order = "C" if array.flags.c_contiguous else "F"
        mapped = cls(str(array.filename), array.dtype, array.offset, array.shape, order)
        probe = slice(None, None, max(len(array) // 16, 1))
        with suppress(OSError, ValueError):
            if mapped[probe].tobytes() == array[probe].tobytes():
                return mapped
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Array:
        mapped = np.memmap(self.filename, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index])

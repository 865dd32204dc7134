"""The rule for chunks that a Zarr array or an HDF5 dataset does not store.

Such a chunk reads as the fill value. Zarr omits any chunk that equals the fill value, so absent
chunks are data in a store of integers or booleans, and missing values under a fill of NaN. In other
stores of floats, whole absent rows were most likely never written, and they stop the work. daskem
writes every chunk, so its own stores must be complete.
"""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from daskem.inputs.packing import Packing
from daskem.kernels.arrays import Array

_ABSENT_OFFSET = 2**64 - 1  # in a shard's index, by Zarr's specification
_CHECKSUM_BYTES = 4  # of the CRC-32C that may end that index
_REQUESTS_AT_ONCE = 64


@dataclass(frozen=True)
class ChunkMap:
    """Which chunks of one array are stored."""

    stored: Array  # a flag for each chunk
    chunk_rows: int
    fill: Any  # what an absent chunk of floats reads as, and None for other types
    must_be_complete: bool = False
    first_key: str | None = None  # of the first chunk or shard that a Zarr array stores

    @classmethod
    def of(cls, store: Any) -> Self:
        """Map a Zarr array or an HDF5 dataset. Any other array has one chunk, which is stored."""
        if not math.prod(store.shape):
            return cls.complete()
        if hasattr(store, "store_path"):
            stored, first_key = _zarr_chunks(store)
            is_own = store.attrs.get("written_by") == "daskem"
            fill = _unpacked_fill(store, store.fill_value)
            return cls(stored, store.chunks[0], fill, is_own, first_key)
        if hasattr(store, "fillvalue") and store.dtype.kind in "biuf":
            chunk_rows = (store.chunks or store.shape)[0]
            return cls(_hdf5_chunks(store), chunk_rows, _unpacked_fill(store, store.fillvalue))
        return cls.complete()

    @classmethod
    def complete(cls) -> Self:
        return cls(np.ones(1, bool), 1, None)

    @property
    def absent_rows(self) -> Array:
        """Flag each run of `chunk_rows` rows of which no chunk is stored."""
        return ~self.stored.reshape(len(self.stored), -1).any(axis=1)

    @property
    def fills_with_float(self) -> bool:
        return self.fill is not None and not np.isnan(self.fill)


def describe_absent(maps: Sequence[ChunkMap], label: str, allowed: bool = False) -> str:
    """Return the error for arrays that hold the same rows, or "" if they can be read."""
    for each in maps:
        if each.must_be_complete and not each.stored.all():
            absent = np.argwhere(~each.stored)
            return (
                f"{label} lacks {len(absent):,} of its {each.stored.size:,} chunks, the first at "
                f"row {absent[0][0] * each.chunk_rows:,}, though daskem wrote them all. Copy the "
                "store again, or write it again."
            )
    fills = [each.fill for each in maps if each.fills_with_float]
    row = _first_absent_row(maps) if fills and not allowed else None
    if row is None:
        return ""
    return (
        f"{label} stores no chunk for some of its rows, the first at row {row:,}, so they would "
        f"read as the fill value {fills[0]}. If they were never written, finish or copy the store "
        "again. If they do hold that value, pass --allow-absent-chunks, or open it with "
        "daskem.read(X, allow_absent_chunks=True)."
    )


def _first_absent_row(maps: Sequence[ChunkMap]) -> int | None:
    """Return the first row that no array stores."""
    if not all(each.absent_rows.any() for each in maps):
        return None
    starts = [np.flatnonzero(each.absent_rows) * each.chunk_rows for each in maps]
    rows = np.unique(np.concatenate(starts))
    for each in maps:
        rows = rows[each.absent_rows.take(rows // each.chunk_rows, mode="clip")]
    return int(rows[0]) if len(rows) else None


def _unpacked_fill(store: Any, fill: Any) -> Any:
    if store.dtype.kind != "f":
        return None
    return Packing.of(store).unpack(np.full(1, fill or 0, store.dtype))[0]


def _grid(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // step) for size, step in zip(shape, chunks, strict=True))


def _hdf5_chunks(dataset: Any) -> Array:
    if not dataset.chunks:
        elsewhere = dataset.is_virtual or dataset.external
        return np.array([bool(elsewhere or dataset.id.get_storage_size())])
    stored = np.zeros(_grid(dataset.shape, dataset.chunks), bool)

    def mark(chunk: Any) -> None:
        stored[tuple(np.floor_divide(chunk.chunk_offset, dataset.chunks))] = True

    dataset.id.chunk_iter(mark)
    return stored


def _zarr_chunks(array: Any) -> tuple[Array, str | None]:
    """Flag the stored chunks, also those within shards, and return the first stored key."""
    from zarr.core.sync import collect_aiterator

    grid = _grid(array.shape, array.shards or array.chunks)
    keys = [array.metadata.encode_chunk_key(at) for at in np.ndindex(*grid)]
    prefix = f"{array.path}/".lstrip("/")
    # `nchunks_initialized` takes quadratic time.
    store = array.store
    listing = collect_aiterator(store.list_prefix(prefix)) if store.supports_listing else ()
    listed = {key.removeprefix(prefix) for key in listing}
    if listed:
        flags = [key in listed for key in keys]
    else:  # a web server may list nothing at all
        flags = list(_gather((array.store_path / key).exists for key in keys))
    present = [key for key, flag in zip(keys, flags, strict=True) if flag]
    stored = np.reshape(flags, grid)
    if array.shards and array.dtype.kind == "f":
        stored = _inner_chunks(array, stored, present)
    elif array.shards:  # other types need no closer look
        stored = stored.repeat(array.shards[0] // array.chunks[0], axis=0)
    return stored, present[0] if present else None


def _inner_chunks(array: Any, shards: Array, keys: Sequence[str]) -> Array:
    """Flag the chunks that each stored shard's index lists."""
    from zarr.abc.store import RangeByteRequest, SuffixByteRequest

    per_shard = _grid(array.shards, array.chunks)
    settings = array.metadata.codecs[0].to_dict()["configuration"]
    encoding, *checksums = settings["index_codecs"]
    order = ">" if encoding.get("configuration", {}).get("endian") == "big" else "<"
    entry = np.dtype([("offset", f"{order}u8"), ("length", f"{order}u8")])
    n_chunks = math.prod(per_shard)
    n_bytes = n_chunks * entry.itemsize + _CHECKSUM_BYTES * len(checksums)
    at_start = settings["index_location"] == "start"
    span = RangeByteRequest(0, n_bytes) if at_start else SuffixByteRequest(n_bytes)
    indexes = _gather(partial((array.store_path / key).get, byte_range=span) for key in keys)
    stored = np.zeros(np.multiply(shards.shape, per_shard), bool)
    for at, index in zip(np.argwhere(shards), indexes, strict=True):
        if len(index) >= n_bytes:  # a shard that is cut short counts as absent
            start = 0 if at_start else len(index) - n_bytes  # a web server may send the whole shard
            offsets = np.frombuffer(index.to_bytes(), entry, n_chunks, start)["offset"]
            within = tuple(map(slice, at * per_shard, (at + 1) * per_shard))
            stored[within] = (offsets != _ABSENT_OFFSET).reshape(per_shard)
    return stored[tuple(map(slice, _grid(array.shape, array.chunks)))]


def _gather(requests: Iterator[Any]) -> Iterator[Any]:
    """Call asynchronous functions of a store, several at a time, and yield their results."""
    from zarr.core.sync import sync

    async def call(batch: Sequence[Any]) -> list[Any]:
        return await asyncio.gather(*(request() for request in batch))

    while batch := list(islice(requests, _REQUESTS_AT_ONCE)):
        yield from sync(call(batch))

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
from itertools import compress, islice
from typing import Any, Self

import numpy as np

from daskem.engine.compat import collect_from_zarr, run_in_zarr_loop
from daskem.errors import format_count
from daskem.inputs.stores.packing import Packing
from daskem.kernels.arrays import Array

_ABSENT_OFFSET = 2**64 - 1  # in a shard's index, by Zarr's specification
_CHECKSUM_BYTES = 4  # of the CRC-32C that may end that index
_MAX_CONCURRENT_REQUESTS = 64  # each is small, and mostly a wait for the store


@dataclass(frozen=True, kw_only=True)
class ChunkMap:
    """Which chunks of one array are stored, and what the others read as."""

    is_stored: Array  # a flag for each chunk, with as many dimensions as the array
    chunk_rows: int = 1
    fill_value: Any = None  # what an absent chunk of floats reads as, and None for other types
    must_be_complete: bool = False
    first_key: str | None = None  # of the first chunk or shard that a Zarr array stores

    @classmethod
    def of(cls, store: Any) -> Self:
        """Map a Zarr array or an HDF5 dataset. Any other array has one chunk, which is stored."""
        has_values = math.prod(store.shape) > 0
        if has_values and hasattr(store, "store_path"):
            is_stored, first_key = _stored_zarr_chunks(store)
            return cls(
                is_stored=is_stored,
                chunk_rows=store.chunks[0],
                fill_value=_unpack_fill_value(store, store.fill_value),
                must_be_complete=store.attrs.get("written_by") == "daskem",
                first_key=first_key,
            )
        if has_values and hasattr(store, "fillvalue") and store.dtype.kind in "biuf":
            return cls(
                is_stored=_stored_hdf5_chunks(store),
                chunk_rows=(store.chunks or store.shape)[0],
                fill_value=_unpack_fill_value(store, store.fillvalue),
            )
        return cls(is_stored=np.ones(1, bool))

    @property
    def absent_rows(self) -> Array:
        """A flag for each run of `chunk_rows` rows, set if none of its chunks is stored."""
        return np.logical_not(self.is_stored.reshape(len(self.is_stored), -1).any(axis=1))

    @property
    def has_float_fill(self) -> bool:
        """Whether an absent chunk reads as a float other than NaN."""
        return self.fill_value is not None and not np.isnan(self.fill_value)


def absent_chunks_error(maps: Sequence[ChunkMap], label: str, allowed: bool = False) -> str:
    """Return the message for arrays of the same rows that lack chunks, or "" if they can be read.

    With `allowed`, absent rows are data, unless daskem wrote the array.
    """
    for chunk_map in maps:
        if chunk_map.must_be_complete and not chunk_map.is_stored.all():
            absent = np.argwhere(~chunk_map.is_stored)
            return (
                f"{label} lacks {len(absent):,} of its "
                f"{format_count(chunk_map.is_stored.size, 'chunk')}, the first at row "
                f"{absent[0][0] * chunk_map.chunk_rows:,}, though daskem wrote them all. Copy the "
                "store again, or write it again."
            )
    fill_values = [chunk_map.fill_value for chunk_map in maps if chunk_map.has_float_fill]
    row = _first_absent_row(maps) if fill_values and not allowed else None
    if row is None:
        return ""
    return (
        f"{label} stores no chunk for some of its rows, the first at row {row:,}, so they would "
        f"read as the fill value {fill_values[0]}. If they were never written, finish writing the "
        "store, or copy it again. If they do hold that value, pass --allow-absent-chunks, or open "
        "it with daskem.read(X, allow_absent_chunks=True)."
    )


def _first_absent_row(maps: Sequence[ChunkMap]) -> int | None:
    """Return the first row that none of the arrays stores, or None if there is no such row."""
    if not all(chunk_map.absent_rows.any() for chunk_map in maps):
        return None
    starts = [np.flatnonzero(chunk_map.absent_rows) * chunk_map.chunk_rows for chunk_map in maps]
    rows = np.unique(np.concatenate(starts))
    for chunk_map in maps:
        rows = rows[chunk_map.absent_rows.take(rows // chunk_map.chunk_rows, mode="clip")]
    return int(rows[0]) if len(rows) else None


def _unpack_fill_value(store: Any, fill_value: Any) -> Any:
    """Return the value that a stored fill value stands for, or None unless the store has floats."""
    if store.dtype.kind != "f":
        return None
    return Packing.of(store).unpack(np.full(1, fill_value or 0, store.dtype))[0]


def _count_chunks(shape: Sequence[int], chunk_shape: Sequence[int]) -> tuple[int, ...]:
    """Return how many chunks cover each axis of an array."""
    return tuple(-(-size // step) for size, step in zip(shape, chunk_shape, strict=True))


def _stored_hdf5_chunks(dataset: Any) -> Array:
    """Return a mask of the chunks that an HDF5 dataset stores. An unchunked one has one chunk."""
    if not dataset.chunks:
        is_elsewhere = dataset.is_virtual or dataset.external
        return np.array([bool(is_elsewhere or dataset.id.get_storage_size())])
    is_stored = np.zeros(_count_chunks(dataset.shape, dataset.chunks), bool)

    def flag(chunk: Any) -> None:
        """Set the flag of a chunk that h5py reports."""
        is_stored[tuple(np.floor_divide(chunk.chunk_offset, dataset.chunks))] = True

    dataset.id.chunk_iter(flag)
    return is_stored


def _stored_zarr_chunks(array: Any) -> tuple[Array, str | None]:
    """Return a mask of the chunks that a Zarr array stores, also in shards, and the first key."""
    counts = _count_chunks(array.shape, array.shards or array.chunks)
    keys = [array.metadata.encode_chunk_key(index) for index in np.ndindex(*counts)]
    prefix = f"{array.path}/".lstrip("/")
    # `nchunks_initialized` takes quadratic time.
    store = array.store
    listing = collect_from_zarr(store.list_prefix(prefix)) if store.supports_listing else ()
    listed_keys = {key.removeprefix(prefix) for key in listing}
    if listed_keys:
        flags = [key in listed_keys for key in keys]
    else:  # a web server may list nothing at all
        flags = list(_gather((array.store_path / key).exists for key in keys))
    stored_keys = list(compress(keys, flags))
    is_stored = np.reshape(flags, counts)
    if array.shards and array.dtype.kind == "f":
        is_stored = _stored_inner_chunks(array, is_stored, stored_keys)
    elif array.shards:  # other types need no closer look
        is_stored = is_stored.repeat(array.shards[0] // array.chunks[0], axis=0)
    return is_stored, stored_keys[0] if stored_keys else None


def _stored_inner_chunks(array: Any, is_shard_stored: Array, shard_keys: Sequence[str]) -> Array:
    """Return a mask of a sharded Zarr array's stored chunks, from the index of each shard."""
    from zarr.abc.store import RangeByteRequest, SuffixByteRequest

    per_shard = _count_chunks(array.shards, array.chunks)
    settings = array.metadata.codecs[0].to_dict()["configuration"]
    encoding, *checksums = settings["index_codecs"]
    byte_order = ">" if encoding.get("configuration", {}).get("endian") == "big" else "<"
    entry = np.dtype([("offset", f"{byte_order}u8"), ("length", f"{byte_order}u8")])
    n_chunks = math.prod(per_shard)
    n_bytes = n_chunks * entry.itemsize + _CHECKSUM_BYTES * len(checksums)
    is_at_start = settings["index_location"] == "start"
    span = RangeByteRequest(0, n_bytes) if is_at_start else SuffixByteRequest(n_bytes)
    indexes = _gather(partial((array.store_path / key).get, byte_range=span) for key in shard_keys)

    is_stored = np.zeros(np.multiply(is_shard_stored.shape, per_shard), bool)
    for shard, index in zip(np.argwhere(is_shard_stored), indexes, strict=True):
        if len(index) >= n_bytes:  # a shard that is cut short counts as absent
            start = 0 if is_at_start else len(index) - n_bytes  # a web server may send it whole
            entries = np.frombuffer(index.to_bytes(), entry, count=n_chunks, offset=start)
            within_shard = tuple(map(slice, shard * per_shard, (shard + 1) * per_shard))
            is_stored[within_shard] = (entries["offset"] != _ABSENT_OFFSET).reshape(per_shard)
    return is_stored[tuple(map(slice, _count_chunks(array.shape, array.chunks)))]


def _gather(requests: Iterator[Any]) -> Iterator[Any]:
    """Call asynchronous functions of a Zarr store, several at a time, and yield their results."""

    async def call_all(batch: Sequence[Any]) -> list[Any]:
        """Await a batch of the functions together."""
        return await asyncio.gather(*(request() for request in batch))

    while batch := list(islice(requests, _MAX_CONCURRENT_REQUESTS)):
        yield from run_in_zarr_loop(call_all(batch))

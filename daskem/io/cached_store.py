"""A Zarr store behind one of fsspec's caches, as in `simplecache::s3://bucket/rows.zarr`."""

from typing import Any

from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import SuffixByteRequest
from zarr.storage import FsspecStore


class _CachedStore(FsspecStore):
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Read a key. fsspec's caches cannot read from a file's end, where a shard's index is."""
        if not isinstance(byte_range, SuffixByteRequest):
            return await super().get(key, prototype, byte_range)
        whole = await super().get(key, prototype)
        return None if whole is None else whole[-byte_range.suffix :]


def cached_store(fs: Any, path: str, read_only: bool) -> FsspecStore:
    return _CachedStore(AsyncFileSystemWrapper(fs, asynchronous=True), read_only, path)

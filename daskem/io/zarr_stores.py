"""Open the Zarr store at a path, which may lie behind a cache such as `simplecache::`."""

from typing import Any

from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.cached import CachingFileSystem
from zarr.abc.store import Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore

from daskem.io.paths import FilePath


def open_store(path: FilePath, read_only: bool = True) -> Store:
    """Return the store through which Zarr reads or writes the folder at a path."""
    if path.is_local:
        return LocalStore(path.path, read_only=read_only)
    if isinstance(path.fs, CachingFileSystem):  # no single URL leads through it
        fs = AsyncFileSystemWrapper(path.fs, asynchronous=True)
        return _CachedStore(fs, read_only, path.path)
    options = path.fs.storage_options
    if read_only and "s3" in path.fs.protocol:
        options = {"max_concurrency": 1, **options}  # or s3fs asks for each chunk's size first
    return FsspecStore.from_url(path.url, options, read_only)


class _CachedStore(FsspecStore):
    """A store behind one of fsspec's caches, which cannot read backwards from a file's end."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Read a key. A request for its last bytes, where a shard's index is, reads it whole."""
        if not isinstance(byte_range, SuffixByteRequest):
            return await super().get(key, prototype, byte_range)
        whole = await super().get(key, prototype)
        return None if whole is None else whole[-byte_range.suffix :]

"""The files of an Arrow dataset as paths of fsspec, on which all of daskem's readers work."""

import posixpath
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import FSSpecHandler, LocalFileSystem, SubTreeFileSystem

from daskem.engine.compat import delta_root_url
from daskem.io.paths import FilePath

_PROTOCOLS = {"gcs": "gs"}  # where fsspec's first name for a kind of store differs from Arrow's


def path_finder(filesystem: Any) -> Callable[[str], FilePath]:
    """Return the function that turns a path on one of Arrow's file systems into a `FilePath`."""
    if isinstance(filesystem, SubTreeFileSystem):
        find_in_base = path_finder(filesystem.base_fs)
        return lambda path: find_in_base(posixpath.join(filesystem.base_path, path.lstrip("/")))
    if isinstance(filesystem, LocalFileSystem):
        return FilePath.of
    handler = getattr(filesystem, "handler", None)
    if isinstance(handler, FSSpecHandler):
        root = FilePath(handler.fs, path="", label="")
        return lambda path: root.with_path(handler.fs._strip_protocol(path))
    root_url = delta_root_url(handler)
    if root_url is None:
        root_url = f"{_PROTOCOLS.get(filesystem.type_name, filesystem.type_name)}://"
    elif root_url.startswith(("/", "file:")):  # so workers need no Delta library
        table = FilePath.of(unquote(root_url) if root_url.startswith("file:") else root_url)
        return lambda path: table.with_path(posixpath.join(table.path, path))
    return FilePath(_ArrowFileSystem(filesystem, root_url=root_url), path="", label="").with_path


class _ArrowFileSystem(ArrowFSWrapper):
    """One of Arrow's file systems, whose files have the URLs that an output would have."""

    cachable = False  # fsspec would keep one for every time that it is unpickled

    def __init__(self, fs: Any, root_url: str) -> None:
        super().__init__(fs)
        self._root_url = root_url

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """Return a path as it is. It is never a URL, so a # or a ? in it means nothing."""
        return path

    def unstrip_protocol(self, name: str) -> str:
        """Return the URL of a path."""
        return self._root_url + name

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        """Return a range of a file's bytes. Older releases of fsspec would fetch all of them."""
        with self.fs.open_input_file(path) as file:
            return bytes(file.read_at(end - start, start))

"""Zarr arrays and groups, with what xarray knows of those that name their dimensions."""

import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.errors import ArgumentError
from daskem.inputs.stores.absent_chunks import ChunkMap, absent_chunks_error
from daskem.inputs.stores.dask_arrays import zarr_version
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrays.contents import (
    UNDECODED_OPTIONS,
    XARRAY_OPTIONS,
    StoredArray,
    choose_table,
    data_arrays,
)
from daskem.io.arrays.groups import NamedGroup, load_labels
from daskem.io.arrays.sources import ArraySource, Selection
from daskem.io.arrays.tables import ArrayReader, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath, call_concurrently
from daskem.kernels.arrays import Array


def is_zarr_node(source: Any) -> bool:
    """Return whether this is an open Zarr array or group, without waiting to import Zarr."""
    zarr = sys.modules.get("zarr")
    return zarr is not None and isinstance(source, zarr.Array | zarr.Group)


def local_path(node: Any) -> FilePath | None:
    """Return the path of an open Zarr array or group, or None unless it is on the local disk."""
    from zarr.storage import LocalStore

    return FilePath.of(node.store.root / node.path) if isinstance(node.store, LocalStore) else None


def open_zarr(
    path: FilePath, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    """Return the table in the Zarr store at a path, or in its array or group named `array`."""
    import zarr

    from daskem.io.zarr_stores import open_store

    node = zarr.open(open_store(path), mode="r")
    if isinstance(node, zarr.Group) or array is not None:
        return open_zarr_node(
            node, path.label, array=array, allow_absent_chunks=allow_absent_chunks
        )
    stored = _describe_array(path.name, node)
    if _dimension_names(node) and path.parent.is_zarr():  # its group has its columns' labels
        group = zarr.open_group(open_store(path.parent), mode="r")
        siblings = _describe_group(group, dict(group.arrays()))
        stored = next((sibling for sibling in siblings if sibling.path == path.name), stored)
    return _make_table({"": stored}, {path.name: node}, path.label, allow=allow_absent_chunks)


def open_zarr_node(
    node: Any, label: str, *, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    """Return the table in an open Zarr array or group, or in the group's member named `array`."""
    import zarr

    if isinstance(node, zarr.Array):
        if array is not None:
            raise ArgumentError(f"{label} is an array, not a group. Leave --array out.")
        stored = _describe_array("", node)
        return _make_table({"": stored}, {"": node}, label, allow=allow_absent_chunks)
    members = dict(node.members(max_depth=None))
    arrays = {p: members[p] for p in sorted(members) if isinstance(members[p], zarr.Array)}
    written_order: Any = node.attrs.get("arrays")  # which daskem records in its own groups
    if array is None and written_order and set(written_order) == arrays.keys():
        chosen = {path: _describe_array(path, arrays[path]) for path in written_order}
    else:
        chosen = choose_table(_describe_group(node, arrays), array and array.strip("/"), label)
    is_group = array not in arrays
    return _make_table(chosen, arrays, label, allow=allow_absent_chunks, is_group=is_group)


def open_zarr_group(path: FilePath, array: str | None) -> NamedGroup | None:
    """Return the group of a store that is, or holds, `array`, or None unless it is xarray's."""
    import zarr

    from daskem.io.zarr_stores import open_store

    root = zarr.open(open_store(path), mode="r")
    if isinstance(root, zarr.Array):
        return None
    wanted = (array or "").strip("/")
    node = root.get(wanted) if wanted else root
    if node is None:
        return None
    group, variable = posixpath.split(wanted) if isinstance(node, zarr.Array) else (wanted, None)
    parent: Any = root[group] if group else root
    arrays = dict(parent.arrays())
    if not _is_dataset(list(arrays.values())):
        return None
    chunk_maps = {name: ChunkMap.of(member) for name, member in arrays.items() if member.ndim}
    return NamedGroup(
        path=group,
        only_variable=variable,
        dataset=load_labels(_open_dataset(root, group, UNDECODED_OPTIONS)),
        source=_ZarrSource.of(
            {posixpath.join(group, name): arrays[name] for name in arrays},
            {posixpath.join(group, name): chunk_maps[name] for name in chunk_maps},
            path.label,
        ),
        chunk_maps=chunk_maps,
    )


@dataclass(frozen=True, repr=False)  # Zarr's repr shows a URL with its credentials
class _ZarrSource(ArraySource):
    """Zarr arrays, which can be pickled as they are."""

    arrays: Mapping[str, Any]  # by their paths
    #: By the same paths, of a file that changes if the array is replaced.
    versions: Mapping[str, FileVersion | None]

    @classmethod
    def of(cls, arrays: Mapping[str, Any], chunk_maps: Mapping[str, ChunkMap], label: str) -> Self:
        """Record the versions of the arrays that have a map of their chunks."""
        versions = {
            path: zarr_version(arrays[path], chunk_maps[path], label) for path in chunk_maps
        }
        return cls(arrays, versions)

    def read(self, selections: Sequence[Selection]) -> list[Array]:
        versions = {self.versions.get(selection.path) for selection in selections}
        files = [version for version in versions if version is not None]
        is_remote = not all(file.is_local for file in files)
        values = call_concurrently(self._read_one, selections, is_waiting=is_remote)
        call_concurrently(FileVersion.check, files, is_waiting=is_remote)
        return values

    def _read_one(self, selection: Selection) -> Array:
        """Return the values of one selection, whose chunks Zarr fetches at the same time."""
        return np.asarray(self.arrays[selection.path][selection.index])


def _make_table(
    chosen: Mapping[str, StoredArray],
    arrays: Mapping[str, Any],
    label: str,
    *,
    allow: bool,
    is_group: bool = False,
) -> FileTable:
    """Return the table of the chosen arrays. Without `allow`, absent chunks fail its read.

    `chosen` describes the array of each field, and `arrays` has the open ones by their paths.
    """
    used = {stored.path: arrays[stored.path] for stored in chosen.values()}
    chunk_maps = {path: ChunkMap.of(array) for path, array in used.items()}
    reader = ArrayReader(label=label, source=_ZarrSource.of(used, chunk_maps, label), arrays=chosen)
    data_maps = [chunk_maps[stored.path] for stored in data_arrays(chosen)]
    read_error = absent_chunks_error(data_maps, label, allow)
    return array_table(reader, is_group=is_group, read_error=read_error)


def _describe_array(path: str, array: Any) -> StoredArray:
    """Describe a Zarr array, with the names of its columns if daskem wrote it."""
    names = array.attrs.get("columns")
    labels = list(map(str, names)) if isinstance(names, list) else None
    return replace(StoredArray.of(path, array), column_labels=labels)


def _describe_group(root: Any, arrays: Mapping[str, Any]) -> Iterator[StoredArray]:
    """Describe those arrays below a group that are no scalars, with xarray's help where it can."""
    for group in dict.fromkeys(map(posixpath.dirname, arrays)):
        members = {path: arrays[path] for path in arrays if posixpath.dirname(path) == group}
        is_dataset = _is_dataset(list(members.values()))
        dataset = _open_dataset(root, group, XARRAY_OPTIONS) if is_dataset else None
        for path, array in members.items():
            if array.shape:
                stored = _describe_array(path, array)
                yield stored if dataset is None else stored.with_coordinates(dataset)


def _is_dataset(arrays: Sequence[Any]) -> bool:
    """Return whether all arrays of a group name their dimensions, and agree in their lengths."""
    if not all(len(_dimension_names(array)) == array.ndim for array in arrays):
        return False
    sizes = {pair for a in arrays for pair in zip(_dimension_names(a), a.shape, strict=True)}
    return len(sizes) == len(dict(sizes))


def _open_dataset(root: Any, group: str, options: Mapping[str, Any]) -> Any:
    """Open a group below `root` as an xarray Dataset, with these options of `open_dataset`."""
    import xarray as xr

    path = posixpath.join(root.path, group).strip("/") or None
    # A web server lists no keys, so there xarray needs the copy of all metadata at the store's top.
    is_consolidated = not root.path and root.metadata.consolidated_metadata is not None
    return xr.open_dataset(
        root.store, engine="zarr", group=path, consolidated=is_consolidated, **options
    )


def _dimension_names(array: Any) -> list[str]:
    """Return the names that an array gives its dimensions, in Zarr 3's way or in xarray's."""
    names = getattr(array.metadata, "dimension_names", None)
    return [name for name in names or array.attrs.get("_ARRAY_DIMENSIONS", ()) if name]

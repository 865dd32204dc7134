"""Zarr arrays and groups, with what xarray knows of those that name their dimensions."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import zarr

from daskem.errors import ArgumentError
from daskem.inputs.absent_chunks import ChunkMap, describe_absent
from daskem.inputs.stores import zarr_version
from daskem.io.arrays.contents import XARRAY_OPTIONS, StoredArray, choose_table
from daskem.io.arrays.tables import OpenArrays, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath


@dataclass(frozen=True, repr=False)  # Zarr's repr shows a URL with its credentials
class _ZarrArrays:
    arrays: Mapping[str, Any]

    @contextmanager
    def open(self, paths: Sequence[str]) -> Iterator[Sequence[Any]]:
        yield [self.arrays[path] for path in paths]


def open_zarr(
    place: FilePath, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    node = zarr.open(place.zarr_store(), mode="r")
    if isinstance(node, zarr.Group) or array is not None:
        return zarr_table(node, place.label, array, allow_absent_chunks)
    chosen = _describe(place.name, node)
    if _dimensions(node) and place.parent.is_zarr():  # its group has its columns' labels
        group = zarr.open_group(place.parent.zarr_store(), mode="r")
        siblings = _describe_group(group, dict(group.arrays()))
        chosen = next((each for each in siblings if each.path == place.name), chosen)
    return _sheet({"": chosen}, {place.name: node}, place.label, allow_absent_chunks)


def zarr_table(
    node: Any, label: str, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    """Return the table in an open array or group."""
    if isinstance(node, zarr.Array):
        if array is not None:
            raise ArgumentError(f"{label} is an array, and no group. Leave --array out.")
        return _sheet({"": _describe("", node)}, {"": node}, label, allow_absent_chunks)
    members = sorted(node.members(max_depth=None), key=lambda member: member[0])
    arrays = {path: each for path, each in members if isinstance(each, zarr.Array)}
    own: Any = node.attrs.get("arrays") if array is None else None  # as daskem writes groups
    if own and {*own} == arrays.keys():
        chosen = {path: _describe(path, arrays[path]) for path in own}
    else:
        chosen = choose_table(_describe_group(node, arrays), array and array.strip("/"), label)
    return _sheet(chosen, arrays, label, allow_absent_chunks, is_group_read=array not in arrays)


def _sheet(
    chosen: Mapping[str, StoredArray],
    arrays: Mapping[str, Any],
    label: str,
    allow_absent_chunks: bool,
    is_group_read: bool = False,
) -> FileTable:
    used = {each.path: arrays[each.path] for each in chosen.values()}
    maps = {field: ChunkMap.of(used[each.path]) for field, each in chosen.items()}
    data = [maps[field] for field, each in chosen.items() if not each.role or len(chosen) == 1]
    versions = {
        field: zarr_version(used[each.path], maps[field], label) for field, each in chosen.items()
    }
    damage = describe_absent(data, label, allow_absent_chunks)
    opened = OpenArrays(label, _ZarrArrays(used), chosen, versions, damage)
    return array_table(opened, is_group_read)


def _describe(path: str, array: Any) -> StoredArray:
    names = array.attrs.get("columns")  # as daskem writes them
    labels = list(map(str, names)) if isinstance(names, list) else None
    return replace(StoredArray.of(path, array), labels=labels)


def _describe_group(root: Any, arrays: Mapping[str, Any]) -> Iterator[StoredArray]:
    """Describe the arrays below `root` that are no scalars."""
    for group in dict.fromkeys(map(posixpath.dirname, arrays)):
        own = {path: each for path, each in arrays.items() if posixpath.dirname(path) == group}
        dataset = _open_dataset(root, group) if _is_dataset(list(own.values())) else None
        for path, array in own.items():
            if array.shape:
                described = _describe(path, array)
                yield described if dataset is None else described.within(dataset)


def _is_dataset(arrays: Sequence[Any]) -> bool:
    """Whether all arrays of a group name their dimensions, and agree in each one's length."""
    if not all(len(_dimensions(array)) == array.ndim for array in arrays):
        return False
    sizes = {pair for a in arrays for pair in zip(_dimensions(a), a.shape, strict=True)}
    return len(sizes) == len(dict(sizes))


def _open_dataset(root: Any, group: str) -> Any:
    import xarray as xr

    path = posixpath.join(root.path, group).strip("/") or None
    return xr.open_dataset(
        root.store, engine="zarr", group=path, consolidated=_consolidated(root), **XARRAY_OPTIONS
    )


def _consolidated(root: Any) -> bool:
    """Whether a copy of all metadata lies at the top of the store, as a web server needs."""
    return not root.path and root.metadata.consolidated_metadata is not None


def _dimensions(array: Any) -> list[str]:
    named = getattr(array.metadata, "dimension_names", None)
    return [name for name in named or array.attrs.get("_ARRAY_DIMENSIONS", ()) if name]

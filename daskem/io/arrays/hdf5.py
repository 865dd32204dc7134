"""HDF5 and netCDF files. xarray reads netCDF, and h5py the groups without named dimensions."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from daskem.errors import DataError
from daskem.inputs.stores.absent_chunks import ChunkMap, absent_chunks_error
from daskem.io.arrays.contents import (
    UNDECODED_OPTIONS,
    StoredArray,
    choose_table,
    data_arrays,
)
from daskem.io.arrays.groups import NamedGroup, load_labels
from daskem.io.arrays.hdf5_files import ChunkPlaces, Hdf5File, Hdf5Source
from daskem.io.arrays.tables import ArrayReader, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath

_NETCDF_3_MAGIC = b"CDF\x01", b"CDF\x02"
_CDF_5_MAGIC = b"CDF\x05"


def open_hdf5(
    path: FilePath, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    """Return the table in an HDF5 or netCDF file, or in its array or group named `array`."""
    file = Hdf5File(path.version())
    wanted = array and array.strip("/")
    if _is_netcdf_3(file):
        engines = {"": "scipy"}
        chosen = choose_table(_describe_netcdf_3(file), wanted, path.label)
        read_error = ""
        chunk_places = {}
    else:
        with file.open_with_h5py() as root:
            datasets = _find_datasets(root, wanted)
            groups = dict.fromkeys(map(posixpath.dirname, datasets))
            engines = {group: "h5netcdf" for group in groups if _is_netcdf(root[group or "/"])}
            chosen = choose_table(_describe_datasets(file, datasets, engines), wanted, path.label)
            chunk_maps = [ChunkMap.of(datasets[stored.path]) for stored in data_arrays(chosen)]
            read_error = absent_chunks_error(chunk_maps, path.label, allow_absent_chunks)
            chunk_places = {
                stored.path: ChunkPlaces.of(datasets[stored.path])
                for stored in chosen.values()
                if not path.is_local and datasets[stored.path].chunks
            }
    source = Hdf5Source(file, engines, chunk_places)
    reader = ArrayReader(label=path.label, source=source, arrays=chosen)
    is_group = all(stored.path != wanted for stored in chosen.values())
    return array_table(reader, is_group=is_group, read_error=read_error)


def open_netcdf_group(location: FilePath, array: str | None) -> NamedGroup | None:
    """Return the group of a file that is, or that holds, `array`, or None unless it is netCDF."""
    file = Hdf5File(location.version())
    wanted = (array or "").strip("/")
    if _is_netcdf_3(file):
        with file.open_with_xarray("scipy", "", UNDECODED_OPTIONS) as dataset:
            if wanted and wanted not in dataset.variables:
                return None
            # SciPy has read the whole of a file that it cannot map, and would for each block.
            return NamedGroup(
                path="",
                only_variable=wanted or None,
                dataset=load_labels(dataset) if location.is_local else dataset.load(),
                source=Hdf5Source(file, {"": "scipy"}) if location.is_local else None,
                chunk_maps={},
            )
    with file.open_with_h5py() as root:
        node = root.get(wanted or "/")
        path, variable = posixpath.split(wanted) if hasattr(node, "shape") else (wanted, None)
        if node is None or not _is_netcdf(root[path or "/"]):
            return None
        members = root[path or "/"].items()
        arrays = {name: member for name, member in members if getattr(member, "shape", None)}
        with file.open_with_xarray("h5netcdf", path, UNDECODED_OPTIONS) as dataset:
            return NamedGroup(
                path=path,
                only_variable=variable,
                dataset=load_labels(dataset),
                source=Hdf5Source(file, engines={}),  # h5py opens a file far sooner than xarray
                chunk_maps={name: ChunkMap.of(array) for name, array in arrays.items()},
            )


def _is_netcdf_3(file: Hdf5File) -> bool:
    """Return whether a file is classic netCDF, and not HDF5. Raise for CDF-5, which is neither."""
    magic = file.stream().read(len(_CDF_5_MAGIC))
    if magic == _CDF_5_MAGIC:
        label = file.version.label
        raise DataError(f"{label} is in netCDF's CDF-5 format. Convert it, with `nccopy -k nc4`.")
    return magic in _NETCDF_3_MAGIC


def _find_datasets(root: Any, wanted: str | None) -> dict[str, Any]:
    """Return h5py's datasets at or below `wanted` by path: no scalars, and each only once."""
    import h5py

    top = wanted if wanted and root.get(wanted) is not None else ""
    node = root[top or "/"]
    if isinstance(node, h5py.Dataset):
        return {top: node} if node.shape else {}
    links: dict[str, Any] = {}
    node.visititems_links(links.__setitem__)
    hard_links_first = sorted(links, key=lambda name: not isinstance(links[name], h5py.HardLink))
    names: dict[Any, str] = {}
    for name in hard_links_first:
        dataset = node.get(name)
        if getattr(dataset, "shape", None):
            names.setdefault(dataset, name)
    in_order = sorted(names, key=lambda dataset: names[dataset].split("/"))
    return {posixpath.join(top, names[dataset]): dataset for dataset in in_order}


def _is_netcdf(group: Any) -> bool:
    """Return whether every array in a group is a dimension, or has one for each of its axes."""
    members = [group.get(name) for name in group]
    if any(member is None for member in members):  # h5netcdf fails on a link that leads nowhere
        return False
    arrays = [member for member in members if getattr(member, "shape", None)]
    return all(array.is_scale or all(map(len, array.dims)) for array in arrays)


def _describe_datasets(
    file: Hdf5File, datasets: Mapping[str, Any], engines: Mapping[str, str]
) -> Iterator[StoredArray]:
    """Describe h5py's datasets, with xarray's help in the groups that have an engine."""
    variables = {}
    for group, engine in engines.items():
        with file.open_with_xarray(engine, group) as netcdf:
            for name, variable in netcdf.variables.items():
                path = posixpath.join(group, name)
                if path in datasets and variable.ndim:
                    stored = StoredArray.of(path, variable, chunked=datasets[path])
                    variables[path] = stored.with_coordinates(netcdf)
    for path, dataset in datasets.items():
        if path in variables:
            yield variables[path]
        elif posixpath.dirname(path) not in engines:  # or else it is a dimension without values
            stored = StoredArray.of(path, dataset)
            yield replace(stored, exclusion_reason="an index") if dataset.is_scale else stored


def _describe_netcdf_3(file: Hdf5File) -> list[StoredArray]:
    """Describe the variables of a classic netCDF file that are no scalars."""
    with file.open_with_xarray("scipy", group="") as netcdf:
        arrays = [
            StoredArray.of(name, netcdf.variables[name]).with_coordinates(netcdf)
            for name in sorted(netcdf.variables)
            if netcdf.variables[name].ndim
        ]
    if file.version.is_local:
        return arrays
    # SciPy reads the whole of a file that it cannot map, so that file is one block.
    return [replace(array, rows_per_block=max(array.shape[0], 1)) for array in arrays]

"""HDF5 and netCDF files. xarray reads netCDF, and h5py the groups without named dimensions."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from daskem.errors import ArgumentError, DataError
from daskem.inputs.absent_chunks import ChunkMap, describe_absent
from daskem.inputs.file_versions import FileVersion
from daskem.io.arrays.contents import XARRAY_OPTIONS, StoredArray, choose_table
from daskem.io.arrays.tables import OpenArrays, array_table
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath

_NETCDF_3_MAGIC = b"CDF\x01", b"CDF\x02"
_CDF_5_MAGIC = b"CDF\x05"


@dataclass(frozen=True)
class _File:
    """A file that each task opens for itself, since h5py's objects do not pickle."""

    place: FilePath
    engines: Mapping[str, str]  # xarray's, for each group that is netCDF

    @contextmanager
    def open(self, paths: Sequence[str]) -> Iterator[Sequence[Any]]:
        with ExitStack() as stack:
            groups = {
                group: stack.enter_context(self._open_group(group))
                for group in set(map(posixpath.dirname, paths))
            }
            yield [groups[group][name] for group, name in map(posixpath.split, paths)]

    @contextmanager
    def _open_group(self, group: str) -> Iterator[Mapping[str, Any]]:
        if group in self.engines:
            with _open_netcdf(self.place, self.engines[group], group) as dataset:
                yield dataset.variables
        else:
            with _open_hdf5(self.place) as file:
                yield file[group or "/"]


def open_hdf5(
    place: FilePath, array: str | None = None, allow_absent_chunks: bool = False
) -> FileTable:
    version = FileVersion.of(place.fs, place.path, place.label)
    wanted = array and array.strip("/")
    with place.open() as file:
        magic = file.read(len(_CDF_5_MAGIC))
    if magic == _CDF_5_MAGIC:
        raise DataError(f"{place} is in netCDF's CDF-5 format. Convert it, with `nccopy -k nc4`.")
    if magic in _NETCDF_3_MAGIC:
        engines, damage = {"": "scipy"}, ""
        chosen = choose_table(_describe_netcdf_3(place), wanted, place.label)
    else:
        with _open_hdf5(place) as file:
            datasets = _find_datasets(file, wanted)
            groups = dict.fromkeys(map(posixpath.dirname, datasets))
            engines = {group: "h5netcdf" for group in groups if _is_netcdf(file[group or "/"])}
            chosen = choose_table(_describe(place, datasets, engines), wanted, place.label)
            data = [each for each in chosen.values() if not each.role or len(chosen) == 1]
            maps = [ChunkMap.of(datasets[each.path]) for each in data]
            damage = describe_absent(maps, place.label, allow_absent_chunks)
    versions = dict.fromkeys(chosen, version)
    opened = OpenArrays(place.label, _File(place, engines), chosen, versions, damage)
    return array_table(opened, all(each.path != wanted for each in chosen.values()))


@contextmanager
def _open_hdf5(place: FilePath) -> Iterator[Any]:
    h5py = _require("h5py", place)
    with place.open() as raw, h5py.File(place.path if place.local else raw, "r") as file:
        yield file


@contextmanager
def _open_netcdf(place: FilePath, engine: str, group: str) -> Iterator[Any]:
    import xarray as xr

    _require(engine, place)
    options: dict[str, Any] = {"engine": engine, **XARRAY_OPTIONS}
    if group:
        options["group"] = group
    with place.open() as raw, xr.open_dataset(place.path if place.local else raw, **options) as ds:
        yield ds


def _require(module: str, place: FilePath) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ArgumentError(f"Reading {place} needs {module}. Install daskem[hdf5].") from None


def _find_datasets(file: Any, wanted: str | None) -> dict[str, Any]:
    """Return the datasets at or below `wanted`, but no scalars. A link adds none a second time."""
    import h5py

    top = wanted if wanted and file.get(wanted) is not None else ""
    node = file[top or "/"]
    if isinstance(node, h5py.Dataset):
        return {top: node} if node.shape else {}
    links: list[tuple[str, Any]] = []
    node.visititems_links(lambda name, link: links.append((name, link)))
    paths: dict[Any, str] = {}
    for name, _ in sorted(links, key=lambda pair: not isinstance(pair[1], h5py.HardLink)):
        if getattr(dataset := node.get(name), "shape", None):
            paths.setdefault(dataset, name)
    ordered = sorted(paths.items(), key=lambda pair: pair[1].split("/"))
    return {posixpath.join(top, name): dataset for dataset, name in ordered}


def _is_netcdf(group: Any) -> bool:
    """Whether every array in a group is a dimension, or has one for each of its axes."""
    members = [group.get(name) for name in group]
    if any(member is None for member in members):  # h5netcdf fails on a link that leads nowhere
        return False
    arrays = [member for member in members if getattr(member, "shape", None)]
    return all(array.is_scale or all(map(len, array.dims)) for array in arrays)


def _describe(
    place: FilePath, datasets: Mapping[str, Any], engines: Mapping[str, str]
) -> Iterator[StoredArray]:
    described = {}
    for group, engine in engines.items():
        with _open_netcdf(place, engine, group) as netcdf:
            for name, variable in netcdf.variables.items():
                if (path := posixpath.join(group, name)) in datasets and variable.ndim:
                    described[path] = StoredArray.of(path, variable, datasets[path]).within(netcdf)
    for path, dataset in datasets.items():
        if path in described:
            yield described[path]
        elif posixpath.dirname(path) not in engines:  # or else it is a dimension without values
            plain = StoredArray.of(path, dataset)
            yield replace(plain, role="an index") if dataset.is_scale else plain


def _describe_netcdf_3(place: FilePath) -> list[StoredArray]:
    with _open_netcdf(place, "scipy", "") as netcdf:
        variables = sorted(netcdf.variables.items(), key=lambda pair: pair[0])
        arrays = [StoredArray.of(name, v).within(netcdf) for name, v in variables if v.ndim]
    if place.local:
        return arrays
    # SciPy reads the whole of a file that it cannot map, so that file is one block.
    return [replace(array, slab_rows=max(array.shape[0], 1)) for array in arrays]

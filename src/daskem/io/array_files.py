"""Zarr, HDF5 and `.npy`: one array of rows, or a group whose arrays are columns."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskem.engine.packing import Unpacked
from daskem.engine.stores import report_absent_chunks, slab_rows
from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.io.columns import Column, Fields
from daskem.io.npy import NpyFile
from daskem.io.places import Place
from daskem.io.sheet import Sheet, listed
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class _Slab:
    arrays: Mapping[str, Any]
    start: int
    n_rows: int
    source: str

    @property
    def label(self) -> str:
        return f"{self.source} from row {self.start:,} on"

    def read(self, fields: Sequence[str]) -> Fields:
        rows = slice(self.start, self.start + self.n_rows)
        return {field: np.asarray(self.arrays[field][rows]) for field in fields}


@dataclass(frozen=True)
class _Hdf5Array:
    """A dataset that each task opens for itself, since h5py's do not pickle."""

    place: Place
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None
    attrs: Mapping[str, Any]

    def __getitem__(self, rows: slice) -> Array:
        with _hdf5(self.place) as file:
            return file[self.name][rows]


@contextmanager
def _hdf5(place: Place) -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise ArgumentError(f"Reading {place} needs h5py. Install daskem[hdf5].") from None
    with place.open() as raw, h5py.File(place.path if place.local else raw, "r") as file:
        yield file


def open_npy(place: Place) -> Sheet:
    return _sheet(place, {"": NpyFile.at(place)}, {})


def open_hdf5(place: Place, array: str | None = None) -> Sheet:
    kept = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
    described = "CLASS", "units", "bounds", "coordinates"
    arrays = {}

    def visit(name: str, node: Any) -> None:
        if getattr(node, "shape", None):
            attrs = {key: node.attrs[key] for key in (*kept, *described) if key in node.attrs}
            arrays[name] = _Hdf5Array(place, name, node.shape, node.dtype, node.chunks, attrs)

    with _hdf5(place) as file:
        file.visititems(visit)
    # netCDF stores a dimension as a dataset.
    scales = [
        name for name, each in arrays.items() if each.attrs.get("CLASS") == b"DIMENSION_SCALE"
    ]
    return _sheet(place, _choose(place, arrays, array), {}, scales)


def open_zarr(place: Place, array: str | None = None) -> Sheet:
    import zarr

    node = zarr.open(place.zarr_store(), mode="r")
    if isinstance(node, zarr.Array):
        if array is not None:
            raise ArgumentError(f"{place} is an array, and no group. Leave --array out.")
        inside = place.parent.is_zarr()
        group: Any = zarr.open(place.parent.zarr_store(), mode="r") if inside else {}
        arrays, every = {"": node}, group
    else:
        members = node.members(max_depth=None)
        every = dict(sorted((name, n) for name, n in members if isinstance(n, zarr.Array)))
        own: Any = node.attrs.get("arrays") if array is None else None  # as daskem writes groups
        whole = own and {*own} == every.keys()
        arrays = {name: every[name] for name in own} if whole else _choose(place, every, array)
    for name, each in arrays.items():
        report_absent_chunks(each, str(place / name if name else place))
    names = {name: _zarr_names(name, each, every) for name, each in arrays.items()}
    return _sheet(place, arrays, names, [n for n, a in arrays.items() if _dimensions(a) == [n]])


def _dimensions(array: Any) -> list[str]:
    named = getattr(array.metadata, "dimension_names", None)
    return list(named or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def _zarr_names(name: str, array: Any, every: Any) -> list[str] | None:
    """Return the columns' names: daskem's own, or the text along xarray's second dimension."""
    if isinstance(names := array.attrs.get("columns"), list):
        return list(map(str, names))
    if len(dimensions := _dimensions(array)) != 2 or dimensions[1] is None:
        return None
    labels = every.get(f"{name.rpartition('/')[0]}/{dimensions[1]}".lstrip("/"))
    return list(map(str, labels[:])) if labels is not None and labels.dtype.kind in "OTU" else None


def _choose(place: Place, arrays: Mapping[str, Any], wanted: str | None) -> dict[str, Any]:
    """Return the one table in a group: an array of two dimensions, or else all its vectors."""
    if wanted is not None and (wanted := wanted.strip("/")) in arrays:
        return {wanted: arrays[wanted]}
    prefix = f"{wanted}/" if wanted else ""
    inside = {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}
    bounds = _named_in("bounds", inside)
    inside = {name: a for name, a in inside.items() if a.shape and name not in bounds}
    tables = {name: array for name, array in inside.items() if len(array.shape) > 1}
    if len(tables) == 1:
        if others := sorted(inside.keys() - tables.keys()):
            message = f"Reading the array {min(tables)!r} of {place}, and not {listed(others)}."
            warnings.warn(message, InputWarning, stacklevel=2)
        return tables
    if not tables and len({array.shape for array in inside.values()}) == 1:
        return inside
    found = listed((f"{name} {array.shape}" for name, array in arrays.items()), str) or "nothing"
    raise DataError(f"{place} holds {found}. Choose one array of rows with --array.")


def _attribute(array: Any, name: str) -> str:
    value = getattr(array, "attrs", {}).get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _named_in(attribute: str, arrays: Mapping[str, Any]) -> set[str]:
    """Return the arrays that the CF conventions give a role beside the data."""
    return {name for array in arrays.values() for name in _attribute(array, attribute).split()}


def _sheet(
    place: Place, arrays: Mapping[str, Any], names: Mapping[str, Any], indexes: Sequence[str] = ()
) -> Sheet:
    for array in arrays.values():
        if len(array.shape) not in (1, 2) or 0 in array.shape[1:] or array.dtype.kind in "cV":
            raise DataError(
                f"{place} holds {array.dtype} of shape {array.shape}. Save it as real numbers, "
                "(rows, columns)."
            )
    step = max(map(slab_rows, arrays.values()))
    asides = {name: "dates" for name, a in arrays.items() if " since " in _attribute(a, "units")}
    asides |= dict.fromkeys(_named_in("coordinates", arrays), "a coordinate")
    asides |= dict.fromkeys(indexes, "an index")
    arrays = {field: Unpacked.of(array) for field, array in arrays.items()}
    columns: list[Column] = []
    for field, array in arrays.items():
        dtype = array.dtype.newbyteorder("=") if array.dtype.kind in "biuf" else None
        aside = asides.get(field, "") * (len(arrays) > 1)
        column = Column(field, field, None, str(array.dtype), dtype, aside)
        width = array.shape[1] if len(array.shape) == 2 else 1
        own = names.get(field) or ([field] if len(arrays) > 1 else ())
        for j, name in enumerate(own if len(own) == width else map(str, range(width))):
            columns.append(replace(column, name=name, index=j if len(array.shape) == 2 else None))
    n_rows = next(iter(arrays.values())).shape[0]
    starts = range(0, max(n_rows, 1), step)
    blocks = [_Slab(arrays, start, min(step, n_rows - start), place.label) for start in starts]
    named = [column.name for column in columns] != list(map(str, range(len(columns))))
    return Sheet(place.label, tuple(columns), blocks, named)

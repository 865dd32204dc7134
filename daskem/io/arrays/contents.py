"""Describe the arrays in a Zarr store or in an HDF5, netCDF or `.npy` file, and choose a table."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskem.errors import DataError, InputWarning, format_list
from daskem.inputs.stores.dask_arrays import rows_per_block
from daskem.inputs.stores.packing import Packing

#: xarray finds dimensions, coordinates and text. Numbers are unpacked block by block, by `Packing`.
XARRAY_OPTIONS: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
    "cache": False,
}
#: With these, xarray gives the values and the attributes just as they are stored.
UNDECODED_OPTIONS: dict[str, Any] = {
    "decode_cf": False,
    "create_default_indexes": False,
    "cache": False,
}


class NoTableError(DataError):
    """The arrays of a file make no one table of rows and columns, though they may make a cube."""


@dataclass(frozen=True, kw_only=True)
class StoredArray:
    """What is known of one array in a file before any of its values is read."""

    path: str  # within its file
    shape: tuple[int, ...]
    dtype: np.dtype
    packing: Packing
    rows_per_block: int
    columns_per_chunk: int | None  # of a chunked 2-D array, whose other chunks a read may skip
    exclusion_reason: str  # why it is no feature, such as "a coordinate"
    coordinates: tuple[str, ...]  # the paths of the arrays that its attributes name so
    bounds: tuple[str, ...]  # likewise
    column_labels: Sequence[str] | None = None

    @classmethod
    def of(cls, path: str, array: Any, chunked: Any = None) -> Self:
        """Describe an open array. If it hides its chunks, `chunked` is a twin that shows them."""
        attrs = getattr(array, "attrs", {})

        def paths_in(attribute: str) -> tuple[str, ...]:
            """Return the paths of the neighbouring arrays that an attribute names."""
            names = _to_text(attrs.get(attribute, "")).split()
            return tuple(posixpath.join(posixpath.dirname(path), name) for name in names)

        chunked = array if chunked is None else chunked
        chunk_shape = list(chunked.chunks or ())
        return cls(
            path=path,
            shape=tuple(array.shape),
            dtype=array.dtype,
            packing=Packing.of(array),
            rows_per_block=rows_per_block(chunked),
            columns_per_chunk=chunk_shape[1] if len(chunk_shape) == 2 else None,
            exclusion_reason="dates" if _is_dates(array) else "",
            coordinates=paths_in("coordinates"),
            bounds=paths_in("bounds"),
        )

    @property
    def may_be_wide(self) -> bool:
        """Whether the array holds 64-bit integers that can be read without rounding."""
        is_64_bit = self.dtype.kind in "iu" and self.dtype.itemsize == 8
        is_masked_table = bool(self.packing.missing) and len(self.shape) > 1
        return is_64_bit and not self.packing.scaling and not is_masked_table

    def with_coordinates(self, dataset: Any) -> Self:
        """Add what a Dataset knows: whether this is a coordinate, and its columns' labels."""
        name = posixpath.basename(self.path)
        dims = dataset.variables[name].dims
        reason = self.exclusion_reason
        if name in dataset.coords:
            reason = "an index" if name in dims else "a coordinate"
        labels = self.column_labels
        if labels is None and len(dims) == 2 and dims[1] in dataset.variables:
            labels = _coordinate_labels(dataset.variables[dims[1]])
        return replace(self, exclusion_reason=reason, column_labels=labels)


def choose_table(
    arrays: Iterable[StoredArray], wanted: str | None, label: str
) -> dict[str, StoredArray]:
    """Return the arrays of the one table in a file, by their fields: a 2-D array, or all vectors.

    `wanted` is the path of an array to take, or of a group to look in.
    """
    by_path = {array.path: array for array in arrays}
    if wanted in by_path:
        _check_rows_and_columns(by_path[wanted], label)
        return {wanted: by_path[wanted]}
    members = _group_members(by_path, wanted)
    data = {name: array for name, array in members.items() if not array.exclusion_reason} or members
    matrices = {name: array for name, array in data.items() if len(array.shape) > 1}
    if len(matrices) == 1:
        _check_rows_and_columns(next(iter(matrices.values())), label)
        if others := sorted(data.keys() - matrices.keys()):
            import distributed

            (name,) = matrices
            message = f"Reading the array {name!r} of {label}, and not {format_list(others)}."
            distributed.warn(message, InputWarning)  # which reaches the client from a worker too
        return matrices
    shapes = {array.shape for array in data.values()}
    if not matrices and len(shapes) == 1:
        return {name: array for name, array in members.items() if array.shape in shapes}
    if wanted and not members:
        raise DataError(f"{label} has no array or group {wanted!r}. Check the name in --array.")
    contents = format_list((f"{path} {array.shape}" for path, array in by_path.items()), str)
    raise NoTableError(
        f"{label} holds {contents or 'nothing'}. Choose one array of rows with --array."
    )


def _check_rows_and_columns(array: StoredArray, label: str) -> None:
    """Raise `NoTableError` if an array has more than two dimensions."""
    if len(array.shape) > 2:
        raise NoTableError(
            f"{label} holds {array.dtype} of shape {array.shape}. Save it as (rows, columns), or "
            "with xarray as a cube whose dimensions have names."
        )


def data_arrays(chosen: Mapping[str, StoredArray]) -> list[StoredArray]:
    """Return the arrays of a table that hold data: all but the excluded ones, or the only one."""
    return [array for array in chosen.values() if not array.exclusion_reason or len(chosen) == 1]


def _group_members(by_path: Mapping[str, StoredArray], group: str | None) -> dict[str, StoredArray]:
    """Return the arrays below a group by their relative paths, with coordinates marked as such.

    The bounds of cells are left out.
    """
    prefix = f"{group}/" if group else ""
    bounds = {path for array in by_path.values() for path in array.bounds}
    coordinates = {path for array in by_path.values() for path in array.coordinates}
    members = {}
    for path, array in by_path.items():
        if path in coordinates:
            array = replace(array, exclusion_reason="a coordinate")
        if path.startswith(prefix) and path not in bounds:
            members[path.removeprefix(prefix)] = array
    return members


def _to_text(value: Any) -> str:
    """Return an attribute or a label as text. HDF5 may give it as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_dates(array: Any) -> bool:
    """Return whether an array has units such as "days since 2000-01-01"."""
    return " since " in _to_text(getattr(array, "attrs", {}).get("units", ""))


def _coordinate_labels(coordinate: Any) -> list[str] | None:
    """Return a coordinate's values as distinct labels, or None if they cannot name columns.

    Floats are shortened where they stay distinct, so that float32 and float64 agree.
    """
    if coordinate.ndim != 1 or _is_dates(coordinate):  # each file may count from another day
        return None
    values = coordinate.to_numpy().tolist()
    short = [f"{value:.6g}" if isinstance(value, float) else _to_text(value) for value in values]
    full = [_to_text(value) for value in values]
    return next((labels for labels in (short, full) if len(set(labels)) == len(labels)), None)

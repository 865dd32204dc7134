"""What a Zarr store, an HDF5 or netCDF file or a `.npy` file holds, and which of it is a table."""

import posixpath
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from daskem.errors import DataError, InputWarning
from daskem.inputs.packing import Packing
from daskem.inputs.stores import slab_rows
from daskem.io.file_table import listed

#: xarray finds dimensions, coordinates and text. Numbers are unpacked block by block, by `Packing`.
XARRAY_OPTIONS: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
    "cache": False,
}


class ArraySource(Protocol):
    """A file of arrays. It pickles, and each task opens it for itself."""

    def open(self, paths: Sequence[str]) -> AbstractContextManager[Sequence[Any]]:
        """Give the arrays at these paths, which can be sliced by rows."""


@dataclass(frozen=True)
class StoredArray:
    """What is known of one array before any of its values is read."""

    path: str  # within its file
    shape: tuple[int, ...]
    dtype: np.dtype
    packing: Packing
    slab_rows: int
    role: str = ""  # why it is no feature, such as "a coordinate"
    labels: Sequence[str] | None = None  # of its columns
    coordinates: tuple[str, ...] = ()  # the paths of the arrays that its attributes give that role
    bounds: tuple[str, ...] = ()

    @classmethod
    def of(cls, path: str, array: Any, chunked: Any = None) -> Self:
        """Describe an array. `chunked` is the one that knows its chunks, if it does not itself."""
        attrs = getattr(array, "attrs", {})

        def paths_in(attribute: str) -> tuple[str, ...]:
            names = as_text(attrs.get(attribute, "")).split()
            return tuple(posixpath.join(posixpath.dirname(path), name) for name in names)

        return cls(
            path=path,
            shape=tuple(array.shape),
            dtype=array.dtype,
            packing=Packing.of(array),
            slab_rows=slab_rows(array if chunked is None else chunked),
            role="dates" if _holds_dates(array) else "",
            coordinates=paths_in("coordinates"),
            bounds=paths_in("bounds"),
        )

    def within(self, dataset: Any) -> Self:
        """Add what xarray knows of the array: its role and its columns' labels."""
        name = posixpath.basename(self.path)
        dims = dataset.variables[name].dims
        role = self.role
        if name in dataset.coords:
            role = "an index" if name in dims else "a coordinate"
        labels = self.labels
        if labels is None and len(dims) == 2 and dims[1] in dataset.variables:
            labels = _labels_in(dataset.variables[dims[1]])
        return replace(self, role=role, labels=labels)


def choose_table(
    arrays: Iterable[StoredArray], wanted: str | None, label: str
) -> dict[str, StoredArray]:
    """Return the one table in a file or in its group `wanted`: a 2-D array, or else all vectors."""
    every = {array.path: array for array in arrays}
    if wanted in every:
        return {wanted: every[wanted]}
    prefix = f"{wanted}/" if wanted else ""
    bounds = {path for array in every.values() for path in array.bounds}
    coordinates = {path for array in every.values() for path in array.coordinates}
    inside = {
        path.removeprefix(prefix): replace(array, role="a coordinate")
        if path in coordinates
        else array
        for path, array in every.items()
        if path.startswith(prefix) and path not in bounds
    }
    data = {name: array for name, array in inside.items() if not array.role} or inside
    tables = {name: array for name, array in data.items() if len(array.shape) > 1}
    if len(tables) == 1:
        if others := sorted(data.keys() - tables.keys()):
            message = f"Reading the array {min(tables)!r} of {label}, and not {listed(others)}."
            warnings.warn(message, InputWarning, stacklevel=2)
        return tables
    if not tables and len(shapes := {array.shape for array in data.values()}) == 1:
        return {name: array for name, array in inside.items() if array.shape in shapes}
    if wanted and not inside:
        raise DataError(f"{label} has no array or group {wanted!r}. Check the name in --array.")
    found = listed((f"{path} {array.shape}" for path, array in every.items()), str) or "nothing"
    raise DataError(f"{label} holds {found}. Choose one array of rows with --array.")


def as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _holds_dates(array: Any) -> bool:
    return " since " in as_text(getattr(array, "attrs", {}).get("units", ""))


def _labels_in(coordinate: Any) -> list[str] | None:
    """Spell a coordinate's values, with floats short enough for float32 and float64 to agree."""
    if coordinate.ndim != 1 or _holds_dates(coordinate):  # each file may count from another day
        return None
    values = coordinate.to_numpy().tolist()
    short = [f"{value:.6g}" if isinstance(value, float) else as_text(value) for value in values]
    spellings = short, list(map(as_text, values))
    return next((labels for labels in spellings if len(set(labels)) == len(labels)), None)

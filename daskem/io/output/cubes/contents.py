"""What a cube on disk holds: variables for xarray to write, and arrays for the cells' results."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from daskem.engine.block_graphs import fresh_name
from daskem.inputs.cubes.conventions import PACKING_KEYS, REFERENCE_KEYS, GridMapping
from daskem.inputs.cubes.grid import Grid
from daskem.io.arrays.groups import CUBE_ARRAYS_KEY
from daskem.io.columns import Fields
from daskem.io.output.marks import mark_of
from daskem.io.output.rows import cut_batches


@dataclass(frozen=True, kw_only=True)
class ResultArray:
    """An array that has one result for each cell, before any of its values is known."""

    dims: tuple[str, ...]  # the grid's, and then any further ones
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype
    attrs: Mapping[str, Any]

    @classmethod
    def of(cls, array: Any, grid: Grid) -> Self:
        """Describe a lazy DataArray on a grid, without computing it."""
        attrs: dict[str, Any] = {}
        if others := [name for name in array.coords if name not in array.dims]:
            attrs["coordinates"] = " ".join(others)
        if mapping := GridMapping.of(array).text:
            attrs["grid_mapping"] = mapping
        if array.dtype.kind == "i":
            # Maps then leave masked cells out. Given `_FillValue`, xarray would read floats.
            attrs["nodata"] = -1
        # No chunk may hold cells of two blocks, which different tasks write.
        chunks = tuple(math.gcd(*lengths[:-1]) or lengths[0] for lengths in grid.chunks)
        return cls(
            dims=array.dims,
            shape=array.shape,
            chunks=chunks + array.shape[len(chunks) :],
            dtype=array.dtype,
            attrs=attrs,
        )

    @property
    def fill_value(self) -> Any:
        """The value of a masked cell."""
        return {"f": np.nan, "i": -1, "b": False}[self.dtype.kind]


@dataclass(frozen=True)
class CubeContents:
    """The variables of an output cube, and the arrays that its rows of results will fill."""

    dataset: Any  # perhaps lazy
    grid: Grid
    results: Mapping[str, ResultArray] = field(default_factory=dict)

    def to_portable_dataset(self) -> Any:
        """Return the Dataset in the grid's chunks, without what only its own file could mean.

        That is its compression, its chunks on disk, and any mark of an earlier output.
        """
        chunks = dict(zip(self.grid.dims, map(max, self.grid.chunks), strict=True))
        dataset = self.dataset.copy()
        dataset.encoding = {}
        marks = {*mark_of(""), CUBE_ARRAYS_KEY}
        dataset.attrs = {key: value for key, value in dataset.attrs.items() if key not in marks}
        for name, variable in dataset.variables.items():
            variable.encoding = _portable_encoding(variable)
            if variable.dtype.kind not in "biuf":  # xarray must see text and times to encode them
                variable.load()
            elif variable.ndim and name not in dataset.indexes:
                own_chunks = {dim: chunks.get(dim, -1) for dim in variable.dims}
                variable.data = variable.chunk(own_chunks, name=fresh_name("cube")).data
        return dataset


def with_netcdf_types(dataset: Any) -> Any:
    """Return a Dataset without what only Zarr can hold.

    Such an attribute becomes JSON text, and float16 is stored as float32.
    """
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.encoding.get("dtype", variable.dtype) == np.float16:
            variable.encoding["dtype"] = np.dtype(np.float32)
    for holder in (dataset, *dataset.variables.values()):
        holder.attrs = {
            name: value if _is_netcdf_attribute(value) else json.dumps(value, default=str)
            for name, value in holder.attrs.items()
        }
    return dataset


def rows_to_blocks(
    batches: Iterable[Fields], grid: Grid, first_row: int
) -> Iterator[tuple[tuple[slice, ...], Fields]]:
    """Yield each block's place in the grid with its fields in that shape, from consecutive rows.

    The rows make whole blocks, of which the first starts at `first_row`.
    """
    numbers = range(grid.block_of_row(first_row), len(grid.block_sizes))
    blocks = cut_batches(batches, sizes=(grid.block_sizes[number] for number in numbers))
    for fields, number in zip(blocks, numbers, strict=False):
        region = grid.region(number)
        shape = tuple(span.stop - span.start for span in region)
        yield region, {name: rows.reshape(shape + rows.shape[1:]) for name, rows in fields.items()}


def _portable_encoding(variable: Any) -> dict[str, Any]:
    """Return the part of a variable's encoding that the CF conventions define for any format."""
    keys: Sequence[str] = REFERENCE_KEYS
    if variable.dtype.kind in "iufmM" or "calendar" in variable.encoding:
        keys = (*REFERENCE_KEYS, *PACKING_KEYS)
    encoding = {key: variable.encoding[key] for key in keys if key in variable.encoding}
    if "dtype" in encoding:
        encoding["dtype"] = np.dtype(encoding["dtype"]).newbyteorder("=")
    if "_FillValue" in encoding:  # xarray refuses to write two different fill values
        encoding.pop("missing_value", None)
    return encoding


def _is_netcdf_attribute(value: Any) -> bool:
    """Return whether a value is text, a number, or a flat list of either."""
    items = value if isinstance(value, list | tuple) else [value]
    are_text = all(isinstance(item, str | bytes) for item in items)
    are_numbers = all(type(item) in (int, float) for item in items)
    return are_text or are_numbers or isinstance(value, np.ndarray | np.number)

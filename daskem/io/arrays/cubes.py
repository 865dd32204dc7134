"""Open Zarr stores and netCDF files as one lazy xarray Dataset, whose values the workers read.

The Dataset equals that of `xarray.open_dataset`. Its reads differ in that they keep no file open,
work on any file system, and notice a file that was replaced or that lacks chunks.
"""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from daskem.errors import DataError, format_list
from daskem.inputs.cubes.conventions import (
    PACKING_KEYS,
    GridMapping,
    grid_variable_names,
    remove_packing,
)
from daskem.inputs.cubes.cube import as_dask_array
from daskem.inputs.cubes.layout import keep_variables
from daskem.inputs.stores.absent_chunks import absent_chunks_error
from daskem.io.arrays.groups import CUBE_ARRAYS_KEY, NamedGroup, is_label
from daskem.io.arrays.hdf5 import open_netcdf_group
from daskem.io.arrays.sources import ArraySource, Selection
from daskem.io.arrays.zarr_reader import open_zarr_group
from daskem.io.columns import read_with_retries
from daskem.io.opening import FileWork
from daskem.io.paths import FilePath
from daskem.kernels.arrays import Array

_GROUP_OPENERS = {"zarr": open_zarr_group, "hdf5": open_netcdf_group}
# These attributes of a grid mapping are no part of its projection. GDAL's is the tile's own corner.
_NO_PROJECTION_ATTRIBUTES = {"GeoTransform", "long_name", "comment", "history"}


def open_cube(
    files: Sequence[FilePath],
    format: str,
    *,
    missing_numbers: Sequence[float],
    array: str | None = None,
    allow_absent_chunks: bool = False,
) -> xr.Dataset | None:
    """Return the cube in some files, or None unless each has data on named dimensions.

    `array` is the path of a group, or of the one variable to keep. The `missing_numbers` read as
    NaN. Several files are joined by their coordinates.
    """
    if format not in _GROUP_OPENERS:
        return None
    open_file = partial(
        _open_file,
        format=format,
        array=array,
        allow_absent_chunks=allow_absent_chunks,
        missing_numbers=missing_numbers,
    )
    if len(files) == 1:
        opened = [open_file(files[0])]
    else:
        opened = FileWork.for_files(files).open(open_file, files, format)
    cubes = [cube for cube in opened if cube is not None and cube.data_vars]
    if len(cubes) < len(files):
        return None
    return cubes[0] if len(cubes) == 1 else _join_files(cubes, files)


def _open_file(
    file: FilePath,
    *,
    format: str,
    array: str | None,
    allow_absent_chunks: bool,
    missing_numbers: Sequence[float],
) -> xr.Dataset | None:
    """Return the decoded variables of one file, or None unless they name their dimensions."""
    group = _GROUP_OPENERS[format](file, array)
    if group is None:
        return None
    variables = {
        name: _stored_variable(group, name, file.label, allow_absent_chunks)
        for name in group.dataset.variables
    }
    cube = _decode(xr.Dataset(variables, attrs=group.dataset.attrs))
    cube = cube.set_coords(grid_variable_names(cube))
    if group.only_variable is not None:
        cube = keep_variables(cube, [group.only_variable])
    if not missing_numbers:
        return cube
    return cube.assign(
        {name: _with_missing(values.variable, missing_numbers) for name, values in cube.items()}
    )


def _decode(stored: xr.Dataset) -> xr.Dataset:
    """Decode a Dataset lazily by the CF conventions. Times that are no dates stay numbers."""
    try:
        return xr.decode_cf(stored)
    except ValueError:  # as for "months since 1955-01-01", which climatologies use
        return xr.decode_cf(stored, decode_times=False)


def _stored_variable(group: NamedGroup, name: Any, label: str, allow: bool) -> xr.Variable:
    """Return a variable whose numbers are read through the group's source, if they are not loaded.

    Unless they are allowed, the absent chunks of an array of data fail its first read.
    """
    variable: xr.Variable = group.dataset.variables[name]
    if group.source is None or is_label(name, variable):
        return variable
    read = _StoredValues(
        label=f"the variable {name!r} of {label}",
        source=group.source,
        path=posixpath.join(group.path, name),
        read_error="" if allow else _absent_chunks_error(group, name, label),
    )
    values = indexing.LazilyIndexedArray(_LazyValues(variable.shape, variable.dtype, read))
    return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)


def _absent_chunks_error(group: NamedGroup, name: str, label: str) -> str:
    """Return the message for a variable that lacks chunks which it should have, or else ""."""
    if name not in group.chunk_maps:
        return ""
    is_output = name in group.dataset.attrs.get(CUBE_ARRAYS_KEY, ())
    chunk_map = replace(group.chunk_maps[name], must_be_complete=is_output)
    message = absent_chunks_error([chunk_map], f"The variable {name!r} of {label}")
    if message and is_output:  # xarray copies the mark, and omits the chunks that are all masked
        return f"{message} If another program has rewritten it, pass --allow-absent-chunks."
    return message


@dataclass(frozen=True, kw_only=True)
class _StoredValues:
    """Reads a part of one array as it is stored."""

    label: str
    source: ArraySource
    path: str  # within its file
    read_error: str  # the message to raise if it is read at all

    def __call__(self, index: tuple[Any, ...]) -> Array:
        """Return the values at a tuple of slices and integers. Raise if the file has changed."""
        if self.read_error:
            raise DataError(self.read_error)
        (values,) = read_with_retries(self.label, self.source.read, [Selection(self.path, index)])
        return values


@dataclass
class _LazyValues(BackendArray):
    """An array that xarray indexes and decodes lazily, and whose parts a function returns."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], Array]

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        values = indexing.explicit_indexing_adapter(key, self.shape, support, self.read)
        return values.astype(self.dtype, copy=False)  # h5py keeps the file's byte order


def _with_missing(variable: xr.Variable, numbers: Sequence[float]) -> xr.Variable:
    """Return a lazy variable of numbers in which these read as NaN, and any other as it is."""
    if variable.dtype.kind not in "iuf":
        return variable
    dtype = np.result_type(variable.dtype, np.float32)
    read = partial(_read_with_missing, variable, numbers, dtype)
    values = indexing.LazilyIndexedArray(_LazyValues(variable.shape, dtype, read))
    masked = xr.Variable(variable.dims, values, variable.attrs, variable.encoding)
    remove_packing(masked)
    return masked


def _read_with_missing(
    variable: xr.Variable, numbers: Sequence[float], dtype: np.dtype, index: tuple[Any, ...]
) -> Array:
    """Return a part of a variable as floats, with NaN in place of these numbers."""
    values = variable[index].to_numpy().astype(dtype)
    with np.errstate(over="ignore"):  # each is rounded as the variable's values were
        return np.where(np.isin(values, np.array(numbers, dtype)), np.nan, values)


def _join_files(cubes: Sequence[xr.Dataset], files: Sequence[FilePath]) -> xr.Dataset:
    """Join the cubes of several files by their coordinates, as `xarray.open_mfdataset` does.

    What does not lie along a joined dimension must be equal in all files.
    """
    try:
        joined: Any = xr.combine_by_coords(
            list(map(_with_dask_arrays, cubes)),
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="override",
        )
    except ValueError as error:
        raise DataError(
            f"Cannot join {files[0]} and {len(files) - 1} more into one cube ({error}). They must "
            "share their grid, and follow each other along a dimension such as time."
        ) from error
    mappings = {name for values in joined.values() for name in GridMapping.of(values).names}
    for name, variable in joined.variables.items():
        parts = [cube.variables[name] for cube in cubes if name in cube.variables]
        _check_same_units(name, parts, files)
        if name in mappings:
            _check_same_projection(name, parts, files)
        if len(set(map(_describe_packing, parts))) > 1:  # one file's might not hold all values
            remove_packing(variable)
    return joined


def _check_same_units(name: Any, parts: Sequence[xr.Variable], files: Sequence[FilePath]) -> None:
    """Raise if the parts of a variable state different units. Decoded times state none."""
    units = {str(part.attrs["units"]) for part in parts if "units" in part.attrs}
    if len(units) > 1:
        raise DataError(
            f"Cannot join {files[0]} and {len(files) - 1} more into one cube, since they give "
            f"{name!r} in the units {format_list(sorted(units))}. Convert them to one unit, or "
            "join them with xarray if these mean the same."
        )


def _check_same_projection(
    name: Any, parts: Sequence[xr.Variable], files: Sequence[FilePath]
) -> None:
    """Raise if the files give other values to an attribute of a grid mapping."""
    first_values: dict[str, Any] = {}
    for part in parts:
        for key in sorted(part.attrs.keys() - _NO_PROJECTION_ATTRIBUTES):
            value = part.attrs[key]
            if not np.array_equal(first_values.setdefault(key, value), value):
                raise DataError(
                    f"Cannot join {files[0]} and {len(files) - 1} more into one cube, since their "
                    f"grid mappings {name!r} differ in {key!r}. Bring them into one projection, or "
                    "join them with xarray if these mean the same."
                )


def _with_dask_arrays(cube: xr.Dataset) -> xr.Dataset:
    """Return a cube whose variables are Dask arrays, so that xarray joins them without a read."""
    cube = cube.copy()
    for name, variable in cube.variables.items():
        if variable.ndim and name not in cube.indexes:
            variable.data = as_dask_array(variable)
    return cube


def _describe_packing(variable: xr.Variable) -> str:
    """Return a text that is equal for variables whose values are stored as numbers alike."""
    return repr([variable.encoding.get(key) for key in PACKING_KEYS])

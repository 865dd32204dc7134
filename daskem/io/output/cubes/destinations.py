"""The two places for a cube: a Zarr store, which workers write, and one netCDF file."""

import shutil
import tempfile
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import dask
import numpy as np

from daskem.engine.retries import with_retries
from daskem.engine.schedulers import Scheduler
from daskem.errors import ArgumentError
from daskem.inputs.cubes.grid import Grid
from daskem.io.arrays.groups import CUBE_ARRAYS_KEY
from daskem.io.columns import Fields
from daskem.io.output.cubes.contents import (
    CubeContents,
    ResultArray,
    rows_to_blocks,
    with_netcdf_types,
)
from daskem.io.output.destination import (
    Destination,
    FileDestination,
    ZarrDestination,
    list_batches,
)
from daskem.io.output.marks import mark_of
from daskem.io.output.rows import OutputRows
from daskem.io.output.tasks import OutputTasks, Writer
from daskem.redaction import redacted_errors


def is_cube_format(destination: Destination) -> bool:
    """Return whether a destination keeps a cube's grid, and does not list its cells as a table."""
    return isinstance(destination, ZarrDestination) or (
        destination.is_one_file and destination.path.suffix == ".nc"
    )


def cube_destination(destination: Destination, contents: CubeContents) -> "CubeDestination":
    """Return the same place, which `is_cube_format`, as the destination of this cube."""
    sort = _NetcdfCube if destination.is_one_file else _ZarrCube
    return sort(destination.target, contents)


@dataclass(frozen=True)
class CubeDestination(Destination):
    """A place for a cube. The rows that `write` takes are the results of its cells."""

    contents: CubeContents

    def check_rows(self, rows: OutputRows) -> None:
        """Accept the rows, since the cube's contents were described by them."""

    @redacted_errors()
    def write_variables(self) -> None:
        """Replace the output by a cube that has no results."""
        with self._open_arrays():
            pass

    @contextmanager
    def _open_writer(
        self, rows: OutputRows, tasks: OutputTasks, scheduler: Scheduler
    ) -> Iterator[Writer]:
        with self._open_arrays() as arrays:
            write = partial(_write_blocks, arrays, self.contents.grid)
            if self.is_one_file:
                commit = partial(_write_all, write)
                yield Writer(write=list_batches, commit=commit, returns_rows=True)
            else:
                yield Writer(write=write, commit=_wait_for_all)

    @abstractmethod
    def _open_arrays(self) -> AbstractContextManager[Mapping[str, Any]]:
        """Return a context that stages the variables, gives the results' arrays, and commits."""


class _ZarrCube(CubeDestination, ZarrDestination):
    """A Zarr store as xarray writes one. Each task writes the chunks of its own blocks."""

    @contextmanager
    def _open_arrays(self) -> Iterator[Mapping[str, Any]]:
        import zarr

        from daskem.io.zarr_stores import open_store

        dataset = self.contents.to_portable_dataset()
        results = self.contents.results
        names = [*dataset.variables, *results]
        dataset.attrs |= {**mark_of(self.target.kind), CUBE_ARRAYS_KEY: names}
        for variable in dataset.variables.values():
            variable.encoding["compressors"] = [_compressor()]
        with self.staged_store() as folder:
            store = open_store(folder, read_only=False)
            with _without_specification_warnings():
                dataset.to_zarr(store, zarr_format=3, consolidated=False, write_empty_chunks=True)
                arrays = {name: _create_zarr_array(store, name, results[name]) for name in results}
                zarr.consolidate_metadata(store)  # or xarray would warn, and list the store
            yield arrays


class _NetcdfCube(CubeDestination, FileDestination):
    """A netCDF 4 file, which the client writes a block at a time."""

    @contextmanager
    def _open_arrays(self) -> Iterator[Mapping[str, Any]]:
        try:
            import h5netcdf
        except ImportError:
            message = f"Writing {self.path} needs h5netcdf. Install daskem[hdf5]."
            raise ArgumentError(message) from None
        dataset = with_netcdf_types(self.contents.to_portable_dataset())
        results = self.contents.results
        with self._local_draft() as path:
            with dask.config.set(scheduler="synchronous"):  # no worker may write to this file
                dataset.to_netcdf(path, engine="h5netcdf")
            with h5netcdf.File(path, "a") as file:
                yield {name: _create_netcdf_array(file, name, results[name]) for name in results}

    @contextmanager
    def _local_draft(self) -> Iterator[str]:
        """Yield a local path to write to, since HDF5 must seek. Its file then replaces this one."""
        with self.staged_file() as draft:
            if draft.is_local:
                yield draft.path
                return
            parent = dask.config.get("temporary-directory", None)
            with tempfile.TemporaryDirectory(prefix="daskem-", dir=parent) as folder:
                path = Path(folder) / "cube.nc"
                yield str(path)
                with path.open("rb") as source, draft.open("wb") as target:
                    shutil.copyfileobj(source, target)


@contextmanager
def _without_specification_warnings() -> Iterator[None]:
    """Hide Zarr's warnings that text and consolidated metadata are not yet in its specification."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*(Zarr format 3|Zarr V3) specification")
        yield


def _compressor() -> Any:
    """Return the codec of a store's chunks."""
    from zarr.codecs import BloscCodec

    return BloscCodec(cname="lz4")  # reads thrice as fast as zstd


def _create_zarr_array(store: Any, name: str, result: ResultArray) -> Any:
    """Add an empty array for a result to the group in a store."""
    import zarr

    return zarr.create_array(
        store,
        name=name,
        shape=result.shape,
        chunks=result.chunks,
        dtype=result.dtype,
        fill_value=result.fill_value,
        compressors=_compressor(),
        dimension_names=result.dims,
        attributes=dict(result.attrs),
        config={"write_empty_chunks": True},
    )


def _create_netcdf_array(file: Any, name: str, result: ResultArray) -> Any:
    """Add an empty variable for a result to an open netCDF file."""
    for dim, size in zip(result.dims, result.shape, strict=True):
        if dim not in file.dimensions:  # it has no coordinate
            file.dimensions[dim] = size
    is_flag = result.dtype.kind == "b"  # which netCDF holds as bytes
    variable = file.create_variable(
        name,
        result.dims,
        np.int8 if is_flag else result.dtype,
        chunks=result.chunks or None,
        fillvalue=result.fill_value if result.dtype.kind == "f" else None,
    )
    variable.attrs.update({**result.attrs, "dtype": "bool"} if is_flag else result.attrs)
    return variable


def _write_blocks(
    arrays: Mapping[str, Any], grid: Grid, batches: Iterable[Fields], first_row: int | None
) -> None:
    """Write the rows of some whole blocks to their cells in each result's array."""
    assert first_row is not None  # a grid knows its size
    for region, fields in rows_to_blocks(batches, grid, first_row):
        for name, array in arrays.items():
            with_retries(array.__setitem__, region, fields[name].astype(array.dtype, copy=False))


def _wait_for_all(results: Iterable[None]) -> None:
    """Wait until every task has written its blocks."""
    for _ in results:
        pass


def _write_all(write: Callable[..., None], results: Iterable[list[Fields]]) -> None:
    """Write the rows that all tasks return, as if they were those of one task."""
    write(chain.from_iterable(results), 0)

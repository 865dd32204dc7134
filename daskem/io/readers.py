"""`daskem.read`, which opens paths, globs and URLs of any format as one table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from daskem.errors import ArgumentError, DataError, format_list
from daskem.inputs.cubes.layout import is_dataset, keep_variables
from daskem.io.arrays.contents import NoTableError
from daskem.io.arrays.hdf5 import open_hdf5
from daskem.io.arrays.npy import open_npy
from daskem.io.arrays.stacking import stack_tables
from daskem.io.arrays.zarr_reader import is_zarr_node, local_path, open_zarr, open_zarr_node
from daskem.io.arrow_datasets.reader import is_arrow_dataset, open_arrow_dataset
from daskem.io.arrow_files.filters import describe_filters
from daskem.io.conversion import parse_number, with_missing_numbers
from daskem.io.csv.options import TextOptions
from daskem.io.csv.reader import open_csv
from daskem.io.file_table import FileTable
from daskem.io.listing import common_format, format_of_name, list_files
from daskem.io.opening import FileWork, opening_errors
from daskem.io.parquet.reader import open_parquet
from daskem.io.parquet.table_formats import find_delta_snapshot
from daskem.io.paths import FilePath
from daskem.io.polars.columns import ColumnsInUse
from daskem.io.polars.reader import is_lazy_frame, open_lazy_frame
from daskem.io.unfinished import check_parts_finished
from daskem.redaction import redacted_errors

_ARRAY_READERS: dict[str, Callable[..., FileTable]] = {
    "zarr": open_zarr,
    "hdf5": open_hdf5,
    "npy": open_npy,
}
_OPTIONS_BY_FORMAT = {
    "csv": {field.name for field in fields(TextOptions)},
    "parquet": {"filters"},
    "zarr": {"array", "allow_absent_chunks"},
    "hdf5": {"array", "allow_absent_chunks"},
    "npy": set(),
}


@redacted_errors()
def read(
    source: Any,
    columns: Sequence[str | int] | None = None,
    *,
    format: str | None = None,
    array: str | None = None,
    prefer_cube: bool = False,
    allow_absent_chunks: bool = False,
    filters: Any = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    na_values: Sequence[str | float] | None = None,
    text: Sequence[str] | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Open files as a table that any estimator accepts as X, without loading them into memory.

    The files may be CSV, Parquet, Delta, Zarr, HDF5, netCDF or `.npy`. Estimators also accept a
    path directly, so call this function when you need one of its options. On a Dask cluster the
    workers open the files, so connect to the cluster first.

    Parameters
    ----------
    source : path, glob, URL, a list of them, Zarr array or group, Arrow dataset or LazyFrame
        The data to open. Several files are read as one table, in the order of their names.
        Numbers within the names are sorted by value, so `part-2` comes before `part-10`.
    columns : list of str or int, optional
        The columns to use. Give their names, or positions from 0 if the file has no names. By
        default, a fit uses every column that suits its family, and a warning names the others.
    format : {"zarr", "parquet", "npy", "hdf5", "csv"}, optional
        The format of the files. Use "hdf5" for netCDF, and "parquet" for a Delta table. By
        default, the suffix of the files decides.
    array : str, optional
        The array or group to read inside a Zarr store or an HDF5 file. It is needed only if the
        file holds several tables.
    prefer_cube : bool, default False
        Whether to open a Zarr store or a netCDF file as an xarray Dataset, even if its arrays
        could be read as a table.
    allow_absent_chunks : bool, default False
        What to do if a Zarr or HDF5 array of floats stores no chunk for some rows. By default this
        raises an error, because the job that wrote the array may have stopped halfway. With True,
        those rows are read as the array's fill value.
    filters : list of (column, operator, value), or a pyarrow expression, optional
        Keep only the rows that pass all these tests, as in `[("year", ">=", 2024)]`. Filters apply
        to Parquet files, Delta tables and Arrow datasets.
    separator : str, optional
        The character between the cells of a CSV file. By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark of a CSV file. By default it is detected.
    header : bool, optional
        Whether a CSV file has a line of column names. By default this is detected.
    skip : int, optional
        The number of lines to skip above the table in a CSV file. By default it is detected.
    na_values : list of str or numbers, optional
        Values to treat as missing, besides empty cells and the usual spellings such as "NA". Text
        applies only to CSV files. A number applies to every format, and matches however the file
        spells it, so -9999 also matches "-9999.0".
    text : list of str, optional
        Columns of a CSV file to read as text, even if they look like numbers.
    encoding : str, optional
        The text encoding of a CSV file. The default is UTF-8.
    storage_options : dict, optional
        Options for the fsspec file system, such as the address of an S3 server. They are sent to
        the workers with the tasks, so keep credentials in environment variables instead.

    Returns
    -------
    table or xarray.Dataset
        The table has the attributes `columns` and `shape`, and the method `to_dask_array()`.
        `table[["a", "b"]]` is a table of those two columns, and `table["a"]` is a Dask array.

        If the file holds variables on a grid, the result is a lazy xarray Dataset instead. The
        argument `columns` then chooses its variables.
    """
    given = {
        "array": array,
        "allow_absent_chunks": allow_absent_chunks or None,
        "filters": filters,
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "skip": skip,
        "encoding": encoding,
        "text": _as_texts(text),
    }
    options = {name: value for name, value in given.items() if value is not None}
    missing = _as_texts(na_values) or []
    if is_zarr_node(source):
        _check_options("zarr", options, missing)
        table = open_zarr_node(source, "The Zarr store", **options)
        if (path := local_path(source)) is not None:
            table = replace(table, sources=[path])
    elif is_lazy_frame(source):
        _check_options("a LazyFrame", options, missing)
        table = open_lazy_frame(source, ColumnsInUse(features=_as_texts(columns) or ()))
    elif is_arrow_dataset(source):
        _check_options("parquet", options, missing)
        table = open_arrow_dataset(source, **options)
    else:
        locations: Any = source if isinstance(source, list | tuple) else [source]
        roots = [FilePath.of(location, storage_options) for location in locations or [""]]
        opened = _open_files(
            roots, format=format, options=options, missing=missing, prefer_cube=prefer_cube
        )
        if is_dataset(opened):
            return opened if columns is None else keep_variables(opened, _as_texts(columns) or [])
        table = replace(opened, sources=roots)
    if not len(table):
        if filters is None:
            raise DataError(f"{table.label} has no rows. Check the path.")
        raise DataError(
            f"{table.label} has no rows that pass the filter {describe_filters(filters)}. Check "
            "the path and the filters."
        )
    table = replace(table, all_columns=with_missing_numbers(table.all_columns, missing))
    if columns is None:
        return table
    return table[[columns] if isinstance(columns, str) else columns]


def _open_files(
    roots: Sequence[FilePath],
    *,
    format: str | None,
    options: Mapping[str, Any],
    missing: Sequence[str],
    prefer_cube: bool,
) -> Any:
    """List the files at these paths or globs, and open them as a table or a cube."""
    label = roots[0].label if len(roots) == 1 else f"{roots[0]} and {len(roots) - 1} more"
    check_parts_finished(roots)  # as a shell leaves them of a glob
    files = list_files(roots)
    is_one_file = len(files) == 1 and files[0].path == roots[0].path
    has_parquet = format == "parquet" or any(format_of_name(f.name) == "parquet" for f in files)
    delta = find_delta_snapshot(files, roots) if has_parquet and not is_one_file else None
    if delta:
        format = "parquet"
    format = common_format(files, label) if format is None else format.lower()
    if format not in _OPTIONS_BY_FORMAT:
        formats = format_list(_OPTIONS_BY_FORMAT)
        raise ArgumentError(f"--format must be one of {formats}, but got {format!r}.")
    _check_options(format, options, missing)
    with opening_errors(label, format):
        if format == "csv":
            return open_csv(files, label, TextOptions.parse(**options, na_values=missing))
        if format == "parquet":
            return open_parquet(files, label, delta=delta, **options)
        if prefer_cube and (cube := _open_cube(files, format, options, missing)) is not None:
            return cube
        try:
            return stack_tables(_open_arrays(files, format, options), label)
        except NoTableError:
            cube = _open_cube(files, format, options, missing)
            if cube is None or all(variable.ndim < 2 for variable in cube.values()):
                raise
            return cube


def _open_arrays(
    files: Sequence[FilePath], format: str, options: Mapping[str, Any]
) -> list[FileTable]:
    """Return the table in each file of arrays. The first shows at once if they hold none."""
    open_file = partial(_ARRAY_READERS[format], **options)
    first, *others = files
    return [open_file(first), *FileWork.for_files(others).open(open_file, others, format)]


def _open_cube(
    files: Sequence[FilePath], format: str, options: Mapping[str, Any], missing: Sequence[str]
) -> Any:
    """Return the xarray Dataset in some files of arrays, or None if they hold none."""
    from daskem.io.arrays.cubes import open_cube  # which waits for xarray, as a table need not

    numbers = [number for number in map(parse_number, missing) if number is not None]
    return open_cube(files, format, missing_numbers=numbers, **options)


def _check_options(format: str, options: Mapping[str, Any], missing: Sequence[str]) -> None:
    """Raise for options or missing values that do not apply to a format."""
    if unused := options.keys() - _OPTIONS_BY_FORMAT.get(format, set()):
        raise ArgumentError(f"The option {min(unused)!r} does not apply to {format}. Leave it out.")
    for text in missing:
        if format != "csv" and parse_number(text) is None:
            raise ArgumentError(
                f"In {format}, only a number can mark a missing value, not {text!r}."
            )


def _as_texts(values: Any) -> list[str] | None:
    """Return one value or several as a list of texts, and None as it is."""
    if values is None:
        return None
    return [str(values)] if np.isscalar(values) else [str(value) for value in values]

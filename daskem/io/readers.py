"""`daskem.read`: from paths, globs and URLs to one table."""

import codecs
import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from dask.utils import natural_sort_key

from daskem.errors import ArgumentError, DaskemError, DataError
from daskem.io.arrays.hdf5 import open_hdf5
from daskem.io.arrays.npy import open_npy
from daskem.io.arrays.tables import stack_tables
from daskem.io.arrays.zarr_reader import open_zarr, zarr_table
from daskem.io.columns import parse_number, with_missing_numbers
from daskem.io.csv.layout import TextOptions
from daskem.io.csv.reader import open_csv
from daskem.io.file_table import FileTable, listed
from daskem.io.parquet.reader import open_parquet
from daskem.io.parquet.table_formats import delta_snapshot
from daskem.io.paths import FilePath, Location
from daskem.redaction import redacted_errors

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "parquet": (".parquet", ".parq", ".pq"),
    "zarr": (".zarr",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".cdf"),
    "npy": (".npy",),
}
_ARRAYS: dict[str, Callable[..., FileTable]] = {
    "zarr": open_zarr,
    "hdf5": open_hdf5,
    "npy": open_npy,
}
_OPTIONS = {
    "csv": vars(TextOptions()).keys(),
    "parquet": {"filters"},
    "zarr": {"array", "allow_absent_chunks"},
    "hdf5": {"array", "allow_absent_chunks"},
    "npy": set(),
}


@redacted_errors()
def read(
    source: Location | Sequence[Location] | zarr.Array | zarr.Group,
    columns: Sequence[str | int] | None = None,
    *,
    format: str | None = None,
    array: str | None = None,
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
) -> FileTable:
    """Open Zarr, Parquet, `.npy`, HDF5, netCDF or CSV as a lazy table that estimators take as X.

    Parameters
    ----------
    source : path, glob or fsspec URL, a list of them, or a Zarr array or group
        Several files follow each other in the order of their names, with 2 before 10.
    columns : list, optional
        Names, or positions from 0 where the file has none. By default a fit takes all that suit
        its family, and warns of the others.
    format : {"zarr", "parquet", "npy", "hdf5", "csv"}, optional
        By default from the suffix. netCDF counts as "hdf5", and a Delta table as "parquet".
    array : str, optional
        The array or group to read, within a Zarr group or an HDF5 file.
    allow_absent_chunks : bool, default False
        Read the rows for which a Zarr or HDF5 array of floats stores no chunk as its fill value.
        By default they are taken for rows that were never written, and raise an error.
    filters : list of (column, operator, value), or a pyarrow expression, optional
        The rows of a Parquet dataset to keep.
    separator, decimal, header, skip : optional
        Settle a CSV file's separator, its decimal mark, whether it has a header, and how many
        lines stand above the table. By default they are found from the file.
    na_values : list of str or numbers, optional
        More values that are missing. A number applies to every format, however it is spelt.
    text : list of str, optional
        Columns of a CSV file to keep as text.
    encoding : str, optional
        Of a CSV file. By default UTF-8.
    storage_options : dict, optional
        For fsspec. They travel to the workers, so keep credentials in the environment instead.

    Returns
    -------
    table
        It has `columns`, `shape` and `to_dask_array()`. `table[["a", "b"]]` chooses columns, and
        `table["a"]` is a Dask array.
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
        "text": _texts(text),
    }
    options = {name: value for name, value in given.items() if value is not None}
    missing = _texts(na_values) or []
    if isinstance(source, zarr.Array | zarr.Group):
        _check_options("zarr", options, missing)
        sheet = zarr_table(source, "The Zarr store", **options)
        if isinstance(source.store, zarr.storage.LocalStore):
            sheet = replace(sheet, sources=[FilePath.of(source.store.root / source.path)])
    else:
        paths: Any = source if isinstance(source, list | tuple) else [source]
        roots = [FilePath.of(each, storage_options) for each in paths or [""]]
        sheet = replace(_open_files(roots, format, options, missing), sources=roots)
    if not len(sheet):
        remedy = "Check the path." if filters is None else "Check the path and filters."
        raise DataError(f"{sheet.label} has no rows. {remedy}")
    sheet = replace(sheet, stored=with_missing_numbers(sheet.stored, missing))
    return sheet if columns is None else sheet[[columns] if isinstance(columns, str) else columns]


def _open_files(
    roots: Sequence[FilePath],
    format: str | None,
    options: Mapping[str, Any],
    missing: Sequence[str],
) -> FileTable:
    label = roots[0].label + f" and {len(roots) - 1} more" * (len(roots) > 1)
    files = [file for root in roots for file in files_of(root)]
    is_one_file = len(files) == 1 and files[0].path == roots[0].path
    has_parquet = "parquet" in {format, *map(names_a_format, files)}
    delta = delta_snapshot(files, roots) if has_parquet and not is_one_file else None
    kind = "parquet" if delta else _format(files, label) if format is None else format.lower()
    _check_options(kind, options, missing)
    try:
        if kind == "csv":
            return open_csv(files, label, _text_options({**options, "na_values": missing}))
        if kind == "parquet":
            return open_parquet(files, replace(_base(files), label=label), delta, **options)
        return stack_tables([_ARRAYS[kind](file, **options) for file in files], label)
    except DaskemError:
        raise
    except Exception as error:  # each format and file system has errors of its own
        raise DataError(
            f"Cannot read {label} as {kind} ({type(error).__name__}: {error}). Check that it is "
            "whole, or name its --format."
        ) from error


def _check_options(kind: str, options: Mapping[str, Any], missing: Sequence[str]) -> None:
    if kind not in _OPTIONS:
        raise ArgumentError(f"--format must be one of {listed(_OPTIONS)}, but got {kind!r}.")
    if unused := options.keys() - _OPTIONS[kind]:
        raise ArgumentError(f"The option {min(unused)!r} does not apply to {kind}. Leave it out.")
    if kind != "csv" and (words := [text for text in missing if parse_number(text) is None]):
        raise ArgumentError(f"In {kind}, only a number can mark a missing value, not {words[0]!r}.")


def files_of(root: FilePath) -> list[FilePath]:
    """Return the files and Zarr stores at a path, or of a glob, but no hidden ones."""
    if root.exists():
        if not root.is_dir() or root.is_zarr() or root.suffix == ".zarr":
            return [root]
        listing = root.fs.find(root.path, detail=True)
        found = map(root.at, _data_paths(listing, root.path))
        # `find` does not follow a link to a folder.
        files = [f for at in found for f in (files_of(at) if at.local and at.is_dir() else [at])]
    else:
        listing = root.fs.glob(root.path, detail=True) if glob.has_magic(root.path) else {}
        fixed = re.split(r"[*?[]", root.path)[0].rpartition("/")[0]
        shown = _data_paths(listing, fixed)
        files = list({f.path: f for path in shown for f in files_of(root.at(path))}.values())
    if not files:
        raise DataError(f"{root} does not exist, or holds no file. Check the path.")
    return files


def _data_paths(listing: Mapping[str, Any], top: str) -> list[str]:
    """Sort a listing, without hidden files and the empty keys that stand for folders on S3."""

    def is_marker(path: str) -> bool:
        is_empty = listing[path].get("type") == "file" and listing[path].get("size") == 0
        return is_empty and _format_of_name(path) is None

    shown = (path for path in listing if not _hidden(path.removeprefix(top)))
    return sorted((path for path in shown if not is_marker(path)), key=natural_sort_key)


def _hidden(path: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def names_a_format(file: FilePath) -> str | None:
    return _format_of_name(file.name)


def _format_of_name(name: str) -> str | None:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", name.lower())
    return next((kind for kind, ends in _SUFFIXES.items() if name.endswith(ends)), None)


def _format(files: Sequence[FilePath], label: str) -> str:
    kinds = {names_a_format(f) or ("zarr" if f.is_zarr() else None): f for f in files}
    if len(kinds) > 1:
        raise DataError(
            f"{label} holds files of several formats, such as {listed(kinds.values(), str)}. "
            "Choose some with a glob."
        )
    if (kind := next(iter(kinds))) is None:
        raise DataError(f"Cannot tell what {label} is. Name its --format: {', '.join(_SUFFIXES)}.")
    return kind


def _base(files: Sequence[FilePath]) -> FilePath:
    """Return the folder above all hive partitions."""
    base = files[0].parent
    while "=" in base.name or not all(
        f.path.startswith(base.path.rstrip("/") + "/") for f in files
    ):
        if base.parent.path == base.path:
            break
        base = base.parent
    return base


def _texts(values: Any) -> list[str] | None:
    return None if values is None else [*map(str, [values] if np.isscalar(values) else values)]


def _text_options(given: Mapping[str, Any]) -> TextOptions:
    options = TextOptions(**given)
    if options.separator in ("tab", r"\t"):
        options = replace(options, separator="\t")
    if len((options.separator or ",").encode()) != 1 or options.decimal not in (None, ".", ","):
        raise ArgumentError(
            "The separator must be one character or 'tab', and the decimal mark '.' or ',', but "
            f"got {options.separator!r} and {options.decimal!r}."
        )
    try:
        return replace(options, encoding=codecs.lookup(options.encoding).name)
    except LookupError:
        raise ArgumentError(f"There is no encoding {options.encoding!r}. Try cp1252.") from None

"""`daskem.read`: from paths, globs and URLs to one table."""

import codecs
import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskem.errors import ArgumentError, DaskemError, DataError
from daskem.io.array_files import open_hdf5, open_npy, open_zarr
from daskem.io.csv_layout import TextOptions
from daskem.io.csv_reader import open_csv
from daskem.io.parquet import open_parquet
from daskem.io.places import Location, Place
from daskem.io.sheet import Sheet, listed

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "parquet": (".parquet", ".parq", ".pq"),
    "zarr": (".zarr",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nc"),
    "npy": (".npy",),
}
_ARRAYS: dict[str, Callable[..., Sheet]] = {"zarr": open_zarr, "hdf5": open_hdf5, "npy": open_npy}
_OPTIONS = {
    "csv": vars(TextOptions()).keys(),
    "parquet": {"filters"},
    "zarr": {"array"},
    "hdf5": {"array"},
    "npy": set(),
}


def read(
    source: Location | Sequence[Location],
    columns: Sequence[str | int] | None = None,
    *,
    format: str | None = None,
    array: str | None = None,
    filters: Any = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    na_values: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Sheet:
    """Open Zarr, Parquet, `.npy`, HDF5 or CSV as a lazy table that any estimator takes as X.

    Parameters
    ----------
    source : path, glob or fsspec URL, or a list of them
        Several files follow each other in the order of their names, with 2 before 10.
    columns : list, optional
        Names, or positions from 0 where the file has none. By default a fit takes all that suit
        its family, and warns of the others.
    format : {"zarr", "parquet", "npy", "hdf5", "csv"}, optional
        By default from the suffix.
    array : str, optional
        The array or group to read, within a Zarr group or an HDF5 file.
    filters : list of (column, operator, value), or a pyarrow expression, optional
        The rows of a Parquet dataset to keep.
    separator, decimal, header, skip : optional
        Settle a CSV file's separator, its decimal mark, whether it has a header, and how many
        lines stand above the table. By default they are found from the file.
    na_values, text : list of str, optional
        More spellings of a missing value, and columns to keep as text.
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
        **{"array": array, "filters": filters, "separator": separator, "decimal": decimal},
        **{"header": header, "skip": skip, "encoding": encoding},
        **{"na_values": _texts(na_values), "text": _texts(text)},
    }
    options = {name: value for name, value in given.items() if value is not None}
    sources: Any = source if isinstance(source, list | tuple) else [source]
    roots = [Place.of(each, storage_options) for each in sources or [""]]
    label = roots[0].label + f" and {len(roots) - 1} more" * (len(roots) > 1)
    files = [file for root in roots for file in files_of(root)]
    kind = _format(files, label) if format is None else format.lower()
    if kind not in _OPTIONS:
        raise ArgumentError(f"--format must be one of {listed(_OPTIONS)}, but got {format!r}.")
    if unused := options.keys() - _OPTIONS[kind]:
        raise ArgumentError(f"The option {min(unused)!r} does not apply to {kind}. Leave it out.")
    try:
        if kind == "csv":
            sheet = open_csv(files, label, _text_options(options))
        elif kind == "parquet":
            sheet = open_parquet(files, replace(_base(files), label=label), **options)
        else:
            sheet = _stacked([_ARRAYS[kind](file, **options) for file in files], label)
    except DaskemError:
        raise
    except Exception as error:  # each format and file system has errors of its own
        raise DataError(
            f"Cannot read {label} as {kind} ({type(error).__name__}: {error}). Check that it is "
            "whole, or name its --format."
        ) from error
    if not len(sheet):
        raise DataError(f"{label} has no rows. Check the path{' and filters' * bool(filters)}.")
    sheet = replace(sheet, sources=roots)
    return sheet if columns is None else sheet[[columns] if isinstance(columns, str) else columns]


def files_of(root: Place) -> list[Place]:
    """Return the files and Zarr stores at a path, or of a glob, but no hidden ones."""
    if root.exists():
        if not root.is_dir() or root.is_zarr() or root.suffix == ".zarr":
            return [root]
        paths = [p for p in root.fs.find(root.path) if not _hidden(p.removeprefix(root.path))]
        found = map(root.at, sorted(paths, key=_natural))
        # `find` does not follow a link to a folder.
        files = [f for at in found for f in (files_of(at) if at.local and at.is_dir() else [at])]
    else:
        paths = root.fs.glob(root.path) if glob.has_magic(root.path) else []
        fixed = re.split(r"[*?[]", root.path)[0].rpartition("/")[0]
        shown = (p for p in sorted(paths, key=_natural) if not _hidden(p.removeprefix(fixed)))
        files = list({f.path: f for path in shown for f in files_of(root.at(path))}.values())
    if not files:
        raise DataError(f"{root} does not exist, or holds no file. Check the path.")
    return files


def _hidden(path: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def _natural(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def names_a_format(file: Place) -> str | None:
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", file.name.lower())
    return next((kind for kind, ends in _SUFFIXES.items() if name.endswith(ends)), None)


def _format(files: Sequence[Place], label: str) -> str:
    kinds = {names_a_format(f) or ("zarr" if f.is_zarr() else None): f for f in files}
    if len(kinds) > 1:
        raise DataError(
            f"{label} holds files of several formats, such as {listed(kinds.values(), str)}. "
            "Choose some with a glob."
        )
    if (kind := next(iter(kinds))) is None:
        raise DataError(f"Cannot tell what {label} is. Name its --format: {', '.join(_SUFFIXES)}.")
    return kind


def _base(files: Sequence[Place]) -> Place:
    """Return the folder above all hive partitions."""
    base = files[0].parent
    while "=" in base.name or not all(
        f.path.startswith(base.path.rstrip("/") + "/") for f in files
    ):
        if base.parent.path == base.path:
            break
        base = base.parent
    return base


def _stacked(sheets: Sequence[Sheet], label: str) -> Sheet:
    for sheet in sheets[1:]:
        if sheet.stored != sheets[0].stored:
            raise DataError(
                f"{sheet.label} and {sheets[0].label} differ in their columns or in their type. "
                "Give all files the same."
            )
    return replace(sheets[0], label=label, blocks=[b for sheet in sheets for b in sheet.blocks])


def _texts(values: Any) -> list[str] | None:
    return None if values is None else [*map(str, [values] if isinstance(values, str) else values)]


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

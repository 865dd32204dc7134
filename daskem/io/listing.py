"""Find the data files at a path or a glob, and tell their format by their names."""

import glob
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from dask.utils import natural_sort_key

from daskem.errors import DataError, format_list
from daskem.io.paths import FilePath
from daskem.io.store_operations import request_each
from daskem.io.unfinished import check_finished, check_parts_finished, claimed_folders

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "parquet": (".parquet", ".parq", ".pq"),
    "zarr": (".zarr",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".cdf"),
    "npy": (".npy",),
}


def list_files(roots: Sequence[FilePath]) -> list[FilePath]:
    """Return the files and Zarr stores at each path or glob in natural order, but none hidden."""
    return list(chain.from_iterable(request_each(roots[0].fs, _list_path, roots)))


def _list_path(root: FilePath) -> list[FilePath]:
    """Return the visible files and Zarr stores at one path or glob. Raise if there are none."""
    if not root.exists():
        files = _list_glob(root)
    else:
        files = _list_folder(root) if root.is_dir() else [root]
    if not files:
        raise DataError(f"{root} does not exist, or holds no file. Check the path.")
    return files


def format_of_name(name: str) -> str | None:
    """Return the format that a file's name gives it, such as "csv" for `a.tsv.gz`, or None."""
    name = re.sub(r"\.(gz|bz2|xz|zst)$", "", name.lower())
    return next((format for format, ends in _SUFFIXES.items() if name.endswith(ends)), None)


def common_format(files: Sequence[FilePath], label: str) -> str:
    """Return the one format of all these files. Raise if they have several, or an unknown one."""
    examples: dict[str | None, FilePath] = {}
    for file in files:
        format = format_of_name(file.name)
        if format is None and file.is_zarr():
            format = "zarr"
        examples[format] = file
    if len(examples) > 1:
        raise DataError(
            f"{label} holds files of several formats, such as "
            f"{format_list(examples.values(), str)}. Choose some with a glob."
        )
    (format,) = examples
    if format is None:
        raise DataError(f"Cannot tell what {label} is. Name its --format: {', '.join(_SUFFIXES)}.")
    return format


def _list_folder(folder: FilePath) -> list[FilePath]:
    """Return the visible files in a folder and in all folders below it, or the store that it is."""
    check_finished([folder])
    if folder.suffix == ".zarr" or folder.is_zarr():
        return [folder]
    listing = folder.fs.find(folder.path, detail=True)
    claimed = claimed_folders(listing)
    check_finished([folder, *map(folder.with_path, claimed)])  # a commit may have begun meanwhile
    if claimed:
        listing = folder.fs.find(folder.path, detail=True)  # since those commits have just finished
    return _listed_files(folder, listing, top=folder.path)


def _list_glob(pattern: FilePath) -> list[FilePath]:
    """Return the visible files that a glob matches, or that lie in a folder that it matches."""
    fixed_folder = re.split(r"[*?[]", f"{pattern.path}/")[0].rpartition("/")[0]
    check_finished([pattern.with_path(fixed_folder)])  # also if its files have not arrived yet
    if not glob.has_magic(pattern.path):
        return []
    listing = pattern.fs.glob(pattern.path, detail=True)
    check_parts_finished(map(pattern.with_path, listing))
    files = {file.path: file for file in _listed_files(pattern, listing, top=fixed_folder)}
    return list(files.values())


def _listed_files(root: FilePath, listing: Mapping[str, Any], top: str) -> list[FilePath]:
    """Return the files in one of fsspec's listings and in its folders, but none hidden below `top`.

    An entry that is plainly a file costs no further request.
    """
    paths = _data_paths(listing, top)
    # A link may lead to a folder.
    folders = [p for p in paths if listing[p]["type"] != "file" or listing[p].get("islink")]
    contents = request_each(root.fs, _list_path, list(map(root.with_path, folders)))
    within = dict(zip(folders, contents, strict=True))
    return [file for p in paths for file in within.get(p) or [root.with_path(p, listing[p])]]


def _data_paths(listing: Mapping[str, Any], top: str) -> list[str]:
    """Sort the paths of one of fsspec's listings, without those that are hidden below `top`."""
    paths = (
        path
        for path, info in listing.items()
        if not _is_hidden(path.removeprefix(top)) and not _is_folder_marker(path, info)
    )
    return sorted(paths, key=natural_sort_key)


def _is_hidden(path: str) -> bool:
    """Return whether a part of a path starts with . or _, and is no hive partition."""
    return any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def _is_folder_marker(path: str, info: Mapping[str, Any]) -> bool:
    """Return whether a file is one of the empty keys that stand for folders on S3."""
    return info.get("type") == "file" and info.get("size") == 0 and format_of_name(path) is None

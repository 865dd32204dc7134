"""How daskem marks its outputs, so that a command replaces only an output of its own kind.

Zarr and Parquet hold the mark among their metadata. CSV and `.npy` have no room for one, so a local
file gets an extended attribute, together with its size and time.
"""

import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import pyarrow.parquet as pq

from daskem.inputs.identifiers import is_named_like_identifier
from daskem.io.arrays.groups import CUBE_ARRAYS_KEY
from daskem.io.paths import FilePath
from daskem.io.readers import read
from daskem.io.store_operations import list_folder

#: What an output holds.
OutputKind: TypeAlias = Literal["data", "imputations", "predictions", "sample"]

_EXTENDED_ATTRIBUTE = "user.daskem"
_RESULT_NAME = re.compile(
    r"label|log_density|percentile|anomaly|(top_label|(top_)?probability)_\d+"
)


def mark_of(kind: str) -> dict[str, str]:
    """Return the metadata that mark an output of this kind."""
    return {"written_by": "daskem", "daskem_output": kind}


def mark_local_file(path: FilePath, kind: OutputKind) -> None:
    """Mark a finished output with an extended attribute, if its file system has such."""
    if path.is_local and hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(path.path, _EXTENDED_ATTRIBUTE, f"{kind} {_size_and_time(path)}".encode())


def is_output(path: FilePath, kind: OutputKind) -> bool:
    """Return whether daskem wrote the rows at a path, as an output of this kind."""
    with suppress(AttributeError, OSError, ValueError):
        metadata = _read_metadata(path)
        if metadata.get("written_by") == "daskem":
            return kind == (metadata.get("daskem_output") or _infer_kind(path))
    return False


def has_mark_without_kind(path: FilePath) -> bool:
    """Return whether an output is from before release 0.3, whose marks give no kind."""
    with suppress(AttributeError, OSError, ValueError):
        metadata = _read_metadata(path)
        return metadata.get("written_by") == "daskem" and not metadata.get("daskem_output")
    return False


def _read_metadata(path: FilePath) -> Mapping[str, Any]:
    """Return an output's metadata, among which is daskem's mark unless that no longer applies."""
    if path.is_dir():
        return _read_zarr_attributes(path.resolve())
    if path.suffix == ".parquet":
        with path.open() as file:
            metadata = pq.read_metadata(file).metadata or {}
        return {key.decode(): value.decode(errors="replace") for key, value in metadata.items()}
    if path.is_local:
        *kind, size, time = os.getxattr(path.path, _EXTENDED_ATTRIBUTE).decode().split(" ")
        if f"{size} {time}" == _size_and_time(path):
            return mark_of("".join(kind))
    return {}


def _read_zarr_attributes(store: FilePath) -> Mapping[str, Any]:
    """Return a store's attributes, or none for a group whose arrays are not those they list.

    A group that was made from one of daskem's keeps its attributes, but has other arrays.
    """
    node = json.loads(store.fs.cat_file((store / "zarr.json").path))
    attributes = node.get("attributes", {})
    written = attributes.get(CUBE_ARRAYS_KEY) or attributes.get("arrays", ())
    members = (name for name in list_folder(store).folders if (store / name).is_zarr())
    is_intact = node.get("node_type") == "array" or set(members) == set(written)
    return dict(attributes) if is_intact else {}


def _size_and_time(path: FilePath) -> str:
    """Return what changes when another program writes to a file, which keeps its attributes."""
    info = path.fs.info(path.path)
    return f"{info['size']} {info['mtime']}"


def _infer_kind(path: FilePath) -> OutputKind | None:
    """Tell an output's kind by its columns, since marks from before release 0.3 give no kind.

    Return None if it has both labels and what may be data.
    """
    with warnings.catch_warnings(action="ignore"):
        table = read(path)
    columns = table.all_columns
    if not table.has_names:  # a `.npy` file, in which only labels are a vector
        return "predictions" if columns[0].index is None else "data"
    if all(column.name != "label" for column in columns):
        return "data"
    others = [column for column in columns if not _RESULT_NAME.fullmatch(column.name)]
    are_keys = all(not column.dtype or is_named_like_identifier(column.name) for column in others)
    return "predictions" if are_keys else None

"""Datasets of Parquet files whose partition keys are known from their folders or from a log."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
from dask.utils import natural_sort_key

from daskem.io.opening import FileWork
from daskem.io.parquet.files import read_schema
from daskem.io.parquet.table_formats import DeltaSnapshot
from daskem.io.paths import FilePath

#: What a folder's name has for a missing value.
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
#: The key in a part's metadata under which daskem keeps the Arrow schema of its partition columns,
#: in Base64, since Parquet's metadata must be text.
PARTITION_TYPES_KEY = b"daskem_partitions"

# A key is a number only if that spells the same text. Arrow would take 01234 for one, and not 9.5.
_KEY_TYPES = {
    r"0|-?[1-9]\d{0,8}": pa.int32(),
    r"0|-?[1-9]\d{0,17}": pa.int64(),
    r"-?(0|[1-9]\d{0,8})(\.(0|\d{0,5}[1-9]))?": pa.float64(),
}


@dataclass(frozen=True, kw_only=True)
class PartitionedFiles:
    """The files of a dataset and their partition keys, before the files are opened."""

    paths: Sequence[FilePath]
    key_values: Sequence[Mapping[str, Any]]  # of each file, by the keys' names
    keys: pa.Schema
    known_schema: pa.Schema  # the log's, or else the first file's if there are keys

    @classmethod
    def from_folders(cls, files: Sequence[FilePath]) -> Self:
        """Find the keys of files whose folders may be hive partitions, such as `year=2024`."""
        root = _folder_above_partitions(files)
        folders = [file.path.removeprefix(root.path).rpartition("/")[0] for file in files]
        distinct_folders = list(dict.fromkeys(folders))
        texts = _key_texts(distinct_folders)
        stored = pa.schema([])
        if texts:
            (stored,) = FileWork.for_files(files[:1]).open(read_schema, files[:1], "parquet")
        keys = pa.schema((name, _key_type(name, texts[name], stored)) for name in texts)
        values = _key_values(distinct_folders, keys)
        key_values = [values[folder] for folder in folders]
        return cls(paths=files, key_values=key_values, keys=keys, known_schema=stored)

    @classmethod
    def from_delta(cls, delta: DeltaSnapshot, files: Sequence[FilePath]) -> Self:
        """Take a Delta table's live files for plain Parquet, so workers need no Delta library."""
        listed = {file.path: file for file in files}
        paths = sorted(delta.partitions, key=natural_sort_key)
        return cls(
            paths=[listed.get(path) or files[0].with_path(path) for path in paths],
            key_values=[delta.partitions[path] for path in paths],
            keys=pa.schema(map(delta.schema.field, delta.partition_names)),
            known_schema=delta.schema,
        )


def recorded_partition_types(part_schema: pa.Schema) -> pa.Schema:
    """Return the partition columns that daskem has recorded in a part. Other files have none."""
    serialized = (part_schema.metadata or {}).get(PARTITION_TYPES_KEY)
    return pa.ipc.read_schema(pa.py_buffer(b64decode(serialized))) if serialized else pa.schema([])


def _folder_above_partitions(files: Sequence[FilePath]) -> FilePath:
    """Return the deepest folder that holds all these files, and is no hive partition itself."""
    folder = files[0].parent
    while folder.parent.path != folder.path:
        prefix = f"{folder.path.rstrip('/')}/"
        if "=" not in folder.name and all(file.path.startswith(prefix) for file in files):
            break
        folder = folder.parent
    return folder


def _key_texts(folders: Sequence[str]) -> dict[str, set[str]]:
    """Return the texts, other than that of null, that these paths of folders give to each key."""
    texts = defaultdict[str, set[str]](set)
    for folder in dict.fromkeys(name for path in folders for name in path.split("/")):
        name, equals, text = folder.partition("=")
        if equals:
            texts[unquote(name)] |= {text} - {NULL_PARTITION}
    return texts


def _key_values(folders: Sequence[str], keys: pa.Schema) -> dict[str, dict[str, Any]]:
    """Return the values that each path of folders gives to the keys, in the keys' types."""

    @cache
    def parse(folder: str) -> dict[str, Any]:
        """Return the key that one folder's name sets, with its value, if it sets one."""
        name, equals, text = map(unquote, folder.partition("="))
        if not equals:
            return {}
        if text == NULL_PARTITION:
            return {name: None}
        return {name: pa.scalar(text).cast(keys.field(name).type).as_py()}

    return {
        path: {key: value for name in path.split("/") for key, value in parse(name).items()}
        for path in folders
    }


def _key_type(name: str, values: Collection[str], stored: pa.Schema) -> pa.DataType:
    """Return a partition key's type: the one that the files record, or else one for its values."""
    if name in stored.names:
        stored_type = stored.field(name).type
        return getattr(stored_type, "value_type", stored_type)
    with suppress(KeyError, ValueError):  # none is recorded, or a later run wrote another type
        written_type = recorded_partition_types(stored).field(name).type
        texts = pa.array(map(unquote, values), pa.string())
        spelled = texts.cast(written_type).cast(pa.string())
        is_number = pa.types.is_integer(written_type) or pa.types.is_floating(written_type)
        if spelled == texts or not is_number:  # "007" must not become 7
            return written_type
    for pattern, arrow_type in _KEY_TYPES.items():
        if all(re.fullmatch(pattern, value) for value in values):
            return arrow_type
    return pa.string()

"""Datasets of Parquet files whose partition keys are known from their folders or from a log."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from dask.utils import natural_sort_key
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from daskem.io.parquet.filters import partition_filter
from daskem.io.parquet.table_formats import DeltaSnapshot
from daskem.io.paths import FilePath

#: The key in a part's metadata under which daskem keeps the Arrow schema of its partition columns.
PARTITION_TYPES_KEY = b"daskem_partitions"

# A key is a number only if that spells the same text. Arrow would take 01234 for one, and not 9.5.
_KEY_TYPES = {
    r"0|-?[1-9]\d{0,8}": pa.int32(),
    r"0|-?[1-9]\d{0,17}": pa.int64(),
    r"-?(0|[1-9]\d{0,8})(\.(0|\d{0,5}[1-9]))?": pa.float64(),
}


@dataclass(frozen=True)
class PartitionedDataset:
    """An Arrow dataset, of which at most the first footer has been read, and its partition keys."""

    dataset: Any
    keys: pa.Schema

    @classmethod
    def from_folders(cls, files: Sequence[FilePath]) -> Self:
        """Open files whose folders may be hive partitions, such as `year=2024`."""
        root = _folder_above_partitions(files)
        paths = [file.path for file in files]
        options = {
            "format": "parquet",
            "filesystem": None if root.is_local else root.fs,
            "partition_base_dir": root.path,
        }
        stored = ds.dataset(paths[:1], **options).schema
        values = _key_values([path.removeprefix(root.path) for path in paths])
        keys = pa.schema((name, _key_type(name, values[name], stored)) for name in values)
        partitioning = ds.partitioning(keys, flavor="hive")
        return cls(ds.dataset(paths, partitioning=partitioning, **options), keys)

    @classmethod
    def from_delta(cls, delta: DeltaSnapshot, table: FilePath) -> Self:
        """Open a Delta table's live files as plain Parquet, so workers need no Delta library."""
        keys = pa.schema(map(delta.schema.field, delta.partition_names))
        paths = sorted(delta.partitions, key=natural_sort_key)
        filesystem = LocalFileSystem() if table.is_local else PyFileSystem(FSSpecHandler(table.fs))
        dataset = ds.FileSystemDataset.from_paths(
            paths,
            schema=delta.schema,
            format=ds.ParquetFileFormat(),
            filesystem=filesystem,
            partitions=[_key_expression(delta.partitions[path], keys) for path in paths],
        )
        return cls(dataset, keys)

    def select_fragments(self, filters: Any) -> list[Any]:
        """Return the files whose partition keys may pass the filters, without opening any."""
        fragments = list(self.dataset.get_fragments())

        def distinct_values(name: str) -> set[str]:
            """Return the values that one partition key takes."""
            values = {ds.get_partition_keys(f.partition_expression).get(name) for f in fragments}
            return values - {None}

        condition = partition_filter(filters, self.keys, distinct_values)
        with suppress(pa.ArrowException):  # an expression may name a column of later files only
            return list(self.dataset.get_fragments(condition))
        return fragments


def _folder_above_partitions(files: Sequence[FilePath]) -> FilePath:
    """Return the deepest folder that holds all these files, and is no hive partition itself."""
    folder = files[0].parent
    while folder.parent.path != folder.path:
        prefix = f"{folder.path.rstrip('/')}/"
        if "=" not in folder.name and all(file.path.startswith(prefix) for file in files):
            break
        folder = folder.parent
    return folder


def _key_values(paths: Sequence[str]) -> dict[str, set[str]]:
    """Return the values, other than null, that the folders in these paths give to each key."""
    values = defaultdict[str, set[str]](set)
    for path in paths:
        for folder in path.split("/")[:-1]:
            name, equals, value = folder.partition("=")
            if equals:
                values[unquote(name)] |= {value} - {"__HIVE_DEFAULT_PARTITION__"}
    return values


def _key_type(name: str, values: Collection[str], stored: pa.Schema) -> pa.DataType:
    """Return a partition key's type: the one that the files record, or else one for its values."""
    if name in stored.names:
        stored_type = stored.field(name).type
        return getattr(stored_type, "value_type", stored_type)
    if serialized := (stored.metadata or {}).get(PARTITION_TYPES_KEY):
        with suppress(KeyError, pa.ArrowException):  # a later run may have written another type
            written_type = pa.ipc.read_schema(pa.py_buffer(serialized)).field(name).type
            pa.array(map(unquote, values), pa.string()).cast(written_type)
            return written_type
    for pattern, arrow_type in _KEY_TYPES.items():
        if all(re.fullmatch(pattern, value) for value in values):
            return arrow_type
    return pa.string()


def _key_expression(values: Mapping[str, Any], keys: pa.Schema) -> Any:
    """Return the Arrow expression which says that the partition keys have these values."""
    expression = pc.scalar(True)
    for name, value in values.items():
        if value is None:
            expression &= pc.field(name).is_null()
        else:
            expression &= pc.field(name) == pa.scalar(value, keys.field(name).type)
    return expression

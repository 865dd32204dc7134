"""Delta, Iceberg and Hudi tables: folders of Parquet files, of which a log says which are live."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from daskem.engine.maps.items import map_items
from daskem.errors import DataError
from daskem.io.paths import MAX_CONCURRENT_REQUESTS, FilePath

# fsspec's names for the options of S3, and those of the library that reads Delta's log.
_DELTA_OPTION_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


@dataclass(frozen=True)
class DeltaSnapshot:
    """The current version of a Delta table."""

    schema: pa.Schema
    partition_names: Sequence[str]
    partitions: dict[str, dict[str, Any]]  # for the path of each live file, its keys' values


def find_delta_snapshot(
    files: Sequence[FilePath], roots: Sequence[FilePath]
) -> DeltaSnapshot | None:
    """Return the live ones among the files listed from `roots`, or None if no table holds them.

    Raise if they lie in an Iceberg or Hudi table, whose logs daskem does not read.
    """
    paths = {file.path for file in files}
    one_in_each_folder = {file.path.rpartition("/")[0]: file for file in files}.values()
    candidates = *roots, *map(_folder_above_partitions, one_in_each_folder)
    folders = {folder.path: folder for folder in candidates if folder.path not in paths}
    is_local = files[0].is_local
    found = map_items(
        _table_format,
        list(folders.values()),
        label="find-tables",
        is_tiny=is_local or len(folders) <= MAX_CONCURRENT_REQUESTS,
        concurrency=1 if is_local else MAX_CONCURRENT_REQUESTS,
    )
    formats = dict(zip(folders, found, strict=True))
    table_paths = [path for path in folders if formats[path]]
    if not table_paths:
        return None
    table = folders[min(table_paths, key=len)]
    if formats[table.path] != "Delta":
        raise DataError(
            f"{table} belongs to an Apache {formats[table.path]} table, whose files also hold "
            "deleted and old rows. Export its current rows to Parquet, and read those."
        )
    if not all(path.startswith(f"{table.path}/") for path in paths):
        raise DataError(f"{table} is a Delta table among other files. Read it by itself.")
    snapshot = _read_delta_log(table)
    if any(root.path == table.path for root in roots):
        return snapshot
    listed = {path: keys for path, keys in snapshot.partitions.items() if path in paths}
    return replace(snapshot, partitions=listed)


def _folder_above_partitions(file: FilePath) -> FilePath:
    """Return the nearest folder above a file that is no hive partition."""
    folder = file.parent
    while "=" in folder.name:
        folder = folder.parent
    return folder


def _table_format(folder: FilePath) -> str | None:
    """Return "Delta", "Hudi" or "Iceberg" if a folder belongs to such a table, or else None."""
    folder.fs.invalidate_cache(folder.path)  # a worker may have listed it long ago
    if (folder / "_delta_log").is_dir():
        return "Delta"
    is_hudi_table = (folder / ".hoodie").is_dir()
    if is_hudi_table or folder.fs.isfile(f"{folder.path}/.hoodie_partition_metadata"):
        return "Hudi"
    metadata = (folder.parent if folder.name == "data" else folder) / "metadata"
    names = metadata.fs.ls(metadata.path, detail=False) if metadata.is_dir() else []
    return "Iceberg" if any(".metadata.json" in name for name in names) else None


def _read_delta_log(table: FilePath) -> DeltaSnapshot:
    """Return the current version of the Delta table in a folder."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise DataError(
            f"{table} is a Delta table, whose files also hold deleted and old rows. Install "
            "daskem[delta] to read it."
        ) from None
    try:
        log = DeltaTable(table.url, storage_options=_delta_options(table))
        dataset = log.to_pyarrow_dataset()
    except (DeltaError, OSError) as error:
        raise DataError(
            f"Cannot read the Delta table {table} ({error}). Export its current rows to Parquet, "
            "and read those."
        ) from None
    names = log.metadata().partition_columns
    partitions = {}
    for fragment in dataset.get_fragments():
        # The expression also has each column's range, which would let NaN pass a filter.
        keys = ds.get_partition_keys(fragment.partition_expression)
        partitions[(table / fragment.path).path] = {name: keys.get(name) for name in names}
    return DeltaSnapshot(dataset.schema, names, partitions)


def _delta_options(table: FilePath) -> dict[str, str]:
    """Return a table's storage options under the names that the Delta library knows."""
    given = table.fs.storage_options
    given = given.get("target_options") or given  # those behind a cache
    given = {**given.get("client_kwargs", {}), **given}
    options = {
        delta_name: str(given[name])
        for name, delta_name in _DELTA_OPTION_NAMES.items()
        if given.get(name)
    }
    if options.get("aws_endpoint_url", "").startswith("http:"):
        options["aws_allow_http"] = "true"
    return options

"""Delta, Iceberg and Hudi tables: folders of Parquet files, of which a log says which are live."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from daskem.errors import DataError
from daskem.io.paths import FilePath

# fsspec's names for the options of S3, and those of the library that reads Delta's log.
_DELTA_OPTIONS = {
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


def delta_snapshot(files: Sequence[FilePath], roots: Sequence[FilePath]) -> DeltaSnapshot | None:
    """Return the live files among those that `roots` gave, if they lie in a Delta table.

    Raise if they lie in another kind of table with a log.
    """
    paths = {file.path for file in files}
    tops = *roots, *map(_above_partitions, files)
    folders = {top.path: top for top in tops if top.path not in paths}
    with ThreadPoolExecutor(16) as pool:  # each look is a trip to the store
        formats = dict(zip(folders, pool.map(_table_format, folders.values()), strict=True))
    tables = [folders[path] for path, name in formats.items() if name]
    if not tables:
        return None
    table = min(tables, key=lambda folder: len(folder.path))
    name = formats[table.path]
    if name != "Delta":
        raise DataError(
            f"{table} belongs to an Apache {name} table, whose files also hold deleted and old "
            "rows. Export its current rows to Parquet, and read those."
        )
    if not all(file.path.startswith(f"{table.path}/") for file in files):
        raise DataError(f"{table} is a Delta table among other files. Read it by itself.")
    snapshot = _read_delta_log(table)
    if table.path not in [root.path for root in roots]:  # only some of its partitions
        for path in snapshot.partitions.keys() - paths:
            del snapshot.partitions[path]
    return snapshot


def _above_partitions(file: FilePath) -> FilePath:
    folder = file.parent
    while "=" in folder.name:
        folder = folder.parent
    return folder


def _table_format(folder: FilePath) -> str | None:
    if (folder / "_delta_log").is_dir():
        return "Delta"
    if (folder / ".hoodie").is_dir() or folder.fs.isfile(
        f"{folder.path}/.hoodie_partition_metadata"
    ):
        return "Hudi"
    metadata = (folder.parent if folder.name == "data" else folder) / "metadata"
    if metadata.is_dir():
        names = metadata.fs.ls(metadata.path, detail=False)
        return "Iceberg" if any(".metadata.json" in name for name in names) else None
    return None


def _read_delta_log(table: FilePath) -> DeltaSnapshot:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise DataError(
            f"{table} is a Delta table, whose files also hold deleted and old rows. Install "
            "daskem[delta] to read it."
        ) from None
    try:
        url = table.path if table.local else table.fs.unstrip_protocol(table.path)
        log = DeltaTable(url, storage_options=_delta_options(table))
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
        known = ds.get_partition_keys(fragment.partition_expression)
        partitions[(table / fragment.path).path] = {name: known.get(name) for name in names}
    return DeltaSnapshot(dataset.schema, names, partitions)


def _delta_options(table: FilePath) -> dict[str, str]:
    given = table.fs.storage_options
    given = given.get("target_options") or given  # those behind a cache
    given = {**given.get("client_kwargs", {}), **given}
    options = {theirs: str(given[own]) for own, theirs in _DELTA_OPTIONS.items() if given.get(own)}
    if options.get("aws_endpoint_url", "").startswith("http:"):
        options["aws_allow_http"] = "true"
    return options

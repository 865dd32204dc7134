"""Open the files of a Parquet dataset as one table. The workers read their footers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from daskem.io.arrow_files.partitions import may_pass
from daskem.io.arrow_files.tables import OpenedDataset, arrow_table
from daskem.io.file_table import FileTable
from daskem.io.opening import FileWork
from daskem.io.parquet.files import open_parquet_file
from daskem.io.parquet.partitions import PartitionedFiles
from daskem.io.parquet.table_formats import DeltaSnapshot
from daskem.io.paths import FilePath


def open_parquet(
    paths: Sequence[FilePath], label: str, *, delta: DeltaSnapshot | None, filters: Any = None
) -> FileTable:
    """Return the rows that pass `filters` in these files, or in the live files of a Delta table."""
    if delta is None:
        listed = PartitionedFiles.from_folders(paths)
    else:
        listed = PartitionedFiles.from_delta(delta, paths)
    is_wanted = may_pass(listed.key_values, filters, keys=listed.keys, schema=listed.known_schema)
    wanted = list(compress(listed.paths, is_wanted))
    work = FileWork.for_files(wanted)
    opened = work.open(open_parquet_file, wanted, "parquet")
    files = zip(opened, compress(listed.key_values, is_wanted), strict=True)
    dataset = OpenedDataset(
        label=label,
        files=[replace(file, keys=keys) for file, keys in files],
        work=work,
        keys=listed.keys,
        key_values=listed.key_values,
        declared_schema=None if delta is None else delta.schema,
    )
    return arrow_table(dataset, filters)

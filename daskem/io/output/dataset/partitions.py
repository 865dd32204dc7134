"""Split rows into hive partitions, and name their folders, such as `day=2026-12-26/label=3`."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from daskem.errors import ArgumentError, DataError, format_list
from daskem.io.parquet.partitions import NULL_PARTITION

#: The most partitions that one run may write. Each task writes a file into each of its partitions.
MAX_PARTITIONS = 10_000

_MAX_FOLDER_CHARACTERS = 255  # which is all that most disks allow in one name
_PARTITION_TYPES = (
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_float32,
    pa.types.is_float64,
    pa.types.is_decimal,
    pa.types.is_date,
    pa.types.is_timestamp,
)


def partition_schema(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    """Return the partition columns with the types that they are read back in, or raise."""
    for name in names:
        if name not in schema.names:
            raise ArgumentError(
                f"Cannot partition by {name!r}, since the output's columns are "
                f"{format_list(schema.names)}. Name one of those."
            )
    if len(names) == len(schema.names):
        raise ArgumentError(
            f"Partitions by {format_list(names)} would leave no column for the files. Add a key "
            "or another result."
        )
    return pa.schema((name, _partition_type(schema.field(name))) for name in names)


def split_into_partitions(table: pa.Table, keys: pa.Schema) -> Iterator[tuple[str, pa.Table]]:
    """Yield the folder of each partition and its rows, in their order and without the `keys`."""
    if not keys.names:
        yield "", table
        return
    positions = [str(j) for j in range(len(keys))]  # which no other column can be called
    columns = [table[key.name].cast(key.type) for key in keys]
    numbered = pa.table([*columns, np.arange(len(table))], [*positions, "row"])
    groups = numbered.group_by(positions, use_threads=False).aggregate([("row", "list")])
    check_partition_count(len(groups), keys.names)
    texts = zip(*(groups[j].cast(pa.string()).to_pylist() for j in positions), strict=True)
    folders = [_folder_name(keys.names, values) for values in texts]
    rest = table.drop_columns(keys.names)
    if len(folders) == 1:
        yield folders[0], rest
        return
    rest = rest.combine_chunks()  # or each `take` would do it again
    for folder, rows in zip(folders, groups["row_list"], strict=True):
        yield folder, rest.take(rows.values)


def check_partition_count(n_partitions: int, names: Sequence[str]) -> None:
    """Raise if these columns make more partitions than the limit."""
    if n_partitions > MAX_PARTITIONS:
        raise DataError(
            f"Partitions by {format_list(names)} would number more than the limit of "
            f"{MAX_PARTITIONS:,}. Choose columns with fewer values, such as a day."
        )


def escape_name(name: str) -> str:
    """Return a column's name as a folder spells it. Readers skip a name that starts with . or _."""
    escaped = quote(name, safe="")
    return f"%{ord(name[0]):02X}{escaped[1:]}" if name.startswith((".", "_")) else escaped


def are_spelled_alike(first: pa.DataType, second: pa.DataType) -> bool:
    """Return whether a value gets the same folder in both types, as 7 and the text "7" do.

    The digits of a timestamp, a decimal or a float32 depend on the details of its type.
    """
    is_special = pa.types.is_timestamp, pa.types.is_decimal, pa.types.is_float32
    return first == second or not any(test(kind) for test in is_special for kind in (first, second))


def _partition_type(column: pa.Field) -> pa.DataType:
    """Return the type of a partition column's values. Raise if no folder's name can hold them."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if any(is_type(kind) for is_type in _PARTITION_TYPES):
        return kind
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return pa.string()
    raise ArgumentError(
        f"Cannot partition by {column.name!r}, which holds {kind}. Choose a column of text, "
        "numbers, booleans, dates or timestamps."
    )


def _folder_name(names: Sequence[str], values: Sequence[str | None]) -> str:
    """Return the path of the partition in which these columns have these values, given as text."""
    if NULL_PARTITION in values:
        name = names[values.index(NULL_PARTITION)]
        raise DataError(
            f"Column {name!r} holds the text {NULL_PARTITION}, which a partition would give back "
            "as a missing value. Change that text."
        )
    escaped = (NULL_PARTITION if value is None else quote(value, safe="") for value in values)
    pairs = zip(map(escape_name, names), escaped, strict=True)
    folder = "/".join(f"{name}={value}" for name, value in pairs)
    if len(folder) > _MAX_FOLDER_CHARACTERS:
        raise DataError(
            f"The name of the partition {folder[:60]}... has {len(folder):,} characters, and the "
            f"limit is {_MAX_FOLDER_CHARACTERS}. Partition by shorter values."
        )
    return folder

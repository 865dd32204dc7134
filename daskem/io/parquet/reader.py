"""Open the files of a Parquet dataset as one table. The client reads only their footers."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from daskem.errors import InputWarning, format_list
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.columns import Column
from daskem.io.file_table import FileTable
from daskem.io.parquet.filters import row_filter
from daskem.io.parquet.partitions import PartitionedDataset
from daskem.io.parquet.row_groups import RowGroups, Scan, split_into_blocks
from daskem.io.parquet.schemas import (
    LIST_TYPES,
    ParquetFile,
    index_columns,
    numpy_dtype,
    unify_schemas,
)
from daskem.io.parquet.table_formats import DeltaSnapshot
from daskem.io.paths import MAX_CONCURRENT_REQUESTS, FilePath
from daskem.io.summary_rows.search import find_summary_rows, warn_of_summary_rows

_BLOCK_CELLS = 1 << 20  # smaller row groups are read together, so a block's overhead is small


def open_parquet(
    paths: Sequence[FilePath], label: str, *, delta: DeltaSnapshot | None, filters: Any = None
) -> FileTable:
    """Return the rows that pass `filters` in these files, or in the live files of a Delta table."""
    if delta is None:
        dataset = PartitionedDataset.from_folders(paths)
    else:
        dataset = PartitionedDataset.from_delta(delta, paths[0])
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        opened = pool.map(partial(_read_footer, paths[0]), dataset.select_fragments(filters))
        files = [file for file in opened if file.n_rows]
    if not files:
        return FileTable(label, all_columns=(), blocks=[])

    unified = unify_schemas(files)
    keys = [key for key in dataset.keys if key.name not in unified.types]
    schema = pa.schema([*unified.types.items(), *keys]) if delta is None else delta.schema
    exclusion_reasons = dict.fromkeys(index_columns(files), "an index")
    exclusion_reasons |= {key.name: "a partition" for key in keys}
    _warn_of_absent_columns(files, set(schema.names) - exclusion_reasons.keys())
    wide = {name for file in files for name in file.wide_columns()}
    wide |= {key.name for key in dataset.keys if key.type == pa.int64()}
    scan = Scan(
        schema=schema,
        list_widths=_list_widths(schema, files),
        condition=row_filter(filters, schema, partial(_distinct_texts, files, schema)),
    )
    columns = tuple(
        _describe_columns(
            scan, wide=wide, exclusion_reasons=exclusion_reasons, type_errors=unified.type_errors
        )
    )

    def blocks_of(file: ParquetFile) -> list[RowGroups]:
        """Return a file's blocks. With a filter, this reads the file to count their rows."""
        empty_fields = frozenset(unified.empty_columns.get(file.label, ()))
        max_rows = _BLOCK_CELLS // max(len(columns), 1)
        return split_into_blocks(file, scan, max_rows=max_rows, empty_fields=empty_fields)

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        blocks = list(chain.from_iterable(pool.map(blocks_of, files)))
    return _without_summary_rows(FileTable(label, columns, blocks))


def _read_footer(neighbour: FilePath, fragment: Any) -> ParquetFile:
    """Read the footer of a fragment's file, which is on the file system of `neighbour`."""
    path = neighbour.with_path(fragment.path)
    version = FileVersion.of(path.fs, path.path, path.label)
    fragment.ensure_complete_metadata()
    return ParquetFile(fragment, version)


def _warn_of_absent_columns(files: Sequence[ParquetFile], names: set[str]) -> None:
    """Warn of the first file that lacks some of these columns."""
    for file in files:
        if absent := names - file.types.keys():
            message = f"{file.label} lacks {format_list(sorted(absent))}: read as missing values."
            warnings.warn(message, InputWarning, stacklevel=2)
            return


def _distinct_texts(files: Sequence[ParquetFile], schema: pa.Schema, name: str) -> set[str]:
    """Return the values in a column of text, or of a partition key, in all files."""
    texts = set()
    for file in files:
        keys = ds.get_partition_keys(file.fragment.partition_expression)
        if name in keys:
            texts.add(keys[name])
        else:
            for batch in file.fragment.to_batches(schema, [name]):
                texts.update(pc.unique(batch[0]).to_pylist())
    return texts - {None}


def _list_widths(schema: pa.Schema, files: Sequence[ParquetFile]) -> dict[str, int]:
    """Return the length of the first list in each field of lists of numbers, where it has any."""
    widths = {
        field.name: _first_list_length(field, files)
        for field in schema
        if isinstance(field.type, LIST_TYPES) and numpy_dtype(field.type.value_type) is not None
    }
    return {name: width for name, width in widths.items() if width}


def _first_list_length(field: pa.Field, files: Sequence[ParquetFile]) -> int:
    """Return the length of a field's first list that is not null, or 0 if there is none."""
    for file in files:
        if isinstance(file.types.get(field.name), LIST_TYPES):
            for batch in file.fragment.to_batches(
                pa.schema([field]), [field.name], batch_size=1024
            ):
                lists = batch[0].drop_null()
                if len(lists):
                    return len(lists[0])
    return 0


def _describe_columns(
    scan: Scan,
    *,
    wide: set[str],
    exclusion_reasons: Mapping[str, str],
    type_errors: Mapping[str, str],
) -> Iterator[Column]:
    """Yield a column for each field, and one for each item of a field of lists of numbers."""
    for field in scan.schema:
        name = field.name
        width = scan.list_widths.get(name)
        value_type = field.type.value_type if width else field.type
        is_exact = pa.types.is_integer(value_type) or pa.types.is_decimal(value_type)
        column = Column(
            name=name,
            field=name,
            stored_type=str(value_type),
            dtype=numpy_dtype(value_type),
            may_be_wide=name in wide and is_exact,
            exclusion_reason=exclusion_reasons.get(name, ""),
            type_error=type_errors.get(name, ""),
        )
        if width:
            yield from (replace(column, name=f"{name}[{j}]", index=j) for j in range(width))
        else:
            yield column


def _without_summary_rows(table: FileTable) -> FileTable:
    """Read a report's totals as empty rows. Only a small table with text is searched for them."""
    columns = table.all_columns
    has_text = any(column.stored_type.endswith("string") for column in columns)
    has_lists = any(column.index is not None for column in columns)
    is_small = len(table.blocks) == 1 and len(table) * len(columns) <= _BLOCK_CELLS
    if not is_small or not has_text or has_lists:
        return table
    (block,) = table.blocks
    assert isinstance(block, RowGroups)
    cells = pa.table(block.read([column.field for column in columns]))
    rows = find_summary_rows(cells, table.label)
    if not rows:
        return table
    warn_of_summary_rows(rows, table.label)
    return replace(table, blocks=[replace(block, summary_rows=tuple(rows))], has_empty_rows=True)

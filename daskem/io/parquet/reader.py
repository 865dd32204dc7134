"""Parquet datasets. A block is some row groups of one file."""

import operator
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from dask.utils import natural_sort_key
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

from daskem.errors import DataError, InputWarning
from daskem.inputs.file_versions import FileVersion
from daskem.io.columns import Column, Fields, arrow_numbers
from daskem.io.file_table import FileTable, listed
from daskem.io.parquet.filters import partition_filter, row_filter
from daskem.io.parquet.schemas import LISTS, Footer, numpy_dtype, stored_indexes, unify
from daskem.io.parquet.table_formats import DeltaSnapshot
from daskem.io.paths import FilePath
from daskem.io.summary_rows import find_summary_rows, warn_of_summary_rows
from daskem.kernels.arrays import Array

_BLOCK_CELLS = 1 << 20  # smaller row groups are read together
_KEYS = (
    (r"0|-?[1-9]\d{0,8}", pa.int32()),
    (r"0|-?[1-9]\d{0,17}", pa.int64()),
    (r"-?(0|[1-9]\d{0,8})(\.(0|\d{0,5}[1-9]))?", pa.float64()),
)


class _Fragment:
    """Arrow opens a fragment's file to pickle it, which a scheduler may have no right to do."""

    def __init__(self, opened: Any) -> None:
        self.opened, self.path = opened, opened.path
        ids = [group.id for group in opened.row_groups]
        self._rest = opened.filesystem, opened.partition_expression, ids

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_rest": self._rest}

    @cached_property
    def opened(self) -> Any:
        return ds.ParquetFileFormat().make_fragment(self.path, *self._rest)


@dataclass(frozen=True)
class _RowGroups:
    schema: pa.Schema
    condition: Any
    widths: Mapping[str, int]  # of the fields that hold lists of numbers
    version: FileVersion
    empty: frozenset[str]  # fields without values in this file, whose type there means nothing
    fragment: Any = None
    n_rows: int = 0
    summary_rows: tuple[int, ...] = ()  # which are read as empty

    @property
    def label(self) -> str:
        return self.version.label

    def read(self, fields: Sequence[str]) -> Fields:
        projection = {
            name: pc.scalar(None).cast(self.schema.field(name).type)
            if name in self.empty
            else pc.field(name)
            for name in fields
        }
        table = self.fragment.opened.to_table(
            self.schema, projection, self.condition, batch_size=1 << 30, use_threads=False
        )
        self.version.check()
        if self.summary_rows:
            rows = np.arange(len(table))
            table = table.take(pa.array(rows, mask=np.isin(rows, self.summary_rows)))
        return {f: self._unrolled(f, table[f]) if f in self.widths else table[f] for f in fields}

    def _unrolled(self, field: str, lists: Any) -> Array:
        width, lengths = self.widths[field], pc.list_value_length(lists)
        if other := set(pc.unique(lengths).to_pylist()) - {width, None}:
            raise DataError(
                f"Column {field!r} of {self.label} holds lists of {min(other)} numbers, but "
                f"others have {width}. Give all the same length, or null."
            )
        dtype = numpy_dtype(lists.type.value_type)
        assert dtype is not None
        values = arrow_numbers(pc.list_flatten(lists), dtype).reshape(-1, width)
        if not lists.null_count:
            return values
        rows = np.full((len(lists), width), np.nan, dtype)
        rows[np.asarray(lists.is_valid())] = values
        return rows


def open_parquet(
    files: Sequence[FilePath], root: FilePath, delta: DeltaSnapshot | None, filters: Any = None
) -> FileTable:
    """Open files whose folders below `root` may be hive partitions, or those live in `delta`."""
    dataset, keys = _hive_dataset(files, root) if delta is None else _delta_dataset(delta, root)
    fragments = _select_partitions(dataset, keys, filters)
    with ThreadPoolExecutor(16) as pool:  # each footer is a trip to the store
        opened = list(pool.map(partial(_open_file, root), fragments))
        opened = [(footer, version) for footer, version in opened if footer.n_rows]
        if not opened:
            return FileTable(root.label, (), [])
        footers = [footer for footer, _ in opened]
        unified = unify(footers)
        partition_names = [name for name in keys.names if name not in unified.types]
        schema = pa.schema([*unified.types.items(), *map(keys.field, partition_names)])
        schema = schema if delta is None else delta.schema
        asides = dict.fromkeys(stored_indexes(footers), "an index")
        asides |= dict.fromkeys(partition_names, "a partition")
        _warn_of_absent_columns(footers, set(schema.names) - asides.keys())

        widths = {field.name: width for field in schema if (width := _width(field, footers))}
        wide = set[str]().union(*(footer.wide_columns() for footer in footers))
        wide |= {field.name for field in keys if field.type == pa.int64()}
        columns = tuple(_columns(schema, widths, asides, unified.conflicts, wide))
        condition = row_filter(filters, schema, partial(_distinct_texts, footers, schema))

        def blocks_of(footer: Footer, version: FileVersion) -> list[_RowGroups]:
            empty = frozenset(unified.empty.get(footer.label, ()))
            whole = _RowGroups(schema, condition, widths, version, empty)
            return _blocks(whole, _BLOCK_CELLS // max(len(columns), 1), footer.fragment)

        blocks = pool.map(blocks_of, *zip(*opened, strict=True))
        sheet = FileTable(root.label, columns, [block for each in blocks for block in each])
    return _without_summary_rows(sheet)


def _without_summary_rows(sheet: FileTable) -> FileTable:
    """Read a report's totals as empty rows. Only a small table with text is searched for them."""
    names = [column.field for column in sheet.stored if column.index is None]
    has_text = any(column.type.endswith("string") for column in sheet.stored)
    if len(sheet.blocks) != 1 or len(names) < len(sheet.stored) or not has_text:
        return sheet
    (block,) = sheet.blocks
    if block.n_rows * len(names) > _BLOCK_CELLS:
        return sheet
    table = pa.table(block.read(names))
    if not (rows := find_summary_rows(lambda: [table], sheet.label)):
        return sheet
    warn_of_summary_rows(rows, sheet.label)
    assert isinstance(block, _RowGroups)
    return replace(sheet, blocks=[replace(block, summary_rows=tuple(rows))], has_empty_rows=True)


def _hive_dataset(files: Sequence[FilePath], root: FilePath) -> tuple[Any, pa.Schema]:
    """Return the dataset, with only its first footer read, and the types of its partition keys."""
    paths, fs = [file.path for file in files], None if root.local else root.fs
    options = {"format": "parquet", "filesystem": fs, "partition_base_dir": root.path}
    keys = _partitions(paths, root.path, ds.dataset(paths[:1], **options).schema)
    return ds.dataset(paths, partitioning=ds.partitioning(keys, flavor="hive"), **options), keys


def _delta_dataset(delta: DeltaSnapshot, root: FilePath) -> tuple[Any, pa.Schema]:
    """Return the live files as a plain dataset, so that workers need no Delta library."""
    keys = pa.schema(map(delta.schema.field, delta.partition_names))

    def expression(values: Mapping[str, Any]) -> Any:
        terms = (
            pc.field(name).is_null()
            if value is None
            else pc.field(name) == pa.scalar(value, keys.field(name).type)
            for name, value in values.items()
        )
        return reduce(operator.and_, terms, pc.scalar(True))

    paths = sorted(delta.partitions, key=natural_sort_key)
    filesystem = LocalFileSystem() if root.local else PyFileSystem(FSSpecHandler(root.fs))
    dataset = ds.FileSystemDataset.from_paths(
        paths,
        schema=delta.schema,
        format=ds.ParquetFileFormat(),
        filesystem=filesystem,
        partitions=[expression(delta.partitions[path]) for path in paths],
    )
    return dataset, keys


def _partitions(paths: Sequence[str], root: str, stored: pa.Schema) -> pa.Schema:
    """Type the folders' keys. Arrow would take 01234 for a number, and 9.5 for text."""
    seen = defaultdict[str, set[str]](set)
    for folder in (part for path in paths for part in path.removeprefix(root).split("/")[:-1]):
        name, equals, value = folder.partition("=")
        if equals:
            seen[unquote(name)] |= {value} - {"__HIVE_DEFAULT_PARTITION__"}

    def kind(name: str) -> pa.DataType:
        if name in stored.names:
            return getattr(own := stored.field(name).type, "value_type", own)
        fits = (k for form, k in _KEYS if all(re.fullmatch(form, value) for value in seen[name]))
        return next(fits, pa.string())

    return pa.schema((name, kind(name)) for name in seen)


def _select_partitions(dataset: Any, keys: pa.Schema, filters: Any) -> list[Any]:
    """Return the files whose partition keys may pass the filters, without opening any."""
    fragments = list(dataset.get_fragments())

    def distinct(name: str) -> set[str]:
        values = {ds.get_partition_keys(f.partition_expression).get(name) for f in fragments}
        return values - {None}

    condition = partition_filter(filters, keys, distinct)
    with suppress(pa.ArrowException):  # an expression may name a column that only later files have
        return list(dataset.get_fragments(condition))
    return fragments


def _open_file(root: FilePath, fragment: Any) -> tuple[Footer, FileVersion]:
    version = FileVersion.of(root.fs, fragment.path, root.at(fragment.path).label)
    fragment.ensure_complete_metadata()
    return Footer(fragment, version.label), version


def _warn_of_absent_columns(footers: Sequence[Footer], names: set[str]) -> None:
    for footer in footers:
        if absent := names - footer.types.keys():
            message = f"{footer.label} lacks {listed(sorted(absent))}: read as missing values."
            warnings.warn(message, InputWarning, stacklevel=2)
            return


def _distinct_texts(footers: Sequence[Footer], schema: pa.Schema, name: str) -> set[str]:
    texts = set()
    for footer in footers:
        keys = ds.get_partition_keys(footer.fragment.partition_expression)
        if name in keys:
            texts.add(keys[name])
        else:
            for batch in footer.fragment.to_batches(schema, [name]):
                texts.update(pc.unique(batch[0]).to_pylist())
    return texts - {None}


def _blocks(whole: _RowGroups, most_rows: int, fragment: Any) -> list[_RowGroups]:
    runs: list[list[Any]] = []
    n_rows = 0
    for group in fragment.row_groups:
        if not runs or (n_rows := n_rows + group.num_rows) > most_rows:
            runs.append([])
            n_rows = group.num_rows
        runs[-1].append(group)
    blocks = []
    for run in runs:
        part = fragment.subset(row_group_ids=[group.id for group in run])
        n_rows = sum(group.num_rows for group in run)
        if whole.condition is not None:
            # `count_rows` trusts each row group's range, which says nothing of NaN.
            n_rows = part.to_table(whole.schema, [], whole.condition).num_rows
        if n_rows:
            blocks.append(replace(whole, fragment=_Fragment(part), n_rows=n_rows))
    return blocks


def _width(field: pa.Field, footers: Sequence[Footer]) -> int:
    """Return the length of the first list in a column of lists of numbers, and otherwise 0."""
    if not isinstance(field.type, LISTS) or numpy_dtype(field.type.value_type) is None:
        return 0
    holders = (f.fragment for f in footers if isinstance(f.types.get(field.name), LISTS))
    schema = pa.schema([field])
    batches = (b for f in holders for b in f.to_batches(schema, [field.name], batch_size=1024))
    return next((len(lists[0]) for batch in batches if len(lists := batch[0].drop_null())), 0)


def _columns(
    schema: pa.Schema,
    widths: Mapping[str, int],
    asides: Mapping[str, str],
    conflicts: Mapping[str, str],
    wide: set[str],
) -> Iterator[Column]:
    for field in schema:
        name = field.name
        kind = field.type.value_type if name in widths else field.type
        column = Column(
            name=name,
            field=name,
            index=None,
            type=str(kind),
            dtype=numpy_dtype(kind),
            aside=asides.get(name, ""),
            fault=conflicts.get(name, ""),
            wide=name in wide and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)),
        )
        if name in widths:
            yield from (replace(column, name=f"{name}[{j}]", index=j) for j in range(widths[name]))
        else:
            yield column

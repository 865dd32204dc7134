"""Parquet datasets. A block is some row groups of one file."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from daskem.errors import ArgumentError, DataError, InputWarning
from daskem.io.columns import Column, Fields, arrow_numbers
from daskem.io.places import Place
from daskem.io.sheet import Sheet, listed
from daskem.kernels.arrays import Array

_BLOCK_CELLS = 1 << 20  # smaller row groups are read together
_KEYS = (
    (r"0|-?[1-9]\d{0,8}", pa.int32()),
    (r"0|-?[1-9]\d{0,17}", pa.int64()),
    (r"-?(0|[1-9]\d{0,8})(\.(0|\d{0,5}[1-9]))?", pa.float64()),
)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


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
    fragment: Any
    schema: pa.Schema
    condition: Any
    widths: Mapping[str, int]  # of the fields that hold lists of numbers
    n_rows: int

    @property
    def label(self) -> str:
        return str(self.fragment.path)

    def read(self, fields: Sequence[str]) -> Fields:
        table = self.fragment.opened.to_table(
            self.schema, fields, self.condition, batch_size=1 << 30, use_threads=False
        )
        return {f: self._unrolled(f, table[f]) if f in self.widths else table[f] for f in fields}

    def _unrolled(self, field: str, lists: Any) -> Array:
        width, lengths = self.widths[field], pc.list_value_length(lists)
        if other := set(pc.unique(lengths).to_pylist()) - {width, None}:
            raise DataError(
                f"Column {field!r} of {self.label} holds lists of {min(other)} numbers, but "
                f"others have {width}. Give all the same length, or null."
            )
        dtype = _dtype(lists.type.value_type)
        assert dtype is not None
        values = arrow_numbers(pc.list_flatten(lists), dtype).reshape(-1, width)
        if not lists.null_count:
            return values
        rows = np.full((len(lists), width), np.nan, dtype)
        rows[np.asarray(lists.is_valid())] = values
        return rows


def open_parquet(files: Sequence[Place], root: Place, filters: Any = None) -> Sheet:
    """Open files whose folders below `root` may be hive partitions."""
    paths, fs = [file.path for file in files], None if root.local else root.fs
    options = {"format": "parquet", "filesystem": fs, "partition_base_dir": root.path}
    partitions = _partitions(paths, root.path, ds.dataset(paths[:1], **options).schema)
    found = ds.dataset(paths, partitioning=ds.partitioning(partitions, flavor="hive"), **options)
    condition = _condition(filters, found.schema)
    fragments = list(found.get_fragments(condition))
    with ThreadPoolExecutor(16) as pool:  # each footer is a trip to the store
        schemas = list(pool.map(_footer, fragments))
        own = {name for schema in schemas for name in schema.names}
        keys = pa.schema(field for field in found.schema if field.name not in own)
        schema = pa.unify_schemas([*schemas, keys], promote_options="permissive")
        for fragment, each in zip(fragments, schemas, strict=True):
            if absent := own - set(each.names):
                message = f"{fragment.path} lacks {listed(sorted(absent))}: read as missing values."
                warnings.warn(message, InputWarning, stacklevel=2)
                break
        widths = {field.name: _width(field, fragments, schema) for field in schema}
        widths = {name: width for name, width in widths.items() if width}
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        asides = {name: "an index" for name in indexes if isinstance(name, str)}
        columns = tuple(_columns(schema, widths, asides | dict.fromkeys(keys.names, "a partition")))
        whole = _RowGroups(None, schema.remove_metadata(), condition, widths, 0)
        blocks = pool.map(partial(_blocks, whole, _BLOCK_CELLS // max(len(columns), 1)), fragments)
        return Sheet(root.label, columns, [block for each in blocks for block in each])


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


def _footer(fragment: Any) -> pa.Schema:
    fragment.ensure_complete_metadata()
    schema = fragment.physical_schema
    # Files differ in their dictionaries' index types, and in whether they have one.
    plain = [
        f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema
    ]
    return pa.schema(plain, schema.metadata)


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
        part, n_rows = (
            fragment.subset(row_group_ids=[g.id for g in run]),
            sum(g.num_rows for g in run),
        )
        if whole.condition is not None:
            n_rows = part.scanner(whole.schema, [], whole.condition).count_rows()
        blocks += [replace(whole, fragment=_Fragment(part), n_rows=n_rows)] * (n_rows > 0)
    return blocks


def _dtype(kind: pa.DataType) -> np.dtype | None:
    """Any Parquet column may hold nulls, so whole numbers are read as floats too."""
    if pa.types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    tests = pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return np.dtype(np.float64) if any(test(kind) for test in tests) else None


def _width(field: pa.Field, fragments: Sequence[Any], schema: pa.Schema) -> int:
    if not isinstance(field.type, _LISTS) or _dtype(field.type.value_type) is None:
        return 0
    batches = (b for f in fragments for b in f.to_batches(schema, [field.name], batch_size=1024))
    return next((len(lists[0]) for batch in batches if len(lists := batch[0].drop_null())), 0)


def _columns(
    schema: pa.Schema, widths: Mapping[str, int], asides: Mapping[str, str]
) -> Iterator[Column]:
    for field in schema:
        name, kind = field.name, field.type.value_type if field.name in widths else field.type
        column = Column(name, name, None, str(kind), _dtype(kind), asides.get(name, ""))
        if name in widths:
            yield from (replace(column, name=f"{name}[{j}]", index=j) for j in range(widths[name]))
        else:
            yield column


def _condition(filters: Any, schema: pa.Schema) -> Any:
    """Take pyarrow's filters, in which a value may also be text for the column's type."""
    if filters is None or isinstance(filters, pc.Expression):
        return filters

    def typed(name: str, operator: str, value: Any) -> tuple[str, str, Any]:
        alike = [each for each in schema.names if each.casefold() == name.casefold()]
        if not alike:
            raise ValueError(f"the columns are {listed(schema.names)}")
        kind = schema.field(name := name if name in alike else alike[0]).type
        kind = getattr(kind, "value_type", kind)
        values = [
            pa.scalar(each).cast(kind).as_py() if isinstance(each, str) else each
            for each in (value if operator.endswith("in") else [value])
        ]
        return name, operator, values if operator.endswith("in") else pa.scalar(values[0], kind)

    try:
        options = [filters] if isinstance(filters[0][0], str) else filters
        return pq.filters_to_expression([[typed(*term) for term in terms] for terms in options])
    except (LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise ArgumentError(f"Cannot filter by {filters!r}: {error}. Correct the filter.") from None

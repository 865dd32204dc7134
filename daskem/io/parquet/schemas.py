"""One schema for the files of a Parquet dataset, whose columns may differ from day to day."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.schema import WIDE

LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType

# What pandas, Dask and R call an index without a name. Other programs copy it without its metadata.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?|\.\.\.1")


@dataclass(frozen=True)
class Footer:
    """What one file says of itself."""

    fragment: Any
    label: str

    @property
    def n_rows(self) -> int:
        return int(self.fragment.metadata.num_rows)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        schema = self.fragment.physical_schema
        if len(set(schema.names)) < len(schema.names):
            raise ValueError("several of its columns have the same name")
        return {field.name: _plain_type(field.type) for field in schema}

    @cached_property
    def index_names(self) -> list[Any]:
        pandas = self.fragment.physical_schema.pandas_metadata or {}
        return list(pandas.get("index_columns", ()))

    def has_values(self, name: str) -> bool:
        """Whether a column holds anything but null and NaN."""
        batches = self.fragment.to_batches(columns=[name])
        return any(pc.is_null(batch[0], nan_is_null=True).false_count for batch in batches)

    def wide_columns(self) -> set[str]:
        """Name the columns of whole numbers whose statistics allow values that floats round."""
        metadata = self.fragment.metadata
        wide = set()
        for position in range(metadata.num_columns):
            name = metadata.schema.column(position).path
            if name in self.types and _may_be_wide(self.types[name]):
                chunks = (group.metadata.column(position) for group in self.fragment.row_groups)
                if not all(_is_narrow(chunk.statistics) for chunk in chunks):
                    wide.add(name)
        return wide


@dataclass(frozen=True)
class UnifiedSchema:
    types: Mapping[str, pa.DataType]
    conflicts: Mapping[str, str]  # for a column that is numbers in only some files, the error
    empty: Mapping[str, set[str]]  # for a file's label, the columns whose type there means nothing


def unify(footers: Sequence[Footer]) -> UnifiedSchema:
    """Find a type for each column by itself, so that a column that nobody reads stops nothing."""
    holders = defaultdict[str, list[Footer]](list)
    for footer in footers:
        for name in footer.types:
            holders[name].append(footer)
    types, conflicts = {}, {}
    empty = defaultdict[str, set[str]](set)
    for name, files in holders.items():
        kind = _common_type([file.types[name] for file in files])
        if kind is None:
            # A writer gives any type to a column that has no values that day.
            filled = {file.label: file.types[name] for file in files if file.has_values(name)}
            for label in {file.label for file in files} - filled.keys():
                empty[label].add(name)
            kind = _common_type([pa.null(), *filled.values()])
            if kind is None and any(map(numpy_dtype, filled.values())):
                conflicts[name] = _describe_conflict(name, filled)
        types[name] = pa.string() if kind is None else kind
    return UnifiedSchema(types, conflicts, empty)


def stored_indexes(footers: Sequence[Footer]) -> set[str]:
    """Name the columns that are an index in every file that has them."""
    names = {name for footer in footers for name in footer.types}
    ordinary = {name for f in footers for name in f.types if name not in f.index_names}
    return {name for name in names if name not in ordinary or _UNNAMED_INDEX.fullmatch(name)}


def numpy_dtype(kind: pa.DataType) -> np.dtype | None:
    """Any Parquet column may hold nulls, so whole numbers are read as floats too."""
    if pa.types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    tests = pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return np.dtype(np.float64) if any(test(kind) for test in tests) else None


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return a dictionary's type of values, and the list that stores a tensor."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    storage = getattr(kind, "storage_type", None)
    return storage if isinstance(storage, LISTS) else kind


def _common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    schemas = [pa.schema([("column", kind)]) for kind in dict.fromkeys(kinds)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.float64() if all(map(numpy_dtype, kinds)) else None


def _describe_conflict(name: str, types: Mapping[str, pa.DataType]) -> str:
    numbers = next(label for label, kind in types.items() if numpy_dtype(kind))
    other = next(label for label, kind in types.items() if not numpy_dtype(kind))
    return (
        f"Column {name!r} holds {types[numbers]} in {numbers}, but {types[other]} in {other}. Give "
        "it one type, --exclude it, or make it categorical."
    )


def _may_be_wide(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.scale == 0)
    return bool(pa.types.is_integer(kind) and kind.bit_width == 64)


def _is_narrow(statistics: Any) -> bool:
    if statistics is None:
        return False
    if not statistics.has_min_max:
        return bool(statistics.num_values == 0)
    try:
        return bool(-WIDE < statistics.min <= statistics.max < WIDE)
    except pa.ArrowException:  # Arrow cannot decode the statistics of some decimals
        return False

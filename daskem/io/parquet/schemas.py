"""Find one schema for the files of a Parquet dataset, whose columns may differ from day to day."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.columns.levels import MIN_WIDE_INTEGER
from daskem.inputs.stores.file_versions import FileVersion

LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType

# What pandas, Dask and R call an index without a name. Other programs copy it without its metadata.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?|\.\.\.1")


@dataclass(frozen=True)
class ParquetFile:
    """One file of a dataset, whose footer has been read."""

    fragment: Any  # Arrow's
    version: FileVersion

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self.version.label

    @property
    def n_rows(self) -> int:
        """The number of rows before any filter."""
        return int(self.fragment.metadata.num_rows)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The type of each column's values, by its name."""
        schema = self.fragment.physical_schema
        if len(set(schema.names)) < len(schema.names):
            raise ValueError("several of its columns have the same name")
        return {field.name: _plain_type(field.type) for field in schema}

    @cached_property
    def index_names(self) -> list[Any]:
        """The columns that pandas marked as its index."""
        metadata = self.fragment.physical_schema.pandas_metadata or {}
        return list(metadata.get("index_columns", ()))

    def has_values(self, name: str) -> bool:
        """Read a column, and return whether it holds anything but null and NaN."""
        batches = self.fragment.to_batches(columns=[name])
        return any(pc.is_null(batch[0], nan_is_null=True).false_count for batch in batches)

    def wide_columns(self) -> set[str]:
        """Name the columns of integers whose statistics allow values that float64 rounds."""
        metadata = self.fragment.metadata
        wide = set()
        for position in range(metadata.num_columns):
            name = metadata.schema.column(position).path
            if name in self.types and _is_wide_type(self.types[name]):
                chunks = (group.metadata.column(position) for group in self.fragment.row_groups)
                if not all(_is_narrow_range(chunk.statistics) for chunk in chunks):
                    wide.add(name)
        return wide


@dataclass(frozen=True)
class UnifiedSchema:
    """The type in which each column of a dataset is read, and where its files disagree."""

    types: Mapping[str, pa.DataType]
    type_errors: Mapping[str, str]  # the message for a column that is numbers in only some files
    empty_columns: Mapping[str, set[str]]  # by a file's label: those whose type there means nothing


def unify_schemas(files: Sequence[ParquetFile]) -> UnifiedSchema:
    """Find a type for each column by itself, so that a column that nobody reads stops nothing."""
    files_by_column = defaultdict[str, list[ParquetFile]](list)
    for file in files:
        for name in file.types:
            files_by_column[name].append(file)
    types = {}
    type_errors = {}
    empty_columns = defaultdict[str, set[str]](set)
    for name, holders in files_by_column.items():
        common = _common_type([file.types[name] for file in holders])
        if common is None:
            # A writer gives any type to a column that has no values that day.
            filled = {file.label: file.types[name] for file in holders if file.has_values(name)}
            for label in {file.label for file in holders} - filled.keys():
                empty_columns[label].add(name)
            common = _common_type([pa.null(), *filled.values()])
            if common is None and any(map(numpy_dtype, filled.values())):
                type_errors[name] = _describe_conflict(name, filled)
        types[name] = pa.string() if common is None else common
    return UnifiedSchema(types, type_errors, empty_columns)


def index_columns(files: Sequence[ParquetFile]) -> set[str]:
    """Name the columns that are a stored index in every file that has them."""
    names = {name for file in files for name in file.types}
    ordinary = {name for file in files for name in file.types if name not in file.index_names}
    return {name for name in names if name not in ordinary or _UNNAMED_INDEX.fullmatch(name)}


def numpy_dtype(arrow_type: pa.DataType) -> np.dtype | None:
    """Return the type of float in which a column is read, or None if it holds no numbers.

    Any Parquet column may hold nulls, so integers are read as floats too.
    """
    if pa.types.is_floating(arrow_type):
        return np.dtype(arrow_type.to_pandas_dtype())
    tests = pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return np.dtype(np.float64) if any(test(arrow_type) for test in tests) else None


def _plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or the list that stores a tensor, or the type."""
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type
    storage = getattr(arrow_type, "storage_type", None)
    return storage if isinstance(storage, LIST_TYPES) else arrow_type


def _common_type(types: Sequence[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all these types, or None if there is none."""
    schemas = [pa.schema([("column", arrow_type)]) for arrow_type in dict.fromkeys(types)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.float64() if all(map(numpy_dtype, types)) else None


def _describe_conflict(name: str, types: Mapping[str, pa.DataType]) -> str:
    """Return the message for a column whose `types`, by file, are numbers in only some files."""
    numeric = next(label for label in types if numpy_dtype(types[label]))
    other = next(label for label in types if not numpy_dtype(types[label]))
    return (
        f"Column {name!r} holds {types[numeric]} in {numeric}, but {types[other]} in {other}. Give "
        "it one type, --exclude it, or make it categorical."
    )


def _is_wide_type(arrow_type: pa.DataType) -> bool:
    """Return whether a type is one of integers, of which float64 cannot hold all."""
    if pa.types.is_decimal(arrow_type):
        return bool(arrow_type.scale == 0)
    return bool(pa.types.is_integer(arrow_type) and arrow_type.bit_width == 64)


def _is_narrow_range(statistics: Any) -> bool:
    """Return whether the statistics of a column's chunk prove that float64 holds its integers."""
    if statistics is None:
        return False
    if not statistics.has_min_max:
        return bool(statistics.num_values == 0)
    try:
        return bool(-MIN_WIDE_INTEGER < statistics.min <= statistics.max < MIN_WIDE_INTEGER)
    except pa.ArrowException:  # Arrow cannot decode the statistics of some decimals
        return False

"""The schema of one file, in a form that files can share, and the rules for Arrow's types."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType

_MAX_SHARED_SCHEMAS = 16  # neighbouring files seldom have more than a few between them


@dataclass(frozen=True)
class FileSchema:
    """What a file says of its columns. It is quick to pickle and to compare, unlike Arrow's."""

    serialized: bytes  # Arrow's schema, without the metadata, which may differ in every file
    index_names: frozenset[str]  # of the columns that pandas marked as its index
    wide_names: frozenset[str]  # of the columns that may hold integers which float64 rounds

    @staticmethod
    def of(schema: pa.Schema) -> "FileSchema":
        """Describe a schema, in which every column of a wide type may hold wide integers."""
        indexes = (schema.pandas_metadata or {}).get("index_columns", ())
        index_names = frozenset(name for name in indexes if isinstance(name, str))
        return _describe(schema.remove_metadata().serialize().to_pybytes(), index_names)

    def with_narrow(self, names: Iterable[str]) -> "FileSchema":
        """Return the schema in which the integers of these columns are known to fit in float64."""
        return _with_wide_names(self, self.wide_names.difference(names))

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The type in which each column is stored, by its name."""
        schema = pa.ipc.read_schema(pa.py_buffer(self.serialized))
        return dict(zip(schema.names, schema.types, strict=True))


@lru_cache(_MAX_SHARED_SCHEMAS)
def _describe(serialized: bytes, index_names: frozenset[str]) -> FileSchema:
    """Return one object for all equal schemas, so that a task sends it once for all its files."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    if len(set(schema.names)) < len(schema.names):
        raise ValueError("several of its columns have the same name")
    return FileSchema(serialized, index_names, frozenset(wide_type_names(schema)))


@lru_cache(_MAX_SHARED_SCHEMAS)
def _with_wide_names(schema: FileSchema, names: frozenset[str]) -> FileSchema:
    """Return a schema with other wide columns, as one object for all files that are alike."""
    return replace(schema, wide_names=names)


def numpy_dtype(arrow_type: pa.DataType) -> np.dtype | None:
    """Return the type of float in which a column is read, or None if it holds no numbers.

    Any of Arrow's columns may hold nulls, so integers are read as floats too.
    """
    if pa.types.is_floating(arrow_type):
        return np.dtype(arrow_type.to_pandas_dtype())
    tests = pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
    return np.dtype(np.float64) if any(test(arrow_type) for test in tests) else None


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or the list that stores a tensor, or the type."""
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type
    storage = getattr(arrow_type, "storage_type", None)
    return storage if isinstance(storage, LIST_TYPES) else arrow_type


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Return a schema with the plain type of each field."""
    return pa.schema((field.name, plain_type(field.type)) for field in schema)


def without_views(arrow_type: pa.DataType) -> pa.DataType:
    """Return a type with large strings or bytes in place of any views of them, at any depth.

    Polars writes such views, which Arrow can neither filter nor look up in a dictionary.
    """
    if pa.types.is_string_view(arrow_type):
        return pa.large_string()
    if pa.types.is_binary_view(arrow_type):
        return pa.large_binary()
    if pa.types.is_dictionary(arrow_type):
        value_type = without_views(arrow_type.value_type)
        return pa.dictionary(arrow_type.index_type, value_type, arrow_type.ordered)
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(without_views(field.type)) for field in arrow_type])
    if isinstance(arrow_type, LIST_TYPES):
        item_type = without_views(arrow_type.value_type)
        return arrow_type if item_type == arrow_type.value_type else pa.large_list(item_type)
    return arrow_type


def common_type(types: Sequence[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all these types, or None if there is none.

    It is a dictionary if all of them are, so that a categorical key stays one.
    """
    types = list(map(without_views, types))
    are_dictionaries = all(map(pa.types.is_dictionary, types))
    distinct = list(dict.fromkeys(types if are_dictionaries else map(plain_type, types)))
    if len(distinct) == 1:
        return distinct[0]
    if are_dictionaries:
        values = common_type([arrow_type.value_type for arrow_type in distinct])
        return None if values is None else pa.dictionary(pa.int32(), values)
    schemas = [pa.schema([("column", arrow_type)]) for arrow_type in distinct]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.float64() if all(map(numpy_dtype, distinct)) else None


def wide_type_names(schema: pa.Schema) -> list[str]:
    """Name the columns whose type is one of integers, of which float64 cannot hold all."""
    types = zip(schema.names, schema.types, strict=True)
    return [name for name, arrow_type in types if _is_wide_type(plain_type(arrow_type))]


def _is_wide_type(arrow_type: pa.DataType) -> bool:
    """Return whether a type is one of integers, of which float64 cannot hold all."""
    if pa.types.is_decimal(arrow_type):
        return bool(arrow_type.scale == 0)
    return bool(pa.types.is_integer(arrow_type) and arrow_type.bit_width == 64)

"""Find one schema for the files of a dataset, whose columns may differ from day to day.

The client's work is for each distinct schema, and not for each file.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from daskem.io.arrow_files.files import ArrowFile, has_values
from daskem.io.arrow_files.schemas import FileSchema, common_type, numpy_dtype, plain_type
from daskem.io.opening import FileWork

# What pandas, Dask and R call an index without a name. Other programs copy it without its metadata.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?|\.\.\.1")


@dataclass(frozen=True)
class UnifiedFiles:
    """The files of a dataset, the type in which each column is read, and where they disagree."""

    files: Sequence[ArrowFile]  # which ignore any column whose type there means nothing
    types: Mapping[str, pa.DataType]
    type_errors: Mapping[str, str]  # the message for a column that is numbers in only some files


def unify_schemas(files: Sequence[ArrowFile], work: FileWork) -> UnifiedFiles:
    """Find a type for each column by itself, so that a column that nobody reads stops nothing."""
    stored_types = defaultdict[str, list[pa.DataType]](list)
    for schema in dict.fromkeys(file.schema for file in files):
        for name, arrow_type in schema.types.items():
            stored_types[name].append(arrow_type)
    common = {name: common_type(types) for name, types in stored_types.items()}
    conflicts = [name for name, arrow_type in common.items() if arrow_type is None]
    if conflicts:  # a writer gives any type to a column that has no values that day
        empty_fields = work.map(partial(_empty_fields, names=conflicts), files, "find-values")
        files = [
            replace(file, ignored_fields=names)
            for file, names in zip(files, empty_fields, strict=True)
        ]
    type_errors = {}
    for name in conflicts:
        filled = _types_with_values(files, name)
        common[name] = common_type(list(filled.values()) or [pa.null()])
        if common[name] is None:
            common[name] = pa.string()
            if any(map(numpy_dtype, filled.values())):
                type_errors[name] = _describe_conflict(name, filled)
    return UnifiedFiles(files, common, type_errors)


def index_columns(schemas: Collection[FileSchema]) -> set[str]:
    """Name the columns that are a stored index in every schema that has them."""
    names = {name for schema in schemas for name in schema.types}
    ordinary = {name for schema in schemas for name in schema.types.keys() - schema.index_names}
    return {name for name in names if name not in ordinary or _UNNAMED_INDEX.fullmatch(name)}


def _empty_fields(file: ArrowFile, names: Sequence[str]) -> frozenset[str]:
    """Return those of these columns that a file stores without any value."""
    return frozenset(n for n in names if n in file.schema.types and not has_values(file, n))


def _types_with_values(files: Sequence[ArrowFile], name: str) -> dict[str, pa.DataType]:
    """Return a column's type in the first file of each schema that has values in it, by label."""
    labels: dict[FileSchema, str] = {}
    for file in files:
        if name not in file.ignored_fields:
            labels.setdefault(file.schema, file.label)
    return {
        label: plain_type(schema.types[name])
        for schema, label in labels.items()
        if name in schema.types
    }


def _describe_conflict(name: str, types: Mapping[str, pa.DataType]) -> str:
    """Return the message for a column whose `types`, by file, are numbers in only some files."""
    numeric = next(label for label in types if numpy_dtype(types[label]))
    other = next(label for label in types if not numpy_dtype(types[label]))
    return (
        f"Column {name!r} holds {types[numeric]} in {numeric}, but {types[other]} in {other}. Give "
        "it one type, --exclude it, or make it categorical."
    )

"""Make one table of opened files. The workers do whatever takes a look at their rows."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from daskem.errors import InputWarning, format_list
from daskem.io.arrow_files.blocks import ArrowBlock
from daskem.io.arrow_files.columns import describe_columns, is_list_of_numbers
from daskem.io.arrow_files.counting import split_and_count
from daskem.io.arrow_files.files import ArrowFile, first_list_length, survey_segment
from daskem.io.arrow_files.filters import row_filter
from daskem.io.arrow_files.scans import Condition, Scan
from daskem.io.arrow_files.schemas import (
    LIST_TYPES,
    FileSchema,
    common_type,
    plain_schema,
    plain_type,
    wide_type_names,
)
from daskem.io.arrow_files.text_filters import TextQuery, TextSurvey
from daskem.io.arrow_files.unification import index_columns, unify_schemas
from daskem.io.columns import Column
from daskem.io.file_table import FileTable
from daskem.io.opening import FileWork
from daskem.io.summary_rows.search import find_summary_rows, warn_of_summary_rows

_BLOCK_CELLS = 1 << 20  # smaller groups of rows are read together, so a block's overhead is small


@dataclass(frozen=True, kw_only=True)
class OpenedDataset:
    """The opened files of a dataset, and what is known of it besides."""

    label: str  # what messages call it
    files: Sequence[ArrowFile]
    work: FileWork
    keys: pa.Schema  # of its partitions
    #: Also of the files that a filter ruled out, since all keys decide how text is compared.
    key_values: Sequence[Mapping[str, Any]]
    declared_schema: pa.Schema | None = None  # by default, the files' schemas are unified
    required: Any = None  # an Arrow expression that its rows must meet, besides the user's filters


def arrow_table(dataset: OpenedDataset, filters: Any) -> FileTable:
    """Return the table of the rows of a dataset that pass the filters."""
    files = [file for file in dataset.files if file.n_rows]
    if not files:
        return FileTable(dataset.label, all_columns=(), blocks=[])
    type_errors: Mapping[str, str] = {}
    if dataset.declared_schema is None:
        unified = unify_schemas(files, dataset.work)
        files, type_errors = list(unified.files), unified.type_errors
        keys = [key for key in dataset.keys if key.name not in unified.types]
        schema = pa.schema([*unified.types.items(), *keys])
    else:
        schema = pa.schema((f.name, common_type([f.type])) for f in dataset.declared_schema)
    dataset = replace(dataset, files=files)

    list_widths = _list_widths(dataset, schema)
    columns = _describe(dataset, schema, list_widths, type_errors)
    blocks = split_and_count(
        _whole_files(dataset, schema, list_widths),
        _condition(dataset, plain_schema(schema), filters),
        max_rows=_BLOCK_CELLS // max(len(columns), 1),
        work=dataset.work,
    )
    return _without_summary_rows(FileTable(dataset.label, columns, blocks))


def _describe(
    dataset: OpenedDataset,
    schema: pa.Schema,
    list_widths: Mapping[str, int],
    type_errors: Mapping[str, str],
) -> tuple[Column, ...]:
    """Return the columns of a dataset, and warn if a file lacks some."""
    first_files: dict[FileSchema, ArrowFile] = {}
    for file in dataset.files:
        first_files.setdefault(file.schema, file)
    schemas = first_files.keys()
    stored_names = {name for stored in schemas for name in stored.types}
    exclusion_reasons = dict.fromkeys(index_columns(schemas), "an index")
    exclusion_reasons |= dict.fromkeys(set(dataset.keys.names) - stored_names, "a partition")
    _warn_of_absent_columns(first_files.values(), set(schema.names) - exclusion_reasons.keys())
    wide = set(wide_type_names(dataset.keys)).union(*(stored.wide_names for stored in schemas))
    columns = describe_columns(
        schema, list_widths, wide=wide, exclusion_reasons=exclusion_reasons, type_errors=type_errors
    )
    return tuple(columns)


def _warn_of_absent_columns(files: Iterable[ArrowFile], names: set[str]) -> None:
    """Warn of the first file that lacks some of these columns."""
    for file in files:
        if absent := names.difference(file.schema.types, file.keys):
            message = (
                f"{file.label} lacks {format_list(sorted(absent))}, so those cells are read as "
                "missing values."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
            return


def _list_widths(dataset: OpenedDataset, schema: pa.Schema) -> dict[str, int]:
    """Return the length of the first list in each field of lists of numbers, where it has any."""
    names = [field.name for field in schema if is_list_of_numbers(field.type)]
    widths = {name: _first_list_length(dataset, name) for name in names}
    return {name: width for name, width in widths.items() if width}


def _first_list_length(dataset: OpenedDataset, name: str) -> int:
    """Return the length of a field's first list that is not null, or 0 if there is none."""
    for file in dataset.files:
        if file.is_read(name) and isinstance(plain_type(file.schema.types[name]), LIST_TYPES):
            (length,) = dataset.work.map(partial(first_list_length, name=name), [file], "measure")
            if length:
                return length
    return 0


def _condition(dataset: OpenedDataset, schema: pa.Schema, filters: Any) -> Condition | None:
    """Return what a row must meet to pass the filters and the dataset's own, or None."""
    expression = row_filter(filters, schema, partial(_survey_texts, dataset))
    if dataset.required is not None:
        expression = dataset.required if expression is None else dataset.required & expression
    return None if expression is None else Condition.of(expression, schema)


def _survey_texts(dataset: OpenedDataset, query: TextQuery) -> TextSurvey:
    """Return the survey of a column of text, or of a partition key, in all files."""
    holders = [file for file in dataset.files if file.is_read(query.column)]
    segments = [segment for file in holders for segment in file.short_segments()]
    surveys = dataset.work.map(partial(survey_segment, query), segments, "survey-texts")
    return sum(surveys, query.survey_partitions(dataset.key_values))


def _whole_files(
    dataset: OpenedDataset, schema: pa.Schema, list_widths: Mapping[str, int]
) -> list[ArrowBlock]:
    """Return each file as one block, with no filter."""
    types = dict(zip(schema.names, schema.types, strict=True))

    @cache
    def scan_without_keys(stored: FileSchema, ignored_fields: Collection[str]) -> Scan:
        """Return how the files of one schema are read, apart from their partition keys."""
        nulls = {name for name in types if name not in stored.types or name in ignored_fields}
        differing = [name for name in types if name in nulls or stored.types[name] != types[name]]
        return Scan(constants=dict.fromkeys(nulls), types={name: types[name] for name in differing})

    key_types = {name: types[name] for name in dataset.keys.names}
    blocks = []
    for file in dataset.files:
        scan = scan_without_keys(file.schema, file.ignored_fields)
        if file.keys:
            scan = Scan(
                constants={**scan.constants, **file.keys}, types={**scan.types, **key_types}
            )
        blocks.append(
            ArrowBlock(label=file.label, segments=file.segments, scan=scan, list_widths=list_widths)
        )
    return blocks


def _without_summary_rows(table: FileTable) -> FileTable:
    """Read a report's totals as empty rows. Only a small table with text is searched for them."""
    columns = table.all_columns
    has_text = any(column.stored_type.endswith("string") for column in columns)
    has_lists = any(column.index is not None for column in columns)
    if len(table.blocks) != 1 or not has_text or has_lists:
        return table
    (block,) = table.blocks
    assert isinstance(block, ArrowBlock)
    n_rows_read = sum(group.n_rows for group in block.groups)  # of which a filter may keep few
    if n_rows_read * len(columns) > _BLOCK_CELLS:
        return table
    stored = pa.table(block.read([column.field for column in columns]))
    cells = stored.cast(plain_schema(stored.schema))
    rows = find_summary_rows(cells, table.label)
    if not rows:
        return table
    warn_of_summary_rows(rows, table.label)
    return replace(table, blocks=[replace(block, summary_rows=tuple(rows))], has_empty_rows=True)

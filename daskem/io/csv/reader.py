"""Open text files as one table. The client parses them once, into blocks of Arrow arrays."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from daskem.errors import DataError, format_list
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.columns import Block, Column, Fields
from daskem.io.csv.cells import MISSING_LEVELS
from daskem.io.csv.inference import CellType, ColumnEvidence, TypeInference
from daskem.io.csv.layout import TextLayout, find_layout
from daskem.io.csv.options import TextOptions
from daskem.io.csv.spool import Spool, SpooledTable
from daskem.io.csv.text_file import TextFile
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.io.summary_rows.search import find_summary_rows

# What pandas and R call an index without a name, also when they write it a second time.
_UNNAMED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")


@dataclass(frozen=True, kw_only=True)
class _ParsedBlock:
    """A block of parsed rows. Its columns get the types that all blocks share when it is read."""

    table: pa.Table | SpooledTable
    n_rows: int
    label: str
    types: dict[str, pa.DataType]  # one dict for all blocks, filled in when all have been seen

    def read(self, fields: Sequence[str]) -> Fields:
        """Return the values of these fields."""
        table = self.table.select(fields)
        return {name: table[name].cast(self.types[name], safe=False) for name in fields}


def open_csv(paths: Sequence[FilePath], label: str, options: TextOptions) -> FileTable:
    """Parse text files that have the same columns, and return their rows as one table."""
    files = _open_text_files(paths, options)
    if not files:
        raise DataError(f"{label} is empty. It needs rows of numbers.")
    blocks_by_file, evidence = _parse(files)
    for file, blocks in zip(files, blocks_by_file, strict=True):
        read_tables = partial(_parsed_tables, blocks, file.fields)
        file.summary_rows = find_summary_rows(read_tables, file.path.label)
    if any(file.summary_rows for file in files):  # their cells may have changed a column's type
        blocks_by_file, evidence = _parse(files)
    for file in files:
        file.warn_of_skipped_lines()
    return FileTable(
        label=label,
        all_columns=tuple(_describe_columns(files[0], evidence)),
        blocks=list(chain(*blocks_by_file)),
        has_names=files[0].layout.names is not None,
        reparse=_Reparser(files),
        has_empty_rows=any(file.n_empty_rows for file in files),
    )


class _Reparser:
    """Parses files again with some fields kept as text, once for each choice of fields."""

    def __init__(self, files: Sequence[TextFile]) -> None:
        self._files = files
        self._blocks: dict[tuple[str, ...], Sequence[Block]] = {}

    def __call__(self, fields: tuple[str, ...]) -> Sequence[Block]:
        """Return the files' blocks with these fields as text, parsing them on the first call."""
        if fields not in self._blocks:
            options = self._files[0].options
            options = replace(options, text=[*options.text, *fields])
            blocks_by_file, _ = _parse([replace(file, options=options) for file in self._files])
            for file in self._files:
                file.version.check()
            self._blocks[fields] = list(chain(*blocks_by_file))
        return self._blocks[fields]


def _open_text_files(paths: Sequence[FilePath], options: TextOptions) -> list[TextFile]:
    """Find each file's layout. Empty files, which Spark and Hadoop may write, are left out."""
    files: list[TextFile] = []
    for path in paths:
        with _text_errors(path, options.encoding):
            layout = find_layout(path, options)
        if layout is None:
            continue
        version = FileVersion.of(path.fs, path.path, path.label)
        fields = _field_names(layout)
        if files:
            fields = _match_fields(fields, path, files[0])
        files.append(
            TextFile(path=path, options=options, layout=layout, version=version, fields=fields)
        )
    return files


def _field_names(layout: TextLayout) -> list[str]:
    """Return a distinct name for each column: its heading, or else one such as "column 3"."""
    names = layout.names or [""] * layout.width
    first_position = {name: j for j, name in reversed(list(enumerate(names)))}
    return [
        name if name and first_position[name] == j else f"column {j + 1}"
        for j, name in enumerate(names)
    ]


def _match_fields(fields: Sequence[str], path: FilePath, first: TextFile) -> list[str]:
    """Return a file's fields in the letter case of the first file's. Raise if they differ."""
    by_folded_name = {name.casefold(): name for name in first.fields}
    known = set(first.fields)
    matched = [
        name if name in known else by_folded_name.get(name.casefold(), name) for name in fields
    ]
    if differing := set(matched) ^ known:
        raise DataError(
            f"{path} and {first.path} differ in the columns {format_list(sorted(differing))}. "
            "Give all files the same."
        )
    return matched


def _parse(
    files: Sequence[TextFile],
) -> tuple[list[list[_ParsedBlock]], Mapping[str, ColumnEvidence]]:
    """Return the parsed blocks of each file, and what they showed of each column."""
    evidence = defaultdict[str, ColumnEvidence](ColumnEvidence)
    spool = Spool()
    types: dict[str, pa.DataType] = {}
    decimals: dict[str, str | None] = {}  # the last decimal mark that went with each separator
    blocks_by_file = []
    for file in files:
        separator = file.layout.separator
        inference = TypeInference(
            replace(file.options, text=_fields_to_keep_as_text(file)),
            evidence,
            describe_cell=file.describe_cell,
            has_semicolons=separator == ";" and file.layout.width > 1,
            earlier_decimal=decimals.get(separator),
        )
        label = file.path.label
        with _text_errors(file.path, file.options.encoding):
            blocks = [
                _ParsedBlock(table=spool.keep(table), n_rows=len(table), label=label, types=types)
                for table in map(inference.convert, file.blocks())
            ]
        blocks_by_file.append(blocks)
        decimals[separator] = inference.decimal or decimals.get(separator)
    types |= {name: column.arrow_type for name, column in evidence.items()}
    return blocks_by_file, evidence


def _fields_to_keep_as_text(file: TextFile) -> list[str]:
    """Return the fields that the option `text` names, by position in a file without a header."""
    names = list(file.options.text)
    if file.layout.names is None:
        by_position = {str(j): name for j, name in enumerate(file.fields)}
        names = [by_position.get(name, name) for name in names]
    if absent := set(map(str.casefold, names)) - set(map(str.casefold, file.fields)):
        raise DataError(
            f"{file.path} has no column {min(absent)!r} to keep as text. Check its name."
        )
    return names


def _parsed_tables(blocks: Sequence[_ParsedBlock], fields: Sequence[str]) -> Iterator[pa.Table]:
    """Yield each block as it was parsed, when each column still had the type of its own cells."""
    return (block.table.select(fields) for block in blocks)


def _describe_columns(file: TextFile, evidence: Mapping[str, ColumnEvidence]) -> list[Column]:
    """Return the columns of the table, in the order and with the headings of one of its files."""
    headings = file.layout.names
    missing_texts = (*MISSING_LEVELS, *file.options.na_values)
    columns: list[Column] = []
    for j, field in enumerate(file.fields):
        cell_types = evidence[field].cell_types
        heading = headings[j] if headings else ""
        if not heading and not cell_types:  # left by a separator at the end of each line
            continue
        # pandas and R give the levels of an index the first columns, and no headings.
        is_unnamed = _UNNAMED_INDEX.fullmatch(heading) or (headings and not any(headings[: j + 1]))
        is_index = is_unnamed and CellType.FLOAT not in cell_types
        if not headings:
            name = str(len(columns))
        elif not heading and is_index and j == 0:
            name = "index"
        else:
            name = heading or field
        column = replace(_typed_column(name, field, evidence[field]), missing_texts=missing_texts)
        if evidence[field].is_dates:
            column = replace(column, exclusion_reason="dates")
        elif is_index:
            column = replace(column, exclusion_reason="an unnamed index")
        columns.append(column)
    return columns


def _typed_column(name: str, field: str, evidence: ColumnEvidence) -> Column:
    """Return a column of numbers or of text, as the evidence of all its blocks says."""
    if evidence.arrow_type != pa.string():
        return Column(
            name=name,
            field=field,
            stored_type=str(evidence.arrow_type),
            dtype=np.dtype(np.float64),
            may_be_wide=evidence.arrow_type == pa.int64(),
            lost_spelling=evidence.lost_spelling,
        )
    is_digits = CellType.TEXT not in evidence.cell_types
    return Column(
        name=name,
        field=field,
        stored_type="text",
        dtype=None,
        is_numeric_text=is_digits,
        may_be_wide=is_digits,
        lost_spelling=evidence.lost_spelling,
        type_error=evidence.type_error(),
    )


@contextmanager
def _text_errors(path: FilePath, encoding: str) -> Iterator[None]:
    """Turn the errors of decoding and of Python's CSV parser into ones that give a remedy."""
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text. Save it as 'CSV UTF-8', or name its "
            "--encoding, such as cp1252 or utf-16."
        ) from None
    except csv.Error as error:
        raise DataError(f"{path} is no table ({error}). Check that its quotes close.") from None

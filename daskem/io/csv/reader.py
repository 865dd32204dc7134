"""Open text files as one table, whose blocks the workers parse on demand."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from daskem.core.tree import tree_sum
from daskem.engine.maps.items import map_items
from daskem.errors import DataError, InputWarning, format_count, format_list
from daskem.io.columns import Column
from daskem.io.csv.blocks import TextField
from daskem.io.csv.cells import MISSING_LEVELS
from daskem.io.csv.evidence import Evidence
from daskem.io.csv.inference import (
    CellType,
    ColumnType,
    find_proven_decimal,
    guess_decimal,
    settle_types,
)
from daskem.io.csv.layout.table import TextLayout
from daskem.io.csv.loading import load_on_client
from daskem.io.csv.options import TextOptions
from daskem.io.csv.scan.faults import FaultSearch, plan_fault_searches
from daskem.io.csv.scan.files import scan_files
from daskem.io.csv.scan.scanned_file import ScannedFile
from daskem.io.file_table import FileTable
from daskem.io.paths import FilePath
from daskem.io.summary_rows.search import describe_summary_rows

# What pandas and R call an index without a name, also when they write it a second time.
_UNNAMED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
# A column of day numbers counts as dates only under such a name.
_DATE_NAME = re.compile(r"day|tag|(?!.*to[ _]?date)(.*[ _])?(date|datum|fecha)", re.I)
_MAX_QUOTED = 60  # characters of a skipped line, in a warning
_MAX_WARNINGS = 10  # about single files, so that a folder of many parts does not flood the log
_ARROW_TYPES = {
    CellType.INTEGER: pa.int64(),
    CellType.FLOAT: pa.float64(),
    CellType.BOOLEAN: pa.bool_(),
}


@dataclass(frozen=True, kw_only=True)
class _Part:
    """One of a table's files, with its place among the others."""

    scanned: ScannedFile
    #: Where each of the table's columns is in this file, if the file has another order.
    positions: Sequence[int] | None
    evidence: Evidence  # in the table's order of columns
    decimal: str | None = None  # None if nothing shows it


def open_csv(paths: Sequence[FilePath], label: str, options: TextOptions) -> FileTable:
    """Scan text files that have the same columns, and return their rows as one table."""
    loaded = load_on_client(paths, label, options.encoding)
    is_tiny = loaded is not None
    files = scan_files(loaded or paths, options, is_tiny)
    if not files:
        raise DataError(f"{label} is empty. It needs rows of numbers.")
    layout = files[0].layout
    for name in options.text:
        if not layout.find_columns(name):
            raise DataError(
                f"{files[0].file.label} has no column {name!r} to keep as text. Check its name."
            )
    parts = _with_shared_decimals(_with_own_decimals(_match_files(files), options.decimal))
    types = settle_types(_evidence_by_decimal(parts))
    type_errors = _describe_faults(parts, types, is_tiny)
    _warn_of_skipped_lines(files, label, options)
    blocks = [
        block
        for part in parts
        for block in part.scanned.blocks(range(part.scanned.n_rows), part.decimal, part.positions)
    ]
    return FileTable(
        label=label,
        all_columns=tuple(_describe_columns(layout, types, type_errors, options.na_values)),
        blocks=blocks,
        has_names=layout.names is not None,
        has_empty_rows=any(file.n_empty_rows for file in files),
    )


def _match_files(files: Sequence[ScannedFile]) -> list[_Part]:
    """Line up each file's columns with the first file's."""
    first, *others = files
    # Dask and `split` can write a header into the first part only.
    shares_header = all(
        file.layout.names is None and file.layout.width == first.layout.width for file in others
    )
    parts = []
    for file in files:
        is_alike = (file.layout.names, file.layout.width) == (
            first.layout.names,
            first.layout.width,
        )
        positions = None if is_alike or shares_header else _match_columns(file, first)
        evidence = file.total.evidence if positions is None else file.total.evidence.take(positions)
        evidence = evidence.with_text_columns(first.text_positions)
        parts.append(_Part(scanned=file, positions=positions, evidence=evidence))
    return parts


def _match_columns(file: ScannedFile, first: ScannedFile) -> list[int]:
    """Return where the first file's columns are in another, in any letter case. Raise if not."""
    if (file.layout.names is None) != (first.layout.names is None):
        named, unnamed = (first, file) if first.layout.names else (file, first)
        raise DataError(
            f"{named.file.label} has a header of {format_count(named.layout.width, 'column')}, but "
            f"{unnamed.file.label} has {format_count(unnamed.layout.width, 'column')} and no "
            "header. Give all files the same columns, and a header either to each or only to the "
            "first."
        )
    wanted = first.layout.distinct_names
    by_folded_name = {name.casefold(): name for name in wanted}
    known = set(wanted)
    names = [
        name if name in known else by_folded_name.get(name.casefold(), name)
        for name in file.layout.distinct_names
    ]
    repeated = {name for name, count in Counter(names).items() if count > 1}
    if differing := (set(names) ^ known) | repeated:
        raise DataError(
            f"{file.file.label} and {first.file.label} differ in the columns "
            f"{format_list(sorted(differing))}. Give all files the same columns."
        )
    positions = {name: j for j, name in enumerate(names)}
    return [positions[name] for name in wanted]


def _with_own_decimals(parts: Sequence[_Part], decimal: str | None) -> list[_Part]:
    """Give each part the decimal mark that the user names, or else any that it proves."""
    whole_table = tree_sum(part.evidence for part in parts)
    return [
        replace(part, decimal=decimal or find_proven_decimal(part.evidence, whole_table))
        for part in parts
    ]


def _with_shared_decimals(parts: Sequence[_Part]) -> list[_Part]:
    """Give each part that proves no decimal mark the one that all with its separator suggest."""
    decimals = {}
    for separator in {part.scanned.layout.separator for part in parts if not part.decimal}:
        alike = [part for part in parts if part.scanned.layout.separator == separator]
        proven = {part.decimal for part in alike} - {None}
        evidence = tree_sum(part.evidence for part in alike)
        has_semicolons = alike[0].scanned.layout.has_semicolons
        decimals[separator] = (
            proven.pop() if len(proven) == 1 else guess_decimal(evidence, has_semicolons)
        )
    return [
        part if part.decimal else replace(part, decimal=decimals[part.scanned.layout.separator])
        for part in parts
    ]


def _evidence_by_decimal(parts: Sequence[_Part]) -> dict[str | None, Evidence]:
    """Add up the evidence of the parts that have the same decimal mark."""
    grouped = defaultdict[str | None, list[Evidence]](list)
    for part in parts:
        grouped[part.decimal].append(part.evidence)
    return {decimal: tree_sum(evidence) for decimal, evidence in grouped.items()}


def _describe_faults(
    parts: Sequence[_Part], types: Sequence[ColumnType], is_tiny: bool
) -> dict[int, str]:
    """Return the message for each damaged column of numbers, by its position."""
    damaged = {j for j, column in enumerate(types) if column.is_damaged}
    searches = []
    for part in parts:
        if not damaged:
            break
        positions = {j: part.positions[j] if part.positions else j for j in damaged}
        for search in plan_fault_searches(part.scanned, part.decimal, positions):
            searches.append(search)
            damaged -= search.columns.keys()
    found = map_items(FaultSearch.describe_faults, searches, label="faults", is_tiny=is_tiny)
    messages = {j: message for each in found for j, message in each.items()}
    for j in messages:
        if types[j].is_coercible and not types[j].is_mostly_words:
            messages[j] += " To go on without such cells, pass --invalid missing or omit."
    return messages


def _warn_of_skipped_lines(files: Sequence[ScannedFile], label: str, options: TextOptions) -> None:
    """Warn of skipped titles, summaries and blank rows, and of absent headers."""
    messages = [message for file in files if (message := _describe_skipped_lines(file))]
    if len(messages) > _MAX_WARNINGS:
        n_more = len(messages) - _MAX_WARNINGS
        messages[_MAX_WARNINGS:] = [
            f"Such lines are also skipped in {format_count(n_more, 'more file')} of {label}."
        ]
    without_header = [file for file in files if file.layout.names is None]
    if without_header and options.header is None:
        first, *others = without_header
        line = first.layout.n_lines_above_rows + 1
        message = f"{first.file.label} has no header: line {line} is its first row."
        messages.append(
            f"{message} The same is true of {format_count(len(others), 'more file')}."
            if others
            else message
        )
    for message in messages:
        warnings.warn(message, InputWarning, stacklevel=2)


def _describe_skipped_lines(file: ScannedFile) -> str:
    """Return the warning about a file's titles, summaries and blank rows, or "" if it has none."""
    skipped = []
    if (n_titles := file.layout.n_title_lines) > 0:
        lines = f"{n_titles} lines" if n_titles > 1 else "line"
        title = file.layout.first_title
        title = title if len(title) <= _MAX_QUOTED else f"{title[:_MAX_QUOTED]}..."
        quoted = f" ({'starting with ' if n_titles > 1 else ''}{title!r})" if title else ""
        skipped.append(f"the {lines} above its table{quoted}")
    if file.summary_rows:
        skipped.append(describe_summary_rows(file.summary_rows))
    n_blank = file.total.n_blank_lines + file.total.n_empty_rows - len(file.summary_rows)
    if n_blank > 0:
        skipped.append(format_count(n_blank, "blank row"))
    if not skipped:
        return ""
    message = f"In {file.file.label}, skipping {' and '.join(skipped)}."
    if file.n_empty_rows:
        message += " A skipped row within the table keeps its place in the results, with label -1."
    return message


def _describe_columns(
    layout: TextLayout,
    types: Sequence[ColumnType],
    type_errors: Mapping[int, str],
    na_values: Sequence[str],
) -> list[Column]:
    """Return the columns of the table, in the order and with the headings of one of its files."""
    headings = layout.names
    columns: list[Column] = []
    for j, (distinct_name, column_type) in enumerate(
        zip(layout.distinct_names, types, strict=True)
    ):
        heading = headings[j] if headings else ""
        if not heading and column_type.is_empty:  # left by a separator at the end of each line
            continue
        # pandas and R give the levels of an index the first columns, and no headings.
        is_unnamed = _UNNAMED_INDEX.fullmatch(heading) or (headings and not any(headings[: j + 1]))
        has_floats = column_type.cell_type is CellType.FLOAT and not column_type.is_empty
        is_index = is_unnamed and not has_floats
        if not headings:
            name = str(len(columns))
        elif not heading and is_index and j == 0:
            name = "index"
        else:
            name = heading or distinct_name
        column = replace(
            _typed_column(name, j, column_type),
            missing_texts=(*MISSING_LEVELS, *na_values),
            type_error=type_errors.get(j, ""),
        )
        if column_type.is_day_numbers and _DATE_NAME.fullmatch(distinct_name):
            column = replace(column, exclusion_reason="dates")
        elif is_index:
            column = replace(column, exclusion_reason="an unnamed index")
        columns.append(column)
    return columns


def _typed_column(name: str, position: int, column_type: ColumnType) -> Column:
    """Return the column of numbers or of text at a position."""
    arrow_type = _ARROW_TYPES.get(column_type.cell_type)
    coerced_field = TextField(position, CellType.COERCED).name
    return Column(
        name=name,
        field=TextField(position, column_type.cell_type).name,
        spelled_field=TextField(position, CellType.TEXT).name,
        coerced_field=coerced_field if column_type.is_coercible else "",
        stored_type=str(arrow_type or "text"),
        dtype=np.dtype(np.float64) if arrow_type else None,
        arrow_type=arrow_type or pa.string(),
        is_numeric_text=column_type.cell_type is CellType.DIGITS,
        is_mostly_words=column_type.is_mostly_words,
        may_be_wide=column_type.is_wide,
        lost_spelling=column_type.lost_spelling,
    )

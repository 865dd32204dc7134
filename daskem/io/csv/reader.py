"""Delimited text, as people and spreadsheets save it. It is parsed once, into Arrow's blocks."""

import csv
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskem.errors import DataError, InputWarning
from daskem.inputs.file_versions import FileVersion
from daskem.io.columns import Block, Column, Fields, blanked, rebatched
from daskem.io.csv.inference import Findings, TypeInference
from daskem.io.csv.layout import (
    Layout,
    TextOptions,
    bytes_of,
    check_quotes,
    find_layout,
    lines_of,
    records,
)
from daskem.io.csv.spool import Spool
from daskem.io.file_table import FileTable, listed
from daskem.io.paths import FilePath
from daskem.io.summary_rows import describe_summary_rows, find_summary_rows

_BLOCK_CELLS = 1 << 20
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")  # as pandas and R write it, also a second time


@dataclass(frozen=True)
class _Parsed:
    table: Any  # Arrow's, or a spooled one
    n_rows: int
    label: str
    types: dict[str, pa.DataType]  # filled in when all blocks have been seen

    def read(self, fields: Sequence[str]) -> Fields:
        table = self.table.select(fields)
        return {key: table[key].cast(self.types[key], safe=False) for key in fields}


def open_csv(files: Sequence[FilePath], label: str, options: TextOptions) -> FileTable:
    texts = _find_tables(files, options)
    if not texts:
        raise DataError(f"{label} is empty. It needs rows of numbers.")
    blocks, findings = _parse(texts)
    for text, own in zip(texts, blocks, strict=True):
        text.summaries = find_summary_rows(partial(_typed_tables, own, text.keys), text.place.label)
    if any(text.summaries for text in texts):  # their cells may have spoilt a column's type
        blocks, findings = _parse(texts)
    for text in texts:
        text.warn_of_skipped_lines()
    return FileTable(
        label=label,
        stored=tuple(_columns(texts[0], findings)),
        blocks=list(chain(*blocks)),
        named=texts[0].layout.names is not None,
        verbatim=partial(_verbatim, texts, {}),
        has_empty_rows=any(text.n_empty for text in texts),
    )


def _columns(text: "_TextFile", findings: Mapping[str, Findings]) -> list[Column]:
    columns: list[Column] = []
    names = text.layout.names
    for j, key in enumerate(text.keys):
        found = findings[key]
        name = names[j] if names else ""
        if not name and not found.kinds:  # left by a separator at the end of each line
            continue
        # pandas and R give the levels of an index the first columns, and no headings.
        is_unnamed = _INDEX.fullmatch(name) or (names and not any(names[: j + 1]))
        is_index = bool(is_unnamed) and "float" not in found.kinds
        if not names:
            name = str(len(columns))
        elif not name:
            name = "index" if is_index and j == 0 else key
        columns.append(found.column(name, key, "an unnamed index" * is_index, text.options))
    return columns


@contextmanager
def _reading(place: FilePath, options: TextOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"{place} is not {options.encoding} text. Save it as 'CSV UTF-8', or name its "
            "--encoding, such as cp1252 or utf-16."
        ) from None
    except csv.Error as error:
        raise DataError(f"{place} is no table ({error}). Check that its quotes close.") from None


def _find_tables(files: Sequence[FilePath], options: TextOptions) -> list["_TextFile"]:
    """Return the files that are not empty, as the parts that Spark and Hadoop write may be."""
    texts = []
    for place in files:
        with _reading(place, options):
            layout = find_layout(place, options)
        if layout is not None:
            version = FileVersion.of(place.fs, place.path, place.label)
            texts.append(_TextFile(place, options, layout, version))
            texts[-1].match(texts[0])
    return texts


def _parse(texts: Sequence["_TextFile"]) -> tuple[list[list[_Parsed]], Mapping[str, Findings]]:
    """Return the blocks of each file, and what they showed of each column."""
    findings = defaultdict[str, Findings](Findings)
    spool = Spool()
    types: dict[str, pa.DataType] = {}
    marks: dict[str, str | None] = {}  # the last decimal mark that went with each separator
    blocks = []
    for text in texts:
        separator = text.layout.separator
        typist = text.typist(findings, marks.get(separator))
        with _reading(text.place, text.options):
            tables = map(typist, text.blocks())
            blocks.append([_Parsed(spool.keep(t), len(t), text.place.label, types) for t in tables])
        marks[separator] = typist.mark or marks.get(separator)
    types |= {key: found.type for key, found in findings.items()}
    return blocks, findings


def _typed_tables(blocks: Sequence[_Parsed], keys: Sequence[str]) -> Iterator[pa.Table]:
    return (block.table.select(keys) for block in blocks)


def _verbatim(
    texts: Sequence["_TextFile"],
    parsed: dict[tuple[str, ...], Sequence[Block]],
    fields: tuple[str, ...],
) -> Sequence[Block]:
    if fields not in parsed:
        options = replace(texts[0].options, text=[*texts[0].options.text, *fields])
        blocks, _ = _parse([replace(text, options=options) for text in texts])
        for text in texts:
            text.version.check()
        parsed[fields] = list(chain(*blocks))
    return parsed[fields]


@dataclass
class _TextFile:
    place: FilePath
    options: TextOptions
    layout: Layout
    version: FileVersion
    keys: list[str] = field(default_factory=list)  # distinct, and the same in all files
    summaries: dict[int, str] = field(default_factory=dict)  # rows to read as empty, with names
    n_blank: int = 0  # lines that were skipped
    n_empty: int = 0  # rows of empty cells that were kept

    def match(self, first: "_TextFile") -> None:
        """Call the columns as the first file does, in whatever order this one has them."""
        names = self.layout.names or [""] * self.layout.width
        self.keys = [
            name if name and name not in names[:j] else f"column {j + 1}"
            for j, name in enumerate(names)
        ]
        known = {key.casefold(): key for key in first.keys}
        self.keys = [
            key if key in first.keys else known.get(key.casefold(), key) for key in self.keys
        ]
        if odd := set(self.keys) ^ set(first.keys):
            raise DataError(
                f"{self.place} and {first.place} differ in the columns {listed(sorted(odd))}. "
                "Give all files the same."
            )

    def typist(
        self, findings: defaultdict[str, Findings], earlier_mark: str | None
    ) -> TypeInference:
        layout = self.layout
        positions = {str(j): key for j, key in enumerate(self.keys) if layout.names is None}
        text = [positions.get(name, name) for name in self.options.text]
        if odd := set(map(str.casefold, text)) - set(map(str.casefold, self.keys)):
            raise DataError(
                f"{self.place} has no column {min(odd)!r} to keep as text. Check its name."
            )
        return TypeInference(
            options=replace(self.options, text=text),
            findings=findings,
            describe=self._describe,
            has_semicolons=layout.separator == ";" and layout.width > 1,
            earlier_mark=earlier_mark,
        )

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the cells as trimmed text. Only the last rows are skipped for being empty."""
        self.n_blank = self.n_empty = 0
        tables = self._without_last_empty_rows(self._without_summaries(self._tables()))
        return rebatched(tables, repeat(_BLOCK_CELLS // self.layout.width + 1))

    def warn_of_skipped_lines(self) -> None:
        place, layout = self.place, self.layout
        notes = [f"the {layout.n_titles} lines above its table"] * (layout.n_titles > 0)
        notes += [describe_summary_rows(self.summaries)] if self.summaries else []
        n_blank = self.n_blank + self.n_empty - len(self.summaries)
        notes += [f"{n_blank:,} blank row{'s' * (n_blank > 1)}"] * (n_blank > 0)
        if notes:
            message = f"In {place}, skipping {' and '.join(notes)}."
            if self.n_empty:
                message += " A skipped row of cells among the data keeps its place, with label -1."
            warnings.warn(message, InputWarning, stacklevel=2)
        if layout.names is None and self.options.header is None:
            message = f"{place} has no header: line {layout.n_above + 1} is its first row."
            warnings.warn(message, InputWarning, stacklevel=2)

    def _without_summaries(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        first_row = 0
        for table in tables:
            if self.summaries:
                rows = np.arange(first_row, first_row + len(table))
                is_summary = pa.array(np.isin(rows, list(self.summaries)))
                columns = [blanked(cells, is_summary).fill_null("") for cells in table.columns]
                table = pa.table(columns, self.keys)
            first_row += len(table)
            yield table

    def _without_last_empty_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Hold rows of empty cells back until a row with text follows them."""
        waiting: list[pa.Table] = []
        for table in tables:
            has_text = reduce(pc.or_, map(partial(pc.not_equal, ""), table.columns))
            filled = np.flatnonzero(np.asarray(has_text))
            end = int(filled[-1]) + 1 if len(filled) else 0
            if end:
                self.n_empty += sum(map(len, waiting)) + end - len(filled)
                yield from (*waiting, table.slice(0, end))
                waiting = []
            if end < len(table):
                waiting.append(table.slice(end))
        self.n_blank += sum(map(len, waiting))

    def _tables(self) -> Iterator[pa.Table]:
        """Yield the cells as trimmed text, without blank lines."""
        layout, csv_ = self.layout, pyarrow.csv
        reading = csv_.ReadOptions(
            use_threads=False,
            block_size=max(1 << 21, 1024 * layout.width),
            skip_rows=layout.n_above,
            column_names=self.keys,
            encoding=self.options.encoding,
        )
        parsing = csv_.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._on_odd_row,
        )
        as_text = csv_.ConvertOptions(column_types=dict.fromkeys(self.keys, pa.string()))
        doubted = False
        try:
            with bytes_of(self.place) as file:
                for batch in csv_.open_csv(file, reading, parsing, as_text):
                    columns = list(map(pc.utf8_trim_whitespace, batch.columns))
                    if not doubted and (doubted := any(map(self._holds_rows, columns))):
                        check_quotes(self.place, self.options, layout)
                    table = pa.table(columns, self.keys)
                    if layout.width == 1:  # where "" is an empty cell, but spaces are a blank line
                        table = table.filter(pc.invert(pc.utf8_is_space(batch[0])))
                        self.n_blank += len(batch) - len(table)
                    yield table
        except pa.ArrowInvalid as error:
            check_quotes(self.place, self.options, layout)
            self._find_odd_row(error)

    def _holds_rows(self, cells: Any) -> bool:
        """Whether a cell has a further line with as many separators as a row."""
        text = bytes(cells.buffers()[2] or b"")  # far quicker to search than cell by cell
        if b"\n" not in text and b"\r" not in text:
            return False
        separator, times = ord(self.layout.separator), min(self.layout.width - 1, 9)
        row = rf"[\r\n]([^\r\n]*\x{separator:02x}){{{times}}}"
        return bool(pc.any(pc.match_substring_regex(cells, row)).as_py())

    def _on_odd_row(self, row: Any) -> str:
        blank = not row.text.strip(f'{self.layout.separator} \t"\x1a')
        self.n_blank += blank
        return "skip" if blank else "error"

    def _rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """Read the file again, slowly, for the sake of a line number."""
        with lines_of(self.place, self.options) as lines:
            above = self.layout.n_above
            rows = records(islice(lines, above, None), self.layout.separator, self.layout.width)
            for first, last, cells in rows:
                yield first + above, last + above, cells

    def _find_odd_row(self, error: Exception) -> None:
        line = None
        for line, _, cells in self._rows():
            if len(cells) != self.layout.width:
                raise DataError(
                    f"Line {line} of {self.place} has {len(cells)} cells, but the table has "
                    f"{self.layout.width}. It starts with {cells[0][:40]!r}. Correct or remove it, "
                    "or check the --separator."
                )
        if line is not None:
            raise DataError(f"{self.place} is no table ({error}). Check that its quotes close.")

    def _describe(self, key: str, row: int, value: str) -> str:
        line, _, cells = next(islice(self._rows(), row, None))
        hint = "Correct it, name it as missing with --na"
        if re.fullmatch(r"[+-]?[\d.,]+", value):
            hint = "Say which --decimal mark the file has, '.' or ','"
        elif not any(cell[-1:].isdigit() for cell in cells):
            hint = "Remove the line if it holds units or a heading"
        return (
            f"Column {key!r} of {self.place} holds {value!r} on line {line}, where a plain number "
            f"is needed. {hint}, --exclude the column, or if it is --text, make it categorical."
        )

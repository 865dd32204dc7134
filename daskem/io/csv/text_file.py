"""Cut one text file into blocks of cells with Arrow, and name the line at fault if that fails."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from daskem.errors import DataError, InputWarning
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrow_arrays import rebatch, set_null
from daskem.io.csv.layout import TextLayout
from daskem.io.csv.options import TextOptions
from daskem.io.csv.records import TextRow, open_bytes, open_lines, parse_records
from daskem.io.paths import FilePath
from daskem.io.summary_rows.arithmetic import RowNames
from daskem.io.summary_rows.search import describe_summary_rows

_BLOCK_CELLS = 1 << 20  # 8 MB as float64, so that a block's overhead is small
_MIN_READ_BYTES = 1 << 21  # Arrow needs a whole row in each read, so wide files get more
_MAX_SEPARATORS_SOUGHT = 9  # this many show that a line is a row, and keep the pattern small


@dataclass(kw_only=True)
class TextFile:
    """One text file whose layout is known. It counts the rows that `blocks` skips or empties."""

    path: FilePath
    options: TextOptions
    layout: TextLayout
    version: FileVersion
    fields: list[str]  # a distinct name for each cell of a row, as the first file spells it
    summary_rows: RowNames = field(default_factory=dict)  # to read as rows of empty cells
    n_skipped_lines: int = 0  # blank ones, and rows of empty cells at the end
    n_empty_rows: int = 0  # rows of empty cells among the data, which are kept

    def blocks(self) -> Iterator[pa.Table]:
        """Yield the table's rows in blocks of equal size, with each cell as trimmed text."""
        self.n_skipped_lines = 0
        self.n_empty_rows = 0
        tables = self._empty_summary_rows(self._read_tables())
        tables = self._drop_final_empty_rows(tables)
        return rebatch(tables, repeat(_BLOCK_CELLS // self.layout.width + 1))

    def warn_of_skipped_lines(self) -> None:
        """Warn of skipped titles, summaries and blank rows, and of an absent header."""
        skipped = []
        if self.layout.n_title_lines > 0:
            skipped.append(f"the {self.layout.n_title_lines} lines above its table")
        if self.summary_rows:
            skipped.append(describe_summary_rows(self.summary_rows))
        n_blank = self.n_skipped_lines + self.n_empty_rows - len(self.summary_rows)
        if n_blank > 0:
            skipped.append(f"{n_blank:,} blank rows" if n_blank > 1 else "1 blank row")
        if skipped:
            message = f"In {self.path}, skipping {' and '.join(skipped)}."
            if self.n_empty_rows:
                message += " A skipped row of cells among the data keeps its place, with label -1."
            warnings.warn(message, InputWarning, stacklevel=2)
        if self.layout.names is None and self.options.header is None:
            line = self.layout.n_lines_above_rows + 1
            message = f"{self.path} has no header: line {line} is its first row."
            warnings.warn(message, InputWarning, stacklevel=2)

    def describe_cell(self, name: str, row: int, text: str) -> str:
        """Return the message for a cell that is no number, with its line and the likely remedy."""
        record = next(islice(self._records(), row, None))
        if re.fullmatch(r"[+-]?[\d.,]+", text):
            hint = "Say which --decimal mark the file has, '.' or ','"
        elif not any(cell[-1:].isdigit() for cell in record.cells):
            hint = "Remove the line if it holds units or a heading"
        else:
            hint = "Correct it, name it as missing with --na"
        return (
            f"Column {name!r} of {self.path} holds {text!r} on line {record.first_line}, where a "
            f"plain number is needed. {hint}, --exclude the column, or if it is --text, make it "
            "categorical."
        )

    def _read_tables(self) -> Iterator[pa.Table]:
        """Yield the cells as trimmed text, in the batches that Arrow reads, without blank lines."""
        has_checked_quotes = False
        try:
            with open_bytes(self.path) as file:
                for batch in self._open_arrow_reader(file):
                    columns = [pc.utf8_trim_whitespace(cells) for cells in batch.columns]
                    if not has_checked_quotes and any(map(self._has_row_within_cell, columns)):
                        self._check_quotes()
                        has_checked_quotes = True
                    table = pa.table(columns, self.fields)
                    if self.layout.width == 1:  # "" is an empty cell, but spaces are a blank line
                        table = table.filter(pc.invert(pc.utf8_is_space(batch[0])))
                        self.n_skipped_lines += len(batch) - len(table)
                    yield table
        except pa.ArrowInvalid as error:
            self._check_quotes()
            self._explain_failure(error)

    def _open_arrow_reader(self, file: Any) -> Iterable[pa.RecordBatch]:
        """Return Arrow's streaming reader of the rows in an open file, with all cells as text."""
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=max(_MIN_READ_BYTES, 1024 * self.layout.width),
            skip_rows=self.layout.n_lines_above_rows,
            column_names=self.fields,
            encoding=self.options.encoding,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._handle_uneven_row,
        )
        converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(self.fields, pa.string()))
        return arrow_csv.open_csv(
            file, read_options=reading, parse_options=parsing, convert_options=converting
        )

    def _handle_uneven_row(self, row: Any) -> str:
        """Tell Arrow to skip a row of the wrong width if it has no text, and otherwise to fail."""
        if row.text.strip(f'{self.layout.separator} \t"\x1a'):
            return "error"
        self.n_skipped_lines += 1
        return "skip"

    def _empty_summary_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield the tables with "" in every cell of the summary rows."""
        first_row = 0
        for table in tables:
            if self.summary_rows:
                rows = np.arange(first_row, first_row + len(table))
                is_summary = pa.array(np.isin(rows, list(self.summary_rows)))
                columns = [set_null(cells, is_summary).fill_null("") for cells in table.columns]
                table = pa.table(columns, self.fields)
            first_row += len(table)
            yield table

    def _drop_final_empty_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield the tables without the rows of empty cells that no row with text follows."""
        held_back: list[pa.Table] = []
        for table in tables:
            has_text = reduce(pc.or_, (pc.not_equal(cells, "") for cells in table.columns))
            filled_rows = np.flatnonzero(np.asarray(has_text))
            end = int(filled_rows[-1]) + 1 if len(filled_rows) else 0
            if end:
                self.n_empty_rows += sum(map(len, held_back)) + end - len(filled_rows)
                yield from held_back
                yield table.slice(0, end)
                held_back = []
            if end < len(table):
                held_back.append(table.slice(end))
        self.n_skipped_lines += sum(map(len, held_back))

    def _has_row_within_cell(self, cells: Any) -> bool:
        """Return whether a cell has a further line with as many separators as a row has."""
        text = bytes(cells.buffers()[2] or b"")  # far quicker to search than cell by cell
        if b"\n" not in text and b"\r" not in text:
            return False
        n_separators = min(self.layout.width - 1, _MAX_SEPARATORS_SOUGHT)
        row = rf"[\r\n]([^\r\n]*\x{ord(self.layout.separator):02x}){{{n_separators}}}"
        return bool(pc.any(pc.match_substring_regex(cells, row)).as_py())

    def _check_quotes(self) -> None:
        """Raise if a quote opens a cell and swallows the rows below it."""
        n_above = self.layout.n_lines_above_rows
        with open_lines(self.path, self.options.encoding) as lines:
            lines = islice(lines, n_above, None)
            reader = csv.reader(lines, delimiter=self.layout.separator, strict=True)
            while True:
                first_line = reader.line_num + 1
                try:
                    if next(reader, None) is None:
                        return
                except csv.Error:
                    if reader.line_num > first_line:
                        raise DataError(
                            f"A quote on line {n_above + first_line} of {self.path} does not "
                            "close. Close or remove it."
                        ) from None

    def _explain_failure(self, error: Exception) -> None:
        """Raise an error that names the line on which Arrow failed, unless there are no rows."""
        has_rows = False
        for record in self._records():
            has_rows = True
            if len(record.cells) != self.layout.width:
                raise DataError(
                    f"Line {record.first_line} of {self.path} has {len(record.cells)} cells, but "
                    f"the table has {self.layout.width}. It starts with {record.cells[0][:40]!r}. "
                    "Correct or remove it, or check the --separator."
                )
        if has_rows:
            raise DataError(f"{self.path} is no table ({error}). Check that its quotes close.")

    def _records(self) -> Iterator[TextRow]:
        """Read the table's rows again, slowly, for the sake of their line numbers."""
        layout = self.layout
        n_above = layout.n_lines_above_rows
        with open_lines(self.path, self.options.encoding) as lines:
            lines = islice(lines, n_above, None)
            yield from parse_records(lines, layout.separator, n_above=n_above, width=layout.width)

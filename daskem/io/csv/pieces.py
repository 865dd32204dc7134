"""Read a text file in pieces of whole records, and cut those into cells with Arrow.

A record is one line, or several if a quoted cell holds a line end. It is a row of the table unless
it is blank.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from daskem.errors import DataError, format_count
from daskem.io.arrow_arrays import set_null
from daskem.io.csv.text_file import TextFile
from daskem.kernels.arrays import Array

_PIECE_BYTES = 1 << 23  # bounds a task's memory, and dwarfs the cost of a request
_TAIL_BYTES = 1 << 14  # read past the end of a range, where its last record usually ends
_MAX_RECORD_BYTES = 1 << 26  # so that a quote which never closes does not fill the memory
_MAX_SEPARATORS_SOUGHT = 9  # this many show that a line is a row, and keep the pattern small
_MAX_QUOTED_ROWS_BYTES = 1 << 17  # a longer cell of rows like the table's lies between stray quotes

_LINE_FEED, _CARRIAGE_RETURN, _QUOTE = b'\n\r"'


@dataclass(frozen=True, kw_only=True)
class PieceRows:
    """The rows in a piece of text."""

    cells: Mapping[int, Any]  # by the position of a column: an Arrow array of trimmed text
    records: Array  # (n,): which of the piece's records each row is
    n_blank_lines: int  # of spaces or separators, which are skipped as empty lines are
    uneven_widths: Mapping[int, int]  # of the records with text that have too few or too many cells

    def __len__(self) -> int:
        return len(self.records)

    def with_empty_rows(self, rows: Sequence[int], first_row: int) -> Self:
        """Return the rows, whose numbers start at `first_row`, with "" in all cells of these."""
        if not rows:
            return self
        is_emptied = pa.array(np.isin(first_row + np.arange(len(self)), rows))
        cells = {j: set_null(column, is_emptied).fill_null("") for j, column in self.cells.items()}
        return replace(self, cells=cells)


@dataclass(frozen=True, kw_only=True)
class Piece:
    """Some whole records of a text file."""

    file: TextFile
    data: bytes
    start: int  # the offset of the data in the file
    first_line: int  # the number that messages give to the first line
    #: (m + 1,): where each record starts in the data, and where the last one ends.
    record_offsets: Array
    #: (m + 1,): how many of the piece's lines lie before each of those offsets.
    record_lines: Array

    @property
    def stop(self) -> int:
        """The offset in the file at which the next piece starts."""
        return self.start + len(self.data)

    @property
    def n_lines(self) -> int:
        """The number of lines, empty ones too."""
        return int(self.record_lines[-1])

    def line_of(self, record: int) -> int:
        """Return the number of the line on which a record starts."""
        return self.first_line + int(self.record_lines[record])

    def parse(self, positions: Collection[int]) -> PieceRows:
        """Return the rows, with their cells in the columns at these positions."""
        table, widths_by_text = self._read_with_arrow(positions)
        first_bytes = np.frombuffer(self.data, np.uint8)[self.record_offsets[:-1]]
        records = np.flatnonzero((first_bytes != _LINE_FEED) & (first_bytes != _CARRIAGE_RETURN))
        n_records = len(records)
        skipped = self._find_records_by_text(widths_by_text)
        records = records[~np.isin(records, list(skipped))] if skipped else records
        blank = f'{self.file.separator} \t"\x1a'
        uneven_widths = {r: widths_by_text[t] for r, t in skipped.items() if t.strip(blank)}
        if self.file.width == 1:  # "" is an empty cell, but spaces are a blank line
            is_row = pc.invert(pc.utf8_is_space(table[0]))
            table = table.filter(is_row)
            records = records[np.asarray(is_row)]
        columns = (pc.utf8_trim_whitespace(cells.combine_chunks()) for cells in table.columns)
        return PieceRows(
            cells=dict(zip(positions, columns, strict=True)),
            records=records,
            n_blank_lines=n_records - len(records),
            uneven_widths=uneven_widths,
        )

    def check(self, rows: PieceRows) -> None:
        """Raise at the first record that has another width, or a quote that swallows rows."""
        for record in sorted([*self._records_with_rows_in_cells(rows), *rows.uneven_widths]):
            self._check_quotes_close(record)
            if record in rows.uneven_widths:
                first_cell = self._text_of(record).partition(self.file.separator)[0].strip(' "')
                raise DataError(
                    f"Line {self.line_of(record)} of {self.file.label} has "
                    f"{format_count(rows.uneven_widths[record], 'cell')}, but the table has "
                    f"{self.file.width}. It starts with {first_cell[:40]!r}. Correct or remove it, "
                    "or check the --separator."
                )

    def _find_records_by_text(self, texts: Collection[str]) -> dict[int, str]:
        """Return the text of each record that is among these, by the record's number."""
        records = range(len(self.record_offsets) - 1) if texts else ()
        return {record: text for record in records if (text := self._text_of(record)) in texts}

    def _records_with_rows_in_cells(self, rows: PieceRows) -> Array:
        """Return the records in which a cell has a further line with the separators of a row."""
        long_rows = np.flatnonzero(np.diff(self.record_lines)[rows.records] > 1)
        if not len(long_rows):
            return long_rows
        n_separators = min(self.file.width - 1, _MAX_SEPARATORS_SOUGHT)
        row_pattern = rf"[\r\n]([^\r\n]*\x{ord(self.file.separator):02x}){{{n_separators}}}"
        holds_row = np.zeros(len(long_rows), bool)
        for cells in rows.cells.values():
            holds_row |= np.asarray(pc.match_substring_regex(cells.take(long_rows), row_pattern))
        return rows.records[long_rows[holds_row]]

    def _read_with_arrow(self, positions: Collection[int]) -> tuple[pa.Table, dict[str, int]]:
        """Return some columns of the records of the right width, and the other records' widths."""
        uneven_widths = {}

        def skip_uneven(row: Any) -> str:
            """Note the width of a record by its text, and tell Arrow to go on."""
            uneven_widths[row.text.rstrip("\r\n")] = row.actual_columns
            return "skip"

        # Arrow would drop a byte-order mark from the start of each piece.
        data = b"\n" + self.data
        if not data.isascii():
            data = data.decode(self.file.source.encoding).encode()
        names = [str(j) for j in positions]
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(data),
                column_names=[str(j) for j in range(self.file.width)],
            ),
            arrow_csv.ParseOptions(
                delimiter=self.file.separator,
                newlines_in_values=True,
                invalid_row_handler=skip_uneven,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
            ),
        )
        return table, uneven_widths

    def _check_quotes_close(self, record: int) -> None:
        """Raise if a record has a quoted cell of several lines that no quote is meant to close."""
        for match in self._quoted_cell.finditer(self._text_of(record)):
            lines = re.split(r"\r\n?|\n", match["text"])
            n_rows = sum(line.count(self.file.separator) == self.file.width - 1 for line in lines)
            is_table = len(match["text"]) > _MAX_QUOTED_ROWS_BYTES and 2 * n_rows > len(lines)
            if len(lines) > 1 and (is_table or not match["close"]):
                raise _unclosed_quote_error(self.file, self.line_of(record))

    @cached_property
    def _quoted_cell(self) -> re.Pattern[str]:
        """The pattern of a quoted cell, whose group `close` is a quote that ends the cell."""
        other = f"[^{re.escape(self.file.separator)}]"
        return re.compile(rf'(?<!{other})"(?P<text>(?:[^"]++|"")*+)(?P<close>"(?!{other}))?')

    def _text_of(self, record: int) -> str:
        """Return a record without its line end."""
        data = self.data[self.record_offsets[record] : self.record_offsets[record + 1]]
        return data.decode(self.file.source.encoding).rstrip("\r\n")


def read_pieces(
    file: TextFile, start: int, stop: int, *, first_line: int = 1, ends_at_stop: bool = False
) -> Iterator[Piece]:
    """Yield the records that start at the offset `start`, or after it and before `stop`.

    The last one is read to its end, unless it is known that it `ends_at_stop`.
    """
    data = b""
    is_final = False
    while start < stop and (data or not is_final):
        if not is_final:
            n_wanted = min(stop - start, _PIECE_BYTES) + _TAIL_BYTES - len(data)
            n_bytes = max(n_wanted, len(data))  # a long record takes few reads
            if ends_at_stop:
                n_bytes = min(n_bytes, stop - start - len(data))
            more = file.source.read(start + len(data), n_bytes)
            data += more
            is_final = len(more) < n_bytes or (ends_at_stop and start + len(data) == stop)
        offsets, lines = _find_records(data, file.separator, is_final)
        n_records = int(np.searchsorted(offsets[:-1], stop - start))
        if n_records:
            piece = Piece(
                file=file,
                data=data[: offsets[n_records]],
                start=start,
                first_line=first_line,
                record_offsets=offsets[: n_records + 1],
                record_lines=lines[: n_records + 1],
            )
            data = data[len(piece.data) :]
            start = piece.stop
            first_line += piece.n_lines
            yield piece
        elif len(data) > _MAX_RECORD_BYTES:
            raise _long_record_error(file, data, first_line)


def _find_records(data: bytes, separator: str, is_final: bool) -> tuple[Array, Array]:
    """Return the `record_offsets` and `record_lines` of the whole records at the start of data.

    If the data `is_final`, its end is also that of a record.
    """
    codes = np.frombuffer(data, np.uint8)
    is_line_end = codes == _LINE_FEED
    if b"\r" in data:  # whether the very last byte ends a line depends on what follows it
        is_line_end[:-1] |= (codes[:-1] == _CARRIAGE_RETURN) & ~is_line_end[1:]
    line_ends = np.flatnonzero(is_line_end)
    last_lines = np.arange(len(line_ends))
    if b'"' in data:
        last_lines = last_lines[~_flag_quoted(codes, line_ends, separator)]
    offsets = np.append(0, line_ends[last_lines] + 1)
    lines = np.append(0, last_lines + 1)
    if is_final and offsets[-1] < len(data):
        return np.append(offsets, len(data)), np.append(lines, len(line_ends) + 1)
    return offsets, lines


def _flag_quoted(codes: Array, positions: Array, separator: str) -> Array:
    """Return a mask of the positions that lie within a quoted cell, in bytes that start a record.

    Only a run of an odd number of quotes matters. After a separator or a line end it opens a cell,
    or closes one that is open. Anywhere else no cell is open after it, as in "a" or 5" disk.
    """
    quotes = np.flatnonzero(codes == _QUOTE)
    run_starts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    is_odd = np.diff(run_starts, append=len(quotes)) % 2 == 1
    runs = quotes[run_starts[is_odd]]
    toggles = np.isin(codes[runs - 1], list(b"\r\n" + separator.encode())) | (runs == 0)
    n_toggles = np.cumsum(toggles)
    n_toggles_when_last_closed = np.maximum.accumulate(np.where(toggles, 0, n_toggles))
    is_open_after = (n_toggles - n_toggles_when_last_closed) % 2 == 1
    return np.append(False, is_open_after)[np.searchsorted(runs, positions)]


def _unclosed_quote_error(file: TextFile, line: int) -> DataError:
    """Return the error for a quote that opens a cell on this line and swallows the rows below."""
    return DataError(f"A quote on line {line} of {file.label} does not close. Close or remove it.")


def _long_record_error(file: TextFile, data: bytes, line: int) -> DataError:
    """Return the error for a record that starts on this line, and has not ended within the data."""
    if b"\n" in data or b"\r" in data:
        return _unclosed_quote_error(file, line)
    return DataError(
        f"Line {line} of {file.label} is longer than {_MAX_RECORD_BYTES >> 20} MB. Check that the "
        "file is a table of text."
    )

"""Find where the table starts in a file of delimited text, from its first lines."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from daskem.errors import DataError, format_count
from daskem.io.csv.cells import unescape_formulas
from daskem.io.csv.layout.header import find_number_columns, is_header, is_quoted_header
from daskem.io.csv.layout.records import (
    TextRow,
    is_number,
    is_value,
    parse_records,
    usual_count,
)
from daskem.io.csv.layout.separator import find_separator
from daskem.io.csv.options import TextOptions
from daskem.io.csv.sources import TextSource

_N_HEAD_LINES = 200  # so that the table's rows outnumber the lines of a long title
_HEAD_BYTES = 1 << 16  # hold those lines unless the table is wide, and then more are read
_MAX_ROWS_TO_HEADER = 10  # from a title that is padded out with separators
_COLUMN_NAME = re.compile(r"[a-z][a-z0-9_.]*")  # as a name is often written, and a title is not
# What stands in for a number: a usual word, a spreadsheet's error, or text with no letter ("<5").
_PLACEHOLDER = re.compile(
    r"unknown|unk|error|err|invalid|undefined|unavailable|refused|pending|tbd|n\.?d\.?|no data"
    r"|not (known|available|applicable|recorded|measured)|#[a-z/0]+[!?]|[\W\d_]+",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class TextLayout:
    """Where the table is in a text file, and what its columns are called."""

    separator: str
    width: int  # the number of cells in a row
    n_title_lines: int  # above the table
    first_title: str  # the first of those lines that is not blank, or ""
    n_lines_above_rows: int  # the titles and the header
    first_row_offset: int  # the number of bytes in those lines
    names: list[str] | None  # one for each cell of a row, perhaps ""; None without a header
    number_positions: Sequence[int]  # of the columns that hold mostly numbers in the first rows

    @property
    def has_semicolons(self) -> bool:
        """Whether semicolons part the cells, as they do where points group thousands."""
        return self.separator == ";" and self.width > 1

    @property
    def distinct_names(self) -> list[str]:
        """A distinct name for each column: its heading, or else one such as "column 3"."""
        names = self.names or [""] * self.width
        first_position = {name: j for j, name in reversed(list(enumerate(names)))}
        return [
            name if name and first_position[name] == j else f"column {j + 1}"
            for j, name in enumerate(names)
        ]

    def find_columns(self, name: str) -> list[int]:
        """Return the positions of the columns that a name means, which may be a position itself."""
        return [
            j
            for j, own in enumerate(self.distinct_names)
            if name.casefold() == own.casefold() or (self.names is None and name == str(j))
        ]


def find_layout(
    source: TextSource, options: TextOptions, first_part: TextLayout | None = None
) -> TextLayout | None:
    """Return the layout of a file, or None if it is empty. Raise if its start is ambiguous.

    `first_part` is the layout of an earlier file, whose rows this one may continue.
    """
    label = source.label
    skip = options.skip or 0
    lines = _read_first_lines(source, skip + _N_HEAD_LINES)
    # The lines to skip may be in any encoding.
    texts = [line.decode(source.encoding, "replace").removeprefix("\ufeff") for line in lines]
    n_mark_bytes = len(codecs.BOM_UTF8) if lines and lines[0].startswith(codecs.BOM_UTF8) else 0
    if first_part is not None and _are_further_rows(texts, first_part):
        return replace(
            first_part,
            n_title_lines=0,
            first_title="",
            n_lines_above_rows=0,
            first_row_offset=n_mark_bytes,
            names=None,
        )

    head = [line.decode(source.encoding).removeprefix("\ufeff") for line in lines[skip:]]
    separator = options.separator or find_separator(head, options.decimal)
    if separator == " ":  # the "# " that NumPy puts before a header would be a cell
        head = [re.sub(r"^# (?=[^\d+.-])", "", line) for line in head]
    records = list(parse_records(head, separator, n_above=skip))
    if not records:
        return None
    rows = [record.cells for record in records]
    width = usual_count([len(cells) for cells in rows])

    start = _count_titles(rows, width, options.na_values) if options.skip is None else 0
    body = [cells for cells in rows[start + 1 :] if len(cells) == width]
    # R gives its row names no heading, and a separator may end each row but the header.
    if start and len(rows[start - 1]) == width - 1 and any(map(is_number, rows[start])):
        body.insert(0, rows[start])
        start -= 1
    titles = records[:start]
    first = records[start]
    n_title_lines = first.first_line - 1
    remedy = f"Complete it, or if it is a title, pass --skip {n_title_lines}."
    for title in titles:
        if len(title.cells) > 1 and all(is_number(cell) for cell in title.cells if cell):
            raise DataError(
                f"Line {title.first_line} of {label} has numbers in {len(title.cells)} cells, but "
                f"the rows have {width}. {remedy}"
            )

    cells = _fit_to_width(first, body, width=width, label=label)
    has_header = options.header
    if has_header is None:
        has_header = is_quoted_header(head[n_title_lines - skip :], separator)
        has_header = has_header or is_header(cells, body)
    if has_header is None:
        raise DataError(
            f"Line {first.first_line} of {label} ({', '.join(cells[:4])}) may be the columns' "
            "names, or a row. Say which, with --header or --no-header."
        )
    if not has_header and titles and _count_filled(titles[-1].cells) > 1:
        raise DataError(
            f"Line {titles[-1].first_line} of {label} has too few cells to be the header, since "
            f"the rows have {width}. {remedy}"
        )
    n_lines_above_rows = first.last_line if has_header else n_title_lines
    return TextLayout(
        separator=separator,
        width=width,
        n_title_lines=n_title_lines,
        first_title=next(filter(None, map(str.strip, texts[:n_title_lines])), ""),
        n_lines_above_rows=n_lines_above_rows,
        first_row_offset=sum(map(len, lines[:n_lines_above_rows])) or n_mark_bytes,
        names=_column_names(cells) if has_header else None,
        number_positions=find_number_columns(body),
    )


def _are_further_rows(lines: Sequence[str], table: TextLayout) -> bool:
    """Return whether a file's first lines are all rows of a table, with no title and no header.

    They must have numbers or missing values wherever it has numbers, which its header has not.
    """
    rows = [record.cells for record in parse_records(lines, table.separator)]
    positions = table.number_positions
    if not rows or table.names is None or all(is_value(table.names[j]) for j in positions):
        return False
    for row in rows:
        if len(row) != table.width or not all(is_value(row[j]) for j in positions):
            return False
    # pandas heads a bare array with 0, 1, 2, which only small integers would also count by chance.
    headings = [cell for cell in rows[0] if cell]
    is_counting = len(headings) > 1 and headings == [str(j) for j in range(len(headings))]
    return not is_counting or all(row[j].isdigit() for row in rows for j in positions if row[j])


def _read_first_lines(source: TextSource, n_lines: int) -> list[bytes]:
    """Return this many lines from the start of a file, or all if it has fewer, with their ends."""
    data = b""
    while True:
        n_bytes = max(len(data), _HEAD_BYTES)
        more = source.read(len(data), n_bytes)
        data += more
        lines = data.splitlines(keepends=True)
        if len(lines) > n_lines or len(more) < n_bytes:
            return lines[:n_lines]


def _count_titles(rows: Sequence[Sequence[str]], width: int, na_values: Sequence[str]) -> int:
    """Return how many rows stand above a table of this width.

    A title is narrower than the table, or is padded out and has text in at most half of its cells.
    """
    if width == 1:
        return _count_titles_of_column([cells[0] for cells in rows], na_values)
    usually_filled = usual_count([_count_filled(cells) for cells in rows])
    for i, cells in enumerate(rows[:-1]):
        n_filled = _count_filled(cells)
        is_sparse = n_filled < usually_filled and n_filled <= max(usually_filled // 2, 1)
        is_title = is_sparse and not all(map(is_value, cells)) and _has_header_row(rows[i + 1 :])
        if len(cells) >= width and not is_title:
            return i
    return next(i for i, cells in enumerate(rows) if len(cells) >= width)


def _count_titles_of_column(cells: Sequence[str], na_values: Sequence[str]) -> int:
    """Return how many cells stand above the header of a table that has one column.

    Of the texts above a column of numbers, the header is the first that is written like a name.
    Without such a text, it is the last one that does not stand in for a number.
    """
    missing = {value.lower() for value in na_values}
    first_value = next((i for i, cell in enumerate(cells) if is_value(cell)), 1)
    is_text = [not (cell.lower() in missing or _PLACEHOLDER.fullmatch(cell)) for cell in cells]
    if any(is_text[i] and not is_value(cells[i]) for i in range(first_value, len(cells))):
        return 0
    texts = [i for i in range(first_value) if is_text[i]]
    return next((i for i in texts if _COLUMN_NAME.fullmatch(cells[i])), max(texts, default=0))


def _has_header_row(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether one of the first rows has several cells, and no number where the last has."""
    numeric = [j for j, cell in enumerate(rows[-1]) if is_number(cell)]
    return any(
        _count_filled(cells) > 1 and not any(is_number(cells[j]) for j in numeric if j < len(cells))
        for cells in rows[:_MAX_ROWS_TO_HEADER]
    )


def _fit_to_width(
    first: TextRow, body: Sequence[Sequence[str]], *, width: int, label: str
) -> list[str]:
    """Return the cells of a table's first row, trimmed or padded with "" to the table's width."""
    cells = first.cells
    if len(cells) >= width and not any(cells[width:]):
        return cells[:width]
    if len(cells) == width - 1:
        if not any(row[-1] for row in body):  # a separator ends each row
            return [*cells, ""]
        if _are_row_names([row[0] for row in body]):
            return ["", *cells]
    line = first.first_line
    raise DataError(
        f"Line {line} of {label} has {format_count(len(cells), 'cell')}, but most lines have "
        f"{width}. If it is a title, pass --skip {line}. If commas are decimal marks, pass "
        "--separator ';'."
    )


def _are_row_names(cells: list[str]) -> bool:
    """Return whether a column counts 1, 2, 3, ... or is distinct text, as R's row names are."""
    is_counter = len(cells) > 2 and cells == [str(i + 1) for i in range(len(cells))]
    return is_counter or (len(set(cells)) == len(cells) and not any(map(is_number, cells)))


def _column_names(header: Sequence[str]) -> list[str]:
    """Return the names in a header, without NumPy's "# " and without the escapes of formulas."""
    names = [header[0].removeprefix("# "), *header[1:]]
    return list(unescape_formulas(pa.array(names)).to_pylist())


def _count_filled(cells: Sequence[str]) -> int:
    """Return how many cells are not empty."""
    return sum(1 for cell in cells if cell)

"""Where the table is in a file of delimited text, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa

from daskem.errors import DataError
from daskem.io.csv.cells import MISSING, unescaped
from daskem.io.paths import FilePath

_SEPARATORS = "\t;|, "  # the comma comes late, since it can also be a decimal mark
_HEAD_LINES = 200
_SNIFFED_CHARACTERS = 20_000  # CleverCSV takes about a second for a megabyte
_NUMBER_WITH_COMMAS = re.compile(r"[+−-]?((\d{1,3}(\.\d{3})+|\d*),\d+|\d{1,3}(,\d{3})+\.\d+)")
_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,'\xa0\u202f]*([eE][+-]?\d+)?|[+-]?inf|true|false", re.I)


@dataclass(frozen=True)
class TextOptions:
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    na_values: Sequence[str] = ()
    text: Sequence[str] = ()
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Layout:
    separator: str
    n_titles: int  # lines above the header
    n_above: int  # lines above the rows
    names: list[str] | None  # one for each cell of a row, perhaps empty; None without a header
    width: int


@contextmanager
def bytes_of(place: FilePath) -> Iterator[Any]:
    """Open a file, and decompress it as its suffix says."""
    is_zstd = place.suffix == ".zst"  # which Arrow has built in, and fsspec has not
    with place.open(compression=None if is_zstd else "infer") as file:
        yield pa.CompressedInputStream(file, "zstd") if is_zstd else file


@contextmanager
def lines_of(place: FilePath, options: TextOptions) -> Iterator[Iterator[str]]:
    with bytes_of(place) as file, io.TextIOWrapper(file, options.encoding, newline="") as text:
        yield (line.removeprefix("\ufeff") for line in text)


def records(
    lines: Any, separator: str, width: int | None = None
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each row after its first and last line numbers.

    A row without any text is skipped, unless it has `width` cells.
    """
    reader, last = csv.reader(lines, delimiter=separator), 0
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        is_blank_line = len(raw) == 1 and raw[0].isspace()
        if any(cells) or (len(cells) == width and not is_blank_line):
            yield last + 1, reader.line_num, cells
        last = reader.line_num


def check_quotes(place: FilePath, options: TextOptions, layout: Layout) -> None:
    """Refuse a quote that opens a cell and swallows the rows below it."""
    with lines_of(place, options) as lines:
        above = layout.n_above
        reader = csv.reader(islice(lines, above, None), delimiter=layout.separator, strict=True)
        while True:
            first = reader.line_num + 1
            try:
                if next(reader, None) is None:
                    return
            except csv.Error:
                if reader.line_num > first:
                    raise DataError(
                        f"A quote on line {first + above} of {place} does not close. Close or "
                        "remove it."
                    ) from None


def find_layout(place: FilePath, options: TextOptions) -> Layout | None:
    """Return where the table is, or None if the file is empty."""
    skip = options.skip or 0
    with lines_of(place, options) as lines:
        head = list(islice(lines, skip, skip + _HEAD_LINES))
    separator = options.separator or _separator(head, options.decimal)
    if separator == " ":  # where the mark that NumPy puts before a header would be a cell
        head = [re.sub(r"^# (?=[^\d+.-])", "", line) for line in head]
    rows = [(a + skip, b + skip, cells) for a, b, cells in records(head, separator)]
    if not rows:
        return None
    width = _usual_width([cells for _, _, cells in rows])
    at = 0 if options.skip is not None else _first_wide([cells for *_, cells in rows], width)
    (line, last, first), body = rows[at], [c for *_, c in rows[at + 1 :] if len(c) == width]
    if at and _narrow_header(rows[at - 1][2], first, width):
        at -= 1
        (line, last, first), body = rows[at], [first, *body]
    for above, _, cells in rows[:at]:
        if all(map(_is_number, filter(None, cells))) and len(cells) > 1:
            raise DataError(
                f"Line {above} of {place} has numbers in {len(cells)} cells, but the rows have "
                f"{width}. Complete it, or if it is a title, pass --skip {line - 1}."
            )
    names = _aligned(place, line, first, body, width)
    has_header = options.header
    if has_header is None:
        is_quoted = _is_only_line_quoted(head[line - 1 - skip :], separator)
        has_header = is_quoted or _is_header(place, line, names, body)
    if not has_header:
        if at and sum(map(bool, rows[at - 1][2])) > 1:
            raise DataError(
                f"Line {rows[at - 1][0]} of {place} has too few cells to be the header of rows of "
                f"{width}. Complete it, or if it is a title, pass --skip {line - 1}."
            )
        return Layout(separator, line - 1, line - 1, None, width)
    names = unescaped(pa.array([names[0].removeprefix("# "), *names[1:]])).to_pylist()
    return Layout(separator, line - 1, last, names, width)


def _separator(head: Sequence[str], decimal: str | None) -> str:
    """Return the separator. CleverCSV chooses if several would split the lines."""
    unquoted = [re.sub(r'"[^"]*"', lambda m: re.sub(r"[\t;|, ]", "", m[0]), line) for line in head]
    splits = {}
    for separator in _SEPARATORS:
        rows = [cells for *_, cells in records(unquoted, separator)]
        spaced_text = separator == " " and rows and not all(map(_is_number, rows[-1][1:]))
        is_headed = len(set(map(len, rows))) == 1 and not any(map(_is_number, rows[0]))
        taken = separator == decimal and unquoted == head and not is_headed
        if rows and _usual_width(rows) > 1 and not spaced_text and not taken:
            splits[separator] = rows
    if any(_has_commas_within(splits[each]) for each in splits.keys() & {"\t", ";", "|"}):
        splits.pop(",", None)
    if len(splits) < 2:
        return next(iter(splits), ";")  # or one column, in which a comma is a decimal mark
    from clevercsv import Sniffer

    n_lines = max(_SNIFFED_CHARACTERS * len(head) // sum(map(len, head)), 3)
    dialect = Sniffer().sniff("".join(head[-n_lines:]), list(splits))
    return dialect.delimiter if dialect and dialect.delimiter in splits else next(iter(splits))


def _has_commas_within(rows: Sequence[Sequence[str]]) -> bool:
    """Whether lines are evenly split, and the last has commas only in numbers and in prose.

    CleverCSV takes decimal commas for separators if the header has commas too.
    """
    with_commas = [cell for cell in rows[-1] if "," in cell and ", " not in cell]
    is_even = len(set(map(len, rows))) == 1
    return is_even and all(_NUMBER_WITH_COMMAS.fullmatch(cell) for cell in with_commas)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(len(cells) for cells in reversed(rows)).most_common(1)[0][0]


def _first_wide(rows: Sequence[Sequence[str]], width: int) -> int:
    """A title is narrower than the table, or is padded out and has text in under half the cells."""
    if width == 1:
        first = next((i for i, cells in enumerate(rows) if _is_value(cells[0])), 1)
        return max(first - 1, 0) if all(_is_value(cells[0]) for cells in rows[first:]) else 0
    usual = Counter(sum(map(bool, cells)) for cells in reversed(rows)).most_common(1)[0][0]
    for i, cells in enumerate(rows[:-1]):
        filled = [cell for cell in cells if cell]
        sparse = len(filled) < usual and len(filled) <= max(usual // 2, 1)
        # Only names can follow a title that is padded out.
        titles = sparse and not all(map(_is_value, filled)) and _names_follow(rows[i + 1 :])
        if len(cells) >= width and not titles:
            return i
    return next(i for i, cells in enumerate(rows) if len(cells) >= width)


def _names_follow(rows: Sequence[Sequence[str]]) -> bool:
    numeric = [_is_number(cell) for cell in rows[-1]]
    return any(
        not any(_is_number(cell) for cell, wanted in zip(cells, numeric, strict=False) if wanted)
        for cells in rows[:10]
        if sum(map(bool, cells)) > 1
    )


def _narrow_header(above: Sequence[str], first: Sequence[str], width: int) -> bool:
    """R gives its row names no heading, and a separator may end each row but the header."""
    return len(above) == width - 1 and any(map(_is_number, first))


def _aligned(
    place: FilePath, line: int, first: list[str], body: Sequence[Sequence[str]], width: int
) -> list[str]:
    """Return the first line with as many cells as a row has."""
    if len(first) >= width and not any(first[width:]):
        return first[:width]
    if len(first) == width - 1 and not any(cells[-1] for cells in body):
        return [*first, ""]
    keys = [cells[0] for cells in body]
    counted = keys == [str(i + 1) for i in range(len(keys))] and len(keys) > 2
    named = len(set(keys)) == len(keys) and not any(map(_is_number, keys))
    if len(first) == width - 1 and (counted or named):
        return ["", *first]
    raise DataError(
        f"Line {line} of {place} has {len(first)} cells, but most lines have {width}. If it is a "
        f"title, pass --skip {line}. If commas are decimal marks, pass --separator ';'."
    )


def _is_only_line_quoted(lines: Sequence[str], separator: str) -> bool:
    """Whether the first line quotes every cell without need, and the next has a bare number.

    That is how daskem and R write names such as 2019 above rows of numbers.
    """
    first, *rest = (line.strip().split(separator) for line in lines[:2])
    is_quoted = all(re.fullmatch(r'"[^",]*"', cell) for cell in first)
    return is_quoted and any(_is_number(cell) for cells in rest for cell in cells)


def _is_header(place: FilePath, line: int, first: Sequence[str], body: Sequence[list[str]]) -> bool:
    below = [[cell for cell in column if not _is_gap(cell)] for column in zip(*body, strict=True)]
    numeric = [j for j, c in enumerate(below) if c and 2 * sum(map(_is_number, c)) >= len(c)]
    numbers = [j for j in numeric if _is_number(first[j])]
    n_words = sum(not _is_value(first[j]) for j in numeric)
    if not numeric:
        recurs = [first[j] in column for j, column in enumerate(below)]
        if not (recurs and all(recurs)):
            return not all(map(_is_value, first))
    elif n_words > len(numbers) or not numbers:
        if n_words or numeric == [0] or any(map(_is_gap, filter(None, first))):
            return n_words > 0 or not any(map(_is_gap, filter(None, first)))
    elif [first[j] for j in numbers] == [str(i) for i in range(len(numbers))]:
        # pandas heads the columns of a bare array 0, 1, 2, ...
        whole = all(cell.lstrip("-").isdigit() for j in numbers for cell in below[j])
        if len(numbers) > (3 if whole else 1) or (len(numbers) > 1 and not first[0]):
            return True
        if len(numbers) == len(numeric) == 1 and not all(map(_is_value, first)):
            return False
    elif not n_words and not _like_names(first, numbers, below):
        return False
    raise DataError(
        f"Line {line} of {place} ({', '.join(first[:4])}) may be the columns' names, or a row. "
        "Say which, with --header or --no-header."
    )


def _like_names(first: Sequence[str], numbers: Sequence[int], below: Sequence[list[str]]) -> bool:
    """Whether numbers run as years or wavelengths do, and are unlike their columns."""
    try:
        heads = [float(first[j].replace(",", ".")) for j in numbers]
        columns = [[float(cell.replace(",", ".")) for cell in below[j]] for j in numbers]
    except ValueError:
        return False

    def beyond(ranges: float) -> bool:
        ends = ((min(c), max(c), ranges * (max(c) - min(c))) for c in columns)
        outside = (not a - r <= h <= b + r for h, (a, b, r) in zip(heads, ends, strict=True))
        return len(columns[0]) > 2 and all(outside)

    steps = {round(b - a, 9) for a, b in pairwise(heads)}
    if steps and min(steps) <= 0 <= max(steps):
        return False
    digits, even = all(first[j].isdigit() for j in numbers), len(heads) > 2 and len(steps) == 1
    years = digits and all(1800 <= head <= 2200 for head in heads)
    if years and not any(all(1000 <= value <= 3000 for value in c) for c in columns):
        return bool(steps) or beyond(0)
    fractions = not any(value.is_integer() for column in columns for value in column[:3])
    many = len(columns[0]) > 9
    return (bool(steps) and beyond(3)) or (
        even and ((digits and fractions) or (many and beyond(0)))
    )


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_gap(cell: str) -> bool:
    return cell.lower() in MISSING


def _is_value(cell: str) -> bool:
    return _is_number(cell) or _is_gap(cell)

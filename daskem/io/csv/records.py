"""Read a text file row by row in Python, which is slow but gives line numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskem.io.csv.cells import MISSING_NUMBERS
from daskem.io.paths import FilePath

_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,'\xa0\u202f]*([eE][+-]?\d+)?|[+-]?inf|true|false", re.I)


@dataclass(frozen=True)
class TextRow:
    """One row of a text file. It spans several lines if a quoted cell holds a line end."""

    first_line: int  # counted from 1
    last_line: int
    cells: list[str]  # without the spaces around them


@contextmanager
def open_bytes(path: FilePath) -> Iterator[Any]:
    """Open a file in binary mode, and decompress it as its suffix says."""
    is_zstd = path.suffix == ".zst"  # which Arrow has built in, and fsspec has not
    with path.open(compression=None if is_zstd else "infer") as file:
        yield pa.CompressedInputStream(file, "zstd") if is_zstd else file


@contextmanager
def open_lines(path: FilePath, encoding: str) -> Iterator[Iterator[str]]:
    """Open a file as an iterator over its lines, with their ends and without byte-order marks."""
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        yield (line.removeprefix("\ufeff") for line in text)


def parse_records(
    lines: Iterable[str], separator: str, *, n_above: int = 0, width: int | None = None
) -> Iterator[TextRow]:
    """Yield the rows in some lines of a file, which has `n_above` more lines above them.

    A row without any text is skipped, unless it has `width` cells.
    """
    reader = csv.reader(lines, delimiter=separator)
    last_line = n_above
    for raw_cells in reader:
        first_line = last_line + 1
        last_line = n_above + reader.line_num
        cells = [cell.strip() for cell in raw_cells]
        is_blank_line = len(raw_cells) == 1 and raw_cells[0].isspace()
        if any(cells) or (len(cells) == width and not is_blank_line):
            yield TextRow(first_line, last_line, cells)


def usual_count(counts: Sequence[int]) -> int:
    """Return the most common of a count for each row. Later rows win a tie over titles."""
    return Counter(reversed(counts)).most_common(1)[0][0]


def is_number(cell: str) -> bool:
    """Return whether a cell is a number with either decimal mark, or true or false."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Return whether a cell is empty, or one of the usual spellings of a missing number."""
    return cell.lower() in MISSING_NUMBERS


def is_value(cell: str) -> bool:
    """Return whether a cell could stand in a column of numbers, as a number or a missing one."""
    return is_number(cell) or is_missing(cell)

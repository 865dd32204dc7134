"""Split a file's first lines into cells in Python, which takes rows of any width."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from daskem.io.csv.cells import MISSING_NUMBERS

_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,'\xa0\u202f]*([eE][+-]?\d+)?|[+-]?inf|true|false", re.I)


@dataclass(frozen=True)
class TextRow:
    """One row of a text file. It spans several lines if a quoted cell holds a line end."""

    first_line: int  # counted from 1
    last_line: int
    cells: list[str]  # without the spaces around them


def parse_records(lines: Iterable[str], separator: str, *, n_above: int = 0) -> Iterator[TextRow]:
    """Yield the rows with any text in some lines of a file, which has `n_above` more above."""
    reader = csv.reader(lines, delimiter=separator)
    last_line = n_above
    for raw_cells in reader:
        first_line = last_line + 1
        last_line = n_above + reader.line_num
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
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

"""Infer whether the first row of a table holds the names of its columns."""

import re
from collections.abc import Sequence
from itertools import pairwise

from daskem.io.csv.layout.records import is_missing, is_number, is_value


def is_quoted_header(lines: Sequence[str], separator: str) -> bool:
    """Return whether the first line quotes every cell without need, and the next has a bare number.

    That is how daskem and R write names such as 2019 above rows of numbers.
    """
    first, *rest = (line.strip().split(separator) for line in lines[:2])
    is_quoted = all(re.fullmatch(r'"[^",]*"', cell) for cell in first)
    return is_quoted and any(is_number(cell) for cells in rest for cell in cells)


def is_header(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool | None:
    """Return whether a row names the columns of the rows below, or None if it is unclear."""
    columns = [[c for c in cells if not is_missing(c)] for cells in zip(*body, strict=True)]
    numeric = find_number_columns(body)
    if not numeric:
        all_recur = columns and all(first[j] in cells for j, cells in enumerate(columns))
        return None if all_recur else not all(map(is_value, first))

    # Only the cells above columns of numbers can tell a name from a value.
    under_numbers = [j for j in numeric if is_number(first[j])]
    n_names = sum(1 for j in numeric if not is_value(first[j]))
    if n_names > len(under_numbers):
        return True
    if not under_numbers:  # all those cells are empty or missing
        if any(is_missing(cell) for cell in first if cell):
            return False
        return True if numeric == [0] else None  # an index has no heading

    headings = [first[j] for j in under_numbers]
    number_columns = [columns[j] for j in under_numbers]
    if headings == [str(i) for i in range(len(headings))]:  # as pandas heads a bare array
        # A row of small integers may count 0, 1, 2 by chance.
        are_integers = all(cell.lstrip("-").isdigit() for cells in number_columns for cell in cells)
        if len(headings) > 3 or (len(headings) > 1 and (not are_integers or not first[0])):
            return True
        return False if len(numeric) == 1 and not all(map(is_value, first)) else None
    return None if n_names or _are_numeric_names(headings, number_columns) else False


def find_number_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the positions of the columns that have values, of which at least half are numbers."""
    columns = ([c for c in cells if not is_missing(c)] for cells in zip(*rows, strict=True))
    return [
        j
        for j, cells in enumerate(columns)
        if cells and 2 * sum(map(is_number, cells)) >= len(cells)
    ]


def _are_numeric_names(headings: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """Return whether numbers run as years or wavelengths do, and are unlike the columns below."""
    try:
        numbers = _to_floats(headings)
        values = [_to_floats(cells) for cells in columns]
    except ValueError:
        return False
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    if steps and min(steps) <= 0 <= max(steps):  # they neither rise nor fall throughout
        return False
    are_integers = all(heading.isdigit() for heading in headings)
    are_years = are_integers and all(1800 <= number <= 2200 for number in numbers)
    has_column_of_years = any(all(1000 <= value <= 3000 for value in column) for column in values)
    if are_years and not has_column_of_years:
        return bool(steps) or _are_outside_columns(numbers, values, margin=0)
    if steps and _are_outside_columns(numbers, values, margin=3):
        return True
    is_evenly_spaced = len(numbers) > 2 and len(steps) == 1
    if not is_evenly_spaced:
        return False
    has_only_fractions = not any(value.is_integer() for column in values for value in column[:3])
    if are_integers and has_only_fractions:
        return True
    return len(values[0]) >= 10 and _are_outside_columns(numbers, values, margin=0)


def _are_outside_columns(
    numbers: Sequence[float], columns: Sequence[Sequence[float]], margin: float
) -> bool:
    """Return whether each number lies outside its column's range, by over `margin` such ranges."""
    if len(columns[0]) < 3:
        return False
    for number, column in zip(numbers, columns, strict=True):
        distance = margin * (max(column) - min(column))
        if min(column) - distance <= number <= max(column) + distance:
            return False
    return True


def _to_floats(cells: Sequence[str]) -> list[float]:
    """Parse cells that may have decimal commas. Raise ValueError if one is no number."""
    return [float(cell.replace(",", ".")) for cell in cells]

"""Infer the separator of a text file from its first lines."""

import re
from collections.abc import Sequence

from daskem.io.csv.layout.records import is_number, parse_records, usual_count

_SEPARATORS = "\t;|, "  # the comma comes late, since it can also be a decimal mark
_MAX_SNIFFED_CHARACTERS = 20_000  # CleverCSV takes about a second for a megabyte
_NUMBER_WITH_COMMAS = re.compile(r"[+−-]?((\d{1,3}(\.\d{3})+|\d*),\d+|\d{1,3}(,\d{3})+\.\d+)")


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Return the separator of these lines. CleverCSV chooses if several would split them."""
    unquoted = [_without_quoted_separators(line) for line in lines]
    has_quoted_separators = unquoted != list(lines)
    rows_by_separator = {}
    for separator in _SEPARATORS:
        if not any(separator in line for line in unquoted):
            continue
        rows = [record.cells for record in parse_records(unquoted, separator)]
        if not rows or usual_count([len(cells) for cells in rows]) == 1:
            continue
        is_space_in_text = separator == " " and not all(map(is_number, rows[-1][1:]))
        has_header = _have_equal_widths(rows) and not any(map(is_number, rows[0]))
        is_decimal_mark = separator == decimal and not has_quoted_separators and not has_header
        if not is_space_in_text and not is_decimal_mark:
            rows_by_separator[separator] = rows
    # CleverCSV takes decimal commas for separators if the header has commas too.
    others = rows_by_separator.keys() & {"\t", ";", "|"}
    if any(_has_commas_only_within_cells(rows_by_separator[other]) for other in others):
        rows_by_separator.pop(",", None)

    candidates = list(rows_by_separator)
    if not candidates:
        return ";"  # there is one column, in which a comma is a decimal mark
    return candidates[0] if len(candidates) == 1 else _sniff(lines, candidates)


def _sniff(lines: Sequence[str], candidates: list[str]) -> str:
    """Return the separator that CleverCSV finds in the last lines, or else the first candidate."""
    from clevercsv import Sniffer

    n_lines = max(_MAX_SNIFFED_CHARACTERS * len(lines) // sum(map(len, lines)), 3)
    dialect = Sniffer().sniff("".join(lines[-n_lines:]), candidates)
    return dialect.delimiter if dialect and dialect.delimiter in candidates else candidates[0]


def _without_quoted_separators(line: str) -> str:
    """Return a line without the possible separators that stand between double quotes."""
    return re.sub(r'"[^"]*"', lambda quoted: re.sub(f"[{_SEPARATORS}]", "", quoted[0]), line)


def _have_equal_widths(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether all rows have the same number of cells."""
    return len(set(map(len, rows))) == 1


def _has_commas_only_within_cells(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether rows are evenly split, and the last has commas only in numbers and prose."""
    with_commas = [cell for cell in rows[-1] if "," in cell and ", " not in cell]
    return _have_equal_widths(rows) and all(map(_NUMBER_WITH_COMMAS.fullmatch, with_commas))

"""Convert one column's cells, an Arrow array of text, to numbers under either decimal mark."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.arrow_arrays import set_null

#: What stands for a missing value among numbers, in any letter case.
MISSING_NUMBERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "nan", "-nan", "null", "\\n", "none"),
    *("nil", "missing", "?", ".", "-", "--"),
)
#: What stands for a missing value among levels, where "None" or "?" may well be a level.
MISSING_LEVELS = "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"
#: How text starts that a spreadsheet would run as a formula, or that already looks escaped.
FORMULA_PATTERN = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"

_N_PROBED_CELLS = 64  # are tried first, so that a column of another type fails quickly
_MIN_DISTINCT_INTEGERS = 3  # fewer may be a 0 and a code for missing, among decimals
_AMOUNT_PATTERN = r"^[^\pL\d]{0,3}\d[\d.,' \x{a0}\x{202f}]*[^\d]{0,6}$"  # such as $5 or 12 kg
_DATE_PATTERN = r"^\d+\.\d\d?\.\d"
#: For each decimal mark, the characters that may group thousands.
_GROUP_MARKS = {".": ",' \xa0\u202f", ",": ".' \xa0\u202f"}


def set_missing_to_null(cells: Any, na_values: Sequence[str]) -> Any:
    """Return the cells with null for `na_values` and the usual spellings of a missing number."""
    missing = pa.array([*MISSING_NUMBERS, *(value.lower() for value in na_values)])
    return set_null(cells, pc.is_in(pc.ascii_lower(cells), missing))


def unescape_formulas(cells: Any) -> Any:
    """Remove the apostrophe that keeps text such as -low from being run as a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({FORMULA_PATTERN})", r"\1")


def parse_integers(cells: Any) -> Any:
    """Return the cells as integers if those spell the very same text, and otherwise None."""
    try:
        cells.slice(0, _N_PROBED_CELLS).cast(pa.int64())
        numbers = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(pa.string()).equals(cells) else None


def parse_booleans(cells: Any) -> Any:
    """Return the cells as booleans if all are such, and otherwise None."""
    try:
        return cells.cast(pa.bool_())
    except pa.ArrowInvalid:
        return None


def parse_floats(cells: Any, decimal: str) -> Any:
    """Return the cells as floats if all are numbers with this decimal mark, and otherwise None."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    for part in (cells[:_N_PROBED_CELLS], cells):
        if not pc.all(flag_numbers(part, decimal), min_count=0).as_py():
            return None
    text = pc.replace_substring_regex(cells, f"[{_GROUP_MARKS[decimal]}]", "")
    text = pc.replace_substring(text, ",", ".")
    text = pc.replace_substring(text, "−", "-")
    return text.cast(pa.float64())


def flag_numbers(cells: Any, decimal: str) -> Any:
    """Return a mask of the cells that are numbers with this decimal mark, grouped or not."""
    integer = rf"(\d+|[1-9]\d{{0,2}}([{_GROUP_MARKS[decimal]}]\d{{3}})+)"
    number = rf"^[+−-]?(({integer}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    return pc.match_substring_regex(cells, number, ignore_case=True)


def are_digits(cells: Any) -> bool:
    """Return whether all cells are digits, as in a code that would lose a leading 0 as a number."""
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py())


def has_points(cells: Any) -> bool:
    """Return whether any cell holds a point."""
    return bool(pc.any(pc.match_substring(cells, ".")).as_py())


def has_points_among_integers(cells: Any) -> bool:
    """Return whether cells such as 1.230 stand among several such as 987, as thousands do."""
    integers = cells.filter(pc.invert(pc.match_substring(cells, ".")))
    return has_points(cells) and len(pc.unique(integers)) >= _MIN_DISTINCT_INTEGERS


def are_damaged_numbers(cells: Any) -> bool:
    """Return whether text is more likely a column of numbers with faults than a column of words."""
    is_amount = pc.and_not(
        pc.match_substring_regex(cells, _AMOUNT_PATTERN),
        pc.match_substring_regex(cells, _DATE_PATTERN),
    )
    share = pc.mean(is_amount.cast(pa.int8())).as_py() or 0
    return share > 0.5 or any(pc.any(flag_numbers(cells, decimal)).as_py() for decimal in ".,")

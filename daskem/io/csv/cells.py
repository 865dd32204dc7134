"""Convert one column's cells, an Arrow array of text, to numbers under either decimal mark."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.arrow_arrays import set_null

#: What stands for a missing value among numbers, in any letter case.
MISSING_NUMBERS = {
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "nan", "-nan", "null", "\\n", "none"),
    *("nil", "missing", "?", ".", "-", "--"),
}
#: What stands for a missing value among levels, where "None" or "?" may well be a level.
MISSING_LEVELS = "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"
#: The characters that may stand between a number's whole part and its fraction.
DECIMAL_MARKS = ".", ","
#: How text starts that a spreadsheet would run as a formula, or that already looks escaped.
FORMULA_PATTERN = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"

#: Arrow is slow to refuse a whole column of another type, so this many cells are tried first.
N_PROBED_CELLS = 16

_AMOUNT_PATTERN = r"^[^\pL\d]{0,3}\d[\d.,' \x{a0}\x{202f}]*[^\d]{0,6}$"
_DATE_PATTERN = r"^\d+\.\d\d?\.\d"
#: For each decimal mark, the characters that may group thousands.
_GROUP_MARKS = {".": ",' \xa0\u202f", ",": ".' \xa0\u202f"}


def set_missing_to_null(cells: Any, na_values: Sequence[str]) -> Any:
    """Return the cells with null for `na_values` and the usual spellings of a missing number."""
    if not any(value[-1:].isdigit() for value in na_values) and _all_end_in_digits(cells):
        return cells
    missing = pa.array([*MISSING_NUMBERS, *(value.lower() for value in na_values)])
    is_missing = pc.is_in(pc.ascii_lower(cells), missing)
    return set_null(cells, is_missing) if is_missing.true_count else cells


def unescape_formulas(cells: Any) -> Any:
    """Remove the apostrophe that keeps text such as -low from being run as a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({FORMULA_PATTERN})", r"\1")


def parse_integers(cells: Any) -> Any:
    """Return the cells as integers if those spell the very same text, and otherwise None."""
    try:
        cells.slice(0, N_PROBED_CELLS).cast(pa.int64())
        numbers = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(pa.string()).equals(cells) else None


def parse_booleans(cells: Any) -> Any:
    """Return the cells as booleans if all are such, and otherwise None."""
    try:
        cells.slice(0, N_PROBED_CELLS).cast(pa.bool_())
        return cells.cast(pa.bool_())
    except pa.ArrowInvalid:
        return None


def parse_floats(cells: Any, decimal: str) -> Any:
    """Return the cells as floats if all are numbers with this decimal mark, and otherwise None."""
    number = re.compile(_number_pattern(decimal), re.ASCII | re.IGNORECASE)
    if not all(map(number.fullmatch, filter(None, cells[:N_PROBED_CELLS].to_pylist()))):
        return None
    with suppress(pa.ArrowInvalid):  # most files group no thousands, and need no pattern
        if decimal == ".":
            return cells.cast(pa.float64())
        if not has_character(cells, "."):
            return pc.replace_substring(cells, ",", ".").cast(pa.float64())
    if flag_numbers(cells, decimal).false_count:
        return None
    text = pc.replace_substring_regex(cells, f"[{_GROUP_MARKS[decimal]}]", "")
    text = pc.replace_substring(text, ",", ".")
    text = pc.replace_substring(text, "−", "-")
    return text.cast(pa.float64())


def coerce_to_floats(cells: Any, decimal: str) -> Any:
    """Return the cells as floats, with infinity for each that is no number under this mark."""
    numbers = parse_floats(cells, decimal)
    if numbers is not None:
        return numbers
    is_invalid = pc.invert(flag_numbers(cells, decimal)).fill_null(False)
    return pc.if_else(is_invalid, float("inf"), parse_floats(set_null(cells, is_invalid), decimal))


def flag_numbers(cells: Any, decimal: str) -> Any:
    """Return a mask of the cells that are numbers with this decimal mark, grouped or not."""
    return pc.match_substring_regex(cells, _number_pattern(decimal), ignore_case=True)


def flag_amounts(cells: Any) -> Any:
    """Return a mask of the cells that hold a number with a unit or a fault, such as $5 or 12 kg."""
    return pc.and_not(
        pc.match_substring_regex(cells, _AMOUNT_PATTERN),
        pc.match_substring_regex(cells, _DATE_PATTERN),
    )


def are_spelled_by(cells: Any, floats: Any) -> bool:
    """Return whether the floats give the cells' text back, as for 1.5 and 2.0 but not for 1.10."""
    for part in (slice(N_PROBED_CELLS), slice(None)):
        spelled = floats[part].cast(pa.string())
        differs = pc.not_equal(spelled, cells[part])
        if differs.true_count:
            spelled = spelled.filter(differs)
            given = pc.ascii_lower(cells[part].filter(differs))
            with_point = pc.binary_join_element_wise(spelled, ".0", "")
            if pc.or_(pc.equal(given, spelled), pc.equal(given, with_point)).false_count:
                return False
    return True


def are_digits(cells: Any) -> bool:
    """Return whether all cells are digits, as in a code that would lose a leading 0 as a number."""
    return not any(
        pc.ascii_is_decimal(part).false_count for part in (cells[:N_PROBED_CELLS], cells)
    )


def has_character(cells: Any, character: str) -> bool:
    """Return whether any cell holds a character."""
    return bool(pc.match_substring(cells, character).true_count)


def _all_end_in_digits(cells: Any) -> bool:
    """Return whether each cell ends in a digit. Arrow's own functions take ten times as long."""
    if cells.null_count or not len(cells):
        return False
    _, offsets, text = cells.buffers()
    offsets = np.frombuffer(offsets, np.int32, count=cells.offset + len(cells) + 1)[cells.offset :]
    if (offsets[1:] == offsets[:-1]).any():
        return False
    last_bytes = np.frombuffer(text, np.uint8).take(offsets[1:] - 1)
    return bool(ord("0") <= last_bytes.min() and last_bytes.max() <= ord("9"))


def _number_pattern(decimal: str) -> str:
    """Return the pattern of a number with this decimal mark. It covers all that Arrow converts."""
    integer = rf"(\d+|[1-9]\d{{0,2}}([{_GROUP_MARKS[decimal]}]\d{{3}})+)"
    finite = rf"({integer}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?"
    return rf"^[+−-]?({finite}|inf|infinity|nan(\(\w*\))?)$"

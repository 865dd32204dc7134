"""From the text of one column's cells to numbers, under either decimal mark."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.columns import blanked

#: Among numbers, in any letter case.
MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "nan", "-nan", "null", "\\n", "none"),
    *("nil", "missing", "?", ".", "-", "--"),
)
#: Among levels, where "None" or "?" may well be one.
MISSING_LEVELS = "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"
#: How text starts that a spreadsheet would run as a formula, or that already looks escaped.
FORMULA = r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"

_MIN_WHOLE_NUMBERS = 3  # fewer may be a 0 and a code for missing, among decimals
_SPACES = "' \xa0\u202f"
_AMOUNT = r"^[^\pL\d]{0,3}\d[\d.,' \x{a0}\x{202f}]*[^\d]{0,6}$"  # such as $5 or 12 kg
_DATE = r"^\d+\.\d\d?\.\d"


def without_missing(cells: Any, na_values: Sequence[str]) -> Any:
    gaps = pa.array([*MISSING, *(value.lower() for value in na_values)])
    return blanked(cells, pc.is_in(pc.ascii_lower(cells), gaps))


def unescaped(cells: Any) -> Any:
    """Remove the apostrophe that keeps text such as -low from being run as a formula."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")


def mixes_groups_and_whole_numbers(cells: Any) -> bool:
    """Whether cells such as 1.230 stand among several such as 987, as in grouped thousands."""
    dotted = pc.match_substring(cells, ".")
    whole = pc.unique(cells.filter(pc.invert(dotted)))
    return bool(pc.any(dotted).as_py()) and len(whole) >= _MIN_WHOLE_NUMBERS


def as_whole(cells: Any) -> Any:
    """Return integers if they spell the very same text, or else None."""
    with suppress(pa.ArrowInvalid):
        numbers = cells.slice(0, 64).cast(pa.int64()) and cells.cast(pa.int64())
        return numbers if numbers.cast(pa.string()).equals(cells) else None
    return None


def are_numerals(cells: Any) -> bool:
    """Whether all are digits, as in a code that would lose a leading zero as a number."""
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py())


def as_truths(cells: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.bool_())
    return None


def as_floats(cells: Any, mark: str) -> Any:
    """Return the numbers if all cells are such with this decimal mark, or else None."""
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return cells.cast(pa.float64())
    if not all(pc.all(spell_numbers(c, mark), min_count=0).as_py() for c in (cells[:64], cells)):
        return None
    bare = pc.replace_substring_regex(cells, f"[{_other(mark)}{_SPACES}]", "")
    return pc.replace_substring(pc.replace_substring(bare, ",", "."), "−", "-").cast(pa.float64())


def spell_numbers(cells: Any, mark: str) -> Any:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_other(mark)}{_SPACES}]\d{{3}})+)"
    number = rf"^[+−-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    return pc.match_substring_regex(cells, number, ignore_case=True)


def look_numeric(cells: Any) -> bool:
    """Whether text is more likely a spoilt column of numbers than a column of words."""
    likely = pc.and_not(*(pc.match_substring_regex(cells, form) for form in (_AMOUNT, _DATE)))
    amounts = pc.mean(likely.cast(pa.int8())).as_py() or 0
    return amounts > 0.5 or any(pc.any(spell_numbers(cells, mark)).as_py() for mark in ".,")


def _other(mark: str) -> str:
    return "," if mark == "." else "."

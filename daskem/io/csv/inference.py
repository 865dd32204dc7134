"""Infer the types of a text file's columns, and convert them, while its blocks go by once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.arrow_arrays import set_null
from daskem.io.csv.cells import (
    are_damaged_numbers,
    are_digits,
    flag_numbers,
    has_points,
    has_points_among_integers,
    parse_booleans,
    parse_floats,
    parse_integers,
    set_missing_to_null,
    unescape_formulas,
)
from daskem.io.csv.options import TextOptions

# A spreadsheet saves a date without a format as its day number. These are the years 1990 to 2049.
_DAY_NUMBERS = range(32874, 54789)
_DATE_NAME = re.compile(r"day|tag|(?!.*to[ _]?date)(.*[ _])?(date|datum|fecha)", re.I)


class CellType(Enum):
    """What the cells of one column are, within one block."""

    EMPTY = auto()
    INTEGER = auto()
    DIGITS = auto()  # such as 007, which no integer spells
    FLOAT = auto()
    BOOLEAN = auto()
    TEXT = auto()


@dataclass
class ColumnEvidence:
    """What the blocks so far have shown of one column."""

    cell_types: set[CellType] = field(default_factory=set)  # never EMPTY
    has_damaged_numbers: bool = False  # its text looks like numbers with faults
    lost_spelling: bool = False  # some of its text was taken for numbers or missing values
    may_be_dates: bool = True  # it is named like a date, and all its values are day numbers
    describe_first_text: Callable[[], str] | None = None  # lazy, since it reads the file again

    @property
    def arrow_type(self) -> pa.DataType:
        """The type that holds the column's values in all blocks."""
        types = self.cell_types
        if CellType.TEXT in types or (CellType.DIGITS in types and CellType.FLOAT not in types):
            return pa.string()
        if types == {CellType.INTEGER}:
            return pa.int64()
        return pa.bool_() if types == {CellType.BOOLEAN} else pa.float64()

    @property
    def is_dates(self) -> bool:
        """Whether the column holds a spreadsheet's dates."""
        return self.may_be_dates and bool(self.cell_types)

    def type_error(self) -> str:
        """Return the message for a column that some text keeps from being numbers, or else ""."""
        if self.describe_first_text and (self.has_damaged_numbers or len(self.cell_types) > 1):
            return self.describe_first_text()
        return ""


@dataclass(frozen=True)
class _TypedCells:
    """One column of one block, with its type and its converted values."""

    type: CellType
    values: Any


class TypeInference:
    """Converts the blocks of one file in turn, and adds what they show to each column's `evidence`.

    `describe_cell(field, row, text)` returns the message for a cell that is no number.
    `earlier_decimal` is the decimal mark that an earlier file proved to have, if any.
    """

    def __init__(
        self,
        options: TextOptions,
        evidence: defaultdict[str, ColumnEvidence],
        *,
        describe_cell: Callable[[str, int, str], str],
        has_semicolons: bool,
        earlier_decimal: str | None,
    ) -> None:
        self.decimal = options.decimal  # None until a block shows it
        self._na_values = options.na_values
        self._text_fields = {name.casefold() for name in options.text}
        self._evidence = evidence
        self._describe_cell = describe_cell
        self._has_semicolons = has_semicolons
        self._earlier_decimal = earlier_decimal
        self._n_rows = 0

    def convert(self, block: pa.Table) -> pa.Table:
        """Return a block of text with each column in the type that its cells allow."""
        raw = dict(zip(block.column_names, block.combine_chunks().columns, strict=True))
        typed = {}
        undecided = {}
        for name, raw_cells in raw.items():
            cells = set_missing_to_null(raw_cells, self._na_values)
            if converted := self._convert_without_decimal(name, cells):
                typed[name] = converted
            else:
                undecided[name] = cells
        self.decimal = self.decimal or self._find_decimal(undecided.values())
        for name, cells in undecided.items():
            typed[name] = self._convert_with_decimal(name, cells)

        columns = {}
        for name, raw_cells in raw.items():
            self._add_evidence(name, typed[name], raw_cells)
            if typed[name].type is CellType.TEXT:  # in which a key such as NA stays as it is
                columns[name] = unescape_formulas(set_null(raw_cells, pc.equal(raw_cells, "")))
            else:
                columns[name] = typed[name].values
        self._n_rows += len(block)
        return pa.table(columns)

    def _convert_without_decimal(self, name: str, cells: Any) -> _TypedCells | None:
        """Convert a column whose type does not depend on the decimal mark, or else return None."""
        if name.casefold() in self._text_fields:
            return _TypedCells(CellType.TEXT, cells)
        if cells.null_count == len(cells):
            return _TypedCells(CellType.EMPTY, cells)
        integers = parse_integers(cells)
        if integers is not None:
            return _TypedCells(CellType.INTEGER, integers)
        if are_digits(cells):
            return _TypedCells(CellType.DIGITS, cells)
        booleans = parse_booleans(cells)
        return None if booleans is None else _TypedCells(CellType.BOOLEAN, booleans)

    def _find_decimal(self, columns: Iterable[Any]) -> str | None:
        """Return the decimal mark that most columns need, or None if they do not show it."""
        votes = []
        ambiguous = []  # columns of cells such as 1,234 or 1.234, which suit either mark
        for cells in columns:
            marks = [mark for mark in ".," if parse_floats(cells, mark) is not None]
            if len(marks) == 2:
                ambiguous.append(cells)
            else:
                votes += marks
        if votes:
            return "," if votes.count(",") > votes.count(".") else "."
        if not ambiguous:
            return None
        if self._earlier_decimal:
            return self._earlier_decimal
        # A point is a decimal mark, unless the file shows signs of grouping thousands with it.
        may_group = self._has_semicolons or any(map(has_points_among_integers, ambiguous))
        return "." if any(map(has_points, ambiguous)) and not may_group else None

    def _convert_with_decimal(self, name: str, cells: Any) -> _TypedCells:
        """Convert a column to floats. If that fails, keep it as text and note the cell at fault."""
        decimal = self.decimal or "."
        numbers = parse_floats(cells, decimal)
        first_ambiguous = -1
        if numbers is not None and self.decimal is None:
            first_ambiguous = pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py()
        if numbers is not None and first_ambiguous < 0:
            return _TypedCells(CellType.FLOAT, numbers)
        evidence = self._evidence[name]
        evidence.has_damaged_numbers = evidence.has_damaged_numbers or are_damaged_numbers(cells)
        if evidence.describe_first_text is None:
            position = first_ambiguous
            if numbers is None:
                position = pc.index(flag_numbers(cells, decimal), False).as_py()
            row = self._n_rows + position
            text = cells[position].as_py()
            evidence.describe_first_text = partial(self._describe_cell, name, row, text)
        return _TypedCells(CellType.TEXT, cells)

    def _add_evidence(self, name: str, typed: _TypedCells, raw_cells: Any) -> None:
        """Record the type of a block's column, and whether converting it lost any spelling."""
        evidence = self._evidence[name]
        if typed.type is not CellType.EMPTY:
            evidence.cell_types.add(typed.type)
            if not (_DATE_NAME.fullmatch(name) and _are_day_numbers(typed)):
                evidence.may_be_dates = False
        if typed.type in (CellType.FLOAT, CellType.BOOLEAN):
            evidence.lost_spelling = True
        elif typed.type is not CellType.TEXT and typed.values.null_count:
            n_empty = pc.sum(pc.equal(raw_cells, "")).as_py()
            evidence.lost_spelling |= typed.values.null_count > n_empty


def _are_day_numbers(typed: _TypedCells) -> bool:
    """Return whether all values are numbers that a spreadsheet would give to recent dates."""
    if typed.type not in (CellType.INTEGER, CellType.FLOAT):
        return False
    extremes = pc.min_max(typed.values).as_py()
    return bool(_DAY_NUMBERS.start <= extremes["min"] <= extremes["max"] < _DAY_NUMBERS.stop)

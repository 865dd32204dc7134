"""Find the first cell that keeps a column from being numbers, and say what to do about it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from daskem.io.csv.cells import flag_numbers, set_missing_to_null
from daskem.io.csv.evidence import Trait
from daskem.io.csv.inference import MARKED, faulty_traits
from daskem.io.csv.pieces import PieceRows, read_pieces
from daskem.io.csv.scan.scanned_file import PlacedScan, ScannedFile
from daskem.io.csv.text_file import TextFile, read_with_retries


@dataclass(frozen=True, kw_only=True)
class FaultyColumn:
    """A column that has a faulty cell within some range."""

    name: str
    position: int  # in the file
    is_ambiguous: bool  # its only fault is that the decimal mark is unknown


@dataclass(frozen=True, kw_only=True)
class FaultSearch:
    """The search of one range for the first faulty cell of some columns."""

    file: TextFile
    placed: PlacedScan
    decimal: str | None
    columns: Mapping[int, FaultyColumn]  # by position in the table

    def describe_faults(self) -> dict[int, str]:
        """Return the message for each column, by its position in the table."""
        return read_with_retries(self.file.source, self._search)

    def _search(self) -> dict[int, str]:
        """Read the range until each column has its message."""
        messages: dict[int, str] = {}
        scan = self.placed.scan
        n_rows = 0
        first_line = self.placed.first_line
        for piece in read_pieces(self.file, scan.start, scan.stop, first_line=first_line):
            rows = piece.parse(range(self.file.width))
            rows = rows.with_empty_rows(self.placed.summary_rows, first_row=n_rows)
            for j in self.columns.keys() - messages.keys():
                column = self.columns[j]
                row = pc.index(self._flag_faults(rows, column), True).as_py()
                if row >= 0:
                    line = piece.line_of(rows.records[row])
                    messages[j] = self._describe(column, rows, row=row, line=line)
            if len(messages) == len(self.columns):
                break
            n_rows += len(rows)
        return messages

    def _flag_faults(self, rows: PieceRows, column: FaultyColumn) -> Any:
        """Return a mask of a column's faulty cells."""
        values = set_missing_to_null(rows.cells[column.position], self.file.na_values)
        if column.is_ambiguous:
            return pc.match_substring_regex(values, "[.,]")
        return pc.invert(flag_numbers(values, self.decimal or "."))

    def _describe(self, column: FaultyColumn, rows: PieceRows, *, row: int, line: int) -> str:
        """Return the message for a cell that is no number, with its line and the likely remedy."""
        text = rows.cells[column.position][row].as_py()
        if re.fullmatch(r"[+-]?[\d.,]+", text):
            hint = "Say which --decimal mark the file has, '.' or ','"
        elif not any(cells[row].as_py()[-1:].isdigit() for cells in rows.cells.values()):
            hint = "Remove the line if it holds units or a heading"
        else:
            hint = "Correct it, name it as missing with --na"
        return (
            f"Column {column.name!r} of {self.file.label} holds {text!r} on line {line}, where a "
            f"plain number is needed. {hint}, --exclude the column, or if the column holds levels, "
            "name it in --text and give it the categorical family."
        )


def plan_fault_searches(
    scanned: ScannedFile, decimal: str | None, positions: Mapping[int, int]
) -> list[FaultSearch]:
    """Return the searches for the first faults that some columns have in a file.

    `positions` has each column's position in the file, by that in the table. A column without a
    fault here is in no search.
    """
    names = scanned.layout.distinct_names
    has_plain_fault = scanned.total.evidence.flag(faulty_traits(decimal or "."))
    remaining = dict(positions)
    searches = []
    for placed in scanned.placed_scans():
        columns = {}
        for j, position in remaining.items():
            is_ambiguous = decimal is None and not has_plain_fault[position]
            traits = MARKED if is_ambiguous else faulty_traits(decimal or ".")
            if Trait(int(placed.scan.evidence.traits[position])) & traits:
                columns[j] = FaultyColumn(
                    name=names[position], position=position, is_ambiguous=is_ambiguous
                )
        if columns:
            searches.append(
                FaultSearch(file=scanned.file, placed=placed, decimal=decimal, columns=columns)
            )
            remaining = {j: position for j, position in remaining.items() if j not in columns}
    return searches

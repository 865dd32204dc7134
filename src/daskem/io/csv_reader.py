"""Delimited text with a header line, as people and spreadsheets save it."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import pandas as pd
import pyarrow as pa

from daskem.errors import DataError
from daskem.kernels.arrays import Array

_SEPARATORS = "\t;|,"  # the comma last, since it can also be a decimal mark
_HEAD_LINES = 200
_GROUPED = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+"  # 1,234 can be read two ways


@dataclass(frozen=True)
class TextTable:
    path: Path
    names: list[str]
    cells: pd.DataFrame  # text, indexed by line number
    separator: str
    notes: list[str]  # on what was skipped

    def numbers(self, wanted: Sequence[str]) -> pd.DataFrame:
        """Convert the wanted columns. Any cell that is not a number is an error."""
        columns = {name: self._column(name) for name in wanted}
        comma = self.separator != "," and any(
            (cells.str.fullmatch(r"[+-]?\d*,\d+") & ~cells.str.fullmatch(_GROUPED)).any()
            for cells in columns.values()
        )
        return pd.DataFrame({name: self._parse(name, c, comma) for name, c in columns.items()})

    def _column(self, name: str) -> pd.Series:
        if name == "":
            raise DataError(
                f"Column {self.cells.columns[self.names.index('')] + 1} of {self.path} has no "
                "name; it may be a row index. Name it, remove it, or choose with --columns."
            )
        if (count := self.names.count(name)) > 1:
            raise DataError(f"{self.path} has {count} columns named {name!r}. Rename all but one.")
        return self.cells.iloc[:, self.names.index(name)]

    def _parse(self, name: str, cells: pd.Series, comma: bool) -> Array:
        # Beside decimal commas a point would group thousands, so it must not parse.
        text = cells.str.replace(".", "?").str.replace(",", ".") if comma else cells
        try:
            return pa.array(text, pa.string()).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            line = pd.to_numeric(text, errors="coerce").isna().idxmax()
        found = f"holds {cells[line]!r}" if cells[line] else "is empty"
        hint = " The header must be one line, with no units below." * int(line == cells.index[0])
        raise DataError(
            f"Column {name!r} of {self.path} {found} on line {line}, but a plain number such as "
            f"1234{',' if comma else '.'}5 is needed.{hint} Correct or remove that line, or leave "
            "the column out with --columns."
        )


def read_csv(path: Path) -> TextTable:
    """Return every cell as text, without titles, empty rows, and columns of nothing at all."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator, n_above = _layout(path, list(islice(file, _HEAD_LINES)))
        as_text = {"dtype": str, "na_filter": False, "skip_blank_lines": False}
        cells = pd.read_csv(path, sep=separator, header=None, skiprows=n_above, **as_text)
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise DataError(
            f"{path} is not a plain table ({str(error).strip()}). No line may have more cells "
            "than the header, and every quote must close."
        ) from None
    cells = cells.apply(lambda column: column.str.strip()).set_index(cells.index + n_above + 1)
    filled = cells != ""
    rows = filled.any(axis=1)
    notes = [f"Taking line {n_above + 1} of {path} as the header"] * (n_above > 0)
    if n_empty := int((~rows).sum()):
        notes.append(f"Skipping {n_empty} empty lines of {path}, from line {rows.idxmin()} on")
    cells = cells.loc[rows, filled.any()]
    names = cells.iloc[0].tolist()
    # pandas heads the columns of a bare array 0, 1, 2, ...
    numbered = len(names) > 1 and names == [str(i) for i in range(len(names))]
    if _are_numbers(names).all() and not numbered:
        raise DataError(
            f"Line {n_above + 1} of {path} holds only numbers ({', '.join(names[:3])}), so it may "
            "be a row and not a header. Put a line of column names above the rows."
        )
    return TextTable(path, names, cells.iloc[1:], separator, notes)


def _layout(path: Path, head: Sequence[str]) -> tuple[str, int]:
    """Return the separator, and how many lines stand above the header."""
    for separator in _SEPARATORS:
        rows = [[cell.strip() for cell in row] for row in csv.reader(head, delimiter=separator)]
        filled = {i: [cell for cell in row if cell] for i, row in enumerate(rows) if any(row)}
        if filled and (width := mode(len(rows[i]) for i in reversed(filled))) > 1:
            break
    if not filled:
        raise DataError(f"{path} is empty. It needs a header line and rows of numbers.")
    # A title is narrower than the table, or is one cell padded out. Only names can follow it.
    wide = (i for i, cells in filled.items() if len(rows[i]) >= width and len(cells) > 1)
    header = next(wide, min(filled))
    return separator, min(filled) if _are_numbers(filled[header]).any() else header


def _are_numbers(cells: Sequence[str]) -> pd.Series:
    return pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce").notna()

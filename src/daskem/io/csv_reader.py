"""Delimited text with a header line, as people and spreadsheets save it."""

import csv
from collections.abc import Mapping, Sequence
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
_MISSING = ["", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
_TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class TextTable:
    path: Path
    names: list[str]
    cells: pd.DataFrame  # text, indexed by line number
    separator: str
    notes: list[str]  # on what was skipped

    def typed(
        self, wanted: Sequence[str], may_be_text: Sequence[str], known: Mapping[str, bool]
    ) -> pd.DataFrame:
        """Convert the wanted columns. In most, a cell that is no number or gap is an error.

        `known` says of a model's categorical columns whether their levels are text.
        """
        columns = {
            name: (cells := self._column(name)).mask(cells.isin(_MISSING)) for name in wanted
        }
        comma = self.separator != "," and any(
            (cells.str.fullmatch(r"[+-]?\d*,\d+") & ~cells.str.fullmatch(_GROUPED)).any()
            for cells in columns.values()
        )
        for name, cells in columns.items():
            # As a number, a code such as 01234 would lose its zero.
            if known.get(name) or (name in may_be_text and cells.str.match(r"0\d").any()):
                continue
            try:
                columns[name] = self._parse(name, cells, comma)
            except DataError:
                if name in known:  # new levels among numbered ones
                    numbers = pd.to_numeric(cells, errors="coerce")
                    columns[name] = cells.astype(object).mask(numbers.notna(), numbers)
                elif name not in may_be_text:
                    raise
        return pd.DataFrame(columns).reset_index(drop=True)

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
        text = text.str.lower().replace(_TRUTHS) if text.str.len().max() <= 5 else text
        try:
            return pa.array(text, pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            bad = pd.to_numeric(text, errors="coerce").isna() & text.notna()
        line, hint = bad.idxmax(), "Correct or remove that line"
        if bad.mean() > 0.5:
            hint = "Give a column of text the categorical family, check the separator"
        elif not _are_numbers(self.cells.loc[line]).any():
            hint = "If it holds units or more of the header, remove that line"
        raise DataError(
            f"Column {name!r} of {self.path} holds {cells[line]!r} on line {line}, but a plain "
            f"number such as 1234{',' if comma else '.'}5 is needed. {hint}, or leave the column "
            "out with --columns."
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
    _check_widths(path, separator, n_above)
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
    if (
        (known := [n for n in names if n not in _MISSING])
        and _are_numbers(known).all()
        and not numbered
    ):
        raise DataError(
            f"Line {n_above + 1} of {path} holds only numbers ({', '.join(names[:3])}), so it may "
            "be a row and not a header. Put a line of column names above the rows."
        )
    return TextTable(path, names, cells.iloc[1:], separator, notes)


def _check_widths(path: Path, separator: str, n_above: int) -> None:
    """pandas pads a short line, and its last values would pass for missing ones."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = csv.reader(islice(file, n_above, None), delimiter=separator)
        width = max(j + 1 for j, name in enumerate(next(lines)) if name.strip())
        for cells in lines:
            if len(cells) < width and "".join(cells).strip():
                raise DataError(
                    f"Line {n_above + lines.line_num} of {path} has {len(cells)} cells, but the "
                    f"header has {width}. Complete it, with empty cells for missing values."
                )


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

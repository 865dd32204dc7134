"""Delimited text with a header line. What is not plainly that is refused, never guessed at."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from daskem.errors import DataError

_SEPARATORS = "\t;|,"


def read_csv(path: Path) -> pa.Table:
    """Return every cell as text. `numeric_columns` converts those that are wanted."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line = next((line for line in file if line.strip("\r\n")), "")
        separator = max(_SEPARATORS, key=lambda each: len(_cells(line, each)))
        names = _cells(line, separator)
        _check_header(path, [name.strip() for name in names])
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False),  # so that errors number their line
            pyarrow.csv.ParseOptions(
                delimiter=separator if len(names) > 1 else ",",
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (pa.ArrowInvalid, csv.Error) as error:
        raise DataError(
            f"{path} is not a plain table: {error}. It needs UTF-8 text with the column names on "
            "the first line, no title above them, and as many cells on every other line."
        ) from None
    return table.rename_columns([name.strip() for name in table.column_names])


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader(io.StringIO(line), delimiter=separator), [])


def _check_header(path: Path, names: Sequence[str]) -> None:
    if not names:
        raise DataError(f"{path} is empty. It needs a header line and rows of numbers.")
    # pandas heads the columns of a bare array 0, 1, 2, ...
    numbered = len(names) > 1 and list(names) == [str(i) for i in range(len(names))]
    if not numbered and pd.to_numeric(pd.Series(names), errors="coerce").notna().all():
        raise DataError(
            f"The first line of {path} holds only numbers ({', '.join(names[:3])}), so it may be "
            "a row and not a header. Put a line of column names above the rows."
        )
    if sum(map(bool, names)) <= 1 and len(names) > 2:
        raise DataError(
            f"The first line of {path} is a title or empty, not a header. Remove the lines above "
            "the column names."
        )


def numeric_columns(path: Path, table: pa.Table, wanted: Sequence[str]) -> pd.DataFrame:
    """Convert the wanted columns. Any cell that is not a number is an error."""
    counts = Counter(table.column_names)
    columns: dict[str, Any] = {}
    for name in wanted:
        if name == "":
            raise DataError(
                f"Column {table.column_names.index('') + 1} of {path} has no name; it may be a row "
                "index, or come from a trailing separator. Remove it, or choose with --columns."
            )
        if counts[name] > 1:
            raise DataError(
                f"{path} has {counts[name]} columns named {name!r}. Rename all but one."
            )
        cells = table[name].to_pandas().str.strip()
        try:
            columns[name] = pa.array(cells).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            row = int(pd.to_numeric(cells, errors="coerce").isna().argmax())
            found = f"holds {cells[row]!r}" if cells[row] else "is empty"
            raise DataError(
                f"Column {name!r} of {path} {found} in row {row + 1} below the header, but a plain "
                "number such as 1234.5 is needed. Correct or remove that row, or leave the column "
                "out with --columns."
            ) from None
    return pd.DataFrame(columns)

"""Blocks of a text file's rows, each parsed from its own bytes when it is read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.arrow_arrays import set_null
from daskem.io.columns import Fields
from daskem.io.csv.cells import (
    coerce_to_floats,
    parse_floats,
    set_missing_to_null,
    unescape_formulas,
)
from daskem.io.csv.inference import CellType
from daskem.io.csv.pieces import read_pieces
from daskem.io.csv.text_file import TextFile
from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class TextField:
    """A column of a text file, read as one type. Its name says both, so blocks need no schema."""

    position: int  # among the table's columns
    cell_type: CellType

    @classmethod
    def of(cls, name: str) -> Self:
        """Return the field of this name."""
        position, _, cell_type = name.partition(" as ")
        return cls(int(position), CellType(cell_type))

    @property
    def name(self) -> str:
        """The name by which a block is asked for the field, such as "3 as float"."""
        return f"{self.position} as {self.cell_type}"


@dataclass(frozen=True, kw_only=True)
class TextBlock:
    """Consecutive rows of a text file, which lie among the records of a range of its bytes."""

    file: TextFile
    start: int
    stop: int
    n_rows_above: int  # in those bytes, which belong to the block before
    n_rows: int
    decimal: str
    summary_rows: tuple[int, ...]  # counted from `start`; they are read as rows of empty cells
    #: Where each of the table's columns is in this file, if the file has another order.
    positions: Sequence[int] | None

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self.file.label

    def read(self, fields: Collection[str]) -> Fields:
        """Return the values of these fields. Raise if the file has changed."""
        with self.file.source.unchanged():
            return self.parse([TextField.of(name) for name in fields])

    def parse(self, fields: Sequence[TextField]) -> Fields:
        """Return the values of these fields, converted one piece of text at a time."""
        order = self.positions or range(self.file.width)
        positions = sorted({order[field.position] for field in fields})
        values: dict[TextField, list[Any]] = {field: [] for field in fields}
        first_row = 0
        for piece in read_pieces(self.file, self.start, self.stop, ends_at_stop=True):
            rows = piece.parse(positions).with_empty_rows(self.summary_rows, first_row)
            own_rows = slice(
                max(self.n_rows_above - first_row, 0),
                max(self.n_rows_above + self.n_rows - first_row, 0),
            )
            for field, arrays in values.items():
                cells = rows.cells[order[field.position]][own_rows]
                arrays.append(self._convert(cells, field.cell_type))
            first_row += len(rows)
        return {field.name: pa.chunked_array(arrays) for field, arrays in values.items()}

    def _convert(self, cells: Any, cell_type: CellType) -> Any:
        """Return cells of trimmed text as values of a type that the scan has found them to fit."""
        if cell_type is CellType.TEXT:  # in which a key such as NA stays as it is
            return unescape_formulas(set_null(cells, pc.equal(cells, "")))
        values = set_missing_to_null(cells, self.file.na_values)
        match cell_type:
            case CellType.INTEGER:
                return values.cast(pa.int64())
            case CellType.BOOLEAN:
                return values.cast(pa.bool_())
            case CellType.FLOAT:
                return parse_floats(values, self.decimal)
            case CellType.COERCED:
                return coerce_to_floats(values, self.decimal)
            case CellType.DIGITS:
                return values


@dataclass(frozen=True)
class RowIndex:
    """Where some of a file's rows start, so that a block need read little more than its own."""

    rows: Array  # (m,), ascending
    offsets: Array  # (m,): the offset in the file of a record at or just above each of those rows

    def __add__(self, other: Self) -> "RowIndex":
        """Join the index of the next rows, whose first entry takes the place of this one's last."""
        return RowIndex(
            rows=np.concatenate([self.rows[:-1], self.rows[-1] + other.rows]),
            offsets=np.concatenate([self.offsets[:-1], other.offsets]),
        )

"""Scan a range of a text file's bytes: count and index its rows, and gather their evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskem.core.tree import tree_sum
from daskem.errors import DataError
from daskem.io.csv.blocks import RowIndex
from daskem.io.csv.cells import DECIMAL_MARKS, unescape_formulas
from daskem.io.csv.evidence import Evidence, ExaminedCells, examine_cells
from daskem.io.csv.pieces import Piece, PieceRows, read_pieces
from daskem.io.csv.text_file import TextFile
from daskem.io.summary_rows.arithmetic import RowNames, moments_of_column
from daskem.io.summary_rows.search import MAX_FIRST_NAMES, first_summary_names
from daskem.kernels.arrays import Array

_INDEXED_ROWS_PER_BLOCK = 32  # so that a block reads about 3% more bytes than its rows have
# Any closing quote in this many bytes before a cut shows whether the cut lies in a quoted cell.
_LOOK_BACK_BYTES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class RangeScan:
    """What the scan has found in consecutive records. That of the next records can be added."""

    index: RowIndex  # its first and last entries are the start and the end of the records
    n_lines: int
    n_blank_lines: int
    n_empty_rows: int  # whose cells are all empty
    n_final_empty_rows: int  # those of them that no other row follows
    evidence: Evidence
    #: By decimal mark: the moments, (4, d), of the columns that are all numbers under it.
    moments: Mapping[str, Array]
    #: By the position of a column: its first cells that are named like summaries.
    first_names: Mapping[int, RowNames]

    @property
    def start(self) -> int:
        """The offset in the file of the first record."""
        return int(self.index.offsets[0])

    @property
    def stop(self) -> int:
        """The offset in the file at which the last record ends."""
        return int(self.index.offsets[-1])

    @property
    def n_rows(self) -> int:
        """The number of rows, empty ones too."""
        return int(self.index.rows[-1])

    def names_from(self, first_row: int) -> dict[int, RowNames]:
        """Return the `first_names`, with their rows counted so that the first is `first_row`."""
        return {
            j: {first_row + row: name for row, name in names.items()}
            for j, names in self.first_names.items()
        }

    def __add__(self, other: Self) -> "RangeScan":
        first_names = dict(self.first_names)
        for j, names in other.names_from(self.n_rows).items():
            joined = first_names.get(j, {}) | names
            first_names[j] = dict(islice(joined.items(), MAX_FIRST_NAMES))
        n_final_empty_rows = other.n_final_empty_rows
        if n_final_empty_rows == other.n_rows:
            n_final_empty_rows += self.n_final_empty_rows
        return RangeScan(
            index=self.index + other.index,
            n_lines=self.n_lines + other.n_lines,
            n_blank_lines=self.n_blank_lines + other.n_blank_lines,
            n_empty_rows=self.n_empty_rows + other.n_empty_rows,
            n_final_empty_rows=n_final_empty_rows,
            evidence=self.evidence + other.evidence,
            moments={mark: self.moments[mark] + other.moments[mark] for mark in DECIMAL_MARKS},
            first_names=first_names,
        )


def scan_range(
    file: TextFile, start: int, stop: int, *, first_line: int, summary_rows: Sequence[int] = ()
) -> RangeScan:
    """Scan the records from the one at the offset `start` to the last that starts before `stop`.

    The `summary_rows`, counted from the first of these, are taken as rows of empty cells.
    """
    scans = []
    n_rows = 0
    for piece in read_pieces(file, start, stop, first_line=first_line):
        rows = piece.parse(range(file.width))
        piece.check(rows)
        scans.append(_scan_piece(piece, rows.with_empty_rows(summary_rows, first_row=n_rows)))
        n_rows += len(rows)
    return tree_sum(scans) if scans else _scan_of_no_records(file, start)


def scan_range_on_trial(file: TextFile, start: int, stop: int, *, top: int) -> RangeScan | None:
    """Scan the records that seem to start between two offsets, or return None at a faulty one.

    The bytes just before `start`, back to `top` at most, nearly always show where the first record
    starts. But only the scans of all earlier records can confirm it, and tell a fault's line.
    """
    first_record = max(start - _LOOK_BACK_BYTES, top)
    try:
        for piece in read_pieces(file, first_record, start):
            first_record = piece.stop
        return scan_range(file, first_record, stop, first_line=1)
    except (DataError, UnicodeError):
        return None


def _scan_piece(piece: Piece, rows: PieceRows) -> RangeScan:
    """Return the scan of one piece of text, given its rows with the cells of all columns."""
    columns = [examine_cells(cells, piece.file.na_values) for cells in rows.cells.values()]
    has_text = reduce(pc.or_, (pc.not_equal(cells, "") for cells in rows.cells.values()))
    filled_rows = np.flatnonzero(np.asarray(has_text))
    n_rows_to_last_filled = int(filled_rows[-1]) + 1 if len(filled_rows) else 0
    first_names = {
        j: first_summary_names(unescape_formulas(rows.cells[j]))
        for j, column in enumerate(columns)
        if column.n_words
    }
    return RangeScan(
        index=_index_rows(piece, rows),
        n_lines=piece.n_lines,
        n_blank_lines=rows.n_blank_lines,
        n_empty_rows=len(rows) - len(filled_rows),
        n_final_empty_rows=len(rows) - n_rows_to_last_filled,
        evidence=Evidence.of(columns),
        moments=_moments_by_decimal(columns),
        first_names=first_names,
    )


def _scan_of_no_records(file: TextFile, offset: int) -> RangeScan:
    """Return the scan of an empty range at this offset."""
    columns = [examine_cells(pa.array([], pa.string()), ())] * file.width
    return RangeScan(
        index=RowIndex(np.array([0]), np.array([offset])),
        n_lines=0,
        n_blank_lines=0,
        n_empty_rows=0,
        n_final_empty_rows=0,
        evidence=Evidence.of(columns),
        moments=_moments_by_decimal(columns),
        first_names={},
    )


def _index_rows(piece: Piece, rows: PieceRows) -> RowIndex:
    """Return the index of a piece's start, of evenly spaced rows in it, and of its end."""
    step = piece.file.block_rows // _INDEXED_ROWS_PER_BLOCK + 1
    indexed_rows = np.arange(step, len(rows), step)
    offsets = piece.start + piece.record_offsets[rows.records[indexed_rows]]
    return RowIndex(
        rows=np.concatenate([[0], indexed_rows, [len(rows)]]),
        offsets=np.concatenate([[piece.start], offsets, [piece.stop]]),
    )


def _moments_by_decimal(columns: Sequence[ExaminedCells]) -> dict[str, Array]:
    """Return the moments, (4, d), under each decimal mark. They are 0 for all but numbers."""
    moments = {decimal: np.zeros((4, len(columns))) for decimal in DECIMAL_MARKS}
    for j, column in enumerate(columns):
        for decimal, numbers in column.numbers.items():
            moments[decimal][:, j] = moments_of_column(numbers)
    return moments

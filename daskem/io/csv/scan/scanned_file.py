"""A text file with all that its scan has found, from which its blocks are made."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from daskem.core.tree import tree_sum
from daskem.io.csv.blocks import TextBlock
from daskem.io.csv.evidence import Evidence
from daskem.io.csv.layout.table import TextLayout
from daskem.io.csv.scan.ranges import RangeScan
from daskem.io.csv.sources import TextSource
from daskem.io.csv.text_file import TextFile
from daskem.io.summary_rows.arithmetic import RowNames


@dataclass(frozen=True, kw_only=True)
class PlacedScan:
    """The scan of a range, with its place in the file."""

    scan: RangeScan
    first_row: int
    first_line: int
    summary_rows: Sequence[int]  # counted from its first row


@dataclass(frozen=True, kw_only=True)
class ScannedFile:
    """A text file with the scans of its ranges, which follow each other from its first row on."""

    file: TextFile
    layout: TextLayout
    scans: Sequence[RangeScan]
    text_positions: Sequence[int]  # of the columns that the user keeps as text
    summary_rows: RowNames = field(default_factory=dict)  # to read as rows of empty cells

    @cached_property
    def total(self) -> RangeScan:
        """The scan of the whole file."""
        total: RangeScan = tree_sum(self.scans)
        return total

    @property
    def n_rows(self) -> int:
        """The number of rows, without the empty ones at the end."""
        return self.total.n_rows - self.total.n_final_empty_rows

    @property
    def n_empty_rows(self) -> int:
        """The number of rows of empty cells among the data, which are kept."""
        return self.total.n_empty_rows - self.total.n_final_empty_rows

    @property
    def evidence(self) -> Evidence:
        """What the file shows of its columns' types."""
        return self.total.evidence.with_text_columns(self.text_positions)

    def placed_scans(self) -> Iterator[PlacedScan]:
        """Yield the scan of each range, with its place."""
        first_row = 0
        first_line = self.layout.n_lines_above_rows + 1
        for scan in self.scans:
            summary_rows = self._summary_rows_between(first_row, first_row + scan.n_rows)
            yield PlacedScan(
                scan=scan, first_row=first_row, first_line=first_line, summary_rows=summary_rows
            )
            first_row += scan.n_rows
            first_line += scan.n_lines

    def blocks(
        self, rows: range, decimal: str | None, positions: Sequence[int] | None = None
    ) -> Iterator[TextBlock]:
        """Yield the blocks that hold these rows. `positions` are as in `TextBlock`."""
        index = self.total.index
        for first_row, end_row in pairwise([*rows[:: self.file.block_rows], rows.stop]):
            above = np.searchsorted(index.rows, first_row, side="right") - 1
            below = np.searchsorted(index.rows, end_row)
            start, stop = index.offsets[[above, below]].tolist()
            row_at_start = int(index.rows[above])
            yield TextBlock(
                file=replace(self.file, source=self.file.source.narrow(start, stop)),
                start=start,
                stop=stop,
                n_rows_above=first_row - row_at_start,
                n_rows=end_row - first_row,
                decimal=decimal or ".",
                summary_rows=self._summary_rows_between(row_at_start, end_row),
                positions=positions,
            )

    def with_source(self, source: TextSource) -> Self:
        """Return the same file, read from another source of the same bytes."""
        return replace(self, file=replace(self.file, source=source))

    @cached_property
    def _sorted_summary_rows(self) -> list[int]:
        """The numbers of the summary rows, in order."""
        return sorted(self.summary_rows)

    def _summary_rows_between(self, first_row: int, end_row: int) -> tuple[int, ...]:
        """Return the summary rows among some consecutive rows, counted from the first of those."""
        rows = self._sorted_summary_rows
        among = rows[bisect_left(rows, first_row) : bisect_left(rows, end_row)]
        return tuple(row - first_row for row in among)

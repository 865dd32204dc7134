"""Scan text files on the active scheduler: a small one in one task, and a large one by ranges."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from daskem.core.tree import tree_sum
from daskem.engine.item_maps import map_items
from daskem.engine.retries import with_retries
from daskem.io.csv.blocks import TextBlock, TextField
from daskem.io.csv.evidence import Evidence
from daskem.io.csv.inference import CellType, guess_decimal, settle_types
from daskem.io.csv.layout.table import TextLayout, find_layout
from daskem.io.csv.options import TextOptions
from daskem.io.csv.scan.ranges import RangeScan, scan_range, scan_range_on_trial
from daskem.io.csv.sources import TextSource, open_source
from daskem.io.csv.text_file import TextFile, read_with_retries
from daskem.io.opening import opening_errors
from daskem.io.paths import FilePath
from daskem.io.summary_rows.arithmetic import MAX_FOOTER_ROWS, RowNames
from daskem.io.summary_rows.search import Section, search_sections

_N_RANGES = 4096  # in all files: enough for a large cluster, and few results for the client
_MIN_RANGE_BYTES = 1 << 23  # take about 0.2 s, which is worth a task
_MAX_RANGE_BYTES = 1 << 28  # so that it is soon done if one range must be read again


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


@dataclass(frozen=True, kw_only=True)
class _Range:
    """The records of a file that start between two offsets."""

    file: TextFile
    start: int
    stop: int
    first_row_offset: int  # of the file
    first_line: int | None  # None unless `start` is known to be the start of a record

    def scan(self) -> RangeScan | None:
        """Scan the records. If their start is only a guess, a fault gives None and no error."""
        if self.first_line is None:
            return scan_range_on_trial(self.file, self.start, self.stop, top=self.first_row_offset)
        return scan_range(self.file, self.start, self.stop, first_line=self.first_line)


@dataclass(frozen=True)
class _DividedFile:
    """A file that is too large for one task, with the ranges that are still to be scanned."""

    unscanned: ScannedFile
    ranges: Sequence[_Range]


def scan_files(
    files: Sequence[FilePath | TextSource], options: TextOptions, is_tiny: bool
) -> list[ScannedFile]:
    """Scan these files, in this process if they are tiny. Empty files are left out."""
    open_file = partial(_open_file, options, len(files))
    opened = map_items(open_file, files, label="scan", is_tiny=is_tiny)
    divided = [each for each in opened if isinstance(each, _DividedFile)]
    scanned = _scan_divided_files(divided, is_tiny)
    finish = partial(_finish_divided_file, options.decimal)
    finished = iter(map_items(finish, scanned, label="totals", is_tiny=is_tiny))
    return [next(finished) if isinstance(each, _DividedFile) else each for each in opened if each]


def _open_file(
    options: TextOptions, n_files: int, file: FilePath | TextSource
) -> ScannedFile | _DividedFile | None:
    """Scan one of `n_files` files, or divide it if it is large. Return None if it is empty."""
    if isinstance(file, FilePath):
        with opening_errors(file.label, "csv"):
            file = with_retries(open_source, file, options.encoding)
    return read_with_retries(file, partial(_scan_or_divide, file, options, n_files))


def _scan_or_divide(
    source: TextSource, options: TextOptions, n_files: int
) -> ScannedFile | _DividedFile | None:
    """Find a file's layout, and scan it unless it has several ranges. Return None without one."""
    is_small = source.size is not None and source.size <= _MIN_RANGE_BYTES
    fetched = (is_small and source.load(_MIN_RANGE_BYTES)) or source  # by a single request
    layout = find_layout(fetched, options)
    if layout is None:
        return None
    file = TextFile(
        source=fetched, separator=layout.separator, width=layout.width, na_values=options.na_values
    )
    text_positions = [j for name in options.text for j in layout.find_columns(name)]
    unscanned = ScannedFile(file=file, layout=layout, scans=(), text_positions=text_positions)
    ranges = _divide(file, layout, n_files)
    if len(ranges) > 1:
        return _DividedFile(unscanned, ranges)
    (whole,) = ranges
    scan = scan_range(file, whole.start, whole.stop, first_line=layout.n_lines_above_rows + 1)
    scanned = replace(unscanned, scans=[scan])
    return _without_summary_rows(scanned, options.decimal).with_source(source)


def _divide(file: TextFile, layout: TextLayout, n_files: int) -> list[_Range]:
    """Divide the rows of one of `n_files` files, which are taken to be alike, into equal ranges."""
    top = layout.first_row_offset
    size = file.source.size
    if size is None:
        cuts = [top, sys.maxsize]
    else:
        range_bytes = min(max(size * n_files // _N_RANGES, _MIN_RANGE_BYTES), _MAX_RANGE_BYTES)
        n_ranges = max(math.ceil((size - top) / range_bytes), 1)
        cuts = [top + (size - top) * i // n_ranges for i in range(n_ranges + 1)]
    first, *rest = (
        _Range(file=file, start=start, stop=stop, first_row_offset=top, first_line=None)
        for start, stop in pairwise(cuts)
    )
    return [replace(first, first_line=layout.n_lines_above_rows + 1), *rest]


def _scan_divided_files(files: Sequence[_DividedFile], is_tiny: bool) -> list[ScannedFile]:
    """Scan all ranges at once, and then again each that does not start where the last one ends."""
    trials: list[list[RangeScan | None]] = [[None] * len(file.ranges) for file in files]
    pending = {(i, j): each for i, file in enumerate(files) for j, each in enumerate(file.ranges)}
    while pending:
        scans = map_items(_scan_with_retries, [*pending.values()], label="scan", is_tiny=is_tiny)
        for (i, j), scan in zip(pending, scans, strict=True):
            trials[i][j] = scan
        unsettled = sorted({i for i, _ in pending})
        pending = {
            (i, j): corrected
            for i in unsettled
            for j, corrected in _first_correction(files[i].ranges, trials[i]).items()
        }
    return [
        replace(file.unscanned, scans=list(filter(None, scans)))
        for file, scans in zip(files, trials, strict=True)
    ]


def _scan_with_retries(records: _Range) -> RangeScan | None:
    """Scan a range of a divided file, and try again if reading it fails."""
    return read_with_retries(records.file.source, records.scan)


def _first_correction(
    ranges: Sequence[_Range], scans: Sequence[RangeScan | None]
) -> dict[int, _Range]:
    """Return the true range of the first scan that failed or began amiss, if any, by position."""
    start = ranges[0].start
    first_line = ranges[0].first_line or 1
    for position, scan in enumerate(scans):
        if scan is None or scan.start != start:
            return {position: replace(ranges[position], start=start, first_line=first_line)}
        start = scan.stop
        first_line += scan.n_lines
    return {}


def _finish_divided_file(decimal: str | None, scanned: ScannedFile) -> ScannedFile:
    """Search a file whose ranges are all scanned for its summary rows, and leave those out."""
    return read_with_retries(scanned.file.source, partial(_without_summary_rows, scanned, decimal))


def _without_summary_rows(scanned: ScannedFile, decimal: str | None) -> ScannedFile:
    """Find a file's summary rows, and scan their ranges again, as they may have changed types."""
    summary_rows = _find_summary_rows(scanned, decimal)
    if not summary_rows:
        return scanned
    scanned = replace(scanned, summary_rows=summary_rows)

    def scan_again(placed: PlacedScan) -> RangeScan:
        """Return the scan of a range with empty cells in its summary rows."""
        return scan_range(
            scanned.file,
            placed.scan.start,
            placed.scan.stop,
            first_line=placed.first_line,
            summary_rows=placed.summary_rows,
        )

    scans = [
        scan_again(each) if each.summary_rows else each.scan for each in scanned.placed_scans()
    ]
    return replace(scanned, scans=scans)


def _find_summary_rows(scanned: ScannedFile, decimal: str | None) -> RowNames:
    """Return a file's summary rows, going by the types that its columns have with them."""
    n_rows = scanned.n_rows
    if not n_rows:
        return {}
    evidence = scanned.evidence
    decimal = decimal or guess_decimal(evidence, scanned.layout.has_semicolons)
    cell_types = [column.cell_type for column in settle_types({decimal: evidence})]
    fields = [TextField(j, cell_type) for j, cell_type in enumerate(cell_types)]
    is_numbers = [cell_type in (CellType.INTEGER, CellType.FLOAT) for cell_type in cell_types]

    def read(rows: range) -> Iterator[pa.Table]:
        """Yield some rows in blocks."""
        return (pa.table(block.parse(fields)) for block in scanned.blocks(rows, decimal))

    sections = []
    for placed in scanned.placed_scans():
        end_row = min(placed.first_row + placed.scan.n_rows, n_rows)
        section = Section(
            first_row=placed.first_row,
            end_row=end_row,
            moments=placed.scan.moments[decimal or "."] * is_numbers,
            first_names=placed.scan.names_from(placed.first_row),
            read=partial(read, range(placed.first_row, end_row)),
        )
        sections.append(section)
    footer = pa.concat_tables(read(range(n_rows)[-MAX_FOOTER_ROWS:]))
    return search_sections(sections, footer, scanned.file.label)

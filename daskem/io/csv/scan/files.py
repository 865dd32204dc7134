"""Scan text files on the active scheduler: a small one in one task, and a large one by ranges."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from daskem.engine.maps.items import map_items
from daskem.engine.retries import with_retries
from daskem.io.csv.layout.table import TextLayout, find_layout
from daskem.io.csv.options import TextOptions
from daskem.io.csv.scan.ranges import RangeScan, scan_range, scan_range_on_trial
from daskem.io.csv.scan.scanned_file import ScannedFile
from daskem.io.csv.scan.summaries import with_empty_summary_rows
from daskem.io.csv.sources import TextSource, open_source
from daskem.io.csv.text_file import TextFile, read_with_retries
from daskem.io.opening import opening_errors
from daskem.io.paths import FilePath

_N_RANGES = 4096  # in all files: enough for a large cluster, and few results for the client
_MIN_RANGE_BYTES = 1 << 23  # take about 0.2 s, which is worth a task
_MAX_RANGE_BYTES = 1 << 28  # so that it is soon done if one range must be read again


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


@dataclass
class _DividedFile:
    """A file that is too large for one task, with the scans that its ranges have had so far."""

    unscanned: ScannedFile
    ranges: Sequence[_Range]
    scans: dict[int, RangeScan | None] = field(default_factory=dict)  # by the range's position

    def pending_ranges(self) -> dict[int, _Range]:
        """Return the ranges to scan next, by their positions.

        At first they are all. Then it is the first whose scan failed, or did not start where the
        one before ends, now with its true start.
        """
        if not self.scans:
            return dict(enumerate(self.ranges))
        start = self.unscanned.layout.first_row_offset
        first_line = self.unscanned.layout.n_lines_above_rows + 1
        for position, scan in self.scans.items():
            if scan is None or scan.start != start:
                return {
                    position: replace(self.ranges[position], start=start, first_line=first_line)
                }
            start = scan.stop
            first_line += scan.n_lines
        return {}


def scan_files(
    files: Sequence[FilePath | TextSource], options: TextOptions, is_tiny: bool
) -> list[ScannedFile]:
    """Scan these files, in this process if they are tiny. Empty files are left out."""
    first_part = None
    if len(files) > 1 and options.header is None:  # the first file may have the only header
        open_layout = partial(_open_layout, options)
        (first_part,) = map_items(open_layout, files[:1], label="scan", is_tiny=is_tiny)
    open_file = partial(_open_file, options, first_part, len(files))
    opened = map_items(open_file, files, label="scan", is_tiny=is_tiny)
    divided = [each for each in opened if isinstance(each, _DividedFile)]
    scanned = _scan_divided_files(divided, is_tiny)
    finish = partial(_finish_divided_file, options.decimal)
    finished = iter(map_items(finish, scanned, label="totals", is_tiny=is_tiny))
    return [next(finished) if isinstance(each, _DividedFile) else each for each in opened if each]


def _as_source(file: FilePath | TextSource, encoding: str) -> TextSource:
    """Return the source of a file's bytes."""
    if isinstance(file, TextSource):
        return file
    with opening_errors(file.label, "csv"):
        return with_retries(open_source, file, encoding)


def _open_layout(options: TextOptions, file: FilePath | TextSource) -> TextLayout | None:
    """Return a file's layout, or None if it is empty."""
    source = _as_source(file, options.encoding)
    return read_with_retries(source, partial(find_layout, source, options))


def _open_file(
    options: TextOptions, first_part: TextLayout | None, n_files: int, file: FilePath | TextSource
) -> ScannedFile | _DividedFile | None:
    """Scan one of `n_files` files, or divide it if it is large. Return None if it is empty."""
    source = _as_source(file, options.encoding)
    return read_with_retries(source, partial(_scan_or_divide, source, options, first_part, n_files))


def _scan_or_divide(
    source: TextSource, options: TextOptions, first_part: TextLayout | None, n_files: int
) -> ScannedFile | _DividedFile | None:
    """Find a file's layout, and scan it unless it has several ranges. Return None without one."""
    is_small = source.size is not None and source.size <= _MIN_RANGE_BYTES
    fetched = (is_small and source.load(_MIN_RANGE_BYTES)) or source  # by a single request
    layout = find_layout(fetched, options, first_part)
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
    return with_empty_summary_rows(scanned, options.decimal).with_source(source)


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
    while pending := [(file, *item) for file in files for item in file.pending_ranges().items()]:
        ranges = [records for _, _, records in pending]
        scans = map_items(_scan_with_retries, ranges, label="scan", is_tiny=is_tiny)
        for (file, position, _), scan in zip(pending, scans, strict=True):
            file.scans[position] = scan
    return [replace(file.unscanned, scans=[*filter(None, file.scans.values())]) for file in files]


def _scan_with_retries(records: _Range) -> RangeScan | None:
    """Scan a range of a divided file, and try again if reading it fails."""
    return read_with_retries(records.file.source, records.scan)


def _finish_divided_file(decimal: str | None, scanned: ScannedFile) -> ScannedFile:
    """Search a file whose ranges are all scanned for its summary rows, and leave those out."""
    return read_with_retries(
        scanned.file.source, partial(with_empty_summary_rows, scanned, decimal)
    )

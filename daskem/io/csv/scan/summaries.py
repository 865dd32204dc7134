"""Search a scanned file for rows of totals, reading only the ranges that may hold one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from daskem.io.csv.blocks import TextField
from daskem.io.csv.inference import CellType, guess_decimal, settle_types
from daskem.io.csv.scan.ranges import RangeScan, scan_range
from daskem.io.csv.scan.scanned_file import PlacedScan, ScannedFile
from daskem.io.summary_rows.arithmetic import MAX_FOOTER_ROWS, RowNames
from daskem.io.summary_rows.search import Section, search_sections


def with_empty_summary_rows(scanned: ScannedFile, decimal: str | None) -> ScannedFile:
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

"""Count, on the workers, the rows of each block that pass a table's filter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from daskem.io.arrow_files.blocks import ArrowBlock
from daskem.io.arrow_files.scans import Condition, Scan
from daskem.io.arrow_files.segments import Segment, split_into_runs
from daskem.io.opening import FileWork


def split_and_count(
    files: Sequence[ArrowBlock], condition: Condition | None, *, max_rows: int, work: FileWork
) -> list[ArrowBlock]:
    """Cut blocks that are whole files into those of about `max_rows`, and apply any condition.

    Only the groups of rows that neither keys nor statistics settle are read.
    """
    if condition is not None:
        files = _settle(files, condition, work)
    blocks = [
        replace(file, segments=run)
        for file in files
        for run in split_into_runs(file.segments, max_rows)
    ]
    if condition is not None:
        blocks = _count(blocks, condition, work)
    return [block for block in blocks if block.n_rows]


def _settle(files: Sequence[ArrowBlock], condition: Condition, work: FileWork) -> list[ArrowBlock]:
    """Return the files with the counts that take no read of their rows, and None for the others."""
    items = [(segment, file.scan) for file in files for segment in file.segments]
    settled = iter(work.map(partial(_settle_segment, condition), items, "read-statistics"))
    return [replace(file, segments=list(islice(settled, len(file.segments)))) for file in files]


def _count(blocks: Sequence[ArrowBlock], condition: Condition, work: FileWork) -> list[ArrowBlock]:
    """Return the blocks with all their groups counted, and the condition where they need it."""
    uncounted = {
        position: block
        for position, block in enumerate(blocks)
        if any(group.n_kept is None for group in block.groups)
    }
    results = work.map(partial(_count_block, condition), list(uncounted.values()), "count")
    counted = dict(zip(uncounted, results, strict=True))
    return [
        replace(
            block, segments=counted.get(position, block.segments), condition=condition
        ).without_empty_groups()
        for position, block in enumerate(blocks)
    ]


def _settle_segment(condition: Condition, item: tuple[Segment, Scan]) -> Segment:
    """Return a segment, given with its file's scan, with the counts that take no read."""
    segment, scan = item
    return segment.settle(scan, condition)


def _count_block(condition: Condition, block: ArrowBlock) -> list[Segment]:
    """Return a block's segments with all their groups counted."""
    return [segment.count(block.scan, condition) for segment in block.segments]

"""Groups of rows that can be read by themselves, such as Parquet's row groups, and runs of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from daskem.io.arrow_files.scans import Condition, Scan


@dataclass(frozen=True)
class RowGroup:
    """All that the client knows of one group of rows."""

    index: int  # within its source
    n_rows: int
    n_kept: int | None  # that meet the table's condition, or None until they are counted


class GroupSource(ABC):
    """A file, or a part of one, whose groups of rows a worker can read. It pickles to few bytes."""

    @abstractmethod
    def read(self, indexes: Sequence[int], fields: Sequence[str]) -> pa.Table:
        """Return at least one stored field, for the rows of some groups in turn."""

    def stream(self, indexes: Sequence[int], field: str) -> Iterator[pa.Table]:
        """Yield one stored field a few rows at a time, for a reader that may soon have enough."""
        return (self.read([index], [field]) for index in indexes)

    def settle(self, condition: Condition, scan: Scan) -> dict[int, bool]:
        """Find groups of which all rows meet a condition, or none, without reading any row.

        Return, by the index of each such group, whether its rows do.
        """
        return {}


@dataclass(frozen=True)
class Segment:
    """Some groups of rows from one source, in their order."""

    source: GroupSource
    groups: Sequence[RowGroup]

    @classmethod
    def of(cls, source: GroupSource, sizes: Sequence[int]) -> Self:
        """Return all the groups of a source, given the number of rows in each."""
        return cls(source, [RowGroup(i, n_rows=size, n_kept=size) for i, size in enumerate(sizes)])

    @property
    def indexes(self) -> list[int]:
        """The groups' indexes within the source."""
        return [group.index for group in self.groups]

    @property
    def n_rows(self) -> int:
        """The number of rows before any filter."""
        return sum(group.n_rows for group in self.groups)

    def read(self, fields: Sequence[str], scan: Scan, condition: Condition | None) -> pa.Table:
        """Return some of the table's fields, for the rows that meet any condition.

        A field that only the condition needs is not read in the groups that keep all their rows.
        """
        table = self._read_all_rows(fields, scan)
        loses_rows = [group.n_kept != group.n_rows for group in self.groups]
        if condition is None or not any(loses_rows):
            return table
        filtered = replace(self, groups=list(compress(self.groups, loses_rows)))
        is_tested = np.repeat(loses_rows, [group.n_rows for group in self.groups])
        names = condition.schema.names
        tested = filtered._read_all_rows([name for name in names if name not in fields], scan)
        columns = {n: table[n].filter(is_tested) if n in fields else tested[n] for n in names}
        is_kept = ~is_tested
        is_kept[is_tested] = condition.mask(pa.table(columns), filtered.n_rows)
        return table.filter(is_kept)

    def settle(self, scan: Scan, condition: Condition) -> Self:
        """Count the rows that meet a condition in the groups that need no read, and in no other."""
        if scan.stored_fields(condition.schema.names):
            passes = self.source.settle(condition, scan)
        else:  # the partition keys decide
            keys = scan.conform(pa.table({}), condition.schema.names, n_rows=1)
            passes = dict.fromkeys(self.indexes, condition.mask(keys, n_rows=1)[0].as_py())
        groups = [
            replace(group, n_kept=group.n_rows * passes[group.index])
            if group.index in passes
            else replace(group, n_kept=None)
            for group in self.groups
        ]
        return replace(self, groups=groups)

    def count(self, scan: Scan, condition: Condition) -> Self:
        """Read the tested fields of the groups that are not yet counted, and count their rows."""
        uncounted = replace(self, groups=[group for group in self.groups if group.n_kept is None])
        if not uncounted.groups:
            return self
        table = uncounted._read_all_rows(condition.schema.names, scan)
        mask = condition.mask(table, uncounted.n_rows).combine_chunks()
        spans = pairwise(accumulate((group.n_rows for group in uncounted.groups), initial=0))
        counted = {
            group.index: replace(group, n_kept=mask[start:stop].true_count)
            for group, (start, stop) in zip(uncounted.groups, spans, strict=True)
        }
        return replace(self, groups=[counted.get(group.index, group) for group in self.groups])

    def _read_all_rows(self, fields: Sequence[str], scan: Scan) -> pa.Table:
        """Return some of the table's fields, with no filter."""
        stored_fields = scan.stored_fields(fields)
        stored = self.source.read(self.indexes, stored_fields) if stored_fields else pa.table({})
        return scan.conform(stored, fields, self.n_rows)


def split_into_runs(segments: Sequence[Segment], max_rows: int) -> list[list[Segment]]:
    """Cut the groups of a file into runs of at most `max_rows` rows. A larger one stands alone."""
    runs: list[list[Segment]] = []
    n_rows = 0
    for segment in segments:
        groups: list[RowGroup] = []  # of this segment, in the last run
        for group in segment.groups:
            if not runs or n_rows + group.n_rows > max_rows:
                runs.append([])
                groups = []
                n_rows = 0
            if not groups:
                runs[-1].append(Segment(segment.source, groups))
            groups.append(group)
            n_rows += group.n_rows
    return runs

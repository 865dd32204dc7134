"""The blocks of a table that Arrow reads, each of which is some groups of rows from one file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from daskem.io.arrow_files.columns import read_arrow_fields
from daskem.io.arrow_files.scans import Condition, Scan
from daskem.io.arrow_files.segments import RowGroup, Segment
from daskem.io.columns import Fields


@dataclass(frozen=True, kw_only=True)
class ArrowBlock:
    """The rows that meet a condition, in consecutive groups of one file."""

    label: str  # what messages call the file
    segments: Sequence[Segment]
    scan: Scan
    list_widths: Mapping[str, int]  # of the fields that hold lists of numbers
    condition: Condition | None = None
    summary_rows: tuple[int, ...] = ()  # which are read as rows of nulls

    @property
    def groups(self) -> list[RowGroup]:
        """The groups of all its segments."""
        return [group for segment in self.segments for group in segment.groups]

    @property
    def n_rows(self) -> int:
        """The number of rows that are known to meet the condition."""
        return sum(group.n_kept or 0 for group in self.groups)

    def read(self, fields: Collection[str]) -> Fields:
        """Return the values of these fields: Arrow arrays, and (n, width) for lists of numbers."""
        return read_arrow_fields(
            self._read_table, fields, list_widths=self.list_widths, label=self.label
        )

    def _read_table(self, names: list[str]) -> pa.Table:
        """Return these columns as they are stored."""
        table = pa.concat_tables(
            segment.read(names, self.scan, self.condition) for segment in self.segments
        )
        if self.summary_rows:
            rows = np.arange(len(table))
            table = table.take(pa.array(rows, mask=np.isin(rows, self.summary_rows)))
        return table

    def without_empty_groups(self) -> Self:
        """Drop the groups that keep no row, and the condition if the others keep all of theirs."""
        segments = [
            Segment(segment.source, groups)
            for segment in self.segments
            if (groups := [group for group in segment.groups if group.n_kept])
        ]
        keeps_all = all(group.n_kept in (0, group.n_rows) for group in self.groups)
        return replace(self, segments=segments, condition=None if keeps_all else self.condition)

"""What the client keeps of each file, and the few questions that take a look at a file's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskem.io.arrow_files.schemas import FileSchema, plain_type, without_views
from daskem.io.arrow_files.segments import Segment, split_into_runs
from daskem.io.arrow_files.text_filters import TextQuery, TextSurvey

_MAX_ROWS_AT_ONCE = 1 << 20  # of one column, which take little memory and are worth a request


@dataclass(frozen=True, kw_only=True)
class ArrowFile:
    """One file of a table, once it has been opened."""

    label: str  # what messages call it
    schema: FileSchema
    segments: Sequence[Segment]
    keys: Mapping[str, Any] = field(default_factory=dict)  # of its partition, by their names
    ignored_fields: frozenset[str] = frozenset()  # which it stores, but which are read as nulls

    @property
    def n_rows(self) -> int:
        """The number of rows before any filter."""
        return sum(segment.n_rows for segment in self.segments)

    def is_read(self, name: str) -> bool:
        """Return whether the table takes a field's values from what this file stores."""
        is_constant = name in self.keys or name in self.ignored_fields
        return name in self.schema.types and not is_constant

    def short_segments(self) -> list[Segment]:
        """Return the file's rows in segments of which a task may read one column at once."""
        runs = split_into_runs(self.segments, _MAX_ROWS_AT_ONCE)
        return [segment for run in runs for segment in run]


def has_values(file: ArrowFile, name: str) -> bool:
    """Read a stored column, and return whether it holds anything but null and NaN."""
    columns = (_read_column(segment, name) for segment in file.short_segments())
    chunks = (chunk for column in columns for chunk in column.chunks)
    return any(pc.is_null(chunk, nan_is_null=True).false_count for chunk in chunks)


def survey_segment(query: TextQuery, segment: Segment) -> TextSurvey:
    """Read a query's column in one segment of a file, and return the survey of its texts."""
    return query.survey(_read_column(segment, query.column))


def first_list_length(file: ArrowFile, name: str) -> int:
    """Return the length of a stored column's first list that is not null, or 0 if there is none."""
    for segment in file.segments:
        for table in segment.source.stream(segment.indexes, name):
            lists = table[name].cast(plain_type(table[name].type)).drop_null()
            if len(lists):
                return len(lists[0])
    return 0


def _read_column(segment: Segment, name: str) -> pa.ChunkedArray:
    """Return the values of a column in one segment, before they get the table's type."""
    values = segment.source.read(segment.indexes, [name])[name]
    return values.cast(without_views(values.type))

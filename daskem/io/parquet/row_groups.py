"""The blocks of a Parquet dataset, each of which is some row groups of one file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from daskem.errors import DataError
from daskem.inputs.stores.file_versions import FileVersion
from daskem.io.arrow_arrays import to_numbers
from daskem.io.columns import Fields
from daskem.io.parquet.schemas import ParquetFile, numpy_dtype
from daskem.kernels.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Scan:
    """How every file of a dataset is read."""

    schema: pa.Schema
    condition: Any  # the Arrow expression that a row must meet, or None
    list_widths: Mapping[str, int]  # of the fields that hold lists of numbers


class _PicklableFragment:
    """Some row groups of a file, which are opened anew after pickling.

    Arrow would open a fragment's file to unpickle it, which a scheduler may have no right to do.
    """

    def __init__(self, fragment: Any) -> None:
        self.opened = fragment
        row_group_ids = [group.id for group in fragment.row_groups]
        self._arguments = (
            fragment.path,
            fragment.filesystem,
            fragment.partition_expression,
            row_group_ids,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the arguments that open the fragment, and not the open fragment."""
        return {"_arguments": self._arguments}

    @cached_property
    def opened(self) -> Any:
        """Arrow's fragment."""
        return ds.ParquetFileFormat().make_fragment(*self._arguments)


@dataclass(frozen=True, kw_only=True)
class RowGroups:
    """The rows that meet a scan's condition, in consecutive row groups of one file."""

    fragment: _PicklableFragment
    n_rows: int
    scan: Scan
    version: FileVersion
    empty_fields: frozenset[str]  # without values in this file, so their type here means nothing
    summary_rows: tuple[int, ...] = ()  # which are read as rows of nulls

    @property
    def label(self) -> str:
        """What messages call the file."""
        return self.version.label

    def read(self, fields: Sequence[str]) -> Fields:
        """Return the values of these fields: Arrow arrays, and (n, width) for lists of numbers."""
        schema = self.scan.schema
        projection = {name: pc.field(name) for name in fields}
        for name in self.empty_fields.intersection(fields):
            projection[name] = pc.scalar(None).cast(schema.field(name).type)
        table = self.fragment.opened.to_table(
            schema, projection, self.scan.condition, batch_size=1 << 30, use_threads=False
        )
        self.version.check()
        if self.summary_rows:
            rows = np.arange(len(table))
            table = table.take(pa.array(rows, mask=np.isin(rows, self.summary_rows)))
        widths = self.scan.list_widths
        return {f: self._lists_to_rows(f, table[f]) if f in widths else table[f] for f in fields}

    def _lists_to_rows(self, field: str, lists: Any) -> Array:
        """Return a field's lists of numbers as an array, (n, width), with NaN for a null list."""
        width = self.scan.list_widths[field]
        lengths = set(pc.unique(pc.list_value_length(lists)).to_pylist())
        if other_lengths := lengths - {width, None}:
            raise DataError(
                f"Column {field!r} of {self.label} holds lists of {min(other_lengths)} numbers, "
                f"but others have {width}. Give all the same length, or null."
            )
        dtype = numpy_dtype(lists.type.value_type)
        assert dtype is not None
        values = to_numbers(pc.list_flatten(lists), dtype).reshape(-1, width)
        if not lists.null_count:
            return values
        rows = np.full((len(lists), width), np.nan, dtype)
        rows[np.asarray(lists.is_valid())] = values
        return rows


def split_into_blocks(
    file: ParquetFile, scan: Scan, *, max_rows: int, empty_fields: frozenset[str]
) -> list[RowGroups]:
    """Return a file's blocks that have rows. Small row groups are joined up to `max_rows`."""
    blocks = []
    for run in _runs_of_row_groups(file.fragment.row_groups, max_rows):
        fragment = file.fragment.subset(row_group_ids=[group.id for group in run])
        if scan.condition is None:
            n_rows = sum(group.num_rows for group in run)
        else:  # `count_rows` trusts each row group's range, which says nothing of NaN
            n_rows = fragment.to_table(scan.schema, [], scan.condition).num_rows
        if n_rows:
            block = RowGroups(
                fragment=_PicklableFragment(fragment),
                n_rows=n_rows,
                scan=scan,
                version=file.version,
                empty_fields=empty_fields,
            )
            blocks.append(block)
    return blocks


def _runs_of_row_groups(row_groups: Sequence[Any], max_rows: int) -> list[list[Any]]:
    """Cut row groups into runs of at most `max_rows` rows. A larger one is a run by itself."""
    runs: list[list[Any]] = []
    n_rows = 0
    for group in row_groups:
        if not runs or n_rows + group.num_rows > max_rows:
            runs.append([])
            n_rows = 0
        runs[-1].append(group)
        n_rows += group.num_rows
    return runs

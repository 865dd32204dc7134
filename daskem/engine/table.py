"""The input of a pass: rows in memory or in a Dask array, with their weights and labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import dask.array as da

from daskem.core.schema import Schema
from daskem.em.fill_values import FilledRows
from daskem.inputs.levels import LevelMatcher, Levels
from daskem.kernels.arrays import Array, device_of
from daskem.passes.calibration import CalibrationSample
from daskem.preprocessing import Step

if TYPE_CHECKING:
    from daskem.inputs.cubes import Cube

_SPARSE_WIDTH = 32


@dataclass(frozen=True)
class Table:
    rows: Array  # (n, d); a Dask array has whole rows in each chunk, and perhaps unknown sizes
    extras: Mapping[
        str, Array
    ]  # `sample_weight` and `labels` where given, and any others, each (n,)
    schema: Schema
    deferred: bool  # whether results stay lazy; a memory map is read lazily, but is a NumPy array
    positions: tuple[str, ...] = ()  # of the columns in a file without names, unless they are all
    cube: "Cube | None" = None  # whose cells the rows are
    steps: tuple[Step, ...] = ()  # that made the rows
    raw: "Table | None" = None  # the table before those steps
    n_passes: int = 0  # that fitting the steps, and finding the labels' texts, took
    sample: CalibrationSample | None = None  # that they drew, if they discard part of each row
    filled: FilledRows | None = None  # that they found, since a PCA hides a fill value
    weights_column: str | None = None  # the name that `sample_weight` was given by
    column_labels: tuple[Any, ...] = ()  # of a DataFrame or a DataArray, from `as_label`
    frame: Any = None  # the Dask DataFrame whose partitions are the blocks, if there is one
    encoders: tuple[Callable[[Any], Array], ...] = ()  # in turn, make a block of such a partition
    text_labels: bool = False  # whether `labels` may still hold text, in blocks that are `Coded`
    component_names: tuple[Any, ...] = ()  # the text that each number in `labels` stands for
    has_empty_rows: bool = False  # that only keep the place of a file's line which is no data
    sorted: bool = False  # whether the rows have left their places, for `in_fixed_order`

    @property
    def lazy(self) -> bool:
        return isinstance(self.rows, da.Array)

    @property
    def device(self) -> str:
        return device_of(self.rows._meta if self.lazy else self.rows)

    @property
    def n_columns(self) -> int:
        return int(self.rows.shape[1])

    @property
    def width(self) -> int:
        """How many values a row is taken to hold, in sizing leaves and samples."""
        return min(self.n_columns, _SPARSE_WIDTH) if self.schema.sparse else self.n_columns

    @property
    def names(self) -> tuple[Any, ...] | None:
        return self.schema.names if isinstance(self.schema.names[0], str) else None

    @property
    def given(self) -> "Table":
        """The table of the user's own columns, before any preprocessing."""
        return self.raw or self

    @property
    def where(self) -> Callable[[int], str]:
        """What messages call a row."""
        if self.sorted:
            return "some row".format
        return self.cube.grid.where if self.cube else "row {}".format

    @property
    def columns(self) -> tuple[str, ...]:
        """What messages call the columns."""
        return tuple(map(repr, self.schema.labels or self.schema.names))

    def with_levels(self, levels: Levels) -> "Table":
        """Return the table with the values of its categorical columns matched to these levels."""
        match = LevelMatcher(levels, self.columns)
        rows = match.rows(self.rows, has_text=bool(self.schema.text))
        return replace(
            self, rows=rows, encoders=(*self.encoders, match) if levels else self.encoders
        )

"""A table that remembers what the user passed, and what has been done to it since."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from daskem.core.columns.design import Design
from daskem.core.columns.schema import Schema
from daskem.em.fill_values import FilledRows
from daskem.engine.table import Table
from daskem.inputs.cubes.cube import Cube
from daskem.inputs.levels import LevelMatcher, Levels
from daskem.kernels.arrays import AnyArray
from daskem.passes.calibration import CalibrationSample
from daskem.passes.samples.weighted import WeightedSample
from daskem.preprocessing import Step


@dataclass(frozen=True)
class Origin:
    """What the user passed as X, so that results and messages can be given in its terms."""

    #: Whether results stay lazy. A memory map is read lazily, but its results are NumPy arrays.
    is_lazy: bool = False
    #: The labels of a DataFrame's or a DataArray's columns, from `as_label`.
    column_labels: tuple[Any, ...] = ()
    #: The positions of the columns in a file without names, unless they are all of them.
    file_columns: tuple[str, ...] = ()
    #: The name by which `sample_weight` was given.
    weights_column: str | None = None
    #: The cells that the rows are, if X is an xarray object.
    cube: Cube | None = None
    #: The Dask DataFrame whose partitions are the blocks.
    frame: Any = None
    #: The functions that, one after the other, turn a partition of that frame into a block.
    encoders: tuple[Callable[[Any], AnyArray], ...] = ()
    #: Whether some rows are all NaN, only to keep the place of a file's line that is no data.
    has_empty_rows: bool = False
    #: Whether `sort_partitions` has moved the rows, so that their numbers mean nothing to the user.
    is_sorted: bool = False
    #: Whether each row stands for a group of the user's rows.
    is_grouped: bool = False

    @property
    def name_row(self) -> Callable[[int], str]:
        """The function that returns what messages call the row with a given number."""
        if self.is_sorted or self.is_grouped:
            return ("some group" if self.is_grouped else "some row").format
        return self.cube.grid.describe_row if self.cube else "row {}".format


@dataclass(frozen=True)
class FittedSteps:
    """Preprocessing steps after their fit, with what that fit took and found."""

    steps: tuple[Step, ...] = ()
    n_passes: int = 0
    #: Sampled rows with their residual scores, if a step discards part of each row.
    sample: CalibrationSample | None = None
    #: The rows that hold a fill value, found before the steps, which may hide it.
    filled: FilledRows | None = None
    #: Sampled rows in the user's own columns, if a step discards part of each row.
    input_sample: WeightedSample | None = None


@dataclass(frozen=True)
class InputTable(Table):
    """A `Table`, with the input that it came from and the preprocessing that made its values."""

    origin: Origin = Origin()
    preprocessing: FittedSteps = FittedSteps()
    #: Whether the known labels may still hold text, in blocks that are `EncodedBlock`.
    has_text_labels: bool = False
    #: The text that each number among the known labels stands for.
    component_names: tuple[Any, ...] = ()
    #: The passes that it took to find those texts, and to complete any designs.
    n_level_passes: int = 0

    @property
    def used_columns(self) -> Sequence[int]:
        """The input's positions of the values' columns, followed by those of each role's."""
        roles = self.given.column_roles
        return roles.all_columns if roles else range(len(self.given.schema.names))

    @property
    def rows_per_unit(self) -> float:
        """How many of the user's rows each row stands for, which is 1 unless they are groups."""
        return 1.0

    @property
    def steps(self) -> tuple[Step, ...]:
        """The fitted preprocessing steps that made the values."""
        return self.preprocessing.steps

    @property
    def n_passes(self) -> int:
        """How many passes over the rows it took to make this table."""
        return self.n_level_passes + self.preprocessing.n_passes

    @property
    def given(self) -> "InputTable":
        """The table of the user's own columns, before any preprocessing."""
        return self.raw or self

    @property
    def names(self) -> tuple[Any, ...] | None:
        """The names of the columns, or None if they have only positions."""
        return self.schema.names if isinstance(self.schema.names[0], str) else None

    @property
    def columns(self) -> tuple[str, ...]:
        """What messages call the columns that the family models."""
        return _display_names(self.modelled_schema)

    @property
    def role_columns(self) -> dict[str, tuple[str, ...]]:
        """What messages call the columns of each role that the table's own columns fill."""
        roles = self.column_roles.roles if self.column_roles else {}
        return {name: _display_names(self.schema.take(js)) for name, js in roles.items()}

    @property
    def modelled_schema(self) -> Schema:
        """The schema of the columns that the family models, which is usually all of them."""
        return self.column_roles.modelled_schema(self.schema) if self.column_roles else self.schema

    @property
    def designs(self) -> Mapping[str, Design]:
        """How the columns of each role that may have levels become a design matrix."""
        return self.column_roles.designs if self.column_roles else {}

    def with_origin(self, **changes: Any) -> Self:
        """Return the table with these fields of its origin replaced."""
        return replace(self, origin=replace(self.origin, **changes))

    def with_levels(self, levels: Levels, *, refuses_ambiguous: bool) -> Self:
        """Return the table with the values of its categorical columns matched to these levels."""
        if not levels:
            return self
        match = LevelMatcher(levels, _display_names(self.schema), refuses_ambiguous)
        values = match.rows(self.values, has_text=bool(self.schema.text))
        return replace(self, values=values).with_origin(encoders=(*self.origin.encoders, match))


def _display_names(schema: Schema) -> tuple[str, ...]:
    """Return what messages call each column of a schema."""
    return tuple(map(repr, schema.headings))

"""Put completed rows back into a DataFrame of pandas or of Dask."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd

from daskem.core.columns.schema import Schema
from daskem.engine.blocks import as_plain_array
from daskem.engine.maps.chunks import ChunkStart, beside_partitions, map_partitions
from daskem.errors import DataError
from daskem.families.columns import whole_columns
from daskem.inputs.frames import select_columns
from daskem.inputs.levels import Levels
from daskem.kernels.arrays import AnyArray, Array, to_host
from daskem.model.fitted import FittedModel
from daskem.workflows.impute.cells import fill_column, widen_column
from daskem.workflows.impute.rows import CompletingMapper
from daskem.workflows.tables.column_labels import find_model_columns
from daskem.workflows.tables.matching import input_levels


@dataclass(frozen=True)
class FrameColumns:
    """Where a DataFrame has a model's inputs, and what may be imputed in each of them."""

    positions: Sequence[int]  # in the DataFrame, of each input; the other fields count inputs
    modelled: Sequence[int]  # all but those of roles, such as covariates
    levels: Levels
    whole: Collection[int]  # those that get only whole numbers
    may_be_invalid: bool  # whether a value that is there may be replaced too

    @classmethod
    def of(cls, frame: Any, fitted: FittedModel, *, draws: bool, may_be_invalid: bool) -> Self:
        """Find a model's columns in a DataFrame, by their labels or else by position."""
        inputs, roles = range(fitted.inputs.n_columns), fitted.column_roles
        modelled = roles.values if roles else inputs
        whole = whole_columns(fitted.model.regular_family, Schema(tuple(range(len(modelled)))))
        return cls(
            positions=find_model_columns(frame, fitted.inputs) or inputs,
            modelled=modelled,
            levels=input_levels(fitted),
            whole={modelled[j] for j in whole if draws},
            may_be_invalid=may_be_invalid,
        )

    def widened(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a part of a lazy table in the types that all of its parts will have."""
        frame = frame.copy(deep=False)
        for j, position, column in self._modelled_columns(frame):
            settings = {"is_whole": j in self.whole, "may_be_invalid": self.may_be_invalid}
            frame.isetitem(position, widen_column(column, self.levels.get(j, ()), **settings))
        return frame

    def filled(self, frame: pd.DataFrame, block: AnyArray, completed: Array) -> pd.DataFrame:
        """Return a copy of a DataFrame with the cells in which its block has been completed."""
        before, after = as_plain_array(block), to_host(completed)
        is_changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
        frame = frame.copy()
        for j, position, column in self._modelled_columns(frame):
            if is_changed[:, j].any():
                new = fill_column(column, is_changed[:, j], after[:, j], self.levels.get(j, ()))
                frame.isetitem(position, new)
        return frame

    def _modelled_columns(self, frame: pd.DataFrame) -> Iterator[tuple[int, int, pd.Series]]:
        """Yield each modelled column, after its positions among the inputs and in the frame."""
        for j in self.modelled:
            yield j, self.positions[j], frame.iloc[:, self.positions[j]]


@dataclass(frozen=True)
class _PartitionFiller:
    """Completes one partition of a Dask DataFrame."""

    columns: FrameColumns
    encoders: Sequence[Callable[[Any], AnyArray]]
    mapper: CompletingMapper

    def __call__(
        self,
        partition: pd.DataFrame,
        first_row: int | None = None,
        group_lines: Array | None = None,
    ) -> pd.DataFrame:
        """Return the completed partition. Draws need the number of its first row."""
        inputs = select_columns(partition, self.columns.positions)
        block = reduce(lambda rows, encode: encode(rows), self.encoders, inputs)
        try:
            completed = self.mapper.in_groups(group_lines)(block, ChunkStart(0, first_row or 0))
        except DataError as error:
            if first_row is not None:
                raise
            raise DataError(f"In a partition, counting from its start: {error}") from None
        return self.columns.filled(self.columns.widened(partition), block, completed)


def fill_partitions(
    frame: Any,
    columns: FrameColumns,
    encoders: Sequence[Callable[[Any], AnyArray]],
    mappers: Sequence[CompletingMapper],
    *,
    draws: bool,
    group_lines: da.Array | None,
) -> list[Any]:
    """Return a lazily completed Dask DataFrame for each mapper.

    For draws, or to give each partition its part of the `group_lines`, count its rows now.
    """
    meta = columns.widened(frame._meta)
    fillers = [_PartitionFiller(columns, encoders, mapper) for mapper in mappers]
    if not draws and group_lines is None:
        return [map_partitions(filler, frame, meta=meta) for filler in fillers]
    import dask.dataframe as dd

    frame = frame.optimize(fuse=False)  # which may join partitions, and so must come first
    sizes = frame.map_partitions(len).compute().tolist()
    # Unlike Dask's `partition_info`, such a Series stays right when only some partitions are taken.
    first_rows = dd.from_map(
        partial(pd.Series, dtype=np.int64),
        [[n] for n in accumulate(sizes[:-1], initial=0)],
        meta=pd.Series(dtype=np.int64),
        divisions=frame.divisions,
        enforce_metadata=False,
    )
    lines = None if group_lines is None else beside_partitions(group_lines, frame, sizes)
    return [
        map_partitions(partial(_fill_from, filler), frame, first_rows, lines, meta=meta)
        for filler in fillers
    ]


def _fill_from(
    filler: _PartitionFiller,
    partition: pd.DataFrame,
    first_row: pd.Series,
    lines: pd.DataFrame | None,
) -> Any:
    """Complete a partition, given a Series with the number of its first row, and any lines."""
    return filler(partition, first_row.item(), None if lines is None else lines.to_numpy())

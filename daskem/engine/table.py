"""The input of a pass: all rows, in memory or in a Dask array, with the arrays of their roles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import dask.array as da

from daskem.core.columns.schema import Schema
from daskem.core.roles import ColumnRoles
from daskem.engine.blocks import inner_array
from daskem.kernels.arrays import AnyArray, device_of

_SPARSE_WIDTH = 32  # about how many values a sparse row stores, which is not known beforehand


@dataclass(frozen=True)
class Table:
    """The rows of a whole data set. The engine cuts it into `Rows`, whatever its roles mean."""

    #: (n, d). A Dask array has whole rows in each chunk, and perhaps chunks of unknown size.
    values: AnyArray
    #: By the names in `core.roles`, each with an entry for each row.
    roles: Mapping[str, AnyArray]
    schema: Schema
    #: The table before any preprocessing, whose values identify the data.
    raw: Self | None = None
    #: The positions of the columns that become a role's array as each block is read, and of those
    #: that stay the values. None if all of them do.
    column_roles: ColumnRoles | None = None

    @property
    def is_lazy(self) -> bool:
        """Whether the values are a Dask array."""
        return isinstance(self.values, da.Array)

    @property
    def is_kept(self) -> bool:
        """Whether daskem already keeps the lazy chunks, so that no pass should cache them."""
        return False

    @property
    def device(self) -> str:
        """The name of the device that holds the values, or that will make them."""
        return device_of(self.values._meta if self.is_lazy else inner_array(self.values))

    @property
    def n_columns(self) -> int:
        """The number of columns that the family models."""
        return len(self.column_roles.values) if self.column_roles else int(self.values.shape[1])

    @property
    def width(self) -> int:
        """How many values a row is taken to hold, in sizing leaves and samples."""
        width = int(self.values.shape[1])
        return min(width, _SPARSE_WIDTH) if self.schema.sparse else width


def is_sized(array: AnyArray) -> bool:
    """Return whether an array knows its number of rows, which a Dask array may not."""
    return not math.isnan(array.shape[0])


def with_chunk_sizes(array: AnyArray) -> AnyArray:
    """Return an array that knows its number of rows. For a Dask array, that may cost a read."""
    return array if is_sized(array) else array.copy().compute_chunk_sizes()

"""Groups of rows that belong to one component, such as the visits of a patient.

A fit treats each group as one row, whose role "members" holds the rows of that group. So whatever
counts, samples, weighs or holds out rows does that to whole groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array


@dataclass(frozen=True, eq=False)
class Members:
    """The rows of some groups. Other code takes it for an array with an entry for each group."""

    rows: Rows  # one group after the other
    sizes: Array  # (groups,), each at least 1

    ndim = 1

    @staticmethod
    def of(groups: Rows) -> "Members":
        """Return the members of rows that each stand for a group."""
        return cast(Members, groups.roles["members"])

    @cached_property
    def starts(self) -> Array:
        """The position of each group's first row, (groups,)."""
        return self.sizes.cumsum() - self.sizes

    def sum(self, values: Array) -> Array:
        """Add up values, (rows, ...), within each group, (groups, ...)."""
        return np.add.reduceat(values, self.starts, axis=0)

    def mean(self, values: Array) -> Array:
        """Return each group's mean of values, (rows, m), without those that are NaN."""
        is_known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.sum(np.where(is_known, values, 0.0)) / self.sum(is_known.astype(np.intp))

    def repeat(self, values: Array) -> Array:
        """Give each row its group's entry of values, (groups, ...)."""
        return values.repeat(self.sizes, axis=0)

    # What any role's array must offer.

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: slice | Array) -> "Members":
        """Return the groups that a slice, a mask or an array of positions picks."""
        sizes, starts = self.sizes[index], self.starts[index]
        if isinstance(index, slice) and index.step in (None, 1) and len(sizes):
            return Members(self.rows[starts[0] : starts[-1] + sizes[-1]], sizes)
        shifts = starts - (sizes.cumsum() - sizes)
        return Members(self.rows[np.arange(sizes.sum()) + shifts.repeat(sizes)], sizes)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Let `np.concatenate` join runs of groups."""
        if function is not np.concatenate:
            return NotImplemented
        parts: Sequence[Members] = args[0]
        sizes = np.concatenate([part.sizes for part in parts])
        return Members(Rows.join([part.rows for part in parts]), sizes)

    def astype(self, dtype: Any, order: str) -> "Members":
        """Return the groups as they are, since their rows have been converted already."""
        return self

    @property
    def shape(self) -> tuple[int]:
        """The number of groups."""
        return (len(self),)

    @property
    def nbytes(self) -> int:
        """The memory that the rows and the sizes take."""
        return self.rows.__sizeof__() + self.sizes.nbytes

    @property
    def hashed_arrays(self) -> list[Array]:
        """The arrays by which a checkpoint knows these groups."""
        return [self.sizes, self.rows.joined_columns()]

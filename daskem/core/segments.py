"""Consecutive segments of an array's first axis, such as the components of each of several runs."""

from functools import cached_property
from typing import Any

import numpy as np

from daskem.kernels.arrays import Array


class Segments:
    """R segments of C entries in all, none of which is empty. They may differ in size."""

    def __init__(self, sizes: Any) -> None:
        self.sizes: Array = np.asarray(sizes)
        self.starts: Array = self.sizes.cumsum() - self.sizes
        #: Which places of `pad`'s result hold an entry of their own, (R, the largest size).
        self.mask: Array = np.arange(self.sizes.max()) < self.sizes[:, None]
        self._are_equal = bool(self.mask.all())

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def slices(self) -> list[slice]:
        """The entries of each segment."""
        return list(map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist()))

    def entries(self, segments: Array) -> Array:
        """Return the positions of the entries of some segments, one segment after the other."""
        return self._positions[segments][self.mask[segments]]

    def pad(self, values: Array) -> Array:
        """Return values, (C, ...), as (R, largest size, ...). Short segments repeat their last."""
        if self._are_equal:
            return values.reshape(*self.mask.shape, *values.shape[1:])
        return values.take(self._positions, axis=0)

    def max(self, values: Array) -> Array:
        """Return each segment's largest values, (R, ...)."""
        return np.maximum.reduce(self.pad(values), axis=1)

    def sum(self, values: Array) -> Array:
        """Return each segment's sum of finite values, (R, ...)."""
        if values.ndim == 1:
            return np.add.reduceat(values, self.starts)
        sums = self._indicators @ self.pad(values.reshape(len(values), -1))
        return sums.reshape(-1, *values.shape[1:])

    def repeat(self, values: Array) -> Array:
        """Return each segment's values, (R, ...), once for each of its entries, (C, ...)."""
        return values.repeat(self.sizes, axis=0)

    def shares(self, values: Array) -> Array:
        """Return each entry's share of its segment's sum, (C,)."""
        return values / self.repeat(self.sum(values))

    @cached_property
    def _positions(self) -> Array:
        """The entry that each place of `pad`'s result holds."""
        return self.starts[:, None] + self.mask.cumsum(axis=1) - 1

    @cached_property
    def _indicators(self) -> Array:
        """The mask as numbers, with which a matrix product sums faster than `reduceat` does."""
        return self.mask[:, None].astype(float)

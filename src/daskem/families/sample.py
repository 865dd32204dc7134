"""What a family learns of the data's scale before EM starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskem.kernels.arrays import Array, to_host


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of each column."""

    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(_extreme(rows, np.min), _extreme(rows, np.max))

    def __add__(self, other: Self) -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


def _extreme(rows: Array, pick: Callable[..., Array]) -> Array:
    # Reducing a tall, narrow array is slow in NumPy and CuPy alike, so first fold it wider.
    n, d = rows.shape
    fold = max(min(math.isqrt(n), n // d), 1)
    wide = pick(rows[n % fold :].reshape(-1, fold * d), axis=0).reshape(fold, d)
    return to_host(pick(np.concatenate([wide, rows[: n % fold]]), axis=0)).astype(np.float64)


@dataclass(frozen=True)
class Sample:
    """A bounded sample of the rows, split into the starting clusters."""

    rows: Array  # (n, d), float64
    weights: Array  # (n,), positive, of mean 1
    labels: Array  # (n,), with every component present

    def spread(self, ranges: Ranges) -> Array:
        """Return each column's variance within the starting clusters.

        Where that is zero, fall back to its variance over the sample, and then to the square of
        its range over all rows. Only a constant column gets zero.
        """
        spread = self._variance_within(self.labels)
        for fallback in (self._variance_within(0 * self.labels), (ranges.high - ranges.low) ** 2):
            spread = np.where(spread > 0, spread, fallback)
        return spread

    def _variance_within(self, labels: Array) -> Array:
        # Measured from a member of each cluster, so that equal values give exactly zero.
        rows = self.rows - self.rows[np.unique(labels, return_index=True)[1]][labels]
        totals = np.column_stack([np.bincount(labels, self.weights * column) for column in rows.T])
        means = totals / np.bincount(labels, self.weights)[:, None]
        return np.average((rows - means[labels]) ** 2, axis=0, weights=self.weights)

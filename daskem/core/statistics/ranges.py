"""The range of each column, which adds over any split of the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from daskem.kernels.arrays import Array, has_missing, is_sparse, to_host


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of each column, or NaN if it has none."""

    low: Array  # (d,)
    high: Array  # (d,)

    @classmethod
    def of(cls, rows: Array) -> Self:
        """Find the ranges of the rows, leaving out any NaN."""
        if is_sparse(rows):
            columns = csc_array(rows, dtype=np.float64)
            return cls(columns.min(axis=0).toarray().ravel(), columns.max(axis=0).toarray().ravel())
        low = _reduce_columns(rows, np.min)
        if has_missing(low):
            rows = to_host(rows)
            return cls(_reduce_columns(rows, np.fmin.reduce), _reduce_columns(rows, np.fmax.reduce))
        return cls(low, _reduce_columns(rows, np.max))

    def __add__(self, other: Self) -> "Ranges":
        return Ranges(np.fmin(self.low, other.low), np.fmax(self.high, other.high))

    @property
    def widths(self) -> Array:
        """Each column's highest value less its lowest, or 0 if it has none."""
        return np.nan_to_num(self.high - self.low)


def varies_only_by_rounding(low: Array, high: Array) -> Array:
    """Return a mask of the columns that vary only in their last bits, as 0.3 and 0.1 + 0.2 do."""
    return (high > low) & (high - low <= 8 * np.spacing(np.abs(high)))


def _reduce_columns(rows: Array, reduce: Callable[..., Array]) -> Array:
    """Return each column's minimum or maximum, as float64 on the host."""
    # Reducing a tall, narrow array is slow in NumPy and CuPy alike, so first fold it wider.
    n, d = rows.shape
    n_folds = max(min(math.isqrt(n), n // d), 1)
    n_left_over = n % n_folds
    folded = reduce(rows[n_left_over:].reshape(-1, n_folds * d), axis=0).reshape(n_folds, d)
    extremes = reduce(np.concatenate([folded, rows[:n_left_over]]), axis=0)
    return to_host(extremes).astype(np.float64)

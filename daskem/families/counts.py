"""What the families of counts have in common."""

from collections.abc import Callable

import numpy as np

from daskem.kernels.arrays import Array, is_sparse, map_stored

#: What `mark_non_counts` demands, for error messages.
COUNT_SUPPORT = "whole numbers ≥ 0 and up to 1e12"
_MAX_COUNT = np.float64(1e12)  # beyond this, x·ln λ and ln x! cancel to rounding noise
_N_QUANTILES = 1000  # enough to draw from, and few enough to store in a model file


def mark_non_counts(rows: Array) -> Array:
    """Return a mask of the dense or sparse values that are not whole numbers from 0 to 1e12."""
    if is_sparse(rows):
        return map_stored(mark_non_counts, rows)
    outside = (rows < 0) | (rows > _MAX_COUNT)
    return outside | (rows != np.floor(rows)) if rows.dtype.kind == "f" else outside


def root_shares(counts: Array) -> Array:
    """Return the root of each count's share of its row, in which a row's total plays no part."""
    return (counts / np.maximum(counts.sum(axis=1), 1)[:, None]) ** 0.5


def count_quantiles(counts: Array) -> Array:
    """Return about a thousand evenly spaced quantiles of some whole numbers."""
    return np.sort(counts).astype(np.int64)[:: max(len(counts) // _N_QUANTILES, 1)]


def invert_count_cdf(cdf: Callable[[Array], Array], shares: Array, limits: Array) -> Array:
    """Return the least counts at which a distribution function reaches these shares, by bisection.

    The search starts below the `limits`, and doubles any that are too low.
    """
    low, high = np.full(shares.shape, -1.0), np.ceil(limits)
    while (is_short := (cdf(high) < shares) & (high < _MAX_COUNT)).any():
        low, high = np.where(is_short, high, low), np.where(is_short, 2 * high + 1, high)
    high = np.minimum(high, _MAX_COUNT)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        is_short = (cdf(middle) < shares) & (middle < high)
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return high + 0.0  # the ceiling of −0.5 is −0, which this makes 0

"""What the families of counts have in common."""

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

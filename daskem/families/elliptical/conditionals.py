"""The mean and the variance of each missing value under normal components, given its row."""

from collections.abc import Iterator

import numpy as np

from daskem.kernels.arrays import Array


def conditional_moments(
    means: Array, factors: Array, rows: Array
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield each set of n rows that lack the same m columns, with the moments of those values.

    An item holds the rows' and the columns' positions, the means, (K, n, m), and the variances,
    (K, 1, m). `factors`, (K, d, d), has each U with U·Uᵀ = Σ⁻¹.
    """
    precisions = factors @ factors.mT
    patterns, inverse = np.unique(np.isnan(rows), axis=0, return_inverse=True)
    groups = np.split(np.argsort(inverse, kind="stable"), np.bincount(inverse).cumsum()[:-1])
    for is_missing, positions in zip(patterns, groups, strict=True):
        columns = np.flatnonzero(is_missing)
        if len(columns):
            covariances = np.linalg.inv(precisions[:, columns[:, None], columns])
            centred = np.where(is_missing, 0.0, rows[positions] - means[:, None])
            expected = means[:, None, columns] - centred @ precisions[:, :, columns] @ covariances
            yield positions, columns, expected, covariances.diagonal(0, 1, 2)[:, None]

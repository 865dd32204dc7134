"""Means and scatters of chosen pairs, in float64 whatever the rows' precision.

Each kernel takes the two arrays of `Pairs` as `starts` and `listed`, and each pair's positive
responsibility as `resp`. It adds to arrays of zeros.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel


@kernel
def add_means(
    rows: Array, starts: Array, listed: Array, resp: Array, counts: Array, means: Array
) -> None:
    """Find each component's count, (K,), and its mean, (K, d), which stays 0 if it has no pair."""
    for k in range(len(counts)):
        if starts[k] == starts[k + 1]:
            continue
        heaviest = starts[k]
        for p in range(starts[k], starts[k + 1]):
            counts[k] += resp[p]
            heaviest = p if resp[p] > resp[heaviest] else heaviest
        # Measured from one of the rows, equal values have exactly their own mean.
        origin, mean = rows[listed[heaviest]], means[k]
        for p in range(starts[k], starts[k + 1]):
            row, share = rows[listed[p]], resp[p] / counts[k]
            for j in range(len(mean)):
                mean[j] += share * (np.float64(row[j]) - origin[j])
        for j in range(len(mean)):
            mean[j] += origin[j]


@kernel
def add_diagonal_scatters(
    rows: Array, starts: Array, listed: Array, resp: Array, means: Array, scatters: Array
) -> None:
    """Add up the diagonals of each component's scatter about its mean, (K, d)."""
    for k in range(len(means)):
        mean, scatter = means[k], scatters[k]
        for p in range(starts[k], starts[k + 1]):
            row, weight = rows[listed[p]], resp[p]
            for j in range(len(mean)):
                scatter[j] += weight * (row[j] - mean[j]) ** 2


@kernel
def add_full_scatters(
    rows: Array, starts: Array, listed: Array, resp: Array, means: Array, scatters: Array
) -> None:
    """Add up the lower triangles of the scatters, (K, d, d), or of their sum, (1, d, d)."""
    centred = np.empty(rows.shape[1])
    for k in range(len(means)):
        mean, scatter = means[k], scatters[k % len(scatters)]
        for p in range(starts[k], starts[k + 1]):
            row = rows[listed[p]]
            for j in range(len(mean)):
                centred[j] = row[j] - mean[j]
            for i in range(len(mean)):
                line, weighted = scatter[i], resp[p] * centred[i]
                for j in range(i + 1):
                    line[j] += weighted * centred[j]

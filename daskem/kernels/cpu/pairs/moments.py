"""Means and scatters of chosen pairs, in float64 whatever the rows' precision.

Each kernel takes the two arrays of `Pairs` as `starts` and `listed`, and each pair's positive
responsibility as `resp`. It adds to arrays of zeros.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.blocks import DOT_HEIGHT, add_dot_block
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.tiles import buffer, whole_strips

_TILE_PAIRS = 64  # a multiple of every processor's strip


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
    d = rows.shape[1]
    tile = buffer(d + -d % 3, _TILE_PAIRS, scatters[0])  # the centred rows, weighted and transposed
    total = np.empty((d, len(tile)))
    for k in range(len(means)):
        if starts[k] == starts[k + 1]:
            continue
        mean, scatter = means[k], scatters[k % len(scatters)]
        total[:] = 0
        for first in range(starts[k], starts[k + 1], _TILE_PAIRS):
            n = min(_TILE_PAIRS, starts[k + 1] - first)
            for t in range(n):
                row, root = rows[listed[first + t]], np.sqrt(resp[first + t])
                for j in range(d):
                    tile[j, t] = root * (row[j] - mean[j])
            width = whole_strips(n, tile)
            tile[:, n:width] = 0
            for i in range(0, d, DOT_HEIGHT):
                for j in range(0, min(i + DOT_HEIGHT, d), 3):
                    add_dot_block(tile, i, d - i, tile, j, width, total, i)
        for i in range(d):
            for j in range(i + 1):
                scatter[i, j] += total[i, j]

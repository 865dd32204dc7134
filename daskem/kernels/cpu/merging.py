"""Merge two sets of diagonal moments in one sweep, where NumPy takes eight."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.layout import read_only


@kernel
def _merge(ours: tuple[Array, ...], theirs: tuple[Array, ...], mean: Array, scatter: Array) -> None:
    """Fill the merged `mean` and `scatter` by the very operations of `Moments.__add__`."""
    count, our_mean, our_scatter = ours
    share, their_mean, their_scatter = theirs
    for k in range(len(mean)):
        start = our_mean if count[k] > 0 else their_mean
        their_share = share[k]
        root = np.sqrt(abs(count[k] * their_share))
        for j in range(mean.shape[1]):
            shift = their_mean[k, j] - start[k, j]
            scatter[k, j] = (
                (shift * root) * (shift * root) + our_scatter[k, j] + their_scatter[k, j]
            )
            mean[k, j] = start[k, j] + shift * their_share


def merge(ours: tuple[Array, ...], theirs: tuple[Array, ...]) -> tuple[Array, Array]:
    """Return the mean and the scatter, (K, d), of two sets of rows together.

    `ours` is a count, a mean and a scatter. `theirs` has its share of both counts in first place.
    """
    ours, theirs = (tuple(read_only(a, np.dtype(float)) for a in side) for side in (ours, theirs))
    mean, scatter = np.empty(ours[1].shape), np.empty(ours[1].shape)
    _merge(ours, theirs, mean, scatter)
    return mean, scatter

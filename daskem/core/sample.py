"""What a family learns of the data's scale before EM starts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from daskem.core.outliers import inliers
from daskem.kernels.arrays import Array, has_missing, to_host

# The least deviation as a share of the range, and the least variance. Below them squared distances
# and precisions could overflow.
_SPAN, _LEAST = 1e-70, 1e-280


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of each column, or NaN if it has none."""

    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        if has_missing(rows):
            rows = to_host(rows)
            return cls(_extreme(rows, np.fmin.reduce), _extreme(rows, np.fmax.reduce))
        return cls(_extreme(rows, np.min), _extreme(rows, np.max))

    def __add__(self, other: Self) -> "Ranges":
        return Ranges(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def _extreme(rows: Array, pick: Callable[..., Array]) -> Array:
    # Reducing a tall, narrow array is slow in NumPy and CuPy alike, so first fold it wider.
    n, d = rows.shape
    fold = max(min(math.isqrt(n), n // d), 1)
    wide = pick(rows[n % fold :].reshape(-1, fold * d), axis=0).reshape(fold, d)
    return to_host(pick(np.concatenate([wide, rows[: n % fold]]), axis=0)).astype(np.float64)


@dataclass(frozen=True)
class ClusteredSample:
    """A bounded sample of the rows, split into the starting clusters."""

    rows: Array  # (n, d), float64, with any gaps filled
    weights: Array  # (n,), positive, of mean 1
    labels: Array  # (n,), with every component present
    texts: Mapping[float, str] = field(default_factory=dict)  # for the keys of all text in the data

    def spread(self, ranges: Ranges) -> Array:
        """Return each column's variance within the starting clusters.

        Where that is zero, fall back to its variance over the sample, and then to the square of
        its range over all rows. Only a constant column gets zero.
        """
        spread = np.average(self._within, axis=0, weights=self._sizes)
        if not (spread > 0).all():
            spread = np.where(spread > 0, spread, self._variances(0 * self.labels)[0])
        return np.where(spread > 0, spread, np.nan_to_num(ranges.high - ranges.low) ** 2)

    def least_spread(self, ranges: Ranges) -> Array:
        """As `spread`, but of the narrowest cluster that is large enough to tell, and not flat."""
        variances = self._within
        telling = (variances > 0) & (np.bincount(self.labels) >= 20)[:, None]
        least = np.minimum(
            variances.min(axis=0, where=telling, initial=np.inf), self.spread(ranges)
        )
        lowest = np.maximum((_SPAN * np.nan_to_num(ranges.high - ranges.low)) ** 2, _LEAST)
        least = np.where(least > 0, np.maximum(least, lowest), 0.0)
        # Rounding is no spread, so such a column gets a floor under which it counts as constant.
        return np.where(only_rounding(ranges.low, ranges.high), ranges.high**2, least)

    def floor_spread(self, ranges: Ranges, diagonal: bool) -> Array:
        """As `least_spread`, but from the ranges for columns that determine one another.

        Their floor sets the likelihood, so fits with other clusters must have the same to compare.
        """
        own, (n, d) = self.least_spread(ranges), self.rows.shape
        if diagonal or n <= d:
            return own
        centred = self.rows - self.rows.mean(axis=0)
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        values, vectors = np.linalg.eigh(centred.T @ centred)
        shared = (np.nan_to_num(ranges.high - ranges.low) / 30) ** 2
        tied = (vectors[:, values < 1e-11] ** 2).sum(axis=1) > 1e-3
        return np.where(tied & (shared < 1e3 * own), shared, own)

    @property
    def _sizes(self) -> Array:
        return np.bincount(self.labels, self.weights)

    @cached_property
    def _within(self) -> Array:
        return self._variances(self.labels)

    def residuals(self) -> Array:
        """Return each row less the mean of its cluster."""
        return self._centred(np.unique(self.labels, return_inverse=True)[1])[1]

    def _variances(self, labels: Array) -> Array:
        means, rows = self._centred(labels)
        return means @ np.square(rows, out=rows)

    def _centred(self, labels: Array) -> tuple[Array, Array]:
        """Return the matrix that averages over each cluster, (K, n), and the rows' residuals."""
        shares = self.weights / np.bincount(labels, self.weights)[labels]
        means = csc_array((shares, labels, np.arange(len(labels) + 1)))
        # Measured from a member of each cluster, so that equal values give exactly zero.
        rows = self.rows - self.rows[np.unique(labels, return_index=True)[1]][labels]
        rows -= (means @ rows)[labels]
        return means, rows


def only_rounding(low: Array, high: Array) -> Array:
    """Mark the columns that vary, but only in their last bits, as 0.3 and 0.1 + 0.2 do."""
    return (high > low) & (high - low <= 8 * np.spacing(np.abs(high)))


def fill_missing(rows: Array, labels: Array, spare: Array) -> Array:
    """Fill each gap with a value of its column and cluster, or of its column, or from `spare`.

    Unlike means, such values are in the support and keep the spread.
    """
    if not has_missing(rows):
        return rows
    rows, order = rows.copy(), np.argsort(labels, kind="stable")
    for column, fallback in zip(rows.T, spare, strict=True):
        gaps, seen = order[np.isnan(column[order])], order[~np.isnan(column[order])]
        first, end = (
            np.searchsorted(labels[seen], labels[gaps], side) for side in ("left", "right")
        )
        first, n_donors = first * (end > first), np.where(end > first, end - first, len(seen))
        column[gaps] = (
            column[seen[first + np.arange(len(gaps)) % n_donors]] if len(seen) else fallback
        )
    return rows


def without_far_rows(sample: ClusteredSample) -> ClusteredSample:
    """Keep only the sample's `inliers`."""
    near = inliers(sample.rows)
    return ClusteredSample(sample.rows[near], sample.weights[near], sample.labels[near])


def root_shares(counts: Array) -> Array:
    """Return the root of each count's share of its row, in which a row's length plays no part."""
    return (counts / np.maximum(counts.sum(axis=1), 1)[:, None]) ** 0.5


def thinned(counts: Array) -> Array:
    """Return about a thousand quantiles of whole numbers, to draw from."""
    return np.sort(counts).astype(np.int64)[:: max(len(counts) // 1000, 1)]

"""A sample of the rows in their starting clusters, from which a family takes the data's scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csc_array

from daskem.core.outliers import mark_inliers
from daskem.core.rows import FamilyInput, Rows
from daskem.core.statistics.ranges import Ranges, varies_only_by_rounding
from daskem.kernels.arrays import Array, has_missing, is_sparse, tiles, to_dense

# Below these limits, squared distances and precisions could overflow.
_MIN_DEVIATION = 1e-70  # as a share of the column's range
_MIN_VARIANCE = 1e-280
_MEAN_ROUNDING = 1e-13  # equal values may lie this share of their mean from it
_MIN_CLUSTER_ROWS = 20  # a smaller cluster may be narrow by chance
# Of the correlation matrix. A smaller eigenvalue means that some columns determine one another.
_MIN_EIGENVALUE = 1e-11
_MIN_LOADING = 1e-3  # a column with a smaller squared loading plays no part in an eigenvector


@dataclass(frozen=True)
class ClusteredSample:
    """A bounded sample of the rows, split into the starting clusters."""

    rows: Array  # (n, d), float64, with any missing values filled
    weights: Array  # (n,), positive, of mean 1
    labels: Array  # (n,), with every component present
    texts: Mapping[float, str] = field(default_factory=dict)  # all text in the data, by its hash
    roles: Mapping[str, Array] = field(default_factory=dict)  # such as predictors

    def view(self, row_roles: Sequence[str]) -> FamilyInput:
        """Return the sample as a family with these roles takes it: `Rows`, or the bare values."""
        return Rows(self.rows, self.roles).view(row_roles)

    def cluster_means(self) -> Array:
        """Return the weighted mean of each cluster, (K, d)."""
        return to_dense(self._averaging_matrix(self.labels) @ self.rows)

    def residuals(self) -> Array:
        """Return each row less the mean of its cluster, (n, d). Some clusters may be empty."""
        _, labels = np.unique(self.labels, return_inverse=True)
        return self._residuals(labels, self._averaging_matrix(labels))

    def spread(self, ranges: Ranges) -> Array:
        """Return each column's variance within the starting clusters, (d,).

        Where that is zero, fall back to its variance over the sample, and then to the square of
        its range over all rows. Only a constant column gets zero.
        """
        sizes = np.bincount(self.labels, self.weights)
        spread = np.average(self._cluster_variances, axis=0, weights=sizes)
        if not (spread > 0).all():
            (overall,) = self._variances(np.zeros_like(self.labels))
            spread = np.where(spread > 0, spread, overall)
        return np.where(spread > 0, spread, ranges.widths**2)

    def floor_spread(self, ranges: Ranges, diagonal: bool) -> Array:
        """Return the variance of each column, (d,), of which the covariance floor is a share.

        This is usually the narrowest cluster's. But if columns determine one another, and the
        covariances are not `diagonal`, the floor sets the likelihood. Those columns then get a
        variance from their ranges, so that fits with other clusters have the same, and compare.
        """
        narrowest = self._narrowest_spread(ranges)
        n, d = self.rows.shape
        if diagonal or n <= d:
            return narrowest
        from_range = (ranges.widths / 30) ** 2
        # An outlier can stretch the range so far that the floor would swamp the clusters.
        usable = from_range < 1e3 * narrowest
        return np.where(self._collinear_columns() & usable, from_range, narrowest)

    def _narrowest_spread(self, ranges: Ranges) -> Array:
        """Return each column's least variance in a cluster that is large enough, and not flat."""
        variances = self._cluster_variances
        reliable = (variances > 0) & (np.bincount(self.labels) >= _MIN_CLUSTER_ROWS)[:, None]
        narrowest = variances.min(axis=0, where=reliable, initial=np.inf)
        narrowest = np.minimum(narrowest, self.spread(ranges))
        limit = np.maximum((_MIN_DEVIATION * ranges.widths) ** 2, _MIN_VARIANCE)
        narrowest = np.where(narrowest > 0, np.maximum(narrowest, limit), 0.0)
        # Rounding is no spread, so such a column gets a floor under which it counts as constant.
        return np.where(varies_only_by_rounding(ranges.low, ranges.high), ranges.high**2, narrowest)

    def _collinear_columns(self) -> Array:
        """Return a mask, (d,), of the columns that are constant or linear functions of others."""
        centred = self.rows - self.rows.mean(axis=0)
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        values, vectors = np.linalg.eigh(centred.T @ centred)
        return (vectors[:, values < _MIN_EIGENVALUE] ** 2).sum(axis=1) > _MIN_LOADING

    @cached_property
    def _cluster_variances(self) -> Array:
        """Each column's variance in each starting cluster, (K, d)."""
        return self._variances(self.labels)

    def _variances(self, labels: Array) -> Array:
        """Return each column's variance in each of the clusters that `labels` define, (K, d)."""
        averaging = self._averaging_matrix(labels)
        if is_sparse(self.rows):
            return _sparse_variances(self.rows, labels, averaging)
        residuals = self._residuals(labels, averaging)
        return averaging @ np.square(residuals, out=residuals)

    def _averaging_matrix(self, labels: Array) -> Array:
        """Return the sparse matrix, (K, n), that takes the weighted mean over each cluster."""
        shares = self.weights / np.bincount(labels, self.weights)[labels]
        return csc_array((shares, labels, np.arange(len(labels) + 1)))

    def _residuals(self, labels: Array, averaging: Array) -> Array:
        """Return each row less the mean of its cluster, given the clusters' averaging matrix."""
        # Measured from a member of each cluster, so that equal values give exactly zero.
        _, first_members = np.unique(labels, return_index=True)
        rows = self.rows[first_members][labels]
        np.subtract(self.rows, rows, out=rows)
        means = averaging @ rows
        for tile in tiles(rows, 1):  # or the means would take as much memory as the rows
            rows[tile] -= means[labels[tile]]
        return rows


def _sparse_variances(rows: Array, labels: Array, averaging: Array) -> Array:
    """Return each column's variance in each cluster of sparse rows, (K, d), to all its digits."""
    means = to_dense(averaging @ rows)
    stored = coo_array(rows)
    cells = labels[stored.row], stored.col
    shares = averaging.sum(axis=0)[stored.row]

    def total(values: Array) -> Array:
        """Add up one value for each stored one, by cluster and column."""
        return coo_array((values, cells), means.shape).toarray()

    has_zeros = total(np.ones(stored.nnz)) < np.bincount(labels)[:, None]
    variances = total(shares * (stored.data - means[cells]) ** 2)
    variances += np.where(has_zeros, np.maximum(1 - total(shares), 0), 0) * means**2
    return np.where(variances > (_MEAN_ROUNDING * means) ** 2, variances, 0.0)


def without_far_rows(sample: ClusteredSample) -> ClusteredSample:
    """Return the sample without the rows that would set a column's variance by themselves."""
    near = mark_inliers(sample.rows)
    return ClusteredSample(sample.rows[near], sample.weights[near], sample.labels[near])


def fill_missing(rows: Array, labels: Array, fallbacks: Array) -> Array:
    """Fill each NaN with an observed value of its column, from its own cluster if there is one.

    Unlike means, such values are in the support and keep the spread (hot-deck imputation). A
    column with no value at all gets its entry of `fallbacks`, (d,).
    """
    if not has_missing(rows):
        return rows
    rows = rows.copy()
    by_cluster = np.argsort(labels, kind="stable")
    for column, fallback in zip(rows.T, fallbacks, strict=True):
        is_missing = np.isnan(column[by_cluster])
        missing, donors = by_cluster[is_missing], by_cluster[~is_missing]
        if not len(donors):
            column[missing] = fallback
            continue
        starts = np.searchsorted(labels[donors], labels[missing], "left")
        stops = np.searchsorted(labels[donors], labels[missing], "right")
        in_cluster = stops > starts
        n_donors = np.where(in_cluster, stops - starts, len(donors))
        turns = np.where(in_cluster, starts, 0) + np.arange(len(missing)) % n_donors
        column[missing] = column[donors[turns]]
    return rows

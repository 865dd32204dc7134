"""The sample as k-means sees it: centred, weighted points, which may be sparse or incomplete."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import pairwise_distances

from daskem.core.outliers import medians_and_deviations
from daskem.core.statistics.ranges import Ranges, varies_only_by_rounding
from daskem.em.initialization.partitions.kmeans import (
    METHODS,
    Method,
    best_kmeans_labels,
    nearest_centres,
)
from daskem.em.sharing import shared
from daskem.kernels.arrays import AnyArray, Array, SparseRows, has_missing, is_sparse, to_dense

_MAX_BULK_CELLS = 500_000  # more would not move the medians that `medians_and_deviations` finds
_MAX_LINEAR_WIDTHS = 1e4  # from a column's median; the square of that still leaves eight digits
# So few rows misjudge a width by far less than the ratio of these two limits.
_N_PROBES = 128
_MAX_COMPACT_WIDTHS = 1e2
# With missing values, k-means starts on the most complete twentieth of the points, but on enough
# of them to place each centre. A few iterations on all points follow.
_COMPLETE_ONE_IN = 20
_MIN_COMPLETE_PER_CLUSTER = 20
_ITERATIONS_ON_ALL = 10


@dataclass(frozen=True)
class LogTails:
    """Puts values that lie very far from their column's median on a log scale.

    It is needed for a fill value such as 1e20, whose square would leave no digit for the others.
    """

    medians: Array  # (d,)
    #: The distance from the median at which the log scale begins, (d,).
    limits: Array

    @classmethod
    @shared
    def if_needed(cls, values: Array, ranges: Ranges) -> Self | None:
        """Return the map for these values, (n, d), or None if none of them lies so far out."""
        bulk = values[:: values.size // _MAX_BULK_CELLS + 1]
        if len(bulk) > 4 * _N_PROBES and _is_compact(bulk[:: len(bulk) // _N_PROBES], ranges):
            return None
        medians, widths = medians_and_deviations(bulk)
        limits = _MAX_LINEAR_WIDTHS * widths
        farthest = np.maximum(ranges.high - medians, medians - ranges.low)
        return cls(medians, limits) if (farthest > limits).any() else None

    def __call__(self, values: Array) -> Array:
        """Return values less their medians, with those beyond the limits on a log scale."""
        with np.errstate(over="ignore"):
            centred = values - self.medians
            ratios = np.clip(np.abs(centred) / self.limits, 1.0, 1e300)
        return centred / ratios * (1 + np.log(ratios))


def _is_compact(probes: Array, ranges: Ranges) -> bool:
    """Return whether a few rows show that no column has a value anywhere near too far out."""
    _, widths = medians_and_deviations(probes)
    limits = np.where(np.isfinite(widths), _MAX_COMPACT_WIDTHS * widths, 0.0)
    return bool((ranges.widths <= limits).all())


@dataclass(frozen=True)
class SeedingPoints:
    """Weighted points that are to be split into clusters. Distances skip their missing values."""

    #: (n, d), with 0 for a missing value.
    values: Array
    weights: Array  # (n,)
    n_clusters: int
    #: Which values are not missing, (n, d), or None if none is missing.
    is_observed: Array | None = None

    # How `values` came from the given coordinates, in the order in which these apply.
    log_tails: LogTails | None = None
    origin: Array | float = 0.0
    units: Array | float = 1.0

    @classmethod
    def of(cls, values: Array, weights: Array, n_clusters: int) -> Self:
        """Prepare points, (n, d). Dense ones are centred, since k-means expands squares."""
        if is_sparse(values):
            return cls(_with_32_bit_indices(values), weights, n_clusters)
        is_observed = ~np.isnan(values) if has_missing(values) else None
        ranges = Ranges.of(values)
        log_tails = LogTails.if_needed(values, ranges)
        if log_tails is not None:
            values = log_tails(values)
        where = True if is_observed is None else is_observed
        counts = len(values) if is_observed is None else np.maximum(is_observed.sum(axis=0), 1)
        origin = values.sum(axis=0, where=where) / counts
        centred = np.subtract(values, origin, out=np.zeros_like(values, float), where=where)
        centred[:, varies_only_by_rounding(ranges.low, ranges.high)] = 0
        return cls(
            centred,
            weights,
            n_clusters,
            is_observed=is_observed,
            log_tails=log_tails,
            origin=origin,
        )

    def transform(self, values: Array) -> Array:
        """Map other points, (m, d), from the given coordinates to those of `self.values`."""
        if self.log_tails is not None:
            values = self.log_tails(values)
        return (values - self.origin) / self.units

    def rescale(self, units: Array) -> Self:
        """Return the points with each column divided by its unit, (d,). A unit of 0 drops one."""
        units = np.where(units > 0, units, np.inf)
        return replace(self, values=self.values / units, units=self.units * units)

    def standardize(self) -> Self:
        """Return the points with each column divided by its standard deviation."""
        return self.rescale(self.deviations())

    def deviations(self) -> Array:
        """Return each column's weighted standard deviation, exactly 0 for a constant one, (d,)."""
        shares = self.weights / self.weights.sum()
        residuals = self.values - shares @ self.values
        deviations = np.sqrt(shares @ np.square(residuals, out=residuals))
        ranges = Ranges.of(self.values)
        return np.where(ranges.high > ranges.low, deviations, 0.0)

    def take(self, indices: Array) -> Self:
        """Return the points with these indices."""
        is_observed = None if self.is_observed is None else self.is_observed[indices]
        return replace(
            self,
            values=self.values[indices],
            weights=self.weights[indices],
            is_observed=is_observed,
        )

    def partition(self, method: str, seed: int) -> Array:
        """Return a label for each point, (n,), by the one of `METHODS` that has this name."""
        if method == "random":  # which looks at no value, missing or not
            return METHODS[method](self.values, self.weights, self.n_clusters, seed)
        n_iterations = _ITERATIONS_ON_ALL if method == "kmeans" else 1
        return self._partition(METHODS[method], seed, n_iterations)

    def best_kmeans(self, seed: int) -> Array:
        """Return a label for each point, (n,), by the best of a few runs of k-means."""
        return self._partition(best_kmeans_labels, seed, _ITERATIONS_ON_ALL)

    def _partition(self, method: Method, seed: int, n_iterations: int) -> Array:
        """Apply a method to the most complete points, and iterate k-means from there on all.

        Incomplete points lie at the mean in some columns, and would form clusters of their own.
        """
        k = self.n_clusters
        if self.is_observed is None:
            return method(self.values, self.weights, k, seed)
        n_missing = (~self.is_observed).sum(axis=1)
        n_wanted = max(_MIN_COMPLETE_PER_CLUSTER * k, len(n_missing) // _COMPLETE_ONE_IN)
        is_used = n_missing <= np.sort(n_missing)[:n_wanted].max()
        labels = np.full(len(self.weights), -1)
        labels[is_used] = method(self.values[is_used], self.weights[is_used], k, seed)
        for _ in range(n_iterations):
            labels = self.nearest(self.centres(labels))
        return labels

    def nearest(self, centres: Array) -> Array:
        """Return the index of the centre, of (K, d), that is nearest to each point, (n,)."""
        if self.is_observed is None:
            return nearest_centres(self.values, centres)
        return (self.is_observed @ (centres**2).T - 2 * self.values @ centres.T).argmin(axis=1)

    def centres(self, labels: Array) -> Array:
        """Return the mean of each cluster, (K, d). Points with a label of −1 are left out."""
        n = len(labels)
        used = np.flatnonzero((labels >= 0) & (labels < self.n_clusters))
        members = SparseRows((self.weights[used], (labels[used], used)), (self.n_clusters, n))
        totals = to_dense(members @ self.values)
        observed = np.ones((n, 1)) if self.is_observed is None else self.is_observed.astype(float)
        return totals / np.maximum(members @ observed, 1e-300)

    def match_known_labels(self, labels: Array, known: Array) -> Array:
        """Adapt a partition to the `known` labels, (n,), which are −1 where they are unknown.

        Each known class replaces the cluster that is nearest to it, and the other clusters take
        the numbers that remain. Every point without a known label then joins the nearest centre.
        """
        components = np.arange(self.n_clusters)
        if known.max() < 0 or not len(classes := np.intersect1d(known, components)):
            return labels
        cluster_centres = self.centres(labels)
        centres = self.centres(known)
        _, replaced = linear_sum_assignment(pairwise_distances(centres[classes], cluster_centres))
        centres[np.setdiff1d(components, classes)] = np.delete(cluster_centres, replaced, axis=0)
        return np.where(np.isin(known, classes), known, self.nearest(centres))


@dataclass(frozen=True)
class Space:
    """Points, and any other units to measure them in. Several spaces can share one array."""

    unscaled: SeedingPoints
    units: Array | None = None  # (d,)

    def points(self) -> SeedingPoints:
        """Return the points in this space's units."""
        return self.unscaled if self.units is None else self.unscaled.rescale(self.units)


def _with_32_bit_indices(values: AnyArray) -> Array:
    """Return a sparse array in CSR form with 32-bit indices, the only kind that k-means takes."""
    csr = values.tocsr()
    parts = csr.data, csr.indices.astype(np.int32), csr.indptr.astype(np.int32)
    return SparseRows(parts, shape=csr.shape)

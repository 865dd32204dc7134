"""Ways to split a sample into starting clusters."""

import copy
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from threadpoolctl import ThreadpoolController

from daskem.families.sample import bulk_of, only_rounding
from daskem.kernels.arrays import Array, SparseRows, has_gaps, is_sparse

_KMEANS_WORK = 2e7  # rows × K × d, summed over the tries of the first start
_KMEANS_PAIRS = 30_000_000  # of a row and a centre; past them k-means sees a part of the sample
_REACH = 1e4  # in units of `bulk_of`
_ALONE_WORK = 1e8  # rows × K × d, below which k-means runs on one thread


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _kmeans(points: Array, weights: Array, k: int, seed: int, tries: int = 1) -> Array:
    n, most = len(weights), max(_KMEANS_PAIRS // k, 15 * k)
    kmeans = KMeans(k, n_init=tries, max_iter=50 if n <= most else 10, random_state=seed)
    # OpenMP's threads spin while they wait, which on busy cores makes small work far slower.
    threads = 1 if points.size * k < _ALONE_WORK else None
    with warnings.catch_warnings(), _openmp().limit(limits=threads):
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        if n <= most:
            return kmeans.fit(points, sample_weight=weights).labels_
        some = np.random.default_rng(seed).permutation(n)[:most]
        return kmeans.fit(points[some], sample_weight=weights[some]).predict(points)


def _best_kmeans(points: Array, weights: Array, k: int, seed: int) -> Array:
    tries = int(np.clip(_KMEANS_WORK // max(points.size * k, 1), 1, 3))
    return _kmeans(points, weights, k, seed, tries)


def _kmeans_plusplus(points: Array, weights: Array, k: int, seed: int) -> Array:
    centres, _ = kmeans_plusplus(points, k, sample_weight=weights, random_state=seed)
    return pairwise_distances_argmin(points, centres)


def _random_rows(points: Array, weights: Array, k: int, seed: int) -> Array:
    waits = np.random.default_rng(seed).exponential(size=len(weights)) / weights
    return pairwise_distances_argmin(points, points[np.argsort(waits)[:k]])


def _random_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(k, size=len(weights))


METHODS: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "kmeans": _kmeans,
    "k-means++": _kmeans_plusplus,
    "random_from_data": _random_rows,
    "random": _random_labels,
}


def _variance_within(values: Array, k: int) -> float:
    """Return the variance about k-means in one dimension."""
    values = np.sort(values)
    totals, ends = np.append(0, values.cumsum()), np.arange(k + 1) * len(values) // k
    for _ in range(20):
        ends = np.unique(ends)
        means, sizes = np.diff(totals[ends]) / np.diff(ends), np.diff(ends)
        ends = np.concatenate(
            [[0], values.searchsorted((means[1:] + means[:-1]) / 2), [len(values)]]
        )
    return float(((values - means.repeat(sizes)) ** 2).mean())


class Cloud:
    """Weighted points that may be sparse or have gaps. Distances skip a point's gaps."""

    def __init__(self, points: Array, weights: Array, k: int) -> None:
        self.weights, self.k, self.units = weights, k, np.ones(1)
        self.bulk: Array = None  # each column's centre and reach, if any value lies beyond
        self.observed = ~np.isnan(points) if has_gaps(points) else None
        if is_sparse(points):  # scikit-learn takes 32-bit indices only
            points = points.tocsr()
            parts = points.data, points.indices.astype(np.int32), points.indptr.astype(np.int32)
            self.origin, self.points = 0.0, SparseRows(parts, shape=points.shape)
        else:  # and expands squared distances
            centres, widths = bulk_of(points)
            if (np.abs(points - centres) > _REACH * widths).any():
                self.bulk = centres, _REACH * widths
            flat = only_rounding(np.fmin.reduce(points), np.fmax.reduce(points))
            points = self._squashed(points)
            self.origin = np.nansum(points, axis=0) / np.maximum((points == points).sum(axis=0), 1)
            self.points = np.nan_to_num(points - self.origin) * ~flat

    def _squashed(self, points: Array) -> Array:
        """Put far values on a log scale, or their squares would leave no digit for the rest."""
        if self.bulk is None:
            return points
        centres, reaches = self.bulk
        ratios = np.maximum(np.abs(centred := points - centres) / reaches, 1.0)
        return centred / ratios * (1 + np.log(ratios))

    def rescaled(self, units: Array) -> "Cloud":
        """Return the cloud with its columns measured in other units. A unit of 0 drops one."""
        other, units = copy.copy(self), np.where(units > 0, units, np.inf)
        other.points, other.units = self.points / units, units
        return other

    def standardised(self) -> "Cloud":
        return self.rescaled(self._deviations())

    def _deviations(self) -> Array:
        means = np.average(self.points, axis=0, weights=self.weights)
        deviations = np.sqrt(np.average((self.points - means) ** 2, axis=0, weights=self.weights))
        return deviations * (np.ptp(self.points, axis=0) > 0)

    def in_best_units(self, seed: int) -> tuple[list["Cloud"], Array]:
        """Try k-means in several units. Return the clouds, the tightest first, and its labels.

        Standard deviations shrink the very columns that separate the clusters, so each column's
        spread about its own k-means is tried too. The data's units must win clearly, since only
        they make the start depend on how it was measured.
        """
        deviations = self._deviations()
        # A column of few values is no tighter than the steps between them.
        steps = [np.diff(np.unique(column)) for column in self.points.T]
        least = np.array([step.min() ** 2 / 12 if len(step) else 1.0 for step in steps])
        local = np.sqrt(
            [_variance_within(column, min(self.k, 8)) for column in self.points.T] + least
        )
        tries = []
        for units, handicap in ((deviations, 0.0), (local, 0.01), (np.ones(len(local)), 0.1)):
            labels = (cloud := self.rescaled(units)).split(None, seed)
            gaps = (self.points - self.centres(labels)[labels]) ** 2
            gaps = gaps if self.observed is None else gaps * self.observed
            within = np.average(gaps, axis=0, weights=self.weights) + least
            cost = np.log(np.maximum(within, 1e-300)).sum() / 2 + entropy(
                np.bincount(labels, self.weights)
            )
            tries.append((cost + handicap, cloud, labels))
        tries.sort(key=lambda each: each[0])
        return [cloud for _, cloud, _ in tries], tries[0][2]

    def placed(self, points: Array) -> Array:
        """Return other points in the cloud's own coordinates."""
        return (self._squashed(points) - self.origin) / self.units

    def split(self, method: str | None, seed: int) -> Array:
        """Return labels by one of `METHODS`, or else by the best of a few k-means."""
        partition = _best_kmeans if method is None else METHODS[method]
        if self.observed is None or method == "random":
            return partition(self.points, self.weights, self.k, seed)
        # Points that are filled with the mean would form clusters of their own.
        n_gaps, labels = (~self.observed).sum(axis=1), np.full(len(self.weights), -1)
        fullest = n_gaps <= np.sort(n_gaps)[: max(20 * self.k, len(n_gaps) // 20)].max()
        labels[fullest] = partition(self.points[fullest], self.weights[fullest], self.k, seed)
        for _ in range(10 if method in (None, "kmeans") else 1):
            labels = self.nearest(self.centres(labels))
        return labels

    def nearest(self, centres: Array) -> Array:
        if self.observed is None:
            return pairwise_distances_argmin(self.points, centres)
        return (self.observed @ (centres**2).T - 2 * self.points @ centres.T).argmin(axis=1)

    def centres(self, labels: Array) -> Array:
        """Return the means of the points by label. Points labelled −1 are left out."""
        rows = np.flatnonzero((labels >= 0) & (labels < self.k))
        members = SparseRows((self.weights[rows], (labels[rows], rows)), (self.k, len(labels)))
        totals = members @ self.points
        seen = np.ones((len(labels), 1)) if self.observed is None else 1.0 * self.observed
        return (totals.toarray() if is_sparse(totals) else totals) / np.maximum(
            members @ seen, 1e-300
        )

    def guided(self, labels: Array, known: Array) -> Array:
        """Renumber and move the clusters so that each known label has the one nearest its rows."""
        classes = np.intersect1d(known, np.arange(self.k))
        if not len(classes):
            return labels
        found, given = self.centres(labels), self.centres(known)
        taken = linear_sum_assignment(pairwise_distances(given[classes], found))[1]
        given[np.setdiff1d(np.arange(self.k), classes)] = np.delete(found, taken, axis=0)
        return np.where(np.isin(known, classes), known, self.nearest(given))

"""Ways to split a sample into starting clusters."""

import copy
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn import config_context
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from threadpoolctl import ThreadpoolController

from daskem.core.outliers import bulk_of
from daskem.core.ranges import Ranges, only_rounding
from daskem.em.initialization.kmeans_plus_plus import kmeans_plus_plus
from daskem.kernels.arrays import Array, SparseRows, has_missing, is_sparse

_KMEANS_WORK = 20_000_000  # rows × K × d, summed over the tries of the first start
_AMPLE_ROWS = 250  # for each cluster, which k-means sees even past that work
_KMEANS_PAIRS = 30_000_000  # of a row and a centre; past them it sees fewer, down to 15
_BULK_CELLS = 500_000  # that are enough for `bulk_of`
_REACH = 1e4  # in units of `bulk_of`
_MANY_CENTRES, _BATCHED_WORK = 128, 1e9  # from which k-means++ takes its centres in batches
_ALONE_WORK = 1e8  # rows × K × d, below which k-means runs on one thread


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _some_rows(points: Array, k: int, seed: int) -> Array | None:
    """Return the rows that k-means should see, if all would take too long."""
    n, row_work = points.shape[0], k * max(points.size // points.shape[0], 1)
    most = max(min(max(_KMEANS_WORK // 2 // row_work, _AMPLE_ROWS * k), _KMEANS_PAIRS // k), 15 * k)
    return None if n <= most else np.sort(np.random.default_rng(seed).permutation(n)[:most])


def _kmeans(points: Array, weights: Array, k: int, seed: int, tries: int = 1) -> Array:
    some, n_pairs = _some_rows(points, k, seed), len(weights) * k
    max_iter = 10 if n_pairs > _KMEANS_PAIRS else 50 if points.size * k < _KMEANS_WORK / 2 else 20
    max_iter = 3 if n_pairs > _KMEANS_PAIRS and len(weights) < 15 * k else max_iter
    work = k * (points.size if some is None else points.size * len(some) / len(weights))
    many = k >= _MANY_CENTRES and work >= _BATCHED_WORK and not is_sparse(points)
    points = _narrowed(points) if many else points
    seen, own = (points, weights) if some is None else (points[some], weights[some])
    start: Array = "k-means++"
    if many:
        n_threads = max((each["num_threads"] for each in _openmp().info()), default=1)
        start = seen[kmeans_plus_plus(seen, own, k, seed, n_threads)]
    kmeans = KMeans(k, init=start, n_init=tries, max_iter=max_iter, random_state=seed)
    # OpenMP's threads spin while they wait, which on busy cores makes small work far slower.
    threads = 1 if work < _ALONE_WORK else None
    unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
    with warnings.catch_warnings(), _openmp().limit(limits=threads), unchecked:
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        kmeans.fit(seen, sample_weight=own)
        return kmeans.labels_ if some is None else kmeans.predict(points)


def _narrowed(points: Array) -> Array:
    """Return the points in float32 and a unit of their own, if that can tell neighbours apart."""
    probes = points[:: len(points) // 200 + 1]
    apart = np.median(np.sort(pairwise_distances(probes, metric="sqeuclidean"))[:, 1])
    if not np.einsum("ij,ij->i", points, points).max() < 100 * apart:
        return points
    return np.multiply(points, apart**-0.5, out=np.empty(points.shape, np.float32))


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
    """Return the variance about k-means of sorted values."""
    totals, ends = np.append(0, values.cumsum()), np.arange(k + 1) * len(values) // k
    for _ in range(20):
        ends = np.unique(ends)
        means, sizes = np.diff(totals[ends]) / np.diff(ends), np.diff(ends)
        ends = np.concatenate(
            [[0], values.searchsorted((means[1:] + means[:-1]) / 2), [len(values)]]
        )
    return float(((values - means.repeat(sizes)) ** 2).mean())


class SeedingPoints:
    """Weighted points that may be sparse or have gaps. Distances skip a point's gaps."""

    def __init__(self, points: Array, weights: Array, k: int) -> None:
        self.weights, self.k, self.units = weights, k, np.ones(1)
        self.bulk: Array = None  # each column's centre and reach, if any value lies beyond
        self.observed = ~np.isnan(points) if has_missing(points) else None
        if is_sparse(points):  # scikit-learn takes 32-bit indices only
            points = points.tocsr()
            parts = points.data, points.indices.astype(np.int32), points.indptr.astype(np.int32)
            self.origin, self.points = 0.0, SparseRows(parts, shape=points.shape)
        else:  # and expands squared distances
            centres, widths = bulk_of(points[:: points.size // _BULK_CELLS + 1])
            ranges = Ranges.of(points)
            if (np.maximum(ranges.high - centres, centres - ranges.low) > _REACH * widths).any():
                self.bulk = centres, _REACH * widths
            points = self._squashed(points)
            seen = True if self.observed is None else self.observed
            counts = (
                len(points) if self.observed is None else np.maximum(self.observed.sum(axis=0), 1)
            )
            self.origin = points.sum(axis=0, where=seen) / counts
            self.points = np.subtract(points, self.origin, np.zeros_like(points, float), where=seen)
            self.points[:, only_rounding(ranges.low, ranges.high)] = 0

    def _squashed(self, points: Array) -> Array:
        """Put far values on a log scale, or their squares would leave no digit for the rest."""
        if self.bulk is None:
            return points
        centres, reaches = self.bulk
        with np.errstate(over="ignore"):
            ratios = np.clip(np.abs(centred := points - centres) / reaches, 1.0, 1e300)
        return centred / ratios * (1 + np.log(ratios))

    def rescaled(self, units: Array) -> "SeedingPoints":
        """Return the cloud with its columns measured in other units. A unit of 0 drops one."""
        other, units = copy.copy(self), np.where(units > 0, units, np.inf)
        other.points, other.units = self.points / units, units
        return other

    def into(self, k: int) -> "SeedingPoints":
        """Return the cloud, to be split into k clusters."""
        other = copy.copy(self)
        other.k = k
        return other

    def _thinned(self, kept: Array | None) -> "SeedingPoints":
        if kept is None:
            return self
        other = copy.copy(self)
        other.points, other.weights = self.points[kept], self.weights[kept]
        other.observed = None if self.observed is None else self.observed[kept]
        return other

    def standardised(self) -> "SeedingPoints":
        return self.rescaled(self._deviations())

    def _deviations(self) -> Array:
        shares, ranges = self.weights / self.weights.sum(), Ranges.of(self.points)
        gaps = self.points - shares @ self.points
        return np.sqrt(shares @ np.square(gaps, out=gaps)) * (ranges.high > ranges.low)

    def in_best_units(
        self, seed: int, correlated: bool = False
    ) -> tuple[list["SeedingPoints"], Array]:
        """Try k-means in several units. Return the clouds, the tightest first, and its labels.

        Standard deviations shrink the very columns that separate the clusters, so each column's
        spread about its own k-means is tried too. The data's units must win clearly, since only
        they make the start depend on how it was measured. On large samples, where no search will
        try all three, `correlated` clusters are judged by their own shapes.
        """
        some = self._thinned(_some_rows(self.points, self.k, seed))
        # A column of few values is no tighter than the steps between them.
        columns = np.sort(some.points.T.copy())
        steps = np.diff(columns)
        least = steps.min(axis=1, where=steps > 0, initial=np.inf) ** 2 / 12
        least[np.isinf(least)] = 1.0
        local = np.sqrt([_variance_within(column, min(self.k, 8)) for column in columns] + least)
        tries = []
        for units, handicap in (
            (self._deviations(), 0.0),
            (local, 0.01),
            (np.ones(len(local)), 0.1),
        ):
            labels = some.rescaled(units).split(None, seed)
            cost = some._cost(labels, least, correlated and some is not self)
            tries.append((cost + handicap, units, labels))
        tries.sort(key=lambda each: each[0])
        clouds, (_, units, labels) = [self.rescaled(units) for _, units, _ in tries], tries[0]
        if some is not self:
            labels = clouds[0].nearest(some.rescaled(units).centres(labels))
        return clouds, labels

    def _cost(self, labels: Array, least: Array, correlated: bool) -> float:
        """Return the nats a point under Gaussians: one shared diagonal, or a full matrix each."""
        sizes, gaps = np.bincount(labels, self.weights), self.points - self.centres(labels)[labels]
        gaps = gaps if self.observed is None else gaps * self.observed
        within = np.maximum(np.average(gaps**2, axis=0, weights=self.weights) + least, 1e-300)
        cost = np.log(within).sum() / 2 + entropy(sizes)
        gaps *= np.sqrt(self.weights[:, None] / within)
        for label in np.flatnonzero(sizes) if correlated else ():
            own, d = gaps[labels == label], len(within)
            # d extra points of the usual spread keep a small cluster from looking tight.
            share = d / (d + len(own))
            matrix = (1 - share) / sizes[label] * own.T @ own + np.diag(share + least / within)
            cost += sizes[label] / sizes.sum() * np.linalg.slogdet(matrix)[1] / 2
        return float(cost)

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

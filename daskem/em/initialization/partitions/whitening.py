"""Partitions for correlated columns, from k-means on whitened rows.

Where one direction holds most of the variance, as overall size does in body measurements, k-means
slices the rows along it and misses groups that differ across it. So k-means runs here on principal
components whose variances are evened out. Each partition is then refined by k-means in the metric
of its own pooled covariance, which lowers that matrix's determinant (Friedman and Rubin, 1967).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Self

import numpy as np
from scipy.special import entr

from daskem.core.outliers import mark_inliers
from daskem.em.initialization.partitions.points import SeedingPoints
from daskem.em.initialization.partitions.stacked import partition_each
from daskem.em.sharing import shared
from daskem.kernels.arrays import Array

# Few rows keep the tries cheap, but they must place each centre and estimate one covariance.
_USUAL_ROWS = 1200
_ROWS_PER_CLUSTER = 40
_ROWS_PER_COLUMN = 30
_MIN_ROWS_PER_COLUMN = 10  # with fewer, some partition has a small determinant by chance

# Few rows have more local optima and cost less, so the tries share out a number of rows.
_ROWS_OF_ALL_TRIES = 5000
_MIN_TRIES = 5
_MAX_TRIES = 20
_MAX_WORK = 1e9  # multiplications for all tries, a twentieth of what any search may spend
_MAX_REFINEMENTS = 12  # of each try; EM finishes what they leave

_MIN_VARIANCE_RATIO = 4.0  # of the first and last components; below it, whitening changes little
_MIN_VARIANCE_SHARE = 1e-10  # of the first component's; a smaller variance is rounding error
_MIN_CLEAR_GAIN = 0.1  # nats a row; two runs of k-means that found the same groups differ by less
# A row is an outlier if its squared distance is this many times the median. In two columns, one
# normal row in a thousand is.
_MAX_DISTANCE_RATIO = 10.0


@dataclass(frozen=True)
class _TiedGaussians:
    """Gaussian clusters of whitened points that share one covariance, for each of T partitions."""

    centres: Array  # (T, K, d)
    covariances: Array  # (T, d, d)
    sizes: Array  # (T, K), as shares of the points

    @classmethod
    def fit(cls, white: Array, weights: Array, labels: Array, k: int) -> Self:
        """Fit the clusters that `labels`, (T, n), give to points of mean 0 and covariance I."""
        n, d = white.shape
        members = (labels[:, None] == np.arange(k)[:, None]).astype(float)
        shares = weights / weights.sum()
        sizes = members @ shares
        centres = members @ (white * shares[:, None]) / np.maximum(sizes, 1e-300)[:, :, None]
        # The covariance within clusters is the total less that between them. One more point of
        # the total's spread keeps it invertible.
        covariances = (1 + 1 / n) * np.eye(d) - (centres.mT * sizes[:, None]) @ centres
        return cls(centres, covariances, sizes)

    @property
    def costs(self) -> Array:
        """The negative log-likelihood per point of each partition, up to a constant, (T,)."""
        return np.linalg.slogdet(self.covariances).logabsdet / 2 + entr(self.sizes).sum(axis=1)

    def nearest(self, white: Array) -> Array:
        """Return the centre that is nearest to each point by Mahalanobis distance, (T, n)."""
        slopes = np.linalg.solve(self.covariances, self.centres.mT)
        scores = white @ slopes
        scores -= (self.centres.mT * slopes).sum(axis=1, keepdims=True) / 2
        return scores.argmax(axis=2)


@shared
def whitened_partitions(
    values: Array, weights: Array, k: int, seed: int
) -> tuple[Array, list[Array]]:
    """Return the indices of some complete rows, and several ways to label them, tightest first.

    There are no labels if the columns are hardly correlated, or the rows are too few or too wide.
    """
    rng = np.random.default_rng(seed)
    d = values.shape[1]
    min_rows = d * max(_MIN_ROWS_PER_COLUMN, 2 * k)
    max_rows = max(_USUAL_ROWS, _ROWS_PER_CLUSTER * k, _ROWS_PER_COLUMN * d, min_rows)
    complete = np.flatnonzero(~np.isnan(values).any(axis=1))
    used = np.sort(rng.permutation(complete)[:max_rows])
    if len(used) < min_rows or (n_tries := _affordable_tries(len(used), d, k)) == 0:
        return used, []

    used = used[mark_inliers(values[used])]
    used = used[_is_central(values[used], weights[used])]
    white, variances = whiten(values[used], weights[used])
    if len(used) < 2 * k or len(variances) < 2:
        return used, []
    if variances[0] < _MIN_VARIANCE_RATIO * variances[-1]:
        return used, []

    points = SeedingPoints.of(white, weights[used], k)
    spaces = list(islice(cycle(map(points.rescale, _whitening_units(variances))), n_tries))
    partitions = partition_each(spaces, "kmeans", rng.integers(2**32, size=n_tries).tolist())
    partitions, costs = _refine(points, partitions)
    return used, [partitions[i] for i in np.argsort(costs, kind="stable")]


def is_clearly_tighter(values: Array, weights: Array, labels: Array, *, than: Array) -> bool:
    """Return whether a partition fits clearly better than another, under a tied covariance."""
    white, _ = whiten(values, weights)
    k = max(labels.max(), than.max()) + 1
    cost, other_cost = _TiedGaussians.fit(white, weights, np.array([labels, than]), k=k).costs
    return bool(cost < other_cost - _MIN_CLEAR_GAIN)


def _affordable_tries(n: int, d: int, k: int) -> int:
    """Return how many partitions to try on n rows, which is 0 if even one is too much work."""
    wanted = min(max(_ROWS_OF_ALL_TRIES / n, _MIN_TRIES), _MAX_TRIES)
    work_per_try = n * d * (d + k) * _MAX_REFINEMENTS
    return int(min(wanted, _MAX_WORK / work_per_try))


def _is_central(values: Array, weights: Array) -> Array:
    """Return a mask, (n,), of the rows that are not outliers by their Mahalanobis distance.

    It is needed for heavy tails: a few rows off the main axis would hide the groups' directions.
    """
    white, _ = whiten(values, weights)
    distances = np.square(white).sum(axis=1)
    return distances <= _MAX_DISTANCE_RATIO * np.median(distances)


def whiten(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the standardised columns' principal components, and their variances, largest first.

    The components, (n, m), are scaled to a variance of 1. Those of no variance are left out.
    """
    shares = weights / weights.sum()
    varying = values[:, np.ptp(values, axis=0) > 0]
    centred = varying - shares @ varying
    centred /= np.abs(centred).max(axis=0)  # or the squares could overflow
    centred /= np.sqrt(shares @ centred**2)
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)
    kept = np.flatnonzero(variances > _MIN_VARIANCE_SHARE * variances.max(initial=0.0))[::-1]
    return centred @ axes[:, kept] / np.sqrt(variances[kept]), variances[kept]


def _whitening_units(variances: Array) -> Iterator[Array]:
    """Yield units for whitened components: first their own, then others that whiten only in part.

    Full whitening makes pure noise count as much as the directions that separate the groups. The
    other units shrink only the first 1, 2, 4, ... components, to the variance of the next.
    """
    yield np.ones(len(variances))
    n_shrunk = 1
    while n_shrunk < len(variances) - 1:
        yield 1 / np.sqrt(np.minimum(variances, variances[n_shrunk]))
        n_shrunk *= 2


def _refine(points: SeedingPoints, partitions: list[Array]) -> tuple[list[Array], Array]:
    """Run k-means from each partition, in the metric of its pooled covariance.

    Return the new partitions and their costs.
    """
    labels = np.array(partitions)
    costs = np.empty(len(labels))
    moving = np.arange(len(labels))
    for _ in range(_MAX_REFINEMENTS):
        last_labels = labels[moving]
        clusters = _TiedGaussians.fit(points.values, points.weights, last_labels, points.n_clusters)
        costs[moving] = clusters.costs
        labels[moving] = new_labels = clusters.nearest(points.values)
        moving = moving[(new_labels != last_labels).any(axis=1)]
        if not len(moving):
            break
    return list(labels), costs

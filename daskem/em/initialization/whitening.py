"""Starting clusters for correlated columns, from k-means on whitened rows.

Where one direction holds most of the variance, as overall size does in body measurements, k-means
slices the rows along it and misses groups that differ across it. So k-means runs here on principal
components whose variances are evened out. Each partition is then refined by k-means in the metric
of its own pooled covariance, which lowers that matrix's determinant (Friedman and Rubin, 1967).
"""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from scipy.stats import entropy

from daskem.core.outliers import inliers
from daskem.core.statistics import average
from daskem.em.initialization.kmeans import SeedingPoints
from daskem.kernels.arrays import Array

_USUAL_ROWS, _ROWS_PER_CLUSTER, _ROWS_PER_COLUMN = 1200, 40, 30  # whichever gives the most rows
# Few rows have more local optima and cost less, so the tries share out a number of rows.
_FEWEST_TRIES, _MOST_TRIES, _ROWS_OF_ALL_TRIES = 5, 20, 5000
_MOST_REFINEMENTS = 12
_UNANIMOUS = 4  # if the first so many tries all find one partition, no more are made
_MOST_WORK = 1e9  # multiplications for all tries, a twentieth of what any search may spend
_UNEVEN = 4.0  # below this ratio of principal variances, whitening changes too little to help
_CLEARLY = 0.1  # nats per row; two k-means runs that found the same groups differ by less
_NULL = 1e-10  # a smaller share of the largest principal variance is rounding error
# A row is an outlier if its squared distance is this many times the median. In two columns,
# one normal row in a thousand is.
_OUTLYING = 10.0


def whitened_partitions(
    points: Array, weights: Array, k: int, seed: int
) -> tuple[Array, list[Array]]:
    """Return the numbers of some complete rows, and ways to label them, the tightest first.

    There are none if the columns are hardly correlated, or if the rows are too few or too wide.
    """
    rng, d = np.random.default_rng(seed), points.shape[1]
    complete = np.flatnonzero(~np.isnan(points).any(axis=1))
    most_rows = max(_USUAL_ROWS, _ROWS_PER_CLUSTER * k, _ROWS_PER_COLUMN * d, _fewest_rows(d, k))
    used = np.sort(rng.permutation(complete)[:most_rows])
    if len(used) < _fewest_rows(d, k):
        return used, []
    affordable = _MOST_WORK / (len(used) * d * (d + k) * _MOST_REFINEMENTS)
    n_tries = int(min(max(_ROWS_OF_ALL_TRIES / len(used), _FEWEST_TRIES), _MOST_TRIES, affordable))
    if n_tries == 0:
        return used, []

    used = used[inliers(points[used])]
    distances = np.square(_principal_components(points[used], weights[used])[0]).sum(axis=1)
    used = used[distances <= _OUTLYING * np.median(distances)]
    white, variances = _principal_components(points[used], weights[used])
    if len(used) < 2 * k or len(variances) < 2 or variances[0] < _UNEVEN * variances[-1]:
        return used, []

    seeding_points, found = SeedingPoints(white, weights[used], k), []
    for units in islice(cycle(_units(variances)), n_tries):
        labels = seeding_points.rescaled(units).split("kmeans", int(rng.integers(2**32)))
        found.append(_refined(seeding_points, labels))
        if len(found) == _UNANIMOUS and np.ptp([cost for cost, _ in found]) < 1e-3:
            break
    return used, [labels for _, labels in sorted(found, key=lambda each: each[0])]


def clearly_tighter(points: Array, weights: Array, labels: Array, others: Array) -> bool:
    """Whether `labels` fit the points clearly better than `others` do, under one covariance."""
    white, k = _principal_components(points, weights)[0], max(labels.max(), others.max()) + 1
    own, other = (_tied_gaussians(white, weights, each, k)[2] for each in (labels, others))
    return own < other - _CLEARLY


def _fewest_rows(d: int, k: int) -> int:
    """With fewer rows than this, some partition has a small determinant by chance."""
    return d * max(10, 2 * k)


def _principal_components(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the standardised columns' components at unit variance, and their variances before."""
    shares = weights / weights.sum()
    varying = points[:, np.ptp(points, axis=0) > 0]
    centred = varying - shares @ varying
    centred /= np.abs(centred).max(axis=0)  # or the squares could overflow
    centred /= np.sqrt(shares @ centred**2)
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)
    kept = np.flatnonzero(variances > _NULL * variances.max(initial=0.0))[::-1]
    return centred @ axes[:, kept] / np.sqrt(variances[kept]), variances[kept]


def _units(variances: Array) -> Iterator[Array]:
    """Yield units for whitened components: first their own, then others that whiten only in part.

    Full whitening makes pure noise count as much as the directions that separate the groups. The
    other units shrink only the first 1, 2, 4, ... components, to the variance of the next.
    """
    yield np.ones(len(variances))
    n_shrunk = 1
    while n_shrunk < len(variances) - 1:
        yield 1 / np.sqrt(np.minimum(variances, variances[n_shrunk]))
        n_shrunk *= 2


def _refined(seeding_points: SeedingPoints, labels: Array) -> tuple[float, Array]:
    """Run k-means in the metric of the pooled covariance. Return its nats per row, and labels."""
    for _ in range(_MOST_REFINEMENTS):
        centres, pooled, cost = _tied_gaussians(
            seeding_points.points, seeding_points.weights, labels, seeding_points.k
        )
        slopes = np.linalg.solve(pooled, centres.T)
        closeness = seeding_points.points @ slopes - (centres.T * slopes).sum(axis=0) / 2
        last, labels = labels, closeness.argmax(axis=1)
        if np.array_equal(labels, last):
            break
    return cost, labels


def _tied_gaussians(
    white: Array, weights: Array, labels: Array, k: int
) -> tuple[Array, Array, float]:
    """Return the clusters' centres, their pooled covariance, and the nats per row that it takes."""
    members = (labels == np.arange(k)[:, None]) * (weights / weights.sum())
    sizes = members.sum(axis=1)
    centres = average(members @ white, sizes)
    # The total covariance is the identity. One imaginary row of it keeps the matrix invertible.
    pooled = (1 + 1 / len(white)) * np.eye(white.shape[1]) - (centres.T * sizes) @ centres
    return centres, pooled, float(np.linalg.slogdet(pooled)[1] / 2 + entropy(sizes))

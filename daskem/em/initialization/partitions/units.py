"""The choice of the columns' units for k-means, which depends on them although the family does not.

Three sets of units are tried:

- Standard deviations are the usual choice. But they shrink the very columns that separate clusters.
- Each column's spread within its own one-dimensional clusters does not. It is needed where a few
  columns separate the clusters, among many that hold only noise.
- The data's own units are right where all columns were measured alike, as pixels or principal
  components are.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr

from daskem.em.initialization.partitions.kmeans import affordable_subset
from daskem.em.initialization.partitions.points import SeedingPoints, Space
from daskem.em.initialization.partitions.stacked import best_kmeans_each
from daskem.em.sharing import shared
from daskem.kernels.arrays import Array

# By how many nats a point other units must beat standard deviations. The data's own must win
# clearly, since only they make the start depend on how the columns were measured.
_WITHIN_CLUSTER_MARGIN = 0.01
_DATA_UNITS_MARGIN = 0.1
_MAX_CLUSTERS_PER_COLUMN = 8  # one column seldom separates more, however many there are in all
_ITERATIONS_PER_COLUMN = 20  # a unit needs only a digit or two
_MAX_RANKED_CLUSTERS = 200  # for more, half this many rank the units at a fraction of the cost
_MIN_LARGE_WORK = 1e8  # values × clusters, from which a search cannot afford a start in each set
_POOLED_POINTS = 0.1  # added to a cluster, so that one of a single point has some spread


@dataclass(frozen=True)
class _Attempt:
    """The result of k-means in one set of units."""

    units: Array  # (d,)
    labels: Array
    cost: float  # in nats a point, with the units' margin


def rank_units(points: SeedingPoints, seed: int, *, correlated: bool) -> tuple[list[Space], Array]:
    """Return the points in each set of units, best first, and the labels of k-means in the best.

    The best units give the clusters with the highest Gaussian likelihood. If a component's columns
    may be `correlated`, and the sample is too large for a search to try all units, then each
    cluster is judged under a covariance matrix of its own. On the principal components of
    images that halves the passes, although the fit may end a little lower.
    Other large samples give each cluster its own variances.
    """
    if points.n_clusters > _MAX_RANKED_CLUSTERS:
        coarse = replace(points, n_clusters=_MAX_RANKED_CLUSTERS // 2)
        ranked, _ = rank_units(coarse, seed, correlated=correlated)
        spaces = [Space(points, space.units) for space in ranked]
        return spaces, spaces[0].points().best_kmeans(seed)
    indices = affordable_subset(points.values, points.n_clusters, seed)
    return _rank_units(points, indices, seed, full=correlated and indices is not None)


def candidate_units(points: SeedingPoints, subset: SeedingPoints | None = None) -> list[Array]:
    """Return the three sets of units, each (d,). The second is measured on any subset."""
    sorted_columns = np.sort((subset or points).values.T.copy())
    k = min(points.n_clusters, _MAX_CLUSTERS_PER_COLUMN)
    within = np.array([_variance_within_clusters(column, k) for column in sorted_columns])
    within += _rounding_variances(sorted_columns)
    return [points.deviations(), np.sqrt(within), np.ones(len(within))]


@shared
def _rank_units(
    points: SeedingPoints, indices: Array | None, seed: int, *, full: bool
) -> tuple[list[Space], Array]:
    """Rank the units by k-means on the points with these indices, or on all if they are None."""
    subset = points if indices is None else points.take(indices)
    floors = _rounding_variances(np.sort(subset.values.T.copy()))
    all_units = candidate_units(points, subset)
    margins = 0.0, _WITHIN_CLUSTER_MARGIN, _DATA_UNITS_MARGIN
    partitions = best_kmeans_each([subset.rescale(units) for units in all_units], seed)
    attempts = [
        _Attempt(units, labels, _gaussian_cost(subset, labels, floors, full=full) + margin)
        for units, labels, margin in zip(all_units, partitions, margins, strict=True)
    ]
    attempts.sort(key=lambda each: each.cost)
    spaces = [Space(points, each.units) for each in attempts]
    best = attempts[0]
    if indices is None:
        return spaces, best.labels
    centres = subset.rescale(best.units).centres(best.labels)
    return spaces, spaces[0].points().nearest(centres)


def _rounding_variances(sorted_columns: Array) -> Array:
    """Return the variance of rounding to each column's smallest step, or 1 if it has none, (d,).

    A column of few values is no tighter than that, even in a cluster that holds only one of them.
    """
    steps = np.diff(sorted_columns)
    variances = steps.min(axis=1, where=steps > 0, initial=np.inf) ** 2 / 12
    return np.where(np.isinf(variances), 1.0, variances)


def _variance_within_clusters(sorted_values: Array, k: int) -> float:
    """Run k-means on one sorted column, and return the variance about its centres."""
    n = len(sorted_values)
    running_totals = np.append(0, sorted_values.cumsum())
    bounds = {i * n // k for i in range(k + 1)}  # as a set, which drops the empty clusters
    for _ in range(_ITERATIONS_PER_COLUMN):
        last_bounds, ends = bounds, np.array(sorted(bounds))
        sizes = ends[1:] - ends[:-1]
        means = (running_totals[ends[1:]] - running_totals[ends[:-1]]) / sizes
        bounds = {0, *sorted_values.searchsorted((means[1:] + means[:-1]) / 2).tolist(), n}
        if bounds == last_bounds:
            break
    return float(((sorted_values - means.repeat(sizes)) ** 2).mean())


def _gaussian_cost(points: SeedingPoints, labels: Array, floors: Array, *, full: bool) -> float:
    """Return the negative log-likelihood per point of Gaussian clusters, up to a constant.

    If `full`, each cluster has a covariance matrix of its own. Otherwise they share one diagonal
    covariance, unless the sample is large. `floors`, (d,), is added to the variances.
    """
    sizes = np.bincount(labels, points.weights)
    residuals = points.values - points.centres(labels)[labels]
    if points.is_observed is not None:
        residuals = np.where(points.is_observed, residuals, 0.0)
    variances = np.average(residuals**2, axis=0, weights=points.weights)
    variances = np.maximum(variances + floors, 1e-300)
    cost = np.log(variances).sum() / 2 + entr(sizes / sizes.sum()).sum()
    if not full:
        is_large = points.values.size * points.n_clusters >= _MIN_LARGE_WORK
        if is_large:
            cost -= _gain_of_own_variances(replace(points, values=residuals**2), labels, floors)
        return float(cost)

    d = len(variances)
    residuals *= np.sqrt(points.weights[:, None] / variances)
    for label in np.flatnonzero(sizes):
        members = residuals[labels == label]
        # d more points of the usual spread keep a small cluster from looking tight.
        shrinkage = d / (d + len(members))
        covariance = (1 - shrinkage) / sizes[label] * members.T @ members
        covariance += np.diag(shrinkage + floors / variances)
        cost += sizes[label] / sizes.sum() * np.linalg.slogdet(covariance).logabsdet / 2
    return float(cost)


def _gain_of_own_variances(squares: SeedingPoints, labels: Array, floors: Array) -> float:
    """Return the log-likelihood per point that clusters gain by not sharing their variances.

    `squares` holds the squared residuals. This is needed for columns that are mostly near one
    value, as at the edge of an image. Shared variances favour the units in which k-means spends
    many clusters on the few other values, where a component's own variances would cover them.
    """
    k = squares.n_clusters
    shares = np.bincount(labels, squares.weights, k) / squares.weights.sum()
    sizes = np.bincount(labels, minlength=k)[:, None]
    own = squares.centres(labels)
    pooled = shares @ own
    own = (sizes * own + _POOLED_POINTS * pooled) / (sizes + _POOLED_POINTS)
    return float(shares @ np.log((pooled + floors + 1e-300) / (own + floors + 1e-300)).sum(1) / 2)

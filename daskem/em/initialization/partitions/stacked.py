"""Many tries of k-means at once, for points so few that one try would be mostly fixed costs.

Each try has its own space, which holds the same n points in other units. The arrays of T tries are
stacked, with the points on their last axis, so that NumPy's inner loops are long.
"""

import math
from collections.abc import Sequence

import numpy as np

from daskem.em.initialization.partitions.labels import canonical_labels
from daskem.em.initialization.partitions.points import SeedingPoints
from daskem.em.sharing import shared
from daskem.kernels.arrays import Array, is_sparse

# Beyond either limit, the arithmetic of one try outweighs the fixed costs that a stack saves.
_MAX_PAIRS = 8000  # of a point and a centre
_MAX_WORK = 1 << 17  # points × clusters × columns
_MAX_CELLS = 1 << 14  # of the points, of which each try holds several copies
_TRIES_FOR_THE_BEST = 3
_MAX_ITERATIONS = 50


def partition_each(
    spaces: Sequence[SeedingPoints], method: str, seeds: Sequence[int]
) -> list[Array]:
    """Return the labels, (n,), that a method gives in each space. Each space has its own seed."""
    if method == "random" or not _can_stack(spaces):
        return [space.partition(method, seed) for space, seed in zip(spaces, seeds, strict=True)]
    values = np.array([space.values.T for space in spaces])
    labels, _ = _partitions(values, spaces[0].weights, spaces[0].n_clusters, method, list(seeds))
    return list(labels)


def best_kmeans_each(spaces: Sequence[SeedingPoints], seed: int) -> list[Array]:
    """Return the labels, (n,), of the best of a few runs of k-means in each space."""
    if not _can_stack(spaces):
        return [space.best_kmeans(seed) for space in spaces]
    values = np.array([space.values.T for space in spaces]).repeat(_TRIES_FOR_THE_BEST, axis=0)
    labels, inertias = _partitions(
        values, spaces[0].weights, spaces[0].n_clusters, "kmeans", [seed]
    )
    best = inertias.reshape(len(spaces), -1).argmin(axis=1)
    # Rounding decides between tries that end in the same clusters, and must not number them.
    return list(map(canonical_labels, labels[_TRIES_FOR_THE_BEST * np.arange(len(spaces)) + best]))


def _can_stack(spaces: Sequence[SeedingPoints]) -> bool:
    """Return whether the spaces are small, dense and complete, and all have the same shape."""
    if len({space.values.shape for space in spaces}) != 1:
        return False
    if any(is_sparse(space.values) or space.is_observed is not None for space in spaces):
        return False
    n, d = spaces[0].values.shape
    n_pairs = n * spaces[0].n_clusters
    return n_pairs <= _MAX_PAIRS and n_pairs * d <= _MAX_WORK and n * d <= _MAX_CELLS


@shared
def _partitions(
    values: Array, weights: Array, k: int, method: str, seeds: list[int]
) -> tuple[Array, Array]:
    """Return each try's labels, (T, n), and its inertia, (T,), given its points, (T, d, n)."""
    rng = np.random.default_rng(seeds)
    n_tries, _, n = values.shape
    # With a last coordinate of 1, one product gives the distances, and another the sizes and sums.
    points = np.concatenate([values, np.ones((n_tries, 1, n))], axis=1)
    squared_norms = np.einsum("tdn,tdn->tn", values, values)
    if method == "random_from_data":
        chosen = np.argsort(rng.exponential(size=(n_tries, n)) / weights)[:, :k]
    else:
        chosen = _kmeans_plus_plus(points, squared_norms, weights, k=k, rng=rng)
    centres = values[np.arange(n_tries)[:, None], :, chosen]
    if method == "kmeans":
        centres = _lloyd(points, weights, centres)
    distances = _relative_distances(points, centres)
    return distances.argmin(axis=1), (distances.min(axis=1) + squared_norms) @ weights


def _relative_distances(points: Array, centres: Array) -> Array:
    """Return the squared distances to the centres, less the points' own squares, (T, K, n)."""
    squares = np.vecdot(centres, centres)[:, :, None]
    return np.concatenate([-2 * centres, squares], axis=2) @ points


def _kmeans_plus_plus(
    points: Array, squared_norms: Array, weights: Array, k: int, rng: np.random.Generator
) -> Array:
    """Return the indices, (T, K), of the points that greedy k-means++ takes as centres."""
    n_tries, n = squared_norms.shape
    tries = np.arange(n_tries)
    chosen = np.empty((n_tries, k), np.intp)
    to_nearest = np.full((n_tries, n), np.inf)
    importances = np.broadcast_to(weights, (n_tries, n))
    for i in range(k):
        n_candidates = 2 + int(math.log(k)) if i else 1  # as in scikit-learn
        totals = importances.cumsum(axis=1)
        thresholds = rng.random((n_tries, n_candidates)) * totals[:, -1:]
        candidates = (totals[:, None] >= thresholds[:, :, None]).argmax(axis=2)
        distances = _relative_distances(points, points[tries[:, None], :-1, candidates])
        distances += squared_norms[:, None]
        np.minimum(distances, to_nearest[:, None], out=distances)
        best = (distances @ weights).argmin(axis=1)
        chosen[:, i] = candidates[tries, best]
        to_nearest = np.maximum(distances[tries, best], 0.0)
        importances = to_nearest * weights
    return chosen


def _lloyd(points: Array, weights: Array, centres: Array) -> Array:
    """Return the centres, (T, K, d), once Lloyd's iteration moves none in any try.

    A point that is equally near to two centres counts for both, and a centre without points stays.
    """
    weighted_points = (points * weights).mT.copy()
    for _ in range(_MAX_ITERATIONS):
        distances = _relative_distances(points, centres)
        members = np.equal(distances, distances.min(axis=1, keepdims=True), out=distances)
        sums = members @ weighted_points
        sizes = sums[:, :, -1:]
        means = np.divide(sums[:, :, :-1], sizes, out=centres.copy(), where=sizes > 0)
        if (means == centres).all():
            break
        centres = means
    return centres

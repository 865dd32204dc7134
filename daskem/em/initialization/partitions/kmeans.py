"""k-means with a bound on its work, and the simpler ways to label rows that `init_params` offers.

Every method takes complete points, (n, d), their weights, (n,), a number of clusters and a seed,
and returns a label for each point. *Work* means points × clusters × columns, which is the number
of multiplications in one iteration of k-means.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
from sklearn import config_context
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from threadpoolctl import ThreadpoolController

from daskem.em.initialization.partitions.lloyd import fit_centres
from daskem.kernels import Quadratic, backend
from daskem.kernels.arrays import Array, is_sparse

Method: TypeAlias = Callable[[Array, Array, int, int], Array]

# k-means only gives EM its start, so it gets little work. All its tries share this much.
_MAX_WORK = 20_000_000
_MAX_TRIES = 3  # more are left to the search, which compares starts by their likelihood
_AMPLE_ROWS_PER_CLUSTER = 250  # seen even past `_MAX_WORK`, so that small clusters have some
_MAX_PAIRS = 30_000_000  # of a point and a centre; past them even those rows take too long
_MIN_ROWS_PER_CLUSTER = 15  # seen even past `_MAX_PAIRS`, or the centres would be noise

# Above both limits, scikit-learn's k-means++ and k-means are slower than those in `lloyd`.
_MIN_BATCHED_CENTRES = 32
_MIN_BATCHED_WORK = 1e7
_MIN_KERNEL_WORK = 1e8  # below this, scikit-learn labels points in a few milliseconds
# OpenMP's threads spin while they wait, which on busy cores makes smaller work far slower.
_MIN_THREADED_WORK = 1e8

_N_PROBES = 200  # points, which are enough to tell how far apart neighbours usually are
_MAX_FLOAT32_RATIO = 100  # of a squared norm to that squared distance; it leaves five digits


def kmeans_labels(points: Array, weights: Array, k: int, seed: int, n_tries: int = 1) -> Array:
    """Label the points by k-means. If they are many, fit the centres to a subset of them."""
    subset = affordable_subset(points, k, seed)
    max_iter = _max_iterations(points, k)
    work = k * (points.size if subset is None else points.size * len(subset) / len(weights))
    is_batched = k >= _MIN_BATCHED_CENTRES and work >= _MIN_BATCHED_WORK and not is_sparse(points)
    if is_batched:
        points = _to_float32_if_safe(points)
    fitted_points = points if subset is None else points[subset]
    fitted_weights = weights if subset is None else weights[subset]

    if is_batched:
        n_threads = max((library["num_threads"] for library in _openmp().info()), default=1)
        centres = fit_centres(
            fitted_points, fitted_weights, k, seed=seed, max_iter=max_iter, n_threads=n_threads
        )
        return nearest_centres(points, centres)
    kmeans = KMeans(k, n_init=n_tries, max_iter=max_iter, random_state=seed)
    with (
        warnings.catch_warnings(),
        _openmp().limit(limits=1 if work < _MIN_THREADED_WORK else None),
        config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than clusters
        kmeans.fit(fitted_points, sample_weight=fitted_weights)
        return (
            kmeans.labels_ if subset is None else nearest_centres(points, kmeans.cluster_centers_)
        )


def best_kmeans_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    """Label the points by the best of a few runs of k-means, or by one if they are much work.

    Several are needed on wide, overlapping clusters, where a search can afford few other starts.
    """
    n_tries = int(np.clip(_MAX_WORK // max(points.size * k, 1), 1, _MAX_TRIES))
    return kmeans_labels(points, weights, k=k, seed=seed, n_tries=n_tries)


def nearest_centres(points: Array, centres: Array) -> Array:
    """Return the index of the centre, of (K, d), that is nearest to each complete point, (n,)."""
    if is_sparse(points) or points.size * len(centres) < _MIN_KERNEL_WORK:
        return pairwise_distances_argmin(points, centres)
    return backend(points).best_forms(Quadratic.euclidean(centres), points).labels[:, 0]


def affordable_subset(points: Array, k: int, seed: int) -> Array | None:
    """Return the indices of as many random points as k-means can afford, or None for all."""
    n = points.shape[0]
    work_per_point = k * max(points.size // n, 1)
    max_points = max(_MAX_WORK // 2 // work_per_point, _AMPLE_ROWS_PER_CLUSTER * k)
    max_points = min(max_points, _MAX_PAIRS // k)
    max_points = max(max_points, _MIN_ROWS_PER_CLUSTER * k)
    if n <= max_points:
        return None
    return np.sort(np.random.default_rng(seed).permutation(n)[:max_points])


def _max_iterations(points: Array, k: int) -> int:
    """Return how many iterations k-means may take. The more that one costs, the fewer it gets."""
    n = points.shape[0]
    if n * k > _MAX_PAIRS:
        # With so few points to a cluster, later iterations would only fit their noise.
        return 3 if n < _MIN_ROWS_PER_CLUSTER * k else 10
    return 50 if points.size * k < _MAX_WORK / 2 else 20


def _to_float32_if_safe(points: Array) -> Array:
    """Return the points rescaled and in float32, which is faster, if it tells neighbours apart."""
    probes = points[:: len(points) // _N_PROBES + 1]
    to_neighbours = np.sort(pairwise_distances(probes, metric="sqeuclidean"))[:, 1]
    usual_distance = np.median(to_neighbours)
    largest_norm = np.einsum("ij,ij->i", points, points).max()
    if largest_norm < _MAX_FLOAT32_RATIO * usual_distance:
        return np.multiply(points, usual_distance**-0.5, out=np.empty(points.shape, np.float32))
    return points


@cache
def _openmp() -> ThreadpoolController:
    """Return the controller of OpenMP's threads, which takes milliseconds to find."""
    return ThreadpoolController().select(user_api="openmp")


def _kmeans_plus_plus_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    """Label each point by the nearest of k that k-means++ chooses, with no iteration after."""
    centres, _ = kmeans_plusplus(points, k, sample_weight=weights, random_state=seed)
    return nearest_centres(points, centres)


def _random_centre_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    """Label each point by the nearest of k that are drawn in proportion to their weights."""
    keys = np.random.default_rng(seed).exponential(size=len(weights)) / weights
    return nearest_centres(points, points[np.argsort(keys)[:k]])


def _random_labels(points: Array, weights: Array, k: int, seed: int) -> Array:
    """Label each point at random."""
    return np.random.default_rng(seed).integers(k, size=len(weights))


#: The methods by the names that scikit-learn's `init_params` gives them.
METHODS: dict[str, Method] = {
    "kmeans": kmeans_labels,
    "k-means++": _kmeans_plus_plus_labels,
    "random_from_data": _random_centre_labels,
    "random": _random_labels,
}

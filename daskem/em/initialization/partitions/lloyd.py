"""k-means for large samples, on the kernels of daskem's own hard k-means.

It starts with more centres than it needs, and merges the surplus by Ward's criterion. Lloyd's
iterations alone never repair a start that puts two centres in one cluster and none in another.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from daskem.core.statistics.moments import Moments
from daskem.core.tree import even_spans, tree_sum
from daskem.em.initialization.partitions.kmeans_plus_plus import batched_kmeans_plus_plus
from daskem.kernels import Batch, Quadratic, backend
from daskem.kernels.arrays import Array
from daskem.kernels.threads import Memo, pass_cache

_CENTRES_PER_SURPLUS = 4  # greedy k-means++ misses far fewer than a quarter of the clusters
_MAX_MERGED_CENTRES = 400  # merging more would take as long as the iterations
_SURPLUS_ITERATIONS = 3  # enough to move each centre from a single point to a mean
_MIN_GAIN = 1e-3  # of the inertia; once an iteration gains less, it only fits the sample's noise
_POINTS_PER_TASK = 8192  # fixed, so that the number of threads changes no bit


def fit_centres(
    points: Array, weights: Array, k: int, *, seed: int, max_iter: int, n_threads: int
) -> Array:
    """Return k centres, (k, d), of low inertia for complete, dense points, (n, d)."""
    n_surplus = min(k // _CENTRES_PER_SURPLUS, len(points) - k) if k <= _MAX_MERGED_CENTRES else 0
    chosen = batched_kmeans_plus_plus(points, weights, k + n_surplus, seed, n_threads)
    centres = points[chosen].astype(np.float64)
    with ThreadPoolExecutor(n_threads) as pool:
        iterate = partial(_iterate, pool, Batch(points, weights / weights.max(), temperature=0.0))
        if n_surplus:
            clusters = iterate(centres, _SURPLUS_ITERATIONS)
            centres = merge_by_ward(clusters.mean, clusters.count, k)
        return iterate(centres, max_iter).mean


def _iterate(pool: Executor, batch: Batch, centres: Array, max_iter: int) -> Moments:
    """Run Lloyd's iterations, and return the last clusters. An empty one keeps its centre."""
    tasks = [batch.take(slice(*span)) for span in even_spans(len(batch.rows), _POINTS_PER_TASK)]
    last_inertia = np.inf
    for _ in range(max_iter):
        summarize = partial(_summarize, Quadratic.euclidean(centres), Memo())
        clusters: Moments = tree_sum(pool.map(summarize, tasks))
        centres = np.where(clusters.count[:, None] > 0, clusters.mean, centres)
        inertia = clusters.scatter.sum()
        if inertia >= (1 - _MIN_GAIN) * last_inertia:
            break
        last_inertia = inertia
    return Moments(clusters.count, centres, clusters.scatter)


def _summarize(form: Quadratic, memo: Memo, batch: Batch) -> Moments:
    """Return the moments of the points that are nearest to each centre."""
    with pass_cache(memo):
        return Moments.from_raw(backend(batch.rows).summarize(form, batch).moments)


def merge_by_ward(centres: Array, counts: Array, k: int) -> Array:
    """Merge the two clusters whose union adds least to the inertia, until k centres are left."""
    centres, counts = centres.copy(), np.maximum(counts, np.finfo(float).tiny ** 0.5)
    distances = cdist(centres, centres, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    is_left = np.ones(len(centres), bool)
    for _ in range(len(centres) - k):
        costs = distances / (1 / counts + 1 / counts[:, None])
        kept, merged = divmod(int(costs.argmin()), len(centres))
        counts[kept] += counts[merged]
        centres[kept] += counts[merged] / counts[kept] * (centres[merged] - centres[kept])
        is_left[merged] = False
        to_kept = np.where(is_left, cdist(centres[[kept]], centres, "sqeuclidean")[0], np.inf)
        distances[kept] = distances[:, kept] = to_kept
        distances[merged] = distances[:, merged] = distances[kept, kept] = np.inf
    return centres[is_left]

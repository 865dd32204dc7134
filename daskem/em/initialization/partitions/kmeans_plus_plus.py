"""Greedy k-means++ (Arthur and Vassilvitskii, 2007) in batches, for very many centres.

The usual algorithm reads all points once for each centre. Here a round draws the candidates for a
whole batch of centres, by their squared distance from those chosen so far, so that one matrix
product serves them all. It then takes, one by one, the candidate that lowers the inertia most.
"""

import heapq
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from daskem.core.tree import even_spans
from daskem.kernels.arrays import Array

_CANDIDATES_PER_CENTRE = 6  # scikit-learn's 2 + ln K is about this where batches begin
_CHOSEN_PER_NEW_CENTRE = 4  # a batch adds at most a quarter, or its draws would be out of date
_MAX_DISTANCE_BYTES = 1 << 26  # of a round
_POINTS_PER_TASK = 2048  # fixed, so that the number of threads changes no bit


def batched_kmeans_plus_plus(
    points: Array, weights: Array, k: int, seed: int, n_threads: int
) -> Array:
    """Return the indices of k of the points, (n, d), that are well spread as centres."""
    rng = np.random.default_rng(seed)
    n = len(points)
    weights = (weights / weights.max()).astype(points.dtype)
    # With each point's squared norm and a 1 as further coordinates, one product gives distances.
    squared_norms = np.einsum("ij,ij->i", points, points)
    extended = np.column_stack([points, squared_norms, np.ones_like(squared_norms)])
    shares = weights.astype(float)
    chosen = [int(rng.choice(n, p=shares / shares.sum()))]
    max_batch = _MAX_DISTANCE_BYTES // (_CANDIDATES_PER_CENTRE * n * points.itemsize)
    with ThreadPoolExecutor(n_threads) as pool:
        (to_nearest,) = _squared_distances(pool, extended, origins=np.array(chosen))
        while len(chosen) < k:
            n_new = max(min(len(chosen) // _CHOSEN_PER_NEW_CENTRE, max_batch, k - len(chosen)), 1)
            # The lowest keys are a draw without replacement, in proportion to the importances.
            importances = np.maximum(weights * to_nearest, 1e-30, dtype=float)
            keys = rng.exponential(size=n) / importances
            keys[chosen] = np.inf
            candidates = np.argsort(keys)[: min(_CANDIDATES_PER_CENTRE * n_new, n - len(chosen))]
            distances = _squared_distances(pool, extended, origins=candidates)
            best = _choose_greedily(distances, weights, to_nearest, n_wanted=n_new)
            del distances  # before the next round's are made
            chosen += candidates[best].tolist()
    return np.array(chosen)


def _squared_distances(pool: Executor, extended: Array, origins: Array) -> Array:
    """Return the squared distances from the points with these indices to all, (origins, n).

    Rounding may leave a distance slightly negative.
    """
    distances = np.empty((len(origins), len(extended)), extended.dtype)
    points, squared_norms, ones = np.hsplit(extended[origins], [-2, -1])
    coefficients = np.hstack([-2 * points, ones, squared_norms])

    def fill_columns(span: tuple[int, int]) -> None:
        """Compute the distances to one task's points, in place."""
        own = slice(*span)
        np.matmul(coefficients, extended[own].T, out=distances[:, own])

    list(pool.map(fill_columns, even_spans(len(extended), _POINTS_PER_TASK)))
    return distances


def _choose_greedily(
    distances: Array, weights: Array, to_nearest: Array, n_wanted: int
) -> list[int]:
    """Return the candidates that lower the inertia most, in turn, and update `to_nearest` in place.

    `distances` is (candidates, n). A candidate's gain only falls as others are taken, so it is
    computed again only when it comes to the top of the heap. This is the lazy greedy algorithm.
    """

    def inertia_change(candidate: int) -> float:
        """Return how the inertia would change with this candidate as a centre: 0 or less."""
        return float(np.dot(np.minimum(distances[candidate] - to_nearest, 0), weights))

    heap = sorted((inertia_change(candidate), candidate) for candidate in range(len(distances)))
    taken: list[int] = []
    while len(taken) < n_wanted:
        _, candidate = heapq.heappop(heap)
        entry = inertia_change(candidate), candidate
        if heap and entry[0] > heap[0][0]:
            heapq.heappush(heap, entry)
        else:
            taken.append(candidate)
            np.minimum(to_nearest, distances[candidate], out=to_nearest)
    return taken

"""Greedy k-means++ for many centres: a matrix product for each batch, and not a sweep for each.

A round draws several candidates for each centre that it will add, by their squared distance from
those chosen so far. It then takes, one by one, the candidate that lowers the inertia most.
"""

import heapq
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from daskem.kernels.arrays import Array

_CANDIDATES = 6  # for each centre
_MOST_CELLS = 1 << 24  # of a round's distances
_TILE = 128  # candidates in one product; fixed, so that the threads change no bit


def kmeans_plus_plus(points: Array, weights: Array, k: int, seed: int, n_threads: int) -> Array:
    """Return the numbers of k of the points."""
    rng, n = np.random.default_rng(seed), len(points)
    weights = (weights / weights.max()).astype(points.dtype)
    squares = np.einsum("ij,ij->i", points, points)
    chosen = [int(rng.choice(n, p=(shares := weights.astype(float)) / shares.sum()))]
    with ThreadPoolExecutor(n_threads) as pool:
        (nearest,) = _distances(pool, points, squares, np.array(chosen))
        while len(chosen) < k:
            size = max(min(len(chosen) // 4, _MOST_CELLS // (_CANDIDATES * n), k - len(chosen)), 1)
            waits = rng.exponential(size=n) / np.maximum(weights * nearest, 1e-30, dtype=float)
            waits[chosen] = np.inf
            drawn = np.argsort(waits)[: min(_CANDIDATES * size, n - len(chosen))]
            distances = _distances(pool, points, squares, drawn)
            chosen += drawn[_greedy(distances, weights, nearest, size)].tolist()
    return np.array(chosen)


def _distances(pool: Executor, points: Array, squares: Array, some: Array) -> Array:
    out = np.empty((len(some), len(points)), points.dtype)

    def fill(start: int) -> None:
        own, tile = some[start : start + _TILE], out[start : start + _TILE]
        np.dot(-2 * points[own], points.T, out=tile)
        tile += squares
        tile += squares[own, None]
        np.maximum(tile, 0, out=tile)

    list(pool.map(fill, range(0, len(some), _TILE)))
    return out


def _greedy(distances: Array, weights: Array, nearest: Array, size: int) -> list[int]:
    """Take candidates, and lower `nearest`. A gain only falls, so few need a second look."""

    def loss(i: int) -> float:
        return float(np.dot(np.minimum(distances[i] - nearest, 0), weights))

    waiting, taken = sorted((loss(i), i) for i in range(len(distances))), list[int]()
    while len(taken) < size:
        _, i = heapq.heappop(waiting)
        if waiting and (now := loss(i)) > waiting[0][0]:
            heapq.heappush(waiting, (now, i))
        else:
            taken.append(i)
            np.minimum(nearest, distances[i], out=nearest)
    return taken

"""Ways to cut every component in two at once. A cut says of each row which side it is on, (n, K).

`mass`, (n, K), is the weight that each row has in each component.
"""

import numpy as np

from daskem.kernels.arrays import Array, is_sparse


def across(points: Array, mass: Array, rng: np.random.Generator) -> Array:
    """Cut by 2-means, from a random direction."""
    ends = _rows(points, (mass / rng.exponential(size=(len(mass), 1))).argmax(axis=0))
    return _two_means(points, mass, ends, 2 * _centres(points, mass) - ends, 4)


def apart(points: Array, mass: Array, scores: Array, rng: np.random.Generator) -> Array:
    """Cut off whatever lies near one of the rows that fit worst."""
    misfit = 2 * rng.gumbel(size=scores.shape) - scores
    own = mass == mass.max(axis=1, keepdims=True)
    ends = _rows(points, np.where(own, misfit, -np.inf).argmax(axis=0))
    return _two_means(points, mass, ends, _centres(points, mass), 1)


def core(mass: Array, joint: Array) -> Array:
    """Cut the outskirts from the core."""
    return 1.0 * (joint < np.where(mass > 0, mass * joint, 0).sum(axis=0) / mass.sum(axis=0))


def _two_means(points: Array, mass: Array, first: Array, second: Array, n_steps: int) -> Array:
    for step in range(n_steps + 1):
        bar = ((first - second) * (first + second)).sum(axis=1) / 2
        sides = bar < ((first - second) @ points.T).T
        if step < n_steps:
            first, second = _centres(points, mass * sides), _centres(points, mass * ~sides)
    return 1.0 * sides


def _centres(points: Array, mass: Array) -> Array:
    return mass.T @ points / np.maximum(mass.sum(axis=0), 1e-300)[:, None]


def _rows(points: Array, places: Array) -> Array:
    return points[places].toarray() if is_sparse(points) else points[places]

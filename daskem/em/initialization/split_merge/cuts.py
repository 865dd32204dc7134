"""Ways to cut every component in two at once.

A cut is an array, (n, K), that is 1 where a row is in a component's first half, and otherwise 0.
`points`, (n, d), are the rows as k-means sees them. `weighted_resp`, (n, K), is the weight that
each row has in each component.
"""

import numpy as np

from daskem.kernels.arrays import Array, to_dense

_TWO_MEANS_ITERATIONS = 4  # a cut needs only its rough direction, since EM refines it
_OUTLIER_TEMPERATURE = 2  # nats; it lets later attempts pick other rows than the very worst


def cut_by_two_means(
    points: Array, weighted_resp: Array, rng: np.random.Generator, n_cuts: int
) -> list[Array]:
    """Cut each component by 2-means, from a random row of it and that row's mirror image.

    This finds two clusters of similar sizes that one component covers. Each cut takes other rows.
    """
    priorities = weighted_resp.T / rng.exponential(size=(n_cuts, 1, len(weighted_resp)))
    random_rows = to_dense(points[priorities.argmax(axis=2).ravel()])
    copies = np.tile(weighted_resp.T, (n_cuts, 1)).T
    mirrored = 2 * _centres(points, copies) - random_rows
    cuts = _two_means(points, copies, (random_rows, mirrored), n_iter=_TWO_MEANS_ITERATIONS)
    return np.hsplit(cuts, n_cuts)


def cut_off_outliers(
    points: Array, weighted_resp: Array, row_scores: Array, rng: np.random.Generator
) -> Array:
    """Cut from each component what lies near one of its worst rows, by their scores, (n, 1).

    This finds a small cluster that a large one has absorbed.
    """
    priorities = _OUTLIER_TEMPERATURE * rng.gumbel(size=row_scores.shape) - row_scores
    is_member = weighted_resp == weighted_resp.max(axis=1, keepdims=True)
    outliers = to_dense(points[np.where(is_member, priorities, -np.inf).argmax(axis=0)])
    centres = _centres(points, weighted_resp)
    return _two_means(points, weighted_resp, (outliers, centres), n_iter=1)


def cut_by_density(weighted_resp: Array, joint: Array) -> Array:
    """Cut from each component the rows whose `joint` log-density, (n, K), is below its mean.

    This finds a narrow cluster inside a wide one.
    """
    totals = np.where(weighted_resp > 0, weighted_resp * joint, 0).sum(axis=0)
    return (joint < totals / weighted_resp.sum(axis=0)).astype(float)


def _two_means(
    points: Array, weighted_resp: Array, centres: tuple[Array, Array], n_iter: int
) -> Array:
    """Run 2-means within every component, from two centres, each (K, d). Return the cut."""
    is_first = _is_nearer_to_first(points, *centres)
    for _ in range(n_iter):
        first = _centres(points, weighted_resp * is_first)
        second = _centres(points, weighted_resp * ~is_first)
        is_first = _is_nearer_to_first(points, first, second)
    return is_first.astype(float)


def _is_nearer_to_first(points: Array, first: Array, second: Array) -> Array:
    """Return a mask, (n, K), of the points nearer to a component's first centre than its second."""
    thresholds = ((first - second) * (first + second)).sum(axis=1) / 2
    return thresholds < ((first - second) @ points.T).T


def _centres(points: Array, weighted_resp: Array) -> Array:
    """Return the weighted mean of the points in each component, (K, d)."""
    return weighted_resp.T @ points / np.maximum(weighted_resp.sum(axis=0), 1e-300)[:, None]

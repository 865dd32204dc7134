"""Ways to keep a few extreme values from setting the scale of a sample."""

import numpy as np

from daskem.kernels.arrays import Array

_FAR = 100.0  # in units of `bulk_of`


def winsorized(points: Array, sample: Array, share: float = 0.05) -> Array:
    """Pull outliers in to the sample's bulk, or k-means would spend its clusters on them."""
    low, high = np.quantile(sample, [share, 1 - share], axis=0)
    margin = np.where(high > low, (high - low) / 4, np.inf)
    return np.clip(points, low - margin, high + margin)


def lightly_winsorized(points: Array, sample: Array) -> list[Array]:
    """Alternatives to `winsorized` that keep small, distant clusters."""
    return [winsorized(points, sample, share) for share in (0.015, 0.004, 0.0)]


def winsorized_by_cluster(rows: Array, labels: Array) -> Array:
    """Tame each cluster by itself, or its component would start as wide as its outliers."""
    rows = rows.copy()
    for label in np.unique(labels):
        own = winsorized(own := rows[labels == label], own)
        low, high = np.quantile(own, [0.25, 0.75], axis=0)  # for when over 5% are outliers
        fence = np.where(high > low, 10 * (high - low), np.inf)
        rows[labels == label] = np.clip(own, low - fence, high + fence)
    return rows


def bulk_of(rows: Array) -> Array:
    """Return each column's median of its distinct values, and of their distances from it, (2, d).

    A fill value counts once, however many rows hold it. The distance is infinite if the values are
    too few to tell.
    """
    return np.array(list(map(_bulk, rows.T))).T


def _bulk(column: Array) -> tuple[float, float]:
    values = np.unique(column[~np.isnan(column)])
    if len(values) < 5:
        return 0.0, np.inf
    centre = values[len(values) // 2]
    return centre, np.median(np.abs(values - centre))


def inliers(rows: Array) -> Array:
    """Mark the rows with no value so far out that it alone would set its column's variance.

    If those are too few for a covariance matrix, mark all rows.
    """
    centres, widths = bulk_of(rows)
    near = (np.abs(rows - centres) <= _FAR * widths).all(axis=1)
    return near if near.sum() > rows.shape[1] + 1 else np.ones_like(near)

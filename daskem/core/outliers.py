"""Ways to keep a few extreme values from setting the scale of a sample."""

import numpy as np

from daskem.kernels.arrays import Array

# In median deviations. Even heavy tails rarely reach this far, where fill values mostly do.
_MAX_INLIER_DISTANCE = 100.0
_MIN_DISTINCT_VALUES = 5  # fewer do not tell a column's bulk from its outliers


def winsorize(points: Array, sample: Array, share: float = 0.05) -> Array:
    """Clip points to a little beyond the sample's range without its outer `share` on each side.

    Otherwise k-means would spend its clusters on the outliers.
    """
    low, high = np.quantile(sample, [share, 1 - share], axis=0)
    margin = np.where(high > low, (high - low) / 4, np.inf)
    return np.clip(points, low - margin, high + margin)


def winsorize_lightly(points: Array, sample: Array) -> list[Array]:
    """Return the points clipped at several wider limits, which keep small and distant clusters."""
    return [winsorize(points, sample, share) for share in (0.015, 0.004, 0.0)]


def winsorize_by_cluster(rows: Array, labels: Array) -> Array:
    """Clip each cluster's outliers, or its component would start as wide as they are."""
    rows = rows.copy()
    for label in np.unique(labels):
        cluster = rows[labels == label]
        cluster = winsorize(cluster, cluster)
        low, high = np.quantile(cluster, [0.25, 0.75], axis=0)  # for when over 5% are outliers
        fence = np.where(high > low, 10 * (high - low), np.inf)
        rows[labels == label] = np.clip(cluster, low - fence, high + fence)
    return rows


def medians_and_deviations(rows: Array) -> Array:
    """Return the median of each column's distinct values, and their median deviation, (2, d).

    A fill value counts once, however many rows hold it. The deviation is infinite if the values
    are too few to tell.
    """
    values = np.array(rows.T, float, order="C")
    values.sort()
    values[:, 1:][values[:, 1:] == values[:, :-1]] = np.nan
    values.sort()  # which puts the repeated and the missing values last
    counts = len(rows) - np.isnan(values).sum(axis=1)
    columns = np.arange(len(values))
    medians = values[columns, counts // 2]
    distances = np.sort(np.abs(values - medians[:, None]))
    deviations = (distances[columns, (counts - 1) // 2] + distances[columns, counts // 2]) / 2
    return np.where(counts < _MIN_DISTINCT_VALUES, [[0.0], [np.inf]], [medians, deviations])


def mark_inliers(rows: Array) -> Array:
    """Return a mask of the rows with no value so far out that it sets its column's variance.

    If those are too few for a covariance matrix, the mask selects all rows.
    """
    medians, deviations = medians_and_deviations(rows)
    near = (np.abs(rows - medians) <= _MAX_INLIER_DISTANCE * deviations).all(axis=1)
    return near if near.sum() > rows.shape[1] + 1 else np.ones_like(near)

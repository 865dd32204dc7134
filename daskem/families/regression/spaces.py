"""The spaces in which k-means looks for the starting clusters of a mixture of regressions.

Each function takes points and a sample, (n, p + 1), whose last column is the response.
"""

import numpy as np

from daskem.core.least_squares import least_squares_slopes
from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments
from daskem.kernels.arrays import Array

_MAX_SLOPE_SPACES = 4  # each costs a run of k-means and a few EM steps on the sample


def pooled_residuals(points: Array, sample: Array) -> Array:
    """Return the standardised residuals about one line through the sample, (n, 1).

    They separate parallel lines.
    """
    moments = Moments.of(sample, np.ones((len(sample), 1)), diagonal=False)
    slopes = least_squares_slopes(
        average(moments.scatter, moments.count),
        moments.mean,
        is_shared=np.zeros(sample.shape[1] - 1, bool),
        weights=moments.count,
    )
    to_residual = np.append(-slopes, 1.0)[:, None]
    return _standardize(
        (points - moments.mean) @ to_residual, (sample - moments.mean) @ to_residual
    )


def other_spaces(points: Array, sample: Array) -> list[Array]:
    """Return spaces that separate lines by their position, by their noise and by their slopes."""
    residuals = pooled_residuals(points, sample)
    columns = _standardize(points, sample)
    # A row's residual has the sign of x on the steeper of two crossing lines.
    by_slope = residuals * np.sign(columns[:, :-1])
    # Slopes differ most along the predictors at whose ends the residuals are largest.
    fanning = (residuals**2 - 1).T @ columns[:, :-1] ** 2
    steepest = np.argsort(-fanning[0], kind="stable")[:_MAX_SLOPE_SPACES]
    by_position = [columns, _ranks(points[:, :-1], sample[:, :-1])] if len(steepest) else [columns]
    return [*by_position, np.sqrt(abs(residuals)), *(by_slope[:, [j]] for j in steepest)]


def _ranks(points: Array, sample: Array) -> Array:
    """Return the share of the sample below each value, which no skew or outlier stretches."""
    pairs = zip(np.sort(sample, axis=0).T, points.T, strict=True)
    return np.column_stack([known.searchsorted(column) for known, column in pairs]) / len(sample)


def _standardize(points: Array, sample: Array) -> Array:
    """Return the points in units of the sample's deviations, about its means."""
    deviations = sample.std(axis=0)
    return (points - sample.mean(axis=0)) / np.where(deviations > 0, deviations, 1.0)

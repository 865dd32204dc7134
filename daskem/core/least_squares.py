"""Least squares from moments, where the predictors may be collinear or in very different units.

The moments are those of p predictors, followed by the response.
"""

import numpy as np

from daskem.kernels.arrays import Array

#: A smaller eigenvalue of the predictors' correlations is mostly rounding.
MIN_EIGENVALUE = 1e-12
#: A deviation below this share of the mean is no spread.
ROUNDING = 16 * np.finfo(np.float64).eps
#: The inverse of a smaller variance could overflow.
MIN_VARIANCE = 1e-280


def inverse_deviations(variances: Array, means: Array) -> Array:
    """Return one over each standard deviation, or 0 for a variable that is constant."""
    varies = variances > np.maximum((ROUNDING * means) ** 2, MIN_VARIANCE)
    return np.where(varies, variances, np.inf) ** -0.5


def inverse_covariances(covariances: Array, scales: Array) -> Array:
    """Return the pseudo-inverses of covariances, (..., p, p), given their `inverse_deviations`."""
    units = scales[..., :, None] * scales[..., None, :]
    values, vectors = np.linalg.eigh(covariances * units)
    inverse_values = 1 / np.where(values > MIN_EIGENVALUE, values, np.inf)
    return (vectors * inverse_values[..., None, :]) @ vectors.mT * units


def least_squares_slopes(
    covariances: Array, means: Array, *, is_shared: Array, weights: Array
) -> Array:
    """Return the slopes, (K, p), of K regressions with these covariances and means.

    A predictor that `is_shared`, (p,), gets one slope for all of them, to which each contributes by
    its entry of `weights`, (K,). Of several sets of slopes that fit, the smallest is taken.
    """
    own, shared = np.flatnonzero(~is_shared), np.flatnonzero(is_shared)
    others = np.append(shared, len(is_shared))  # the shared predictors, and the response
    variances = covariances.diagonal(axis1=1, axis2=2)
    scales = inverse_deviations(variances, means)
    cross = covariances[:, own[:, None], others]
    on_own = inverse_covariances(covariances[:, own[:, None], own], scales[:, own]) @ cross
    if not len(shared):
        return on_own[:, :, 0]

    # By Frisch, Waugh and Lovell, the shared slopes are those of what the own predictors leave.
    pooled = np.tensordot(weights, covariances[:, others[:, None], others] - cross.mT @ on_own, 1)
    pooled_variances = weights @ np.where(scales > 0, variances, 0.0)[:, shared]
    pooled_scales = inverse_deviations(pooled_variances, np.zeros(len(shared)))
    slopes = np.empty((len(covariances), len(is_shared)))
    slopes[:, shared] = common = (
        inverse_covariances(pooled[:-1, :-1], pooled_scales) @ pooled[:-1, -1]
    )
    slopes[:, own] = on_own[:, :, -1] - on_own[:, :, :-1] @ common
    return slopes

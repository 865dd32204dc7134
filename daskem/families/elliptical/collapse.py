"""How much log-density a component's rows gain by its collapse onto repeated values.

That gain depends on the covariance floor, and says nothing about the fit. It is measured against
one Gaussian for all rows, which is the same for any number of components. What is left without it
is real: a far outlier is no longer in a cluster, say, or the clusters that a 0/1 column marks are
apart in other columns.
"""

import numpy as np

from daskem.core.matrices import floor_eigenvalues, inverse_factor
from daskem.core.moments import Moments
from daskem.kernels.arrays import Array


def covariance_gains(fitted: Array, n_flat: Array, stats: Moments, thin: Array) -> Array:
    """Return the gain of each component's rows, (K,).

    `fitted` holds the covariances, (K, d, d) or (K, d), and `n_flat` in how many directions each
    one collapsed. `thin` marks the components of too few rows, all of whose directions count as
    collapsed. The covariance floor is the unit of both `fitted` and `stats`.
    """
    d = fitted.shape[1]
    n_flat = np.where(thin, d, n_flat)
    # Outliers and single points would set the total covariance by themselves.
    spread_out = n_flat < d
    total = _total_covariance(stats.take(spread_out) if spread_out.any() else stats)
    return np.array([_gain(own, n, total) for own, n in zip(fitted, n_flat, strict=True)])


def _total_covariance(stats: Moments) -> Array:
    """Return the covariance of all components' rows together, as a stack of one."""
    centre = stats.count @ stats.mean / stats.count.sum()
    total = stats.scatter_about(centre).sum(axis=0, keepdims=True) / stats.count.sum()
    return floor_eigenvalues(np.ones(total.shape[1]), total)


def _gain(covariance: Array, n_flat: int, total: Array) -> float:
    """Compare the narrowest directions' variances with the total's, given the other directions."""
    if covariance.ndim == 1:
        flat = np.argsort(covariance, kind="stable")[:n_flat]
        ratios = covariance[flat] / total[0, flat]
    else:
        variances, axes = np.linalg.eigh(covariance)
        flat = axes[:, :n_flat] * np.sqrt(np.maximum(variances[:n_flat], 1e-300))
        ratios = np.linalg.svd(inverse_factor(total)[0].T @ flat, compute_uv=False) ** 2
    ratios = np.clip(ratios, 1e-300, 1.0)
    # The rows also lie at the mean, where the usual row lies half a nat lower in each direction.
    return float((1 - ratios - np.log(ratios)).sum() / 2)

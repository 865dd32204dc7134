"""How much log-density a component's rows gain by its collapse onto repeated values.

That gain depends on the covariance floor, and says nothing about the fit. It is measured against
the spread of the components that did not collapse. What is left without it is real: a far outlier
is no longer in a cluster, say, or the clusters that a 0/1 column marks are apart in other columns.
"""

import numpy as np

from daskem.families import covariance as cov
from daskem.families.moments import Moments
from daskem.kernels.arrays import Array

_COLLAPSED = 1e-3  # as a share of a usual variance; the floor is a millionth of one


def covariance_gains(fitted: Array, n_flat: Array, stats: Moments, thin: Array) -> Array:
    """Return the gain of each component's rows, (K,), or NaN if all components are thin.

    `fitted` holds the covariances, (K, d, d) or (K, d), and `n_flat` in how many directions each
    one collapsed. `thin` marks the components of too few rows. The covariance floor is the unit of
    both `fitted` and `stats`.
    """
    if thin.all():
        return np.full(len(thin), np.nan)
    fewest = n_flat[~thin].min()
    soundest = ~thin & (n_flat == fewest)
    usual = np.average(fitted[soundest], axis=0, weights=stats.count[soundest])
    # In a direction where only some of them collapsed, their mean is far wider than those are.
    n_unshared = (_variance_ratios(fitted[soundest][0], usual) < _COLLAPSED).sum()
    n_shared = max(fewest - n_unshared, 0)
    gains = np.full(len(thin), _shared_gain(usual, n_shared, stats.take(~thin)))
    for k in np.flatnonzero(thin | (n_flat > n_shared)):
        ratios = _variance_ratios(fitted[k], usual)
        gains[k] += _gain(ratios if thin[k] else ratios[: n_flat[k] - n_shared])
    return gains


def _shared_gain(usual: Array, n_flat: int, stats: Moments) -> float:
    """Return the gain in the directions in which every component collapsed.

    It is measured against one Gaussian for all rows, given their other directions.
    """
    if n_flat == 0:
        return 0.0
    centre = stats.count @ stats.mean / stats.count.sum()
    total = stats.scatter_about(centre).sum(axis=0, keepdims=True) / stats.count.sum()
    total = cov.raise_to(np.ones(len(usual)), total)
    if usual.ndim == 1:
        flat = np.argsort(usual, kind="stable")[:n_flat]
        return _gain(usual[flat] / total[0, flat])
    variances, axes = np.linalg.eigh(usual)
    flat = axes[:, :n_flat] * np.sqrt(np.maximum(variances[:n_flat], 1.0))
    whitened = cov.inverse_factor(total)[0].T @ flat
    return _gain(np.linalg.eigvalsh(whitened.T @ whitened))


def _variance_ratios(covariance: Array, usual: Array) -> Array:
    """Return the eigenvalues of one covariance relative to another, the smallest first."""
    if usual.ndim == 1:
        return np.sort(covariance / usual)
    factor = cov.inverse_factor(usual[None])[0]
    return np.linalg.eigvalsh(factor.T @ covariance @ factor)


def _gain(ratios: Array) -> float:
    """Return what rows gain as a normal's variances, and their own, shrink by these ratios."""
    ratios = np.clip(ratios, 1e-300, 1.0)
    return float((1 - ratios - np.log(ratios)).sum() / 2)

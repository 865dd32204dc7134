"""The M-step of an exponential family that is known only by its log-partition function A."""

from collections.abc import Callable
from itertools import product

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array

_PROBE = 1e-3  # of the finite differences, in units in which A's curvature is 1


def valid_start(log_partition: Callable[[Array], Array], size: int) -> Array:
    """Return some η, (m,), at which A is finite."""
    halves = product([0.0, -0.5, 0.5, -2.0, 2.0], repeat=2)
    tries = np.array([np.where(np.arange(size) < size // 2, *pair) for pair in halves])
    with np.errstate(all="ignore"):
        inside = [np.isfinite(log_partition(tries + nudge)) for nudge in (-0.1, 0, 0.1)]
    if not (valid := np.all(inside, axis=0)).any():
        raise ArgumentError(
            "log_partition is not finite at any simple η. Give the family a `guess` method that "
            "returns a valid η."
        )
    return tries[valid.argmax()]


def newton_maximize(log_partition: Callable[[Array], Array], mean: Array, eta: Array) -> Array:
    """Maximise the concave η·mean − A(η) from `eta`, (m,), by Newton's method. It never descends.

    Derivatives are differences along whitened axes, so the units of T do not matter. A direction
    with under 1e-9 of their curvature is left alone: other statistics determine that one.
    """

    def gains(steps: Array) -> Array:
        values = log_partition(np.vstack([eta, eta + steps]))
        found = steps @ mean - (values[1:] - values[0])
        return np.where(np.isfinite(found), found, -np.inf)

    scales = np.ones(len(eta))
    for _ in range(200):
        axes = np.diag(scales := _rescaled(gains, scales))
        for least in (1e-5, 1e-4):  # the second round resolves what the first finds nearly flat
            if not np.isfinite(curvature := _curvature(gains, axes)).all():
                return eta
            values, vectors = np.linalg.eigh(curvature)
            axes = vectors.T @ axes / np.sqrt(np.maximum(values, least))[:, None]
        probes = _PROBE * axes[values > least]
        near, far = (gains(size * probes) - gains(-size * probes) for size in (0.5, 1.0))
        steps = 0.5 ** np.arange(40)[:, None] * ((8 * near - far) @ probes / (6 * _PROBE**2))
        found = gains(steps)
        eta = eta + steps[found.argmax()] if found.max() > 0 else eta
        if not found.max() > 1e-13:
            break
    return eta


def _curvature(gains: Callable[[Array], Array], axes: Array) -> Array:
    """Return the lower triangle of A's Hessian along the axes."""
    probes, (i, j) = _PROBE * axes, np.tril_indices(len(axes))
    pairs = (probes[i] + probes[j]) / 2  # half way, and so inside the convex domain
    bends = -(gains(probes) + gains(-probes))
    curvature = np.zeros((len(axes), len(axes)))
    curvature[i, j] = -2 * (gains(pairs) + gains(-pairs)) - (bends[i] + bends[j]) / 2
    return curvature / _PROBE**2


def _rescaled(gains: Callable[[Array], Array], scales: Array) -> Array:
    """Return, for each entry of η, a length over which A's curvature is near 1."""
    for _ in range(60):
        probes = _PROBE * np.diag(scales)
        factors = np.clip(np.abs(gains(probes) + gains(-probes)) / _PROBE**2, 1e-2, 1e2) ** -0.5
        scales = scales * factors
        if (np.abs(np.log(factors)) < 1).all():
            break
    return scales

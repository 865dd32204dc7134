"""The M-step of an exponential family that is known only by its log-partition function A."""

from collections.abc import Callable
from itertools import product
from typing import TypeAlias

import numpy as np

from daskem.errors import ArgumentError
from daskem.kernels.arrays import Array

#: Maps steps from the current η, (n, m), to how much each one raises the objective, (n,).
Gains: TypeAlias = Callable[[Array], Array]

_PROBE = 1e-3  # the step of the finite differences, in units in which A's curvature is 1
_MAX_STEPS = 200  # a backstop: near the optimum Newton's method needs a handful
_MAX_RESCALINGS = 60  # each changes a scale at most tenfold, so these span any sensible units
_STEP_LENGTHS = 0.5 ** np.arange(40)  # the line search tries these shares of Newton's step at once
_MIN_GAIN = 1e-13  # a smaller gain is rounding
# Whitening runs twice, with these floors. The second resolves what the first finds nearly flat.
_MIN_CURVATURES = 1e-5, 1e-4


def valid_start(log_partition: Callable[[Array], Array], size: int) -> Array:
    """Return some η, (m,), at and around which A is finite.

    The candidates have one simple value in their first half, and another in their second.
    """
    in_first_half = np.arange(size) < size // 2
    pairs = product([0.0, -0.5, 0.5, -2.0, 2.0], repeat=2)
    candidates = np.array([np.where(in_first_half, *pair) for pair in pairs])
    with np.errstate(all="ignore"):
        finite = [np.isfinite(log_partition(candidates + nudge)) for nudge in (-0.1, 0, 0.1)]
    valid = np.all(finite, axis=0)
    if not valid.any():
        raise ArgumentError(
            "log_partition is not finite at any simple η. Give the family a `guess` method that "
            "returns a valid η."
        )
    return candidates[valid.argmax()]


def newton_maximize(log_partition: Callable[[Array], Array], mean: Array, eta: Array) -> Array:
    """Maximise the concave η·mean − A(η) from `eta`, (m,), by Newton's method. It never descends.

    Derivatives are differences along whitened axes, so the units of T do not matter. A direction
    with under 1e-9 of their curvature is left alone: other statistics determine that one.
    """

    def gains(steps: Array) -> Array:
        """Return the gain of each step from the current η, which is −∞ outside A's domain."""
        values = log_partition(np.vstack([eta, eta + steps]))
        changes = steps @ mean - (values[1:] - values[0])
        return np.where(np.isfinite(changes), changes, -np.inf)

    scales = np.ones(len(eta))
    for _ in range(_MAX_STEPS):
        scales = _unit_curvature_scales(gains, scales)
        axes = _whitened_axes(gains, scales)
        if axes is None:
            break
        steps = _STEP_LENGTHS[:, None] * _newton_step(gains, axes)
        step_gains = gains(steps)
        if step_gains.max() > 0:
            eta = eta + steps[step_gains.argmax()]
        if not step_gains.max() > _MIN_GAIN:
            break
    return eta


def _unit_curvature_scales(gains: Gains, scales: Array) -> Array:
    """Return, for each entry of η, a length over which A's curvature is near 1."""
    for _ in range(_MAX_RESCALINGS):
        probes = _PROBE * np.diag(scales)
        curvatures = np.abs(gains(probes) + gains(-probes)) / _PROBE**2
        factors = np.clip(curvatures, 1e-2, 1e2) ** -0.5
        scales = scales * factors
        if (np.abs(np.log(factors)) < 1).all():
            break
    return scales


def _whitened_axes(gains: Gains, scales: Array) -> Array | None:
    """Return directions, one to a row, in which A's Hessian is the identity, without flat ones.

    The result is None if η is too near the edge of A's domain to measure the Hessian.
    """
    axes = np.diag(scales)
    for min_curvature in _MIN_CURVATURES:
        hessian = _hessian(gains, axes)
        if not np.isfinite(hessian).all():
            return None
        values, vectors = np.linalg.eigh(hessian)
        axes = vectors.T @ axes / np.sqrt(np.maximum(values, min_curvature))[:, None]
    return axes[values > min_curvature]


def _hessian(gains: Gains, axes: Array) -> Array:
    """Return the lower triangle of A's Hessian along the axes, by finite differences."""
    probes = _PROBE * axes
    i, j = np.tril_indices(len(axes))
    midpoints = (probes[i] + probes[j]) / 2  # half way, and so inside the convex domain
    diagonal = -(gains(probes) + gains(-probes))
    hessian = np.zeros((len(axes), len(axes)))
    hessian[i, j] = -2 * (gains(midpoints) + gains(-midpoints)) - (diagonal[i] + diagonal[j]) / 2
    return hessian / _PROBE**2


def _newton_step(gains: Gains, axes: Array) -> Array:
    """Return Newton's step, (m,), which along whitened axes is the five-point gradient."""
    probes = _PROBE * axes
    near = gains(0.5 * probes) - gains(-0.5 * probes)
    far = gains(probes) - gains(-probes)
    return (8 * near - far) @ probes / (6 * _PROBE**2)

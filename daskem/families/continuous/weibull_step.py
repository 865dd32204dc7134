"""The statistics and the M-step of Weibull components, for times that may be censored.

Let y be a centred ln t, k the shape, s the centred ln scale, and z = k·(y − s). With δ = 1 for an
event, a time adds δ·(ln k + z) − exp(z) to the likelihood, which is concave in k and k·s. Only
Σφ·exp(z) has no sufficient statistic. The sums hold its whole quadratic approximation, and so can
be averaged and extrapolated. The M-step takes the logarithm of that sum to be quadratic, which is
exact in s, however far the scale is from the times.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from daskem.families.continuous.concentration import MAX_CONCENTRATION, bisect_concentration
from daskem.kernels.arrays import Array

#: The highest shape, at which ln t is about as narrow as under the highest shape of a gamma.
MAX_SHAPE = math.sqrt(MAX_CONCENTRATION)
#: Up to this z, sums of exp(z) times z and y stay far from overflow.
MAX_EXPONENT = 300.0
_MIN_SHAPE = 1e-3  # then a component already spans all positive numbers of float64
_MAX_SHAPE_FACTOR = 3.0  # of one step; further off, the approximation says little
_VARIANCE_ROUNDING = 1e-14  # as a share of the raw second moment


@dataclass(frozen=True)
class WeibullSums:
    """The sums of each component and column, (K, d). The hazard weights are w = φ·exp(z)."""

    events: Array  # Σφ·δ
    event_y: Array  # Σφ·δ·y
    hazards: Array  # Σw
    hazard_y: Array  # Σw·y
    hazard_yy: Array  # Σw·y²
    hazard_z: Array  # Σw·z
    hazard_zy: Array  # Σw·z·y

    @staticmethod
    def totals_of(y: Array, z: Array, events: Array, resp: Array) -> Array:
        """Return one column's seven sums, (K, 7), from y and δ, (n,), and z and φ, (n, K)."""
        z = z.clip(-MAX_EXPONENT, MAX_EXPONENT)
        powers = np.column_stack([np.ones(len(y)), y, y**2])
        weights = resp * np.exp(z)
        of_events = np.dot(resp.T, events[:, None] * powers[:, :2])
        return np.hstack(
            [of_events, np.dot(weights.T, powers), np.dot((weights * z).T, powers[:, :2])]
        )

    @classmethod
    def from_totals(cls, totals: Array) -> Self:
        """Split totals, (K, 7·d), which hold one sum of all columns after the other."""
        return cls(*np.split(totals, len(fields(cls)), axis=1))

    def best_shapes(self, last: Array) -> Array:
        """Return the shapes that are best if the scales follow, within a factor of the `last`."""
        # They are the positive root of variance · k² − slope · k − 1.
        slopes = self.event_y / self.events - self._mean + self._covariance
        sums = np.abs(slopes) + np.sqrt(slopes**2 + 4 * self._variance)
        shapes = np.where(slopes > 0, sums / (2 * self._variance), 2 / sums)
        shapes = shapes.clip(last / _MAX_SHAPE_FACTOR, last * _MAX_SHAPE_FACTOR)
        return shapes.clip(_MIN_SHAPE, MAX_SHAPE)

    def best_log_scales(self, shapes: Array) -> Array:
        """Return the best s for these shapes, at which the hazards add up to the events."""
        return (self._log_hazards(shapes, 0.0) - np.log(self.events)) / shapes

    def best_shapes_given(self, log_scales: Array) -> Array:
        """Return the best shapes for a fixed s."""

        def is_too_low(shapes: Array) -> Array:
            """Return a mask of the shapes at which the approximate likelihood still rises."""
            gains = self.events * (1 / shapes - log_scales) + self.event_y
            rates = self._mean - log_scales + self._variance * shapes - self._covariance
            return gains > rates * np.exp(self._log_hazards(shapes, log_scales))

        lowest = np.full(log_scales.shape, math.log(_MIN_SHAPE))
        return np.minimum(bisect_concentration(is_too_low, lowest), MAX_SHAPE)

    def _log_hazards(self, shapes: Array, log_scales: Array | float) -> Array:
        """Return the approximation of ln Σφ·exp(z) at other parameters.

        That is the last value, plus the mean change of z, plus half the variance of that change.
        """
        mean_change = shapes * (self._mean - log_scales) - self.hazard_z / self.hazards
        variance = (self._variance * shapes - self._covariance) ** 2 / self._variance
        return np.log(self.hazards) + mean_change + variance / 2

    @cached_property
    def _mean(self) -> Array:
        """The mean of y under the hazard weights."""
        return self.hazard_y / self.hazards

    @cached_property
    def _variance(self) -> Array:
        """The variance of y under those weights, kept above its own rounding error."""
        variance = self.hazard_yy / self.hazards - self._mean**2
        return np.maximum(variance, _VARIANCE_ROUNDING * (1 + self._mean**2))

    @cached_property
    def _covariance(self) -> Array:
        """The covariance of z and y under those weights, which is the variance times the last k."""
        return (self.hazard_zy - self.hazard_z * self._mean) / self.hazards

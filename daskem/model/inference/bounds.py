"""The range of an estimate, and the link function that maps that range onto the real line."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from daskem.kernels.arrays import Array


@dataclass(frozen=True)
class Bounds:
    """The limits of some values. The link is a logarithm for one limit, and a logit for two."""

    low: Array | float = -np.inf
    high: Array | float = np.inf

    @property
    def is_limited(self) -> Array:
        """A mask of the values that have any limit."""
        return np.isfinite(self.low) | np.isfinite(self.high)

    @np.errstate(all="ignore")
    def link(self, values: Array) -> Array:
        """Map values to the real line. One that lies on a limit becomes infinite."""
        above = np.where(np.isfinite(self.low), np.log(values - self.low), 0.0)
        below = np.where(np.isfinite(self.high), np.log(self.high - values), 0.0)
        return np.where(self.is_limited, above - below, values)

    @np.errstate(all="ignore")
    def inverse(self, linked: Array) -> Array:
        """Map points of the real line back to values."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        between = self.low + (self.high - self.low) * expit(linked)
        one_sided = np.where(has_low, self.low + np.exp(linked), self.high - np.exp(-linked))
        return np.where(has_low & has_high, between, np.where(self.is_limited, one_sided, linked))

    @np.errstate(all="ignore")
    def wald_limits(self, values: Array, half_widths: Array) -> tuple[Array, Array]:
        """Return the ends of intervals that are symmetric on the link's scale, and so in range."""
        slopes = np.where(self.is_limited, 1 / (values - self.low) + 1 / (self.high - values), 1.0)
        low, high = (self.inverse(self.link(values) + s * slopes * half_widths) for s in (-1, 1))
        return np.where(half_widths == 0, values, low), np.where(half_widths == 0, values, high)

"""Everything that follows from p(x | η) = h(x) · exp(η·T(x) − A(η))."""

from abc import abstractmethod

import numpy as np

from daskem.families.base import Family, Fixed, Params, hold
from daskem.families.statistics import Sums, average
from daskem.kernels.arrays import Array, namespace


class ExponentialFamily(Family[Params, Sums]):
    """A family written as T, ln h and A. Its E-step is two matrix products a tile.

    Rows arrive as float64. An η of −∞ marks a statistic that must be zero. On a GPU the rows
    are CuPy arrays, which most NumPy functions and `scipy.special` hand on to CuPy.
    """

    devices = ("cpu", "cuda")

    @abstractmethod
    def sufficient(self, rows: Array) -> Array:
        """Return T(x), (n, m)."""

    def log_base(self, rows: Array) -> Array:
        """Return ln h(x), (n,)."""
        return namespace(rows).zeros(len(rows))

    @abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """Return A(η), (K,)."""

    @abstractmethod
    def natural(self, params: Params) -> Array:
        """Return η, (K, m)."""

    @abstractmethod
    def from_mean(self, mean: Array) -> Params:
        """Return the parameters under which E[T(x)] is `mean`, (K, m)."""

    def rehearse(self, rows: Array) -> None:
        self.outside_support(rows)
        _ = rows[:, :1] * self.sufficient(rows) + self.log_base(rows)[:, None]

    def initial(self, rows: Array, resp: Array) -> Params:
        # EM never leaves a mean of zero, and rows outside the sample may need another. So each
        # component gets one average row, in which what the sample never shows is rare.
        values = self.sufficient(rows)
        usual = np.where(values.any(axis=0), values.mean(axis=0), 0.5 / len(rows))
        sums = Sums.of(values, resp)
        return self.from_mean(average(sums.total + usual, sums.count + 1))

    def log_density(self, params: Params, rows: Array) -> Array:
        xp = namespace(rows)
        rows = rows.astype(np.float64, copy=False)
        with np.errstate(divide="ignore"):
            eta = self.natural(params)
        barred = np.isneginf(eta)
        values = self.sufficient(rows)
        density = np.dot(values, xp.asarray(np.where(barred, 0.0, eta).T))  # 0·ln 0 = 0
        if barred.any():
            density[np.dot(xp.abs(values), xp.asarray(1.0 * barred.T)) > 0] = -np.inf
        return density - xp.asarray(self.log_partition(eta)) + self.log_base(rows)[:, None]

    def statistics(self, params: Params, rows: Array, resp: Array) -> Sums:
        return Sums.of(self.sufficient(rows.astype(np.float64, copy=False)), resp)

    def maximize(self, params: Params, stats: Sums, fixed: Fixed) -> Params:
        # An empty component is always fixed, so whatever its zero mean turns into is discarded.
        with np.errstate(divide="ignore", invalid="ignore"):
            new = self.from_mean(average(stats.total, stats.count))
        held = {name: hold(name, getattr(new, name), params, fixed) for name in fixed}
        return self.with_fields(new, held)

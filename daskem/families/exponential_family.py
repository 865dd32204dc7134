"""Everything that follows from p(x | η) = h(x) · exp(η·T(x) − A(η))."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from daskem.core.statistics import Sums, average
from daskem.families import newton
from daskem.families.base import EStepResult, Family, Fixed, Params, hold
from daskem.kernels import backend
from daskem.kernels.arrays import Array, device_of, is_sparse, namespace, product

# For the fused kernel this stands for an η of −∞, and gives 0 where the statistic is 0.
_BARRED = -1e200
_BATCH_CELLS = 1 << 17  # of T(x), which then stays in the cache


@dataclass(frozen=True)
class Natural:
    eta: Array  # (K, m)


class ExponentialFamily(Family[Params, Sums]):
    """A family written as T, ln h and A. Its E-step is two matrix products a tile.

    With only those, the one field is `eta` and the M-step is numerical. For a closed form, set
    `params_type` and override `natural` and `from_mean`.

    Rows arrive as float64. An η of −∞ marks a statistic that must be zero. On a GPU the rows
    are CuPy arrays, which most NumPy functions and `scipy.special` hand on to CuPy.
    """

    params_type: ClassVar[type] = Natural
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    @abstractmethod
    def sufficient(self, rows: Array) -> Array:
        """Return T(x), (n, m)."""

    def log_base(self, rows: Array) -> Array:
        """Return ln h(x), (n,)."""
        return namespace(rows).zeros(len(rows))

    @abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """Return A(η) for each row of `eta`. It must not be finite where η is invalid."""

    def natural(self, params: Params) -> Array:
        """Return η, (K, m)."""
        return self.fields(params)["eta"]

    def from_mean(self, mean: Array) -> Params:
        """Return the parameters under which E[T(x)] is `mean`, (K, m)."""
        return self._climbed(mean, np.broadcast_to(self.guess(mean.shape[1]), mean.shape))

    def guess(self, size: int) -> Array:
        """Return a valid η, (m,), for the numerical M-step to start from."""
        return newton.valid_start(self.log_partition, size)

    def estimate(self, mean: Array, params: Params, fixed: Fixed) -> Params:
        """As `from_mean`, given the fixed fields. Override it if fields depend on each other."""
        if self.params_type is not Natural:
            return self.from_mean(mean)
        eta, moving = self.natural(params).copy(), ~fixed.get("eta", np.zeros(len(mean), bool))
        eta[moving] = self.natural(self._climbed(mean[moving], eta[moving]))
        return self.build({"eta": eta})

    def pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the prior as the ΣT, (m,), and the number of rows that each component is given."""
        return np.zeros(size), 0.0

    def _climbed(self, mean: Array, starts: Array) -> Params:
        with np.errstate(all="ignore"):  # probes may leave the domain of A
            eta = list(map(partial(newton.newton_maximize, self.log_partition), mean, starts))
        return self.build({"eta": np.reshape(eta, mean.shape)})

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        if self.params_type is not Natural:
            return {}
        with np.errstate(all="ignore"):
            return {"eta": (n_components, self.sufficient(np.ones((1, n_columns))).shape[1])}

    def rehearse(self, rows: Array) -> None:
        self.outside_support(rows)
        _ = rows[:, :1] * self.sufficient(rows)[:, :1] + self.log_base(rows)[:, None]

    def initial(self, rows: Array, resp: Array) -> Params:
        # EM never leaves a mean of zero, and rows outside the sample may need another. So each
        # component gets one average row, in which what the sample never shows is rare.
        sums = self._sums(rows, resp)
        sizes = np.abs(average(sums.total, sums.count))
        ratios = (sizes / np.maximum(np.quantile(sizes, 0.5, axis=0, method="lower"), 1)).max(
            axis=1
        )
        say = 1000 / np.maximum(ratios, 1000)  # a cluster of fill values must not set that row
        usual = (say[:, None] * sums.total).sum(axis=0) / (say * sums.count).sum()
        usual = np.where(usual != 0, usual, 0.5 / len(rows))
        return self.from_mean(average(sums.total + usual, sums.count + 1))

    def log_density(self, params: Params, rows: Array) -> Array:
        xp, rows, eta = namespace(rows), rows.astype(np.float64, copy=False), self._eta(params)
        density = linear(self.sufficient(rows), eta)
        return density - xp.asarray(self.log_partition(eta)) + self.log_base(rows)[:, None]

    def statistics(self, params: Params, rows: Array, resp: Array) -> Sums:
        return self._of_complete(self._sums(rows, resp))

    def maximize(self, params: Params, stats: Sums, fixed: Fixed) -> Params:
        total, count = self.pseudo_counts(stats.total.shape[1])
        # An empty component is always fixed, so whatever its zero mean turns into is discarded.
        with np.errstate(all="ignore"):
            new = self.estimate(average(stats.total + total, stats.count + count), params, fixed)
        return self._held(new, params, fixed)

    def backtrack(self, old: Params, new: Params) -> Params:
        return new

    def hedged(self, params: Params, stats: Sums, share: float) -> Params:
        usual = stats.total.sum(axis=0) / stats.count.sum()
        one_row = np.minimum(share * stats.count.sum(), 0.01 * stats.count)
        least = np.outer(one_row, np.where(usual != 0, usual, share / 2))
        if not (unseen := (stats.total >= 0) & (stats.total < 1e-3 * least)).any():
            return params
        empty = dict.fromkeys(self.fields(params), stats.count <= 0)
        return self.maximize(params, Sums(stats.count, np.where(unseen, least, stats.total)), empty)

    def penalty(self, params: Params) -> float:
        eta = self._eta(params)
        total, count = self.pseudo_counts(eta.shape[1])
        value = linear(total[None], eta).sum()
        return float(value - count * self.log_partition(eta).sum() if count else value)

    def summarize(
        self, params: Params, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        if device_of(rows) != "cpu" or is_sparse(rows):
            return super().summarize(params, log_weights, rows, weights)
        eta = self._eta(params)
        forms = np.maximum(eta, _BARRED), log_weights - self.log_partition(eta)
        total, step = None, max(_BATCH_CELLS // eta.shape[1], 1024)
        for start in range(0, len(rows), step):
            x = rows[start : start + step].astype(np.float64, order="C")
            w = np.ones(len(x)) if weights is None else weights[start : start + step]
            score, *sums = backend(x).summarize_linear(self.sufficient(x), w, *forms)
            score = score + float((w * self.log_base(x)).sum())
            part = EStepResult(float(w.sum()), score, sums[0], self._of_complete(Sums(*sums)))
            if not score > 1e-100 * _BARRED * part.weight:  # some row is impossible
                return super().summarize(params, log_weights, rows, weights)
            total = part if total is None else total + part
        assert total is not None
        return total

    def _eta(self, params: Params) -> Array:
        with np.errstate(divide="ignore"):
            return self.natural(params)

    def _sums(self, rows: Array, resp: Array) -> Sums:
        return Sums.of(self.sufficient(rows.astype(np.float64, copy=False)), resp)

    def _of_complete(self, sums: Sums) -> Sums:
        """Return the statistics of rows without gaps, given their Σφ and Σφ·T."""
        return sums

    def _held(self, new: Params, params: Params, fixed: Fixed) -> Params:
        held = {name: hold(name, getattr(new, name), params, fixed) for name in fixed}
        return self.with_fields(new, held)


def linear(values: Array, eta: Array) -> Array:
    """Return T·ηᵀ, (n, K), with 0 · ∞ = 0."""
    xp, barred = namespace(values), np.isneginf(eta)
    result = product(values, xp.asarray(np.where(barred, 0.0, eta).T))
    if barred.any():
        result[product(abs(values), xp.asarray(1.0 * barred.T)) > 0] = -np.inf
    return result

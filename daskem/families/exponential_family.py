"""Everything that follows from p(x | η) = h(x) · exp(η·T(x) − A(η))."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar, cast

import numpy as np

from daskem.core.parameters import Shape
from daskem.core.statistics.base import Sums, average
from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.families import newton
from daskem.families.base import Family, Fixed, Params, keep_fixed
from daskem.families.fields import fields_of
from daskem.kernels import Batch, backend
from daskem.kernels.arrays import Array, device_of, is_sparse, namespace, product

# For the fused kernel this stands for an η of −∞, and gives 0 where the statistic is 0.
_MIN_ETA = -1e200
# A mean score below this can only come from a row that meets such an η, and so is impossible.
_MIN_MEAN_SCORE = 1e-100 * _MIN_ETA
_BATCH_CELLS = 1 << 17  # of T(x), which then stays in the cache
_MIN_BATCH_ROWS = 1024  # which outweigh the cost of calling the kernel
# A cluster whose mean is further than this factor above the median one probably holds fill values.
_MAX_MEAN_RATIO = 1000


@dataclass(frozen=True)
class Natural:
    """The natural parameters of an exponential family."""

    eta: Array  # (K, m)


@dataclass(frozen=True)
class LinearForm:
    """K functions offset_k + slopes_k·f(x). The features f are T, or fewer that determine it."""

    slopes: Array  # (K, m)
    offsets: Array  # (K,)
    features: Callable[[Array], Array]
    #: Turns Σφ and Σφ·f(x) into Σφ and Σφ·T(x).
    to_sums: Callable[[Array, Array], Sums] = Sums


class ExponentialFamily(Family[Params, Sums]):
    """The base class for densities of the form p(x | η) = h(x) · exp(η·T(x) − A(η)).

    Define T as `sufficient`, ln h as `log_base` and A as `log_partition`. The only field is then
    `eta`, and the M-step uses Newton's method. If the M-step has a closed form, set `params_type`
    to a dataclass of your parameters, and override `natural` and `from_mean`.

    In the shapes of arrays, m is the number of statistics in T. An η of −∞ means that its statistic
    must be zero. Rows arrive as float64. On a GPU they are CuPy arrays, which most functions of
    NumPy and `scipy.special` accept.
    """

    params_type: ClassVar[type] = Natural
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    @abstractmethod
    def sufficient(self, rows: Array) -> Array:
        """Return the sufficient statistics T(x) of each row, (n, m)."""

    def log_base(self, rows: Array) -> Array:
        """Return the log base measure ln h(x) of each row, (n,). By default it is 0."""
        return namespace(rows).zeros(len(rows))

    @abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """Return the log-partition function A(η) for each row of `eta`.

        The result must be infinite or NaN wherever η is not a valid parameter.
        """

    def natural(self, params: Params) -> Array:
        """Convert the parameters to the natural parameters η, (K, m)."""
        return vars(params)["eta"]

    def from_mean(self, mean: Array) -> Params:
        """Return the parameters under which E[T(x)] is `mean`, (K, m)."""
        starts = np.broadcast_to(self.guess(mean.shape[1]), mean.shape)
        return self._solve_by_newton(mean, starts)

    def guess(self, size: int) -> Array:
        """Return a valid η, (m,), for the numerical M-step to start from."""
        return newton.valid_start(self.log_partition, size)

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of `eta`, or nothing if a subclass has parameters of its own."""
        if self.params_type is not Natural:
            return {}
        with np.errstate(all="ignore"):
            n_statistics = self.sufficient(np.ones((1, n_columns))).shape[1]
        return {"eta": (n_components, n_statistics)}

    def initial(self, rows: Array, resp: Array) -> Params:
        """Fit each starting cluster, with one average row added so that no statistic is zero."""
        # EM never leaves a mean of zero, and rows outside the sample may need another. So each
        # component gets one average row, in which what the sample never shows is rare.
        sums = self._sums(rows, resp)
        average_row = _robust_mean(sums)
        average_row = np.where(average_row != 0, average_row, 0.5 / len(rows))
        return self.from_mean(average(sums.total + average_row, sums.count + 1))

    def log_density(self, params: Params, rows: Array) -> Array:
        """Return η_k·T(x) − A(η_k) + ln h(x), (n, K)."""
        rows = rows.astype(np.float64, copy=False)
        eta = self._eta(params)
        logs = inner_products(self.sufficient(rows), eta)
        logs -= namespace(rows).asarray(self.log_partition(eta))
        logs += self.log_base(rows)[:, None]
        return logs

    def statistics(self, params: Params, rows: Array, resp: Array) -> Sums:
        """Return each component's Σφ and Σφ·T(x)."""
        return self._complete_statistics(self._sums(rows, resp))

    def maximize(self, params: Params, stats: Sums, fixed: Fixed) -> Params:
        """Return the parameters that match the mean of T, with any prior's pseudo-counts added."""
        prior_total, prior_count = self._pseudo_counts(stats.total.shape[1])
        # An empty component is always fixed, so whatever its zero mean turns into is discarded.
        with np.errstate(all="ignore"):
            mean = average(stats.total + prior_total, stats.count + prior_count)
            new = self._estimate(mean, params, fixed)
        return keep_fixed_fields(new, params, fixed)

    def backtrack(self, old: Params, new: Params) -> Params:
        """Keep the new parameters: the M-step is exact, so a shorter one would gain nothing."""
        return new

    def hedged(self, params: Params, stats: Sums, share: float) -> Params:
        """Return parameters under which no value is impossible just because the sample lacked it.

        A component gets about one average row's worth of each statistic that it has all but missed.
        """
        average_row = stats.total.sum(axis=0) / stats.count.sum()
        average_row = np.where(average_row != 0, average_row, share / 2)
        row_weights = np.minimum(share * stats.count.sum(), 0.01 * stats.count)
        min_totals = np.outer(row_weights, average_row)
        unseen = (stats.total >= 0) & (stats.total < 1e-3 * min_totals)
        if not unseen.any():
            return params
        smoothed = Sums(stats.count, np.where(unseen, min_totals, stats.total))
        empty = dict.fromkeys(fields_of(self, params), stats.count <= 0)
        return self.maximize(params, smoothed, empty)

    def penalty(self, params: Params) -> float:
        """Return the log-density of the conjugate prior, up to a constant. Without one it is 0."""
        eta = self._eta(params)
        prior_total, prior_count = self._pseudo_counts(eta.shape[1])
        log_prior = inner_products(prior_total[None], eta).sum()
        if prior_count:
            log_prior = log_prior - prior_count * self.log_partition(eta).sum()
        return float(log_prior)

    def summarize(
        self, params: Params, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the whole E-step as two matrix products. Return None if the plain one must be used.

        That is so for rows that are sparse or on a GPU, and if a row is impossible.
        """
        if device_of(rows) != "cpu" or is_sparse(rows):
            return None
        result = self._summarize_in_parts(params, log_weights, Batch(rows, weights))
        return None if result is None else result.e_step

    def summarize_batch(
        self, params: Params, log_weights: Array, batch: Batch
    ) -> BatchResult | None:
        """Run the fused E-step as part of a larger model, or return None if a row is impossible."""
        return self._summarize_in_parts(params, log_weights, batch)

    def _summarize_in_parts(
        self, params: Params, log_weights: Array, batch: Batch
    ) -> BatchResult | None:
        """Run the fused E-step on runs of rows whose T(x) stays in the cache, and add them up."""
        form = self._linear_form(params, log_weights)
        step = max(_BATCH_CELLS // form.slopes.shape[1], _MIN_BATCH_ROWS)
        parts = []
        for start in range(0, len(batch.rows), step):
            part = self._summarize_linear(form, batch.take(slice(start, start + step)))
            if part is None:
                return None
            parts.append(part)
        if len(parts) == 1:
            return parts[0]
        resp = None if batch.other_logs is None else np.concatenate([part.resp for part in parts])
        return BatchResult(reduce(operator.add, (part.e_step for part in parts)), resp)

    def _linear_form(self, params: Params, log_weights: Array) -> LinearForm:
        """Return the joint log-densities without ln h(x), as K linear functions of T(x)."""
        eta = self._eta(params)
        offsets = log_weights - self.log_partition(eta)
        return LinearForm(np.maximum(eta, _MIN_ETA), offsets, self.sufficient)

    def _summarize_linear(self, form: LinearForm, batch: Batch) -> BatchResult | None:
        """Run the fused E-step on dense rows on the host. Return None if a row is impossible."""
        rows = batch.rows.astype(np.float64, order="C")
        weights = batch.weights
        features = Batch(
            form.features(rows), weights, noise=batch.noise, other_logs=batch.other_logs
        )
        sums = backend(rows).summarize_linear(form.slopes, form.offsets, features)
        log_base = self.log_base(rows)
        score = sums.score + float((log_base if weights is None else weights * log_base).sum())
        weight = float(len(rows) if weights is None else weights.sum())
        if not score > _MIN_MEAN_SCORE * weight:
            return None
        stats = self._complete_statistics(
            form.to_sums(sums.counts[: len(form.offsets)], sums.moments)
        )
        return BatchResult(EStepResult(weight, score, sums.counts, stats), sums.resp)

    def try_on_device(self, rows: Array) -> None:
        """Call the subclass's methods on a device's rows, so that they raise if they cannot run."""
        self.outside_support(rows)
        # Mixing the results with the rows fails if a method returned an array on the host.
        _ = rows[:, :1] * self.sufficient(rows)[:, :1] + self.log_base(rows)[:, None]

    def _estimate(self, mean: Array, params: Params, fixed: Fixed) -> Params:
        """Return the parameters that fit E[T(x)] = `mean`, (K, m), best, given the fixed fields.

        A family whose fields depend on one another overrides this.
        """
        if self.params_type is not Natural:
            return self.from_mean(mean)
        eta = self.natural(params).copy()
        free = ~fixed.get("eta", np.zeros(len(mean), bool))
        eta[free] = self.natural(self._solve_by_newton(mean[free], eta[free]))
        return cast(Params, Natural(eta))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return a conjugate prior as the ΣT, (m,), and the count that it adds to a component."""
        return np.zeros(size), 0.0

    def _solve_by_newton(self, mean: Array, starts: Array) -> Params:
        """Find each η under which E[T(x)] is `mean`, (K, m), from `starts` of the same shape."""
        with np.errstate(all="ignore"):  # probes may leave the domain of A
            eta = list(map(partial(newton.newton_maximize, self.log_partition), mean, starts))
        return self.params_type(eta=np.reshape(eta, mean.shape))

    def _eta(self, params: Params) -> Array:
        """Return η, (K, m), with no warning where it is the logarithm of zero."""
        with np.errstate(divide="ignore"):
            return self.natural(params)

    def _sums(self, rows: Array, resp: Array) -> Sums:
        """Return Σφ and Σφ·T(x) of rows without missing values."""
        return Sums.of(self.sufficient(rows.astype(np.float64, copy=False)), resp)

    def _complete_statistics(self, sums: Sums) -> Sums:
        """Return the statistics of rows without missing values, given their Σφ and Σφ·T(x)."""
        return sums


def inner_products(values: Array, eta: Array) -> Array:
    """Return T·ηᵀ, (n, K), for `values` of T, (n, m), taking 0 · ∞ as 0."""
    xp = namespace(values)
    infinite = np.isneginf(eta)
    result = product(values, xp.asarray(np.where(infinite, 0.0, eta).T))
    if infinite.any():
        impossible = product(abs(values), xp.asarray(infinite.T.astype(np.float64))) > 0
        result[impossible] = -np.inf
    return result


def keep_fixed_fields(new: Any, old: Any, fixed: Fixed) -> Any:
    """Return the new parameters, with the old value of every field wherever it is fixed."""
    held = {name: keep_fixed(name, getattr(new, name), old, fixed) for name in fixed}
    return replace(new, **held) if held else new


def _robust_mean(sums: Sums) -> Array:
    """Return the mean of T over all clusters, (m,), giving little weight to extreme clusters.

    A cluster of fill values would otherwise set it.
    """
    magnitudes = np.abs(average(sums.total, sums.count))
    medians = np.quantile(magnitudes, 0.5, axis=0, method="lower")
    ratios = (magnitudes / np.maximum(medians, 1)).max(axis=1)
    discounts = _MAX_MEAN_RATIO / np.maximum(ratios, _MAX_MEAN_RATIO)
    return (discounts[:, None] * sums.total).sum(axis=0) / (discounts * sums.count).sum()

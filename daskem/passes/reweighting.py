"""Reductions that see other weights than the table's: scaled, of a subset, or of a resample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from daskem.core.rows import Rows
from daskem.kernels.arrays import Array, to_device_of, to_host
from daskem.kernels.threads import cached, pass_cache
from daskem.passes.reduction import Reduction, repeat_if_inexact
from daskem.passes.samples.priority import uniforms

# From this variance on, a binomial's quantiles are a skewed normal's to within a count.
_MIN_NORMAL_VARIANCE = 25
_POISSON_CHANCE = 2.0**-40  # a binomial of so small a chance is a Poisson distribution
_FIRST_RESAMPLE_STREAM = 1 << 24  # far from those of the subsets and the samples


@dataclass(frozen=True)
class Subset:
    """The observations whose uniform random number lies in [low, high), whatever the chunks.

    Subsets with the same seed and repeat, and intervals that do not overlap, share no observation.
    """

    seed: int
    repeat: int
    low: float
    high: float
    frequencies: bool = False  # then a row of weight w is w observations, which may be split

    def weights(self, rows: Rows) -> Array:
        """Return how much of each row's weight lies in the subset, (n,)."""
        numbers = uniforms(self.seed, 1 + self.repeat, rows.first_row, len(rows))
        inside = ((self.low <= numbers) & (numbers < self.high)).astype(np.float64)
        if rows.weights is None:
            return inside
        given = to_host(rows.weights)
        weights = np.where(given < 0, given, given * inside)  # a negative one is to be refused
        if self.frequencies:
            is_split = (given > 1) & (given < np.inf)
            if is_split.any():
                weights[is_split] = self._count_inside(rows, is_split, numbers, given[is_split])
        return weights

    def _count_inside(self, rows: Rows, is_split: Array, numbers: Array, counts: Array) -> Array:
        """Draw how many of the `counts` observations of each marked row lie in the subset."""
        if not self.low:
            return binomial_quantile(1 - numbers[is_split], counts, self.high)
        n_below = binomial_quantile(1 - numbers[is_split], counts, self.low)
        new_numbers = uniforms(self.seed, -1 - self.repeat, rows.first_row, len(rows))[is_split]
        chance = (self.high - self.low) / (1 - self.low)
        return binomial_quantile(new_numbers, counts - n_below, chance)


@dataclass(frozen=True)
class Reweighted:
    """A reduction that sees only a subset's share of the weights, multiplied by a scale."""

    reduction: Reduction
    subset: Subset | None
    scale: float

    @property
    def label(self) -> str:
        """What its tasks are called on Dask's dashboard."""
        return self.reduction.label

    def __call__(self, rows: Rows) -> Any:
        """Return the inner reduction's result for these rows under their changed weights."""
        return self.reduction(cached(_reweight_rows, rows, self.subset, self.scale))

    def repeat_if_inexact(self, total: Any, dtype: np.dtype) -> Reduction | None:
        """Return a more exact reduction with the same weights, if the inner one asks for that."""
        inner = repeat_if_inexact(self.reduction, total, dtype)
        return None if inner is None else replace(self, reduction=inner)


def _reweight_rows(rows: Rows, subset: Subset | None, scale: float) -> Rows:
    """Return the rows with the subset's share of their weights, multiplied by the scale."""
    weights = rows.weights_or_ones() if subset is None else subset.weights(rows)
    return rows.with_roles(sample_weight=to_device_of(rows.values, scale * weights))


def reweight(reduction: Reduction, subset: Subset | None, scale: float = 1.0) -> Reduction:
    """Return the reduction for a subset and a scale of the weights, or itself if there are none."""
    return reduction if subset is None and scale == 1 else Reweighted(reduction, subset, scale)


@dataclass(frozen=True)
class Resample:
    """One replicate of the Poisson bootstrap, which takes each observation Poisson(1) times.

    A row's count depends only on the seed, the replicate and the row's number.
    """

    seed: int
    replicate: int
    frequencies: bool  # then a row of weight w is w observations, and otherwise one
    scale: float = 1.0

    def weights(self, rows: Rows) -> Array:
        """Return each row's weight in the resample, (n,)."""
        stream = _FIRST_RESAMPLE_STREAM + self.replicate
        numbers = uniforms(self.seed, stream, rows.first_row, len(rows))
        given = to_host(rows.weights_or_ones())
        means = given if self.frequencies else np.ones(len(rows))
        counts = binomial_quantile(numbers, means / _POISSON_CHANCE, _POISSON_CHANCE)
        return self.scale * (counts if self.frequencies else counts * given)


@dataclass(frozen=True)
class Resampled:
    """A reduction that sees the weights of a resample."""

    reduction: Reduction
    resample: Resample

    @property
    def label(self) -> str:
        """What its tasks are called on Dask's dashboard."""
        return self.reduction.label

    def __call__(self, rows: Rows) -> Any:
        """Return the inner reduction's result for these rows under the resample's weights."""
        weights = to_device_of(rows.values, self.resample.weights(rows))
        with pass_cache({}):  # the leaf's own cache would keep a copy of it for every replicate
            return self.reduction(rows.with_roles(sample_weight=weights))

    def repeat_if_inexact(self, total: Any, dtype: np.dtype) -> Reduction | None:
        """Return a more exact reduction on the same resample, if the inner one asks for that."""
        inner = repeat_if_inexact(self.reduction, total, dtype)
        return None if inner is None else replace(self, reduction=inner)


def binomial_quantile(shares: Array, trials: Array, chance: float) -> Array:
    """Return the binomial quantile at each row's `shares` in [0, 1], for that row's trials.

    SciPy's `binom.ppf` takes many times as long as the E-step that these counts are weights of.
    """
    if chance > 0.5:
        return trials - binomial_quantile(1 - shares, trials, 1 - chance)
    counts = np.zeros(len(trials))
    variances = trials * chance * (1 - chance)
    is_wide = variances >= _MIN_NORMAL_VARIANCE

    z = ndtri(shares[is_wide].clip(1e-16, 1 - 1e-16))
    skew = (1 - 2 * chance) * (z**2 - 1) / 6  # the Cornish-Fisher term
    counts[is_wide] = np.round(trials[is_wide] * chance + np.sqrt(variances[is_wide]) * z + skew)

    # For the others, take the chances of 0, 1, 2, ... successes off the share until none is left.
    rows = np.flatnonzero(~is_wide)
    left = shares[rows]
    masses = np.exp(trials[rows] * np.log1p(-chance))
    count = 0
    while (has_more := (left > masses) & (masses > 0)).any():
        rows = rows[has_more]
        left = (left - masses)[has_more]
        masses = masses[has_more] * (trials[rows] - count) / (count + 1) * chance / (1 - chance)
        count += 1
        counts[rows] = count
    return counts.clip(0, trials)

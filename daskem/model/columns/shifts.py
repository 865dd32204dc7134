"""How far each feature has moved within the components, and whether chance could explain that.

The tests rest on Bennett's inequality. Unlike a normal approximation, it also holds for a handful
of rows, for rare values and for heavy tails.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from daskem.kernels.arrays import Array
from daskem.model.columns.summary import ColumnSummary, ratio

# A bound on the chance that any feature seems to have changed though none has. The true chance is
# about a tenth of it, since Bennett's inequality is not tight.
_SIGNIFICANCE = 0.004
_N_TESTS = 6  # of each feature: the overall mean, the components' means and the spread, both ways
# A component's deviation is shrunk towards the column's typical one by this many observations, and
# is at least this share of it. Otherwise a few equal values would make any change seem huge.
_PRIOR_SIZE = 5
_MIN_DEVIATION_SHARE = 0.1
# In a pooled variance, each sample counts for at least the share that winsorizing clips. The other
# sample cannot vouch that values so rare do not occur.
_MIN_POOLED_SHARE = 0.02
_NORMAL_KURTOSIS = 3
_MAX_TAIL_FACTOR = 3  # enough for Cauchy columns; more would hide a change of their units
_ROUNDING = 1e-6  # a constant that changes by less than this share was only stored as float32


@dataclass(frozen=True)
class Effect:
    """One kind of change in each feature."""

    size: Array
    #: The natural log of how many times less likely the change is than the significance level. It
    #: is positive where the change is significant.
    evidence: Array

    def exceeds(self, limit: float) -> Array:
        """Return where the change is both significant and larger than the limit."""
        return (self.evidence > 0) & (np.abs(self.size) > limit)


@dataclass(frozen=True)
class Shifts:
    """How the features of some rows differ from the baseline's, within the components."""

    overall: Effect  # (m,): the rows' mean shift, in deviations of their components
    by_component: Effect  # (K, m): the same within each component
    spread: Effect  # (m,): the log of the ratio of the deviations
    shares: Array  # (K, m): what each component counts for in `overall`
    was_constant: Array  # (m,): whether the feature had one value within each component


@dataclass(frozen=True)
class _Means:
    """Means of independent values, (K, m), with what a test must know of those values."""

    means: Array
    variances: Array
    reaches: Array  # how far from their mean the values lie that make up the variance
    sizes: Array


def find_shifts(new: ColumnSummary, baseline: ColumnSummary) -> Shifts:
    """Compare two summaries. A component counts by its share of the new rows."""
    k, m = new.means.shape
    shares = _normalized(new.feature_shares * (baseline.feature_sizes > 0))
    if baseline.is_approximate:
        baseline = _with_common_variance(baseline, new, shares)
    was_constant = baseline.variances.max(axis=0) == 0
    units = _deviations(baseline, new, shares)
    of_new = _in_units(new, origins=baseline.means, units=units)
    of_baseline = _in_units(baseline, origins=baseline.means, units=units)
    threshold = math.log(_N_TESTS * m / _SIGNIFICANCE)

    differences = np.where(shares > 0, of_new.means, 0.0)
    overall = (shares * differences).sum(axis=0)
    variances, steps = _sampling_errors(of_new, of_baseline)
    overall_effect = Effect(
        overall, _surprise_of_sum(overall, shares, variances, steps) - threshold
    )
    if baseline.is_approximate:
        return Shifts(
            overall_effect,
            _unknown((k, m)),
            _unknown((m,)),
            shares=shares,
            was_constant=was_constant,
        )
    surprises = _bennett(differences, variances, steps)
    squares = _as_squares(of_new, new.kurtoses), _as_squares(of_baseline, baseline.kurtoses)
    return Shifts(
        overall=overall_effect,
        by_component=Effect(differences, surprises - threshold - math.log(k)),
        spread=_change_of_spread(*squares, shares=shares, threshold=threshold),
        shares=shares,
        was_constant=was_constant,
    )


def _normalized(weights: Array) -> Array:
    """Return weights, (K, m), scaled to add up to 1 over the components, unless all are 0."""
    return ratio(weights, weights.sum(axis=0))


def _unknown(shape: tuple[int, ...]) -> Effect:
    """Return the effect that could not be measured."""
    return Effect(np.full(shape, np.nan), np.full(shape, -np.inf))


def _with_common_variance(
    baseline: ColumnSummary, new: ColumnSummary, shares: Array
) -> ColumnSummary:
    """Return an approximate baseline with one variance for each feature, which errs upwards.

    That is its own, or else that of the new rows about its means once their shift is taken off.
    """
    differences = new.means - baseline.means
    scatter = (differences - (shares * differences).sum(axis=0)) ** 2
    variances = np.maximum(
        (shares * baseline.variances).sum(axis=0), (shares * (new.variances + scatter)).sum(axis=0)
    )
    return replace(baseline, variances=np.broadcast_to(variances, shares.shape))


def _deviations(baseline: ColumnSummary, new: ColumnSummary, shares: Array) -> Array:
    """Return the unit of each feature's shift in each component, (K, m): its deviation there.

    A feature that was constant has none, and takes the new rows' root mean square distance from it.
    """
    typical = (_normalized(baseline.feature_shares) * np.sqrt(baseline.variances)).sum(axis=0)
    sizes = baseline.feature_sizes
    variances = (sizes * baseline.variances + _PRIOR_SIZE * typical**2) / (sizes + _PRIOR_SIZE - 1)
    deviations = np.maximum(np.sqrt(variances), _MIN_DEVIATION_SHARE * typical)
    distances = np.sqrt((shares * (new.variances + (new.means - baseline.means) ** 2)).sum(axis=0))
    has_changed = distances > _ROUNDING * np.abs(baseline.means).max(axis=0)
    return np.where(typical > 0, deviations, np.where(has_changed, distances, np.inf))


def _in_units(summary: ColumnSummary, *, origins: Array, units: Array) -> _Means:
    """Return a summary's means and variances about these origins, and in these units."""
    variances = (np.sqrt(summary.variances) / units) ** 2
    return _Means(
        means=(summary.means - origins) / units,
        variances=variances,
        reaches=np.sqrt(summary.kurtoses * variances),
        sizes=summary.feature_sizes,
    )


def _as_squares(values: _Means, kurtoses: Array) -> _Means:
    """Return the means of the values' squared deviations, which are their unbiased variances.

    In a heavy tail, the winsorized values rise and fall together and make up much of the variance.
    So the higher the kurtosis, the fewer observations the squares count as.
    """
    degrees = np.where(values.sizes >= 2, values.sizes - 1, 0.0)
    variances = values.variances * ratio(values.sizes, degrees)
    return _Means(
        means=variances,
        variances=kurtoses * variances**2,
        reaches=kurtoses * variances,
        sizes=degrees / (kurtoses / _NORMAL_KURTOSIS).clip(1, _MAX_TAIL_FACTOR),
    )


def _change_of_spread(new: _Means, baseline: _Means, *, shares: Array, threshold: float) -> Effect:
    """Return the log of the ratio of each feature's deviations, given the means of its squares."""
    shares = _normalized(shares * (new.sizes > 0) * (baseline.sizes > 0))
    now, before = ((shares * squares.means).sum(axis=0) for squares in (new, baseline))
    surprises = _surprise_of_sum(now - before, shares, *_sampling_errors(new, baseline))
    logs = np.where(now == before, 0.0, np.log(now / before) / 2)
    return Effect(np.where(shares.any(axis=0), logs, np.nan), surprises - threshold)


def _sampling_errors(first: _Means, second: _Means) -> tuple[Array, Array]:
    """Return the variance of the difference of two means, and the most that one value adds to it.

    Both assume that the two samples come from one distribution, which they estimate together.
    """
    differences = np.abs(first.means - second.means)
    total = first.sizes + second.sizes
    share = ratio(first.sizes, total).clip(_MIN_POOLED_SHARE, 1 - _MIN_POOLED_SHARE)
    pooled = share * first.variances + (1 - share) * (second.variances + share * differences**2)
    variances = ratio(pooled * (total + 1), first.sizes * second.sizes)
    reaches = differences + np.maximum(first.reaches, second.reaches)
    return variances, ratio(reaches, np.minimum(first.sizes, second.sizes))


def _surprise_of_sum(sums: Array, shares: Array, variances: Array, steps: Array) -> Array:
    """Return `_bennett` of sums, (m,), in which each component's difference has its share."""
    return _bennett(sums, (shares**2 * variances).sum(axis=0), (shares * steps).max(axis=0))


def _bennett(sums: Array, variances: Array, steps: Array) -> Array:
    """Return −ln of Bennett's bound on the chance that independent terms add up to such sums.

    `variances` are those of the sums, and `steps` the most that one term can add.
    """
    excess = ratio(steps * np.abs(sums), variances)
    return ratio(variances, steps**2) * ((1 + excess) * np.log1p(excess) - excess)

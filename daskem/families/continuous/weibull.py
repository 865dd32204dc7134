"""Independent lifetimes, whose hazard rises or falls as a power of the time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.roles import MAX_MAGNITUDE
from daskem.core.sample import ClusteredSample
from daskem.core.statistics.base import Sums
from daskem.core.statistics.moments import Moments
from daskem.families.base import Family, Fixed, keep_fixed
from daskem.families.capabilities import SeedingHints, Uniforms
from daskem.families.continuous.concentration import (
    concentration_gains,
    describe_collapse,
    mark_collapsed,
)
from daskem.families.continuous.weibull_step import MAX_EXPONENT, MAX_SHAPE, WeibullSums
from daskem.families.imputing import fill_with_means, fill_with_quantiles
from daskem.families.lifetimes import event_weights
from daskem.kernels.arrays import Array, Learned, column_sums

_MAX_LOG = np.log(MAX_MAGNITUDE)


@dataclass(frozen=True)
class WeibullParams:
    """The parameters of `Weibull`."""

    shapes: Array  # (K, d)
    scales: Array  # (K, d)


@dataclass(frozen=True)
class Weibull(Family[WeibullParams, Sums]):
    """Independent Weibull distributions, for positive values such as lifetimes.

    A value exceeds x with the probability exp(−(x / scale)^shape). The fields are `shapes` and
    `scales`, each of shape (K, d). The shapes have no closed-form estimate, so each M-step solves a
    local approximation. For censored times, wrap this family in `Censored`.
    """

    # A central ln x of each column, about which the statistics keep their digits. `bind` sets it.
    centre: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type = WeibullParams
    support = "values > 0 (use Hurdle to allow zeros)"
    marginalizes = True
    may_overshoot = True

    def initial(self, rows: Array, resp: Array) -> WeibullParams:
        """Match the mean and variance of ln x in each cluster, with a row of the usual spread."""
        logs = Moments.of(np.log(rows), resp, diagonal=True)
        pooled = logs.scatter.sum(axis=0) / logs.count.sum()
        variances = (logs.scatter + np.where(pooled > 0, pooled, 1.0)) / (logs.count[:, None] + 1)
        shapes = np.minimum(np.pi / np.sqrt(6 * variances), MAX_SHAPE)
        return WeibullParams(shapes, np.exp(logs.mean + np.euler_gamma / shapes))

    def log_density(self, params: WeibullParams, rows: Array) -> Array:
        """Return the logarithm of the hazard times the survival, over a row's observed values."""
        density = np.zeros((len(rows), len(params.shapes)))
        for j, logs in enumerate(np.log(rows).T):
            z = _exponents(params, j, logs)
            terms = np.log(params.shapes[:, j]) + z - logs[:, None] - _cumulative_hazards(z)
            terms[np.isnan(logs)] = 0.0
            density += terms
        return density

    def statistics(self, params: WeibullParams, rows: Array, resp: Array) -> Sums:
        """Return the sums of `WeibullSums`, for times that are all events."""
        return self.censored_statistics(params, rows, np.ones(rows.shape), resp)

    def maximize(self, params: WeibullParams, stats: Sums, fixed: Fixed) -> WeibullParams:
        """Maximise the approximation that the statistics hold. An unseen column stays as it is."""
        sums = WeibullSums.from_totals(stats.total)
        with np.errstate(all="ignore"):
            shapes = sums.best_shapes(params.shapes)
            if "scales" in fixed:
                given_scales = sums.best_shapes_given(np.log(params.scales) - self.centre)
                shapes = np.where(fixed["scales"][:, None], given_scales, shapes)
            shapes = keep_fixed("shapes", shapes, params, fixed)
            log_scales = self.centre + sums.best_log_scales(shapes)
        scales = keep_fixed("scales", np.exp(log_scales.clip(-_MAX_LOG, _MAX_LOG)), params, fixed)
        is_seen = (sums.events > 0) & (sums.hazards > 0)
        return WeibullParams(
            np.where(is_seen, shapes, params.shapes), np.where(is_seen, scales, params.scales)
        )

    def backtrack(self, old: WeibullParams, new: WeibullParams) -> WeibullParams:
        """Go half way in the shape and in shape · ln scale, in which the likelihood is concave."""
        totals = old.shapes + new.shapes
        ratios = (new.scales / old.scales) ** (new.shapes / totals)
        return WeibullParams(totals / 2, old.scales * ratios)

    def log_survival(self, params: WeibullParams, times: Array) -> Array:
        """Return ln P(T > t), (n, K), for one column of times."""
        return -_cumulative_hazards(_exponents(params, 0, np.log(times[:, 0])))

    def censored_statistics(
        self, params: WeibullParams, times: Array, observed: Array, resp: Array
    ) -> Sums:
        """Return the sums of `WeibullSums`. `observed` is 0 where a time is censored."""
        events = event_weights(observed)
        per_column = []
        for j, logs in enumerate(np.log(times).T):
            known = ~np.isnan(logs) if np.isnan(logs).any() else slice(None)
            y, z = logs[known] - self.centre[j], _exponents(params, j, logs[known])
            per_column.append(WeibullSums.totals_of(y, z, events[known, j], resp[known]))
        return Sums(column_sums(resp), np.stack(per_column, axis=2).reshape(resp.shape[1], -1))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return (K, d) for both fields."""
        return dict.fromkeys(["shapes", "scales"], (n_components, n_columns))

    def domains(self) -> dict[str, Domain]:
        """Return the domains of the shapes and the scales, which are positive."""
        return {"shapes": Positive(), "scales": Positive()}

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not positive."""
        return rows <= 0

    def sample(self, params: WeibullParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row of positive values from each component in `labels`."""
        own = WeibullParams(params.shapes[labels], params.scales[labels])
        return _quantiles(own, rng.random(own.shapes.shape))

    def impute(self, params: WeibullParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        return fill_with_means(rows, resp, self.typical(params))

    def sample_missing(
        self, params: WeibullParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn from its row's component in `labels`."""
        return fill_with_quantiles(_quantiles, params, rows, labels, uniforms)

    def bind(self, survey: Any, sample: ClusteredSample) -> Self:
        """Return the family with the median of each column's logarithms as its centre."""
        return replace(self, centre=np.median(np.log(sample.rows), axis=0))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return the logarithms of the points, for k-means."""
        return np.log(points)

    def seeding_hints(self) -> SeedingHints:
        """Tell the search that the fit does not depend on the columns' units."""
        return SeedingHints(scale_free=True)

    def typical(self, params: WeibullParams) -> Array:
        """Return each component's mean, scale · Γ(1 + 1 / shape), (K, d)."""
        return np.exp(np.minimum(np.log(params.scales) + gammaln(1 + 1 / params.shapes), _MAX_LOG))

    def diagnose(self, params: WeibullParams, stats: Sums, columns: Sequence[str]) -> list[str]:
        """Return a warning's text if some shape has run to its limit."""
        # The variance of ln x is inverse to the square of the shape.
        return describe_collapse(params.shapes**2, params.scales, columns)

    def mark_at_limits(self, params: WeibullParams) -> dict[str, Array]:
        """Mark all fields of the components that have collapsed."""
        return dict.fromkeys(vars(params), mark_collapsed(params.shapes**2))

    def collapse_gains(
        self, params: WeibullParams, stats: Sums, thin: Array, n_columns: int
    ) -> Array:
        """Return the log-density that a row owes to a collapsed or `thin` component, (K,)."""
        return concentration_gains(params.shapes**2, thin)


def _exponents(params: WeibullParams, j: int, logs: Array) -> Array:
    """Return z = shape · ln(x / scale), (n, K), given the logarithms of column j, (n,)."""
    return params.shapes[:, j] * (logs[:, None] - np.log(params.scales[:, j]))


def _cumulative_hazards(z: Array) -> Array:
    """Return exp(z), continued along its tangent where it would overflow."""
    hazards = np.exp(np.minimum(z, MAX_EXPONENT))
    return hazards * np.maximum(z - (MAX_EXPONENT - 1), 1.0)


def _quantiles(params: WeibullParams, shares: Array) -> Array:
    """Return the values below which these shares lie, for parameters of the same shape."""
    with np.errstate(divide="ignore"):
        logs = np.log(params.scales) + np.log(-np.log1p(-shares)) / params.shapes
    return np.exp(logs.clip(-_MAX_LOG, _MAX_LOG - 1))  # a small shape leaves the range of X

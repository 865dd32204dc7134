"""The multivariate normal family."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import numpy as np

from daskem import priors
from daskem.core.matrices import as_matrix, diagonals, floor_eigenvalues, log_determinants
from daskem.core.moments import Moments
from daskem.core.sample import ClusteredSample, Ranges, without_far_rows
from daskem.core.schema import Schema
from daskem.core.statistics import Several
from daskem.families.base import EStepResult, Fixed, hold
from daskem.families.column_order import in_column_order
from daskem.families.elliptical.base import Elliptical, GaussianParams
from daskem.families.elliptical.fused import fused_summary
from daskem.families.elliptical.rounding import grid_of, log_grid_sums, rounding_variances
from daskem.kernels import Quadratic, backend
from daskem.kernels.arrays import Array, has_missing, namespace, to_device_of
from daskem.kernels.threads import cached, in_turn
from daskem.priors import NormalInverseWishart

# The fused kernels sum about the current means. Past this many standard deviations from the new
# ones, that cancels too many digits.
_FAR = 100.0
# Times a new variance, the largest square that may cancel in it. By the size of the type.
_CANCELLING = {4: 1e3, 8: 1e7}
_SWAMPED = 10.0  # times the variance of the bulk


@dataclass(frozen=True)
class Gaussian(Elliptical[GaussianParams]):
    """Normal components, with fields `means` and `covariances`.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"}, or any of mclust's 14 codes
    reg_covar : float or "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, and keeps the
        covariances above a millionth of each column's variance in the narrowest starting cluster.
    prior : priors.NormalInverseWishart, optional
        With one, "auto" also keeps components from narrowing onto one value of a rounded column.
    """

    covariance: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    prior: NormalInverseWishart | None = None
    spread: Array = field(default=None, kw_only=True, repr=False, compare=False)
    # Under a prior, `bind` fills in what `rounding.grid_of` finds of rounded columns, (3, d).
    grid: Array = field(default=None, kw_only=True, repr=False, compare=False)

    takes_any_type = True
    params_type: ClassVar[type] = GaussianParams
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_prior(self, NormalInverseWishart)

    def for_columns(self, schema: Schema) -> Self:
        super().for_columns(schema)
        if self.prior is None:
            return self
        mean = in_column_order("The prior's mean", self.prior.mean, schema)
        scale = in_column_order("The prior's scale", self.prior.scale, schema, square=True)
        prior = replace(self.prior, mean=mean, scale=scale).for_columns(len(schema.names))
        return replace(self, prior=prior)

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        return self._start(rows, resp)

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        if not has_missing(rows):
            return backend(rows).evaluate(cached(_form, params, self.covariance), rows)
        distances, logs, n_observed = self._geometry(params, rows)
        return to_device_of(rows, logs - (distances + n_observed * np.log(2 * np.pi)) / 2)

    def statistics(self, params: GaussianParams, rows: Array, resp: Array) -> Moments:
        return self._moments(params, rows, resp, resp)

    def maximize(self, params: GaussianParams, stats: Moments, fixed: Fixed) -> GaussianParams:
        means = self.prior.posterior_means(stats) if self.prior else stats.mean
        means = hold("means", means, params, fixed)
        return self._fitted(params, means, *self._evidence(stats, means), fixed)

    def _evidence(self, stats: Moments, means: Array) -> tuple[Array, Array]:
        """Return the count and the scatter about the means, each with the prior's share."""
        if self.prior is None:
            return stats.count, stats.scatter_about(means)
        count = stats.count + self.prior.dof + means.shape[1] + 2
        return count, stats.scatter_about(means) + stats.grouped(self.prior.scatter_about(means))

    def penalty(self, params: GaussianParams) -> float:
        if self.prior is None:
            return 0.0
        factors, count = self.factors(params), self.prior.dof + params.means.shape[1] + 2
        logs = log_determinants(factors).sum()
        return float(count * logs - self.prior.trace(params.means, factors) / 2)

    def summarize(
        self, params: GaussianParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        form, kind = cached(_form, params, self.covariance), self.structure.moments
        summary = fused_summary(form, log_weights, rows, weights, self.temperature, kind)
        if _moved_far(form, summary.stats):
            return super().summarize(params, log_weights, rows, weights)
        return summary

    def _lost_precision(
        self,
        params: GaussianParams,
        stats: Moments,
        dtype: np.dtype,
        step: Callable[[], GaussianParams],
    ) -> bool:
        # A kernel chooses its origin by the old covariances, and the new may be far narrower.
        def lost(origins: Array, variances: Array) -> bool:
            squares = stats.grouped(stats.count[:, None] * (stats.mean - origins) ** 2)
            room = _CANCELLING[dtype.itemsize] * stats.grouped(stats.count)[:, None] * variances
            return bool((squares > room).any())

        own = stats.variances + (self._floor if self.reg_covar == "auto" else self.reg_covar)
        origins = [params.means] if lost(params.means, own) else []
        if lost(middle := params.means.mean(axis=0), own):
            form = _form(params, self.covariance)
            origins += [middle] if form.split(dtype) or form.expanded(dtype) else []
        if not origins:
            return False
        variances = diagonals(self.structure.stack(step().covariances))
        return any(lost(each, variances) for each in origins)

    @property
    def mergeable(self) -> bool:
        return self.structure.separate and self.centre_field is not None

    def max_log_likelihood(self, stats: Moments) -> Array:
        # As at the start, one extra row of the usual spread keeps a small cluster from collapsing.
        scatter = stats.scatter + as_matrix(
            np.where(self.spread > 0, self.spread, 1.0), stats.scatter
        )
        stack = self.structure.estimate(stats.count + 1, scatter)
        roots = np.sqrt(stack) if stack.ndim == 2 else np.linalg.cholesky(stack)
        return -stats.count * np.log(diagonals(roots)).mean(axis=1) * stats.mean.shape[1]

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        return params.means[labels] + self._deviations(params, labels, rng)

    def survey(self, rows: Array, weights: Array | None) -> Several:
        """Return the ranges and, for a prior's defaults, the moments of the complete rows."""
        ranges = Ranges.of(rows)
        if self.prior is None:
            return Several((ranges, None))
        weights = namespace(rows).ones(len(rows)) if weights is None else weights
        if has_missing(rows):
            complete = ~np.isnan(rows).any(axis=1)
            rows, weights = rows[complete], weights[complete]
        return Several((ranges, Moments.of(rows, weights[:, None], self.structure.diagonal)))

    def bind(self, survey: Several, sample: ClusteredSample) -> Self:
        ranges, moments = survey.parts
        family = replace(self, spread=sample.floor_spread(ranges, self.structure.diagonal))
        if self.prior is None:
            return family
        if moments.count[0] < min(len(sample.rows), 10 * len(family.spread)):  # too few to tell
            moments = Moments.of(sample.rows, sample.weights[:, None], self.structure.diagonal)
        # A few far rows, such as fill values, would make the prior too wide to tell any clusters.
        bulk = without_far_rows(sample)
        own = Moments.of(bulk.rows, bulk.weights[:, None], self.structure.diagonal)
        if (moments.variances > _SWAMPED * own.variances + family._floor).any():
            moments = own
        covariance = floor_eigenvalues(
            family._floor, moments.scatter / max(moments.count[0] - 1, 1)
        )[0]
        grid = grid_of(sample.rows)
        family = replace(family, grid=grid if grid[1].any() else None)
        return replace(family, prior=family._filled_prior(moments.mean[0], covariance, sample))

    def _filled_prior(
        self, mean: Array, covariance: Array, sample: ClusteredSample
    ) -> NormalInverseWishart:
        """Return the prior with its defaults, given the mean and the covariance of all rows."""
        assert self.prior is not None
        k, d = sample.labels.max() + 1, len(mean)
        return self.prior.filled(mean, d + 2, covariance / k ** (2 / d))

    def _regularised(self, stack: Array) -> Array:
        if self.grid is None or self.reg_covar != "auto":
            return super()._regularised(stack)
        rounding = self.structure.floor(rounding_variances(self.grid))
        return floor_eigenvalues(np.maximum(self._floor, rounding), stack)

    def rounding_gains(self, params: GaussianParams) -> Array:
        if self.grid is None:
            return 0.0
        variances = diagonals(self.structure.stack(params.covariances))
        variances = np.broadcast_to(variances, params.means.shape)
        return log_grid_sums(params.means, variances, self.grid)

    def _spread_moments(self, stats: Moments) -> Moments:
        count, scatter = self._evidence(stats, stats.mean)
        return replace(stats, count=count, scatter=scatter)


def _form(params: GaussianParams, covariance: str) -> Quadratic:
    """ln N(x | μ, Σ) = ln |U| − (d/2) ln 2π − ‖(x − μ)·U‖² / 2."""
    family, d = Gaussian(covariance), params.means.shape[1]
    factors = family.factors(params, np.sqrt(0.5))
    offsets = log_determinants(factors) - d / 2 * np.log(np.pi)
    variances = diagonals(family.structure.stack(params.covariances))
    return Quadratic(params.means, factors, offsets, variances=variances)


def _moved_far(form: Quadratic, stats: Moments) -> bool:
    with in_turn(stats.mean):
        moved = (stats.mean - form.centres) ** 2 * ((stats.count > 0) / _FAR**2)[:, None]
        return bool((far := moved > form.variances).any() and (moved > stats.variances)[far].any())

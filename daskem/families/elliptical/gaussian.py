"""The multivariate normal family."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

import numpy as np
from scipy.special import ndtri

from daskem import priors
from daskem.core.columns.schema import Schema
from daskem.core.matrices import as_matrix, diagonals, floor_eigenvalues, log_determinants
from daskem.core.sample import ClusteredSample, without_far_rows
from daskem.core.statistics.e_step_result import BatchResult, EStepResult
from daskem.core.statistics.moments import Moments
from daskem.core.statistics.ranges import Ranges
from daskem.families.base import Fixed, keep_fixed
from daskem.families.capabilities import Uniforms, check_numeric_columns
from daskem.families.column_order import in_column_order
from daskem.families.elliptical.base import Elliptical, GaussianParams, precision_factors
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.families.elliptical.fused import fused_e_step
from daskem.families.elliptical.rounding import find_grids, log_grid_sums, rounding_variances
from daskem.families.surveys import GaussianSurvey
from daskem.kernels import Batch, Quadratic, backend, pair_kernels
from daskem.kernels.arrays import Array, Learned, has_missing, namespace, to_device_of
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached, small_array_lock
from daskem.priors import NormalInverseWishart

# The fused kernels sum about the current means. Past this many standard deviations from the new
# ones, that cancels too many digits.
_MAX_MEAN_SHIFT = 100.0
# The largest square that may cancel in a new variance, as a multiple of it, by the type's bytes.
_MAX_CANCELLATION = {4: 1e3, 8: 1e7}
# If far rows raise a column's variance by more than this factor, a prior's defaults ignore them.
_MAX_VARIANCE_INFLATION = 10.0
_MIN_ROWS_PER_COLUMN = 10  # fewer complete rows tell too little of the data's covariance


@dataclass(frozen=True)
class Gaussian(Elliptical[GaussianParams]):
    """Multivariate normal distributions. The fields are `means` and `covariances`.

    Parameters
    ----------
    covariance : {"full", "tied", "diag", "spherical"}, or any of mclust's 14 codes
        The structure of the covariance matrices.
    reg_covar : float or "auto"
        A number is added to the diagonal of every covariance. "auto" adds nothing, but keeps the
        covariances above a floor. The floor is a millionth of each column's variance in the
        narrowest of the clusters from which the fit starts.
    prior : priors.NormalInverseWishart, optional
        A prior on each mean and covariance. With a prior, `reg_covar="auto"` also keeps a
        component from shrinking onto one value of a rounded column.
    """

    covariance: str = "full"
    reg_covar: float | Literal["auto"] = "auto"
    prior: NormalInverseWishart | None = None
    spread: Learned = field(default=None, kw_only=True, repr=False, compare=False)
    # Under a prior, `bind` fills in what `rounding.find_grids` says of rounded columns, (3, d).
    grid: Learned = field(default=None, kw_only=True, repr=False, compare=False)

    params_type: ClassVar[type] = GaussianParams
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")
    takes_any_type = True

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_prior(self, NormalInverseWishart)

    def initial(self, rows: Array, resp: Array) -> GaussianParams:
        """Return the mean and the covariance of each starting cluster."""
        return self._initial_gaussians(rows, resp)

    def log_density(self, params: GaussianParams, rows: Array) -> Array:
        """Return ln N(x | μ_k, Σ_k), (n, K). Missing values are marginalised out."""
        if not has_missing(rows):
            return backend(rows).evaluate(cached(quadratic_form, params, self.covariance), rows)
        observed = self._mahalanobis(params, rows)
        exponents = (observed.distances + observed.n_observed * np.log(2 * np.pi)) / 2
        return to_device_of(rows, observed.log_scales - exponents)

    def statistics(self, params: GaussianParams, rows: Array, resp: Array) -> Moments:
        """Return each component's count, mean and scatter, as expected if values are missing."""
        return self._expected_moments(params, rows, weights=resp, resp=resp)

    def maximize(self, params: GaussianParams, stats: Moments, fixed: Fixed) -> GaussianParams:
        """Return the likeliest means and regularised covariances, or under a prior their mode."""
        means = self.prior.posterior_means(stats) if self.prior else stats.mean
        means = keep_fixed("means", means, params, fixed)
        count, scatter = self._posterior_scatter(stats, means)
        return self._finish_m_step(params, means, count=count, scatter=scatter, fixed=fixed)

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`."""
        return params.means[labels] + self._sample_deviations(params, labels, rng)

    def impute(self, params: GaussianParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by its expectation under `resp`, (n, K)."""
        return self._conditional_means(params, rows, resp)

    def sample_missing(
        self, params: GaussianParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn given the others, under its component in `labels`."""
        return self._conditional_draws(params, rows, labels, ndtri(uniforms(rows.shape[1])))

    def for_columns(self, schema: Schema) -> Self:
        """Check that the columns are numbers, and put any prior's arrays in their order."""
        check_numeric_columns(self, schema)
        if self.prior is None:
            return self
        mean = in_column_order("The prior's mean", self.prior.mean, schema)
        scale = in_column_order("The prior's scale", self.prior.scale, schema, square=True)
        prior = replace(self.prior, mean=mean, scale=scale).for_columns(len(schema.names))
        return replace(self, prior=prior)

    def survey(self, rows: Array, weights: Array | None) -> GaussianSurvey:
        """Return the ranges and, for a prior's defaults, the moments of the complete rows."""
        ranges = Ranges.of(rows)
        if self.prior is None:
            return GaussianSurvey(ranges, None)
        weights = namespace(rows).ones(len(rows)) if weights is None else weights
        if has_missing(rows):
            complete = ~np.isnan(rows).any(axis=1)
            rows, weights = rows[complete], weights[complete]
        return GaussianSurvey(ranges, self._total_moments(rows, weights))

    def bind(self, survey: GaussianSurvey, sample: ClusteredSample) -> Self:
        """Set the floor and, under a prior, its defaults and the grids of rounded columns."""
        family = replace(self, spread=sample.floor_spread(survey.ranges, self.structure.diagonal))
        if survey.moments is None:  # there is no prior
            return family
        mean, covariance = family._data_mean_and_covariance(survey.moments, sample)
        grid = find_grids(sample.rows)
        family = replace(family, grid=grid if grid.any() else None)
        return replace(family, prior=family._prior_with_defaults(mean, covariance, sample))

    def penalty(self, params: GaussianParams) -> float:
        """Return the log-density of any normal-inverse-Wishart prior, up to a constant."""
        if self.prior is None:
            return 0.0
        factors = self.factors(params)
        prior_count = self.prior.dof + params.means.shape[1] + 2
        log_scales = log_determinants(factors).sum()
        return float(prior_count * log_scales - self.prior.trace(params.means, factors) / 2)

    def summarize(
        self, params: GaussianParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the whole E-step of complete rows in one kernel, or return None if inexact."""
        result = self._fused_e_step(params, log_weights, Batch(rows, weights))
        return None if result is None else result.e_step

    def summarize_batch(
        self, params: GaussianParams, log_weights: Array, batch: Batch
    ) -> BatchResult | None:
        """Run the fused E-step as part of a larger model, or return None if that is inexact."""
        return self._fused_e_step(params, log_weights, batch)

    def _fused_e_step(
        self, params: GaussianParams, log_weights: Array, batch: Batch
    ) -> BatchResult | None:
        """Run the kernels' E-step. Return None if a mean moved too far for their precision."""
        form = cached(quadratic_form, params, self.covariance)
        result = fused_e_step(form, log_weights, batch, self.structure.moments)
        return None if _has_moved_far(form, result.e_step.stats) else result

    def log_density_at(self, params: GaussianParams, rows: Array, pairs: Pairs) -> Array:
        """Return ln N(x | μ_k, Σ_k) for chosen pairs of a component and a complete row, (m,)."""
        return pair_kernels().evaluate(cached(quadratic_form, params, self.covariance), rows, pairs)

    def statistics_at(
        self, params: GaussianParams, rows: Array, pairs: Pairs, resp: Array
    ) -> Moments:
        """Return each component's count, mean and scatter over its own pairs."""
        kind, d = self.structure.moments, rows.shape[1]
        n_scatters = len(kind.sum_by_scatter(params.means))
        shape = (n_scatters, d) if self.structure.diagonal else (n_scatters, d, d)
        return kind.from_raw(pair_kernels().moments_of(rows, pairs, resp, shape))

    def lost_precision(
        self,
        params: GaussianParams,
        stats: Moments,
        dtype: np.dtype,
        m_step: Callable[[], GaussianParams],
    ) -> bool:
        """Return whether the kernels summed too far from the new means for their variances."""

        # A kernel chooses its origin by the old covariances, and the new may be far narrower.
        def cancels(origins: Array, variances: Array) -> bool:
            """Return whether squares about these origins leave too few digits of variance."""
            squares = stats.sum_by_scatter(stats.count[:, None] * (stats.mean - origins) ** 2)
            counts = stats.sum_by_scatter(stats.count)[:, None]
            return bool((squares > _MAX_CANCELLATION[dtype.itemsize] * counts * variances).any())

        # The rows' own variances show most origins to be safe, without the cost of an M-step.
        variances = stats.variances + (self._floor if self.reg_covar == "auto" else self.reg_covar)
        suspects = [params.means] if cancels(params.means, variances) else []
        common_origin = params.means.mean(axis=0)
        if cancels(common_origin, variances):
            form = quadratic_form(params, self.covariance)
            if form.split_shared(dtype) or form.expand(dtype):
                suspects.append(common_origin)
        if not suspects:
            return False
        new_variances = diagonals(self.structure.stack(m_step().covariances))
        return any(cancels(origins, new_variances) for origins in suspects)

    def max_log_likelihood(self, stats: Moments) -> Array:
        """Return each component's log-likelihood at its best parameters, (K,), up to a constant."""
        # As at the start, one extra row of the usual spread keeps a small cluster from collapsing.
        extra_row = as_matrix(np.where(self.spread > 0, self.spread, 1.0), stats.scatter)
        stack = self.structure.estimate(stats.count + 1, stats.scatter + extra_row)
        roots = np.sqrt(stack) if stack.ndim == 2 else np.linalg.cholesky(stack)
        return -stats.count * np.log(diagonals(roots)).mean(axis=1) * stats.mean.shape[1]

    def rounding_gains(self, params: GaussianParams) -> Array | float:
        """Return the log-density that a row owes to a component on one rounded value, (K,)."""
        if self.grid is None:
            return 0.0
        variances = diagonals(self.structure.stack(params.covariances))
        variances = np.broadcast_to(variances, params.means.shape)
        return log_grid_sums(params.means, variances, self.grid)

    def _posterior_scatter(self, stats: Moments, means: Array) -> tuple[Array, Array]:
        """Return the count and the scatter about these means, each with the prior's share."""
        if self.prior is None:
            return stats.count, stats.scatter_about(means)
        count = stats.count + self.prior.dof + means.shape[1] + 2
        return count, stats.scatter_about(means) + stats.sum_by_scatter(
            self.prior.scatter_about(means)
        )

    def _covariance_moments(self, stats: Moments) -> Moments:
        """Return the moments from which the M-step makes covariances, with any prior's share."""
        count, scatter = self._posterior_scatter(stats, stats.mean)
        return replace(stats, count=count, scatter=scatter)

    def _total_moments(self, rows: Array, weights: Array) -> Moments:
        """Return the moments of complete rows with weights, (n,), taken as one component."""
        return Moments.of(rows, weights[:, None], self.structure.diagonal)

    def _data_mean_and_covariance(
        self, moments: Moments, sample: ClusteredSample
    ) -> tuple[Array, Array]:
        """Return the data's mean and covariance, given the moments of all its complete rows."""
        if moments.count[0] < min(len(sample.rows), _MIN_ROWS_PER_COLUMN * len(self.spread)):
            moments = self._total_moments(sample.rows, sample.weights)
        # A few far rows, such as fill values, would make the prior too wide to tell any clusters.
        bulk = without_far_rows(sample)
        bulk_moments = self._total_moments(bulk.rows, bulk.weights)
        max_variances = _MAX_VARIANCE_INFLATION * bulk_moments.variances + self._floor
        if (moments.variances > max_variances).any():
            moments = bulk_moments
        covariance = moments.scatter / max(moments.count[0] - 1, 1)
        return moments.mean[0], floor_eigenvalues(self._floor, covariance)[0]

    def _prior_with_defaults(
        self, mean: Array, covariance: Array, sample: ClusteredSample
    ) -> NormalInverseWishart:
        """Return the prior with mclust's defaults, given the data's mean and covariance."""
        assert self.prior is not None
        k = sample.labels.max() + 1
        d = len(mean)
        return self.prior.with_defaults(mean, d + 2, covariance / k ** (2 / d))

    def _regularize(self, stack: Array) -> Array:
        """Regularise the covariances, and keep them from narrowing onto one rounded value."""
        if self.grid is None or self.reg_covar != "auto":
            return super()._regularize(stack)
        rounding_floor = self.structure.floor(rounding_variances(self.grid))
        return floor_eigenvalues(np.maximum(self._floor, rounding_floor), stack)


def quadratic_form(params: GaussianParams, covariance: str) -> Quadratic:
    """Return ln N(x | μ, Σ) = ln |U| − (d/2) ln 2π − ‖(x − μ)·U‖² / 2, as the kernels take it."""
    structure = STRUCTURES[covariance]
    factors = precision_factors(params, structure, math.sqrt(0.5))
    offsets = log_determinants(factors) - params.means.shape[1] / 2 * math.log(math.pi)
    variances = diagonals(structure.stack(params.covariances))
    return Quadratic(params.means, factors, offsets, variances=variances)


def _has_moved_far(form: Quadratic, stats: Moments) -> bool:
    """Return whether a new mean is many standard deviations, old and new, from the old mean."""
    with small_array_lock(stats.mean):
        scales = np.where(stats.count > 0, 1 / _MAX_MEAN_SHIFT**2, 0.0)
        shifts = (stats.mean - form.centres) ** 2 * scales[:, None]
        far = shifts > form.variances
        return bool(far.any() and (shifts > stats.variances)[far].any())

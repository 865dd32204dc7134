"""Variational Bayes for Gaussians, as one more family."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from daskem.core.matrices import (
    diagonals,
    floor_eigenvalues,
    gram,
    inverse_factor,
    log_determinants,
)
from daskem.core.parameters import Domain, Positive, Shape
from daskem.core.sample import ClusteredSample, without_far_rows
from daskem.core.statistics.base import per_component
from daskem.core.statistics.e_step_result import EStepResult
from daskem.core.statistics.moments import Moments
from daskem.families.base import Fixed
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.rounding import rounding_variances
from daskem.kernels.arrays import Array, namespace
from daskem.kernels.pairs import Pairs
from daskem.kernels.threads import cached
from daskem.priors import NormalInverseWishart


@dataclass(frozen=True)
class Posterior(GaussianParams):
    """q(μ, Λ) = N(μ | mean, (β·Λ)⁻¹) · Wishart(Λ | ν), with E[Λ] the inverse of the covariance."""

    mean_precision: Array  # β, (K,)
    degrees_of_freedom: Array  # ν, (K,)


@dataclass(frozen=True)
class VariationalGaussian(Gaussian):
    """The components of `BayesianGaussianMixture`, whose parameters are a posterior q.

    The log-density is E_q[ln N(x | μ, Λ⁻¹)], and the penalty is −KL(q ‖ prior).
    """

    prior: NormalInverseWishart = field(default_factory=NormalInverseWishart)
    # Whether a default scale brings its own shrinkage, in place of the prior's.
    default_shrinkage: bool = False

    params_type = Posterior

    def initial(self, rows: Array, resp: Array) -> Posterior:
        """Return the posterior that each starting cluster's rows give."""
        return self.maximize(None, self._complete_moments(rows, resp), {})

    def log_density(self, params: Any, rows: Array) -> Array:
        """Return E_q[ln N(x | μ_k, Λ_k⁻¹)], (n, K)."""
        offsets = namespace(rows).asarray(cached(_uncertainty_offsets, params))
        return super().log_density(params, rows) + offsets

    def summarize(
        self, params: Any, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        """Run the Gaussian's fused E-step, with the posterior's offsets in the log-weights."""
        offsets = cached(_uncertainty_offsets, params)
        return super().summarize(params, log_weights + offsets, rows, weights)

    def log_density_at(self, params: Any, rows: Array, pairs: Pairs) -> Array:
        """Return E_q[ln N(x | μ_k, Λ_k⁻¹)] for chosen pairs, (m,)."""
        offsets = np.repeat(cached(_uncertainty_offsets, params), np.diff(pairs.starts))
        return super().log_density_at(params, rows, pairs) + offsets

    def statistics_at(self, params: Any, rows: Array, pairs: Pairs, resp: Array) -> Moments:
        """Return the Gaussian's statistics of chosen pairs, which the offsets do not change."""
        return super().statistics_at(params, rows, pairs, resp)

    def maximize(self, params: Any, stats: Moments, fixed: Fixed) -> Posterior:
        """Update the posterior. Nothing is ever fixed: an empty component returns to the prior."""
        means = self.prior.posterior_means(stats)
        dofs = self.prior.dof + stats.count
        scatter = stats.scatter_about(means) + stats.sum_by_scatter(self.prior.scatter_about(means))
        last = None if params is None else self.structure.stack(params.covariances)
        if self.reg_covar == "auto":
            stack = self._fit_covariances(dofs, scatter, last)
        else:  # scikit-learn adds it to the rows' own covariance
            counts = per_component(stats.sum_by_scatter(stats.count), scatter)
            ridge = counts * self._regularize(np.zeros_like(scatter))
            stack = self.structure.fit(dofs, scatter + ridge, last, np.copy)
        return Posterior(
            **vars(self.make_params(means, stack)),
            mean_precision=self.prior.shrinkage + stats.count,
            degrees_of_freedom=np.full_like(dofs, dofs.mean()) if len(stack) == 1 else dofs,
        )

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the Gaussian's shapes, and those of the posterior's β and ν."""
        posterior = dict.fromkeys(["mean_precision", "degrees_of_freedom"], (n_components,))
        return super().shapes(n_components, n_columns) | posterior

    def domains(self) -> dict[str, Domain]:
        """Return the Gaussian's domains, and the positive ones of the posterior's β and ν."""
        return super().domains() | {"mean_precision": Positive(), "degrees_of_freedom": Positive()}

    def penalty(self, params: Any) -> float:
        """Return −KL(q ‖ prior), summed over the components."""
        k, d = params.means.shape
        factors = self.factors(params)
        betas, dofs = params.mean_precision, params.degrees_of_freedom
        log_precisions = 2 * log_determinants(factors)  # ln |E[Λ]|
        expected_logs = log_precisions + _log_determinant_bias(dofs, d)  # E[ln |Λ|]
        normal = d / 2 * (1 - np.log(betas) - self.prior.shrinkage / betas)
        wishart = (self.prior.dof - dofs) / 2 * expected_logs + dofs * d / 2
        wishart -= _wishart_log_normalizer(d * np.log(dofs) - log_precisions, dofs, d)
        trace = self.prior.trace(params.means, factors)
        return float((normal + wishart).sum() - trace / 2 + self.constant(k))

    def constant(self, k: int) -> float:
        """Return the part of the penalty of K components that depends on the prior alone."""
        scale = self.prior.scale
        d = len(scale)
        log_determinant = np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1]
        wishart = _wishart_log_normalizer(log_determinant, np.array([self.prior.dof]), d)[0]
        return float(k * (wishart + d / 2 * np.log(self.prior.shrinkage)))

    def resumed(self, last: Any) -> Self:
        """Keep the defaults that came from the starting clusters, which a warm start lacks."""
        if self.prior.scale is not None:
            return self
        shrinkage = last.prior.shrinkage if self.default_shrinkage else self.prior.shrinkage
        return replace(self, prior=replace(self.prior, scale=last.prior.scale, shrinkage=shrinkage))

    def _prior_with_defaults(
        self, mean: Array, covariance: Array, sample: ClusteredSample
    ) -> NormalInverseWishart:
        """By default, expect components as wide as the starting clusters, and as far apart.

        scikit-learn expects each to be as wide as all rows together. Under that prior, merging
        small groups raises the bound however far apart they are.
        """
        prior = self.prior
        total = self._average_if_spherical(covariance)
        dof = prior.dof or len(mean)
        if prior.scale is not None or sample.labels.max() == 0:
            return prior.with_defaults(mean, dof, total)
        within = self._average_if_spherical(self._covariance_within_clusters(sample, covariance))
        if self.default_shrinkage:
            # The prior's means spread as a component's covariance over the shrinkage.
            precision = gram(inverse_factor(within[None]))[0]
            prior = replace(prior, shrinkage=min(len(mean) / float((precision * total).sum()), 1.0))
        return prior.with_defaults(mean, dof, dof * within)

    def _covariance_within_clusters(self, sample: ClusteredSample, total: Array) -> Array:
        """Return the pooled covariance of the starting clusters, given the `total` of all rows."""
        k = sample.labels.max() + 1
        d = len(total)
        bulk = without_far_rows(sample)
        residual_dof = len(bulk.rows) - len(np.unique(bulk.labels))
        if residual_dof < 2 * d:  # too few rows to tell, so share out the volume, as mclust does
            return total / k ** (2 / d)
        pooled = self._total_moments(bulk.residuals(), bulk.weights)
        within = pooled.scatter / pooled.count[0] * len(bulk.rows) / residual_dof
        # A cluster may hold just one value of a column, which says nothing of its real spread.
        rounding = np.zeros(d) if self.grid is None else rounding_variances(self.grid)
        flat = (diagonals(within)[0] <= self._floor) & (rounding == 0)
        min_variances = np.where(flat, diagonals(total[None])[0] / k**2, rounding)
        return floor_eigenvalues(np.maximum(min_variances, self._floor), within)[0]

    def _average_if_spherical(self, covariance: Array) -> Array:
        """Return the covariance, or for spherical components the mean of its variances."""
        if self.structure.scale_free:
            return covariance
        return np.full_like(covariance, covariance.mean())


def _log_determinant_bias(dofs: Array, d: int) -> Array:
    """Return E[ln |Λ|] − ln |E[Λ]| for Wishart matrices of size d, (K,)."""
    return digamma((dofs[:, None] - np.arange(d)) / 2).sum(axis=1) + d * np.log(2 / dofs)


def _uncertainty_offsets(params: Posterior) -> Array:
    """Return what the uncertainty about μ and Λ adds to each log-density, (K,). It is negative."""
    d = params.means.shape[1]
    return (_log_determinant_bias(params.degrees_of_freedom, d) - d / params.mean_precision) / 2


def _wishart_log_normalizer(log_determinant: Array, dofs: Array, d: int) -> Array:
    """Return a Wishart's log-normaliser, given ln |its inverse scale|, without the power of π."""
    gammas = gammaln((dofs[:, None] - np.arange(d)) / 2).sum(axis=1)
    return dofs / 2 * (log_determinant - d * np.log(2)) - gammas

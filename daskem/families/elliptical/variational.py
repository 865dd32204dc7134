"""Variational Bayes for Gaussians, as one more family."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from daskem.core.checks import check_positive
from daskem.core.matrices import (
    diagonals,
    floor_eigenvalues,
    gram,
    inverse_factor,
    log_determinants,
)
from daskem.core.moments import Moments
from daskem.core.sample import ClusteredSample, without_far_rows
from daskem.core.statistics import per_component
from daskem.families.base import EStepResult, Fixed
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.elliptical.rounding import rounding_variances
from daskem.kernels.arrays import Array, namespace
from daskem.priors import NormalInverseWishart


@dataclass(frozen=True)
class Posterior(GaussianParams):
    """q(μ, Λ) = N(μ | mean, (β·Λ)⁻¹) · Wishart(Λ | ν), with E[Λ] the inverse of the covariance."""

    mean_precision: Array  # β, (K,)
    degrees_of_freedom: Array  # ν, (K,)


@dataclass(frozen=True)
class VariationalGaussian(Gaussian):
    """Its log-density is E_q[ln N(x | μ, Λ⁻¹)], and its penalty −KL(q ‖ prior)."""

    prior: NormalInverseWishart = field(default_factory=NormalInverseWishart)
    # Whether a default scale brings its own shrinkage, in place of the prior's.
    default_shrinkage: bool = False

    params_type = Posterior

    def initial(self, rows: Array, resp: Array) -> Posterior:
        return self.maximize(None, self._complete_moments(rows, resp), {})

    def log_density(self, params: Any, rows: Array) -> Array:
        return super().log_density(params, rows) + namespace(rows).asarray(_doubt(params))

    def summarize(
        self, params: Any, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        offsets = log_weights + _doubt(params)
        return Gaussian(self.covariance).summarize(params, offsets, rows, weights)

    def maximize(self, params: Any, stats: Moments, fixed: Fixed) -> Posterior:
        """Nothing is ever held: with no rows, a component's posterior is the prior."""
        means, dofs = self.prior.posterior_means(stats), self.prior.dof + stats.count
        scatter = stats.scatter_about(means) + stats.grouped(self.prior.scatter_about(means))
        last = params and self.structure.stack(params.covariances)
        if self.reg_covar == "auto":
            stack = self._stack(dofs, scatter, last)
        else:  # scikit-learn adds it to the rows' own covariance
            ridge = per_component(stats.grouped(stats.count), scatter) * self._regularised(
                0 * scatter
            )
            stack = self.structure.fit(dofs, scatter + ridge, last, np.copy)
        return Posterior(
            **vars(self.factored(means, stack)),
            mean_precision=self.prior.shrinkage + stats.count,
            degrees_of_freedom=np.full_like(dofs, dofs.mean()) if len(stack) == 1 else dofs,
        )

    def penalty(self, params: Any) -> float:
        factors, (k, d), betas = self.factors(params), params.means.shape, params.mean_precision
        dofs, logs = params.degrees_of_freedom, 2 * log_determinants(factors)
        normal = d / 2 * (1 - np.log(betas) - self.prior.shrinkage / betas)
        wishart = (self.prior.dof - dofs) / 2 * (logs + _log_shortfall(dofs, d)) + dofs * d / 2
        wishart -= _log_normaliser(d * np.log(dofs) - logs, dofs, d)
        trace = self.prior.trace(params.means, factors)
        return float((normal + wishart).sum() - trace / 2 + self.constant(k))

    def constant(self, k: int) -> float:
        """Return the part of the penalty that depends on the prior alone."""
        scale, d = self.prior.scale, len(self.prior.scale)
        log_determinant = np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1]
        wishart = _log_normaliser(log_determinant, np.array([self.prior.dof]), d)[0]
        return float(k * (wishart + d / 2 * np.log(self.prior.shrinkage)))

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        own = dict.fromkeys(["mean_precision", "degrees_of_freedom"], (n_components,))
        return super().shapes(n_components, n_columns) | own

    def check(self, fields: Mapping[str, Array]) -> None:
        super().check(fields)
        check_positive(fields, "mean_precision", "degrees_of_freedom")

    def resumed(self, last: Any) -> Self:
        """Keep the defaults that came from the starting clusters, which a warm start lacks."""
        if self.prior.scale is not None:
            return self
        shrinkage = last.prior.shrinkage if self.default_shrinkage else self.prior.shrinkage
        return replace(self, prior=replace(self.prior, scale=last.prior.scale, shrinkage=shrinkage))

    def _filled_prior(
        self, mean: Array, covariance: Array, sample: ClusteredSample
    ) -> NormalInverseWishart:
        """By default, expect components as wide as the starting clusters, and as far apart.

        scikit-learn expects each to be as wide as all rows together. Under that prior, merging
        small groups raises the bound however far apart they are.
        """
        prior, total = self.prior, self._structured(covariance)
        dof = prior.dof or len(mean)
        if prior.scale is not None or sample.labels.max() == 0:
            return prior.filled(mean, dof, total)
        within = self._structured(self._within_clusters(sample, covariance))
        if self.default_shrinkage:
            # The prior's means spread as a component's covariance over the shrinkage.
            precision = gram(inverse_factor(within[None]))[0]
            prior = replace(prior, shrinkage=min(len(mean) / float((precision * total).sum()), 1.0))
        return prior.filled(mean, dof, dof * within)

    def _within_clusters(self, sample: ClusteredSample, total: Array) -> Array:
        """Return the pooled covariance within the starting clusters, laid out as `total` is."""
        k, d, bulk = sample.labels.max() + 1, len(total), without_far_rows(sample)
        n_free = len(bulk.rows) - len(np.unique(bulk.labels))
        if n_free < 2 * d:  # too few rows to tell, so share out the volume, as mclust does
            return total / k ** (2 / d)
        pooled = Moments.of(bulk.residuals(), bulk.weights[:, None], self.structure.diagonal)
        within = pooled.scatter / pooled.count[0] * len(bulk.rows) / n_free
        # A cluster may hold just one value of a column, which says nothing of its real spread.
        rounding = np.zeros(d) if self.grid is None else rounding_variances(self.grid)
        flat = (diagonals(within)[0] <= self._floor) & (rounding == 0)
        least = np.where(flat, diagonals(total[None])[0] / k**2, rounding)
        return floor_eigenvalues(np.maximum(least, self._floor), within)[0]

    def _structured(self, covariance: Array) -> Array:
        """Return the covariance, or for spherical components the mean of its variances."""
        if self.structure.scale_free:
            return covariance
        return np.full_like(covariance, covariance.mean())


def _log_shortfall(dofs: Array, d: int) -> Array:
    """E[ln |Λ|] − ln |E[Λ]|."""
    return digamma((dofs[:, None] - np.arange(d)) / 2).sum(axis=1) + d * np.log(2 / dofs)


def _doubt(params: Posterior) -> Array:
    """What uncertainty about μ and Λ takes off each component's log-density."""
    d = params.means.shape[1]
    return (_log_shortfall(params.degrees_of_freedom, d) - d / params.mean_precision) / 2


def _log_normaliser(log_determinant: Array, dofs: Array, d: int) -> Array:
    """Of a Wishart whose inverse scale has this determinant, without the power of π."""
    gammas = gammaln((dofs[:, None] - np.arange(d)) / 2).sum(axis=1)
    return dofs / 2 * (log_determinant - d * np.log(2)) - gammas

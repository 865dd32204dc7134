"""Variational Bayes for Gaussians, as one more family."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from daskem.families import covariance as cov
from daskem.families.base import Fixed, Summary
from daskem.families.bounds import check_positive
from daskem.families.elliptical import GaussianParams
from daskem.families.gaussian import Gaussian
from daskem.families.moments import Moments
from daskem.families.statistics import per_component
from daskem.families.wishart import NormalInverseWishart
from daskem.kernels.arrays import Array, namespace


@dataclass(frozen=True)
class Posterior(GaussianParams):
    """q(μ, Λ) = N(μ | mean, (β·Λ)⁻¹) · Wishart(Λ | ν), with E[Λ] the inverse of the covariance."""

    mean_precision: Array  # β, (K,)
    degrees_of_freedom: Array  # ν, (K,)


@dataclass(frozen=True)
class VariationalGaussian(Gaussian):
    """Its log-density is E_q[ln N(x | μ, Λ⁻¹)], and its penalty −KL(q ‖ prior)."""

    prior: NormalInverseWishart = field(default_factory=NormalInverseWishart)

    params_type = Posterior

    def initial(self, rows: Array, resp: Array) -> Posterior:
        return self.maximize(None, self._complete_moments(rows, resp), {})

    def log_density(self, params: Any, rows: Array) -> Array:
        return super().log_density(params, rows) + namespace(rows).asarray(_doubt(params))

    def summarize(
        self, params: Any, log_weights: Array, rows: Array, weights: Array | None
    ) -> Summary:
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
        dofs, logs = params.degrees_of_freedom, 2 * cov.log_determinants(factors)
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

    def _defaults(self, covariance: Array, k: int) -> tuple[float, Array]:
        if self.structure.scale_free:
            return len(covariance), covariance
        return len(covariance), np.full_like(covariance, covariance.mean())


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

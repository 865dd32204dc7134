"""The density of a factor analyser, and the posterior of its factors, without a d × d matrix.

A row is x = μ + z·Λ + r. The q *factors* z are standard normal, the *loadings* Λ are (q, d), and
the *residual* r is normal with the diagonal covariance Ψ. So x has the covariance ΛᵀΛ + Ψ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from daskem.kernels.arrays import Array, has_missing
from daskem.kernels.pairs import FactorForm
from daskem.kernels.quadratic import Quadratic


@dataclass(frozen=True)
class FactorParams:
    """The means, the loadings and the noise variances of K factor analysers."""

    means: Array  # (K, d)
    loadings: Array  # (K, q, d)
    noise_variances: Array  # (K, d), the diagonals of Ψ


@dataclass(frozen=True)
class FactorPosterior:
    """The distribution of the factors under one component, given each of n rows."""

    factors: Array  # E[z], (n, q)
    covariances: Array  # Cov[z]: (n, q, q), or (q, q) for all if no value is missing
    residuals: Array  # E[r], (n, d), which is 0 where a value is missing
    log_peaks: Array  # the log-density of the observed columns at their mean: (n,), or one for all
    observed: Array | None = None  # 1 for a value and 0 for a NaN, (n, d), if there is any NaN


@dataclass(frozen=True)
class Components:
    """K factor analysers, with what an E-step derives from their parameters once."""

    params: FactorParams
    precisions: Array  # 1/Ψ, (K, d)
    projections: Array  # P with Σ⁻¹ = Ψ⁻¹ − P·Pᵀ, (K, d, q)
    regressions: Array  # B with E[z | x] = (x − μ)·B, (K, d, q)
    factor_covariances: Array  # Cov[z | x], (K, q, q)
    log_peaks: Array  # the log-density at the mean, (K,)

    @classmethod
    def of(cls, params: FactorParams) -> Self:
        """Factor I + Λ·Ψ⁻¹·Λᵀ by QR, since forming it would lose twice the digits."""
        k, q, d = params.loadings.shape
        deviations = np.sqrt(params.noise_variances)[:, :, None]
        identities = np.broadcast_to(np.eye(q), (k, q, q))
        basis, root = np.linalg.qr(np.hstack([params.loadings.mT / deviations, identities]))
        projections = basis[:, :d] / deviations
        inverse_root = basis[:, d:]
        log_scales = np.log(2 * np.pi * params.noise_variances).sum(axis=1) / 2
        return cls(
            params=params,
            precisions=1 / params.noise_variances,
            projections=projections,
            regressions=projections @ inverse_root.mT,
            factor_covariances=inverse_root @ inverse_root.mT,
            log_peaks=-log_scales - np.log(np.abs(root.diagonal(0, 1, 2))).sum(axis=1),
        )

    @cached_property
    def form(self) -> FactorForm:
        """The log-densities as the compiled kernels take them."""
        return FactorForm(
            noise=Quadratic(self.params.means, np.sqrt(self.precisions / 2), self.log_peaks),
            axes=self.projections.mT * np.sqrt(self.params.noise_variances)[:, None],
            regressions=self.regressions.mT,
            loadings=self.params.loadings,
        )

    def log_density(self, k: int, rows: Array) -> Array:
        """Return the log-density of each row's observed values under component k, (n,).

        The squared Mahalanobis distance is ‖E[z]‖² + E[r]·Ψ⁻¹·E[r]ᵀ, in which nothing cancels.
        """
        posterior = self.posterior(k, rows)
        squares = np.square(posterior.residuals, out=posterior.residuals)
        distances = np.dot(squares, self.precisions[k])
        distances += np.einsum("iq,iq->i", posterior.factors, posterior.factors)
        return posterior.log_peaks - distances / 2

    def posterior(self, k: int, rows: Array) -> FactorPosterior:
        """Return the posterior under component k, in float64, for rows that may hold NaN."""
        centred = rows.astype(np.float64)
        centred -= self.params.means[k]
        factors = np.dot(centred, self.regressions[k])
        if has_missing(factors):  # which is quicker to search than the rows
            return self._posterior_with_missing(k, centred)
        centred -= np.dot(factors, self.params.loadings[k])
        return FactorPosterior(factors, self.factor_covariances[k], centred, self.log_peaks[k])

    def _posterior_with_missing(self, k: int, centred: Array) -> FactorPosterior:
        """Return the posterior given each row's observed values, at O(d·q²) a row."""
        loadings = self.params.loadings[k]
        q, d = loadings.shape
        is_missing = np.isnan(centred)
        centred[is_missing] = 0.0
        observed = (~is_missing).astype(np.float64)
        weighted = loadings * self.precisions[k]
        by_column = (weighted[:, None] * loadings).reshape(q * q, d)
        precisions = np.dot(observed, by_column.T).reshape(-1, q, q) + np.eye(q)
        identities = np.broadcast_to(np.eye(q), precisions.shape)
        solutions = np.linalg.solve(precisions, np.dstack([identities, centred @ weighted.T]))
        factors = solutions[:, :, q]
        log_determinants = np.linalg.slogdet(precisions).logabsdet
        log_determinants += np.dot(observed, np.log(2 * np.pi * self.params.noise_variances[k]))
        centred -= np.dot(factors, loadings)
        centred *= observed
        return FactorPosterior(
            factors=factors,
            covariances=solutions[:, :, :q],
            residuals=centred,
            log_peaks=-log_determinants / 2,
            observed=observed,
        )

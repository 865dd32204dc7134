"""Positive amounts whose logarithms are normal."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx, log_ndtr

from daskem.core.matrices import diagonals
from daskem.core.roles import MAX_MAGNITUDE
from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments
from daskem.families.capabilities import SeedingHints, Uniforms
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.conditionals import conditional_moments
from daskem.families.elliptical.gaussian import Gaussian
from daskem.families.imputing import fill_with_means
from daskem.families.transformed import Transformed
from daskem.kernels.arrays import Array, column_sums

_MAX_LOG = np.log(MAX_MAGNITUDE) - 1  # so that an imputed value is within the range of X
_MIN_Z = -30.0  # so far below the mean, truncation changes no digit


@dataclass(frozen=True)
class LogNormal(Transformed, Gaussian):
    """Log-normal distributions, for positive values whose logarithms are normal.

    The arguments are those of `Gaussian`, except that the columns are independent by default. The
    fields `means` and `covariances` describe the logarithms of the values.
    """

    covariance: str = "diag"

    support = "values > 0 (use Hurdle to allow zeros)"
    devices = ("cpu",)

    def _transform(self, rows: Array) -> Array:
        """Return ln x, in float64."""
        return np.log(rows.astype(np.float64, order="C"))

    def _log_jacobians(self, transformed: Array) -> Array:
        """Return −Σ ln x over each row's observed values, (n,), given those logarithms."""
        totals = transformed.sum(axis=1)
        if np.isnan(totals).any():  # `nansum` copies the rows, so it is kept for when it is needed
            totals = np.nansum(transformed, axis=1)
        return -totals

    def outside_support(self, rows: Array) -> Array:
        """Return a mask of the values that are not positive."""
        return rows <= 0

    def sample(self, params: GaussianParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row from each component in `labels`, as the exponential of a normal one."""
        return np.exp(super().sample(params, labels, rng))

    def impute(self, params: GaussianParams, rows: Array, resp: Array) -> Array:
        """Replace each NaN by its expectation, which is exp(μ + σ² / 2) given the row's others."""
        if self.structure.diagonal:
            return fill_with_means(rows, resp, self.typical(params))
        filled = rows.copy()
        moments = conditional_moments(params.means, self.factors(params), self._transform(rows))
        for positions, columns, means, variances in moments:
            expected = np.exp(np.minimum(means + variances / 2, _MAX_LOG))
            filled[positions[:, None], columns] = np.einsum("nk,knm->nm", resp[positions], expected)
        return filled

    def sample_missing(
        self, params: GaussianParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN drawn given the others, under its component in `labels`."""
        logs = super().sample_missing(params, self._transform(rows), labels, uniforms)
        return np.where(np.isnan(rows), np.exp(logs.clip(-_MAX_LOG, _MAX_LOG)), rows)

    def log_survival(self, params: GaussianParams, times: Array) -> Array:
        """Return ln P(T > t), (n, K), for one column of times."""
        return log_ndtr(-self._standardize(params, times))

    def censored_statistics(
        self, params: GaussianParams, times: Array, observed: Array, resp: Array
    ) -> Moments:
        """Return the expected moments of ln T, which at a censored time is a truncated normal."""
        z = self._standardize(params, times)
        # The normal's hazard, in a form that neither overflows nor cancels far in the tail.
        hazards = np.sqrt(2 / np.pi) / erfcx(np.maximum(z, _MIN_Z) / np.sqrt(2))
        deviations = self._standard_deviations(params)
        logs = self._transform(times) + np.where(observed == 1, 0.0, deviations * (hazards - z))
        variances = np.where(observed == 1, 0.0, (1 - hazards * (hazards - z)).clip(0, 1))
        count = column_sums(resp)
        mean = average(np.einsum("nk,nk->k", resp, logs), count)
        scatter = np.einsum("nk,nk->k", resp, (logs - mean) ** 2 + deviations**2 * variances)
        shape = (-1, 1) if self.structure.diagonal else (-1, 1, 1)
        moments = Moments(count, mean[:, None], scatter.reshape(shape))
        return self.structure.moments.from_moments(moments)

    def _standard_deviations(self, params: GaussianParams) -> Array:
        """Return σ of the only column: (K,), or (1,) if the components share it."""
        return np.sqrt(self.structure.stack(params.covariances)).ravel()

    def _standardize(self, params: GaussianParams, times: Array) -> Array:
        """Return (ln t − μ) / σ, (n, K), for one column of times."""
        return (self._transform(times) - params.means.T) / self._standard_deviations(params)

    def seeding_hints(self) -> SeedingHints:
        """Return the Gaussian's hints, except that `means` are not centres in the input's units."""
        return replace(super().seeding_hints(), centre_field=None)  # the means are logarithms

    def typical(self, params: GaussianParams) -> Array:
        """Return each component's mean exp(μ + σ² / 2), (K, d)."""
        return np.exp(params.means + diagonals(self.structure.stack(params.covariances)) / 2)

    def _to_values(self, means: Array) -> Array:
        """Return the values whose logarithms are these means, (K, d)."""
        return np.exp(means)

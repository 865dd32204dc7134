"""The BCH correction of class means for classification error, with proportional assignment.

See Bolck, Croon and Hagenaars (2004), Vermunt (2010), and `docs/guides/outcomes.md`. Each row is
assigned to the components in shares a, and has the responsibilities φ. If an outcome y is
independent of the model's columns within a component, then Σ a·y has the expectation (Σ a·φᵀ)·μ,
which gives μ.

An outcome has m columns: one of numbers, or an indicator for each of its levels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc

from daskem.kernels.arrays import Array

_MIN_EIGENVALUE = 1e-10  # of a correlation matrix, below which a contrast repeats the others
_ROUNDING = 1e-14  # of the means; a constant outcome has an error of under this share


@dataclass(frozen=True)
class CorrectedMeans:
    """One outcome's mean in each component, as the ratio of two corrected means.

    Only the rows whose outcome is known count in either, so the chance of a missing outcome may
    differ between the components.
    """

    totals: Array  # (K, m), the means of y, where a missing y counts as 0
    known_shares: Array  # (K,), of the rows whose y is known

    @classmethod
    def of(cls, inverse: Array, sums: Array) -> Self:
        """Correct the sums Σ a·(1, y) of the known rows, (K, 1 + m), by the inverse of Σ a·φᵀ."""
        corrected = inverse @ sums
        return cls(corrected[:, 1:], corrected[:, 0])

    @property
    def divisors(self) -> Array:
        """The `known_shares` as a column, (K, 1), with infinity in place of 0."""
        return np.where(self.known_shares == 0, np.inf, self.known_shares)[:, None]

    @property
    def means(self) -> Array:
        """The estimates, (K, m). A component without a known outcome has 0."""
        return self.totals / self.divisors

    @property
    def gaps(self) -> Array:
        """What a row of component j is expected to add to Σ (y − μ_k), by (k, j, column)."""
        return self.totals - self.known_shares[:, None] * self.means[:, None, :]

    def influences(self, outcome: Array, resp: Array, bch_weights: Array) -> Array:
        """Return how much each row moves each estimate, (n, K·m), given its (1, y), (n, 1 + m).

        The term in `gaps` is the row's effect on the matrix of classification errors.
        """
        is_known, values = outcome[:, None, :1], outcome[:, None, 1:]
        expected = np.tensordot(resp, self.gaps, axes=(1, 1))
        residuals = values - is_known * self.means - expected
        return (bch_weights[:, :, None] * residuals / self.divisors).reshape(len(resp), -1)

    def share_influences(self, outcome: Array, resp: Array, bch_weights: Array) -> Array:
        """Return how much each row moves the `known_shares`, (n, K)."""
        return bch_weights * (outcome[:, 0] - resp @ self.known_shares)[:, None]

    def slopes(self, resp_slopes: Array) -> Array:
        """Return the estimates' derivatives along B directions of the parameters, (K·m, B).

        `resp_slopes` is Σ b_k·∂φ_j, (K, K, B), for the BCH weights b. Those weights change too, but
        they multiply residuals whose mean is 0.
        """
        changes = -np.einsum("kjm,kjb->kmb", self.gaps, resp_slopes) / self.divisors[..., None]
        return changes.reshape(self.totals.size, -1)


def separations(cross_counts: Array) -> tuple[Array, Array]:
    """Return how well Σ a·φᵀ tells contrasts of the components apart, the worst first, (K,).

    Each is from 0 to 1. Without covariates they are the eigenvalues of the classification matrix.
    The contrasts themselves follow, as the rows of a matrix.
    """
    scales = np.sqrt(np.outer(cross_counts.sum(axis=1), cross_counts.sum(axis=0)))
    _, values, contrasts = np.linalg.svd(cross_counts / scales)
    return values[::-1], contrasts[::-1]


def wald_test(means: Array, covariance: Array) -> tuple[float, int, float]:
    """Test that K components have the same means, (K, m), given their covariance, (K·m, K·m).

    Return the statistic, its degrees of freedom and the p-value. A contrast that has no variance,
    such as the sum of all shares, counts in neither.
    """
    k, m = means.shape
    contrasts = np.kron(np.diff(np.eye(k), axis=0), np.eye(m))
    variances = contrasts @ covariance @ contrasts.T
    has_variance = np.diag(variances) > (_ROUNDING * np.abs(means).max(initial=0)) ** 2
    if not has_variance.any():
        return np.nan, 0, np.nan
    deviations = np.sqrt(np.diag(variances)[has_variance])
    correlations = variances[has_variance][:, has_variance] / np.outer(deviations, deviations)
    values, vectors = np.linalg.eigh(correlations)
    is_free = values > _MIN_EIGENVALUE
    rotated = ((contrasts @ means.ravel())[has_variance] / deviations) @ vectors[:, is_free]
    statistic, dof = float(rotated**2 @ (1 / values[is_free])), int(is_free.sum())
    return statistic, dof, float(chdtrc(dof, statistic))

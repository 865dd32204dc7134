"""Iteratively reweighted least squares (IRLS), which fits a Poisson or a binomial regression.

Near a linear predictor η, the log-likelihood is that of a weighted least-squares problem with a
*working* response. So the moments of that problem serve as statistics, and solving it is a step of
Newton's method. Unlike gradients, such moments can be averaged and extrapolated.
"""

from dataclasses import dataclass

import numpy as np

from daskem.core.statistics.base import average
from daskem.core.statistics.moments import Moments
from daskem.families.regression.distributions import Distribution, GLMParams
from daskem.kernels.arrays import Array

# A row that is predicted with certainty keeps this weight, so that its working response is finite.
# That changes the length of a step, and not the point at which the steps end.
_MIN_SLOPE = 1e-12
# The root mean square by which one step may change η. Far from the optimum, Newton's is too long.
_MAX_STEP = 3.0


@dataclass(frozen=True)
class RegressionRows:
    """Some rows as a regression sees them."""

    terms: Array  # the design matrix, (n, p)
    response: Array  # (n, 1)
    offsets: Array | float  # (n, 1), or 0
    trials: Array | float  # (n, 1), or 1

    def eta(self, params: GLMParams) -> Array:
        """Return the linear predictor of each row in each component, (n, K)."""
        # With each component's values side by side, sums over the components are far faster.
        eta = np.dot(params.coefficients, self.terms.T).T
        eta += params.intercepts
        if np.ndim(self.offsets):
            eta += self.offsets
        return eta

    def linked_columns(self, distribution: Distribution) -> Array:
        """Return the terms, and last the response on the scale of the coefficients, (n, p + 1)."""
        linked = distribution.linked(self.response, self.trials)
        return np.hstack([self.terms, linked - self.offsets])


def working_moments(
    distribution: Distribution, rows: RegressionRows, eta: Array, resp: Array
) -> Moments:
    """Return each component's moments of the terms and, last, its working response at `eta`."""
    means = distribution.mean(eta)
    slopes = np.maximum(distribution.slope(means), _MIN_SLOPE)
    weights = resp * slopes * rows.trials
    errors = rows.response / np.maximum(rows.trials, 1) - means
    response = np.where(weights > 0, eta - rows.offsets + errors / slopes, 0.0)

    # Each component has a response of its own, so its last row and column are filled in after.
    moments = Moments.of(np.pad(rows.terms, [(0, 0), (0, 1)]), weights, diagonal=False)
    mean, scatter = moments.mean.copy(), moments.scatter.copy()
    mean[:, -1] = average(np.einsum("ik,ik->k", weights, response), moments.count)
    response -= mean[:, -1]
    weighted = weights * response
    scatter[:, -1, :-1] = scatter[:, :-1, -1] = np.dot(weighted.T, rows.terms - rows.terms[0])
    scatter[:, -1, -1] = np.einsum("ik,ik->k", weighted, response)
    return Moments(moments.count, mean, scatter)


def limit_step(old: GLMParams, new: GLMParams, moments: Moments, *, together: bool) -> GLMParams:
    """Return the new parameters, but nearer to the old ones where η would change by too much.

    If the components share coefficients, their steps must be shortened `together`.
    """
    slopes = new.coefficients - old.coefficients
    intercepts = new.intercepts - old.intercepts
    covariances = average(moments.scatter, moments.count)[:, :-1, :-1]
    at_means = intercepts + (slopes * moments.mean[:, :-1]).sum(axis=1)
    squares = at_means**2 + np.einsum("ki,kij,kj->k", slopes, covariances, slopes)
    squares = np.where(moments.count > 0, squares, 0.0)
    shares = _MAX_STEP / np.sqrt(np.maximum(squares, _MAX_STEP**2))
    if together:
        shares[:] = shares.min()
    return GLMParams(
        old.intercepts + shares * intercepts, old.coefficients + shares[:, None] * slopes
    )

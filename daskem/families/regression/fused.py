"""The E-step of Gaussian regressions, on the kernels of Gaussian mixtures.

A squared residual is a quadratic form of rank 1 in the terms and the response, and the moments of
those columns are the statistics of least squares.
"""

import numpy as np

from daskem.core.statistics.e_step_result import EStepResult
from daskem.families.elliptical.fused import fused_e_step
from daskem.families.regression.distributions import RegressionParams
from daskem.kernels import Batch, Quadratic
from daskem.kernels.arrays import Array, column_sums

# A residual variance is a difference of moments already, so the kernel may cost only two digits.
_MAX_CANCELLATION = 100.0


def regression_e_step(
    params: RegressionParams, log_weights: Array, columns: Array, weights: Array | None
) -> EStepResult | None:
    """Run the E-step on the terms and, last, the response, (n, p + 1).

    Return None if a component's rows lie so far from the others that its sums lose digits.
    """
    form = _squared_residuals(params, column_sums(columns)[:-1] / len(columns))
    result = fused_e_step(form, log_weights, Batch(columns, weights)).e_step
    squared_shifts = (result.stats.mean - form.centres) ** 2
    return result if (squared_shifts <= _MAX_CANCELLATION * result.stats.variances).all() else None


def _squared_residuals(params: RegressionParams, terms: Array) -> Quadratic:
    """Return the log-densities as forms, each centred on its line's point at these terms, (p,)."""
    k, p = params.coefficients.shape
    centres = np.column_stack([np.tile(terms, (k, 1)), params.coefficients @ terms])
    centres[:, -1] += params.intercepts
    factors = np.zeros((k, p + 1, p + 1))
    factors[:, :, -1] = np.column_stack([-params.coefficients, np.ones(k)])
    factors /= np.sqrt(2 * params.variances)[:, None, None]
    return Quadratic(centres, factors, offsets=-0.5 * np.log(2 * np.pi * params.variances))

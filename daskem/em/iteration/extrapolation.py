"""What a few steps s → G(s) tell of a map G: where its fixed point is, and how fast it gets there.

Each argument has a row for each step, oldest first.
"""

import math

import numpy as np

from daskem.kernels.arrays import Array

_RIDGE = 1e-12  # successive steps are nearly parallel, so their Gram matrix is nearly singular
# A direction that the steps hardly explore shows G's curvature more than its Jacobian.
_MIN_SINGULAR_VALUE = 0.01


def anderson_direction(
    outputs: Array, residuals: Array, *, may_overshoot: bool
) -> tuple[Array, float]:
    """Return the vector from the latest output to the estimated fixed point, and its length.

    `outputs` holds G(s) and `residuals` holds G(s) − s. Least squares finds the affine combination
    of the residuals that is nearest to zero, and the same combination of the outputs estimates the
    fixed point. The length is a multiple of the latest residual's, or 0 if there is no estimate.
    `may_overshoot` says whether G can step past its fixed point, which plain EM never does.
    """
    residual = residuals[-1]
    differences = residuals[:-1] - residual
    gram = differences @ differences.T
    norms = np.sqrt(gram.diagonal())
    plain_length = math.sqrt(residual @ residual)
    if not (len(norms) and plain_length > 0 and 0 < norms.min() <= norms.max() < np.inf):
        return residual, 0.0
    scaled_gram = gram / norms / norms[:, None] + _RIDGE * np.eye(len(norms))
    coefficients = np.linalg.solve(scaled_gram, differences @ residual / norms) / norms
    direction = coefficients @ np.subtract(outputs[-1], outputs[:-1], out=differences)
    # A fixed point that lies behind is a saddle, and the way uphill leads away from it. If G may
    # overshoot, that means behind the latest input, and otherwise behind its output.
    direction *= np.sign(direction @ residual + (plain_length**2 if may_overshoot else 0))
    return direction, math.sqrt(direction @ direction) / plain_length


def convergence_rate(inputs: Array, outputs: Array) -> float:
    """Estimate the largest eigenvalue of G's Jacobian, or return 0 if the steps cannot tell.

    It is the largest Ritz value in the span of the steps. Plain EM shrinks its error by this factor
    in each step near a maximum. Near a saddle it is above 1.
    """
    moves = np.diff(inputs, axis=0)
    norms = np.linalg.norm(moves, axis=1, keepdims=True)
    if not (len(norms) and 0 < norms.min() <= norms.max() < np.inf):
        return 0.0
    responses = np.diff(outputs, axis=0) / norms
    jacobian = np.linalg.lstsq((moves / norms).T, responses.T, rcond=_MIN_SINGULAR_VALUE)[0]
    return float(np.linalg.eigvals(jacobian).real.max())

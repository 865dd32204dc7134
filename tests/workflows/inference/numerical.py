"""Standard errors from a plain numerical Hessian of a whole log-likelihood, written with SciPy."""

import warnings

import numpy as np

from daskem.errors import DegenerateFitWarning


def fit(model, *args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=DegenerateFitWarning):
        return model.set_params(random_state=0).fit(*args, **kwargs)


def jacobian(function, point, steps):
    moves = zip(np.diag(steps), steps, strict=True)
    return np.array([(function(point + e) - function(point - e)) / (2 * h) for e, h in moves]).T


def numerical_errors(row_logs, point, report=lambda x: x, log_prior=lambda x: 0.0, weights=1.0):
    """Return the Hessian's and the sandwich's errors of `report`, for rows of these weights."""
    point = np.asarray(point, float)
    steps = 2e-4 * np.maximum(np.abs(point), 0.1)
    moves = np.diag(steps)

    def total(x):
        return (weights * row_logs(x)).sum() + log_prior(x)

    hessian = np.empty(moves.shape)
    for i, j in zip(*np.triu_indices(len(point)), strict=True):
        a, b = moves[i], moves[j]
        corners = [total(point + move) for move in (a + b, -a - b, a - b, b - a)]
        hessian[i, j] = hessian[j, i] = np.dot(corners, [1, 1, -1, -1]) / (4 * steps[i] * steps[j])
    bread = jacobian(report, point, steps) @ np.linalg.inv(-hessian)
    plain = np.einsum("ij,ij->i", bread, jacobian(report, point, steps))
    influences = bread @ jacobian(row_logs, point, steps).T * weights
    return np.sqrt(plain.clip(0)), np.linalg.norm(influences, axis=1)


def flat(*fields):
    return np.concatenate([np.ravel(field) for field in fields])

"""A starting factor analyser for one cluster, from a few products with its rows."""

import numpy as np

from daskem.kernels.arrays import Array

_N_STEPS = 5  # EM does the rest, and a search for a start calls this for every split that it tries
_N_SPARE_AXES = 5  # they speed up the convergence of the others (Halko, Martinsson and Tropp, 2011)
_MIN_SIGNAL = 0.01  # a factor's variance, in units of the noise; EM never leaves loadings of zero


def principal_factors(
    rows: Array, weights: Array, n_factors: int, spread: Array
) -> tuple[Array, Array, Array]:
    """Return the mean, the loadings and the noise variances of rows, (n, d), with weights, (n,).

    Given the noise variances, the likeliest loadings are the leading principal axes of the rows in
    units of the noise (Lawley, 1940). Each step refines those axes by subspace iteration, and takes
    what they leave unexplained as the noise. One more row, with the positive variances `spread`,
    keeps a small cluster from starting collapsed.
    """
    d = rows.shape[1]
    count = weights.sum()
    member = rows[weights.argmax()]  # measured from which, equal values give exactly zero
    rows = rows - member
    shift = np.dot(weights / count, rows)
    rows -= shift
    rows *= np.sqrt(weights / (count + 1))[:, None]
    least_noise = spread / (count + 1)
    variances = np.einsum("ij,ij->j", rows, rows)

    noise = variances + least_noise
    n_axes = min(n_factors + _N_SPARE_AXES, d)
    axes = np.random.default_rng(0).standard_normal((d, n_axes)) * np.sqrt(noise)[:, None]
    for _ in range(_N_STEPS):
        deviations = np.sqrt(noise)[:, None]
        basis = np.linalg.qr(axes / deviations).Q
        scores = np.dot(rows, basis / deviations)
        values, vectors = np.linalg.eigh(scores.T @ scores)
        values, vectors = values[::-1], vectors[:, ::-1]
        # Adding a little of each old axis keeps it where the rows have no spread.
        axes = (np.dot(rows.T, scores) + _MIN_SIGNAL**2 * deviations * basis) @ vectors
        values = np.maximum(values[:n_factors], 0) + _MIN_SIGNAL**2
        loadings = axes[:, :n_factors] * (np.sqrt(np.maximum(values - 1, _MIN_SIGNAL)) / values)
        noise = np.maximum(variances - (loadings**2).sum(axis=1), 0) + least_noise
    signs = np.where((loadings / deviations).sum(axis=0) < 0, -1.0, 1.0)  # as R's factanal has them
    return member + shift, (signs * loadings).T, noise

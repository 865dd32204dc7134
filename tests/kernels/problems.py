"""Random quadratic forms and rows, and their values by the formula."""

import numpy as np

from daskem.kernels import Quadratic


def problem(n, d, k, diagonal, dtype="float64", gap=1.0):
    rng = np.random.default_rng([n, d, k])
    centres = gap * rng.normal(size=(k, d)) / np.sqrt(d)
    rows = (centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    factors = rng.uniform(0.6, 0.8, (k, d))
    if not diagonal:
        factors = factors[:, None] * np.eye(d) + np.triu(rng.normal(size=(k, d, d)), 1) / (2 * d)
    return Quadratic(centres, factors, rng.normal(size=k)), rows, rng.uniform(0.1, 1, n)


def values(form, rows):
    centred = rows - form.centres[:, None]
    z = centred * form.factors[:, None] if form.diagonal else centred @ form.factors
    return form.offsets - (z**2).sum(axis=2).T

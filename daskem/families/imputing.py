"""Ways to fill in missing values that several families share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskem.families.capabilities import Uniforms
from daskem.kernels.arrays import Array


def fill_with_means(rows: Array, resp: Array, means: Array) -> Array:
    """Replace each NaN by its independent column's means, (K, d), averaged under `resp`."""
    return np.where(np.isnan(rows), np.dot(resp, means), rows)


def fill_with_quantiles(
    quantiles: Callable[[Any, Array], Array],
    params: Any,
    rows: Array,
    labels: Array,
    uniforms: Uniforms,
) -> Array:
    """Replace each NaN by a random quantile of its column, under its row's component in `labels`.

    Every field of `params` is (K, d). `quantiles` gets the parameters of the m missing values, with
    fields of shape (m,), and a share between 0 and 1 for each.
    """
    i, j = np.isnan(rows).nonzero()
    own = replace(params, **{name: value[labels[i], j] for name, value in vars(params).items()})
    filled = rows.copy()
    filled[i, j] = quantiles(own, uniforms(rows.shape[1])[i, j])
    return filled


def fill_with_residuals(
    conditional_means: Callable[[Array, Array], Array],
    rows: Array,
    deviations: Array,
    labels: Array,
    n_components: int,
) -> Array:
    """Replace each NaN by a draw from a normal component, given the row's other values.

    `deviations`, (n, d), are drawn about 0 with the covariance of each row's component. What their
    observed columns leave unexplained has just the conditional covariance (Matheron's rule). So one
    call of `conditional_means`, which takes rows and responsibilities, does all the algebra.
    """
    resp = (labels[:, None] == np.arange(n_components)).astype(np.float64)
    return np.where(np.isnan(rows), conditional_means(rows - deviations, resp) + deviations, rows)


def choose_by_shares(probs: Array, shares: Array) -> Array:
    """Return the outcome, (n,), into whose part of each row of `probs` that row's share falls."""
    ends = probs.cumsum(axis=1)
    return (ends[:, :-1] < shares[:, None] * ends[:, -1:]).sum(axis=1)

"""Estimating a shape or a concentration, and telling when it has run off to infinity.

The higher such a parameter is, the narrower is the density. On repeated values it has no maximum.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import digamma, polygamma

from daskem.errors import format_components
from daskem.families.single_values import describe_single_values
from daskem.kernels.arrays import Array
from daskem.kernels.special import inverse_digamma

#: The highest shape or concentration. Beyond it a component has collapsed onto one value.
MAX_CONCENTRATION = 1e8
_COLLAPSED = 0.5 * MAX_CONCENTRATION  # a solver stops a little short of its limit
_N_BISECTIONS = 52  # one for each bit of a float64


def gamma_shape(log_ratio: Array) -> Array:
    """Solve ln a − ψ(a) = `log_ratio` for a gamma shape, where that is ln E[x] − E[ln x]."""
    s = np.maximum(log_ratio, 0.5 / MAX_CONCENTRATION)
    first_guess = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
    shape = first_guess
    for _ in range(6):  # Newton's method on 1/a (Minka, 2002)
        error = np.log(shape) - digamma(shape) - s
        slope = 1 / shape - polygamma(1, shape)
        shape = 1 / (1 / shape + error / (shape**2 * slope))
    # For a large shape the first guess is exact, and the error above is all rounding.
    return np.minimum(np.where(first_guess < 1e4, shape, first_guess), MAX_CONCENTRATION)


def dirichlet_concentrations(mean_logs: Array, held: Array) -> Array:
    """Return the Dirichlet's α, (..., m), under which E[ln x] is `mean_logs`, by bisection.

    For a given total s, each α is ψ⁻¹(ψ(s) + E[ln x]). `held` has the fixed α, and NaN elsewhere.
    """

    def alphas_for(total: Array) -> Array:
        """Return the best α, if they are to sum to `total`."""
        return np.where(np.isnan(held), inverse_digamma(digamma(total) + mean_logs), held)

    def is_too_low(total: Array) -> Array:
        """Return a mask of the totals that are below the sum of their own best α."""
        return alphas_for(total).sum(axis=-1, keepdims=True) > total

    log_low = np.full((*mean_logs.shape[:-1], 1), -20.0)
    return alphas_for(bisect_concentration(is_too_low, log_low))


def bisect_concentration(is_too_low: Callable[[Array], Array], log_low: Array) -> Array:
    """Find where `is_too_low` stops holding, between exp(`log_low`) and `MAX_CONCENTRATION`."""
    log_high = np.full_like(log_low, np.log(MAX_CONCENTRATION))
    for _ in range(_N_BISECTIONS):
        middle = (log_low + log_high) / 2
        too_low = is_too_low(np.exp(middle))
        log_low = np.where(too_low, middle, log_low)
        log_high = np.where(too_low, log_high, middle)
    return np.exp(log_low)


def concentration_gains(concentrations: Array, thin: Array) -> Array:
    """Return the log-density that a row gains if its component is collapsed or `thin`, (K,).

    A high concentration makes the density about normal, with a variance inverse to it. In each
    column of `concentrations`, (K, m), the gain is measured against the other components' median.
    It is NaN if there are no others.
    """
    gains = np.zeros(len(concentrations))
    for column in concentrations.T:
        suspect = thin | (column > _COLLAPSED)
        median = np.nan if suspect.all() else np.median(column[~suspect])
        gains += np.where(suspect, 1 + np.log(np.maximum(column / median, 1.0)), 0.0) / 2
    return gains


def mark_collapsed(concentrations: Array) -> Array:
    """Return a mask, (K, 1), of the components with a concentration, (K, ...), at its limit."""
    is_at_limit = (concentrations > _COLLAPSED).reshape(len(concentrations), -1)
    return is_at_limit.sum(axis=1, keepdims=True) > 0


def describe_collapse(
    concentrations: Array, values: Array | None = None, columns: Sequence[str] = ()
) -> list[str]:
    """Return a warning if any of the concentrations, (K, ...), is at its limit.

    If each column has a concentration of its own, `values`, (K, d), say where the components lie.
    """
    collapsed = mark_collapsed(concentrations)
    if not collapsed.any():
        return []
    is_single = concentrations > _COLLAPSED
    places = "" if values is None else describe_single_values(is_single, values, columns)
    return [
        f"{format_components(np.flatnonzero(collapsed))} collapsed onto repeated values or too few "
        "rows, so the likelihood depends on daskem's limit on how narrow a component may be. "
        f"{places}Use fewer components."
    ]

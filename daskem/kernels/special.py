"""Special functions and small solvers that several families need."""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from daskem.kernels.arrays import Array, device_of, is_sparse, map_stored

#: The highest shape or concentration. Beyond it a component has collapsed onto one value.
SHARPEST = 1e8

_LOG_FACTORIALS = gammaln(np.arange(1.0, 4097.0))


def log_factorial(counts: Array) -> Array:
    """Return ln x! for whole numbers ≥ 0. Small ones come from a table, at a tenth of the cost."""
    if is_sparse(counts):
        return map_stored(log_factorial, counts)
    if device_of(counts) == "cpu" and counts.max(initial=0) < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS.take(counts.astype(np.intp), mode="clip")
    return gammaln(counts + 1)


def not_counts(rows: Array) -> Array:
    """Mark the values that are not whole numbers from 0 to 1e12.

    Beyond that, x·ln λ and ln x! cancel to rounding noise.
    """
    if is_sparse(rows):
        return map_stored(not_counts, rows)
    outside = (rows < 0) | (rows > np.float64(1e12))
    return outside | (rows != np.floor(rows)) if rows.dtype.kind == "f" else outside


def gamma_shape(gap: Array) -> Array:
    """Solve ln a − ψ(a) = gap for a ≤ `SHARPEST`."""
    gap = np.maximum(gap, 0.5 / SHARPEST)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    refined = shape
    for _ in range(6):  # Newton's method on 1/a (Minka, 2002)
        error, slope = np.log(refined) - digamma(refined) - gap, 1 / refined - polygamma(1, refined)
        refined = 1 / (1 / refined + error / (refined**2 * slope))
    # For a large shape the first guess is exact, and the error above is all rounding.
    return np.minimum(np.where(shape < 1e4, refined, shape), SHARPEST)


def inverse_digamma(values: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        x = np.where(values >= -2.22, np.exp(values) + 0.5, -1 / (values + np.euler_gamma))
    for _ in range(6):
        x = x - (digamma(x) - values) / polygamma(1, x)
    return x


def concentrations(mean_logs: Array, held: Array) -> Array:
    """Return the Dirichlet's α, (..., m), under which E[ln x] is `mean_logs`, by bisection.

    For a given total s, each α is ψ⁻¹(ψ(s) + E[ln x]). `held` has the fixed α, and NaN elsewhere.
    """

    def given(total: Array) -> Array:
        return np.where(np.isnan(held), inverse_digamma(digamma(total) + mean_logs), held)

    def short(total: Array) -> Array:
        return given(total).sum(axis=-1, keepdims=True) > total

    return given(sharpness(short, np.full((*mean_logs.shape[:-1], 1), -20.0)))


def sharpness(short: Callable[[Array], Array], low: Array) -> Array:
    """Return the values from e^low to `SHARPEST` at which `short` stops holding, by bisection."""
    high = np.full_like(low, np.log(SHARPEST))
    for _ in range(52):
        below = short(np.exp(middle := (low + high) / 2))
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.exp(low)


def sharpness_gains(values: Array, thin: Array) -> Array:
    """Return the log-density that rows gain where their component is collapsed or thin, (K,).

    `values`, (K, m), are shapes or concentrations. A high one makes the density about normal, with
    a variance inverse to it. The gain is measured against the other components' median, and is NaN
    if there are none.
    """
    gains = np.zeros(len(values))
    for column in values.T:
        suspect = thin | (column > 0.5 * SHARPEST)
        usual = np.nan if suspect.all() else np.median(column[~suspect])
        gains += suspect * (1 + np.log(np.maximum(column / usual, 1.0))) / 2
    return gains


def collapsed(values: Array) -> list[str]:
    """Describe the components, (K, ...), whose shape or concentration is at its limit."""
    found = (values > 0.5 * SHARPEST).reshape(len(values), -1).any(axis=1)
    message = (
        f"Components {np.flatnonzero(found).tolist()} collapsed onto repeated values or too few "
        "rows, so the likelihood depends on a limit of sharpness. Use fewer components."
    )
    return [message] if found.any() else []

"""Special functions and small solvers that several families need."""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from daskem.kernels.arrays import Array, SparseRows, device_of, is_sparse

#: The highest shape or concentration. Beyond it a component has collapsed onto one value.
SHARPEST = 1e8

_LOG_FACTORIALS = gammaln(np.arange(1.0, 4097.0))


def log_factorial(counts: Array) -> Array:
    """Return ln x! for whole numbers ≥ 0. Small ones come from a table, at a tenth of the cost."""
    if is_sparse(counts):
        parts = log_factorial(counts.data), counts.indices, counts.indptr
        return SparseRows(parts, shape=counts.shape)
    if device_of(counts) == "cpu" and counts.max(initial=0) < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS.take(counts.astype(np.intp), mode="clip")
    return gammaln(counts + 1)


def not_counts(rows: Array) -> Array:
    """Mark the values that are not whole numbers ≥ 0."""
    if is_sparse(rows):
        return SparseRows((not_counts(rows.data), rows.indices, rows.indptr), shape=rows.shape)
    return (rows < 0) | (rows != np.floor(rows)) if rows.dtype.kind == "f" else rows < 0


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

    def given(log_total: Array) -> Array:
        free = inverse_digamma(digamma(np.exp(log_total)) + mean_logs)
        return np.where(np.isnan(held), free, held)

    low = np.full((*mean_logs.shape[:-1], 1), -20.0)
    high = np.full_like(low, np.log(SHARPEST))
    for _ in range(52):
        middle = (low + high) / 2
        short = given(middle).sum(axis=-1, keepdims=True) > np.exp(middle)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return given(low)


def collapsed(sharpness: Array) -> list[str]:
    """Describe the components, (K, ...), whose shape or concentration is at its limit."""
    found = (sharpness > 0.5 * SHARPEST).reshape(len(sharpness), -1).any(axis=1)
    message = (
        f"Components {np.flatnonzero(found).tolist()} collapsed onto repeated values or too few "
        "rows, so the likelihood depends on a limit of sharpness. Use fewer components."
    )
    return [message] if found.any() else []

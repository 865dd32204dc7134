"""Special functions that SciPy lacks, or computes too slowly."""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from daskem.kernels.arrays import Array, device_of, is_sparse, map_stored

_LOG_FACTORIALS = gammaln(np.arange(1.0, 4097.0))


def log_factorial(counts: Array) -> Array:
    """Return ln x! for whole numbers ≥ 0. Small ones come from a table, at a tenth of the cost."""
    if is_sparse(counts):
        return map_stored(log_factorial, counts)
    if device_of(counts) == "cpu" and counts.max(initial=0) < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS.take(counts.astype(np.intp), mode="clip")
    return gammaln(counts + 1)


def inverse_digamma(values: Array) -> Array:
    """Solve ψ(x) = values for x > 0, by Newton's method from Minka's (2000) first guess."""
    with np.errstate(divide="ignore", over="ignore"):
        x = np.where(values >= -2.22, np.exp(values) + 0.5, -1 / (values + np.euler_gamma))
    for _ in range(6):
        x = x - (digamma(x) - values) / polygamma(1, x)
    return x

"""The exponential of a softmax in NumPy, which underflows as that of the compiled kernels does."""

import numpy as np

from daskem.kernels.arrays import Array

_UNDERFLOW = -650.0  # a smaller exponential is 0, since denormal numbers would be slow
_MIN_SHARE = np.exp(np.full(1, _UNDERFLOW))


def exp_in_place(logs: Array) -> Array:
    """Overwrite logarithms of at most 0 with their exponentials, and return the same array."""
    np.exp(np.maximum(logs, _UNDERFLOW, out=logs), out=logs)
    logs -= _MIN_SHARE
    return logs

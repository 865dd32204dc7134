"""Arguments as the Numba kernels want them, and their results as everything else does."""

from functools import lru_cache

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import sweeps
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments


def data(rows: Array, weights: Array | None, dtype: np.dtype) -> tuple[Array, Array]:
    column = _ones(len(rows), dtype) if weights is None else read_only(weights[:, None], dtype)
    return read_only(rows, dtype), column


@lru_cache(4)
def _ones(n_rows: int, dtype: np.dtype) -> Array:
    return read_only(np.ones((n_rows, 1)), dtype)


def softness(temperature: float, dtype: np.dtype) -> tuple[float, float]:
    return float(temperature), 1 / max(float(temperature), float(np.finfo(dtype).tiny))


def read_only(array: Array, dtype: np.dtype) -> Array:
    """Give every input one type, since Numba compiles anew for each layout and flag."""
    array = np.ascontiguousarray(array, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def padded(array: Array, dtype: np.dtype, diagonal: bool) -> Array:
    """Copy (K, d) or (K, d, d), with the zero columns in front that the full kernels need."""
    d = array.shape[1]
    padding = 0 if diagonal else -d % 3
    out = np.zeros((len(array), *[d + padding] * (array.ndim - 1)), dtype)
    out[:, *[slice(padding, None)] * (array.ndim - 1)] = array
    return out


def packed(form: Quadratic, dtype: np.dtype) -> tuple[Array, ...]:
    """Return the centres, factors, shifts and offsets of the centred kernels."""
    centres, shifts = form.rounded(dtype)
    factors = form.factors if form.diagonal else form.factors.mT
    arrays = (padded(array, dtype, form.diagonal) for array in (centres, factors, shifts))
    return (*arrays, form.offsets.astype(dtype))


def linear(form: Expanded) -> tuple[Array, ...]:
    """Return the origin, the pairs, and the coefficients with padding and then the offsets."""
    k, lines = form.coefficients.shape
    table = np.zeros((k, lines + -lines % 3 + 1), form.origin.dtype)
    table[:, :lines], table[:, -1] = form.coefficients, form.offsets
    return form.origin, form.pairs[: lines - len(form.origin)], table


def zeros(centres: Array, diagonal: bool) -> tuple[Array, Array, Array]:
    k, d = centres.shape
    return np.zeros(k), np.zeros((k, d)), np.zeros((k, d) if diagonal else (k, d, d))


def unpadded(d: int, centres: Array, count: Array, first: Array, second: Array) -> RawMoments:
    if second.ndim == 3:
        sweeps.mirror(second)
        second = second[:, -d:, -d:]
    return RawMoments(centres[:, -d:].astype(np.float64), count, first[:, -d:], second)

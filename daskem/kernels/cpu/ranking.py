"""The matrix product by which `nearest` ranks centres, with bounds on its errors."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import Quadratic

_FEWEST_NARROWED = 256  # K·d, from which float32's speed repays converting the rows
_CLEAR = 100  # times the error, that centres must be apart for close calls to be few


def ranking_of(form: Quadratic, dtype: np.dtype, narrow: bool = False) -> tuple[Array, ...] | None:
    """Return the product, the centres and the offsets, or None unless the forms are k-means'.

    With `narrow`, the product may be for the rows rounded to float32.
    """
    if not form.diagonal or (form.factors != 1).any():
        return None
    centres, offsets = np.array(form.centres, float, order="C"), form.offsets.astype(float)
    some = centres[:: len(centres) // 16 + 1]
    middle = np.sort(some, axis=0)[len(some) // 2]
    if narrow and dtype == np.float64 and centres.size >= _FEWEST_NARROWED:
        with np.errstate(all="ignore"):
            linear = _linear(centres, offsets, middle.astype(np.float32), rounded=True)
            if 1e-24 < _CLEAR * linear[2].max() < min(_separation(some, centres), 1e24):
                return linear, centres, offsets
    return _linear(centres, offsets, middle.astype(dtype)), centres, offsets


def _linear(centres: Array, offsets: Array, origin: Array, rounded: bool = False) -> Array:
    gaps, dtype = centres - origin, origin.dtype
    squares, limits = np.einsum("kj,kj->k", gaps, gaps), np.finfo(dtype)
    # An expanded form errs by under this share of ‖x − origin‖² + ‖centre − origin‖².
    share = 2 * (len(origin) + 4 + rounded) * float(limits.eps)
    errors = share * (squares + np.where(np.isfinite(offsets), np.abs(offsets), 0))
    if rounded:
        errors += 2 * limits.eps * (np.abs(gaps) @ np.abs(origin)) + limits.tiny
    coefficients = np.column_stack([2 * gaps, offsets - squares + errors]).astype(dtype, order="C")
    return origin, coefficients, (2 * errors).astype(dtype), 2 * share


def _separation(some: Array, centres: Array) -> float:
    """Return the usual squared distance from a centre to the next."""
    some, centres = some - some[0], centres - some[0]
    squares = np.einsum("kj,kj->k", centres, centres) - 2 * some @ centres.T
    squares = np.partition(squares, min(1, len(centres) - 1), axis=1)[:, :2]
    return float(np.sort(squares[:, -1] - squares[:, 0])[len(some) // 2])

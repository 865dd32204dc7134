"""The matrix product by which k-means' centres are ranked, with bounds on its rounding errors."""

from typing import NamedTuple

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.quadratic import Quadratic

_MIN_CELLS_FOR_FLOAT32 = 256  # K·d, from which float32's speed repays converting the rows
_MIN_SEPARATION = 100  # times the error, that centres must be apart for close calls to be few
_FLOAT32_SQUARES = (1e-24, 1e24)  # squared lengths in this range are far from float32's limits
_N_PROBES = 16  # centres, which are enough to find a middle and a usual distance


class Ranking(NamedTuple):
    """The K forms offset_k − ‖x − centre_k‖², and linear forms that bound them.

    With c = x − origin, let u_k = coefficients_k·(c, 1). Then form k plus ‖c‖² lies between
    u_k − margin_k and u_k, but for an error of under `relative_error`·‖c‖² / 2.
    """

    centres: Array  # (K, d), float64
    offsets: Array  # (K,), float64
    origin: Array  # (d,), in the precision of the product
    coefficients: Array  # (K, d + 1), in that precision
    margins: Array  # (K,), in that precision
    relative_error: float


def ranking_of(form: Quadratic, dtype: np.dtype, may_round: bool = False) -> Ranking | None:
    """Return the ranking for rows of this type, or None unless all the factors are identities.

    With `may_round` the product may be in float32 for rows in float64, which are then rounded.
    """
    if not form.is_euclidean:
        return None
    centres = np.array(form.centres, float, order="C")
    offsets = form.offsets.astype(float)
    probes = centres[:: len(centres) // _N_PROBES + 1]
    median = np.sort(probes, axis=0)[len(probes) // 2]
    if may_round and dtype == np.float64 and centres.size >= _MIN_CELLS_FOR_FLOAT32:
        with np.errstate(all="ignore"):
            ranking = _expand(centres, offsets, median.astype(np.float32), rounds_rows=True)
            low, high = _FLOAT32_SQUARES
            needed = _MIN_SEPARATION * ranking.margins.max()
            if low < needed < min(_usual_separation(probes, centres), high):
                return ranking
    return _expand(centres, offsets, median.astype(dtype), rounds_rows=False)


def _expand(centres: Array, offsets: Array, origin: Array, *, rounds_rows: bool) -> Ranking:
    """Return the `Ranking` that expands the squared distances about `origin`, in its precision.

    With `rounds_rows`, its error bounds also allow for rounding the rows to that precision.
    """
    dtype = origin.dtype
    limits = np.finfo(dtype)
    relative = centres - origin
    squares = np.einsum("kj,kj->k", relative, relative)
    # An expanded form errs by under this share of ‖x − origin‖² + ‖centre − origin‖².
    n_roundings = len(origin) + (5 if rounds_rows else 4)
    share = 2 * n_roundings * float(limits.eps)
    errors = share * (squares + np.where(np.isfinite(offsets), np.abs(offsets), 0))
    if rounds_rows:
        errors += 2 * limits.eps * (np.abs(relative) @ np.abs(origin)) + limits.tiny
    coefficients = np.column_stack([2 * relative, offsets - squares + errors])
    return Ranking(
        centres=centres,
        offsets=offsets,
        origin=origin,
        coefficients=coefficients.astype(dtype, order="C"),
        margins=(2 * errors).astype(dtype),
        relative_error=2 * share,
    )


def _usual_separation(probes: Array, centres: Array) -> float:
    """Return the median squared distance from some centres, `probes`, to their nearest other."""
    centres = centres - probes[0]
    probes = probes - probes[0]
    squares = np.einsum("kj,kj->k", centres, centres) - 2 * probes @ centres.T
    nearest_two = np.partition(squares, min(1, len(centres) - 1), axis=1)[:, :2]
    return float(np.sort(nearest_two[:, -1] - nearest_two[:, 0])[len(probes) // 2])

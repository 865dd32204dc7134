"""The CPU backend: lays out the arguments of the Numba kernels and reads their results."""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import nearest, skipping, sweeps
from daskem.kernels.cpu.simd import UNDERFLOW
from daskem.kernels.quadratic import Quadratic, RawMoments

__all__ = ["evaluate", "moments", "summarize", "summarize_linear"]

_ROUNDING = {8: 1e-16, 4: 1e-8}  # a share that cannot matter, by the size of the type
_FEWEST_ROWS = 4000  # in a leaf; small data would never earn back the compilation
_PROBES = 32  # rows by which to tell whether skipping pays


def evaluate(form: Quadratic, rows: Array) -> Array:
    form.check(rows)
    dtype = form.precision(rows)
    out = np.empty((len(form.offsets), len(rows)), dtype)
    sweeps.evaluate(_read_only(rows, dtype), *_packed(form, dtype), out)
    return out.T


def moments(centres: Array, rows: Array, resp: Array, diagonal: bool) -> RawMoments:
    dtype = np.dtype(np.float64)
    centres = _padded(centres, dtype, diagonal)
    sums = _zeros(centres, diagonal)
    sweeps.moments(_read_only(rows, dtype), _read_only(resp, dtype), centres, *sums)
    return _unpadded(rows.shape[1], centres, *sums)


def summarize(
    form: Quadratic, rows: Array, weights: Array | None, temperature: float
) -> tuple[float, RawMoments]:
    form.check(rows)
    dtype = form.precision(rows)
    if temperature == 0 and form.diagonal and (form.factors == 1).all():
        return _to_nearest(form, rows, weights, dtype)
    if expanded := form.expanded(dtype):
        linear = expanded.coefficients, expanded.offsets
        score, *totals = summarize_linear(rows, weights, *linear, temperature, expanded.origin)
        return score, expanded.moments(*totals)
    packed = _packed(form, dtype)
    sums = _zeros(packed[0], form.diagonal)
    data, softness = _data(rows, weights, dtype), _softness(temperature, dtype)
    score, done = 0.0, 0
    if not form.diagonal and temperature == 1 and (most := _worth_skipping(data[0], packed)):
        void = _ROUNDING[dtype.itemsize], UNDERFLOW[8 * dtype.itemsize]
        score, done = skipping.summarize(*data, packed, *void, most, *sums)
    if done < len(rows):
        score += sweeps.summarize(*(each[done:] for each in data), *packed, *softness, *sums)
    return score, _unpadded(rows.shape[1], packed[0], *sums)


def _to_nearest(
    form: Quadratic, rows: Array, weights: Array | None, dtype: np.dtype
) -> tuple[float, RawMoments]:
    centres, offsets = np.array(form.centres, float, order="C"), form.offsets.astype(float)
    (k, d), origin = centres.shape, np.median(centres[:: len(centres) // 16 + 1], 0).astype(dtype)
    squares, live = ((centres - origin) ** 2).sum(axis=1), np.isfinite(offsets)
    # An expanded form errs by under this share of ‖x − origin‖² + ‖centre − origin‖².
    share = 2 * (d + 4) * float(np.finfo(dtype).eps)
    errors = share * (squares + np.where(live, np.abs(offsets), 0))
    linear = (
        origin,
        np.vstack([2 * (centres - origin), np.zeros((-k % 3, d))]).astype(dtype),
        np.append(offsets - squares + errors, [-np.inf] * (-k % 3)).astype(dtype),
        (2 * errors).astype(dtype),
        2 * share,
    )
    count, first, second = _zeros(centres, True)
    nearest.summarize(*_data(rows, weights, dtype), linear, centres, offsets, count, first, second)
    return count[live] @ offsets[live] - second.sum(), RawMoments(centres, count, first, second)


def _worth_skipping(rows: Array, packed: tuple[Array, ...]) -> float:
    """Return the share of pairs up to which gathering them pays, or 0 if it will not here."""
    k, lines = packed[0].shape
    if len(rows) < _FEWEST_ROWS or k < 4 or lines < 12:
        return 0.0
    joint = np.empty((k, _PROBES), rows.dtype)
    sweeps.evaluate(_read_only(rows[:: len(rows) // _PROBES][:_PROBES], rows.dtype), *packed, joint)
    most = lines / (1.3 * lines + 240 / rows.itemsize)  # by measurement
    kept = joint >= joint.max(axis=0) + np.log(_ROUNDING[rows.itemsize] / k)
    return most if kept.mean() < most else 0.0


def summarize_linear(
    rows: Array,
    weights: Array | None,
    coefficients: Array,
    offsets: Array,
    temperature: float = 1.0,
    origin: Array | None = None,
) -> tuple[float, Array, Array]:
    """Return the score, Σφ and Σφ·T under the forms offset_k + coefficient_k · T.

    T is the row, in float64. With an `origin` it is (c, c²) for c = row − origin, in its type.
    """
    origin = np.empty(0) if origin is None else origin
    (k, lines), dtype = coefficients.shape, origin.dtype
    padded = np.zeros((k + -k % 3, lines + -lines % 4), dtype)
    padded[:k, :lines] = coefficients
    offsets = np.append(offsets, [-np.inf] * (-k % 3)).astype(dtype)
    count, sums = np.zeros(len(offsets)), np.zeros(padded.shape)
    data, softness = _data(rows, weights, dtype), _softness(temperature, dtype)
    score = sweeps.summarize_expanded(*data, origin, padded, offsets, *softness, count, sums)
    return score, count[:k], sums[:k, :lines]


def _data(rows: Array, weights: Array | None, dtype: np.dtype) -> tuple[Array, Array]:
    weights = np.ones(len(rows), dtype) if weights is None else weights
    return _read_only(rows, dtype), _read_only(weights[:, None], dtype)


def _softness(temperature: float, dtype: np.dtype) -> tuple[float, float]:
    return float(temperature), 1 / max(float(temperature), float(np.finfo(dtype).tiny))


def _read_only(array: Array, dtype: np.dtype) -> Array:
    """Give every input one type, since Numba compiles anew for each layout and flag."""
    view = np.require(array, dtype, ["C", "ALIGNED", "ENSUREARRAY"]).view()
    view.flags.writeable = False
    return view


def _padded(array: Array, dtype: np.dtype, diagonal: bool) -> Array:
    """Copy (K, d) or (K, d, d), with the zero columns in front that the full kernels need."""
    d = array.shape[1]
    padding = 0 if diagonal else -d % 3
    out = np.zeros((len(array), *[d + padding] * (array.ndim - 1)), dtype)
    out[:, *[slice(padding, None)] * (array.ndim - 1)] = array
    return out


def _packed(form: Quadratic, dtype: np.dtype) -> tuple[Array, ...]:
    centres, shifts = form.rounded(dtype)
    arrays = (_padded(array, dtype, form.diagonal) for array in (centres, form.factors, shifts))
    return (*arrays, form.offsets.astype(dtype))


def _zeros(centres: Array, diagonal: bool) -> tuple[Array, Array, Array]:
    k, d = centres.shape
    return np.zeros(k), np.zeros((k, d)), np.zeros((k, d) if diagonal else (k, d, d))


def _unpadded(d: int, centres: Array, count: Array, first: Array, second: Array) -> RawMoments:
    if second.ndim == 3:
        sweeps.mirror(second)
        second = second[:, -d:, -d:]
    return RawMoments(centres[:, -d:].astype(np.float64), count, first[:, -d:], second)

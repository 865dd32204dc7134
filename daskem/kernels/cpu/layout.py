"""Convert forms and batches to the arrays that kernels take, and their sums back to moments.

The records here are tuples so that Numba can take them, whole or field by field. In a shape,
*lines* is the number of columns after padding. For full matrices, zeros in front of the d columns
make it a multiple of three. For diagonal ones it is d.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.batch import Batch
from daskem.kernels.cpu import sweeps
from daskem.kernels.quadratic import Expanded, Quadratic, RawMoments, TiedForm


class PackedBatch(NamedTuple):
    """A `Batch` in one precision, with room for the responsibilities if it asks for them."""

    rows: Array  # (n, d)
    weights: Array  # (n, 1)
    temperature: float
    inverse_temperature: float
    noise: float | None
    other_logs: Array | None  # (n, K), float64
    resp: Array | None  # (n, K), float64, which the kernel fills if there are `other_logs`

    def without_first(self, n_rows: int) -> "PackedBatch":
        """Return a view of the batch from row `n_rows` on."""
        rest = self._replace(rows=self.rows[n_rows:], weights=self.weights[n_rows:])
        if self.other_logs is None or self.resp is None:
            return rest
        return rest._replace(other_logs=self.other_logs[n_rows:], resp=self.resp[n_rows:])


class PackedForm(NamedTuple):
    """A `Quadratic` in one precision: q_k(x) = offset_k − ‖(x − centre_k)·factor_k + shift_k‖²."""

    centres: Array  # (K, lines)
    factors: Array  # (K, lines, lines), transposed, or (K, lines) for diagonal matrices
    shifts: Array  # (K, lines), which make up for the rounding of the centres
    offsets: Array  # (K,)


class PackedExpansion(NamedTuple):
    """An `Expanded` form in the precision of its origin."""

    origin: Array  # (d,), or empty if the rows are not to be centred
    pairs: Array  # (m, 2), the two columns of each product
    coefficients: Array  # (K, features + 1): padded to a multiple of three, and then the offsets


class PackedTiedForm(NamedTuple):
    """A `TiedForm` in the precision of its origin."""

    origin: Array  # (lines,)
    factor: Array  # (1, lines, lines), transposed
    coefficients: Array  # (K, lines + 1), which end with the offsets


class MomentSums(NamedTuple):
    """The float64 arrays to which kernels add Σφ, Σφ·c and Σφ·c·cᵀ, with c = x − centre."""

    counts: Array  # (K,), or (K + 1,) with a noise component last
    first: Array  # (K, lines)
    second: Array  # the lower triangles of (K, lines, lines), or the diagonals, (K, lines)


def read_only(array: Array, dtype: np.dtype) -> Array:
    """Return an array aligned, C-ordered and read-only, since Numba compiles anew for each kind."""
    array = np.ascontiguousarray(array, dtype)
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


def inverse_temperature(temperature: float, dtype: np.dtype) -> float:
    """Return 1 / temperature, or for a temperature of about 0 a number that `dtype` can hold."""
    return 1 / max(float(temperature), float(np.finfo(dtype).tiny))


def pack_batch(batch: Batch, dtype: np.dtype) -> PackedBatch:
    """Lay a batch out for the kernels, in this precision."""
    if batch.weights is None:
        weights = _unit_weights(len(batch.rows), dtype)
    else:
        weights = read_only(batch.weights[:, None], dtype)
    other_logs = resp = None
    if batch.other_logs is not None:
        other_logs = read_only(batch.other_logs, np.dtype(np.float64))
        resp = np.empty(other_logs.shape)
    return PackedBatch(
        rows=read_only(batch.rows, dtype),
        weights=weights,
        temperature=float(batch.temperature),
        inverse_temperature=inverse_temperature(batch.temperature, dtype),
        noise=batch.noise,
        other_logs=other_logs,
        resp=resp,
    )


@lru_cache(4)  # the batches of a pass have only a few lengths
def _unit_weights(n_rows: int, dtype: np.dtype) -> Array:
    """Return a read-only column of ones."""
    return read_only(np.ones((n_rows, 1)), dtype)


def pad_lines(array: Array, dtype: np.dtype, is_diagonal: bool) -> Array:
    """Copy (K, d) or (K, d, d) into `dtype`, with each axis of d padded as the kernels need it.

    Unless `is_diagonal`, zeros in front make its length a multiple of three.
    """
    n_axes = array.ndim - 1
    d = array.shape[1]
    padding = 0 if is_diagonal else -d % 3
    out = np.zeros((len(array), *[d + padding] * n_axes), dtype)
    out[:, *[slice(padding, None)] * n_axes] = array
    return out


def pack_form(form: Quadratic, dtype: np.dtype) -> PackedForm:
    """Lay a quadratic form out for the kernels that centre the rows on each component."""
    centres, shifts = form.round_centres(dtype)
    factors = form.factors if form.is_diagonal else form.factors.mT
    return PackedForm(
        centres=pad_lines(centres, dtype, form.is_diagonal),
        factors=pad_lines(factors, dtype, form.is_diagonal),
        shifts=pad_lines(shifts, dtype, form.is_diagonal),
        offsets=form.offsets.astype(dtype),
    )


def pack_expansion(form: Expanded) -> PackedExpansion:
    """Lay an expanded form out for the kernel of two matrix products."""
    k, n_features = form.coefficients.shape
    coefficients = np.zeros((k, n_features + -n_features % 3 + 1), form.origin.dtype)
    coefficients[:, :n_features] = form.coefficients
    coefficients[:, -1] = form.offsets
    return PackedExpansion(form.origin, form.pairs, coefficients)


def pack_tied_form(form: TiedForm) -> PackedTiedForm:
    """Lay a form with one shared factor out for its kernel."""
    dtype = form.origin.dtype
    slopes = pad_lines(form.slopes, dtype, is_diagonal=False)
    return PackedTiedForm(
        origin=pad_lines(form.origin[None], dtype, is_diagonal=False)[0],
        factor=pad_lines(form.shared.factors.mT, dtype, is_diagonal=False),
        coefficients=np.column_stack([slopes, form.offsets.astype(dtype)]),
    )


def zero_counts(n_components: int, noise: float | None) -> Array:
    """Return zeros for each component's Σφ, and one more if there is a noise component."""
    return np.zeros(n_components if noise is None else n_components + 1)


def zero_sums(centres: Array, is_diagonal: bool, noise: float | None = None) -> MomentSums:
    """Return sums of zero for moments about `centres`, (K, d), whose columns may be padded."""
    k, lines = centres.shape
    second = np.zeros((k, lines) if is_diagonal else (k, lines, lines))
    return MomentSums(zero_counts(k, noise), np.zeros((k, lines)), second)


def unpack_moments(sums: MomentSums, centres: Array, d: int) -> RawMoments:
    """Return a kernel's sums as the moments of d columns, without padding or noise.

    `centres` are padded like the sums. The upper triangles of `sums.second` are filled in place.
    """
    second = sums.second
    if second.ndim == 3:
        sweeps.mirror(second)
        second = second[:, -d:, -d:]
    count = sums.counts[: len(centres)]
    return RawMoments(centres[:, -d:].astype(np.float64), count, sums.first[:, -d:], second)

"""Compiled work on chosen `Pairs` of a component and a row. The rows are dense and complete."""

import math
from dataclasses import replace

import numpy as np

from daskem.kernels.arrays import Array, working_dtype
from daskem.kernels.cpu import layout, sweeps
from daskem.kernels.cpu.compiler.simd import REGISTER_BYTES, STRIP_BYTES
from daskem.kernels.cpu.pairs import densities, factors, moments, shortlists
from daskem.kernels.cpu.tiles import buffer
from daskem.kernels.pairs import FactorForm, FactorSums, Pairs
from daskem.kernels.quadratic import Quadratic, RawMoments
from daskem.kernels.threads import cached

_FLOAT64 = np.dtype(np.float64)
# Up to this ratio of the factors' variance to the noise, float32 errs by a few hundredths of a nat.
_MAX_FLOAT32_SIGNAL = 1e5


def evaluate(form: Quadratic, rows: Array, pairs: Pairs) -> Array:
    """Return the value of each pair's form at its row, (m,)."""
    form.check_columns(rows)
    if form.is_shared:  # whitened rows cost O(d) for each pair
        whitened = np.dot(rows - form.centres[0], form.factors[0])
        return evaluate(cached(_whiten, form), whitened, pairs)
    dtype = form.precision(rows)
    if form.is_diagonal:
        return _evaluate_diagonal(form, None, rows, pairs, dtype)
    values = np.empty(len(pairs.rows), dtype)
    packed = cached(layout.pack_form, form, dtype)
    densities.evaluate_full(layout.read_only(rows, dtype), *_indices(pairs), packed, values)
    return values


def estimate_factors(form: FactorForm, rows: Array, pairs: Pairs) -> Array:
    """Return each pair's log-density, (m,), by a fast formula in which some digits cancel."""
    form.noise.check_columns(rows)
    is_noisy = cached(_largest_signal, form) < _MAX_FLOAT32_SIGNAL
    dtype = form.noise.precision(rows) if is_noisy else _FLOAT64
    axes = cached(_pad_axes, form.axes, dtype)
    return _evaluate_diagonal(form.noise, axes, rows, pairs, dtype)


def evaluate_factors(form: FactorForm, rows: Array, pairs: Pairs) -> Array:
    """Return each pair's log-density, (m,), to the precision of float64."""
    form.noise.check_columns(rows)
    distances = np.empty(len(pairs.rows))
    factors.evaluate(
        _working_rows(rows),
        *_indices(pairs),
        layout.read_only(form.noise.centres, _FLOAT64),
        cached(_pad_axes, form.regressions, _FLOAT64),
        cached(_pad_columns, form.loadings, _FLOAT64, STRIP_BYTES),
        cached(_pad_columns, form.noise.factors, _FLOAT64, STRIP_BYTES),
        distances,
    )
    return form.noise.offsets[pairs.components] - distances


def moments_of(
    rows: Array, pairs: Pairs, resp: Array, scatter_shape: tuple[int, ...]
) -> RawMoments:
    """Return each component's moments, given a positive responsibility for each pair, (m,).

    The scatters are (K, d) if diagonal, (K, d, d) if full, or (1, d, d) if they are pooled.
    """
    arguments = _working_rows(rows), *_indices(pairs), layout.read_only(resp, _FLOAT64)
    counts, means = _means(*arguments)
    scatters = np.zeros(scatter_shape)
    if scatters.ndim == 2:
        moments.add_diagonal_scatters(*arguments, means, scatters)
    else:
        moments.add_full_scatters(*arguments, means, scatters)
        sweeps.mirror(scatters)
    return RawMoments.about_means(counts, means, scatters)


def factor_moments(form: FactorForm, rows: Array, pairs: Pairs, resp: Array) -> FactorSums:
    """Return each factor analyser's sums, given a positive responsibility for each pair, (m,)."""
    k, q, d = form.loadings.shape
    arguments = _working_rows(rows), *_indices(pairs), layout.read_only(resp, _FLOAT64)
    counts, means = _means(*arguments)
    regressions = cached(_pad_axes, form.regressions, _FLOAT64)
    loadings = cached(_pad_columns, form.loadings, _FLOAT64, STRIP_BYTES)
    zz, zr, rr = np.zeros((k, q, q)), np.zeros(loadings.shape), np.zeros((k, loadings.shape[2]))
    centres = layout.read_only(means, _FLOAT64)
    factors.add_scatters(*arguments, centres, regressions, loadings, zz, zr, rr)
    return FactorSums(counts, means, zz=zz, zr=zr[:, :, :d], rr=rr[:, :d])


def find_leaves(rows: Array, normals: Array, thresholds: Array) -> Array:
    """Return the number of each row's leaf, (n,), in a complete binary tree of hyperplanes."""
    dtype = working_dtype(rows.dtype)
    nodes = shortlists.descend(
        _pad_rows(rows, dtype),
        cached(_pad_columns, normals, dtype, REGISTER_BYTES),
        layout.read_only(thresholds, _FLOAT64),
        len(normals).bit_length(),
    )
    return nodes - len(normals)


def expand(of_cells: Pairs, cell_sizes: Array) -> Pairs:
    """Pair each component with all the rows of its cells, for rows that are sorted by cell."""
    return Pairs(*shortlists.expand(*cached(_indices, of_cells), np.append(0, cell_sizes.cumsum())))


def likely(pairs: Pairs, logs: Array, log_weights: Array, n_rows: int, windows: Array) -> Array:
    """Return the positions of the pairs within their component's window of their row's best."""
    logs = layout.read_only(logs, working_dtype(logs.dtype))
    log_weights = layout.read_only(log_weights, _FLOAT64)
    windows = layout.read_only(windows, _FLOAT64)
    return shortlists.likely(*_indices(pairs), logs, log_weights, int(n_rows), windows)


def _evaluate_diagonal(
    form: Quadratic, axes: Array | None, rows: Array, pairs: Pairs, dtype: np.dtype
) -> Array:
    """Return the values of diagonal forms, (m,), plus the squared projections on any axes."""
    values = np.empty(len(pairs.rows), dtype)
    rows = _pad_rows(rows, dtype)
    packed = cached(_pack_diagonal, form, dtype)
    densities.evaluate_diagonal(rows, *_indices(pairs), packed, axes, values)
    return values


def _means(rows: Array, starts: Array, listed: Array, resp: Array) -> tuple[Array, Array]:
    """Return each component's count, (K,), and the mean of its pairs' rows, (K, d)."""
    counts, means = np.zeros(len(starts) - 1), np.zeros((len(starts) - 1, rows.shape[1]))
    moments.add_means(rows, starts, listed, resp, counts, means)
    return counts, means


def _whiten(form: Quadratic) -> Quadratic:
    """Return forms that share a factor as Euclidean ones, for rows whitened about centre 0."""
    centres = np.dot(form.centres - form.centres[0], form.factors[0])
    return replace(Quadratic.euclidean(centres), offsets=form.offsets)


def _largest_signal(form: FactorForm) -> float:
    """Return the largest variance of any component's factors, in units of its noise."""
    return float(np.einsum("kqj,kj->k", form.loadings**2, 2 * form.noise.factors**2).max())


def _pack_diagonal(form: Quadratic, dtype: np.dtype) -> layout.PackedForm:
    """Lay a diagonal form out with its columns padded to whole registers."""
    *by_column, offsets = layout.pack_form(form, dtype)
    centres, scales, shifts = (_pad_columns(array, dtype, REGISTER_BYTES) for array in by_column)
    return layout.PackedForm(centres, scales, shifts, offsets)


def _pad_axes(axes: Array, dtype: np.dtype) -> Array:
    """Pad axes, (K, q, d), with zeros to a multiple of three, and their columns to whole strips."""
    return _pad_columns(np.pad(axes, [(0, 0), (0, -axes.shape[1] % 3), (0, 0)]), dtype, STRIP_BYTES)


def _pad_columns(array: Array, dtype: np.dtype, n_bytes: int) -> Array:
    """Copy an array into `dtype`, with zeros that make its last axis a multiple of `n_bytes`.

    The copy is aligned, so that no register is loaded from two lines of the cache.
    """
    *shape, d = array.shape
    width = d + -d % (n_bytes // dtype.itemsize)
    padded = buffer(math.prod(shape), width, np.empty(0, dtype)).reshape(*shape, width)
    padded[..., :d] = array
    return layout.read_only(padded, dtype)


def _pad_rows(rows: Array, dtype: np.dtype) -> Array:
    """Return rows in `dtype` that fill whole registers, without a copy if they do already."""
    if rows.shape[1] * dtype.itemsize % REGISTER_BYTES:
        return _pad_columns(rows, dtype, REGISTER_BYTES)
    return layout.read_only(rows, dtype)


def _working_rows(rows: Array) -> Array:
    """Return rows as the kernels take them, in their working precision."""
    return layout.read_only(rows, working_dtype(rows.dtype))


def _indices(pairs: Pairs) -> tuple[Array, Array]:
    """Return the two arrays of some pairs as the kernels take them."""
    index = np.dtype(np.intp)
    return layout.read_only(pairs.starts, index), layout.read_only(pairs.rows, index)

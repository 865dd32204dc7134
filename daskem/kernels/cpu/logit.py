"""The compiled kernels of a `LogitForm`, which take its rows a tile at a time."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import expanded
from daskem.kernels.cpu.compiler.blocks import MULTIPLY_HEIGHT, multiply_block
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import STRIP_BYTES, fill_strip, load_strip, store
from daskem.kernels.cpu.layout import read_only
from daskem.kernels.cpu.tiles import LINE_LENGTH, TILE_ROWS, buffer, softmax, transpose

if TYPE_CHECKING:
    from daskem.kernels.logit import LogitForm

_FLOAT64 = np.dtype(np.float64)
_STRIP_ROWS = STRIP_BYTES // _FLOAT64.itemsize


def log_probabilities(form: "LogitForm", terms: Array) -> Array:
    """Return ln π_k(z) for each row of `terms`, (n, K)."""
    logs = np.empty((len(form.theta), len(terms)))
    _log_probabilities(read_only(terms, _FLOAT64), *_pack(form), logs)
    return logs.T


def derivatives(form: "LogitForm", terms: Array, resp: Array) -> tuple[Array, Array]:
    """Return the gradient of Σφ ln π by θ, (K, Q), and its negated Hessian, (K, Q, K, Q)."""
    k, q = form.theta.shape
    n_products = q * (q + 1) // 2
    sums = np.zeros((k * (k + 1) // 2, n_products + -n_products % 3))
    _sum_derivatives(read_only(terms, _FLOAT64), read_only(resp, _FLOAT64), *_pack(form), sums)
    components, own = _pair_numbers(k), np.arange(k)
    hessian = -sums[components[:, None, :, None], _pair_numbers(q)[None, :, None, :]]
    # Since π_k(1 − π_k) is the sum of π_k·π_l over the other components, nothing cancels here.
    hessian[own, :, own, :] = 0.0
    hessian[own, :, own, :] = -hessian.sum(axis=2)
    return sums[components[own, own], :q], hessian


def _pack(form: "LogitForm") -> tuple[Array, ...]:
    """Return the centre, and the matrices that give the regressors and the logits, offsets last."""
    p = len(form.centre)
    to_regressors = np.zeros((1 + p, p + 1))
    to_regressors[0, -1] = 1.0
    to_regressors[1:, :-1] = form.whitening.T
    to_logits = np.column_stack([form.theta, np.zeros(len(form.theta))])
    return read_only(form.centre, _FLOAT64), to_regressors, to_logits


@cache
def _pair_numbers(size: int) -> Array:
    """Return the number of each pair (i, j), where those with i ≤ j are counted row by row."""
    numbers = np.zeros((size, size), np.intp)
    i, j = np.triu_indices(size)
    numbers[i, j] = numbers[j, i] = np.arange(len(i))
    return numbers


@kernel
def _evaluate(
    z: Array,
    width: int,
    centre: Array,
    to_regressors: Array,
    to_logits: Array,
    r: Array,
    out: Array,
) -> None:
    """Set the tile `r` to the regressors of the terms in the tile `z`, and `out` to the logits."""
    expanded.evaluate(z, width, centre, np.empty((0, 2), np.intp), to_regressors, r)
    for t in range(0, width, _STRIP_ROWS):
        for k in range(0, len(to_logits), MULTIPLY_HEIGHT):
            multiply_block(to_logits, k, r, t, out)


@kernel
def _log_probabilities(
    terms: Array, centre: Array, to_regressors: Array, to_logits: Array, out: Array
) -> None:
    """Set `out`, (K, n), to the log-probabilities of the rows of `terms`, (n, p)."""
    z = buffer(terms.shape[1], LINE_LENGTH, out)
    r = buffer(len(to_regressors), LINE_LENGTH, out)
    logits = buffer(len(out), LINE_LENGTH, out)
    scratch = buffer(2, LINE_LENGTH, out)
    for start in range(0, len(terms), TILE_ROWS):
        n, width = transpose(terms, start, 1.0, z)
        _evaluate(z, width, centre, to_regressors, to_logits, r, logits)
        for k in range(len(out)):
            line = out[k, start:]
            for t in range(n):
                line[t] = logits[k, t]
        softmax(logits, width, r[:1], 1.0, 1.0, scratch)  # the first regressor is 1
        for k in range(len(out)):
            line = out[k, start:]
            for t in range(n):
                line[t] = line[t] - scratch[0, t] - scratch[1, t]


@kernel
def _sum_derivatives(
    terms: Array, resp: Array, centre: Array, to_regressors: Array, to_logits: Array, sums: Array
) -> None:
    """Add to `sums` a factor for each pair of components, times each product of two regressors.

    For a row of weight w, the factor of (k, k) is φ_k − w·π_k, and that of (k, l) is w·π_k·π_l.
    Both kinds of pairs are in the order of `_pair_numbers`.
    """
    n_components, n_regressors = len(to_logits), len(to_regressors)
    z = buffer(terms.shape[1], LINE_LENGTH, sums)
    products = buffer(sums.shape[1], LINE_LENGTH, sums)
    r = products[:n_regressors]  # which are their own products with the first regressor, 1
    priors = buffer(n_components, LINE_LENGTH, sums)
    phi = buffer(n_components, LINE_LENGTH, sums)
    factors = buffer(len(sums), LINE_LENGTH, sums)
    scratch = buffer(2, LINE_LENGTH, sums)
    for start in range(0, len(terms), TILE_ROWS):
        _, width = transpose(terms, start, 1.0, z)
        transpose(resp, start, 0.0, phi)
        _evaluate(z, width, centre, to_regressors, to_logits, r, priors)
        softmax(priors, width, r[:1], 1.0, 1.0, scratch)
        for t in range(0, width, _STRIP_ROWS):
            line = n_regressors
            for i in range(1, n_regressors):
                for j in range(i, n_regressors):
                    store(products, line, t, load_strip(r, i, t) * load_strip(r, j, t))
                    line += 1
            weight = fill_strip(phi, 0)
            for k in range(n_components):
                weight = weight + load_strip(phi, k, t)
            line = 0
            for k in range(n_components):
                expected = weight * load_strip(priors, k, t)
                store(factors, line, t, load_strip(phi, k, t) - expected)
                for other in range(k + 1, n_components):
                    store(factors, line + other - k, t, expected * load_strip(priors, other, t))
                line += n_components - k
        expanded.accumulate(products, width, factors, sums)

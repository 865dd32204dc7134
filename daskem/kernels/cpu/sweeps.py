"""The kernels that walk over all rows of a batch, a tile at a time.

Numba compiles each for the dimensions of `factors` or `second`, and for which of its arguments are
None, so the tests of those cost nothing when it runs. `layout.py` prepares the arguments. The three
`summarize` kernels start with the fields of a `PackedBatch`.

A *tile* is a few hundred rows, transposed, and each of its *lines* holds one column or one
component. `lines` is the number of columns, with any padding.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import diagonal, expanded, full
from daskem.kernels.cpu.compiler.blocks import PANEL_LINES
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import STRIP_BYTES
from daskem.kernels.cpu.tiles import (
    LINE_LENGTH,
    TILE_ROWS,
    add_counts,
    add_line,
    buffer,
    fill_line,
    load_other_logs,
    softmax,
    store_resp,
    transpose,
    weighted_sum,
)


@kernel
def evaluate(
    rows: Array, centres: Array, factors: Array, shifts: Array, offsets: Array, out: Array
) -> None:
    """Set `out`, (K, n), to the values at `rows`, (n, d), of a `PackedForm` given by its fields."""
    n_components, lines = centres.shape
    x = buffer(lines, LINE_LENGTH, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    joint = buffer(n_components, LINE_LENGTH, rows)
    for start in range(0, len(rows), TILE_ROWS):
        n, width = transpose(rows, start, 1.0, x)
        if factors.ndim == 2:
            diagonal.evaluate(x, width, centres, factors, shifts, offsets, joint)
        else:
            padding = lines - rows.shape[1]
            full.evaluate(
                x, width, padding, full.NO_HEAD, centres, factors, shifts, offsets, strip, joint
            )
        for k in range(n_components):
            for t in range(n):
                out[k, start + t] = joint[k, t]


@kernel
def moments(
    rows: Array, resp: Array, centres: Array, count: Array, first: Array, second: Array
) -> None:
    """Sum the moments of `rows`, (n, d), about `centres` under `resp`, (n, K).

    They are added to `count`, `first` and `second`, which are the fields of a `MomentSums`.
    """
    n_components, lines = centres.shape
    x = buffer(lines, LINE_LENGTH, rows)
    centred = buffer(lines, LINE_LENGTH, rows)
    scratch = buffer(PANEL_LINES, LINE_LENGTH, rows)
    tile_resp = buffer(n_components, LINE_LENGTH, rows)
    for start in range(0, len(rows), TILE_ROWS):
        _, width = transpose(rows, start, 1.0, x)
        transpose(resp, start, 0.0, tile_resp)
        add_counts(tile_resp, width, count)
        if second.ndim == 2:
            diagonal.accumulate(x, width, tile_resp, centres, first, second)
        else:
            padding = lines - rows.shape[1]
            full.accumulate(x, width, padding, tile_resp, centres, centred, scratch, first, second)


@kernel
def _add_other_terms(
    noise: float | None, other_logs: Array, start: int, width: int, weights: Array, joint: Array
) -> float:
    """Add any `other_logs`, (n, K), to the tile `joint`, and set `joint[-1]` to any `noise`.

    The tile begins at row `start`. Each row's highest other log is left out of `joint`, and the
    weighted sum of those is returned, as a part of the score.
    """
    score = 0.0
    if other_logs is not None:
        others = buffer(other_logs.shape[1], LINE_LENGTH, joint)
        score = load_other_logs(other_logs, start, weights, others)
        for k in range(len(others)):
            add_line(others, k, width, joint, k)
    if noise is not None:
        fill_line(joint, len(joint) - 1, width, noise)
    return score


@kernel
def summarize(
    rows: Array,
    weights: Array,
    temperature: float,
    inverse_temperature: float,
    noise: float | None,
    other_logs: Array,
    resp: Array,
    centres: Array,
    factors: Array,
    shifts: Array,
    offsets: Array,
    count: Array,
    first: Array,
    second: Array,
) -> float:
    """Run the E-step of a `PackedBatch` under a `PackedForm`, and return the score.

    The moments about each component's own centre are added to the last three, a `MomentSums`.
    """
    lines = centres.shape[1]
    padding = lines - rows.shape[1]
    x = buffer(lines, LINE_LENGTH, rows)
    centred = buffer(lines, LINE_LENGTH, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    scratch = buffer(PANEL_LINES, LINE_LENGTH, rows)
    w = buffer(1, LINE_LENGTH, rows)
    joint = buffer(len(count), LINE_LENGTH, rows)
    score = 0.0
    for start in range(0, len(rows), TILE_ROWS):
        # The last strip is filled up with copies of a real row, of weight 0.
        n, width = transpose(rows, start, 1.0, x)
        transpose(weights, start, 0.0, w)
        if factors.ndim == 2:
            diagonal.evaluate(x, width, centres, factors, shifts, offsets, joint)
        else:
            full.evaluate(
                x, width, padding, full.NO_HEAD, centres, factors, shifts, offsets, strip, joint
            )
        score += _add_other_terms(noise, other_logs, start, width, w, joint)
        score += softmax(joint, width, w, temperature, inverse_temperature, scratch)
        add_counts(joint, width, count)
        if resp is not None:
            store_resp(joint, resp[start : start + n])
        if second.ndim == 2:
            diagonal.accumulate(x, width, joint, centres, first, second)
        else:
            full.accumulate(x, width, padding, joint, centres, centred, scratch, first, second)
    return score


@kernel
def summarize_expanded(
    rows: Array,
    weights: Array,
    temperature: float,
    inverse_temperature: float,
    noise: float | None,
    other_logs: Array,
    resp: Array,
    origin: Array,
    pairs: Array,
    coefficients: Array,
    count: Array,
    sums: Array,
) -> float:
    """Run the E-step of a `PackedBatch` under a `PackedExpansion`, and return the score.

    Σφ is added to `count`, and Σφ times the feature of each coefficient to `sums`, (K, features).
    """
    x = buffer(sums.shape[1], LINE_LENGTH, rows)
    scratch = buffer(2, LINE_LENGTH, rows)
    w = buffer(1, LINE_LENGTH, rows)
    joint = buffer(len(count), LINE_LENGTH, rows)
    score = 0.0
    for start in range(0, len(rows), TILE_ROWS):
        n, width = transpose(rows, start, 1.0, x[: rows.shape[1]])
        transpose(weights, start, 0.0, w)
        expanded.evaluate(x, width, origin, pairs, coefficients, joint)
        score += _add_other_terms(noise, other_logs, start, width, w, joint)
        score += softmax(joint, width, w, temperature, inverse_temperature, scratch)
        add_counts(joint, width, count)
        if resp is not None:
            store_resp(joint, resp[start : start + n])
        expanded.accumulate(x, width, joint, sums)
    return score


@kernel
def summarize_tied(
    rows: Array,
    weights: Array,
    temperature: float,
    inverse_temperature: float,
    noise: float | None,
    other_logs: Array,
    resp: Array,
    origin: Array,
    factor: Array,
    coefficients: Array,
    count: Array,
    first: Array,
    second: Array,
) -> float:
    """Run the E-step of a `PackedBatch` under a `PackedTiedForm`, and return the score.

    The moments about the origin are added to the last three, a `MomentSums` whose `second`,
    a single matrix, is summed over the components.
    """
    n_components, lines = first.shape
    padding = lines - rows.shape[1]
    x = buffer(lines, LINE_LENGTH, rows)
    centred = buffer(lines, LINE_LENGTH, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    scratch = buffer(PANEL_LINES, LINE_LENGTH, rows)
    w = buffer(1, LINE_LENGTH, rows)
    shared = buffer(1, LINE_LENGTH, rows)
    joint = buffer(len(count), LINE_LENGTH, rows)
    zeros = buffer(1, lines, rows)  # the shared form's centre, shift and offset, once x is centred
    no_pairs = np.empty((0, 2), np.intp)
    pooled_first = np.zeros((1, lines))
    shared_score = 0.0
    score = 0.0
    for start in range(0, len(rows), TILE_ROWS):
        n, width = transpose(rows, start, 1.0, x)
        transpose(weights, start, 0.0, w)
        expanded.evaluate(x, width, origin, no_pairs, coefficients, joint)
        full.evaluate(
            x, width, padding, full.NO_HEAD, zeros, factor, zeros, zeros[0, :1], strip, shared
        )
        if noise is None:  # a term that all components share changes no responsibility
            shared_score += weighted_sum(shared, width, w)
        else:
            for k in range(n_components):
                add_line(shared, 0, width, joint, k)
        score += _add_other_terms(noise, other_logs, start, width, w, joint)
        score += softmax(joint, width, w, temperature, inverse_temperature, scratch)
        add_counts(joint, width, count)
        if resp is not None:
            store_resp(joint, resp[start : start + n])
        if noise is not None:  # the scatter takes only the weight that the noise leaves
            fill_line(w, 0, width, 0.0)
            for k in range(n_components):
                add_line(joint, k, width, w, 0)
        expanded.accumulate(x, width, joint, first)
        full.accumulate(x, width, padding, w, zeros, centred, scratch, pooled_first, second)
    return shared_score + score


@kernel
def mirror(second: Array) -> None:
    """Copy the lower triangle of each matrix in a stack, (K, d, d), to its upper triangle."""
    for k in range(len(second)):
        for i in range(second.shape[1]):
            for j in range(i):
                second[k, j, i] = second[k, i, j]

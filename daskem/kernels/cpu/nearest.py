"""The nearest centres: for the E-step of hard k-means, and for any k-means' predictions.

One matrix product ranks the centres. Its squares are expanded and so lose digits, so centres that
it cannot tell apart are compared again by their exact distances.

A *tile* holds some rows transposed, with a *line* for each column or centre. A *strip* is as many
of its rows as fill four vector registers.
"""

from typing import Any

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.blocks import MULTIPLY_HEIGHT, multiply_block
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at_least,
    fill,
    fill_strip,
    fma,
    item,
    load,
    load_float64,
    load_strip,
    lowest_bit,
    mask_at_least,
    mask_below,
    maximum,
    minimum,
    prefetch,
    store,
    sum_lanes,
)
from daskem.kernels.cpu.ranking import Ranking
from daskem.kernels.cpu.tiles import LINE_PADDING, buffer, transpose

CACHE_LINE_BYTES = 64
# A tile here is so small that it stays in the first cache beside the centres.
_MAX_TILE_BYTES = 1 << 13
_MAX_TILE_STRIPS = 4
_MAX_UNSORTED_CELLS = 1 << 13  # K·d, up to which the centres and their sums fit the second cache
# The lines of `candidates`. For each row they hold a bound below its best form, the number of
# centres that reach that, and the sum of their labels, which for a single one is the answer.
_THRESHOLD, _N_CANDIDATES, _LABEL = range(3)


@kernel
def _upper_bounds(x: Array, t: int, origin: Array, coefficients: Array, bounds: Array) -> Any:
    """Bound each form plus ‖x − origin‖² from above, for the strip of rows from t on.

    Those rows of the tile `x`, (d, rows), are centred in place, and `bounds`, (K, rows), gets their
    product with a `Ranking`'s coefficients. Return their ‖x − origin‖², as one vector.
    """
    squares = fill_strip(x, 0)
    for j in range(len(x)):
        c = load_strip(x, j, t) - origin[j]
        store(x, j, t, c)
        squares = fma(c, c, squares)
    for k in range(0, len(coefficients), MULTIPLY_HEIGHT):
        multiply_block(coefficients, k, x, t, bounds)
    return squares


@kernel
def squared_distance(rows: Array, i: int, centres: Array, k: int) -> float:
    """Return ‖rows[i] − centres[k]‖², computed in float64."""
    d = rows.shape[1]
    lanes = REGISTER_BYTES // 8
    squares = fill(centres, 0)
    for j in range(0, d - d % lanes, lanes):
        c = load_float64(rows, i, j) - load(centres, k, j)
        squares = fma(c, c, squares)
    rest = 0.0
    for j in range(d - d % lanes, d):
        rest += (rows[i, j] - centres[k, j]) ** 2
    return float(sum_lanes(squares) + rest)


@kernel
def _find_candidates(
    x: Array, width: int, ranking: Ranking, bounds: Array, candidates: Array, upcoming: Array
) -> None:
    """Find the centres that may be nearest to each row of the tile `x`, and centre it in place.

    `bounds`, (K, rows), gets the upper bounds. `candidates`, (3, rows), gets the threshold that a
    bound must reach, the number of centres that do, and the sum of their labels. Meanwhile the
    `upcoming` rows are prefetched.
    """
    _, _, origin, coefficients, margins, relative_error = ranking
    strip, d = STRIP_BYTES // x.itemsize, len(x)
    for t in range(0, width, strip):
        for cell in range(t * d, (t + strip) * d, CACHE_LINE_BYTES // upcoming.itemsize):
            prefetch(upcoming, cell)
        squares = _upper_bounds(x, t, origin, coefficients, bounds)
        top = fill_strip(x, -np.inf)
        for k in range(len(margins)):
            top = maximum(load_strip(bounds, k, t) - margins[k], top)
        threshold = top - squares * relative_error
        n_candidates = fill_strip(x, 0)
        label = fill_strip(x, 0)
        for k in range(len(margins)):
            is_candidate = at_least(load_strip(bounds, k, t), threshold)
            n_candidates = n_candidates + is_candidate
            label = fma(is_candidate, k, label)
        store(candidates, _THRESHOLD, t, threshold)
        store(candidates, _N_CANDIDATES, t, n_candidates)
        store(candidates, _LABEL, t, label)


@kernel
def _nearest_candidate(
    rows: Array, i: int, centres: Array, offsets: Array, bounds: Array, threshold: float
) -> int:
    """Return the best centre for row i by exact distances, and of a tie the first.

    Centres whose entry in `bounds`, (K,), is below the threshold are passed over.
    """
    best = -np.inf
    label = 0
    for k in range(len(centres)):
        if not bounds[k] < threshold:
            value = offsets[k] - squared_distance(rows, i, centres, k)
            if value > best:
                best = value
                label = k
    return label


@kernel
def evaluate(rows: Array, ranking: Ranking, m: int, window: float, out: Array) -> None:
    """Set `out`, (K, n), to the forms among a row's best m or within `window` of its best.

    The others may be set to −∞.
    """
    centres, offsets, origin, coefficients, margins, relative_error = ranking
    strip = STRIP_BYTES // rows.itemsize
    x = buffer(rows.shape[1], strip + LINE_PADDING, rows)
    bounds = buffer(len(centres), strip, rows)
    best = buffer(m, strip, rows)  # the highest bounds below the forms, in order
    for start in range(0, len(rows), strip):
        n, _ = transpose(rows, start, 1.0, x)
        squares = _upper_bounds(x, 0, origin, coefficients, bounds)
        best[:] = -np.inf
        for k in range(len(centres)):
            value = load_strip(bounds, k, 0) - margins[k]
            if mask_at_least(value, load_strip(best, m - 1, 0)):
                for rank in range(m):  # a step of insertion sort
                    previous = load_strip(best, rank, 0)
                    store(best, rank, 0, maximum(value, previous))
                    value = minimum(previous, value)
        lowest = minimum(load_strip(best, m - 1, 0), load_strip(best, 0, 0) - window)
        threshold = lowest - squares * relative_error
        for k in range(len(centres)):
            out[k, start : start + n] = -np.inf
            mask = ~mask_below(load_strip(bounds, k, 0), threshold)
            while mask and lowest_bit(mask) < n:
                t = lowest_bit(mask)
                out[k, start + t] = offsets[k] - squared_distance(rows, start + t, centres, k)
                mask &= mask - 1


@kernel
def label(rows: Array, ranking: Ranking, rounded: Array, labels: Array) -> None:
    """Set `labels` to the best form at each of the rows, (n, d), and of a tie the first.

    If the ranking has a narrower type than the rows, `rounded` is room for (TILE_ROWS, d) in that
    type. Otherwise it is empty and has one dimension, which Numba tests as it compiles.
    """
    centres, offsets, origin = ranking.centres, ranking.offsets, ranking.origin
    n_centres, d = centres.shape
    n_strips = max(min(_MAX_TILE_BYTES // (d * STRIP_BYTES), _MAX_TILE_STRIPS), 1)
    step = n_strips * STRIP_BYTES // origin.itemsize
    x = buffer(d, step + LINE_PADDING, origin)
    candidates = buffer(3, step + LINE_PADDING, origin)
    bounds = buffer(n_centres, step + LINE_PADDING, origin)
    cells = rows.reshape(1, -1)
    for start in range(0, len(rows), step):
        if rounded.ndim == 1:
            n, width = transpose(rows, start, 1.0, x)
        else:
            n = min(step, len(rows) - start)
            flat = rounded.reshape(-1)
            for i in range(n * d):
                flat[i] = item(cells, (0, start * d + i))
            n, width = transpose(rounded[:n], 0, 1.0, x)
        _find_candidates(x, width, ranking, bounds, candidates, rows[start + step :])
        n_unsettled = 0
        for t in range(n):
            labels[np.uintp(start + t)] = np.int32(item(candidates, (_LABEL, t)))
            n_unsettled += item(candidates, (_N_CANDIDATES, t)) != 1
        for t in range(n if n_unsettled else 0):
            if item(candidates, (_N_CANDIDATES, t)) != 1:
                labels[start + t] = _nearest_candidate(
                    rows, start + t, centres, offsets, bounds[:, t], candidates[_THRESHOLD, t]
                )


@kernel
def measure(rows: Array, centres: Array, labels: Array, out: Array) -> None:
    """Set `out`, (n,), to the squared distance of each row from the centre that its label names."""
    for i in range(len(rows)):
        out[i] = squared_distance(rows, i, centres, labels[i])


@kernel
def _order_by_label(labels: Array, n_centres: int) -> tuple[Array, Array]:
    """Return the indices that sort the labels stably, and where each label's end among them."""
    ends = np.zeros(n_centres + 1, np.intp)
    for i in range(len(labels)):
        ends[np.uintp(labels[i] + 1)] += 1
    for k in range(n_centres):
        ends[k + 1] += ends[k]
    order = np.empty(len(labels), np.intp)
    for i in range(len(labels)):
        own = np.uintp(labels[i])
        order[np.uintp(ends[own])] = i
        ends[own] += 1
    return order, ends


@kernel
def _add_rows(
    rows: Array, weights: Array, indices: Array | None, lines: Array, table: Array, count: Array
) -> None:
    """Add the moments of the rows with these indices to their `lines` of `table` and `count`.

    Each line of the table holds a centre and its two sums, all padded to whole registers. If
    `indices` is None, the rows are taken in order.
    """
    n, d = rows.shape
    lanes = REGISTER_BYTES // 8
    pitch = table.shape[1] // 3
    cells = rows.reshape(1, -1)
    for position in range(len(lines)):
        i = position if indices is None else item(indices, (position,))
        line = np.uintp(item(lines, (position,)))
        weight = item(weights, (i, 0))
        count[line] += weight
        # The last register may reach into the next row, and adds that to the padding.
        in_registers = d if (n - i) * d >= pitch else d - d % lanes
        for j in range(0, in_registers, lanes):
            if indices is not None:
                prefetch(cells, item(indices, (min(position + 2, len(indices) - 1),)) * d + j)
            c = load_float64(cells, 0, i * d + j) - load(table, line, j)
            weighted = c * weight
            store(table, line, pitch + j, load(table, line, pitch + j) + weighted)
            store(table, line, 2 * pitch + j, fma(weighted, c, load(table, line, 2 * pitch + j)))
        for j in range(in_registers, d):
            difference = rows[i, j] - table[line, j]
            table[line, pitch + j] += weight * difference
            table[line, 2 * pitch + j] += weight * difference * difference


@kernel
def moments(
    rows: Array,
    weights: Array,
    labels: Array,
    centres: Array,
    count: Array,
    means: Array,
    scatters: Array,
) -> float:
    """Give each cluster's count, (K,), mean and diagonal scatter, (K, d), and return the inertia.

    `weights` is (n, 1), and `count` starts as zeros. The sums are taken about the centres.
    """
    n_centres, d = centres.shape
    lanes = REGISTER_BYTES // 8
    pitch = d + -d % lanes
    # Large sums would leave the cache, so then one cluster is taken after the other.
    n_lines = n_centres if centres.size <= _MAX_UNSORTED_CELLS else 1
    table = buffer(n_lines, 3 * pitch, count)
    order, ends = _order_by_label(labels if n_lines < n_centres else labels[:0], n_centres)
    zeros = np.zeros(len(order), np.intp)
    inertia, start = 0.0, 0
    for first in range(0, n_centres, n_lines):
        for line in range(n_lines):
            for j in range(d):
                table[line, j] = centres[first + line, j]
            table[line, pitch:] = 0.0
        if n_lines == n_centres:
            _add_rows(rows, weights, None, labels, table, count)
        else:
            _add_rows(
                rows, weights, order[start:], zeros[start : ends[first]], table, count[first:]
            )
            start = ends[first]
        for line in range(n_lines):
            k = first + line
            per_weight = 1 / count[k] if count[k] else 0.0
            sums, squares = table[line, pitch:], table[line, 2 * pitch :]
            for j in range(d):
                shift = sums[j] * per_weight
                means[k, j] = table[line, j] + shift
                scatters[k, j] = squares[j] - shift * sums[j]
            squares[d:] = 0.0
            total = fill(table, 0)
            for j in range(0, pitch, lanes):
                total = total + load(table, line, 2 * pitch + j)
            inertia += sum_lanes(total)
    return inertia

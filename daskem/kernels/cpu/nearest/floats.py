"""Find the nearest centres by a product of floats.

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
    STRIP_BYTES,
    at_least,
    fill_strip,
    fma,
    item,
    load_strip,
    lowest_bit,
    mask_at_least,
    mask_below,
    maximum,
    minimum,
    prefetch,
    store,
)
from daskem.kernels.cpu.nearest.exact import squared_distance
from daskem.kernels.cpu.nearest.ranking import Ranking
from daskem.kernels.cpu.tiles import LINE_PADDING, buffer, transpose

CACHE_LINE_BYTES = 64
# A tile here is so small that it stays in the first cache beside the centres.
_MAX_TILE_BYTES = 1 << 13
_MAX_TILE_STRIPS = 4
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

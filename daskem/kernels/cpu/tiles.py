"""The steps that kernels share on a tile: a few hundred rows, transposed to stay in the cache.

A *line* of a tile, `tile[j]`, holds one column or one component for all its rows, so that vectors
run along the rows. A loop takes a *strip* of rows in each step, which fills four vector registers.
A tile's `width` is its number of rows, rounded up to whole strips.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.blocks import transpose_rows
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.elementary import exp, log
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    equal,
    fill,
    fill_strip,
    fma,
    item,
    load,
    load_float64,
    load_strip,
    lowest_bit,
    mask_at_least,
    maximum,
    store,
    store_float64,
    sum_lanes,
)

TILE_ROWS = 256  # enough to outweigh adding up a vector's lanes, and few enough for the cache
# Lines are a little longer than a tile, or they would all share a few sets of the cache.
LINE_PADDING = 16
LINE_LENGTH = TILE_ROWS + LINE_PADDING
_CACHE_LINE_BYTES = 64
_MASK_BITS = 64


@kernel
def buffer(lines: int, length: int, like: Array) -> Array:
    """Return zeros, (lines, length), of the type of `like`, aligned to 64 bytes for the cache."""
    memory = np.zeros(lines * length + _CACHE_LINE_BYTES, like.dtype)
    skip = -np.intp(memory.ctypes.data) % _CACHE_LINE_BYTES // like.itemsize
    return memory[skip : skip + lines * length].reshape(lines, length)


@kernel
def whole_strips(n: int, like: Array) -> int:
    """Return the width of a tile of n rows in the precision of `like`."""
    strip = STRIP_BYTES // like.itemsize
    return (n + strip - 1) // strip * strip


@kernel
def transpose(rows: Array, start: int, filler: float, out: Array) -> tuple[int, int]:
    """Copy a tile's worth of `rows`, (n, d), from row `start` on, transposed into `out[-d:]`.

    Return the number of rows copied, and the tile's width, which is that rounded up to whole strips
    of four registers. The difference is filled with the tile's first row times `filler`.
    """
    n = min(out.shape[1] - LINE_PADDING, len(rows) - start)
    d = rows.shape[1]
    lanes = REGISTER_BYTES // out.itemsize
    width = whole_strips(n, out)
    in_blocks = n // lanes * lanes
    cells = rows.reshape(1, -1)
    for t in range(0, in_blocks, lanes):
        if d == 1:
            store(out, len(out) - 1, t, load(cells, 0, start + t))
        else:
            transpose_rows(rows, start, out, len(out) - d, t)
    for j in range(d):
        line = len(out) - d + j
        for t in range(in_blocks, n):
            out[line, np.uintp(t)] = item(rows, (start + t, j))
        for t in range(n, width):
            out[line, t] = filler * rows[start, j]
    return n, width


@kernel
def gather(rows: Array, indices: Array, start: int, width: int, padding: int, out: Array) -> None:
    """Copy the `width` rows that `indices` lists from `start` on, transposed, to `out[padding:]`.

    Columns for which `out` has no room are left out.
    """
    listed = indices[start:]
    for t in range(0, width, REGISTER_BYTES // out.itemsize):
        transpose_rows(rows, listed, out, padding, t)


@kernel
def select(
    values: Array, k: int, width: int, scale: float, shift: float, thresholds: Array, out: Array
) -> int:
    """List in `out` each t with values[k, t]·scale + shift ≥ thresholds[0, t]. Return how many."""
    n = 0
    for start in range(0, width, _MASK_BITS):
        mask = 0  # as long as can be, since the processor fails to foresee the end of each
        for t in range(start, min(start + _MASK_BITS, width), STRIP_BYTES // values.itemsize):
            scaled = fma(load_strip(values, k, t), scale, shift)
            mask |= mask_at_least(scaled, load_strip(thresholds, 0, t)) << (t - start)
        while mask:
            out[np.uintp(n)] = start + lowest_bit(mask)
            n += 1
            mask &= mask - 1
    return n


@kernel
def reselect(values: Array, k: int, shift: float, thresholds: Array, listed: Array, n: int) -> int:
    """Keep each t of `listed[:n]` with values[k, t] + shift ≥ thresholds[0, t]. Return how many."""
    n_kept = 0
    for i in range(n):
        t = listed[i]
        listed[np.uintp(n_kept)] = t
        n_kept += item(values, (k, t)) + shift >= item(thresholds, (0, t))
    return n_kept


@kernel
def softmax(
    joint: Array,
    width: int,
    weights: Array,
    temperature: float,
    inverse_temperature: float,
    scratch: Array,
) -> float:
    """Turn a tile's joint log-densities, (K, rows), into weighted responsibilities, in place.

    Return the weighted sum of the rows' scores. `weights` is (1, rows). `scratch` is at least (2,
    rows), and `scratch[0]` is left with each row's highest joint log-density.
    """
    for t in range(0, width, STRIP_BYTES // joint.itemsize):
        top = load_strip(joint, 0, t)
        for k in range(1, len(joint)):
            top = maximum(load_strip(joint, k, t), top)
        mass = fill_strip(joint, 0)
        if temperature > 0:
            for k in range(len(joint)):
                share = exp((load_strip(joint, k, t) - top) * inverse_temperature)
                store(joint, k, t, share)
                mass = mass + share
        else:
            for k in range(len(joint)):
                share = equal(load_strip(joint, k, t), top) * (1 - mass)  # the first of a tie
                store(joint, k, t, share)
                mass = mass + share
        scale = load_strip(weights, 0, t) / mass
        for k in range(len(joint)):
            store(joint, k, t, load_strip(joint, k, t) * scale)
        store(scratch, 0, t, top)
        store(scratch, 1, t, log(mass))
    score = load_float64(weights, 0, 0) * 0
    for t in range(0, width, REGISTER_BYTES // 8):
        row_scores = fma(load_float64(scratch, 1, t), temperature, load_float64(scratch, 0, t))
        score = fma(load_float64(weights, 0, t), row_scores, score)
    return sum_lanes(score)


@kernel
def add_counts(resp: Array, width: int, count: Array) -> None:
    """Add each component's sum over a tile of responsibilities, (K, rows), to `count`, (K,)."""
    for k in range(len(count)):
        mass = fill_strip(resp, 0)
        for t in range(0, width, STRIP_BYTES // resp.itemsize):
            mass = mass + load_strip(resp, k, t)
        count[k] += sum_lanes(mass)


@kernel
def weighted_sum(values: Array, width: int, weights: Array) -> float:
    """Return the sum over a tile of `values` times `weights`, both (1, rows), in float64."""
    total = load_float64(weights, 0, 0) * 0
    for t in range(0, width, REGISTER_BYTES // 8):
        total = fma(load_float64(weights, 0, t), load_float64(values, 0, t), total)
    return sum_lanes(total)


@kernel
def fill_line(tile: Array, line: int, width: int, value: float) -> None:
    """Set tile[line, :width] to a constant."""
    for t in range(0, width, STRIP_BYTES // tile.itemsize):
        store(tile, line, t, fill_strip(tile, value))


@kernel
def add_line(source: Array, source_line: int, width: int, out: Array, line: int) -> None:
    """Add source[source_line, :width] to out[line, :width]."""
    for t in range(0, width, STRIP_BYTES // out.itemsize):
        store(out, line, t, load_strip(out, line, t) + load_strip(source, source_line, t))


@kernel
def load_other_logs(other_logs: Array, start: int, weights: Array, out: Array) -> float:
    """Make a tile in `out` of the log-densities `other_logs[start:]`, less each row's highest.

    They are (n, K), in float64. Subtracting changes no responsibility, and keeps their differences
    exact if `out` is float32. Return the sum of what was taken off, under `weights`, (1, rows).
    """
    logs = buffer(len(out), out.shape[1], other_logs)
    _, width = transpose(other_logs, start, 1.0, logs)
    total = fill(logs, 0)
    for t in range(0, width, REGISTER_BYTES // 8):
        top = load(logs, 0, t)
        for k in range(1, len(logs)):
            top = maximum(load(logs, k, t), top)
        for k in range(len(logs)):
            store_float64(out, k, t, load(logs, k, t) - top)
        total = fma(load_float64(weights, 0, t), top, total)
    return sum_lanes(total)


@kernel
def store_resp(tile: Array, out: Array) -> None:
    """Copy a tile's responsibilities back into the usual layout, `out`, (the tile's rows, K)."""
    for t in range(len(out)):
        for k in range(out.shape[1]):
            out[t, k] = tile[k, t]

"""Log-densities of chosen pairs, one component at a time, so that its parameters stay in the cache.

Each kernel takes the two arrays of `Pairs` as `starts` and `listed`, and sets `out`, (m,).
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu import full
from daskem.kernels.cpu.compiler.blocks import DOT_HEIGHT, add_dot_block
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    fill,
    fma,
    item,
    load,
    store,
    sum_lanes,
)
from daskem.kernels.cpu.layout import PackedForm
from daskem.kernels.cpu.tiles import buffer, gather, whole_strips

_GATHERED_BYTES = 512  # of each column at a time, so that gathered rows stay in the first cache


@kernel
def project(tile: Array, n: int, axes: Array, out: Array) -> None:
    """Set `out[:n]` to the products of the rows `tile[:n]` with the `axes`, whose number is 3·j."""
    out[:] = 0
    for t in range(0, n, DOT_HEIGHT):
        for j in range(0, len(axes), 3):
            add_dot_block(tile, t, n - t, axes, j, tile.shape[1], out, t)


@kernel
def evaluate_diagonal(
    rows: Array, starts: Array, listed: Array, form: PackedForm, axes: Array | None, out: Array
) -> None:
    """Evaluate diagonal forms, and add the squared projections on any `axes`, (K, 3·j, width).

    The columns of the rows and of the form are padded to whole registers, and the width of the axes
    to whole strips. Vectors run along the columns, for four pairs at a time.
    """
    centres, factors, shifts, offsets = form
    if axes is not None:
        scaled = buffer(4, axes.shape[2], rows)
        projections = np.empty((4, axes.shape[1]))
    for k in range(len(offsets)):
        last = starts[k + 1] - 1
        for p0 in range(starts[k], last + 1, 4):
            # Past the last pair, that pair is repeated.
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            i0, i1 = item(listed, (p0,)), item(listed, (p1,))
            i2, i3 = item(listed, (p2,)), item(listed, (p3,))
            s0 = s1 = s2 = s3 = fill(rows, 0)
            for j in range(0, rows.shape[1], REGISTER_BYTES // rows.itemsize):
                centre, factor, shift = load(centres, k, j), load(factors, k, j), load(shifts, k, j)
                z0 = fma(load(rows, i0, j) - centre, factor, shift)
                z1 = fma(load(rows, i1, j) - centre, factor, shift)
                z2 = fma(load(rows, i2, j) - centre, factor, shift)
                z3 = fma(load(rows, i3, j) - centre, factor, shift)
                s0, s1, s2, s3 = fma(z0, z0, s0), fma(z1, z1, s1), fma(z2, z2, s2), fma(z3, z3, s3)
                if axes is not None:
                    store(scaled, 0, j, z0)
                    store(scaled, 1, j, z1)
                    store(scaled, 2, j, z2)
                    store(scaled, 3, j, z3)
            out[np.uintp(p0)] = offsets[k] - sum_lanes(s0)
            out[np.uintp(p1)] = offsets[k] - sum_lanes(s1)
            out[np.uintp(p2)] = offsets[k] - sum_lanes(s2)
            out[np.uintp(p3)] = offsets[k] - sum_lanes(s3)
            if axes is not None:
                project(scaled, p3 + 1 - p0, axes[k], projections)
                for t in range(p3 + 1 - p0):
                    squares = 0.0
                    for j in range(projections.shape[1]):
                        squares += projections[t, j] ** 2
                    out[np.uintp(p0 + t)] += squares


@kernel
def evaluate_full(rows: Array, starts: Array, listed: Array, form: PackedForm, out: Array) -> None:
    """Evaluate forms with full factors, on tiles into which each component's rows are gathered."""
    centres, factors, shifts, offsets = form
    lines = centres.shape[1]
    padding = lines - rows.shape[1]
    step = _GATHERED_BYTES // rows.itemsize
    positions = np.empty(step, np.intp)
    x = buffer(lines, step, rows)
    strip = buffer(lines, STRIP_BYTES // rows.itemsize, rows)
    values = buffer(1, step, rows)
    for k in range(len(offsets)):
        one = slice(k, k + 1)
        centre, factor, shift, offset = centres[one], factors[one], shifts[one], offsets[one]
        for first in range(starts[k], starts[k + 1], step):
            n = min(step, starts[k + 1] - first)
            width = whole_strips(n, x)
            for t in range(width):
                positions[t] = listed[first + min(t, n - 1)]
            gather(rows, positions, np.intp(0), width, padding, x)
            full.evaluate(
                x, width, padding, full.NO_HEAD, centre, factor, shift, offset, strip, values
            )
            for t in range(n):
                out[first + t] = values[0, t]

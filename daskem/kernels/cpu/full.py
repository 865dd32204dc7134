"""One tile's arithmetic for full covariances.

The tile `x` holds some rows transposed, so each *line* `x[j]` is one of their columns. Lines are
taken three at a time, so lines of zeros in front pad their number to a multiple of three. The
factors come transposed, to be read in order.
"""

import numpy as np

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.compiler.blocks import PANEL_BREADTH, PANEL_LINES, add_panel_block
from daskem.kernels.cpu.compiler.caching import kernel
from daskem.kernels.cpu.compiler.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    fill,
    fill_strip,
    fma,
    fma_each,
    item,
    load,
    load_strip,
    store,
    sum_lanes,
)

#: The `head` that leaves no line out. Numba would compile a kernel anew for a literal 0.
NO_HEAD = np.intp(0)


@kernel
def evaluate(
    x: Array,
    width: int,
    padding: int,
    head: int,
    centres: Array,
    factors: Array,
    shifts: Array,
    offsets: Array,
    centred: Array,
    out: Array,
) -> None:
    """Set out[k, t] = offset_k − ‖(x_t − centre_k) · factor_k + shift_k‖² for `width` rows.

    The parameters are the fields of a `PackedForm`. The tile `x` is (columns, rows), and
    `x[:padding]` is zeros. If it lacks the last columns, their squares are left out, so the result
    is an upper bound. The squares of the first `head` lines are left out too, which gives what such
    a bound lacks. `centred` is room for one strip of `x`: four registers of each column.
    """
    for k in range(len(offsets)):
        for t in range(0, width, STRIP_BYTES // x.itemsize):
            distance = fill_strip(x, 0)
            for j in range(head):
                store(centred, j, 0, load_strip(x, j, t) - item(centres, (k, j)))
            for i in range(head, len(x), 3):
                # These lines are centred first, while there are registers to spare. Line i is last,
                # or the compiler would try to keep the last in registers over the loop.
                for j in (i + 2, i + 1, i):
                    store(centred, j, 0, load_strip(x, j, t) - item(centres, (k, j)))
                z0 = fill_strip(x, item(shifts, (k, i)))
                z1 = fill_strip(x, item(shifts, (k, i + 1)))
                z2 = fill_strip(x, item(shifts, (k, i + 2)))
                for j in range(padding, i + 1):
                    row = (
                        item(factors, (k, i, j)),
                        item(factors, (k, i + 1, j)),
                        item(factors, (k, i + 2, j)),
                    )
                    z0, z1, z2 = fma_each(load_strip(centred, j, 0), row, (z0, z1, z2))
                distance = fma(z0, z0, distance)
                # The rest of the triangle's corner.
                pair = item(factors, (k, i + 1, i + 1)), item(factors, (k, i + 2, i + 1))
                z1, z2 = fma_each(load_strip(centred, i + 1, 0), pair, (z1, z2))
                distance = fma(z1, z1, distance)
                z2 = fma(load_strip(centred, i + 2, 0), item(factors, (k, i + 2, i + 2)), z2)
                distance = fma(z2, z2, distance)
            store(out, k, t, offsets[k] - distance)


@kernel
def accumulate(
    x: Array,
    width: int,
    padding: int,
    resp: Array,
    centres: Array,
    centred: Array,
    weighted: Array,
    first: Array,
    second: Array,
) -> None:
    """Add Σφ·c to `first`, (K, columns), and the lower triangle of Σφ·c·cᵀ to `second`.

    Here c = x − centre, and the tiles `x`, (columns, rows), and `resp`, (K, rows), hold x and φ.
    `x[:padding]` is zeros. `centred` is room for a tile like `x`, or `x` itself if K is 1, and
    `weighted` is room for `PANEL_LINES` of its columns.
    """
    lanes = REGISTER_BYTES // x.itemsize
    lines = len(x)
    stacked = second.reshape(-1, lines)
    left = 0 if PANEL_BREADTH == 3 else padding  # blocks of three have to end at the diagonal
    for k in range(len(centres)):
        top = 0  # the panel's first line; only the first panel may be short
        for i in range(0, lines, 3):
            slot = i - top  # where line i is in `weighted`
            # The block on the diagonal, which also centres and weights its three columns.
            m0, m1, m2 = centres[k, i], centres[k, i + 1], centres[k, i + 2]
            f0 = f1 = f2 = s00 = s10 = s11 = s20 = s21 = s22 = fill(x, 0)
            for t in range(0, width, lanes):
                r = load(resp, k, t)
                c0 = load(x, i, t) - m0
                w = r * c0
                store(centred, i, t, c0)
                store(weighted, slot, t, w)
                f0, s00 = f0 + w, fma(w, c0, s00)
                c1 = load(x, i + 1, t) - m1
                w = r * c1
                store(centred, i + 1, t, c1)
                store(weighted, slot + 1, t, w)
                f1, s10, s11 = f1 + w, fma(w, c0, s10), fma(w, c1, s11)
                c2 = load(x, i + 2, t) - m2
                w = r * c2
                store(centred, i + 2, t, c2)
                store(weighted, slot + 2, t, w)
                f2, s20, s21, s22 = f2 + w, fma(w, c0, s20), fma(w, c1, s21), fma(w, c2, s22)
            first[k, i] += sum_lanes(f0)
            first[k, i + 1] += sum_lanes(f1)
            first[k, i + 2] += sum_lanes(f2)
            second[k, i, i] += sum_lanes(s00)
            second[k, i + 1, i] += sum_lanes(s10)
            second[k, i + 1, i + 1] += sum_lanes(s11)
            second[k, i + 2, i] += sum_lanes(s20)
            second[k, i + 2, i + 1] += sum_lanes(s21)
            second[k, i + 2, i + 2] += sum_lanes(s22)

            # The blocks to its left: those in the panel now, and the rest when the panel is full.
            ends_panel = (lines - 3 - i) % PANEL_LINES == 0
            for j in range(left if ends_panel else top, i, PANEL_BREADTH):
                line = slot if j >= top else 0
                out_line = k * lines + top + line
                shape = slot + 3 - line, i - j
                add_panel_block(weighted, line, centred, j, width, stacked, out_line, shape)
            if ends_panel:
                top = i + 3

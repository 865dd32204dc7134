"""One tile's arithmetic for full covariances.

A tile `x` is (columns, rows), so that vectors run along the rows. Columns are taken three at a
time: zero columns in front pad their number to a multiple of three. The factors come transposed,
so that they are read in order.
"""

from daskem.kernels.arrays import Array
from daskem.kernels.cpu.blocks import DOTTED, add_dots
from daskem.kernels.cpu.simd import (
    REGISTER_BYTES,
    STRIP_BYTES,
    at,
    fill,
    fill_strip,
    fma,
    fma_each,
    kernel,
    load,
    load_strip,
    store,
    total,
)

PANEL = DOTTED // 3 * 3  # lines of the scatter that share a walk over the tile


@kernel
def evaluate(
    x: Array,
    width: int,
    padding: int,
    centres: Array,
    factors: Array,
    shifts: Array,
    offsets: Array,
    centred: Array,
    out: Array,
) -> None:
    """Set out[k, t] = offset_k − ‖(x_t − centre_k) · factor_k + shift_k‖² for `width` rows."""
    for k in range(len(offsets)):
        for t in range(0, width, STRIP_BYTES // x.itemsize):
            distance = fill_strip(x, 0)
            for i in range(0, len(x), 3):
                z0 = fill_strip(x, at(shifts, (k, i)))
                z1 = fill_strip(x, at(shifts, (k, i + 1)))
                z2 = fill_strip(x, at(shifts, (k, i + 2)))
                for j in range(padding, i):
                    row = (
                        at(factors, (k, i, j)),
                        at(factors, (k, i + 1, j)),
                        at(factors, (k, i + 2, j)),
                    )
                    z0, z1, z2 = fma_each(load_strip(centred, j, 0), row, (z0, z1, z2))
                # The triangle's corner, whose columns are centred here for the blocks to come.
                c = load_strip(x, i, t) - at(centres, (k, i))
                store(centred, i, 0, c)
                z0 = fma(c, at(factors, (k, i, i)), z0)
                z1 = fma(c, at(factors, (k, i + 1, i)), z1)
                z2 = fma(c, at(factors, (k, i + 2, i)), z2)
                distance = fma(z0, z0, distance)
                c = load_strip(x, i + 1, t) - at(centres, (k, i + 1))
                store(centred, i + 1, 0, c)
                z1 = fma(c, at(factors, (k, i + 1, i + 1)), z1)
                z2 = fma(c, at(factors, (k, i + 2, i + 1)), z2)
                distance = fma(z1, z1, distance)
                c = load_strip(x, i + 2, t) - at(centres, (k, i + 2))
                store(centred, i + 2, 0, c)
                z2 = fma(c, at(factors, (k, i + 2, i + 2)), z2)
                distance = fma(z2, z2, distance)
            store(out, k, t, offsets[k] - distance)


@kernel
def accumulate(
    x: Array,
    width: int,
    resp: Array,
    centres: Array,
    centred: Array,
    weighted: Array,
    first: Array,
    second: Array,
) -> None:
    """Add Σφ·c to `first` and the lower triangle of Σφ·c·cᵀ to `second`, with c = x − centre."""
    lanes, lines, table = REGISTER_BYTES // x.itemsize, len(x), second.reshape(-1, len(x))
    for k in range(len(centres)):
        top = 0  # of the panel; the first is the short one
        for i in range(0, lines, 3):
            own = i - top
            # The block on the diagonal, which also centres and weights its three columns.
            m0, m1, m2 = centres[k, i], centres[k, i + 1], centres[k, i + 2]
            f0 = f1 = f2 = s00 = s10 = s11 = s20 = s21 = s22 = fill(x, 0)
            for t in range(0, width, lanes):
                r = load(resp, k, t)
                c0 = load(x, i, t) - m0
                w = r * c0
                store(centred, i, t, c0)
                store(weighted, own, t, w)
                f0, s00 = f0 + w, fma(w, c0, s00)
                c1 = load(x, i + 1, t) - m1
                w = r * c1
                store(centred, i + 1, t, c1)
                store(weighted, own + 1, t, w)
                f1, s10, s11 = f1 + w, fma(w, c0, s10), fma(w, c1, s11)
                c2 = load(x, i + 2, t) - m2
                w = r * c2
                store(centred, i + 2, t, c2)
                store(weighted, own + 2, t, w)
                f2, s20, s21, s22 = f2 + w, fma(w, c0, s20), fma(w, c1, s21), fma(w, c2, s22)
            first[k, i] += total(f0)
            first[k, i + 1] += total(f1)
            first[k, i + 2] += total(f2)
            second[k, i, i] += total(s00)
            second[k, i + 1, i] += total(s10)
            second[k, i + 1, i + 1] += total(s11)
            second[k, i + 2, i] += total(s20)
            second[k, i + 2, i + 1] += total(s21)
            second[k, i + 2, i + 2] += total(s22)

            ends = (lines - 3 - i) % PANEL == 0
            for j in range(0 if ends else top, i, 3):
                line = own * (j >= top)
                add_dots(
                    weighted, line, own + 3 - line, centred, j, width, table, k * lines + top + line
                )
            top = i + 3 if ends else top
